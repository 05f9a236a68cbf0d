//! What a rehearsal has found, apart from the lag and the diff, which have records of their own.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

#[skip_serializing_none]
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RehearsalReport {
    /// Whether the checks passed and the schema loaded. It is absent until that is known.
    pub ready: Option<bool>,
    /// These name the checks that failed, and those that warned.
    pub failures: Vec<String>,
    pub warnings: Vec<String>,
    /// This is absent if the copy never began.
    pub copy: Option<TimedCopy>,
    /// The most WAL that a slot of the subscription retained, in any phase.
    pub peak_retained_bytes: Option<u64>,
    /// The time for which lag was measured. It leaves out the copy, the pause and their backlogs.
    pub lag_measured_seconds: f64,
    pub headroom: Option<Headroom>,
    /// This says why there is no `headroom`.
    pub no_headroom: Option<String>,
}

/// The initial copy, from the start of the first table synchronization worker to the end of the
/// last.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TimedCopy {
    pub complete: bool,
    pub seconds: f64,
    /// These two are the sizes on the subscriber. They are 0 until the copy is complete.
    pub bytes: u64,
    pub index_bytes: u64,
    pub peak_retained_bytes: u64,
    /// These are the published commits that came meanwhile.
    pub commits: u64,
    pub table_count: u64,
    pub tables_done: u64,
    /// These are the thousand that took longest, in that order.
    pub tables: Vec<TimedTable>,
}

#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TimedTable {
    /// This is `schema.table`, without quotes.
    pub name: String,
    pub complete: bool,
    /// These two are absent if no poll saw its worker. The first counts from the copy's start.
    pub at_seconds: Option<f64>,
    pub seconds: Option<f64>,
    pub bytes: u64,
    pub index_bytes: u64,
}

/// How fast the subscription applied the backlog of its pause, beside how fast that was written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Headroom {
    /// This is the ratio of the two rates of rows.
    pub factor: f64,
    /// Whether the backlog went too fast to be timed, so that `factor` is a lower bound.
    pub at_least: bool,
    pub pause_seconds: f64,
    /// This counts from the first commit that was applied.
    pub drain_seconds: f64,
    /// This is false if the load ended before all of the backlog was applied.
    pub drained: bool,
    pub written_commits_per_second: f64,
    pub written_rows_per_second: f64,
    pub applied_commits_per_second: f64,
    pub applied_rows_per_second: f64,
}
