//! Rebuilds tables from nothing but committed changes, and compares rows.

use std::collections::BTreeMap;
use std::fmt;

use xxhash_rust::xxh3::xxh3_64;

use super::case::Table;
use super::program::TableCheck;
use super::sql::EXTRA_DEFAULT;

pub const COLUMN_NAMES: [&str; 4] = ["id", "n", "v", "extra"];
/// This is the place of `v`, the only column that is not an `int`.
pub const TEXT_COLUMN: usize = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cell {
    Null,
    Number(i32),
    Text {
        bytes: usize,
        hash: u64,
    },
    /// The stream left out a TOASTed value that did not change.
    Unchanged,
}

impl Cell {
    pub fn text(bytes: &[u8]) -> Cell {
        Cell::Text {
            bytes: bytes.len(),
            hash: xxh3_64(bytes),
        }
    }
}

/// Its cells are in the order of [`COLUMN_NAMES`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row(pub [Cell; 4]);

impl Row {
    /// A column that is not sent keeps the value that it has here.
    pub const DEFAULTS: Row = Row([
        Cell::Null,
        Cell::Null,
        Cell::Null,
        Cell::Number(EXTRA_DEFAULT),
    ]);

    pub fn id(&self) -> Option<i32> {
        match self.0[0] {
            Cell::Number(id) => Some(id),
            _ => None,
        }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut cells = Vec::new();
        for (name, cell) in COLUMN_NAMES.iter().zip(self.0) {
            cells.push(match cell {
                Cell::Null => format!("{name} NULL"),
                Cell::Number(number) => format!("{name} {number}"),
                Cell::Text { bytes, hash } => {
                    format!("{name} of {bytes} bytes, hash {:04x}", hash as u16)
                }
                Cell::Unchanged => format!("{name} not sent"),
            });
        }
        write!(f, "({})", cells.join(", "))
    }
}

/// The row that an update or a delete means: the one that has these values in the key's columns.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Key {
    pub values: Row,
    pub is_key: [bool; 4],
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Operation {
    Insert(Row),
    Update(Key, Row),
    Delete(Key),
    Truncate,
}

impl Operation {
    pub fn row(&self) -> Option<&Row> {
        match self {
            Operation::Insert(row) | Operation::Update(_, row) => Some(row),
            Operation::Delete(key) => Some(&key.values),
            Operation::Truncate => None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Change {
    pub table: Table,
    pub operation: Operation,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let table = self.table;
        match self.operation {
            Operation::Insert(row) => write!(f, "the insert of {row} into {table}"),
            Operation::Update(key, _) => write!(f, "the update of {} in {table}", key.values),
            Operation::Delete(key) => write!(f, "the delete of {} from {table}", key.values),
            Operation::Truncate => write!(f, "the truncation of {table}"),
        }
    }
}

#[derive(Default)]
pub struct Replica {
    /// Only a table without a key can have several rows with one id.
    tables: BTreeMap<Table, BTreeMap<Option<i32>, Vec<Row>>>,
}

impl Replica {
    /// Fails if the change means a row that is not there.
    pub fn apply(&mut self, change: &Change) -> Result<(), String> {
        let rows = self.tables.entry(change.table).or_default();
        let mut remove = |key: Key| {
            let candidates = rows.entry(key.values.id()).or_default();
            let has_key =
                |row: &Row| (0..4).all(|at| !key.is_key[at] || row.0[at] == key.values.0[at]);
            match candidates.iter().position(has_key) {
                Some(index) => Ok(candidates.swap_remove(index)),
                None => Err(format!("{change} finds no such row")),
            }
        };
        match change.operation {
            Operation::Insert(row) => rows.entry(row.id()).or_default().push(row),
            Operation::Update(key, mut row) => {
                for (cell, former) in row.0.iter_mut().zip(remove(key)?.0) {
                    if *cell == Cell::Unchanged {
                        *cell = former;
                    }
                }
                rows.entry(row.id()).or_default().push(row);
            }
            Operation::Delete(key) => _ = remove(key)?,
            Operation::Truncate => rows.clear(),
        }
        Ok(())
    }

    pub fn rows(&self, table: Table) -> Vec<Row> {
        match self.tables.get(&table) {
            Some(rows) => rows.values().flatten().copied().collect(),
            None => Vec::new(),
        }
    }
}

/// Says how a consumer's rows differ from the publisher's, if they do.
pub fn difference(check: &TableCheck, publishers: &[Row], consumers: &[Row]) -> Option<String> {
    let mut surplus: BTreeMap<&Row, i64> = BTreeMap::new();
    for row in consumers {
        *surplus.entry(row).or_default() += 1;
    }
    for row in publishers {
        *surplus.entry(row).or_default() -= 1;
    }
    let mut examples = Vec::new();
    if let Some((row, _)) = surplus.iter().find(|(_, count)| **count < 0) {
        examples.push(format!("{row} is missing"));
    }
    if let Some((row, _)) = surplus.iter().find(|(_, count)| **count > 0) {
        examples.push(format!("{row} should not be there"));
    }
    if examples.is_empty() {
        return None;
    }
    let mut table = check.table.to_string();
    if check.first_id > 0 {
        table += &format!(", among the rows from id {} on", check.first_id);
    }
    Some(format!(
        "in {table}, {}; the row count is {}, and should be {}",
        examples.join(", and "),
        consumers.len(),
        publishers.len()
    ))
}
