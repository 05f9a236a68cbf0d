//! Somebody else's consumer, of which we see only what its slot has confirmed.

use std::time::{Duration, Instant};

use anyhow::Result;
use async_trait::async_trait;
use parking_lot::Mutex;

use super::Consumer;
use super::backlog::SharedBacklog;
use super::sampler::{Sampler, SamplingTarget};
use crate::actor::{ActorContext, wait_until};
use crate::measure::{ConsumerStatus, Delivery, decodable};
use crate::model::names::some_of;
use crate::model::{ConsumerId, Reason, SlotProblem, SlotState, Stage};
use crate::plan::{Limits, Plan, Source};
use crate::server::reads_publications;
use crate::{Error, Lsn};

/// Consumers give feedback every ten seconds by default (`wal_receiver_status_interval`).
const FEEDBACK_WAIT: Duration = Duration::from_secs(11);

/// The monitor polls every slot, so its only thread is the sampler's.
pub struct JudgedSlot {
    name: String,
    limits: Limits,
    context: ActorContext,
    /// The publications that its consumer must read, to get the commits that it is judged by.
    needed_publications: Vec<String>,
    has_workload: bool,
    /// The commits that our reader has seen and the slot has yet to confirm.
    backlog: SharedBacklog,
    tally: Mutex<Delivery>,
    sampler: Sampler,
}

impl JudgedSlot {
    pub fn new(name: &str, plan: &Plan, context: &ActorContext, backlog: SharedBacklog) -> Self {
        let row = context.publisher.facts.slot(name);
        let mut needed_publications = Vec::new();
        if row.is_some_and(|row| row.needs_publications()) {
            if plan.has_workload() {
                needed_publications.push(context.publisher.run_id.to_string());
            } else if let Source::Publications(names) = &plan.source
                && (plan.limits.max_p99_lag.is_some() || plan.is_part_of_search)
            {
                needed_publications.clone_from(names);
            }
        }
        JudgedSlot {
            name: name.into(),
            limits: plan.limits.clone(),
            context: context.clone(),
            needed_publications,
            has_workload: plan.has_workload(),
            backlog,
            tally: Mutex::default(),
            sampler: Sampler::new(plan, context),
        }
    }

    fn is_older_than_first_poll(&self) -> bool {
        let behind = self.status(Instant::now()).behind;
        behind.is_some_and(|behind| behind.at_least)
    }

    /// Whether waiting any longer cannot change the verdict. The load ended at `ended_at`.
    fn is_decided(&self, end: Lsn, ended_at: Instant) -> bool {
        let status = self.status(Instant::now());
        let Some(behind) = status.slot.as_ref().and_then(|slot| slot.behind) else {
            return true;
        };
        if self.position() >= decodable(end) {
            return true;
        }
        let allowance = status.feedback_allowance_seconds();
        if let Some(limit) = self.limits.max_behind
            && (behind.at_least || behind.seconds > limit.seconds() + allowance)
        {
            return true;
        }
        // From then on, even the last commit is late.
        let waited_seconds = ended_at.elapsed().as_secs_f64();
        let limit = self.limits.max_p99_lag;
        limit.is_some_and(|limit| waited_seconds > limit.seconds() + allowance)
    }

    /// Records a sample for each commit that the slot has confirmed.
    fn time_confirmed_commits(&self) {
        let position = self.position();
        loop {
            let Some(commit) = self.backlog.lock().pop_applied(position) else {
                return;
            };
            let observed = self.context.observed.lock();
            let slot = observed.slots.get(&self.name);
            let confirmed_at = slot.and_then(|slot| slot.feedback.confirmed_at(commit.end_lsn));
            drop(observed);
            let confirmed_at = confirmed_at.unwrap_or_else(Instant::now);
            commit.record_lag(Stage::Lag, confirmed_at, &mut self.tally.lock());
        }
    }

    /// Records the age that each remaining commit has reached, and returns how many there were.
    fn time_unconfirmed_commits(&self, end: Lsn) -> u64 {
        let mut commits = 0;
        while let Some(commit) = self.backlog.lock().pop_applied(end) {
            commit.record_lag(Stage::Lag, Instant::now(), &mut self.tally.lock());
            commits += commit.commits;
        }
        commits
    }

    async fn reads_needed_publications(&self) -> Result<Option<bool>, Error> {
        let mut connection = self.context.publisher.admin().await?;
        let reads =
            reads_publications(&mut connection, &self.name, &self.needed_publications).await;
        connection.close();
        reads
    }

    /// A publication that the user named is taken to be the consumer's, unless we see otherwise.
    /// Our own new one must be seen to be.
    async fn may_lack_the_load(&self) -> bool {
        if self.needed_publications.is_empty() {
            return false;
        }
        match self.reads_needed_publications().await {
            Ok(Some(reads)) => !reads,
            Ok(None) => self.has_workload,
            Err(error) => {
                let name = &self.name;
                self.context.journal.warn(format!(
                    "cannot look up which publications slot {name} reads: {error}"
                ));
                self.has_workload
            }
        }
    }

    fn missing_consumer(&self) -> Option<SlotProblem> {
        let observed = self.context.observed.lock();
        let Some(slot) = observed.slots.get(&self.name) else {
            return Some(SlotProblem::Dropped);
        };
        if slot.report.state != SlotState::Inactive {
            None
        } else if slot.has_streamed {
            Some(SlotProblem::ConsumerGone)
        } else if slot.feedback.report().confirmations == 0 {
            Some(SlotProblem::NeverRead)
        } else {
            None
        }
    }

    /// Objects to whatever keeps the slot from passing although its position looks fine.
    async fn raise_doubts(&self) {
        let asked_at = Some(Instant::now());
        wait_until(|| self.context.observed.lock().slots_polled_at >= asked_at).await;
        if let Some(problem) = self.missing_consumer() {
            self.object(problem);
        }
        let sync_slot = self.context.observed.lock().slots.initial_copy(&self.name);
        if let Some(sync_slot) = sync_slot {
            self.object(SlotProblem::InitialCopy { sync_slot });
        }
        if self.may_lack_the_load().await {
            let publication = some_of(&self.needed_publications);
            self.object(SlotProblem::MayLackTheLoad { publication });
        }
    }

    fn object(&self, problem: SlotProblem) {
        let slot = self.name.clone();
        self.context
            .journal
            .objection(Reason::Slot { slot, problem });
    }
}

#[async_trait(?Send)]
impl Consumer for JudgedSlot {
    fn id(&self) -> ConsumerId {
        ConsumerId::slot(&self.name)
    }

    /// A position that is older than our first poll has no age, so this waits for a newer one.
    async fn start(&mut self) -> Result<()> {
        if self.is_older_than_first_poll() {
            self.context.journal.info(format!(
                "waiting a few seconds for slot {} to confirm the present position",
                self.name
            ));
            let confirmed = wait_until(|| !self.is_older_than_first_poll());
            let _ = tokio::time::timeout(FEEDBACK_WAIT, confirmed).await;
        }
        let target = SamplingTarget {
            slot: self.name.clone(),
            backlog: self.backlog.clone(),
            subscription: None,
        };
        self.sampler.start(target).await
    }

    fn position(&self) -> Lsn {
        let observed = self.context.observed.lock();
        let confirmed = observed
            .slots
            .get(&self.name)
            .and_then(|slot| slot.confirmed);
        confirmed.unwrap_or_default()
    }

    fn status(&self, now: Instant) -> ConsumerStatus {
        let observed = self.context.observed.lock();
        let Some(slot) = observed.slots.get(&self.name) else {
            return ConsumerStatus::default();
        };
        let mut status = ConsumerStatus {
            peak_behind: slot.report.peak_behind,
            slot: Some(slot.report.clone()),
            feedback: Some(slot.feedback.report()),
            waited_for_standby: slot.waited_for_standby.clone(),
            waits: self.sampler.report(),
            ..ConsumerStatus::default()
        };
        if observed.publisher_is_up(now) {
            status.is_up = slot.report.state == SlotState::Active;
            status.behind = slot.report.behind;
        }
        status
    }

    fn take_tally(&self) -> Delivery {
        self.time_confirmed_commits();
        std::mem::take(&mut self.tally.lock())
    }

    /// A consumer may stay silent for as long as the limits let it.
    fn extra_patience(&self) -> Duration {
        let limit = self.limits.max_behind.max(self.limits.max_p99_lag);
        let allowance = self.status(Instant::now()).feedback_allowance_seconds();
        limit.unwrap_or_default().0 + Duration::from_secs_f64(allowance)
    }

    async fn drain(&self, end: Lsn) {
        let ended_at = Instant::now();
        wait_until(|| self.is_decided(end, ended_at)).await;
        self.time_confirmed_commits();
        let commits = self.time_unconfirmed_commits(decodable(end));
        if commits > 0 {
            self.object(SlotProblem::Unconfirmed { commits });
        }
        self.raise_doubts().await;
    }

    fn threads_have_ended(&self) -> bool {
        self.sampler.threads_have_ended()
    }
}
