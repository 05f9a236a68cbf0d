//! Reads [`synchronized_standby_slots`]. The walsender of a failover slot sends nothing that the
//! standbys of those physical slots have not confirmed.
//!
//! [`synchronized_standby_slots`]: https://www.postgresql.org/docs/current/runtime-config-replication.html#GUC-SYNCHRONIZED-STANDBY-SLOTS

use super::names::some_of;
use super::slot::SlotRow;

/// Returns the names in a value of `synchronized_standby_slots`.
pub fn standby_slot_names(setting: &str) -> Vec<String> {
    let mut names = Vec::new();
    for listed in setting.split(',') {
        let name = listed.trim().trim_matches('"').to_ascii_lowercase();
        if !name.is_empty() {
            names.push(name);
        }
    }
    names
}

/// Lists the slots that `setting` names and no standby is using, if there are any.
pub fn absent_standbys(setting: &str, slots: &[SlotRow]) -> Option<String> {
    let mut absent = Vec::new();
    for name in standby_slot_names(setting) {
        let is_present = slots.iter().any(|slot| slot.name == name && slot.active);
        if !is_present {
            absent.push(name);
        }
    }
    if absent.is_empty() {
        None
    } else {
        Some(some_of(absent))
    }
}

/// Says which slots wait for the `absent` standbys, if any does.
pub fn standby_wait_text(absent: &str, slots: &[SlotRow]) -> Option<String> {
    let mut waiting = Vec::new();
    for slot in slots {
        if slot.failover {
            waiting.push(&slot.name);
        }
    }
    if waiting.is_empty() {
        return None;
    }
    Some(format!(
        "synchronized_standby_slots names {absent}, whose standby is not connected, so failover \
         slot {} gets no changes: start that standby, or take it out of the setting",
        some_of(waiting)
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_standby_is_absent_if_its_slot_is_idle_or_missing() {
        let slot = |name: &str, active| SlotRow {
            name: name.into(),
            active,
            ..SlotRow::default()
        };
        let slots = [slot("up", true), slot("down", false)];
        assert_eq!(absent_standbys("", &slots), None);
        assert_eq!(absent_standbys(" UP ", &slots), None);
        assert_eq!(
            absent_standbys("up, \"down\",gone", &slots).as_deref(),
            Some("down, gone")
        );
    }
}
