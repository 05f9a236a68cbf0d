//! Says when the apply worker is polled next. Each poll costs the subscriber some CPU.

use std::time::Duration;

/// A commit with a short lag is seen to be visible no more than this much later than it is.
pub const SUBSCRIBER_POLL_INTERVAL: Duration = Duration::from_millis(8);
/// A commit that has waited for long is timed to within that, plus this share of its lag.
const SHARE_OF_LAG: f64 = 0.02;
/// `behind` needs no more than this, since the publisher is polled half as often.
const LONGEST_INTERVAL: Duration = Duration::from_millis(50);
/// A worker that has just moved may be ahead of our reader, with commits that we do not know yet.
const BUSY_FOR: Duration = Duration::from_millis(200);
const BUSY_INTERVAL: Duration = Duration::from_millis(16);

/// Returns the time from now until the next poll.
///
/// `oldest_age` is that of the oldest commit that our reader has seen and the worker has not
/// applied. `at_rest_for` is `None` if no commit is timed at all.
pub fn time_to_poll(
    since_poll: Duration,
    oldest_age: Option<Duration>,
    at_rest_for: Option<Duration>,
) -> Duration {
    let is_busy = at_rest_for.is_some_and(|rest| rest < BUSY_FOR);
    let usual = if is_busy {
        BUSY_INTERVAL
    } else {
        LONGEST_INTERVAL
    };
    let Some(age) = oldest_age else {
        return usual.saturating_sub(since_poll);
    };
    // A commit that is newer than the last poll cannot have been visible before it was made.
    if age <= since_poll {
        return SUBSCRIBER_POLL_INTERVAL
            .saturating_sub(age)
            .min(usual.saturating_sub(since_poll));
    }
    let interval = SUBSCRIBER_POLL_INTERVAL + age.mul_f64(SHARE_OF_LAG);
    interval.min(LONGEST_INTERVAL).saturating_sub(since_poll)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn polls_are_frequent_only_while_a_short_lag_is_being_measured() {
        for (since_poll, oldest_age, at_rest_for, expected) in [
            (5, Some(1), Some(0), 7),
            (15, Some(1), Some(0), 1),
            (30, Some(1), Some(9000), 7),
            (0, Some(2), Some(9000), 8),
            (0, Some(1000), Some(0), 28),
            (10, Some(14_000), Some(0), 40),
            (0, None, Some(10), 16),
            (0, None, Some(9000), 50),
            (60, None, None, 0),
        ] {
            let millis = |value: Option<u64>| value.map(Duration::from_millis);
            let wait = time_to_poll(
                Duration::from_millis(since_poll),
                millis(oldest_age),
                millis(at_rest_for),
            );
            assert_eq!(wait.as_millis(), expected);
        }
    }
}
