//! Explains why the lag of each subject and of the first reader was what it was. docs/diagnoses.md
//! lists the rules.
//!
//! A slow reader fills the socket's buffers, and its delay then looks like the server's. So the
//! server and the network are blamed only for time in which the reader was waiting for data.

mod diagnosis;
mod episode;
mod evidence;
mod pipeline;
mod stretch;
mod subject;
#[cfg(test)]
mod subject_tests;
#[cfg(test)]
mod tests;
mod whole_run;
mod worst_lag;

pub use diagnosis::{Cause, Diagnosis};
pub use evidence::{CommitMode, Evidence, LoadEvidence, ReaderCoverage, Subject};
pub use pipeline::whose_lag;

use stretch::Stretch;

use crate::model::{ConsumerKind, Stage};

/// Returns the diagnoses of the subjects, and then those of the reader. A healthy run has none.
pub fn diagnose(evidence: &Evidence<'_>) -> Vec<Diagnosis> {
    let mut diagnoses = Vec::new();
    for subject in &evidence.subjects {
        if subject.id.kind == ConsumerKind::Pipeline {
            diagnoses.extend(pipeline::diagnose(evidence, subject));
        } else {
            diagnoses.extend(subject::diagnose(evidence, subject));
        }
    }
    diagnoses.extend(whole_run::stream_never_back(evidence));
    if evidence
        .subjects
        .iter()
        .all(|subject| subject.waits.is_none())
    {
        diagnoses.extend(diagnose_reader(evidence));
        diagnoses.extend(whole_run::few_samples(evidence));
        return diagnoses;
    }
    // Beside a subject that was sampled, what merely delayed our reader would be taken for its cause.
    for diagnosis in diagnose_reader(evidence) {
        if reader_exceeds_its_limit(evidence)
            || matches!(diagnosis.cause, Cause::StreamDown | Cause::ReaderHeldBack)
        {
            diagnoses.push(diagnosis);
        }
    }
    diagnoses
}

fn reader_exceeds_its_limit(evidence: &Evidence<'_>) -> bool {
    match (
        evidence.latencies.get(&Stage::Lag),
        evidence.max_p99_lag_seconds,
    ) {
        (Some(lag), Some(limit)) => lag.quantile(0.99) > limit,
        _ => false,
    }
}

/// Returns the diagnoses of the reader's worst lag, and then those of its steady lag.
fn diagnose_reader(evidence: &Evidence<'_>) -> Vec<Diagnosis> {
    let worst = Stretch::of_worst_lag(evidence);
    let asynchronous_commit = whole_run::asynchronous_commit(evidence);
    let mut diagnoses = Vec::new();

    if let Some(worst) = &worst {
        let is_explained = asynchronous_commit.is_some()
            && whole_run::is_within_flush_delay(evidence, worst.lag_seconds);
        if !is_explained {
            diagnoses = worst_lag::diagnose(evidence, worst);
        }
    }
    if let Some(diagnosis) = asynchronous_commit {
        diagnoses.push(diagnosis);
    }

    // Data that waits in the socket for a busy or starved reader also counts as in transit.
    let reader_was_late = worst.is_some_and(|worst| worst.was_starved() || worst.was_busy());
    if !reader_was_late && let Some(diagnosis) = whole_run::slow_network(evidence) {
        // The network is named once, and the whole run is the stronger evidence.
        diagnoses.retain(|other| other.cause != Cause::Network);
        diagnoses.push(diagnosis);
    }
    diagnoses
}
