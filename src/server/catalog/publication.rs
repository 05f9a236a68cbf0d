//! Works out what some publications send, as `get_rel_sync_entry` in pgoutput.c does.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;

use super::relation::{Relation, RelationKind};
use super::relations::Relations;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
pub struct Operations {
    pub insert: bool,
    pub update: bool,
    pub delete: bool,
    pub truncate: bool,
}

impl Operations {
    /// Whether the subscriber has to find existing rows.
    pub fn need_identity(self) -> bool {
        self.update || self.delete
    }

    /// Returns the commands that are not published.
    pub fn left_out(self) -> Vec<&'static str> {
        let mut commands = Vec::new();
        for (is_published, command) in [
            (self.insert, "INSERT"),
            (self.update, "UPDATE"),
            (self.delete, "DELETE"),
            (self.truncate, "TRUNCATE"),
        ] {
            if !is_published {
                commands.push(command);
            }
        }
        commands
    }

    fn add(&mut self, other: Operations) {
        self.insert |= other.insert;
        self.update |= other.update;
        self.delete |= other.delete;
        self.truncate |= other.truncate;
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct RowFilter {
    /// The columns that it reads.
    pub columns: Vec<String>,
    /// This is unknown if the table was locked.
    pub sql: Option<String>,
    /// The OID of its row in `pg_publication_rel`.
    pub(super) oid: u32,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Publication {
    pub is_for_all_tables: bool,
    pub via_root: bool,
    pub sends_generated: bool,
    pub operations: Operations,
    pub schemas: HashSet<String>,
    pub tables: HashMap<u32, Listing>,
}

/// What a publication says about a table that it names.
#[derive(Debug, Default, Deserialize)]
pub struct Listing {
    pub columns: Option<Vec<String>>,
    pub filter: Option<RowFilter>,
}

/// A table under whose name changes are sent.
#[derive(Debug, Clone, Default)]
pub struct PublishedTable {
    pub oid: u32,
    /// The names of the columns that are sent, in the table's order.
    pub columns: Vec<String>,
    pub has_column_list: bool,
    /// PostgreSQL refuses to send a table for which two publications name different columns.
    pub has_conflicting_columns: bool,
    /// A row is sent if it passes any of these, or if there are none.
    pub row_filters: Vec<RowFilter>,
    pub operations: Operations,
}

impl PublishedTable {
    pub fn sends(&self, column: &str) -> bool {
        self.columns.iter().any(|sent| sent == column)
    }
}

impl Publication {
    /// Returns what `CREATE PUBLICATION … FOR ALL TABLES` would make.
    pub fn for_all_tables() -> Publication {
        Publication {
            is_for_all_tables: true,
            operations: Operations {
                insert: true,
                update: true,
                delete: true,
                truncate: true,
            },
            ..Publication::default()
        }
    }

    fn has_whole_schema(&self, table: &Relation) -> bool {
        self.is_for_all_tables || self.schemas.contains(&table.schema)
    }

    /// Returns the place in `lineage` of the table under whose name the first one is sent.
    fn level(&self, lineage: &[&Relation]) -> Option<usize> {
        let topmost = lineage.iter().rposition(|table| {
            self.has_whole_schema(table) || self.tables.contains_key(&table.oid)
        })?;
        if self.via_root {
            return Some(topmost);
        }
        (lineage[0].kind == RelationKind::Table).then_some(0)
    }

    fn columns(&self, table: &Relation, major: u32) -> Vec<String> {
        let listing = self.tables.get(&table.oid);
        let list = listing.and_then(|listing| listing.columns.as_ref());
        let mut names = Vec::new();
        for column in &table.columns {
            let is_sent = match list {
                Some(list) => list.contains(&column.name) && (major >= 18 || !column.is_generated),
                None => !column.is_generated || (self.sends_generated && !column.is_virtual),
            };
            if is_sent {
                names.push(column.name.clone());
            }
        }
        names
    }
}

/// Returns the tables that one subscription to all of `publications` gets, in the order of their
/// names.
pub fn published_tables(
    publications: &[Publication],
    relations: &Relations,
    major: u32,
) -> Vec<PublishedTable> {
    let mut by_oid: HashMap<u32, PublishedTable> = HashMap::new();
    for leaf in relations.all() {
        if !leaf.is_table() || leaf.is_unlogged || !leaf.partitions.is_empty() {
            continue;
        }
        let lineage = relations.lineage(leaf);
        let levels = publications.iter().map(|each| each.level(&lineage));
        let Some(top) = levels.clone().flatten().max() else {
            continue;
        };
        let mut deciding = Vec::new();
        let mut operations = Operations::default();
        for (publication, level) in publications.iter().zip(levels) {
            if level.is_some() {
                operations.add(publication.operations);
            }
            if level == Some(top) {
                deciding.push(publication);
            }
        }
        let table = by_oid
            .entry(lineage[top].oid)
            .or_insert_with(|| describe(lineage[top], &deciding, major));
        table.operations.add(operations);
    }
    let in_order = relations.all().iter();
    in_order
        .filter_map(|relation| by_oid.remove(&relation.oid))
        .collect()
}

fn describe(relation: &Relation, publications: &[&Publication], major: u32) -> PublishedTable {
    let mut table = PublishedTable {
        oid: relation.oid,
        ..PublishedTable::default()
    };
    let mut sends_every_row = false;
    for (place, publication) in publications.iter().enumerate() {
        let columns = publication.columns(relation, major);
        if place == 0 {
            table.columns = columns;
        } else if columns != table.columns {
            table.has_conflicting_columns = true;
        }
        let listing = publication.tables.get(&relation.oid);
        table.has_column_list |= listing.is_some_and(|listing| listing.columns.is_some());
        match listing.and_then(|listing| listing.filter.as_ref()) {
            Some(filter) if !publication.has_whole_schema(relation) => {
                table.row_filters.push(filter.clone());
            }
            _ => sends_every_row = true,
        }
    }
    if sends_every_row {
        table.row_filters.clear();
    }
    table
}
