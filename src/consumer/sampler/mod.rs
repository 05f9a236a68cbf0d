//! The thread that samples what a subject's walsenders and apply workers are doing.
//!
//! Sampling only explains. Whatever goes wrong with it leaves a gap or a warning, and the run goes
//! on.

mod blockers;
mod session;
mod walsenders;
mod workers;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;

use session::Session;
use walsenders::WalsenderPoll;
use workers::{SampledWorkers, WorkerPoll};

use super::backlog::SharedBacklog;
use crate::Lsn;
use crate::actor::{ActorContext, Ready, Threads};
use crate::measure::PositionId;
use crate::measure::sampling::{History, Process, Sample, SubscriberSample, Wait};
use crate::model::{Episode, ProcessKind, ServerRole, SubscriptionReport, WaitReport};
use crate::plan::Plan;
use crate::server::Subscriber;

const SAMPLE_INTERVAL: Duration = Duration::from_millis(100);
/// A walsender that is this far behind the flush has not merely yet to wake.
const UNSENT_SECONDS: f64 = 0.2;
/// An open transaction is looked for once a slot keeps this much confirmed WAL, or its limit.
const NOTABLE_HELD_BYTES: u64 = 16 << 20;

/// Says where the processes of one consumer are found.
pub struct SamplingTarget {
    pub slot: String,
    pub backlog: SharedBacklog,
    pub subscription: Option<SubscriptionTarget>,
}

pub struct SubscriptionTarget {
    pub subscriber: Arc<Subscriber>,
    pub oid: u32,
    /// This is the position up to which it has applied.
    pub position_id: PositionId,
    /// The subscription's own thread keeps this current.
    pub report: Arc<Mutex<SubscriptionReport>>,
}

pub struct Sampler {
    context: ActorContext,
    history: Arc<Mutex<History>>,
    notable_held_bytes: u64,
    is_rehearsal: bool,
    threads: Threads,
}

impl Sampler {
    pub fn new(plan: &Plan, context: &ActorContext) -> Sampler {
        let limits = &plan.limits;
        let lag_limits =
            [limits.max_p99_lag, limits.max_behind].map(|limit| Some(limit?.seconds()));
        let retained_limit = limits.max_retained_wal.map_or(u64::MAX, |limit| limit.0);
        Sampler {
            context: context.clone(),
            history: Arc::new(Mutex::new(History::new(Episode::notable_seconds(
                lag_limits,
            )))),
            notable_held_bytes: NOTABLE_HELD_BYTES.min(retained_limit / 2),
            is_rehearsal: plan.rehearsal.is_some(),
            threads: Threads::new(&context.journal, &context.control),
        }
    }

    pub async fn start(&mut self, target: SamplingTarget) -> Result<()> {
        let thread = SamplerThread {
            context: self.context.clone(),
            history: self.history.clone(),
            notable_held_bytes: self.notable_held_bytes,
            is_rehearsal: self.is_rehearsal,
            on_publisher: Session::new(ServerRole::Publisher, &self.context.journal),
            on_subscriber: Session::new(ServerRole::Subscriber, &self.context.journal),
            target,
            has_warned_of_hidden_walsender: false,
        };
        self.threads
            .launch("sampler", async move |ready| thread.run(ready).await)
            .await
    }

    pub fn report(&self) -> Option<WaitReport> {
        Some(self.history.lock().report())
    }

    pub fn threads_have_ended(&self) -> bool {
        self.threads.have_ended()
    }
}

struct SamplerThread {
    context: ActorContext,
    history: Arc<Mutex<History>>,
    notable_held_bytes: u64,
    is_rehearsal: bool,
    target: SamplingTarget,
    on_publisher: Session<WalsenderPoll>,
    on_subscriber: Session<WorkerPoll>,
    has_warned_of_hidden_walsender: bool,
}

impl SamplerThread {
    async fn run(mut self, ready: Ready) {
        ready.report(anyhow::Ok(()));
        let stop = self.context.control.stop_polling.clone();
        stop.run_until_cancelled(self.keep_sampling()).await;
        self.on_publisher.close();
        self.on_subscriber.close();
    }

    async fn keep_sampling(&mut self) {
        self.context.control.load.start.wait().await;
        loop {
            // The times vary, so that the samples cannot keep step with a paced load.
            tokio::time::sleep(SAMPLE_INTERVAL.mul_f64(rand::random_range(0.8..1.2))).await;
            if let Some(sample) = self.take_sample().await {
                self.history.lock().record(&sample);
            }
        }
    }

    async fn take_sample(&mut self) -> Option<Sample> {
        let mut sample = Sample::default();
        let mut subscription_oid = None;
        if let Some(target) = &self.target.subscription {
            let server = &target.subscriber.server;
            let poll = async |poll: &mut WorkerPoll, connection: &mut _| {
                poll.take(connection, target.oid).await
            };
            let report = target.report.lock().clone();
            let mut found = SampledWorkers::default();
            if !report.unreachable {
                found = self.on_subscriber.poll(server, poll).await??;
            }
            subscription_oid = Some(target.oid);
            sample.subscriber = Some(SubscriberSample {
                is_enabled: found.is_enabled,
                workers: found.workers,
                report,
            });
        }
        self.add_slot(&mut sample);
        if !sample.publisher_is_down {
            self.add_walsenders(&mut sample, subscription_oid).await;
        }
        let now = Instant::now();
        sample.at_seconds = self.context.control.load.elapsed(now).as_secs_f64();
        self.add_position(&mut sample, now);
        self.add_backlog(&mut sample, now);
        Some(sample)
    }

    fn add_slot(&self, sample: &mut Sample) {
        let observed = self.context.observed.lock();
        sample.publisher_is_down = !observed.publisher_is_up(Instant::now());
        let Some(slot) = observed.slots.get(&self.target.slot) else {
            return;
        };
        sample.has_streamed = slot.has_streamed;
        sample.position = slot.confirmed.unwrap_or_default();
        sample.spill_bytes = slot.report.decoding.spill_bytes;
        let unconfirmed_bytes = slot.report.behind.map_or(0, |behind| behind.bytes);
        let retained_bytes = slot.report.retained_bytes.unwrap_or_default();
        sample.held_bytes = retained_bytes.saturating_sub(unconfirmed_bytes);
    }

    async fn add_walsenders(&mut self, sample: &mut Sample, subscription_oid: Option<u32>) {
        let slot = &self.target.slot;
        let holds_wal = sample.held_bytes >= self.notable_held_bytes;
        let poll = async |poll: &mut WalsenderPoll, connection: &mut _| {
            let walsenders = poll.take(connection, slot, subscription_oid).await?;
            let holder = poll.open_transaction(connection, slot, holds_wal).await?;
            Ok((walsenders, holder))
        };
        let publisher = &self.context.publisher;
        let Some(found) = self.on_publisher.poll(publisher, poll).await else {
            sample.walsenders = vec![Process::new(ProcessKind::Walsender, Wait::Hidden)];
            return;
        };
        (sample.walsenders, sample.open_transaction) = found;

        let is_hidden = sample
            .walsenders
            .iter()
            .any(|walsender| walsender.wait == Wait::Hidden);
        if is_hidden && !self.has_warned_of_hidden_walsender {
            self.has_warned_of_hidden_walsender = true;
            let role = &publisher.facts.quoted_role;
            self.context.journal.warn(format!(
                "role {role} cannot see what the walsender of slot {slot} waits for, so causes of \
                 lag on the publisher stay unknown: there, run GRANT pg_monitor TO {role}"
            ));
        }
    }

    fn add_position(&self, sample: &mut Sample, now: Instant) {
        let observed = self.context.observed.lock();
        let sent = sample.walsender().and_then(|walsender| walsender.position);
        sample.position = match &self.target.subscription {
            Some(target) => observed.position(target.position_id),
            None => sample.position.max(sent.unwrap_or_default()),
        };
        sample.behind = observed.positions.behind(sample.position, now);
        sample.has_unsent_wal =
            sent.is_some_and(|sent| observed.positions.behind(sent, now).seconds > UNSENT_SECONDS);
        sample.readers_position = observed.readers_position();
        sample.is_rehearsal = self.is_rehearsal;
        sample.is_measuring = observed.is_measuring(now);
    }

    fn add_backlog(&self, sample: &mut Sample, now: Instant) {
        let mut backlog = self.target.backlog.lock();
        sample.traffic = backlog.take_traffic();
        let beyond = Lsn(sample.position.0.saturating_add(1));
        if let Some(oldest) = backlog.from(beyond).next() {
            sample.commit_age_seconds = Some((now - oldest.committed_at).as_secs_f64());
        }
        let received = sample.apply_worker().and_then(|worker| worker.position);
        for commit in backlog
            .from(beyond.max(received.unwrap_or_default()))
            .take(2)
        {
            sample
                .next_commits
                .push((commit.end_lsn, commit.work.clone()));
        }
    }
}
