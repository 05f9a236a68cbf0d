//! One named load: a rate, its writers and the shape of its transactions.

use std::fmt;

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use super::rate::Rate;
use super::shape::Shape;
use crate::model::keyword::serde_as_keyword;
use crate::model::units::{Count, Span};

pub type Writers = Count<1, 1000>;

/// The default number of writers leaves each transaction four milliseconds.
const RATE_PER_WRITER: f64 = 250.0;
const FEWEST_DEFAULT_WRITERS: usize = 4;
const MOST_DEFAULT_WRITERS: usize = 32;
/// A load gets one thread for each of these amounts that it writes in a second, and their needs add
/// up. Each keeps a thread busy for about a third of the time.
const TRANSACTIONS_PER_THREAD_SECOND: f64 = 12_000.0;
const ROWS_PER_THREAD_SECOND: f64 = 300_000.0;
const BYTES_PER_THREAD_SECOND: f64 = 100e6;
/// Encoding more than this keeps the other writers of a thread waiting long enough to show in their times.
const LARGE_TRANSACTION_BYTES: u64 = 64 << 10;
/// A pipeline ends at whichever of these comes first. Beyond them, a round trip is a small share
/// of the work.
const PIPELINE_TRANSACTIONS: u64 = 16;
const PIPELINE_BYTES: u64 = 64 << 10;
const LONGEST_NAME: usize = 63;

/// The fields are the keys of a scenario's `[[load]]`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Load {
    pub name: LoadName,
    pub rate: Rate,
    #[serde(default)]
    pub arrivals: Arrivals,
    /// How long after the start of the run the load begins.
    #[serde(default)]
    pub start: Span,
    pub writers: Option<Writers>,
    /// An optional load is left out, with a warning, where the server cannot run it.
    #[serde(default)]
    pub optional: bool,
    #[serde(default)]
    pub transaction: Shape,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Display, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Arrivals {
    #[default]
    Even,
    Poisson,
}
serde_as_keyword!(Arrivals);

/// A load's name becomes a label and a column in reports, so it is short and plain.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct LoadName(String);

impl TryFrom<String> for LoadName {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let is_plain = name
            .chars()
            .all(|c| c.is_alphanumeric() || "-_. ".contains(c));
        if !is_plain || name.trim().is_empty() || name.chars().count() > LONGEST_NAME {
            return Err("a load's name is 1 to 63 letters, digits, spaces, '-', '_' or '.'");
        }
        Ok(LoadName(name))
    }
}

impl fmt::Display for LoadName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Load {
    pub fn writers(&self) -> usize {
        if let Some(writers) = self.writers {
            return writers.0 as usize;
        }
        if self.transaction.publication_race || matches!(self.rate, Rate::Periodic { .. }) {
            return 1;
        }
        let Some(profile) = self.rate.profile() else {
            return FEWEST_DEFAULT_WRITERS;
        };
        let needed = (profile.peak() / RATE_PER_WRITER).ceil() as usize;
        needed.clamp(FEWEST_DEFAULT_WRITERS, MOST_DEFAULT_WRITERS)
    }

    /// Returns how many threads the writers share on a machine with `cores`. A thread that has
    /// more to do sleeps less, and so spends less on each transaction.
    pub fn threads(&self, cores: usize) -> usize {
        let most = self.writers().min(cores);
        let Some(profile) = self.rate.profile() else {
            return most;
        };
        let rows = self.transaction.rows.most();
        let bytes = rows.saturating_mul(self.largest_row_bytes());
        if bytes > LARGE_TRANSACTION_BYTES {
            return most;
        }
        let rate = profile.peak();
        let needed = rate / TRANSACTIONS_PER_THREAD_SECOND
            + rate * rows as f64 / ROWS_PER_THREAD_SECOND
            + rate * bytes as f64 / BYTES_PER_THREAD_SECOND;
        (needed.ceil() as usize).clamp(1, most)
    }

    fn largest_row_bytes(&self) -> u64 {
        let shape = &self.transaction;
        shape.stored_row_bytes() + shape.toast_bytes.unwrap_or_default().0
    }

    /// Returns how many transactions a writer sends before it waits for an answer.
    pub fn pipeline_depth(&self) -> u64 {
        let shape = &self.transaction;
        if self.rate != Rate::Max || !shape.only_inserts() {
            return 1;
        }
        let most_rows = shape.rows.most();
        (PIPELINE_BYTES / self.largest_row_bytes() / most_rows).clamp(1, PIPELINE_TRANSACTIONS)
    }

    /// Writes the default number of writers down, so that the run file shows it.
    pub fn fill_in_writers(&mut self) {
        self.writers = Some(Count(self.writers() as u64));
    }

    pub fn validate(&self) -> Result<(), String> {
        if self.transaction.publication_race && self.writers() > 1 {
            return Err("publication_race takes one writer".into());
        }
        if self.arrivals == Arrivals::Poisson && self.rate == Rate::Max {
            return Err("arrivals = \"poisson\" needs a rate other than max".into());
        }
        self.transaction.validate()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writers_share_as_few_threads_as_their_work_allows() {
        for (keys, threads) in [
            ("rate = 10000\nwriters = 8", 1),
            ("rate = 100\nwriters = 1000", 1),
            ("rate = 30000", 3),
            ("rate = 4000\ntransaction = { rows = 100 }", 3),
            ("rate = 4000\ntransaction = { row_bytes = '50kB' }", 3),
            ("rate = 1\ntransaction = { rows = 1000 }", 4),
            ("rate = 'max'", 4),
            ("rate = 'max'\nwriters = 100", 16),
            ("rate = 1000000\nwriters = 2", 2),
        ] {
            let load: Load = toml::from_str(&format!("name = 'a'\n{keys}")).unwrap();
            assert_eq!(load.threads(16), threads, "{keys}");
        }
    }
}
