//! The measurements and the settings that diagnoses are drawn from.

use crate::model::units::Span;
use crate::model::{
    Behind, ConsumerId, Event, FeedbackReport, FindingCounts, FindingKind, Latencies, Latency,
    PipelineReport, Point, SlotReport, SubscriptionReport, TransactionsReport, WaitReport,
};

/// What a run knows of its subjects, and of its first reader.
#[derive(Debug, Clone)]
pub struct Evidence<'a> {
    /// A pipeline or a judged slot goes before a subscription. All other measurements are the first
    /// reader's.
    pub subjects: Vec<Subject<'a>>,
    /// These cover all loads, and leave the warm-up out.
    pub latencies: &'a Latencies,
    /// This is empty if walsoak wrote no load of its own.
    pub loads: Vec<LoadEvidence<'a>>,
    pub transactions: Option<&'a TransactionsReport>,
    /// This is absent unless the reader verifies.
    pub findings: Option<&'a FindingCounts>,
    pub coverage: ReaderCoverage,
    pub timeline: &'a [Point],
    /// These may include the events of other consumers, which the rules ignore.
    pub events: &'a [Event],
    /// The reader had nothing to read for this part of the run, from 0 to 1.
    pub waited_share: Option<f64>,
    /// The server spilled this much for the reader's slot in the whole run.
    pub spill_bytes: u64,
    pub clock_uncertainty_seconds: Option<f64>,

    pub warmup_seconds: f64,
    pub max_p99_lag_seconds: Option<f64>,
    pub max_behind_seconds: Option<f64>,
    /// Whether the server was asked to send a transaction only after its commit.
    pub is_streaming_off: bool,
    /// Whether the reader printed every message, as `tail` does.
    pub prints_messages: bool,
    /// This is the server's setting.
    pub synchronous_commit: CommitMode,
    pub wal_writer_delay: Option<Span>,
}

/// How much of the load the first reader has seen, and so can vouch for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReaderCoverage {
    Whole,
    HasGap,
    Unfinished,
}

/// What a run knows of a consumer that the user named.
#[derive(Debug, Clone)]
pub struct Subject<'a> {
    pub id: ConsumerId,
    /// This is absent unless it has a sample.
    pub lag: Option<&'a Latency>,
    /// This is the reading of the last poll.
    pub behind: Option<Behind>,
    pub peak_behind: Option<Behind>,
    pub slot: Option<&'a SlotReport>,
    pub feedback: Option<FeedbackReport>,
    /// The absent standbys for which its walsender was seen to wait.
    pub waited_for_standby: Option<&'a str>,
    pub apply_errors: Option<u64>,
    pub subscription: Option<&'a SubscriptionReport>,
    /// This is absent in a file from before its processes were sampled.
    pub waits: Option<&'a WaitReport>,
    /// Only a pipeline has these two.
    pub pipeline: Option<&'a PipelineReport>,
    pub findings: Option<&'a FindingCounts>,
}

impl Subject<'_> {
    /// Returns a subject of which nothing is known.
    pub fn new(id: ConsumerId) -> Self {
        Subject {
            id,
            lag: None,
            behind: None,
            peak_behind: None,
            slot: None,
            feedback: None,
            waited_for_standby: None,
            apply_errors: None,
            subscription: None,
            waits: None,
            pipeline: None,
            findings: None,
        }
    }

    /// Whether a pipeline has transactions that are missing or, before the end, overtaken.
    pub fn lacks_transactions(&self) -> bool {
        let (Some(report), Some(findings)) = (self.pipeline, self.findings) else {
            return false;
        };
        let missing = findings.get(&FindingKind::Missing).copied().unwrap_or(0);
        missing > 0 || report.overtaken_transactions > 0
    }
}

#[derive(Debug, Clone)]
pub struct LoadEvidence<'a> {
    pub name: &'a str,
    pub latencies: &'a Latencies,
    /// This is absent if the load leaves the server's setting as it is.
    pub synchronous_commit: Option<CommitMode>,
}

/// Whether a commit waits until the publisher has flushed its WAL. It does at every level of
/// [`synchronous_commit`] but `off`.
///
/// [`synchronous_commit`]: https://www.postgresql.org/docs/current/wal-async-commit.html
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CommitMode {
    Synchronous,
    Asynchronous,
}

impl<'a> Evidence<'a> {
    /// Returns when the run ended, or how far it had come.
    pub(super) fn end_seconds(&self) -> f64 {
        let last = self.timeline.last();
        last.map_or(0.0, |point| point.at_seconds + point.seconds)
    }

    /// Returns the events that concern the first reader, which are those that name no consumer.
    pub(super) fn reader_events(&self) -> impl Iterator<Item = &'a Event> {
        self.events.iter().filter(|event| event.consumer.is_none())
    }
}
