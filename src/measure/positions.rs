//! Remembers when the publisher's WAL passed which position, which turns any LSN into seconds
//! behind.

use std::time::{Duration, Instant};

use crate::Lsn;
use crate::model::Behind;

/// The monitor polls the publisher's position this often, so `behind` is no finer than this.
pub const POLL_INTERVAL: Duration = Duration::from_millis(100);
const MAX_SIGHTINGS: usize = 8192;
/// Thinning keeps neighbours within this share of their age, so a reading is short by no more.
const RESOLUTION: f64 = 0.01;
/// Every `wal_block_size` in use is a multiple of this.
const PAGE_BYTES: u64 = 8192;
/// This is room for a record with several full-page images.
const RECORD_BYTES: u64 = 4 * PAGE_BYTES;
/// With the scheduler's usual lateness, this pause adds under 0.2 ms.
const SHORTEST_PAUSE: Duration = Duration::from_micros(100);
/// A pause is this share of the age of what is waiting. With lateness that stays under 5%.
const PAUSE_SHARE: f64 = 0.04;
/// No walsender gets through WAL faster than this.
const DECODED_BYTES_PER_SECOND: f64 = 1e9;

/// Returns how far a reader can be expected to get. While a large transaction is open, the WAL
/// writer flushes whole pages (`XLogBackgroundFlush` in xlog.c), and so up to the middle of a
/// record that nobody can decode yet.
pub fn decodable(flush: Lsn) -> Lsn {
    if flush.0.is_multiple_of(PAGE_BYTES) {
        Lsn(flush.0.saturating_sub(RECORD_BYTES))
    } else {
        flush
    }
}

/// When a position was first seen.
#[derive(Clone, Copy)]
struct Sighting {
    at: Instant,
    position: Lsn,
}

#[derive(Default)]
pub struct Positions {
    /// These rise in both time and position.
    sightings: Vec<Sighting>,
}

impl Positions {
    pub fn observe(&mut self, now: Instant, flush: Lsn) {
        self.push(now, decodable(flush));
    }

    /// Notes a position that is known to lie at the end of a record.
    pub fn push(&mut self, now: Instant, position: Lsn) {
        if let Some(last) = self.sightings.last() {
            debug_assert!(now >= last.at);
            if position <= last.position {
                return;
            }
        }
        self.sightings.push(Sighting { at: now, position });
        if self.sightings.len() > MAX_SIGHTINGS {
            self.thin(now);
        }
    }

    /// Drops each sighting that the next one follows closely enough to stand in for it.
    fn thin(&mut self, now: Instant) {
        let mut kept = vec![self.sightings[0]];
        let mut first_dropped_at = None;
        for pair in self.sightings[1..].windows(2) {
            let since = *first_dropped_at.get_or_insert(pair[0].at);
            if pair[1].at - since > (now - since).mul_f64(RESOLUTION) {
                kept.push(pair[0]);
                first_dropped_at = None;
            }
        }
        kept.push(self.sightings[self.sightings.len() - 1]);
        self.sightings = kept;
    }

    /// Forgets what lies beyond `flush`, which a new timeline does not have.
    pub fn cut_back_to(&mut self, flush: Lsn) {
        self.sightings.truncate(self.first_beyond(flush));
    }

    pub fn latest(&self) -> Lsn {
        self.sightings
            .last()
            .map_or(Lsn::ZERO, |last| last.position)
    }

    fn first_beyond(&self, position: Lsn) -> usize {
        self.sightings
            .partition_point(|seen| seen.position <= position)
    }

    /// Returns when `position` was first seen to have been reached.
    pub fn reached(&self, position: Lsn) -> Option<Instant> {
        let index = self
            .sightings
            .partition_point(|seen| seen.position < position);
        Some(self.sightings.get(index)?.at)
    }

    /// Returns for how long the publisher has been seen beyond `position`.
    pub fn behind(&self, position: Lsn, now: Instant) -> Behind {
        let index = self.first_beyond(position);
        let Some(passed) = self.sightings.get(index) else {
            return Behind::default();
        };
        Behind {
            seconds: (now - passed.at).as_secs_f64(),
            at_least: index == 0,
            bytes: self.latest().bytes_since(position),
        }
    }

    /// Returns the delay that would be a small share of the lag at `position`.
    pub fn slight_delay(&self, position: Lsn, now: Instant) -> Duration {
        Duration::from_secs_f64(self.behind(position, now).seconds * PAUSE_SHARE)
    }

    /// Returns how long a reader at `position` may leave the walsender alone. During that time the
    /// server must not get past a position so old that the pause is a small share of its age.
    pub fn pause(&self, position: Lsn, now: Instant) -> Duration {
        let ahead = &self.sightings[self.first_beyond(position)..];
        if ahead.is_empty() {
            return Duration::ZERO;
        }
        let by_age = |seen: &Sighting| (now - seen.at).mul_f64(PAUSE_SHARE);
        let by_distance = |seen: &Sighting| {
            let bytes = seen.position.bytes_since(position);
            Duration::from_secs_f64(bytes as f64 / DECODED_BYTES_PER_SECOND)
        };
        // Further ahead the age falls and the distance grows, so the best lies where they cross.
        let crossing = ahead.partition_point(|seen| by_distance(seen) < by_age(seen));
        let mut best = Duration::ZERO;
        for seen in ahead.iter().skip(crossing.saturating_sub(1)).take(2) {
            best = best.max(by_age(seen).min(by_distance(seen)));
        }
        best.max(SHORTEST_PAUSE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn polled(zero: Instant, count: u64, bytes_each: u64) -> Positions {
        let mut positions = Positions::default();
        for i in 0..=count {
            positions.observe(
                zero + Duration::from_millis(100 * i),
                Lsn(1 + i * bytes_each),
            );
        }
        positions
    }

    #[test]
    fn idle_is_not_behind_and_a_stall_climbs() {
        let zero = Instant::now();
        let positions = polled(zero, 10, 100);
        let later = zero + Duration::from_secs(60);
        assert_eq!(positions.behind(Lsn(1001), later), Behind::default());
        assert_eq!(
            positions.behind(Lsn(901), later),
            Behind {
                seconds: 59.0,
                at_least: false,
                bytes: 100
            }
        );
        assert!(positions.behind(Lsn(0), later).at_least);
    }

    #[test]
    fn a_flush_that_rests_in_mid_record_is_not_behind() {
        let (zero, mut positions) = (Instant::now(), Positions::default());
        positions.observe(zero, Lsn(100 * PAGE_BYTES));
        assert_eq!(
            positions
                .behind(Lsn(100 * PAGE_BYTES - 56), zero + Duration::from_secs(20))
                .seconds,
            0.0
        );
    }

    #[test]
    fn a_day_of_polls_stays_small_and_within_one_percent() {
        let zero = Instant::now();
        let positions = polled(zero, 864_000, 2);
        assert!(positions.sightings.len() <= MAX_SIGHTINGS);
        for polls_ago in [10, 1000, 50_000, 863_990] {
            let behind = positions.behind(
                Lsn((864_000 - polls_ago) * 2),
                zero + Duration::from_secs(86_400),
            );
            let share = behind.seconds / (polls_ago as f64 / 10.0);
            assert!((0.988..=1.0).contains(&share), "{polls_ago}: {share}");
        }
    }

    #[test]
    fn pauses_only_in_a_backlog_that_is_both_old_and_long() {
        let zero = Instant::now();
        let (now, positions) = (zero + Duration::from_secs(10), polled(zero, 100, 1_000_000));
        // The sighting at 80 MB is 2 s old, and 80 ms of decoding away.
        assert_eq!(positions.pause(Lsn(1), now), Duration::from_millis(80));
        assert_eq!(positions.pause(positions.latest(), now), Duration::ZERO);
        assert_eq!(positions.pause(Lsn(99_000_001), now), SHORTEST_PAUSE);
        assert_eq!(polled(zero, 100, 10).pause(Lsn(1), now), SHORTEST_PAUSE);
    }
}
