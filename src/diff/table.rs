//! One table on both servers, and the SQL that reads it.
//!
//! Every query knows a row by its `id`, the hash of its key, and compares its `hash`, which covers
//! all the columns that are sent. Where there is no key, the two are the same.

use postgres_protocol::escape::escape_literal;

use super::buckets::Buckets;
use super::column::{ComparedColumn, SharedType};
use super::hashing::{HashSettings, Hashing};
use super::side::Both;
use crate::model::{DifferenceKind, ServerRole};

/// Each of these nests the expression one level deeper.
const MOST_NATIVE_HASHES: usize = 100;
/// An example shows this many characters of a value.
const SHOWN_CHARACTERS: usize = 200;

#[derive(Debug, Clone, Default)]
pub struct Source {
    /// This is `schema.name`, quoted.
    pub name: String,
    pub is_partitioned: bool,
    pub row_filter: Option<String>,
}

impl Source {
    /// Returns what follows FROM. A table is published without the rows of those that inherit from it.
    pub fn from(&self) -> String {
        let only = if self.is_partitioned { "" } else { "ONLY " };
        format!("{only}{}", self.name)
    }
}

#[derive(Debug, Clone, Default)]
pub struct TablePair {
    pub name: String,
    pub sources: Both<Source>,
    pub columns: Vec<ComparedColumn>,
    /// These are the key's places in `columns`. There are none if the table has no key.
    pub key: Vec<usize>,
    /// Whether both servers have a B-tree index that begins with the key's first column.
    pub is_indexed: bool,
    /// This is the publisher's size, with TOAST.
    pub bytes: u64,
    /// These are the pages of the publisher's heap, and of its largest partition.
    pub pages: u64,
    pub pages_of_largest_partition: u64,
    pub hash_settings: HashSettings,
}

/// Says which of a table's rows a query reads.
#[derive(Debug, Clone, Default)]
pub struct Scope {
    /// These conditions are on the table's own columns, so that an index can serve them.
    conditions: Vec<String>,
    /// This one is on `id`.
    id_condition: Option<String>,
}

impl Scope {
    pub fn and(&self, condition: String) -> Scope {
        let mut scope = self.clone();
        scope.conditions.push(condition);
        scope
    }

    pub fn in_buckets(&self, buckets: &Buckets) -> Scope {
        if buckets.is_everything() {
            return self.clone();
        }
        self.with_any(&format!("id & {}", buckets.mask()), &buckets.numbers)
    }

    pub fn with_ids(&self, ids: &[i64]) -> Scope {
        self.with_any("id", ids)
    }

    /// From version 14 on, the server makes a hash table of such a list.
    fn with_any(&self, expression: &str, values: &[i64]) -> Scope {
        let values: Vec<String> = values.iter().map(i64::to_string).collect();
        let list = values.join(",");
        Scope {
            conditions: self.conditions.clone(),
            id_condition: Some(format!("({expression}) = ANY ('{{{list}}}'::int8[])")),
        }
    }
}

impl TablePair {
    /// Describes a table of walsoak's own, whose first column is an integer key.
    pub fn alike(name: String, sources: Both<Source>, columns: &[String]) -> TablePair {
        let mut table = TablePair {
            name,
            sources,
            key: vec![0],
            is_indexed: true,
            ..TablePair::default()
        };
        for (place, column) in columns.iter().enumerate() {
            let shared_type = (place == 0).then_some(SharedType::Integer);
            table
                .columns
                .push(ComparedColumn::alike(column, shared_type));
        }
        table
    }

    pub fn key_columns(&self) -> impl Iterator<Item = &ComparedColumn> {
        self.key.iter().map(|place| &self.columns[*place])
    }

    /// Returns why a difference of `kind` may be none, if a column's types give reason for that.
    pub fn doubt(&self, kind: DifferenceKind) -> Option<&str> {
        if kind == DifferenceKind::Changed || self.key.is_empty() {
            return self
                .columns
                .iter()
                .find_map(|column| column.doubt.as_deref());
        }
        self.key_columns()
            .find_map(|column| column.doubt.as_deref())
    }

    /// Returns the column by whose ranges the table can be read a piece at a time, and its type.
    pub fn range_column(&self) -> Option<(&str, &'static str)> {
        if !self.is_indexed {
            return None;
        }
        let first = self.key_columns().next()?;
        Some((&first.shown.publisher, first.shared_type?.for_ranges()?))
    }

    /// Returns the scope of the rows with `keys`, which are as [`TablePair::rows_sql`] gives them.
    pub fn with_keys(&self, keys: &[&str]) -> Scope {
        let mut names = Vec::new();
        let mut values = Vec::new();
        for (place, column) in self.key_columns().enumerate() {
            if let Some(sql_type) = column.shared_type.and_then(SharedType::for_lookups) {
                names.push(column.shown.publisher.as_str());
                values.push(format!("(walsoak_key::text[])[{}]::{sql_type}", place + 1));
            }
        }
        let keys: Vec<String> = keys.iter().map(|key| escape_literal(key)).collect();
        Scope::default().and(format!(
            "({}) IN (SELECT {} FROM unnest(ARRAY[{}]) walsoak_key)",
            names.join(", "),
            values.join(", "),
            keys.join(",")
        ))
    }

    /// Each row of the result has a bucket's number, its rows and the sum of their hashes.
    pub fn sums_sql(&self, side: ServerRole, scope: &Scope, mask: i64) -> String {
        let rows = self.rows_from(side, scope, "");
        format!("SELECT id & {mask}, count(*), sum(hash) FROM {rows} GROUP BY 1")
    }

    /// Each row of the result has an `id`, a `hash`, an `xmin` and, if it is wanted and of use, a key.
    pub fn rows_sql(&self, side: ServerRole, scope: &Scope, wants_keys: bool) -> String {
        let key = if wants_keys {
            self.key_text()
        } else {
            "NULL".into()
        };
        let more = format!(", xmin AS version, {key} AS key");
        let rows = self.rows_from(side, scope, &more);
        format!("SELECT id, hash, version, key FROM {rows}")
    }

    /// Each row of the result has an `id` and a `ctid`, and then two JSON arrays: a hash
    /// of each column, and each column as a literal. Only keys have one, unless `shows_values`.
    pub fn details_sql(&self, side: ServerRole, scope: &Scope, shows_values: bool) -> String {
        let mut hashes = Vec::new();
        let mut literals = Vec::new();
        for (place, column) in self.columns.iter().enumerate() {
            hashes.push(self.hash_settings.hashing.of(&column.compared[side]));
            let value = &column.shown[side];
            literals.push(if !shows_values && !self.key.contains(&place) {
                "NULL".into()
            } else if column.shared_type == Some(SharedType::Integer) {
                format!("coalesce({value}::text, 'NULL')")
            } else {
                format!(
                    "quote_nullable(left({value}::text, {SHOWN_CHARACTERS})) \
                     || CASE WHEN length({value}::text) > {SHOWN_CHARACTERS} THEN '...' ELSE '' END"
                )
            });
        }
        let more = format!(
            ", ctid AS place, ARRAY[{}]::int8[] AS hashes, ARRAY[{}]::text[] AS literals",
            hashes.join(", "),
            literals.join(", ")
        );
        let rows = self.rows_from(side, scope, &more);
        format!("SELECT DISTINCT ON (id) id, place, to_json(hashes), to_json(literals) FROM {rows}")
    }

    /// Returns the table with its row filter, as it follows FROM.
    pub fn filtered(&self, side: ServerRole, scope: &Scope) -> String {
        let source = &self.sources[side];
        let mut sql = format!("{} WHERE true", source.from());
        for condition in source.row_filter.iter().chain(&scope.conditions) {
            sql += &format!(" AND ({condition})");
        }
        sql
    }

    /// Returns what follows FROM in a query on `id`, `hash` and the columns in `more`.
    fn rows_from(&self, side: ServerRole, scope: &Scope, more: &str) -> String {
        let table = self.filtered(side, scope);
        let hash = self.hash_of(self.columns.iter(), side);
        let mut sql = if self.key.is_empty() {
            // Without OFFSET, the server would hash a row again wherever the hash is named.
            format!(
                "(SELECT *, hash AS id FROM (SELECT {hash} AS hash{more} FROM {table} OFFSET 0) \
                 hashed) r"
            )
        } else {
            let id = self.hash_of(self.key_columns(), side);
            format!("(SELECT {id} AS id, {hash} AS hash{more} FROM {table}) r")
        };
        if let Some(condition) = &scope.id_condition {
            sql += &format!(" WHERE {condition}");
        }
        sql
    }

    /// Printing a value takes far longer than hashing it, so only those are printed that must be.
    fn hash_of<'c>(
        &self,
        columns: impl Iterator<Item = &'c ComparedColumn>,
        side: ServerRole,
    ) -> String {
        let hashing = self.hash_settings.hashing;
        let mut hashes = Vec::new();
        let mut printed = Vec::new();
        for (place, column) in columns.enumerate() {
            match column.native_hash(side, place) {
                Some(hash) if hashing == Hashing::Native && place < MOST_NATIVE_HASHES => {
                    hashes.push(hash)
                }
                _ => printed.push(column.compared[side].as_str()),
            }
        }
        if !printed.is_empty() || hashes.is_empty() {
            hashes.push(hashing.of(&printed.join(", ")));
        }
        if hashes.len() == 1 {
            return hashes.remove(0);
        }
        // Hashing once more keeps a sum from staying the same when two rows swap a value.
        format!("hashint8extended(0, {})", hashes.join(" # "))
    }

    /// The key is an array of text. It is NULL unless both servers can find the row by it.
    fn key_text(&self) -> String {
        if !self.is_indexed {
            return "NULL".into();
        }
        let mut values = Vec::new();
        for column in self.key_columns() {
            if column
                .shared_type
                .and_then(SharedType::for_lookups)
                .is_none()
            {
                return "NULL".into();
            }
            values.push(format!("{}::text", column.shown.publisher));
        }
        let values = values.join(", ");
        format!("CASE WHEN num_nulls({values}) = 0 THEN ARRAY[{values}] END")
    }
}
