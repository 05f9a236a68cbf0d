//! The ledger holds what the writers know of their transactions, and the verifier compares the
//! stream with it. Every number here is a [`Stamp::nth`](super::Stamp::nth).

use std::collections::VecDeque;
use std::ops::Range;

use parking_lot::{Mutex, MutexGuard};
use rangemap::RangeSet;

/// With more ranges than this, the two oldest are merged. Only a lost connection adds a range.
const MAX_UNKNOWN_RANGES: usize = 1024;

/// A writer remembers where it stood at this many of the last times that the tables were emptied.
const MAX_GENERATIONS: usize = 1024;

/// A place between two of a writer's transactions. It has the numbers of the later one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Boundary {
    pub sequence: u64,
    pub nth: u64,
}

/// From `start` on, a writer's transactions began on tables that had been emptied so many times.
#[derive(Debug, Clone, Copy)]
pub struct Generation {
    pub times_emptied: u64,
    pub start: Boundary,
}

/// The records of all writers of one load.
pub struct Ledger {
    writers: Vec<Mutex<WriterLedger>>,
}

/// The record of one writer, whose transactions commit one after the other.
#[derive(Debug, Default)]
pub struct WriterLedger {
    /// Nothing from this number on has been sent.
    pub sent: u64,
    /// Everything below this number has committed, unless it is in `unknown`.
    pub settled: u64,
    /// This one is a key: no delete has been sent for a key from here on.
    pub deleted_below: u64,
    /// These may or may not have committed. The ranges are sorted and do not touch.
    unknown: VecDeque<Range<u64>>,
    /// A failover has undone these, if they had committed. They are in `unknown` too.
    pub undone: RangeSet<u64>,
    /// The oldest comes first.
    pub generations: VecDeque<Generation>,
}

impl Ledger {
    pub fn new(writers: usize) -> Self {
        let first = Generation {
            times_emptied: 0,
            start: Boundary::default(),
        };
        let new_ledger = |_| {
            Mutex::new(WriterLedger {
                generations: [first].into(),
                ..WriterLedger::default()
            })
        };
        Ledger {
            writers: (0..writers).map(new_ledger).collect(),
        }
    }

    pub fn writers(&self) -> usize {
        self.writers.len()
    }

    /// Locks the record of one writer.
    pub fn of_writer(&self, writer: usize) -> MutexGuard<'_, WriterLedger> {
        self.writers[writer].lock()
    }
}

impl WriterLedger {
    /// Declares that these transactions may or may not arrive. A writer must do so before it sends
    /// a later one.
    pub fn doubt(&mut self, mut range: Range<u64>) {
        while let Some(touching) = self.unknown.pop_back_if(|last| last.end >= range.start) {
            range.start = range.start.min(touching.start);
            range.end = range.end.max(touching.end);
        }
        self.unknown.push_back(range);

        if self.unknown.len() > MAX_UNKNOWN_RANGES {
            self.unknown[1].start = self.unknown[0].start;
            self.unknown.pop_front();
        }
    }

    /// Declares that the new primary lacks these transactions.
    pub fn undo(&mut self, range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        self.doubt(range.clone());
        self.undone.insert(range);
        if self.undone.len() > MAX_UNKNOWN_RANGES
            && let Some(oldest) = self.undone.first().cloned()
        {
            self.undone.remove(oldest);
        }
    }

    pub fn begin_generation(&mut self, generation: Generation) {
        if self.generations.len() == MAX_GENERATIONS {
            self.generations.pop_front();
        }
        self.generations.push_back(generation);
    }

    /// Returns the parts of `range` that are not in doubt.
    pub fn certain(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let mut parts = Vec::new();
        let mut start = range.start;
        for unknown in &self.unknown {
            let end = unknown.start.min(range.end);
            if start < end {
                parts.push(start..end);
            }
            start = start.max(unknown.end);
        }
        if start < range.end {
            parts.push(start..range.end);
        }
        parts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubt_excuses_exactly_its_ranges() {
        let mut ledger = WriterLedger::default();
        for range in [2..4, 8..9, 6..10, 20..30] {
            ledger.doubt(range);
        }
        assert_eq!(ledger.certain(0..12), [0..2, 4..6, 10..12]);
        assert_eq!(ledger.certain(7..10), []);
        assert_eq!(ledger.certain(15..35), [15..20, 30..35]);
    }

    #[test]
    fn too_many_doubts_excuse_what_lies_between_the_oldest() {
        let mut ledger = WriterLedger::default();
        for index in 0..=MAX_UNKNOWN_RANGES as u64 {
            ledger.doubt(2 * index + 1..2 * index + 2);
        }
        assert_eq!(ledger.unknown.len(), MAX_UNKNOWN_RANGES);
        assert_eq!(ledger.certain(0..6), [0..1, 4..5]);
    }
}
