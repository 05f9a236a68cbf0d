//! A writer knows each of its rows by a key, which counts from 0. This file turns a key into a
//! table and an `id` and back, and says which ids pass the row filter.
//!
//! Ids come in blocks. The first has those of hot rows and probe rows, and then each writer of the
//! run has one, so that an id alone says whose row it is. With up to 9,000 writers every id is below
//! 2^53, which a consumer that reads numbers as JavaScript does needs.

use super::Workload;
use super::tables::LoadTable;
use crate::plan::Method;

/// The lower half of a block is for rows, and the upper half for markers. Either starts over when
/// it is used up, by when the tables have been emptied many times.
const IDS_PER_BLOCK: i64 = 1_000_000_000_000;
const HALF_BLOCK: i64 = IDS_PER_BLOCK / 2;
/// A row filter passes the ids that leave the lowest remainders when divided by this.
pub const FILTER_MODULUS: i64 = 100;

/// Returns the key of the row with this id, or `None` if the row is a marker.
#[inline]
pub fn key_of(id: i64) -> Option<u64> {
    let key = id.rem_euclid(IDS_PER_BLOCK);
    if key >= HALF_BLOCK {
        return None;
    }
    Some(key as u64)
}

/// Returns the id of the marker with this number, which passes every row filter.
fn marker_id(block: i64, number: u64) -> i64 {
    block * IDS_PER_BLOCK + HALF_BLOCK + number as i64 * FILTER_MODULUS % HALF_BLOCK
}

/// Returns the id of the probe rows of one round.
pub fn probe_id(round: u64) -> i64 {
    marker_id(0, round)
}

/// One of a writer's own rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct OwnRow {
    pub writer: usize,
    pub key: u64,
}

impl Workload {
    fn block_of(&self, writer: usize) -> i64 {
        (1 + self.first_writer + writer) as i64
    }

    /// Returns the id of a transaction's marker row.
    pub(super) fn marker_id(&self, writer: usize, sequence: u64) -> i64 {
        marker_id(self.block_of(writer), sequence)
    }

    /// Returns the table and the id of a writer's row.
    pub(super) fn locate_row(&self, writer: usize, key: u64) -> (LoadTable, i64) {
        let key = key % HALF_BLOCK as u64;
        let tables = self.shape.tables.0;
        // One COPY fills one table, so it needs consecutive keys to share their table.
        let consecutive_keys = match self.shape.method {
            Method::Copy => (self.shape.rows.most() / tables).max(1),
            Method::Insert => 1,
        };
        let table = LoadTable::Data((key / consecutive_keys % tables) as u32);
        (table, self.block_of(writer) * IDS_PER_BLOCK + key as i64)
    }

    /// Returns whose row has this id, unless it is a marker, a hot row or another load's.
    pub fn own_row(&self, id: i64) -> Option<OwnRow> {
        let writer = usize::try_from(id.div_euclid(IDS_PER_BLOCK) - self.block_of(0)).ok()?;
        if writer >= self.ledger.writers() {
            return None;
        }
        Some(OwnRow {
            writer,
            key: key_of(id)?,
        })
    }

    /// Returns the published table in which a writer of this load puts the row with this id.
    pub fn table_of(&self, id: i64) -> LoadTable {
        match self.own_row(id) {
            Some(row) => self.locate_row(row.writer, row.key).0,
            None if id < IDS_PER_BLOCK => LoadTable::Hot,
            None => LoadTable::Data(0),
        }
    }

    /// Returns the lowest remainder that the row filter holds back. It is at least 1, so that
    /// markers pass.
    pub(super) fn filter_bound(&self) -> Option<i64> {
        let share = self.shape.row_filter?;
        let bound = (share.0 * FILTER_MODULUS as f64).round() as i64;
        Some(bound.max(1))
    }

    pub fn passes_filter(&self, id: i64) -> bool {
        match self.filter_bound() {
            Some(bound) => id % FILTER_MODULUS < bound,
            None => true,
        }
    }

    /// Returns how many of the keys below this one pass the row filter. That numbers the published
    /// keys without gaps.
    pub fn published_keys_below(&self, key: u64) -> u64 {
        let Some(bound) = self.filter_bound() else {
            return key;
        };
        let (modulus, bound) = (FILTER_MODULUS as u64, bound as u64);
        key / modulus * bound + bound.min(key % modulus)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::MAX_WRITERS_WITH_PIPELINE;

    #[test]
    fn the_ids_of_the_last_writer_stay_below_two_to_the_53_however_long_it_writes() {
        let mut workload = Workload::for_test("tables = 3", 1000, 1);
        workload.first_writer = MAX_WRITERS_WITH_PIPELINE - 1000;
        for number in [0, 499_999_999_999, 500_000_000_000, 1 << 52] {
            let (table, id) = workload.locate_row(999, number);
            let marker = workload.marker_id(999, number);
            assert!(id < marker && marker < 1 << 53);
            assert_eq!(workload.own_row(id).unwrap().writer, 999);
            assert_eq!(workload.table_of(id), table);
            assert_eq!(workload.own_row(marker), None);
        }
    }

    #[test]
    fn no_id_is_a_row_of_two_loads() {
        let first = Workload::for_test("", 2, 1);
        let mut second = Workload::for_test("", 2, 1);
        second.first_writer = 2;
        assert_eq!(second.own_row(first.locate_row(1, 7).1), None);
        assert_eq!(first.own_row(second.locate_row(0, 7).1), None);
        for id in [i64::MIN, 7, probe_id(1), i64::MAX] {
            assert_eq!(first.own_row(id), None);
        }
    }
}
