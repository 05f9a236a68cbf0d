//! Decides when each commit that our reader has seen became visible on the subscriber.
//!
//! The apply worker passes over the changes of a table that is not ready
//! (`should_apply_changes_for_rel` in worker.c). So its position alone does not make them visible.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use super::tables::Tables;
use crate::Lsn;
use crate::consumer::backlog::{Backlog, Unapplied};
use crate::measure::{Delivery, Positions};
use crate::model::Stage;

/// This many tables are remembered as skipped.
const MAX_SKIPPED_TABLES: usize = 1000;
const EVERYTHING: Lsn = Lsn(u64::MAX);

#[derive(Default)]
pub struct Visibility {
    /// When the subscriber was seen to have applied up to where. Our reader may get there later.
    history: Positions,
    /// Nobody saw when the commits up to here became visible.
    applied_before: Option<Lsn>,
    /// The commits that the worker has passed, and that wait for a table.
    held: Backlog,
    /// The tables whose changes the worker has passed over for good, unless they are copied anew.
    pub skipped_tables: BTreeSet<Arc<str>>,
    /// A rehearsal has held up the commits that were made before this, so they count as a warm-up.
    pub measured_from: Option<Instant>,
}

impl Visibility {
    pub fn record_position(&mut self, applied: Lsn, now: Instant) {
        self.applied_before.get_or_insert(applied);
        self.history.push(now, applied);
    }

    /// Forgets what lies beyond `fork`, which a new timeline does not have.
    pub fn cut_back_to(&mut self, fork: Lsn) {
        self.history.cut_back_to(fork);
        self.applied_before = self.applied_before.min(Some(fork));
        self.held.cut_back_to(fork);
    }

    /// Takes a commit that the worker has passed.
    pub fn add(&mut self, commit: Unapplied, tables: &Tables, now: Instant, tally: &mut Delivery) {
        if Some(commit.end_lsn) <= self.applied_before {
            return;
        }
        if !tables.are_ready_for(&commit.work) {
            self.held.push(commit);
            return;
        }
        let visible_at = self.history.reached(commit.end_lsn).unwrap_or(now);
        record_lag(commit, self.measured_from, visible_at, tally);
    }

    /// Goes through the held commits. `tables` must have been read after the last was added.
    pub fn release(&mut self, tables: &Tables, now: Instant, tally: &mut Delivery) {
        self.skipped_tables.retain(|name| !tables.was_copied(name));
        let mut held = std::mem::take(&mut self.held);
        while let Some(commit) = held.pop_applied(EVERYTHING) {
            let mut was_skipped = false;
            for (name, _) in &commit.work.tables {
                if tables.is_absent(name) && self.skipped_tables.len() < MAX_SKIPPED_TABLES {
                    self.skipped_tables.insert(name.clone());
                }
                was_skipped |= self.skipped_tables.contains(name);
            }
            if was_skipped || !tables.are_ready_for(&commit.work) {
                self.held.push(commit);
            } else {
                record_lag(commit, self.measured_from, now, tally);
            }
        }
    }

    pub fn oldest_held(&self) -> Option<&Unapplied> {
        self.held.front()
    }

    /// Records the age that each remaining commit up to `end` has reached, and counts them.
    pub fn give_up(
        &mut self,
        unapplied: &mut Backlog,
        end: Lsn,
        now: Instant,
        tally: &mut Delivery,
    ) -> u64 {
        let mut commits = 0;
        for backlog in [&mut self.held, unapplied] {
            while let Some(commit) = backlog.pop_applied(end) {
                commits += commit.commits;
                record_lag(commit, self.measured_from, now, tally);
            }
        }
        commits
    }
}

fn record_lag(
    mut commit: Unapplied,
    measured_from: Option<Instant>,
    visible_at: Instant,
    tally: &mut Delivery,
) {
    commit.in_warmup |= measured_from.is_some_and(|from| commit.committed_at < from);
    commit.record_lag(Stage::Subscriber, visible_at, tally);
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::model::TableState::{Copying, Ready};
    use crate::model::{RowCounts, Work};

    fn commit(end: u64, table: &str, committed_at: Instant) -> Unapplied {
        let mut work = Work::default();
        work.add_table(&table.into(), RowCounts::default());
        Unapplied {
            end_lsn: Lsn(end),
            committed_at,
            load: None,
            in_warmup: false,
            commits: 1,
            work,
        }
    }

    fn worst_seconds(tally: &mut Delivery) -> Option<f64> {
        let latency = std::mem::take(tally).total_latency(Stage::Subscriber)?;
        Some(latency.max().round())
    }

    #[test]
    fn each_commit_is_timed_when_its_own_table_is_ready() {
        let zero = Instant::now();
        let at = |seconds| zero + Duration::from_secs(seconds);
        let (mut visibility, mut tally) = (Visibility::default(), Delivery::default());
        visibility.record_position(Lsn(10), zero);
        visibility.record_position(Lsn(50), at(1));
        let tables = Tables::for_test(&[("a", Ready), ("b", Copying), ("c", Copying)], true);
        visibility.add(commit(10, "a", zero), &tables, at(2), &mut tally);
        assert_eq!(worst_seconds(&mut tally), None);
        for (end, table) in [(20, "b"), (30, "c"), (40, "a")] {
            visibility.add(commit(end, table, zero), &tables, at(2), &mut tally);
        }
        assert_eq!(worst_seconds(&mut tally), Some(1.0));

        let tables = Tables::for_test(&[("b", Copying), ("c", Ready)], true);
        visibility.release(&tables, at(5), &mut tally);
        assert_eq!(worst_seconds(&mut tally), Some(5.0));
        let left = visibility.give_up(&mut Backlog::default(), Lsn(50), at(9), &mut tally);
        assert_eq!((left, worst_seconds(&mut tally)), (1, Some(9.0)));
    }

    #[test]
    fn only_a_copy_makes_up_for_the_changes_of_an_absent_table() {
        let now = Instant::now();
        for is_copied in [true, false] {
            let (mut visibility, mut tally) = (Visibility::default(), Delivery::default());
            visibility.record_position(Lsn(1), now);
            let without = Tables::for_test(&[], true);
            visibility.add(commit(20, "new", now), &without, now, &mut tally);
            visibility.release(&without, now, &mut tally);
            let refreshed = Tables::for_test(&[("new", Ready)], is_copied);
            visibility.release(&refreshed, now, &mut tally);
            assert_eq!(visibility.skipped_tables.is_empty(), is_copied);
            assert_eq!(worst_seconds(&mut tally).is_some(), is_copied);
        }
    }
}
