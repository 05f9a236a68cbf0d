//! Divides a pipeline's lag between PostgreSQL, the pipeline and our own restarts of it.

use std::ops::Range;

use crate::diagnose::diagnosis::{Cause, Diagnosis};
use crate::diagnose::evidence::{Evidence, Subject};
use crate::diagnose::stretch::Stretch;
use crate::diagnose::subject::{excesses, of_whole_run, readers_worst};
use crate::diagnose::worst_lag::SPIKE_SECONDS;
use crate::model::units::{Size, seconds};
use crate::model::{Event, EventKind, Point, Stage};

const PIPELINE_REMEDY: &str = "Look at its batching and polling, such as Debezium's \
    poll.interval.ms and Kafka's linger.ms, at a command that buffers its output, and at its CPU. \
    Its own walsender is on that side too, and sends a transaction only after its commit unless \
    it streams.";
const PUBLISHER_REMEDY: &str = "Tuning the pipeline will not remove that part. Look on the \
    publisher for a large transaction, a slow WAL flush or a busy CPU, and at the network.";

/// A delay of the pipeline, and the time in which it built up.
struct Delay {
    seconds: f64,
    during: Range<f64>,
}

/// Says how much of the pipeline's lag our reader had too, unless the pipeline has no sample.
pub fn whose_lag(evidence: &Evidence<'_>, pipeline: &Subject<'_>) -> Option<String> {
    let lag = pipeline.lag?;
    let Some(of_reader) = evidence.latencies.get(&Stage::Lag) else {
        return Some("unknown, since walsoak's reader has no sample to compare with".into());
    };
    let split = |quantile: f64| {
        let whole = lag.quantile(quantile);
        let shared = of_reader.quantile(quantile).min(whole);
        (seconds(shared), seconds(whole - shared))
    };
    let (shared_p50, added_p50) = split(0.5);
    let (shared_p99, added_p99) = split(0.99);
    let added = format!("{added_p50} at p50 and {added_p99} at p99");
    let shared = format!("{shared_p50} and {shared_p99}");
    let mut text = if reader_delayed_itself(evidence) {
        format!("it adds at least {added} to the reader's {shared}, which are not all PostgreSQL's")
    } else {
        format!("it adds {added} to PostgreSQL's {shared}, which walsoak's reader had too")
    };
    if restarts(evidence).next().is_some() {
        text += ". That includes the injected restarts of it";
    }
    Some(text)
}

pub fn diagnose(evidence: &Evidence<'_>, pipeline: &Subject<'_>) -> Vec<Diagnosis> {
    let excesses = excesses(evidence, pipeline);
    if excesses.is_empty() {
        return Vec::new();
    }
    let mut notable_seconds = SPIKE_SECONDS;
    for excess in &excesses {
        if excess.flag.is_some() {
            notable_seconds = notable_seconds.min(excess.allowed_seconds);
        }
    }

    let mut diagnoses = Vec::new();
    diagnoses.extend(worst_restart(evidence, pipeline, notable_seconds));
    // A percentile cannot be rid of the samples that a restart delayed.
    if diagnoses.is_empty()
        && let Some(diagnosis) = p99_above_limit(evidence, pipeline)
    {
        diagnoses.push(diagnosis);
        // That explains the limit on p99, so a single delay must be notable for another reason.
        notable_seconds = SPIKE_SECONDS.min(evidence.max_behind_seconds.unwrap_or(SPIKE_SECONDS));
    }
    let recoveries: Vec<Range<f64>> = restarts(evidence)
        .map(|restart| recovery(evidence, restart))
        .collect();
    let is_undisturbed = |point: &Point| !recoveries.iter().any(|time| overlaps(point, time));
    if let Some(delay) = worst_delay(evidence, pipeline, is_undisturbed)
        && delay.seconds >= notable_seconds
        && let Some(diagnosis) = explain_delay(evidence, pipeline, delay)
        && diagnoses.iter().all(|other| other.cause != diagnosis.cause)
    {
        diagnoses.push(diagnosis);
    }
    diagnoses
}

/// Whether some of our reader's lag is its own, so that it only bounds PostgreSQL's part.
fn reader_delayed_itself(evidence: &Evidence<'_>) -> bool {
    use EventKind::{Disconnect, Slow, Stall};
    for event in evidence.reader_events() {
        if matches!(event.kind, Stall | Slow | Disconnect) {
            return true;
        }
    }
    match Stretch::of_worst_lag(evidence) {
        Some(worst) if worst.lag_seconds >= SPIKE_SECONDS => {
            worst.was_starved() || worst.was_busy()
        }
        _ => false,
    }
}

fn restarts<'a>(evidence: &Evidence<'a>) -> impl Iterator<Item = &'a Event> {
    let events = evidence.events.iter();
    events.filter(|event| event.kind == EventKind::ConsumerRestart)
}

/// Returns the time from a fault until the consumer that it hit had caught up, or else until the end.
fn recovery(evidence: &Evidence<'_>, event: &Event) -> Range<f64> {
    if let Some(fault) = &event.fault
        && let Some(catch_up_seconds) = fault.catch_up_seconds
    {
        return event.at_seconds..event.at_seconds + fault.seconds + catch_up_seconds;
    }
    event.at_seconds..evidence.end_seconds()
}

fn overlaps(point: &Point, time: &Range<f64>) -> bool {
    point.at_seconds <= time.end && point.at_seconds + point.seconds > time.start
}

/// Returns the worst lag or `behind` after the warm-up, among the points that `counts` accepts.
fn worst_delay(
    evidence: &Evidence<'_>,
    pipeline: &Subject<'_>,
    counts: impl Fn(&Point) -> bool,
) -> Option<Delay> {
    let mut worst: Option<Delay> = None;
    for point in evidence.timeline {
        let end = point.at_seconds + point.seconds;
        if end <= evidence.warmup_seconds || !counts(point) {
            continue;
        }
        let mut readings = vec![point.max_subject_lag_seconds];
        // A transaction that never comes raises `behind` for a while, however quick the rest are.
        if !pipeline.lacks_transactions() {
            readings.push(point.max_subject_behind_seconds);
        }
        for seconds in readings.into_iter().flatten() {
            if worst.as_ref().is_none_or(|so_far| seconds > so_far.seconds) {
                let during = (point.at_seconds - seconds).max(0.0)..end;
                worst = Some(Delay { seconds, during });
            }
        }
    }
    worst
}

fn worst_restart(
    evidence: &Evidence<'_>,
    pipeline: &Subject<'_>,
    notable_seconds: f64,
) -> Option<Diagnosis> {
    let mut worst: Option<(f64, &Event)> = None;
    for restart in restarts(evidence) {
        let time = recovery(evidence, restart);
        if let Some(delay) = worst_delay(evidence, pipeline, |point| overlaps(point, &time))
            && delay.seconds >= notable_seconds
            && worst.is_none_or(|(so_far, _)| delay.seconds > so_far)
        {
            worst = Some((delay.seconds, restart));
        }
    }
    let (delay_seconds, restart) = worst?;
    let mut text = format!(
        "Its delay reached {} after walsoak had killed its command on purpose. ",
        seconds(delay_seconds)
    );
    let remedy = match restart.fault.as_ref()?.catch_up_seconds {
        Some(catch_up) => {
            text += &format!("It caught up {} after its new start.", seconds(catch_up));
            "That lag is the fault's doing. Leave out the fault to measure the steady lag."
        }
        None => {
            text += "It was not seen to catch up.";
            "Run for longer after the fault, or see in the pipeline's log why it did not resume."
        }
    };
    Some(Diagnosis {
        during: Some(recovery(evidence, restart)),
        ..of_whole_run(pipeline, Cause::ConsumerRestart, text, remedy)
    })
}

fn p99_above_limit(evidence: &Evidence<'_>, pipeline: &Subject<'_>) -> Option<Diagnosis> {
    let p99 = pipeline.lag?.quantile(0.99);
    if p99 <= evidence.max_p99_lag_seconds? {
        return None;
    }
    let of_reader = evidence.latencies.get(&Stage::Lag)?.quantile(0.99);
    compare(evidence, pipeline, "p99 lag", p99, of_reader)
}

fn explain_delay(
    evidence: &Evidence<'_>,
    pipeline: &Subject<'_>,
    delay: Delay,
) -> Option<Diagnosis> {
    let name = "worst delay";
    let mut diagnosis = match publisher_outage(evidence, pipeline, &delay) {
        Some(diagnosis) => diagnosis,
        None => {
            let of_reader = readers_worst(evidence, &delay.during)?;
            compare(evidence, pipeline, name, delay.seconds, of_reader)?
        }
    };
    diagnosis.during = Some(delay.during);
    Some(diagnosis)
}

/// Our reader loses its stream in such a fault too, and so has no figure to compare with.
fn publisher_outage(
    evidence: &Evidence<'_>,
    pipeline: &Subject<'_>,
    delay: &Delay,
) -> Option<Diagnosis> {
    for event in evidence.reader_events() {
        let Some(fault) = &event.fault else {
            continue;
        };

        let outage = recovery(evidence, event);
        if event.kind.stops_server()
            && outage.start < delay.during.end
            && outage.end >= delay.during.start
        {
            let text = format!(
                "Its worst delay, {}, met the injected {} of the publisher, which lasted {}, or walsoak's \
                 reader's recovery from that.",
                seconds(delay.seconds),
                event.kind,
                seconds(fault.seconds)
            );
            let remedy = "What goes beyond the outage is the pipeline's time to connect again \
                          and catch up. Leave out the fault to measure the steady lag.";
            return Some(of_whole_run(pipeline, Cause::StreamDown, text, remedy));
        }
    }
    None
}

/// Names the side that has more than half of a figure, if our reader can show which that is.
fn compare(
    evidence: &Evidence<'_>,
    pipeline: &Subject<'_>,
    name: &str,
    of_pipeline: f64,
    of_reader: f64,
) -> Option<Diagnosis> {
    let mut text = format!(
        "Its {name} was {}, while that of walsoak's reader in the same time was {}",
        seconds(of_pipeline),
        seconds(of_reader)
    );
    if of_reader > of_pipeline / 2.0 {
        if reader_delayed_itself(evidence) {
            return None;
        }
        text += ": most of it arose before the pipeline had the rows.";
        let cause = Cause::PublisherLag;
        return Some(of_whole_run(pipeline, cause, text, PUBLISHER_REMEDY));
    }
    text += &format!(": the pipeline adds {}.", seconds(of_pipeline - of_reader));
    if let Some(slot) = pipeline.slot
        && slot.decoding.spill_bytes > 0
    {
        let spilled = Size(slot.decoding.spill_bytes);
        text += &format!(" Its own walsender spilled {spilled} in the run.");
    }
    let cause = Cause::PipelineLag;
    Some(of_whole_run(pipeline, cause, text, PIPELINE_REMEDY))
}
