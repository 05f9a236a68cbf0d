//! Asks what other sessions on the publisher are doing.

use std::time::Duration;

use postgres_protocol::escape::escape_literal;

use super::slot_readers::{Reading, slot_readers};
use crate::Error;
use crate::connect::Connection;

/// A slot lets go of WAL only every 15 s or so, and a much shorter transaction holds none back.
pub const HOLDS_WAL_AFTER: Duration = Duration::from_secs(10);

/// This describes a row of `pg_stat_activity` to somebody who may have to end that process.
pub const PROCESS_DESCRIPTION: &str = "
    format('process %s (user %s, application %L%s)', pid, usename, application_name,
           ', in a transaction since ' || date_trunc('second', xact_start))";

/// Describes the oldest transaction that has written and been open for `age`. Where that age is
/// unknown, or our role may not see when one began, it goes by the `catalog_xmin` of `slot`, which that transaction holds.
pub async fn oldest_open_transaction(
    connection: &mut Connection,
    slot: &str,
    age: Option<Duration>,
) -> Result<Option<String>, Error> {
    let sql = format!(
        "SELECT holder FROM (
             SELECT {PROCESS_DESCRIPTION}, backend_xid, xact_start
             FROM pg_stat_activity WHERE backend_xid IS NOT NULL
             UNION ALL SELECT format('prepared transaction %L', gid), transaction, prepared
             FROM pg_prepared_xacts) AS open (holder, xid, began)
         WHERE began < now() - {} * interval '1 millisecond'
             OR xid = (SELECT catalog_xmin FROM pg_replication_slots WHERE slot_name = {})
         ORDER BY age(xid) DESC LIMIT 1",
        age.map_or("NULL".into(), |age| age.as_millis().to_string()),
        escape_literal(slot)
    );
    match connection.query(&sql).await?.first() {
        Some(row) => row.optional(0),
        None => Ok(None),
    }
}

/// Returns whether the walsender of `slot` reads all the tables of `publications`, unless that cannot
/// be seen. Only its own role and members of `pg_read_all_stats` see which publications it reads.
pub async fn reads_publications(
    connection: &mut Connection,
    slot: &str,
    publications: &[String],
) -> Result<Option<bool>, Error> {
    let readers = slot_readers(connection).await?;
    let reader = readers.iter().find(|reader| reader.slot == slot);
    let Some(Reading::Publications(their_names)) = reader.map(|reader| &reader.reading) else {
        return Ok(None);
    };
    let their_schemas = if connection.major_version() >= 15 {
        "SELECT pnnspid FROM pg_publication_namespace WHERE pnpubid IN (SELECT oid FROM theirs)"
    } else {
        "SELECT NULL::oid WHERE false"
    };
    // A publication that is not a list of tables counts as read only by its own name.
    let sql = format!(
        "WITH theirs AS (
             SELECT oid, puballtables FROM pg_publication WHERE pubname IN ({their_names})),
         their_tables AS (SELECT prrelid FROM pg_publication_rel JOIN theirs ON theirs.oid = prpubid)
         SELECT bool_or(puballtables) OR NOT EXISTS (
             SELECT FROM pg_publication wanted
             LEFT JOIN pg_publication_rel ON prpubid = wanted.oid
             LEFT JOIN pg_class ON pg_class.oid = prrelid
             WHERE pubname IN ({names}) AND wanted.oid NOT IN (SELECT oid FROM theirs)
                 AND (prrelid IS NULL OR prrelid NOT IN (TABLE their_tables)
                     AND relnamespace NOT IN ({their_schemas})))
         FROM theirs HAVING count(*) > 0",
        their_names = literals(their_names),
        names = literals(publications),
    );
    match connection.query(&sql).await?.first() {
        Some(row) => Ok(Some(row.is(0)?)),
        None => Ok(None),
    }
}

fn literals(names: &[String]) -> String {
    let literals: Vec<String> = names.iter().map(|name| escape_literal(name)).collect();
    literals.join(", ")
}
