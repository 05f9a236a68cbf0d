//! The tables and sentences about a comparison of the two servers' rows.

use strum::VariantArray;

use crate::model::units::{counted, grouped, seconds};
use crate::model::{DiffReport, DifferenceKind, RowExample, TableDiff, Verdict};
use crate::render::table::{TextTable, row};

/// Returns the tables in the order in which they are shown: the worst first, then the largest.
fn worst_first(report: &DiffReport) -> Vec<&TableDiff> {
    let mut tables: Vec<&TableDiff> = report.tables.iter().collect();
    tables.sort_by_key(|table| std::cmp::Reverse((table.verdict(), table.counts.rows)));
    tables
}

/// Lists no more than `most` tables by name.
pub fn diff_counts(report: &DiffReport, most: usize) -> TextTable {
    let mut header = row!["table", "rows"];
    header.extend(DifferenceKind::VARIANTS.iter().map(ToString::to_string));
    header.push(String::new());
    let mut listed: Vec<TableDiff> = Vec::new();
    let mut others = TableDiff {
        complete: true,
        ..TableDiff::default()
    };
    for table in worst_first(report) {
        if listed.len() < most {
            listed.push(table.clone());
        } else {
            others.counts.add(&table.counts);
            others.complete &= table.complete;
        }
    }
    if report.tables.len() > most {
        others.name = counted((report.tables.len() - most) as u64, "other table");
        listed.push(others);
    }

    let mut counts = TextTable::new("lrrrrrl", header, []);
    for table in listed {
        let mut cells = row![table.name, grouped(table.counts.rows)];
        for kind in DifferenceKind::VARIANTS {
            cells.push(grouped(table.counts.of(*kind)));
        }
        cells.push(if table.complete { "" } else { "incomplete" }.into());
        counts.push(cells);
    }
    counts
}

/// Returns the name of each of the `most` worst tables that are not equal, with lines on why.
pub fn diff_findings(report: &DiffReport, most: usize) -> Vec<(&str, Vec<String>)> {
    let mut findings = Vec::new();
    for table in worst_first(report).into_iter().take(most) {
        if table.verdict() == Verdict::Pass {
            break;
        }
        let mut lines = table.notes.clone();
        for example in &table.examples {
            lines.extend(example_lines(example));
        }
        if !lines.is_empty() {
            findings.push((table.name.as_str(), lines));
        }
    }
    findings
}

fn example_lines(example: &RowExample) -> Vec<String> {
    let mut first = format!("{}: {}", example.kind, example.key);
    if !example.columns.is_empty() {
        first += &format!(", in {}", example.columns.join(", "));
    }
    let mut lines = vec![first];
    for value in &example.values {
        let column = &value.column;
        lines.push(match (&value.publisher, &value.subscriber) {
            (Some(published), Some(applied)) if example.kind == DifferenceKind::Changed => {
                format!("  {column}: {published} on the publisher, {applied} on the subscriber")
            }
            (Some(only), _) | (None, Some(only)) => format!("  {column}: {only}"),
            (None, None) => continue,
        });
    }
    lines
}

/// Returns a sentence about the sequences that trail, and the statements that mend them.
pub fn trailing_sequences(report: &DiffReport) -> Option<(String, Vec<&str>)> {
    let sentence = match report.sequences.len() {
        0 => return None,
        1 => "1 sequence trails".to_owned(),
        count => format!("{} sequences trail", grouped(count as u64)),
    };
    let statements = report.sequences.iter().map(|it| it.setval.as_str());
    Some((
        format!(
            "warning: {sentence}. Before a cutover, stop the writes, compare again, and run on \
             the subscriber:"
        ),
        statements.collect(),
    ))
}

pub fn diff_remarks(report: &DiffReport) -> Vec<String> {
    let mut remarks = Vec::new();
    for thing in &report.not_replicated {
        remarks.push(format!("not replicated: {thing}"));
    }
    for warning in &report.warnings {
        remarks.push(format!("warning: {warning}"));
    }
    let longest = seconds(report.longest_snapshot_seconds);
    remarks.push(format!("No snapshot was held for more than {longest}."));
    remarks
}
