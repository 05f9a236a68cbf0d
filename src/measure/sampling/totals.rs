//! Adds the samples of a whole run up by wait and by table.

use std::collections::BTreeMap;

use super::Sample;
use super::process::Wait;
use crate::measure::OTHER_TABLES;
use crate::model::{ProcessKind, WaitReport, WaitTime};

/// Each of these is a label of a metric.
const MAX_TABLES: usize = 100;
const MAX_WAITS: usize = 200;
const OTHER_WAITS: &str = "(other)";
const STOPPED: &str = "stopped";

#[derive(Default)]
pub struct Totals {
    sampled_seconds: f64,
    by_wait: BTreeMap<(ProcessKind, String), f64>,
    by_table: BTreeMap<String, f64>,
}

impl Totals {
    pub fn record(&mut self, sample: &Sample, seconds: f64) {
        self.sampled_seconds += seconds;
        for process in sample.walsenders.iter().chain(sample.workers()) {
            self.add_wait(process.kind, process.wait.label(), seconds);
        }
        if sample.walsender().is_none() && !sample.publisher_is_down {
            self.add_wait(ProcessKind::Walsender, STOPPED, seconds);
        }
        if let Some(subscriber) = &sample.subscriber
            && sample.apply_worker().is_none()
        {
            let wait = if subscriber.report.unreachable {
                Wait::Hidden.label()
            } else {
                STOPPED
            };
            self.add_wait(ProcessKind::Apply, wait, seconds);
        }
        for worker in sample.workers() {
            if !worker.is_at_work() && !worker.is_for_copy {
                continue;
            }
            let present = worker.present_table(sample.work_of(worker));
            let mut table = present.map(|table| table.published_name());
            if let Wait::Lock(_) = worker.wait {
                table = worker.awaited_table.as_deref().or(table);
            }
            if let Some(table) = table {
                self.add_table(table, seconds);
            }
        }
    }

    fn add_wait(&mut self, process: ProcessKind, wait: &str, seconds: f64) {
        let mut key = (process, wait.to_owned());
        if self.by_wait.len() >= MAX_WAITS && !self.by_wait.contains_key(&key) {
            key.1 = OTHER_WAITS.into();
        }
        *self.by_wait.entry(key).or_default() += seconds;
    }

    fn add_table(&mut self, table: &str, seconds: f64) {
        let has_room = self.by_table.len() < MAX_TABLES || self.by_table.contains_key(table);
        let key = if has_room { table } else { OTHER_TABLES };
        *self.by_table.entry(key.into()).or_default() += seconds;
    }

    pub fn report(&self) -> WaitReport {
        let mut by_wait = Vec::new();
        for ((process, wait), seconds) in &self.by_wait {
            by_wait.push(WaitTime {
                process: *process,
                wait: wait.clone(),
                seconds: *seconds,
            });
        }
        WaitReport {
            sampled_seconds: self.sampled_seconds,
            by_wait,
            by_table: self.by_table.clone(),
            ..WaitReport::default()
        }
    }
}
