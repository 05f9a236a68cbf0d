//! What the writers of one load share.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::statement::truncated_tables;
use super::survey::Survey;
use super::write_error::WriteError;
use crate::actor::{Journal, LoadControl};
use crate::measure::WriteTally;
use crate::model::units::Span;
use crate::plan::Load;
use crate::server::Server;
use crate::workload::{Stamp, Step, Workload};

/// The user hears of it once a transaction has been kept from its tables for this long.
const NOTABLE_WAIT: Duration = Duration::from_secs(1);

pub struct WriterPool {
    pub load: Load,
    pub workload: Arc<Workload>,
    pub publisher: Arc<Server>,
    pub journal: Journal,
    pub control: Arc<LoadControl>,
    pub tally: Mutex<WriteTally>,
    pub tables: Tables,
    pub survey: Survey,
    /// This is the oldest timeline on which a writer has ended.
    pub ended_on_timeline: Mutex<Option<u32>>,
    pub has_warned_of_tables_in_use: AtomicBool,
    pub warmup: Duration,
    pub max_outage: Span,
    /// How many transactions the load sends in all, if that is what ends the run.
    pub quota: Option<u64>,
}

impl WriterPool {
    /// Whether the tables are full, and the transaction with `stamp` is one that can empty them.
    pub fn should_trim(&self, stamp: Stamp) -> bool {
        if self.tables.bytes() <= self.workload.shape.max_table_bytes.0 {
            return false;
        }
        let trimming = Stamp {
            trims: true,
            ..stamp
        };
        !self.workload.script(trimming).aborts
    }

    /// Returns the names of the tables that the transaction with `stamp` truncates or alters.
    pub fn tables_needed_alone(&self, stamp: Stamp) -> Vec<String> {
        let script = self.workload.script(stamp);
        if script.truncates {
            return truncated_tables(&self.workload);
        }
        if script.needs_tables_alone() {
            for step in script {
                if let Step::Ddl(table, _) = step {
                    return vec![self.workload.qualified_name(table)];
                }
            }
        }
        Vec::new()
    }

    /// Takes note that another session has kept a transaction from its tables for `waited`. It
    /// fails once that is too long.
    pub fn report_tables_in_use(&self, waited: Duration) -> Result<(), WriteError> {
        if waited > self.max_outage.0 {
            return Err(WriteError::TablesInUse(self.max_outage));
        }
        self.tally.lock().waited_for_tables |= waited > NOTABLE_WAIT;
        if waited > NOTABLE_WAIT && !self.has_warned_of_tables_in_use.swap(true, Relaxed) {
            self.journal.warn(format!(
                "load {} waits to empty or alter its tables, which another session is using, as a \
                 backup does. walsoak never queues for an exclusive lock",
                self.load.name
            ));
        }
        Ok(())
    }
}

/// The state of a load's tables.
#[derive(Default)]
pub struct Tables {
    /// How often they have been emptied. A transaction that truncates or alters them holds the
    /// lock alone, because two such would deadlock in the server.
    times_emptied: RwLock<u64>,
    /// What has been written since they were last emptied, as if vacuum never ran.
    bytes: AtomicU64,
}

/// A writer's right to use the tables. It holds it until the outcome of its transaction is
/// settled, so that no truncate removes the evidence.
pub enum TableAccess<'t> {
    Shared(RwLockReadGuard<'t, u64>),
    Exclusive(RwLockWriteGuard<'t, u64>),
}

impl Tables {
    pub async fn access(&self, is_exclusive: bool) -> TableAccess<'_> {
        if is_exclusive {
            TableAccess::Exclusive(self.times_emptied.write().await)
        } else {
            TableAccess::Shared(self.times_emptied.read().await)
        }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    pub fn add_bytes(&self, bytes: u64) {
        self.bytes.fetch_add(bytes, Relaxed);
    }

    pub fn mark_emptied(&self, access: &mut TableAccess<'_>) {
        debug_assert!(access.is_exclusive());
        if let TableAccess::Exclusive(times_emptied) = access {
            **times_emptied += 1;
            self.bytes.store(0, Relaxed);
        }
    }
}

impl TableAccess<'_> {
    pub fn is_exclusive(&self) -> bool {
        matches!(self, TableAccess::Exclusive(_))
    }

    pub fn times_emptied(&self) -> u64 {
        match self {
            TableAccess::Shared(count) => **count,
            TableAccess::Exclusive(count) => **count,
        }
    }
}
