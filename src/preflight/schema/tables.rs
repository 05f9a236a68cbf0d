//! Whether each published table has a table to go to, and what state that is in.

use super::findings::{Findings, Rule};
use super::pair::TablePair;
use crate::server::catalog::{Contents, CopyState, Published, Receiving, Relation, RelationKind};

const MISSING: Rule = Rule::failure(
    "missing tables",
    "The subscriber has no table of that name, which stops the subscription: make it there, for \
     example with pg_dump --schema-only",
);
const MISSING_PARTITIONS: Rule = Rule::failure(
    "missing partitions",
    "Changes are sent under each partition's own name, and the subscriber has only the parent: \
     make the partitions there, or publish the parent WITH (publish_via_partition_root = true)",
);
const HAS_ROWS: Rule = Rule::failure(
    "tables with rows",
    "They are yet to be copied, and the copy will stop at a duplicate key, or else double the \
     rows. If a subscription has copied them already, check it with --subscription. Otherwise \
     empty them on the subscriber, or use copy_data = false if they are up to date",
);
const MAY_HAVE_ROWS: Rule = Rule::warning(
    "tables that may have rows",
    "They are yet to be copied and must be empty, but on the subscriber they are locked, or this \
     role may not read all of their rows: check again later, or as a role that may",
);
const NOT_SUBSCRIBED: Rule = Rule::warning(
    "tables not subscribed",
    "They are published, but their rows will not arrive until the subscription is refreshed",
);
const TRIGGERS: Rule = Rule::warning(
    "triggers",
    "They fire during the copy and the apply, which slows those down and can stop them: unless \
     that is meant, use ALTER TABLE … ENABLE TRIGGER, with which only local changes fire them",
);

/// Returns the table that receives `source`, or else notes why there is none.
pub fn find_target<'s>(
    publisher: &Published,
    subscriber: &'s Receiving,
    source: &Relation,
    findings: &mut Findings,
) -> Option<&'s Relation> {
    let name = &source.quoted;
    let Some(target) = subscriber.relations.namesake(source) else {
        let mut ancestors = publisher.relations.lineage(source).into_iter();
        if ancestors.any(|ancestor| subscriber.relations.namesake(ancestor).is_some()) {
            findings.add(MISSING_PARTITIONS, name);
        } else {
            findings.add(MISSING, name);
        }
        return None;
    };
    let in_its_place = match target.kind {
        RelationKind::Table | RelationKind::PartitionedTable => return Some(target),
        RelationKind::ForeignTable => "a foreign table",
        RelationKind::View => "a view",
        RelationKind::MaterializedView => "a materialized view",
        RelationKind::Sequence => "a sequence",
    };
    findings.add(MISSING, format!("{name} ({in_its_place} is in its place)"));
    None
}

pub fn check(pair: &TablePair, findings: &mut Findings) {
    if let Some(subscription) = &pair.subscriber.subscription
        && pair.subscriber.copy_state(pair.target) == CopyState::Unsubscribed
    {
        let name = &subscription.quoted_name;
        let sql = format!("ALTER SUBSCRIPTION {name} REFRESH PUBLICATION");
        findings.add_with_sql(NOT_SUBSCRIBED, &pair.target.quoted, sql);
    }
    for leaf in pair.target_leaves() {
        let name = &leaf.quoted;
        for trigger in &leaf.replica_triggers {
            findings.add(TRIGGERS, format!("{trigger} on {name}"));
        }
        if !pair.is_yet_to_be_copied() {
            continue;
        }
        match pair.subscriber.contents.get(&leaf.oid) {
            Some(Contents::Rows) => findings.add(HAS_ROWS, name),
            Some(Contents::Unknown) => findings.add(MAY_HAVE_ROWS, name),
            None => {}
        }
    }
}
