//! Notices that the publisher is on a new timeline, and has the run start afresh from the fork.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::actor::ActorContext;
use crate::connect::Connection;
use crate::measure::{Fork, RunInfo};
use crate::model::units::seconds;
use crate::model::{EventKind, FailoverReport, Reason, SlotProblem};
use crate::server::{PositionPoll, read_history, switch_point, within_answer_limit};
use crate::{Error, Lsn};

/// The guards are blind while the history is read.
const HISTORY_LIMIT: Duration = Duration::from_secs(2);
/// A former primary is tried this often, until our slots there are gone.
const FORMER_PRIMARY_INTERVAL: Duration = Duration::from_secs(1);
/// Each look is a login on every other host.
const OTHER_HOSTS_INTERVAL: Duration = Duration::from_secs(3);

pub struct TimelineWatch {
    context: ActorContext,
    info: Arc<RunInfo>,
    /// This is the last that was known. That of a standby is not.
    pub timeline: Option<u32>,
    was_standby: bool,
    primary_seen_at: Option<Instant>,
    had_synchronous_standby: bool,
    /// Whether the present connection has yet to be polled. It may lead to another server.
    pub is_new_connection: bool,
}

impl TimelineWatch {
    pub fn new(context: ActorContext, info: Arc<RunInfo>) -> TimelineWatch {
        TimelineWatch {
            context,
            info,
            timeline: None,
            was_standby: false,
            primary_seen_at: None,
            had_synchronous_standby: false,
            is_new_connection: true,
        }
    }

    /// Takes a poll before it is recorded. Returns whether it is the first of another server.
    pub async fn take(
        &mut self,
        poll: &PositionPoll,
        connection: &mut Connection,
    ) -> Result<bool, Error> {
        let mut is_another_server = false;
        // A timeline begins only with a promotion, of this server or of another.
        if self.is_new_connection || self.was_standby != poll.is_standby {
            let asked = self.context.publisher.timeline_of(connection);
            if let Some(timeline) = within_answer_limit(asked).await? {
                let is_new = self.timeline.is_some_and(|known| known != timeline);
                let is_first_primary = self.timeline.is_none() && self.was_standby;
                if is_new || is_first_primary {
                    // A standby that was watched from the start keeps all that its slots have sent.
                    is_another_server = is_new || self.is_new_connection;
                    self.report(timeline, poll, is_another_server).await;
                }
                self.timeline = Some(timeline);
                self.context.observed.lock().timeline = self.timeline;
            }
        }
        self.is_new_connection = false;
        self.was_standby = poll.is_standby;
        if !poll.is_standby {
            self.primary_seen_at = Some(poll.at);
            // With --synchronous the standby in question is our own reader, which keeps nothing.
            self.had_synchronous_standby =
                !poll.synchronous_standby_names.is_empty() && !self.info.plan.stream.synchronous;
        }
        Ok(is_another_server)
    }

    async fn report(&self, timeline: u32, poll: &PositionPoll, is_another_server: bool) {
        let exact = tokio::time::timeout(HISTORY_LIMIT, self.find_fork(timeline))
            .await
            .unwrap_or(None);
        let mut gap = Duration::ZERO;
        if is_another_server {
            let fork = Fork {
                timeline,
                lsn: exact.unwrap_or(poll.flush),
                is_exact: exact.is_some(),
            };
            let mut observed = self.context.observed.lock();
            gap = match self.primary_seen_at {
                Some(at) => poll.at - at,
                None => observed.poll_age(poll.at),
            };
            observed.record_failover(fork, poll.clock);
        }
        let (journal, plan) = (&self.context.journal, &self.info.plan);
        let flush = poll.flush;
        journal.event(
            EventKind::NewTimeline,
            format!("the publisher is now on timeline {timeline}, at {flush}"),
        );
        let mut report = FailoverReport {
            timeline,
            fork_lsn: exact.map(|lsn| lsn.to_string()),
            gap_seconds: gap.as_secs_f64(),
            lost_commits: None,
            had_synchronous_standby: self.had_synchronous_standby,
        };
        if plan.has_workload() {
            report.lost_commits = Some(0);
        }
        let host = self.context.publisher.present_host();
        journal.failover(
            format!(
                "the primary is now {host}, on timeline {timeline}, after a gap of {}",
                seconds(report.gap_seconds)
            ),
            report,
        );
        // What a pipeline has lost or gained shows in its events.
        if is_another_server
            && plan.pipeline.is_none()
            && let Some(slot) = plan.limits.judge_slot.clone()
        {
            journal.objection(Reason::Slot {
                slot,
                problem: SlotProblem::NewTimeline,
            });
        }
    }

    /// This takes a walsender for a moment, which only a run that has a reader may use.
    async fn find_fork(&self, timeline: u32) -> Option<Lsn> {
        let before = self.timeline?;
        if !self.info.plan.has_reader() {
            return None;
        }
        let mut client = self.context.publisher.replication(&[]).await.ok()?;
        let history = read_history(client.connection(), timeline).await.ok()?;
        switch_point(&history, before)
    }
}

/// Where the user has prepared for a failover, this finds one that leaves the former primary
/// running. It never ends.
pub async fn keep_looking_for_later_primary(context: ActorContext, info: Arc<RunInfo>) {
    if !info.plan.expects_failover() || context.publisher.cluster.is_some() {
        return std::future::pending().await;
    }
    loop {
        tokio::time::sleep(OTHER_HOSTS_INTERVAL).await;
        context.publisher.look_for_later_primary().await;
    }
}

/// Drops our slots on each former primary as soon as it can be reached. It never ends.
pub async fn keep_cleaning_former_primaries(context: ActorContext, info: Arc<RunInfo>) {
    // A throwaway primary is replaced by a new copy, which has no slots.
    if !info.plan.makes_durable_slots() || context.publisher.cluster.is_some() {
        return std::future::pending().await;
    }
    loop {
        tokio::time::sleep(FORMER_PRIMARY_INTERVAL).await;
        let dropping = async { Ok(context.publisher.drop_slots_on_former_primaries().await) };
        for line in within_answer_limit(dropping).await.unwrap_or_default() {
            context.journal.info(line);
        }
    }
}
