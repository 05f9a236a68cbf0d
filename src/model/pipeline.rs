//! A change data capture pipeline, whose output walsoak reads as JSON Lines.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use super::keyword::serde_as_keyword;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Display, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum PipelineFormat {
    /// Debezium's JSON, with or without schemas, and flattened or not.
    #[default]
    Debezium,
    /// wal2json's formats 1 and 2.
    Wal2json,
}
serde_as_keyword!(PipelineFormat);

/// What a pipeline promises about repeats.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Display, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Guarantee {
    /// Repeats are counted.
    #[default]
    AtLeastOnce,
    /// A repeat is also the finding `duplicate`.
    ExactlyOnce,
}
serde_as_keyword!(Guarantee);

/// What a pipeline may print beside the rows of the load.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Display, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum PassedOver {
    /// A row of another table or another run, or one that our publication leaves out.
    OtherRow,
    /// The `null` that follows a delete, for Kafka's log compaction.
    Tombstone,
    Heartbeat,
    BlankLine,
    /// A line that is not an event in the pipeline's format.
    LogLine,
    /// The begin or the end of a transaction, an empty transaction, or a logical message.
    Metadata,
    /// A row that a connector read from one of our tables, and not from the WAL.
    SnapshotRow,
    Truncate,
    /// A row that walsoak wrote only to see whether the pipeline works.
    Probe,
}
serde_as_keyword!(PassedOver);

/// Identifies a transaction of the load, for a consumer that sees no transaction IDs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TransactionId {
    pub load: usize,
    pub writer: usize,
    /// This counts the writer's transactions that must arrive, from 0.
    pub nth: u64,
}

/// What has come out of a pipeline so far.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PipelineReport {
    pub format: PipelineFormat,
    pub delivery: Guarantee,
    /// Whether its events are flattened in a way that leaves deletes out, so that none is expected.
    pub omits_deletes: bool,
    pub lines: u64,
    /// The lines that ended in CRLF. They are read like any other.
    pub crlf_lines: u64,
    pub bytes: u64,
    /// The transactions of which every row has come.
    pub transactions: u64,
    /// The rows of the load, each counted the first time that it came.
    pub rows: u64,
    /// The transactions of which a row came more than once. Each counts once.
    pub repeated_transactions: u64,
    /// A row counts here each time that it comes again.
    pub repeated_rows: u64,
    /// The transactions that have yet to come, although much later ones have. Those that are left
    /// at the end of the run are `missing`.
    pub overtaken_transactions: u64,
    pub passed_over: BTreeMap<PassedOver, u64>,
}
