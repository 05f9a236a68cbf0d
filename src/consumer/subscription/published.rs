//! The thread that lists what the publisher publishes to the user's subscription.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use postgres_protocol::escape::escape_literal;

use super::state::SharedState;
use super::tables::{PublishedTables, TableSize};
use crate::Error;
use crate::actor::{ActorContext, Ready};
use crate::connect::Connection;
use crate::model::{Reason, ServerRole, SubscriptionReport};
use crate::server::{Backoff, failed_over, within_answer_limit};

/// The list is read again after this many times as long as reading it took, within these bounds.
const PAUSE_FACTOR: u32 = 200;
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// This does the work of `pg_publication_tables` and `pg_relation_size`, which lock every table.
///
/// With `publish_via_partition_root`, a partition goes by the name of its topmost ancestor that is
/// published. A row of a table that has never been analyzed is taken to have 100 bytes.
const PUBLISHED: &str = "
    WITH RECURSIVE chosen AS (SELECT * FROM pg_publication WHERE pubname IN ($names)),
    listed (oid, via_root) AS (
        SELECT prrelid, pubviaroot FROM pg_publication_rel JOIN chosen ON chosen.oid = prpubid
        UNION ALL SELECT class.oid, pubviaroot FROM chosen, pg_class class
        WHERE relkind IN ('r', 'p') AND class.oid >= 16384 AND (puballtables $or_in_schema)),
    tree (oid, root, depth) AS (
        SELECT oid, CASE WHEN via_root THEN oid END, 0 FROM listed
        UNION ALL SELECT inhrelid, root, depth + 1 FROM tree
        JOIN pg_partitioned_table ON partrelid = tree.oid JOIN pg_inherits ON inhparent = partrelid),
    members AS (SELECT DISTINCT ON (oid) oid, root FROM tree ORDER BY oid, root IS NULL, depth DESC)
    SELECT nspname || '.' || named.relname, sum(size.rows),
        sum(size.rows * CASE WHEN class.reltuples > 0 AND class.relpages > 0
                             THEN class.relpages * 8192.0::float8 / class.reltuples ELSE 100 END)
    FROM members JOIN pg_class class USING (oid)
    JOIN pg_class named ON named.oid = coalesce(root, members.oid)
    JOIN pg_namespace ON pg_namespace.oid = named.relnamespace,
    LATERAL (SELECT CASE WHEN $with_sizes AND class.relkind = 'r'
        THEN greatest(class.reltuples, pg_stat_get_live_tuples(class.oid)) ELSE 0 END) size (rows)
    WHERE class.relpersistence = 'p' AND (class.relkind = 'r' OR root IS NOT NULL)
    GROUP BY 1";

/// This changes whenever the list may have, and takes far less work.
const SIGNATURE: &str = "
    SELECT concat_ws(' ',
        (SELECT sum(hashname(relname) # hashoid(oid) # hashoid(relnamespace) # ascii(relpersistence))
         FROM pg_class WHERE relkind IN ('r', 'p')),
        (SELECT sum(xmin::text::bigint) FROM pg_inherits),
        (SELECT sum(xmin::text::bigint) FROM pg_namespace),
        (SELECT sum(xmin::text::bigint) FROM pg_publication),
        (SELECT sum(oid::bigint) FROM pg_publication_rel) $of_schemas)";
const OF_SCHEMAS: &str = ", (SELECT sum(oid::bigint) FROM pg_publication_namespace)";

/// PostgreSQL 15 added `FOR TABLES IN SCHEMA`.
const OR_IN_SCHEMA: &str =
    "OR (chosen.oid, relnamespace) IN (SELECT pnpubid, pnnspid FROM pg_publication_namespace)";

pub struct PublishedWatch {
    pub context: ActorContext,
    pub state: SharedState,
    pub report: Arc<Mutex<SubscriptionReport>>,
    /// The signature and the publications for which the list was last read.
    pub last_read: Option<(String, Vec<String>)>,
}

impl PublishedWatch {
    pub async fn run(mut self, ready: Ready) {
        let stop = self.context.control.stop_polling.clone();
        let Some(connected) = stop.run_until_cancelled(self.connect()).await else {
            return;
        };
        let Some(first) = ready.report(connected) else {
            return;
        };
        let mut first = Some(first);
        let polling = Backoff::retry(async || match first.take() {
            Some(connected) => self.poll_until_error(connected).await,
            None => {
                let connected = self.connect().await?;
                self.poll_until_error(connected).await
            }
        });
        if let Some(Err(error)) = stop.run_until_cancelled(polling).await {
            self.context.journal.problem(Reason::CannotPoll {
                server: ServerRole::Publisher,
                error: error.to_string(),
            });
        }
    }

    /// Returns a connection on which the list has been read, and when that is due again.
    async fn connect(&mut self) -> Result<(Connection, Instant), Error> {
        let mut connection = self.context.publisher.admin().await?;
        let due = self.read(&mut connection, true).await?;
        Ok((connection, due))
    }

    async fn poll_until_error(
        &mut self,
        (mut connection, mut due): (Connection, Instant),
    ) -> Result<Infallible, Error> {
        let publisher = &self.context.publisher;
        let left = publisher.when_left(publisher.timeline());
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            if left.is_cancelled() {
                return Err(failed_over());
            }
            let is_asked_for = {
                let state = self.state.lock();
                state.published_at < state.tables_wanted_at
            };
            if is_asked_for || Instant::now() >= due {
                let copy = self.report.lock().copy.clone();
                let is_copying = copy.is_some_and(|copy| copy.tables_done < copy.tables);
                due = self.read(&mut connection, is_copying).await?;
            }
        }
    }

    /// Reads the list if it may have changed, and returns when that is due again.
    async fn read(
        &mut self,
        connection: &mut Connection,
        with_sizes: bool,
    ) -> Result<Instant, Error> {
        let publications = self.report.lock().publications.clone();
        let began = Instant::now();
        let signature = within_answer_limit(read_signature(connection)).await?;
        let present = Some((signature, publications.clone()));
        let mut tables = None;
        if with_sizes || present != self.last_read {
            let read = read_published(connection, &publications, with_sizes);
            tables = Some(Arc::new(within_answer_limit(read).await?));
            self.last_read = present;
        }
        let pause = (began.elapsed() * PAUSE_FACTOR).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        let mut state = self.state.lock();
        state.published = tables.or(state.published.take());
        state.published_at = Some(began);
        Ok(began + pause)
    }
}

async fn read_signature(connection: &mut Connection) -> Result<String, Error> {
    let of_schemas = if connection.major_version() >= 15 {
        OF_SCHEMAS
    } else {
        ""
    };
    let sql = SIGNATURE.replace("$of_schemas", of_schemas);
    connection.query_one(&sql).await?.get(0)
}

async fn read_published(
    connection: &mut Connection,
    publications: &[String],
    with_sizes: bool,
) -> Result<PublishedTables, Error> {
    let names: Vec<String> = publications
        .iter()
        .map(|name| escape_literal(name))
        .collect();
    let or_in_schema = if connection.major_version() >= 15 {
        OR_IN_SCHEMA
    } else {
        ""
    };
    let sql = PUBLISHED
        .replace("$or_in_schema", or_in_schema)
        .replace("$with_sizes", &with_sizes.to_string())
        .replace("$names", &names.join(", "));
    let mut tables = PublishedTables::new();
    for row in connection.query(&sql).await? {
        let size = TableSize {
            rows: row.get(1)?,
            bytes: row.get(2)?,
        };
        tables.insert(row.get(0)?, size);
    }
    Ok(tables)
}
