//! Checks a pipeline's events one by one. They come without their transactions, possibly more than
//! once, and in order only within a key. docs/pipelines.md explains the rules.
//!
//! Memory grows with the number of writers, and never with what the pipeline drops or delays.

mod arrivals;
mod counted;
mod event;
mod identify;
mod key_order;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use arrivals::{Arrival, Bounds, Expected, WriterArrivals};
use counted::Counted;
pub use event::{Columns, RowEvent, Value};
use identify::{Catalog, Identified};
use key_order::{HotRowOrder, HotUpdate, OwnRowOrder};

use super::missing_finding;
use crate::Lsn;
use crate::model::units::counted;
use crate::model::{Finding, FindingKind, Guarantee, TransactionId};
use crate::workload::{LoadTable, OwnRow, RowStamp, Workload};

/// All writers together may have this many transactions that have come in part, and as many gaps
/// between whole ones.
const MAX_OPEN: usize = 1 << 17;
/// However many writers there are, each may have this many.
const MIN_OPEN_PER_WRITER: usize = 256;
/// A transaction's record of its rows takes as much room as the rest of its entry at this size.
const ROWS_PER_ENTRY: u64 = 1024;
const MIN_BEGUN: usize = 16;

/// What the verifier has concluded since its caller last took this.
#[derive(Debug, Default)]
pub struct Conclusions {
    pub findings: Vec<Finding>,
    /// These have come whole. Each was due this long after the start of the load.
    pub whole: Vec<(TransactionId, Duration)>,
    /// These have a damaged row, and are no longer waited for.
    pub damaged: Vec<TransactionId>,
    pub rows: u64,
    pub repeated_rows: u64,
    pub repeated_transactions: u64,
    /// These are ours, and damaged or of a transaction that is no longer followed.
    pub unplaced_rows: u64,
    pub foreign_rows: u64,
    /// Whether a transaction that empties the tables has begun to come.
    pub has_truncated: bool,
}

struct WriterRecord {
    arrivals: WriterArrivals,
    counted: Counted,
}

pub struct PipelineVerifier {
    pub conclusions: Conclusions,
    /// This is unset for a format that has no event for a delete.
    pub awaits_deletes: bool,
    workloads: Vec<Arc<Workload>>,
    guarantee: Guarantee,
    catalog: Catalog,
    /// The first index is the load, and the second is the writer.
    writers: Vec<Vec<WriterRecord>>,
    own_row_order: OwnRowOrder,
    hot_row_order: HotRowOrder,
}

impl PipelineVerifier {
    pub fn new(workloads: &[Arc<Workload>], guarantee: Guarantee) -> PipelineVerifier {
        let all_writers: usize = workloads
            .iter()
            .map(|workload| workload.ledger.writers())
            .sum();
        let share = (MAX_OPEN / all_writers).max(MIN_OPEN_PER_WRITER);
        let mut writers = Vec::new();
        for workload in workloads {
            let entries_each = 1 + (workload.shape.rows.most() / ROWS_PER_ENTRY) as usize;
            let bounds = Bounds {
                begun: (share / entries_each).max(MIN_BEGUN),
                ranges: share,
            };
            let new_writer = |_| WriterRecord {
                arrivals: WriterArrivals::new(bounds),
                counted: Counted::default(),
            };
            writers.push((0..workload.ledger.writers()).map(new_writer).collect());
        }
        PipelineVerifier {
            conclusions: Conclusions::default(),
            awaits_deletes: true,
            workloads: workloads.to_vec(),
            guarantee,
            catalog: Catalog::new(workloads),
            writers,
            own_row_order: OwnRowOrder::default(),
            hot_row_order: HotRowOrder::default(),
        }
    }

    /// Whether the run has a table of this name, which lacks the schema.
    pub fn has_table(&self, name: &str) -> bool {
        self.catalog.has_table(name)
    }

    pub fn take_event(&mut self, event: &RowEvent<'_>) {
        match self.catalog.identify(event) {
            Identified::Foreign => self.conclusions.foreign_rows += 1,
            Identified::Stamped { stamp, id } => self.take_stamped_row(stamp, id),
            Identified::Delete { load, row, id } => self.take_delete(load, row, id),
            Identified::Damaged { load, stamp, text } => self.take_damaged_row(load, stamp, text),
        }
    }

    /// Takes a commit that our reader has seen, in the order of the commits.
    pub fn take_commit(&mut self, transaction: TransactionId, end_lsn: Lsn) {
        let TransactionId { load, writer, nth } = transaction;
        if self.workloads[load].shape.hot_keys.0 > 0 {
            self.hot_row_order.take_commit(load, writer, nth, end_lsn);
            self.report_late_hot_updates();
        }
    }

    fn take_stamped_row(&mut self, stamp: RowStamp, id: i64) {
        let transaction = transaction_of(&stamp);
        let TransactionId { load, writer, nth } = transaction;
        let sent = self.workloads[load].ledger.of_writer(writer).sent;
        if stamp.rolled_back || nth >= sent {
            // A transaction that rolls back shares its `nth` with the next one.
            if self.writers[load][writer]
                .counted
                .mark(FindingKind::Phantom, stamp.transaction.sequence)
            {
                let flaw = if stamp.rolled_back {
                    "had been rolled back"
                } else {
                    "was sent by no writer"
                };
                self.report(
                    FindingKind::Phantom,
                    transaction,
                    &format!("the row with id {id} {flaw}"),
                );
            }
            return;
        }
        if self.writers[load][writer]
            .counted
            .has(FindingKind::Corrupt, nth)
        {
            return;
        }
        if self.writers[load][writer].arrivals.is_new(nth) {
            self.begin(&stamp);
        }
        let arrival = self.writers[load][writer]
            .arrivals
            .take_stamped_row(nth, stamp.row);
        if matches!(arrival, Arrival::First | Arrival::Last { .. }) {
            self.check_order(stamp, id);
        }
        self.count_arrival(load, writer, arrival, id);
    }

    fn begin(&mut self, stamp: &RowStamp) {
        let transaction = transaction_of(stamp);
        let workload = &self.workloads[stamp.load];
        let script = workload.script(stamp.transaction);
        self.conclusions.has_truncated |= script.truncates;
        // This is the first key after a truncate, if the transaction begins with one.
        let first_key = workload.published_keys_below(script.effect.keys.first);
        let mut deletes = first_key..first_key;
        if workload.shape.mix.delete.0 > 0.0 {
            deletes.end = workload.published_keys_below(script.outlook().first_key);
        }
        let writer = &mut self.writers[stamp.load][transaction.writer];
        let has_repeated_delete = writer.counted.take_repeated_deletes(deletes.clone());
        let expected = Expected {
            due: workload.due_of(stamp.transaction),
            rows: stamp.rows,
            deletes,
        };
        writer
            .arrivals
            .begin(transaction.nth, expected, self.awaits_deletes);
        if has_repeated_delete {
            self.count_repeated_transaction(transaction, "one of its deletes");
        }
    }

    fn check_order(&mut self, stamp: RowStamp, id: i64) {
        let workload = &self.workloads[stamp.load];
        if !workload.shape.changes_rows() {
            return;
        }
        if let Some(row) = workload.own_row(id) {
            let arrivals = &self.writers[stamp.load][row.writer].arrivals;
            if arrivals.is_deleted(workload.published_keys_below(row.key)) {
                self.report_late(&stamp, id, "its delete");
            } else if self.own_row_order.is_late(id, &stamp) {
                self.report_late(&stamp, id, "a later update");
            }
        } else if workload.table_of(id) == LoadTable::Hot {
            self.hot_row_order.take_update(HotUpdate { id, stamp });
            self.report_late_hot_updates();
        }
    }

    fn report_late_hot_updates(&mut self) {
        while let Some(HotUpdate { id, stamp }) = self.hot_row_order.next_late() {
            self.report_late(&stamp, id, "a later update");
        }
    }

    fn report_late(&mut self, stamp: &RowStamp, id: i64, overtaker: &str) {
        let transaction = transaction_of(stamp);
        if self.mark(FindingKind::Reordered, transaction) {
            let text = format!("its change to the row with id {id} came after {overtaker}");
            self.report(FindingKind::Reordered, transaction, &text);
        }
    }

    fn take_delete(&mut self, load: usize, row: OwnRow, id: i64) {
        let key = self.workloads[load].published_keys_below(row.key);
        let writer = &mut self.writers[load][row.writer];
        let arrival = writer.arrivals.take_delete(key);
        if arrival == (Arrival::Repeated { nth: None }) {
            writer.counted.keep_repeated_delete(key);
        }
        self.count_arrival(load, row.writer, arrival, id);
    }

    /// We believe a damaged row's stamp just enough not to report its transaction as missing too.
    fn take_damaged_row(&mut self, load: Option<usize>, stamp: Option<RowStamp>, text: String) {
        let kind = FindingKind::Corrupt;
        self.conclusions.unplaced_rows += 1;
        if let Some(stamp) = stamp {
            let transaction = transaction_of(&stamp);
            let TransactionId { load, writer, nth } = transaction;
            if nth < self.workloads[load].ledger.of_writer(writer).sent {
                if self.mark(kind, transaction) {
                    self.report(kind, transaction, &text);
                    self.writers[load][writer].arrivals.close(nth);
                    self.conclusions.damaged.push(transaction);
                    self.keep_within_bounds(load, writer);
                }
                return;
            }
        }
        self.conclusions.findings.push(Finding {
            kind,
            load,
            transactions: 1,
            text,
        });
    }

    fn count_arrival(&mut self, load: usize, writer: usize, arrival: Arrival, id: i64) {
        match arrival {
            Arrival::First => self.conclusions.rows += 1,
            Arrival::Last { nth, due } => {
                self.conclusions.rows += 1;
                self.conclusions
                    .whole
                    .push((TransactionId { load, writer, nth }, due));
            }
            Arrival::Repeated { nth } => {
                self.conclusions.repeated_rows += 1;
                if let Some(nth) = nth {
                    let transaction = TransactionId { load, writer, nth };
                    self.count_repeated_transaction(
                        transaction,
                        format_args!("its change to the row with id {id}"),
                    );
                }
            }
            Arrival::Forgotten => self.conclusions.unplaced_rows += 1,
        }
        self.keep_within_bounds(load, writer);
    }

    fn count_repeated_transaction(&mut self, transaction: TransactionId, change: impl Display) {
        if !self.mark(FindingKind::Duplicate, transaction) {
            return;
        }
        self.conclusions.repeated_transactions += 1;
        if self.guarantee == Guarantee::ExactlyOnce {
            self.report(
                FindingKind::Duplicate,
                transaction,
                &format!("{change} came again"),
            );
        }
    }

    fn keep_within_bounds(&mut self, load: usize, writer: usize) {
        let arrivals = &mut self.writers[load][writer].arrivals;
        if arrivals.is_over_bounds() {
            arrivals.make_room(&self.workloads[load].ledger.of_writer(writer));
        }
    }

    fn mark(&mut self, kind: FindingKind, transaction: TransactionId) -> bool {
        let writer = &mut self.writers[transaction.load][transaction.writer];
        writer.counted.mark(kind, transaction.nth)
    }

    fn report(&mut self, kind: FindingKind, transaction: TransactionId, text: &str) {
        let TransactionId { load, writer, nth } = transaction;
        self.conclusions.findings.push(Finding {
            kind,
            load: Some(load),
            transactions: 1,
            text: format!("transaction {nth} of writer {writer}: {text}"),
        });
    }

    /// Whether anything more is expected of a transaction.
    pub fn awaits(&self, transaction: TransactionId) -> bool {
        let TransactionId { load, writer, nth } = transaction;
        if self.writers[load][writer].arrivals.is_closed(nth) {
            return false;
        }
        !self.workloads[load]
            .ledger
            .of_writer(writer)
            .undone
            .contains(&nth)
    }

    /// Whether anything that has been committed so far has yet to come.
    pub fn awaits_any(&self) -> bool {
        for (workload, writers) in self.workloads.iter().zip(&self.writers) {
            for (number, writer) in writers.iter().enumerate() {
                if writer
                    .arrivals
                    .awaits_any(&workload.ledger.of_writer(number))
                {
                    return true;
                }
            }
        }
        false
    }

    /// Returns how many of its writer's transactions before this one have not come whole.
    pub fn count_awaited_before(&self, transaction: TransactionId) -> u64 {
        let TransactionId { load, writer, nth } = transaction;
        let ledger = self.workloads[load].ledger.of_writer(writer);
        self.writers[load][writer]
            .arrivals
            .count_awaited_below(nth, &ledger)
    }

    /// Returns how many updates of hot rows have come whose order could not be checked.
    pub fn unordered_hot_updates(&self) -> u64 {
        self.hot_row_order.unchecked
    }

    /// Reports whatever has not come as missing, and what has come and was undone by a failover as
    /// phantom. Returns how many transactions remain unchecked.
    pub fn finish(&mut self) -> u64 {
        let mut unchecked = 0;
        for load in 0..self.writers.len() {
            for writer in 0..self.writers[load].len() {
                unchecked += self.finish_writer(load, writer);
            }
        }
        unchecked
    }

    fn finish_writer(&mut self, load: usize, number: usize) -> u64 {
        let writer = &self.writers[load][number];
        let ledger = self.workloads[load].ledger.of_writer(number);
        let shortfall = writer.arrivals.shortfall(&ledger);
        let findings = &mut self.conclusions.findings;
        let undone = writer.arrivals.count_undone(&ledger);
        if undone > 0 {
            findings.push(Finding {
                kind: FindingKind::Phantom,
                load: Some(load),
                transactions: undone,
                text: format!(
                    "a failover undid {} of writer {number} that had come",
                    counted(undone, "transaction")
                ),
            });
        }
        for range in shortfall.missing {
            findings.push(missing_finding(load, number, range, "never arrived whole"));
        }
        if shortfall.forgotten > 0 {
            findings.push(Finding {
                kind: FindingKind::Missing,
                load: Some(load),
                transactions: shortfall.forgotten,
                text: format!(
                    "{} of writer {number} never arrived whole",
                    counted(shortfall.forgotten, "earlier transaction")
                ),
            });
        }
        if writer.counted.has_uncounted_repeat() {
            self.conclusions.repeated_transactions += 1;
            if self.guarantee == Guarantee::ExactlyOnce {
                findings.push(Finding {
                    kind: FindingKind::Duplicate,
                    load: Some(load),
                    transactions: 1,
                    text: format!("a delete of writer {number} came again"),
                });
            }
        }
        shortfall.unchecked
    }
}

fn transaction_of(stamp: &RowStamp) -> TransactionId {
    TransactionId {
        load: stamp.load,
        writer: stamp.transaction.writer,
        nth: stamp.transaction.nth,
    }
}
