use std::collections::BTreeSet;

use crate::model::Op;
use crate::workload::stamp::Keys;
use crate::workload::{Stamp, Step, Workload, mix};

const EVERY_KIND_OF_CHANGE: &str = "
    rows = [1, 30]
    mix = { insert = 2, update = 2, delete = 2 }
    tables = 3
    aborted = 0.1
    savepoint_rows = 9
    savepoint_depth = 3
    savepoint_rollback = 0.3
    truncate = 0.02";

#[test]
fn every_update_and_delete_finds_its_row_through_rollbacks_and_truncates() {
    for seed in 0..20 {
        let workload = Workload::for_test(EVERY_KIND_OF_CHANGE, 1, seed);
        let mut committed = BTreeSet::new();
        let mut keys = Keys::default();
        for sequence in 0..200 {
            let mut script = workload.script(Stamp {
                sequence,
                keys,
                ..Stamp::default()
            });
            let aborts = script.aborts;
            let mut rows = committed.clone();
            let mut savepoints = Vec::new();
            for step in script.by_ref() {
                match step {
                    Step::Change(change) => {
                        let row = (change.table.number(), change.id);
                        match change.op {
                            Op::Insert => assert!(rows.insert(row)),
                            Op::Delete => assert!(rows.remove(&row)),
                            _ => assert!(rows.contains(&row)),
                        }
                    }
                    Step::Truncate => rows.clear(),
                    Step::Savepoint if !aborts => savepoints.push(rows.clone()),
                    Step::Release => assert!(savepoints.pop().is_some()),
                    Step::RollBackSavepoint => rows = savepoints.pop().unwrap(),
                    other => panic!("{other:?}"),
                }
            }
            assert!(savepoints.is_empty());
            assert_eq!(script.effect.arrives, !aborts);
            if !aborts {
                committed = rows;
                keys = script.effect.keys;
            }
        }
    }
}

#[test]
fn the_seed_decides_the_steps() {
    let steps = |seed| -> Vec<Step> {
        let workload = Workload::for_test("rows = [1, 500]", 1, seed);
        workload.script(Stamp::default()).collect()
    };
    assert_eq!(steps(1), steps(1));
    assert_ne!(steps(1), steps(2));
}

/// The first release gave each writer 10^15 ids, from 0. Its keys were the same.
fn id_in_first_release(id: i64) -> u64 {
    let in_block = (id % 1_000_000_000_000) as u64;
    match in_block.checked_sub(500_000_000_000) {
        Some(marker) => 500_000_000_000_000 + marker,
        None => in_block,
    }
}

#[test]
fn a_seed_gives_the_same_changes_as_in_the_first_release() {
    let shape = format!("{EVERY_KIND_OF_CHANGE}\nprepared = 0.1\nddl = 0.1\nunpublished = 0.1");
    let workload = Workload::for_test(&shape, 1, 7);
    let mut stamp = Stamp::default();
    let mut hash = 0;
    for _ in 0..200 {
        let mut script = workload.script(stamp);
        for step in script.by_ref() {
            if let Step::Change(change) = step {
                hash = mix(hash, change.op as u64);
                hash = mix(hash, change.table.number());
                hash = mix(hash, id_in_first_release(change.id));
                hash = mix(hash, u64::from(change.rolled_back));
            }
        }
        stamp = script.effect.stamp_after(stamp);
    }
    assert_eq!(hash, 11_598_798_226_187_180_241);
}

#[test]
fn hot_keys_are_locked_in_ascending_order() {
    let workload = Workload::for_test("rows = 50\nmix = { update = 1 }\nhot_keys = 10", 1, 1);
    let mut ids = Vec::new();
    for step in workload.script(Stamp::default()) {
        let Step::Change(change) = step else {
            panic!("{step:?}");
        };
        ids.push(change.id);
    }
    assert!(ids.is_sorted());
    assert_eq!(ids[0], 0);
    assert_eq!(ids[49], 9);
}
