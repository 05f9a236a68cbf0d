//! These rules look at the samples of the whole run.

use super::diagnosis::{Cause, Diagnosis};
use super::evidence::{CommitMode, Evidence};
use super::worst_lag::SPIKE_SECONDS;
use crate::model::units::{counted, grouped, seconds};
use crate::model::{ConsumerId, EventKind, Latencies, Stage};

/// A delay that most transactions suffer matters from here on.
const STEADY_SECONDS: f64 = 0.02;
/// PostgreSQL flushes an asynchronous commit within this many times `wal_writer_delay`. See
/// <https://www.postgresql.org/docs/current/wal-async-commit.html>.
const WAL_WRITER_ROUNDS: f64 = 3.0;
const SAMPLES_FOR_P99: u64 = 100;
const SAMPLES_FOR_P999: u64 = 1000;

/// Whether an asynchronous commit can wait as long as `delay_seconds` for its flush.
pub fn is_within_flush_delay(evidence: &Evidence<'_>, delay_seconds: f64) -> bool {
    match evidence.wal_writer_delay {
        Some(wal_writer_delay) => delay_seconds <= WAL_WRITER_ROUNDS * wal_writer_delay.seconds(),
        None => false,
    }
}

fn reader_mostly_waited(evidence: &Evidence<'_>) -> bool {
    evidence.waited_share.is_some_and(|share| share > 0.5)
}

/// Looks at each load, or at the whole stream if there is none.
pub fn asynchronous_commit(evidence: &Evidence<'_>) -> Option<Diagnosis> {
    if !reader_mostly_waited(evidence) {
        return None;
    }
    let server_mode = evidence.synchronous_commit;
    if evidence.loads.is_empty() {
        return late_flush(evidence, "in the stream", server_mode, evidence.latencies);
    }
    for load in &evidence.loads {
        let whose = format!("of load {}", load.name);
        let mode = load.synchronous_commit.unwrap_or(server_mode);
        if let Some(diagnosis) = late_flush(evidence, &whose, mode, load.latencies) {
            return Some(diagnosis);
        }
    }
    None
}

/// Tells whether the commits that `latencies` describe were waiting for the WAL writer.
fn late_flush(
    evidence: &Evidence<'_>,
    whose: &str,
    mode: CommitMode,
    latencies: &Latencies,
) -> Option<Diagnosis> {
    if mode == CommitMode::Synchronous {
        return None;
    }
    let median = latencies.get(&Stage::Publisher)?.quantile(0.5);
    if median < STEADY_SECONDS || !is_within_flush_delay(evidence, median) {
        return None;
    }
    Some(Diagnosis {
        cause: Cause::AsynchronousCommit,
        consumer: ConsumerId::reader(0),
        during: None,
        evidence: format!(
            "The median commit {whose} was sent after {}. Only flushed WAL is sent, and \
             wal_writer_delay is {}.",
            seconds(median),
            evidence.wal_writer_delay?
        ),
        remedy: "Set synchronous_commit to local or on, or lower wal_writer_delay.".into(),
    })
}

/// A busy reader delays some transactions in transit, but a network delays even the quickest.
pub fn slow_network(evidence: &Evidence<'_>) -> Option<Diagnosis> {
    let transit = evidence.latencies.get(&Stage::Transit)?;
    let lag = evidence.latencies.get(&Stage::Lag)?;
    let quick_transit = transit.quantile(0.1);
    let is_most_of_the_lag = transit.quantile(0.5) > lag.quantile(0.5) / 2.0;
    if quick_transit < STEADY_SECONDS || !is_most_of_the_lag || !reader_mostly_waited(evidence) {
        return None;
    }
    Some(Diagnosis {
        cause: Cause::Network,
        consumer: ConsumerId::reader(0),
        during: None,
        evidence: format!(
            "Nine in ten commits took {} (±{}) or more to arrive once sent, while the reader \
             waited {:.0}% of the time.",
            seconds(quick_transit),
            seconds(evidence.clock_uncertainty_seconds?),
            100.0 * evidence.waited_share?
        ),
        remedy: "Run walsoak nearer to the publisher, unless your consumer is as far away.".into(),
    })
}

/// Nothing arrives after such an outage, so no lag sample shows it.
pub fn stream_never_back(evidence: &Evidence<'_>) -> Option<Diagnosis> {
    let last = evidence
        .reader_events()
        .filter(|event| matches!(event.kind, EventKind::StreamLost | EventKind::Reconnect))
        .last()?;
    let down_seconds = evidence.end_seconds() - last.at_seconds;
    if last.kind != EventKind::StreamLost || down_seconds < SPIKE_SECONDS {
        return None;
    }
    Some(Diagnosis {
        cause: Cause::StreamDown,
        consumer: ConsumerId::reader(0),
        during: Some(last.at_seconds..evidence.end_seconds()),
        evidence: format!(
            "The replication connection was lost at {}, and was not back {} later ({}). No lag \
             sample covers that time.",
            seconds(last.at_seconds),
            seconds(down_seconds),
            last.text
        ),
        remedy: "See whether the publisher runs and takes replication connections: walsoak check \
                 tries one."
            .into(),
    })
}

/// Counts the samples of the lag that leads the report.
pub fn few_samples(evidence: &Evidence<'_>) -> Option<Diagnosis> {
    let (consumer, count) = if let Some(subject) = evidence.subjects.first()
        && let Some(lag) = subject.lag
    {
        (subject.id.clone(), lag.count())
    } else {
        let lag = evidence.latencies.get(&Stage::Lag)?;
        (ConsumerId::reader(0), lag.count())
    };
    if count >= SAMPLES_FOR_P999 {
        return None;
    }
    let percentiles_are = if count < SAMPLES_FOR_P99 {
        "p99 and p99.9 are"
    } else {
        "p99.9 is"
    };
    let enough = grouped(SAMPLES_FOR_P999);
    Some(Diagnosis {
        cause: Cause::FewSamples,
        consumer,
        during: None,
        evidence: format!(
            "With {}, {percentiles_are} no more than the maximum.",
            counted(count, "lag sample")
        ),
        remedy: format!("Run longer or faster, for at least {enough}."),
    })
}
