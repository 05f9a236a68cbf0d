//! Counts a server's writing transactions without reading its WAL.

use super::handle::Endpoint;
use super::poll::within_answer_limit;
use crate::Error;
use crate::connect::Connection;

/// Returns the ID after that of the newest transaction that has ended. Every transaction and
/// subtransaction that writes takes one, in any database. Unlike `xact_commit`, this leaves out
/// those that only read, such as our polls, and is never out of date.
pub async fn next_xid(endpoint: &Endpoint) -> Result<u64, Error> {
    let sql = "SELECT pg_catalog.pg_snapshot_xmax(pg_catalog.pg_current_snapshot())";
    let mut connection = Connection::open(&endpoint.settings, &[]).await?;
    let row = within_answer_limit(connection.query_one(sql)).await?;
    connection.close();
    row.get(0)
}
