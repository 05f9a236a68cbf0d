//! A transaction is a sequence of steps, which together have an effect.

use super::row_ids::key_of;
use super::stamp::{Keys, Stamp};
use super::tables::LoadTable;
use crate::model::Op;

/// This stands for the key of a row that its writer never deletes.
const NEVER_DELETED: u64 = u64::MAX;

/// An insert, an update or a delete that a writer is to make.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Change {
    pub op: Op,
    pub table: LoadTable,
    pub id: i64,
    /// Its place among the changes of its transaction that must arrive, from 1. In any other change
    /// this is 0.
    pub number: u64,
    /// Whether its savepoint or its transaction is going to be rolled back.
    pub rolled_back: bool,
    /// Whether the publication lets it through.
    pub published: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Change(Change),
    /// The writer empties the data tables and the unpublished one.
    Truncate,
    /// The writer alters a table. The number picks the kind of DDL.
    Ddl(LoadTable, u8),
    Savepoint,
    Release,
    RollBackSavepoint,
    /// The writer sends what it has, and waits for the shape's `hold`.
    Hold,
    /// Another connection puts [`LoadTable::Late`] into the publication, or takes it out.
    Publish(bool),
}

/// What the steps so far leave behind if the transaction commits.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Effect {
    pub rows: u64,
    pub published_rows: u64,
    /// The rows written to tables that only a truncate shrinks, whether rolled back or not.
    pub written_rows: u64,
    pub rolled_back_deletes: u64,
    /// The writer's rows afterwards.
    pub keys: Keys,
    /// Whether a published row carries the stamp. Only then does the transaction arrive.
    pub arrives: bool,
    /// The highest key among the writer's own rows that carry the stamp.
    highest_stamped_key: Option<u64>,
}

impl Effect {
    /// Returns the effect of no steps, for a writer that has these rows.
    pub(super) fn starting_with(keys: Keys) -> Self {
        Effect {
            keys,
            ..Effect::default()
        }
    }

    /// Counts a change. The script keeps `keys` up to date itself.
    #[inline]
    pub(super) fn count(&mut self, change: Change) {
        let writes_stamp = change.op != Op::Delete;
        let writes_own_row = writes_stamp && change.table != LoadTable::Hot;
        if writes_own_row {
            self.written_rows += 1;
        }
        if change.rolled_back {
            if change.op == Op::Delete {
                self.rolled_back_deletes += 1;
            }
            return;
        }

        self.rows += 1;
        if change.published {
            self.published_rows += 1;
            self.arrives |= writes_stamp;
        }
        if writes_own_row {
            let key = match change.table {
                LoadTable::Data(_) => key_of(change.id).unwrap_or(NEVER_DELETED),
                _ => NEVER_DELETED,
            };
            self.highest_stamped_key = self.highest_stamped_key.max(Some(key));
        }
    }

    /// Returns the stamp of the writer's next transaction, if the one with `stamp` commits.
    pub fn stamp_after(&self, stamp: Stamp) -> Stamp {
        Stamp {
            sequence: stamp.sequence + 1,
            nth: stamp.nth + u64::from(self.arrives),
            keys: self.keys,
            trims: false,
            ..stamp
        }
    }

    /// Returns whether a commit leaves its stamp in a row that no other writer touches. Such a row
    /// is the proof of that commit.
    pub fn leaves_witness(&self) -> bool {
        match self.highest_stamped_key {
            Some(key) => key >= self.keys.first,
            None => false,
        }
    }
}
