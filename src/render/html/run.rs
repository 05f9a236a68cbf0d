//! Renders the page of one run.

use maud::{Markup, html};

use super::axis::Axis;
use super::blocks::{card, folded};
use super::chart::Line;
use super::diff::diff_card;
use super::page::page;
use super::plots::{self, Quantity, TimeCharts};
use super::subject;
use crate::diagnose::{Diagnosis, diagnose};
use crate::model::units::counted;
use crate::model::units::grouped;
use crate::model::{CapacityReport, Stage};
use crate::render::diagnoses::{WorstDiagnoses, title};
use crate::render::labels::Labels;
use crate::render::readers::{has_several_readers, readers};
use crate::render::sections;
use crate::render::series::{self, Series};
use crate::render::settings::{flat_settings, is_server_setting};
use crate::render::subject_facts::{other_slots, subject_label, subscription};
use crate::render::table::{TextTable, printable};
use crate::runfile::RunFile;
use crate::runfile::evidence::{evidence, subjects};

/// These stages end at the reader, and get a percentile curve. The others are parts of them.
const CURVE_STAGES: [Stage; 2] = [Stage::Lag, Stage::EndToEnd];
/// This many changes to slots, timelines and clocks are listed before the fold.
const LISTED_UPHEAVALS: usize = 20;

pub fn run_page(run: &RunFile) -> String {
    let heading = printable(&sections::heading(run));
    let body = html! {
        h1 { span.verdict.(run.verdict) { (run.verdict) } " " (printable(&run.scope)) }
        (card("", sections::answers(run)))
        @for thing in sections::not_checked(run) {
            p.inconclusive { (printable(&thing)) }
        }
        p.note {
            (heading)
            @if let Ok(start) = run.started_at.parse::<jiff::Timestamp>() {
                ", on " (start.strftime("%F at %R UTC"))
            }
        }
        @if !run.is_only_a_diff() {
            (measurements(run))
        }
        @if let Some(report) = &run.diff {
            (diff_card(report))
        }
        (card("Settings", settings(run)))
    };
    page(&format!("{}: {heading}", run.verdict), body)
}

fn measurements(run: &RunFile) -> Markup {
    let charts = TimeCharts {
        time_axis: match run.started_at.parse() {
            Ok(began) => Axis::time_of_day(began, run.elapsed_seconds),
            Err(_) => Axis::time(run.elapsed_seconds),
        },
        faults: plots::fault_bands(run),
    };
    html! {
        // A search leads with its answer, and its figures are only those of its last step.
        @if run.capacity.is_none() {
            (subject::headlines(run))
        }
        (card("", explanation(run)))
        @if let Some(capacity) = &run.capacity {
            (card(&sections::capacity_answer(capacity), capacity_steps(run, capacity)))
            h1 { "The last step" }
        }
        (card("", sections::copied_tables(run, usize::MAX)))
        (subject::details(run, &charts))
        (card("", lag_over_time(run, &charts)))
        (card("", overview(run)))
        (card("", percentiles(run)))
        (card("Stages", stages(run)))
        (card("", throughput(run, &charts)))
        (card("Other consumers", sections::slots(run)))
        (card("What the slots retain", retention(run)))
        (card("Faults and events", faults_and_events(run)))
        (card("Tables and transactions", tables_and_transactions(run)))
    }
}

fn explanation(run: &RunFile) -> Markup {
    let worst = WorstDiagnoses::of(diagnose(&evidence(run)));
    let more = counted(worst.left_out.len() as u64, "more episode");
    html! {
        @for reason in sections::reason_lines(run) {
            p.(run.verdict) { (printable(reason)) }
        }
        @for remark in sections::remarks(run) {
            p { (printable(&remark)) }
        }
        (diagnoses(run, &worst.listed))
        (folded(&more, diagnoses(run, &worst.left_out)))
    }
}

fn diagnoses(run: &RunFile, diagnoses: &[Diagnosis]) -> Markup {
    html! {
        @for diagnosis in diagnoses {
            @let whose = Labels::of(run).diagnosis_of(diagnosis);
            div.diagnosis {
                h2 { "Diagnosis" (printable(&whose)) ": " (title(run, diagnosis)) }
                p { (printable(&diagnosis.evidence)) }
                p.note { (printable(&diagnosis.remedy)) }
            }
        }
    }
}

fn capacity_steps(run: &RunFile, capacity: &CapacityReport) -> Markup {
    html! {
        (plots::capacity(capacity, &plots::lag_limits(run), Labels::of(run)))
        (sections::capacity_steps(capacity))
    }
}

fn time_lines(run: &RunFile, all_series: &[Series]) -> Vec<Line> {
    let mut lines = Vec::new();
    for series in all_series {
        lines.push(plots::time_line(series.name, run, series));
    }
    lines
}

fn lag_over_time(run: &RunFile, charts: &TimeCharts) -> Markup {
    let labels = Labels::of(run);
    let mut lines = vec![
        plots::time_line(&labels.reader("worst lag"), run, &series::LAG),
        plots::time_line(&labels.reader("behind"), run, &series::BEHIND),
    ];
    // With no other slot, the worst one would be the subject's again.
    if !labels.has_subject || other_slots(run).next().is_some() {
        lines.push(plots::time_line("slots behind", run, &series::SLOTS_BEHIND));
    }
    let title = if !labels.has_subject {
        "Lag over time"
    } else if run.total.stream.is_some() {
        "walsoak's reader, and the worst of all other slots"
    } else {
        "The worst of all slots"
    };
    let note = "Each point is the worst of its stretch. Lag has no sample while nothing arrives, \
                and behind then keeps climbing. Injected faults are shaded.";
    // The limits are drawn on the subject's chart, if there is one.
    let mut limits = Vec::new();
    if !labels.has_subject {
        limits = plots::lag_limits(run);
    }
    charts.draw_lag(title, note, &lines, &[], &limits)
}

fn overview(run: &RunFile) -> Markup {
    html! {
        (sections::overview(run))
        (sections::consumers(run))
        (sections::loads(run))
    }
}

fn percentiles(run: &RunFile) -> Markup {
    html! {
        (percentiles_of_stages(run))
        @if has_several_readers(run) {
            (percentiles_of_readers(run))
        }
        @if run.loads.len() > 1 {
            (folded("Each load", percentiles_of_loads(run)))
        }
    }
}

fn percentiles_of_stages(run: &RunFile) -> Markup {
    let mut curves = Vec::new();
    for subject in subjects(run) {
        curves.push(plots::percentile_curve(
            &subject_label(&subject.id, subscription(run)),
            subject.lag,
        ));
    }
    let labels = Labels::of(run);
    for (stage, latency) in &run.total.seconds {
        if CURVE_STAGES.contains(stage) {
            curves.push(plots::percentile_curve(
                &labels.stage(*stage),
                Some(latency),
            ));
        }
    }
    plots::percentiles("Percentiles", &curves, plots::p99_limit(run).as_slice())
}

fn percentiles_of_readers(run: &RunFile) -> Markup {
    let mut curves = Vec::new();
    for reader in readers(run) {
        curves.push(plots::percentile_curve(&reader.name, reader.lag.as_ref()));
    }
    plots::percentiles("Lag of each reader", &curves, &[])
}

fn percentiles_of_loads(run: &RunFile) -> Markup {
    let mut curves = Vec::new();
    for load in &run.loads {
        let lag = load.results.seconds.get(&Stage::Lag);
        curves.push(plots::percentile_curve(&load.name, lag));
    }
    plots::percentiles(
        &Labels::of(run).reader_title("Lag of each load"),
        &curves,
        &[],
    )
}

fn stages(run: &RunFile) -> Markup {
    if run.total.seconds.is_empty() {
        return Markup::default();
    }
    html! {
        (plots::stages(&run.total.seconds, Labels::of(run)))
        (sections::stages("", &run.total.seconds, Labels::of(run)))
        @if run.loads.len() > 1 {
            (folded("Each load", stages_of_loads(run)))
        }
    }
}

fn stages_of_loads(run: &RunFile) -> Markup {
    html! {
        @for load in &run.loads {
            (sections::stages(&load.name, &load.results.seconds, Labels::of(run)))
        }
    }
}

fn throughput(run: &RunFile, charts: &TimeCharts) -> Markup {
    let labels = Labels::of(run);
    let mut transactions = time_lines(run, &[series::RECEIVED, series::WRITTEN, series::TARGET]);
    transactions[0].name = labels.reader(series::RECEIVED.name);
    let rows = time_lines(run, &[series::ROWS]);
    let retained = time_lines(run, &[series::RETAINED]);
    html! {
        (charts.draw("Transactions a second", "", Quantity::Count, &transactions))
        (charts.draw(&labels.reader_title("Rows received a second"), "", Quantity::Count, &rows))
        (charts.draw("The most WAL that a slot retained", "", Quantity::Bytes, &retained))
    }
}

fn retention(run: &RunFile) -> Markup {
    let slots = sections::retaining_slots(&run.command, &run.slots, &run.physical_slots);
    html! {
        (sections::retention(&slots))
        (sections::holders(&slots))
    }
}

fn faults_and_events(run: &RunFile) -> Markup {
    let title = if run.events_left_out == 0 {
        "Every event".into()
    } else {
        let left_out = grouped(run.events_left_out);
        format!("The first and last events, without {left_out} between")
    };
    html! {
        (sections::faults(run, usize::MAX))
        (sections::failovers(run, usize::MAX))
        (sections::server_changes(run, LISTED_UPHEAVALS))
        (folded(&title, sections::events(run)))
    }
}

fn tables_and_transactions(run: &RunFile) -> Markup {
    html! {
        (sections::tables(run))
        @for table in sections::transactions(run) {
            (table)
        }
    }
}

fn settings(run: &RunFile) -> Markup {
    let mut asked = TextTable::new("ll", Vec::new(), []);
    let mut of_servers = TextTable::new("ll", Vec::new(), []);
    for (name, value) in flat_settings(run) {
        if is_server_setting(&name) {
            of_servers.push(vec![name, value]);
        } else {
            asked.push(vec![name, value]);
        }
    }
    html! {
        @if let Some(command) = &run.repeat {
            p { code { (printable(command)) } }
        }
        (folded("What was asked, in seconds and bytes", asked))
        (folded("Server settings", of_servers))
    }
}
