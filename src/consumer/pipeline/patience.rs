//! Decides how long to wait for what a pipeline still owes after the load.

use std::time::Duration;

/// Once the last probe rows have come, the rest get this share of the timeout to follow.
const STRAGGLER_SHARE: u32 = 6;
/// A pipeline that only repeats itself is given up after this many timeouts.
const REPEATING_TIMEOUTS: u32 = 10;

/// How a pipeline stands after the load. No silence is counted from before the load's end, or from
/// before the probe rows came.
#[derive(Clone, Copy)]
pub struct Drain {
    pub since_last_row: Duration,
    /// This leaves out the rows that had come before.
    pub since_last_new_row: Duration,
    /// Whether probe rows that were written after the load have come.
    pub has_probed: bool,
    pub owes_any: bool,
    pub worst_lag: Duration,
}

impl Drain {
    pub fn is_over(self, timeout: Duration) -> bool {
        let silence = self
            .since_last_row
            .max(self.since_last_new_row / REPEATING_TIMEOUTS);
        if silence > timeout {
            return true;
        }
        // One partition can trail the one that brought the probe rows.
        let patience = (timeout / STRAGGLER_SHARE).max(2 * self.worst_lag);
        self.has_probed && (silence > patience || !self.owes_any)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns after how many seconds without a new row the drain ends, with a timeout of 60 s.
    fn seconds_waited(has_probed: bool, owes_any: bool, worst_lag: u64, repeats: bool) -> u64 {
        let is_over = |&seconds: &u64| {
            let drain = Drain {
                since_last_row: Duration::from_secs(if repeats { 0 } else { seconds }),
                since_last_new_row: Duration::from_secs(seconds),
                has_probed,
                owes_any,
                worst_lag: Duration::from_secs(worst_lag),
            };
            drain.is_over(Duration::from_secs(60))
        };
        (0..1000).find(is_over).unwrap()
    }

    #[test]
    fn stragglers_get_a_share_of_the_timeout_or_twice_the_worst_lag_and_never_more_than_it() {
        assert_eq!(seconds_waited(true, false, 0, false), 0);
        assert_eq!(seconds_waited(true, true, 1, false), 11);
        assert_eq!(seconds_waited(true, true, 20, false), 41);
        assert_eq!(seconds_waited(true, true, 500, false), 61);
    }

    #[test]
    fn without_the_probe_rows_silence_gets_the_timeout_and_repeats_get_ten() {
        assert_eq!(seconds_waited(false, false, 0, false), 61);
        assert_eq!(seconds_waited(false, true, 0, true), 601);
    }
}
