//! Renders the text that a run ends with.

use std::collections::HashSet;

use textwrap::{Options, WordSplitter};

use super::diagnoses::{WorstDiagnoses, title};
use super::labels::Labels;
use super::sections;
use super::subject_facts::waits;
use super::table::{join_blocks, printable};
use crate::diagnose::diagnose;
use crate::model::{DiffReport, Verdict};
use crate::runfile::RunFile;
use crate::runfile::evidence::{evidence, subjects};

const PARAGRAPH_WIDTH: usize = 79;
/// The summary lists this many events in a table. The page and the run file have the rest.
const LISTED_EVENTS: usize = 10;

/// It lists this many compared tables, and the page and the run file again have the rest.
const LISTED_TABLES: usize = 25;
/// It lists this many of the tables that a rehearsal has copied.
const LISTED_COPIES: usize = 10;

pub fn render(run: &RunFile) -> String {
    let mut blocks = vec![sections::answers(run).text(), line(&sections::heading(run))];
    if run.is_only_a_diff() {
        blocks.extend(run.diff.as_ref().map(diff));
        let mut conclusion = conclusion(run);
        if let Some(report) = &run.diff
            && run.reasons.is_empty()
        {
            conclusion += &line(&format!("  {}", report.answer()));
        }
        blocks.push(conclusion);
        return join_blocks(blocks);
    }
    blocks.push(sections::copied_tables(run, LISTED_COPIES).text());
    if run.capacity.is_some() {
        blocks.push(line("The last step:"));
    }
    for subject in subjects(run) {
        blocks.push(sections::subject_table(run, &subject).text());
        if let Some(report) = waits(run, &subject.id) {
            blocks.push(sections::largest_waits(report).text());
        }
    }
    blocks.push(sections::restarts(run, LISTED_EVENTS).text());
    blocks.push(sections::overview(run).text());
    blocks.push(sections::consumers(run).text());
    blocks.push(sections::loads(run).text());

    let stages_title = if run.loads.len() > 1 { "all loads" } else { "" };
    blocks.push(sections::stages(stages_title, &run.total.seconds, Labels::of(run)).text());

    // The user who chose a workload already knows its tables and the size of its transactions.
    if run.total.load.is_none() {
        blocks.push(sections::tables(run).text());
        for table in sections::transactions(run) {
            blocks.push(table.text());
        }
    }
    blocks.push(sections::slots(run).text());
    let retaining = sections::retaining_slots(&run.command, &run.slots, &run.physical_slots);
    blocks.push(sections::retention(&retaining).text());
    blocks.push(sections::holders(&retaining).text());
    blocks.push(sections::faults(run, LISTED_EVENTS).text());
    blocks.push(sections::failovers(run, LISTED_EVENTS).text());
    blocks.push(sections::server_changes(run, LISTED_EVENTS).text());
    if run.reader.is_none()
        && run.loads.is_empty()
        && run.slots.is_empty()
        && run.rehearsal.is_none()
        && !run.server.version.is_empty()
    {
        blocks.push(line("The server has no logical slot."));
    }
    if let Some(capacity) = &run.capacity {
        blocks.push(sections::capacity_steps(capacity).text());
        blocks.push(line(&sections::capacity_answer(capacity)));
    }
    blocks.extend(run.diff.as_ref().map(diff));
    blocks.push(diagnoses(run));
    blocks.push(conclusion(run));
    join_blocks(blocks)
}

fn line(text: &str) -> String {
    printable(text) + "\n"
}

/// Indents and wraps `text`. It never breaks at a hyphen, because the word may be a flag.
fn paragraph(text: &str) -> String {
    let layout = Options::new(PARAGRAPH_WIDTH)
        .initial_indent("  ")
        .subsequent_indent("  ")
        .word_splitter(WordSplitter::NoHyphenation);
    textwrap::fill(&printable(text), layout) + "\n"
}

fn diff(report: &DiffReport) -> String {
    let mut blocks = vec![sections::diff_counts(report, LISTED_TABLES).text()];
    for (table, lines) in sections::diff_findings(report, LISTED_TABLES) {
        blocks.push(list(table, &lines));
    }
    if let Some((sentence, statements)) = sections::trailing_sequences(report) {
        blocks.push(list(&sentence, &statements));
    }
    let remarks = sections::diff_remarks(report);
    blocks.push(remarks.iter().map(|remark| line(remark)).collect());
    join_blocks(blocks)
}

fn list(title: &str, items: &[impl AsRef<str>]) -> String {
    let mut text = line(title);
    for item in items {
        text += &line(&format!("  {}", item.as_ref()));
    }
    text
}

fn diagnoses(run: &RunFile) -> String {
    let mut text = String::new();
    let worst = WorstDiagnoses::of(diagnose(&evidence(run)));
    let mut remedies = HashSet::new();
    for diagnosis in &worst.listed {
        let whose = Labels::of(run).diagnosis_of(diagnosis);
        text += &line(&format!("diagnosis{whose}: {}", title(run, diagnosis)));
        text += &paragraph(&diagnosis.evidence);
        // Episodes of one cause often have the same remedy, which is given once.
        if remedies.insert((whose, &diagnosis.remedy)) {
            text += &paragraph(&diagnosis.remedy);
        }
    }
    if let Some(remainder) = worst.remainder() {
        text += &line(&remainder);
    }
    text
}

fn conclusion(run: &RunFile) -> String {
    let mut text = String::new();
    for remark in sections::remarks(run) {
        text += &line(&remark);
    }
    text += &line(&format!("verdict: {} ({})", run.verdict, run.scope));
    for reason in sections::reason_lines(run) {
        text += &line(&format!("  {reason}"));
    }
    for thing in sections::not_checked(run) {
        text += &line(&format!("  {thing}"));
    }
    if run.verdict == Verdict::Fail
        && let Some(command) = &run.repeat
    {
        text += &line(&format!("repeat with: {command}"));
    }
    text
}
