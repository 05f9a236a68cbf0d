//! What a standby needs in order to [synchronize slots].
//!
//! [synchronize slots]: https://www.postgresql.org/docs/current/logicaldecoding-explanation.html#LOGICALDECODING-REPLICATION-SLOTS-SYNCHRONIZATION

use super::STANDBY_SLOTS;
use super::node::Node;
use crate::model::standby_slot_names;
use crate::preflight::{Check, CheckStatus};

const STANDBY: &str = "standby";

/// Returns a failure if it is no standby of this cluster, in which case nothing else matters.
pub fn not_a_standby(primary: &Node, standby: &Node) -> Option<Check> {
    let is_another_cluster = match (primary.system_id, standby.system_id) {
        (Some(ours), Some(theirs)) => ours != theirs,
        _ => primary.major != standby.major,
    };
    if is_another_cluster {
        let text = "it belongs to another cluster: name a physical standby of this publisher";
        return Some(Check::failure(STANDBY, text));
    }
    if !standby.in_recovery {
        let text = "it is not in recovery, so it is the publisher itself or has been promoted: \
                    name a standby";
        return Some(Check::failure(STANDBY, text));
    }
    None
}

pub fn prerequisites(primary: &Node, standby: &Node) -> Vec<Check> {
    let mut checks = vec![
        streaming(standby),
        primary_slot_name(primary, standby),
        is_on(
            standby,
            "hot_standby_feedback",
            "the primary may remove catalog rows that a copy needs, and no slot is synchronized",
        ),
        is_on(
            standby,
            "sync_replication_slots",
            "nothing makes copies of the slots or keeps them up to date",
        ),
        wal_level(standby),
        room(primary, standby),
    ];
    checks.extend(dbname(standby));
    let is_ready = checks.iter().all(|check| check.status == CheckStatus::Ok);
    // The server waits 10 s before it starts a worker again, so an absence proves nothing.
    if is_ready && standby.has_sync_worker == Some(false) {
        let text = "it is not running, so the copies are not kept up to date. If that lasts, the \
                    standby's log says why: its role must be let in to the dbname of \
                    primary_conninfo, by a line of pg_hba.conf other than `replication`";
        checks.push(Check::warning("slot sync worker", text));
    }
    checks.extend(not_seen(primary, standby));
    checks
}

fn streaming(standby: &Node) -> Check {
    if standby.is_receiving_wal {
        return Check::ok(STANDBY, "it is in recovery, and has a WAL receiver");
    }
    let text = "it is not streaming WAL: see its log, and mend its primary_conninfo or what keeps \
                it from following the publisher";
    Check::failure(STANDBY, text)
}

fn primary_slot_name(primary: &Node, standby: &Node) -> Check {
    const NAME: &str = "primary_slot_name";
    let name = standby.setting(NAME);
    if name.is_empty() {
        let text = "it is empty, so no slot is synchronized: make a slot on the publisher with \
                    pg_create_physical_replication_slot, name it here, and reload";
        return Check::failure(NAME, text);
    }
    let Some(slot) = primary.slot(name) else {
        let text = format!(
            "the publisher has no slot {name}, and a cascading standby cannot synchronize slots: \
             have it follow the publisher, and there run SELECT \
             pg_create_physical_replication_slot('{name}')"
        );
        return Check::failure(NAME, text);
    };
    if slot.is_logical {
        let text = format!("{name} is a logical slot on the publisher: name a physical one");
        return Check::failure(NAME, text);
    }
    if standby.is_receiving_wal && !slot.active {
        let text = format!(
            "nobody uses slot {name} on the publisher, so this standby follows another server: \
             point its primary_conninfo at the publisher"
        );
        return Check::failure(NAME, text);
    }
    let listed = standby_slot_names(primary.setting(STANDBY_SLOTS));
    if !listed.iter().any(|listed| listed == name) {
        let text = format!(
            "{name} is not in the publisher's {STANDBY_SLOTS}, so a consumer can get ahead of \
             this standby: add it there, and reload"
        );
        return Check::failure(NAME, text);
    }
    Check::ok(NAME, format!("{name}, which is in {STANDBY_SLOTS}"))
}

fn is_on(standby: &Node, name: &'static str, otherwise: &str) -> Check {
    if standby.setting(name) == "on" {
        return Check::ok(name, "on");
    }
    let text = format!("it is off, so {otherwise}: run ALTER SYSTEM SET {name} = on, and reload");
    Check::failure(name, text)
}

fn wal_level(standby: &Node) -> Check {
    const NAME: &str = "wal_level";
    let level = standby.setting(NAME);
    // From PostgreSQL 19 on, a standby takes its effective level from the primary.
    if level == "logical" || standby.setting("effective_wal_level") == "logical" {
        return Check::ok(NAME, "logical");
    }
    let text = format!(
        "it is {level}, so no slot is synchronized: run ALTER SYSTEM SET wal_level = logical, and \
         restart the standby"
    );
    Check::failure(NAME, text)
}

/// A standby copies every failover slot, whichever of them is being judged.
fn room(primary: &Node, standby: &Node) -> Check {
    const NAME: &str = "max_replication_slots";
    let most: usize = standby.setting(NAME).parse().unwrap_or(0);
    let mut needed = standby.slots.len();
    for slot in &primary.slots {
        let is_valid = slot.invalidation_reason.is_none();
        if slot.is_to_be_synced() && is_valid && standby.slot(&slot.name).is_none() {
            needed += 1;
        }
    }
    if needed <= most {
        return Check::ok(NAME, format!("it needs {needed} of {most}"));
    }
    let text = format!(
        "it is {most}, and its own slots and the copies need {needed}: raise it, and restart the \
         standby"
    );
    Check::failure(NAME, text)
}

fn dbname(standby: &Node) -> Option<Check> {
    const NAME: &str = "primary_conninfo";
    if standby.conninfo_has_dbname? {
        return Some(Check::ok(NAME, "it has a dbname"));
    }
    let text = "it has no dbname, so no slot is synchronized: add one, such as dbname=postgres, \
                and reload";
    Some(Check::failure(NAME, text))
}

fn not_seen(primary: &Node, standby: &Node) -> Option<Check> {
    let mut hidden = Vec::new();
    if standby.conninfo_has_dbname.is_none() {
        hidden.push("whether primary_conninfo has a dbname (pg_read_all_settings)");
    }
    if standby.has_sync_worker.is_none() {
        hidden.push(
            "whether the WAL receiver has begun to stream and the slot sync worker runs \
             (pg_read_all_stats)",
        );
    }
    if primary.system_id.is_none() || standby.system_id.is_none() {
        hidden.push("whether it is the same cluster (EXECUTE on pg_control_system, on both)");
    }
    if hidden.is_empty() {
        return None;
    }
    let text = format!(
        "role {} cannot see {}: check again as a role with those rights",
        standby.quoted_role,
        hidden.join(", or ")
    );
    Some(Check::warning("not seen", text))
}

#[cfg(test)]
mod tests {
    use super::super::samples::{assert_only, failover_slot, primary, set, standby};
    use super::*;
    use CheckStatus::{Failure, Warning};

    #[test]
    fn each_wrong_setting_fails_with_its_remedy() {
        for (name, value, text) in [
            ("hot_standby_feedback", "off", "hot_standby_feedback = on"),
            ("sync_replication_slots", "off", "replication_slots = on"),
            ("wal_level", "replica", "wal_level = logical"),
            ("primary_slot_name", "", "it is empty"),
            ("primary_slot_name", "db3", "has no slot db3"),
            ("primary_slot_name", "shop", "is a logical slot"),
        ] {
            let mut standby = standby();
            set(&mut standby, name, value);
            assert_only(&prerequisites(&primary(), &standby), Failure, text);
        }
    }

    #[test]
    fn it_must_stream_from_the_publisher_which_must_wait_for_it() {
        let mut unlisted = primary();
        set(&mut unlisted, STANDBY_SLOTS, "db22");
        let found = prerequisites(&unlisted, &standby());
        assert_only(&found, Failure, "can get ahead");

        let (mut primary, mut standby) = (primary(), standby());
        primary.slots[1].active = false;
        let found = prerequisites(&primary, &standby);
        assert_only(&found, Failure, "follows another server");
        standby.is_receiving_wal = false;
        assert_only(&prerequisites(&primary, &standby), Failure, "not streaming");
    }

    #[test]
    fn there_must_be_room_for_the_copies_that_are_yet_to_come() {
        let mut primary = primary();
        primary.slots.push(failover_slot("second"));
        assert_eq!(room(&primary, &standby()).status, CheckStatus::Ok);
        primary.slots.push(failover_slot("third"));
        assert_only(&[room(&primary, &standby())], Failure, "need 3");
    }

    #[test]
    fn what_is_hidden_is_a_warning_and_what_is_seen_to_be_wrong_is_not() {
        let mut standby = standby();
        standby.has_sync_worker = Some(false);
        assert_only(&prerequisites(&primary(), &standby), Warning, "not running");
        standby.conninfo_has_dbname = Some(false);
        assert_only(&prerequisites(&primary(), &standby), Failure, "no dbname");

        standby.system_id = Some(2);
        assert!(not_a_standby(&primary(), &standby).is_some());
        standby.system_id = None;
        standby.has_sync_worker = None;
        standby.conninfo_has_dbname = None;
        assert!(not_a_standby(&primary(), &standby).is_none());
        for text in ["a dbname", "sync worker", "same cluster"] {
            assert_only(&prerequisites(&primary(), &standby), Warning, text);
        }
    }
}
