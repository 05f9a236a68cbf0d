//! Follows how often a slot's consumer confirms its position.

use std::time::{Duration, Instant};

use super::positions::{POLL_INTERVAL, Positions};
use crate::Lsn;
use crate::model::{FeedbackReport, Latency};

/// A consumer that confirms new WAL within this time does not wait for a timer to do so. The time
/// since its last confirmation then only tells how long the publisher was idle.
const PROMPT: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Feedback {
    /// When each position was first seen to be confirmed.
    confirmed: Positions,
    last_confirmed_at: Option<Instant>,
    confirmations: u64,
    intervals: Latency,
}

impl Feedback {
    /// Takes one poll of the slot. `published` is the history of the publisher's WAL.
    pub fn observe(&mut self, confirmed: Lsn, published: &Positions, now: Instant) {
        let before = self.confirmed.latest();
        self.confirmed.push(now, confirmed);
        if before == Lsn::ZERO || confirmed <= before {
            return;
        }
        self.confirmations += 1;
        let Some(last) = self.last_confirmed_at.replace(now) else {
            return;
        };
        let mut interval = now - last;
        let waited = Duration::from_secs_f64(published.behind(before, now).seconds);
        if waited < PROMPT {
            // It may have been confirmed up to one poll before we saw that.
            interval = interval.min(waited.max(POLL_INTERVAL));
        }
        self.intervals.record(interval.as_micros() as u64);
    }

    pub fn cut_back_to(&mut self, fork: Lsn) {
        self.confirmed.cut_back_to(fork);
    }

    /// Returns when `position` was first seen to be confirmed.
    pub fn confirmed_at(&self, position: Lsn) -> Option<Instant> {
        self.confirmed.reached(position)
    }

    pub fn report(&self) -> FeedbackReport {
        // A single interval could just as well be a stall.
        let mut interval_seconds = None;
        if self.intervals.count() >= 2 {
            interval_seconds = Some(self.intervals.quantile(0.5));
        }
        FeedbackReport {
            confirmations: self.confirmations,
            interval_seconds,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Polls ten times a second for 100 s. Both functions take the number of the poll.
    fn interval(flush: impl Fn(u64) -> u64, confirmed: impl Fn(u64) -> u64) -> Option<f64> {
        let zero = Instant::now();
        let (mut published, mut feedback) = (Positions::default(), Feedback::default());
        for poll in 0..1000 {
            let now = zero + Duration::from_millis(100 * poll);
            published.push(now, Lsn(1 + flush(poll)));
            feedback.observe(Lsn(1 + confirmed(poll)), &published, now);
        }
        let seconds = feedback.report().interval_seconds?;
        Some((seconds * 10.0).round() / 10.0)
    }

    #[test]
    fn a_timer_has_its_period() {
        assert_eq!(interval(|poll| poll, |poll| poll / 100 * 100), Some(10.0));
    }

    #[test]
    fn neither_a_stall_nor_an_idle_publisher_is_an_interval() {
        let stalls = |poll| {
            if (100..900).contains(&poll) {
                100
            } else {
                poll
            }
        };
        assert_eq!(interval(|poll| poll, stalls), Some(0.1));
        assert_eq!(
            interval(|poll| (poll + 1) / 200, |poll| poll / 200),
            Some(0.1)
        );
        assert_eq!(interval(|poll| poll, |poll| poll / 400), None);
    }
}
