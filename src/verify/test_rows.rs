//! For tests, this file builds the changes that a faultless server would send for a script.

use super::change::{BeforeImage, Cell, ReceivedChange};
use crate::model::Op;
use crate::workload::{Change, LoadTable, Payload, Stamp, StampWriter, Step, Workload};

/// A [`Cell`] that owns its bytes.
#[derive(Debug, Clone)]
pub enum TestCell {
    Null,
    Unchanged,
    Text(Vec<u8>),
}

impl TestCell {
    pub fn text(text: impl ToString) -> Self {
        TestCell::Text(text.to_string().into_bytes())
    }

    fn payload(payload: Payload) -> Self {
        TestCell::Text(payload.chunks().collect::<Vec<_>>().concat())
    }

    pub fn as_cell(&self) -> Cell<'_> {
        match self {
            TestCell::Null => Cell::Null,
            TestCell::Unchanged => Cell::Unchanged,
            TestCell::Text(bytes) => Cell::Text(bytes),
        }
    }
}

#[derive(Debug, Clone)]
pub struct TestChange {
    pub op: Op,
    pub table: LoadTable,
    /// The key of a delete, or the new row of an insert or an update. A truncate has none.
    pub row: Vec<TestCell>,
    pub rolled_back: bool,
}

impl TestChange {
    pub fn received(&self) -> ReceivedChange<impl Iterator<Item = Cell<'_>> + Clone> {
        let cells = self.row.iter().map(TestCell::as_cell);
        let (old, new) = match self.op {
            Op::Insert | Op::Update => (None, Some(cells)),
            Op::Delete => (Some(BeforeImage::Key(cells)), None),
            Op::Truncate => (None, None),
        };
        ReceivedChange {
            op: self.op,
            old,
            new,
        }
    }
}

/// Returns the published changes of a transaction, including those that it rolls back.
pub fn changes_of(workload: &Workload, stamp: Stamp) -> Vec<TestChange> {
    let steps = workload.script(stamp);
    steps
        .flat_map(|step| changes_of_step(workload, stamp, step))
        .collect()
}

/// Returns the published changes of one step.
pub fn changes_of_step(workload: &Workload, stamp: Stamp, step: Step) -> Vec<TestChange> {
    let mut changes = Vec::new();
    match step {
        Step::Change(change) if change.published => changes.push(TestChange {
            op: change.op,
            table: change.table,
            row: row_of(workload, stamp, change),
            rolled_back: change.rolled_back,
        }),
        Step::Truncate => {
            for table in workload.data_tables() {
                changes.push(TestChange {
                    op: Op::Truncate,
                    table,
                    row: Vec::new(),
                    rolled_back: false,
                });
            }
        }
        _ => {}
    }
    changes
}

fn row_of(workload: &Workload, stamp: Stamp, change: Change) -> Vec<TestCell> {
    let mut row = vec![TestCell::text(change.id)];
    if change.op != Op::Delete {
        let mut stamps = StampWriter::new(workload);
        stamps.start(stamp, workload.script(stamp).outlook().rows);
        let text = stamps
            .text_for(change.number, change.op, change.rolled_back)
            .to_vec();
        let payloads = workload.payloads(workload.stamp_hash(&text), change.id);
        row.push(TestCell::Text(text));
        row.extend(payloads.map(TestCell::payload));
        match workload.toast(change.table, change.id) {
            Some(_) if change.op == Op::Update => row.push(TestCell::Unchanged),
            Some(payload) => row.push(TestCell::payload(payload)),
            None => {}
        }
    }
    row.resize(workload.published_columns().len(), TestCell::Null);
    row
}
