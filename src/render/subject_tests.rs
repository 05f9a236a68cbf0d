//! These tests render a judged slot that is 14 s behind, beside a reader that keeps up.

use super::frame::{Screen, frame};
use super::html::run_page;
use super::progress_lines::ProgressLines;
use super::summary;
use super::tests::{assert_has_row, compare, consumer, lag, plain_run, span};
use crate::measure::Snapshot;
use crate::model::{
    Behind, ConsumerId, Event, EventKind, FindingCounts, FindingKind, Phase, Point,
};
use crate::runfile::{ConsumerSection, RunFile};

const FAR_BEHIND: Option<Behind> = Some(Behind {
    seconds: 14.0,
    at_least: false,
    bytes: 1024,
});

pub(super) fn timeline() -> Vec<Point> {
    vec![Point {
        seconds: 20.0,
        max_lag_seconds: Some(0.001),
        max_behind_seconds: Some(0.0),
        max_subject_lag_seconds: Some(13.0),
        max_subject_behind_seconds: Some(14.0),
        ..Point::default()
    }]
}

fn judged_run() -> RunFile {
    let mut run = plain_run();
    let slot = ConsumerSection {
        subject: true,
        lag: Some(lag(130_000)),
        peak_behind: FAR_BEHIND,
        ..consumer(ConsumerId::slot("<cdc>"))
    };
    run.consumers = vec![consumer(ConsumerId::reader(0)), slot];
    run.total.verify = Some(FindingCounts::from([(FindingKind::Duplicate, 0)]));
    run.not_checked = vec!["what it <delivers>".into()];
    run.timeline = timeline();
    run
}

fn judged_snapshot() -> Snapshot {
    let consumers = [ConsumerId::reader(0), ConsumerId::slot("cdc")];
    let mut run = Snapshot::for_test("[[load]]\nname = 'l'\nrate = 10", &consumers);
    run.elapsed_seconds = 20.0;
    run.timeline = timeline();
    run.consumers[1].status.behind = FAR_BEHIND;
    run
}

pub(super) fn picture(run: &Snapshot) -> String {
    let screen = Screen {
        width: 80,
        height: 24,
        has_color: false,
    };
    frame(run, screen).join("\n")
}

#[track_caller]
pub(super) fn assert_in_order(text: &str, parts: &[&str]) {
    let mut rest = text;
    for part in parts {
        let Some((_, after)) = rest.split_once(part) else {
            panic!("{part:?} is missing or out of order in\n{text}");
        };
        rest = after;
    }
}

#[test]
fn the_summary_leads_with_the_subject_and_labels_the_readers_figures() {
    let text = summary::render(&judged_run());
    let parts = [
        "slot <cdc>",
        "max 13 s",
        "14 s (1 kB)",
        "reader received",
        "reader lag",
        "diagnosis of slot <cdc>: the consumer's side",
        "verdict: ",
        "\n  not checked: what it <delivers>\n",
    ];
    assert_in_order(&text, &parts);
    assert_has_row(&text, "reader verified|0 duplicate");
}

#[test]
fn the_page_leads_with_what_was_not_checked_and_with_the_subject() {
    let page = run_page(&judged_run());
    let parts = [
        "</h1><p class=\"inconclusive\">not checked: what it &lt;delivers&gt;",
        "slot &lt;cdc&gt;: peak behind</span><b>14 s</b>",
        "<h2>Lag of slot &lt;cdc&gt; over time",
        "reader worst lag",
    ];
    assert_in_order(&page, &parts);
    assert!(!page.contains("<cdc>"));
}

#[test]
fn a_comparison_leads_with_the_subject() {
    let text = compare(plain_run(), judged_run());
    assert_has_row(&text, "subject peak behind|-|14 s");
    assert_has_row(&text, "B|not checked: what it <delivers>");
    assert_in_order(&text, &["subject lag p99", "reader lag p99"]);
}

#[test]
fn the_readers_diagnosis_is_not_the_subjects() {
    let mut run = judged_run();
    run.consumers[1].lag = None;
    let title = "of walsoak's reader: too few samples";
    assert!(summary::render(&run).contains(title));
    assert!(run_page(&run).contains(title));
    assert!(compare(run, plain_run()).contains(title));
}

#[test]
fn a_dropped_slot_is_listed_in_the_summary() {
    let mut run = plain_run();
    run.events.push(Event {
        failover: None,
        at_seconds: 5.0,
        kind: EventKind::SlotDropped,
        text: "slot cdc is gone".into(),
        consumer: None,
        fault: None,
    });
    assert_has_row(&summary::render(&run), "5 s|slot_dropped|slot cdc is gone");
}

#[test]
fn what_arrives_while_the_subject_is_drained_does_not_raise_the_rate() {
    let mut run = judged_run();
    run.phases = vec![
        span(Phase::Drain, "reader", 5.0, 0.5),
        span(Phase::Drain, "<cdc>", 5.5, 14.5),
    ];
    run.timeline.clear();
    for second in 0..20 {
        run.timeline.push(Point {
            at_seconds: f64::from(second),
            seconds: 1.0,
            received: Some(50),
            ..Point::default()
        });
    }
    let text = summary::render(&run);
    assert!(text.contains("  50 transactions, 200 rows and 1 MB a second"));
    assert_has_row(&text, "drain|waited 14.5 s for it after the load");
}

#[test]
fn the_live_view_and_the_progress_lines_lead_with_the_subject() {
    let run = judged_snapshot();
    let parts = [
        "slot cdc DOWN, behind 14 s",
        "walsoak's reader: no findings",
        "slot lag",
        "slot behind",
        "reader lag",
    ];
    assert_in_order(&picture(&run), &parts);
    assert_eq!(
        ProgressLines::default().follow(&run).unwrap().trim(),
        "20 s  slot cdc behind 14 s (max lag 13 s), written 0/s, reader received 0/s, reader max \
         lag 1 ms, reader behind unknown, reader findings 0"
    );
}

#[test]
fn a_run_that_drains_says_so_in_place_of_its_rates() {
    let mut run = judged_snapshot();
    run.phases = vec![span(Phase::Drain, "cdc", 10.0, 10.0)];
    assert!(picture(&run).contains("20 s, draining slot cdc"));
    let line = ProgressLines::default().follow(&run).unwrap();
    assert!(line.contains("draining slot cdc") && !line.contains("/s"));
}
