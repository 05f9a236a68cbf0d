//! Each test starts from a healthy run, plants one cause, and then misses it narrowly.

use std::time::Duration;

use super::{Cause, CommitMode, Diagnosis, Evidence, LoadEvidence, ReaderCoverage, diagnose};
use crate::model::units::Span;
use crate::model::{
    Event, EventKind, FaultReport, Latencies, Latency, Notable, Point, Stage, TransactionsReport,
};

/// The slowest transaction of every test commits at this time.
const COMMITTED_AT: f64 = 10.0;
const MEGABYTE: u64 = 1 << 20;

/// Owns what an [`Evidence`] borrows.
pub(super) struct Measurements {
    latencies: Latencies,
    transactions: TransactionsReport,
    pub timeline: Vec<Point>,
    events: Vec<Event>,
}

impl Measurements {
    /// Every sample is a millisecond or two, and the reader waits all the time.
    pub fn healthy() -> Measurements {
        Measurements::with_worst_lag(0.002)
    }

    /// The timeline has one point, which covers exactly the worst lag. The reader waits in it.
    fn with_worst_lag(lag_seconds: f64) -> Measurements {
        let mut transactions = TransactionsReport::default();
        transactions.slowest.push(Notable {
            xid: 700,
            at_seconds: COMMITTED_AT + lag_seconds,
            rows: 1,
            bytes: 100,
            lag_seconds: Some(lag_seconds),
            ..Notable::default()
        });
        let point = Point {
            at_seconds: COMMITTED_AT,
            seconds: lag_seconds,
            waited_seconds: Some(lag_seconds),
            ..Point::default()
        };
        let mut run = Measurements {
            latencies: Latencies::new(),
            transactions,
            timeline: vec![point],
            events: Vec::new(),
        };
        run.set_steady_delays(0.001, 0.001);
        run
    }

    fn set_steady_delays(&mut self, publisher: f64, transit: f64) {
        self.latencies = Latencies::from([
            (Stage::Lag, samples(1000, publisher + transit)),
            (Stage::Publisher, samples(1000, publisher)),
            (Stage::Transit, samples(1000, transit)),
        ]);
    }

    fn add_samples(&mut self, stage: Stage, count: u64, seconds: f64) {
        let latency = self.latencies.get_mut(&stage).unwrap();
        latency.add(&samples(count, seconds));
    }

    /// The reader is busy for the rest of the worst lag.
    fn set_reader_time(&mut self, waited: f64, starved: f64) {
        self.timeline[0].waited_seconds = Some(waited);
        self.timeline[0].starved_seconds = Some(starved);
    }

    pub fn add_event(&mut self, kind: EventKind, at_seconds: f64) -> &mut Event {
        self.events.push(Event {
            failover: None,
            at_seconds,
            kind,
            text: "planted".into(),
            consumer: None,
            fault: None,
        });
        self.events.last_mut().unwrap()
    }

    fn add_fault(&mut self, kind: EventKind, seconds: f64) {
        self.add_event(kind, COMMITTED_AT).fault = Some(FaultReport {
            seconds,
            ..FaultReport::default()
        });
    }

    pub fn evidence(&self) -> Evidence<'_> {
        Evidence {
            subjects: Vec::new(),
            max_p99_lag_seconds: None,
            max_behind_seconds: None,
            latencies: &self.latencies,
            loads: Vec::new(),
            transactions: Some(&self.transactions),
            findings: None,
            coverage: ReaderCoverage::Whole,
            timeline: &self.timeline,
            events: &self.events,
            waited_share: Some(0.9),
            spill_bytes: 0,
            clock_uncertainty_seconds: Some(0.001),
            warmup_seconds: 0.0,
            is_streaming_off: false,
            prints_messages: false,
            synchronous_commit: CommitMode::Synchronous,
            wal_writer_delay: Some(Span(Duration::from_millis(200))),
        }
    }

    fn causes(&self) -> Vec<Cause> {
        causes(&self.evidence())
    }
}

pub(super) fn samples(count: u64, seconds: f64) -> Latency {
    let mut latency = Latency::default();
    for _ in 0..count {
        latency.record((seconds * 1e6).round() as u64);
    }
    latency
}

pub(super) fn causes(evidence: &Evidence<'_>) -> Vec<Cause> {
    diagnose(evidence).iter().map(|found| found.cause).collect()
}

#[track_caller]
pub(super) fn only_diagnosis(evidence: &Evidence<'_>, cause: Cause) -> Diagnosis {
    assert_eq!(causes(evidence), [cause]);
    diagnose(evidence).remove(0)
}

#[test]
fn a_healthy_run_has_no_diagnosis() {
    assert_eq!(Measurements::healthy().causes(), []);
}

#[test]
fn a_reader_that_did_not_run_for_most_of_the_lag_was_short_of_cpu() {
    let mut run = Measurements::with_worst_lag(2.0);
    run.set_reader_time(0.5, 1.5);
    let found = only_diagnosis(&run.evidence(), Cause::ReaderStarved);
    assert_eq!(found.cause.to_string(), "walsoak was short of CPU");
    assert_eq!(
        found.evidence,
        "The worst lag, 2 s at 12 s, came when walsoak's reader was due to run and did not, for \
         1.5 s."
    );

    run.set_reader_time(0.5, 1.0);
    assert_eq!(run.causes(), []);
}

#[test]
fn starvation_counts_when_it_is_reported_in_the_next_point() {
    let mut run = Measurements::with_worst_lag(2.0);
    run.set_reader_time(0.0, 0.0);
    run.timeline.push(Point {
        at_seconds: 12.0,
        seconds: 1.0,
        waited_seconds: Some(1.0),
        starved_seconds: Some(2.0),
        max_lag_seconds: Some(2.0),
        ..Point::default()
    });
    assert_eq!(run.causes(), [Cause::ReaderStarved]);

    run.timeline[1].max_lag_seconds = Some(0.1);
    assert_eq!(run.causes(), [Cause::ReaderBusy]);
}

#[test]
fn a_lag_under_a_second_needs_no_explanation() {
    let mut run = Measurements::with_worst_lag(0.9);
    run.set_reader_time(0.0, 0.9);
    assert_eq!(run.causes(), []);
    run.set_reader_time(0.0, 0.0);
    assert_eq!(run.causes(), []);
}

#[test]
fn a_commit_in_the_warmup_is_not_diagnosed() {
    let mut run = Measurements::with_worst_lag(2.0);
    run.set_reader_time(0.0, 0.0);
    let mut evidence = run.evidence();
    evidence.warmup_seconds = COMMITTED_AT;
    assert_eq!(causes(&evidence), [Cause::ReaderBusy]);
    evidence.warmup_seconds = COMMITTED_AT + 0.1;
    assert_eq!(causes(&evidence), []);
}

#[test]
fn the_stream_was_down_only_if_that_overlaps_the_lag() {
    let mut run = Measurements::with_worst_lag(2.0);
    run.add_event(EventKind::StreamLost, 9.0);
    run.add_event(EventKind::Reconnect, 10.5);
    let found = only_diagnosis(&run.evidence(), Cause::StreamDown);
    assert!(found.evidence.contains("includes 500 ms without"));
    assert_eq!(found.during, Some(10.0..12.0));
    assert!(!found.remedy.contains("injected"));
    run.add_fault(EventKind::Disconnect, 0.5);
    let found = only_diagnosis(&run.evidence(), Cause::StreamDown);
    assert!(found.remedy.contains("injected"));

    for reconnect_at in [9.9, 10.01] {
        run.events[1].at_seconds = reconnect_at;
        assert_eq!(run.causes(), []);
    }
}

#[test]
fn a_stream_that_never_came_back_was_down_until_the_end() {
    let mut run = Measurements::healthy();
    run.timeline[0].seconds = 10.0;
    run.add_event(EventKind::StreamLost, 19.5);
    assert_eq!(run.causes(), []);

    run.events[0].at_seconds = 15.0;
    let found = only_diagnosis(&run.evidence(), Cause::StreamDown);
    assert_eq!(found.during, Some(15.0..20.0));

    run.add_event(EventKind::Reconnect, 16.0);
    assert_eq!(run.causes(), []);
}

#[test]
fn the_events_of_another_reader_explain_nothing() {
    let mut run = Measurements::with_worst_lag(2.0);
    run.set_reader_time(1.0, 0.0);
    run.add_fault(EventKind::Stall, 2.0);
    run.add_event(EventKind::StreamLost, 10.0);
    run.add_event(EventKind::Reconnect, 11.0);
    for event in &mut run.events {
        event.consumer = Some("reader-2".into());
    }
    assert_eq!(run.causes(), []);
}

#[test]
fn a_fault_held_the_reader_back_if_it_covers_most_of_the_lag() {
    for (kind, seconds, waited, expected) in [
        (EventKind::Stall, 1.5, 1.0, &[Cause::ReaderHeldBack][..]),
        (EventKind::Slow, 1.5, 1.0, &[Cause::ReaderHeldBack]),
        (EventKind::Stall, 1.0, 1.0, &[]),
        (EventKind::Restart, 1.5, 1.0, &[]),
        // The load never reached this limit, so the reader went on waiting.
        (EventKind::Slow, 1.5, 1.5, &[]),
    ] {
        let mut run = Measurements::with_worst_lag(2.0);
        run.set_reader_time(waited, 0.0);
        run.add_fault(kind, seconds);
        assert_eq!(run.causes(), expected, "{kind} {seconds} {waited}");
    }
}

#[test]
fn a_large_transaction_must_be_large_enough_for_the_lag() {
    for (lag_seconds, bytes, expected) in [
        (0.1, MEGABYTE, &[Cause::LargeTransaction][..]),
        (0.09, MEGABYTE, &[]),
        (0.1, MEGABYTE - 1, &[]),
        (10.0, 2_500_000, &[Cause::LargeTransaction]),
        (10.0, 2_499_999, &[]),
    ] {
        let mut run = Measurements::with_worst_lag(lag_seconds);
        run.transactions.slowest[0].bytes = bytes;
        assert_eq!(run.causes(), expected, "{lag_seconds} s, {bytes} bytes");
    }
}

#[test]
fn a_large_transaction_must_be_on_its_way_during_the_lag() {
    let mut run = Measurements::with_worst_lag(2.0);
    run.transactions.largest.push(Notable {
        xid: 699,
        at_seconds: 10.5,
        rows: 5000,
        bytes: 8 * MEGABYTE,
        lag_seconds: Some(1.0),
        ..Notable::default()
    });
    let found = only_diagnosis(&run.evidence(), Cause::LargeTransaction);
    assert!(found.evidence.contains("699, 5,000 rows in 8 MB"));

    run.transactions.largest[0].at_seconds = 9.9;
    assert_eq!(run.causes(), []);
}

#[test]
fn the_remedy_for_a_large_transaction_depends_on_how_it_was_sent() {
    for (streamed, is_streaming_off, spill_bytes, remedy) in [
        (true, false, 0, "Split it"),
        (false, true, MEGABYTE, "Try --streaming on"),
        (false, true, 0, "Try streaming with"),
        (false, false, MEGABYTE, "Try streaming with"),
    ] {
        let mut run = Measurements::with_worst_lag(2.0);
        run.transactions.slowest[0].bytes = MEGABYTE;
        run.transactions.slowest[0].streamed = streamed;
        let mut evidence = run.evidence();
        evidence.is_streaming_off = is_streaming_off;
        evidence.spill_bytes = spill_bytes;
        let found = only_diagnosis(&evidence, Cause::LargeTransaction);
        assert!(found.remedy.starts_with(remedy), "{found:?}");
    }
}

#[test]
fn a_large_transaction_goes_with_a_busy_reader_but_not_with_the_server() {
    let mut run = Measurements::with_worst_lag(2.0);
    run.transactions.slowest[0].bytes = MEGABYTE;
    run.add_samples(Stage::Publisher, 1, 2.0);
    assert_eq!(run.causes(), [Cause::LargeTransaction]);
    run.set_reader_time(0.0, 0.0);
    assert_eq!(run.causes(), [Cause::LargeTransaction, Cause::ReaderBusy]);
}

#[test]
fn a_reader_that_worked_for_most_of_the_lag_was_busy() {
    let mut run = Measurements::with_worst_lag(2.0);
    run.set_reader_time(0.5, 0.0);
    let mut evidence = run.evidence();
    let found = only_diagnosis(&evidence, Cause::ReaderBusy);
    assert!(found.evidence.ends_with("for at least 1.5 s."));
    assert!(found.remedy.contains("a core of its own"));
    evidence.prints_messages = true;
    let found = only_diagnosis(&evidence, Cause::ReaderBusy);
    assert!(found.remedy.contains("tail's output"));

    // In a coarser point, the same work may have been done at another time.
    run.timeline[0].seconds = 4.0;
    run.set_reader_time(2.5, 0.0);
    assert_eq!(run.causes(), []);
}

#[test]
fn a_waiting_reader_blames_the_one_stage_that_was_slow() {
    for (publisher, transit, waited, expected) in [
        (1.9, 0.1, 2.0, &[Cause::Server][..]),
        (0.1, 1.9, 2.0, &[Cause::Network]),
        (1.9, 1.9, 2.0, &[]),
        (1.0, 1.0, 2.0, &[]),
        (1.9, 0.1, 1.0, &[]),
    ] {
        let mut run = Measurements::with_worst_lag(2.0);
        run.add_samples(Stage::Publisher, 1, publisher);
        run.add_samples(Stage::Transit, 1, transit);
        run.set_reader_time(waited, 0.0);
        assert_eq!(run.causes(), expected, "{publisher} {transit} {waited}");
    }
}

#[test]
fn asynchronous_commit_explains_a_median_that_the_wal_writer_can_cause() {
    for (publisher, waited_share, expected) in [
        (0.1, 0.9, &[Cause::AsynchronousCommit][..]),
        (0.019, 0.9, &[]),
        (0.61, 0.9, &[]),
        (0.1, 0.5, &[]),
    ] {
        let mut run = Measurements::healthy();
        run.set_steady_delays(publisher, 0.001);
        assert_eq!(run.causes(), []);
        let mut evidence = run.evidence();
        evidence.synchronous_commit = CommitMode::Asynchronous;
        evidence.waited_share = Some(waited_share);
        assert_eq!(causes(&evidence), expected, "{publisher} {waited_share}");
    }
}

#[test]
fn the_synchronous_commit_of_a_load_overrides_the_servers() {
    use CommitMode::{Asynchronous, Synchronous};
    let mut run = Measurements::healthy();
    run.set_steady_delays(0.1, 0.001);
    for (server, load, is_diagnosed) in [
        (Synchronous, Some(Asynchronous), true),
        (Asynchronous, None, true),
        (Asynchronous, Some(Synchronous), false),
    ] {
        let mut evidence = run.evidence();
        evidence.synchronous_commit = server;
        evidence.loads.push(LoadEvidence {
            name: "orders",
            latencies: &run.latencies,
            synchronous_commit: load,
        });
        if is_diagnosed {
            let found = only_diagnosis(&evidence, Cause::AsynchronousCommit);
            assert!(found.evidence.contains("orders was sent after 100 ms"));
        } else {
            assert_eq!(causes(&evidence), []);
        }
    }
}

#[test]
fn a_worst_lag_that_asynchronous_commit_explains_gets_no_other_diagnosis() {
    for (lag_seconds, expected) in [
        (0.5, &[Cause::AsynchronousCommit][..]),
        (0.7, &[Cause::LargeTransaction, Cause::AsynchronousCommit]),
    ] {
        let mut run = Measurements::with_worst_lag(lag_seconds);
        run.transactions.slowest[0].bytes = MEGABYTE;
        run.set_steady_delays(0.1, 0.001);
        let mut evidence = run.evidence();
        evidence.synchronous_commit = CommitMode::Asynchronous;
        assert_eq!(causes(&evidence), expected, "{lag_seconds}");
    }
}

#[test]
fn the_network_is_slow_if_it_delays_even_the_quick_commits() {
    for (publisher, transit, quick_commits, waited_share, expected) in [
        (0.001, 0.03, 0, 0.9, &[Cause::Network][..]),
        (0.001, 0.019, 0, 0.9, &[]),
        (0.04, 0.03, 0, 0.9, &[]),
        (0.001, 0.03, 200, 0.9, &[]),
        (0.001, 0.03, 0, 0.5, &[]),
    ] {
        let mut run = Measurements::healthy();
        run.set_steady_delays(publisher, transit);
        run.add_samples(Stage::Transit, quick_commits, 0.001);
        let mut evidence = run.evidence();
        evidence.waited_share = Some(waited_share);
        let case = format!("{publisher} {transit} {quick_commits} {waited_share}");
        assert_eq!(causes(&evidence), expected, "{case}");
    }
}

#[test]
fn a_slow_network_is_named_once_and_not_when_the_reader_was_late() {
    let mut run = Measurements::with_worst_lag(2.0);
    run.set_steady_delays(0.001, 0.03);
    run.add_samples(Stage::Transit, 1, 1.9);
    let found = only_diagnosis(&run.evidence(), Cause::Network);
    assert!(found.evidence.starts_with("Nine in ten commits took 30 ms"));

    run.set_reader_time(0.0, 0.0);
    assert_eq!(run.causes(), [Cause::ReaderBusy]);
    run.set_reader_time(0.0, 2.0);
    assert_eq!(run.causes(), [Cause::ReaderStarved]);
}

#[test]
fn too_few_samples_make_a_percentile_the_maximum() {
    for (count, words) in [
        (99, "p99 and p99.9 are"),
        (100, "p99.9 is"),
        (999, "p99.9 is"),
    ] {
        let mut run = Measurements::healthy();
        run.latencies.insert(Stage::Lag, samples(count, 0.002));
        let found = only_diagnosis(&run.evidence(), Cause::FewSamples);
        assert!(found.evidence.contains(words), "{found:?}");
    }
}
