//! Works out what one event is, from that event alone.

use std::collections::HashMap;
use std::sync::Arc;

use super::event::{Columns, RowEvent, Value};
use crate::model::Op;
use crate::verify::change::{BeforeImage, Cell};
use crate::verify::row::{check_before_image, check_row};
use crate::workload::{LoadTable, OwnRow, RowStamp, Workload};

#[derive(Debug, PartialEq, Eq)]
pub enum Identified {
    /// It is another table's or another run's, or our publication leaves it out.
    Foreign,
    /// It is an insert or an update whose values agree with its stamp.
    Stamped {
        stamp: RowStamp,
        id: i64,
    },
    Delete {
        load: usize,
        row: OwnRow,
        id: i64,
    },
    /// It is ours, and something in it is wrong. That may be the stamp itself.
    Damaged {
        load: Option<usize>,
        stamp: Option<RowStamp>,
        text: String,
    },
}

/// The run's loads, with what it takes to find their tables and columns by name.
pub struct Catalog {
    workloads: Vec<Arc<Workload>>,
    tables: HashMap<String, (usize, LoadTable)>,
    /// These are the published columns of each load.
    columns: Vec<Vec<String>>,
}

impl Catalog {
    pub fn new(workloads: &[Arc<Workload>]) -> Catalog {
        let mut tables = HashMap::new();
        for workload in workloads {
            for table in workload.tables() {
                tables.insert(workload.table_name(table), (workload.index, table));
            }
        }
        Catalog {
            workloads: workloads.to_vec(),
            tables,
            columns: workloads
                .iter()
                .map(|workload| workload.published_columns())
                .collect(),
        }
    }

    pub fn has_table(&self, name: &str) -> bool {
        self.tables.contains_key(name)
    }

    pub fn identify(&self, event: &RowEvent<'_>) -> Identified {
        let mut named = None;
        if let Some(name) = &event.table {
            named = self.tables.get(name.as_ref()).copied();
            if matches!(named, None | Some((_, LoadTable::Unpublished))) {
                return Identified::Foreign;
            }
        }
        let row = if event.op == Some(Op::Delete) {
            &event.old
        } else {
            &event.new
        };
        let nothing = Columns::default();
        let row = row.as_ref().unwrap_or(&nothing);
        let has_our_columns = row.get("stamp", 1).is_some() && row.get("c1", 2).is_some();
        if named.is_none() && !has_our_columns {
            return Identified::Foreign;
        }
        if event.op == Some(Op::Delete) {
            self.identify_delete(row, named)
        } else {
            self.identify_write(event, row, named)
        }
    }

    fn identify_write(
        &self,
        event: &RowEvent<'_>,
        row: &Columns<'_>,
        named: Option<(usize, LoadTable)>,
    ) -> Identified {
        let damaged = |stamp: Option<RowStamp>, flaw: &str| Identified::Damaged {
            load: stamp
                .map(|stamp| stamp.load)
                .or(named.map(|(load, _)| load)),
            stamp,
            text: describe("the row", row.id(), flaw),
        };
        if self.is_first_state_of_hot_row(event, row) {
            return Identified::Foreign;
        }
        let Some(stamp) = row.stamp().and_then(RowStamp::parse) else {
            return damaged(None, "has no stamp that can be read");
        };
        if named.is_none() && stamp.run != self.workloads[0].run {
            return Identified::Foreign;
        }
        let workload = match self.workloads.get(stamp.load) {
            Some(workload) if stamp.transaction.writer < workload.ledger.writers() => workload,
            _ => return damaged(None, "has the stamp of a writer that does not exist"),
        };
        let Some(id) = row.id() else {
            return damaged(Some(stamp), "cannot be checked");
        };

        let table = workload.table_of(id);
        let id_bytes = id.to_be_bytes();
        let is_update = stamp.op == Op::Update;
        let mut absent_toast = Cell::Null;
        if is_update && workload.toast(table, id).is_some() {
            // wal2json leaves out a TOASTed value that an update left alone.
            absent_toast = Cell::Unchanged;
        }
        let cells = self.cells(stamp.load, row, &id_bytes, absent_toast);
        if !check_row(workload, table, cells, is_update).is_some_and(|row| row.is_sound) {
            return damaged(Some(stamp), "holds other values than were written");
        }
        if stamp.row == 0 && !stamp.rolled_back {
            return Identified::Foreign;
        }
        if named.is_some_and(|named| named != (stamp.load, table)) {
            return damaged(Some(stamp), "came as a row of another table");
        }
        if event.op.is_some_and(|op| op != stamp.op) {
            return damaged(Some(stamp), "came with another operation than was made");
        }
        if let Some(old) = &event.old
            && self.sound_old_id(workload, table, old) != Some(id)
        {
            return damaged(Some(stamp), "came with an old row that it never had");
        }
        Identified::Stamped { stamp, id }
    }

    /// Hot rows are inserted before the load, with nothing but their ids. A pipeline that starts again
    /// from an early position repeats that.
    fn is_first_state_of_hot_row(&self, event: &RowEvent<'_>, row: &Columns<'_>) -> bool {
        if event.op == Some(Op::Update) || row.get("stamp", 1) != Some(&Value::Null) {
            return false;
        }
        let Some(Ok(id)) = row.id().map(u64::try_from) else {
            return false;
        };
        self.workloads
            .iter()
            .any(|workload| id < workload.shape.hot_keys.0)
    }

    fn identify_delete(&self, old: &Columns<'_>, named: Option<(usize, LoadTable)>) -> Identified {
        let damaged = |flaw: &str| Identified::Damaged {
            load: named.map(|(load, _)| load),
            stamp: None,
            text: describe("the delete", old.id(), flaw),
        };
        let Some(id) = old.id() else {
            return damaged("cannot be checked");
        };
        for workload in &self.workloads {
            let Some(row) = workload.own_row(id) else {
                continue;
            };
            let (load, table) = (workload.index, workload.table_of(id));
            let deleted_below = workload.ledger.of_writer(row.writer).deleted_below;
            if workload.shape.mix.delete.0 == 0.0 || row.key >= deleted_below {
                break;
            }
            if named.is_some_and(|named| named != (load, table)) {
                return damaged("came for another table than has that row");
            }
            if self.sound_old_id(workload, table, old) != Some(id) {
                return damaged("came with values that the row never had");
            }
            if !workload.passes_filter(id) {
                return Identified::Foreign;
            }
            return Identified::Delete { load, row, id };
        }
        damaged("was made by no writer")
    }

    /// Returns the id of a row as it was before a change, unless that row is damaged.
    fn sound_old_id(
        &self,
        workload: &Workload,
        table: LoadTable,
        old: &Columns<'_>,
    ) -> Option<i64> {
        let id_bytes = old.id()?.to_be_bytes();
        let cells = self.cells(workload.index, old, &id_bytes, Cell::Null);
        let image = match old.stamp() {
            Some(_) => BeforeImage::Full(cells),
            None => BeforeImage::Key(cells),
        };
        check_before_image(workload, table, image)
    }

    /// Puts a row's values in the order of the load's columns. A column that the row lacks is null,
    /// and columns that the pipeline has added do not matter.
    fn cells<'a>(
        &'a self,
        load: usize,
        row: &'a Columns<'_>,
        id_bytes: &'a [u8],
        absent_toast: Cell<'a>,
    ) -> impl Iterator<Item = Cell<'a>> + Clone {
        let columns = self.columns[load].iter().enumerate();
        columns.map(move |(place, name)| match row.get(name, place) {
            _ if place == 0 => Cell::Binary(id_bytes),
            None if name == "big" => absent_toast,
            None | Some(Value::Null) => Cell::Null,
            Some(Value::Unchanged) => Cell::Unchanged,
            Some(Value::Text(text)) => Cell::Text(text.as_bytes()),
            // No value of ours is empty, so this matches none.
            Some(Value::Integer(_) | Value::Other) => Cell::Text(b""),
        })
    }
}

fn describe(change: &str, id: Option<i64>, flaw: &str) -> String {
    match id {
        Some(id) => format!("{change} with id {id} {flaw}"),
        None => format!("{change} has no id that can be read"),
    }
}
