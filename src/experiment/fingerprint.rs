//! A fingerprint tells whether two servers hold the same rows, without fetching the rows.

use crate::Error;
use crate::connect::Connection;
use crate::diff::Hashing;

/// The same rows have the same fingerprint, in whatever order they are read.
#[derive(Debug, PartialEq, Eq)]
pub struct Fingerprint {
    pub rows: u64,
    /// PostgreSQL sums `bigint` as `numeric`, so the sum can outgrow 64 bits.
    hash_sum: i128,
}

/// Returns the fingerprint of the rows that `rows_query`, a SELECT, gives.
///
/// Values are hashed as text. Sessions that are compared must therefore agree on the settings
/// that change how their columns are printed, such as `TimeZone`.
pub async fn fingerprint(
    connection: &mut Connection,
    rows_query: &str,
) -> Result<Fingerprint, Error> {
    let row_hash = Hashing::Portable.of("r.*");
    let sql = format!("SELECT count(*), coalesce(sum({row_hash}), 0) FROM ({rows_query}) r");
    let row = connection.query_one(&sql).await?;
    Ok(Fingerprint {
        rows: row.get(0)?,
        hash_sum: row.get(1)?,
    })
}
