//! What has been found in one table so far.

use super::side::Both;
use super::suspects::Difference;
use crate::Error;
use crate::model::{DiffCounts, DifferenceKind, RowExample, TableDiff};

const EXAMPLES_OF_EACH_KIND: usize = 5;
const MOST_NOTES: usize = 10;
/// This is the class of SQLSTATEs whose messages quote the value at fault.
const DATA_EXCEPTION: &str = "22";

#[derive(Default)]
pub struct TableResult {
    pub diff: TableDiff,
    /// These are the rows that each server had when it was first read.
    pub rows: Both<u64>,
    pub has_ended: bool,
    /// This ended the reading of the table.
    pub failure: Option<Error>,
}

impl TableResult {
    pub fn new(name: &str, notes: Vec<String>) -> TableResult {
        TableResult {
            diff: TableDiff {
                name: name.into(),
                notes,
                ..TableDiff::default()
            },
            ..TableResult::default()
        }
    }

    pub fn add_rows(&mut self, rows: Both<u64>) {
        self.rows.publisher = self.rows.publisher.saturating_add(rows.publisher);
        self.rows.subscriber = self.rows.subscriber.saturating_add(rows.subscriber);
        self.diff.counts.rows = self.rows.publisher;
    }

    pub fn note(&mut self, text: &str) {
        let notes = &mut self.diff.notes;
        if notes.len() < MOST_NOTES && notes.iter().all(|note| note != text) {
            notes.push(text.into());
        }
    }

    /// Counts `differences`, and returns those of them that are wanted as examples.
    pub fn count<'d>(&mut self, differences: &'d [Difference]) -> Vec<&'d Difference> {
        let mut wanted: Vec<&Difference> = Vec::new();
        for difference in differences {
            let kind = difference.kind;
            self.diff.counts.count(kind, difference.rows);
            let chosen = wanted.iter().filter(|other| other.kind == kind).count();
            if self.examples_of(kind) + chosen < EXAMPLES_OF_EACH_KIND {
                wanted.push(difference);
            }
        }
        wanted
    }

    pub fn add_examples(&mut self, examples: Vec<RowExample>) {
        for example in examples {
            if self.examples_of(example.kind) < EXAMPLES_OF_EACH_KIND {
                self.diff.examples.push(example);
            }
        }
        // Numbers of the same length are in order as text.
        let examples = &mut self.diff.examples;
        examples.sort_by_key(|example| (example.kind, example.key.len(), example.key.clone()));
    }

    pub fn fail(&mut self, error: Error, shows_values: bool) {
        let cause = match error.sqlstate() {
            Some(code) if code.starts_with(DATA_EXCEPTION) && !shows_values => {
                format!("a value does not fit the subscriber's type (SQLSTATE {code})")
            }
            _ => error.to_string(),
        };
        self.note(&format!("it could not be read to the end: {cause}"));
        self.failure.get_or_insert(error);
    }

    /// Turns every difference into an undecided row, since its proof has turned out not to hold.
    pub fn withdraw(&mut self, reason: &str) {
        let counts = self.diff.counts;
        if counts.differing() == 0 {
            return;
        }
        self.diff.counts = DiffCounts {
            rows: counts.rows,
            undecided: counts.undecided + counts.differing(),
            ..DiffCounts::default()
        };
        self.diff.examples.truncate(EXAMPLES_OF_EACH_KIND);
        for example in &mut self.diff.examples {
            example.kind = DifferenceKind::Undecided;
        }
        self.note(reason);
    }

    fn examples_of(&self, kind: DifferenceKind) -> usize {
        let examples = self.diff.examples.iter();
        examples.filter(|example| example.kind == kind).count()
    }
}
