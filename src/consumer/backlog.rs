//! The commits that our first reader has seen and another consumer has yet to deal with.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use crate::Lsn;
use crate::measure::{Amount, Delivery, SeenCommit};
use crate::model::{Stage, Traffic, Work};

const MAX_ENTRIES: usize = 1 << 16;
/// The oldest entries are not merged, so that a transaction that is stuck can be named.
const UNMERGED_ENTRIES: usize = 1024;

pub type SharedBacklog = Arc<Mutex<Backlog>>;
/// A pipeline finishes commits in any order, so it keeps its own backlog. It empties this into that
/// many times a second.
pub type SharedCommits = Arc<Mutex<Vec<SeenCommit>>>;

/// One commit or, in a long backlog, several neighbours of one load.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Unapplied {
    /// This is the last commit's.
    pub end_lsn: Lsn,
    /// This is the first commit's, so that merging can only overstate a lag. It is by our own
    /// clock, which is never set.
    pub committed_at: Instant,
    pub load: Option<usize>,
    pub in_warmup: bool,
    pub commits: u64,
    pub work: Work,
}

impl Unapplied {
    pub fn amount(&self) -> Amount {
        Amount {
            commits: self.commits,
            rows: self.work.rows,
        }
    }

    /// Records a sample of `stage` for each of these commits, which were dealt with at `done_at`.
    pub fn record_lag(&self, stage: Stage, done_at: Instant, tally: &mut Delivery) {
        let samples = &mut tally.of_load_mut(self.load).samples;
        for _ in 0..self.commits {
            samples.record(stage, done_at - self.committed_at, self.in_warmup);
        }
    }
}

#[derive(Default)]
pub struct Backlog {
    /// These are in commit order.
    entries: VecDeque<Unapplied>,
    traffic: Traffic,
}

impl Backlog {
    pub fn push(&mut self, commit: Unapplied) {
        self.traffic.arrive(&commit.work);
        self.entries.push_back(commit);
        if self.entries.len() >= MAX_ENTRIES {
            self.merge();
        }
    }

    /// Merges commits up to equal shares, so that none stands for more than about 1/10,000 of all.
    fn merge(&mut self) {
        let commits: u64 = self.entries.iter().map(|entry| entry.commits).sum();
        let share = (4 * commits).div_ceil(MAX_ENTRIES as u64);
        // Only commits of the same load, on the same side of the warm-up, can share an entry.
        let mut open: HashMap<(Option<usize>, bool), Unapplied> = HashMap::new();
        let mut merged = Vec::new();
        for mut entry in self.entries.drain(UNMERGED_ENTRIES..) {
            let key = (entry.load, entry.in_warmup);
            if let Some(mut earlier) = open.remove(&key) {
                if earlier.commits + entry.commits <= share {
                    entry.committed_at = earlier.committed_at;
                    entry.commits += earlier.commits;
                    earlier.work.add(&entry.work);
                    entry.work = earlier.work;
                } else {
                    merged.push(earlier);
                }
            }
            open.insert(key, entry);
        }
        merged.extend(open.into_values());
        merged.sort_by_key(|entry| entry.end_lsn);
        self.entries.extend(merged);
    }

    pub fn pop_applied(&mut self, applied: Lsn) -> Option<Unapplied> {
        let entry = self
            .entries
            .pop_front_if(|entry| entry.end_lsn <= applied)?;
        self.traffic.finish(&entry.work);
        Some(entry)
    }

    /// Forgets the commits beyond `fork`, which a new timeline does not have.
    pub fn cut_back_to(&mut self, fork: Lsn) {
        while let Some(entry) = self.entries.pop_back_if(|entry| entry.end_lsn > fork) {
            self.traffic.finish(&entry.work);
        }
    }

    /// Returns the entries that end at `position` or after it.
    pub fn from(&self, position: Lsn) -> impl Iterator<Item = &Unapplied> {
        let first = self
            .entries
            .partition_point(|entry| entry.end_lsn < position);
        self.entries.range(first..)
    }

    /// Returns what has come and gone since the last call.
    pub fn take_traffic(&mut self) -> Traffic {
        std::mem::take(&mut self.traffic)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn front(&self) -> Option<&Unapplied> {
        self.entries.front()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_long_backlog_stays_bounded_and_keeps_every_commit() {
        let start = Instant::now();
        let mut backlog = Backlog::default();
        for i in 0..300_000 {
            backlog.push(Unapplied {
                end_lsn: Lsn(i),
                committed_at: start + Duration::from_secs(i),
                load: Some(i as usize % 3),
                in_warmup: false,
                commits: 1,
                work: Work::default(),
            });
        }
        let entries: Vec<Unapplied> =
            std::iter::from_fn(|| backlog.pop_applied(Lsn(u64::MAX))).collect();
        assert!(entries.len() < MAX_ENTRIES && entries.is_sorted_by_key(|entry| entry.end_lsn));
        assert_eq!(
            entries
                .iter()
                .filter(|entry| entry.load == Some(1))
                .map(|entry| entry.commits)
                .sum::<u64>(),
            100_000
        );
        assert!(
            entries
                .iter()
                .all(|entry| entry.end_lsn.0 - (entry.committed_at - start).as_secs() < 100)
        );
    }
}
