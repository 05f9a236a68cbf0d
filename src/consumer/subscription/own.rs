//! Makes walsoak's own subscription, and ends the run if that breaks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::stoppage::Stoppage;
use crate::actor::ActorContext;
use crate::consumer::slot_maker::{SlotError, SlotMaker};
use crate::consumer::whereabouts::Upstream;
use crate::model::{ConsumerProblem, Reason};
use crate::replication::{SlotOptions, StreamOptions};
use crate::server::subscription::wait_until_streaming;
use crate::server::{Subscriber, SubscriptionRow};
use crate::workload::Workload;
use crate::{Error, Lsn};

/// A subscription that gets nowhere in this many of its own retries is broken.
const RETRIES: u32 = 4;
const SHORTEST_RETRY: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum SubscribeError {
    #[error(transparent)]
    Server(#[from] Error),
    #[error(transparent)]
    Slot(#[from] SlotError),
    #[error(
        "cannot subscribe: {0}\nIf the subscriber cannot reach the publisher as walsoak does, pass \
         --publisher-address"
    )]
    Refused(Error),
    #[error(
        "the subscription did not start ({last_error}): is max_worker_processes used up there?"
    )]
    NotStarted { last_error: String },
}

/// A time in which there has been no progress and, at times, no worker.
struct Failing {
    since: Instant,
    apply_errors_before: u64,
    has_restarted: bool,
}

pub struct OwnSubscription {
    /// This is where its slot began.
    pub start: Lsn,
    context: ActorContext,
    subscriber: Arc<Subscriber>,
    slot_maker: SlotMaker,
    slot: String,
    upstream: Upstream,
    failing: Option<Failing>,
    /// This is the problem with which it has ended the run.
    problem: Option<ConsumerProblem>,
    /// Our connections since the last progress. A worker that crashes takes its server down too.
    connections: u32,
}

impl OwnSubscription {
    /// Gets the subscription streaming.
    pub async fn create(
        context: &ActorContext,
        subscriber: &Arc<Subscriber>,
        slot_maker: &SlotMaker,
        workloads: &[Arc<Workload>],
        options: &StreamOptions,
    ) -> Result<(OwnSubscription, SubscriptionRow), SubscribeError> {
        let id = context.publisher.run_id;
        let slot = id.subscription_slot();
        let slot_options = SlotOptions {
            durable: true,
            two_phase: options.two_phase,
            failover: slot_maker.makes_failover_slots,
        };
        let mut client = slot_maker.connect().await?;
        let start = slot_maker.create(&mut client, &slot, slot_options).await?;
        let upstream = Upstream::identify(&mut client).await?;
        drop(client);

        let mut on_subscriber = subscriber.server.admin().await?;
        let subscribe = subscriber.subscribe(
            &mut on_subscriber,
            workloads,
            options,
            slot_options.failover,
        );
        subscribe.await.map_err(SubscribeError::Refused)?;
        let name = id.to_string();
        let row = SubscriptionRow::by_name(&mut on_subscriber, &name).await?;
        let mut on_publisher = context.publisher.admin().await?;
        let walsender =
            wait_until_streaming(&mut on_publisher, &mut on_subscriber, &name, &slot).await?;
        on_publisher.close();
        on_subscriber.close();
        let (Some(row), Some(_)) = (row, walsender) else {
            return Err(SubscribeError::NotStarted {
                last_error: subscriber.last_error(),
            });
        };
        let own = OwnSubscription {
            start,
            context: context.clone(),
            subscriber: subscriber.clone(),
            slot_maker: slot_maker.clone(),
            slot,
            upstream,
            failing: None,
            problem: None,
            connections: 0,
        };
        Ok((own, row))
    }

    pub fn note_connection(&mut self) {
        self.connections += 1;
        if self.connections == 1 + RETRIES {
            let problem = ConsumerProblem::SubscriberKeepsCrashing;
            self.context.journal.problem(Reason::Consumer(problem));
        }
        // An outage of the whole server is for --max-outage to judge.
        self.failing = None;
    }

    pub fn note_progress(&mut self) {
        self.failing = None;
        self.connections = 0;
    }

    pub fn note_worker(&mut self) {
        if let Some(failing) = &mut self.failing {
            failing.has_restarted = true;
        }
    }

    /// Ends the run if the subscription is gone, or gets nowhere for want of an apply worker.
    /// `is_enabled` is `None` once it has been dropped.
    pub async fn note_no_worker(
        &mut self,
        is_enabled: Option<bool>,
        apply_errors: Option<u64>,
        now: Instant,
    ) {
        // Without its publisher, a worker cannot help failing.
        if !self.context.observed.lock().publisher_is_up(now) {
            self.failing = None;
        }
        let failing = self.failing.get_or_insert(Failing {
            since: now,
            apply_errors_before: apply_errors.unwrap_or(0),
            has_restarted: false,
        });
        // A subscription that is disabled may yet be enabled, so it gets as long as one that fails.
        let server = &self.subscriber.server;
        let retry_interval = server.facts.duration("wal_retrieve_retry_interval");
        let is_overdue = now - failing.since > RETRIES * retry_interval.max(SHORTEST_RETRY);
        if self.problem.is_some() || (!is_overdue && is_enabled.is_some()) {
            return;
        }
        let found = self.slot_maker.look_for(&self.slot, self.upstream).await;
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
    }

    pub async fn warn_if_left_behind(&self) {
        if !matches!(self.problem, Some(ConsumerProblem::SlotLeftBehind { .. })) {
            self.slot_maker
                .warn_if_left_behind(&self.slot, self.upstream)
                .await;
        }
    }
}
