//! Waits for the commits that a subscriber can show before the publisher does.
//!
//! A commit is sent as soon as it is flushed. On the publisher it is visible a moment later, or
//! once a synchronous standby has confirmed it (`RecordTransactionCommit` in xact.c).

use std::collections::HashSet;
use std::time::{Duration, Instant};

use crate::Error;
use crate::connect::Connection;

/// A transaction that is still there after this long was not committing, unless it waits for a
/// standby.
const COMMIT_TIME: Duration = Duration::from_millis(200);
const STANDBY_TIME: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// This lists the transactions that may be committing, and whether each may wait for a standby.
/// Without `pg_read_all_stats` the state of another role's session is NULL.
const COMMITTING: &str = "
    SELECT concat_ws(' ', pid, backend_xid, xact_start), wait_event = 'SyncRep'
        OR state IS NULL AND current_setting('synchronous_standby_names') <> ''
    FROM pg_stat_activity WHERE datname = current_database() AND (wait_event = 'SyncRep'
        OR backend_xid IS NOT NULL AND state IS DISTINCT FROM 'idle in transaction')";

/// Returns whether all that had been sent when this was called is now visible on `publisher`.
pub async fn wait_until_visible(publisher: &mut Connection) -> Result<bool, Error> {
    let began = Instant::now();
    let first: Vec<String> = publisher.query_column(COMMITTING).await?;
    let mut awaited: HashSet<String> = first.into_iter().collect();
    while !awaited.is_empty() {
        if began.elapsed() > STANDBY_TIME {
            return Ok(false);
        }
        tokio::time::sleep(POLL_INTERVAL.max(began.elapsed() / 4)).await;
        let has_had_its_time = began.elapsed() > COMMIT_TIME;
        let mut still_committing = HashSet::new();
        for row in publisher.query(COMMITTING).await? {
            if !has_had_its_time || row.is(1)? {
                still_committing.insert(row.get::<String>(0)?);
            }
        }
        awaited.retain(|transaction| still_committing.contains(transaction));
    }
    Ok(true)
}
