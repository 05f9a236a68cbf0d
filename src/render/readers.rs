//! Picks out the readers among the consumers of a run.

use crate::measure::{ConsumerSnapshot, Snapshot};
use crate::model::ConsumerKind;
use crate::runfile::{ConsumerSection, RunFile};

/// A file that has no `consumers` gives none, though its run may have had one reader.
pub fn readers(run: &RunFile) -> impl Iterator<Item = &ConsumerSection> {
    let consumers = run.consumers.iter();
    consumers.filter(|consumer| consumer.kind == ConsumerKind::Reader)
}

pub fn has_several_readers(run: &RunFile) -> bool {
    readers(run).count() > 1
}

/// Returns the transactions that `consumer` has found fault with so far, if it verifies.
pub fn findings_of(run: &Snapshot, consumer: &ConsumerSnapshot) -> Option<u64> {
    if !run.verifies(consumer) {
        return None;
    }
    Some(consumer.delivery.total_findings().values().sum())
}

/// Returns the sum of the readers' findings, which leaves those of a pipeline out.
pub fn findings_of_readers(run: &Snapshot) -> Option<u64> {
    let mut total = None;
    for consumer in &run.consumers {
        if consumer.id.kind == ConsumerKind::Reader
            && let Some(findings) = findings_of(run, consumer)
        {
            *total.get_or_insert(0) += findings;
        }
    }
    total
}
