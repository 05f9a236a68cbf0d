//! Renders the page that compares several runs.

use maud::{Markup, html};

use super::axis::Axis;
use super::blocks::card;
use super::chart::Line;
use super::page::page;
use super::plots::{self, Quantity, TimeCharts};
use super::subject;
use crate::model::Stage;
use crate::render::comparison::{NO_DIFFERENCE, RunComparison};
use crate::render::labels::Labels;
use crate::render::series::{self, Series};
use crate::runfile::evidence::subjects;

pub fn comparison_page(comparison: &RunComparison<'_>) -> String {
    let title = format!("{} runs compared", comparison.runs().len());
    let body = html! {
        h1 { (title) }
        (card("", comparison.legend()))
        (card("", differences(comparison)))
        (card("", lag_percentiles(comparison)))
        (card("Results, with their ratio to A", comparison.results()))
        (card("Reasons and diagnoses", comparison.reasons_and_diagnoses()))
        (card("", charts_over_time(comparison)))
    };
    page(&title, body)
}

fn differences(comparison: &RunComparison<'_>) -> Markup {
    let differences = comparison.differences();
    html! {
        @if differences.rows.is_empty() {
            p { (NO_DIFFERENCE) }
        } @else {
            (differences)
        }
    }
}

fn lag_percentiles(comparison: &RunComparison<'_>) -> Markup {
    let mut of_subjects = Vec::new();
    let mut curves = Vec::new();
    for (letter, run) in comparison.lettered_runs() {
        let lag = subjects(run).first().and_then(|subject| subject.lag);
        of_subjects.push(plots::percentile_curve(&letter.to_string(), lag));
        let lag = run.total.seconds.get(&Stage::Lag);
        curves.push(plots::percentile_curve(&letter.to_string(), lag));
    }
    let labels = Labels::of_any(&comparison.runs());
    html! {
        (plots::percentiles("Percentiles of the subject's lag", &of_subjects, &[]))
        (plots::percentiles(&labels.reader_title("Percentiles of lag"), &curves, &[]))
    }
}

fn charts_over_time(comparison: &RunComparison<'_>) -> Markup {
    let mut longest_seconds: f64 = 0.0;
    let mut faults = Vec::new();
    for (letter, run) in comparison.lettered_runs() {
        longest_seconds = longest_seconds.max(run.elapsed_seconds);
        for mut band in plots::fault_bands(run) {
            band.name = letter.to_string();
            faults.push(band);
        }
    }
    let time_axis = Axis::time(longest_seconds);
    let charts = TimeCharts { time_axis, faults };

    let labels = Labels::of_any(&comparison.runs());
    let subject_lag = line_for_each_run(comparison, &series::SUBJECT_LAG);
    let mut subject_behind = Vec::new();
    for (letter, run) in comparison.lettered_runs() {
        subject_behind.push(subject::behind_line(&letter.to_string(), run));
    }
    let lag = line_for_each_run(comparison, &series::LAG);
    let behind = line_for_each_run(comparison, &series::BEHIND);
    let rows = line_for_each_run(comparison, &series::ROWS);
    html! {
        (charts.draw("The subject's worst lag over time", "", Quantity::Latency, &subject_lag))
        (charts.draw("The subject behind over time", "", Quantity::Latency, &subject_behind))
        (charts.draw(&labels.reader_title("Worst lag over time"), "", Quantity::Latency, &lag))
        (charts.draw(&labels.reader_title("Behind over time"), "", Quantity::Latency, &behind))
        (charts.draw(&labels.reader_title("Rows received a second"), "", Quantity::Count, &rows))
    }
}

fn line_for_each_run(comparison: &RunComparison<'_>, series: &Series) -> Vec<Line> {
    let mut lines = Vec::new();
    for (letter, run) in comparison.lettered_runs() {
        lines.push(plots::time_line(&letter.to_string(), run, series));
    }
    lines
}
