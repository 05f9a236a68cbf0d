//! Findings count transactions, and a pipeline's come row by row. This file remembers which of a
//! writer's transactions have been counted.

use std::collections::BTreeMap;
use std::ops::Range;

use rangemap::RangeSet;

use super::arrivals::start_of_later_half;
use crate::model::FindingKind;

/// With more ranges than this in a set, its older half is forgotten.
const MAX_RANGES: usize = 1024;

#[derive(Default)]
pub struct Counted {
    transactions: BTreeMap<FindingKind, RangeSet<u64>>,
    /// These keys' deletes came again while their transaction was not known.
    repeated_deletes: RangeSet<u64>,
}

impl Counted {
    pub fn has(&self, kind: FindingKind, transaction: u64) -> bool {
        self.transactions
            .get(&kind)
            .is_some_and(|set| set.contains(&transaction))
    }

    /// Marks a transaction, and returns whether it has yet to be counted.
    pub fn mark(&mut self, kind: FindingKind, transaction: u64) -> bool {
        if self.has(kind, transaction) {
            return false;
        }
        insert_bounded(self.transactions.entry(kind).or_default(), transaction);
        true
    }

    pub fn keep_repeated_delete(&mut self, key: u64) {
        insert_bounded(&mut self.repeated_deletes, key);
    }

    /// Returns whether any of these deletes has come again, and forgets that.
    pub fn take_repeated_deletes(&mut self, keys: Range<u64>) -> bool {
        if keys.is_empty() || !self.repeated_deletes.overlaps(&keys) {
            return false;
        }
        self.repeated_deletes.remove(keys);
        true
    }

    /// Whether a delete has come again, and no transaction has been counted that it could belong to.
    pub fn has_uncounted_repeat(&self) -> bool {
        !self.repeated_deletes.is_empty()
            && !self.transactions.contains_key(&FindingKind::Duplicate)
    }
}

fn insert_bounded(set: &mut RangeSet<u64>, number: u64) {
    set.insert(number..number + 1);
    if set.len() > MAX_RANGES {
        set.remove(0..start_of_later_half(set));
    }
}
