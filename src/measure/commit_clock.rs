//! Keeps a step of the server's clock out of the lag.
//!
//! A commit carries two readings of that clock: when it was made, and when it was sent. Either can
//! be from before a step that the monitor has seen, and is then corrected. A commit can also arrive
//! from after a step that the monitor has yet to see, and then has no sample.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::clock::{SMALLEST_STEP, ServerClock};
use crate::{Lsn, Timestamp};

/// A backlog can span this many steps, and have its times corrected.
const MAX_STEPS: usize = 64;

/// The two times of a commit, by the server's clock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CommitStamps {
    pub committed: Timestamp,
    pub sent: Timestamp,
}

/// What the monitor's last poll has found.
#[derive(Clone, Copy)]
pub struct ClockPoll {
    pub clock: ServerClock,
    /// The poll began no earlier than this.
    pub asked_at: Instant,
    pub flush: Lsn,
}

/// The server's clock was set after the poll `before`, and no later than `seen_at`.
struct Step {
    before: ClockPoll,
    after: ServerClock,
    seen_at: Instant,
    /// A commit that ends at or before this was made no later than `seen_at`.
    seen_lsn: Lsn,
}

impl Step {
    /// Whether only the clock before the step can have given `stamp`, which it did by `latest`.
    fn only_precedes(&self, stamp: Timestamp, latest: Instant) -> bool {
        let (_, last_before) = bounds(&self.before.clock, self.seen_at, self.seen_at);
        let (first_after, last_after) = bounds(&self.after, self.before.asked_at, latest);
        stamp <= last_before && !(first_after..=last_after).contains(&stamp)
    }

    /// A clock that is set back shows some times twice. The commit's LSN tells those apart.
    fn follows_commit(&self, end_lsn: Lsn, committed: Timestamp, now: Instant) -> bool {
        if end_lsn <= self.before.flush {
            true
        } else if end_lsn <= self.seen_lsn {
            self.only_precedes(committed, self.seen_at)
        } else {
            self.only_precedes(committed, now)
        }
    }

    fn apply(&self, stamp: Timestamp) -> Timestamp {
        let before = self.before.clock.at(self.seen_at);
        let micros = self.after.at(self.seen_at).0.saturating_sub(before.0);
        Timestamp(stamp.0.saturating_add(micros))
    }
}

/// Returns the least and the most that `clock` can have shown between `from` and `to`.
fn bounds(clock: &ServerClock, from: Instant, to: Instant) -> (Timestamp, Timestamp) {
    let slack = micros(clock.uncertainty(to) + SMALLEST_STEP);
    (
        Timestamp(clock.at(from).0.saturating_sub(slack)),
        Timestamp(clock.at(to).0.saturating_add(slack)),
    )
}

fn micros(duration: Duration) -> i64 {
    duration.as_micros() as i64
}

/// The server's clock as one reader follows it.
pub struct CommitClock {
    poll: ClockPoll,
    /// The oldest comes first.
    steps: VecDeque<Step>,
    now: Instant,
    server_now: Timestamp,
    /// These bound what the clock has shown since the poll, unless it was set meanwhile.
    earliest: Timestamp,
    latest: Timestamp,
}

impl CommitClock {
    pub fn new(poll: ClockPoll, now: Instant) -> CommitClock {
        let (earliest, latest) = bounds(&poll.clock, poll.asked_at, now);
        CommitClock {
            poll,
            steps: VecDeque::new(),
            now,
            server_now: poll.clock.at(now),
            earliest,
            latest,
        }
    }

    /// Moves on to `now`. Call it at least as often as the monitor polls, and before each batch.
    pub fn advance(&mut self, poll: ClockPoll, now: Instant) {
        let mut steps = std::mem::take(&mut self.steps);
        if self.poll.clock.step_to(&poll.clock).is_some() {
            if steps.len() == MAX_STEPS {
                steps.pop_front();
            }
            steps.push_back(Step {
                before: self.poll,
                after: poll.clock,
                // The caller may have read `now` just before the poll ended.
                seen_at: now.max(poll.asked_at),
                seen_lsn: poll.flush,
            });
        }
        *self = CommitClock {
            steps,
            ..CommitClock::new(poll, now)
        };
    }

    /// Takes the next poll to be of another server, whose clock gave the times of commits after `fork`.
    pub fn cut_back_to(&mut self, fork: Lsn) {
        self.poll.flush = self.poll.flush.min(fork);
        for step in &mut self.steps {
            step.before.flush = step.before.flush.min(fork);
        }
    }

    /// Returns what the server's clock shows now.
    #[inline]
    pub fn server_now(&self) -> Timestamp {
        self.server_now
    }

    /// Returns the times of the commit that ends at `end_lsn` as the present clock would have
    /// given them, unless that cannot be known.
    #[inline]
    pub fn correct(&self, end_lsn: Lsn, mut stamps: CommitStamps) -> Option<CommitStamps> {
        // A commit that the poll did not find flushed was sent after it, whatever the backlog.
        if end_lsn > self.poll.flush && !(self.earliest..=self.latest).contains(&stamps.sent) {
            return None;
        }
        if !self.steps.is_empty() {
            stamps = self.apply_steps(end_lsn, stamps);
        }
        // An older commit has its own time right, and so its lag, but a step that is yet to be seen
        // can have moved the time at which it was sent.
        let is_sent_too_early = stamps.committed.since(stamps.sent) > SMALLEST_STEP;
        if stamps.sent > self.latest {
            stamps.sent = self.server_now;
        } else if is_sent_too_early && stamps.committed <= self.latest {
            stamps.sent = stamps.committed;
        }
        Some(stamps)
    }

    #[cold]
    fn apply_steps(&self, end_lsn: Lsn, stamps: CommitStamps) -> CommitStamps {
        let mut corrected = stamps;
        let mut was_sent_before = true;
        for step in self.steps.iter().rev() {
            if !step.follows_commit(end_lsn, stamps.committed, self.now) {
                break;
            }
            corrected.committed = step.apply(corrected.committed);
            was_sent_before &= step.only_precedes(stamps.sent, self.now);
            if was_sent_before {
                corrected.sent = step.apply(corrected.sent);
            }
        }
        corrected
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A server whose clock is set by so many milliseconds at each of these times. Its WAL grows by
    /// a byte a millisecond, so that an LSN is also the true time of its commit.
    struct Server<'a> {
        zero: Instant,
        steps: &'a [(u64, i64)],
    }

    impl Server<'_> {
        fn at(&self, millis: u64) -> Instant {
            self.zero + Duration::from_millis(millis)
        }

        fn stamp(&self, millis: u64) -> Timestamp {
            let past = self.steps.iter().filter(|(at, _)| *at <= millis);
            Timestamp(1000 * (millis as i64 + past.map(|(_, by)| by).sum::<i64>()))
        }

        fn last_poll(&self, millis: u64) -> ClockPoll {
            let polled = millis / 100 * 100;
            let at = self.at(polled);
            ClockPoll {
                clock: ServerClock::from_round_trip(at, self.stamp(polled), at),
                asked_at: self.at(millis / 500 * 500),
                flush: Lsn(polled),
            }
        }
    }

    /// Reads a commit every 10 ms, and returns each one's lag in milliseconds, if it has one.
    fn lags(steps: &[(u64, i64)], publisher: u64, transit: u64) -> Vec<Option<u128>> {
        let zero = Instant::now();
        let server = Server { zero, steps };
        let mut clock = CommitClock::new(server.last_poll(0), zero);
        let mut lags = Vec::new();
        for now in (0..60_000_u64).step_by(10) {
            clock.advance(server.last_poll(now), server.at(now));
            let Some(committed) = now.checked_sub(publisher + transit) else {
                continue;
            };
            let stamps = CommitStamps {
                committed: server.stamp(committed),
                sent: server.stamp(committed + publisher),
            };
            lags.push(clock.correct(Lsn(committed), stamps).map(|stamps| {
                let transit = clock.server_now().since(stamps.sent);
                (stamps.sent.since(stamps.committed) + transit).as_millis()
            }));
        }
        lags
    }

    #[test]
    fn no_step_adds_to_a_lag_or_hides_one() {
        let cases: [&[(u64, i64)]; 7] = [
            &[],
            &[(20_030, 5000)],
            &[(20_030, -5000)],
            &[(20_030, 3_600_000)],
            &[(20_030, -3_600_000)],
            &[(20_030, 5000), (21_050, -10_000)],
            &[(20_030, -5000), (21_050, 5000)],
        ];
        let delays = [0, 20, 300, 2000, 5000, 12_000];
        for steps in cases {
            for publisher in delays {
                for transit in delays {
                    let case = format!("{steps:?}, {publisher} + {transit}");
                    let lags = lags(steps, publisher, transit);
                    let true_lag = u128::from(publisher + transit);
                    for lag in lags.iter().flatten() {
                        assert_eq!(*lag, true_lag, "{case}");
                    }
                    // Only what is both made and read between two polls may be left out.
                    let most = if true_lag < 100 { 10 * steps.len() } else { 0 };
                    let left_out = lags.iter().filter(|lag| lag.is_none()).count();
                    assert!(left_out <= most, "{case}: {left_out}");
                }
            }
        }
    }
}
