//! Every format shows these paragraphs beside its tables.

use std::collections::BTreeMap;

use super::tables::describe_change;
use crate::experiment::{
    BuildReport, CONFIDENCE, ExperimentName, ExperimentResults, Hardware, StoppedBy,
};
use crate::model::units::{Size, counted, figure, seconds};

const MEANS: &str = "From five runs on, a mean leaves out a tenth at each end, and at least one. \
                     Spread is the standard deviation.";
const OTHER_ROWS: &str =
    "The runs did not all decode the same number of rows, so they did not do the same work.";
/// The writer, the walsender, the leader and the parallel apply worker each want a core.
const CORES_FOR_PARALLEL_APPLY: usize = 4;

/// A view holds results, and the paragraphs that go with them.
pub struct ExperimentView<'a> {
    pub(super) results: &'a ExperimentResults,
    pub(super) remarks: Vec<String>,
    pub(super) conditions: Vec<String>,
}

impl<'a> ExperimentView<'a> {
    pub fn of(results: &'a ExperimentResults) -> Self {
        let mut method = "interleaved runs after a warm-up.";
        if results.config.precision.is_some() {
            method = "interleaved runs after a warm-up. A change is the mean of the ratios within each round.";
        }
        let mut conditions = conditions(results);
        conditions.push(statistics(method));
        ExperimentView {
            results,
            remarks: remarks(results),
            conditions,
        }
    }

    /// `merged` holds the results of all `files`.
    pub fn of_files(merged: &'a ExperimentResults, files: &[(String, ExperimentResults)]) -> Self {
        let mut view = ExperimentView {
            results: merged,
            remarks: vec![
                "The files were measured at different times, and no interval allows for what the machine \
                 did in between. Builds in one experiment are compared more surely."
                    .into(),
            ],
            conditions: Vec::new(),
        };
        if builds_got_other_rows(merged) {
            view.remarks.push(OTHER_ROWS.into());
        }
        let first = &files[0].1;
        for (index, (name, file)) in files.iter().enumerate() {
            let number = index + 1;
            if file.config.method != first.config.method {
                view.remarks.push(format!(
                    "#{number} did other work than #1: {}",
                    file.config.method
                ));
            }
            if file.config.settings != first.config.settings || file.hardware != first.hardware {
                view.remarks
                    .push(format!("#{number} had other settings or hardware than #1."));
            }
            view.remarks.extend(
                remarks(file)
                    .iter()
                    .map(|remark| format!("#{number}: {remark}")),
            );
            view.conditions.push(format!("#{number} is {name}."));
            view.conditions.extend(conditions(file));
        }
        view.conditions
            .push(statistics("the runs of two files are not paired."));
        view
    }

    pub(super) fn contrasts(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        for contrast in &self.results.contrasts {
            let mut subject = format!("{}, {}", contrast.name, contrast.quantity);
            if self.results.builds.len() > 1 {
                subject += &format!(", on {}", contrast.build);
            }
            sentences.push(format!(
                "{subject}: {}",
                describe_change(&contrast.change, &contrast.unit)
            ));
        }
        sentences
    }
}

fn statistics(method: &str) -> String {
    let confidence = figure(CONFIDENCE * 100.0);
    format!(
        "Statistics: {method} {MEANS} The intervals hold together with {confidence}% confidence."
    )
}

/// A remark is made once, for all the cases that it applies to.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Remark<'a> {
    label: &'a str,
    build: &'a str,
    text: &'a str,
}

/// Returns what qualifies the tables: why the experiment did not pass, notes, skipped cases and so on.
fn remarks(results: &ExperimentResults) -> Vec<String> {
    let mut cases_by_remark: BTreeMap<Remark, Vec<&str>> = BTreeMap::new();
    for case in &results.skipped {
        let remark = Remark {
            label: "Skipped",
            build: &case.build,
            text: &case.reason,
        };
        cases_by_remark.entry(remark).or_default().push(&case.name);
    }
    for case in &results.cases {
        if let Some(note) = &case.note {
            let remark = Remark {
                label: "Note",
                build: &case.build,
                text: note,
            };
            cases_by_remark.entry(remark).or_default().push(&case.name);
        }
    }

    let mut paragraphs = Vec::new();
    for reason in &results.reasons {
        paragraphs.push(format!("{}: {reason}", results.verdict));
    }
    for (Remark { label, build, text }, mut cases) in cases_by_remark {
        // Each quantity of a case has its note.
        cases.dedup();
        let cases = cases.join(", ");
        paragraphs.push(format!("{label} on {build} ({cases}): {text}."));
    }
    if builds_got_other_rows(results) {
        paragraphs.push(OTHER_ROWS.into());
    }
    if results.experiment == ExperimentName::ParallelApply
        && let Some(cores) = results.hardware.cores
        && cores < CORES_FOR_PARALLEL_APPLY
    {
        paragraphs.push(format!(
            "Parallel apply gains by running the writer, the walsender, the leader and the worker at \
             once. With {} they must take turns, and it gains less.",
            counted(cores as u64, "core")
        ));
    }
    paragraphs.extend(why_it_stopped(results));
    paragraphs
}

/// The other experiments know how many rows must arrive.
fn builds_got_other_rows(results: &ExperimentResults) -> bool {
    let mut counts = results.cases.iter().flat_map(|case| &case.arrived_rows);
    let first = counts.next();
    results.experiment == ExperimentName::Custom && counts.any(|count| Some(count) != first)
}

fn why_it_stopped(results: &ExperimentResults) -> Option<String> {
    let precision = figure(results.config.precision? * 100.0);
    let rounds = counted(results.cases.first()?.samples.len() as u64, "round");
    match results.stopped_by? {
        StoppedBy::Repeat => None,
        StoppedBy::MostRounds => Some(format!(
            "Even after {rounds}, which is the limit, an interval was wider than ±{precision}%."
        )),
        StoppedBy::Precision if results.cases.iter().all(|case| case.comparison.is_none()) => {
            Some("There is nothing to compare with: give a second --pg-bin, or more cases.".into())
        }
        StoppedBy::Precision => Some(format!(
            "After {rounds}, every interval was within ±{precision}% of its middle."
        )),
        StoppedBy::MaxTime => Some(format!(
            "The time was up after {rounds}. A longer --max-time, or fewer cases, narrows the intervals."
        )),
    }
}

/// Returns what somebody needs to judge the figures, or to repeat them.
fn conditions(results: &ExperimentResults) -> Vec<String> {
    let mut paragraphs = Vec::new();
    for build in &results.builds {
        paragraphs.push(describe_build(build));
    }
    if results.experiment == ExperimentName::Custom
        && let Some(rows) = results
            .cases
            .first()
            .and_then(|case| case.arrived_rows.first())
    {
        paragraphs.push(format!("Backlog: {}", counted(*rows, "row")));
    }
    let hardware = describe_hardware(&results.hardware);
    paragraphs.push(format!("Hardware: {hardware}"));

    let mut settings = Vec::new();
    for (name, value) in &results.config.settings {
        settings.push(format!("{name}={value}"));
    }
    paragraphs.push(format!("Settings: {}", settings.join(", ")));

    paragraphs.push(format!("Command: {}", results.repeat_command));
    paragraphs.push(format!(
        "Started {}, took {}.",
        results.started_at,
        seconds(results.elapsed_seconds)
    ));
    paragraphs
}

fn describe_build(build: &BuildReport) -> String {
    let provenance = &build.provenance;
    let version = provenance.full_version.as_ref().unwrap_or(&build.version);
    let commit = provenance.commit.as_deref().unwrap_or("unknown");
    let mut text = format!(
        "Build {}: PostgreSQL {version}, commit {commit}, {}",
        build.label, build.program
    );
    if let Some(flags) = &provenance.configure {
        text += &format!(", configured with {flags}");
    }
    text
}

fn describe_hardware(hardware: &Hardware) -> String {
    let mut parts = Vec::new();
    if let Some(cpu) = &hardware.cpu {
        parts.push(cpu.clone());
    }
    if let Some(cores) = hardware.cores {
        parts.push(format!("{cores} cores"));
    }
    if let Some(bytes) = hardware.memory_bytes {
        parts.push(Size(bytes).to_string());
    }
    parts.push(hardware.system.clone());
    parts.join(", ")
}
