//! The sections of the run file. docs/run-file.md describes them.
//!
//! Stored files must open in every later release, so a key never goes away, and a new one needs a
//! default.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::model::{
    Behind, CapacityReport, ClockReport, ConsumerKind, DiffReport, Event, FailoverTotals,
    FeedbackReport, FindingCounts, FindingKind, Latencies, Latency, PhaseSpan, PipelineReport,
    Point, ProcessReport, RehearsalReport, RowCounts, ServerProcesses, ServerReport, SessionCounts,
    SlotReport, SubscriptionReport, TableComparison, TransactionsReport, Verdict, WaitReport,
};

pub const FORMAT: u32 = 1;

#[skip_serializing_none]
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RunFile {
    pub format: u32,
    pub version: String,
    pub command: String,
    pub complete: bool,
    pub verdict: Verdict,
    /// What the verdict covers.
    pub scope: String,
    pub reasons: Vec<String>,
    /// What a pass does not cover. Each goes on from "not checked: ".
    #[serde(default)]
    pub not_checked: Vec<String>,
    #[serde(default)]
    pub diagnoses: Vec<DiagnosisSection>,
    pub warnings: Vec<String>,
    pub run_id: String,
    pub started_at: String,
    pub elapsed_seconds: f64,
    #[serde(default)]
    pub phases: Vec<PhaseSpan>,
    /// What was asked. It stays JSON, so that keys of a later release can still be shown.
    pub config: serde_json::Value,
    /// The command that repeats the run, with CONNINFO in place of the connection string.
    pub repeat: Option<String>,
    pub server: ServerReport,
    #[serde(flatten)]
    pub total: Results,
    pub loads: Vec<LoadSection>,
    #[serde(default)]
    pub consumers: Vec<ConsumerSection>,
    /// The first reader's slot.
    pub reader: Option<SlotReport>,
    pub subscriber: Option<SubscriberSection>,
    pub rehearsal: Option<RehearsalReport>,
    pub capacity: Option<CapacityReport>,
    pub diff: Option<DiffReport>,
    /// The logical slots that are not our readers'.
    pub slots: Vec<SlotReport>,
    #[serde(default)]
    pub physical_slots: Vec<SlotReport>,
    pub clock: Option<ClockReport>,
    /// The longest time in which polling failed, so that `behind` was unknown.
    pub longest_blind_seconds: f64,
    pub tables: BTreeMap<String, RowCounts>,
    pub transactions: Option<TransactionsReport>,
    pub findings: Vec<FindingExample>,
    pub timeline: Vec<Point>,
    pub events: Vec<Event>,
    /// How many events from the middle of a long run are not in `events`.
    pub events_left_out: u64,
    pub failovers: Option<FailoverTotals>,
    pub process: Option<ProcessReport>,
    #[serde(flatten)]
    pub server_processes: ServerProcesses,
}

/// The sections that exist for the run as a whole and for each load. What they say of the stream
/// is the first reader's.
#[skip_serializing_none]
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Results {
    pub load: Option<WrittenSection>,
    pub stream: Option<StreamSection>,
    pub verify: Option<FindingCounts>,
    /// These leave the warm-up out.
    pub seconds: Latencies,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LoadSection {
    pub name: String,
    #[serde(flatten)]
    pub results: Results,
}

/// What the writers did. [`WriteCounts`](crate::model::WriteCounts) explains the counts.
#[skip_serializing_none]
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct WrittenSection {
    pub committed: u64,
    pub rolled_back: u64,
    pub failed: u64,
    pub unknown: u64,
    pub skipped: u64,
    pub rows: u64,
    pub published: u64,
    pub published_rows: u64,
    pub trims: u64,
    pub target_rate: Option<f64>,
    pub offered_rate: Option<f64>,
    pub achieved_rate: Option<f64>,
    /// The most transactions that a writer has in flight at once.
    pub pipeline_depth: Option<u64>,
}

/// What a reader received. [`StreamCounts`](crate::model::StreamCounts) explains the counts.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct StreamSection {
    pub committed: u64,
    pub aborted: u64,
    /// This and `prepared` count among the committed and the aborted transactions.
    pub streamed: u64,
    pub prepared: u64,
    #[serde(flatten)]
    pub rows: RowCounts,
    pub aborted_rows: u64,
    pub bytes: u64,
    pub value_bytes: u64,
    /// A single load has none.
    #[serde(flatten)]
    pub session: Option<SessionSection>,
}

/// How the stream was read, and what happened to it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SessionSection {
    pub proto: u8,
    pub streaming: String,
    pub two_phase: bool,
    pub binary: bool,
    pub read: String,
    #[serde(flatten)]
    pub counts: SessionCounts,
}

/// One consumer. It lacks whatever walsoak cannot see of its kind.
#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ConsumerSection {
    pub name: String,
    pub kind: ConsumerKind,
    /// Whether `--max-behind` holds for it. `--max-p99-lag` holds for every consumer.
    pub judged: bool,
    /// Whether the user named it, so that every view leads with it.
    #[serde(default)]
    pub subject: bool,
    pub behind: Option<Behind>,
    /// These two are a judged slot's.
    pub feedback: Option<FeedbackReport>,
    /// The absent standbys for which its walsender was seen to wait.
    pub waited_for_standby: Option<String>,
    /// This covers all loads, and leaves the warm-up out.
    pub lag: Option<Latency>,
    pub peak_behind: Option<Behind>,
    pub verify: Option<FindingCounts>,
    pub stream: Option<StreamSection>,
    pub slot: Option<SlotReport>,
    pub waits: Option<WaitReport>,
    pub pipeline: Option<PipelineReport>,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SubscriberSection {
    pub server: ServerReport,
    pub streaming: String,
    pub two_phase: bool,
    /// A commit is seen to be visible up to this much later than it is.
    pub resolution_seconds: f64,
    /// This goes by what the subscriber has applied.
    pub behind: Option<Behind>,
    pub peak_behind: Option<Behind>,
    /// PostgreSQL 14 does not count them.
    pub apply_errors: Option<u64>,
    /// This is absent if the run ended before the tables could be compared.
    pub compared: Option<TableComparison>,
    pub subscription: Option<SubscriptionReport>,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FindingExample {
    pub kind: FindingKind,
    /// The name of the load, or nothing if the stream was too damaged to tell.
    pub load: String,
    /// The name of the consumer, unless it is the first reader.
    pub consumer: Option<String>,
    pub text: String,
}

/// A diagnosis, for programs to read. The summary and the page work theirs out from the figures.
#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DiagnosisSection {
    /// A word that never changes, such as `feedback_interval`.
    pub cause: String,
    pub consumer: String,
    /// These three are absent if it concerns the whole run.
    pub from_seconds: Option<f64>,
    pub to_seconds: Option<f64>,
    /// This is `from_seconds` as a time of day, in the format of `started_at`.
    pub began_at: Option<String>,
    pub evidence: String,
    pub remedy: String,
}
