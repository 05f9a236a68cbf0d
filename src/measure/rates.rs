//! What the writers of a load have done, and the rates that follow from it.

use std::time::Duration;

use crate::model::{Loss, Samples, WriteCounts};
use crate::plan::Load;

/// Sending the last transaction no later than this after the end does not lengthen the load.
const ON_TIME_SECONDS: f64 = 0.1;

/// When a transaction was last due, sent and finished, by the run's clock.
#[derive(Debug, Clone, Copy, Default)]
pub struct LatestTimes {
    pub due: Duration,
    pub sent: Duration,
    pub done: Duration,
}

impl LatestTimes {
    pub fn advance_to(&mut self, other: LatestTimes) {
        self.due = self.due.max(other.due);
        self.sent = self.sent.max(other.sent);
        self.done = self.done.max(other.done);
    }
}

/// What the writers of one load have done in some stretch of time.
#[derive(Debug, Clone, Default)]
pub struct WriteTally {
    pub counts: WriteCounts,
    pub latest: LatestTimes,
    pub samples: Samples,
    /// Whether another session has kept them from emptying or altering their tables for a while.
    pub waited_for_tables: bool,
    /// These go to the failovers' events, and are not added up here.
    pub losses: Vec<Loss>,
}

impl WriteTally {
    pub fn add(&mut self, other: &WriteTally) {
        self.counts.add(&other.counts);
        self.latest.advance_to(other.latest);
        self.samples.add(&other.samples);
        self.waited_for_tables |= other.waited_for_tables;
    }
}

/// Transactions a second, over the load's own time. A load at the maximum rate has only the last.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Rates {
    /// The rate requested.
    pub target: Option<f64>,
    /// The rate scheduled. It differs from the target by chance, or by part of a transaction.
    pub offered: Option<f64>,
    /// The rate achieved.
    pub achieved: Option<f64>,
}

impl Rates {
    /// Computes the rates of a load whose schedule has run until `end`, or through its `quota`.
    pub fn of(load: &Load, tally: &WriteTally, mut end: f64, quota: Option<u64>) -> Rates {
        let start = load.start.seconds();
        let per_second = |count: f64, until: f64| {
            if until > start {
                Some(count / (until - start))
            } else {
                None
            }
        };
        let done = tally.counts.done() as f64;
        let Some(profile) = load.rate.profile() else {
            let achieved = per_second(done, tally.latest.done.as_secs_f64());
            return Rates {
                achieved,
                ..Rates::default()
            };
        };
        let offered = done + tally.counts.skipped as f64;
        if quota.is_some_and(|quota| tally.counts.done() >= quota) {
            // The schedule has run until the next transaction would have been due.
            end = tally.latest.due.as_secs_f64();
            let next_due = start + profile.time_of(offered);
            if next_due.is_finite() {
                end = end.max(next_due);
            }
        }
        let last_sent = tally.latest.sent.as_secs_f64();
        let sending_end = if last_sent > end + ON_TIME_SECONDS {
            last_sent
        } else {
            end
        };
        Rates {
            target: per_second(profile.count_by(end - start), end),
            offered: per_second(offered, end),
            achieved: per_second(done, sending_end),
        }
    }

    /// Whether the load fell short of what was due by more than the share `tolerance`.
    pub fn is_missed(&self, tolerance: f64) -> bool {
        match (self.achieved, self.offered) {
            (Some(achieved), Some(offered)) => achieved < offered * (1.0 - tolerance),
            _ => false,
        }
    }
}

/// Returns the transactions that `load` asks for between two times, unless its rate is `max`.
pub fn requested_between(load: &Load, from: f64, to: f64) -> Option<f64> {
    let profile = load.rate.profile()?;
    let count_by = |seconds: f64| profile.count_by((seconds - load.start.seconds()).max(0.0));
    Some(count_by(to) - count_by(from))
}
