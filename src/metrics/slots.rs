//! Copies the slots that are not our readers'.
//!
//! A physical slot has a state of its own name, because the alerts that go by `walsoak_slot_state`
//! speak of logical consumers.

use super::catalogue::{self as metric, Metric};
use super::registry::Registry;
use crate::measure::Snapshot;
use crate::model::{SlotReport, SlotState};

pub fn publish(registry: &mut Registry, run: &Snapshot) {
    if !run.publisher_is_up {
        return;
    }
    for slot in run.other_slots.iter().chain(&run.physical_slots) {
        if slot.state == SlotState::Gone {
            continue;
        }
        publish_retention(registry, slot);
        if slot.is_physical() {
            publish_state(registry, metric::PHYSICAL_SLOT_STATE, slot);
        } else {
            publish_state(registry, metric::SLOT_STATE, slot);
            publish_decoding(registry, slot);
        }
    }
}

fn publish_retention(registry: &mut Registry, slot: &SlotReport) {
    let name = slot.name.as_str();
    let is_persistent = f64::from(slot.is_meant_to_stay());
    registry.set(
        metric::SLOT_PERSISTENT,
        &[name, slot.slot_type()],
        is_persistent,
    );
    // The series of a logical slot keeps the labels that it was released with.
    let slot_type = if slot.is_physical() {
        slot.slot_type()
    } else {
        ""
    };
    let retained = slot.retained_bytes.map(|bytes| bytes as f64);
    registry.set(metric::SLOT_RETAINED, &[name, slot_type], retained);
    let safe = slot.safe_wal_bytes.map(|bytes| bytes as f64);
    registry.set(metric::SLOT_SAFE_WAL, &[name], safe);
    registry.set(
        metric::SLOT_INVALIDATION,
        &[name],
        slot.invalidation_seconds,
    );
    let age = slot.catalog_xmin_age.map(|age| age as f64);
    registry.set(metric::SLOT_CATALOG_XMIN_AGE, &[name], age);
}

fn publish_state(registry: &mut Registry, metric: Metric, slot: &SlotReport) {
    for state in [
        SlotState::Active,
        SlotState::Inactive,
        SlotState::Invalidated,
    ] {
        let labels = [slot.name.as_str(), &state.to_string()];
        registry.set(metric, &labels, f64::from(slot.state == state));
    }
}

fn publish_decoding(registry: &mut Registry, slot: &SlotReport) {
    let name = &[slot.name.as_str()];
    if let Some(behind) = slot.behind {
        registry.set(metric::SLOT_BEHIND_SECONDS, name, behind.seconds);
        registry.set(metric::SLOT_BEHIND_BYTES, name, behind.bytes as f64);
        registry.set(metric::SLOT_AT_LEAST, name, f64::from(behind.at_least));
    }
    registry.set(metric::SLOT_DRAIN, name, slot.drain_bytes_per_second);
    registry.set(metric::SLOT_CATCH_UP, name, slot.catch_up_seconds);
    registry.set(metric::SLOT_HELD, name, f64::from(slot.held_by.is_some()));
    let decoding = &slot.decoding;
    for (metric, total) in [
        (metric::SLOT_SPILL_BYTES, decoding.spill_bytes),
        (metric::SLOT_SPILL_TRANSACTIONS, decoding.spill_transactions),
        (metric::SLOT_STREAM_BYTES, decoding.stream_bytes),
        (
            metric::SLOT_STREAM_TRANSACTIONS,
            decoding.stream_transactions,
        ),
    ] {
        registry.count(metric, name, total);
    }
}

#[cfg(test)]
mod tests {
    use metrics_exporter_prometheus::PrometheusBuilder;

    use super::*;
    use crate::metrics::registry::render;

    #[test]
    fn only_a_slot_that_would_be_missed_is_persistent_and_only_a_physical_one_has_a_type() {
        let recorder = PrometheusBuilder::new().build_recorder();
        let handle = recorder.handle();
        let mut run = Snapshot::for_test("[[load]]\nname = 'l'\nrate = 10", &[]);
        run.publisher_is_up = true;
        let slot = |name: &str, plugin: &str, temporary| SlotReport {
            name: name.into(),
            plugin: plugin.into(),
            temporary: Some(temporary),
            retained_bytes: Some(7),
            ..SlotReport::default()
        };
        run.other_slots = vec![
            slot("cdc", "pgoutput", false),
            slot("pg_1_sync_2_3", "pgoutput", false),
            slot(&run.info.id.subscription_slot(), "pgoutput", false),
        ];
        run.physical_slots = vec![slot("standby", "", false), slot("backup", "", true)];
        publish(&mut Registry::new(recorder), &run);

        let text = render(&handle);
        let mut persistent = Vec::new();
        for line in text.lines() {
            if line.starts_with("walsoak_slot_persistent") && line.ends_with(" 1") {
                persistent.extend(line.split('"').nth(1));
            }
        }
        persistent.sort();
        assert_eq!(persistent, ["cdc", "standby"]);
        assert!(text.contains(r#"retained_bytes{slot="cdc"} 7"#));
        assert!(text.contains(r#"retained_bytes{slot="standby",type="physical"} 7"#));
        assert!(!text.contains(r#"walsoak_slot_state{slot="standby""#));
    }
}
