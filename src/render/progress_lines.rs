//! Progress for a log, or for a terminal that cannot show the live view.

use super::cells::behind;
use super::labels::{Labels, rehearsal_work, work_after_load};
use super::readers::{findings_of, findings_of_readers};
use super::sections::{event_name, irregularities, running_copy, troubles};
use super::series::{self, Series};
use super::subject_facts::{other_slots_now, subject_label};
use crate::measure::Snapshot;
use crate::model::units::{Size, counted, figure, grouped, seconds};
use crate::model::{ConsumerKind, DiffProgress, Event, Phase};

pub const LINE_SECONDS: f64 = 5.0;

pub fn event_line(event: &Event) -> String {
    format!(
        "{:>8}  {}: {}",
        seconds(event.at_seconds),
        event_name(event),
        event.text
    )
}

fn diff_progress(progress: &DiffProgress) -> String {
    let mut parts = vec![
        format!(
            "compared {} of {}",
            grouped(progress.tables_done as u64),
            counted(progress.tables as u64, "table")
        ),
        format!("read {}", counted(progress.counts.rows, "row")),
    ];
    if let Some(left) = progress.seconds_left() {
        parts.push(format!("about {} left", seconds(left.ceil())));
    }
    if let Some(bytes) = progress.awaited_bytes {
        parts.push(format!(
            "waiting for the subscriber to apply {} of WAL",
            Size(bytes)
        ));
    }
    let found = progress.counts.describe();
    if !found.is_empty() {
        parts.push(found);
    }
    parts.join(", ")
}

pub fn diff_line(progress: &DiffProgress) -> String {
    let time = seconds(progress.seconds.floor());
    format!("{time:>8}  {}", diff_progress(progress))
}

/// Says how far a rehearsal's diff is, for as long as it runs.
pub fn running_diff(run: &Snapshot) -> Option<String> {
    if run.phase() != Phase::Compare {
        return None;
    }
    run.diff_progress.as_ref().map(diff_progress)
}

/// Makes one plain line every few seconds of one run. Its fields are as of the last line.
#[derive(Default)]
pub struct ProgressLines {
    at_seconds: f64,
    written: u64,
    received: u64,
    delivered: u64,
}

impl ProgressLines {
    pub fn follow(&mut self, run: &Snapshot) -> Option<String> {
        let span = run.elapsed_seconds - self.at_seconds;
        if span < LINE_SECONDS {
            return None;
        }
        let mut parts = Vec::new();
        let work_after_load = work_after_load(run);
        parts.extend(rehearsal_work(run).or(work_after_load.clone()));
        parts.extend(running_diff(run));
        parts.extend(self.subjects(run));
        // A rate that spans the end of the load would be diluted by the time after it.
        if work_after_load.is_none() {
            parts.extend(self.rates(run, span));
        }
        parts.extend(self.readers(run));
        if let Some((name, behind)) = worst_other_slot(run) {
            parts.push(format!("slot {name} behind {}", seconds(behind)));
        }
        if let Some(findings) = findings_of_readers(run) {
            let name = Labels::of_snapshot(run).reader("findings");
            parts.push(format!("{name} {}", grouped(findings)));
        }
        if parts.is_empty() && !run.publisher_is_up {
            parts.push("the publisher is out of reach".into());
        }
        self.at_seconds = run.elapsed_seconds;
        Some(format!(
            "{:>8}  {}",
            seconds(run.elapsed_seconds.floor()),
            parts.join(", ")
        ))
    }

    fn subjects(&self, run: &Snapshot) -> Vec<String> {
        let mut parts = Vec::new();
        for consumer in run.consumers.iter().rev() {
            if !consumer.id.is_subject() {
                continue;
            }
            let subscription = consumer.status.subscription.as_ref();
            let name = subject_label(&consumer.id, subscription);
            let reading = consumer.status.behind.map_or("unknown".into(), behind);
            let mut part = format!("{name} behind {reading}");
            // The timeline follows only the first subject.
            if parts.is_empty()
                && let Some(lag) = self.peak_since_last_line(run, &series::SUBJECT_LAG)
            {
                part += &format!(" (max lag {})", seconds(lag));
            }
            parts.push(part);
            if let Some(findings) = findings_of(run, consumer) {
                parts.push(format!("{name} findings {}", grouped(findings)));
            }
            if let Some(report) = &consumer.status.pipeline {
                parts.extend(irregularities(report));
            }
            if let Some(report) = subscription {
                parts.extend(troubles(report));
                parts.extend(running_copy(report));
            }
        }
        parts
    }

    fn rates(&mut self, run: &Snapshot, span: f64) -> Vec<String> {
        let rate = |now: u64, then: u64| figure(now.saturating_sub(then) as f64 / span);
        let mut parts = Vec::new();
        if let Some(written) = run.written() {
            parts.push(format!("written {}/s", rate(written, self.written)));
            self.written = written;
        }
        if let Some(pipeline) = run.consumer(ConsumerKind::Pipeline)
            && let Some(report) = &pipeline.status.pipeline
        {
            let delivered = rate(report.transactions, self.delivered);
            parts.push(format!("pipeline delivered {delivered}/s"));
            self.delivered = report.transactions;
        }
        if let Some(received) = run.received() {
            let name = Labels::of_snapshot(run).reader("received");
            parts.push(format!("{name} {}/s", rate(received, self.received)));
            self.received = received;
        }
        parts
    }

    fn readers(&self, run: &Snapshot) -> Vec<String> {
        let labels = Labels::of_snapshot(run);
        let mut parts = Vec::new();
        if let Some(lag) = self.peak_since_last_line(run, &series::LAG) {
            parts.push(format!("{} {}", labels.reader("max lag"), seconds(lag)));
        }
        for consumer in &run.consumers {
            if consumer.id.kind != ConsumerKind::Reader {
                continue;
            }
            let reading = match consumer.status.behind {
                Some(behind) => seconds(behind.seconds),
                None => "unknown".into(),
            };
            let name = labels.reader("behind");
            parts.push(format!("{name} {reading}{}", consumer.id.location_suffix()));
        }
        parts
    }

    fn peak_since_last_line(&self, run: &Snapshot, series: &Series) -> Option<f64> {
        let newest_first = run.timeline.iter().rev();
        let recent =
            newest_first.take_while(|point| point.at_seconds + point.seconds > self.at_seconds);
        recent.filter_map(series.value).reduce(f64::max)
    }
}

/// Leaves out the slots of the subjects, which lead the line.
fn worst_other_slot(run: &Snapshot) -> Option<(&str, f64)> {
    let mut worst = None;
    for slot in other_slots_now(run) {
        if let Some(behind) = slot.behind
            && worst.is_none_or(|(_, seconds)| behind.seconds >= seconds)
        {
            worst = Some((slot.name.as_str(), behind.seconds));
        }
    }
    worst
}
