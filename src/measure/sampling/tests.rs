//! These tests make up samples, ten a second, and look at the episodes that come of them.

use super::*;
use crate::model::{Activity, Episode, RowCounts};

fn table(name: &str) -> TableFacts {
    TableFacts {
        name: name.into(),
        subscribed_as: Some(name.into()),
        has_usable_index: true,
        ..TableFacts::default()
    }
}

fn worker(event: Option<(&str, &str)>, tables: &[TableFacts]) -> Process {
    let mut worker = Process::new(ProcessKind::Apply, Wait::of(event));
    worker.tables = tables.iter().cloned().map(Arc::new).collect();
    worker
}

fn idle() -> Process {
    worker(Some(("Activity", "LogicalApplyMain")), &[])
}

fn locked(by: &str) -> Process {
    Process {
        blockers: Some(by.into()),
        ..worker(Some(("Lock", "relation")), &[])
    }
}

fn sample_of(workers: Vec<Process>) -> Sample {
    Sample {
        subscriber: Some(SubscriberSample {
            is_enabled: true,
            workers,
            ..SubscriberSample::default()
        }),
        walsenders: vec![Process::new(ProcessKind::Walsender, Wait::Idle)],
        ..Sample::default()
    }
}

fn work(tables: &[(&str, u64, u64)]) -> Work {
    let mut work = Work::default();
    for (name, inserts, updates) in tables.iter().copied() {
        work.add_table(
            &name.into(),
            RowCounts {
                inserts,
                updates,
                ..RowCounts::default()
            },
        );
    }
    work
}

struct Recorder {
    history: History,
    samples: u32,
    lag_seconds: f64,
}

impl Recorder {
    fn new() -> Recorder {
        Recorder {
            history: History::new(1.0),
            samples: 0,
            lag_seconds: 0.0,
        }
    }

    /// Records `sample` for some seconds, in each of which the lag changes by `slope`.
    fn record(&mut self, mut sample: Sample, seconds: u32, slope: f64) {
        for _ in 0..10 * seconds {
            self.samples += 1;
            self.lag_seconds = (self.lag_seconds + slope / 10.0).max(0.0);
            sample.at_seconds = f64::from(self.samples) / 10.0;
            sample.behind.seconds = self.lag_seconds;
            self.history.record(&sample);
        }
    }

    fn episodes(&self) -> Vec<Episode> {
        self.history.report().episodes
    }
}

#[test]
fn a_lock_gains_the_lag_and_the_work_of_catching_up_gains_none() {
    let mut run = Recorder::new();
    run.record(sample_of(vec![idle()]), 5, 0.0);
    run.record(sample_of(vec![locked("pid 7")]), 14, 1.0);
    run.record(sample_of(vec![worker(None, &[table("t")])]), 28, -0.5);
    run.record(sample_of(vec![idle()]), 5, 0.0);

    let [episode] = &run.episodes()[..] else {
        panic!("{:?}", run.episodes())
    };
    let figures: Vec<_> = episode
        .spells
        .iter()
        .map(|spell| {
            (
                spell.activity,
                spell.from_seconds.round(),
                spell.seconds.round(),
                spell.gained_seconds.round(),
            )
        })
        .collect();
    assert_eq!(
        figures,
        [
            (Activity::LockWait, 5.0, 14.0, 14.0),
            (Activity::Apply, 19.0, 28.0, 0.0)
        ]
    );
    assert!(!episode.inherited);
    let report = run.history.report();
    assert_eq!(
        (report.sampled_seconds.round(), report.by_table["t"].round()),
        (52.0, 28.0)
    );
}

#[test]
fn a_long_run_keeps_its_worst_episodes_and_the_longest_spells_of_each() {
    let mut run = Recorder::new();
    for number in 0..300 {
        let seconds = if number == 3 { 9 } else { 2 };
        run.record(sample_of(vec![locked("pid 7")]), seconds, 1.0);
        run.record(sample_of(vec![idle()]), 2, -100.0);
    }
    run.record(sample_of(vec![locked("the first")]), 5, 1.0);
    for number in 0..300 {
        run.record(
            sample_of(vec![worker(None, &[table(&format!("t{number}"))])]),
            1,
            0.0,
        );
    }

    let report = run.history.report();
    assert_eq!((report.episodes.len(), report.episodes_left_out), (21, 280));
    assert_eq!(report.episodes[0].peak_lag_seconds.round(), 9.0);
    let spells = &report.episodes[20].spells;
    assert_eq!(
        (spells.len(), spells[0].detail.as_deref()),
        (40, Some("the first"))
    );
    assert_eq!(
        (report.by_table.len(), report.by_table["(other)"].round()),
        (101, 200.0)
    );
}

#[test]
fn a_small_lag_is_an_episode_only_if_it_lasts_and_a_jump_was_there_before() {
    for (seconds, episodes) in [(4, 0), (6, 1)] {
        let mut run = Recorder::new();
        run.lag_seconds = 0.3;
        run.record(sample_of(vec![idle()]), seconds, 0.0);
        assert_eq!(run.episodes().len(), episodes);
    }
    let mut run = Recorder::new();
    run.lag_seconds = 60.0;
    run.record(sample_of(vec![worker(None, &[])]), 5, -1.0);
    let episode = &run.episodes()[0];
    assert!(
        episode.inherited && episode.spells[0].gained_seconds < 0.2,
        "{episode:?}"
    );
}

#[test]
fn a_commit_that_has_just_been_applied_still_counts_among_the_changes() {
    let mut run = Recorder::new();
    for (name, rows) in [("larger", 90_000), ("t", 50_000), ("t", 1)] {
        let mut sample = sample_of(vec![worker(None, &[table(name)])]);
        sample.next_commits = vec![(Lsn(9), work(&[(name, rows, 0)]))];
        run.record(sample, 1, 1.0);
    }
    assert_eq!(run.episodes()[0].changes["t"].inserts, 50_000);
}

fn observed(sample: &Sample) -> (Activity, Option<String>) {
    let observation = activity::observe(sample, false);
    (observation.activity, observation.table)
}

#[test]
fn the_locks_and_the_transaction_together_say_which_table_takes_the_time() {
    let keyless = TableFacts {
        has_usable_index: false,
        ..table("keyless")
    };
    let small = TableFacts {
        rows: Some(10),
        ..keyless.clone()
    };
    let audited = TableFacts {
        triggers: Some("audit".into()),
        ..table("audited")
    };
    for (tables, changes, expected, name) in [
        (
            [table("t"), keyless.clone()],
            [("keyless", 0, 1), ("t", 1, 0)],
            Activity::Scan,
            "keyless",
        ),
        (
            [table("t"), keyless],
            [("keyless", 1, 0), ("t", 1, 0)],
            Activity::Apply,
            "t",
        ),
        (
            [table("t"), small],
            [("keyless", 0, 1), ("t", 1, 0)],
            Activity::Apply,
            "t",
        ),
        (
            [table("t"), audited],
            [("audited", 1, 0), ("t", 1, 0)],
            Activity::Trigger,
            "audited",
        ),
    ] {
        let mut sample = sample_of(vec![worker(None, &tables)]);
        sample.next_commits = vec![(Lsn(9), work(&changes))];
        assert_eq!(observed(&sample), (expected, Some(name.into())));
    }
}

#[test]
fn one_scan_does_not_hide_a_later_trigger_and_triggers_that_alternate_are_all_named() {
    let keyless = TableFacts {
        has_usable_index: false,
        rows: Some(50_000),
        ..table("k")
    };
    let triggered = |name: &str| TableFacts {
        triggers: Some(format!("on_{name}")),
        ..table(name)
    };
    let sleep = Some(("Timeout", "PgSleep"));
    for (event, tables, changes, expected) in [
        (
            None,
            [keyless.clone(), triggered("z")],
            [("k", 0, 1), ("z", 100, 0)],
            Some("on_z on z"),
        ),
        (
            None,
            [keyless.clone(), triggered("z")],
            [("k", 0, 100), ("z", 100, 0)],
            None,
        ),
        (
            sleep,
            [keyless, triggered("z")],
            [("k", 0, 100), ("z", 100, 0)],
            Some("on_z on z"),
        ),
        (
            sleep,
            [triggered("u"), triggered("z")],
            [("u", 50, 0), ("z", 50, 0)],
            Some("on_z on z or on_u on u"),
        ),
        (
            sleep,
            [triggered("u"), triggered("z")],
            [("u", 1, 0), ("z", 1, 0)],
            Some("on_z on z"),
        ),
    ] {
        let mut sample = sample_of(vec![worker(event, &tables)]);
        sample.next_commits = vec![(Lsn(9), work(&changes))];
        assert_eq!(
            activity::observe(&sample, false).detail.as_deref(),
            expected
        );
    }
}

#[test]
fn a_table_whose_changes_are_unknown_is_taken_to_be_scanned_only_for_want_of_another_cause() {
    for (triggers, event, expected) in [
        (None, None, Activity::Scan),
        (Some("audit"), None, Activity::Trigger),
        (None, Some(("IO", "DataFileExtend")), Activity::Storage),
    ] {
        let keyless = TableFacts {
            triggers: triggers.map(String::from),
            has_usable_index: false,
            ..table("t")
        };
        assert_eq!(
            observed(&sample_of(vec![worker(event, &[keyless])])).0,
            expected
        );
    }
}

#[test]
fn a_worker_that_commits_is_at_no_table_whatever_it_has_locked() {
    let locked = TableFacts {
        triggers: Some("audit".into()),
        has_usable_index: false,
        ..table("t")
    };
    for (event, expected) in [
        (None, Activity::Commit),
        (Some(("IO", "WalSync")), Activity::Storage),
    ] {
        let committing = Process {
            is_between_changes: true,
            ..worker(event, std::slice::from_ref(&locked))
        };
        assert_eq!(observed(&sample_of(vec![committing])), (expected, None));
    }
}

#[test]
fn a_worker_at_the_end_of_a_commit_may_be_applying_the_next() {
    let batch = work(&[("batch", 50_000, 0)]);
    for (position, locked, next, expected_rows) in [
        (8, "feed", ("feed", 0, 30), 50_000),
        (9, "feed", ("feed", 0, 30), 30),
        (9, "batch", ("batch", 1, 0), 50_000),
        (9, "batch", ("batch", 90_000, 0), 90_000),
    ] {
        let leader = Process {
            position: Some(Lsn(position)),
            ..worker(None, &[table(locked)])
        };
        let mut sample = sample_of(vec![leader.clone()]);
        sample.next_commits = vec![(Lsn(9), batch.clone()), (Lsn(20), work(&[next]))];
        assert_eq!(sample.work_of(&leader).unwrap().rows, expected_rows);
    }
}

#[test]
fn the_waits_are_followed_from_the_leader_to_its_helper_and_back_to_the_walsender() {
    let helper = Process {
        kind: ProcessKind::ParallelApply,
        ..locked("pid 7")
    };
    let waiting = worker(Some(("Lock", "applytransaction")), &[]);
    assert_eq!(
        observed(&sample_of(vec![waiting, helper.clone()])).0,
        Activity::LockWait
    );
    assert_eq!(
        observed(&sample_of(vec![idle(), helper])).0,
        Activity::InTransit
    );
    assert_eq!(observed(&sample_of(Vec::new())).0, Activity::Stopped);

    for (event, of_subscription, of_slot) in [
        (None, Activity::Decode, Activity::Decode),
        (
            Some(("Client", "WalSenderWriteData")),
            Activity::InTransit,
            Activity::NotReading,
        ),
        (
            Some(("Client", "WaitForStandbyConfirmation")),
            Activity::StandbyWait,
            Activity::StandbyWait,
        ),
    ] {
        let mut sample = sample_of(vec![idle()]);
        sample.walsenders[0].wait = Wait::of(event);
        assert_eq!(observed(&sample).0, of_subscription);
        sample.subscriber = None;
        assert_eq!(observed(&sample).0, of_slot);
    }
}

#[test]
fn the_time_between_a_slots_confirmations_is_no_episode() {
    let mut sample = Sample {
        subscriber: None,
        ..sample_of(Vec::new())
    };
    let mut run = Recorder::new();
    run.record(sample.clone(), 10, 1.0);
    assert_eq!(run.episodes(), []);
    sample.walsenders[0].wait = Wait::Cpu;
    run.record(sample, 3, 1.0);
    assert_eq!(run.episodes()[0].peak_lag_seconds.round(), 3.0);
}
