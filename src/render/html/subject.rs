//! Renders the top of the page for the consumers that the user named.

use maud::{Markup, html};

use super::blocks::{card, folded};
use super::chart::{Band, Line};
use super::plots::{self, TimeCharts};
use super::waits::waits;
use crate::diagnose::{Subject, diagnose};
use crate::model::SubscriptionReport;
use crate::model::units::{grouped, seconds};
use crate::render::cells::behind;
use crate::render::diagnoses::title;
use crate::render::subject_facts::{self, subject_label, subscription};
use crate::render::table::printable;
use crate::render::{sections, series};
use crate::runfile::RunFile;
use crate::runfile::evidence::{evidence, subjects};

/// Shows the few figures that matter most, in large type.
pub fn headlines(run: &RunFile) -> Markup {
    html! {
        @for subject in subjects(run) {
            div.tiles {
                @for (name, value) in figures(&subject) {
                    div {
                        span.note { (printable(&subject_label(&subject.id, subscription(run)))) ": " (name) }
                        b { (value) }
                    }
                }
            }
        }
    }
}

fn figures(subject: &Subject<'_>) -> Vec<(&'static str, String)> {
    let mut figures = Vec::new();
    if let Some(lag) = subject.lag {
        figures.push(("p99 lag", seconds(lag.quantile(0.99))));
        figures.push(("worst lag", seconds(lag.max())));
    }
    for (name, reading) in [
        ("peak behind", subject.peak_behind),
        ("behind at the end", subject.behind),
    ] {
        figures.push((name, reading.map_or("unknown".into(), behind)));
    }
    if let Some(findings) = subject.findings {
        figures.push(("findings", grouped(findings.values().sum())));
    }
    if let Some(report) = subject.pipeline {
        figures.push(("repeated rows", grouped(report.repeated_rows)));
    }
    figures
}

/// Shows the first subject over time, and then the figures of each.
pub fn details(run: &RunFile, charts: &TimeCharts) -> Markup {
    let Some(subject) = subjects(run).into_iter().next() else {
        return Markup::default();
    };
    html! {
        (card("", over_time(run, &subject, charts)))
        @for subject in subjects(run) {
            (card("", sections::subject_table(run, &subject)))
            @if let Some(report) = subject_facts::waits(run, &subject.id) {
                (card(&format!("Where the time of {} went", name(run, &subject)), waits(report)))
            }
        }
        (card("", sections::restarts(run, usize::MAX)))
        @if let Some(report) = subscription(run) {
            (card("", subscribed_tables(report)))
        }
    }
}

/// Returns a subject's name as a sentence has it.
fn name(run: &RunFile, subject: &Subject<'_>) -> String {
    match subscription(run) {
        Some(report) if report.existing => printable(&subject_label(&subject.id, Some(report))),
        _ => printable(&subject.id.to_string()),
    }
}

fn over_time(run: &RunFile, subject: &Subject<'_>, charts: &TimeCharts) -> Markup {
    let title = format!("Lag of {} over time", name(run, subject));
    let mut note = String::from("Each point is the worst of its stretch.");
    if subject.pipeline.is_some() {
        note += " Lag has no sample while nothing comes out, and behind then keeps climbing.";
    } else if subject.lag.is_some() {
        note +=
            " Lag has no sample while its position stands still, and behind then keeps climbing.";
    }
    let episodes = episodes(run, subject);
    if !episodes.is_empty() {
        note += " Each episode that has a diagnosis is shaded orange.";
    }
    if run.rehearsal.is_some() {
        note += " The backlogs of the copy and of the pause show here, and count in no other figure of lag.";
    }
    if !charts.faults.is_empty() {
        note += " Injected faults are shaded red.";
    }
    let lines = [
        plots::time_line("worst lag", run, &series::SUBJECT_LAG),
        behind_line("behind", run),
    ];
    charts.draw_lag(&title, &note, &lines, &episodes, &plots::lag_limits(run))
}

fn episodes(run: &RunFile, subject: &Subject<'_>) -> Vec<Band> {
    let mut bands = Vec::new();
    for diagnosis in diagnose(&evidence(run)) {
        if diagnosis.consumer == subject.id
            && let Some(during) = &diagnosis.during
        {
            bands.push(Band {
                from: during.start,
                to: during.end,
                name: diagnosis.cause.keyword().into(),
                detail: format!("{}: {}", title(run, &diagnosis), diagnosis.evidence),
            });
        }
    }
    bands.sort_by(|a, b| a.from.total_cmp(&b.from));
    bands
}

fn subscribed_tables(report: &SubscriptionReport) -> Markup {
    let listed = report.tables.len() as u64;
    let title = if listed < report.table_count() {
        let all = grouped(report.table_count());
        format!(
            "The state of {} of the {all} published tables",
            grouped(listed)
        )
    } else {
        "The state of each published table".into()
    };
    folded(&title, sections::subscribed_tables(report))
}

/// Returns how far the first subject was behind over time.
pub fn behind_line(name: &str, run: &RunFile) -> Line {
    // A file of the first release has only the worst of all slots, which may be the subject's own.
    if run.consumers.is_empty()
        && let [only] = &run.slots[..]
        && let Some(subject) = subjects(run).first()
        && subject.slot.is_some_and(|slot| slot.name == only.name)
    {
        return plots::time_line(name, run, &series::SLOTS_BEHIND);
    }
    plots::time_line(name, run, &series::SUBJECT_BEHIND)
}
