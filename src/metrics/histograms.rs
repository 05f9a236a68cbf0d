//! Gives the histograms the samples that a snapshot has gained on an earlier one.

use super::catalogue::{CONSUMER_LAG, of_stage};
use super::load_labels;
use super::registry::Registry;
use crate::measure::Snapshot;
use crate::model::{ConsumerKind, Latency, Samples, Stage};

pub fn publish(registry: &mut Registry, run: &Snapshot, previous: Option<&Snapshot>) {
    for (index, load) in run.loads.iter().enumerate() {
        let before = previous.map(|previous| &previous.loads[index].written.samples);
        for stage in [Stage::Commit, Stage::ScheduleDelay] {
            let new = gained(Some(&load.written.samples), before, stage);
            registry.observe(of_stage(stage), &[&load.name], &new);
        }
    }
    for (index, consumer) in run.consumers.iter().enumerate() {
        let id = &consumer.id;
        let lag_stage = id.kind.lag_stage();
        let is_stage_source = run.stage_sources().any(|source| source.id == *id);
        for (load, label) in load_labels(run) {
            let now = samples_of(run, index, load);
            let before = previous.and_then(|previous| samples_of(previous, index, load));
            let lags = gained(now, before, lag_stage);
            registry.observe(CONSUMER_LAG, &[&id.name, &id.kind.to_string()], &lags);
            if !is_stage_source {
                continue;
            }
            registry.observe(of_stage(lag_stage), &[label], &lags);
            if id.kind == ConsumerKind::Reader {
                for &stage in other_reader_stages(run) {
                    registry.observe(of_stage(stage), &[label], &gained(now, before, stage));
                }
            }
        }
    }
}

fn other_reader_stages(run: &Snapshot) -> &'static [Stage] {
    if run.plan().has_workload() {
        &[Stage::Publisher, Stage::Transit, Stage::EndToEnd]
    } else {
        &[Stage::Publisher, Stage::Transit]
    }
}

fn samples_of(run: &Snapshot, consumer: usize, load: Option<usize>) -> Option<&Samples> {
    Some(&run.consumers.get(consumer)?.delivery.of_load(load)?.samples)
}

/// Returns the samples of `stage` that `now` has and `before` has not, those of the warm-up too.
fn gained(now: Option<&Samples>, before: Option<&Samples>, stage: Stage) -> Vec<Latency> {
    let nothing = Samples::default();
    let now = now.unwrap_or(&nothing);
    let before = before.unwrap_or(&nothing);
    let mut new = Vec::new();
    for (now, before) in [
        (&now.warmup, &before.warmup),
        (&now.measured, &before.measured),
    ] {
        match (now.get(&stage), before.get(&stage)) {
            (Some(now), Some(before)) if now.count() > before.count() => {
                new.push(now.since(before))
            }
            (Some(now), None) => new.push(now.clone()),
            _ => {}
        }
    }
    new
}
