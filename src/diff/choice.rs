//! Finds the published tables that `--table` names.

use std::collections::HashSet;

use anyhow::{Result, bail};

use crate::model::names::some_of;
use crate::server::catalog::{Published, Relation};

/// Returns the OIDs of the published tables that `names` stand for, or of all if there are none. A
/// partitioned table stands for its partitions.
pub fn choose(published: &Published, names: &[String]) -> Result<HashSet<u32>> {
    let all: HashSet<u32> = published.tables().map(|(table, _)| table.oid).collect();
    if names.is_empty() {
        return Ok(all);
    }
    let relations = &published.relations;
    let mut chosen = HashSet::new();
    for name in names {
        let named = find(relations.all(), name)?;
        let mut within = Vec::new();
        for (table, relation) in published.tables() {
            let lineage = relations.lineage(relation);
            if lineage.iter().any(|ancestor| ancestor.oid == named.oid) {
                within.push(table.oid);
            }
        }
        if within.is_empty() {
            let lineage = relations.lineage(named);
            match lineage.iter().find(|ancestor| all.contains(&ancestor.oid)) {
                Some(root) => bail!(
                    "{} is published as part of {}: give that to --table",
                    named.quoted,
                    root.quoted
                ),
                None => bail!(
                    "{} is not published, so there is nothing to compare; these are: {}",
                    named.quoted,
                    some_of(published.tables().map(|(_, table)| &table.quoted))
                ),
            }
        }
        chosen.extend(within);
    }
    Ok(chosen)
}

/// A name is taken as it is written, and failing that in lower case, as SQL would.
fn find<'r>(relations: &'r [Relation], name: &str) -> Result<&'r Relation> {
    let tables = || relations.iter().filter(|relation| relation.is_table());
    let unquoted = name.trim().replace('"', "");
    for wanted in [unquoted.clone(), unquoted.to_lowercase()] {
        let mut found = Vec::new();
        for table in tables() {
            let own = table.name.replace('"', "");
            if wanted == own || wanted == format!("{}.{own}", table.schema.replace('"', "")) {
                found.push(table);
            }
        }
        match found[..] {
            [] => {}
            [table] => return Ok(table),
            _ => bail!(
                "--table {name} could be {}: name the schema too",
                some_of(found.iter().map(|table| &table.quoted))
            ),
        }
    }
    bail!(
        "the publisher has no table {name}; it has: {}",
        some_of(tables().map(|table| &table.quoted))
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_found_as_people_type_it() {
        let names = [("public", "orders"), ("eu", "orders"), ("eu", "Items")];
        let relations = names.map(|(schema, name)| {
            let mut relation = Relation::default();
            relation.schema = schema.into();
            relation.name = name.into();
            relation.quoted = format!("{schema}.{name}");
            relation
        });
        let found = |name| match find(&relations, name) {
            Ok(table) => table.quoted.clone(),
            Err(error) => error.to_string(),
        };
        assert_eq!(found("PUBLIC.Orders "), "public.orders");
        assert_eq!(found("eu.\"Items\""), "eu.Items");
        assert_eq!(found("Items"), "eu.Items");
        assert!(found("orders").contains("could be public.orders, eu.orders"));
        assert!(found("items").starts_with("the publisher has no table items"));
    }
}
