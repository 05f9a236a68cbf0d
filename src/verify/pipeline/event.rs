//! One change as a pipeline printed it, whatever its format. Columns go by name.

use std::borrow::Cow;

use crate::model::Op;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Value<'a> {
    Null,
    Integer(i64),
    Text(Cow<'a, str>),
    /// An update left this TOASTed value alone, and the pipeline says so.
    Unchanged,
    /// No column of ours holds such a value.
    Other,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Columns<'a>(pub Vec<(Cow<'a, str>, Value<'a>)>);

impl<'a> Columns<'a> {
    /// Returns a column's value. It looks at `usual_place` first.
    #[inline]
    pub fn get(&self, name: &str, usual_place: usize) -> Option<&Value<'a>> {
        if let Some((found, value)) = self.0.get(usual_place)
            && found == name
        {
            return Some(value);
        }
        let (_, value) = self.0.iter().find(|(found, _)| found == name)?;
        Some(value)
    }

    /// Some pipelines write a `bigint` as a string, to keep it from JavaScript's rounding.
    pub fn id(&self) -> Option<i64> {
        match self.get("id", 0)? {
            Value::Integer(id) => Some(*id),
            Value::Text(text) => text.parse().ok(),
            _ => None,
        }
    }

    pub fn stamp(&self) -> Option<&[u8]> {
        match self.get("stamp", 1)? {
            Value::Text(text) => Some(text.as_bytes()),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RowEvent<'a> {
    /// This is the table's name without its schema. A flattened event may lack it.
    pub table: Option<Cow<'a, str>>,
    /// A flattened event that lacks this is an insert or an update.
    pub op: Option<Op>,
    /// A delete has this, and an update may have it.
    pub old: Option<Columns<'a>>,
    pub new: Option<Columns<'a>>,
}
