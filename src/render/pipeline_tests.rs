//! These tests render a pipeline that has lost three transactions, beside a reader that has not.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;

use super::html::run_page;
use super::progress_lines::ProgressLines;
use super::subject_tests::{assert_in_order, picture, timeline};
use super::summary;
use super::tests::{assert_has_row, compare, plain_run};
use crate::measure::Snapshot;
use crate::model::units::Span;
use crate::model::{
    Behind, Bottleneck, CapacityReport, CapacityStep, ConsumerId, Event, EventKind, FaultReport,
    Finding, FindingKind, Guarantee, PassedOver, PipelineFormat, PipelineReport, Stage,
};
use crate::plan::{PipelineInput, PipelinePlan, Source};
use crate::replication::StreamOptions;
use crate::runfile::RunFile;

fn snapshot() -> Snapshot {
    let consumers = [ConsumerId::reader(0), ConsumerId::pipeline()];
    let mut run = Snapshot::for_test("[[load]]\nname = 'l'\nrate = 10", &consumers);
    let plan = &mut Arc::get_mut(&mut run.info).unwrap().plan;
    plan.source = Source::OwnPublication;
    plan.pipeline = Some(PipelinePlan {
        input: PipelineInput::Command("connect --password hunter2".into()),
        format: PipelineFormat::Debezium,
        delivery: Guarantee::AtLeastOnce,
        timeout: Span::from_secs(60),
    });
    run.elapsed_seconds = 20.0;
    run.is_complete = true;
    run.timeline = timeline();
    run.add_sample(0, 0, Stage::Lag, 2);
    run.add_sample(1, 0, Stage::Lag, 202);
    let pipeline = &mut run.consumers[1];
    pipeline.status.is_up = true;
    pipeline.status.behind = Some(Behind::default());
    pipeline.status.pipeline = Some(PipelineReport {
        lines: 2500,
        crlf_lines: 7,
        bytes: 1 << 20,
        transactions: 1000,
        rows: 2000,
        repeated_transactions: 20,
        repeated_rows: 40,
        overtaken_transactions: 5,
        passed_over: BTreeMap::from([(PassedOver::Tombstone, 12), (PassedOver::LogLine, 0)]),
        ..PipelineReport::default()
    });
    pipeline.delivery.record_finding(Finding {
        kind: FindingKind::Missing,
        load: Some(0),
        transactions: 3,
        text: "<b>\u{1b}".into(),
    });
    run
}

fn file_of(run: &Snapshot) -> RunFile {
    RunFile::new(run, run.plan())
}

fn fault(kind: EventKind, consumer: Option<&str>, catch_up_seconds: Option<f64>) -> Event {
    Event {
        failover: None,
        at_seconds: 5.0,
        kind,
        text: String::new(),
        consumer: consumer.map(String::from),
        fault: Some(FaultReport {
            seconds: 1.0,
            catch_up_seconds,
            ..FaultReport::default()
        }),
    }
}

#[test]
fn the_summary_leads_with_the_pipeline_and_says_who_lost_the_rows() {
    let text = summary::render(&file_of(&snapshot()));
    for row in [
        "pipeline|debezium events, at-least-once",
        "came out after|p50 202 ms, p99 202 ms, max 202 ms, of 1 commit",
        "delivered|1,000 transactions, 2,000 rows, in 2,500 lines (1 MB); 7 ended in CRLF",
        "verified|3 missing, 0 duplicate, 0 reordered, 0 corrupt, 0 phantom",
        "repeats|40 rows of 20 transactions, which --delivery at-least-once allows",
        "overtaken|5 transactions had not come, although much later ones had",
        "passed over|12 tombstones",
        "reader verified|0 missing, 0 duplicate, 0 reordered, 0 corrupt, 0 phantom",
        "missing in load l at pipeline: <b>\\u{1b}",
    ] {
        assert_has_row(&text, row);
    }
    let parts = [
        "it adds 200 ms at p50 and 200 ms at p99",
        "the wait for transactions that never came",
        "reader received",
        "diagnosis of the pipeline: findings on the pipeline's side [pipeline_findings]",
        "(publisher and pipeline)",
    ];
    assert_in_order(&text, &parts);
}

#[test]
fn a_reader_that_missed_a_part_of_the_load_cannot_say_who_lost_the_rows() {
    let first_cause = |run: &Snapshot| file_of(run).diagnoses[0].cause.clone();
    let mut run = snapshot();
    run.loads[0].written.counts.published = 1;
    assert_eq!(first_cause(&run), "unattributed_findings");
    let of_load = run.consumers[0].delivery.of_load_mut(Some(0));
    of_load.findings.insert(FindingKind::Missing, 1);
    let file = file_of(&run);
    assert_eq!(file.diagnoses[0].cause, "publisher_findings");
    assert_eq!(file.diagnoses[1].cause, "pipeline_findings");

    let mut run = snapshot();
    run.is_complete = false;
    assert_eq!(first_cause(&run), "unattributed_findings");

    let mut run = snapshot();
    Arc::get_mut(&mut run.info).unwrap().stream = Some(StreamOptions::new(["p"]));
    run.consumers[0].delivery.session.gaps = 1;
    assert!(file_of(&run).diagnoses[0].evidence.contains("had a gap"));
}

#[test]
fn the_run_file_has_the_pipelines_settings_and_never_its_command() {
    let file = file_of(&snapshot());
    assert_eq!(
        file.config["pipeline"],
        json!({ "input": "command", "format": "debezium", "delivery": "at-least-once", "timeout": 60.0 })
    );
    let text = String::from_utf8(file.to_json().unwrap()).unwrap();
    assert!(!text.contains("hunter2"));
}

#[test]
fn a_pipeline_leaves_open_what_cannot_be_seen_in_its_output() {
    let topics = |run: &Snapshot| {
        let mut topics = Vec::new();
        for entry in file_of(run).not_checked {
            topics.push(entry.split(':').next().unwrap().to_owned());
        }
        topics.join("; ")
    };
    let mut run = snapshot();
    let owed = "missing transactions in the pipeline";
    assert!(topics(&run).contains(owed));
    let status = &mut run.consumers[1].status;
    status.pipeline.as_mut().unwrap().overtaken_transactions = 0;
    status.behind.as_mut().unwrap().seconds = 0.2;
    assert!(topics(&run).contains(owed));
    run.consumers[1].status.behind = Some(Behind::default());
    assert_eq!(
        topics(&run),
        "lag; the order of different keys in the pipeline; TRUNCATE in the pipeline; what a sink \
         does with the pipeline's events; the stream"
    );
    let report = run.consumers[1].status.pipeline.as_mut().unwrap();
    report.omits_deletes = true;
    let plan = &mut Arc::get_mut(&mut run.info).unwrap().plan;
    plan.limits.judge_slot = Some("cdc".into());
    let parts = ["deletes in the pipeline", "the confirmations of slot cdc"];
    assert_in_order(&topics(&run), &parts);
    assert_eq!(file_of(&run).scope, "publisher and pipeline");
}

#[test]
fn a_restart_has_the_pipelines_figures_apart_from_the_readers_faults() {
    let mut run = file_of(&snapshot());
    let restart = |catch_up| fault(EventKind::ConsumerRestart, Some("pipeline"), catch_up);
    run.events = vec![
        fault(EventKind::Stall, None, Some(9.0)),
        restart(Some(4.0)),
        restart(Some(2.0)),
    ];
    let text = summary::render(&run);
    let parts = [
        "pipeline peak lag",
        "recovered in",
        "reader peak lag",
        "stall",
    ];
    assert_in_order(&text, &parts);
    assert_in_order(&run_page(&run), &parts);
    assert_has_row(&text, "consumer_restart|5 s (00:00:05 UTC)|1 s|-|4 s|-");
    assert!(!text.contains("consumer_restart at"));

    let mut stuck = run.clone();
    stuck.events.push(restart(None));
    assert_has_row(
        &compare(run, stuck),
        "pipeline's slowest recovery|4 s|never",
    );
}

#[test]
fn the_page_and_a_comparison_keep_the_pipelines_findings_apart() {
    let run = file_of(&snapshot());
    let page = run_page(&run);
    let parts = [
        "pipeline: findings</span><b>3</b>",
        "pipeline: repeated rows</span><b>40</b>",
        "[pipeline_findings]",
        "<h2>Lag of the pipeline over time",
        "<td>12 tombstones</td>",
    ];
    assert_in_order(&page, &parts);
    assert!(page.contains("&lt;b&gt;\\u{1b}"));

    let text = compare(plain_run(), run);
    for row in [
        "subject|-|pipeline",
        "pipeline findings|-|3 missing",
        "pipeline transactions|-|1,000",
        "pipeline repeated rows|-|40",
        "reader findings|-|0",
    ] {
        assert_has_row(&text, row);
    }
}

#[test]
fn the_live_view_and_the_progress_lines_keep_the_pipelines_findings_apart() {
    let run = snapshot();
    let parts = [
        "pipeline up, behind 0 s, p99 lag 202 ms",
        "  3 FINDINGS, 1,000 delivered (2,000 rows), 5 overtaken, 20 repeated",
        "  passed over 12 tombstones",
        "walsoak's reader: stream DOWN, no findings",
        "output lag",
        "reader lag",
    ];
    assert_in_order(&picture(&run), &parts);
    let line = ProgressLines::default().follow(&run).unwrap();
    let parts = [
        "pipeline behind 0 s (max lag 13 s), pipeline findings 3, 5 overtaken, 20 repeated",
        "pipeline delivered 50/s",
        "reader findings 0",
    ];
    assert_in_order(&line, &parts);
}

#[test]
fn the_steps_of_a_search_lead_with_the_pipeline() {
    let mut run = file_of(&snapshot());
    run.capacity = Some(CapacityReport {
        gave_out: Some(Bottleneck::Pipeline),
        steps: vec![CapacityStep {
            rate: 100.0,
            seconds: 10.0,
            p99_lag_seconds: Some(0.002),
            p99_pipeline_seconds: Some(0.5),
            ..CapacityStep::default()
        }],
        ..CapacityReport::default()
    });
    let text = summary::render(&run);
    assert_has_row(&text, "rate/s|achieved/s|for|pipeline p99|reader p99 lag");
    assert_has_row(&text, "100|10 s|500 ms|2 ms|holds");
    assert_has_row(
        &text,
        "capacity: not found. The pipeline gave out first. A step at 100 held, but the search did not confirm that",
    );
    assert!(run_page(&run).contains("<title>pipeline p99</title>"));
}
