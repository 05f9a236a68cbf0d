//! Whether the subscriber has a partition for every row.

use std::collections::{HashMap, HashSet};

use super::bounds::{Order, cover_everything, covers};
use super::findings::{Findings, Rule};
use super::pair::TablePair;
use crate::server::catalog::{Bound, Relation, RelationKind};

const MISSING: Rule = Rule::failure(
    "missing partitions",
    "The subscriber has no place for such rows, and the first will stop the copy or the apply: \
     make a partition with those bounds there, or a DEFAULT one",
);
const UNCERTAIN: Rule = Rule::warning(
    "partition bounds",
    "The subscriber's partitions take only some values, and the catalogs do not show that the \
     publisher sends no others. One such row would stop the copy or the apply: compare the bounds \
     with the data, or make a DEFAULT partition",
);
const FOREIGN: Rule = Rule::failure(
    "foreign partitions",
    "The apply cannot write to a foreign table: put an ordinary partition in its place",
);

pub fn check(pair: &TablePair, findings: &mut Findings) {
    if !pair.gets_new_rows() && !pair.sent.operations.update {
        return;
    }
    for leaf in pair.subscriber.relations.leaves(pair.target) {
        if leaf.kind == RelationKind::ForeignTable {
            findings.add(FOREIGN, &leaf.quoted);
        }
    }
    own_bound(pair, findings);
    partitions(pair, pair.source, pair.target, findings);
}

/// A target that is itself a partition refuses rows beyond its bound.
fn own_bound(pair: &TablePair, findings: &mut Findings) {
    let Some(target_parent) = pair.subscriber.relations.parent(pair.target) else {
        return;
    };
    let mut is_covered = None;
    if let Some(source_parent) = pair.publisher.relations.parent(pair.source)
        && source_parent.partition_key == target_parent.partition_key
        && let (Some(source), Some(target)) = (bound(pair.source), bound(pair.target))
    {
        if source == target {
            return;
        }
        if target != Bound::Default {
            is_covered = covers(&[&target], &source, &orders(source_parent, target_parent));
        }
    }
    report(pair, pair.source, is_covered, findings);
}

/// Checks that each row of `source` finds a partition of `target`.
fn partitions(pair: &TablePair, source: &Relation, target: &Relation, findings: &mut Findings) {
    if target.partition_key.is_none() {
        return;
    }
    let targets = pair.subscriber.relations.partitions(target);
    if source.partition_key != target.partition_key {
        if targets.is_empty() {
            report(pair, source, Some(false), findings);
        } else if !takes_everything(pair, target) {
            report(pair, source, None, findings);
        }
        return;
    }

    let mut by_bound = HashMap::new();
    for partition in &targets {
        by_bound.extend(bound(partition).map(|bound| (bound, *partition)));
    }
    let target_bounds: Vec<&Bound> = by_bound.keys().collect();
    let sources = pair.publisher.relations.partitions(source);
    let source_bounds: HashSet<Bound> = sources.iter().filter_map(|part| bound(part)).collect();
    // Where each target is one of the sources, none overlaps another source.
    let is_cut_alike = by_bound.keys().all(|bound| source_bounds.contains(bound));
    let has_no_gap = cover_everything(&target_bounds);
    let has_no_gap_below = targets.iter().all(|part| takes_everything(pair, part));
    let orders = orders(source, target);

    for partition in sources {
        let Some(bound) = bound(partition) else {
            report(pair, partition, None, findings);
            continue;
        };
        if let Some(twin) = by_bound.get(&bound) {
            partitions(pair, partition, twin, findings);
            continue;
        }
        let mut is_covered = if has_no_gap {
            Some(true)
        } else if is_cut_alike {
            Some(false)
        } else {
            covers(&target_bounds, &bound, &orders)
        };
        if is_covered == Some(true) && !has_no_gap_below {
            is_covered = None;
        }
        report(pair, partition, is_covered, findings);
    }
}

fn takes_everything(pair: &TablePair, target: &Relation) -> bool {
    if target.partition_key.is_none() {
        return true;
    }
    let partitions = pair.subscriber.relations.partitions(target);
    let bounds: Vec<Bound> = partitions.iter().filter_map(|part| bound(part)).collect();
    cover_everything(&bounds.iter().collect::<Vec<_>>())
        && partitions.iter().all(|part| takes_everything(pair, part))
}

fn report(pair: &TablePair, source: &Relation, is_covered: Option<bool>, findings: &mut Findings) {
    let mut subject = source.quoted.clone();
    if let Some(bound) = &source.bound {
        subject += &format!(" ({bound})");
    }
    // A row filter may keep back just the rows that have no place.
    let filters = &pair.sent.row_filters;
    for sql in filters.iter().filter_map(|filter| filter.sql.as_ref()) {
        subject += &format!(" WHERE {sql}");
    }
    match is_covered {
        Some(true) => {}
        Some(false) if filters.is_empty() => findings.add(MISSING, subject),
        _ => findings.add(UNCERTAIN, subject),
    }
}

fn bound(partition: &Relation) -> Option<Bound> {
    Bound::parse(partition.bound.as_ref()?)
}

/// Returns the order of each column in the partition key that two tables share.
fn orders(source: &Relation, target: &Relation) -> Vec<Order> {
    let mut orders = Vec::new();
    for name in source.partition_key.iter().flat_map(|key| &key.columns) {
        let name = name.as_deref().unwrap_or_default();
        orders.push(match (source.column(name), target.column(name)) {
            (Some(a), Some(b)) => Order::between(&a.data_type, &b.data_type),
            _ => Order::Unknown,
        });
    }
    orders
}
