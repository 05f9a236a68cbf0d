//! Where the publisher and its consumers stand, as the threads that poll them last reported it.
//!
//! Peaks and blind time are worked out here at every poll. So they are right however seldom
//! anybody looks.

use std::time::{Duration, Instant};

use super::clock::ServerClock;
use super::positions::Positions;
use super::slots::Slots;
use crate::model::{Behind, ClockReport, SlotReport, SlotRow};
use crate::{Lsn, Timestamp};

/// After this long without a poll, nothing is known.
const STALE: Duration = Duration::from_secs(2);

/// Identifies a consumer whose position one of our threads follows.
#[derive(Debug, Clone, Copy)]
pub struct PositionId(usize);

/// How we know a consumer's position.
#[derive(Debug, Clone, Copy)]
pub enum PositionSource {
    /// It is our own reader, so the position is always current.
    Direct,
    /// It was polled at this time.
    Polled(Instant),
}

impl PositionSource {
    pub fn is_current(self, now: Instant) -> bool {
        match self {
            PositionSource::Direct => true,
            PositionSource::Polled(at) => now - at < STALE,
        }
    }
}

#[derive(Default)]
struct ConsumerPosition {
    /// This is `None` until the consumer has started.
    latest: Option<(Lsn, PositionSource)>,
    peak_behind: Option<Behind>,
}

/// Where a new timeline has branched off the one before. No later LSN means what it did.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fork {
    pub timeline: u32,
    pub lsn: Lsn,
    /// Otherwise the fork lies at or before `lsn`.
    pub is_exact: bool,
}

/// A copy of what is known of the publisher at one moment.
pub struct PublisherStatus {
    pub timeline: Option<u32>,
    pub is_up: bool,
    pub is_measuring: bool,
    pub longest_blind: Duration,
    pub clock: Option<ClockReport>,
    pub slots: Vec<SlotReport>,
}

#[derive(Default)]
pub struct Observed {
    pub positions: Positions,
    pub clock: Option<ServerClock>,

    pub slots: Slots,
    /// The publisher's flush position at the last poll.
    pub flush: Lsn,
    pub timeline: Option<u32>,
    /// This is from the last time that another server took the publisher's place.
    pub last_fork: Option<Fork>,
    /// When the query for the latest list of slots was sent.
    pub slots_polled_at: Option<Instant>,
    /// When the server last turned the monitor away, because it was shutting down or starting.
    pub refused_at: Option<Instant>,
    /// Peaks count from here on, which is the end of the warm-up. A rehearsal unsets it for as
    /// long as it gives its subscription a backlog.
    pub measuring_from: Option<Instant>,
    polled_at: Option<Instant>,
    polling_fails: bool,
    longest_blind: Duration,
    consumers: Vec<ConsumerPosition>,
}

impl Observed {
    /// Takes one poll of the publisher's flush position and clock. If that clock has been set, it
    /// returns by how many seconds.
    pub fn record_poll(&mut self, flush: Lsn, clock: ServerClock, now: Instant) -> Option<f64> {
        let step = self.clock.and_then(|known| known.step_to(&clock));

        self.longest_blind = self.longest_blind(now);
        self.polled_at = Some(now);
        self.polling_fails = false;
        self.flush = flush;
        self.positions.observe(now, flush);
        self.clock = Some(match self.clock {
            Some(known) => known.improved_by(clock),
            None => clock,
        });
        for index in 0..self.consumers.len() {
            self.update_behind(PositionId(index), now);
        }
        step
    }

    /// Takes the slots that were listed along with the last poll, by a query sent at `asked_at`.
    pub fn record_slots(&mut self, rows: &[SlotRow], asked_at: Instant, now: Instant) {
        let is_measuring = self.is_measuring(now);
        self.slots
            .observe(rows, &self.positions, self.flush, now, is_measuring);
        self.slots_polled_at = Some(asked_at);
    }

    /// Starts afresh with another server, which has the WAL up to `fork` and a `clock` of its own.
    pub fn record_failover(&mut self, fork: Fork, clock: ServerClock) {
        self.last_fork = Some(fork);
        self.clock = Some(clock);
        self.positions.cut_back_to(fork.lsn);
        self.slots.cut_back_to(fork.lsn);
        for consumer in &mut self.consumers {
            if let Some((position, _)) = &mut consumer.latest {
                *position = fork.lsn.min(*position);
            }
        }
    }

    /// Returns how long ago the last poll was.
    pub fn poll_age(&self, now: Instant) -> Duration {
        now - self.polled_at.unwrap_or(now)
    }

    pub fn record_failed_poll(&mut self) {
        self.polling_fails = true;
    }

    pub fn publisher_is_up(&self, now: Instant) -> bool {
        !self.polling_fails && self.polled_at.is_some_and(|at| now - at < STALE)
    }

    /// Returns the time of the last poll, if there has been none since that should have come.
    pub fn blind_since(&self, now: Instant) -> Option<Instant> {
        if self.publisher_is_up(now) {
            None
        } else {
            self.polled_at
        }
    }

    /// Returns the longest time without a poll, the present one included.
    pub fn longest_blind(&self, now: Instant) -> Duration {
        match self.blind_since(now) {
            Some(since) => self.longest_blind.max(now - since),
            None => self.longest_blind,
        }
    }

    /// `wall_clock` is what our clock shows at `now`.
    pub fn publisher_status(&self, now: Instant, wall_clock: Timestamp) -> PublisherStatus {
        PublisherStatus {
            is_up: self.publisher_is_up(now),
            timeline: self.timeline,
            is_measuring: self.is_measuring(now),
            longest_blind: self.longest_blind(now),
            clock: self.clock.map(|clock| ClockReport {
                offset_seconds: clock.offset_seconds(now, wall_clock),
                uncertainty_seconds: clock.uncertainty(now).as_secs_f64(),
            }),
            slots: self.slots.reports().cloned().collect(),
        }
    }

    pub fn add_position(&mut self) -> PositionId {
        self.consumers.push(ConsumerPosition::default());
        PositionId(self.consumers.len() - 1)
    }

    pub fn record_position(&mut self, id: PositionId, position: Lsn, source: PositionSource) {
        self.consumers[id.0].latest = Some((position, source));
    }

    pub fn position(&self, id: PositionId) -> Lsn {
        self.consumers[id.0]
            .latest
            .map_or(Lsn::ZERO, |(position, _)| position)
    }

    /// Returns how far all our readers have come, if there are any.
    pub fn readers_position(&self) -> Option<Lsn> {
        let mut lowest = None;
        for consumer in &self.consumers {
            if let Some((position, PositionSource::Direct)) = consumer.latest {
                lowest = Some(position.min(lowest.unwrap_or(position)));
            }
        }
        lowest
    }

    /// Returns how far behind a consumer is, unless that is unknown, and raises its peak to that.
    pub fn update_behind(&mut self, id: PositionId, now: Instant) -> Option<Behind> {
        let (position, source) = self.consumers[id.0].latest?;
        if !self.publisher_is_up(now) || !source.is_current(now) {
            return None;
        }
        let behind = self.positions.behind(position, now);
        if self.is_measuring(now) {
            behind.raise(&mut self.consumers[id.0].peak_behind);
        }
        Some(behind)
    }

    pub fn peak_behind(&self, id: PositionId) -> Option<Behind> {
        self.consumers[id.0].peak_behind
    }

    pub fn is_measuring(&self, now: Instant) -> bool {
        self.measuring_from.is_some_and(|from| now >= from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn poll(observed: &mut Observed, zero: Instant, second: u64) {
        let now = zero + Duration::from_secs(second);
        let clock = ServerClock::from_round_trip(now, Timestamp(0), now);
        observed.record_poll(Lsn(1 + 100 * second), clock, now);
    }

    #[test]
    fn a_backlog_that_nobody_looked_at_still_has_its_peak() {
        let zero = Instant::now();
        let mut observed = Observed {
            measuring_from: Some(zero),
            ..Observed::default()
        };
        let reader = observed.add_position();
        observed.record_position(reader, Lsn(1), PositionSource::Direct);
        for second in 0..=9 {
            poll(&mut observed, zero, second);
        }
        observed.record_position(reader, Lsn(901), PositionSource::Direct);
        let now = zero + Duration::from_secs(9);
        assert_eq!(observed.update_behind(reader, now).unwrap().seconds, 0.0);
        assert_eq!(observed.peak_behind(reader).unwrap().seconds, 8.0);
    }

    #[test]
    fn a_pause_between_polls_is_blind_time_even_if_nobody_looked() {
        let zero = Instant::now();
        let mut observed = Observed::default();
        for second in [0, 1, 8, 9] {
            poll(&mut observed, zero, second);
        }
        assert_eq!(
            observed
                .longest_blind(zero + Duration::from_secs(9))
                .as_secs(),
            7
        );
        assert_eq!(
            observed
                .longest_blind(zero + Duration::from_secs(29))
                .as_secs(),
            20
        );
    }

    #[test]
    fn the_warm_up_and_a_stale_position_give_no_peak() {
        let zero = Instant::now();
        let measuring_from = Some(zero + Duration::from_secs(5));
        let mut observed = Observed {
            measuring_from,
            ..Observed::default()
        };
        let subscriber = observed.add_position();
        observed.record_position(subscriber, Lsn(1), PositionSource::Polled(zero));
        for second in 0..=9 {
            poll(&mut observed, zero, second);
        }
        assert_eq!(observed.peak_behind(subscriber), None);
    }
}
