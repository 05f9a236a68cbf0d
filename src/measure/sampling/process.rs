//! One walsender or worker at one moment, and the table that it is at.

use std::sync::Arc;

use crate::Lsn;
use crate::model::{ProcessKind, Work};

/// A scan of a table with fewer rows takes about as long as the rest of an update.
const ROWS_OF_A_SLOW_SCAN: u64 = 1000;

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

    /// Returns a table that it must scan for each update and delete, if it is at one.
    pub(super) fn scanned_table(&self, work: Option<&Work>) -> Option<&TableFacts> {
        if self.is_between_changes {
            return None;
        }
        for table in &self.tables {
            let is_small = table.rows.is_some_and(|rows| rows < ROWS_OF_A_SLOW_SCAN);
            // Without knowing its changes, anything else that could take the time goes first.
            let is_known =
                work.is_some_and(|work| work.changes_of(table.published_name()).is_some());
            let is_reading = self.wait.event().is_none_or(|event| event.contains("Read"));
            let looks_rows_up = if is_known {
                !only_inserts(work, table)
            } else {
                is_reading && table.triggers.is_none()
            };
            if !table.has_usable_index && !is_small && looks_rows_up {
                return Some(table);
            }
        }
        None
    }

    /// Returns the table that most likely takes its time.
    ///
    /// A worker keeps the lock on each table until it commits, so its locks do not say which is
    /// the present one. It does let go of the indexes after each insert (`ExecCloseIndices`).
    pub(super) fn present_table(&self, work: Option<&Work>) -> Option<&TableFacts> {
        if self.is_between_changes {
            return None;
        }
        if let Some(table) = self.scanned_table(work) {
            return Some(table);
        }
        let place_in_work = |table: &&Arc<TableFacts>| {
            let mut names = work?.tables.iter();
            names.position(|(name, _)| **name == *table.published_name())
        };
        let mut tables: Vec<&Arc<TableFacts>> = self.tables.iter().collect();
        tables.sort_by_key(place_in_work);
        for table in tables.iter().rev() {
            let is_inserting = self.open_indexes.contains(table) && only_inserts(work, table);
            if is_inserting || table.triggers.is_some() {
                return Some(table);
            }
        }
        Some(tables.last()?)
    }
}

/// Whether `work` is known to look up no row of `table`.
fn only_inserts(work: Option<&Work>, table: &TableFacts) -> bool {
    let changes = work.and_then(|work| work.changes_of(table.published_name()));
    changes.is_some_and(|changes| changes.updates + changes.deletes == 0)
}
