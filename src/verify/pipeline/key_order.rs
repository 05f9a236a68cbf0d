//! Checks that the updates of each row come in the order in which they were made. Only the first
//! coming of each counts, since a pipeline that repeats goes back in time.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;

use crate::Lsn;
use crate::model::Op;
use crate::workload::RowStamp;

/// At least this many of the latest rows and commits are remembered.
const GENERATION: usize = 100_000;

/// A map that forgets its oldest entries.
struct Recent<K, V> {
    newer: HashMap<K, V>,
    older: HashMap<K, V>,
}

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Recent {
            newer: HashMap::new(),
            older: HashMap::new(),
        }
    }
}

impl<K: Hash + Eq, V: Copy> Recent<K, V> {
    fn get(&self, key: &K) -> Option<V> {
        self.newer.get(key).or_else(|| self.older.get(key)).copied()
    }

    fn insert(&mut self, key: K, value: V) {
        if self.newer.len() == GENERATION {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        self.newer.insert(key, value);
    }
}

/// The order of the rows that only one writer changes, which their stamps give.
#[derive(Default)]
pub struct OwnRowOrder {
    /// For an id, this has the transaction and the row number of the latest update that has come.
    latest: Recent<i64, (u64, u64)>,
}

impl OwnRowOrder {
    /// Takes an insert or an update, and returns whether a later update came before it.
    pub fn is_late(&mut self, id: i64, stamp: &RowStamp) -> bool {
        let place = (stamp.transaction.nth, stamp.row);
        if self.latest.get(&id) > Some(place) {
            return true;
        }
        if stamp.op == Op::Update {
            self.latest.insert(id, place);
        }
        false
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HotUpdate {
    pub id: i64,
    pub stamp: RowStamp,
}

/// The order of hot rows. Writers take turns at one by its row lock, so its updates are in the
/// order of their commits, which only our reader knows.
#[derive(Default)]
pub struct HotRowOrder {
    /// This has the end of each commit, by its load, writer and number.
    commits: Recent<(usize, usize, u64), Lsn>,
    /// By load and writer, this is the last transaction that our reader has seen.
    last_commits: HashMap<(usize, usize), u64>,
    /// These came before our reader saw the first one's commit.
    waiting: VecDeque<HotUpdate>,
    /// By load and id, this has the commit and the row number of the latest update that has come.
    latest: Recent<(usize, i64), (Lsn, u64)>,
    /// How many updates have gone unchecked, because their commit's place was not known.
    pub unchecked: u64,
}

impl HotRowOrder {
    pub fn take_commit(&mut self, load: usize, writer: usize, nth: u64, end_lsn: Lsn) {
        self.commits.insert((load, writer, nth), end_lsn);
        self.last_commits.insert((load, writer), nth);
    }

    pub fn take_update(&mut self, update: HotUpdate) {
        self.waiting.push_back(update);
    }

    /// Returns the next update that came after a later one of its row, as far as that is known yet.
    pub fn next_late(&mut self) -> Option<HotUpdate> {
        loop {
            let update = *self.waiting.front()?;
            let HotUpdate { id, stamp } = update;
            let (load, writer, nth) = (stamp.load, stamp.transaction.writer, stamp.transaction.nth);
            let commit = self.commits.get(&(load, writer, nth));
            let reader_is_behind = self.last_commits.get(&(load, writer)) < Some(&nth);
            if commit.is_none() && reader_is_behind && self.waiting.len() < GENERATION {
                return None;
            }
            self.waiting.pop_front();
            let Some(commit) = commit else {
                self.unchecked += 1;
                continue;
            };
            if self.latest.get(&(load, id)) > Some((commit, stamp.row)) {
                return Some(update);
            }
            self.latest.insert((load, id), (commit, stamp.row));
        }
    }
}
