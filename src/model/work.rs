//! What a commit gives a consumer to do, as our reader saw it.

use std::collections::HashMap;
use std::sync::Arc;

use super::counts::RowCounts;
use crate::Lsn;

/// The work names this many tables. Beyond that it keeps those with the most rows.
const MAX_TABLES: usize = 8;
/// A transaction is large from this size on.
const LARGE_BYTES: u64 = 1 << 20;
/// [`Traffic`] counts the changes of this many tables.
const MAX_COUNTED_TABLES: usize = 1000;

/// The work of one commit, or of several that have been added up.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Work {
    /// These two are the first commit's.
    pub xid: u32,
    pub commit_lsn: Lsn,
    /// Whether our reader got any of it before its commit.
    pub streamed: bool,
    pub rows: u64,
    /// The length of its pgoutput messages.
    pub bytes: u64,
    /// These are named `schema.table`, without quotes, and are in the order of their first change.
    pub tables: Vec<(Arc<str>, RowCounts)>,
    /// Whether it also changes tables that are not named.
    pub has_more_tables: bool,
}

impl Work {
    pub fn add_table(&mut self, name: &Arc<str>, counts: RowCounts) {
        self.rows += counts.rows();
        self.name_table(name, counts);
    }

    pub fn changes_of(&self, table: &str) -> Option<RowCounts> {
        let (_, counts) = self.tables.iter().find(|(name, _)| **name == *table)?;
        Some(*counts)
    }

    pub fn add(&mut self, later: &Work) {
        self.streamed |= later.streamed;
        self.rows += later.rows;
        self.bytes += later.bytes;
        self.has_more_tables |= later.has_more_tables;
        for (name, counts) in &later.tables {
            self.name_table(name, *counts);
        }
    }

    fn name_table(&mut self, name: &Arc<str>, counts: RowCounts) {
        if let Some((_, known)) = self.tables.iter_mut().find(|(known, _)| known == name) {
            *known += counts;
            return;
        }
        if self.tables.len() == MAX_TABLES {
            self.has_more_tables = true;
            let rows_at = |index: &usize| self.tables[*index].1.rows();
            let smallest = (0..MAX_TABLES).min_by_key(rows_at).unwrap_or_default();
            if rows_at(&smallest) >= counts.rows() {
                return;
            }
            self.tables.remove(smallest);
        }
        // A backlog holds tens of thousands of these, so none may have room to spare.
        self.tables.reserve_exact(1);
        self.tables.push((name.clone(), counts));
    }
}

/// The work that has entered and left a consumer's backlog in some stretch of time.
#[derive(Debug, Clone, Default)]
pub struct Traffic {
    pub arrived_bytes: u64,
    /// These two are of the large transactions that arrived.
    pub large_bytes: u64,
    pub largest: Option<Work>,
    pub done: HashMap<Arc<str>, RowCounts>,
}

impl Traffic {
    pub fn arrive(&mut self, work: &Work) {
        self.arrived_bytes += work.bytes;
        if work.bytes >= LARGE_BYTES {
            self.large_bytes += work.bytes;
            self.keep_if_largest(work);
        }
    }

    pub fn finish(&mut self, work: &Work) {
        for (name, counts) in &work.tables {
            self.count_done(name, *counts);
        }
    }

    pub fn add(&mut self, later: &Traffic) {
        self.arrived_bytes += later.arrived_bytes;
        self.large_bytes += later.large_bytes;
        if let Some(work) = &later.largest {
            self.keep_if_largest(work);
        }
        for (name, counts) in &later.done {
            self.count_done(name, *counts);
        }
    }

    fn keep_if_largest(&mut self, work: &Work) {
        if self
            .largest
            .as_ref()
            .is_none_or(|known| known.bytes < work.bytes)
        {
            self.largest = Some(work.clone());
        }
    }

    fn count_done(&mut self, name: &Arc<str>, counts: RowCounts) {
        if let Some(known) = self.done.get_mut(name) {
            *known += counts;
        } else if self.done.len() < MAX_COUNTED_TABLES {
            self.done.insert(name.clone(), counts);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commit_over_many_tables_counts_every_row_and_names_the_largest_tables() {
        let mut work = Work::default();
        for number in 0..100 {
            let inserts = if number == 50 { 1000 } else { 1 };
            let counts = RowCounts {
                inserts,
                ..RowCounts::default()
            };
            work.add_table(&format!("t{number}").into(), counts);
        }
        assert_eq!((work.rows, work.has_more_tables), (1099, true));
        assert_eq!(work.tables.len(), MAX_TABLES);
        assert_eq!(&*work.tables[MAX_TABLES - 1].0, "t50");
    }
}
