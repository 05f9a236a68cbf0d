//! The monitor, the writers and the consumers of one run: how they are put together, started,
//! read and stopped.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use futures::future::try_join_all;

use crate::Timestamp;
use crate::actor::{ActorContext, Journal, RunControl, wait_until};
use crate::consumer::{
    Consumer, JudgedSlot, MessageSink, Pipeline, Reader, ReaderSetup, RehearsedSubscription,
    SUBSCRIBER_POLL_INTERVAL, SharedBacklog, SharedCommits, SharedPipelineFaults,
    SharedReaderFaults, Subscription,
};
use crate::load::Generator;
use crate::measure::{Readings, RunInfo, SubscriberInfo};
use crate::model::ConsumerKind;
use crate::monitor::{InitialRetainedWal, Monitor};
use crate::plan::{Plan, Source};
use crate::preflight::Inspection;
use crate::replication::StreamOptions;
use crate::server::{Server, Subscriber, create_publication};
use crate::workload::Workload;

pub struct Actors {
    pub info: Arc<RunInfo>,
    pub context: ActorContext,
    pub subscriber: Option<Arc<Subscriber>>,
    pub monitor: Monitor,
    /// There is one for each load.
    pub generators: Vec<Generator>,
    /// They are drained in this order, so the first reader is before those whose commits it times.
    pub consumers: Vec<Box<dyn Consumer>>,
    pub first_reader_faults: SharedReaderFaults,
    pub pipeline_faults: SharedPipelineFaults,
    pub rehearsed: Option<RehearsedSubscription>,
    workloads: Vec<Arc<Workload>>,
}

impl Actors {
    /// Puts the actors together. It starts nothing, and makes nothing on a server.
    pub fn new(
        inspection: Inspection,
        journal: Journal,
        sink: Option<MessageSink>,
    ) -> Result<Actors> {
        let Inspection {
            plan,
            publisher,
            subscriber,
            ..
        } = inspection;
        let info = Arc::new(describe(plan, &publisher, subscriber.as_deref())?);
        let plan = &info.plan;
        let context = ActorContext {
            publisher,
            observed: Arc::default(),
            journal,
            control: RunControl::new(plan.load_deadline().map(|duration| duration.0)),
        };
        let workloads = Workload::all_of(plan, info.id);
        let mut generators = Vec::new();
        for workload in &workloads {
            let quota = plan.quota(workload.index);
            generators.push(Generator::new(plan, workload.clone(), quota, &context));
        }
        let mut actors = Actors {
            monitor: Monitor::new(&context),
            info,
            context,
            subscriber,
            generators,
            consumers: Vec::new(),
            first_reader_faults: SharedReaderFaults::default(),
            pipeline_faults: SharedPipelineFaults::default(),
            rehearsed: None,
            workloads,
        };
        actors.add_consumers(sink);
        Ok(actors)
    }

    fn add_consumers(&mut self, mut sink: Option<MessageSink>) {
        let plan = &self.info.plan;
        let context = &self.context;
        let (subscription_backlog, slot_backlog) =
            (SharedBacklog::default(), SharedBacklog::default());
        let pipeline_commits = SharedCommits::default();
        if let Some(options) = &self.info.stream {
            for index in 0..plan.readers() {
                let mut setup = ReaderSetup {
                    index,
                    ..ReaderSetup::default()
                };
                if index == 0 {
                    setup.sink = sink.take();
                    setup.faults = self.first_reader_faults.clone();
                    if self.subscriber.is_some() {
                        setup.backlogs.push(subscription_backlog.clone());
                    }
                    if plan.pipeline.is_some() {
                        setup.pipeline_commits = Some(pipeline_commits.clone());
                    } else if judges_a_slot_of_this_database(plan, &context.publisher) {
                        setup.backlogs.push(slot_backlog.clone());
                    }
                }
                let reader = Reader::new(plan, context, options.clone(), &self.workloads, setup);
                self.consumers.push(Box::new(reader));
            }
        }
        if let (Some(subscriber), Some(info)) = (&self.subscriber, &self.info.subscriber) {
            let subscription = Subscription::new(
                plan,
                context,
                subscriber.clone(),
                info.stream.clone(),
                &self.workloads,
                subscription_backlog,
            );
            self.rehearsed = subscription.rehearsed();
            self.consumers.push(Box::new(subscription));
        }
        // Beside a pipeline, the slot that the user named is that pipeline's.
        if let Some(pipeline) = &plan.pipeline {
            let faults = self.pipeline_faults.clone();
            let pipeline = Pipeline::new(
                plan,
                pipeline,
                context,
                &self.workloads,
                pipeline_commits,
                faults,
            );
            self.consumers.push(Box::new(pipeline));
        } else if let Some(name) = &plan.limits.judge_slot {
            self.consumers
                .push(Box::new(JudgedSlot::new(name, plan, context, slot_backlog)));
        }
    }

    /// Makes our objects and gets every thread ready. The monitor goes first, so that no position
    /// of ours is older than its first poll.
    pub async fn prepare(&mut self, initial_retained_wal: InitialRetainedWal) -> Result<()> {
        let RunInfo { id, plan, .. } = &*self.info;
        self.monitor
            .start(
                self.context.clone(),
                self.info.clone(),
                initial_retained_wal,
            )
            .await?;
        if plan.has_workload() {
            let created = create_publication(&self.context.publisher, &self.workloads).await;
            created.context("cannot make the load's tables")?;
            let text = format!("made schema {id} and publication {id}; seed {}", plan.seed);
            self.context.journal.info(text);
        }
        for generator in &mut self.generators {
            generator.connect().await?;
        }
        // The readers' slots are made last and all at once, so that none starts with a backlog.
        let mut readers = Vec::new();
        for consumer in &mut self.consumers {
            if consumer.id().kind == ConsumerKind::Reader {
                readers.push(consumer.start());
            } else {
                consumer.start().await?;
            }
        }
        try_join_all(readers).await?;
        Ok(())
    }

    /// Starts the run's clock, and with it the writers.
    pub fn start_load(&self, start: Instant) {
        // A rehearsal measures only after its copy.
        if self.rehearsed.is_none() {
            self.context.observed.lock().measuring_from = Some(start + self.info.plan.warmup.0);
        }
        for workload in &self.workloads {
            workload.set_start(Timestamp::now());
        }
        let was_first = self.context.control.load.start.set(start).is_ok();
        debug_assert!(was_first);
    }

    /// Takes all that the threads have recorded since the last call.
    pub fn take_readings(&self) -> Readings {
        let entries = self.context.journal.take();
        let now = Instant::now();
        let mut consumers = Vec::new();
        for consumer in &self.consumers {
            consumers.push((consumer.status(now), consumer.take_tally()));
        }
        let publisher = self
            .context
            .observed
            .lock()
            .publisher_status(now, Timestamp::now());
        Readings {
            now,
            publisher,
            load_end_seconds: self.context.control.load.end_seconds(),
            written: self.generators.iter().map(Generator::take_tally).collect(),
            consumers,
            entries,
        }
    }

    pub fn throwaway_server_dirs(&self) -> Vec<PathBuf> {
        let publisher = &self.context.publisher;
        let mut clusters = Vec::from_iter(&publisher.cluster);
        if let Some(pair) = &publisher.pair {
            clusters = vec![pair.primary(), pair.standby()];
        }
        if let Some(subscriber) = &self.subscriber {
            clusters.extend(&subscriber.server.cluster);
        }
        clusters
            .iter()
            .map(|cluster| cluster.dir().into())
            .collect()
    }

    pub fn writers_have_ended(&self) -> bool {
        self.generators.iter().all(Generator::threads_have_ended)
    }

    /// Returns the timeline on which the load has ended. Call this once the writers have.
    pub fn last_timeline_of_load(&self) -> Option<u32> {
        let of_writers = self
            .generators
            .iter()
            .filter_map(Generator::ended_on_timeline);
        of_writers.min().or(self.context.publisher.timeline())
    }

    /// Ends every thread, and waits for that.
    pub async fn stop(&self) {
        self.context.control.stop_polling.cancel();
        self.context.control.abort_run();
        wait_until(|| {
            let consumers_have_ended = self
                .consumers
                .iter()
                .all(|consumer| consumer.threads_have_ended());
            self.monitor.threads_have_ended() && self.writers_have_ended() && consumers_have_ended
        })
        .await;
    }
}

/// Only such a slot can receive the commits that our reader sees.
fn judges_a_slot_of_this_database(plan: &Plan, publisher: &Server) -> bool {
    let Some(name) = &plan.limits.judge_slot else {
        return false;
    };
    let facts = &publisher.facts;
    facts
        .slot(name)
        .is_some_and(|slot| slot.database == facts.database)
}

/// Fills in what the plan leaves to the servers' versions.
fn describe(plan: Plan, publisher: &Server, subscriber: Option<&Subscriber>) -> Result<RunInfo> {
    let publications = match &plan.source {
        Source::Nothing => None,
        Source::OwnPublication => Some(vec![publisher.run_id.to_string()]),
        Source::Publications(names) => Some(names.clone()),
    };
    let mut info = RunInfo {
        id: publisher.run_id,
        publisher: publisher.facts.report.clone(),
        stream: None,
        subscriber: None,
        plan,
    };
    if let Some(publications) = publications {
        let prepares = info.plan.prepares();
        let major = publisher.facts.major;
        info.stream = Some(info.plan.stream.options(major, publications, prepares)?);
    }
    if let Some(subscriber) = subscriber {
        let readers = info.stream.clone().unwrap_or(StreamOptions::new([""; 0]));
        info.subscriber = Some(SubscriberInfo {
            server: subscriber.server.facts.report.clone(),
            stream: subscriber.options(&readers),
            resolution_seconds: SUBSCRIBER_POLL_INTERVAL.as_secs_f64(),
        });
    }
    Ok(info)
}
