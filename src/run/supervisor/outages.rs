//! Decides how long a run puts up with a server that is away, and which failovers it cannot judge.

use std::time::{Duration, Instant};

use super::{GaveUp, Supervisor};
use crate::actor::wait_until;
use crate::faults::TimedCommands;
use crate::model::{FailoverProblem, Reason};

/// A watch that never gives up begins again once it has found only a former primary for this long.
const FORMER_PRIMARY_LIMIT: Duration = Duration::from_secs(60);

impl Supervisor<'_> {
    pub(super) fn check_outage(&mut self, now: Instant) {
        if self.aggregator.has_problem() {
            return;
        }
        let limits = &self.plan.limits;
        let limit = limits.max_outage();
        let only_former = self.actors.context.publisher.only_former_primary_for(now);
        let mut is_too_long = self.longest_outage(now) > limit.0;
        if limits.never_gives_up() {
            is_too_long = only_former > Some(FORMER_PRIMARY_LIMIT);
        }
        if is_too_long && only_former.is_some() {
            self.give_up(Reason::Failover(FailoverProblem::OnlyFormerPrimary));
        } else if is_too_long {
            self.give_up(Reason::Outage { limit });
        }
    }

    pub(super) async fn wait_for_timed_commands(&mut self, mut timed: TimedCommands) {
        self.extra_patience = self.plan.limits.max_outage().0;
        let _: Result<(), GaveUp> = self
            .wait(
                "running the command of --at",
                wait_until(|| timed.poll()),
                |_| 0,
            )
            .await;
        self.extra_patience = Duration::ZERO;
        timed.leave();
    }

    /// Gives up after a failover that no writer is left to look into, and that may undo the end.
    pub(super) fn check_timeline(&mut self) -> Result<(), GaveUp> {
        let publisher = &self.actors.context.publisher;
        if publisher
            .when_left(self.last_timeline_of_load)
            .is_cancelled()
        {
            return Err(self.give_up(Reason::Failover(FailoverProblem::AfterTheLoad)));
        }
        Ok(())
    }

    /// Returns the longest time for which any of our threads has now been without its server.
    fn longest_outage(&self, now: Instant) -> Duration {
        let mut since = self
            .actors
            .context
            .observed
            .lock()
            .blind_since(now)
            .unwrap_or(now);
        for consumer in &self.aggregator.snapshot().consumers {
            since = since.min(consumer.status.out_of_reach_since.unwrap_or(now));
        }
        now - since
    }
}
