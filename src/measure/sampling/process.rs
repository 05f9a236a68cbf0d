//! One walsender or worker at one moment, and the table that it is at.

use std::cmp::Reverse;
use std::sync::Arc;

use crate::Lsn;
use crate::model::{ProcessKind, Work};

/// A scan of a table with fewer rows takes about as long as the rest of an update.
const ROWS_OF_A_SLOW_SCAN: u64 = 1000;
/// Scanning this many rows in one transaction takes a tenth of a second or more.
const MANY_SCANNED_ROWS: u64 = 1_000_000;

#[derive(Debug, Clone)]
pub struct Process {
    pub kind: ProcessKind,
    /// Whether it serves the initial copy of a table.
    pub is_for_copy: bool,
    pub wait: Wait,
    /// This is a worker's `received_lsn`, or a walsender's `sent_lsn`.
    pub position: Option<Lsn>,
    /// A worker has a snapshot only while it applies a change (`begin_replication_step`).
    pub is_between_changes: bool,
    /// The subscribed tables that it has locked in its present transaction, or that it copies.
    pub tables: Vec<Arc<TableFacts>>,
    /// Those of them of which it has locked an index too.
    pub open_indexes: Vec<Arc<TableFacts>>,
    /// These two are of the lock that it waits for.
    pub awaited_table: Option<String>,
    pub blockers: Option<String>,
}

/// What the subscriber's catalogs say of a table.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TableFacts {
    pub name: String,
    /// This is its own name, or that of the partitioned table through which it gets its rows. It
    /// is absent if the subscription does not write to it.
    pub subscribed_as: Option<String>,
    pub has_usable_index: bool,
    /// This is an estimate, and is absent if there is none.
    pub rows: Option<u64>,
    /// The names of the triggers that fire for replicated rows.
    pub triggers: Option<String>,
}

impl TableFacts {
    pub fn published_name(&self) -> &str {
        self.subscribed_as.as_ref().unwrap_or(&self.name)
    }
}

/// This sorts PostgreSQL's [wait events] by what they mean for lag.
///
/// [wait events]: https://www.postgresql.org/docs/current/monitoring-stats.html#WAIT-EVENT-TABLE
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Wait {
    /// The role may not see it.
    Hidden,
    Idle,
    Cpu,
    /// Each of these holds the event with its type, such as `Lock:relation`.
    Lock(String),
    Storage(String),
    /// A worker waits for another worker of its subscription.
    OtherWorker(String),
    /// A walsender cannot write.
    FullSocket(String),
    Standby(String),
    Other(String),
}

impl Wait {
    /// Takes `wait_event_type` and `wait_event`. PostgreSQL 17 changed the letter case of some.
    pub fn of(event: Option<(&str, &str)>) -> Wait {
        let Some((class, name)) = event else {
            return Wait::Cpu;
        };
        let label = format!("{class}:{name}");
        match (class, name.to_ascii_lowercase().as_str()) {
            // A logical walsender is in its main loop's wait only with unsent data (`WalSndLoop`).
            (_, "walsenderwritedata" | "walsendermain" | "clientwrite") => Wait::FullSocket(label),
            (_, "waitforstandbyconfirmation") => Wait::Standby(label),
            ("Activity" | "Client", _) | (_, "logicalsyncdata") => Wait::Idle,
            ("IO", _) | (_, "syncrep" | "walwrite" | "walbufmapping" | "bufferio") => {
                Wait::Storage(label)
            }
            ("IPC", _) | (_, "applytransaction") => Wait::OtherWorker(label),
            ("Lock", _) => Wait::Lock(label),
            _ => Wait::Other(label),
        }
    }

    /// Returns the wait event, if it is in one that says more than that it is idle.
    pub fn event(&self) -> Option<&str> {
        match self {
            Wait::Hidden | Wait::Idle | Wait::Cpu => None,
            Wait::Lock(event)
            | Wait::Storage(event)
            | Wait::OtherWorker(event)
            | Wait::FullSocket(event)
            | Wait::Standby(event)
            | Wait::Other(event) => Some(event),
        }
    }

    pub fn label(&self) -> &str {
        match self {
            Wait::Idle => "idle",
            Wait::Cpu => "cpu",
            _ => self.event().unwrap_or("unknown"),
        }
    }
}

impl Process {
    pub fn new(kind: ProcessKind, wait: Wait) -> Process {
        Process {
            kind,
            is_for_copy: kind == ProcessKind::TableSync,
            wait,
            position: None,
            is_between_changes: false,
            tables: Vec::new(),
            open_indexes: Vec::new(),
            awaited_table: None,
            blockers: None,
        }
    }

    /// A worker whose wait is hidden shows by its locks that it is within a transaction.
    pub(super) fn is_at_work(&self) -> bool {
        match self.wait {
            Wait::Idle | Wait::OtherWorker(_) => false,
            Wait::Hidden => !self.tables.is_empty(),
            _ => true,
        }
    }

    /// Whether `work` can account for all the tables that it has locked or waits for.
    pub(super) fn is_within(&self, work: &Work) -> bool {
        let names = self.tables.iter().map(|table| table.published_name());
        let mut names = names.chain(self.awaited_table.as_deref());
        work.has_more_tables || names.all(|name| work.changes_of(name).is_some())
    }

    /// Whether it may be scanning `table` for the row that an update or a delete names.
    pub(super) fn scans(&self, table: &TableFacts, work: Option<&Work>) -> bool {
        let is_small = table.rows.is_some_and(|rows| rows < ROWS_OF_A_SLOW_SCAN);
        let is_reading = self.wait.event().is_none_or(|event| {
            event.contains("Read") || event.contains("Io") || event.starts_with("LWLock")
        });
        if table.has_usable_index || is_small || !is_reading {
            return false;
        }
        match lookups(work, table) {
            Some(lookups) => lookups > 0,
            // Without knowing its changes, a trigger goes first.
            None => table.triggers.is_none(),
        }
    }

    /// A worker lets go of a table's indexes after each insert (`ExecCloseIndices`), but keeps the one
    /// by which it has found a row.
    pub(super) fn is_inserting_into(&self, table: &TableFacts, work: Option<&Work>) -> bool {
        lookups(work, table) == Some(0) && self.open_indexes.iter().any(|open| **open == *table)
    }

    /// Returns the table that most likely takes its time. A worker keeps the lock on each table until
    /// it commits, so its locks alone do not say which is the present one.
    pub(super) fn present_table(&self, work: Option<&Work>) -> Option<&TableFacts> {
        if self.is_between_changes {
            return None;
        }
        let place_in_work = |table: &TableFacts| {
            let mut names = work?.tables.iter();
            names.position(|(name, _)| **name == *table.published_name())
        };
        let mut latest_first: Vec<&TableFacts> = self.tables.iter().map(|table| &**table).collect();
        latest_first.sort_by_key(|table| Reverse(place_in_work(table)));

        let scans_much = |table: &TableFacts| {
            let scanned_rows = lookups(work, table)
                .unwrap_or(0)
                .saturating_mul(table.rows.unwrap_or(ROWS_OF_A_SLOW_SCAN));
            self.scans(table, work) && scanned_rows >= MANY_SCANNED_ROWS
        };
        let is_suspect = |table: &TableFacts| table.triggers.is_some() || self.scans(table, work);
        let is_inserting = |table: &TableFacts| self.is_inserting_into(table, work);
        let clues: [&dyn Fn(&TableFacts) -> bool; 3] = [&is_inserting, &scans_much, &is_suspect];
        for clue in clues {
            if let Some(table) = latest_first.iter().find(|table| clue(table)) {
                return Some(table);
            }
        }
        latest_first.first().copied()
    }
}

/// Returns how many rows of `table` the worker must find, if `work` is known to change that table.
fn lookups(work: Option<&Work>, table: &TableFacts) -> Option<u64> {
    let changes = work?.changes_of(table.published_name())?;
    Some(changes.updates + changes.deletes)
}
