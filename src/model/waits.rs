//! How the processes that serve a consumer spent their time, as sampling found it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use super::episode::{Episode, HeldWal};
use super::keyword::serde_as_keyword;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WaitReport {
    /// The time that the samples cover.
    pub sampled_seconds: f64,
    /// Several processes of one kind add up, so a kind can have more than `sampled_seconds`.
    pub by_wait: Vec<WaitTime>,
    /// The seconds in which a worker on the subscriber worked on a table, or waited for it. Tables
    /// beyond the first hundred are summed under `(other)`.
    pub by_table: BTreeMap<String, f64>,
    /// The worst episodes of lag, in the order of their times.
    pub episodes: Vec<Episode>,
    pub episodes_left_out: u64,
    /// This is the one that held the most.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_wal: Option<HeldWal>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WaitTime {
    pub process: ProcessKind,
    /// This is `idle` while it has nothing to do, `cpu` while it runs, `stopped` while there is no
    /// such process, and `unknown` if the role may not see. Otherwise it is PostgreSQL's wait event
    /// with its type, such as `Lock:relation`.
    pub wait: String,
    pub seconds: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Display, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum ProcessKind {
    Apply,
    ParallelApply,
    TableSync,
    Walsender,
}
serde_as_keyword!(ProcessKind);
