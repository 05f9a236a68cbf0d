//! Results are trimmed means, which the odd repetition that something else on the machine disturbed
//! hardly moves. Their confidence intervals are Tukey and McLaughlin's for pairs, and [Yuen's]
//! otherwise.
//!
//! [Yuen's]: https://doi.org/10.1093/biomet/61.1.165

use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

/// If nothing truly differs, this is the chance that no comparison of an experiment shows a change.
pub const CONFIDENCE: f64 = 0.95;
/// An experiment stops once its intervals are narrow, which favours rounds that agree by chance. And a
/// slow spell of the machine can reach into two rounds. So intervals of pairs take only this share
/// of the risk that [`CONFIDENCE`] allows.
const RISK_SHARE_OF_PAIRS: f64 = 0.2;
const MIN_SAMPLES_TO_TRIM: usize = 5;

/// This says how far a value lies from its baseline, as a share of the baseline.
#[derive(Debug, Clone, Copy)]
pub struct RelativeChange {
    pub share: f64,
    /// A single sample gives none.
    pub interval: Option<ConfidenceInterval>,
}

#[derive(Debug, Clone, Copy)]
pub struct ConfidenceInterval {
    pub low: f64,
    pub high: f64,
}

impl ConfidenceInterval {
    pub fn half_width(self) -> f64 {
        (self.high - self.low) / 2.0
    }
}

impl RelativeChange {
    /// Takes the logarithm of a ratio, and the half width of its interval.
    fn of_logarithm(centre: f64, margin: Option<f64>) -> RelativeChange {
        RelativeChange::of(centre, margin, f64::exp_m1)
    }

    fn of_ratio(centre: f64, margin: Option<f64>) -> RelativeChange {
        RelativeChange::of(centre, margin, |ratio| ratio - 1.0)
    }

    fn of(centre: f64, margin: Option<f64>, to_share: fn(f64) -> f64) -> RelativeChange {
        let mut interval = None;
        // Two rounds that disagree can give a bound that no number holds.
        if let Some(margin) = margin
            && to_share(centre + margin).is_finite()
        {
            interval = Some(ConfidenceInterval {
                low: to_share(centre - margin),
                high: to_share(centre + margin),
            });
        }
        RelativeChange {
            share: to_share(centre),
            interval,
        }
    }
}

/// As logarithms, twice and half are equally far from the same. A value of 0 has none.
fn logarithms(values: &[f64]) -> Option<Vec<f64>> {
    if values.iter().any(|value| *value <= 0.0) {
        return None;
    }
    Some(values.iter().map(|value| value.ln()).collect())
}

/// Returns the samples in order, without a tenth at each end. From five samples on, at least one
/// goes at each end.
fn trim(samples: &[f64]) -> Vec<f64> {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    if sorted.len() < MIN_SAMPLES_TO_TRIM {
        return sorted;
    }
    let cut = (sorted.len() / 10).max(1);
    sorted[cut..sorted.len() - cut].to_vec()
}

pub fn trimmed_mean(samples: &[f64]) -> f64 {
    debug_assert!(!samples.is_empty());
    trim(samples).mean()
}

/// Returns the standard deviation of all samples, outliers included, as a share of their mean.
///
/// There is none for a single sample, or for a mean of zero.
pub fn spread(samples: &[f64]) -> Option<f64> {
    let share = samples.std_dev() / samples.mean();
    if share.is_finite() { Some(share) } else { None }
}

/// This is the standard error of a trimmed mean.
struct StandardError {
    squared: f64,
    degrees_of_freedom: f64,
}

/// Returns `None` for a single sample.
fn standard_error(samples: &[f64]) -> Option<StandardError> {
    let trimmed = trim(samples);
    let [lowest, .., highest] = trimmed[..] else {
        return None;
    };
    let winsorized = samples.iter().map(|sample| sample.clamp(lowest, highest));
    let count = samples.len() as f64;
    let kept = trimmed.len() as f64;
    Some(StandardError {
        squared: winsorized.variance() * (count - 1.0) / (kept * (kept - 1.0)),
        degrees_of_freedom: kept - 1.0,
    })
}

impl StandardError {
    /// Returns half the width of an interval that misses the truth with the chance `risk`.
    fn margin(&self, risk: f64) -> Option<f64> {
        if self.squared == 0.0 {
            return Some(0.0);
        }
        let distribution = StudentsT::new(0.0, 1.0, self.degrees_of_freedom).ok()?;
        Some(distribution.inverse_cdf(1.0 - risk / 2.0) * self.squared.sqrt())
    }
}

/// Returns the standard error of the difference of two trimmed means.
fn error_of_difference(baseline: &[f64], samples: &[f64]) -> Option<StandardError> {
    let first = standard_error(baseline)?;
    let second = standard_error(samples)?;
    let squared = first.squared + second.squared;
    // This is the Welch-Satterthwaite equation.
    let degrees_of_freedom = squared.powi(2)
        / (first.squared.powi(2) / first.degrees_of_freedom
            + second.squared.powi(2) / second.degrees_of_freedom);
    Some(StandardError {
        squared,
        degrees_of_freedom,
    })
}

/// All comparisons of an experiment share one risk (Bonferroni). Otherwise one in twenty would show
/// a change between a build and itself.
fn risk_of_each(comparison_count: usize) -> f64 {
    debug_assert!(comparison_count > 0);
    (1.0 - CONFIDENCE) / comparison_count as f64
}

/// Compares each sample with the baseline's of the same round, so that a machine that drifts
/// cancels out. It returns `None` if there is no pair, or a pair has no ratio.
pub fn paired_change(
    baseline: &[f64],
    samples: &[f64],
    comparison_count: usize,
) -> Option<RelativeChange> {
    let mut ratios = Vec::new();
    for (base, sample) in baseline.iter().zip(samples) {
        if sample == base {
            ratios.push(1.0);
        } else if *base > 0.0 {
            ratios.push(sample / base);
        } else {
            return None;
        }
    }
    if ratios.is_empty() {
        return None;
    }
    let risk = risk_of_each(comparison_count) * RISK_SHARE_OF_PAIRS;
    let margin = |values: &[f64]| standard_error(values)?.margin(risk);
    Some(match logarithms(&ratios) {
        Some(logs) => RelativeChange::of_logarithm(trimmed_mean(&logs), margin(&logs)),
        None => RelativeChange::of_ratio(trimmed_mean(&ratios), margin(&ratios)),
    })
}

/// Compares samples that have no rounds in common. It returns `None` if there is no ratio.
pub fn unpaired_change(
    baseline: &[f64],
    samples: &[f64],
    comparison_count: usize,
) -> Option<RelativeChange> {
    let (Some(baseline), Some(samples)) = (logarithms(baseline), logarithms(samples)) else {
        // A quantity that is sometimes 0, such as the bytes spilled, gets no interval.
        let ratio = trimmed_mean(samples) / trimmed_mean(baseline);
        if !ratio.is_finite() {
            return None;
        }
        return Some(RelativeChange::of_ratio(ratio, None));
    };
    let risk = risk_of_each(comparison_count);
    let margin = error_of_difference(&baseline, &samples).and_then(|error| error.margin(risk));
    Some(RelativeChange::of_logarithm(
        trimmed_mean(&samples) - trimmed_mean(&baseline),
        margin,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SLOW: [f64; 10] = [10.1, 9.8, 10.4, 10.0, 9.7, 10.2, 14.0, 9.9, 10.3, 10.05];
    const FAST: [f64; 10] = [7.6, 7.1, 7.9, 7.4, 5.0, 7.7, 7.2, 7.5, 8.1, 7.3];

    #[track_caller]
    fn assert_near(value: f64, expected: f64) {
        assert!((value - expected).abs() < 1e-6, "{value} is not {expected}");
    }

    #[test]
    fn trims_a_tenth_at_each_end_once_there_are_five_samples() {
        assert_near(trimmed_mean(&[1.0, 2.0, 3.0, 94.0]), 25.0);
        assert_near(trimmed_mean(&[94.0, 1.0, 2.0, 3.0, 4.0]), 3.0);
        assert_near(trimmed_mean(&SLOW), 10.093_75);
        assert_near(trimmed_mean(&[SLOW, SLOW].concat()), 10.093_75);
    }

    #[test]
    fn the_spread_is_the_relative_standard_deviation() {
        assert_near(spread(&[9.0, 10.0, 11.0]).unwrap(), 0.1);
        assert_eq!([spread(&[9.0]), spread(&[0.0, 0.0])], [None, None]);
    }

    /// The expected values are the `confidence_interval` of
    /// `scipy.stats.ttest_ind(samples, baseline, equal_var=False, trim=0.1)`.
    #[test]
    fn intervals_agree_with_scipy() {
        for (baseline, samples, comparison_count, share, margin) in [
            (&SLOW[..], &FAST[..], 1, -0.260_681_1, 0.032_403_2),
            (&SLOW, &FAST, 20, -0.260_681_1, 0.056_022_0),
            (
                &[3.0, 4.0, 5.0, 8.0],
                &[4.0, 6.0, 11.0],
                1,
                0.4,
                1.472_739_4,
            ),
        ] {
            let error = error_of_difference(baseline, samples).unwrap();
            let baseline_mean = trimmed_mean(baseline);
            assert_near(trimmed_mean(samples) / baseline_mean - 1.0, share);
            assert_near(
                error.margin(risk_of_each(comparison_count)).unwrap() / baseline_mean,
                margin,
            );
        }
    }

    #[test]
    fn pairs_cancel_a_drift_that_hides_the_change_from_unpaired_samples() {
        let baseline = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
        let samples = [1.11, 2.18, 3.33, 4.36, 5.55, 6.54];
        let paired = paired_change(&baseline, &samples, 1)
            .unwrap()
            .interval
            .unwrap();
        assert!(0.05 < paired.low && paired.high < 0.15, "{paired:?}");
        let unpaired = unpaired_change(&baseline, &samples, 1)
            .unwrap()
            .interval
            .unwrap();
        assert!(unpaired.low < 0.0);
    }

    #[test]
    fn claims_no_more_than_the_samples_allow() {
        for compare in [paired_change, unpaired_change] {
            assert!(compare(&[1.0], &[2.0, 2.1], 1).unwrap().interval.is_none());
            assert!(compare(&[0.0, 0.0], &[2.0, 2.1], 1).is_none());
            assert_near(compare(&[2.0, 2.1], &[0.0, 0.0], 1).unwrap().share, -1.0);
        }
        assert!(
            unpaired_change(&[0.0, 1.8e77], &[0.0, 1.8e77], 1)
                .unwrap()
                .interval
                .is_none()
        );
        assert_near(
            paired_change(&[0.0, 0.0], &[0.0, 0.0], 1).unwrap().share,
            0.0,
        );
        assert!(
            paired_change(&[1.0, 1.0], &[1.0, 3.0], 100)
                .unwrap()
                .interval
                .is_none()
        );
    }
}
