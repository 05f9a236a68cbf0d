//! Finds what keeps the user's subscription from passing, as the run leaves it.

use std::time::{Duration, Instant};

use super::table_watch::TableWatch;
use super::visibility::Visibility;
use super::worker::WorkerHistory;
use crate::consumer::backlog::Unapplied;
use crate::model::names::some_of;
use crate::model::units::Span;
use crate::model::{
    Standstill, SubscriptionErrors, SubscriptionProblem, SubscriptionReport, TableState,
};
use crate::server::WorkerActivity;

/// A subscription that has something to apply, and gets nowhere for this long, is stuck.
pub const STUCK_AFTER: Duration = Duration::from_secs(4);

/// `next` is the oldest commit that it has not applied.
pub fn judge_progress(
    report: &SubscriptionReport,
    worker: &WorkerHistory,
    next: Option<&Unapplied>,
    now: Instant,
) -> Option<SubscriptionProblem> {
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
    let stalled_for = worker.stalled_for(now);
    if stalled_for < STUCK_AFTER {
        return None;
    }
    let standstill = match &worker.present {
        Some(present) if worker.unchanged_for(now) >= STUCK_AFTER => match present.activity {
            WorkerActivity::Idle => Standstill::ReceivesNothing,
            WorkerActivity::Blocked => Standstill::Lock,
            WorkerActivity::Working | WorkerActivity::Unknown => Standstill::Unknown,
        },
        _ => Standstill::NoLastingWorker,
    };
    Some(SubscriptionProblem::Stuck {
        stalled_for: Span(stalled_for),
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

pub fn judge_tables(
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
