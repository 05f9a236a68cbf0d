//! These lines say how a consumer that the user named has done. Every view puts them first.

use super::pipeline;
use super::subscription::{add_state, has_errors_row};
use crate::diagnose::{Subject, whose_lag};
use crate::model::units::{counted, grouped, seconds};
use crate::model::{Behind, ConsumerId, ConsumerKind, FeedbackReport, Latency, Phase, SlotReport};
use crate::render::cells::{behind, behind_with_bytes, size};
use crate::render::labels::consumer_label;
use crate::render::subject_facts::{is_of_subject, subject_label, waits};
use crate::render::table::{TextTable, row};
use crate::runfile::evidence::evidence;
use crate::runfile::{RunFile, SubscriberSection};

/// A shorter wait for a subject after the load is not worth a line.
const LONG_DRAIN_SECONDS: f64 = 1.0;

pub fn subject_table(run: &RunFile, subject: &Subject<'_>) -> TextTable {
    let mut table = TextTable::new("ll", Vec::new(), []);
    match &run.subscriber {
        Some(subscriber) if subject.id.kind == ConsumerKind::Subscription => {
            add_subscription(&mut table, subject, subscriber);
        }
        _ if subject.id.kind == ConsumerKind::Pipeline => add_pipeline(&mut table, run, subject),
        _ => add_slot(&mut table, subject),
    }
    if let Some(slot) = subject.slot
        && is_of_subject(run, slot)
    {
        table.push(row!["its slot", own_slot(slot, &subject.id)]);
    }
    if let Some(report) = waits(run, &subject.id)
        && report.episodes_left_out > 0
    {
        let kept = report.episodes.len() as u64;
        let all = grouped(kept + report.episodes_left_out);
        let text = format!("{all} of lag; the run keeps the worst {}", grouped(kept));
        table.push(row!["episodes", text]);
    }
    if let Some(waited) = drain_seconds(run, subject) {
        let text = format!("waited {} for it after the load", seconds(waited));
        table.push(row!["drain", text]);
    }
    table
}

/// A subject's slot is not among the other slots, so this has what their table would say of it.
fn own_slot(slot: &SlotReport, id: &ConsumerId) -> String {
    let mut text = format!("retained at most {} of WAL", size(slot.peak_retained_bytes));
    if id.kind != ConsumerKind::Slot {
        text = format!("{} is {}, and {text}", slot.name, slot.state);
    }
    for (bytes, verb) in [
        (slot.decoding.spill_bytes, "spilled"),
        (slot.decoding.stream_bytes, "streamed"),
    ] {
        if bytes > 0 {
            text += &format!("; {} {verb}", size(bytes));
        }
    }
    if let Some(left) = slot.catch_up_seconds
        && left >= LONG_DRAIN_SECONDS
        && id.kind == ConsumerKind::Slot
        && slot
            .behind
            .is_some_and(|behind| behind.seconds >= LONG_DRAIN_SECONDS)
    {
        text += &format!("; it should catch up in {}", seconds(left));
    }
    text
}

fn add_slot(table: &mut TextTable, subject: &Subject<'_>) {
    let mut about = String::from("walsoak sees only the position that it confirms");
    if let Some(slot) = subject.slot {
        about = format!("{}; {about}", slot.state);
    }
    table.push(row![consumer_label(&subject.id), about]);
    if let Some(lag) = subject.lag {
        table.push(row!["confirmed after", percentiles(lag)]);
    }
    table.push(row!["peak behind", peak_behind(subject, behind_with_bytes)]);
    if let Some(report) = subject.feedback {
        table.push(row!["feedback", feedback(report)]);
    }
}

fn add_pipeline(table: &mut TextTable, run: &RunFile, subject: &Subject<'_>) {
    let about = match subject.pipeline {
        Some(report) => pipeline::about(report),
        None => "nothing has come out of it".into(),
    };
    table.push(row![consumer_label(&subject.id), about]);
    if let Some(lag) = subject.lag {
        table.push(row!["came out after", percentiles(lag)]);
    }
    if let Some(text) = whose_lag(&evidence(run), subject) {
        table.push(row!["whose lag", text]);
    }
    let mut peak = peak_behind(subject, behind);
    if subject.lacks_transactions() {
        peak += ". That includes the wait for transactions that never came";
    }
    table.push(row!["peak behind", peak]);
    if let Some(report) = subject.pipeline {
        pipeline::add_delivery(table, subject, report);
    }
}

fn peak_behind(subject: &Subject<'_>, show: fn(Behind) -> String) -> String {
    let mut text = subject.peak_behind.map_or("unknown".into(), show);
    if let Some(last) = subject.behind {
        text += &format!("; {} at the end", behind(last));
    }
    text
}

fn add_subscription(table: &mut TextTable, subject: &Subject<'_>, subscriber: &SubscriberSection) {
    let report = subscriber.subscription.as_ref();
    let about = format!(
        "PostgreSQL {} at {}, streaming {}, polled as often as every {}",
        subscriber.server.version,
        subscriber.server.address,
        subscriber.streaming,
        seconds(subscriber.resolution_seconds)
    );
    table.push(row![subject_label(&subject.id, report), about]);
    if let Some(lag) = subject.lag {
        let is_lower_bound = report.is_some_and(|report| report.invisible_commits > 0);
        let at_least = if is_lower_bound { "at least " } else { "" };
        table.push(row![
            "visible after",
            format!("{at_least}{}", percentiles(lag))
        ]);
    }
    let applied = applied(subscriber);
    if !applied.is_empty() {
        table.push(row!["applied", applied]);
    }
    if let Some(report) = report {
        add_state(table, report, &subscriber.server);
    }
}

fn percentiles(lag: &Latency) -> String {
    format!(
        "p50 {}, p99 {}, max {}, of {}",
        seconds(lag.quantile(0.5)),
        seconds(lag.quantile(0.99)),
        seconds(lag.max()),
        counted(lag.count(), "commit")
    )
}

fn feedback(report: FeedbackReport) -> String {
    let count = counted(report.confirmations, "confirmation");
    match report.interval_seconds {
        Some(interval) => format!("{count}, one every {}", seconds(interval)),
        None => format!("{count}, too few to know the interval"),
    }
}

fn applied(subscriber: &SubscriberSection) -> String {
    let mut parts = Vec::new();
    if let Some(peak) = subscriber.peak_behind {
        parts.push(format!("peak behind {}", behind(peak)));
    }
    let report = subscriber.subscription.as_ref();
    if let Some(last) = subscriber.behind
        && report.is_some_and(|report| report.existing)
    {
        parts.push(format!("{} at the end", behind(last)));
    }
    if let Some(errors) = subscriber.apply_errors
        && !report.is_some_and(has_errors_row)
    {
        parts.push(counted(errors, "error"));
    }
    if let Some(compared) = &subscriber.compared {
        if compared.differences.is_empty() {
            parts.push(match compared.rows {
                1 => "its 1 row equals the publisher's".into(),
                rows => format!("all {} rows equal the publisher's", grouped(rows)),
            });
        } else {
            let differing = compared.differences.len();
            let verb = if differing == 1 { "differs" } else { "differ" };
            parts.push(format!(
                "{differing} of {} {verb}",
                counted(compared.tables, "table")
            ));
        }
    }
    parts.join(", ")
}

fn drain_seconds(run: &RunFile, subject: &Subject<'_>) -> Option<f64> {
    for span in run.phases.iter().rev() {
        if span.phase == Phase::Drain && span.consumer.as_ref() == Some(&subject.id.name) {
            return Some(span.seconds).filter(|seconds| *seconds >= LONG_DRAIN_SECONDS);
        }
    }
    None
}
