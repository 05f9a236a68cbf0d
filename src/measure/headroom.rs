//! Works out a subscription's headroom from how fast it applies what was written during its pause.
//!
//! Only that backlog is timed. The apply worker never waits for any of it to be written, so this is
//! as fast as it can go.

use std::time::Instant;

use crate::model::Headroom;

/// Fewer commits than this give no rate.
const FEWEST_COMMITS: u64 = 10;
/// A drain that is over sooner than this spans too few polls to be timed.
const SHORTEST_DRAIN_SECONDS: f64 = 0.2;
/// A drain that the load's end cut short counts if it lasted this share of the pause.
const SHORTEST_PART: f64 = 0.25;
/// An apply worker that has been enabled usually applies its first commit within this time.
const START_SECONDS: f64 = 15.0;

/// One commit or, in a long backlog, several neighbours.
#[derive(Debug, Clone, Copy, Default)]
pub struct Amount {
    pub commits: u64,
    pub rows: u64,
}

impl Amount {
    fn add(&mut self, other: Amount) {
        self.commits += other.commits;
        // A TRUNCATE has no rows, and still takes time.
        self.rows += other.rows.max(other.commits);
    }
}

/// Why headroom is not checked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
pub enum HeadroomUnmeasured {
    #[strum(to_string = "--pause is 0")]
    NotAsked,
    #[strum(to_string = "there was no traffic")]
    NoTraffic,
    #[strum(to_string = "too few commits came during the pause to give a rate")]
    TooFewCommits,
    #[strum(to_string = "the first transaction, which cannot be timed, was most of the backlog")]
    OneTransaction,
    #[strum(to_string = "the load ended too soon: let it run for longer, or shorten --pause")]
    LoadEnded,
    #[strum(to_string = "the subscription applied nothing after the pause, while the load ran")]
    NothingApplied,
}

/// What has been applied since the pause. Nobody sees when the work on the first commit begins, so
/// that commit counts for nothing.
struct Drain {
    /// These are the last poll that showed nothing applied, and the one after it.
    before_first: Instant,
    first: Instant,
    last: Instant,
    with_first: Amount,
    after_first: Amount,
}

pub struct HeadroomMeter {
    paused_at: Instant,
    resumed_at: Option<Instant>,
    polled_at: Instant,
    /// These commits were made during the pause, and have been applied.
    written: Amount,
    drain: Option<Drain>,
    is_drained: bool,
}

impl HeadroomMeter {
    pub fn new(paused_at: Instant) -> HeadroomMeter {
        HeadroomMeter {
            paused_at,
            resumed_at: None,
            polled_at: paused_at,
            written: Amount::default(),
            drain: None,
            is_drained: false,
        }
    }

    pub fn resume(&mut self, now: Instant) {
        self.resumed_at.get_or_insert(now);
    }

    pub fn is_drained(&self) -> bool {
        self.is_drained
    }

    /// Takes a commit that the poll of `now` shows to be applied.
    pub fn record_applied(&mut self, committed_at: Instant, amount: Amount, now: Instant) {
        if self.is_drained || self.is_after_pause(committed_at) {
            return;
        }
        if committed_at >= self.paused_at {
            self.written.add(amount);
        }
        if self.resumed_at.is_none() {
            return;
        }
        let Some(drain) = &mut self.drain else {
            self.drain = Some(Drain {
                before_first: self.polled_at,
                first: now,
                last: now,
                with_first: Amount::default(),
                after_first: Amount::default(),
            });
            return;
        };
        if now == drain.first {
            drain.with_first.add(amount);
        } else {
            drain.after_first.add(amount);
        }
        drain.last = now;
    }

    /// Ends a poll. Everything that was committed before `applied_until` has been applied.
    pub fn record_poll(&mut self, applied_until: Instant, now: Instant) {
        self.is_drained |= self.is_after_pause(applied_until);
        self.polled_at = now;
    }

    fn is_after_pause(&self, at: Instant) -> bool {
        self.resumed_at.is_some_and(|resumed_at| at > resumed_at)
    }

    /// Returns the headroom as of the last poll. `waiting` are the commits not yet applied.
    pub fn headroom(
        &self,
        waiting: impl Iterator<Item = (Instant, Amount)>,
    ) -> Result<Headroom, HeadroomUnmeasured> {
        let resumed_at = self.resumed_at.ok_or(HeadroomUnmeasured::LoadEnded)?;
        let pause_seconds = (resumed_at - self.paused_at).as_secs_f64();
        let mut written = self.written;
        for (committed_at, amount) in waiting {
            if (self.paused_at..=resumed_at).contains(&committed_at) {
                written.add(amount);
            }
        }
        if written.commits < FEWEST_COMMITS {
            return Err(HeadroomUnmeasured::TooFewCommits);
        }
        let Some(drain) = &self.drain else {
            if (self.polled_at - resumed_at).as_secs_f64() < START_SECONDS {
                return Err(HeadroomUnmeasured::LoadEnded);
            }
            return Err(HeadroomUnmeasured::NothingApplied);
        };

        let end = if self.is_drained {
            drain.last
        } else {
            self.polled_at
        };
        let mut drain_seconds = (end - drain.first).as_secs_f64();
        let mut applied = drain.after_first;
        let at_least = drain_seconds < SHORTEST_DRAIN_SECONDS;
        if !self.is_drained && (at_least || drain_seconds < SHORTEST_PART * pause_seconds) {
            return Err(HeadroomUnmeasured::LoadEnded);
        }
        if at_least {
            drain_seconds = (end - drain.before_first).as_secs_f64();
            applied.add(drain.with_first);
        }
        if self.is_drained && applied.rows < written.rows / 2 {
            return Err(HeadroomUnmeasured::OneTransaction);
        }

        let written_rows_per_second = written.rows as f64 / pause_seconds;
        let applied_rows_per_second = applied.rows as f64 / drain_seconds;
        Ok(Headroom {
            factor: applied_rows_per_second / written_rows_per_second,
            at_least,
            pause_seconds,
            drain_seconds,
            drained: self.is_drained,
            written_commits_per_second: written.commits as f64 / pause_seconds,
            written_rows_per_second,
            applied_commits_per_second: applied.commits as f64 / drain_seconds,
            applied_rows_per_second,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;
    use std::time::Duration;

    use super::*;

    /// The pause takes the first 10 s, and the worker starts 5 s after it. Each commit is given as
    /// its millisecond and its rows. The polls come every 10 ms, until `end_millis`.
    fn measure(
        commits: impl IntoIterator<Item = (u64, u64)>,
        rows_per_second: u64,
        end_millis: u64,
    ) -> Result<Headroom, HeadroomUnmeasured> {
        let zero = Instant::now();
        let at = |millis| zero + Duration::from_millis(millis);
        let mut waiting = VecDeque::new();
        for (millis, rows) in commits {
            waiting.push_back((at(millis), Amount { commits: 1, rows }));
        }
        let mut meter = HeadroomMeter::new(zero);
        meter.resume(at(10_000));
        let mut rows_done = 0;
        for millis in (10_010..=end_millis).step_by(10) {
            let budget = millis.saturating_sub(15_000) * rows_per_second / 1000;
            while let Some((committed_at, amount)) =
                waiting.pop_front_if(|(_, next)| rows_done + next.rows <= budget)
            {
                rows_done += amount.rows;
                meter.record_applied(committed_at, amount, at(millis));
            }
            meter.record_poll(
                waiting.front().map_or(at(millis), |next| next.0),
                at(millis),
            );
        }
        meter.headroom(waiting.into_iter())
    }

    /// These are 500 rows a second, for as long as any test lasts.
    fn steady() -> impl Iterator<Item = (u64, u64)> {
        (0..3000).map(|index| (10 * index, 5))
    }

    #[test]
    fn neither_the_workers_start_nor_the_time_after_the_backlog_counts() {
        let headroom = measure(steady(), 1700, 30_000).unwrap();
        assert!((headroom.factor - 3.4).abs() < 0.03, "{headroom:?}");
        assert!((headroom.written_commits_per_second - 100.0).abs() < 0.2);
        assert!(headroom.drained && !headroom.at_least);
    }

    #[test]
    fn a_burst_is_spread_over_the_whole_pause() {
        let burst = (0..1000).map(|index| (4000 + index / 10, 5));
        let factor = measure(burst, 1700, 30_000).unwrap().factor;
        assert!((factor - 3.4).abs() < 0.03, "{factor}");
    }

    #[test]
    fn a_drain_that_is_cut_short_counts_only_if_it_lasted() {
        let headroom = measure(steady(), 250, 20_000).unwrap();
        assert!(
            (headroom.factor - 0.5).abs() < 0.01 && !headroom.drained,
            "{headroom:?}"
        );
        assert_eq!(
            measure(steady(), 250, 16_000),
            Err(HeadroomUnmeasured::LoadEnded)
        );
        assert_eq!(
            measure(steady(), 250, 14_000),
            Err(HeadroomUnmeasured::LoadEnded)
        );
        assert_eq!(
            measure(steady(), 0, 30_000),
            Err(HeadroomUnmeasured::NothingApplied)
        );
    }

    #[test]
    fn a_backlog_that_goes_within_a_few_polls_gives_a_lower_bound() {
        let headroom = measure(steady(), 200_000, 30_000).unwrap();
        assert!(
            headroom.at_least && (200.0..=400.0).contains(&headroom.factor),
            "{headroom:?}"
        );
    }

    #[test]
    fn too_little_to_time_gives_no_figure() {
        assert_eq!(
            measure(steady().take(9), 1700, 30_000),
            Err(HeadroomUnmeasured::TooFewCommits)
        );
        let commits = [(0, 10_000)].into_iter().chain(steady().take(20));
        assert_eq!(
            measure(commits, 1700, 30_000),
            Err(HeadroomUnmeasured::OneTransaction)
        );
    }
}
