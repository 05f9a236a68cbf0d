//! A cursor keeps one writer's place in its sequence of transactions, and works out what became of
//! them after a failure.

#[cfg(test)]
mod failover_tests;
#[cfg(test)]
mod tests;

use super::Workload;
use super::ledger::{Boundary, Generation};
use super::stamp::Stamp;
use super::step::Effect;
use super::survivors::Survivors;
use crate::model::WriteCounts;

/// How a transaction ended, as far as its writer can tell.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Committed,
    /// It was rolled back, as its script said.
    RolledBack,
    /// It left nothing behind, and its sequence number is used again.
    Failed,
    /// It may or may not have committed.
    Unknown,
    /// It may have committed on a former primary, and the new one lacks it.
    Undone,
}

impl Boundary {
    fn before(stamp: Stamp) -> Self {
        Boundary {
            sequence: stamp.sequence,
            nth: stamp.nth,
        }
    }
}

pub struct WriterCursor<'w> {
    workload: &'w Workload,
    /// The stamp of the next transaction, without its due time.
    pub next: Stamp,
    /// No crash can change the outcome of a transaction before this.
    durable: Boundary,
    /// This becomes `durable` once we know that the server did not crash before the tables were
    /// last emptied.
    flushed: Option<Boundary>,
    /// What became of the transactions before this was settled at the last failover.
    replicated: Boundary,
    /// How often the tables had been emptied when its last transaction began.
    times_emptied: u64,
}

impl<'w> WriterCursor<'w> {
    pub fn new(workload: &'w Workload, writer: usize) -> Self {
        WriterCursor {
            workload,
            next: Stamp {
                writer,
                ..Stamp::default()
            },
            durable: Boundary::default(),
            flushed: None,
            replicated: Boundary::default(),
            times_emptied: 0,
        }
    }

    /// Tells the verifier that a transaction may arrive, and returns how many of its changes must.
    /// Call this before its first byte is sent.
    pub fn announce(&self, stamp: Stamp) -> u64 {
        debug_assert_eq!(stamp.writer, self.next.writer);
        let outlook = self.workload.script(stamp).outlook();
        let mut ledger = self.workload.ledger.of_writer(stamp.writer);
        ledger.sent = stamp.nth + 1;
        ledger.deleted_below = ledger.deleted_below.max(outlook.first_key);
        outlook.rows
    }

    /// Call this before each transaction, with how often the tables have been emptied by then.
    pub fn notice_times_emptied(&mut self, times_emptied: u64) {
        if self.times_emptied != times_emptied {
            self.times_emptied = times_emptied;
            let start = Boundary::before(self.next);
            self.workload
                .ledger
                .of_writer(self.next.writer)
                .begin_generation(Generation {
                    times_emptied,
                    start,
                });
        }
    }

    /// Notes that the tables were emptied. A commit that removes a table's files is always flushed,
    /// and all earlier commits with it: see `RecordTransactionCommit` in PostgreSQL's xact.c.
    pub fn tables_emptied(&mut self) {
        self.next.keys.abandon();
        self.flushed = Some(Boundary::before(self.next));
    }

    /// Notes that the session that made the earlier commits still answers, which means that no
    /// crash has undone them.
    pub fn session_lives(&mut self) {
        if let Some(flushed) = self.flushed.take() {
            self.durable = flushed;
        }
    }

    /// Counts the outcome of the next transaction, and moves past it unless it failed.
    pub fn conclude(&mut self, fate: Fate, effect: &Effect, counts: &mut WriteCounts) {
        let next = &mut self.next;
        let mut ledger = self.workload.ledger.of_writer(next.writer);
        let arrivals = u64::from(effect.arrives);
        let nth = next.nth;
        match fate {
            Fate::Committed => {
                counts.committed += 1;
                counts.rows += effect.rows;
                counts.published += arrivals;
                counts.published_rows += effect.published_rows;
                next.sequence += 1;
                next.nth += arrivals;
                next.keys = effect.keys;
            }
            Fate::RolledBack => {
                counts.rolled_back += 1;
                next.sequence += 1;
            }
            Fate::Failed => counts.failed += 1,
            // A consumer may hold one that was undone, so it is never sent again.
            Fate::Unknown | Fate::Undone => {
                counts.unknown += 1;
                ledger.doubt(next.nth..next.nth + arrivals);
                next.sequence += 1;
                next.nth += arrivals;
                // Nobody knows which of the writer's rows exist now, so it starts on new ones.
                next.keys = effect.keys;
                next.keys.abandon();
            }
        }
        if fate == Fate::Undone {
            ledger.undo(nth..next.nth);
            self.replicated = Boundary::before(*next);
        }
        ledger.settled = next.nth;
    }

    /// Returns the fate of the next transaction, whose commit went unanswered. `newest` is the
    /// writer's newest stamp in the tables. An xid could not tell, because a server hands the same
    /// ones out again after a crash.
    pub fn judge(&self, effect: &Effect, newest: Option<Stamp>) -> Fate {
        if let Some(newest) = newest
            && newest.sequence >= self.next.sequence
        {
            return Fate::Committed;
        }
        if effect.leaves_witness() {
            Fate::Failed
        } else {
            Fate::Unknown
        }
    }

    /// Puts the commits after `newest`, the writer's newest stamp in the tables, in doubt. A crash
    /// can undo [asynchronous commits], but only the last ones.
    ///
    /// [asynchronous commits]: https://www.postgresql.org/docs/current/wal-async-commit.html
    pub fn doubt_after(&mut self, newest: Option<Stamp>, counts: &mut WriteCounts) {
        let mut survived = self.durable;
        if let Some(newest) = newest {
            let effect = self.workload.script(newest).finish();
            survived = survived.max(Boundary::before(effect.stamp_after(newest)));
        }

        counts.doubted += self.give_up_from(survived, counts);
    }

    /// Settles the commits so far, of which a new primary has the `survivors`. Returns how many are
    /// known to be lost. Any others that it may lack are put in doubt.
    pub fn fail_over(&mut self, survivors: &Survivors, counts: &mut WriteCounts) -> u64 {
        let survived = survivors.end.max(self.replicated);
        let commits = self.give_up_from(survived, counts);
        self.replicated = Boundary::before(self.next);
        if !survivors.is_exact {
            counts.doubted += commits;
            return 0;
        }
        let mut ledger = self.workload.ledger.of_writer(self.next.writer);
        ledger.undo(survived.nth..self.next.nth);
        commits
    }

    /// No longer expects the commits from `start` on to arrive, and returns how many they are.
    fn give_up_from(&mut self, start: Boundary, counts: &mut WriteCounts) -> u64 {
        self.durable = Boundary::before(self.next);
        self.flushed = None;
        if start.sequence >= self.next.sequence {
            return 0;
        }
        let mut commits = 0;
        for sequence in start.sequence..self.next.sequence {
            let stamp = Stamp {
                sequence,
                ..self.next
            };
            commits += u64::from(!self.workload.script(stamp).aborts);
        }
        counts.doubted_published += self.next.nth.saturating_sub(start.nth);
        let mut ledger = self.workload.ledger.of_writer(self.next.writer);
        ledger.doubt(start.nth..self.next.nth);
        self.next.keys.abandon();
        commits
    }
}
