//! The page has a bar chart and a table for each quantity.

use maud::{Markup, html};

use super::paragraphs::ExperimentView;
use super::tables::{format_mean, quantities};
use crate::experiment::{CaseResult, ExperimentResults};
use crate::render::html::page;

const CHART_WIDTH: f64 = 960.0;
const LABEL_WIDTH: f64 = 260.0;
const MAX_BAR_WIDTH: f64 = 620.0;
const ROW_HEIGHT: usize = 20;
const COLOURS: usize = 8;

pub fn experiment_page(view: &ExperimentView) -> String {
    let results = view.results;
    let title = format!("walsoak experiment {}", results.experiment);
    let body = html! {
        h1 { (title) }
        p { (results.config.method) }
        @for contrast in view.contrasts() {
            p { (contrast) }
        }
        @for remark in &view.remarks {
            p { strong { (remark) } }
        }
        @for quantity in quantities(results) {
            section {
                h2 { (quantity.title()) }
                @if quantity.is_always_zero() {
                    p { "0 in every run." }
                } @else {
                    (bar_chart(results, &quantity.cases))
                    p.note { "A bar is the mean, and each dot one run." }
                    (quantity.whole_table())
                }
            }
        }
        section {
            @for condition in &view.conditions {
                p { (condition) }
            }
        }
    };
    page(&title, body)
}

/// Draws a bar for each case. All bars start at zero.
fn bar_chart(results: &ExperimentResults, cases: &[&CaseResult]) -> Markup {
    // The axis ends above zero even if no sample does, because positions are divided by its end.
    let mut axis_end = f64::MIN_POSITIVE;
    for case in cases {
        axis_end = axis_end.max(largest_sample(case));
    }
    let view_box = format!("0 0 {CHART_WIDTH} {}", cases.len() * ROW_HEIGHT);
    html! {
        svg viewBox=(view_box) role="img" aria-label="The table below, as bars" {
            @for (row, case) in cases.iter().enumerate() {
                (bar(results, case, row, axis_end))
            }
        }
    }
}

/// Draws one row of the chart: a label, the mean as a bar, each sample as a dot, and the mean again
/// as text. Each build has a colour of its own.
fn bar(results: &ExperimentResults, case: &CaseResult, row: usize, axis_end: f64) -> Markup {
    let builds = &results.builds;
    let build_index = builds.iter().position(|build| build.label == case.build);

    let colour_class = format!("s{}", build_index.unwrap_or(0) % COLOURS);
    let label = if builds.len() > 1 {
        format!("{} on {}", case.name, case.build)
    } else {
        case.name.clone()
    };
    let transform = format!("translate({LABEL_WIDTH} {})", row * ROW_HEIGHT);
    let x_of = |value: f64| (value.max(0.0) / axis_end * MAX_BAR_WIDTH).round();
    html! {
        g class=(colour_class) transform=(transform) {
            text x="-8" y="14" text-anchor="end" { (label) }
            rect.bar y="2" height="16" width=(x_of(case.trimmed_mean)) opacity="0.45" {}
            @for sample in &case.samples {
                circle.bar cx=(x_of(*sample)) cy="10" r="2" {}
            }
            text x=(x_of(largest_sample(case)) + 8.0) y="14" { (format_mean(case)) }
        }
    }
}

/// Returns zero if no sample is above zero.
fn largest_sample(case: &CaseResult) -> f64 {
    case.samples.iter().copied().fold(0.0, f64::max)
}
