//! Tells from the commits that were seen whether the user's command reached its rates.
//!
//! One unit of `{rate}` may make any number of commits, so a step is only ever compared with slower
//! ones. Counts are taken to vary as those of a Poisson process do, which is what `pgbench -R` makes.

use super::step::HICCUP_SECONDS;
use crate::model::units::figure;
use crate::model::{Bottleneck, CapacityStep};

/// A difference counts from this many standard deviations on.
const SIGNIFICANT: f64 = 3.0;
/// On top of that, a command may fall short by this share.
const TOLERANCE: f64 = 0.02;
/// A step is compared with those that are slower by at least this factor. Otherwise many small
/// shortfalls could add up unseen.
const SLOWER: f64 = 1.25;

/// The commits of everybody, in some stretch of time.
#[derive(Debug, Clone, Copy, Default)]
pub struct Counted {
    pub commits: f64,
    pub seconds: f64,
}

#[derive(Debug, Clone, Copy)]
pub struct StepCommits {
    pub counted: Counted,
    /// For how long the command ran.
    pub command_seconds: f64,
    /// Whether it ended by itself, after `{seconds}`.
    pub timed_itself: bool,
    /// Whether our reader got no commit from after the warm-up, so that there is no lag to judge.
    pub fell_silent: bool,
}

/// Commits a second, and how far chance may have moved them.
#[derive(Debug, Clone, Copy)]
struct Estimate {
    per_second: f64,
    variance: f64,
}

impl Estimate {
    fn exceeds(self, other: Estimate) -> bool {
        self.per_second - other.per_second > SIGNIFICANT * (self.variance + other.variance).sqrt()
    }

    fn times(self, factor: f64) -> Estimate {
        Estimate {
            per_second: self.per_second * factor,
            variance: self.variance * factor * factor,
        }
    }
}

pub struct CommitHistory {
    /// This was counted while the command did not run.
    background: Counted,
    /// There is one for each step of the search, in the same order.
    steps: Vec<StepCommits>,
}

impl CommitHistory {
    pub fn new(background: Counted) -> CommitHistory {
        CommitHistory {
            background,
            steps: Vec::new(),
        }
    }

    pub fn background_per_second(&self) -> f64 {
        self.background.commits / self.background.seconds
    }

    pub fn push(&mut self, step: StepCommits) {
        self.steps.push(step);
    }

    /// Whether there were more commits than the background explains.
    pub fn stands_out(&self, counted: Counted) -> bool {
        self.own_commits(counted) > SIGNIFICANT * self.background_variance(counted).sqrt()
    }

    /// Fills in the commits of every step, and fails those that held only because the command fell
    /// short. A new step can show that of an earlier one.
    pub fn judge(&self, steps: &mut [CapacityStep]) {
        let mut by_rate: Vec<usize> = (0..steps.len()).collect();
        by_rate.sort_by(|a, b| steps[*a].rate.total_cmp(&steps[*b].rate));
        let start_up_seconds = self.start_up_seconds(steps);
        let mut references: Vec<(f64, Estimate)> = Vec::new();
        for index in by_rate {
            let step = &mut steps[index];
            let own = self.estimate(step, self.steps[index], start_up_seconds);
            step.commits_per_second = Some(own.per_second + self.background_per_second());
            step.achieved_rate = None;
            if self.steps[index].fell_silent {
                step.gave_out = Some(Bottleneck::Command);
                step.why = Some("the command committed nothing after the warm-up".into());
                continue;
            }
            if step.gave_out == Some(Bottleneck::Command) {
                step.gave_out = None;
                step.why = None;
            }
            let slower_count = references.partition_point(|(rate, _)| rate * SLOWER <= step.rate);
            let slower = &references[..slower_count];
            if let Some(per_unit) = commits_per_unit(slower) {
                let expected = per_unit.times(step.rate);
                if expected.times(1.0 - TOLERANCE).exceeds(own) {
                    fail_as_short(step, own, expected);
                    continue;
                }
                if slower.iter().any(|(_, slower)| own.exceeds(*slower)) {
                    step.achieved_rate = Some(own.per_second / per_unit.per_second);
                }
            }
            // A longer step loses a smaller share of its time to the command's start.
            if !step.confirms {
                references.push((step.rate, own));
            }
        }
    }

    /// Returns the time that a command takes to start and end, which is the least by which it has
    /// outlasted a step. Beyond that it was late.
    fn start_up_seconds(&self, steps: &[CapacityStep]) -> f64 {
        let mut overruns = Vec::new();
        for (step, commits) in steps.iter().zip(&self.steps) {
            if commits.timed_itself {
                overruns.push((commits.command_seconds - step.seconds).max(0.0));
            }
        }
        overruns.into_iter().reduce(f64::min).unwrap_or(0.0)
    }

    /// Returns the command's own commits a second.
    fn estimate(&self, step: &CapacityStep, commits: StepCommits, start_up: f64) -> Estimate {
        let seconds = (commits.command_seconds - start_up - HICCUP_SECONDS).max(step.seconds);
        let own = self.own_commits(commits.counted);
        // Commits that come several at a time vary that much more.
        let at_a_time = (own / (step.rate * seconds)).max(1.0);
        let variance = own * at_a_time + self.background_variance(commits.counted);
        Estimate {
            per_second: own / seconds,
            variance: variance / (seconds * seconds),
        }
    }

    fn own_commits(&self, counted: Counted) -> f64 {
        (counted.commits - self.background_per_second() * counted.seconds).max(0.0)
    }

    /// The background varies both during the step and while it was counted.
    fn background_variance(&self, counted: Counted) -> f64 {
        let commits = self.background_per_second() * counted.seconds;
        commits * (1.0 + counted.seconds / self.background.seconds)
    }
}

/// Returns the commits that one unit of `{rate}` made in these steps, if they made any.
fn commits_per_unit(steps: &[(f64, Estimate)]) -> Option<Estimate> {
    let units: f64 = steps.iter().map(|(rate, _)| rate).sum();
    let total = Estimate {
        per_second: steps.iter().map(|(_, own)| own.per_second).sum(),
        variance: steps.iter().map(|(_, own)| own.variance).sum(),
    };
    if total.per_second > 0.0 {
        Some(total.times(1.0 / units))
    } else {
        None
    }
}

/// A consumer that gave out even under less load than was asked for keeps the blame.
fn fail_as_short(step: &mut CapacityStep, own: Estimate, expected: Estimate) {
    if step.gave_out.is_none() {
        step.gave_out = Some(Bottleneck::Command);
        step.why = Some(format!(
            "the command made {} commits a second, not about {}",
            figure(own.per_second),
            figure(expected.per_second)
        ));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Judges steps of 10 s, each given as its rate, the command's commits and its running time.
    fn judged(background: f64, given: &[(f64, f64, f64)]) -> Vec<CapacityStep> {
        let mut history = CommitHistory::new(Counted {
            commits: background * 5.0,
            seconds: 5.0,
        });
        let mut steps = Vec::new();
        for &(rate, commits, seconds) in given {
            history.push(StepCommits {
                counted: Counted {
                    commits: commits + background * seconds,
                    seconds,
                },
                command_seconds: seconds,
                timed_itself: true,
                fell_silent: commits == 0.0,
            });
            steps.push(CapacityStep {
                rate,
                seconds: 10.0,
                ..CapacityStep::default()
            });
            history.judge(&mut steps);
        }
        steps
    }

    fn short_rates(background: f64, given: &[(f64, f64, f64)]) -> Vec<f64> {
        let mut steps = judged(background, given);
        steps.retain(|step| step.gave_out == Some(Bottleneck::Command));
        steps.iter().map(|step| step.rate).collect()
    }

    #[test]
    fn a_unit_may_make_any_number_of_commits_beside_any_background() {
        for (per_unit, background) in [(1.0, 0.0), (2.0, 0.0), (0.3, 0.0), (1.0, 400.0)] {
            let step = |rate: f64, reached: f64| (rate, reached * per_unit * 10.0, 10.0);
            let given = [step(100.0, 100.0), step(200.0, 200.0), step(400.0, 250.0)];
            assert_eq!(short_rates(background, &given), [400.0]);
            let steps = judged(background, &given);
            assert_eq!(steps[1].achieved_rate.map(f64::round), Some(200.0));
            let commits = steps[1].commits_per_second.unwrap();
            assert_eq!(commits.round(), 200.0 * per_unit + background);
        }
    }

    #[test]
    fn a_shortfall_must_be_more_than_chance() {
        assert!(short_rates(0.0, &[(5.0, 58.0, 10.0), (10.0, 85.0, 10.0)]).is_empty());
        let given = [(500.0, 5800.0, 10.0), (1000.0, 8500.0, 10.0)];
        assert_eq!(short_rates(0.0, &given), [1000.0]);
    }

    #[test]
    fn a_slower_step_shows_that_the_first_was_already_short() {
        let given = [(1000.0, 3000.0, 10.0), (250.0, 2500.0, 10.0)];
        assert_eq!(short_rates(0.0, &given), [1000.0]);
    }

    #[test]
    fn a_slow_start_is_no_missed_rate_but_a_late_end_is() {
        let given = [
            (100.0, 1000.0, 14.0),
            (200.0, 2000.0, 14.0),
            (400.0, 4000.0, 20.0),
        ];
        assert_eq!(short_rates(0.0, &given), [400.0]);
        assert_eq!(judged(0.0, &given)[1].commits_per_second, Some(200.0));
    }

    #[test]
    fn commits_that_stay_the_same_never_show_a_rate_to_be_reached() {
        let given = [100.0, 25.0, 6.0, 2.0, 1.0].map(|rate| (rate, 3000.0 + rate, 10.0));
        let steps = judged(0.0, &given);
        assert!(steps.iter().all(|step| step.achieved_rate.is_none()));
    }

    #[test]
    fn a_step_without_commits_is_the_commands_failure_even_if_it_is_the_slowest() {
        assert_eq!(short_rates(0.0, &[(100.0, 0.0, 10.0)]), [100.0]);
    }

    #[test]
    fn the_background_alone_does_not_stand_out() {
        let counted = |commits, seconds| Counted { commits, seconds };
        let history = CommitHistory::new(counted(500.0, 5.0));
        assert!(!history.stands_out(counted(1100.0, 10.0)));
        assert!(history.stands_out(counted(1300.0, 10.0)));
        assert!(!CommitHistory::new(counted(0.0, 5.0)).stands_out(counted(0.0, 10.0)));
    }
}
