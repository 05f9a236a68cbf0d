//! This module turns repetitions into results, and decides what each result is compared with.

use super::change::Change;
use super::definition::{Contrast, Quantity, Repetition};
use super::results::{BaselineComparison, CaseResult, ContrastResult};
use super::statistics::{paired_change, spread, trimmed_mean};

/// A record holds the repetitions so far of one case on one build.
pub struct TrialRecord<'a> {
    pub case: &'a str,
    pub baseline_case: &'a str,
    pub build: &'a str,
    pub repetitions: Vec<Repetition>,
}

impl TrialRecord<'_> {
    /// Returns a sample for each round, or none at all if a round lacks one.
    fn samples_of(&self, quantity: Quantity) -> Vec<f64> {
        let mut samples = Vec::new();
        for repetition in &self.repetitions {
            match repetition
                .samples
                .iter()
                .find(|(measured, _)| *measured == quantity)
            {
                Some((_, sample)) => samples.push(*sample),
                None => return Vec::new(),
            }
        }
        samples
    }

    /// Returns a result for each quantity, which is not yet compared with anything.
    fn results(&self) -> Vec<CaseResult> {
        let Some(first) = self.repetitions.first() else {
            return Vec::new();
        };
        let mut results = Vec::new();
        for (quantity, _) in &first.samples {
            let samples = self.samples_of(*quantity);
            if samples.is_empty() {
                continue;
            }
            let arrived_rows = self
                .repetitions
                .iter()
                .map(|repetition| repetition.arrived_rows)
                .collect();
            results.push(CaseResult {
                name: self.case.into(),
                build: self.build.into(),
                quantity: quantity.name.into(),
                unit: quantity.unit.into(),
                trimmed_mean: trimmed_mean(&samples),
                spread: spread(&samples),
                samples,
                arrived_rows,
                comparison: None,
                note: self
                    .repetitions
                    .iter()
                    .find_map(|repetition| repetition.note)
                    .map(String::from),
            });
        }
        results
    }
}

/// Returns the results of all trials, each compared with its baseline, and those of `contrasts`.
pub fn summarize(
    records: &[&TrialRecord],
    contrasts: &[Contrast],
    precision: f64,
) -> (Vec<CaseResult>, Vec<ContrastResult>) {
    let mut results = Vec::new();
    let mut baseline_cases = Vec::new();
    for record in records {
        for result in record.results() {
            results.push(result);
            baseline_cases.push(record.baseline_case);
        }
    }

    // Every interval depends on the number of comparisons, so all pairs are found first.
    let mut pairs = Vec::new();
    for (index, baseline_case) in baseline_cases.iter().enumerate() {
        if let Some(baseline_index) = find_baseline(&results, index, baseline_case) {
            pairs.push((index, baseline_index));
        }
    }
    let products = contrast_products(records, contrasts);
    let comparison_count = pairs.len() + products.len();

    for (index, baseline_index) in pairs {
        let (baseline, result) = (&results[baseline_index], &results[index]);
        if let Some(change) = paired_change(&baseline.samples, &result.samples, comparison_count) {
            results[index].comparison = Some(BaselineComparison {
                against_name: baseline.name.clone(),
                against_build: baseline.build.clone(),
                change: Change::judge(change, &result.unit, precision),
            });
        }
    }
    let mut contrast_results = Vec::new();
    for product in products {
        let quantity = product.contrast.quantity;
        if let Some(change) = paired_change(&product.below, &product.above, comparison_count) {
            contrast_results.push(ContrastResult {
                name: product.contrast.name.clone(),
                build: product.build.into(),
                quantity: quantity.name.into(),
                unit: quantity.unit.into(),
                change: Change::judge(change, quantity.unit, precision),
            });
        }
    }
    (results, contrast_results)
}

/// This holds the two sides of a contrast on one build, for each round.
struct ContrastProducts<'a> {
    contrast: &'a Contrast,
    build: &'a str,
    above: Vec<f64>,
    below: Vec<f64>,
}

/// Leaves a contrast out on a build that has not run all of its cases.
fn contrast_products<'a>(
    records: &[&'a TrialRecord],
    contrasts: &'a [Contrast],
) -> Vec<ContrastProducts<'a>> {
    let mut products = Vec::new();
    for contrast in contrasts {
        for first in records
            .iter()
            .filter(|record| record.case == contrast.above[0])
        {
            let build = first.build;
            if let Some(above) =
                product_by_round(records, build, &contrast.above, contrast.quantity)
                && let Some(below) =
                    product_by_round(records, build, &contrast.below, contrast.quantity)
            {
                products.push(ContrastProducts {
                    contrast,
                    build,
                    above,
                    below,
                });
            }
        }
    }
    products
}

fn product_by_round(
    records: &[&TrialRecord],
    build: &str,
    cases: &[String],
    quantity: Quantity,
) -> Option<Vec<f64>> {
    let mut products: Option<Vec<f64>> = None;
    for case in cases {
        let record = records
            .iter()
            .find(|record| record.case == case && record.build == build)?;
        let samples = record.samples_of(quantity);
        products = Some(match products {
            Some(earlier) => earlier.iter().zip(samples).map(|(a, b)| a * b).collect(),
            None => samples,
        });
    }
    products
}

/// Returns the index of the result that the one at `index` is compared with.
///
/// Each build is compared with the first that ran the same case. That first one is compared with
/// its own result for `baseline_case`.
fn find_baseline(results: &[CaseResult], index: usize, baseline_case: &str) -> Option<usize> {
    let result = &results[index];
    let first_build_index = results
        .iter()
        .position(|other| other.name == result.name && other.quantity == result.quantity)?;
    if first_build_index != index {
        return Some(first_build_index);
    }
    if result.name == baseline_case {
        return None;
    }
    results.iter().position(|other| {
        other.name == baseline_case
            && other.quantity == result.quantity
            && other.build == result.build
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::experiment::definition::TIME;

    fn record(case: &'static str, build: &'static str, times: &[f64]) -> TrialRecord<'static> {
        let mut repetitions = Vec::new();
        for &time in times {
            repetitions.push(Repetition {
                samples: vec![(TIME, time)],
                arrived_rows: 1,
                note: None,
            });
        }
        TrialRecord {
            case,
            baseline_case: "plain",
            build,
            repetitions,
        }
    }

    fn baseline_and_share(result: &CaseResult) -> Option<(&str, &str, f64)> {
        let comparison = result.comparison.as_ref()?;
        Some((
            &comparison.against_name,
            &comparison.against_build,
            (comparison.change.share * 100.0).round() / 100.0,
        ))
    }

    #[test]
    fn a_build_is_compared_with_the_first_and_the_first_with_its_baseline_case() {
        let records = [
            &record("plain", "master", &[4.0, 4.0]),
            &record("plain", "patch", &[8.0, 8.0]),
            &record("filtered", "master", &[2.0, 2.0]),
            &record("filtered", "patch", &[3.0, 3.0]),
            &record("new", "patch", &[2.0]),
            &record("not reached", "master", &[]),
        ];
        let (results, _) = summarize(&records, &[], 0.05);
        let comparisons: Vec<_> = results.iter().map(baseline_and_share).collect();
        assert_eq!(
            comparisons,
            [
                None,
                Some(("plain", "master", 1.0)),
                Some(("plain", "master", -0.5)),
                Some(("filtered", "master", 0.5)),
                Some(("plain", "patch", -0.75)),
            ]
        );
    }

    #[test]
    fn a_contrast_divides_within_each_round_on_each_build_that_ran_its_cases() {
        let records = [
            &record("a", "master", &[6.0, 60.0]),
            &record("a", "patch", &[6.0, 60.0]),
            &record("b", "master", &[2.0, 20.0]),
            &record("c", "master", &[4.0, 40.0]),
            &record("d", "master", &[2.0, 20.0]),
        ];
        let contrast = Contrast {
            name: "ratios".into(),
            quantity: TIME,
            above: vec!["a".into(), "d".into()],
            below: vec!["b".into(), "c".into()],
        };
        let (_, contrasts) = summarize(&records, &[contrast], 0.05);
        assert_eq!(contrasts.len(), 1);
        assert!((contrasts[0].change.low.unwrap() - 0.5).abs() < 1e-9);
    }
}
