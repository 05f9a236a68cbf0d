//! Finds what a run knows of its subjects besides their lag.

use crate::measure::Snapshot;
use crate::model::{ConsumerId, ConsumerKind, SlotReport, SubscriptionReport, WaitReport};
use crate::runfile::RunFile;

use super::labels::consumer_label;

pub fn subscription(run: &RunFile) -> Option<&SubscriptionReport> {
    run.subscriber.as_ref()?.subscription.as_ref()
}

pub fn waits<'a>(run: &'a RunFile, id: &ConsumerId) -> Option<&'a WaitReport> {
    let mut consumers = run.consumers.iter();
    let consumer = consumers.find(|one| one.kind == id.kind && one.name == id.name)?;
    consumer.waits.as_ref()
}

/// The user's subscription goes by its name. The name of ours would tell the user nothing.
pub fn subject_label(id: &ConsumerId, subscription: Option<&SubscriptionReport>) -> String {
    match subscription {
        Some(report) if report.existing && id.kind == ConsumerKind::Subscription => {
            format!("subscription {}", report.name)
        }
        _ => consumer_label(id),
    }
}

/// Whether `slot` is a subject's. A file of the first release does not say.
pub fn is_of_subject(run: &RunFile, slot: &SlotReport) -> bool {
    let mut own_slots = run.consumers.iter().filter_map(|one| one.slot.as_ref());
    own_slots.any(|own| own.name == slot.name)
}

/// Returns the slots that belong to no consumer of the run.
pub fn other_slots(run: &RunFile) -> impl Iterator<Item = &SlotReport> {
    run.slots.iter().filter(|slot| !is_of_subject(run, slot))
}

/// This is [`other_slots`] for a run that goes on.
pub fn other_slots_now(run: &Snapshot) -> impl Iterator<Item = &SlotReport> {
    run.other_slots.iter().filter(|slot| {
        let consumers = run.consumers.iter();
        let mut own_slots = consumers.filter_map(|one| one.status.slot.as_ref());
        !own_slots.any(|own| own.name == slot.name)
    })
}
