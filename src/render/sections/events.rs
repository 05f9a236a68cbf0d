//! These tables list the events of a run, and the injected faults and the failovers among them.

use super::pipeline::is_restart;
use crate::model::units::{figure, grouped, seconds};
use crate::model::{Event, EventKind};
use crate::render::cells::or_dash;
use crate::render::diagnoses::time_of_day;
use crate::render::labels::Labels;
use crate::render::table::{TextTable, row};
use crate::runfile::RunFile;

/// Returns the kind of an event, together with its consumer if it names one.
pub fn event_name(event: &Event) -> String {
    match &event.consumer {
        Some(consumer) => format!("{} at {consumer}", event.kind),
        None => event.kind.to_string(),
    }
}

pub fn events(run: &RunFile) -> TextTable {
    event_table(run, run.events.iter())
}

/// Lists the first `max_rows` events that changed a slot or the publisher's clock, or ran a command.
pub fn server_changes(run: &RunFile, max_rows: usize) -> TextTable {
    use EventKind::{ClockStep, Command, NewTimeline, SlotDropped, SlotInvalidated, SlotReturned};
    let server_changes = run.events.iter().filter(|event| match event.kind {
        SlotDropped | SlotReturned | SlotInvalidated | ClockStep | Command => true,
        // A file of an earlier release has no other record of a failover.
        NewTimeline => run.failovers.is_none(),
        _ => false,
    });
    event_table(run, server_changes.take(max_rows))
}

/// Lists the first `max_rows` failovers, and then the figures of all if there are several.
pub fn failovers(run: &RunFile, max_rows: usize) -> TextTable {
    let header = row!["failover", "at", "gap", "lost commits", "forked at"];
    let mut table = TextTable::new("lrrrl", header, []);
    for event in &run.events {
        if let Some(report) = &event.failover {
            table.push(row![
                format!("to timeline {}", report.timeline),
                moment(run, event),
                seconds(report.gap_seconds),
                or_dash(report.lost_commits, grouped),
                report.fork_lsn.as_deref().unwrap_or("-"),
            ]);
        }
    }
    table.rows.truncate(max_rows);
    if let Some(totals) = &run.failovers
        && totals.count > 1
    {
        table.push(row![
            format!("all {}", grouped(totals.count)),
            "",
            format!("up to {}", seconds(totals.longest_gap_seconds)),
            or_dash(totals.lost_commits, grouped),
            "",
        ]);
    }
    table
}

/// Returns text such as `5 s (14:02:11 UTC)`.
fn moment(run: &RunFile, event: &Event) -> String {
    let elapsed = seconds(event.at_seconds);
    match time_of_day(run, event.at_seconds) {
        Some(time) => format!("{elapsed} ({time})"),
        None => elapsed,
    }
}

fn event_table<'a>(run: &RunFile, events: impl Iterator<Item = &'a Event>) -> TextTable {
    let mut table = TextTable::new("rll", row!["at", "event", ""], []);
    for event in events {
        let at = moment(run, event);
        table.push(row![at, event_name(event), event.text]);
    }
    table
}

/// Lists the first `max_rows` faults that hit the reader, with how it recovered from each.
pub fn faults(run: &RunFile, max_rows: usize) -> TextTable {
    let mut table = fault_table(&Labels::of(run).reader("peak lag"), "caught up in");
    for event in &run.events {
        if !is_restart(event) {
            add_fault(&mut table, run, event_name(event), event);
        }
    }
    table.rows.truncate(max_rows);
    table
}

/// Lists the first `max_rows` restarts of the pipeline, whose figures are its own.
pub fn restarts(run: &RunFile, max_rows: usize) -> TextTable {
    let mut table = fault_table("pipeline peak lag", "recovered in");
    for event in &run.events {
        if is_restart(event) {
            add_fault(&mut table, run, event.kind.to_string(), event);
        }
    }
    table.rows.truncate(max_rows);
    table
}

fn fault_table(peak_lag: &str, caught_up: &str) -> TextTable {
    let header = row!["fault", "at", "lasted", peak_lag, caught_up, "drain rows/s"];
    TextTable::new("lrrrrr", header, [])
}

/// An event that is not a fault gets no row.
fn add_fault(table: &mut TextTable, run: &RunFile, name: String, event: &Event) {
    let Some(fault) = &event.fault else {
        return;
    };
    let caught_up = match fault.catch_up_seconds {
        Some(catch_up_seconds) => seconds(catch_up_seconds),
        None => "never".into(),
    };
    table.push(row![
        name,
        moment(run, event),
        seconds(fault.seconds),
        or_dash(fault.peak_lag_seconds, seconds),
        caught_up,
        or_dash(fault.drain_rows_per_second, figure),
    ]);
}
