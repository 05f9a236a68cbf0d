//! The types of columns, with all that they are made of.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;

use super::query::records;
use crate::Error;
use crate::connect::Connection;

/// This lists each type that a user's column has, once for each modifier, and those within them.
/// A type has equality if it has, or may pass for one that has, a default btree or hash class: see
/// `lookup_type_cache` in typcache.c.
const TYPES: &str = "
    WITH RECURSIVE used (type, modifier) AS (
        SELECT atttypid, atttypmod FROM pg_attribute
        WHERE attrelid >= 16384 AND attnum > 0 AND NOT attisdropped
        UNION
        SELECT part.* FROM used, LATERAL (
            SELECT typbasetype, typtypmod FROM pg_type WHERE oid = type AND typtype = 'd'
            UNION ALL SELECT typelem, modifier FROM pg_type
                WHERE oid = type AND typtype = 'b' AND typlen = -1 AND typelem <> 0
            UNION ALL SELECT atttypid, atttypmod FROM pg_attribute
                WHERE attrelid = (SELECT typrelid FROM pg_type WHERE oid = type)
                AND attnum > 0 AND NOT attisdropped) part),
    classes AS (
        SELECT opcintype FROM pg_opclass JOIN pg_am ON pg_am.oid = opcmethod
        WHERE opcdefault AND amname IN ('btree', 'hash'))
    SELECT type::int8 AS oid, modifier, format_type(type, modifier) AS sql, typname AS name,
        typtype AS kind, type < 16384 AS is_built_in,
        typtype <> 'b' OR type IN (TABLE classes UNION SELECT castsource FROM pg_cast
            WHERE castmethod = 'b' AND castcontext = 'i' AND casttarget IN (TABLE classes))
            AS has_equality,
        typdefaultbin IS NOT NULL OR typdefault IS NOT NULL AS has_default, typnotnull AS not_null,
        CASE WHEN typtype = 'd' THEN json_build_array(json_build_array(typbasetype::int8, typtypmod))
            WHEN typtype = 'b' AND typlen = -1 AND typelem <> 0
                THEN json_build_array(json_build_array(typelem::int8, modifier))
            ELSE to_json(ARRAY(SELECT json_build_array(atttypid::int8, atttypmod) FROM pg_attribute
                WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped ORDER BY attnum))
            END AS parts,
        ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = type ORDER BY enumsortorder) AS labels,
        ARRAY(SELECT conname FROM pg_constraint WHERE contypid = type AND contype = 'c') AS checks
    FROM used JOIN pg_type ON pg_type.oid = type";

/// Types nest no deeper than this in our description, whatever a server sends.
const DEEPEST: usize = 32;

/// A type's OID and its modifier, such as the length of a `varchar`.
pub type TypeId = (u32, i32);

#[derive(Debug, Clone, Default)]
pub struct DataType {
    /// This is as SQL spells it, such as `character varying(10)`.
    pub sql: String,
    /// This is the name in `pg_type`, such as `varchar`.
    pub name: String,
    /// This is -1 if there is none.
    pub modifier: i32,
    pub is_built_in: bool,
    pub has_equality: bool,
    pub has_default: bool,
    pub kind: TypeKind,
}

#[derive(Debug, Clone, Default)]
pub enum TypeKind {
    /// A base type or a range.
    #[default]
    Scalar,
    Enum(Vec<String>),
    Array(Arc<DataType>),
    Composite(Vec<Arc<DataType>>),
    Domain {
        base: Arc<DataType>,
        not_null: bool,
        /// The names of its CHECK constraints.
        checks: Vec<String>,
    },
}

#[derive(Deserialize)]
struct TypeRecord {
    oid: u32,
    modifier: i32,
    sql: String,
    name: String,
    kind: char,
    is_built_in: bool,
    has_equality: bool,
    has_default: bool,
    not_null: bool,
    parts: Vec<TypeId>,
    labels: Vec<String>,
    checks: Vec<String>,
}

/// The types of one database.
pub struct Types {
    records: HashMap<TypeId, TypeRecord>,
    built: HashMap<TypeId, Arc<DataType>>,
}

impl Types {
    pub async fn read(connection: &mut Connection) -> Result<Types, Error> {
        let mut types = Types {
            records: HashMap::new(),
            built: HashMap::new(),
        };
        for record in records::<TypeRecord>(connection, TYPES).await? {
            types.records.insert((record.oid, record.modifier), record);
        }
        Ok(types)
    }

    pub fn get(&mut self, id: TypeId) -> Arc<DataType> {
        self.build(id, 0)
    }

    fn build(&mut self, id: TypeId, depth: usize) -> Arc<DataType> {
        if let Some(built) = self.built.get(&id) {
            return built.clone();
        }
        if depth > DEEPEST {
            return Arc::default();
        }
        let Some(record) = self.records.remove(&id) else {
            return Arc::default();
        };
        let mut parts = Vec::new();
        for part in record.parts {
            parts.push(self.build(part, depth + 1));
        }
        let mut has_equality = parts.iter().all(|part| part.has_equality);
        let kind = match (record.kind, parts.first().cloned()) {
            ('e', _) => TypeKind::Enum(record.labels),
            ('c', _) => TypeKind::Composite(parts),
            ('d', Some(base)) => TypeKind::Domain {
                base,
                not_null: record.not_null,
                checks: record.checks,
            },
            (_, Some(element)) => TypeKind::Array(element),
            (_, None) => {
                has_equality = record.has_equality;
                TypeKind::Scalar
            }
        };
        let built = Arc::new(DataType {
            sql: record.sql,
            name: record.name,
            modifier: record.modifier,
            is_built_in: record.is_built_in,
            has_equality,
            has_default: record.has_default,
            kind,
        });
        self.built.insert(id, built.clone());
        built
    }
}

impl DataType {
    /// Returns the type under any domains.
    pub fn base(&self) -> &DataType {
        match &self.kind {
            TypeKind::Domain { base, .. } => base.base(),
            _ => self,
        }
    }
}
