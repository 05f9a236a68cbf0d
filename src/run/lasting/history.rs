//! What a watch remembers of the runs that have ended, so that its verdict covers them all.

use std::cmp::Reverse;

use crate::measure::Snapshot;
use crate::model::Reason;
use crate::model::units::counted;

const MAX_REASONS: usize = 100;

#[derive(Default)]
pub struct History {
    runs: u64,
    reasons: Vec<Reason>,
}

impl History {
    /// Takes the reasons of a run. Beyond the limit it keeps the worst, and of those the first.
    pub fn add(&mut self, reasons: Vec<Reason>) {
        self.runs += 1;
        for reason in reasons {
            if !self.reasons.contains(&reason) {
                self.reasons.push(reason);
            }
        }
        self.reasons.sort_by_key(|reason| Reverse(reason.verdict()));
        self.reasons.truncate(MAX_REASONS);
    }

    pub fn conclude(mut self, mut last: Snapshot) -> Snapshot {
        if self.runs == 0 {
            return last;
        }
        last.warnings.push(format!(
            "the watch began again {}: the verdict covers all of it, and the figures only the \
             time since the last",
            counted(self.runs, "time")
        ));
        self.add(last.reasons);
        last.reasons = self.reasons;
        last
    }
}

/// Whether another run is to follow. None does after a bug of ours, or on top of a slot of ours
/// that could not be dropped.
pub fn may_begin_again(run: &Snapshot) -> bool {
    let is_final = |reason| matches!(reason, &Reason::Panicked | &Reason::CleanupFailed { .. });
    run.was_cut_short && !run.reasons.iter().any(is_final)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{SlotProblem, Verdict};

    fn run(reasons: Vec<Reason>) -> Snapshot {
        let mut run = Snapshot::for_test("[[load]]\nname = 'l'\nrate = 1", &[]);
        run.was_cut_short = !reasons.is_empty();
        run.reasons = reasons;
        run
    }

    fn about(slot: usize, problem: SlotProblem) -> Vec<Reason> {
        let slot = slot.to_string();
        vec![Reason::Slot { slot, problem }]
    }

    #[test]
    fn a_failure_is_remembered_however_many_runs_there_are() {
        let mut history = History::default();
        for index in 0..1000 {
            history.add(about(index, SlotProblem::Dropped));
            if index == 500 {
                history.add(about(index, SlotProblem::Invalidated));
            }
        }
        let last = history.conclude(run(Vec::new()));
        assert_eq!((last.verdict(), last.reasons.len()), (Verdict::Fail, 100));
        assert!(last.warnings[0].contains("began again 1,001 times"));
    }

    #[test]
    fn no_run_follows_one_that_reached_its_end_or_left_something_behind() {
        assert!(may_begin_again(&run(about(0, SlotProblem::Dropped))));
        assert!(!may_begin_again(&run(Vec::new())));
        let (error, left) = (String::new(), String::new());
        assert!(!may_begin_again(&run(vec![Reason::CleanupFailed {
            error,
            left
        }])));
    }
}
