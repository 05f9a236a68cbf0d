//! Puts several runs side by side, and lists the settings in which they differ.

mod differences;
mod results;

use super::diagnoses::{WorstDiagnoses, title};
use super::labels::Labels;
use super::sections::{heading, not_checked, reason_lines};
use super::table::{TextTable, join_blocks, row};
use crate::diagnose::diagnose;
use crate::runfile::RunFile;
use crate::runfile::evidence::evidence;

/// A chart has this many colours.
pub const MAX_RUNS: usize = 8;
pub(super) const NO_DIFFERENCE: &str = "No setting differs.";

/// The runs to compare, each with the name of its file. The first is the baseline.
pub struct RunComparison<'a>(pub &'a [(String, RunFile)]);

impl RunComparison<'_> {
    pub fn text(&self) -> String {
        let mut differences = self.differences().text();
        if differences.is_empty() {
            differences = format!("{NO_DIFFERENCE}\n");
        }
        join_blocks(vec![
            self.legend().text(),
            self.results().text(),
            differences,
            self.reasons_and_diagnoses().text(),
        ])
    }

    pub(super) fn runs(&self) -> Vec<&RunFile> {
        debug_assert!(self.0.len() <= MAX_RUNS);
        self.0.iter().map(|(_, run)| run).collect()
    }

    /// Returns each run with the letter that stands for it.
    pub(super) fn lettered_runs(&self) -> impl Iterator<Item = (char, &RunFile)> {
        ('A'..).zip(self.runs())
    }

    /// Says which run each letter stands for.
    pub(super) fn legend(&self) -> TextTable {
        let mut table = TextTable::new("lll", Vec::new(), []);
        for (letter, (file_name, run)) in ('A'..).zip(self.0) {
            table.push(row![letter, file_name, heading(run)]);
        }
        table
    }

    pub(super) fn results(&self) -> TextTable {
        self.column_for_each_run("", 'r', results::rows(&self.runs()))
    }

    pub(super) fn differences(&self) -> TextTable {
        let rows = differences::rows(&self.runs());
        self.column_for_each_run("settings that differ", 'l', rows)
    }

    pub(super) fn reasons_and_diagnoses(&self) -> TextTable {
        let mut table = TextTable::new("ll", Vec::new(), []);
        for (letter, run) in self.lettered_runs() {
            for reason in reason_lines(run) {
                table.push(row![letter, format!("{}: {reason}", run.verdict)]);
            }
            for thing in not_checked(run) {
                table.push(row![letter, thing]);
            }
            let worst = WorstDiagnoses::of(diagnose(&evidence(run)));
            for diagnosis in &worst.listed {
                let mut text = format!("{}: {}", title(run, diagnosis), diagnosis.evidence);
                let whose = Labels::of(run).diagnosis_of(diagnosis);
                if !whose.is_empty() {
                    text = format!("diagnosis{whose}: {text}");
                }
                table.push(row![letter, text]);
            }
            if let Some(remainder) = worst.remainder() {
                table.push(row![letter, remainder]);
            }
        }
        table
    }

    /// Each row has a name, and then a cell for each run, which is aligned to `side`.
    fn column_for_each_run(&self, title: &str, side: char, rows: Vec<Vec<String>>) -> TextTable {
        let mut alignment = String::from("l");
        let mut header = row![title];
        for (letter, _) in self.lettered_runs() {
            alignment.push(side);
            header.push(letter.to_string());
        }
        TextTable::new(&alignment, header, rows)
    }
}
