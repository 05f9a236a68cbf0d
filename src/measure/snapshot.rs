//! A run at one moment, as an owned value that any thread can hold for as long as it likes.

use std::sync::Arc;
use std::time::Instant;

use super::delivery::Delivery;
use super::events::EventLog;
use super::rates::{Rates, WriteTally};
use super::trend::Trend;
use crate::Timestamp;
use crate::model::{
    Behind, CapacityReport, ClockReport, ConsumerId, ConsumerKind, DiffProgress, DiffReport,
    FailoverTotals, FeedbackReport, Latencies, Phase, PhaseSpan, PipelineReport, Point, Reason,
    RehearsalReport, RunId, ServerProcesses, ServerReport, SlotReport, SubscriptionReport,
    TableComparison, Verdict, WaitReport, add_latencies,
};
use crate::plan::Plan;
use crate::replication::StreamOptions;

/// What is known of a run before it starts.
#[derive(Debug)]
pub struct RunInfo {
    pub id: RunId,
    pub plan: Plan,
    pub publisher: ServerReport,
    /// What the readers ask of the publisher, if there are any.
    pub stream: Option<StreamOptions>,
    pub subscriber: Option<SubscriberInfo>,
}

#[derive(Debug)]
pub struct SubscriberInfo {
    pub server: ServerReport,
    /// What its subscription asks of the publisher.
    pub stream: StreamOptions,
    /// A commit is seen to be visible up to this much later than it is.
    pub resolution_seconds: f64,
}

/// Every sum in a snapshot counts from the start, so whoever skips a snapshot loses nothing.
#[derive(Debug, Clone)]
pub struct Snapshot {
    pub info: Arc<RunInfo>,
    pub started_at: Timestamp,
    pub elapsed_seconds: f64,
    /// The last of these is the present one.
    pub phases: Vec<PhaseSpan>,
    pub loads: Vec<LoadSnapshot>,
    /// The readers come first.
    pub consumers: Vec<ConsumerSnapshot>,
    pub publisher_is_up: bool,
    /// That of a standby is not known.
    pub publisher_timeline: Option<u32>,
    pub clock: Option<ClockReport>,
    /// The longest time in which polling failed, so that `behind` was unknown.
    pub longest_blind_seconds: f64,
    /// The logical slots that are not our readers'.
    pub other_slots: Vec<SlotReport>,
    pub physical_slots: Vec<SlotReport>,
    /// The consumers that a watch with `--max-outage off` cannot follow at present.
    pub unwatched: Vec<ConsumerId>,
    pub timeline: Vec<Point>,
    pub events: EventLog,
    pub failovers: Option<FailoverTotals>,
    pub warnings: Vec<String>,
    pub process: Option<ProcessUsage>,
    /// This is known only of throwaway servers.
    pub server_processes: ServerProcesses,
    /// Whether the run has ended. Until then its verdict is never a pass.
    pub is_complete: bool,
    /// Whether a problem has ended it, rather than its plan or a signal.
    pub was_cut_short: bool,
    /// Why the run does not pass, the worst first.
    pub reasons: Vec<Reason>,
    /// The search so far, if this run is one of its steps.
    pub capacity: Option<CapacityReport>,
    pub rehearsal: Option<RehearsalReport>,
    /// This is how far a rehearsal's diff has got, while it runs.
    pub diff_progress: Option<DiffProgress>,
    pub diff: Option<DiffReport>,
}

#[derive(Debug, Clone, Default)]
pub struct LoadSnapshot {
    pub name: String,
    pub written: WriteTally,
    pub rates: Rates,
    /// The rate that is requested at this moment.
    pub present_target: Option<f64>,
}

#[derive(Debug, Clone)]
pub struct ConsumerSnapshot {
    pub id: ConsumerId,
    pub status: ConsumerStatus,
    pub delivery: Delivery,
    /// This covers the load's phase, after the warm-up.
    pub trend: Trend,
    /// This is absent until its copy of the tables has been compared with the publisher's.
    pub comparison: Option<TableComparison>,
}

/// How a consumer is doing at one moment.
#[derive(Debug, Clone, Default)]
pub struct ConsumerStatus {
    /// Whether it is connected to the publisher and taking changes.
    pub is_up: bool,
    /// This is unknown, and never 0, while it cannot be polled.
    pub behind: Option<Behind>,
    /// This leaves the warm-up out.
    pub peak_behind: Option<Behind>,
    pub slot: Option<SlotReport>,
    pub apply_errors: Option<u64>,
    pub subscription: Option<SubscriptionReport>,
    pub pipeline: Option<PipelineReport>,
    /// Only a subscription and a judged slot are sampled.
    pub waits: Option<WaitReport>,
    pub feedback: Option<FeedbackReport>,
    /// The absent standbys for which its walsender has been seen to wait.
    pub waited_for_standby: Option<String>,
    /// Since when walsoak's own thread for this consumer has been without its server.
    pub out_of_reach_since: Option<Instant>,
}

impl ConsumerSnapshot {
    /// Returns how far its backlog climbs however well it keeps up: between a slot's confirmations,
    /// or between a pipeline's batches.
    pub fn sawtooth_seconds(&self) -> f64 {
        if self.id.kind == ConsumerKind::Pipeline {
            return self.trend.batch_seconds();
        }
        self.status.feedback_allowance_seconds()
    }
}

impl ConsumerStatus {
    /// Returns how much further behind it can look than it is, between two confirmations.
    pub fn feedback_allowance_seconds(&self) -> f64 {
        self.feedback
            .and_then(|feedback| feedback.interval_seconds)
            .unwrap_or(0.0)
    }
}

/// walsoak's own use of the machine.
#[derive(Debug, Clone, Copy, Default)]
pub struct ProcessUsage {
    /// This counts from the start of the process, which may have made earlier runs.
    pub cpu_seconds: f64,
    pub cpu_seconds_at_start: f64,
    /// The cores that it used between the last two readings.
    pub cpu_cores: Option<f64>,
    pub resident_bytes: u64,
    pub peak_resident_bytes: u64,
}

impl Snapshot {
    /// Returns a run in which nothing has happened yet.
    pub fn new(info: Arc<RunInfo>, consumers: Vec<ConsumerId>, started_at: Timestamp) -> Snapshot {
        let loads = info.plan.loads.iter().map(|load| LoadSnapshot {
            name: load.name.to_string(),
            ..LoadSnapshot::default()
        });
        let consumers = consumers.into_iter().map(|id| ConsumerSnapshot {
            id,
            status: ConsumerStatus::default(),
            delivery: Delivery::default(),
            trend: Trend::default(),
            comparison: None,
        });
        Snapshot {
            loads: loads.collect(),
            consumers: consumers.collect(),
            info,
            started_at,
            elapsed_seconds: 0.0,
            phases: Vec::new(),
            publisher_is_up: false,
            clock: None,
            longest_blind_seconds: 0.0,
            other_slots: Vec::new(),
            physical_slots: Vec::new(),
            unwatched: Vec::new(),
            timeline: Vec::new(),
            events: EventLog::default(),
            failovers: None,
            publisher_timeline: None,
            warnings: Vec::new(),
            process: None,
            server_processes: ServerProcesses::default(),
            is_complete: false,
            was_cut_short: false,
            reasons: vec![Reason::StillRunning],
            capacity: None,
            rehearsal: None,
            diff_progress: None,
            diff: None,
        }
    }

    pub fn plan(&self) -> &Plan {
        &self.info.plan
    }

    pub fn verdict(&self) -> Verdict {
        Verdict::of(&self.reasons)
    }

    pub fn phase(&self) -> Phase {
        self.phases.last().map_or(Phase::Prepare, |span| span.phase)
    }

    /// Returns the first consumer of this kind.
    pub fn consumer(&self, kind: ConsumerKind) -> Option<&ConsumerSnapshot> {
        self.consumers
            .iter()
            .find(|consumer| consumer.id.kind == kind)
    }

    /// Returns the consumer that the user named. A pipeline or a judged slot goes before a
    /// subscription.
    pub fn subject(&self) -> Option<&ConsumerSnapshot> {
        self.consumers
            .iter()
            .rfind(|consumer| consumer.id.is_subject())
    }

    /// The figures of the run as a whole are those of this reader.
    pub fn first_reader(&self) -> Option<&ConsumerSnapshot> {
        self.consumer(ConsumerKind::Reader)
    }

    /// Returns the transactions that the writers have sent to their end, if there are writers.
    pub fn written(&self) -> Option<u64> {
        if self.loads.is_empty() {
            return None;
        }
        Some(
            self.loads
                .iter()
                .map(|load| load.written.counts.done())
                .sum(),
        )
    }

    /// Returns the committed transactions that the first reader has received, if there is one.
    pub fn received(&self) -> Option<u64> {
        Some(self.first_reader()?.delivery.total_counts().committed())
    }

    /// Whether `consumer` checks each transaction against the workload.
    pub fn verifies(&self, consumer: &ConsumerSnapshot) -> bool {
        let sees_rows = matches!(
            consumer.id.kind,
            ConsumerKind::Reader | ConsumerKind::Pipeline
        );
        sees_rows && self.plan().has_workload()
    }

    /// Returns the consumers whose samples stand for the stages of the run. Every stage has one
    /// source, so no commit counts twice.
    pub fn stage_sources(&self) -> impl Iterator<Item = &ConsumerSnapshot> {
        let kinds = [ConsumerKind::Reader, ConsumerKind::Subscription];
        kinds.into_iter().filter_map(|kind| self.consumer(kind))
    }

    /// Returns every stage of one load, or of what belongs to none, after the warm-up.
    pub fn latencies_of(&self, load: Option<usize>) -> Latencies {
        let mut latencies = Latencies::new();
        if let Some(index) = load {
            add_latencies(&mut latencies, &self.loads[index].written.samples.measured);
        }
        for consumer in self.stage_sources() {
            if let Some(received) = consumer.delivery.of_load(load) {
                add_latencies(&mut latencies, &received.samples.measured);
            }
        }
        latencies
    }

    /// Returns every stage of the run as a whole, after the warm-up.
    pub fn total_latencies(&self) -> Latencies {
        let mut latencies = self.latencies_of(None);
        for index in 0..self.loads.len() {
            add_latencies(&mut latencies, &self.latencies_of(Some(index)));
        }
        latencies
    }
}

#[cfg(test)]
impl Snapshot {
    /// Returns an empty run of a scenario, with these consumers.
    pub fn for_test(scenario: &str, consumers: &[ConsumerId]) -> Snapshot {
        let info = RunInfo {
            id: RunId(1),
            plan: crate::plan::Scenario::parse(scenario).unwrap().into_plan(),
            publisher: ServerReport::default(),
            stream: None,
            subscriber: None,
        };
        Snapshot::new(Arc::new(info), consumers.to_vec(), Timestamp(0))
    }

    /// Gives a consumer one sample of one load.
    pub fn add_sample(
        &mut self,
        consumer: usize,
        load: usize,
        stage: crate::model::Stage,
        millis: u64,
    ) {
        let received = self.consumers[consumer].delivery.of_load_mut(Some(load));
        received
            .samples
            .record(stage, std::time::Duration::from_millis(millis), false);
    }
}
