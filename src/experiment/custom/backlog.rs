//! A publisher whose slot holds the user's workload, and the subscriber that can apply it.
//!
//! The servers run only during a repetition. A server's processes all share its layout in memory,
//! which can cost a few percent. With a new one each time, that is noise and not a build's fault.

use anyhow::{Result, ensure};

use super::apply::Subscriber;
use super::names::{BACKLOG_SLOT, END_TABLE};
use super::scenario::ScenarioWriter;
use super::sql_files::run_file;
use crate::Lsn;
use crate::experiment::definition::Scale;
use crate::experiment::request::{CustomRequest, CustomWorkload};
use crate::experiment::throwaway_server::{ServerTemplate, ThrowawayServer};
use crate::experiment::wrong_rows::check_row_count;

const PUBLICATION: &str = "walsoak";

pub struct Backlog {
    pub publisher: ThrowawayServer,
    pub subscriber: Option<Subscriber>,
    pub publications: Vec<String>,
    /// Whether a scenario prepares transactions, so that its stream is asked to be two-phase.
    pub prepares: bool,
    /// The one commit beyond this is that of the row in [`END_TABLE`].
    pub end: Lsn,
    pub wal_bytes: u64,
    /// A scenario knows these. For SQL, they are those that were decoded first.
    expected_rows: Option<u64>,
}

impl Backlog {
    /// Starts the servers, writes the workload, and stops them.
    pub async fn write(
        template: &ServerTemplate,
        request: &CustomRequest,
        scale: Scale,
    ) -> Result<Backlog> {
        let mut backlog = Backlog {
            publisher: ThrowawayServer::start(template, &[]).await?,
            subscriber: None,
            publications: vec![PUBLICATION.into()],
            prepares: false,
            end: Lsn::ZERO,
            wal_bytes: 0,
            expected_rows: None,
        };
        let start = match &request.workload {
            CustomWorkload::Sql { setup, sql } => {
                if let Some(setup) = setup {
                    run_file(&backlog.publisher, setup, scale).await?;
                }
                let start = backlog.begin("ALL TABLES", request.has_subscriber).await?;
                run_file(&backlog.publisher, sql, scale).await?;
                start
            }
            CustomWorkload::Scenario { plan, .. } => {
                let writer = ScenarioWriter::make_tables(&backlog.publisher, plan).await?;
                backlog.publications.push(writer.publication());
                backlog.prepares = plan.prepares();
                let start = backlog
                    .begin(&format!("TABLE {END_TABLE}"), request.has_subscriber)
                    .await?;
                backlog.expected_rows = Some(writer.write(scale).await?);
                start
            }
        };
        backlog.end = backlog.publisher.insert_lsn().await?;
        backlog.wal_bytes = backlog.end.bytes_since(start);
        let mark_end = format!("INSERT INTO {END_TABLE} VALUES (true)");
        backlog.publisher.execute(&mark_end).await?;
        backlog.stop_servers()?;
        Ok(backlog)
    }

    /// Publishes `tables`, gives the subscriber what is there so far, and makes the slot. Returns
    /// where the backlog starts.
    async fn begin(&mut self, tables: &str, has_subscriber: bool) -> Result<Lsn> {
        let publisher = &mut self.publisher;
        ensure!(
            publisher
                .query_count("SELECT count(*) FROM pg_prepared_xacts")
                .await?
                == 0,
            "--setup leaves a transaction prepared, for which a new slot would wait: commit it there"
        );
        let publish = format!(
            "CREATE TABLE {END_TABLE} (is_reached bool); CREATE PUBLICATION {PUBLICATION} FOR {tables}"
        );
        publisher.execute(&publish).await?;
        // Whether or not a copy is made, the workload then writes the same images of pages.
        publisher.execute("CHECKPOINT").await?;
        if has_subscriber {
            self.subscriber = Some(Subscriber::copy_of(publisher).await?);
        }
        let create_slot =
            format!("SELECT pg_create_logical_replication_slot('{BACKLOG_SLOT}', 'pgoutput')");
        publisher.execute(&create_slot).await?;
        publisher.insert_lsn().await
    }

    pub async fn start_servers(&mut self) -> Result<()> {
        self.publisher.resume().await?;
        if let Some(subscriber) = &mut self.subscriber {
            subscriber.server.resume().await?;
        }
        Ok(())
    }

    pub fn stop_servers(&self) -> Result<()> {
        if let Some(subscriber) = &self.subscriber {
            subscriber.server.cluster.stop()?;
        }
        self.publisher.cluster.stop()
    }

    pub fn check_rows(&mut self, decoded_rows: u64) -> Result<()> {
        let expected_rows = *self.expected_rows.get_or_insert(decoded_rows);
        check_row_count("the decoded stream", decoded_rows, expected_rows)
    }
}
