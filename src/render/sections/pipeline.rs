//! These lines say what has come out of a pipeline, and how it recovered from its restarts.

use super::overview::verified;
use crate::diagnose::Subject;
use crate::model::units::{counted, grouped, seconds};
use crate::model::{Event, EventKind, Guarantee, PassedOver, PipelineReport};
use crate::render::cells::size;
use crate::render::table::{TextTable, row};
use crate::runfile::RunFile;

/// Returns what follows the pipeline's name at the head of its table.
pub(super) fn about(report: &PipelineReport) -> String {
    let mut text = format!("{} events, {}", report.format, report.delivery);
    if report.omits_deletes {
        text += ", flattened without deletes";
    }
    text
}

pub(super) fn add_delivery(table: &mut TextTable, subject: &Subject<'_>, report: &PipelineReport) {
    let mut delivered = format!(
        "{}, {}, in {} ({})",
        counted(report.transactions, "transaction"),
        counted(report.rows, "row"),
        counted(report.lines, "line"),
        size(report.bytes)
    );
    if report.crlf_lines > 0 {
        delivered += &format!("; {} ended in CRLF", grouped(report.crlf_lines));
    }
    table.push(row!["delivered", delivered]);
    if let Some(findings) = subject.findings {
        table.push(row!["verified", verified(findings)]);
    }
    table.push(row!["repeats", repeats(report)]);
    if report.overtaken_transactions > 0 {
        let count = counted(report.overtaken_transactions, "transaction");
        let text = format!("{count} had not come, although much later ones had");
        table.push(row!["overtaken", text]);
    }
    if let Some(text) = passed_over(report) {
        table.push(row!["passed over", text]);
    }
}

fn repeats(report: &PipelineReport) -> String {
    if report.repeated_rows == 0 {
        return "none".into();
    }
    let outcome = match report.delivery {
        Guarantee::AtLeastOnce => "allows",
        Guarantee::ExactlyOnce => "counts as duplicate",
    };
    format!(
        "{} of {}, which --delivery {} {outcome}",
        counted(report.repeated_rows, "row"),
        counted(report.repeated_transactions, "transaction"),
        report.delivery
    )
}

/// Lists each kind that has occurred, if any has.
pub fn passed_over(report: &PipelineReport) -> Option<String> {
    let mut parts = Vec::new();
    for (&kind, &count) in &report.passed_over {
        if count > 0 {
            parts.push(counted(count, noun(kind)));
        }
    }
    if parts.is_empty() {
        return None;
    }
    Some(parts.join(", "))
}

fn noun(kind: PassedOver) -> &'static str {
    match kind {
        PassedOver::OtherRow => "other row",
        PassedOver::Tombstone => "tombstone",
        PassedOver::Heartbeat => "heartbeat",
        PassedOver::BlankLine => "blank line",
        PassedOver::LogLine => "log line",
        PassedOver::Metadata => "metadata event",
        PassedOver::SnapshotRow => "snapshot row",
        PassedOver::Truncate => "truncate",
        PassedOver::Probe => "probe row",
    }
}

/// Returns the counts that a view of a run in progress shows only while they are above 0.
pub fn irregularities(report: &PipelineReport) -> Vec<String> {
    let mut parts = Vec::new();
    for (count, what) in [
        (report.overtaken_transactions, "overtaken"),
        (report.repeated_transactions, "repeated"),
    ] {
        if count > 0 {
            parts.push(format!("{} {what}", grouped(count)));
        }
    }
    parts
}

pub(super) fn is_restart(event: &Event) -> bool {
    event.kind == EventKind::ConsumerRestart
}

/// Returns the longest time that the pipeline took to recover, if it was restarted at all.
pub fn slowest_recovery(run: &RunFile) -> Option<String> {
    let mut slowest: Option<f64> = None;
    for event in &run.events {
        if is_restart(event)
            && let Some(fault) = &event.fault
        {
            let Some(catch_up_seconds) = fault.catch_up_seconds else {
                return Some("never".into());
            };
            slowest = Some(catch_up_seconds.max(slowest.unwrap_or_default()));
        }
    }
    slowest.map(seconds)
}
