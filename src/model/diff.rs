//! What a comparison of a publisher's tables with a subscriber's has found.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use strum::{Display, VariantArray};

use super::keyword::serde_as_keyword;
use super::units::{counted, grouped};
use super::verdict::Verdict;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DiffReport {
    /// These are the sums over `tables`.
    #[serde(flatten)]
    pub total: DiffCounts,
    pub tables: Vec<TableDiff>,
    /// These are the sequences that trail on the subscriber.
    pub sequences: Vec<TrailingSequence>,
    /// Each names something on the publisher that replication never brings.
    pub not_replicated: Vec<String>,
    pub warnings: Vec<String>,
    pub seconds: f64,
    /// Vacuum was held back for this long at most.
    pub longest_snapshot_seconds: f64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DiffCounts {
    /// These are the published rows that were read.
    pub rows: u64,
    pub missing: u64,
    pub extra: u64,
    pub changed: u64,
    pub undecided: u64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TableDiff {
    /// This is `schema.name`, quoted where SQL needs it.
    pub name: String,
    #[serde(flatten)]
    pub counts: DiffCounts,
    /// This is false if some of its rows were never read.
    pub complete: bool,
    /// These say why rows are undecided or unread, or why they are bound to differ.
    pub notes: Vec<String>,
    pub examples: Vec<RowExample>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Display, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum DifferenceKind {
    Missing,
    Extra,
    Changed,
    Undecided,
}
serde_as_keyword!(DifferenceKind);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RowExample {
    pub kind: DifferenceKind,
    /// This is a condition such as `id = 7`. Where there is no key it names the row's `ctid`.
    pub key: String,
    /// These are the columns that differ in a changed row.
    #[serde(default)]
    pub columns: Vec<String>,
    /// This is empty unless the user asked for values.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<ShownValue>,
}

/// A column's value as an SQL literal, on each server that has the row.
#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ShownValue {
    pub column: String,
    pub publisher: Option<String>,
    pub subscriber: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TrailingSequence {
    pub name: String,
    /// These two are `last_value`. They are text, since JSON numbers do not hold every `bigint`.
    pub publisher: String,
    pub subscriber: String,
    /// This statement brings the subscriber's sequence up to the publisher's.
    pub setval: String,
}

/// How far a comparison has got.
#[derive(Debug, Clone, Copy, Default)]
pub struct DiffProgress {
    pub tables: usize,
    pub tables_done: usize,
    /// These two go by the size of the publisher's tables.
    pub bytes: u64,
    pub bytes_read: u64,
    pub counts: DiffCounts,
    pub seconds: f64,
    /// This is set while rows wait for the subscriber to apply this much WAL.
    pub awaited_bytes: Option<u64>,
}

impl DiffCounts {
    pub fn add(&mut self, other: &DiffCounts) {
        self.rows += other.rows;
        for kind in DifferenceKind::VARIANTS {
            self.count(*kind, other.of(*kind));
        }
    }

    pub fn count(&mut self, kind: DifferenceKind, rows: u64) {
        match kind {
            DifferenceKind::Missing => self.missing += rows,
            DifferenceKind::Extra => self.extra += rows,
            DifferenceKind::Changed => self.changed += rows,
            DifferenceKind::Undecided => self.undecided += rows,
        }
    }

    pub fn of(&self, kind: DifferenceKind) -> u64 {
        match kind {
            DifferenceKind::Missing => self.missing,
            DifferenceKind::Extra => self.extra,
            DifferenceKind::Changed => self.changed,
            DifferenceKind::Undecided => self.undecided,
        }
    }

    pub fn differing(&self) -> u64 {
        self.missing + self.extra + self.changed
    }

    /// Returns text such as `2 missing, 1 changed`, which leaves out the zeros.
    pub fn describe(&self) -> String {
        let mut parts = Vec::new();
        for kind in DifferenceKind::VARIANTS {
            if self.of(*kind) > 0 {
                parts.push(format!("{} {kind}", grouped(self.of(*kind))));
            }
        }
        parts.join(", ")
    }
}

impl TableDiff {
    pub fn verdict(&self) -> Verdict {
        if self.counts.differing() > 0 {
            Verdict::Fail
        } else if self.counts.undecided > 0 || !self.complete {
            Verdict::Inconclusive
        } else {
            Verdict::Pass
        }
    }
}

impl DiffReport {
    /// Sequences, and whatever is not replicated, do not count.
    pub fn verdict(&self) -> Verdict {
        let each = self.tables.iter().map(TableDiff::verdict);
        each.max().unwrap_or(Verdict::Pass)
    }

    /// Answers in one line whether the tables are equal.
    pub fn answer(&self) -> String {
        let rows = counted(self.total.rows, "row");
        let tables = counted(self.tables.len() as u64, "table");
        if self.verdict() == Verdict::Pass {
            return format!("equal: {rows} in {tables}");
        }
        let mut found = self.total.describe();
        if self.total.differing() == 0 {
            found = match self.total.undecided {
                0 => "no difference found".into(),
                _ => format!("no difference found, {found}"),
            };
        }
        let mut answer = format!("{found}, among {rows} in {tables}");
        let unread = self.tables.iter().filter(|table| !table.complete).count();
        if unread > 0 {
            answer += &format!(
                "; {} not compared to the end",
                counted(unread as u64, "table")
            );
        }
        answer
    }
}

impl DiffProgress {
    /// This assumes that the rest is read at the same rate, and leaves out any wait for the
    /// subscriber.
    pub fn seconds_left(&self) -> Option<f64> {
        // At first only the smallest tables have been read, and their time is all overhead.
        let is_too_early = self.bytes_read <= self.bytes / 100 && self.seconds < 30.0;
        if is_too_early || self.bytes_read == 0 || self.bytes_read >= self.bytes {
            return None;
        }
        Some(self.seconds * (self.bytes - self.bytes_read) as f64 / self.bytes_read as f64)
    }
}
