//! A primary and a standby on which the slot `shop` would survive, for tests to spoil.

use super::node::{Node, Slot};
use crate::preflight::{Check, CheckStatus};

pub fn failover_slot(name: &str) -> Slot {
    Slot {
        name: name.into(),
        is_logical: true,
        failover: true,
        ..Slot::default()
    }
}

pub fn primary() -> Node {
    let physical = Slot {
        name: "db2".into(),
        active: true,
        ..Slot::default()
    };
    let mut node = Node {
        major: 17,
        system_id: Some(1),
        slots: vec![failover_slot("shop"), physical],
        ..Node::default()
    };
    set(&mut node, "synchronized_standby_slots", "db2");
    node
}

pub fn standby() -> Node {
    let copy = Slot {
        synced: true,
        ..failover_slot("shop")
    };
    let mut node = Node {
        address: "db2:5432".into(),
        major: 17,
        in_recovery: true,
        is_receiving_wal: true,
        system_id: Some(1),
        has_sync_worker: Some(true),
        conninfo_has_dbname: Some(true),
        slots: vec![copy],
        ..Node::default()
    };
    set(&mut node, "hot_standby_feedback", "on");
    set(&mut node, "sync_replication_slots", "on");
    set(&mut node, "primary_slot_name", "db2");
    set(&mut node, "wal_level", "logical");
    set(&mut node, "max_replication_slots", "2");
    node
}

pub fn set(node: &mut Node, name: &str, value: &str) {
    node.settings.insert(name.into(), value.into());
}

/// Asserts that exactly one check is not `ok`, and that it has this status and this text in it.
#[track_caller]
pub fn assert_only(checks: &[Check], status: CheckStatus, text: &str) {
    let mut found = checks.to_vec();
    found.retain(|check| check.status != CheckStatus::Ok);
    assert!(
        found.len() == 1 && found[0].status == status && found[0].text.contains(text),
        "expected only a {status} with {text:?}: {found:#?}"
    );
}
