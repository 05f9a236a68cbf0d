//! Keeps track of what has come of one writer's transactions, in whatever order.
//!
//! A transaction goes by its [`Stamp::nth`](crate::workload::Stamp::nth). A delete has no stamp, but
//! a writer deletes its keys in order, so each transaction deletes one range of them. Keys are
//! numbered here as [`published_keys_below`](crate::workload::Workload::published_keys_below) does.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use rangemap::RangeSet;

use crate::workload::WriterLedger;

/// What any of a transaction's stamped rows tells of it.
pub struct Expected {
    pub due: Duration,
    /// This counts the deletes too.
    pub rows: u64,
    pub deletes: Range<u64>,
}

/// A transaction of which some rows have come.
struct Begun {
    due: Duration,
    /// This has a bit for each row number.
    seen: Vec<u64>,
    stamped_rows_left: u64,
    deletes: Range<u64>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Arrival {
    First,
    /// It came for the first time, and was the last that its transaction lacked.
    Last {
        nth: u64,
        due: Duration,
    },
    /// It had come before. The transaction of a delete may not be known.
    Repeated {
        nth: Option<u64>,
    },
    /// It belongs to what has been forgotten, so it may be either.
    Forgotten,
}

/// How many entries the collections of one writer may hold.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub begun: usize,
    pub ranges: usize,
}

pub struct WriterArrivals {
    bounds: Bounds,
    /// Nothing more is expected of these transactions.
    closed: RangeSet<u64>,
    begun: BTreeMap<u64, Begun>,
    deleted: RangeSet<u64>,
    /// For the first key of each range, this has the range's end and the transaction that deletes it.
    deleters: BTreeMap<u64, (u64, u64)>,
    /// The transactions below this one have been closed to make room, whole or not.
    floor: u64,
    /// How many of those were not whole.
    given_up: u64,
    /// It is no longer known which of the keys below this one have been deleted.
    key_floor: u64,
    has_come_below_floor: bool,
    has_come_below_key_floor: bool,
}

/// The transactions of one writer that have not come whole.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Shortfall {
    pub missing: Vec<Range<u64>>,
    /// These are missing too, but their numbers have been forgotten.
    pub forgotten: u64,
    /// These may have come after they were forgotten.
    pub unchecked: u64,
}

impl WriterArrivals {
    pub fn new(bounds: Bounds) -> WriterArrivals {
        WriterArrivals {
            bounds,
            closed: RangeSet::new(),
            begun: BTreeMap::new(),
            deleted: RangeSet::new(),
            deleters: BTreeMap::new(),
            floor: 0,
            given_up: 0,
            key_floor: 0,
            has_come_below_floor: false,
            has_come_below_key_floor: false,
        }
    }

    pub fn is_closed(&self, nth: u64) -> bool {
        self.closed.contains(&nth)
    }

    /// Whether the next row of this transaction needs a call of [`Self::begin`] before it.
    pub fn is_new(&self, nth: u64) -> bool {
        !self.begun.contains_key(&nth) && !self.is_closed(nth)
    }

    pub fn is_deleted(&self, key: u64) -> bool {
        self.deleted.contains(&key)
    }

    /// Begins to wait for a transaction. Without `awaits_deletes` it is whole without them.
    pub fn begin(&mut self, nth: u64, expected: Expected, awaits_deletes: bool) {
        let Expected {
            due,
            rows,
            mut deletes,
        } = expected;
        let stamped_rows_left = rows.saturating_sub(deletes.end - deletes.start);
        if !awaits_deletes {
            deletes.end = deletes.start;
        }
        if !deletes.is_empty() {
            self.deleters.insert(deletes.start, (deletes.end, nth));
        }
        let seen = vec![0; rows as usize / 64 + 1];
        self.begun.insert(
            nth,
            Begun {
                due,
                seen,
                stamped_rows_left,
                deletes,
            },
        );
    }

    pub fn take_stamped_row(&mut self, nth: u64, row: u64) -> Arrival {
        let Some(begun) = self.begun.get_mut(&nth) else {
            if nth < self.floor && self.given_up > 0 {
                self.has_come_below_floor = true;
                return Arrival::Forgotten;
            }
            return Arrival::Repeated { nth: Some(nth) };
        };
        let bit = 1 << (row % 64);
        match begun.seen.get_mut(row as usize / 64) {
            Some(word) if *word & bit == 0 => *word |= bit,
            _ => return Arrival::Repeated { nth: Some(nth) },
        }
        begun.stamped_rows_left = begun.stamped_rows_left.saturating_sub(1);
        self.close_if_whole(nth)
    }

    pub fn take_delete(&mut self, key: u64) -> Arrival {
        let mut nth = None;
        if let Some((_, &(end, deleter))) = self.deleters.range(..=key).next_back()
            && key < end
        {
            nth = Some(deleter);
        }
        if key < self.key_floor {
            self.has_come_below_key_floor = true;
            return Arrival::Forgotten;
        }
        if self.is_deleted(key) {
            return Arrival::Repeated { nth };
        }
        self.deleted.insert(key..key + 1);
        match nth {
            Some(nth) if nth < self.floor => {
                self.has_come_below_floor = true;
                Arrival::First
            }
            Some(nth) => self.close_if_whole(nth),
            None => {
                // Its transaction is either still to come, or one that was given up.
                let first_known = self.deleters.first_key_value().map(|(&key, _)| key);
                self.has_come_below_floor |= self.given_up > 0 && Some(key) < first_known;
                Arrival::First
            }
        }
    }

    fn close_if_whole(&mut self, nth: u64) -> Arrival {
        let Some(begun) = self.begun.get(&nth) else {
            return Arrival::First;
        };
        let deletes = &begun.deletes;
        if begun.stamped_rows_left > 0
            || (!deletes.is_empty() && self.deleted.gaps(deletes).next().is_some())
        {
            return Arrival::First;
        }
        let due = begun.due;
        self.close(nth);
        Arrival::Last { nth, due }
    }

    /// Expects nothing more of a transaction.
    pub fn close(&mut self, nth: u64) {
        self.begun.remove(&nth);
        self.closed.insert(nth..nth + 1);
    }

    pub fn is_over_bounds(&self) -> bool {
        let ranges = self.bounds.ranges;
        self.begun.len() > self.bounds.begun
            || self.closed.len() > ranges
            || self.deleted.len() > ranges
            || self.deleters.len() > 2 * (ranges + self.bounds.begun)
    }

    /// Forgets the older half of whatever has outgrown its bound.
    pub fn make_room(&mut self, ledger: &WriterLedger) {
        let Bounds { begun, ranges } = self.bounds;
        let mut floor = self.floor;
        if self.begun.len() > begun {
            floor = floor.max(self.begun.keys().nth(begun / 2).copied().unwrap_or(0));
        }
        if self.closed.len() > ranges {
            floor = floor.max(start_of_later_half(&self.closed));
        }
        if floor > self.floor {
            self.given_up += count(&self.awaited_below(floor, ledger));
            self.closed.insert(0..floor);
            self.begun = self.begun.split_off(&floor);
            self.floor = floor;
        }
        if self.deleted.len() > ranges {
            self.key_floor = start_of_later_half(&self.deleted);
            self.deleted.remove(0..self.key_floor);
        }
        if self.deleters.len() > 2 * (ranges + begun) {
            let recent = self.deleters.keys().nth_back(ranges).copied().unwrap_or(0);
            self.deleters
                .retain(|&key, (_, nth)| key >= recent || self.begun.contains_key(nth));
        }
    }

    /// Returns the transactions below `end` that must come and are not closed. One whose commit is
    /// in doubt must come once any of its rows has, unless a failover has undone it.
    fn awaited_below(&self, end: u64, ledger: &WriterLedger) -> Vec<Range<u64>> {
        let mut awaited = RangeSet::new();
        for gap in self.closed.gaps(&(0..end)) {
            awaited.extend(ledger.certain(gap));
        }
        for (&nth, _) in self.begun.range(..end) {
            if !ledger.undone.contains(&nth) {
                awaited.insert(nth..nth + 1);
            }
        }
        awaited.into_iter().collect()
    }

    /// Returns how many of the transactions below `end` have not come whole.
    pub fn count_awaited_below(&self, end: u64, ledger: &WriterLedger) -> u64 {
        let mut awaited = self.given_up;
        for gap in self.closed.gaps(&(0..end)) {
            awaited += count(&ledger.certain(gap));
        }
        awaited
    }

    /// Whether any transaction that the writer has committed is neither whole nor given up.
    pub fn awaits_any(&self, ledger: &WriterLedger) -> bool {
        let committed = 0..ledger.settled;
        let mut gaps = self.closed.gaps(&committed);
        self.begun.keys().any(|nth| !ledger.undone.contains(nth))
            || gaps.any(|gap| !ledger.certain(gap).is_empty())
    }

    /// Returns how many transactions that a failover has undone have come, whole or in part.
    pub fn count_undone(&self, ledger: &WriterLedger) -> u64 {
        let mut undone = 0;
        for range in self.closed.intersection(&ledger.undone) {
            // What lies below the floor is closed whether it has come or not.
            undone += range.end.saturating_sub(range.start.max(self.floor));
        }
        for nth in self.begun.keys() {
            undone += u64::from(ledger.undone.contains(nth));
        }
        undone
    }

    /// Call this at the end. What was given up is missing only if nothing of its time came later.
    pub fn shortfall(&self, ledger: &WriterLedger) -> Shortfall {
        let mut shortfall = Shortfall {
            missing: self.awaited_below(ledger.settled, ledger),
            ..Shortfall::default()
        };
        if self.has_come_below_floor || self.has_come_below_key_floor {
            shortfall.unchecked = self.given_up;
        } else {
            shortfall.forgotten = self.given_up;
        }
        if self.has_come_below_key_floor {
            shortfall.unchecked += count(&std::mem::take(&mut shortfall.missing));
        }
        shortfall
    }

    #[cfg(test)]
    pub fn entries(&self) -> usize {
        self.closed.len() + self.begun.len() + self.deleted.len() + self.deleters.len()
    }
}

fn count(ranges: &[Range<u64>]) -> u64 {
    ranges.iter().map(|range| range.end - range.start).sum()
}

pub fn start_of_later_half(set: &RangeSet<u64>) -> u64 {
    set.iter().nth(set.len() / 2).map_or(0, |range| range.start)
}
