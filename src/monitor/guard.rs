//! Limits the WAL that slots retain.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::Lsn;
use crate::model::units::Size;
use crate::model::{Excess, RehearsalSlot, RunId, SlotRow};
use crate::plan::Plan;

/// What each slot retained when it was first seen. The runs of one command share it.
pub type InitialRetainedWal = Arc<Mutex<HashMap<String, u64>>>;

/// What the guard does about slots that are not ours.
enum OtherSlots {
    /// Our load must not make them grow too much, nor bring them near to being invalidated.
    Guard,
    /// The user gave the limit for this one or, without a name, for all of them.
    Judge(Option<String>),
    Ignore,
}

pub struct WalGuard {
    run_id: RunId,
    limit: Size,
    other_slots: OtherSlots,
    initial: InitialRetainedWal,
    /// The slots that have been found over the limit, which is said only once.
    found_over: HashSet<String>,
}

impl WalGuard {
    pub fn new(run_id: RunId, plan: &Plan, initial: InitialRetainedWal) -> WalGuard {
        let limits = &plan.limits;
        let is_about_others = limits.judge_slot.is_some() || !plan.has_reader();
        let other_slots = if plan.writes_load() {
            OtherSlots::Guard
        } else if limits.max_retained_wal.is_some() && is_about_others {
            OtherSlots::Judge(limits.judge_slot.clone())
        } else {
            OtherSlots::Ignore
        };
        WalGuard {
            run_id,
            limit: limits.max_retained_wal(),
            other_slots,
            initial,
            found_over: HashSet::new(),
        }
    }

    /// Has each slot's growth count from the next poll.
    pub fn start_afresh(&self) {
        self.initial.lock().clear();
    }

    /// Whether the run made `slot`, or its rehearsal's subscription did.
    pub fn is_ours(&self, slot: &SlotRow, all: &[SlotRow]) -> bool {
        if !SlotRow::is_for_initial_copy(&slot.name) {
            return self.run_id.owns(&slot.name);
        }
        let rehearsal = RehearsalSlot::among(self.run_id, all.iter().map(|slot| &slot.name));
        rehearsal.is_some_and(|rehearsal| rehearsal.has_sync_slot(&slot.name))
    }

    /// Returns a slot for which the run must stop. `new_bytes` have been written since the last call.
    pub fn check<'s>(
        &self,
        slots: &'s [SlotRow],
        flush: Lsn,
        new_bytes: u64,
    ) -> Option<(&'s SlotRow, Excess)> {
        let mut initial = self.initial.lock();
        initial.retain(|name, _| slots.iter().any(|slot| slot.name == *name));
        for slot in slots {
            let is_ours = self.is_ours(slot, slots);
            if !is_ours && !matches!(self.other_slots, OtherSlots::Guard) {
                continue;
            }
            let Some(retained) = slot.retained_bytes(flush) else {
                continue;
            };
            let first = *initial.entry(slot.name.clone()).or_insert(retained);
            let growth = Size(retained.saturating_sub(first));
            if growth > self.limit {
                let limit = self.limit;
                return Some((slot, Excess::Growth { growth, limit }));
            }
            // As much again can come before the next poll, and once more before the writers stop.
            if let Some(reserve) = slot.wal_reserve
                && !is_ours
                && reserve.is_low(2 * new_bytes)
            {
                return Some((slot, Excess::LowReserve(reserve)));
            }
        }
        None
    }

    /// Returns a slot that fails the run without ending it, unless it has been returned before.
    pub fn judge<'s>(&mut self, slots: &'s [SlotRow], flush: Lsn) -> Option<(&'s SlotRow, Excess)> {
        let OtherSlots::Judge(only) = &self.other_slots else {
            return None;
        };
        for slot in slots {
            let is_judged = only.as_ref().is_none_or(|name| *name == slot.name);
            let retained = Size(slot.retained_bytes(flush).unwrap_or(0));
            if is_judged && retained > self.limit && self.found_over.insert(slot.name.clone()) {
                return Some((slot, Excess::Total { limit: self.limit }));
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::WalReserve;

    fn guard(load_command: &[&str], limit: Option<u64>) -> WalGuard {
        let mut plan = Plan {
            load_command: load_command.iter().map(Into::into).collect(),
            ..Plan::default()
        };
        plan.limits.max_retained_wal = limit.map(Size);
        WalGuard::new(RunId(1), &plan, InitialRetainedWal::default())
    }

    fn theirs() -> [SlotRow; 1] {
        [SlotRow {
            name: "theirs".into(),
            restart_lsn: Some(Lsn(0)),
            ..SlotRow::default()
        }]
    }

    #[test]
    fn an_old_backlog_is_not_held_against_a_load() {
        let (mut guard, slots) = (guard(&["pgbench"], Some(100)), theirs());
        assert!(guard.check(&slots, Lsn(5000), 0).is_none());
        assert!(guard.check(&slots, Lsn(5100), 0).is_none());
        assert!(guard.check(&slots, Lsn(5101), 0).is_some());
        assert!(guard.judge(&slots, Lsn(5101)).is_none());
    }

    #[test]
    fn without_a_load_a_limit_that_was_given_judges_once_and_stops_nothing() {
        let (mut given, slots) = (guard(&[], Some(100)), theirs());
        assert!(given.judge(&slots, Lsn(100)).is_none());
        assert!(given.judge(&slots, Lsn(101)).is_some());
        assert!(given.judge(&slots, Lsn(102)).is_none());
        assert!(given.check(&slots, Lsn(0), 0).is_none());
        assert!(given.check(&slots, Lsn(5000), 0).is_none());
        assert!(guard(&[], None).judge(&slots, Lsn(u64::MAX)).is_none());
    }

    #[test]
    fn a_rehearsals_sync_slots_are_guarded_and_no_other_subscribers() {
        let rehearsal = RehearsalSlot {
            run: RunId(1),
            subscription_oid: 5,
            system_id: 9,
        };
        for (name, is_guarded) in [("pg_5_sync_1_9", true), ("pg_5_sync_1_8", false)] {
            let [mut sync] = theirs();
            sync.name = name.into();
            let slots = [
                sync,
                SlotRow {
                    name: rehearsal.to_string(),
                    ..SlotRow::default()
                },
            ];
            let guard = guard(&[], Some(100));
            assert!(guard.check(&slots, Lsn(0), 0).is_none());
            assert_eq!(
                guard.check(&slots, Lsn(101), 0).is_some(),
                is_guarded,
                "{name}"
            );
        }
    }

    #[test]
    fn a_faster_load_stops_further_from_invalidating_a_slot() {
        let (guard, mut slots) = (guard(&["pgbench"], None), theirs());
        slots[0].wal_reserve = Some(WalReserve {
            safe_bytes: 500,
            keep_bytes: 900,
        });
        assert!(guard.check(&slots, Lsn(1), 100).is_none());
        assert!(guard.check(&slots, Lsn(1), 101).is_some());
    }
}
