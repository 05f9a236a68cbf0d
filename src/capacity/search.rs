//! Chooses the rate to try next: it doubles until one fails, bisects, and confirms with a longer
//! step.

use crate::model::{Bottleneck, CapacityStep};

/// The search ends when a rate that failed is within this factor of one that held.
const PRECISION: f64 = 1.05;
/// The limit of the user's command is of less interest.
const COMMAND_LIMIT_PRECISION: f64 = 1.2;
/// After a confirmation has failed, the next tries this share of its rate.
const RETREAT: f64 = 0.9;
/// A command's arrivals are often random, so that a confirmation can fail just below the capacity.
/// Its first retreats are therefore smaller.
const SMALL_RETREAT: f64 = 0.95;
const SMALL_RETREATS: usize = 2;
const MAX_CONFIRMATIONS: usize = 5;
const LOWEST_RATE: f64 = 1.0;
/// Without `--max-rate`, the number of steps is estimated as if it were this.
const UNREACHABLE_RATE: f64 = 1e6;

/// The rates that a search may try.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct RateRange {
    pub first: f64,
    pub highest: f64,
    /// A command gets whole numbers, and must be seen to follow them.
    pub is_for_command: bool,
}

impl RateRange {
    /// Rounds to three significant digits, and for a command to a whole number.
    fn round(self, rate: f64) -> f64 {
        let rounded = format!("{rate:.2e}").parse().unwrap_or(rate);
        if self.is_for_command {
            rounded.round()
        } else {
            rounded
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum NextStep {
    Try(f64),
    Confirm(f64),
    Found(f64),
    NoRateHolds,
    RateNotFollowed,
}

/// Returns the most steps that can come before the confirmation, if none is repeated.
pub fn most_steps(range: RateRange) -> u32 {
    let highest = range.highest.min(UNREACHABLE_RATE);
    let first = range.first.min(highest);
    let bisections = |factor: f64| (factor.ln() / PRECISION.ln()).log2().ceil();
    let upwards = (highest / first).log2().ceil() + bisections(2.0);
    let downwards = (first / LOWEST_RATE).log(4.0).ceil() + bisections(4.0);
    1 + upwards.max(downwards) as u32
}

pub fn next_step(steps: &[CapacityStep], range: RateRange) -> NextStep {
    let Some(last) = steps.last() else {
        return NextStep::Try(range.first.min(range.highest));
    };
    // One slow flush makes a load miss its rate, and would cap the answer for good.
    let tries = steps
        .iter()
        .filter(|step| step.rate == last.rate && step.confirms == last.confirms);
    let missed_its_rate = matches!(
        last.gave_out,
        Some(Bottleneck::Writers | Bottleneck::Command)
    );
    if missed_its_rate && tries.count() == 1 {
        return if last.confirms {
            NextStep::Confirm(last.rate)
        } else {
            NextStep::Try(last.rate)
        };
    }
    if last.confirms {
        return after_confirmation(steps, last, range);
    }
    let failure = lowest_failure(steps);
    let failed = failure.map_or(f64::INFINITY, |step| step.rate);
    let held = steps
        .iter()
        .filter(|step| step.gave_out.is_none() && step.rate < failed);
    let Some(held) = held.map(|step| step.rate).reduce(f64::max) else {
        if failed > LOWEST_RATE {
            return NextStep::Try(range.round(failed / 4.0).max(LOWEST_RATE));
        }
        if range.is_for_command && steps.len() > 1 && !was_reached(steps, LOWEST_RATE) {
            return NextStep::RateNotFollowed;
        }
        return NextStep::NoRateHolds;
    };
    if failure.is_none() && held < range.highest {
        return NextStep::Try(range.highest.min(held * 2.0));
    }
    let command_gave_out = failure.is_some_and(|step| step.gave_out == Some(Bottleneck::Command));
    if range.is_for_command && !was_reached(steps, held) {
        // Only a slower step can show whether the command was already at its limit.
        let slowest = steps.iter().map(|step| step.rate).fold(held, f64::min);
        if slowest <= LOWEST_RATE {
            return NextStep::RateNotFollowed;
        }
        let divisor = if command_gave_out { 4.0 } else { 2.0 };
        return NextStep::Try(range.round(slowest / divisor).max(LOWEST_RATE));
    }
    let precision = if command_gave_out {
        COMMAND_LIMIT_PRECISION
    } else {
        PRECISION
    };
    if failure.is_some() && failed > held * precision {
        let between = range.round((held * failed).sqrt());
        if held < between && between < failed {
            return NextStep::Try(between);
        }
    }
    NextStep::Confirm(held)
}

/// Whether a command's commits were seen to rise in proportion, up to `rate` or beyond.
fn was_reached(steps: &[CapacityStep], rate: f64) -> bool {
    steps
        .iter()
        .any(|step| step.rate >= rate && step.achieved_rate.is_some())
}

fn after_confirmation(steps: &[CapacityStep], last: &CapacityStep, range: RateRange) -> NextStep {
    if last.gave_out.is_none() {
        return NextStep::Found(last.rate);
    }
    let by_rate = steps.chunk_by(|a, b| a.rate == b.rate);
    let confirmations = by_rate
        .filter(|tries| tries.iter().any(|step| step.confirms))
        .count();
    let mut rate = range.round(last.rate * RETREAT);
    if range.is_for_command {
        if confirmations <= SMALL_RETREATS {
            rate = range.round(last.rate * SMALL_RETREAT);
        }
        rate = rate.min(last.rate - 1.0);
    }
    if confirmations < MAX_CONFIRMATIONS && rate > 0.0 {
        NextStep::Confirm(rate)
    } else if last.gave_out == Some(Bottleneck::Command) {
        NextStep::RateNotFollowed
    } else {
        NextStep::NoRateHolds
    }
}

/// Returns the slowest step that failed and was not made good by a later one at the same rate.
pub fn lowest_failure(steps: &[CapacityStep]) -> Option<&CapacityStep> {
    let mut lowest: Option<&CapacityStep> = None;
    for (index, step) in steps.iter().enumerate() {
        let holds = |later: &CapacityStep| later.rate == step.rate && later.gave_out.is_none();
        if !steps[index..].iter().any(holds) && lowest.is_none_or(|lowest| step.rate < lowest.rate)
        {
            lowest = Some(step);
        }
    }
    lowest
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::capacity::commits::{CommitHistory, Counted, StepCommits};
    use crate::model::CapacityReport;

    fn range(highest: f64) -> RateRange {
        RateRange {
            first: 100.0,
            highest,
            is_for_command: false,
        }
    }

    /// Searches with a command whose commits follow its rate up to `ceiling`.
    fn search_with_command(
        capacity: f64,
        ceiling: f64,
        highest: f64,
    ) -> (NextStep, Vec<CapacityStep>) {
        let range = RateRange {
            is_for_command: true,
            ..range(highest)
        };
        let mut history = CommitHistory::new(Counted {
            commits: 0.0,
            seconds: 5.0,
        });
        let mut steps = Vec::new();
        loop {
            let (rate, confirms) = match next_step(&steps, range) {
                NextStep::Try(rate) => (rate, false),
                NextStep::Confirm(rate) => (rate, true),
                end => return (end, steps),
            };
            assert!(
                rate >= 1.0 && rate.fract() == 0.0 && steps.len() < 30,
                "{rate}"
            );
            let reached = rate.min(ceiling);
            history.push(StepCommits {
                counted: Counted {
                    commits: reached * 30.0,
                    seconds: 30.0,
                },
                command_seconds: 30.0,
                timed_itself: true,
                fell_silent: false,
            });
            let gave_out = (reached > capacity).then_some(Bottleneck::Slot);
            steps.push(CapacityStep {
                rate,
                confirms,
                gave_out,
                seconds: 30.0,
                ..CapacityStep::default()
            });
            history.judge(&mut steps);
        }
    }

    #[test]
    fn a_command_gets_whole_rates_and_no_more_steps_than_were_announced() {
        for capacity in [1.5, 3.2, 37.0, 100.0, 777.0, 5_000.0] {
            let (end, steps) = search_with_command(capacity, 1e9, 6_000.0);
            let NextStep::Found(rate) = end else {
                panic!("{capacity}")
            };
            assert!(rate <= capacity && (rate * PRECISION).max(rate + 1.0) >= capacity);
            let range = RateRange {
                is_for_command: true,
                ..range(6_000.0)
            };
            assert!(steps.len() as u32 <= most_steps(range) + 1, "{capacity}");
        }
    }

    #[test]
    fn a_command_that_stops_scaling_gives_a_rate_that_it_reached() {
        for ceiling in [20.0, 90.0, 300.0] {
            let (NextStep::Found(rate), steps) = search_with_command(1e9, ceiling, 1e9) else {
                panic!("{ceiling}")
            };
            let mut report = CapacityReport {
                gave_out: lowest_failure(&steps).and_then(|step| step.gave_out),
                steps,
                ..CapacityReport::default()
            };
            report.set_answer(rate);
            let rate = report.rate.unwrap();
            assert!(
                report.at_least && (0.8 * ceiling..=ceiling).contains(&rate),
                "{rate} for {ceiling}"
            );
        }
    }

    #[test]
    fn a_command_that_ignores_its_rate_gives_no_answer_whether_or_not_the_consumer_holds() {
        for capacity in [0.5, 1e9] {
            assert_eq!(
                search_with_command(capacity, 1.0, 100.0).0,
                NextStep::RateNotFollowed
            );
        }
        assert_eq!(
            search_with_command(0.5, 1e9, 100.0).0,
            NextStep::NoRateHolds
        );
    }

    /// Searches a system that holds `short` in a short step, and `long` in a confirmation.
    fn search(short: f64, long: f64, highest: f64) -> NextStep {
        let mut steps = Vec::new();
        loop {
            let (rate, confirms) = match next_step(&steps, range(highest)) {
                NextStep::Try(rate) => (rate, false),
                NextStep::Confirm(rate) => (rate, true),
                end => return end,
            };
            assert!(rate <= highest && steps.len() < 30);
            let gave_out =
                (rate > if confirms { long } else { short }).then_some(Bottleneck::Walsender);
            steps.push(CapacityStep {
                rate,
                confirms,
                gave_out,
                ..CapacityStep::default()
            });
        }
    }

    #[test]
    fn ends_within_five_percent_below_the_capacity() {
        for capacity in [1.5, 37.0, 100.0, 777.0, 54_321.0] {
            let NextStep::Found(rate) = search(capacity, capacity, 1e9) else {
                panic!("{capacity}")
            };
            assert!(
                rate <= capacity && rate * PRECISION >= capacity,
                "{rate} for {capacity}"
            );
        }
    }

    #[test]
    fn keeps_to_the_ceiling_and_retreats_from_a_rate_that_does_not_last() {
        assert_eq!(search(1e6, 1e6, 150.0), NextStep::Found(150.0));
        assert_eq!(search(800.0, 700.0, 1e9), NextStep::Found(648.0));
        assert_eq!(search(0.5, 0.5, 1e9), NextStep::NoRateHolds);
        assert_eq!(search(800.0, 10.0, 1e9), NextStep::NoRateHolds);
    }

    #[test]
    fn writers_get_a_second_try() {
        let step = |gave_out| CapacityStep {
            rate: 100.0,
            gave_out,
            ..CapacityStep::default()
        };
        let missed = || step(Some(Bottleneck::Writers));
        assert_eq!(next_step(&[missed()], range(1e9)), NextStep::Try(100.0));
        assert_eq!(
            next_step(&[missed(), step(None)], range(1e9)),
            NextStep::Try(200.0)
        );
        assert_eq!(
            next_step(&[missed(), missed()], range(1e9)),
            NextStep::Try(25.0)
        );
        let long = || CapacityStep {
            confirms: true,
            ..missed()
        };
        assert_eq!(
            next_step(&[step(None), long()], range(100.0)),
            NextStep::Confirm(100.0)
        );
        assert_eq!(
            next_step(&[step(None), long(), long()], range(100.0)),
            NextStep::Confirm(90.0)
        );
    }
}
