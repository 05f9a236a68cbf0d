//! Samples the walsenders that serve a subject.

use std::sync::Arc;
use std::time::{Duration, Instant};

use postgres_protocol::escape::escape_literal;

use super::blockers::{PREPARE_BLOCKERS, blockers_of};
use super::session::{Poll, read_wait};
use crate::Error;
use crate::connect::Connection;
use crate::measure::sampling::{Process, Wait};
use crate::model::ProcessKind;
use crate::server::{HOLDS_WAL_AFTER, oldest_open_transaction};

const OPEN_TRANSACTION_INTERVAL: Duration = Duration::from_secs(1);

/// The second parameter is how the names of the slots for the subscription's copies begin.
const PREPARE_WALSENDERS: &str = "
    PREPARE walsenders (name, text) AS
    SELECT activity.backend_type IS NOT NULL, activity.wait_event_type, activity.wait_event,
        active_pid, slot_name <> $1,
        (SELECT sent_lsn FROM pg_stat_get_wal_senders() WHERE pid = active_pid)
    FROM pg_get_replication_slots()
    JOIN pg_stat_get_activity(active_pid) activity ON activity.pid = active_pid
    WHERE active_pid IS NOT NULL AND (slot_name = $1 OR starts_with(slot_name, $2))
    ORDER BY 5;";

#[derive(Default)]
pub struct WalsenderPoll {
    /// The open transaction that was last found, and when it was looked for.
    open_transaction: Option<(Option<Arc<str>>, Instant)>,
}

impl Poll for WalsenderPoll {
    fn statements(_major: u32) -> String {
        format!("{PREPARE_WALSENDERS} {PREPARE_BLOCKERS}")
    }
}

impl WalsenderPoll {
    pub async fn take(
        &mut self,
        connection: &mut Connection,
        slot: &str,
        subscription_oid: Option<u32>,
    ) -> Result<Vec<Process>, Error> {
        let copies = match subscription_oid {
            Some(oid) => format!("'pg_{oid}_sync_'"),
            None => "NULL".into(),
        };
        let sql = format!("EXECUTE walsenders ({}, {copies})", escape_literal(slot));
        let mut walsenders = Vec::new();
        for row in connection.query(&sql).await? {
            let mut walsender = Process::new(ProcessKind::Walsender, read_wait(&row)?);
            walsender.is_for_copy = row.is(4)?;
            walsender.position = row.optional(5)?;
            let may_be_blocked = walsender.is_for_copy && walsender.wait == Wait::Hidden;
            if may_be_blocked || matches!(walsender.wait, Wait::Lock(_)) {
                walsender.blockers = blockers_of(connection, row.get(3)?).await?;
            }
            walsenders.push(walsender);
        }
        Ok(walsenders)
    }

    /// Describes the transaction that keeps `slot` from letting go of WAL, if it `holds_wal`.
    pub async fn open_transaction(
        &mut self,
        connection: &mut Connection,
        slot: &str,
        holds_wal: bool,
    ) -> Result<Option<Arc<str>>, Error> {
        if !holds_wal {
            return Ok(None);
        }
        if let Some((found, at)) = &self.open_transaction
            && at.elapsed() < OPEN_TRANSACTION_INTERVAL
        {
            return Ok(found.clone());
        }
        let found = oldest_open_transaction(connection, slot, Some(HOLDS_WAL_AFTER)).await?;
        let found = found.map(Arc::from);
        self.open_transaction = Some((found.clone(), Instant::now()));
        Ok(found)
    }
}
