//! Makes a run's schema, tables and publication, and finds where its writes end.
//!
//! Each object gets its mark in the transaction that makes it, so none is ever without one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use postgres_protocol::escape::escape_literal;

use super::alterations::TableDefinition;
use super::handle::Server;
use super::object::{Object, TABLES_AT_ONCE};
use super::poll::poll_position;
use super::publishers::{has_event_trigger, refuse_foreign_publishers};
use super::their_publication::add_tables;
use crate::connect::Connection;
use crate::model::RunId;
use crate::workload::Workload;
use crate::{Error, Lsn};

/// An [asynchronous commit] is flushed within this many times `wal_writer_delay`.
///
/// [asynchronous commit]: https://www.postgresql.org/docs/current/wal-async-commit.html
const WAL_WRITER_ROUNDS: u32 = 3;

/// Makes the run's publication and its tables, and adds those to [`Server::their_publication`]. Call
/// it before making a slot: decoding reads the catalogs as they were, so a publication does not exist
/// for a slot that is older.
pub async fn create_publication(
    publisher: &Server,
    workloads: &[Arc<Workload>],
) -> Result<(), Error> {
    let id = publisher.run_id;
    let mut admin = publisher.admin().await?;
    publisher.objects.add(Object::Publication(id));
    let mark = escape_literal(&id.mark());
    admin
        .query(&format!(
            "CREATE PUBLICATION {id}; COMMENT ON PUBLICATION {id} IS {mark}"
        ))
        .await?;
    let mut tables = Vec::new();
    let mut definitions = Vec::new();
    for workload in workloads {
        for table in workload.tables() {
            tables.push(workload.create_table_sql(table) + &workload.publish_table_sql(table));
            definitions.push(TableDefinition::expected(workload, table));
        }
    }
    create_empty_schema(publisher, &mut admin).await?;
    let batches = tables.chunks(TABLES_AT_ONCE);
    for (batch, definitions) in batches.zip(definitions.chunks(TABLES_AT_ONCE)) {
        create_tables(&mut admin, publisher, batch, definitions).await?;
    }
    if let Some(name) = &publisher.their_publication {
        add_tables(&mut admin, id, name).await?;
        // An event trigger may have passed them on.
        refuse_foreign_publishers(&mut admin, publisher).await?;
    }
    admin.close();
    Ok(())
}

/// Makes the run's schema on a subscriber, and runs the SQL of each of its tables. An event trigger
/// may alter them there, since a subscriber's own columns and triggers are part of applying.
pub(super) async fn create_schema(
    server: &Server,
    admin: &mut Connection,
    tables: &[String],
) -> Result<(), Error> {
    create_empty_schema(server, admin).await?;
    for batch in tables.chunks(TABLES_AT_ONCE) {
        create_tables(admin, server, batch, &[]).await?;
    }
    Ok(())
}

async fn create_empty_schema(server: &Server, admin: &mut Connection) -> Result<(), Error> {
    let id = server.run_id;
    server.objects.add(Object::Schema(id));
    let mark = escape_literal(&id.mark());
    admin
        .query(&format!(
            "CREATE SCHEMA {id}; COMMENT ON SCHEMA {id} IS {mark}"
        ))
        .await?;
    Ok(())
}

/// Runs the SQL of some tables, and commits it only if nobody else publishes them and they match
/// `definitions`. After an error the caller drops the connection, which rolls them back.
async fn create_tables(
    admin: &mut Connection,
    server: &Server,
    tables: &[String],
    definitions: &[TableDefinition],
) -> Result<(), Error> {
    let begin = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '30s'";
    admin
        .query(&format!("{begin}; {}", tables.concat()))
        .await?;
    refuse_foreign_publishers(admin, server).await?;
    // This takes a round trip for each table, and without an event trigger nothing can differ.
    if has_event_trigger(admin).await? {
        for definition in definitions {
            definition.check(admin).await?;
        }
    }
    admin.query("COMMIT").await?;
    Ok(())
}

/// Returns SQL that flushes all WAL so far, by a commit that writes something and publishes nothing.
pub fn flush_sql(id: RunId) -> String {
    let mark = escape_literal(&id.mark());
    format!("SET LOCAL synchronous_commit = local; COMMENT ON SCHEMA {id} IS {mark}")
}

/// Returns a flushed position beyond every commit so far. Only a run that has a schema of its own
/// can force the flush. Any other waits for it.
pub async fn end_of_writes(publisher: &Server, has_schema: bool) -> Result<Lsn, Error> {
    let mut admin = publisher.admin().await?;
    let sql =
        "SELECT CASE WHEN pg_is_in_recovery() THEN '0/0' ELSE pg_current_wal_insert_lsn() END";
    let inserted: Lsn = admin.query_one(sql).await?.get(0)?;
    let end = if has_schema {
        admin.query(&flush_sql(publisher.run_id)).await?;
        inserted
    } else {
        let patience = WAL_WRITER_ROUNDS * publisher.facts.duration("wal_writer_delay");
        wait_for_flush(&mut admin, inserted, patience).await?
    };
    admin.close();
    Ok(end)
}

/// What is still unflushed after `patience` belongs to open transactions.
async fn wait_for_flush(
    admin: &mut Connection,
    inserted: Lsn,
    patience: Duration,
) -> Result<Lsn, Error> {
    let deadline = Instant::now() + patience;
    loop {
        let poll = poll_position(admin).await?;
        if poll.flush >= inserted || poll.at > deadline {
            return Ok(poll.flush);
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
