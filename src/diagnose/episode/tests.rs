//! Each test makes up episodes, and looks at the causes that are named.

use crate::diagnose::tests::Measurements;
use crate::diagnose::{Cause, Diagnosis, Subject, diagnose};
use crate::model::{
    Activity, ConsumerId, Episode, EpisodeTransaction, HeldWal, RowCounts, Spell,
    SubscriptionErrors, SubscriptionReport, WaitReport,
};

/// Each spell is an activity at table `t`, its seconds, and the lag that it gained.
fn episode(spells: &[(Activity, f64, f64)]) -> Episode {
    let mut episode = Episode::default();
    for (activity, seconds, gained_seconds) in spells.iter().copied() {
        let from_seconds = episode.to_seconds;
        episode.to_seconds += seconds;
        episode.peak_lag_seconds += gained_seconds;
        episode.spells.push(Spell {
            activity,
            table: Some("t".into()),
            detail: None,
            from_seconds,
            to_seconds: episode.to_seconds,
            seconds,
            gained_seconds,
        });
    }
    episode
}

fn with_updates(mut episode: Episode, updates: u64) -> Episode {
    episode.changes.insert(
        "t".into(),
        RowCounts {
            updates,
            ..RowCounts::default()
        },
    );
    episode
}

fn with_large(episode: Episode) -> Episode {
    let largest = EpisodeTransaction {
        tables: vec!["t".into()],
        ..EpisodeTransaction::default()
    };
    Episode {
        largest: Some(largest),
        large_bytes: 20 << 20,
        published_bytes: Some(21 << 20),
        ..episode
    }
}

fn diagnoses(waits: &WaitReport, subscription: &SubscriptionReport) -> Vec<Diagnosis> {
    let run = Measurements::healthy();
    let mut evidence = run.evidence();
    evidence.subjects.push(Subject {
        waits: Some(waits),
        subscription: Some(subscription),
        ..Subject::new(ConsumerId::subscription())
    });
    diagnose(&evidence)
}

fn causes_for(episodes: &[Episode], subscription: &SubscriptionReport) -> Vec<Cause> {
    let waits = WaitReport {
        episodes: episodes.to_vec(),
        ..WaitReport::default()
    };
    diagnoses(&waits, subscription)
        .iter()
        .map(|found| found.cause)
        .collect()
}

fn causes(episodes: &[Episode]) -> Vec<Cause> {
    causes_for(episodes, &SubscriptionReport::default())
}

#[test]
fn catching_up_is_not_blamed_and_a_second_fault_is() {
    let lock = (Activity::LockWait, 30.0, 30.0);
    assert_eq!(
        causes(&[episode(&[lock, (Activity::Apply, 90.0, 0.3)])]),
        [Cause::Lock]
    );
    assert_eq!(
        causes(&[episode(&[lock, (Activity::Scan, 2.0, 2.0)])]),
        [Cause::Lock, Cause::NoIndex]
    );
    assert_eq!(
        causes(&[episode(&[lock, (Activity::Apply, 90.0, 40.0)])]),
        [Cause::Lock, Cause::ApplyCpu]
    );
}

#[test]
fn a_batch_is_blamed_alone_and_not_beside_something_far_worse() {
    let batch = (Activity::Apply, 1.5, 1.5);
    let scan = (Activity::Scan, 14.0, 14.0);
    let alone = with_large(episode(&[batch]));
    assert_eq!(
        causes(std::slice::from_ref(&alone)),
        [Cause::LargeTransaction]
    );
    assert_eq!(causes(&[alone, episode(&[scan])]), [Cause::NoIndex]);
    assert_eq!(
        causes(&[with_large(episode(&[batch, scan]))]),
        [Cause::NoIndex]
    );
}

#[test]
fn a_trigger_is_blamed_only_where_each_row_is_slow() {
    let triggered = episode(&[(Activity::Trigger, 5.0, 5.0)]);
    assert_eq!(
        causes(&[with_updates(triggered.clone(), 1000)]),
        [Cause::Trigger]
    );
    assert_eq!(
        causes(&[with_updates(triggered.clone(), 100_000)]),
        [Cause::ApplyCpu]
    );
    assert_eq!(
        causes(&[with_large(with_updates(triggered, 100_000))]),
        [Cause::LargeTransaction]
    );
}

#[test]
fn a_backlog_from_before_is_blamed_on_the_present_work_only_if_it_does_not_shrink() {
    for (activity, last_lag_seconds, expected) in [
        (Activity::Apply, 59.0, Cause::ApplyCpu),
        (Activity::Apply, 20.0, Cause::EarlierBacklog),
        (Activity::Scan, 20.0, Cause::NoIndex),
    ] {
        let inherited = Episode {
            inherited: true,
            peak_lag_seconds: 60.0,
            last_lag_seconds,
            ..episode(&[(activity, 10.0, 0.0)])
        };
        assert_eq!(causes(&[inherited]), [expected]);
    }
}

#[test]
fn a_busy_walsender_is_explained_by_what_it_read_and_what_came_of_that() {
    for (wal, published, spilled, expected) in [
        (500, Some(0), 400, Cause::UnpublishedWal),
        (500, None, 0, Cause::WalsenderCpu),
        (500, Some(200), 400, Cause::Spill),
        (500, Some(200), 0, Cause::WalsenderCpu),
        (10, Some(0), 0, Cause::WalsenderCpu),
    ] {
        let decoding = Episode {
            wal_bytes: wal << 20,
            published_bytes: published.map(|megabytes: u64| megabytes << 20),
            spill_bytes: spilled << 20,
            ..episode(&[(Activity::Decode, 10.0, 10.0)])
        };
        assert_eq!(causes(&[decoding]), [expected]);
    }
}

fn errors(apply: u64, kind: &str, conflicts: u64) -> Option<SubscriptionErrors> {
    Some(SubscriptionErrors {
        apply,
        sync: 0,
        conflicts: [(kind.to_owned(), conflicts)].into(),
    })
}

#[test]
fn a_conflict_is_named_only_where_the_counters_establish_one() {
    let none = Some(SubscriptionErrors::default());
    for (during, before, worker_starts, seconds, expected) in [
        (
            errors(2, "insert_exists", 2),
            None,
            2,
            10.0,
            Cause::Conflict,
        ),
        (
            errors(2, "update_missing", 2),
            None,
            2,
            10.0,
            Cause::ApplyError,
        ),
        (None, None, 2, 10.0, Cause::ApplyError),
        (None, None, 0, 10.0, Cause::Disconnected),
        (
            none.clone(),
            errors(9, "insert_exists", 9),
            0,
            3.0,
            Cause::Conflict,
        ),
        (
            none.clone(),
            errors(9, "insert_exists", 4),
            0,
            3.0,
            Cause::ApplyError,
        ),
        (
            none,
            errors(9, "insert_exists", 9),
            0,
            30.0,
            Cause::Disconnected,
        ),
    ] {
        let stopped = Episode {
            errors: during,
            worker_starts,
            inherited: true,
            ..episode(&[(Activity::Stopped, seconds, seconds)])
        };
        let subscription = SubscriptionReport {
            errors_before: before,
            restart_seconds: 7.0,
            ..SubscriptionReport::default()
        };
        assert_eq!(causes_for(&[stopped], &subscription), [expected]);
    }
    let outage = Episode {
        errors: errors(1, "insert_exists", 0),
        ..episode(&[
            (Activity::PublisherDown, 2.0, 0.0),
            (Activity::Stopped, 5.0, 5.0),
        ])
    };
    assert_eq!(causes(&[outage]), [Cause::Server]);
    let late_start = Episode {
        worker_starts: 1,
        ..episode(&[(Activity::Stopped, 4.0, 4.0), (Activity::Apply, 0.1, 0.0)])
    };
    assert_eq!(causes(&[late_start]), [Cause::Disconnected]);
}

#[test]
fn a_standby_that_only_the_monitor_saw_hides_no_other_cause() {
    let waits = WaitReport {
        episodes: vec![episode(&[(Activity::LockWait, 5.0, 5.0)])],
        ..WaitReport::default()
    };
    let run = Measurements::healthy();
    let mut evidence = run.evidence();
    evidence.subjects.push(Subject {
        waits: Some(&waits),
        waited_for_standby: Some("east"),
        ..Subject::new(ConsumerId::subscription())
    });
    let found: Vec<Cause> = diagnose(&evidence)
        .iter()
        .map(|found| found.cause)
        .collect();
    assert_eq!(found, [Cause::Lock, Cause::StandbyWait]);
}

#[test]
fn an_open_transaction_is_named_unless_it_is_the_large_one_that_is_named_already() {
    let held = HeldWal {
        holder: "process 7".into(),
        from_seconds: 0.0,
        to_seconds: 4.0,
        bytes: 1 << 30,
    };
    let mut waits = WaitReport {
        held_wal: Some(held),
        ..WaitReport::default()
    };
    let found = diagnoses(&waits, &SubscriptionReport::default());
    assert!(found[0].evidence.contains("1 GB of WAL") && found[0].evidence.contains("process 7"));
    waits
        .episodes
        .push(with_large(episode(&[(Activity::Apply, 5.0, 5.0)])));
    let found = diagnoses(&waits, &SubscriptionReport::default());
    assert_eq!((found.len(), found[0].cause), (1, Cause::LargeTransaction));
}
