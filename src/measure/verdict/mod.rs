//! Finds every reason why a run that has ended does not pass.
//!
//! A pass needs evidence. A limit with nothing to hold against it makes the run inconclusive.

mod not_checked;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;

pub use not_checked::not_checked;

use super::snapshot::{ConsumerSnapshot, LoadSnapshot, Snapshot};
use crate::model::units::Span;
use crate::model::{
    ConsumerKind, EventKind, FailoverProblem, RateCause, Reason, RehearsalProblem, SlotProblem,
    SlotState, Verdict,
};
use crate::plan::{Fault, FaultKind};

/// A load may fall short of its rate by this share.
const RATE_TOLERANCE: f64 = 0.05;
/// A backlog that gains less than this in a whole run is taken for a busy machine.
pub const GROWTH_NOISE_SECONDS: f64 = 1.0;

/// Returns `problems`, which ended the run, and what its figures add to them, the worst first.
pub fn reasons(run: &Snapshot, problems: Vec<Reason>) -> Vec<Reason> {
    let limits = &run.plan().limits;
    let mut reasons = problems;
    for consumer in &run.consumers {
        judge_delivery(run, consumer, &mut reasons);
    }
    if run.rehearsal.is_some() {
        judge_diff(run, &mut reasons);
    }
    judge_load(run, &mut reasons);
    if let Some(failovers) = &run.failovers
        && let Some(commits @ 1..) = failovers.lost_synchronous_commits
    {
        reasons.push(Reason::Failover(FailoverProblem::LostSynchronousCommits {
            commits,
        }));
    }
    if run.is_complete && run.failovers.is_none() && run.plan().needs_standby() {
        reasons.push(Reason::Failover(FailoverProblem::NeverHappened));
    }
    // The subject comes first.
    let (subjects, readers): (Vec<_>, Vec<_>) = run
        .consumers
        .iter()
        .partition(|consumer| consumer.id.is_subject());
    for consumer in subjects.into_iter().chain(readers) {
        let reasons_before = reasons.len();
        // Beside the user's subscription, our reader only serves to time the commits.
        let only_times = !consumer.id.is_subject() && run.plan().existing_subscription().is_some();
        if let Some(limit) = limits.max_p99_lag
            && !only_times
        {
            judge_lag(run, consumer, limit, &mut reasons);
        }
        if let Some(limit) = limits.max_behind
            && run.plan().judges(&consumer.id)
        {
            judge_behind(run, consumer, limit, &mut reasons);
        }
        let has_failed = Verdict::of(&reasons[reasons_before..]) == Verdict::Fail;
        if limits.limits_lag() && run.plan().judges(&consumer.id) && !has_failed {
            judge_growth(run, consumer, &mut reasons);
        }
    }
    reasons.sort_by_key(|reason| Reverse(reason.verdict()));
    reasons.dedup();
    reasons
}

fn judge_delivery(run: &Snapshot, consumer: &ConsumerSnapshot, reasons: &mut Vec<Reason>) {
    for (kind, transactions) in consumer.delivery.total_findings() {
        reasons.push(Reason::Findings {
            consumer: consumer.id.clone(),
            kind,
            transactions,
        });
    }
    let gaps = consumer.delivery.session.gaps;
    if gaps > 0 {
        reasons.push(Reason::Gaps {
            consumer: consumer.id.clone(),
            count: gaps,
        });
    }
    let subscription = consumer.status.subscription.as_ref();
    let is_existing = subscription.is_some_and(|report| report.existing);
    match consumer.id.kind {
        ConsumerKind::Reader => {}
        ConsumerKind::Subscription if is_existing || run.rehearsal.is_some() => {
            judge_slot_state(consumer, reasons)
        }
        ConsumerKind::Subscription => judge_tables(consumer, reasons),
        ConsumerKind::Slot | ConsumerKind::Pipeline => judge_slot_state(consumer, reasons),
    }
}

fn judge_tables(consumer: &ConsumerSnapshot, reasons: &mut Vec<Reason>) {
    let Some(comparison) = &consumer.comparison else {
        reasons.push(Reason::NotCompared);
        return;
    };
    for difference in &comparison.differences {
        reasons.push(Reason::TableDiffers {
            difference: difference.clone(),
        });
    }
}

/// A rehearsal that never got to its diff usually has a reason that says why.
fn judge_diff(run: &Snapshot, reasons: &mut Vec<Reason>) {
    match &run.diff {
        Some(diff) if diff.verdict() != Verdict::Pass => {
            reasons.push(Reason::Rehearsal(RehearsalProblem::NotEqual {
                verdict: diff.verdict(),
                answer: diff.answer(),
            }))
        }
        None if reasons.is_empty() => reasons.push(Reason::NotCompared),
        _ => {}
    }
}

fn judge_slot_state(consumer: &ConsumerSnapshot, reasons: &mut Vec<Reason>) {
    let Some(report) = &consumer.status.slot else {
        return;
    };
    let problem = match report.state {
        SlotState::Invalidated => SlotProblem::Invalidated,
        SlotState::Gone => SlotProblem::Dropped,
        SlotState::Active | SlotState::Inactive => return,
    };
    reasons.push(Reason::Slot {
        slot: report.name.clone(),
        problem,
    });
}

fn judge_load(run: &Snapshot, reasons: &mut Vec<Reason>) {
    let mut ended_as_planned = 0;
    for load in &run.loads {
        ended_as_planned += load.written.counts.committed + load.written.counts.rolled_back;
    }
    // A commit can arrive although its writer was cut off before it heard the answer.
    let has_arrived = run.received().is_some_and(|commits| commits > 0);
    if run.plan().has_workload() && ended_as_planned == 0 && !has_arrived {
        reasons.push(Reason::NothingWritten);
    }
    for load in &run.loads {
        if load.rates.is_missed(RATE_TOLERANCE) {
            reasons.push(Reason::MissedRate {
                load: load.name.clone(),
                achieved: load.rates.achieved.unwrap_or_default(),
                target: load.rates.target.unwrap_or_default(),
                cause: rate_cause(run, load),
            });
        }
    }
}

fn rate_cause(run: &Snapshot, load: &LoadSnapshot) -> RateCause {
    let mut kinds = run.events.kept.iter().map(|event| event.kind);
    let had_outage = kinds.any(|kind| kind.stops_server() || kind == EventKind::MonitorReconnect);
    let plan = run.plan();
    if had_outage || run.longest_blind_seconds > 0.0 {
        RateCause::Outage
    } else if load.written.waited_for_tables {
        RateCause::TablesInUse
    } else if load.written.counts.failed > 0 {
        RateCause::FailedAttempts(load.written.counts.failed)
    } else if plan.stream.synchronous && !plan.faults.is_empty() {
        RateCause::SynchronousCommits
    } else {
        RateCause::TooHigh
    }
}

/// The limit holds for each load on its own, so that many quick transactions of one load cannot
/// hide the slow ones of another.
fn judge_lag(run: &Snapshot, consumer: &ConsumerSnapshot, limit: Span, reasons: &mut Vec<Reason>) {
    let stage = consumer.id.kind.lag_stage();
    let mut loads: Vec<Option<usize>> = (0..run.loads.len()).map(Some).collect();
    if loads.is_empty() {
        loads.push(None);
    }
    for index in loads {
        let received = consumer.delivery.of_load(index);
        let load = index.map(|index| run.loads[index].name.clone());
        let Some(p99_seconds) = received.and_then(|received| received.samples.p99(stage)) else {
            reasons.push(Reason::NoLagSample {
                consumer: consumer.id.clone(),
                load,
            });
            continue;
        };
        if p99_seconds > limit.seconds() {
            let doubt = coarse_feedback(consumer, p99_seconds, "--max-p99-lag", limit);
            reasons.push(doubt.unwrap_or(Reason::LagAboveLimit {
                consumer: consumer.id.clone(),
                load,
                p99_seconds,
                limit,
            }));
        }
    }
}

/// Returns the doubt that takes the place of a failure, if the time between the consumer's
/// confirmations is enough to explain why `figure_seconds` is over the limit.
fn coarse_feedback(
    consumer: &ConsumerSnapshot,
    figure_seconds: f64,
    flag: &'static str,
    limit: Span,
) -> Option<Reason> {
    let feedback = consumer.status.feedback?;
    if !feedback.explains(figure_seconds, limit.seconds()) {
        return None;
    }
    Some(Reason::CoarseFeedback {
        consumer: consumer.id.clone(),
        figure_seconds,
        flag,
        limit,
        interval_seconds: feedback.interval_seconds?,
    })
}

/// A limit that held only because the run was short has not been shown to hold. A backlog that an
/// injected fault made is no sign of that.
fn judge_growth(run: &Snapshot, consumer: &ConsumerSnapshot, reasons: &mut Vec<Reason>) {
    let noise_seconds = GROWTH_NOISE_SECONDS + consumer.sawtooth_seconds();
    let is_pipeline = consumer.id.kind == ConsumerKind::Pipeline;
    // A lost row looks like a backlog for a while.
    if is_pipeline && !consumer.delivery.total_findings().is_empty() {
        return;
    }
    let feels = |fault: &Fault| match fault.kind {
        FaultKind::ConsumerRestart => is_pipeline,
        _ => fault.stops_server() || consumer.id.is_first_reader(),
    };
    if !run.plan().faults.iter().any(feels)
        && let Some(troughs) = consumer.trend.troughs()
        && troughs.has_only_grown(noise_seconds)
    {
        reasons.push(Reason::BacklogGrows {
            consumer: consumer.id.clone(),
            from_seconds: troughs.early,
            to_seconds: troughs.late,
        });
    }
}

fn judge_behind(
    run: &Snapshot,
    consumer: &ConsumerSnapshot,
    limit: Span,
    reasons: &mut Vec<Reason>,
) {
    let Some(peak) = consumer.status.peak_behind else {
        reasons.push(Reason::NoBehindReading {
            consumer: consumer.id.clone(),
        });
        return;
    };
    let doubt = coarse_feedback(consumer, peak.seconds, "--max-behind", limit);
    let is_connected = consumer.status.is_up;
    let mut blind_seconds = run.longest_blind_seconds;
    if let Some(subscription) = &consumer.status.subscription {
        blind_seconds = blind_seconds.max(subscription.longest_unreachable_seconds);
    }
    let consumer = consumer.id.clone();
    if peak.seconds > limit.seconds() {
        reasons.push(doubt.unwrap_or(Reason::TooFarBehind {
            consumer,
            peak,
            limit,
        }));
    } else if peak.at_least {
        reasons.push(Reason::BehindSinceBeforeTheRun {
            consumer,
            peak,
            is_connected,
        });
    } else if peak.seconds + blind_seconds > limit.seconds() {
        reasons.push(Reason::Blind {
            consumer,
            blind_seconds,
        });
    }
}
