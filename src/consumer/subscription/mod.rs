//! A real subscription of walsoak's own: how long until a commit is visible there, and whether its
//! tables end up equal to the publisher's.

mod compare;
mod monitor;
mod progress;
mod stoppage;

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use async_trait::async_trait;
use parking_lot::Mutex;

pub use monitor::SUBSCRIBER_POLL_INTERVAL;
use monitor::{SharedState, SubscriptionMonitor, SubscriptionSlot};

use super::Consumer;
use super::backlog::SharedBacklog;
use super::sampler::{Sampler, SamplingTarget, SubscriptionTarget};
use super::slot_maker::{SlotError, SlotMaker};
use super::whereabouts::Upstream;
use crate::actor::{ActorContext, Threads, wait_until};
use crate::measure::{ConsumerStatus, Delivery, PositionId, PositionSource};
use crate::model::{ConsumerId, SubscriptionReport, TableComparison};
use crate::plan::Plan;
use crate::replication::{SlotOptions, StreamOptions};
use crate::server::subscription::wait_until_streaming;
use crate::server::{Backoff, Subscriber};
use crate::workload::Workload;
use crate::{Error, Lsn};

#[derive(Debug, thiserror::Error)]
enum SubscribeError {
    #[error(transparent)]
    Server(#[from] Error),
    #[error(transparent)]
    Slot(#[from] SlotError),
    #[error(
        "cannot subscribe: {0}\nIf the subscriber cannot reach the publisher as we do, pass \
         --publisher-address"
    )]
    Refused(Error),
    #[error(
        "the subscription did not start ({last_error}): is max_worker_processes used up there?"
    )]
    NotStarted { last_error: String },
}

pub struct Subscription {
    context: ActorContext,
    subscriber: Arc<Subscriber>,
    options: StreamOptions,
    workloads: Vec<Arc<Workload>>,
    slot_maker: SlotMaker,
    position_id: PositionId,
    backlog: SharedBacklog,
    state: SharedState,
    report: Arc<Mutex<SubscriptionReport>>,
    sampler: Sampler,
    threads: Threads,
}

impl Subscription {
    /// The first reader fills `backlog`, which gives each commit its time.
    pub fn new(
        plan: &Plan,
        context: &ActorContext,
        subscriber: Arc<Subscriber>,
        options: StreamOptions,
        workloads: &[Arc<Workload>],
        backlog: SharedBacklog,
    ) -> Subscription {
        let id = context.publisher.run_id;
        let mut report = SubscriptionReport {
            name: id.to_string(),
            slot: id.subscription_slot(),
            publications: vec![id.to_string()],
            enabled: true,
            ..SubscriptionReport::default()
        };
        if let Some(row) = &subscriber.existing {
            report.existing = true;
            report.name.clone_from(&row.name);
            report.slot = row.slot.clone().unwrap_or_default();
            report.publications.clone_from(&row.publications);
            report.enabled = row.enabled;
            report.disable_on_error = row.disable_on_error;
        }
        Subscription {
            context: context.clone(),
            subscriber,
            options,
            workloads: workloads.to_vec(),
            slot_maker: SlotMaker::new(plan, context),
            position_id: context.observed.lock().add_position(),
            backlog,
            state: SharedState::default(),
            report: Arc::new(Mutex::new(report)),
            sampler: Sampler::new(plan, context),
            threads: Threads::new(&context.journal, &context.control),
        }
    }

    /// Gets the subscription streaming, and returns its slot.
    async fn subscribe(&self) -> Result<SubscriptionSlot, SubscribeError> {
        let id = self.context.publisher.run_id;
        let slot = id.subscription_slot();
        let options = SlotOptions {
            durable: true,
            two_phase: self.options.two_phase,
        };
        let mut client = self.slot_maker.connect().await?;
        let start = self.slot_maker.create(&mut client, &slot, options).await?;
        let upstream = Upstream::identify(&mut client).await?;
        drop(client);

        let mut on_subscriber = self.subscriber.server.admin().await?;
        let subscribe =
            self.subscriber
                .subscribe(&mut on_subscriber, &self.workloads, &self.options);
        subscribe.await.map_err(SubscribeError::Refused)?;
        let mut on_publisher = self.context.publisher.admin().await?;
        let name = id.to_string();
        let walsender =
            wait_until_streaming(&mut on_publisher, &mut on_subscriber, &name, &slot).await?;
        on_publisher.close();
        on_subscriber.close();
        if walsender.is_none() {
            return Err(SubscribeError::NotStarted {
                last_error: self.subscriber.last_error(),
            });
        }
        Ok(SubscriptionSlot {
            name: slot,
            start,
            upstream,
            maker: self.slot_maker.clone(),
        })
    }
}

#[async_trait(?Send)]
impl Consumer for Subscription {
    fn id(&self) -> ConsumerId {
        match &self.subscriber.existing {
            Some(row) => ConsumerId::subscription_named(&row.name),
            None => ConsumerId::subscription(),
        }
    }

    async fn start(&mut self) -> Result<()> {
        let slot = if self.subscriber.existing.is_some() {
            SubscriptionSlot {
                name: self.report.lock().slot.clone(),
                start: Lsn::ZERO,
                upstream: Upstream::default(),
                maker: self.slot_maker.clone(),
            }
        } else {
            self.subscribe().await?
        };
        let context = ActorContext {
            journal: self.context.journal.about(&self.id()),
            ..self.context.clone()
        };
        let monitor = SubscriptionMonitor::new(
            context,
            self.subscriber.clone(),
            self.position_id,
            self.backlog.clone(),
            self.state.clone(),
            self.report.clone(),
            slot,
        );
        self.threads
            .launch("subscription", async move |ready| monitor.run(ready).await)
            .await?;
        let slot = self.report.lock().slot.clone();
        let target = SamplingTarget {
            slot,
            backlog: self.backlog.clone(),
            subscription: Some(SubscriptionTarget {
                subscriber: self.subscriber.clone(),
                position_id: self.position_id,
                report: self.report.clone(),
            }),
        };
        self.sampler.start(target).await
    }

    fn position(&self) -> Lsn {
        self.context.observed.lock().position(self.position_id)
    }

    fn status(&self, now: Instant) -> ConsumerStatus {
        let slot_name = self.report.lock().slot.clone();
        let mut status = ConsumerStatus {
            subscription: Some(self.report.lock().clone()),
            waits: self.sampler.report(),
            ..ConsumerStatus::default()
        };
        {
            let state = self.state.lock();
            status.apply_errors = state.apply_errors;
            if state
                .polled_at
                .is_some_and(|at| PositionSource::Polled(at).is_current(now))
            {
                status.is_up = state.has_worker;
            } else {
                status.out_of_reach_since = state.polled_at;
            }
        }
        let mut observed = self.context.observed.lock();
        status.behind = observed.update_behind(self.position_id, now);
        status.peak_behind = observed.peak_behind(self.position_id);
        let slot = observed.slots.get(&slot_name);
        status.slot = slot.map(|slot| slot.report.clone());
        status
    }

    fn take_tally(&self) -> Delivery {
        std::mem::take(&mut self.state.lock().tally)
    }

    /// The first reader has been drained before, so the backlog has all the commits.
    async fn drain(&self, end: Lsn) {
        if self.subscriber.existing.is_some() {
            let reached = wait_until(|| self.position() >= crate::measure::decodable(end));
            let _ = tokio::time::timeout(std::time::Duration::from_secs(20), reached).await;
            return;
        }
        wait_until(|| self.position() >= end && self.backlog.lock().is_empty()).await;
    }

    fn keeps_tables(&self) -> bool {
        self.subscriber.existing.is_none()
    }

    async fn compare(&self) -> Result<Option<TableComparison>, Error> {
        let publisher = &self.context.publisher;
        let subscriber = &self.subscriber.server;
        let attempt =
            async || compare::compare_tables(publisher, subscriber, &self.workloads).await;
        Ok(Some(Backoff::retry(attempt).await?))
    }

    fn threads_have_ended(&self) -> bool {
        self.threads.have_ended() && self.sampler.threads_have_ended()
    }
}
