//! Says how often the apply worker is polled. Each poll costs the subscriber some CPU.

use std::time::Duration;

/// This is the resolution of the subscriber's lag while that is short. It keeps the polls to about
/// 2% of a core.
pub const SUBSCRIBER_POLL_INTERVAL: Duration = Duration::from_millis(8);
/// `behind` needs no more than this, since the publisher is polled half as often.
const LONGEST_INTERVAL: Duration = Duration::from_millis(50);
/// A commit that has waited for long is timed to within this share of its lag.
const SHARE_OF_LAG: f64 = 0.02;
/// A worker that has just moved may be ahead of our reader, with commits that we do not know yet.
const BUSY_FOR: Duration = Duration::from_millis(200);

/// `oldest_age` is that of the oldest commit that our reader has seen and the worker has not
/// applied. `at_rest_for` is `None` if no commit is timed at all.
pub fn poll_interval(oldest_age: Option<Duration>, at_rest_for: Option<Duration>) -> Duration {
    if let Some(age) = oldest_age {
        let interval = age.mul_f64(SHARE_OF_LAG);
        return interval.clamp(SUBSCRIBER_POLL_INTERVAL, LONGEST_INTERVAL);
    }
    match at_rest_for {
        Some(rest) if rest < BUSY_FOR => SUBSCRIBER_POLL_INTERVAL,
        _ => LONGEST_INTERVAL,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn polls_are_frequent_only_while_a_short_lag_is_being_measured() {
        for (oldest_age, at_rest_for, expected) in [
            (Some(1), Some(9000), 8),
            (Some(1000), Some(0), 20),
            (Some(14_000), Some(0), 50),
            (None, Some(10), 8),
            (None, Some(9000), 50),
            (None, None, 50),
        ] {
            let millis = |value: Option<u64>| value.map(Duration::from_millis);
            let interval = poll_interval(millis(oldest_age), millis(at_rest_for));
            assert_eq!(interval.as_millis(), expected);
        }
    }
}
