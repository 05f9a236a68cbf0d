//! The thread that follows the subscriber. It polls how far that has applied, and gives each commit
//! that our reader has seen its sample.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::time::MissedTickBehavior;

use super::progress::{poll_applied, poll_apply_errors, poll_enabled};
use super::stoppage::Stoppage;
use crate::actor::{ActorContext, Ready};
use crate::connect::Connection;
use crate::consumer::backlog::SharedBacklog;
use crate::consumer::slot_maker::SlotMaker;
use crate::consumer::whereabouts::Upstream;
use crate::measure::{Delivery, PositionId, PositionSource, Positions};
use crate::model::{
    ConsumerProblem, EventKind, Reason, ServerRole, Stage, SubscriptionErrors, SubscriptionReport,
};
use crate::server::{Backoff, Subscriber, within_answer_limit};
use crate::{Error, Lsn};

/// This is the resolution of the subscriber's lag.
pub const SUBSCRIBER_POLL_INTERVAL: Duration = Duration::from_millis(5);
const ERRORS_INTERVAL: Duration = Duration::from_secs(1);
/// A subscription that gets nowhere in this many of its own retries is broken.
const RETRIES: u32 = 4;

/// What the thread has last seen of the subscription.
#[derive(Default)]
pub struct SubscriptionState {
    pub polled_at: Option<Instant>,
    pub has_worker: bool,
    pub apply_errors: Option<u64>,
    pub tally: Delivery,
}

pub type SharedState = Arc<Mutex<SubscriptionState>>;

/// The subscription's slot, as it was made on the publisher.
pub struct SubscriptionSlot {
    pub name: String,
    pub start: Lsn,
    pub upstream: Upstream,
    pub maker: SlotMaker,
}

/// A time in which there has been no progress and, at times, no worker.
#[derive(Clone, Copy)]
struct Failing {
    since: Instant,
    apply_errors_before: u64,
    has_restarted: bool,
    /// When `pg_subscription` is to be asked again.
    look_due: Instant,
}

pub struct SubscriptionMonitor {
    context: ActorContext,
    subscriber: Arc<Subscriber>,
    position_id: PositionId,
    backlog: SharedBacklog,
    state: SharedState,
    report: Arc<Mutex<SubscriptionReport>>,
    name: String,
    applied_before: Option<Lsn>,
    slot: SubscriptionSlot,
    applied: Lsn,
    had_worker: bool,
    /// When the subscriber was seen to have applied up to where. Our reader may get there later.
    history: Positions,
    failing: Option<Failing>,
    /// This is the problem with which it has ended the run.
    problem: Option<ConsumerProblem>,
    /// Our connections since the last progress. A worker that crashes takes its server down too.
    connections: u32,
}

impl SubscriptionMonitor {
    pub fn new(
        context: ActorContext,
        subscriber: Arc<Subscriber>,
        position_id: PositionId,
        backlog: SharedBacklog,
        state: SharedState,
        report: Arc<Mutex<SubscriptionReport>>,
        slot: SubscriptionSlot,
    ) -> SubscriptionMonitor {
        let name = report.lock().name.clone();
        SubscriptionMonitor {
            name,
            report,
            applied_before: None,
            context,
            subscriber,
            position_id,
            backlog,
            state,
            applied: slot.start,
            slot,
            had_worker: true,
            history: Positions::default(),
            failing: None,
            problem: None,
            connections: 0,
        }
    }

    pub async fn run(mut self, ready: Ready) {
        self.publish(Instant::now());
        ready.report(anyhow::Ok(()));
        let stop = self.context.control.stop_polling.clone();
        let polling = Backoff::retry(async || self.poll_until_error().await);
        if let Some(Err(error)) = stop.run_until_cancelled(polling).await {
            self.context.journal.problem(Reason::CannotPoll {
                server: ServerRole::Subscriber,
                error: error.to_string(),
            });
        }
        if self.subscriber.existing.is_none()
            && !matches!(self.problem, Some(ConsumerProblem::SlotLeftBehind { .. }))
        {
            let slot = &self.slot;
            slot.maker
                .warn_if_left_behind(&slot.name, slot.upstream)
                .await;
        }
    }

    /// Polls on one connection, until that fails.
    async fn poll_until_error(&mut self) -> Result<Infallible, Error> {
        let mut connection = self.subscriber.server.admin().await?;
        self.connections += 1;
        if self.connections == 1 + RETRIES {
            self.context
                .journal
                .problem(Reason::Consumer(ConsumerProblem::SubscriberKeepsCrashing));
        }
        // An outage of the whole server is for --max-outage to judge.
        self.failing = None;
        let mut errors_due = Instant::now();
        let mut polls = tokio::time::interval(SUBSCRIBER_POLL_INTERVAL);
        polls.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            polls.tick().await;
            let poll = poll_applied(&mut connection, &self.name);
            let applied = within_answer_limit(poll).await?;
            let now = Instant::now();
            let slot = self
                .context
                .observed
                .lock()
                .slots
                .get(&self.slot.name)
                .and_then(|slot| slot.confirmed);
            self.record_progress(applied.max(slot), now);
            self.applied_before.get_or_insert(self.applied);
            self.judge_worker(&mut connection, applied.is_some(), now)
                .await?;
            if now >= errors_due {
                errors_due = now + ERRORS_INTERVAL;
                self.count_errors(&mut connection).await?;
            }
            self.publish(now);
        }
    }

    fn record_progress(&mut self, applied: Option<Lsn>, now: Instant) {
        if let Some(applied) = applied
            && applied > self.applied
        {
            self.applied = applied;
            self.history.push(now, applied);
            self.failing = None;
            self.connections = 0;
        }
    }

    /// Ends the run if the subscription is gone, or gets nowhere for want of an apply worker.
    async fn judge_worker(
        &mut self,
        connection: &mut Connection,
        has_worker: bool,
        now: Instant,
    ) -> Result<(), Error> {
        let has_stopped = self.had_worker && !has_worker && self.failing.is_none();
        self.had_worker = has_worker;
        if has_worker {
            if let Some(failing) = &mut self.failing {
                failing.has_restarted = true;
            }
            return Ok(());
        }
        let apply_errors = self.state.lock().apply_errors;
        let anew = Failing {
            since: now,
            apply_errors_before: apply_errors.unwrap_or(0),
            has_restarted: false,
            look_due: now,
        };
        let failing = self.failing.get_or_insert(anew);
        // Without its publisher, a worker cannot help failing.
        if !self.context.observed.lock().publisher_is_up(now) {
            *failing = Failing {
                look_due: failing.look_due,
                ..anew
            };
        }
        if now < failing.look_due || self.problem.is_some() {
            return Ok(());
        }
        failing.look_due = now + ERRORS_INTERVAL;

        let server = &self.subscriber.server;
        let is_enabled = within_answer_limit(poll_enabled(connection, &self.name)).await?;
        if has_stopped {
            let cause = match is_enabled {
                None => "the subscription was dropped".into(),
                Some(false) => "the subscription was disabled".into(),
                Some(true) => self.subscriber.last_error(),
            };
            let text = format!("the apply worker has stopped: {cause}");
            self.context.journal.event(EventKind::ApplyStopped, text);
        }
        // A subscription that is disabled may yet be enabled, so it gets as long as one that fails.
        let retry_interval = server.facts.duration("wal_retrieve_retry_interval");
        let is_overdue = now - failing.since > RETRIES * retry_interval.max(ERRORS_INTERVAL);
        if (!is_overdue || self.subscriber.existing.is_some()) && is_enabled.is_some() {
            return Ok(());
        }
        let found = self
            .slot
            .maker
            .look_for(&self.slot.name, self.slot.upstream)
            .await;
        let stoppage = Stoppage {
            is_enabled,
            // The subscriber may have confirmed any position.
            slot_problem: found.and_then(|found| found.slot_problem(Lsn(u64::MAX), true)),
            has_restarted: failing.has_restarted,
            new_apply_errors: apply_errors.map(|errors| errors - failing.apply_errors_before),
            last_error: self.subscriber.last_error(),
        };
        let problem = stoppage.explain(server.run_id);
        self.problem = Some(problem.clone());
        self.context.journal.problem(Reason::Consumer(problem));
        Ok(())
    }

    async fn count_errors(&mut self, connection: &mut Connection) -> Result<(), Error> {
        let poll = poll_apply_errors(connection, &self.name);
        let errors = within_answer_limit(poll).await?;
        self.report.lock().enabled = poll_enabled(connection, &self.name).await? == Some(true);
        let Some(mut errors) = errors else {
            return Ok(());
        };
        {
            let mut report = self.report.lock();
            let counted = |apply| SubscriptionErrors {
                apply,
                ..SubscriptionErrors::default()
            };
            errors =
                errors.saturating_sub(report.errors_before.get_or_insert(counted(errors)).apply);
            report.errors = Some(counted(errors));
        }
        let known = self.state.lock().apply_errors.unwrap_or(0);
        if known == 0 && errors > 0 {
            let text = format!(
                "the subscriber had an apply error: {}",
                self.subscriber.last_error()
            );
            self.context.journal.warn(text);
        }
        self.state.lock().apply_errors = Some(known.max(errors));
        Ok(())
    }

    /// Makes the poll of `now` known, and records a sample for each commit that it shows applied.
    fn publish(&mut self, now: Instant) {
        let source = PositionSource::Polled(now);
        self.context
            .observed
            .lock()
            .record_position(self.position_id, self.applied, source);
        // The lock is held throughout, so that whoever finds the backlog empty finds its samples.
        let mut state = self.state.lock();
        state.polled_at = Some(now);
        state.has_worker = self.had_worker;
        loop {
            let Some(commit) = self.backlog.lock().pop_applied(self.applied) else {
                return;
            };
            if Some(commit.end_lsn) <= self.applied_before {
                continue;
            }
            let visible_at = self.history.reached(commit.end_lsn).unwrap_or(now);
            commit.record_lag(Stage::Subscriber, visible_at, &mut state.tally);
        }
    }
}
