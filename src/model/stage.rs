//! The stages of a transaction's way to a consumer, and the samples of each.

use std::collections::BTreeMap;
use std::time::Duration;

use strum::{Display, VariantArray};

use super::distribution::Latency;
use super::keyword::serde_as_keyword;

/// One stretch of a transaction's way. docs/measurement.md has a diagram.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Display, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Stage {
    /// From the commit until a reader receives it: `Publisher` plus `Transit`. For a judged slot, it
    /// is until the slot confirms it, and for a pipeline until its last row has come out.
    Lag,
    /// From the commit until the walsender sends it.
    Publisher,
    /// From the walsender to the reader.
    Transit,
    /// From a writer sending a transaction until the server acknowledges it.
    Commit,
    /// From the due time until the writer sends the transaction.
    ScheduleDelay,
    /// From the due time until a reader receives the commit.
    EndToEnd,
    /// From the commit until it is visible on the subscriber.
    Subscriber,
}
serde_as_keyword!(Stage);

/// The distribution of each stage that has a sample.
pub type Latencies = BTreeMap<Stage, Latency>;

pub fn add_latencies(total: &mut Latencies, part: &Latencies) {
    for (stage, latency) in part {
        total.entry(*stage).or_default().add(latency);
    }
}

/// Samples of any stage, with those of the warm-up kept apart.
#[derive(Debug, Clone, Default)]
pub struct Samples {
    /// The percentiles and the limits use only these.
    pub measured: Latencies,
    /// The metrics and the timeline show these too.
    pub warmup: Latencies,
}

impl Samples {
    #[inline]
    pub fn record(&mut self, stage: Stage, value: Duration, in_warmup: bool) {
        let latencies = if in_warmup {
            &mut self.warmup
        } else {
            &mut self.measured
        };
        latencies
            .entry(stage)
            .or_default()
            .record(value.as_micros() as u64);
    }

    pub fn add(&mut self, other: &Samples) {
        add_latencies(&mut self.measured, &other.measured);
        add_latencies(&mut self.warmup, &other.warmup);
    }

    /// Returns the distributions of `stage` from the warm-up and after it, where they exist.
    pub fn all_of(&self, stage: Stage) -> impl Iterator<Item = &Latency> {
        [&self.warmup, &self.measured]
            .into_iter()
            .filter_map(move |latencies| latencies.get(&stage))
    }

    /// Returns the 99th percentile of `stage` after the warm-up, in seconds.
    pub fn p99(&self, stage: Stage) -> Option<f64> {
        Some(self.measured.get(&stage)?.quantile(0.99))
    }
}
