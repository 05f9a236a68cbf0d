//! The time that an experiment still needs is estimated from how long each trial last took.

use std::time::Duration;

pub struct TimeLeftEstimator {
    trials: Vec<TrialPace>,
}

#[derive(Clone, Copy)]
struct TrialPace {
    last_duration: Option<Duration>,
    repetitions_left: u32,
}

impl TimeLeftEstimator {
    pub fn new(trial_count: usize, repetitions_of_each: usize) -> TimeLeftEstimator {
        let not_started = TrialPace {
            last_duration: None,
            repetitions_left: repetitions_of_each as u32,
        };
        TimeLeftEstimator {
            trials: vec![not_started; trial_count],
        }
    }

    /// Records that one repetition of a trial has ended.
    pub fn record(&mut self, trial_index: usize, duration: Duration) {
        let trial = &mut self.trials[trial_index];

        trial.last_duration = Some(duration);
        trial.repetitions_left = trial.repetitions_left.saturating_sub(1);
    }

    /// Returns `None` until a repetition has ended. A trial that has not run yet is assumed to take
    /// the mean time of those that have.
    pub fn time_left(&self) -> Option<Duration> {
        let mean_duration = self.mean_duration()?;
        let mut time_left = Duration::ZERO;
        for trial in &self.trials {
            time_left += trial.last_duration.unwrap_or(mean_duration) * trial.repetitions_left;
        }
        Some(time_left)
    }

    fn mean_duration(&self) -> Option<Duration> {
        let mut total = Duration::ZERO;
        let mut count = 0;
        for trial in &self.trials {
            if let Some(duration) = trial.last_duration {
                total += duration;
                count += 1;
            }
        }
        total.checked_div(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_follows_each_trials_own_pace_once_it_is_known() {
        let mut estimator = TimeLeftEstimator::new(2, 3);
        assert_eq!(estimator.time_left(), None);
        estimator.record(0, Duration::from_secs(1));
        assert_eq!(estimator.time_left(), Some(Duration::from_secs(5)));
        estimator.record(1, Duration::from_secs(10));
        assert_eq!(estimator.time_left(), Some(Duration::from_secs(22)));
    }
}
