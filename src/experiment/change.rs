//! Puts a change and its interval into one word.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use strum::{Display, VariantArray};

use super::definition::{PER_SECOND_UNIT, SECONDS_UNIT};
use super::statistics::{CONFIDENCE, ConfidenceInterval, RelativeChange};
use crate::model::keyword::serde_as_keyword;

/// An interval within this, or within the precision if that is finer, is no difference. Two servers
/// of one build can differ by a little in every round, as in the memory that they hold.
const TRIFLE: f64 = 0.05;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Faster,
    Slower,
    /// These two take the place of the first two for bytes.
    Smaller,
    Larger,
    Same,
    Undecided,
}
serde_as_keyword!(Outcome);

/// This is part of the experiment file. Its shares are those of the baseline.
#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Change {
    pub confidence: f64,
    pub share: f64,
    /// Too few rounds give no interval.
    pub low: Option<f64>,
    pub high: Option<f64>,
    /// Whether the outcome is the same or undecided.
    within_noise: Option<bool>,
    /// A file from before rounds were paired lacks this.
    result: Option<Outcome>,
}

impl Change {
    /// `precision` is the half width up to which an interval around zero means the same.
    pub fn judge(change: RelativeChange, unit: &str, precision: f64) -> Change {
        let outcome = match change.interval {
            None => Outcome::Undecided,
            Some(interval) if interval.high.max(-interval.low) <= precision.min(TRIFLE) => {
                Outcome::Same
            }
            Some(interval) if interval.low > 0.0 || interval.high < 0.0 => {
                direction(change.share, unit)
            }
            Some(interval) if interval.half_width() <= precision => Outcome::Same,
            Some(_) => Outcome::Undecided,
        };
        Change {
            confidence: CONFIDENCE,
            share: change.share,
            low: change.interval.map(|interval| interval.low),
            high: change.interval.map(|interval| interval.high),
            within_noise: Some(matches!(outcome, Outcome::Same | Outcome::Undecided)),
            result: Some(outcome),
        }
    }

    pub fn interval(&self) -> Option<ConfidenceInterval> {
        Some(ConfidenceInterval {
            low: self.low?,
            high: self.high?,
        })
    }

    pub fn outcome(&self, unit: &str) -> Outcome {
        match (self.result, self.within_noise) {
            (Some(outcome), _) => outcome,
            (None, Some(false)) => direction(self.share, unit),
            (None, _) => Outcome::Undecided,
        }
    }
}

fn direction(share: f64, unit: &str) -> Outcome {
    match (unit, share > 0.0) {
        (SECONDS_UNIT, false) | (PER_SECOND_UNIT, true) => Outcome::Faster,
        (SECONDS_UNIT, true) | (PER_SECOND_UNIT, false) => Outcome::Slower,
        (_, false) => Outcome::Smaller,
        (_, true) => Outcome::Larger,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_decides_the_word_and_a_trifle_is_no_difference() {
        for (low, high, unit, precision, outcome) in [
            (0.02, 0.12, "s", 0.05, Outcome::Slower),
            (-0.30, -0.01, "s", 0.05, Outcome::Faster),
            (0.02, 0.12, "tps", 0.05, Outcome::Faster),
            (0.70, 0.71, "B", 0.05, Outcome::Larger),
            (-0.04, 0.06, "s", 0.05, Outcome::Same),
            (-0.04, 0.20, "s", 0.05, Outcome::Undecided),
            (0.010, 0.011, "B", 0.05, Outcome::Same),
            (0.010, 0.011, "B", 0.01, Outcome::Larger),
            (0.10, 0.20, "s", 0.50, Outcome::Slower),
        ] {
            let change = RelativeChange {
                share: (low + high) / 2.0,
                interval: Some(ConfidenceInterval { low, high }),
            };
            let judged = Change::judge(change, unit, precision);
            assert_eq!(judged.outcome(unit), outcome, "{change:?}");
            let is_noise = matches!(outcome, Outcome::Same | Outcome::Undecided);
            assert_eq!(judged.within_noise, Some(is_noise));
        }
    }
}
