//! Lists what the publisher has and replication never brings.

use std::collections::HashSet;

use crate::model::names::some_of;
use crate::server::catalog::{Published, RelationKind};

/// Returns a line for each kind of thing. With `--table`, it keeps to the `chosen` tables.
pub fn not_replicated(
    published: &Published,
    chosen: &HashSet<u32>,
    has_table_flag: bool,
) -> Vec<String> {
    let mut columns = Vec::new();
    let mut partial = Vec::new();
    for (table, relation) in published.tables() {
        if !chosen.contains(&table.oid) {
            continue;
        }
        for column in &relation.columns {
            if !table.sends(&column.name) {
                columns.push(format!("{}.{}", relation.quoted, column.quoted));
            }
        }
        if !table.row_filters.is_empty() {
            partial.push(relation.quoted.clone());
        }
    }

    let mut unpublished = Vec::new();
    let mut unlogged = Vec::new();
    let mut views = Vec::new();
    let relations = &published.relations;
    if !has_table_flag {
        for relation in relations.all() {
            let lineage = relations.lineage(relation);
            let is_published = lineage.iter().any(|table| chosen.contains(&table.oid));
            let name = relation.quoted.clone();
            match relation.kind {
                RelationKind::Table if relation.is_unlogged => unlogged.push(name),
                RelationKind::Table if !is_published => unpublished.push(name),
                RelationKind::MaterializedView => views.push(name),
                _ => {}
            }
        }
    }

    let mut lines = Vec::new();
    for (kind, names) in [
        ("tables that are not published", unpublished),
        ("unlogged tables", unlogged),
        ("materialized views", views),
        ("generated or unlisted columns", columns),
        ("rows outside the row filter of", partial),
    ] {
        if !names.is_empty() {
            lines.push(format!("{kind}: {}", some_of(names)));
        }
    }
    if published.has_large_objects && !has_table_flag {
        lines.push("large objects".into());
    }
    lines
}
