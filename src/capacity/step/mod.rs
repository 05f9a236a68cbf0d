//! Decides whether one step held and, if not, what gave out.

#[cfg(test)]
mod tests;

use crate::measure::{ConsumerSnapshot, POLL_INTERVAL, Snapshot};
use crate::model::units::{figure, seconds};
use crate::model::{Bottleneck, CapacityStep, ConsumerKind, Stage};
use crate::plan::Limits;

/// This is stricter than a run's verdict, since writers that fall short are a backlog that grows.
const STEP_RATE_TOLERANCE: f64 = 0.02;
/// Yet being this late at the end of a short step proves nothing.
pub const HICCUP_SECONDS: f64 = 0.3;
/// walsoak is short of CPU if it uses this share of the machine.
const SATURATED_CPU: f64 = 0.8;
/// A reader that waited for less than this share of the time could not have taken more.
const SATURATED_READER: f64 = 0.1;
/// A pipeline's troughs must lie at least this share of the step apart.
const SHORTEST_TREND: f64 = 0.2;

/// Why a step did not hold.
struct StepFailure {
    gave_out: Bottleneck,
    why: String,
}

/// `limits` are those of the search, which the step's run did not have. `cores` are this machine's.
pub fn judge(run: &Snapshot, limits: &Limits, rate: f64, cores: f64) -> CapacityStep {
    let failure = consumer_failure(run, limits).or_else(|| writer_failure(run, cores));
    let readers = run
        .consumers
        .iter()
        .filter(|consumer| consumer.id.kind == ConsumerKind::Reader);
    let subscription = run.consumer(ConsumerKind::Subscription);
    let pipeline = run.consumer(ConsumerKind::Pipeline);
    CapacityStep {
        rate,
        achieved_rate: run.loads.first().and_then(|load| load.rates.achieved),
        commits_per_second: None,
        seconds: length_seconds(run),
        confirms: false,
        p99_lag_seconds: readers
            .filter_map(|reader| worst_p99(reader, Stage::Lag))
            .reduce(f64::max),
        p99_subscriber_seconds: subscription.and_then(|found| worst_p99(found, Stage::Subscriber)),
        p99_pipeline_seconds: pipeline.and_then(|found| worst_p99(found, Stage::Lag)),
        peak_behind_seconds: run
            .consumer(ConsumerKind::Slot)
            .or(pipeline)
            .and_then(peak_behind),
        gave_out: failure.as_ref().map(|failure| failure.gave_out),
        why: failure.map(|failure| failure.why),
    }
}

/// The subject sets the answer. Without one, the readers do.
fn consumer_failure(run: &Snapshot, limits: &Limits) -> Option<StepFailure> {
    if let Some(pipeline) = run.consumer(ConsumerKind::Pipeline)
        && pipeline
            .trend
            .troughs()
            .is_none_or(|troughs| troughs.seconds < SHORTEST_TREND * length_seconds(run))
    {
        let too_late = "its first transaction came too late to tell whether the backlog grows: give a longer --duration";
        return Some(StepFailure {
            gave_out: Bottleneck::Pipeline,
            why: shortfall(pipeline, limits).unwrap_or(too_late.into()),
        });
    }
    if run
        .consumers
        .iter()
        .any(|consumer| consumer.trend.troughs().is_none())
    {
        return Some(StepFailure {
            gave_out: Bottleneck::Walsoak,
            why: "walsoak could not follow the backlog".into(),
        });
    }
    let reader_failure = reader_failure(run, limits);
    let Some(subject) = run.subject() else {
        return reader_failure;
    };
    let why = shortfall(subject, limits)?;
    let gave_out = match reader_failure {
        // Where an idle reader is kept waiting too, the subject is not the one to blame.
        Some(failure) if failure.gave_out != Bottleneck::Walsoak => failure.gave_out,
        _ if subject.id.kind == ConsumerKind::Slot => Bottleneck::Slot,
        _ if subject.id.kind == ConsumerKind::Pipeline => Bottleneck::Pipeline,
        _ => Bottleneck::Subscriber,
    };
    Some(StepFailure { gave_out, why })
}

/// Returns the failure of the first reader that did not hold.
fn reader_failure(run: &Snapshot, limits: &Limits) -> Option<StepFailure> {
    for reader in &run.consumers {
        if reader.id.kind != ConsumerKind::Reader {
            continue;
        }
        let Some(why) = shortfall(reader, limits) else {
            continue;
        };
        let p99 = |stage| worst_p99(reader, stage).unwrap_or(0.0);
        let waiting_share = reader.trend.late_waiting_share();
        let gave_out = if waiting_share.is_some_and(|share| share < SATURATED_READER) {
            Bottleneck::Walsoak
        } else if p99(Stage::Transit) > p99(Stage::Publisher) {
            Bottleneck::Network
        } else {
            Bottleneck::Walsender
        };
        return Some(StepFailure { gave_out, why });
    }
    None
}

/// Says why one consumer did not hold, if it did not.
fn shortfall(consumer: &ConsumerSnapshot, limits: &Limits) -> Option<String> {
    let noise_seconds = POLL_INTERVAL.as_secs_f64() + consumer.sawtooth_seconds();
    if consumer
        .trend
        .troughs()
        .is_some_and(|troughs| troughs.has_grown(noise_seconds))
    {
        return Some("the backlog grows".into());
    }
    let (what, measured, limit) = match consumer.id.kind {
        ConsumerKind::Reader | ConsumerKind::Subscription | ConsumerKind::Pipeline => (
            format!("p99 lag{}", consumer.id.location_suffix()),
            worst_p99(consumer, consumer.id.kind.lag_stage()),
            limits.max_p99_lag,
        ),
        ConsumerKind::Slot => (
            "peak behind".into(),
            peak_behind(consumer),
            limits.max_behind,
        ),
    };
    let limit = limit.unwrap_or_default().seconds();
    match measured {
        None => Some(format!("there is no {what}")),
        Some(value) if value > limit => {
            let mut why = format!("{what} is above {}", seconds(limit));
            if consumer
                .status
                .feedback
                .is_some_and(|feedback| feedback.explains(value, limit))
            {
                let interval = seconds(consumer.status.feedback_allowance_seconds());
                why += &format!(", which its confirming only every {interval} explains");
            }
            Some(why)
        }
        Some(_) => None,
    }
}

fn writer_failure(run: &Snapshot, cores: f64) -> Option<StepFailure> {
    let tolerance = STEP_RATE_TOLERANCE.max(HICCUP_SECONDS / length_seconds(run));
    let load = run
        .loads
        .iter()
        .find(|load| load.rates.is_missed(tolerance))?;
    let cpu_seconds = run
        .process
        .map_or(0.0, |usage| usage.cpu_seconds - usage.cpu_seconds_at_start);
    let is_short_of_cpu = cpu_seconds > SATURATED_CPU * cores * run.elapsed_seconds;
    let achieved = figure(load.rates.achieved.unwrap_or(0.0));
    Some(StepFailure {
        gave_out: if is_short_of_cpu {
            Bottleneck::Walsoak
        } else {
            Bottleneck::Writers
        },
        why: format!("load {} reached {achieved} a second", load.name),
    })
}

fn length_seconds(run: &Snapshot) -> f64 {
    run.plan().stop.duration.unwrap_or_default().seconds()
}

/// Returns the worst 99th percentile of any load.
fn worst_p99(consumer: &ConsumerSnapshot, stage: Stage) -> Option<f64> {
    consumer
        .delivery
        .parts()
        .filter_map(|part| part.samples.p99(stage))
        .reduce(f64::max)
}

/// A lower bound cannot show that a limit held, so it counts as no reading.
fn peak_behind(consumer: &ConsumerSnapshot) -> Option<f64> {
    match consumer.status.peak_behind {
        Some(peak) if !peak.at_least => Some(peak.seconds),
        _ => None,
    }
}
