//! One table, view or sequence.

use std::sync::Arc;

use serde::Deserialize;

use super::data_type::DataType;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
pub enum RelationKind {
    #[default]
    #[serde(rename = "r")]
    Table,
    #[serde(rename = "p")]
    PartitionedTable,
    #[serde(rename = "f")]
    ForeignTable,
    #[serde(rename = "v")]
    View,
    #[serde(rename = "m")]
    MaterializedView,
    #[serde(rename = "S")]
    Sequence,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Relation {
    pub oid: u32,
    pub schema: String,
    pub name: String,
    /// This is `schema.name`. It and the next two are quoted where SQL needs it.
    pub quoted: String,
    pub quoted_schema: String,
    pub quoted_owner: String,
    pub kind: RelationKind,
    pub is_unlogged: bool,
    /// This is `relreplident`.
    pub(super) replica_identity: char,
    /// The table that this is a partition of, and its `FOR VALUES` clause there.
    pub parent: Option<u32>,
    pub bound: Option<String>,
    pub partition_key: Option<PartitionKey>,
    /// What the role in question may do, and what the table's owner may.
    pub role_rights: Rights,
    pub owner_rights: Rights,
    pub role_may_become_owner: bool,
    /// The names of its CHECK constraints.
    pub checks: Vec<String>,
    /// The names of the triggers that are enabled `ALWAYS` or for a `REPLICA`.
    pub replica_triggers: Vec<String>,
    /// The valid ones.
    pub indexes: Vec<Index>,
    #[serde(skip)]
    pub columns: Vec<Column>,
    #[serde(skip)]
    pub partitions: Vec<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub struct PartitionKey {
    /// This is `partstrat`.
    pub strategy: char,
    /// An expression is `None`.
    pub columns: Vec<Option<String>>,
}

#[derive(Debug, Clone, Default, Deserialize)]
pub struct Rights {
    pub may_use_schema: bool,
    /// Those of SELECT, INSERT, UPDATE, DELETE and TRUNCATE that are lacking for the whole table.
    pub lacks: Vec<String>,
    pub is_under_row_security: bool,
}

impl Rights {
    /// A grant on single columns does not count.
    pub fn may_read_whole_table(&self) -> bool {
        self.may_use_schema && !self.lacks.iter().any(|right| right == "SELECT")
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Column {
    pub name: String,
    pub quoted: String,
    pub not_null: bool,
    /// An identity column and a generated one have a default too.
    pub has_default: bool,
    pub has_constant_default: bool,
    pub is_generated: bool,
    pub is_virtual: bool,
    pub role_may_select: bool,
    #[serde(skip)]
    pub data_type: Arc<DataType>,
}

#[derive(Debug, Clone, Default, Deserialize)]
pub struct Index {
    pub name: String,
    /// The access method, such as `btree`.
    pub method: String,
    /// The key columns. An expression is `None`.
    pub columns: Vec<Option<String>>,
    pub is_unique: bool,
    pub is_exclusion: bool,
    pub is_partial: bool,
    pub is_primary: bool,
    pub is_deferrable: bool,
    pub is_replica_identity: bool,
}

/// What an update or a delete says about the old row.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Identity<'r> {
    Nothing,
    Key(Vec<&'r str>),
    Full,
}

impl Relation {
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn is_table(&self) -> bool {
        matches!(
            self.kind,
            RelationKind::Table | RelationKind::PartitionedTable
        )
    }

    pub fn identity(&self) -> Identity<'_> {
        let key = match self.replica_identity {
            'f' => return Identity::Full,
            'd' => self.primary_key(),
            'i' => self.key_of(|index| index.is_replica_identity),
            _ => None,
        };
        key.map_or(Identity::Nothing, Identity::Key)
    }

    /// Returns the columns by which an apply worker finds a row here: see
    /// `GetRelationIdentityOrPK` in logical/relation.c.
    pub fn lookup_key(&self) -> Option<Vec<&str>> {
        match self.identity() {
            Identity::Key(key) => Some(key),
            _ => self.primary_key(),
        }
    }

    fn primary_key(&self) -> Option<Vec<&str>> {
        self.key_of(|index| index.is_primary)
    }

    /// Replication makes no use of a deferrable key.
    fn key_of(&self, is_wanted: fn(&Index) -> bool) -> Option<Vec<&str>> {
        let mut indexes = self.indexes.iter();
        let index = indexes.find(|index| is_wanted(index) && !index.is_deferrable)?;
        index.columns.iter().map(Option::as_deref).collect()
    }
}
