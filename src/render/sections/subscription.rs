//! These phrases say what a subscriber's catalogs show: its errors, its tables and their copy.

use strum::VariantArray;

use crate::measure::verdict::GROWTH_NOISE_SECONDS;
use crate::model::units::{counted, grouped, seconds};
use crate::model::{CopyReport, ServerReport, SubscriptionErrors, SubscriptionReport, TableState};
use crate::render::cells::{fractional_size, size};
use crate::render::table::{TextTable, row};

/// A line names this many of the tables in one state. The page lists the rest.
const NAMED_TABLES: usize = 5;

/// Adds the rows that follow a subscription's lag. Of walsoak's own, it adds only what is amiss.
pub(super) fn add_state(table: &mut TextTable, report: &SubscriptionReport, server: &ServerReport) {
    if let Some(text) = backlog(report) {
        table.push(row!["backlog", text]);
    }
    if report.invisible_commits > 0 {
        let commits = counted(report.invisible_commits, "commit");
        let text =
            format!("{commits} had not become visible by the end; the lag above is a lower bound");
        table.push(row!["not visible", text]);
    }
    if !report.enabled {
        let mut text = String::from("the subscription is disabled");
        if report.disable_on_error {
            text += "; it has disable_on_error set";
        }
        table.push(row!["state", text]);
    }
    if report.longest_unreachable_seconds > 0.0 {
        let text = format!(
            "the subscriber did not answer for {}",
            seconds(report.longest_unreachable_seconds)
        );
        table.push(row!["outage", text]);
    }
    if report.worker_starts > 0 {
        let times = counted(report.worker_starts, "time");
        let text = format!("a new apply worker was seen {times} during the run");
        table.push(row!["restarts", text]);
    }
    if has_errors_row(report) {
        table.push(row!["errors", errors_during_run(report, server)]);
    }
    if let Some(before) = report.errors_before.as_ref().and_then(errors) {
        table.push(row!["", format!("before the run: {before}")]);
    }
    if report.existing || tables_not_ready(report) > 0 {
        add_tables(table, report);
    }
    // A rehearsal has exact figures for its copy.
    if let Some(copy) = &report.copy
        && report.existing
    {
        table.push(row!["initial copy", copy_progress(copy)]);
    }
}

fn backlog(report: &SubscriptionReport) -> Option<String> {
    if let Some(growth) = report.backlog_growth_seconds
        && let Some(trend) = growth_text(report)
    {
        return Some(format!(
            "{trend}: {} further behind in the last third of the run than in the first",
            seconds(growth)
        ));
    }
    if !report.existing {
        return None;
    }
    if report.invisible_commits > 0 {
        return Some("it had not caught up by the end".into());
    }
    Some(match report.backlog_grows {
        Some(_) => "no lasting growth was seen".into(),
        None => "too few readings to tell whether it grows".into(),
    })
}

/// A backlog that began late, or that settled at a higher level, has grown without a steady trend.
pub fn growth_text(report: &SubscriptionReport) -> Option<&'static str> {
    if report.backlog_grows? {
        Some("grows steadily")
    } else if report.backlog_growth_seconds? > GROWTH_NOISE_SECONDS {
        Some("has grown")
    } else {
        None
    }
}

pub(super) fn has_errors_row(report: &SubscriptionReport) -> bool {
    report.existing || report.errors.as_ref().and_then(errors).is_some()
}

fn errors_during_run(report: &SubscriptionReport, server: &ServerReport) -> String {
    match &report.errors {
        Some(counts) => match errors(counts) {
            Some(text) => format!("during the run: {text}"),
            None => "none during the run".into(),
        },
        None if server.version.starts_with("14") => "not counted by PostgreSQL 14".into(),
        None => "unknown".into(),
    }
}

/// Returns text such as `3 apply errors, 3 insert_exists conflicts`, unless every count is 0.
fn errors(counts: &SubscriptionErrors) -> Option<String> {
    let mut parts = Vec::new();
    if counts.apply > 0 {
        parts.push(counted(counts.apply, "apply error"));
    }
    if counts.sync > 0 {
        parts.push(counted(counts.sync, "table sync error"));
    }
    for (kind, &count) in &counts.conflicts {
        if count > 0 {
            parts.push(counted(count, &format!("{kind} conflict")));
        }
    }
    if parts.is_empty() {
        return None;
    }
    Some(parts.join(", "))
}

fn add_tables(table: &mut TextTable, report: &SubscriptionReport) {
    let Some(ready) = tables_ready(report) else {
        return;
    };
    table.push(row!["tables", ready]);
    for &state in TableState::VARIANTS {
        let count = report.tables_in(state);
        if state == TableState::Ready || count == 0 {
            continue;
        }
        let mut text = format!("{} {}", grouped(count), state_text(state));
        let in_state = report.tables.iter().filter(|table| table.state == state);
        let names: Vec<&str> = in_state.map(|table| table.name.as_str()).collect();
        let named = &names[..names.len().min(NAMED_TABLES)];
        if !named.is_empty() {
            text += &format!(": {}", named.join(", "));
            if count > named.len() as u64 {
                text += &format!(" and {} more", grouped(count - named.len() as u64));
            }
        }
        table.push(row!["", text]);
    }
}

fn state_text(state: TableState) -> &'static str {
    match state {
        TableState::Absent => "published, but not in the subscription",
        TableState::Waiting => "waiting to be copied",
        TableState::Copying => "being copied",
        TableState::CatchingUp => "copied, and catching up",
        TableState::Ready => "ready",
    }
}

/// Returns text such as `3 of 5 ready`, if any table is known.
pub fn tables_ready(report: &SubscriptionReport) -> Option<String> {
    let all = report.table_count();
    if all == 0 {
        return None;
    }
    let ready = report.tables_in(TableState::Ready);
    Some(format!("{} of {} ready", grouped(ready), grouped(all)))
}

fn tables_not_ready(report: &SubscriptionReport) -> u64 {
    report.table_count() - report.tables_in(TableState::Ready)
}

/// Lists every table that the report names.
pub fn subscribed_tables(report: &SubscriptionReport) -> TextTable {
    let mut table = TextTable::new("ll", row!["table", "state"], []);
    for subscribed in &report.tables {
        table.push(row![subscribed.name, state_text(subscribed.state)]);
    }
    table
}

fn copy_progress(copy: &CopyReport) -> String {
    let tables = counted(copy.tables, "table");
    let mut text = format!("{} of {tables} done", grouped(copy.tables_done));
    if copy.bytes > 0 {
        text += &format!(", {}", size(copy.bytes));
        if let Some(rate) = copy.bytes_per_second.filter(|rate| *rate > 0.0) {
            text += &format!(" at {} a second", fractional_size(rate));
        }
    }
    if copy.failing {
        text += ", and it keeps failing";
    } else if let Some(left) = copy.seconds_left {
        text += &format!(", about {} left", seconds(left.ceil()));
    } else if copy.tables_done < copy.tables {
        text += ", time left unknown";
    }
    text
}

/// Says how far the initial copy is, for as long as it goes on.
pub fn running_copy(report: &SubscriptionReport) -> Option<String> {
    let copy = report.copy.as_ref()?;
    if copy.tables_done >= copy.tables {
        return None;
    }
    Some(format!("initial copy: {}", copy_progress(copy)))
}

/// Returns a few words for each thing that is amiss, for the views of a run that goes on.
pub fn troubles(report: &SubscriptionReport) -> Vec<String> {
    let mut troubles = Vec::new();
    if !report.enabled {
        troubles.push("disabled".into());
    }
    troubles.extend(report.errors.as_ref().and_then(errors));
    let absent = report.tables_in(TableState::Absent);
    if absent > 0 {
        let tables = counted(absent, "published table");
        troubles.push(format!("{tables} not in the subscription"));
    }
    troubles
}
