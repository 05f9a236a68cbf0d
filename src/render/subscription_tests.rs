//! These tests render a user's subscription, whose names are not safe for a page or a terminal.

use super::html::run_page;
use super::progress_lines::ProgressLines;
use super::subject_tests::{assert_in_order, picture, timeline};
use super::summary;
use super::tests::{assert_has_row, compare, consumer, lag, plain_run};
use crate::measure::Snapshot;
use crate::model::{
    Behind, ConsumerId, CopyReport, ProcessKind, SlotReport, SlotState, SubscribedTable,
    SubscriptionErrors, SubscriptionReport, TableState, WaitReport, WaitTime,
};
use crate::runfile::{ConsumerSection, RunFile, SubscriberSection};

fn behind(seconds: f64) -> Option<Behind> {
    Some(Behind {
        seconds,
        ..Behind::default()
    })
}

fn slot(name: &str) -> SlotReport {
    SlotReport {
        name: name.into(),
        state: SlotState::Active,
        peak_retained_bytes: 1 << 20,
        drain_bytes_per_second: Some(100.0),
        ..SlotReport::default()
    }
}

fn waits(apply: &[(&str, f64)], by_table: &[(&str, f64)]) -> WaitReport {
    let mut report = WaitReport {
        sampled_seconds: 20.0,
        ..WaitReport::default()
    };
    let of_walsender = [("idle", 20.0)];
    for (process, times) in [
        (ProcessKind::Apply, apply),
        (ProcessKind::Walsender, &of_walsender),
    ] {
        for &(wait, seconds) in times {
            report.by_wait.push(WaitTime {
                process,
                wait: wait.into(),
                seconds,
            });
        }
    }
    for &(table, seconds) in by_table {
        report.by_table.insert(table.into(), seconds);
    }
    report
}

fn healthy_report() -> SubscriptionReport {
    SubscriptionReport {
        name: "<shop>".into(),
        existing: true,
        slot: "shop_slot".into(),
        enabled: true,
        errors: Some(SubscriptionErrors::default()),
        errors_before: Some(SubscriptionErrors::default()),
        table_counts: [(TableState::Ready, 4)].into(),
        backlog_grows: Some(false),
        ..SubscriptionReport::default()
    }
}

fn troubled_report() -> SubscriptionReport {
    let mut tables = vec![SubscribedTable {
        name: "public.<new>\u{1b}".into(),
        state: TableState::Absent,
    }];
    for number in 0..8 {
        tables.push(SubscribedTable {
            name: format!("t{number}"),
            state: TableState::Waiting,
        });
    }
    SubscriptionReport {
        enabled: false,
        errors: Some(SubscriptionErrors {
            apply: 1,
            sync: 0,
            conflicts: [("insert_exists".into(), 1)].into(),
        }),
        errors_before: Some(SubscriptionErrors {
            sync: 2,
            ..SubscriptionErrors::default()
        }),
        table_counts: [
            (TableState::Absent, 1),
            (TableState::Waiting, 2000),
            (TableState::Ready, 4),
        ]
        .into(),
        tables,
        copy: Some(CopyReport {
            failing: false,
            tables_done: 4,
            tables: 2004,
            bytes: 30 << 20,
            bytes_per_second: Some(2.0 * 1024.0 * 1024.0),
            seconds_left: Some(89.5),
        }),
        invisible_commits: 1,
        backlog_grows: Some(true),
        backlog_growth_seconds: Some(8.0),
        ..healthy_report()
    }
}

fn locked_waits() -> WaitReport {
    let apply = [
        ("cpu", 2.0),
        ("IO:DataFileRead", 0.1),
        ("Lock:relation", 14.0),
        ("idle", 3.9),
    ];
    waits(&apply, &[("public.<orders>", 15.0), ("public.tiny", 0.1)])
}

/// Returns a watch of a healthy subscription.
pub(super) fn followed_run() -> RunFile {
    let mut run = plain_run();
    let subscription = ConsumerSection {
        subject: true,
        lag: Some(lag(100)),
        slot: Some(slot("shop_slot")),
        waits: Some(waits(&[("idle", 19.6), ("cpu", 0.4)], &[("public.a", 0.4)])),
        ..consumer(ConsumerId::subscription())
    };
    run.consumers = vec![consumer(ConsumerId::reader(0)), subscription];
    run.slots = vec![slot("shop_slot")];
    run.started_at = "2026-03-01T13:00:00Z".into();
    run.subscriber = Some(SubscriberSection {
        behind: behind(0.0),
        peak_behind: behind(0.01),
        apply_errors: Some(0),
        subscription: Some(healthy_report()),
        ..SubscriberSection::default()
    });
    run
}

fn troubled_run() -> RunFile {
    let mut run = followed_run();
    run.subscriber.as_mut().unwrap().subscription = Some(troubled_report());
    run.consumers[1].waits = Some(locked_waits());
    run
}

#[test]
fn a_healthy_subscription_takes_a_few_lines_and_its_slot_is_no_other_slot() {
    let mut run = followed_run();
    let text = summary::render(&run);
    let blocks: Vec<&str> = text.split("\n\n").collect();
    assert!(blocks[1].starts_with("subscription <shop>  PostgreSQL"));
    for row in [
        "applied|peak behind 10 ms, 0 s at the end",
        "backlog|no lasting growth was seen",
        "errors|none during the run",
        "tables|4 of 4 ready",
        "its slot|shop_slot is active, and retained at most 1 MB of WAL",
        "sampled for 20 s|time|share",
        "apply worker|idle|19.6 s|98%",
        "apply by table|public.a|400 ms|2%",
        "walsender|idle|20 s|100%",
    ] {
        assert_has_row(&text, row);
    }
    assert_eq!(
        (blocks[1].lines().count(), blocks[2].lines().count()),
        (7, 4)
    );
    assert!(!text.contains("other slot"), "{text}");

    run.slots.push(slot("theirs"));
    let text = summary::render(&run);
    assert!(text.contains("\ntheirs ") && !text.contains("\nshop_slot"));
}

#[test]
fn the_summary_says_what_is_amiss_and_names_a_few_tables() {
    let text = summary::render(&troubled_run());
    for row in [
        "backlog|grows steadily: 8 s further behind in the last third of the run than in the first",
        "not visible|1 commit had not become visible by the end; the lag above is a lower bound",
        "state|the subscription is disabled",
        "errors|during the run: 1 apply error, 1 insert_exists conflict",
        "before the run: 2 table sync errors",
        "tables|4 of 2,005 ready",
        "1 published, but not in the subscription: public.<new>\\u{1b}",
        "2,000 waiting to be copied: t0, t1, t2, t3, t4 and 1,995 more",
        "initial copy|4 of 2,004 tables done, 30 MB at 2 MB a second, about 90 s left",
        "apply worker|Lock:relation|14 s|70%",
        "on CPU|2 s|10%",
        "apply by table|public.<orders>|15 s|75%",
    ] {
        assert_has_row(&text, row);
    }
    assert!(!text.contains("DataFileRead") && !text.contains("tiny"));
}

#[test]
fn a_backlog_that_began_late_has_grown() {
    let mut run = followed_run();
    let subscriber = run.subscriber.as_mut().unwrap();
    subscriber
        .subscription
        .as_mut()
        .unwrap()
        .backlog_growth_seconds = Some(3.0);
    assert!(summary::render(&run).contains("  has grown: 3 s further behind"));
}

#[test]
fn errors_that_were_not_counted_are_not_shown_as_none() {
    let mut run = followed_run();
    for (version, row) in [
        ("14.20", "errors|not counted by PostgreSQL 14"),
        ("18.6", "errors|unknown"),
    ] {
        let subscriber = run.subscriber.as_mut().unwrap();
        subscriber.server.version = version.into();
        subscriber.subscription.as_mut().unwrap().errors = None;
        assert_has_row(&summary::render(&run), row);
    }
}

#[test]
fn the_page_has_every_wait_and_every_table_as_text() {
    let page = run_page(&troubled_run());
    let parts = [
        "subscription &lt;shop&gt;: p99 lag",
        "Where the time of subscription &lt;shop&gt; went",
        "<td>Lock:relation</td>",
        "width: 70.0%",
        "<td>IO:DataFileRead</td>",
        "<td>public.tiny</td>",
        "from samples over 20 s",
        "The state of 9 of the 2,005 published tables",
        "<td>t7</td><td>waiting to be copied</td>",
    ];
    assert_in_order(&page, &parts);
    for raw in ["<shop>", "<orders>", "<new>", "\u{1b}"] {
        assert!(!page.contains(raw), "{raw}");
    }
}

#[test]
fn the_shares_of_several_workers_add_up_to_the_whole() {
    let mut run = followed_run();
    run.consumers[1].waits = Some(waits(&[], &[("a", 45.0), ("b", 15.0)]));
    let text = summary::render(&run);
    assert_has_row(&text, "apply by table|a|45 s|75%");
    assert!(!text.contains("apply worker"));
}

#[test]
fn a_comparison_has_the_errors_the_tables_and_the_largest_waits() {
    let text = compare(followed_run(), troubled_run());
    for row in [
        "subject|subscription <shop>|subscription <shop>",
        "apply errors|0|1",
        "backlog|no lasting growth|grows steadily",
        "subscribed tables|4 of 4 ready|4 of 2,005 ready",
        "apply worker, sampled|idle 98%|Lock:relation 70%",
        "apply by table, sampled|public.a 2%|public.<orders> 75%",
    ] {
        assert_has_row(&text, row);
    }
}

#[test]
fn the_live_view_and_the_progress_lines_show_errors_and_the_copy() {
    let mut run = Snapshot::for_test(
        "[[load]]\nname = 'l'\nrate = 10",
        &[ConsumerId::subscription()],
    );
    run.elapsed_seconds = 20.0;
    run.timeline = timeline();
    run.timeline[0].max_slot_behind_seconds = Some(14.0);
    run.other_slots = vec![slot("shop_slot")];
    let status = &mut run.consumers[0].status;
    status.behind = behind(14.0);
    status.slot = Some(slot("shop_slot"));
    status.subscription = Some(troubled_report());
    status.waits = Some(locked_waits());
    let parts = [
        "subscription <shop>",
        "behind 14 s",
        "disabled, 1 apply error, 1 insert_exists conflict, 1 published table not in",
        "initial copy: 4 of 2,004 tables done, 30 MB at 2 MB a second, about 90 s left",
    ];
    assert_in_order(&ProgressLines::default().follow(&run).unwrap(), &parts);
    let picture = picture(&run);
    assert_in_order(&picture, &parts);
    assert!(picture.contains("sampled so far: Lock:relation 70%, idle"));
    assert!(!picture.contains("worst slot"), "{picture}");
}
