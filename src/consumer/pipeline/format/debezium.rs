//! Reads Debezium's [change events], with or without their schemas, and [flattened] or not.
//!
//! [change events]: https://debezium.io/documentation/reference/stable/connectors/postgresql.html#postgresql-events
//! [flattened]: https://debezium.io/documentation/reference/stable/transformations/event-flattening.html

use std::borrow::Cow;
use std::fmt;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};

use super::Item;
use super::json::{JsonRow, JsonValue, Text};
use crate::model::{Op, PassedOver};
use crate::verify::pipeline::{Columns, RowEvent, Value};

/// Kafka's JSON converter puts this between a schema and its payload.
const END_OF_SCHEMA: &str = r#"},"payload":"#;
static END_OF_SCHEMA_FINDER: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(END_OF_SCHEMA));

/// Returns `None` for a line that is no JSON object.
pub fn parse(line: &str) -> Option<Item<'_>> {
    match serde_json::from_str::<Option<Record<'_>>>(without_schema(line)).ok()? {
        Some(record) => Some(record.into_item()),
        None => Some(Item::Other(PassedOver::Tombstone)),
    }
}

/// The schema is most of such a line, and skipping it unread is several times as fast.
fn without_schema(line: &str) -> &str {
    if line.starts_with(r#"{"schema":{"#)
        && let Some(place) = END_OF_SCHEMA_FINDER.find(line.as_bytes())
        && let Some(payload) = line[place + END_OF_SCHEMA.len()..].strip_suffix('}')
    {
        return payload;
    }
    line
}

/// Any object that Debezium prints.
#[derive(Default)]
struct Record<'a> {
    before: Option<Columns<'a>>,
    after: Option<Columns<'a>>,
    table: Option<Cow<'a, str>>,
    op: Option<Cow<'a, str>>,
    has_time: bool,
    is_tombstone: bool,
    /// These are all other keys, which in a flattened event are the columns.
    rest: Columns<'a>,
}

#[derive(serde::Deserialize)]
struct Source<'a> {
    #[serde(borrow)]
    table: Option<Text<'a>>,
}

impl<'a> Record<'a> {
    fn into_item(self) -> Item<'a> {
        if self.is_tombstone {
            return Item::Other(PassedOver::Tombstone);
        }
        if let Some(op) = self.op {
            return item(&op, self.table, self.before, self.after);
        }
        if self.rest.0.is_empty() && self.has_time {
            return Item::Other(PassedOver::Heartbeat);
        }
        if matches!(
            text_of(&self.rest, "status").as_deref(),
            Some("BEGIN" | "END")
        ) {
            return Item::Other(PassedOver::Metadata);
        }
        flattened_item(self.rest)
    }
}

fn item<'a>(
    op: &str,
    table: Option<Cow<'a, str>>,
    old: Option<Columns<'a>>,
    new: Option<Columns<'a>>,
) -> Item<'a> {
    let op = match op {
        "c" => Op::Insert,
        "u" => Op::Update,
        "d" => Op::Delete,
        "r" => return Item::OfTable(PassedOver::SnapshotRow, table),
        "t" => return Item::OfTable(PassedOver::Truncate, table),
        _ => return Item::Other(PassedOver::Metadata),
    };
    Item::Row(RowEvent {
        table,
        op: Some(op),
        old,
        new,
    })
}

/// `__op` and `__table` are there if `add.fields` names them. `__deleted` is in every row if
/// `delete.tombstone.handling.mode` rewrites deletes, and otherwise a delete has no row at all.
fn flattened_item(columns: Columns<'_>) -> Item<'_> {
    let table = text_of(&columns, "__table");
    let deleted = text_of(&columns, "__deleted");
    if deleted.as_deref() == Some("true") {
        return item("d", table, Some(columns), None);
    }
    let item = match text_of(&columns, "__op") {
        Some(op) => item(&op, table, None, Some(columns)),
        None => Item::Row(RowEvent {
            table,
            new: Some(columns),
            ..RowEvent::default()
        }),
    };
    match item {
        Item::Row(event) if deleted.is_none() => Item::RowWithoutDeletes(event),
        item => item,
    }
}

fn text_of<'a>(columns: &Columns<'a>, name: &str) -> Option<Cow<'a, str>> {
    match columns.get(name, 0)? {
        Value::Text(text) => Some(text.clone()),
        _ => None,
    }
}

impl<'de> Deserialize<'de> for Record<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(RecordVisitor)
    }
}

struct RecordVisitor;

impl<'de> Visitor<'de> for RecordVisitor {
    type Value = Record<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an event of Debezium")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Record<'de>, A::Error> {
        let mut record = Record::default();
        while let Some(Text(key)) = entries.next_key()? {
            match key.as_ref() {
                // A filter can have changed the spaces or the order of a line with a schema.
                "payload" => match entries.next_value()? {
                    Some(payload) => record = payload,
                    None => record.is_tombstone = true,
                },
                "before" => {
                    record.before = entries
                        .next_value::<Option<JsonRow<'_>>>()?
                        .map(|row| row.0)
                }
                "after" => {
                    record.after = entries
                        .next_value::<Option<JsonRow<'_>>>()?
                        .map(|row| row.0)
                }
                "source" => {
                    record.table = entries
                        .next_value::<Source<'_>>()?
                        .table
                        .map(|table| table.0)
                }
                "op" => record.op = Some(entries.next_value::<Text<'_>>()?.0),
                "ts_ms" | "ts_us" | "ts_ns" => {
                    entries.next_value::<IgnoredAny>()?;
                    record.has_time = true;
                }
                "schema" | "transaction" => _ = entries.next_value::<IgnoredAny>()?,
                _ => record
                    .rest
                    .0
                    .push((key, entries.next_value::<JsonValue<'_>>()?.0)),
            }
        }
        Ok(record)
    }
}
