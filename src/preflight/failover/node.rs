//! Reads what a failover depends on, from a primary, a standby or a subscriber.

use std::collections::BTreeMap;

use super::FIRST_VERSION;
use crate::connect::Connection;
use crate::server::{Server, SubscriptionRow};
use crate::{Error, Lsn};

const SETTINGS: &str = "
    SELECT name, setting FROM pg_settings WHERE name IN (
        'synchronized_standby_slots', 'hot_standby_feedback', 'sync_replication_slots',
        'primary_slot_name', 'wal_level', 'effective_wal_level', 'max_replication_slots')";

/// A physical walsender has no database. Any role sees that, and whether there is a WAL receiver.
const PROCESSES: &str = "
    SELECT pg_is_in_recovery(), quote_ident(current_user),
        EXISTS (SELECT FROM pg_stat_replication JOIN pg_stat_activity USING (pid)
            WHERE datid IS NULL),
        EXISTS (SELECT FROM pg_stat_wal_receiver WHERE coalesce(status, 'streaming') = 'streaming'),
        pg_has_role('pg_read_all_stats', 'USAGE'),
        EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'slotsync worker')";

/// The server takes `primary_conninfo` apart, so that a password in it never leaves the server.
/// A role that may not read the setting gets no row.
const HAS_DBNAME: &str = r"
    SELECT CASE WHEN setting ~ '^postgres(ql)?://'
        THEN setting ~ '^[a-z]+://[^/?]*/[^?]|[?&]dbname=[^&]'
        ELSE EXISTS (
            SELECT FROM regexp_matches(
                setting, $$(\w+)\s*=\s*('(?:\\.|[^'\\])*'|(?:\\.|[^\s\\])*)$$, 'g') AS pairs (pair)
            WHERE pair[1] = 'dbname' AND pair[2] NOT IN ('', $$''$$))
        END
    FROM pg_settings WHERE name = 'primary_conninfo'";

#[derive(Debug, Clone, Default)]
pub struct Slot {
    pub name: String,
    pub is_logical: bool,
    pub active: bool,
    pub temporary: bool,
    pub failover: bool,
    pub synced: bool,
    /// Why the slot is invalidated, if it is. This is not read before PostgreSQL 17.
    pub invalidation_reason: Option<String>,
    pub confirmed: Lsn,
}

impl Slot {
    /// Whether a standby tries to copy this slot of its primary.
    pub fn is_to_be_synced(&self) -> bool {
        self.failover && !self.temporary
    }
}

/// One server of a cluster.
#[derive(Debug, Clone, Default)]
pub struct Node {
    pub address: String,
    pub major: u32,
    pub quoted_role: String,
    pub in_recovery: bool,
    pub has_physical_walsender: bool,
    pub is_receiving_wal: bool,
    /// These three are unknown where the role may not see them.
    pub system_id: Option<u64>,
    pub has_sync_worker: Option<bool>,
    pub conninfo_has_dbname: Option<bool>,
    pub settings: BTreeMap<String, String>,
    pub slots: Vec<Slot>,
}

impl Node {
    pub async fn read(server: &Server) -> Result<Node, Error> {
        let mut connection = server.connect(&[]).await?;
        let row = connection.query_one(PROCESSES).await?;
        let mut node = Node {
            address: server.facts.report.address.clone(),
            major: server.facts.major,
            system_id: server.system_id(),
            in_recovery: row.is(0)?,
            quoted_role: row.get(1)?,
            has_physical_walsender: row.is(2)?,
            is_receiving_wal: row.is(3)?,
            slots: read_slots(&mut connection).await?,
            ..Node::default()
        };
        if row.is(4)? {
            node.has_sync_worker = Some(row.is(5)?);
        }
        for row in connection.query(SETTINGS).await? {
            node.settings.insert(row.get(0)?, row.get(1)?);
        }
        if node.in_recovery
            && let Some(row) = connection.query(HAS_DBNAME).await?.first()
        {
            node.conninfo_has_dbname = Some(row.is(0)?);
        }
        connection.close();
        Ok(node)
    }

    /// Returns "" for a setting that this version lacks.
    pub fn setting(&self, name: &str) -> &str {
        self.settings.get(name).map_or("", String::as_str)
    }

    pub fn slot(&self, name: &str) -> Option<&Slot> {
        self.slots.iter().find(|slot| slot.name == name)
    }
}

async fn read_slots(connection: &mut Connection) -> Result<Vec<Slot>, Error> {
    let since_17 = if connection.major_version() >= FIRST_VERSION {
        "failover, synced, invalidation_reason"
    } else {
        "false, false, NULL"
    };
    let sql = format!(
        "SELECT slot_name, slot_type = 'logical', active, temporary, {since_17}, \
         confirmed_flush_lsn FROM pg_replication_slots ORDER BY 1"
    );
    let mut slots = Vec::new();
    for row in connection.query(&sql).await? {
        slots.push(Slot {
            name: row.get(0)?,
            is_logical: row.is(1)?,
            active: row.is(2)?,
            temporary: row.is(3)?,
            failover: row.is(4)?,
            synced: row.is(5)?,
            invalidation_reason: row.optional(6)?,
            confirmed: row.optional(7)?.unwrap_or_default(),
        });
    }
    Ok(slots)
}

#[derive(Debug, Clone)]
pub struct Subscription {
    pub quoted_name: String,
    pub slot: Option<String>,
    /// This is `subfailover`, which a subscriber before PostgreSQL 17 does not have.
    pub failover: Option<bool>,
}

impl Subscription {
    pub async fn read(subscriber: &Server, row: &SubscriptionRow) -> Result<Subscription, Error> {
        let mut failover = None;
        if subscriber.facts.major >= FIRST_VERSION {
            let oid = row.oid;
            let sql = format!("SELECT subfailover FROM pg_subscription WHERE oid = {oid}");
            let mut connection = subscriber.connect(&[]).await?;
            failover = Some(connection.query_one(&sql).await?.is(0)?);
            connection.close();
        }
        Ok(Subscription {
            quoted_name: row.quoted_name.clone(),
            slot: row.slot.clone(),
            failover,
        })
    }
}
