//! What slots make the server keep, how long it will go on doing so, and who holds them back.

use std::cmp::Reverse;

use crate::model::units::{grouped, seconds};
use crate::model::{SlotReport, SlotState};
use crate::render::cells::{or_dash, size};
use crate::render::table::{TextTable, row};

/// Returns the slots that are worth a row, with the one that retains most first. Unless the command
/// is `watch`, a logical slot has one only if it can be invalidated or is held back.
pub fn retaining_slots<'s>(
    command: &str,
    logical: &'s [SlotReport],
    physical: &'s [SlotReport],
) -> Vec<&'s SlotReport> {
    let mut slots = Vec::new();
    for slot in logical {
        let has_news = slot.safe_wal_bytes.is_some() || slot.held_by.is_some();
        if has_news || (command == "watch" && slot.catalog_xmin_age.is_some()) {
            slots.push(slot);
        }
    }
    for slot in physical {
        // Every base backup makes a temporary slot.
        if slot.state != SlotState::Gone || slot.is_meant_to_stay() {
            slots.push(slot);
        }
    }
    slots.sort_by_key(|slot| Reverse(slot.retained_bytes));
    slots
}

pub fn retention(slots: &[&SlotReport]) -> TextTable {
    let header = row![
        "slot",
        "type",
        "state",
        "retained",
        "safe WAL",
        "lasts",
        "catalog age"
    ];
    let mut table = TextTable::new("lllrrrr", header, []);
    for slot in slots {
        table.push(row![
            slot.name,
            slot.slot_type(),
            slot.state,
            or_dash(slot.retained_bytes, size),
            or_dash(slot.safe_wal_bytes, |bytes| size(bytes.max(0) as u64)),
            or_dash(slot.invalidation_seconds, seconds),
            or_dash(slot.catalog_xmin_age, grouped),
        ]);
    }
    table
}

pub fn holders(slots: &[&SlotReport]) -> TextTable {
    let mut table = TextTable::new("ll", row!["slot", "held back by"], []);
    for slot in slots {
        if let Some(holder) = &slot.held_by {
            table.push(row![slot.name, holder]);
        }
    }
    table
}
