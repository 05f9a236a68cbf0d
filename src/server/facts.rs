//! What a server is like before we touch it.

use std::collections::BTreeMap;
use std::time::Duration;

use strum::Display;

use super::objects::{Object, leftovers};
use super::poll::poll_slots;
use crate::connect::{Connection, Settings};
use crate::model::{ServerReport, SlotRow};
use crate::{Error, ServerMessage};

/// These settings bear on logical replication. Each version has some of them.
const SETTINGS: &str = "\
    wal_level effective_wal_level fsync synchronous_commit synchronous_standby_names \
    wal_writer_delay commit_delay full_page_writes wal_compression wal_sync_method max_wal_size \
    checkpoint_timeout shared_buffers logical_decoding_work_mem \
    debug_logical_replication_streaming max_replication_slots max_wal_senders wal_sender_timeout \
    max_slot_wal_keep_size max_prepared_transactions max_connections \
    superuser_reserved_connections max_locks_per_transaction hot_standby_feedback \
    default_transaction_read_only max_logical_replication_workers max_active_replication_origins \
    max_parallel_apply_workers_per_subscription wal_retrieve_retry_interval \
    max_sync_workers_per_subscription \
    synchronized_standby_slots";

const ROLE: &str = "
    WITH mine AS (SELECT rolname FROM pg_roles WHERE pg_has_role(oid, 'USAGE'))
    SELECT pg_is_in_recovery(), quote_ident(current_user),
        current_database(), quote_ident(current_database()),
        rolsuper OR rolreplication OR 'rds_replication' IN (TABLE mine),
        has_database_privilege(current_database(), 'CREATE'),
        rolsuper, rolsuper OR 'pg_create_subscription' IN (TABLE mine), rolsuper OR rolcreatedb
    FROM pg_roles WHERE rolname = current_user";

/// A CONNECTION LIMIT is for the role that logged in, and does not hold for a superuser. The
/// session that asks is closed before a run opens any other.
const USAGE: &str = "
    WITH sessions AS (
        SELECT datid, usesysid FROM pg_stat_activity
        WHERE datid IS NOT NULL AND usesysid IS NOT NULL AND pid <> pg_backend_pid()
        AND pid NOT IN (SELECT pid FROM pg_stat_replication))
    SELECT extract(epoch FROM pg_postmaster_start_time()),
        (SELECT count(*) FROM pg_stat_replication),
        (SELECT count(*) FROM sessions),
        (SELECT count(*) FROM pg_prepared_xacts),
        (SELECT count(*) FROM pg_subscription WHERE subenabled),
        (SELECT count(DISTINCT (locktype, database, relation, transactionid::text, classid, objid))
            FROM pg_locks WHERE NOT fastpath AND mode <> 'SIReadLock'),
        current_setting('superuser_reserved_connections')::int
            + coalesce(current_setting('reserved_connections', true)::int, 0),
        CASE WHEN NOT rolsuper THEN
            nullif(rolconnlimit, -1) - (SELECT count(*) FROM sessions WHERE usesysid = r.oid) END,
        CASE WHEN NOT rolsuper THEN
            nullif(datconnlimit, -1) - (SELECT count(*) FROM sessions WHERE datid = d.oid) END
    FROM pg_roles r, pg_database d WHERE rolname = session_user AND datname = current_database()";

const PUBLICATIONS: &str =
    "SELECT pubname, puballtables, pubviaroot FROM pg_publication ORDER BY 1";

const HAS_REARRANGED_PARTITION: &str = "
    SELECT EXISTS (
        SELECT FROM pg_inherits JOIN pg_partitioned_table ON partrelid = inhparent
        JOIN pg_attribute child ON child.attrelid = inhrelid AND NOT child.attisdropped
        JOIN pg_attribute parent ON parent.attrelid = inhparent AND parent.attname = child.attname
        WHERE parent.attnum <> child.attnum)";

#[derive(Debug, Clone)]
pub struct Publication {
    pub name: String,
    pub is_for_all_tables: bool,
    pub publishes_via_root: bool,
}

/// The facts are read in these parts, so that a query that fails hides only its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Display)]
pub enum Topic {
    #[strum(to_string = "set up a session")]
    Session,
    #[strum(to_string = "read the role's privileges")]
    Role,
    #[strum(to_string = "read what is in use")]
    Usage,
    #[strum(to_string = "read the settings")]
    Settings,
    #[strum(to_string = "list the slots")]
    Slots,
    #[strum(to_string = "list the publications")]
    Publications,
    #[strum(to_string = "look for leftovers")]
    Leftovers,
}

/// How much others have taken of what the server shares.
#[derive(Debug, Clone, Default)]
pub struct Usage {
    /// When the server was started, which tells physical copies apart.
    pub(super) started: String,
    pub walsenders: i64,
    pub sessions: i64,
    pub prepared_transactions: i64,
    pub subscriptions: i64,
    /// The objects in the shared lock table.
    pub locks: i64,
    pub reserved_connections: i64,
    /// These two say how many more sessions a CONNECTION LIMIT admits, where one holds for us.
    pub free_for_role: Option<i64>,
    pub free_in_database: Option<i64>,
}

#[derive(Debug, Clone, Default)]
pub struct Facts {
    pub major: u32,
    pub report: ServerReport,
    /// The numeric settings, in their base units.
    numbers: BTreeMap<String, i64>,
    pub application_name: String,
    pub database: String,
    /// These two are quoted where SQL needs it.
    pub quoted_role: String,
    pub quoted_database: String,
    pub may_replicate: bool,
    pub may_create: bool,
    pub may_subscribe: bool,
    pub may_create_database: bool,
    pub is_superuser: bool,
    pub usage: Usage,
    /// The publications of this database.
    pub publications: Vec<Publication>,
    /// Whether a partition has its columns in other places than its parent. It is only looked up
    /// where it can crash the server, which is on PostgreSQL 14.
    pub has_rearranged_partition: bool,
    pub slots: Vec<SlotRow>,
    pub leftovers: Vec<Object>,
    /// What the server refused to tell, and its reason. Those facts are left at their defaults.
    pub unreadable: Vec<(Topic, ServerMessage)>,
}

impl Facts {
    /// Returns what is known without a query.
    pub(super) fn from_greeting(connection: &Connection, settings: &Settings) -> Facts {
        let version = connection.parameter("server_version").unwrap_or_default();
        Facts {
            major: connection.major_version(),
            report: ServerReport {
                address: settings.to_string(),
                version: version.into(),
                ..ServerReport::default()
            },
            application_name: settings.application_name().into(),
            ..Facts::default()
        }
    }

    pub(super) async fn read(&mut self, connection: &mut Connection) -> Result<(), Error> {
        let result = self.read_role(connection).await;
        self.note(Topic::Role, result)?;
        let result = read_usage(connection).await;
        self.usage = self.note(Topic::Usage, result)?;
        let result = poll_slots(connection).await;
        self.slots = self.note(Topic::Slots, result)?;
        let result = leftovers(connection).await;
        self.leftovers = self.note(Topic::Leftovers, result)?;
        let result = self.read_settings(connection).await;
        self.note(Topic::Settings, result)?;
        let result = self.read_publications(connection).await;
        self.note(Topic::Publications, result)
    }

    /// Notes an error that the session has survived, and returns any other.
    pub(super) fn note<T: Default>(
        &mut self,
        topic: Topic,
        result: Result<T, Error>,
    ) -> Result<T, Error> {
        match result {
            Err(Error::Server(message)) if message.severity == "ERROR" => {
                self.unreadable.push((topic, *message));
                Ok(T::default())
            }
            result => result,
        }
    }

    /// Whether the facts on all of `topics` could be read.
    pub fn knows(&self, topics: &[Topic]) -> bool {
        let mut unreadable = self.unreadable.iter();
        !unreadable.any(|(topic, _)| topics.contains(topic))
    }

    async fn read_role(&mut self, connection: &mut Connection) -> Result<(), Error> {
        let row = connection.query_one(ROLE).await?;
        self.report.standby = row.is(0)?;
        self.quoted_role = row.get(1)?;
        self.database = row.get(2)?;
        self.quoted_database = row.get(3)?;
        self.may_replicate = row.is(4)?;
        self.may_create = row.is(5)?;
        self.is_superuser = row.is(6)?;
        self.may_subscribe = row.is(7)?;
        self.may_create_database = row.is(8)?;
        Ok(())
    }

    async fn read_settings(&mut self, connection: &mut Connection) -> Result<(), Error> {
        let sql = format!(
            "SELECT name, current_setting(name), setting FROM pg_settings \
             WHERE name = ANY (string_to_array('{SETTINGS}', ' '))"
        );
        for row in connection.query(&sql).await? {
            self.report.settings.insert(row.get(0)?, row.get(1)?);
            if let Ok(number) = row.get(2) {
                self.numbers.insert(row.get(0)?, number);
            }
        }
        Ok(())
    }

    async fn read_publications(&mut self, connection: &mut Connection) -> Result<(), Error> {
        for row in connection.query(PUBLICATIONS).await? {
            self.publications.push(Publication {
                name: row.get(0)?,
                is_for_all_tables: row.is(1)?,
                publishes_via_root: row.is(2)?,
            });
        }
        if self.major == 14
            && self
                .publications
                .iter()
                .any(|found| found.publishes_via_root)
        {
            let row = connection.query_one(HAS_REARRANGED_PARTITION).await?;
            self.has_rearranged_partition = row.is(0)?;
        }
        Ok(())
    }

    /// Returns the 5 of `17.5 (Debian 17.5-1)`, or 0 for a version such as `19beta1`.
    pub fn minor(&self) -> u32 {
        let mut numbers = self.report.version.split(|c: char| !c.is_ascii_digit());
        if !self.report.version.starts_with(&format!("{}.", self.major)) {
            return 0;
        }
        numbers.nth(1).unwrap_or_default().parse().unwrap_or(0)
    }

    /// Returns a setting as SHOW gives it, or "" if this version lacks it.
    pub fn setting(&self, name: &str) -> &str {
        self.report.settings.get(name).map_or("", String::as_str)
    }

    /// Returns a numeric setting in its base unit, or 0 if this version lacks it.
    pub fn number(&self, name: &str) -> i64 {
        self.numbers.get(name).copied().unwrap_or(0)
    }

    /// Returns a setting whose base unit is the millisecond.
    pub fn duration(&self, name: &str) -> Duration {
        Duration::from_millis(self.number(name).clamp(0, i32::MAX.into()) as u64)
    }

    pub fn slot(&self, name: &str) -> Option<&SlotRow> {
        self.slots.iter().find(|slot| slot.name == name)
    }

    pub fn publication(&self, name: &str) -> Option<&Publication> {
        self.publications
            .iter()
            .find(|publication| publication.name == name)
    }
}

async fn read_usage(connection: &mut Connection) -> Result<Usage, Error> {
    let row = connection.query_one(USAGE).await?;
    Ok(Usage {
        started: row.get(0)?,
        walsenders: row.get(1)?,
        sessions: row.get(2)?,
        prepared_transactions: row.get(3)?,
        subscriptions: row.get(4)?,
        locks: row.get(5)?,
        reserved_connections: row.get(6)?,
        free_for_role: row.optional(7)?,
        free_in_database: row.optional(8)?,
    })
}
