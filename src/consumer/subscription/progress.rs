//! How far a subscription has applied, from views that its owner can read. Our tables are never
//! touched for this, so polling neither waits for their locks nor adds to the load.

use postgres_protocol::escape::escape_literal;

use crate::connect::Connection;
use crate::{Error, Lsn};

/// Returns the position up to which every commit is visible, unless there is no apply worker.
///
/// The worker shows a message's position just before it applies that message
/// (`LogicalRepApplyLoop` in worker.c), and it applies in commit order. So all before that position
/// is visible. So is the position itself, once the worker is idle or has taken a keepalive for it.
pub async fn poll_applied(connection: &mut Connection, name: &str) -> Result<Option<Lsn>, Error> {
    let name = escape_literal(name);
    let sql = format!(
        "SELECT received_lsn, CASE WHEN latest_end_lsn >= received_lsn THEN true \
         ELSE (SELECT wait_event = 'LogicalApplyMain' FROM pg_stat_get_activity(s.pid)) END \
         FROM pg_stat_subscription s WHERE subname = {name} AND pid IS NOT NULL AND relid IS NULL \
         ORDER BY 1 DESC NULLS LAST LIMIT 1"
    );
    let Some(row) = connection.query(&sql).await?.pop() else {
        return Ok(None);
    };
    let received: Lsn = row.optional(0)?.unwrap_or_default();
    let has_applied_it = row.is(1)?;
    if has_applied_it {
        return Ok(Some(received));
    }
    Ok(Some(Lsn(received.0.saturating_sub(1))))
}

/// Returns whether the subscription is enabled, unless it has been dropped.
pub async fn poll_enabled(connection: &mut Connection, name: &str) -> Result<Option<bool>, Error> {
    let name = escape_literal(name);
    let sql = format!("SELECT subenabled FROM pg_subscription WHERE subname = {name}");
    match connection.query(&sql).await?.pop() {
        Some(row) => Ok(Some(row.is(0)?)),
        None => Ok(None),
    }
}

/// Returns how often applying has failed, which PostgreSQL counts from version 15 on.
pub async fn poll_apply_errors(
    connection: &mut Connection,
    name: &str,
) -> Result<Option<u64>, Error> {
    if connection.major_version() < 15 {
        return Ok(None);
    }
    let name = escape_literal(name);
    let sql =
        format!("SELECT apply_error_count FROM pg_stat_subscription_stats WHERE subname = {name}");
    Ok(connection.query_column(&sql).await?.pop())
}
