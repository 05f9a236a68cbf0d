//! What writers conclude of their commits once a standby has taken over.

use std::collections::HashMap;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::model::{Op, WriteCounts};
use crate::workload::{Fate, LoadTable, Stamp, Step, Workload, WriterCursor, find_survivors};

type Rows = HashMap<(LoadTable, i64), Stamp>;

fn apply(workload: &Workload, stamp: Stamp, rows: &mut Rows) {
    for step in workload.script(stamp) {
        match step {
            Step::Truncate => rows.retain(|(table, _), _| !table.is_truncated()),
            Step::Change(change) if change.rolled_back => {}
            Step::Change(change) if change.op == Op::Delete => {
                rows.remove(&(change.table, change.id));
            }
            Step::Change(change) => _ = rows.insert((change.table, change.id), stamp),
            _ => {}
        }
    }
}

/// Three writers commit, and five times a standby that lacks the last commits takes over.
#[test]
fn exactly_the_commits_that_the_standby_lacked_are_lost() {
    let shapes = [
        "rows = 2",
        "rows = [1, 4]\nmix = { insert = 2, update = 2, delete = 3 }\ntruncate = 0.1\naborted = 0.2",
        "mix = { update = 1 }\nhot_keys = 2\ntruncate = 0.05",
    ];
    for seed in 0..60 {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut workload = Workload::for_test(shapes[seed as usize % 3], 3, seed);
        workload.always_leaves_witness = true;
        let mut cursors = [0, 1, 2].map(|writer| WriterCursor::new(&workload, writer));
        let (mut rows, mut times_emptied) = (Rows::new(), 0);
        let counts = &mut WriteCounts::default();
        for _ in 0..5 {
            let mut commits = Vec::new();
            for _ in 0..rng.random_range(0..30) {
                let cursor = &mut cursors[rng.random_range(0..3)];
                cursor.notice_times_emptied(times_emptied);
                let stamp = cursor.next;
                let mut script = workload.script(stamp);
                let effect = script.finish();
                if script.aborts {
                    cursor.conclude(Fate::RolledBack, &effect, counts);
                } else {
                    cursor.conclude(Fate::Committed, &effect, counts);
                    times_emptied += u64::from(script.truncates);
                    commits.push(stamp);
                }
            }
            let lacked = commits.split_off(rng.random_range(0..=commits.len()));
            for stamp in commits {
                apply(&workload, stamp, &mut rows);
            }
            let newest = |writer| {
                rows.values()
                    .filter(|stamp| stamp.writer == writer)
                    .max_by_key(|stamp| stamp.sequence)
                    .copied()
            };
            let stamps: Vec<Stamp> = (0..3).filter_map(newest).collect();
            for (writer, survivors) in find_survivors(&workload, &stamps).iter().enumerate() {
                let lacked: Vec<_> = lacked
                    .iter()
                    .filter(|stamp| stamp.writer == writer)
                    .collect();
                assert_eq!(
                    cursors[writer].fail_over(survivors, counts),
                    lacked.len() as u64,
                    "seed {seed}"
                );
                let ledger = workload.ledger.of_writer(writer);
                assert!(
                    lacked
                        .iter()
                        .all(|stamp| ledger.undone.contains(&stamp.nth))
                );
            }
        }
        assert_eq!(counts.doubted, 0);
    }
}

#[test]
fn commits_that_may_have_left_no_stamp_are_in_doubt_and_not_lost() {
    let workload = Workload::for_test("mix = { update = 1 }\nhot_keys = 1", 1, 1);
    let (mut cursor, mut counts) = (WriterCursor::new(&workload, 0), WriteCounts::default());
    cursor.conclude(
        Fate::Committed,
        &workload.script(cursor.next).finish(),
        &mut counts,
    );
    assert_eq!(
        cursor.fail_over(&find_survivors(&workload, &[])[0], &mut counts),
        0
    );
    assert_eq!(counts.doubted, 1);
    assert!(workload.ledger.of_writer(0).undone.is_empty());
}
