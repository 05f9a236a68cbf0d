//! Turns the measurements of a run into the lines, bands and axes of charts.

use maud::{Markup, html};

use super::axis::Axis;
use super::chart::{Band, LatencyRange, Limit, Line, LineChart, draw_ranges};
use crate::model::units::seconds;
use crate::model::{CapacityReport, CapacityStep, EventKind, Latencies, Latency};
use crate::render::labels::Labels;
use crate::render::sections::{event_name, steps_by_rate, subscriber_first};
use crate::render::series::Series;
use crate::runfile::RunFile;
use crate::runfile::evidence::ConfigView;

/// A percentile curve has this many points for each further nine.
const STEPS_PER_NINE: f64 = 30.0;

fn measured_points(lines: &[Line]) -> impl Iterator<Item = (f64, f64)> {
    lines.iter().flat_map(Line::measured_points)
}

fn highest_x(lines: &[Line]) -> f64 {
    measured_points(lines).map(|(x, _)| x).fold(0.0, f64::max)
}

fn highest_y(lines: &[Line]) -> f64 {
    measured_points(lines).map(|(_, y)| y).fold(0.0, f64::max)
}

/// What the vertical axis of a chart measures.
#[derive(Clone, Copy)]
pub enum Quantity {
    Latency,
    Count,
    Bytes,
}

impl Quantity {
    fn axis_for(self, lines: &[Line], limits: &[Limit]) -> Axis {
        match self {
            Quantity::Latency => {
                let mut values: Vec<f64> = measured_points(lines).map(|(_, y)| y).collect();
                values.extend(limits.iter().map(|limit| limit.value));
                Axis::latency(&values)
            }
            Quantity::Count => Axis::count(highest_y(lines)),
            Quantity::Bytes => Axis::bytes(highest_y(lines)),
        }
    }
}

/// The charts over time on one page share their horizontal axis and their shaded faults.
pub struct TimeCharts {
    pub time_axis: Axis,
    pub faults: Vec<Band>,
}

impl TimeCharts {
    pub fn draw(&self, title: &str, note: &str, quantity: Quantity, lines: &[Line]) -> Markup {
        self.chart(title, note, &quantity.axis_for(lines, &[]), lines)
            .draw()
    }

    /// The episodes must be in the order of their starts.
    pub fn draw_lag(
        &self,
        title: &str,
        note: &str,
        lines: &[Line],
        episodes: &[Band],
        limits: &[Limit],
    ) -> Markup {
        let y_axis = Quantity::Latency.axis_for(lines, limits);
        let mut note = note.to_owned();
        if !limits.is_empty() {
            note +=
                " A dashed line is a limit. One commit in a hundred may lie above that on p99 lag.";
        }
        LineChart {
            episodes,
            limits,
            ..self.chart(title, &note, &y_axis, lines)
        }
        .draw()
    }

    fn chart<'a>(
        &'a self,
        title: &'a str,
        note: &'a str,
        y_axis: &'a Axis,
        lines: &'a [Line],
    ) -> LineChart<'a> {
        LineChart {
            title,
            note,
            x_axis: &self.time_axis,
            y_axis,
            lines,
            bands: &self.faults,
            episodes: &[],
            limits: &[],
        }
    }
}

fn limit(flag: &str, given_seconds: Option<f64>) -> Option<Limit> {
    let value = given_seconds?;
    let name = format!("{flag} {}", seconds(value));
    Some(Limit { name, value })
}

pub fn p99_limit(run: &RunFile) -> Option<Limit> {
    limit(
        "--max-p99-lag",
        ConfigView::of(run).limits.max_p99_lag_seconds,
    )
}

/// Returns the limits on lag and on `behind` that the run was given.
pub fn lag_limits(run: &RunFile) -> Vec<Limit> {
    let behind = limit(
        "--max-behind",
        ConfigView::of(run).limits.max_behind_seconds,
    );
    [p99_limit(run), behind].into_iter().flatten().collect()
}

pub fn time_line(name: &str, run: &RunFile, series: &Series) -> Line {
    let mut points = Vec::new();
    for point in &run.timeline {
        let middle = point.at_seconds + point.seconds / 2.0;
        let value = (series.value)(point);
        points.push(value.map(|value| (middle, value)));
    }
    let name = name.to_owned();
    Line { name, points }
}

/// Marks each injected fault, each command of `--at`, and each failover that no fault has caused.
pub fn fault_bands(run: &RunFile) -> Vec<Band> {
    let mut bands = Vec::new();
    let mut outage_ends = 0.0;
    for event in &run.events {
        let (mut from, mut to) = (event.at_seconds, event.at_seconds);
        if let Some(fault) = &event.fault {
            to += fault.seconds;
            if event.kind.stops_server() {
                outage_ends = to;
            }
        } else if let Some(failover) = &event.failover {
            from = (from - failover.gap_seconds).max(0.0);
            if from < outage_ends {
                continue;
            }
        } else if event.kind != EventKind::Command {
            continue;
        }
        bands.push(Band {
            from,
            to,
            name: event_name(event),
            detail: format!("{} at {}", event.text, seconds(event.at_seconds)),
        });
    }
    bands
}

/// The curve ends where the samples do: a thousand of them say nothing beyond 99.9%.
pub fn percentile_curve(name: &str, latency: Option<&Latency>) -> Line {
    let mut points = Vec::new();
    if let Some(latency) = latency
        && latency.count() > 0
    {
        let count = latency.count() as f64;
        for step in 0.. {
            let one_in = 10f64.powf(f64::from(step) / STEPS_PER_NINE);
            if one_in >= count {
                break;
            }
            points.push(Some((one_in, latency.quantile(1.0 - 1.0 / one_in))));
        }
        points.push(Some((count, latency.max())));
    }
    let name = name.to_owned();
    Line { name, points }
}

pub fn percentiles(title: &str, curves: &[Line], limits: &[Limit]) -> Markup {
    let chart = LineChart {
        title,
        note: "Every commit after the warm-up. A curve ends at its slowest sample.",
        x_axis: &Axis::percentile(highest_x(curves)),
        y_axis: &Quantity::Latency.axis_for(curves, limits),
        lines: curves,
        bands: &[],
        episodes: &[],
        limits,
    };
    chart.draw()
}

pub fn stages(latencies: &Latencies, labels: Labels) -> Markup {
    let mut ranges = Vec::new();
    for (stage, latency) in subscriber_first(latencies) {
        ranges.push(LatencyRange {
            name: labels.stage(*stage),
            p50: latency.quantile(0.5),
            p99: latency.quantile(0.99),
            max: latency.max(),
        });
    }
    html! {
        (draw_ranges("Stages", &ranges))
        p.note {
            "A bar runs from p50 to p99, and its line on to the maximum. "
            "Lag is publisher (commit until sent) plus transit (sent until received). "
            "End to end counts from when a transaction was due."
        }
    }
}

/// Draws lag against rate.
pub fn capacity(capacity: &CapacityReport, limits: &[Limit], labels: Labels) -> Markup {
    let steps = steps_by_rate(capacity);
    let highest_rate = steps.last().map_or(0.0, |step| step.rate);
    let mut lines = vec![
        rate_line(&labels.reader("p99 lag"), &steps, |step| {
            step.p99_lag_seconds
        }),
        rate_line("subscriber p99", &steps, |step| step.p99_subscriber_seconds),
        rate_line("slot behind", &steps, |step| step.peak_behind_seconds),
    ];
    // A line's place picks its colour, so this one takes no place in other searches.
    if steps.iter().any(|step| step.p99_pipeline_seconds.is_some()) {
        lines.truncate(1);
        lines.push(rate_line("pipeline p99", &steps, |step| {
            step.p99_pipeline_seconds
        }));
    }
    if labels.has_subject {
        lines.rotate_left(1);
    }

    let mut failures = Vec::new();
    for step in &steps {
        if let Some(why) = &step.why {
            failures.push(Band {
                from: step.rate,
                to: step.rate,
                name: String::new(),
                detail: why.clone(),
            });
        }
    }
    let chart = LineChart {
        title: "Lag at each rate",
        note: "Against transactions a second. A shaded line marks each rate that did not hold.",
        x_axis: &Axis::count(highest_rate),
        y_axis: &Quantity::Latency.axis_for(&lines, limits),
        lines: &lines,
        bands: &failures,
        episodes: &[],
        limits,
    };
    chart.draw()
}

fn rate_line(
    name: &str,
    steps: &[&CapacityStep],
    value_of: fn(&CapacityStep) -> Option<f64>,
) -> Line {
    let mut points = Vec::new();
    for step in steps {
        points.push(value_of(step).map(|value| (step.rate, value)));
    }
    let name = name.to_owned();
    Line { name, points }
}
