//! What does it cost to pass cache invalidations on to running transactions?
//!
//! One long transaction writes to the table `first`, while another session keeps altering the
//! publication of the table `second`. Each table has a publication of its own name.

use std::time::Instant;

use anyhow::Result;

use super::definition::{Case, Experiment, Quantity, Repetition, Scale};
use super::numbered_tables::sql_for_each_table;
use super::profiler::Profiler;
use super::request::ExperimentRequest;
use super::server_pair::{ReplicationTiming, SYNCHRONOUS_SETTINGS, ServerPair};
use super::throwaway_server::ServerTemplate;
use super::wrong_rows::check_row_count;

use crate::connect::Connection;
use crate::model::units::grouped;
use crate::replication::Streaming;

const MAX_UNPUBLISHED_TABLES: u64 = 1000;
const PUBLISHED_PASSES: u64 = 100;
const PUBLISHED_PASSES_WITH_ONE_TABLE: u64 = 1000;

const END_TO_END: Quantity = Quantity::seconds("end to end");
const DECODING_ALONE: Quantity = Quantity::seconds("decoding alone");

/// This decodes the slot `alone`, and counts the [Insert messages][manual], which start with `I`.
///
/// [manual]: https://www.postgresql.org/docs/current/protocol-logicalrep-message-formats.html
const COUNT_DECODED_INSERTS: &str = "\
    SELECT count(*) FROM pg_logical_slot_get_binary_changes(\
        'alone', NULL, NULL, 'proto_version', '1', 'publication_names', 'first') \
    WHERE get_byte(data, 0) = ascii('I')";

pub struct DdlInvalidationParameters {
    unpublished_tables: u64,
    /// A pass inserts a row into `first` and into each unpublished table.
    passes: u64,
    alters_publication: bool,
}

pub struct DdlInvalidation {
    servers: ServerPair,
}

impl Experiment for DdlInvalidation {
    type Parameters = DdlInvalidationParameters;
    const DEFAULT_SHARE: f64 = 1.0;

    const SETTINGS: &[(&str, &str)] = &[("synchronous_standby_names", "2 (*)")];

    const FIXED_SETTINGS: &[&str] = SYNCHRONOUS_SETTINGS;

    fn describe(cases: &[Case<DdlInvalidationParameters>]) -> String {
        let first = grouped(cases[0].parameters.passes);
        let last = grouped(cases[cases.len() - 1].parameters.passes);
        let mut times = format!("{last} times");
        if first != last {
            times += &format!(" ({first} with no unpublished table)");
        }
        format!(
            "One transaction inserts a row into a published table and into each unpublished one, \
             {times}. After each time \
             another session commits an ALTER PUBLICATION, or in the control does not. End to end \
             lasts until two synchronous subscriptions have confirmed the commit; then one \
             session decodes the same WAL alone."
        )
    }

    fn cases(_: &ExperimentRequest, scale: Scale) -> Vec<Case<DdlInvalidationParameters>> {
        let mut cases = Vec::new();
        for unpublished_tables in [0, 10, 100, MAX_UNPUBLISHED_TABLES] {
            let published_passes = match unpublished_tables {
                0 => PUBLISHED_PASSES_WITH_ONE_TABLE,
                _ => PUBLISHED_PASSES,
            };
            for (variant, alters_publication) in [("control", false), ("alter", true)] {
                cases.push(Case {
                    name: format!("{unpublished_tables}-tables/{variant}"),
                    baseline: format!("{unpublished_tables}-tables/control"),
                    is_default: unpublished_tables == MAX_UNPUBLISHED_TABLES,
                    parameters: DdlInvalidationParameters {
                        unpublished_tables,
                        passes: scale.apply(published_passes),
                        alters_publication,
                    },
                });
            }
        }
        cases
    }

    async fn start(template: ServerTemplate) -> Result<Self> {
        let mut servers = ServerPair::start(&template, Self::SETTINGS).await?;
        let create_published = "CREATE TABLE first (round int); CREATE TABLE second (round int)";
        servers.execute_on_both(create_published).await?;

        let create_unpublished = sql_for_each_table(MAX_UNPUBLISHED_TABLES, |table| {
            format!("CREATE TABLE {table} (round int)")
        });
        let create_publications = "CREATE PUBLICATION first FOR TABLE first; \
                                   CREATE PUBLICATION second FOR TABLE second";
        let publisher = &mut servers.publisher;
        publisher.execute(&create_unpublished.join(";")).await?;
        publisher.execute(create_publications).await?;
        Ok(DdlInvalidation { servers })
    }

    async fn measure(
        &mut self,
        parameters: &DdlInvalidationParameters,
        profiler: Option<&Profiler>,
    ) -> Result<Repetition> {
        let mut other_session = self.servers.publisher.connect().await?;
        other_session
            .query("SET synchronous_commit = local")
            .await?;
        let create_slot = "SELECT pg_create_logical_replication_slot('alone', 'pgoutput')";
        other_session.query(create_slot).await?;

        let end_to_end = self
            .time_end_to_end(parameters, &mut other_session, profiler)
            .await?;
        let expected_rows = parameters.passes;
        self.servers
            .check_subscriber("first", None, expected_rows)
            .await?;

        let started = Instant::now();
        let count = other_session.query_one(COUNT_DECODED_INSERTS).await?;
        let decoding_seconds = started.elapsed().as_secs_f64();
        check_row_count("the decoded stream", count.get(0)?, expected_rows)?;

        self.clean_up(parameters, other_session).await?;
        let times = vec![
            (END_TO_END, end_to_end.seconds),
            (DECODING_ALONE, decoding_seconds),
        ];
        Ok(Repetition {
            samples: [times, end_to_end.samples].concat(),
            arrived_rows: expected_rows,
            note: None,
        })
    }
}

impl DdlInvalidation {
    /// Runs the long transaction, and times it until both subscriptions confirmed it.
    async fn time_end_to_end(
        &mut self,
        parameters: &DdlInvalidationParameters,
        other_session: &mut Connection,
        profiler: Option<&Profiler>,
    ) -> Result<ReplicationTiming> {
        let inserts = sql_for_each_table(parameters.unpublished_tables, |table| {
            format!("INSERT INTO {table} VALUES (0)")
        });
        let insert_unpublished = inserts.join(";");
        let write = async |writer: &mut Connection| {
            writer.query("BEGIN").await?;
            for pass in 0..parameters.passes {
                let insert = format!("INSERT INTO first VALUES ({pass}); {insert_unpublished}");
                writer.query(&insert).await?;
                if parameters.alters_publication {
                    let action = if pass % 2 == 0 { "DROP" } else { "ADD" };
                    let alter = format!("ALTER PUBLICATION second {action} TABLE second");
                    other_session.query(&alter).await?;
                }
            }
            writer.query("COMMIT").await?;
            Ok(())
        };
        self.servers
            .time_replication(&["first", "second"], Streaming::Off, profiler, write)
            .await
    }

    async fn clean_up(
        &mut self,
        parameters: &DdlInvalidationParameters,
        mut other_session: Connection,
    ) -> Result<()> {
        let restore = "SELECT pg_drop_replication_slot('alone'); \
                       ALTER PUBLICATION second SET TABLE second";
        other_session.query(restore).await?;
        other_session.close();
        self.servers.execute_on_both("TRUNCATE first").await?;
        let truncates = sql_for_each_table(parameters.unpublished_tables, |table| {
            format!("TRUNCATE {table}")
        });
        self.servers.publisher.execute(&truncates.join(";")).await
    }
}
