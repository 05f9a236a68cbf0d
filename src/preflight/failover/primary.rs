//! What the primary alone tells of a failover.

use super::node::{Node, Slot, Subscription};
use super::{FAILOVER, FIRST_VERSION, STANDBY_SLOTS};
use crate::model::names::some_of;
use crate::model::standby_slot_names;
use crate::preflight::Check;

const FAILOVER_SLOTS: &str = "failover slots";

/// Whether anything suggests a standby, be it connected or not.
pub fn has_standby(primary: &Node) -> bool {
    primary.has_physical_walsender
        || primary.slots.iter().any(|slot| !slot.is_logical)
        || !primary.setting(STANDBY_SLOTS).is_empty()
}

pub fn without_standby(primary: &Node, judged: &[&Slot]) -> Check {
    let names = some_of(judged.iter().map(|slot| &slot.name));
    let remedy = if primary.major >= FIRST_VERSION {
        "if you add one, check it with --standby"
    } else {
        "to keep slots, a standby needs PostgreSQL 17"
    };
    let text =
        format!("no standby is seen, so slot {names} will be lost with this server: {remedy}");
    Check::warning(FAILOVER, text)
}

pub fn too_old(primary: &Node, lost: &[&Slot]) -> Check {
    let names = if lost.is_empty() {
        "every logical slot".into()
    } else {
        format!("slot {}", some_of(lost.iter().map(|slot| &slot.name)))
    };
    let text = format!(
        "{names} will be lost in a failover, because PostgreSQL {} copies no slot to a standby: \
         upgrade to 17, or have a tool such as Patroni or pg_failover_slots copy it",
        primary.major
    );
    Check::failure(FAILOVER, text)
}

/// Checks that each slot is one that a standby would copy.
pub fn slots(judged: &[&Slot], subscription: Option<&Subscription>) -> Vec<Check> {
    let mut invalidated = Vec::new();
    let mut unmarked = Vec::new();
    let mut marked = Vec::new();
    for slot in judged {
        if slot.invalidation_reason.is_some() {
            invalidated.push(&slot.name);
        } else if slot.failover {
            marked.push(&slot.name);
        } else {
            unmarked.push(&slot.name);
        }
    }
    let mut checks = Vec::new();
    if !invalidated.is_empty() {
        let text = format!(
            "slot {} is invalidated, and so lost already: drop it, and give its consumer a new \
             slot and a new copy",
            some_of(invalidated)
        );
        checks.push(Check::failure(FAILOVER_SLOTS, text));
    }
    if let Some(first) = unmarked.first() {
        let text = format!(
            "slot {} has failover = false, so it will be lost in a failover: {}",
            some_of(&unmarked),
            how_to_mark(first, subscription)
        );
        checks.push(Check::failure(FAILOVER_SLOTS, text));
    }
    if let Some(first) = marked.first() {
        let text = format!("slot {} has failover = true", some_of(&marked));
        if subscription.is_some_and(|it| it.failover == Some(false)) {
            let text = format!(
                "{text}, but its subscription does not, and so makes the slots of initial copies \
                 without it: {}",
                how_to_mark(first, subscription)
            );
            checks.push(Check::warning(FAILOVER_SLOTS, text));
        } else {
            checks.push(Check::ok(FAILOVER_SLOTS, text));
        }
    }
    checks
}

fn how_to_mark(slot: &str, subscription: Option<&Subscription>) -> String {
    let directly = format!(
        "stop its consumer, and run ALTER_REPLICATION_SLOT \"{slot}\" (FAILOVER true) in a \
         session with replication=database"
    );
    let Some(subscription) = subscription else {
        return format!(
            "disable its subscription and run ALTER SUBSCRIPTION … SET (failover = true), or else \
             {directly}"
        );
    };
    if subscription.failover.is_none() {
        return format!("a subscriber before PostgreSQL 17 cannot set that, so {directly}");
    }
    let alter = format!("ALTER SUBSCRIPTION {}", subscription.quoted_name);
    format!(
        "on the subscriber run, one at a time, {alter} DISABLE; {alter} SET (failover = true); \
         {alter} ENABLE"
    )
}

/// Checks the setting that keeps a consumer from getting ahead of the standbys.
pub fn standby_slots(primary: &Node) -> Check {
    let listed = standby_slot_names(primary.setting(STANDBY_SLOTS));
    if listed.is_empty() {
        let text = "it is empty, so a consumer can receive changes that a failover then undoes, \
                    and skip later ones: list the physical slot of each standby that may be \
                    promoted, and reload. Failover slots then wait while such a standby is away";
        return Check::failure(STANDBY_SLOTS, text);
    }
    let mut faults = Vec::new();
    for name in &listed {
        let fault = match primary.slot(name) {
            None => "which does not exist",
            Some(slot) if slot.is_logical => "which is not a physical slot",
            Some(slot) if slot.invalidation_reason.is_some() => "which is invalidated",
            Some(slot) if !slot.active => "whose standby is not connected",
            Some(_) => continue,
        };
        faults.push(format!("{name}, {fault}"));
    }
    if faults.is_empty() {
        let text = format!("failover slots wait for the standby of {}", some_of(listed));
        return Check::ok(STANDBY_SLOTS, text);
    }
    let text = format!(
        "synchronized_standby_slots names {}, so a failover slot gets no changes: connect a \
         standby through a physical slot of that name, or take it out of the setting",
        faults.join(", and ")
    );
    Check::failure(STANDBY_SLOTS, text)
}

#[cfg(test)]
mod tests {
    use super::super::samples::{assert_only, failover_slot, primary, set};
    use super::*;
    use crate::preflight::CheckStatus::{Failure, Warning};

    #[test]
    fn the_remedy_for_a_slot_suits_its_consumer() {
        for (of_slot, of_subscription, status, text) in [
            (false, Some(false), Failure, "\"A b\" SET (failover = true)"),
            (false, Some(true), Failure, "\"A b\" SET (failover = true)"),
            (false, None, Failure, "SLOT \"shop\" (FAILOVER true)"),
            (true, Some(false), Warning, "its subscription does not"),
        ] {
            let mut slot = failover_slot("shop");
            slot.failover = of_slot;
            let subscription = Subscription {
                quoted_name: "\"A b\"".into(),
                slot: Some("shop".into()),
                failover: of_subscription,
            };
            assert_only(&slots(&[&slot], Some(&subscription)), status, text);
        }
    }

    #[test]
    fn an_invalidated_slot_is_lost_whatever_its_flag() {
        let mut slot = failover_slot("shop");
        slot.invalidation_reason = Some("wal_removed".into());
        assert_only(&slots(&[&slot], None), Failure, "lost already");
    }

    #[test]
    fn every_listed_slot_must_be_physical_and_in_use() {
        let mut primary = primary();
        for (name, invalidation_reason) in [("idle", None), ("lost", Some("wal_removed".into()))] {
            primary.slots.push(Slot {
                name: name.into(),
                invalidation_reason,
                ..Slot::default()
            });
        }
        for (setting, text) in [
            ("", "it is empty"),
            ("db2, typo", "names typo, which does not exist, so"),
            ("DB2,shop", "names shop, which is not a physical slot, so"),
            ("\"idle\"", "names idle, whose standby is not connected"),
            ("lost", "names lost, which is invalidated"),
        ] {
            set(&mut primary, STANDBY_SLOTS, setting);
            assert_only(&[standby_slots(&primary)], Failure, text);
        }
    }
}
