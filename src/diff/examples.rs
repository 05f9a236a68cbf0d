//! Looks a few of the differing rows up, to show their keys and the columns that differ.

use serde::de::DeserializeOwned;

use super::sessions::SessionPair;
use super::side::{Both, SIDES};
use super::suspects::Difference;
use super::table::{Scope, TablePair};
use crate::Error;
use crate::connect::Row;
use crate::model::{DifferenceKind, RowExample, ShownValue};

/// One row on one server. Both lists have an entry for each compared column.
struct RowDetails {
    id: i64,
    ctid: String,
    hashes: Vec<i64>,
    literals: Vec<Option<String>>,
}

impl RowDetails {
    fn literal(&self, place: usize) -> Option<String> {
        self.literals.get(place)?.clone()
    }
}

/// A row that has gone from both servers since it was judged gets no example.
pub async fn read_examples(
    pair: &mut SessionPair,
    table: &TablePair,
    scopes: &[Scope],
    differences: &[&Difference],
    shows_values: bool,
) -> Result<Vec<RowExample>, Error> {
    let mut details: Both<Vec<RowDetails>> = Both::default();
    for side in SIDES {
        for scope in scopes {
            let sql = table.details_sql(side, scope, shows_values);
            for row in pair[side].query(&sql).await? {
                details[side].push(RowDetails {
                    id: row.get(0)?,
                    ctid: row.get(1)?,
                    hashes: json(&row, 2)?,
                    literals: json(&row, 3)?,
                });
            }
        }
    }
    let mut examples = Vec::new();
    for difference in differences {
        let rows = Both {
            publisher: details.publisher.iter().find(|row| row.id == difference.id),
            subscriber: details
                .subscriber
                .iter()
                .find(|row| row.id == difference.id),
        };
        examples.extend(example(table, difference.kind, rows, shows_values));
    }
    Ok(examples)
}

fn json<T: DeserializeOwned>(row: &Row, column: usize) -> Result<T, Error> {
    serde_json::from_str(&row.get::<String>(column)?)
        .map_err(|error| Error::Protocol(format!("cannot read a row's columns: {error}")))
}

fn example(
    table: &TablePair,
    kind: DifferenceKind,
    rows: Both<Option<&RowDetails>>,
    shows_values: bool,
) -> Option<RowExample> {
    let mut example = RowExample {
        kind,
        key: key_of(table, kind, rows)?,
        columns: Vec::new(),
        values: Vec::new(),
    };
    for (place, column) in table.columns.iter().enumerate() {
        if kind == DifferenceKind::Changed {
            if rows.publisher?.hashes.get(place) == rows.subscriber?.hashes.get(place) {
                continue;
            }
            example.columns.push(column.name.clone());
        }
        if shows_values && kind != DifferenceKind::Undecided && !table.key.contains(&place) {
            example.values.push(ShownValue {
                column: column.name.clone(),
                publisher: rows.publisher.and_then(|row| row.literal(place)),
                subscriber: rows.subscriber.and_then(|row| row.literal(place)),
            });
        }
    }
    Some(example)
}

fn key_of(
    table: &TablePair,
    kind: DifferenceKind,
    rows: Both<Option<&RowDetails>>,
) -> Option<String> {
    let (row, side) = match rows.publisher {
        Some(row) if kind != DifferenceKind::Extra => (row, "publisher"),
        _ => (rows.subscriber?, "subscriber"),
    };
    if table.key.is_empty() {
        return Some(format!("ctid = '{}' on the {side}", row.ctid));
    }
    let mut conditions = Vec::new();
    for place in &table.key {
        let name = &table.columns[*place].name;
        conditions.push(format!("{name} = {}", row.literal(*place)?));
    }
    Some(conditions.join(" AND "))
}
