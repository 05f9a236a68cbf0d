//! Compares the slots of a standby with those of its primary.

use super::node::{Node, Slot};
use super::primary::too_old;
use crate::model::RunId;
use crate::model::names::some_of;
use crate::model::units::Size;
use crate::preflight::Check;

const SYNCED: &str = "synced slots";

pub fn checks(primary: &Node, standby: &Node, judged: &[&Slot]) -> Vec<Check> {
    let mut checks = slots_of_its_own(primary, standby);
    let mut absent = Vec::new();
    let mut temporary = Vec::new();
    let mut invalidated = Vec::new();
    let mut persistent = Vec::new();
    let mut trailing_bytes = 0;
    for slot in judged {
        // The checks of the primary have said that these will be lost.
        if !slot.failover || slot.invalidation_reason.is_some() {
            continue;
        }
        let name = &slot.name;
        let Some(copy) = standby.slot(name) else {
            absent.push(name.clone());
            continue;
        };
        if !copy.synced {
            absent.push(name.clone());
        } else if let Some(reason) = &copy.invalidation_reason {
            invalidated.push(format!("{name} ({reason})"));
        } else if copy.temporary {
            temporary.push(name.clone());
        } else {
            persistent.push(name);
            trailing_bytes = trailing_bytes.max(slot.confirmed.bytes_since(copy.confirmed));
        }
    }
    for (names, state, remedy) in [
        (
            absent,
            "has no copy",
            "mend what else fails, and allow 30 s. The standby's log says why a copy is not made",
        ),
        (
            temporary,
            "has only a temporary copy",
            "that lasts until the slot has moved past what the standby has reserved. Let its \
             consumer read, end long transactions, and run SELECT pg_log_standby_snapshot() on \
             the publisher",
        ),
        (
            invalidated,
            "has an invalidated copy",
            "synchronization makes it again. For wal_removed raise the standby's \
             max_slot_wal_keep_size, and for rows_removed keep hot_standby_feedback on",
        ),
    ] {
        if !names.is_empty() {
            let names = some_of(names);
            let text = format!("slot {names} {state}, so it would be lost: {remedy}");
            checks.push(Check::failure(SYNCED, text));
        }
    }
    if !persistent.is_empty() {
        let text = format!(
            "slot {} has a persistent copy, which trails it by at most {}",
            some_of(persistent),
            Size(trailing_bytes)
        );
        checks.push(Check::ok(SYNCED, text));
    }
    checks
}

/// The worker exits at a slot that it did not make and whose name it needs (`synchronize_one_slot`).
/// A standby cannot make a failover slot itself, so one that is not synced is from its time as a
/// primary.
fn slots_of_its_own(primary: &Node, standby: &Node) -> Vec<Check> {
    let mut in_the_way = Vec::new();
    let mut left_behind = Vec::new();
    for slot in &standby.slots {
        if slot.synced {
            continue;
        }
        if primary.slot(&slot.name).is_some_and(Slot::is_to_be_synced) {
            in_the_way.push(slot.name.as_str());
        } else if slot.failover && !slot.active {
            left_behind.push(slot.name.as_str());
        }
    }
    let mut checks = Vec::new();
    if let Some(first) = in_the_way.first() {
        let text = format!(
            "slot {} is not a synced copy but has the name of a failover slot, as happens on a \
             former primary. That stops the synchronization of all slots: {}",
            some_of(&in_the_way),
            how_to_drop(first)
        );
        checks.push(Check::failure("slots in the way", text));
    }
    if let Some(first) = left_behind.first() {
        let text = format!(
            "failover slot {} is left from its time as a primary. It holds back WAL and vacuum, \
             and would stop all synchronization if the publisher got one of that name: {}",
            some_of(&left_behind),
            how_to_drop(first)
        );
        checks.push(Check::warning("slots left behind", text));
    }
    checks
}

fn how_to_drop(slot: &str) -> String {
    let sql = format!("on the standby run SELECT pg_drop_replication_slot('{slot}')");
    if RunId::owning(slot).is_some() {
        return format!("a run of walsoak left {slot}, so {sql}");
    }
    format!("if nobody reads it there, {sql}")
}

/// Before PostgreSQL 17, only another tool can have put a slot on the standby.
pub fn before_17(primary: &Node, standby: &Node, judged: &[&Slot]) -> Vec<Check> {
    let mut lost = Vec::new();
    let mut namesakes = Vec::new();
    for &slot in judged {
        if standby.slot(&slot.name).is_some_and(|it| it.is_logical) {
            namesakes.push(&slot.name);
        } else {
            lost.push(slot);
        }
    }
    let mut checks = Vec::new();
    if !lost.is_empty() {
        checks.push(too_old(primary, &lost));
    }
    if !namesakes.is_empty() {
        let text = format!(
            "it has a slot named {}, but PostgreSQL {} synchronizes none. Unless another tool \
             keeps that valid and in step, which was not checked, the slot will be lost",
            some_of(namesakes),
            primary.major
        );
        checks.push(Check::warning(SYNCED, text));
    }
    checks
}

#[cfg(test)]
mod tests {
    use super::super::samples::{assert_only, failover_slot, primary, standby};
    use super::*;
    use crate::preflight::CheckStatus::{Failure, Warning};

    fn of_shop(primary: &Node, standby: &Node) -> Vec<Check> {
        checks(primary, standby, &[&primary.slots[0]])
    }

    #[test]
    fn a_copy_must_be_there_persistent_and_valid() {
        let (primary, mut standby) = (primary(), standby());
        standby.slots[0].temporary = true;
        assert_only(&of_shop(&primary, &standby), Failure, "a temporary copy");
        standby.slots[0].temporary = false;
        standby.slots[0].invalidation_reason = Some("rows_removed".into());
        assert_only(&of_shop(&primary, &standby), Failure, "shop (rows_removed)");
        standby.slots.clear();
        assert_only(&of_shop(&primary, &standby), Failure, "has no copy");
    }

    #[test]
    fn a_namesake_is_not_a_copy() {
        let mut standby = standby();
        standby.slots[0].synced = false;
        let found = of_shop(&primary(), &standby);
        assert_only(&found[..1], Failure, "pg_drop_replication_slot('shop')");
        assert_only(&found[1..], Failure, "has no copy");
    }

    #[test]
    fn a_slot_of_ours_on_a_former_primary_is_in_the_way_of_the_users() {
        let (mut primary, mut standby) = (primary(), standby());
        let ours = failover_slot(&format!("{}_0", RunId::random()));
        standby.slots.push(ours.clone());
        assert_only(&of_shop(&primary, &standby), Warning, "a run of walsoak");
        primary.slots.push(ours);
        assert_only(&of_shop(&primary, &standby), Failure, "a run of walsoak");
    }
}
