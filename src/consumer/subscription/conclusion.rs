//! Finds what keeps the user's subscription from passing, as the run leaves it.

use std::time::Instant;

use super::state::Handles;
use super::table_watch::TableWatch;
use super::visibility::Visibility;
use super::worker::WorkerHistory;
use crate::Lsn;
use crate::consumer::backlog::Unapplied;
use crate::measure::decodable;
use crate::model::names::some_of;
use crate::model::units::Span;
use crate::model::{SubscriptionErrors, SubscriptionProblem, SubscriptionReport, TableState};

/// Accounts for the commits that are not visible, and returns why the subscription cannot pass.
pub fn conclude(
    run: &Handles,
    worker: &WorkerHistory,
    tables: &TableWatch,
    visibility: &mut Visibility,
) -> Vec<SubscriptionProblem> {
    let now = Instant::now();
    let report = run.report.lock().clone();
    let mut state = run.state.lock();
    let mut backlog = run.backlog.lock();
    let polled_at = state.polled_at.unwrap_or(now);
    let mut problems = Vec::new();
    problems.extend(judge_progress(&report, worker, backlog.front(), polled_at));
    let is_explained = !problems.is_empty();
    problems.extend(judge_tables(tables, visibility, polled_at));
    // A rehearsal that ends during its copy has a reason of its own.
    if run.is_rehearsal {
        problems.retain(|problem| !matches!(problem, SubscriptionProblem::CopyNotDone { .. }));
    }
    let conflicts = report
        .errors
        .map(|errors| errors.conflicts)
        .unwrap_or_default();
    if let Some(&updates) = conflicts.get("update_missing") {
        problems.push(SubscriptionProblem::SkippedUpdates { updates });
    }

    let end = state.end.unwrap_or(Lsn(u64::MAX));
    let commits = visibility.give_up(&mut backlog, end, now, &mut state.tally);
    // A run that ended before its drain has a reason of its own.
    if state.end.is_some() {
        if commits > 0 {
            problems.push(SubscriptionProblem::Invisible { commits });
        } else if worker.applied < decodable(end) && !is_explained {
            let bytes = end.bytes_since(worker.applied);
            problems.push(SubscriptionProblem::StillBehind { bytes });
        }
    }
    drop((state, backlog));
    run.report.lock().invisible_commits = commits;
    problems
}

/// `next` is the oldest commit that it has not applied.
fn judge_progress(
    report: &SubscriptionReport,
    worker: &WorkerHistory,
    next: Option<&Unapplied>,
    now: Instant,
) -> Option<SubscriptionProblem> {
    if report.unreachable {
        return Some(SubscriptionProblem::Unreachable);
    }
    if !report.enabled {
        let has_failed = |errors: &Option<SubscriptionErrors>| {
            errors
                .as_ref()
                .is_some_and(|errors| errors.apply > 0 || errors.sync > 0)
        };
        let has_errors = has_failed(&report.errors) || has_failed(&report.errors_before);
        return Some(SubscriptionProblem::Disabled {
            may_have_failed: report.disable_on_error && has_errors,
        });
    }
    let standstill = worker.standstill(report.restart_seconds, now)?;
    Some(SubscriptionProblem::Stuck {
        stalled_for: Span(worker.stalled_for(now)),
        applied: worker.applied,
        next: next.map(describe),
        standstill,
    })
}

fn describe(commit: &Unapplied) -> String {
    let work = &commit.work;
    let tables = some_of(work.tables.iter().map(|(name, _)| name));
    format!("transaction {} at {} ({tables})", work.xid, work.commit_lsn)
}

fn judge_tables(
    watch: &TableWatch,
    visibility: &Visibility,
    now: Instant,
) -> Vec<SubscriptionProblem> {
    let skipped = &visibility.skipped_tables;
    let failing = watch.copy.failing_tables(&watch.tables, now);
    let mut absent = Vec::new();
    let mut unready = Vec::new();
    for (name, state) in watch.tables.states() {
        if state == TableState::Absent && !skipped.contains(name) {
            absent.push(name);
        } else if state != TableState::Absent && state != TableState::Ready {
            unready.push(name);
        }
    }
    let mut problems = Vec::new();
    if !skipped.is_empty() {
        problems.push(SubscriptionProblem::SkippedChanges {
            tables: some_of(skipped),
        });
    }
    if !failing.is_empty() {
        problems.push(SubscriptionProblem::CopyKeepsFailing {
            tables: some_of(failing),
        });
    } else if !unready.is_empty() {
        problems.push(SubscriptionProblem::CopyNotDone {
            tables: some_of(unready),
        });
    }
    if !absent.is_empty() {
        problems.push(SubscriptionProblem::AbsentTables {
            tables: some_of(absent),
        });
    }
    problems
}
