//! A subscription as its subscriber's catalogs show it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use strum::{Display, VariantArray};

use super::keyword::serde_as_keyword;

#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SubscriptionReport {
    pub name: String,
    /// Whether it is the user's, rather than one that walsoak made.
    pub existing: bool,
    pub slot: String,
    pub publications: Vec<String>,
    pub enabled: bool,
    pub disable_on_error: bool,
    /// A worker that has stopped is back within this time, by `wal_retrieve_retry_interval`.
    pub restart_seconds: f64,
    /// Whether the subscriber does not answer at present, and the longest time that it did not.
    pub unreachable: bool,
    pub longest_unreachable_seconds: f64,
    /// How often a new apply worker was seen during the run.
    pub worker_starts: u64,
    /// What was counted during the run, and before it. PostgreSQL 14 counts nothing.
    pub errors: Option<SubscriptionErrors>,
    pub errors_before: Option<SubscriptionErrors>,
    /// All the conflicts that the server has counted, whenever they were. It does from 18 on.
    pub conflicts_on_server: Option<u64>,
    /// How many of the published tables are in each state.
    pub table_counts: BTreeMap<TableState, u64>,
    /// The first thousand published tables. Those that are not ready come first.
    pub tables: Vec<SubscribedTable>,
    /// This is absent unless a table was waiting for its copy at some time in the run.
    pub copy: Option<CopyReport>,
    /// The commits that our reader saw, and that were not visible when the run ended.
    pub invisible_commits: u64,
    /// How much further behind it was, at its best, in the last third of the run than in the first.
    /// These two are only in the run file, and absent where a third has no reading.
    pub backlog_growth_seconds: Option<f64>,
    /// Whether it grew from each third to the next, by more than a busy machine explains.
    pub backlog_grows: Option<bool>,
}

impl SubscriptionReport {
    pub fn table_count(&self) -> u64 {
        self.table_counts.values().sum()
    }

    pub fn tables_in(&self, state: TableState) -> u64 {
        self.table_counts.get(&state).copied().unwrap_or(0)
    }
}

/// The counters of `pg_stat_subscription_stats`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SubscriptionErrors {
    pub apply: u64,
    pub sync: u64,
    /// PostgreSQL 18 counts these, by names such as `insert_exists`. None here is 0.
    pub conflicts: BTreeMap<String, u64>,
}

impl SubscriptionErrors {
    /// Adds what the server's counters have gained. One that fell was reset meanwhile.
    pub fn add_gain(&mut self, last: &SubscriptionErrors, now: &SubscriptionErrors) {
        let add = |total: &mut u64, last: u64, now: u64| {
            *total = total.saturating_add(now.checked_sub(last).unwrap_or(now));
        };
        add(&mut self.apply, last.apply, now.apply);
        add(&mut self.sync, last.sync, now.sync);
        for (name, &count) in &now.conflicts {
            let last = last.conflicts.get(name).copied().unwrap_or(0);
            if count != last {
                add(self.conflicts.entry(name.clone()).or_default(), last, count);
            }
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SubscribedTable {
    /// This is `schema.table`, without quotes.
    pub name: String,
    pub state: TableState,
}

/// This follows `srsubstate` in `pg_subscription_rel`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Display, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum TableState {
    /// It is published, but the subscription has not been refreshed since.
    Absent,
    /// Its copy has yet to begin (`i`).
    Waiting,
    /// This is `d`.
    Copying,
    /// It has been copied, and takes the changes that came meanwhile (`f` and `s`).
    CatchingUp,
    /// This is `r`.
    Ready,
}
serde_as_keyword!(TableState);

/// How far the initial copy has come.
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CopyReport {
    pub tables_done: u64,
    pub tables: u64,
    /// What was seen to be copied during the run.
    pub bytes: u64,
    pub bytes_per_second: Option<f64>,
    /// This is an estimate. It is absent once the copy is done, and while it makes no progress.
    pub seconds_left: Option<f64>,
    /// Whether the copy of some table keeps failing.
    pub failing: bool,
}
