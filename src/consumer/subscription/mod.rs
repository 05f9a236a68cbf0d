//! A subscription as a consumer: how long until a commit is visible there. It is the user's, or one
//! of walsoak's own, whose tables are compared with the publisher's at the end.

mod compare;
mod conclusion;
mod copy;
mod copy_times;
mod fork_watch;
mod monitor;
mod own;
mod pace;
mod published;
mod rehearsed;
mod stamps;
mod state;
mod steering;
mod stoppage;
mod table_watch;
mod tables;
mod visibility;
mod worker;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use async_trait::async_trait;

use monitor::SubscriptionMonitor;
use own::OwnSubscription;
pub use pace::SUBSCRIBER_POLL_INTERVAL;
use published::PublishedWatch;
pub use rehearsed::RehearsedSubscription;
use state::Handles;

use super::Consumer;
use super::backlog::SharedBacklog;
use super::sampler::{Sampler, SamplingTarget, SubscriptionTarget};
use super::slot_maker::SlotMaker;
use crate::actor::{ActorContext, Threads, wait_until};
use crate::measure::{ConsumerStatus, Delivery, PositionSource, decodable};
use crate::model::{ConsumerId, SubscriptionReport, TableComparison};
use crate::plan::Plan;
use crate::replication::{SlotOptions, StreamOptions};
use crate::server::{Backoff, Subscriber};
use crate::workload::Workload;
use crate::{Error, Lsn};

/// A subscription that keeps up passes the position of our first poll within this time.
const START_WAIT: Duration = Duration::from_secs(1);
/// A worker that is due to be started again has connected and shown itself within this time.
const RESTART_ALLOWANCE: Duration = Duration::from_secs(2);

pub struct Subscription {
    id: ConsumerId,
    run: Handles,
    options: StreamOptions,
    workloads: Vec<Arc<Workload>>,
    slot_maker: SlotMaker,
    drain_limit: Duration,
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
        let id = match plan.existing_subscription() {
            Some(name) if plan.rehearsal.is_none() => ConsumerId::subscription_named(name),
            _ => ConsumerId::subscription(),
        };
        Subscription {
            run: Handles {
                context: ActorContext {
                    journal: context.journal.about(&id),
                    ..context.clone()
                },
                subscriber,
                position_id: context.observed.lock().add_position(),
                backlog,
                has_reader: plan.has_reader(),
                is_rehearsal: plan.rehearsal.is_some(),
                state: Arc::default(),
                report: Arc::default(),
            },
            id,
            options,
            workloads: workloads.to_vec(),
            slot_maker: SlotMaker::new(plan, context),
            drain_limit: plan.drain_limit(),
            sampler: Sampler::new(plan, context),
            threads: Threads::new(&context.journal, &context.control),
        }
    }

    pub fn rehearsed(&self) -> Option<RehearsedSubscription> {
        if !self.run.is_rehearsal {
            return None;
        }
        Some(RehearsedSubscription(self.run.clone()))
    }

    fn is_existing(&self) -> bool {
        self.run.subscriber.existing.is_some()
    }

    /// Whether waiting any longer for the user's subscription is of no use.
    fn is_drained_or_stuck(&self, end: Lsn) -> bool {
        let (is_enabled, restart_seconds) = {
            let report = self.run.report.lock();
            (report.enabled, report.restart_seconds)
        };
        let state = self.run.state.lock();
        let is_drained = state.applied >= decodable(end) && state.is_connected;
        let has_commits_left = self
            .run
            .backlog
            .lock()
            .front()
            .is_some_and(|next| next.end_lsn <= end);
        let is_gone = state
            .polled_at
            .is_some_and(|at| at.elapsed().as_secs_f64() > restart_seconds);
        (is_drained && !has_commits_left) || !is_enabled || is_gone || state.is_stuck
    }
}

#[async_trait(?Send)]
impl Consumer for Subscription {
    fn id(&self) -> ConsumerId {
        self.id.clone()
    }

    async fn start(&mut self) -> Result<()> {
        let Handles {
            context,
            subscriber,
            state,
            report,
            ..
        } = &self.run;
        let (own, row) = match &subscriber.existing {
            Some(row) => (None, row.clone()),
            None => {
                let (maker, workloads) = (&self.slot_maker, &self.workloads);
                let created =
                    OwnSubscription::create(context, subscriber, maker, workloads, &self.options);
                let (own, row) = created.await?;
                (Some(own), row)
            }
        };
        let slot = row.slot.clone().unwrap_or_default();
        if self.run.is_rehearsal {
            let options = SlotOptions {
                durable: true,
                two_phase: false,
                failover: false,
            };
            let mut client = self.slot_maker.connect().await?;
            self.slot_maker.create(&mut client, &slot, options).await?;
        }
        let oid = row.oid;
        let retry_interval = subscriber
            .server
            .facts
            .duration("wal_retrieve_retry_interval");
        *report.lock() = SubscriptionReport {
            name: row.name.clone(),
            existing: own.is_none() && !self.run.is_rehearsal,
            restart_seconds: (retry_interval + RESTART_ALLOWANCE).as_secs_f64(),
            slot: slot.clone(),
            publications: row.publications.clone(),
            ..SubscriptionReport::default()
        };
        if own.is_none() {
            let watch = PublishedWatch {
                context: context.clone(),
                state: state.clone(),
                report: report.clone(),
                last_read: None,
            };
            let launch = self
                .threads
                .launch("published", async move |ready| watch.run(ready).await);
            launch.await.context("cannot list the published tables")?;
        }
        let monitor = SubscriptionMonitor::new(self.run.clone(), row, own);
        let launch = self
            .threads
            .launch("subscription", async move |ready| monitor.run(ready).await);
        launch.await.context("cannot poll the subscriber")?;

        // A position that is older than our first poll has no age.
        if self.is_existing() && !self.run.is_rehearsal {
            let has_age = wait_until(|| {
                let behind = self.status(Instant::now()).behind;
                behind.is_some_and(|behind| !behind.at_least)
            });
            let _ = tokio::time::timeout(START_WAIT, has_age).await;
        }
        let target = SamplingTarget {
            slot,
            backlog: self.run.backlog.clone(),
            subscription: Some(SubscriptionTarget {
                oid,
                subscriber: subscriber.clone(),
                position_id: self.run.position_id,
                report: report.clone(),
            }),
        };
        self.sampler.start(target).await
    }

    fn position(&self) -> Lsn {
        self.run.state.lock().applied
    }

    fn status(&self, now: Instant) -> ConsumerStatus {
        let report = self.run.report.lock().clone();
        let mut status = ConsumerStatus {
            apply_errors: report.errors.as_ref().map(|errors| errors.apply),
            waits: self.sampler.report(),
            ..ConsumerStatus::default()
        };
        {
            let mut observed = self.run.context.observed.lock();
            status.behind = observed.update_behind(self.run.position_id, now);
            status.peak_behind = observed.peak_behind(self.run.position_id);
            let slot = observed.slots.get(&report.slot);
            status.slot = slot.map(|slot| slot.report.clone());
        }
        status.subscription = Some(report);

        let state = self.run.state.lock();
        if state
            .polled_at
            .is_some_and(|at| PositionSource::Polled(at).is_current(now))
        {
            status.is_up = state.has_worker;
        } else {
            status.out_of_reach_since = state.polled_at;
        }
        if status.behind.is_some() {
            status.behind = state.behind.or(status.behind);
        }
        if let Some(peak) = state.peak_behind {
            peak.raise(&mut status.peak_behind);
        }
        status
    }

    fn take_tally(&self) -> Delivery {
        std::mem::take(&mut self.run.state.lock().tally)
    }

    /// The first reader has been drained before, so the backlog has all the commits.
    async fn drain(&self, end: Lsn) {
        if !self.is_existing() {
            wait_until(|| self.position() >= end && self.run.backlog.lock().is_empty()).await;
            return;
        }
        self.run.state.lock().end = Some(end);
        let drained = wait_until(|| self.is_drained_or_stuck(end));
        let _ = tokio::time::timeout(self.drain_limit, drained).await;
        let asked_at = Some(Instant::now());
        self.run.state.lock().tables_wanted_at = asked_at;
        wait_until(|| {
            let has_looked = self.run.state.lock().tables_as_of >= asked_at;
            has_looked || self.run.report.lock().unreachable
        })
        .await;
    }

    fn keeps_tables(&self) -> bool {
        !self.is_existing()
    }

    async fn compare(&self) -> Result<Option<TableComparison>, Error> {
        let publisher = &self.run.context.publisher;
        let subscriber = &self.run.subscriber.server;
        let attempt =
            async || compare::compare_tables(publisher, subscriber, &self.workloads).await;
        let comparison = Backoff::retry(attempt).await?;
        let has_failed_over = self.run.context.observed.lock().last_fork.is_some();
        if has_failed_over && !comparison.differences.is_empty() {
            let attempt =
                async || stamps::compare_transactions(publisher, subscriber, &self.workloads).await;
            for finding in Backoff::retry(attempt).await? {
                self.run.state.lock().tally.record_finding(finding);
            }
        }
        Ok(Some(comparison))
    }

    fn threads_have_ended(&self) -> bool {
        self.threads.have_ended() && self.sampler.threads_have_ended()
    }
}
