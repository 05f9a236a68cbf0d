//! Copies a snapshot into the counters and the gauges.
//!
//! The first reader and the subscription are there twice: as consumers, and under the older names
//! that dashboards rely on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use strum::VariantArray;

use super::catalogue::{self as metric, Metric};
use super::registry::Registry;
use super::{load_labels, pipeline};
use crate::measure::{ConsumerSnapshot, LoadSnapshot, OTHER_TABLES, Snapshot};
use crate::model::{
    ConsumerId, ConsumerKind, EventKind, FindingKind, RowCounts, SlotReport, StreamCounts,
    TransactionKind,
};

const MAX_TABLE_LABELS: usize = 100;

pub fn publish(registry: &mut Registry, run: &Snapshot) {
    for load in &run.loads {
        publish_load(registry, load);
    }
    for consumer in &run.consumers {
        publish_consumer(registry, run, consumer);
    }
    if let Some(reader) = run.first_reader() {
        publish_first_reader(registry, run, reader);
    }
    if let Some(subscription) = run.consumer(ConsumerKind::Subscription) {
        publish_subscription(registry, subscription);
    }
    for consumer in &run.unwatched {
        publish_unwatched(registry, consumer);
    }
    publish_run(registry, run);
}

fn publish_run(registry: &mut Registry, run: &Snapshot) {
    for kind in EventKind::VARIANTS {
        let count = run.events.counts.get(kind).copied().unwrap_or(0);
        registry.count(metric::EVENTS, &[&kind.to_string()], count);
    }
    if let Some(clock) = run.clock {
        registry.set(metric::CLOCK_OFFSET, &[], clock.offset_seconds);
        registry.set(metric::CLOCK_UNCERTAINTY, &[], clock.uncertainty_seconds);
    }
    if let Some(usage) = run.process {
        registry.set(metric::CPU, &[], usage.cpu_cores);
        registry.set(metric::RESIDENT, &[], usage.resident_bytes as f64);
    }
    let limit = run.plan().limits.max_retained_wal();
    registry.set(metric::RETAINED_LIMIT, &[], limit.0 as f64);
    registry.set(metric::PUBLISHER_UP, &[], f64::from(run.publisher_is_up));
    registry.set(
        metric::PUBLISHER_TIMELINE,
        &[],
        run.publisher_timeline.map(f64::from),
    );
    let failovers = run.failovers.clone().unwrap_or_default();
    registry.set(metric::FAILOVER_GAP, &[], failovers.longest_gap_seconds);
    if run.plan().has_workload() {
        registry.count(
            metric::LOST_COMMITS,
            &[],
            failovers.lost_commits.unwrap_or(0),
        );
    }
}

fn publish_load(registry: &mut Registry, load: &LoadSnapshot) {
    let counts = &load.written.counts;
    let outcomes = [
        ("committed", counts.committed),
        ("rolled_back", counts.rolled_back),
        ("failed", counts.failed),
        ("unknown", counts.unknown),
        ("skipped", counts.skipped),
    ];
    for (outcome, total) in outcomes {
        registry.count(metric::LOAD_TRANSACTIONS, &[&load.name, outcome], total);
    }
    registry.count(metric::LOAD_ROWS, &[&load.name], counts.rows);
    registry.set(metric::LOAD_TARGET, &[&load.name], load.present_target);
}

fn publish_consumer(registry: &mut Registry, run: &Snapshot, consumer: &ConsumerSnapshot) {
    let name = consumer.id.name.as_str();
    let kind = &consumer.id.kind.to_string();
    let labels = &[name, kind];
    let status = &consumer.status;
    let is_subject = f64::from(consumer.id.is_subject());
    registry.set(metric::CONSUMER_SUBJECT, labels, is_subject);
    registry.set(metric::CONSUMER_UP, labels, f64::from(status.is_up));
    registry.set(
        metric::CONSUMER_BEHIND,
        labels,
        status.behind.map(|behind| behind.seconds),
    );
    if let Some(slot) = &status.slot {
        registry.set(metric::CONSUMER_RETAINED, labels, retained_bytes(run, slot));
        registry.count(
            metric::CONSUMER_SPILL_BYTES,
            labels,
            slot.decoding.spill_bytes,
        );
    }
    if consumer.id.kind == ConsumerKind::Reader {
        let committed = consumer.delivery.total_counts().committed();
        registry.count(metric::CONSUMER_TRANSACTIONS, labels, committed);
    }
    if let Some(report) = &status.pipeline {
        registry.count(metric::CONSUMER_TRANSACTIONS, labels, report.transactions);
        pipeline::publish(registry, report);
    }
    if !run.verifies(consumer) {
        return;
    }
    let findings = consumer.delivery.total_findings();
    for finding in FindingKind::VARIANTS {
        let count = findings.get(finding).copied().unwrap_or(0);
        let finding = &finding.to_string();
        registry.count(metric::CONSUMER_FINDINGS, &[name, kind, finding], count);
        if consumer.id.is_first_reader() {
            registry.count(metric::FINDINGS, &[finding], count);
        }
    }
}

/// A consumer that cannot be followed counts as down, as one does whose server is out of reach.
fn publish_unwatched(registry: &mut Registry, consumer: &ConsumerId) {
    let labels = [consumer.name.as_str(), &consumer.kind.to_string()];
    registry.set(metric::CONSUMER_UP, &labels, 0.0);
    let is_subject = f64::from(consumer.is_subject());
    registry.set(metric::CONSUMER_SUBJECT, &labels, is_subject);
    if consumer.is_first_reader() {
        registry.set(metric::STREAM_UP, &[], 0.0);
    }
    if consumer.kind == ConsumerKind::Subscription {
        registry.set(metric::SUBSCRIBER_UP, &[], 0.0);
    }
}

fn publish_first_reader(registry: &mut Registry, run: &Snapshot, reader: &ConsumerSnapshot) {
    let status = &reader.status;
    registry.set(metric::STREAM_UP, &[], f64::from(status.is_up));
    if let Some(behind) = status.behind {
        registry.set(metric::BEHIND_SECONDS, &[], behind.seconds);
        registry.set(metric::BEHIND_BYTES, &[], behind.bytes as f64);
    }
    if let Some(slot) = &status.slot {
        registry.set(metric::RETAINED, &[], retained_bytes(run, slot));
        registry.count(metric::SPILL_BYTES, &[], slot.decoding.spill_bytes);
        registry.count(
            metric::SPILL_TRANSACTIONS,
            &[],
            slot.decoding.spill_transactions,
        );
    }
    registry.count(metric::STREAM_BYTES, &[], reader.delivery.bytes);
    for (load, label) in load_labels(run) {
        let received = reader.delivery.of_load(load);
        let counts = received.map(|received| received.counts).unwrap_or_default();
        publish_stream(registry, label, &counts);
    }
}

fn publish_stream(registry: &mut Registry, load: &str, counts: &StreamCounts) {
    for kind in TransactionKind::all() {
        let outcome = if kind.aborted { "aborted" } else { "committed" };
        let labels = [
            load,
            outcome,
            &kind.streamed.to_string(),
            &kind.prepared.to_string(),
        ];
        let total = counts.transactions(|other| other == kind);
        registry.count(metric::STREAM_TRANSACTIONS, &labels, total);
    }
    publish_rows(registry, metric::STREAM_ROWS, load, counts.rows);
    registry.count(metric::STREAM_ABORTED_ROWS, &[load], counts.aborted_rows);
}

fn publish_rows(registry: &mut Registry, metric: Metric, name: &str, counts: RowCounts) {
    for (op, total) in counts.by_op() {
        registry.count(metric, &[name, op], total);
    }
}

fn publish_subscription(registry: &mut Registry, subscription: &ConsumerSnapshot) {
    let status = &subscription.status;
    registry.set(metric::SUBSCRIBER_UP, &[], f64::from(status.is_up));
    registry.set(
        metric::SUBSCRIBER_BEHIND,
        &[],
        status.behind.map(|behind| behind.seconds),
    );
    if let Some(errors) = status.apply_errors {
        registry.count(metric::SUBSCRIBER_ERRORS, &[], errors);
    }
}

/// What a slot retains is unknown while polling fails.
fn retained_bytes(run: &Snapshot, slot: &SlotReport) -> Option<f64> {
    if !run.publisher_is_up {
        return None;
    }
    Some(slot.retained_bytes? as f64)
}

/// The first tables that are seen get a label and keep it. The others are summed.
pub fn publish_tables(registry: &mut Registry, run: &Snapshot, labelled: &mut BTreeSet<Arc<str>>) {
    let Some(reader) = run.first_reader() else {
        return;
    };
    let mut others: Option<RowCounts> = None;
    let by_name: BTreeMap<_, _> = reader.delivery.tables.iter().collect();
    for (name, counts) in by_name {
        if labelled.len() < MAX_TABLE_LABELS && name.as_ref() != OTHER_TABLES {
            labelled.insert(name.clone());
        }
        if labelled.contains(name) {
            publish_rows(registry, metric::TABLE_ROWS, name, *counts);
        } else {
            *others.get_or_insert_default() += *counts;
        }
    }
    if let Some(counts) = others {
        publish_rows(registry, metric::TABLE_ROWS, OTHER_TABLES, counts);
    }
}

#[cfg(test)]
mod tests {
    use metrics_exporter_prometheus::PrometheusBuilder;

    use super::*;
    use crate::metrics::registry::render;
    use crate::model::{PassedOver, PipelineReport};

    #[test]
    fn a_pipeline_has_its_own_counts_and_leaves_the_readers_findings_alone() {
        let recorder = PrometheusBuilder::new().build_recorder();
        let handle = recorder.handle();
        let mut registry = Registry::new(recorder);
        let consumers = [ConsumerId::reader(0), ConsumerId::pipeline()];
        let mut run = Snapshot::for_test("[[load]]\nname = 'l'\nrate = 10", &consumers);
        let pipeline = &mut run.consumers[1];
        let of_load = pipeline.delivery.of_load_mut(Some(0));
        of_load.findings.insert(FindingKind::Corrupt, 9);
        pipeline.status.pipeline = Some(PipelineReport {
            lines: 1,
            crlf_lines: 2,
            bytes: 3,
            transactions: 4,
            rows: 5,
            repeated_transactions: 6,
            repeated_rows: 7,
            overtaken_transactions: 8,
            passed_over: BTreeMap::from([(PassedOver::Tombstone, 10)]),
            ..PipelineReport::default()
        });
        publish(&mut registry, &run);

        let text = render(&handle);
        for line in [
            "pipeline_lines_total 1",
            "pipeline_crlf_lines_total 2",
            "pipeline_bytes_total 3",
            r#"consumer_transactions_total{consumer="pipeline",kind="pipeline"} 4"#,
            "pipeline_rows_total 5",
            "pipeline_repeated_transactions_total 6",
            "pipeline_repeated_rows_total 7",
            "pipeline_overtaken_transactions 8",
            r#"consumer_findings_total{consumer="pipeline",kind="pipeline",finding="corrupt"} 9"#,
            r#"verify_findings_total{kind="corrupt"} 0"#,
            r#"pipeline_passed_over_total{kind="tombstone"} 10"#,
            r#"pipeline_passed_over_total{kind="log_line"} 0"#,
        ] {
            assert!(text.contains(&format!("\nwalsoak_{line}\n")), "{line}");
        }
    }
}
