//! Makes one column's values print alike on both servers, where replication has made them equal.

use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::hashing::HashSettings;
use super::side::Both;
use crate::model::ServerRole;
use crate::server::catalog::{Column, DataType, TypeKind};

const INTEGERS: [&str; 3] = ["int2", "int4", "int8"];
const TIMES: [&str; 3] = ["date", "timestamp", "timestamptz"];
const ZONED: [&str; 4] = ["timestamptz", "timetz", "tstzrange", "tstzmultirange"];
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
    /// This is set if it has one of these types on both servers.
    pub shared_type: Option<SharedType>,
    /// This text is set if the same value may print differently on the two servers.
    pub doubt: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SharedType {
    Integer,
    Uuid,
    Text,
    /// This has the type's name.
    Time(&'static str),
}

impl SharedType {
    /// Returns the type as which a value from one server is looked up in the other's index.
    ///
    /// Text never is. After an upgrade of the collation library, an index of text can miss rows that
    /// its table has, and that is one of the things that a comparison is there to find.
    pub fn for_lookups(self) -> Option<&'static str> {
        match self {
            SharedType::Integer => Some("int8"),
            SharedType::Uuid => Some("uuid"),
            SharedType::Text => None,
            SharedType::Time(name) => Some(name),
        }
    }

    /// Rows seldom lie in the order of a UUID, so a range of those would touch every page.
    pub fn for_ranges(self) -> Option<&'static str> {
        if self == SharedType::Uuid {
            return None;
        }
        self.for_lookups()
    }
}

impl ComparedColumn {
    /// Returns SQL for a hash of the value that does not print it first, if its type has one that
    /// tells all values apart. `place` makes it differ from another column's hash of the same value.
    pub fn native_hash(&self, side: ServerRole, place: usize) -> Option<String> {
        let value = &self.compared[side];
        let hash = match self.shared_type? {
            // This function folds its argument into 32 bits, but takes all of its seed.
            SharedType::Integer => {
                let seed = (place as i64 + 1) << 48;
                format!("hashint8extended({value}, {value}::int8 # {seed})")
            }
            SharedType::Uuid => format!("uuid_hash_extended({value}, {place})"),
            SharedType::Text => format!("hashtextextended({value} COLLATE \"C\", {place})"),
            // Their own hash functions fold them into 32 bits, and SQL cannot call that of `bytea`.
            SharedType::Time(name) => {
                format!("hash_array_extended(ARRAY[{name}_send({value})], {place})")
            }
        };
        Some(format!("coalesce({hash}, {place})"))
    }

    /// Describes a column that has the same type on both servers. `name` must be quoted.
    pub fn alike(name: &str, shared_type: Option<SharedType>) -> ComparedColumn {
        ComparedColumn {
            name: name.into(),
            compared: Both::same(name.into()),
            shown: Both::same(name.into()),
            doubt: None,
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
            if !is_predictable(from, to) {
                column.doubt = Some(format!(
                    "column {} is {} on the publisher and {} on the subscriber, so equal values \
                     can look changed",
                    sent.quoted, from.sql, to.sql
                ));
            }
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
    let time = TIMES.into_iter().find(|name| are_both(&[name]))?;
    Some(SharedType::Time(time))
}

/// Whether [`converted`] knows what the subscriber makes of a value. It does not know how another's
/// type prints, and it can apply a time zone only to a plain timestamp.
fn is_predictable(from: &DataType, to: &DataType) -> bool {
    let timestamps = ["timestamp", "timestamptz"];
    if from.name == to.name || (is_one_of(from, &timestamps) && is_one_of(to, &timestamps)) {
        return true;
    }
    let is_zoned = |data_type: &DataType| ZONED.contains(&data_type.name.trim_start_matches('_'));
    let prints_as_read = to.name == "citext" || matches!(to.kind, TypeKind::Enum(_));
    !is_zoned(from) && !is_zoned(to) && (to.is_built_in || prints_as_read)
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
        let unlimited = escape_identifier(&to.name);
        values.publisher = format!("{name}::text::pg_catalog.{unlimited}");
    }
    values
}
