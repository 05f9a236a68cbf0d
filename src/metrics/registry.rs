//! The series that `/metrics` shows, on top of the `metrics` crate's Prometheus recorder.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, Instant};

use metrics::{Key, Label, Level, Metadata, Recorder};
use metrics_exporter_prometheus::{PrometheusHandle, PrometheusRecorder};

use super::catalogue::{ALL, Metric, MetricType};
use crate::model::Latency;

/// A counter or a gauge that is not set for this long loses its series.
pub const EXPIRY: Duration = Duration::from_secs(1);
const METADATA: Metadata<'static> = Metadata::new(module_path!(), Level::INFO, None);

pub struct Registry {
    recorder: PrometheusRecorder,
    /// A process can make several runs, and a counter must not fall between them.
    totals: HashMap<Key, Total>,
    swept_at: Instant,
}

#[derive(Default)]
struct Total {
    earlier_runs: u64,
    this_run: u64,
    is_in_use: bool,
}

impl Registry {
    pub fn new(recorder: PrometheusRecorder) -> Registry {
        for metric in ALL {
            let name = metric.name.into();
            let help = metric.help.into();
            match metric.kind {
                MetricType::Counter => recorder.describe_counter(name, None, help),
                MetricType::Gauge | MetricType::Seconds => {
                    recorder.describe_gauge(name, None, help)
                }
                MetricType::Histogram => recorder.describe_histogram(name, None, help),
            }
        }
        Registry {
            recorder,
            totals: HashMap::new(),
            swept_at: Instant::now(),
        }
    }

    /// From now on, counters are given the totals of another run.
    pub fn begin_run(&mut self) {
        for total in self.totals.values_mut() {
            total.earlier_runs += std::mem::take(&mut total.this_run);
        }
    }

    /// Sets a counter to what the present run has counted.
    pub fn count(&mut self, metric: Metric, labels: &[&str], this_run: u64) {
        let key = key(metric, labels);
        let counter = self.recorder.register_counter(&key, &METADATA);
        counter.absolute(self.raise_total(key, this_run));
    }

    /// Sets a counter of seconds to what the present run has counted, to the millisecond.
    pub fn count_seconds(&mut self, metric: Metric, labels: &[&str], this_run: f64) {
        debug_assert_eq!(metric.kind, MetricType::Seconds, "{}", metric.name);
        let millis = self.raise_total(key(metric, labels), (this_run * 1e3).round() as u64);
        self.set(metric, labels, millis as f64 / 1e3);
    }

    /// Returns the total of all runs.
    fn raise_total(&mut self, key: Key, this_run: u64) -> u64 {
        let total = self.totals.entry(key).or_default();
        total.this_run = total.this_run.max(this_run);
        total.is_in_use = true;
        total.earlier_runs + total.this_run
    }

    /// Sets a gauge. Without a value, its series expires.
    pub fn set(&mut self, metric: Metric, labels: &[&str], value: impl Into<Option<f64>>) {
        if let Some(value) = value.into() {
            self.recorder
                .register_gauge(&key(metric, labels), &METADATA)
                .set(value);
        }
    }

    /// Adds samples to a histogram. Even with none its series begins, at 0, which lets `rate()` see
    /// the first ones.
    pub fn observe(&mut self, metric: Metric, labels: &[&str], samples: &[Latency]) {
        let histogram = self
            .recorder
            .register_histogram(&key(metric, labels), &METADATA);
        for (seconds, count) in samples.iter().flat_map(Latency::values) {
            histogram.record_many(seconds, count as usize);
        }
    }

    /// Only rendering expires series and folds samples into buckets, and nobody may be scraping.
    pub fn sweep(&mut self) {
        if self.swept_at.elapsed() < EXPIRY {
            return;
        }
        self.swept_at = Instant::now();
        self.totals
            .retain(|_, total| std::mem::take(&mut total.is_in_use));
        let _ = self.recorder.handle().render_to_write(&mut io::sink());
    }
}

/// Returns the text of `/metrics`. The recorder's counters hold only whole numbers, so it keeps a
/// counter of seconds as a gauge, whose type is put right here.
pub fn render(handle: &PrometheusHandle) -> String {
    let mut text = handle.render();
    for metric in ALL {
        if metric.kind == MetricType::Seconds {
            let line = |kind: &str| format!("\n# TYPE {} {kind}\n", metric.name);
            text = text.replace(&line("gauge"), &line("counter"));
        }
    }
    text
}

fn key(metric: Metric, values: &[&str]) -> Key {
    debug_assert_eq!(metric.labels.len(), values.len(), "{}", metric.name);
    let mut labels = Vec::new();
    for (label, value) in metric.labels.iter().zip(values) {
        // To Prometheus, an empty label is the same as none.
        if value.is_empty() {
            continue;
        }
        // The exporter takes a backslash in a value for an escape that is already there.
        labels.push(Label::new(*label, value.replace('\\', r"\\")));
    }
    Key::from_parts(metric.name, labels)
}
