//! Writes the rows of one table. Nearly every line is a row, so its names are turned into JSON once.

use std::collections::BTreeMap;

use super::text::{Hex, json_key, write_json, write_text};
use crate::pgoutput::{OldRow, Relation, Tuple, Value};

/// What a Relation message says. Later changes refer to that only by the relation's OID.
pub struct TableNames {
    pub schema: Vec<u8>,
    pub table: Vec<u8>,
    /// This is `,"schema":…,"table":…`.
    fields: Vec<u8>,
    columns: Vec<Column>,
}

struct Column {
    /// This is `"name":`.
    label: Vec<u8>,
    is_key: bool,
}

impl TableNames {
    pub fn of(relation: &Relation<'_>) -> TableNames {
        let mut fields = br#","schema":"#.to_vec();
        write_text(&mut fields, relation.schema);
        fields.extend_from_slice(br#","table":"#);
        write_text(&mut fields, relation.name);
        let mut columns = Vec::new();
        for column in relation.columns.clone() {
            let mut label = Vec::new();
            write_json(&mut label, &json_key(column.name));
            label.push(b':');
            columns.push(Column {
                label,
                is_key: column.is_key,
            });
        }
        TableNames {
            schema: relation.schema.into(),
            table: relation.name.into(),
            fields,
            columns,
        }
    }

    /// Writes the fields of a change that follow its xid.
    pub fn write_change(&self, out: &mut Vec<u8>, old: Option<OldRow<'_>>, new: Option<Tuple<'_>>) {
        out.extend_from_slice(&self.fields);
        if let Some(OldRow::Key(key)) = old {
            out.extend_from_slice(br#","key":"#);
            self.write_tuple(out, key, true);
        }
        if let Some(OldRow::Full(row)) = old {
            out.extend_from_slice(br#","old":"#);
            self.write_tuple(out, row, false);
        }
        if let Some(row) = new {
            out.extend_from_slice(br#","new":"#);
            self.write_tuple(out, row, false);
        }
    }

    /// In a key, the server sends the other columns as null.
    fn write_tuple(&self, out: &mut Vec<u8>, tuple: Tuple<'_>, is_key: bool) {
        out.push(b'{');
        let start = out.len();
        for (column, value) in self.columns.iter().zip(tuple) {
            // A key that is published through a partition's root can have values in other columns
            // too, so only a null is left out.
            if is_key && !column.is_key && value == Value::Null {
                continue;
            }
            if out.len() > start {
                out.push(b',');
            }
            out.extend_from_slice(&column.label);
            match value {
                Value::Text(text) => write_text(out, text),
                Value::Null => out.extend_from_slice(b"null"),
                Value::Unchanged => out.extend_from_slice(br#"{"unchanged":true}"#),
                Value::Binary(bytes) => {
                    write_json(out, &BTreeMap::from([("binary", Hex(bytes).to_string())]))
                }
            }
        }
        out.push(b'}');
    }
}
