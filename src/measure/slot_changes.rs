//! Notices slots that go, return or are invalidated between two polls.

use std::collections::{BTreeMap, VecDeque};

use crate::model::{EventKind, RunId, SlotRow};

/// The names of this many dropped slots are remembered.
const MAX_DROPPED: usize = 1000;

#[derive(Debug, PartialEq)]
pub struct SlotChange {
    pub kind: EventKind,
    pub slot: String,
    pub text: String,
}

#[derive(Default)]
pub struct SlotChanges {
    last: BTreeMap<String, SlotRow>,
    dropped: VecDeque<String>,
}

impl SlotChanges {
    /// Takes one poll. The slots of walsoak's runs, of initial copies and of base backups come and go
    /// by design, and are left out.
    pub fn observe(&mut self, rows: &[SlotRow]) -> Vec<SlotChange> {
        let mut changes = Vec::new();
        let mut unseen = std::mem::take(&mut self.last);
        for row in rows {
            let is_for_backup = row.temporary && row.plugin.is_none();
            if RunId::owning(&row.name).is_some()
                || SlotRow::is_for_initial_copy(&row.name)
                || is_for_backup
            {
                continue;
            }
            let last = unseen.remove(&row.name);
            changes.extend(self.compare(last.as_ref(), row));
            self.last.insert(row.name.clone(), row.clone());
        }
        for name in unseen.into_keys() {
            changes.push(change(EventKind::SlotDropped, &name, "was dropped"));
            if self.dropped.len() == MAX_DROPPED {
                self.dropped.pop_front();
            }
            self.dropped.push_back(name);
        }
        changes
    }

    /// Forgets the slots' statistics, which a server loses when it crashes.
    pub fn forget_statistics(&mut self) {
        for row in self.last.values_mut() {
            row.decoded_bytes = None;
        }
    }

    fn compare(&mut self, last: Option<&SlotRow>, row: &SlotRow) -> Option<SlotChange> {
        let Some(last) = last else {
            let index = self.dropped.iter().position(|name| *name == row.name)?;
            self.dropped.remove(index);
            return Some(change(EventKind::SlotReturned, &row.name, "was made again"));
        };
        if is_another_slot(last, row) {
            let what = "was dropped and made again";
            return Some(change(EventKind::SlotReturned, &row.name, what));
        }
        if row.invalidated && !last.invalidated {
            let what = match &row.invalidation_reason {
                Some(reason) => format!("was invalidated ({reason})"),
                None => "was invalidated".into(),
            };
            return Some(change(EventKind::SlotInvalidated, &row.name, &what));
        }
        None
    }
}

/// A slot has no identity but its name. These are the things that one slot cannot do.
fn is_another_slot(last: &SlotRow, row: &SlotRow) -> bool {
    if last.plugin != row.plugin || (last.invalidated && !row.invalidated) {
        return true;
    }
    let statistics_were_reset = row.stats_reset.is_some() && row.stats_reset != last.stats_reset;
    match (last.decoded_bytes, row.decoded_bytes) {
        (Some(before), Some(now)) => now < before && !statistics_were_reset,
        _ => false,
    }
}

fn change(kind: EventKind, slot: &str, what: &str) -> SlotChange {
    SlotChange {
        kind,
        slot: slot.into(),
        text: format!("slot {slot} {what}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slot(name: &str, decoded_bytes: u64) -> SlotRow {
        SlotRow {
            name: name.into(),
            decoded_bytes: Some(decoded_bytes),
            ..SlotRow::default()
        }
    }

    fn texts(changes: &mut SlotChanges, rows: &[SlotRow]) -> Vec<String> {
        let found = changes.observe(rows);
        found.into_iter().map(|change| change.text).collect()
    }

    #[test]
    fn a_slot_goes_returns_and_is_invalidated_once_each() {
        let mut changes = SlotChanges::default();
        let copy = slot("pg_16400_sync_16390_7400000000000000001", 0);
        let backup = SlotRow {
            temporary: true,
            ..slot("pg_basebackup_7", 0)
        };
        assert!(texts(&mut changes, &[slot("a", 5), copy, backup]).is_empty());
        assert_eq!(texts(&mut changes, &[]), ["slot a was dropped"]);
        assert_eq!(
            texts(&mut changes, &[slot("a", 0), slot("new", 0)]),
            ["slot a was made again"]
        );
        let lost = SlotRow {
            invalidated: true,
            invalidation_reason: Some("wal_removed".into()),
            ..slot("a", 0)
        };
        let rows = [lost, slot("new", 0)];
        assert_eq!(
            texts(&mut changes, &rows),
            ["slot a was invalidated (wal_removed)"]
        );
        assert!(texts(&mut changes, &rows).is_empty());
    }

    #[test]
    fn statistics_that_start_again_show_a_new_slot_unless_they_were_reset_or_lost() {
        let mut changes = SlotChanges::default();
        changes.observe(&[slot("a", 900)]);
        assert_eq!(
            texts(&mut changes, &[slot("a", 800)]),
            ["slot a was dropped and made again"]
        );
        let reset = SlotRow {
            stats_reset: Some("noon".into()),
            ..slot("a", 700)
        };
        assert!(texts(&mut changes, &[reset]).is_empty());
        changes.forget_statistics();
        assert!(texts(&mut changes, &[slot("a", 0)]).is_empty());
    }
}
