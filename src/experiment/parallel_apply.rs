//! What does applying a large transaction while it [streams] gain, when part of it is rolled back?
//!
//! [streams]: https://www.postgresql.org/docs/current/logicaldecoding-streaming.html

use anyhow::Result;

use super::definition::{Case, Contrast, Experiment, Repetition, Scale, TIME};
use super::profiler::Profiler;
use super::request::ExperimentRequest;
use super::server_pair::ServerPair;
use super::throwaway_server::ServerTemplate;
use crate::cluster::Installation;
use crate::connect::Connection;
use crate::model::units::grouped;
use crate::replication::Streaming;

const PUBLISHED_ROWS: u64 = 5_000_000;
const NOT_STREAMED_NOTE: &str = "no parallel worker took part: only a transaction that outgrows \
                                 logical_decoding_work_mem is streamed, so raise --scale";

pub struct ParallelApplyParameters {
    /// This includes the rows that are rolled back.
    inserted_rows: u64,
    rolled_back_rows: u64,
    decoding_work_mem: &'static str,
    streaming: Streaming,
}

impl ParallelApplyParameters {
    /// Returns the one transaction, which rolls back a part in its middle.
    fn transaction_sql(&self) -> String {
        debug_assert!(self.rolled_back_rows <= self.inserted_rows);
        let savepoint_at = (self.inserted_rows - self.rolled_back_rows) / 2;
        let rollback_at = savepoint_at + self.rolled_back_rows;
        format!(
            "BEGIN; {}; SAVEPOINT s; {}; ROLLBACK TO s; RELEASE s; {}; COMMIT",
            insert_sql(0, savepoint_at),
            insert_sql(savepoint_at, rollback_at),
            insert_sql(rollback_at, self.inserted_rows)
        )
    }
}

fn insert_sql(after_id: u64, last_id: u64) -> String {
    format!(
        "INSERT INTO large SELECT i, i, i / 3.0, i / 7.0 \
         FROM generate_series({after_id} + 1, {last_id}) i"
    )
}

pub struct ParallelApply {
    servers: ServerPair,
}

impl Experiment for ParallelApply {
    type Parameters = ParallelApplyParameters;
    const DEFAULT_SHARE: f64 = 0.06;
    const SETTINGS: &[(&str, &str)] = &[("synchronous_standby_names", "*")];

    const FIXED_SETTINGS: &[&str] = &[
        "synchronous_commit",
        "synchronous_standby_names",
        "logical_decoding_work_mem",
    ];

    fn describe(cases: &[Case<ParallelApplyParameters>]) -> String {
        format!(
            "Time until a synchronous subscriber has applied one transaction of {} rows, by the \
             share undone with ROLLBACK TO SAVEPOINT, logical_decoding_work_mem and the \
             subscription's streaming mode.",
            grouped(cases[0].parameters.inserted_rows)
        )
    }

    fn cases(_: &ExperimentRequest, scale: Scale) -> Vec<Case<ParallelApplyParameters>> {
        let inserted_rows = scale.apply(PUBLISHED_ROWS);
        let mut cases = Vec::new();
        for decoding_work_mem in ["64kB", "256kB", "64MB"] {
            for rolled_back_percent in [10, 20, 30, 50] {
                let group = format!("{rolled_back_percent}%/{decoding_work_mem}");
                let is_default_group = ["10%/64kB", "50%/64kB"].contains(&group.as_str());
                for streaming in [Streaming::Off, Streaming::On, Streaming::Parallel] {
                    cases.push(Case {
                        name: format!("{group}/{streaming}"),
                        baseline: format!("{group}/{}", Streaming::On),
                        is_default: is_default_group && streaming != Streaming::Off,
                        parameters: ParallelApplyParameters {
                            inserted_rows,
                            rolled_back_rows: inserted_rows * rolled_back_percent / 100,
                            decoding_work_mem,
                            streaming,
                        },
                    });
                }
            }
        }
        cases
    }

    fn contrasts() -> Vec<Contrast> {
        vec![Contrast {
            name: "parallel's ratio to on at 64kB, with 50% undone against 10%".into(),
            quantity: TIME,
            above: vec!["50%/64kB/parallel".into(), "10%/64kB/on".into()],
            below: vec!["50%/64kB/on".into(), "10%/64kB/parallel".into()],
        }]
    }

    fn skip_reason(
        parameters: &ParallelApplyParameters,
        installation: &Installation,
    ) -> Option<String> {
        let (major, _minor) = installation.version;
        if parameters.streaming == Streaming::Parallel && major < 16 {
            return Some("parallel apply needs PostgreSQL 16".into());
        }
        None
    }

    async fn start(template: ServerTemplate) -> Result<Self> {
        let mut servers = ServerPair::start(&template, Self::SETTINGS).await?;
        let create_table = "CREATE TABLE large (id int PRIMARY KEY, a bigint, b float8, c float8)";
        servers.execute_on_both(create_table).await?;
        let create_publication = "CREATE PUBLICATION large FOR TABLE large";
        servers.publisher.execute(create_publication).await?;
        Ok(ParallelApply { servers })
    }

    async fn measure(
        &mut self,
        parameters: &ParallelApplyParameters,
        profiler: Option<&Profiler>,
    ) -> Result<Repetition> {
        let servers = &mut self.servers;
        // The walsender logs in as this role, and takes the setting from it.
        let set_work_mem = format!(
            "ALTER ROLE postgres SET logical_decoding_work_mem = '{}'",
            parameters.decoding_work_mem
        );
        servers.publisher.execute(&set_work_mem).await?;

        let transaction = parameters.transaction_sql();
        let write = async |writer: &mut Connection| {
            writer.query(&transaction).await?;
            Ok(())
        };
        let timing = servers
            .time_replication(&["large"], parameters.streaming, profiler, write)
            .await?;

        let kept_rows = parameters.inserted_rows - parameters.rolled_back_rows;
        servers.check_subscriber("large", None, kept_rows).await?;
        servers.execute_on_both("TRUNCATE large").await?;

        let mut note = None;
        if parameters.streaming == Streaming::Parallel && !timing.used_parallel_worker {
            note = Some(NOT_STREAMED_NOTE);
        }
        Ok(Repetition {
            samples: [vec![(TIME, timing.seconds)], timing.samples].concat(),
            arrived_rows: kept_rows,
            note,
        })
    }
}
