//! Times a subscriber that applies the backlog.
//!
//! It began as a copy of the publisher. Each repetition applies to a new copy of its database.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::time::{sleep, timeout};

use super::names::{BACKLOG_SLOT, END_TABLE};
use crate::connect::{Connection, Settings};
use crate::experiment::fingerprint::fingerprint;
use crate::experiment::profiler::{Pids, Profiler};
use crate::experiment::throwaway_server::ThrowawayServer;
use crate::experiment::timed_part::{Timed, time_part};
use crate::experiment::wrong_rows::check_applied;
use crate::replication::StreamOptions;
use crate::server::subscription::{NewSubscription, wake_launcher};

/// The database, the subscription and the slot of a repetition all have this name.
const NAME: &str = "walsoak_applying";
const SCHEMA_ADVICE: &str = "A subscriber gets no DDL, so make every table and column in --setup";
const POLL_INTERVAL: Duration = Duration::from_millis(5);
const START_TIMEOUT: Duration = Duration::from_secs(60);

/// This gives the name of each published table, and a query for what is published of it. PostgreSQL
/// 14 has no column lists and row filters, and so lacks their columns.
const PUBLISHED_TABLES: &str = "
    SELECT name, format('SELECT %s FROM ONLY %s WHERE %s', coalesce(columns, '*'), name, coalesce(filter, 'true'))
    FROM pg_publication_tables t,
        format('%I.%I', schemaname, tablename) name,
        jsonb_extract_path_text(to_jsonb(t), 'rowfilter') filter,
        LATERAL (SELECT string_agg(quote_ident(c), ',') AS columns
            FROM jsonb_array_elements_text(nullif(to_jsonb(t) -> 'attnames', 'null')) c) listed
    WHERE pubname LIKE 'walsoak%'";

pub struct Subscriber {
    pub server: ThrowawayServer,
}

impl Subscriber {
    pub async fn copy_of(publisher: &ThrowawayServer) -> Result<Subscriber> {
        let server = ThrowawayServer::attach(publisher.cluster.duplicate()?).await?;
        Ok(Subscriber { server })
    }

    pub async fn time_applying(
        &mut self,
        publisher: &mut ThrowawayServer,
        options: &StreamOptions,
        profiler: Option<&Profiler>,
    ) -> Result<Timed<()>> {
        self.server
            .execute(&format!("CREATE DATABASE {NAME} TEMPLATE postgres"))
            .await?;
        self.server.execute("CHECKPOINT").await?;
        let settings =
            Settings::exactly(&format!("{} dbname={NAME}", self.server.socket_conninfo()))?;
        let mut session = Connection::open(&settings, &[]).await?;
        if let Err(error) = subscribe(publisher, &mut session, options).await {
            bail!("cannot subscribe: {error}. {SCHEMA_ADVICE}");
        }

        // A new apply worker looks its origin up before it connects, and waits here until it is timed.
        let mut gate = self.server.connect().await?;
        gate.query("BEGIN; LOCK pg_catalog.pg_replication_origin")
            .await?;
        let started = timeout(START_TIMEOUT, self.start_worker(&mut session)).await;
        let worker = started
            .context("the apply worker did not start: see max_logical_replication_workers")??;
        let pids = Pids {
            walsender: None,
            apply_worker: Some(worker),
        };
        let work = async {
            gate.query("COMMIT").await?;
            self.wait_for_end(&mut session, worker, publisher).await
        };
        let timed = time_part(&[&self.server.cluster], profiler, pids, work).await?;

        gate.close();
        compare_tables(&mut publisher.admin, &mut session).await?;
        session.query(&format!("DROP SUBSCRIPTION {NAME}")).await?;
        session.close();
        self.server
            .execute(&format!("DROP DATABASE {NAME} (FORCE)"))
            .await?;
        Ok(timed)
    }

    async fn start_worker(&mut self, session: &mut Connection) -> Result<u32> {
        loop {
            wake_launcher(session, NAME).await?;
            sleep(4 * POLL_INTERVAL).await;
            if let Some(pid) = self.server.apply_worker(NAME).await? {
                return Ok(pid);
            }
        }
    }

    async fn wait_for_end(
        &self,
        session: &mut Connection,
        worker: u32,
        publisher: &ThrowawayServer,
    ) -> Result<()> {
        let prepare = format!(
            "PREPARE progress AS SELECT EXISTS (TABLE {END_TABLE}), \
             EXISTS (SELECT FROM pg_stat_get_subscription(NULL) WHERE pid = {worker})"
        );
        session.query(&prepare).await?;
        loop {
            sleep(POLL_INTERVAL).await;
            for row in session.execute("progress").await? {
                if row.is(0)? {
                    return Ok(());
                }
                if !row.is(1)? {
                    bail!(
                        "the subscription stopped. The subscriber's log has: {}. The publisher's has: {}. {SCHEMA_ADVICE}",
                        self.server.last_error(),
                        publisher.last_error()
                    );
                }
            }
        }
    }
}

/// Makes a subscription that is disabled, on a copy of the backlog's slot.
async fn subscribe(
    publisher: &mut ThrowawayServer,
    session: &mut Connection,
    options: &StreamOptions,
) -> Result<()> {
    let copy_slot = format!("SELECT pg_copy_logical_replication_slot('{BACKLOG_SLOT}', '{NAME}')");
    publisher.execute(&copy_slot).await?;
    let subscription = NewSubscription {
        name: NAME,
        conninfo: &publisher.socket_conninfo(),
        publications: &options
            .publications
            .iter()
            .map(String::as_str)
            .collect::<Vec<_>>(),
        slot: NAME,
        options: &format!(
            "enabled = false, create_slot = false, copy_data = false, streaming = {}, binary = {}",
            options.streaming, options.binary
        ),
    };
    session.query(&subscription.create_sql()).await?;
    Ok(())
}

async fn compare_tables(publisher: &mut Connection, subscriber: &mut Connection) -> Result<()> {
    for table in publisher.query(PUBLISHED_TABLES).await? {
        let name: String = table.get(0)?;
        let query: String = table.get(1)?;
        let (published, applied) = tokio::try_join!(
            fingerprint(publisher, &query),
            fingerprint(subscriber, &query)
        )
        .with_context(|| format!("cannot compare {name}. {SCHEMA_ADVICE}"))?;
        check_applied(&applied, &published, published.rows).context(format!("in {name}"))?;
    }
    Ok(())
}
