//! Compares a pipeline's findings with those of our reader, kind by kind.

use crate::diagnose::diagnosis::{Cause, Diagnosis};
use crate::diagnose::evidence::{Evidence, ReaderCoverage, Subject};
use crate::diagnose::subject::of_whole_run;
use crate::model::units::grouped;
use crate::model::{FindingCounts, FindingKind};

/// Returns at most one diagnosis for what the reader found too, and one for the rest.
pub fn diagnose(evidence: &Evidence<'_>, pipeline: &Subject<'_>) -> Vec<Diagnosis> {
    let Some(found) = pipeline.findings else {
        return Vec::new();
    };
    let mut shared = FindingCounts::new();
    let mut rest = FindingCounts::new();
    for (&kind, &count) in found {
        let at_reader = evidence.findings.and_then(|counts| counts.get(&kind));
        let in_both = count.min(at_reader.copied().unwrap_or(0));
        if in_both > 0 {
            shared.insert(kind, in_both);
        }
        if count > in_both {
            rest.insert(kind, count - in_both);
        }
    }
    let mut diagnoses = Vec::new();
    if !shared.is_empty() {
        diagnoses.push(found_by_both(pipeline, &shared));
    }
    if !rest.is_empty() {
        let mut text = format!("The pipeline has {}", listed(&rest));
        if !shared.is_empty() {
            text += " beyond those";
        }
        diagnoses.push(found_by_pipeline(evidence, pipeline, &rest, &text));
    }
    diagnoses
}

/// Returns text such as `3 missing and 1 corrupt transactions`.
fn listed(counts: &FindingCounts) -> String {
    let mut parts = Vec::new();
    for (kind, count) in counts {
        parts.push(format!("{} {kind}", grouped(*count)));
    }
    let ending = if counts.values().sum::<u64>() == 1 {
        ""
    } else {
        "s"
    };
    format!("{} transaction{ending}", parts.join(" and "))
}

fn found_by_both(pipeline: &Subject<'_>, shared: &FindingCounts) -> Diagnosis {
    let text = format!(
        "Like the pipeline, walsoak's reader has {}, and it reads straight from PostgreSQL.",
        listed(shared)
    );
    let remedy = "Compare the examples of the two, to see whether they are the same transactions. \
                  Then repeat the run without --consumer, and with the newest minor release.";
    of_whole_run(pipeline, Cause::PublisherFindings, text, remedy)
}

/// `opening` is the start of a sentence that lists `counts`.
fn found_by_pipeline(
    evidence: &Evidence<'_>,
    pipeline: &Subject<'_>,
    counts: &FindingCounts,
    opening: &str,
) -> Diagnosis {
    let (doubt, remedy) = match evidence.coverage {
        ReaderCoverage::Whole => {
            let text = format!(
                "{opening}. PostgreSQL sent those to walsoak's reader as they were written, so it \
                 happened on the pipeline's side: in its slot, its connector or what follows."
            );
            let hints: Vec<&str> = counts.keys().map(|kind| hint(*kind)).collect();
            return of_whole_run(pipeline, Cause::PipelineFindings, text, &hints.join(" "));
        }
        ReaderCoverage::HasGap => (
            "had a gap",
            "Repeat the run with --durable-slot, which lets the reader resume without a gap.",
        ),
        ReaderCoverage::Unfinished => (
            "had not read to the end of the load",
            "It takes a run that ends with the reader drained to tell.",
        ),
    };
    let text = format!(
        "{opening}. walsoak's reader {doubt}, so it cannot tell whether PostgreSQL sent those as \
         they were written."
    );
    of_whole_run(pipeline, Cause::UnattributedFindings, text, remedy)
}

fn hint(kind: FindingKind) -> &'static str {
    match kind {
        FindingKind::Missing => {
            "For missing rows, look for a filter, a slot that was made again, or an offset that \
             is stored before its rows are out."
        }
        FindingKind::Duplicate => {
            "A pipeline that resumes from an older offset repeats rows: if its sink can take \
             that, use --delivery at-least-once."
        }
        FindingKind::Reordered => {
            "For the order, see that all changes of one key take the same partition and thread."
        }
        FindingKind::Corrupt => "For altered rows, look at its converters and its transforms.",
        FindingKind::Phantom => {
            "For rows that were never committed, see whether it passes a transaction on before \
             its commit."
        }
    }
}
