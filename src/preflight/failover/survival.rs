//! Chooses the slots to judge and the checks that apply to them, and draws the conclusion.

use super::node::{Node, Slot, Subscription};
use super::{FAILOVER, FIRST_VERSION, copies, primary, standby};
use crate::model::names::some_of;
use crate::model::{RunId, SlotRow};
use crate::preflight::{Check, CheckStatus};

/// A standby that could not be read comes as the text that says why.
pub fn checks(
    primary: &Node,
    subscription: Option<&Subscription>,
    standbys: &[Result<Node, String>],
) -> Vec<Check> {
    let judged = judged_slots(primary, subscription);
    if judged.is_empty() && standbys.is_empty() {
        return Vec::new();
    }
    if primary.in_recovery {
        let text = "the publisher is itself a standby, so its slots were not judged: connect to \
                    its primary, and name this server with --standby";
        return vec![Check::failure(FAILOVER, text)];
    }
    if standbys.is_empty() && !primary::has_standby(primary) {
        return vec![primary::without_standby(primary, &judged)];
    }

    let mut checks = Vec::new();
    if primary.major >= FIRST_VERSION {
        checks.extend(primary::slots(&judged, subscription));
        checks.push(primary::standby_slots(primary));
    } else if standbys.is_empty() || judged.is_empty() {
        checks.push(primary::too_old(primary, &judged));
    }
    for standby in standbys {
        match standby {
            Ok(standby) => checks.extend(on_standby(primary, standby, &judged)),
            Err(text) => checks.push(Check::failure("standby", text)),
        }
    }
    let has_failed = checks.iter().any(|it| it.status == CheckStatus::Failure);
    if primary.major >= FIRST_VERSION && !has_failed {
        checks.push(conclusion(&judged, standbys));
    }
    checks
}

/// Nobody needs a temporary slot, one of an initial copy or one of ours after a failover.
fn judged_slots<'p>(primary: &'p Node, subscription: Option<&Subscription>) -> Vec<&'p Slot> {
    let mut judged = Vec::new();
    for slot in &primary.slots {
        let is_wanted = match subscription {
            Some(subscription) => subscription.slot.as_ref() == Some(&slot.name),
            None => {
                !SlotRow::is_for_initial_copy(&slot.name) && RunId::owning(&slot.name).is_none()
            }
        };
        if is_wanted && slot.is_logical && !slot.temporary {
            judged.push(slot);
        }
    }
    judged
}

fn on_standby(primary: &Node, standby: &Node, judged: &[&Slot]) -> Vec<Check> {
    let mut checks = Vec::new();
    if let Some(check) = standby::not_a_standby(primary, standby) {
        checks.push(check);
    } else if primary.major >= FIRST_VERSION {
        checks.extend(standby::prerequisites(primary, standby));
        checks.extend(copies::checks(primary, standby, judged));
    } else {
        checks.extend(copies::before_17(primary, standby, judged));
    }
    for check in &mut checks {
        check.text = format!("on standby {}: {}", standby.address, check.text);
    }
    checks
}

fn conclusion(judged: &[&Slot], standbys: &[Result<Node, String>]) -> Check {
    let names = some_of(judged.iter().map(|slot| &slot.name));
    let addresses = some_of(standbys.iter().flatten().map(|standby| &standby.address));
    let lacks_worker = |standby: &Node| standby.has_sync_worker == Some(false);
    if !judged.is_empty() && standbys.iter().flatten().any(lacks_worker) {
        let text = format!(
            "slot {names} has a copy on {addresses}, which falls behind for as long as no slot sync worker runs: check again in 10 s"
        );
        return Check::warning(FAILOVER, text);
    }
    let text = if judged.is_empty() {
        "there is no logical slot to judge".into()
    } else if standbys.is_empty() {
        format!(
            "the publisher is ready, but no standby was asked whether it has slot {names}: add \
             --standby CONNINFO"
        )
    } else {
        format!("slot {names} would survive a failover to {addresses}")
    };
    Check::ok(FAILOVER, text)
}

#[cfg(test)]
mod tests {
    use super::super::samples::{assert_only, failover_slot, primary, set, standby};
    use super::*;
    use CheckStatus::{Failure, Warning};

    fn says_it_survives(checks: &[Check]) -> bool {
        checks.iter().any(|it| it.text.contains("would survive"))
    }

    #[test]
    fn a_slot_is_said_to_survive_only_if_every_standby_was_seen_to_have_it() {
        let all_well = checks(&primary(), None, &[Ok(standby())]);
        assert!(all_well.iter().all(|it| it.status == CheckStatus::Ok));
        let mut frozen = standby();
        frozen.has_sync_worker = Some(false);
        assert!(!says_it_survives(&checks(&primary(), None, &[Ok(frozen)])));
        assert!(says_it_survives(&all_well));
        assert!(!says_it_survives(&checks(&primary(), None, &[])));

        let mut empty = standby();
        empty.slots.clear();
        for (second, text) in [(Ok(empty), "no copy"), (Err("refused".into()), "refused")] {
            let found = checks(&primary(), None, &[Ok(standby()), second]);
            assert_only(&found, Failure, text);
            assert!(!says_it_survives(&found));
        }
    }

    #[test]
    fn only_the_users_lasting_slots_are_judged() {
        let mut primary = primary();
        let temporary = Slot {
            temporary: true,
            ..failover_slot("brief")
        };
        let ours = failover_slot(&format!("{}_0", RunId::random()));
        let of_copy = failover_slot("pg_1_sync_2_3");
        let others = [temporary, ours, of_copy, failover_slot("cdc")];
        primary.slots.extend(others);
        let names = |slots: Vec<&Slot>| some_of(slots.iter().map(|slot| &slot.name));
        assert_eq!(names(judged_slots(&primary, None)), "shop, cdc");
        let subscription = Subscription {
            quoted_name: "s".into(),
            slot: Some("cdc".into()),
            failover: Some(true),
        };
        assert_eq!(names(judged_slots(&primary, Some(&subscription))), "cdc");
    }

    #[test]
    fn a_server_without_a_standby_gets_one_line_or_none() {
        let mut primary = primary();
        set(&mut primary, "synchronized_standby_slots", "");
        primary.slots.truncate(1);
        let found = checks(&primary, None, &[]);
        assert_eq!(found.len(), 1);
        assert_only(&found, Warning, "no standby");
        primary.slots.clear();
        assert!(checks(&primary, None, &[]).is_empty());
    }

    #[test]
    fn before_17_a_slot_will_be_lost() {
        let (mut primary, mut standby) = (primary(), standby());
        primary.major = 16;
        standby.major = 16;
        assert_only(&checks(&primary, None, &[]), Failure, "shop will be lost");
        let found = checks(&primary, None, &[Ok(standby.clone())]);
        assert_only(&found, Warning, "another tool");
        assert!(!says_it_survives(&found));
        standby.slots.clear();
        let found = checks(&primary, None, &[Ok(standby)]);
        assert_only(&found, Failure, "shop will be lost");
    }

    #[test]
    fn servers_in_the_wrong_places_are_not_judged() {
        let found = checks(&standby(), None, &[Ok(primary())]);
        assert_only(&found, Failure, "itself a standby");
        let found = checks(&primary(), None, &[Ok(primary())]);
        assert_only(&found, Failure, "not in recovery");
    }
}
