//! Estimates when a slot will have used up what `max_slot_wal_keep_size` leaves it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::model::WalReserve;

/// A healthy slot lets go of WAL only every 15 s or so, and the rate spans several of those steps.
const WINDOW: Duration = Duration::from_secs(120);
/// Readings are kept this far apart, and a rate spans at least this.
const SPACING: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct ReserveTrend {
    readings: VecDeque<(Instant, WalReserve)>,
}

impl ReserveTrend {
    /// Takes one poll, and returns the seconds that the reserve lasts, if it shrinks.
    pub fn observe(&mut self, reserve: Option<WalReserve>, now: Instant) -> Option<f64> {
        let Some(reserve) = reserve else {
            self.readings.clear();
            return None;
        };
        // A change of the setting moves the reserve without any WAL being written.
        self.readings
            .retain(|(at, past)| now - *at <= WINDOW && past.keep_bytes == reserve.keep_bytes);
        if self
            .readings
            .back()
            .is_none_or(|(at, _)| now - *at >= SPACING)
        {
            self.readings.push_back((now, reserve));
        }
        if reserve.safe_bytes <= 0 {
            return Some(0.0);
        }
        let (oldest_at, oldest) = *self.readings.front()?;
        let span = now - oldest_at;
        if span < SPACING {
            return None;
        }
        // Between two steps the reserve of a healthy slot shrinks too, but it reaches no new low.
        for (at, past) in &self.readings {
            if *at - oldest_at <= span / 2 && past.safe_bytes <= reserve.safe_bytes {
                return None;
            }
        }
        let used_bytes = oldest.safe_bytes.saturating_sub(reserve.safe_bytes);
        Some(reserve.safe_bytes as f64 * span.as_secs_f64() / used_bytes as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each poll is its second, `safe_wal_size` and the setting.
    fn seconds_left(polls: &[(u64, i64, u64)]) -> Option<f64> {
        let zero = Instant::now();
        let mut trend = ReserveTrend::default();
        let mut last = None;
        for &(second, safe_bytes, keep_bytes) in polls {
            let reserve = WalReserve {
                safe_bytes,
                keep_bytes,
            };
            last = trend.observe(Some(reserve), zero + Duration::from_secs(second));
        }
        last
    }

    #[test]
    fn a_reserve_lasts_as_long_as_its_recent_rate_allows() {
        assert_eq!(seconds_left(&[(0, 1000, 9), (10, 900, 9)]), Some(90.0));
        let after_a_burst = [(0, 9000, 9), (200, 1000, 9), (210, 900, 9)];
        assert_eq!(seconds_left(&after_a_burst), Some(90.0));
        assert_eq!(seconds_left(&[(0, -5, 9)]), Some(0.0));
    }

    #[test]
    fn a_slot_that_lets_go_in_steps_has_an_estimate_only_if_it_loses_ground() {
        let steps = |lost_each_second: i64, seconds: u64| {
            let mut polls = Vec::new();
            for second in 0..=seconds {
                let used = (second % 17) as i64 * 10 + second as i64 * lost_each_second;
                polls.push((second, 10_000 - used, 9));
            }
            seconds_left(&polls)
        };
        for seconds in 200..240 {
            assert_eq!(steps(0, seconds), None);
            assert!(steps(10, seconds).is_some_and(|left| (600.0..950.0).contains(&left)));
        }
    }

    #[test]
    fn there_is_no_estimate_unless_wal_was_seen_to_use_it_up() {
        assert_eq!(seconds_left(&[(0, 1000, 9)]), None);
        assert_eq!(seconds_left(&[(0, 1000, 9), (10, 1000, 9)]), None);
        assert_eq!(seconds_left(&[(0, 900, 9), (10, 1000, 9)]), None);
        assert_eq!(seconds_left(&[(0, 1000, 9), (10, 500, 4)]), None);
    }
}
