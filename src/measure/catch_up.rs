//! Decides when a subscription is rid of a backlog that a rehearsal gave it, so that its lag is its
//! own again.

use std::time::{Duration, Instant};

use crate::Lsn;

/// This is twice the resolution of `behind`.
const CAUGHT_UP_SECONDS: f64 = 0.2;
/// A subscription that gains nothing for this long is as close as it gets.
const SETTLED_AFTER: Duration = Duration::from_secs(5);

/// One that stays at a position for this long is at a large transaction, and has not settled.
const STANDSTILL: Duration = Duration::from_secs(1);

pub struct CatchUp {
    usual_seconds: f64,
    settles_below_seconds: f64,
    lowest_seconds: f64,
    gained_at: Instant,
    /// This is its position, and when it got there.
    applied: (Lsn, Instant),
}

impl CatchUp {
    /// It is over at `usual_seconds` behind, or once it stops gaining below `settles_below_seconds`.
    pub fn new(usual_seconds: f64, settles_below_seconds: f64, now: Instant) -> CatchUp {
        CatchUp {
            usual_seconds: usual_seconds.max(CAUGHT_UP_SECONDS),
            settles_below_seconds,
            lowest_seconds: f64::INFINITY,
            gained_at: now,
            applied: (Lsn::ZERO, now),
        }
    }

    pub fn is_over(&mut self, behind_seconds: f64, applied: Lsn, now: Instant) -> bool {
        if applied != self.applied.0 {
            self.applied = (applied, now);
        } else if now - self.applied.1 >= STANDSTILL {
            self.gained_at = now;
        }
        if behind_seconds < self.lowest_seconds {
            self.lowest_seconds = behind_seconds;
            self.gained_at = now;
        }
        let has_settled =
            now - self.gained_at >= SETTLED_AFTER && behind_seconds < self.settles_below_seconds;
        behind_seconds <= self.usual_seconds || has_settled
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_over_once_the_backlog_is_gone_or_has_settled_low_enough() {
        let over_at = |usual, settles_below, behind_at: fn(f64) -> f64| {
            let zero = Instant::now();
            let mut catch_up = CatchUp::new(usual, settles_below, zero);
            (0..100).find(|second| {
                catch_up.is_over(
                    behind_at(*second as f64),
                    Lsn(*second + 1),
                    zero + Duration::from_secs(*second),
                )
            })
        };
        assert_eq!(over_at(0.0, f64::INFINITY, |at| 30.0 - at), Some(30));
        assert_eq!(over_at(2.0, 7.0, |at| 30.0 - at), Some(28));
        assert_eq!(over_at(0.0, 7.0, |at| (30.0 - at).max(1.0)), Some(34));
        assert_eq!(over_at(0.0, f64::INFINITY, |at| 30.0 + at), Some(5));
        assert_eq!(over_at(0.0, 7.0, |at| 30.0 + at), None);
    }

    #[test]
    fn a_large_transaction_is_waited_for() {
        let zero = Instant::now();
        let mut catch_up = CatchUp::new(0.0, f64::INFINITY, zero);
        for second in 0..60 {
            let now = zero + Duration::from_secs(second);
            assert!(!catch_up.is_over(30.0 + second as f64, Lsn(7), now));
        }
    }
}
