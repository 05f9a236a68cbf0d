//! Runs queries on the catalogs.

use serde::de::DeserializeOwned;

use crate::Error;
use crate::connect::Connection;
use crate::server::handle::Server;

/// Constants are then spelled alike on every server.
const CANONICAL_TEXT: [(&str, &str); 4] = [
    ("TimeZone", "UTC"),
    ("DateStyle", "ISO"),
    ("IntervalStyle", "postgres"),
    ("standard_conforming_strings", "on"),
];

/// Opens a session whose queries all see the catalogs as they were at one moment.
pub async fn open_snapshot(server: &Server) -> Result<Connection, Error> {
    let mut connection = server.connect(&CANONICAL_TEXT).await?;
    let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
    connection.query(begin).await?;
    Ok(connection)
}

/// Opens a session that fails rather than wait for a lock, or see only some of a table's rows.
pub async fn open_impatient(server: &Server) -> Result<Connection, Error> {
    let impatient = [("lock_timeout", "1ms"), ("row_security", "off")];
    server
        .connect(&[&CANONICAL_TEXT[..], &impatient].concat())
        .await
}

/// Returns the rows of `sql`, whose columns are named as the fields of `T`.
pub async fn records<T: DeserializeOwned>(
    connection: &mut Connection,
    sql: &str,
) -> Result<Vec<T>, Error> {
    let sql = format!("SELECT row_to_json(record) FROM ({sql}) record");
    let mut records = Vec::new();
    for row in connection.query(&sql).await? {
        match serde_json::from_str(&row.get::<String>(0)?) {
            Ok(record) => records.push(record),
            Err(error) => return Err(Error::Protocol(format!("cannot read a catalog: {error}"))),
        }
    }
    Ok(records)
}

/// Returns SQL for an array of the names of the columns `numbers` of `table`, in that order. It has
/// a NULL for each 0, which stands for an expression.
pub fn column_names(table: &str, numbers: &str) -> String {
    format!(
        "ARRAY(SELECT (SELECT attname FROM pg_attribute WHERE attrelid = {table} AND attnum = n)
            FROM unnest({numbers}) n)"
    )
}
