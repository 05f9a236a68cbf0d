//! These rules explain the lag of a consumer that the user named.
//!
//! Such a consumer has a walsender of its own, so what delayed our reader is no evidence for it.
//! The reader can only show that the publisher was able to keep up.

use std::ops::Range;

use super::diagnosis::{Cause, Diagnosis};
use super::episode;
use super::evidence::{Evidence, Subject};
use super::worst_lag::SPIKE_SECONDS;
use crate::model::units::{Size, counted, seconds};
use crate::model::{ConsumerKind, EventKind, Latency, Point, SlotState};

/// A consumer that confirms more often than this looks healthy, unless a limit says otherwise.
const NOTABLE_FEEDBACK_SECONDS: f64 = 3.0;

/// A figure of the subject that needs an explanation.
pub struct ExceededLimit {
    name: &'static str,
    seconds: f64,
    /// A cause explains the figure if no more than this remains without it.
    pub allowed_seconds: f64,
    /// This is the limit that it exceeds, if the user gave one.
    pub flag: Option<&'static str>,
}

/// Returns what the subject's episodes show and, where they show nothing, what its figures do.
pub fn diagnose(evidence: &Evidence<'_>, subject: &Subject<'_>) -> Vec<Diagnosis> {
    let excesses = excesses(evidence, subject);
    let exceeds_a_limit = excesses.iter().any(|excess| excess.flag.is_some());
    let mut diagnoses = episode::diagnose(evidence, subject, exceeds_a_limit);
    let named: Vec<Cause> = diagnoses.iter().map(|found| found.cause).collect();
    let has = |cause: Cause| named.contains(&cause);

    // The monitor knows of an absent standby even where the walsender's wait is hidden.
    if let Some(diagnosis) = standby_wait(subject)
        && !has(Cause::StandbyWait)
    {
        diagnoses.push(diagnosis);
    }
    // An error can pass too quickly to make an episode. A lost publisher counts as one too.
    if let Some(diagnosis) = apply_error(evidence, subject)
        && ![Cause::ApplyError, Cause::Conflict, Cause::Server]
            .into_iter()
            .any(has)
        && subject.waited_for_standby.is_none()
    {
        diagnoses.push(diagnosis);
    }
    // The verdict says what became of a lost slot, and its figures then mean little.
    if !diagnoses.is_empty() || excesses.is_empty() || may_have_lost_its_slot(evidence, subject) {
        return diagnoses;
    }
    // The samples of a subscription see more than the rules below can.
    if subject.subscription.is_some()
        && subject
            .waits
            .is_some_and(|waits| waits.sampled_seconds > 0.0)
    {
        return diagnoses;
    }
    match feedback_interval(subject, &excesses) {
        Some(diagnosis)
            if exceeds_a_limit || worst_seconds(subject) >= NOTABLE_FEEDBACK_SECONDS =>
        {
            diagnoses.push(diagnosis)
        }
        Some(_) => {}
        None => {
            diagnoses.extend(disconnected(subject).or_else(|| consumers_side(evidence, subject)))
        }
    }
    diagnoses
}

pub fn of_whole_run(
    subject: &Subject<'_>,
    cause: Cause,
    evidence: String,
    remedy: &str,
) -> Diagnosis {
    Diagnosis {
        cause,
        consumer: subject.id.clone(),
        during: None,
        evidence,
        remedy: remedy.into(),
    }
}

fn worst_seconds(subject: &Subject<'_>) -> f64 {
    let lag = subject.lag.map_or(0.0, Latency::max);
    lag.max(subject.peak_behind.map_or(0.0, |peak| peak.seconds))
}

/// Returns the figures that exceed their limits. Without any, it returns the worst delay, if that
/// is long enough to wonder about.
pub fn excesses(evidence: &Evidence<'_>, subject: &Subject<'_>) -> Vec<ExceededLimit> {
    let p99_lag = subject.lag.map(|lag| lag.quantile(0.99));
    let peak_behind = subject.peak_behind.map(|peak| peak.seconds);
    let lag_limit = evidence.max_p99_lag_seconds;
    let behind_limit = evidence.max_behind_seconds;
    let mut excesses = Vec::new();
    for (name, figure, flag, limit) in [
        ("p99 lag", p99_lag, "--max-p99-lag", lag_limit),
        ("peak behind", peak_behind, "--max-behind", behind_limit),
    ] {
        if let (Some(seconds), Some(allowed_seconds)) = (figure, limit)
            && seconds > allowed_seconds
        {
            excesses.push(ExceededLimit {
                name,
                seconds,
                allowed_seconds,
                flag: Some(flag),
            });
        }
    }
    if excesses.is_empty() && worst_seconds(subject) >= SPIKE_SECONDS {
        excesses.push(ExceededLimit {
            name: "worst delay",
            seconds: worst_seconds(subject),
            allowed_seconds: SPIKE_SECONDS.min(worst_seconds(subject) / 2.0),
            flag: None,
        });
    }
    excesses
}

fn may_have_lost_its_slot(evidence: &Evidence<'_>, subject: &Subject<'_>) -> bool {
    let Some(slot) = subject.slot else {
        return false;
    };
    // An event names its slot only in its text, so any slot that came back may be this one.
    let mut kinds = evidence.events.iter().map(|event| event.kind);
    let may_be_new = kinds.any(|kind| kind == EventKind::SlotReturned);
    may_be_new || matches!(slot.state, SlotState::Gone | SlotState::Invalidated)
}

/// See <https://www.postgresql.org/docs/current/runtime-config-replication.html#GUC-SYNCHRONIZED-STANDBY-SLOTS>.
fn standby_wait(subject: &Subject<'_>) -> Option<Diagnosis> {
    let evidence = format!(
        "Its walsender waited for an absent standby that synchronized_standby_slots names: {}. \
         The publisher sends it nothing meanwhile, which is not the consumer's fault.",
        subject.waited_for_standby?
    );

    Some(of_whole_run(
        subject,
        Cause::StandbyWait,
        evidence,
        episode::STANDBY_REMEDY,
    ))
}

fn apply_error(evidence: &Evidence<'_>, subject: &Subject<'_>) -> Option<Diagnosis> {
    let events = evidence.events.iter();
    let outages = events
        .filter(|event| event.kind == EventKind::MonitorReconnect)
        .count() as u64;
    let errors = subject.apply_errors.filter(|errors| *errors > outages)?;
    let evidence = format!(
        "pg_stat_subscription_stats counted {}. Each stops the apply worker until it is \
         started again.",
        counted(errors, "error")
    );
    let remedy = "The subscriber's log gives each error.";
    Some(of_whole_run(subject, Cause::ApplyError, evidence, remedy))
}

fn feedback_interval(subject: &Subject<'_>, excesses: &[ExceededLimit]) -> Option<Diagnosis> {
    let feedback = subject.feedback?;
    let interval = seconds(feedback.interval_seconds?);
    let mut figures = Vec::new();
    let mut flags = Vec::new();
    for excess in excesses {
        if !feedback.explains(excess.seconds, excess.allowed_seconds) {
            return None;
        }
        figures.push(format!("{} of {}", excess.name, seconds(excess.seconds)));
        flags.extend(excess.flag);
    }
    let evidence = format!(
        "It confirms its position every {interval}, which can alone explain its {}. Between two \
         confirmations, walsoak cannot see how far it is.",
        figures.join(" and its ")
    );
    let mut remedy =
        String::from("Make it confirm more often, as with Debezium's offset.flush.interval.ms");
    if !flags.is_empty() {
        remedy += &format!(", or raise {} well above {interval}", flags.join(" and "));
    }
    remedy.push('.');
    let cause = Cause::FeedbackInterval;
    Some(of_whole_run(subject, cause, evidence, &remedy))
}

/// A consumer that polls its slot is inactive most of the time, so the slot must also have ended
/// the run at its worst.
fn disconnected(subject: &Subject<'_>) -> Option<Diagnosis> {
    let behind = subject.behind?;
    let is_inactive = subject.slot?.state == SlotState::Inactive;
    if !is_inactive || behind.seconds < subject.peak_behind?.seconds {
        return None;
    }
    let evidence = "At the end of the run its slot was inactive, and at its furthest behind.";
    let remedy = match subject.id.kind {
        ConsumerKind::Subscription => "The subscriber's log says why no apply worker runs.",
        _ => "Start its consumer. If that runs, its log says why it is not connected.",
    };
    let cause = Cause::Disconnected;
    Some(of_whole_run(subject, cause, evidence.into(), remedy))
}

/// Looks elsewhere than at the publisher if our reader kept up while the subject fell behind.
fn consumers_side(evidence: &Evidence<'_>, subject: &Subject<'_>) -> Option<Diagnosis> {
    let during = worst_stretch(evidence, subject);
    let whole_run = 0.0..evidence.end_seconds();
    let of_reader = readers_worst(evidence, during.as_ref().unwrap_or(&whole_run))?;
    let worst = worst_seconds(subject);
    if of_reader >= SPIKE_SECONDS || of_reader > worst / 2.0 {
        return None;
    }
    let mut text = format!(
        "Its worst delay was {}, while that of walsoak's reader was {}: the publisher keeps up.",
        seconds(worst),
        seconds(of_reader)
    );
    if let Some(slot) = subject.slot
        && slot.decoding.spill_bytes > 0
    {
        let spilled = Size(slot.decoding.spill_bytes);
        text += &format!(" Its own walsender spilled {spilled} in the run.");
    }
    if let Some(feedback) = subject.feedback
        && feedback.interval_seconds.is_none()
    {
        text += &format!(
            " It confirmed {}, too few to tell a slow consumer from one that confirms \
             seldom.",
            counted(feedback.confirmations, "time")
        );
    }
    Some(Diagnosis {
        cause: Cause::Consumer,
        consumer: subject.id.clone(),
        during,
        evidence: text,
        remedy: "The cause lies in the consumer, its connection or its own walsender, and is \
                 unknown from here. Look at the consumer's log and load."
            .into(),
    })
}

/// Returns the time in which the subject's worst delay built up. The timeline follows only the
/// first subject, and none in a file of the first release.
fn worst_stretch(evidence: &Evidence<'_>, subject: &Subject<'_>) -> Option<Range<f64>> {
    if evidence.subjects.first()?.id != subject.id {
        return None;
    }
    let mut worst: Option<(f64, &Point)> = None;
    for point in evidence.timeline {
        if point.at_seconds + point.seconds <= evidence.warmup_seconds {
            continue;
        }
        let delays = [
            point.max_subject_lag_seconds,
            point.max_subject_behind_seconds,
        ];
        for delay in delays.into_iter().flatten() {
            if worst.is_none_or(|(so_far, _)| delay > so_far) {
                worst = Some((delay, point));
            }
        }
    }
    let (delay, point) = worst?;
    Some((point.at_seconds - delay).max(0.0)..point.at_seconds + point.seconds)
}

/// Returns the reader's worst lag or `behind` in that time, unless it missed a part of it.
pub fn readers_worst(evidence: &Evidence<'_>, during: &Range<f64>) -> Option<f64> {
    // A restart of the publisher delays a subject until its next attempt to connect.
    for event in evidence.reader_events() {
        if event.kind == EventKind::StreamLost && during.contains(&event.at_seconds) {
            return None;
        }
    }
    let mut worst = None;
    for point in evidence.timeline {
        if point.at_seconds < during.end && point.at_seconds + point.seconds > during.start {
            let lag = point.max_lag_seconds.unwrap_or_default();
            let delay = point.max_behind_seconds?.max(lag);
            worst = Some(delay.max(worst.unwrap_or_default()));
        }
    }
    worst
}
