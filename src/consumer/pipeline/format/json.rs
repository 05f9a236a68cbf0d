//! Reads the strings, values and rows of an event, without copying what has no escapes.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use crate::verify::pipeline::{Columns, Value};

/// This is the default of Debezium's `unavailable.value.placeholder`.
const UNAVAILABLE: &str = "__debezium_unavailable_value";
/// A row of ours with up to six payloads needs no more room.
const USUAL_COLUMNS: usize = 8;

/// serde borrows a `Cow` only where it is a field of its own.
#[derive(serde::Deserialize)]
#[serde(transparent)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

pub struct JsonValue<'a>(pub Value<'a>);

impl<'de: 'a, 'a> Deserialize<'de> for JsonValue<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(JsonValue(deserializer.deserialize_any(ValueVisitor)?))
    }
}

struct ValueVisitor;

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = Value<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Value<'de>, E> {
        if text == UNAVAILABLE {
            return Ok(Value::Unchanged);
        }
        Ok(Value::Text(Cow::Borrowed(text)))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value<'de>, E> {
        Ok(Value::Text(Cow::Owned(text.into())))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value<'de>, E> {
        Ok(Value::Integer(number))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value<'de>, E> {
        Ok(number.try_into().map_or(Value::Other, Value::Integer))
    }

    /// jq prints a large round number as `1e+15`.
    fn visit_f64<E>(self, number: f64) -> Result<Value<'de>, E> {
        if number.fract() != 0.0 {
            return Ok(Value::Other);
        }
        Ok(Value::Integer(number as i64))
    }

    /// Debezium's `__deleted` is a string, and a converter may make it a boolean.
    fn visit_bool<E>(self, truth: bool) -> Result<Value<'de>, E> {
        Ok(Value::Text(Cow::Borrowed(if truth {
            "true"
        } else {
            "false"
        })))
    }

    fn visit_unit<E>(self) -> Result<Value<'de>, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Value<'de>, A::Error> {
        IgnoredAny.visit_seq(items)?;
        Ok(Value::Other)
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Value<'de>, A::Error> {
        IgnoredAny.visit_map(entries)?;
        Ok(Value::Other)
    }
}

/// A row as an object with a key for each column.
pub struct JsonRow<'a>(pub Columns<'a>);

impl<'de> Deserialize<'de> for JsonRow<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(RowVisitor)
    }
}

struct RowVisitor;

impl<'de> Visitor<'de> for RowVisitor {
    type Value = JsonRow<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a row")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<JsonRow<'de>, A::Error> {
        let mut columns = Vec::with_capacity(USUAL_COLUMNS);
        while let Some((Text(name), JsonValue(value))) = entries.next_entry()? {
            columns.push((name, value));
        }
        Ok(JsonRow(Columns(columns)))
    }
}
