//! Narrows a table down to the few rows that are worth fetching.
//!
//! The low bits of a row's `id` are the number of its bucket. Each server sums the hashes in every
//! bucket. A bucket whose sums agree is done with, even if it was about to be written. The others
//! are split by more bits, or their rows are fetched.

use std::collections::BTreeMap;

use super::side::{Both, SIDES};
use crate::model::ServerRole;

/// This many rows, of both servers together, are fetched at once.
pub const BATCH_ROWS: u64 = 50_000;
/// One query sums no more buckets than two to this power.
const MOST_BITS_AT_ONCE: u32 = 16;
/// Rows that share this many bits are duplicates, which take the memory of one.
const MOST_BITS: u32 = 48;
/// A bucket has about this many rows. Fetching a row costs several times what a sum does.
const ROWS_PER_BUCKET: u64 = 32;

/// Some of the buckets that the lowest `bits` bits of `id` make.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Buckets {
    bits: u32,
    pub numbers: Vec<i64>,
    /// The rows that both servers together have in them, or are thought to have.
    pub rows: u64,
}

impl Buckets {
    pub fn everything(rows: u64) -> Buckets {
        Buckets {
            bits: 0,
            numbers: vec![0],
            rows,
        }
    }

    pub fn is_everything(&self) -> bool {
        self.bits == 0
    }

    pub fn mask(&self) -> i64 {
        (1 << self.bits) - 1
    }

    pub fn can_be_fetched(&self) -> bool {
        self.rows <= BATCH_ROWS || self.bits >= MOST_BITS
    }

    /// Returns empty sums for the smaller buckets within these.
    pub fn split(&self) -> Sums {
        let own = self.numbers.len().max(1) as u64;
        let wanted = (self.rows / ROWS_PER_BUCKET).min(1 << MOST_BITS_AT_ONCE);
        let more_bits = (wanted / own).max(2).ilog2();
        Sums {
            bits: MOST_BITS.min(self.bits + more_bits),
            by_number: BTreeMap::new(),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct Sum {
    rows: u64,
    hashes: u64,
}

/// What both servers have in some buckets.
#[derive(Debug)]
pub struct Sums {
    bits: u32,
    by_number: BTreeMap<i64, Both<Sum>>,
}

impl Sums {
    pub fn mask(&self) -> i64 {
        (1 << self.bits) - 1
    }

    pub fn add(&mut self, side: ServerRole, number: i64, rows: u64, hashes: i128) {
        let sum = &mut self.by_number.entry(number).or_default()[side];
        sum.rows = sum.rows.saturating_add(rows);
        sum.hashes = sum.hashes.wrapping_add(hashes as u64);
    }

    pub fn rows(&self) -> Both<u64> {
        let mut rows: Both<u64> = Both::default();
        for sums in self.by_number.values() {
            for side in SIDES {
                rows[side] = rows[side].saturating_add(sums[side].rows);
            }
        }
        rows
    }

    /// Returns the buckets whose sums differ, in sets to be dealt with one at a time.
    ///
    /// Where most rows were found equal, all the rest are one set, since one more scan will thin
    /// them out again. Otherwise each set is small enough to fetch, or is a single bucket.
    pub fn differing(&self) -> Vec<Buckets> {
        let rows_of = |sums: &Both<Sum>| sums.publisher.rows.saturating_add(sums.subscriber.rows);
        let mut all_rows: u64 = 0;
        let mut differing_rows: u64 = 0;
        for sums in self.by_number.values() {
            all_rows = all_rows.saturating_add(rows_of(sums));
            if sums.publisher != sums.subscriber {
                differing_rows = differing_rows.saturating_add(rows_of(sums));
            }
        }
        let is_thinned_out = differing_rows <= all_rows / 2;
        let most_rows = if is_thinned_out { u64::MAX } else { BATCH_ROWS };

        let mut sets: Vec<Buckets> = Vec::new();
        for (number, sums) in &self.by_number {
            if sums.publisher == sums.subscriber {
                continue;
            }
            let rows = rows_of(sums);
            match sets.last_mut() {
                Some(set) if set.rows.saturating_add(rows) <= most_rows => {
                    set.numbers.push(*number);
                    set.rows = set.rows.saturating_add(rows);
                }
                _ => sets.push(Buckets {
                    bits: self.bits,
                    numbers: vec![*number],
                    rows,
                }),
            }
        }
        sets
    }
}

#[cfg(test)]
mod tests {
    use xxhash_rust::xxh3::xxh3_64;

    use super::*;

    /// Narrows `rows` rows down, whose values on each side `value` gives. Returns the sets that
    /// are fetched, and the number of scans for sums.
    fn narrow(
        rows: u64,
        id: fn(u64) -> i64,
        value: fn(ServerRole, u64) -> u64,
    ) -> (Vec<Buckets>, u32) {
        let mut fetched = Vec::new();
        let mut scans = 0;
        let mut pending = vec![Buckets::everything(2 * rows)];
        while let Some(buckets) = pending.pop() {
            if buckets.can_be_fetched() {
                fetched.push(buckets);
                continue;
            }
            scans += 1;
            let mut sums = buckets.split();
            for row in 0..rows {
                let number = id(row) & buckets.mask();
                if buckets.numbers.binary_search(&number).is_ok() {
                    for side in SIDES {
                        sums.add(side, id(row) & sums.mask(), 1, value(side, row).into());
                    }
                }
            }
            assert!(sums.by_number.len() <= 1 << MOST_BITS_AT_ONCE);
            pending.extend(sums.differing());
        }
        (fetched, scans)
    }

    fn spread(row: u64) -> i64 {
        xxh3_64(&row.to_le_bytes()) as i64
    }

    #[test]
    fn equal_rows_take_one_scan_and_none_is_fetched() {
        assert_eq!(narrow(100_000, spread, |_, row| row), (Vec::new(), 1));
    }

    #[test]
    fn one_changed_row_leaves_one_bucket_to_fetch() {
        let value = |side, row| row + u64::from(side == ServerRole::Subscriber && row == 7);
        let (fetched, scans) = narrow(100_000, spread, value);
        assert_eq!((fetched.len(), scans), (1, 1));
        assert_eq!(fetched[0].numbers, [spread(7) & fetched[0].mask()]);
        assert!(fetched[0].rows < 4 * ROWS_PER_BUCKET);
    }

    #[test]
    fn where_every_row_differs_each_is_fetched_once_and_in_batches() {
        let (fetched, scans) = narrow(100_000, spread, |side, _| side as u64);
        assert_eq!(scans, 1);
        assert_eq!(fetched.iter().map(|set| set.rows).sum::<u64>(), 200_000);
        assert!(fetched.iter().all(|set| set.rows <= BATCH_ROWS));
    }

    #[test]
    fn more_duplicates_than_a_batch_are_not_split_for_ever() {
        let (fetched, scans) = narrow(BATCH_ROWS, |_| -1, |side, _| side as u64);
        assert_eq!((fetched.len(), fetched[0].rows), (1, 2 * BATCH_ROWS));
        assert!(scans <= 6, "{scans}");
    }
}
