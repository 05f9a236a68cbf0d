//! One thing that a run makes on a server, and how it is removed.

use std::fmt;
use std::time::Duration;

use postgres_protocol::escape::escape_literal;

use super::database::drop_database;
use super::exclusive::{drop_tables, run_without_queueing};
use super::sync_slots::{end_walsenders, sync_slots_of};
use crate::connect::{Connection, Settings};
use crate::model::{RehearsalSlot, RunId};
use crate::{Error, sqlstate};

/// One transaction makes or drops this many tables. It holds several locks for each.
pub(super) const TABLES_AT_ONCE: usize = 50;
/// A slot stays in use for a moment after its session has ended.
const DROP_SLOT_ATTEMPTS: usize = 100;
const DROP_SLOT_PAUSE: Duration = Duration::from_millis(20);
/// A table synchronization worker that has been started reaches the publisher within this time.
const SYNC_WORKER_START: Duration = Duration::from_secs(1);

/// Only what was found on the server under its own name is removed, so each such name has passed
/// [`RunId::owning`] or [`RehearsalSlot::has_sync_slot`], and needs no quoting.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Object {
    Subscription(RunId),
    /// This is a slot with which the subscription of that rehearsal copies a table.
    SyncSlot(RehearsalSlot, String),
    Slot(String),
    Prepared(String),
    Publication(RunId),
    Schema(RunId),
    /// A rehearsal's database goes with all that is in it, its subscription included.
    Database(RunId),
    /// Somebody has renamed or moved it, or replaced its comment. It may be theirs now, so walsoak
    /// names it and never removes it.
    Changed {
        kind: String,
        name: String,
    },
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Object::Subscription(id) => write!(f, "subscription {id}"),
            Object::Database(id) => write!(f, "database {id}"),
            Object::Slot(name) | Object::SyncSlot(_, name) => write!(f, "slot {name}"),
            Object::Prepared(gid) => write!(f, "prepared transaction {gid}"),
            Object::Publication(id) => write!(f, "publication {id}"),
            Object::Schema(id) => write!(f, "schema {id}"),
            Object::Changed { kind, name } => write!(f, "{kind} {name}"),
        }
    }
}

impl Object {
    /// This follows the name of an [`Object::Changed`].
    pub const CHANGED_ADVICE: &str = "Its name, schema or comment has changed, so it may be \
                                      somebody else's now: if it is not, drop it yourself";

    pub fn is_changed(&self) -> bool {
        matches!(self, Object::Changed { .. })
    }

    /// `settings` are those that `admin` was opened with.
    pub async fn remove(&self, admin: &mut Connection, settings: &Settings) -> Result<(), Error> {
        tracing::debug!("removing {self}");
        match self {
            Object::Subscription(id) => drop_subscription(admin, *id).await,
            Object::SyncSlot(owner, name) => drop_slot(admin, name, Some(*owner)).await,
            Object::Slot(name) => match RehearsalSlot::named(name) {
                Some(slot) => drop_rehearsal_slot(admin, slot).await,
                None => drop_slot(admin, name, None).await,
            },
            Object::Database(id) => drop_database(admin, settings, *id).await,
            Object::Prepared(gid) => roll_back_prepared(admin, gid).await,
            Object::Publication(id) => drop_publication(admin, *id).await,
            Object::Schema(id) => drop_schema(admin, *id).await,
            Object::Changed { .. } => Err(Error::Settings(format!("{self} is not as it was made"))),
        }
    }
}

/// Drops a subscription without its slot, which works while the publisher is away, and rolls back
/// what it had prepared.
async fn drop_subscription(admin: &mut Connection, id: RunId) -> Result<(), Error> {
    let sql = format!(
        "SELECT s.oid FROM pg_subscription s JOIN pg_database d ON d.oid = subdbid \
         WHERE subname = '{id}' AND datname = current_database()"
    );
    let Some(oid) = admin.query_column::<u32>(&sql).await?.pop() else {
        return Ok(());
    };
    // In older releases, DROP SUBSCRIPTION needs an exclusive lock on a catalog that a backup reads.
    // So the worker is stopped in a transaction of its own.
    run_without_queueing(admin, &format!("ALTER SUBSCRIPTION {id} DISABLE")).await?;
    let sql = format!("ALTER SUBSCRIPTION {id} SET (slot_name = NONE); DROP SUBSCRIPTION {id}");
    run_without_queueing(admin, &sql).await?;
    // `TwoPhaseTransactionGid` gives an apply worker's prepared transactions these names.
    let sql = format!("SELECT gid FROM pg_prepared_xacts WHERE gid ~ '^pg_gid_{oid}_[0-9]+$'");
    for gid in admin.query_column::<String>(&sql).await? {
        roll_back_prepared(admin, &gid).await?;
    }
    Ok(())
}

async fn roll_back_prepared(admin: &mut Connection, gid: &str) -> Result<(), Error> {
    admin.query(&format!("ROLLBACK PREPARED '{gid}'")).await?;
    Ok(())
}

/// This slot is the only record of which sync slots are ours, so it stays for as long as one does.
async fn drop_rehearsal_slot(admin: &mut Connection, slot: RehearsalSlot) -> Result<(), Error> {
    let was_connected = end_walsenders(admin, slot).await?;
    drop_sync_slots(admin, slot).await?;
    drop_slot(admin, &slot.to_string(), Some(slot)).await?;
    // A subscription that still lives may have begun another copy before it lost its slot.
    if was_connected {
        tokio::time::sleep(SYNC_WORKER_START).await;
        end_walsenders(admin, slot).await?;
    }
    drop_sync_slots(admin, slot).await
}

async fn drop_sync_slots(admin: &mut Connection, slot: RehearsalSlot) -> Result<(), Error> {
    for name in sync_slots_of(admin, slot).await? {
        drop_slot(admin, &name, Some(slot)).await?;
    }
    Ok(())
}

async fn drop_slot(
    admin: &mut Connection,
    name: &str,
    rehearsal: Option<RehearsalSlot>,
) -> Result<(), Error> {
    // The run's subscription may still be there, where we cannot reach it. Its walsender is known
    // by its application name. That of the pipeline's slot can have any. No other session is ended.
    let mut evict = format!(
        "SELECT pg_terminate_backend(pid) \
         FROM pg_replication_slots JOIN pg_stat_replication ON pid = active_pid \
         WHERE slot_name = '{name}'"
    );
    if RunId::of_pipeline_slot(name).is_none() {
        evict += " AND slot_name = application_name || '_0'";
    }
    let drop = format!("SELECT pg_drop_replication_slot('{name}')");
    let mut attempt = 1;
    loop {
        admin.query(&evict).await?;
        if let Some(slot) = rehearsal {
            end_walsenders(admin, slot).await?;
        }
        let Err(error) = admin.query(&drop).await else {
            return Ok(());
        };
        match error.sqlstate() {
            Some(sqlstate::UNDEFINED_OBJECT) => return Ok(()),
            Some(sqlstate::OBJECT_IN_USE) if attempt < DROP_SLOT_ATTEMPTS => attempt += 1,
            _ => return Err(error),
        }
        tokio::time::sleep(DROP_SLOT_PAUSE).await;
    }
}

async fn drop_publication(admin: &mut Connection, id: RunId) -> Result<(), Error> {
    run_without_queueing(admin, &format!("DROP PUBLICATION IF EXISTS {id}")).await
}

/// This never cascades: if somebody has built on our tables, their objects stay and so do ours.
async fn drop_schema(admin: &mut Connection, id: RunId) -> Result<(), Error> {
    let sql = format!(
        "SELECT oid::regclass FROM pg_class WHERE relnamespace = to_regnamespace('{id}') \
         AND relkind = 'r' AND obj_description(oid, 'pg_class') = {}",
        escape_literal(&id.mark())
    );
    let tables: Vec<String> = admin.query_column(&sql).await?;
    for batch in tables.chunks(TABLES_AT_ONCE) {
        drop_tables(admin, batch).await?;
    }
    run_without_queueing(admin, &format!("DROP SCHEMA IF EXISTS {id}")).await
}
