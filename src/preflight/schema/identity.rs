//! Whether the subscriber can find the row that an update or a delete is for, and how fast.
//!
//! This follows `logicalrep_rel_mark_updatable` and `FindLogicalRepLocalIndex` in
//! logical/relation.c, and `tuples_equal` in execReplication.c.

use super::columns::full_name;
use super::findings::{Findings, Rule};
use super::pair::TablePair;
use crate::server::catalog::{Identity, Index, Relation};

const NO_KEY: Rule = Rule::failure(
    "no key on the subscriber",
    "The publisher sends only the key of an old row, so the first update or delete will stop the \
     apply: give the subscriber that key, not deferrable",
);
const OTHER_KEY: Rule = Rule::failure(
    "different keys",
    "The subscriber finds rows by columns that the publisher does not send for an old row, so the \
     first update or delete will stop the apply: give both the same replica identity",
);
const NO_EQUALITY: Rule = Rule::failure(
    "types without equality",
    "Under REPLICA IDENTITY FULL the subscriber compares whole rows, so an update or a delete will \
     stop the apply: give its table a primary key, or the column a type such as jsonb or text",
);
const NEVER_EQUAL: Rule = Rule::warning(
    "rows that will not be found",
    "Under REPLICA IDENTITY FULL the subscriber compares whole rows, with NULL for a column that \
     is not sent. These have a default, so updates and deletes will be skipped: give its table a \
     primary key, or drop the default",
);
const SCANS: Rule = Rule::warning(
    "replica identity full",
    "The subscriber has no index that it can use, so each update and delete will scan the table: \
     give it a primary key, or a btree index on a selective column",
);
const SCANS_BEFORE_16: Rule = Rule::warning(
    "replica identity full",
    "Each update and delete will scan the subscriber's table: give it a primary key or a replica \
     identity index, since PostgreSQL uses no other before 16",
);

pub fn check(pair: &TablePair, findings: &mut Findings) {
    let source_leaves = pair.publisher.relations.leaves(pair.source);
    let is_keyless = |leaf: &&Relation| leaf.identity() == Identity::Nothing;
    // The publisher itself refuses to update a table that has no replica identity.
    if !pair.sent.operations.need_identity() || source_leaves.iter().all(is_keyless) {
        return;
    }
    let identity = pair.source.identity();
    // It also refuses if the column list lacks some of the identity.
    let is_listed = |column: &&str| pair.sent.sends(column);
    let is_beyond_list = match &identity {
        Identity::Key(key) => !key.iter().all(is_listed),
        Identity::Full => true,
        Identity::Nothing => false,
    };
    if pair.sent.has_column_list && is_beyond_list {
        return;
    }
    let sent: Vec<&str> = match &identity {
        Identity::Full => pair.sent.columns.iter().map(String::as_str).collect(),
        Identity::Key(key) => key.clone(),
        Identity::Nothing => Vec::new(),
    };
    for leaf in pair.target_leaves() {
        let key = leaf.lookup_key();
        if key.is_none() && identity == Identity::Full {
            whole_rows(pair, leaf, findings);
        } else if sent.is_empty() {
            let subject = format!(
                "{} (the publisher sends none, since only its partitions have one)",
                pair.source.quoted
            );
            findings.add(OTHER_KEY, subject);
        } else if let Some(key) = key {
            if !key.iter().all(|column| sent.contains(column)) {
                let (key, sent) = (key.join(", "), sent.join(", "));
                let subject = format!("{} (needs {key}; gets {sent})", leaf.quoted);
                findings.add(OTHER_KEY, subject);
            }
        } else {
            let mut columns = Vec::new();
            for column in sent.iter().filter_map(|name| pair.source.column(name)) {
                columns.push(column.quoted.as_str());
            }
            let columns = columns.join(", ");
            let sql = format!("ALTER TABLE {} ADD PRIMARY KEY ({columns})", leaf.quoted);
            findings.add_with_sql(NO_KEY, &leaf.quoted, sql);
        }
    }
}

/// Only a key spares the comparison. After any other index, the rows are still compared in full.
fn whole_rows(pair: &TablePair, leaf: &Relation, findings: &mut Findings) {
    for column in leaf.columns.iter().filter(|column| !column.is_generated) {
        if !pair.sent.sends(&column.name) {
            if column.has_default {
                findings.add(NEVER_EQUAL, full_name(leaf, column));
            }
        } else if !column.data_type.has_equality {
            let subject = format!("{} ({})", full_name(leaf, column), column.data_type.sql);
            findings.add(NO_EQUALITY, subject);
        }
    }
    if pair.subscriber.major < 16 {
        findings.add(SCANS_BEFORE_16, &leaf.quoted);
    } else if !leaf.indexes.iter().any(|index| is_usable(pair, index)) {
        findings.add(SCANS, &leaf.quoted);
    }
}

fn is_usable(pair: &TablePair, index: &Index) -> bool {
    let Some(Some(leftmost)) = index.columns.first() else {
        return false;
    };
    let takes_hash = pair.subscriber.major >= 17;
    let has_usable_method = index.method == "btree" || (index.method == "hash" && takes_hash);
    has_usable_method && !index.is_partial && pair.sent.sends(leftmost)
}
