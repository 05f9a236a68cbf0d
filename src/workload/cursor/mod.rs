//! A cursor keeps one writer's place in its sequence of transactions, and works out what became of
//! them after a failure.

#[cfg(test)]
mod tests;

use super::Workload;
use super::stamp::Stamp;
use super::step::Effect;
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
}

/// A place between two of a writer's transactions. It has the numbers of the later one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Boundary {
    sequence: u64,
    nth: u64,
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
            Fate::Unknown => {
                counts.unknown += 1;
                ledger.doubt(next.nth..next.nth + arrivals);
                next.sequence += 1;
                next.nth += arrivals;
                // Nobody knows which of the writer's rows exist now, so it starts on new ones.
                next.keys = effect.keys;
                next.keys.abandon();
            }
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

        if survived.sequence < self.next.sequence {
            for sequence in survived.sequence..self.next.sequence {
                let stamp = Stamp {
                    sequence,
                    ..self.next
                };
                if !self.workload.script(stamp).aborts {
                    counts.doubted += 1;
                }
            }
            counts.doubted_published += self.next.nth.saturating_sub(survived.nth);
            let mut ledger = self.workload.ledger.of_writer(self.next.writer);
            ledger.doubt(survived.nth..self.next.nth);
            self.next.keys.abandon();
        }
        self.durable = Boundary::before(self.next);
        self.flushed = None;
    }
}
