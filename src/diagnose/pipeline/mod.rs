//! Says whether PostgreSQL or a pipeline lost a row or was slow.
//!
//! Our reader gets the same commits from a slot of its own. What it had too is PostgreSQL's doing,
//! and the rest happened on the pipeline's side, which includes its slot and its walsender.

mod findings;
mod lag;
#[cfg(test)]
mod tests;

pub use lag::whose_lag;

use super::diagnosis::Diagnosis;
use super::evidence::{Evidence, Subject};

/// Returns the diagnoses of its findings, and then those of its lag.
pub fn diagnose(evidence: &Evidence<'_>, pipeline: &Subject<'_>) -> Vec<Diagnosis> {
    let mut diagnoses = findings::diagnose(evidence, pipeline);
    diagnoses.extend(lag::diagnose(evidence, pipeline));
    diagnoses
}
