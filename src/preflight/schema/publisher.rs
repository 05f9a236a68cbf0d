//! What the publisher's schema alone says about a migration. PostgreSQL's manual lists the
//! [restrictions](https://www.postgresql.org/docs/current/logical-replication-restrictions.html).

use std::collections::HashSet;

use super::columns::full_name;
use super::findings::{Findings, Rule};
use crate::server::catalog::{Identity, Published, PublishedTable, Relation, RelationKind};

const KEYLESS: Rule = Rule::warning(
    "tables without a key",
    "Their updates and deletes fail on the publisher: add a primary key, or set a replica identity",
);
const KEYLESS_IF_PUBLISHED: Rule = Rule::warning(
    "tables without a key",
    "Publishing them will break the application's updates and deletes on them: first add a \
     primary key, or set a replica identity",
);
const IDENTITY_NOT_SENT: Rule = Rule::warning(
    "unpublished identity",
    "While the table is published, its updates and deletes fail on the publisher: publish every \
     column of the replica identity, and filter rows by no others",
);
const CONFLICTING_COLUMNS: Rule = Rule::failure(
    "column lists",
    "The publications send different columns of them, which one subscription cannot take: make \
     the lists equal",
);
const FULL: Rule = Rule::warning(
    "replica identity full",
    "Each update sends the whole old row, and the subscriber may scan the table for it: use a key",
);
const NO_EQUALITY: Rule = Rule::warning(
    "types without equality",
    "Under REPLICA IDENTITY FULL, an update or a delete will stop a subscriber that has the same \
     table: add a primary key, or use a type such as jsonb or text",
);
const GENERATED: Rule = Rule::warning(
    "generated columns",
    "Their values are not replicated: the subscriber must generate them too",
);
const LEFT_OUT: Rule = Rule::warning(
    "tables left out",
    "Their rows will not arrive: add them with ALTER PUBLICATION, or copy them at the cutover",
);
const UNLOGGED: Rule = Rule::warning(
    "unlogged tables",
    "They write no WAL, and so are not replicated: copy them at the cutover, or make them logged",
);
const SEQUENCES: Rule = Rule::warning(
    "sequences",
    "Their values are not replicated: set them on the subscriber at the cutover",
);
const MATERIALIZED_VIEWS: Rule = Rule::warning(
    "materialized views",
    "They are not replicated: refresh them on the subscriber at the cutover",
);
const LARGE_OBJECTS: Rule = Rule::warning(
    "large objects",
    "They are not replicated: copy them at the cutover with pg_dump, or keep them in bytea columns",
);

/// `is_published` is false if the publication is yet to be made.
pub fn check(publisher: &Published, is_published: bool, findings: &mut Findings) {
    let keyless = if is_published {
        KEYLESS
    } else {
        KEYLESS_IF_PUBLISHED
    };
    findings.always_list(keyless);
    let mut sent_leaves = HashSet::new();
    for (sent, source) in publisher.tables() {
        if sent.has_conflicting_columns {
            findings.add(CONFLICTING_COLUMNS, &source.quoted);
        }
        for leaf in publisher.relations.leaves(source) {
            sent_leaves.insert(leaf.oid);
            if sent.operations.need_identity() && leaf.kind == RelationKind::Table {
                check_identity(publisher, sent, leaf, keyless, findings);
            }
        }
    }
    not_replicated(publisher, &sent_leaves, findings);
}

/// Says what to expect of a subscriber that we cannot look at.
pub fn foresee_subscriber(publisher: &Published, findings: &mut Findings) {
    findings.always_list(FULL);
    for (sent, source) in publisher.tables() {
        let is_full = sent.operations.need_identity() && source.identity() == Identity::Full;
        if is_full {
            findings.add(FULL, &source.quoted);
        }
        let compares_rows = is_full && source.lookup_key().is_none();
        for column in &source.columns {
            if column.is_generated && !sent.sends(&column.name) {
                findings.add(GENERATED, full_name(source, column));
            } else if compares_rows && !column.data_type.has_equality {
                let subject = format!("{} ({})", full_name(source, column), column.data_type.sql);
                findings.add(NO_EQUALITY, subject);
            }
        }
    }
}

/// This follows `CheckCmdReplicaIdentity` in execReplication.c.
fn check_identity(
    publisher: &Published,
    sent: &PublishedTable,
    leaf: &Relation,
    keyless: Rule,
    findings: &mut Findings,
) {
    let table = &leaf.quoted;
    let identity = leaf.identity();
    let key = match &identity {
        Identity::Key(key) => key.clone(),
        Identity::Full => leaf.columns.iter().map(|each| each.name.as_str()).collect(),
        Identity::Nothing => {
            let mut subject = table.clone();
            let mut indexes = leaf.indexes.iter();
            if indexes.any(|index| index.is_primary && index.is_deferrable) {
                subject += " (a deferrable key does not count)";
            }
            let sql = format!("ALTER TABLE {table} REPLICA IDENTITY FULL");
            return findings.add_with_sql(keyless, subject, sql);
        }
    };
    if identity == Identity::Full && sent.has_column_list {
        let subject = format!("{table} (REPLICA IDENTITY FULL allows no column list)");
        return findings.add(IDENTITY_NOT_SENT, subject);
    }
    for column in &leaf.columns {
        let is_in_key = key.contains(&column.name.as_str());
        let must_be_sent = is_in_key && (publisher.major >= 18 || !column.is_generated);
        let mut filters = sent.row_filters.iter();
        let is_filtered = filters.any(|filter| filter.columns.contains(&column.name));
        if (must_be_sent && !sent.sends(&column.name)) || (is_filtered && !is_in_key) {
            findings.add(IDENTITY_NOT_SENT, full_name(leaf, column));
        }
    }
}

fn not_replicated(publisher: &Published, sent_leaves: &HashSet<u32>, findings: &mut Findings) {
    findings.always_list(LEFT_OUT);
    findings.always_list(SEQUENCES);
    for relation in publisher.relations.all() {
        let name = &relation.quoted;
        match relation.kind {
            RelationKind::Table if relation.is_unlogged => {
                findings.add_with_sql(UNLOGGED, name, format!("ALTER TABLE {name} SET LOGGED"));
            }
            RelationKind::Table if !sent_leaves.contains(&relation.oid) => {
                findings.add(LEFT_OUT, name);
            }
            RelationKind::Sequence => findings.add(SEQUENCES, name),
            RelationKind::MaterializedView => {
                let sql = format!("REFRESH MATERIALIZED VIEW {name}");
                findings.add_with_sql(MATERIALIZED_VIEWS, name, sql);
            }
            _ => {}
        }
    }
    if publisher.has_large_objects {
        findings.add(LARGE_OBJECTS, "pg_largeobject_metadata lists some");
    }
}
