//! The six answers that a rehearsal's summary and page open with, and the times of its copy.

use crate::model::names::first_of;
use crate::model::units::{counted, figure, grouped, seconds};
use crate::model::{ConsumerKind, DiffReport, RehearsalReport, TimedCopy, Verdict};
use crate::render::cells::{behind, or_dash, size};
use crate::render::table::{TextTable, row};
use crate::runfile::RunFile;

const NOT_CHECKED: &str = "not checked";
/// An answer names this many checks. The rest of the summary has them all.
const NAMED_CHECKS: usize = 3;

/// This is empty unless the run is a rehearsal.
pub fn answers(run: &RunFile) -> TextTable {
    let mut table = TextTable::new("ll", Vec::new(), []);
    let Some(report) = &run.rehearsal else {
        return table;
    };
    for (question, answer) in [
        ("ready?", ready(run, report)),
        ("how long is the copy?", report.copy.as_ref().map(copy)),
        ("how much WAL?", retained_wal(report)),
        ("how much lag?", lag(run, report)),
        ("how much headroom?", headroom(report)),
        ("equal?", run.diff.as_ref().map(equal)),
    ] {
        table.push(row![question, answer.as_deref().unwrap_or(NOT_CHECKED)]);
    }
    table
}

/// Passing the checks is not a go, so the answer is yes only beside a pass.
fn ready(run: &RunFile, report: &RehearsalReport) -> Option<String> {
    if !report.ready? {
        return Some(format!(
            "no: see {}",
            first_of(&report.failures, NAMED_CHECKS)
        ));
    }
    let mut passed = String::from("the checks passed and the schema loaded");
    if report.warnings.iter().any(|name| name == "schema") {
        passed += " in part";
    }
    if !report.warnings.is_empty() {
        passed += &format!(
            ", with {}",
            counted(report.warnings.len() as u64, "warning")
        );
    }
    Some(match run.verdict {
        Verdict::Pass => format!("yes: {passed}"),
        Verdict::Fail => format!("no: {passed}, but the rehearsal failed"),
        Verdict::Inconclusive if !run.complete => format!("so far: {passed}"),
        Verdict::Inconclusive => format!("unknown: {passed}, but the rehearsal was inconclusive"),
    })
}

fn copy(copy: &TimedCopy) -> String {
    let tables = counted(copy.table_count, "table");
    if !copy.complete {
        let (done, time) = (grouped(copy.tables_done), seconds(copy.seconds));
        return format!("{NOT_CHECKED}: only {done} of {tables} were done after {time}");
    }
    let mut text = format!("{} for {tables}", seconds(copy.seconds));
    if copy.bytes > 0 {
        text += &format!(
            ", {} and {} of indexes",
            size(copy.bytes),
            size(copy.index_bytes)
        );
    }
    text
}

fn retained_wal(report: &RehearsalReport) -> Option<String> {
    let copy = report.copy.as_ref()?;
    let overall = report.peak_retained_bytes?;
    let during_copy = size(copy.peak_retained_bytes);
    if !copy.complete {
        return Some(format!(
            "at least {during_copy} retained by the unfinished copy"
        ));
    }
    let caveat = if copy.commits == 0 {
        ", which had no traffic"
    } else {
        ""
    };
    Some(format!(
        "{during_copy} retained during the copy{caveat}; {} at most in the whole rehearsal",
        size(overall)
    ))
}

fn lag(run: &RunFile, report: &RehearsalReport) -> Option<String> {
    let mut consumers = run.consumers.iter();
    let subscription = consumers.find(|consumer| consumer.kind == ConsumerKind::Subscription)?;
    if report.lag_measured_seconds == 0.0 {
        return None;
    }
    let measured = seconds(report.lag_measured_seconds);
    let Some(lag) = subscription.lag.as_ref().filter(|lag| lag.count() > 0) else {
        return Some(format!(
            "{NOT_CHECKED}: no commit that was made in {measured} of load was seen to be applied"
        ));
    };
    let state = run
        .subscriber
        .as_ref()
        .and_then(|subscriber| subscriber.subscription.as_ref());
    let is_lower_bound = state.is_some_and(|state| state.invisible_commits > 0);
    Some(format!(
        "{}p50 {}, p99 {}, peak behind {}, of {} in {measured}",
        if is_lower_bound { "at least " } else { "" },
        seconds(lag.quantile(0.5)),
        seconds(lag.quantile(0.99)),
        or_dash(subscription.peak_behind, behind),
        counted(lag.count(), "commit")
    ))
}

fn headroom(report: &RehearsalReport) -> Option<String> {
    let Some(headroom) = &report.headroom else {
        return Some(format!("{NOT_CHECKED}: {}", report.no_headroom.as_ref()?));
    };
    Some(format!(
        "it applies {}{} times today's traffic of {} commits a second",
        if headroom.at_least { "at least " } else { "" },
        figure(headroom.factor),
        figure(headroom.written_commits_per_second)
    ))
}

fn equal(diff: &DiffReport) -> String {
    let answer = diff.answer();
    match diff.verdict() {
        Verdict::Pass => format!("yes: {}", answer.trim_start_matches("equal: ")),
        Verdict::Fail => format!("no: {answer}"),
        Verdict::Inconclusive => format!("unknown: {answer}"),
    }
}

/// Lists the `most` tables whose copy took longest.
pub fn copied_tables(run: &RunFile, most: usize) -> TextTable {
    let header = row!["initial copy", "began at", "took", "size", "indexes", ""];
    let mut table = TextTable::new("lrrrrl", header, []);
    let Some(copy) = run
        .rehearsal
        .as_ref()
        .and_then(|report| report.copy.as_ref())
    else {
        return table;
    };
    let size_if_known = |bytes| {
        if copy.bytes > 0 {
            size(bytes)
        } else {
            "-".into()
        }
    };
    for timed in copy.tables.iter().take(most) {
        table.push(row![
            timed.name,
            or_dash(timed.at_seconds, seconds),
            or_dash(timed.seconds, seconds),
            size_if_known(timed.bytes),
            size_if_known(timed.index_bytes),
            if timed.complete { "" } else { "unfinished" }
        ]);
    }
    let left_out = copy.table_count.saturating_sub(table.rows.len() as u64);
    if left_out > 0 {
        table.push(row![
            format!("and {} more", grouped(left_out)),
            "",
            "",
            "",
            "",
            ""
        ]);
    }
    table
}
