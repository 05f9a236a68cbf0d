//! A script produces the steps of one transaction one at a time, so its size costs no memory.
//!
//! Users repeat a run by its seed. So the random numbers here must be drawn in the same order in
//! every release.

#[cfg(test)]
mod tests;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::stamp::{Keys, Stamp};
use super::step::{Change, Effect, Step};
use super::tables::LoadTable;
use super::{Workload, mix};
use crate::model::Op;
use crate::model::units::Share;

/// If deletes keep up with inserts, few rows are left to update. Some updates then become inserts,
/// ever more rarely, until the writer has this many rows.
const ROWS_TO_UPDATE: u64 = 1000;

/// A savepoint that has been made, and neither released nor rolled back.
struct OpenSavepoint {
    rolls_back: bool,
    /// The writer's rows when it was made.
    keys: Keys,
}

/// The transactions of `publication_race` take these three turns, again and again.
#[derive(Clone, Copy, PartialEq, Eq)]
enum RaceTurn {
    /// The table is outside the publication throughout.
    Before,
    /// The table joins the publication after the transaction has written to it.
    During,
    /// The table is in the publication, so the transaction must arrive.
    After,
}

impl RaceTurn {
    fn of(stamp: Stamp) -> Self {
        match stamp.sequence % 3 {
            0 => RaceTurn::Before,
            1 => RaceTurn::During,
            _ => RaceTurn::After,
        }
    }
}

/// What must be known of a transaction before its first row is sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Outlook {
    /// How many of its changes must arrive.
    pub rows: u64,
    /// It deletes no key from this one on.
    pub first_key: u64,
}

/// One transaction, as an iterator over its steps.
pub struct Script<'w> {
    /// Whether it ends in a rollback.
    pub aborts: bool,
    pub prepares: bool,
    pub truncates: bool,
    /// The effect of the steps that have been taken so far.
    pub effect: Effect,
    workload: &'w Workload,
    stamp: Stamp,
    rng: Xoshiro256PlusPlus,
    /// How many changes it makes, not counting a marker.
    rows: u64,
    rows_done: u64,
    /// The DDL that is still to come follows this many changes.
    ddl_at: Option<u64>,
    /// The steps before the first change, in reverse order.
    opening: Vec<Step>,
    /// The steps after the last change, in reverse order.
    closing: Vec<Step>,
    savepoints: Vec<OpenSavepoint>,
    rows_until_savepoint_step: u64,
    /// Whether the next savepoint step makes a savepoint, rather than ending one.
    going_deeper: bool,
}

impl Workload {
    /// Returns the transaction that `stamp` stands for. Its writer must be one of this load's.
    pub fn script(&self, stamp: Stamp) -> Script<'_> {
        debug_assert!(stamp.writer < self.ledger.writers());
        let shape = &self.shape;
        let seed = mix(self.writer_seed(stamp.writer), stamp.sequence);
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);

        // A trim must commit, or a load that always aborts would fill its tables without bound.
        let aborts = draw(&mut rng, shape.aborted) && !stamp.trims;
        let prepares = draw(&mut rng, shape.prepared);
        let truncates = draw(&mut rng, shape.truncate) || stamp.trims;
        let alters = draw(&mut rng, shape.ddl);
        let rows = rng.random_range(shape.rows.fewest()..=shape.rows.most());
        let mut ddl_at = None;
        if alters {
            ddl_at = Some(rng.random_range(0..rows));
        }

        let mut keys = stamp.keys;
        let mut opening = Vec::new();
        let mut closing = Vec::new();
        if truncates {
            opening.push(Step::Truncate);
            keys.abandon();
        }
        // A prepared transaction is held between its two phases instead.
        if !shape.hold.0.is_zero() && !prepares {
            closing.push(Step::Hold);
        }
        if shape.publication_race {
            let turn = RaceTurn::of(stamp);
            opening.push(Step::Publish(turn == RaceTurn::After));
            if turn == RaceTurn::During {
                closing.push(Step::Publish(true));
            }
        }

        Script {
            aborts,
            prepares,
            truncates,
            effect: Effect::starting_with(keys),
            workload: self,
            stamp,
            rng,
            rows,
            rows_done: 0,
            ddl_at,
            opening,
            closing,
            savepoints: Vec::new(),
            rows_until_savepoint_step: 0,
            going_deeper: true,
        }
    }
}

/// Returns true in `share` of all calls. A share of zero draws no random number.
fn draw(rng: &mut Xoshiro256PlusPlus, share: Share) -> bool {
    share.is_above_zero() && rng.random_bool(share.0)
}

impl Script<'_> {
    /// Returns whether it takes locks that would deadlock with the load's other writers. Call this
    /// before the first step.
    pub fn needs_tables_alone(&self) -> bool {
        self.truncates || self.ddl_at.is_some()
    }

    /// Returns whether it is a single insert and its commit. Call this before the first step.
    pub fn is_one_insert(&self) -> bool {
        let shape = &self.workload.shape;
        let has_other_steps = self.aborts
            || self.prepares
            || self.needs_tables_alone()
            || !self.closing.is_empty()
            || shape.savepoint_rows.is_some();
        self.rows == 1 && !shape.changes_rows() && !has_other_steps
    }

    /// Returns how many of its changes must arrive, and the writer's first key after it. Call this
    /// before the first step.
    pub fn outlook(mut self) -> Outlook {
        let shape = &self.workload.shape;
        let publishes_every_row = shape.only_inserts()
            && !shape.savepoint_rollback.is_above_zero()
            && !shape.unpublished.is_above_zero()
            && shape.row_filter.is_none();
        // The largest transactions are of this kind, and would take seconds to go through.
        if publishes_every_row {
            return Outlook {
                rows: self.rows,
                first_key: self.effect.keys.first,
            };
        }
        let effect = self.finish();
        Outlook {
            rows: effect.published_rows,
            first_key: effect.keys.first,
        }
    }

    /// Goes through the remaining steps, and returns the effect of the whole transaction.
    pub fn finish(&mut self) -> Effect {
        while self.next().is_some() {}
        self.effect
    }

    /// Makes or ends a savepoint, if it is time to. Savepoints nest to the shape's depth and unwind
    /// again, with rows at each level on the way down and on the way up.
    fn savepoint_step(&mut self) -> Option<Step> {
        let shape = &self.workload.shape;
        let savepoint_rows = shape.savepoint_rows?.0;
        // For an aborted transaction with subtransactions, PostgreSQL 18 can send every consumer of
        // the database the abort of a stream that it never began, which crashes real subscribers.
        // `ReorderBufferTruncateTXN` in reorderbuffer.c marks the subtransactions as streamed.
        if self.aborts {
            return None;
        }
        if self.rows_until_savepoint_step > 0 {
            self.rows_until_savepoint_step -= 1;
            return None;
        }

        let depth = shape.savepoint_depth.0;
        let levels_visited = 2 * depth - 1;
        self.rows_until_savepoint_step = (savepoint_rows / levels_visited).max(1);
        if self.going_deeper {
            self.savepoints.push(OpenSavepoint {
                rolls_back: draw(&mut self.rng, shape.savepoint_rollback),
                keys: self.effect.keys,
            });
            self.going_deeper = (self.savepoints.len() as u64) < depth;
            return Some(Step::Savepoint);
        }
        debug_assert!(!self.savepoints.is_empty());
        if self.savepoints.len() == 1 {
            // The outermost savepoint ends here, and the next one follows at once.
            self.going_deeper = true;
            self.rows_until_savepoint_step = 0;
        }
        self.close_savepoint()
    }

    /// Ends the innermost savepoint, if there is one.
    fn close_savepoint(&mut self) -> Option<Step> {
        let savepoint = self.savepoints.pop()?;
        if !savepoint.rolls_back {
            return Some(Step::Release);
        }
        self.effect.keys = savepoint.keys;
        Some(Step::RollBackSavepoint)
    }

    fn ddl_step(&mut self) -> Step {
        let tables = self.workload.shape.tables.0 as u32;
        let table = LoadTable::Data(self.rng.random_range(0..tables));
        Step::Ddl(table, self.rng.random())
    }

    /// Chooses the next change.
    fn row_step(&mut self) -> Step {
        let shape = &self.workload.shape;
        if shape.publication_race {
            return self.change(Op::Insert, LoadTable::Late, self.stamp.sequence as i64);
        }
        if draw(&mut self.rng, shape.unpublished) {
            return self.change(Op::Insert, LoadTable::Unpublished, self.rows_done as i64);
        }
        if !shape.changes_rows() {
            return self.insert_own_row();
        }

        let pick = self.rng.random::<f64>() * shape.mix.total();
        if pick < shape.mix.update.0 {
            if shape.hot_keys.0 > 0 {
                self.update_hot_row()
            } else {
                self.update_own_row()
            }
        } else if pick < shape.mix.update.0 + shape.mix.delete.0 && self.effect.keys.live() > 0 {
            self.delete_oldest_row()
        } else {
            self.insert_own_row()
        }
    }

    fn insert_own_row(&mut self) -> Step {
        let key = self.effect.keys.next;
        self.effect.keys.next += 1;
        self.change_own_row(Op::Insert, key)
    }

    /// Updates one of the writer's rows. If it has too few, this may insert one instead.
    fn update_own_row(&mut self) -> Step {
        let mix = &self.workload.shape.mix;
        let keys = self.effect.keys;
        let rows_are_scarce = mix.insert.0 <= mix.delete.0 && keys.live() < ROWS_TO_UPDATE;
        let mut choices = keys.live();
        if rows_are_scarce || choices == 0 {
            choices += 1;
        }
        let key = keys.first + self.rng.random_range(0..choices);
        if key == keys.next {
            return self.insert_own_row();
        }
        self.change_own_row(Op::Update, key)
    }

    /// Updates a shared row. The ids ascend through a transaction, so writers cannot deadlock.
    fn update_hot_row(&mut self) -> Step {
        let hot_keys = self.workload.shape.hot_keys.0;
        let offset = self.rng.random_range(0..hot_keys);
        let id = (self.rows_done * hot_keys + offset) / self.rows;
        debug_assert!(id < hot_keys);
        self.change(Op::Update, LoadTable::Hot, id as i64)
    }

    fn delete_oldest_row(&mut self) -> Step {
        let key = self.effect.keys.first;
        self.effect.keys.first += 1;
        self.change_own_row(Op::Delete, key)
    }

    fn change_own_row(&mut self, op: Op, key: u64) -> Step {
        let (table, id) = self.workload.locate_row(self.stamp.writer, key);
        self.change(op, table, id)
    }

    /// Makes the step for a change, and adds it to the effect.
    fn change(&mut self, op: Op, table: LoadTable, id: i64) -> Step {
        let rolled_back =
            self.aborts || self.savepoints.iter().any(|savepoint| savepoint.rolls_back);
        let published = match table {
            LoadTable::Data(_) | LoadTable::Hot => self.workload.passes_filter(id),
            LoadTable::Unpublished => false,
            LoadTable::Late => RaceTurn::of(self.stamp) == RaceTurn::After,
        };
        let mut number = 0;
        if published && !rolled_back {
            number = self.effect.published_rows + 1;
        }
        let change = Change {
            op,
            table,
            id,
            number,
            rolled_back,
            published,
        };
        self.effect.count(change);
        Step::Change(change)
    }

    /// Returns the next of the steps that follow the last change.
    fn closing_step(&mut self) -> Option<Step> {
        if let Some(step) = self.closing.pop() {
            return Some(step);
        }
        if let Some(step) = self.close_savepoint() {
            return Some(step);
        }
        if !self.needs_marker() {
            return None;
        }
        let id = self
            .workload
            .marker_id(self.stamp.writer, self.stamp.sequence);
        let marker = self.change(Op::Insert, LoadTable::Data(0), id);
        debug_assert!(self.effect.arrives, "a marker passes every row filter");
        Some(marker)
    }

    /// A marker is a row that only carries the stamp. A transaction needs one if the stream would
    /// show nothing of it but deletes and truncates, or if all its changes were rolled back.
    fn needs_marker(&self) -> bool {
        if self.aborts {
            return false;
        }
        if self.workload.always_leaves_witness && !self.effect.leaves_witness() {
            return true;
        }
        if self.effect.arrives {
            return false;
        }
        self.effect.published_rows > 0 || self.truncates || self.effect.rows == 0
    }
}

impl Iterator for Script<'_> {
    type Item = Step;

    fn next(&mut self) -> Option<Step> {
        if let Some(step) = self.opening.pop() {
            return Some(step);
        }
        if self.rows_done == self.rows {
            return self.closing_step();
        }
        if self.ddl_at == Some(self.rows_done) {
            self.ddl_at = None;
            return Some(self.ddl_step());
        }
        if let Some(step) = self.savepoint_step() {
            return Some(step);
        }
        let step = self.row_step();
        self.rows_done += 1;
        Some(step)
    }
}
