//! Decides after each round whether there is another. Only the width of the intervals and the time
//! count. To stop once a difference shows would find one in any noise, sooner or later.

use std::time::Duration;

use strum::{Display, VariantArray};

use crate::model::keyword::serde_as_keyword;

pub const DEFAULT_PRECISION: f64 = 0.05;
/// Fewer rounds say too little about the noise for a narrow interval to be believed.
const FEWEST_ROUNDS: usize = 8;
const MOST_ROUNDS: usize = 1000;
const DEFAULT_TIME: Duration = Duration::from_secs(5 * 60);
/// Whoever asks for a precision is taken to be willing to wait this long for it.
const DEFAULT_TIME_FOR_A_PRECISION: Duration = Duration::from_secs(60 * 60);

/// A field is `None` unless the user gave it.
#[derive(Clone, Copy, Default)]
pub struct StoppingRule {
    pub rounds: Option<usize>,
    pub precision: Option<f64>,
    pub max_time: Option<Duration>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum StoppedBy {
    Repeat,
    Precision,
    MaxTime,
    MostRounds,
}
serde_as_keyword!(StoppedBy);

impl StoppingRule {
    pub fn precision(&self) -> f64 {
        self.precision.unwrap_or(DEFAULT_PRECISION)
    }

    /// Returns how many rounds there are however long they take.
    pub fn certain_rounds(&self) -> usize {
        match self.max_time {
            Some(_) => 1,
            None => self.rounds.unwrap_or(FEWEST_ROUNDS),
        }
    }

    pub fn time_limit(&self) -> Option<Duration> {
        match (self.max_time, self.rounds, self.precision) {
            (Some(limit), _, _) => Some(limit),
            (None, Some(_), _) => None,
            (None, None, Some(_)) => Some(DEFAULT_TIME_FOR_A_PRECISION),
            (None, None, None) => Some(DEFAULT_TIME),
        }
    }

    /// `widest` is the half width of the widest interval after `rounds`. `next_ends` is how long the
    /// experiment would have taken after one more.
    pub fn decide(&self, rounds: usize, widest: f64, next_ends: Duration) -> Option<StoppedBy> {
        if self.rounds == Some(rounds) {
            return Some(StoppedBy::Repeat);
        }
        if self.rounds.is_none() && rounds >= FEWEST_ROUNDS && widest <= self.precision() {
            return Some(StoppedBy::Precision);
        }
        if rounds >= self.certain_rounds()
            && self.time_limit().is_some_and(|limit| next_ends > limit)
        {
            return Some(StoppedBy::MaxTime);
        }
        if rounds >= MOST_ROUNDS {
            return Some(StoppedBy::MostRounds);
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::experiment::statistics::{ConfidenceInterval, paired_change};

    const MINUTE: Duration = Duration::from_secs(60);

    #[test]
    fn it_stops_for_the_count_the_precision_or_the_time() {
        let default = StoppingRule::default();
        let three = StoppingRule {
            rounds: Some(3),
            ..default
        };
        let precise = StoppingRule {
            precision: Some(0.01),
            ..default
        };
        let brief = StoppingRule {
            max_time: Some(MINUTE),
            ..default
        };
        for (rule, rounds, widest, minutes, expected) in [
            (default, 7, 0.0, 600, None),
            (default, 8, 0.05, 1, Some(StoppedBy::Precision)),
            (default, 8, 0.06, 5, None),
            (default, 8, 0.06, 6, Some(StoppedBy::MaxTime)),
            (default, 1000, 0.06, 1, Some(StoppedBy::MostRounds)),
            (three, 2, 0.0, 600, None),
            (three, 3, 1.0, 1, Some(StoppedBy::Repeat)),
            (precise, 20, 0.02, 59, None),
            (brief, 1, 1.0, 2, Some(StoppedBy::MaxTime)),
        ] {
            assert_eq!(
                rule.decide(rounds, widest, minutes * MINUTE),
                expected,
                "{rounds} {widest} {minutes}"
            );
        }
    }

    /// Plays one experiment, whose rounds are drawn from `noise` and take a second each.
    fn simulate(
        noise: &[f64],
        rule: StoppingRule,
        true_share: f64,
        rng: &mut Xoshiro256PlusPlus,
    ) -> ConfidenceInterval {
        let (mut baseline, mut samples) = (Vec::new(), Vec::new());
        let mut stretch: &[f64] = &[];
        loop {
            // Neighbours in time stay together for ten rounds, whose order alternates as in the harness.
            if stretch.is_empty() {
                stretch = &noise[rng.random_range(0..=noise.len() - 20)..][..20];
            }
            let baseline_place = samples.len() % 2;
            baseline.push(stretch[baseline_place]);
            samples.push(stretch[1 - baseline_place] * (1.0 + true_share));
            stretch = &stretch[2..];
            let rounds = samples.len();
            if rounds < FEWEST_ROUNDS {
                continue;
            }
            let interval = paired_change(&baseline, &samples, 1)
                .unwrap()
                .interval
                .unwrap();
            let next_ends = Duration::from_secs(rounds as u64 + 1);
            if rule
                .decide(rounds, interval.half_width(), next_ends)
                .is_some()
            {
                return interval;
            }
        }
    }

    /// A single comparison has the narrowest intervals, and so stops on the least evidence.
    #[test]
    fn intervals_cover_the_truth_in_95_of_100_experiments_on_recorded_noise() {
        const EXPERIMENTS: usize = 1000;
        let recorded = include_str!("../../tests/fixtures/decoding-times.json");
        let noise: Vec<f64> = serde_json::from_str(recorded).unwrap();
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        for (precision, true_share) in [
            (0.02, 0.0),
            (0.03, 0.0),
            (0.05, 0.0),
            (0.05, 0.1),
            (0.1, -0.25),
        ] {
            let rule = StoppingRule {
                rounds: None,
                precision: Some(precision),
                max_time: Some(MINUTE),
            };
            let mut covered = 0;
            for _ in 0..EXPERIMENTS {
                let interval = simulate(&noise, rule, true_share, &mut rng);
                covered += usize::from((interval.low..=interval.high).contains(&true_share));
            }
            println!("{covered} of {EXPERIMENTS} at {precision}, for {true_share}");
            assert!(
                covered * 100 >= EXPERIMENTS * 95,
                "{covered} at {precision}"
            );
        }
    }
}
