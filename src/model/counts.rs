//! Counts that add up: across threads, over time and over loads.

use std::iter::Sum;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// What a change does to a table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Op {
    Insert,
    Update,
    Delete,
    Truncate,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RowCounts {
    pub inserts: u64,
    pub updates: u64,
    pub deletes: u64,
    /// A truncate counts once for each table that it empties.
    pub truncates: u64,
}

impl RowCounts {
    #[inline]
    pub fn count(&mut self, op: Op) {
        match op {
            Op::Insert => self.inserts += 1,
            Op::Update => self.updates += 1,
            Op::Delete => self.deletes += 1,
            Op::Truncate => self.truncates += 1,
        }
    }

    /// Returns the changes that concern a row, which a truncate does not.
    pub fn rows(&self) -> u64 {
        self.inserts
            .saturating_add(self.updates)
            .saturating_add(self.deletes)
    }

    pub fn by_op(&self) -> [(&'static str, u64); 4] {
        [
            ("insert", self.inserts),
            ("update", self.updates),
            ("delete", self.deletes),
            ("truncate", self.truncates),
        ]
    }
}

impl AddAssign for RowCounts {
    fn add_assign(&mut self, other: Self) {
        self.inserts += other.inserts;
        self.updates += other.updates;
        self.deletes += other.deletes;
        self.truncates += other.truncates;
    }
}

impl Sum for RowCounts {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut total = RowCounts::default();
        for part in parts {
            total += part;
        }
        total
    }
}

/// What the writers of a load did, in transactions unless the name says rows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct WriteCounts {
    pub committed: u64,
    /// These were rolled back on purpose.
    pub rolled_back: u64,
    /// These attempts left nothing behind, and were repeated.
    pub failed: u64,
    /// These may or may not have committed.
    pub unknown: u64,
    /// These were too late to send.
    pub skipped: u64,
    pub rows: u64,
    /// These committed, and the publication lets them through.
    pub published: u64,
    pub published_rows: u64,
    /// These began by emptying the tables, to keep them bounded.
    pub trims: u64,
    /// These were counted as committed earlier, and a crash may have undone them. When the counts
    /// are added to a total, they move from its `committed` to its `unknown`.
    pub doubted: u64,
    /// These were counted as published earlier, and a crash or a failover may have undone them.
    pub doubted_published: u64,
}

impl WriteCounts {
    /// Returns the transactions that were sent to their end.
    pub fn done(&self) -> u64 {
        self.committed + self.rolled_back + self.unknown
    }

    pub fn add(&mut self, other: &WriteCounts) {
        self.committed += other.committed;
        self.rolled_back += other.rolled_back;
        self.failed += other.failed;
        self.unknown += other.unknown;
        self.skipped += other.skipped;
        self.rows += other.rows;
        self.published += other.published;
        self.published_rows += other.published_rows;
        self.trims += other.trims;

        let doubted = other.doubted.min(self.committed);
        self.committed -= doubted;
        self.unknown += doubted;
        self.published = self.published.saturating_sub(other.doubted_published);
    }
}

/// How a transaction came and how it ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TransactionKind {
    pub aborted: bool,
    pub streamed: bool,
    pub prepared: bool,
}

impl TransactionKind {
    const COUNT: usize = 8;

    pub fn all() -> impl Iterator<Item = TransactionKind> {
        (0..Self::COUNT).map(|index| TransactionKind {
            aborted: index & 4 != 0,
            streamed: index & 2 != 0,
            prepared: index & 1 != 0,
        })
    }

    fn index(self) -> usize {
        4 * usize::from(self.aborted) + 2 * usize::from(self.streamed) + usize::from(self.prepared)
    }
}

/// What a reader received. A transaction without a change is not counted here.
#[derive(Debug, Clone, Copy, Default)]
pub struct StreamCounts {
    by_kind: [u64; TransactionKind::COUNT],
    /// The changes of committed transactions.
    pub rows: RowCounts,
    /// Rows that arrived and were then rolled back.
    pub aborted_rows: u64,
    /// The length of the pgoutput messages.
    pub bytes: u64,
    /// The length of the column values in committed transactions.
    pub value_bytes: u64,
}

impl StreamCounts {
    #[inline]
    pub fn count(&mut self, kind: TransactionKind) {
        self.by_kind[kind.index()] += 1;
    }

    /// Returns how many transactions are of a kind that meets `condition`.
    pub fn transactions(&self, condition: impl Fn(TransactionKind) -> bool) -> u64 {
        let kinds = TransactionKind::all().filter(|kind| condition(*kind));
        kinds.map(|kind| self.by_kind[kind.index()]).sum()
    }

    pub fn committed(&self) -> u64 {
        self.transactions(|kind| !kind.aborted)
    }

    pub fn add(&mut self, other: &StreamCounts) {
        for (total, part) in self.by_kind.iter_mut().zip(other.by_kind) {
            *total += part;
        }
        self.rows += other.rows;
        self.aborted_rows += other.aborted_rows;
        self.bytes += other.bytes;
        self.value_bytes += other.value_bytes;
    }
}

/// What happened to a reader's stream as a whole.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct SessionCounts {
    pub reconnects: u64,
    /// A gap is a stretch of WAL that was not read, because the slot was lost.
    pub gaps: u64,
    /// Transactions without a change.
    pub empty: u64,
    /// Transactions that had already arrived on an earlier connection.
    pub redelivered: u64,
    /// Commits without a lag sample, because their commit time is another server's.
    pub from_origin: u64,
    /// Aborts of transactions that were never streamed.
    pub stray_aborts: u64,
    /// The time in which the reader had nothing to read. Only then did it wait for the server.
    pub waited_seconds: f64,
    /// The time in which the reader was due to wake, but was not given a processor.
    #[serde(default)]
    pub starved_seconds: f64,
}

impl SessionCounts {
    pub fn add(&mut self, other: &SessionCounts) {
        self.reconnects += other.reconnects;
        self.gaps += other.gaps;
        self.empty += other.empty;
        self.redelivered += other.redelivered;
        self.from_origin += other.from_origin;
        self.stray_aborts += other.stray_aborts;
        self.waited_seconds += other.waited_seconds;
        self.starved_seconds += other.starved_seconds;
    }
}
