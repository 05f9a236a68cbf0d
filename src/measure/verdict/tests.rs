use std::time::Duration;

use super::*;
use crate::measure::{Rates, Trend};
use crate::model::{
    Behind, ConsumerId, FeedbackReport, Finding, FindingKind, SlotReport, Stage, TableComparison,
    Verdict,
};

const TWO_LOADS: &str = "[[load]]\nname = 'a'\nrate = 100\n[[load]]\nname = 'b'\nrate = 1\n";

/// A run of two loads in which all went well for every consumer.
fn healthy(limits: &str, consumers: &[ConsumerId]) -> Snapshot {
    let mut run = Snapshot::for_test(&format!("{TWO_LOADS}[limits]\n{limits}"), consumers);
    for load in 0..2 {
        run.loads[load].written.counts.committed = 10;
        for (index, id) in consumers.iter().enumerate() {
            run.add_sample(index, load, id.kind.lag_stage(), 5);
        }
    }
    for consumer in &mut run.consumers {
        consumer.status.peak_behind = behind(0.1);
        consumer.comparison = Some(TableComparison::default());
    }
    run
}

fn behind(seconds: f64) -> Option<Behind> {
    Some(Behind {
        seconds,
        ..Behind::default()
    })
}

fn readers(count: usize) -> Vec<ConsumerId> {
    (0..count).map(ConsumerId::reader).collect()
}

/// Asserts the verdict, and how each reason begins.
#[track_caller]
fn assert_judged(run: &Snapshot, verdict: Verdict, beginnings: &[&str]) {
    let found = reasons(run, Vec::new());
    let texts: Vec<String> = found.iter().map(Reason::to_string).collect();
    assert_eq!(
        (Verdict::of(&found), texts.len()),
        (verdict, beginnings.len()),
        "{texts:?}"
    );
    for (text, beginning) in texts.iter().zip(beginnings) {
        assert!(text.starts_with(beginning), "{text}");
    }
}

#[test]
fn a_healthy_run_passes_its_limits() {
    let consumers = [ConsumerId::reader(0), ConsumerId::subscription()];
    assert_judged(
        &healthy("max_p99_lag = '1s'\nmax_behind = '1s'", &consumers),
        Verdict::Pass,
        &[],
    );
}

#[test]
fn a_finding_or_a_gap_of_any_reader_counts() {
    let mut run = healthy("", &readers(3));
    run.consumers[1].delivery.session.gaps = 1;
    assert_judged(
        &run,
        Verdict::Inconclusive,
        &["the stream at reader-2 has 1 gap"],
    );
    let finding = Finding {
        kind: FindingKind::Missing,
        load: Some(0),
        transactions: 1200,
        text: String::new(),
    };
    run.consumers[2].delivery.record_finding(finding);
    assert_judged(
        &run,
        Verdict::Fail,
        &["missing: 1,200 transactions at reader-3", "the stream"],
    );
}

#[test]
fn many_quick_commits_of_one_load_do_not_hide_the_slow_one_of_another() {
    let mut run = healthy("max_p99_lag = '1s'", &readers(1));
    for _ in 0..1000 {
        run.add_sample(0, 0, Stage::Lag, 1);
    }
    run.add_sample(0, 1, Stage::Lag, 3000);
    assert_judged(&run, Verdict::Fail, &["p99 lag of load b is 3 s"]);
}

#[test]
fn samples_of_the_warm_up_neither_fail_a_limit_nor_pass_it() {
    let mut run = healthy("max_p99_lag = '1s'", &readers(1));
    let samples = &mut run.consumers[0].delivery.of_load_mut(Some(0)).samples;
    samples.measured.clear();
    samples.record(Stage::Lag, Duration::from_secs(9), true);
    assert_judged(&run, Verdict::Inconclusive, &["load a has no lag sample"]);
}

#[test]
fn behind_passes_only_if_it_was_seen_throughout() {
    let mut run = healthy("max_behind = '2s'", &readers(1));
    run.longest_blind_seconds = 1.8;
    assert_judged(&run, Verdict::Pass, &[]);
    run.longest_blind_seconds = 2.0;
    assert_judged(&run, Verdict::Inconclusive, &["polling failed for 2 s"]);
    run.consumers[0].status.peak_behind = Some(Behind {
        seconds: 1.0,
        at_least: true,
        bytes: 1,
    });
    assert_judged(
        &run,
        Verdict::Inconclusive,
        &["the reader was at least 1 s behind"],
    );
    run.consumers[0].status.peak_behind = None;
    assert_judged(&run, Verdict::Inconclusive, &["the reader has no reading"]);
    run.consumers[0].status.peak_behind = behind(8.0);
    assert_judged(&run, Verdict::Fail, &["the reader fell 8 s behind"]);
}

#[test]
fn a_judged_slot_takes_the_readers_place() {
    let consumers = [ConsumerId::reader(0), ConsumerId::slot("theirs")];
    let mut run = healthy("max_behind = '2s'\njudge_slot = 'theirs'", &consumers);
    run.consumers[0].status.peak_behind = behind(8.0);
    assert_judged(&run, Verdict::Pass, &[]);
    run.consumers[1].status.peak_behind = behind(3.0);
    run.consumers[1].status.slot = Some(SlotReport {
        name: "theirs".into(),
        state: SlotState::Invalidated,
        ..SlotReport::default()
    });
    assert_judged(
        &run,
        Verdict::Fail,
        &["slot theirs was invalidated", "slot theirs fell 3 s"],
    );
}

#[test]
fn a_slot_fails_a_limit_only_by_more_than_its_feedback_explains() {
    let consumers = [ConsumerId::reader(0), ConsumerId::slot("theirs")];
    let mut run = healthy("max_p99_lag = '1s'\njudge_slot = 'theirs'", &consumers);
    run.add_sample(1, 0, Stage::Lag, 10_500);
    assert_judged(
        &run,
        Verdict::Fail,
        &["p99 lag of load a at slot theirs is 10.5 s"],
    );
    run.consumers[1].status.feedback = Some(FeedbackReport {
        confirmations: 3,
        interval_seconds: Some(10.0),
    });
    assert_judged(
        &run,
        Verdict::Inconclusive,
        &["slot theirs shows 10.5 s against --max-p99-lag"],
    );
    run.add_sample(1, 0, Stage::Lag, 14_000);
    assert_judged(
        &run,
        Verdict::Fail,
        &["p99 lag of load a at slot theirs is 14 s"],
    );
}

#[test]
fn a_backlog_that_only_grew_does_not_pass_a_limit() {
    let consumers = [ConsumerId::reader(0), ConsumerId::subscription()];
    let mut run = healthy("max_behind = '30s'", &consumers);
    run.consumers[1].trend = Trend::for_test(10, |at| at.min(2.0), 1.0);
    assert_judged(&run, Verdict::Pass, &[]);
    run.consumers[1].trend = Trend::for_test(10, |at| at * 0.6, 1.0);
    assert_judged(
        &run,
        Verdict::Inconclusive,
        &["the backlog of the subscriber only grew"],
    );
    // A fault that holds our reader back excuses nothing of the subscriber's.
    let stall = "[[fault]]\nkind = 'stall'\nat = '1s'\nfor = '1s'";
    let mut stalled = healthy(&format!("max_behind = '30s'\n{stall}"), &consumers);
    for consumer in &mut stalled.consumers {
        consumer.trend = Trend::for_test(10, |at| at * 0.6, 1.0);
    }
    assert_judged(
        &stalled,
        Verdict::Inconclusive,
        &["the backlog of the subscriber only grew"],
    );
}

#[test]
fn the_advice_for_a_missed_rate_fits_its_cause() {
    let mut run = healthy("", &readers(1));
    assert_eq!(rate_cause(&run, &run.loads[0]), RateCause::TooHigh);
    run.loads[0].written.counts.failed = 3;
    assert_eq!(
        rate_cause(&run, &run.loads[0]),
        RateCause::FailedAttempts(3)
    );
    run.loads[0].written.waited_for_tables = true;
    assert_eq!(rate_cause(&run, &run.loads[0]), RateCause::TablesInUse);
    run.longest_blind_seconds = 4.0;
    assert_eq!(rate_cause(&run, &run.loads[0]), RateCause::Outage);
}

#[test]
fn a_subscriber_passes_only_with_tables_that_were_found_equal() {
    let mut run = healthy("", &[ConsumerId::reader(0), ConsumerId::subscription()]);
    run.consumers[1].comparison = None;
    assert_judged(
        &run,
        Verdict::Inconclusive,
        &["the subscriber's tables were not compared"],
    );
    run.consumers[1].comparison = Some(TableComparison {
        differences: vec!["table t differs".into()],
        ..TableComparison::default()
    });
    assert_judged(&run, Verdict::Fail, &["table t differs"]);
}

#[test]
fn a_load_that_fell_short_or_wrote_nothing_is_inconclusive() {
    let mut run = healthy("", &readers(1));
    let rates = |achieved| Rates {
        target: Some(100.0),
        offered: Some(100.0),
        achieved: Some(achieved),
    };
    run.loads[0].rates = rates(95.5);
    assert_judged(&run, Verdict::Pass, &[]);
    run.loads[0].rates = rates(94.0);
    assert_judged(
        &run,
        Verdict::Inconclusive,
        &["load a missed its target rate: 94 of 100"],
    );
    let idle = Snapshot::for_test(TWO_LOADS, &readers(1));
    assert_judged(
        &idle,
        Verdict::Inconclusive,
        &["no transaction was written"],
    );
}

#[test]
fn a_failure_comes_before_a_problem_that_ended_the_run() {
    let mut run = healthy("max_behind = '2s'", &readers(1));
    run.consumers[0].status.peak_behind = behind(8.0);
    let found = reasons(&run, vec![Reason::Panicked, Reason::Panicked]);
    assert!(
        matches!(found[..], [Reason::TooFarBehind { .. }, Reason::Panicked]),
        "{found:?}"
    );
}
