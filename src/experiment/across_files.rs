//! Sets the results of several experiment files side by side. They have no rounds in common, so
//! their samples cannot be paired.

use anyhow::{Result, ensure};

use super::change::Change;
use super::results::{BaselineComparison, CaseResult, ExperimentResults};
use super::statistics::unpaired_change;
use super::stopping::DEFAULT_PRECISION;

/// Returns the results of all `files`, each compared with its like in the first. The label of each
/// build is followed by the number of its file.
pub fn compare_files(files: &[(String, ExperimentResults)]) -> Result<ExperimentResults> {
    let (first_name, first) = &files[0];
    let mut pairs = Vec::new();
    let mut merged = ExperimentResults::clone(first);
    merged.builds.clear();
    merged.cases.clear();
    merged.contrasts.clear();
    for (index, (name, file)) in files.iter().enumerate() {
        ensure!(
            file.experiment == first.experiment,
            "{first_name} is of {}, and {name} of {}: compare files of one experiment",
            first.experiment,
            file.experiment
        );
        for build in &file.builds {
            let mut build = build.clone();
            build.label = numbered(&build.label, index);
            merged.builds.push(build);
        }
        for case in &file.cases {
            if index > 0
                && let Some(baseline) = find_like(&first.cases, case)
            {
                pairs.push((merged.cases.len(), baseline));
            }
            merged.cases.push(CaseResult {
                build: numbered(&case.build, index),
                comparison: None,
                ..case.clone()
            });
        }
    }
    ensure!(
        !pairs.is_empty(),
        "no case of {first_name} is in another file: run each with the same cases"
    );
    let precision = first.config.precision.unwrap_or(DEFAULT_PRECISION);
    for &(index, baseline) in &pairs {
        let case = &mut merged.cases[index];
        if let Some(change) = unpaired_change(&baseline.samples, &case.samples, pairs.len()) {
            case.comparison = Some(BaselineComparison {
                against_name: baseline.name.clone(),
                against_build: numbered(&baseline.build, 0),
                change: Change::judge(change, &case.unit, precision),
            });
        }
    }
    // The sort is stable, so each case keeps the order of the files.
    let place = |case: &CaseResult| first.cases.iter().position(|other| other.name == case.name);
    merged
        .cases
        .sort_by_cached_key(|case| place(case).unwrap_or(usize::MAX));
    Ok(merged)
}

fn numbered(label: &str, file_index: usize) -> String {
    format!("{label}#{}", file_index + 1)
}

/// Finds the same case and quantity, on a build with the same label or else on the first.
fn find_like<'a>(candidates: &'a [CaseResult], case: &CaseResult) -> Option<&'a CaseResult> {
    let is_alike = |other: &&CaseResult| other.name == case.name && other.quantity == case.quantity;
    let alike: Vec<&CaseResult> = candidates.iter().filter(is_alike).collect();
    for other in &alike {
        if other.build == case.build {
            return Some(other);
        }
    }
    alike.first().copied()
}
