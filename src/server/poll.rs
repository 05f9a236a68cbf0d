//! The two queries that the monitor repeats. Neither needs a privilege.

use std::io;
use std::time::{Duration, Instant};

use crate::connect::{Connection, Row};
use crate::measure::ServerClock;
use crate::model::{Decoding, SlotRow, WalReserve};
use crate::{Error, Lsn, Timestamp};

/// A connection that does not answer a poll within this time is given up.
const ANSWER_LIMIT: Duration = Duration::from_secs(10);

const POSITION: &str = "
    SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint,
        CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()
             ELSE pg_current_wal_flush_lsn() END,
        current_setting('synchronous_standby_names'),
        coalesce(current_setting('synchronized_standby_slots', true), ''), pg_is_in_recovery()";

/// The name of a WAL file begins with its timeline. A standby cannot be asked this way.
const TIMELINE: &str = "
    SELECT pg_catalog.pg_walfile_name(pg_catalog.pg_current_wal_flush_lsn())
    WHERE NOT pg_catalog.pg_is_in_recovery()";

/// Columns that not every version has are read through JSON. The name of another database is in
/// that one's encoding, which the server may be unable to convert from this one's.
const SLOTS: &str = "
    SELECT slot_name, plugin,
        CASE WHEN database IS NULL THEN ''
             WHEN database = current_database() OR database ~ '^[ -~]*$'
                 OR current_setting('server_encoding') IN ('UTF8', 'SQL_ASCII', 'LATIN1')
             THEN database::text ELSE 'with OID ' || datoid END,
        active, wal_status = 'lost', two_phase,
        restart_lsn, confirmed_flush_lsn, spill_txns, spill_bytes, stream_txns, stream_bytes,
        total_bytes, stats_reset, safe_wal_size,
        pg_size_bytes(current_setting('max_slot_wal_keep_size')),
        to_jsonb(slot) ->> 'invalidation_reason', (to_jsonb(slot) ->> 'failover')::boolean,
        temporary, age(catalog_xmin)
    FROM pg_replication_slots slot LEFT JOIN $statistics USING (slot_name)
    ORDER BY 1";

const NO_STATISTICS: &str = "(SELECT * FROM pg_stat_replication_slots WHERE false) statistics";
const STATISTICS_PAUSE_PER_RELATION: Duration = Duration::from_micros(200);
const LONGEST_STATISTICS_PAUSE: Duration = Duration::from_secs(10);

pub struct PositionPoll {
    /// When the answer came.
    pub at: Instant,
    pub clock: ServerClock,
    /// The end of the WAL that can be decoded.
    pub flush: Lsn,
    pub synchronous_standby_names: String,
    pub synchronized_standby_slots: String,
    pub is_standby: bool,
}

pub async fn poll_position(connection: &mut Connection) -> Result<PositionPoll, Error> {
    let sent = Instant::now();
    let row = connection.query_one(POSITION).await?;
    let at = Instant::now();
    let server_time = Timestamp::from_unix_micros(row.get(0)?);
    Ok(PositionPoll {
        at,
        clock: ServerClock::from_round_trip(sent, server_time, at),
        flush: row.get(1)?,
        synchronous_standby_names: row.get(2)?,
        synchronized_standby_slots: row.get(3)?,
        is_standby: row.is(4)?,
    })
}

/// Returns the timeline of a primary. Some services withhold the function that tells it.
pub async fn poll_timeline(connection: &mut Connection) -> Result<Option<u32>, Error> {
    match connection.query_column::<String>(TIMELINE).await {
        Ok(names) => Ok(names
            .first()
            .and_then(|name| u32::from_str_radix(name.get(..8)?, 16).ok())),
        Err(error) if error.is_transient() => Err(error),
        Err(_) => Ok(None),
    }
}

pub async fn poll_slots(connection: &mut Connection) -> Result<Vec<SlotRow>, Error> {
    read_slots(connection, "pg_stat_replication_slots").await
}

async fn read_slots(connection: &mut Connection, statistics: &str) -> Result<Vec<SlotRow>, Error> {
    let rows = connection
        .query(&SLOTS.replace("$statistics", statistics))
        .await?;
    rows.iter().map(read_slot).collect()
}

/// Polls the slots again and again, on one connection.
///
/// For any statistics at all, PostgreSQL 14 writes a file with those of every table and reads it
/// back (`backend_read_statsfile`). So where there are many tables, most polls go without.
#[derive(Default)]
pub struct SlotPoller {
    /// This is the last poll with statistics, and when the next is due.
    last: Option<(Vec<SlotRow>, Instant)>,
    pause: Option<Duration>,
}

impl SlotPoller {
    pub async fn poll(
        &mut self,
        connection: &mut Connection,
        needs_statistics: bool,
    ) -> Result<Vec<SlotRow>, Error> {
        if let Some((last, due)) = &self.last
            && Instant::now() < *due
            && !needs_statistics
        {
            let mut slots = read_slots(connection, NO_STATISTICS).await?;
            for slot in &mut slots {
                if let Some(known) = last.iter().find(|known| known.name == slot.name) {
                    slot.decoding = known.decoding;
                    slot.decoded_bytes = known.decoded_bytes;
                    slot.stats_reset.clone_from(&known.stats_reset);
                }
            }
            return Ok(slots);
        }
        if self.pause.is_none() && connection.major_version() == 14 {
            let relations: u32 = connection
                .query_one("SELECT count(*) FROM pg_class")
                .await?
                .get(0)?;
            self.pause =
                Some(LONGEST_STATISTICS_PAUSE.min(STATISTICS_PAUSE_PER_RELATION * relations));
        }
        let slots = poll_slots(connection).await?;
        self.last = self
            .pause
            .map(|pause| (slots.clone(), Instant::now() + pause));
        Ok(slots)
    }
}

fn read_slot(row: &Row) -> Result<SlotRow, Error> {
    let mut wal_reserve = None;
    // For a slot that has never reserved WAL, `pg_get_replication_slots` counts from LSN 0.
    if let Some(safe_bytes) = row.optional(14)?
        && row.optional::<Lsn>(6)?.is_some()
    {
        let keep_bytes = row.get::<i64>(15)?.max(0) as u64;
        wal_reserve = Some(WalReserve {
            safe_bytes,
            keep_bytes,
        });
    }
    Ok(SlotRow {
        name: row.get(0)?,
        plugin: row.optional(1)?,
        database: row.get(2)?,
        active: row.is(3)?,
        invalidated: row.is(4)?,
        two_phase: row.is(5)?,
        temporary: row.is(18)?,
        catalog_xmin_age: row.optional::<i64>(19)?.map(|age| age.max(0) as u64),
        wal_reserve,
        invalidation_reason: row.optional(16)?,
        failover: row.is(17)?,
        decoded_bytes: row.optional(12)?,
        stats_reset: row.optional(13)?,
        restart_lsn: row.optional(6)?,
        confirmed_flush_lsn: row.optional(7)?,
        // A physical slot has no statistics.
        decoding: Decoding {
            spill_transactions: row.optional(8)?.unwrap_or(0),
            spill_bytes: row.optional(9)?.unwrap_or(0),
            stream_transactions: row.optional(10)?.unwrap_or(0),
            stream_bytes: row.optional(11)?.unwrap_or(0),
        },
    })
}

/// Awaits a poll, but not from a connection that has fallen silent.
pub async fn within_answer_limit<T>(
    poll: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    match tokio::time::timeout(ANSWER_LIMIT, poll).await {
        Ok(result) => result,
        Err(elapsed) => Err(io::Error::from(elapsed).into()),
    }
}
