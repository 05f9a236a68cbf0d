//! Reads [wal2json]'s format 1, which has a transaction on each line, and its format 2, which has a
//! change on each.
//!
//! [wal2json]: https://github.com/eulerto/wal2json

use serde::Deserialize;

use super::Item;
use super::json::{JsonValue, Text};
use crate::model::{Op, PassedOver};
use crate::verify::pipeline::{Columns, RowEvent};

/// Format 1 has only `change`, and format 2 has the others.
#[derive(Deserialize)]
struct Line<'a> {
    #[serde(borrow)]
    change: Option<Vec<Change<'a>>>,
    action: Option<Text<'a>>,
    table: Option<Text<'a>>,
    columns: Option<Vec<Column<'a>>>,
    identity: Option<Vec<Column<'a>>>,
}

#[derive(Deserialize)]
struct Column<'a> {
    #[serde(borrow)]
    name: Text<'a>,
    value: JsonValue<'a>,
}

#[derive(Deserialize)]
struct Change<'a> {
    #[serde(borrow)]
    kind: Text<'a>,
    table: Option<Text<'a>>,
    columnnames: Option<Vec<Text<'a>>>,
    #[serde(default)]
    columnvalues: Vec<JsonValue<'a>>,
    oldkeys: Option<OldKeys<'a>>,
}

#[derive(Deserialize)]
struct OldKeys<'a> {
    #[serde(borrow)]
    keynames: Vec<Text<'a>>,
    keyvalues: Vec<JsonValue<'a>>,
}

/// Returns `None` for a line that is in neither format.
pub fn parse<'a>(line: &'a str, take: &mut impl FnMut(Item<'a>)) -> Option<()> {
    let line: Line<'a> = serde_json::from_str(line).ok()?;
    let Some(changes) = line.change else {
        let (old, new) = (
            line.identity.map(from_objects),
            line.columns.map(from_objects),
        );
        take(item(&line.action?.0, line.table, old, new));
        return Some(());
    };
    if changes.is_empty() {
        take(Item::Other(PassedOver::Metadata));
    }
    for change in changes {
        let old = change
            .oldkeys
            .map(|old| from_lists(old.keynames, old.keyvalues));
        let new = change
            .columnnames
            .map(|names| from_lists(names, change.columnvalues));
        take(item(&change.kind.0, change.table, old, new));
    }
    Some(())
}

fn item<'a>(
    kind: &str,
    table: Option<Text<'a>>,
    old: Option<Columns<'a>>,
    new: Option<Columns<'a>>,
) -> Item<'a> {
    let table = table.map(|table| table.0);
    let op = match kind {
        "I" | "insert" => Op::Insert,
        "U" | "update" => Op::Update,
        "D" | "delete" => Op::Delete,
        "T" | "truncate" => return Item::OfTable(PassedOver::Truncate, table),
        _ => return Item::Other(PassedOver::Metadata),
    };
    Item::Row(RowEvent {
        table,
        op: Some(op),
        old,
        new,
    })
}

fn from_objects(columns: Vec<Column<'_>>) -> Columns<'_> {
    Columns(
        columns
            .into_iter()
            .map(|column| (column.name.0, column.value.0))
            .collect(),
    )
}

fn from_lists<'a>(names: Vec<Text<'a>>, values: Vec<JsonValue<'a>>) -> Columns<'a> {
    let pairs = names.into_iter().zip(values);
    Columns(pairs.map(|(name, value)| (name.0, value.0)).collect())
}
