//! A search for the capacity adds its steps and its answer.

use crate::model::units::{figure, seconds};
use crate::model::{Bottleneck, CapacityReport, CapacityStep};
use crate::render::labels::Labels;
use crate::render::table::{TextTable, row};

/// The subject's column, if there is one, changes places with this one.
const READER_COLUMN: usize = 3;

pub fn capacity_answer(capacity: &CapacityReport) -> String {
    let what_gave_out = match capacity.gave_out {
        None => "Nothing gave out",
        Some(Bottleneck::Writers) => {
            "The writers gave out first: the publisher commits no faster, or needs more --writers"
        }
        Some(Bottleneck::Command) => {
            "The command gave out first, while replication kept up: give it more connections, or \
             see whether the publisher commits any faster"
        }
        Some(Bottleneck::Walsender) => "The walsender gave out first",
        Some(Bottleneck::Network) => "The network gave out first",
        Some(Bottleneck::Subscriber) => "The subscriber gave out first",
        Some(Bottleneck::Slot) => "The judged slot's consumer gave out first",
        Some(Bottleneck::Pipeline) => "The pipeline gave out first",
        Some(Bottleneck::Walsoak) => "walsoak gave out first, so the publisher can do more",
    };
    let Some(rate) = capacity.rate else {
        let mut answer = "capacity: not found".to_owned();
        if capacity.gave_out.is_some() {
            answer += &format!(". {what_gave_out}");
        }
        let held = capacity.steps.iter().filter(|step| step.gave_out.is_none());
        if let Some(highest) = held.map(|step| step.rate).reduce(f64::max) {
            answer += &format!(
                ". A step at {} held, but the search did not confirm that",
                figure(highest)
            );
        }
        return answer;
    };
    // Older run files lack `at_least`.
    let at_least = if capacity.at_least || capacity.gave_out.is_none() {
        "at least "
    } else {
        ""
    };
    let mut answer = format!("capacity: {at_least}{}", figure(rate));
    match capacity
        .steps
        .last()
        .and_then(|step| step.commits_per_second)
    {
        Some(commits) => answer += &format!(" as {{rate}} ({} commits a second)", figure(commits)),
        None => answer += " transactions a second",
    }
    if capacity.gave_out.is_none() {
        answer += ", which is --max-rate";
    }
    if let (Some(times), Some(baseline)) = (capacity.times_baseline, capacity.baseline) {
        answer += &format!(
            ", or {at_least}{} times the baseline of {}",
            figure(times),
            figure(baseline)
        );
    }
    if capacity.gave_out.is_some() {
        answer += &format!(". {what_gave_out}");
    }
    answer
}

pub fn steps_by_rate(capacity: &CapacityReport) -> Vec<&CapacityStep> {
    let mut steps: Vec<&CapacityStep> = capacity.steps.iter().collect();
    steps.sort_by(|a, b| a.rate.total_cmp(&b.rate));
    steps
}

/// Lists each rate with its lag. One column is for the subject, if there is one.
pub fn capacity_steps(capacity: &CapacityReport) -> TextTable {
    let steps = steps_by_rate(capacity);
    let consumer_title = consumer_title(&steps);
    let has_subject = !consumer_title.is_empty();
    let reader_title = Labels { has_subject }.reader("p99 lag");
    let has_command = capacity.background_commits_per_second.is_some();
    let header = row![
        "rate/s",
        if has_command {
            "commits/s"
        } else {
            "achieved/s"
        },
        "for",
        reader_title,
        consumer_title,
        ""
    ];
    let mut table = TextTable::new("rrrrrl", header, []);
    for step in steps {
        let consumer_seconds = step
            .peak_behind_seconds
            .or(step.p99_subscriber_seconds)
            .or(step.p99_pipeline_seconds);
        table.push(row![
            figure(step.rate),
            step.commits_per_second
                .or(step.achieved_rate)
                .map(figure)
                .unwrap_or_default(),
            seconds(step.seconds),
            step.p99_lag_seconds.map(seconds).unwrap_or_default(),
            consumer_seconds.map(seconds).unwrap_or_default(),
            step.why.as_deref().unwrap_or("holds"),
        ]);
    }
    if has_subject {
        table.header.swap(READER_COLUMN, READER_COLUMN + 1);
        for row in &mut table.rows {
            row.swap(READER_COLUMN, READER_COLUMN + 1);
        }
    }
    table
}

fn consumer_title(steps: &[&CapacityStep]) -> &'static str {
    for step in steps {
        if step.peak_behind_seconds.is_some() {
            return "slot behind";
        }
        if step.p99_subscriber_seconds.is_some() {
            return "subscriber p99";
        }
        if step.p99_pipeline_seconds.is_some() {
            return "pipeline p99";
        }
    }
    ""
}
