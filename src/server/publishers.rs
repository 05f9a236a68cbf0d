//! Finds who else publishes a run's tables. A subscriber that gets one row of a table that it
//! lacks stops for good.

use postgres_protocol::escape::escape_literal;

use super::handle::Server;
use crate::Error;
use crate::connect::Connection;
use crate::model::names::some_of;

/// This has a row if pglogical is installed, and says whether the role may read its sets.
const MAY_READ_PGLOGICAL: &str = "
    SELECT bool_and(has_schema_privilege(relnamespace, 'USAGE')
        AND has_table_privilege(pg_class.oid, 'SELECT'))
    FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE nspname = 'pglogical' AND relname IN ('replication_set', 'replication_set_table')
    HAVING count(*) = 2";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Pglogical {
    Absent,
    Readable,
    Unreadable,
}

async fn find_pglogical(connection: &mut Connection) -> Result<Pglogical, Error> {
    match connection.query(MAY_READ_PGLOGICAL).await?.first() {
        None => Ok(Pglogical::Absent),
        Some(row) if row.is(0)? => Ok(Pglogical::Readable),
        Some(_) => Ok(Pglogical::Unreadable),
    }
}

/// Returns whatever publishes a table of the run now, other than the run's own publication and
/// [`Server::their_publication`], as `publication orders` or `pglogical replication set default`. It
/// misses pglogical's sets if the role may not read them.
///
/// It reads the catalogs themselves, since `pg_publication_tables` would lock every table.
pub async fn foreign_publishers(
    connection: &mut Connection,
    server: &Server,
) -> Result<Vec<String>, Error> {
    let run = server.run_id;
    // These are the names that begin with the run's id and an underscore, as a range of the index.
    let ours = format!(
        "WITH ours AS (SELECT oid, relnamespace FROM pg_class \
         WHERE relname > '{run}_' AND relname < '{run}`' AND relkind = 'r')"
    );
    let mut publishes = "puballtables AND EXISTS (TABLE ours) \
        OR oid IN (SELECT prpubid FROM pg_publication_rel WHERE prrelid IN (SELECT oid FROM ours))"
        .to_owned();
    if connection.major_version() >= 15 {
        publishes += " OR oid IN (SELECT pnpubid FROM pg_publication_namespace \
                      WHERE pnnspid IN (SELECT relnamespace FROM ours))";
    }
    let mark = escape_literal(&run.mark());
    let mut sql = format!(
        "{ours} SELECT 'publication ' || quote_ident(pubname) FROM pg_publication \
         WHERE pubname <> '{run}' AND ({publishes}) \
         AND obj_description(oid, 'pg_publication') IS DISTINCT FROM {mark}"
    );
    if let Some(name) = &server.their_publication {
        sql += &format!(" AND pubname <> {}", escape_literal(name));
    }
    if find_pglogical(connection).await? == Pglogical::Readable {
        sql += " UNION SELECT 'pglogical replication set ' || quote_ident(set_name) \
                FROM pglogical.replication_set JOIN pglogical.replication_set_table USING (set_id) \
                WHERE set_reloid::oid IN (SELECT oid FROM ours)";
    }
    connection.query_column(&format!("{sql} ORDER BY 1")).await
}

/// Fails if somebody else publishes a table of the run, or could do so unseen.
pub(super) async fn refuse_foreign_publishers(
    connection: &mut Connection,
    server: &Server,
) -> Result<(), Error> {
    let publishers = foreign_publishers(connection, server).await?;
    if !publishers.is_empty() {
        return Err(Error::Settings(format!(
            "{} took in walsoak's tables as they were made, and one row would stop its subscribers \
             for good. Make the event trigger that does this (see pg_event_trigger) skip schemas \
             named walsoak_*, or use a separate database: CREATE DATABASE soak",
            some_of(publishers)
        )));
    }
    if find_pglogical(connection).await? == Pglogical::Unreadable
        && has_event_trigger(connection).await?
    {
        let text = "an event trigger could add walsoak's tables to a replication set of pglogical, \
                    and this role cannot look. Grant it USAGE on schema pglogical and SELECT on \
                    pglogical.replication_set and pglogical.replication_set_table, or use a \
                    separate database: CREATE DATABASE soak";
        return Err(Error::Settings(text.into()));
    }
    Ok(())
}

pub(super) async fn has_event_trigger(connection: &mut Connection) -> Result<bool, Error> {
    let sql = "SELECT EXISTS (SELECT FROM pg_event_trigger WHERE evtenabled <> 'D')";
    connection.query_one(sql).await?.is(0)
}
