//! Makes one column's values print alike on both servers, where replication has made them equal.

use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::hashing::HashSettings;
use super::side::Both;
use crate::model::ServerRole;
use crate::server::catalog::{Column, DataType, TypeKind};

const INTEGERS: [&str; 3] = ["int2", "int4", "int8"];
const STRINGS: [&str; 2] = ["text", "varchar"];

/// `jsonb` orders an object's keys by their bytes, so another encoding can give another order. A
/// value with more than ASCII in it is therefore listed by its paths, in the order of UTF-8.
const JSONB_BY_PATHS: &str = "
    CASE WHEN $value::text ~ '^[ -~]*$' THEN $value::text WHEN $value IS NOT NULL THEN (
        WITH RECURSIVE part (walsoak_path, walsoak_value) AS (
            SELECT '', $value
            UNION ALL
            SELECT walsoak_path || '/' || step, child FROM part, LATERAL (
                SELECT quote_literal(key), value FROM jsonb_each(
                    CASE jsonb_typeof(walsoak_value) WHEN 'object' THEN walsoak_value END)
                UNION ALL
                SELECT ordinality::text, value FROM jsonb_array_elements(
                    CASE jsonb_typeof(walsoak_value) WHEN 'array' THEN walsoak_value END)
                    WITH ORDINALITY) children (step, child))
        SELECT string_agg(walsoak_path || '=' || CASE
                WHEN jsonb_typeof(walsoak_value) IN ('object', 'array')
                THEN jsonb_typeof(walsoak_value) ELSE walsoak_value::text END,
            ',' ORDER BY textsend(walsoak_path))
        FROM part) END";

#[derive(Debug, Clone)]
pub struct ComparedColumn {
    /// This is the name, quoted where SQL needs it.
    pub name: String,
    /// This SQL gives the value that is hashed.
    pub compared: Both<String>,
    /// This SQL gives the value that is shown.
    pub shown: Both<String>,
    /// This is set if a value from one server can be looked for on the other.
    pub shared_type: Option<SharedType>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SharedType {
    Integer,
    Uuid,
    Text,
    /// This is any other built-in type, by its name in `pg_type`.
    Named(String),
}

impl SharedType {
    pub fn sql(&self) -> String {
        match self {
            SharedType::Integer => "int8".into(),
            SharedType::Uuid => "uuid".into(),
            SharedType::Text => "text".into(),
            SharedType::Named(name) => format!("pg_catalog.{}", escape_identifier(name)),
        }
    }

    /// Whether every server orders its values alike, and rows usually lie in that order.
    pub fn suits_ranges(&self) -> bool {
        match self {
            SharedType::Integer => true,
            SharedType::Uuid | SharedType::Text => false,
            SharedType::Named(name) => ["date", "timestamp", "timestamptz"].contains(&&**name),
        }
    }
}

impl ComparedColumn {
    /// Returns SQL for a hash of the value that does not print it first, if its type has one that
    /// tells all values apart. `place` makes it differ from another column's hash of the same value.
    pub fn native_hash(&self, side: ServerRole, place: usize) -> Option<String> {
        let value = &self.compared[side];
        let hash = match self.shared_type.as_ref()? {
            // This function folds its argument into 32 bits, but takes all of its seed.
            SharedType::Integer => {
                let seed = (place as i64 + 1) << 48;
                format!("hashint8extended({value}, {value}::int8 # {seed})")
            }
            SharedType::Uuid => format!("uuid_hash_extended({value}, {place})"),
            SharedType::Text => format!("hashtextextended({value} COLLATE \"C\", {place})"),
            SharedType::Named(_) => return None,
        };
        Some(format!("coalesce({hash}, {place})"))
    }

    /// Describes a column that has the same type on both servers. `name` must be quoted.
    pub fn alike(name: &str, shared_type: Option<SharedType>) -> ComparedColumn {
        ComparedColumn {
            name: name.into(),
            compared: Both::same(name.into()),
            shown: Both::same(name.into()),
            shared_type,
        }
    }

    pub fn new(
        sent: &Column,
        received: Option<&Column>,
        hash_settings: &HashSettings,
    ) -> ComparedColumn {
        // A later version can have more keywords, so both servers get the name in quotes.
        let mut column = ComparedColumn::alike(&escape_identifier(&sent.name), None);
        column.name.clone_from(&sent.quoted);
        let Some(received) = received else {
            column.compared = Both {
                publisher: "'present'::text".into(),
                subscriber: "'absent'::text".into(),
            };
            column.shown.subscriber = "NULL::text".into();
            return column;
        };
        let (from, to) = (sent.data_type.base(), received.data_type.base());
        column.shared_type = shared_type(from, to);
        if from.sql != to.sql && column.shared_type != Some(SharedType::Integer) {
            column.compared = converted(&column.shown.publisher, from, to, hash_settings);
        }
        if hash_settings.encodings_differ && holds_jsonb(to) {
            let Both {
                publisher,
                subscriber,
            } = &mut column.compared;
            for value in [publisher, subscriber] {
                *value = JSONB_BY_PATHS.replace("$value", &format!("to_jsonb({value})"));
            }
        }
        column
    }
}

fn is_one_of(data_type: &DataType, names: &[&str]) -> bool {
    data_type.is_built_in && names.contains(&data_type.name.as_str())
}

fn holds_jsonb(data_type: &DataType) -> bool {
    match &data_type.base().kind {
        TypeKind::Array(element) => holds_jsonb(element),
        TypeKind::Composite(fields) => fields.iter().any(|field| holds_jsonb(field)),
        _ => is_one_of(data_type.base(), &["jsonb"]),
    }
}

fn shared_type(from: &DataType, to: &DataType) -> Option<SharedType> {
    let are_both = |names: &[&str]| is_one_of(from, names) && is_one_of(to, names);
    if are_both(&INTEGERS) {
        return Some(SharedType::Integer);
    }
    if are_both(&STRINGS) {
        return Some(SharedType::Text);
    }
    if are_both(&["uuid"]) {
        return Some(SharedType::Uuid);
    }
    if are_both(&[&from.name]) && from.has_equality && matches!(from.kind, TypeKind::Scalar) {
        return Some(SharedType::Named(from.name.clone()));
    }
    None
}

/// The apply worker reads the publisher's text as the subscriber's type, so the publisher's value
/// goes the same way. But it is never rounded or cut, since that would hide what has been lost.
fn converted(
    name: &str,
    from: &DataType,
    to: &DataType,
    hash_settings: &HashSettings,
) -> Both<String> {
    let mut values = Both::same(name.to_owned());
    let in_zone = |zone: &str| format!("({name} AT TIME ZONE {})", escape_literal(zone));
    if !to.is_built_in || is_one_of(to, &STRINGS) {
        return values;
    }
    if is_one_of(to, &["numeric"]) {
        return Both::same(format!("trim_scale({name}::text::numeric)"));
    }
    if is_one_of(to, &["bpchar"]) {
        return Both::same(format!(
            "CASE WHEN num_nulls({name}) = 0 THEN rtrim(concat({name})) END"
        ));
    }
    if is_one_of(from, &["timestamptz"]) && is_one_of(to, &["timestamp"]) {
        values.publisher = in_zone(&hash_settings.time_zones.publisher);
    } else if is_one_of(from, &["timestamp"]) && is_one_of(to, &["timestamptz"]) {
        values.publisher = in_zone(&hash_settings.time_zones.subscriber);
    } else if is_one_of(to, &["_numeric", "_bpchar"]) {
        values.publisher = format!("{name}::text::{}", to.sql);
    } else {
        let unlimited = SharedType::Named(to.name.clone()).sql();
        values.publisher = format!("{name}::text::{unlimited}");
    }
    values
}
