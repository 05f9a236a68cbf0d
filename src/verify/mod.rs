//! The verifier checks that every committed change arrives once, in order and intact, and that
//! nothing else does. docs/verification.md explains how.
//!
//! It does not know what format the changes came in. Its caller does this:
//!
//! 1. It looks each table up with [`Verifier::find_table`].
//! 2. It keeps a [`Digest`] for each open transaction, and calls [`Verifier::add_change`].
//! 3. It calls [`Verifier::check_commit`] at each commit, and [`Verifier::overdue`] now and then.
//! 4. At the end it calls [`Verifier::expect_all`], and then [`Verifier::all_missing`].
//!
//! Memory grows with the number of writers and open transactions, and never with the backlog.

mod change;
mod digest;
mod order;
pub mod pipeline;
mod row;
#[cfg(test)]
pub mod test_rows;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use change::{BeforeImage, Cell, ReceivedChange};
use digest::Defect;
pub use digest::Digest;
use order::{Turn, WriterOrder};

use crate::Lsn;
use crate::model::units::counted;
use crate::model::{Finding, FindingKind};
use crate::workload::{LoadTable, Stamp, Workload};

const NEVER_ARRIVED: &str = "never arrived";

/// A load's table, as the stream has described it.
#[derive(Debug, Clone, Copy)]
pub struct KnownTable {
    /// The index of the load.
    pub load: usize,
    table: LoadTable,
    has_expected_columns: bool,
}

/// What a finding says to identify a transaction.
#[derive(Debug, Clone, Copy)]
pub struct CommitIdentity {
    pub xid: u32,
    /// Where the commit record starts.
    pub lsn: Lsn,
    /// Whether the server sent the transaction while it was still in progress.
    pub streamed: bool,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct CheckedCommit {
    pub findings: Vec<Finding>,
    /// How long after the start of the load the transaction was due, if its stamp can be believed.
    pub due: Option<Duration>,
    /// This is there whenever `due` is.
    pub stamp: Option<Stamp>,
}

pub struct Verifier {
    workloads: Vec<Arc<Workload>>,
    /// This gives the load and the table for a name without its schema.
    tables: HashMap<Vec<u8>, (usize, LoadTable)>,
    /// The first index is the load, and the second is the writer.
    orders: Vec<Vec<WriterOrder>>,
    scratch: Vec<u8>,
}

impl Verifier {
    /// Makes a verifier for all loads of a run. With no workloads it knows no table, and so checks
    /// nothing.
    pub fn new(workloads: &[Arc<Workload>]) -> Self {
        let mut tables = HashMap::new();
        let mut orders = Vec::new();
        for (load, workload) in workloads.iter().enumerate() {
            debug_assert_eq!(workload.index, load);
            for table in workload.tables() {
                tables.insert(workload.table_name(table).into_bytes(), (load, table));
            }
            let writers = workload.ledger.writers();
            orders.push((0..writers).map(|_| WriterOrder::default()).collect());
        }
        Verifier {
            workloads: workloads.to_vec(),
            tables,
            orders,
            scratch: Vec::new(),
        }
    }

    /// Looks a table up by its name without the schema. Returns `None` if it belongs to no load.
    pub fn find_table<'a>(
        &self,
        name: &[u8],
        column_names: impl Iterator<Item = &'a [u8]>,
    ) -> Option<KnownTable> {
        let &(load, table) = self.tables.get(name)?;
        let expected_names = self.workloads[load].published_columns();
        Some(KnownTable {
            load,
            table,
            has_expected_columns: column_names.eq(expected_names.iter().map(String::as_bytes)),
        })
    }

    /// Checks a change to `table`, and adds it to the digest of its transaction.
    #[inline]
    pub fn add_change<'a>(
        &self,
        digest: &mut Digest,
        table: &KnownTable,
        change: ReceivedChange<impl Iterator<Item = Cell<'a>> + Clone>,
    ) {
        let workload = &self.workloads[table.load];
        digest.add(workload, table.table, table.has_expected_columns, change);
    }

    /// Checks the content of a committed transaction, and its place among those of its writer.
    pub fn check_commit(
        &mut self,
        load: usize,
        digest: &Digest,
        commit: CommitIdentity,
        now: Instant,
    ) -> CheckedCommit {
        let workload = &self.workloads[load];
        let mut digest = *digest;
        if let Some(stamp) = digest.stamp
            && stamp.writer >= workload.ledger.writers()
        {
            digest.stamp = None;
        }

        let mut checked = CheckedCommit::default();
        let mut report = |kind: FindingKind, text: &str| {
            let finding = commit_finding(kind, load, commit, digest.stamp, text);
            checked.findings.push(finding);
        };
        if let Some(Defect { kind, text }) = digest.defect(workload, &mut self.scratch) {
            report(kind, &text);
        }
        let Some(stamp) = digest.stamp else {
            return checked;
        };
        if digest.is_all_rolled_back(workload) {
            // Its number belongs to the writer's next transaction.
            return checked;
        }

        let order = &mut self.orders[load][stamp.writer];
        if !digest.stamp_is_sound {
            // It has been reported as corrupt. If it claims to be the next one, we believe that
            // much, so that it is not reported as missing too.
            if stamp.nth == order.next {
                order.next += 1;
            }
            return checked;
        }
        let ledger = workload.ledger.of_writer(stamp.writer);
        if stamp.nth >= ledger.sent {
            report(FindingKind::Phantom, "no writer has sent it");
            return checked;
        }
        if stamp.nth > order.next {
            order.skip_to(stamp.nth, ledger.certain(order.next..stamp.nth), now);
        }
        match order.arrive(stamp.nth) {
            Turn::Next => {}
            Turn::Late => report(
                FindingKind::Reordered,
                "it came after a later transaction of its writer",
            ),
            Turn::Repeated => report(FindingKind::Duplicate, "it had already arrived"),
        }
        checked.due = Some(workload.due_of(stamp));
        checked.stamp = Some(stamp);
        checked
    }

    /// Excuses whatever has been sent so far. Call this whenever a new slot has been made.
    pub fn excuse_gap(&mut self) {
        for (workload, writer, order) in self.writers() {
            order.gap_end = workload.ledger.of_writer(writer).sent;
        }
    }

    /// Treats every commit that has not arrived as skipped. Call this once the stream has been read
    /// past the writers' last commit.
    pub fn expect_all(&mut self, now: Instant) {
        for (workload, writer, order) in self.writers() {
            let ledger = workload.ledger.of_writer(writer);
            let skipped = ledger.certain(order.next..ledger.settled);
            order.skip_to(ledger.settled, skipped, now);
        }
    }

    /// Reports the skipped transactions whose grace period has ended by `now`, each only once.
    pub fn overdue(&mut self, now: Instant) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (workload, writer, order) in self.writers() {
            for range in order.overdue(now) {
                findings.push(missing_finding(
                    workload.index,
                    writer,
                    range,
                    NEVER_ARRIVED,
                ));
            }
        }
        findings
    }

    /// Reports all skipped transactions that have not been reported yet. Call this at the end.
    pub fn all_missing(&mut self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (workload, writer, order) in self.writers() {
            for range in order.all_missing() {
                findings.push(missing_finding(
                    workload.index,
                    writer,
                    range,
                    NEVER_ARRIVED,
                ));
            }
        }
        findings
    }

    /// Iterates over the writers of all loads.
    fn writers(&mut self) -> impl Iterator<Item = (&Workload, usize, &mut WriterOrder)> {
        let loads = self.workloads.iter().zip(&mut self.orders);
        loads.flat_map(|(workload, orders)| {
            let writers = orders.iter_mut().enumerate();
            writers.map(|(writer, order)| (workload.as_ref(), writer, order))
        })
    }
}

/// Describes a defect of a transaction that arrived.
fn commit_finding(
    kind: FindingKind,
    load: usize,
    commit: CommitIdentity,
    stamp: Option<Stamp>,
    defect: &str,
) -> Finding {
    let mut text = format!("transaction {} at {}", commit.xid, commit.lsn);
    if let Some(stamp) = stamp {
        text += &format!(" (writer {}, sequence {})", stamp.writer, stamp.sequence);
    }
    text += &format!(": {defect}");
    if kind == FindingKind::Phantom && commit.streamed {
        text += ". Likely cause: PostgreSQL can lose the rollback of a subtransaction that it \
                 spilled and then streamed";
    }
    Finding {
        kind,
        load: Some(load),
        transactions: 1,
        text,
    }
}

/// Describes a range of a writer's transactions that did not arrive.
fn missing_finding(load: usize, writer: usize, range: Range<u64>, fate: &str) -> Finding {
    let count = range.end - range.start;
    let text = format!(
        "{} of writer {writer} {fate}, after its first {}",
        counted(count, "committed transaction"),
        range.start
    );
    Finding {
        kind: FindingKind::Missing,
        load: Some(load),
        transactions: count,
        text,
    }
}
