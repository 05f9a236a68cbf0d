//! These tests render what the first release's files lack: consumers and phases.

use super::comparison::RunComparison;
use super::html::run_page;
use super::summary;
use crate::model::{
    Behind, ConsumerId, Event, EventKind, FaultReport, FindingCounts, FindingKind, Latency, Phase,
    PhaseSpan, RowCounts, SlotReport, Stage,
};
use crate::runfile::{ConsumerSection, FindingExample, RunFile, StreamSection};

/// Returns the samples of 1 to 100 times `unit_micros`, so that each percentile differs.
pub(super) fn lag(unit_micros: u64) -> Latency {
    let mut latency = Latency::default();
    for factor in 1..=100 {
        latency.record(factor * unit_micros);
    }
    latency
}

/// Returns a watch of 20 s that lists no consumers and no phases.
pub(super) fn plain_run() -> RunFile {
    let rows = RowCounts {
        inserts: 4000,
        ..RowCounts::default()
    };
    let mut run = RunFile {
        elapsed_seconds: 20.0,
        ..RunFile::default()
    };
    run.total.stream = Some(StreamSection {
        committed: 1000,
        rows,
        bytes: 20 << 20,
        ..StreamSection::default()
    });
    run.total.seconds.insert(Stage::Lag, lag(10));
    run.tables.insert("orders".into(), rows);
    run
}

/// Returns a consumer of which nothing was measured.
pub(super) fn consumer(id: ConsumerId) -> ConsumerSection {
    ConsumerSection {
        waits: None,
        pipeline: None,
        name: id.name,
        kind: id.kind,
        judged: false,
        lag: None,
        peak_behind: None,
        verify: None,
        stream: None,
        slot: None,
        subject: false,
        behind: None,
        feedback: None,
        waited_for_standby: None,
    }
}

/// The second reader has twice the lag of the first, and the subscription has more still.
fn run_with_two_readers() -> RunFile {
    let mut run = plain_run();
    let mut first = consumer(ConsumerId::reader(0));
    first.lag = Some(lag(10));

    let mut slot = SlotReport {
        retained_bytes: Some(1 << 20),
        peak_retained_bytes: 16 << 20,
        ..SlotReport::default()
    };
    slot.decoding.spill_bytes = 2 << 20;
    let second = ConsumerSection {
        judged: true,
        lag: Some(lag(20)),
        peak_behind: Some(Behind {
            seconds: 3.0,
            ..Behind::default()
        }),
        verify: Some(FindingCounts::from([
            (FindingKind::Missing, 2),
            (FindingKind::Duplicate, 5),
        ])),
        stream: run.total.stream.clone(),
        slot: Some(slot),
        ..consumer(ConsumerId::reader(1))
    };

    let mut subscription = consumer(ConsumerId::subscription());
    subscription.lag = Some(lag(1000));
    let judged_slot = consumer(ConsumerId::slot("cdc"));
    run.consumers = vec![first, second, subscription, judged_slot];
    run
}

pub(super) fn span(phase: Phase, consumer: &str, at_seconds: f64, seconds: f64) -> PhaseSpan {
    PhaseSpan {
        phase,
        consumer: Some(consumer.into()),
        at_seconds,
        seconds,
    }
}

pub(super) fn compare(first: RunFile, second: RunFile) -> String {
    RunComparison(&[("a.json".into(), first), ("b.json".into(), second)]).text()
}

/// Asserts that `text` has the line `expected`, in which a `|` stands between cells.
#[track_caller]
pub(super) fn assert_has_row(text: &str, expected: &str) {
    for line in text.lines() {
        let cells = line.split("  ").map(str::trim);
        let cells: Vec<&str> = cells.filter(|cell| !cell.is_empty()).collect();
        if cells.join("|") == expected {
            return;
        }
    }
    panic!("there is no row {expected:?} in\n{text}");
}

#[test]
fn the_summary_of_several_readers_lists_every_consumer() {
    let text = summary::render(&run_with_two_readers());
    for row in [
        "readers|2; the figures of the stream are the first reader's",
        "reader|reader|no|-|500 µs|990 µs|1 ms|-|-|-|-",
        "reader-2|reader|yes|1,000|1 ms|1.98 ms|2 ms|3 s|7|16 MB|2 MB",
        "subscription|subscription|no|-|50 ms|99 ms|100 ms|-|-|-|-",
        "cdc|slot|no|-|-|-|-|-|-|-|-",
    ] {
        assert_has_row(&text, row);
    }
}

#[test]
fn the_page_of_several_readers_lists_every_consumer_and_draws_each_reader() {
    let page = run_page(&run_with_two_readers());
    assert!(page.contains("<td>cdc</td><td>slot</td>"));
    assert!(page.contains("<h2>Lag of each reader</h2>"));
    assert!(page.contains("<title>reader</title></path>"));
    assert!(page.contains("<title>reader-2</title></path>"));
    assert!(!page.contains("<title>subscription</title></path>"));
}

#[test]
fn one_reader_renders_as_if_no_consumers_were_listed() {
    let mut run = run_with_two_readers();
    run.consumers.remove(1);
    assert_eq!(summary::render(&run), summary::render(&plain_run()));
    assert_eq!(run_page(&run), run_page(&plain_run()));
    assert!(!compare(run, plain_run()).contains("worst reader"));
}

#[test]
fn a_comparison_has_the_worst_reader_if_any_run_has_several() {
    let text = compare(plain_run(), run_with_two_readers());
    assert_has_row(&text, "worst reader's lag p99|990 µs|1.98 ms (2×)");
}

#[test]
fn a_finding_and_an_event_name_their_consumer() {
    let mut run = run_with_two_readers();
    for consumer in [None, Some("reader-2".to_owned())] {
        run.findings.push(FindingExample {
            kind: FindingKind::Missing,
            load: "orders".into(),
            consumer: consumer.clone(),
            text: "number 7".into(),
        });
        run.events.push(Event {
            failover: None,
            at_seconds: 5.0,
            kind: EventKind::Stall,
            text: "for a while".into(),
            consumer,
            fault: Some(FaultReport::default()),
        });
    }
    let text = summary::render(&run);
    assert_has_row(&text, "missing in load orders: number 7");
    assert_has_row(&text, "missing in load orders at reader-2: number 7");
    assert_has_row(&text, "stall|5 s|0 s|-|never|-");
    assert_has_row(&text, "stall at reader-2|5 s|0 s|-|never|-");
    assert!(run_page(&run).contains("<td>stall at reader-2</td><td>for a while</td>"));
}

#[test]
fn rates_count_until_the_first_reader_is_drained() {
    let mut run = plain_run();
    run.phases = vec![
        span(Phase::Drain, "reader-2", 7.0, 1.0),
        span(Phase::Drain, "reader", 8.0, 2.0),
        span(Phase::Drain, "subscription", 10.0, 10.0),
    ];
    let text = summary::render(&run);
    assert_has_row(
        &text,
        "throughput|100 transactions, 400 rows and 2 MB a second",
    );
    assert_has_row(&text, "orders|4,000|0|0|0|400");

    let text = compare(plain_run(), run);
    assert_has_row(&text, "transactions received/s|50|100 (2×)");
    assert_has_row(&text, "rows received/s|200|400 (2×)");
    assert_has_row(&text, "bytes/s|1 MB|2 MB (2×)");
}

#[test]
fn rates_count_the_whole_run_if_the_first_reader_was_never_drained() {
    let mut run = plain_run();
    run.phases = vec![
        span(Phase::Drain, "subscription", 8.0, 2.0),
        span(Phase::Compare, "reader", 10.0, 2.0),
    ];
    let text = summary::render(&run);
    assert_has_row(
        &text,
        "throughput|50 transactions, 200 rows and 1 MB a second",
    );
}

#[test]
fn the_page_draws_each_limit_that_was_given() {
    let mut run = plain_run();
    assert!(!run_page(&run).contains(r#"class="limit""#));
    run.config = serde_json::json!({ "limits": { "max_p99_lag": 2.0 } });
    let page = run_page(&run);
    assert!(page.contains(r#"class="limit""#) && page.contains(">--max-p99-lag 2 s<"));
    // The lag is about a millisecond, so the axis has had to grow for the limit.
    assert!(page.contains(">10 s<"));
}
