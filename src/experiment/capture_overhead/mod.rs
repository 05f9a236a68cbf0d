//! What does capturing changes cost the writer?

mod collector;
mod pgbench;

use std::time::Instant;

use anyhow::{Result, ensure};
use tokio::sync::oneshot;

use super::definition::{Case, Contrast, Experiment, PER_SECOND_UNIT, Quantity, Repetition, Scale};
use super::profiler::{Pids, Profiler};
use super::request::ExperimentRequest;
use super::throwaway_server::{ServerTemplate, ThrowawayServer};
use super::timed_part::time_part;
use super::wrong_rows::check_row_count;
use crate::Lsn;
use crate::cluster::Installation;
use crate::connect::Connection;
use collector::{ChangeCollector, QUEUES, trigger_function_sql};
use pgbench::{CLIENTS, PgbenchOutput, TABLES};

const PUBLISHED_SECONDS: u64 = 30;

const THROUGHPUT: Quantity = Quantity {
    name: "throughput",
    unit: PER_SECOND_UNIT,
};
/// This covers the writers, the walsender and whatever drains the queues.
const SERVER_CPU: Quantity = Quantity::seconds("server CPU for each transaction");
const WAL: Quantity = Quantity {
    name: "WAL",
    unit: "B/transaction",
};
const TABLE_GROWTH: Quantity = Quantity {
    name: "table growth",
    unit: "B/transaction",
};
const STORED: Quantity = Quantity {
    name: "stored by the consumer",
    unit: "B/transaction",
};
const CATCH_UP: Quantity = Quantity::seconds("consumer's time to catch up");

#[derive(Clone, Copy, PartialEq)]
enum CaptureMethod {
    None,
    Logical,
    Trigger,
    DrainedTrigger,
}

pub struct CaptureParameters {
    method: CaptureMethod,
    /// This gives each table a `DEFAULT now()` column.
    has_now_column: bool,
    /// pgbench runs this long. The same number is its scale factor.
    seconds: u64,
}

impl CaptureParameters {
    /// Returns the SQL for what this case adds to pgbench's tables.
    fn schema_sql(&self) -> String {
        let mut statements = Vec::new();
        for queue in QUEUES {
            statements.push(format!("CREATE TABLE {queue} (data text)"));
        }
        statements.push(trigger_function_sql(QUEUES[0]));
        if self.has_now_column {
            for table in TABLES {
                statements.push(format!(
                    "ALTER TABLE {table} ADD stamp timestamptz DEFAULT now()"
                ));
            }
        }
        match self.method {
            CaptureMethod::None => {}
            CaptureMethod::Logical => {
                let tables = TABLES.join(",");
                statements.push(format!("CREATE PUBLICATION capture FOR TABLE {tables}"));
            }
            CaptureMethod::Trigger | CaptureMethod::DrainedTrigger => {
                for table in TABLES {
                    statements.push(format!(
                        "CREATE TRIGGER log AFTER INSERT OR UPDATE ON {table} \
                         FOR EACH ROW EXECUTE FUNCTION log_row()"
                    ));
                }
            }
        }
        statements.join(";")
    }
}

/// Logical decoding has a server of its own, so that only it pays for its [`wal_level`].
///
/// [`wal_level`]: https://www.postgresql.org/docs/current/runtime-config-wal.html#GUC-WAL-LEVEL
pub struct CaptureOverhead {
    replica_level_server: ThrowawayServer,
    logical_level_server: ThrowawayServer,
}

impl Experiment for CaptureOverhead {
    type Parameters = CaptureParameters;
    const DEFAULT_SHARE: f64 = 2.0 / PUBLISHED_SECONDS as f64;

    // Page images would make the WAL of a transaction depend on how many the run had time for.
    const SETTINGS: &[(&str, &str)] = &[("synchronous_commit", "off"), ("full_page_writes", "off")];

    const FIXED_SETTINGS: &[&str] = &[];

    fn describe(cases: &[Case<CaptureParameters>]) -> String {
        let seconds = cases[0].parameters.seconds;
        let mut text = format!(
            "pgbench -n -M prepared -c {CLIENTS} -j {CLIENTS} -T {seconds} on new tables of scale \
             {seconds}. wal_level is replica, but for logical."
        );
        if cases.iter().any(|case| case.parameters.has_now_column) {
            text += " The now/ cases add a DEFAULT now() column to each table.";
        }
        text
    }

    fn cases(_: &ExperimentRequest, scale: Scale) -> Vec<Case<CaptureParameters>> {
        let methods = [
            ("none", CaptureMethod::None),
            ("logical", CaptureMethod::Logical),
            ("trigger", CaptureMethod::Trigger),
            ("drained-trigger", CaptureMethod::DrainedTrigger),
        ];
        let mut cases = Vec::new();
        for (prefix, has_now_column) in [("", false), ("now/", true)] {
            for (name, method) in methods {
                cases.push(Case {
                    name: format!("{prefix}{name}"),
                    baseline: format!("{prefix}none"),
                    is_default: !has_now_column && method != CaptureMethod::DrainedTrigger,
                    parameters: CaptureParameters {
                        method,
                        has_now_column,
                        seconds: scale.apply(PUBLISHED_SECONDS),
                    },
                });
            }
        }
        cases
    }

    fn contrasts() -> Vec<Contrast> {
        let quantities = [THROUGHPUT, SERVER_CPU, WAL];
        Vec::from(quantities.map(|quantity| Contrast::between("trigger", "logical", quantity)))
    }

    fn skip_reason(_: &CaptureParameters, installation: &Installation) -> Option<String> {
        if !installation.program("pgbench").is_file() {
            return Some("its bin directory has no pgbench".into());
        }
        None
    }

    async fn start(template: ServerTemplate) -> Result<Self> {
        let replica_level_settings = [Self::SETTINGS, &[("wal_level", "replica")]].concat();
        let (replica_level_server, logical_level_server) = tokio::try_join!(
            ThrowawayServer::start(&template, &replica_level_settings),
            ThrowawayServer::start(&template, Self::SETTINGS)
        )?;
        Ok(CaptureOverhead {
            replica_level_server,
            logical_level_server,
        })
    }

    async fn measure(
        &mut self,
        parameters: &CaptureParameters,
        profiler: Option<&Profiler>,
    ) -> Result<Repetition> {
        let method = parameters.method;
        let server = match method {
            CaptureMethod::Logical => &mut self.logical_level_server,
            _ => &mut self.replica_level_server,
        };
        pgbench::create_tables(server, parameters.seconds).await?;
        server.execute(&parameters.schema_sql()).await?;
        server.execute("CHECKPOINT").await?;
        let mut collector = ChangeCollector::start(method, server).await?;
        let usage_before = DiskUsage::read(&mut server.admin).await?;

        let cpu_before = server.cluster.cpu_seconds();
        let pids = Pids {
            walsender: collector.walsender_pid(),
            apply_worker: None,
        };
        let mut session = server.connect().await?;
        let (end_sender, end_receiver) = oneshot::channel();
        let work = async {
            let (writes, collected) = tokio::try_join!(
                write_and_report_end(server, &mut session, parameters.seconds, end_sender),
                collector.collect(end_receiver)
            )?;
            let catch_up_seconds = writes.ended_at.elapsed().as_secs_f64();
            Ok((writes, collected, catch_up_seconds))
        };
        let timed = time_part(&[&server.cluster], profiler, pids, work).await?;
        let cpu_after = server.cluster.cpu_seconds();
        session.close();
        collector.close().await?;
        let process_samples = timed.process_samples();
        let (writes, collected, catch_up_seconds) = timed.result;

        let transactions = writes.output.transactions()?;
        ensure!(
            transactions > 0,
            "pgbench finished no transaction: raise --scale"
        );
        let arrived_rows = check_capture(server, method, transactions, collected.rows).await?;
        clean_up(server).await?;

        let transactions = transactions as f64;
        let wal_bytes = writes.usage_after.insert_lsn.0 as f64 - usage_before.insert_lsn.0 as f64;
        let table_growth_bytes = writes.usage_after.table_bytes - usage_before.table_bytes;
        let mut samples = vec![
            (THROUGHPUT, writes.output.transactions_per_second()?),
            (WAL, wal_bytes / transactions),
            (TABLE_GROWTH, table_growth_bytes as f64 / transactions),
        ];
        if let (Some(before), Some(after)) = (cpu_before, cpu_after) {
            samples.insert(1, (SERVER_CPU, (after - before) / transactions));
        }
        samples.extend(process_samples);
        if matches!(
            method,
            CaptureMethod::Logical | CaptureMethod::DrainedTrigger
        ) {
            samples.push((STORED, collected.bytes as f64 / transactions));
            samples.push((CATCH_UP, catch_up_seconds));
        }
        Ok(Repetition {
            samples,
            arrived_rows,
            note: None,
        })
    }
}

struct DiskUsage {
    insert_lsn: Lsn,
    /// This includes the indexes and the queues.
    table_bytes: i64,
}

impl DiskUsage {
    async fn read(session: &mut Connection) -> Result<DiskUsage> {
        let sql = "SELECT pg_current_wal_insert_lsn(), sum(pg_total_relation_size(oid)) \
                   FROM pg_class WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace";
        let row = session.query_one(sql).await?;
        Ok(DiskUsage {
            insert_lsn: row.get(0)?,
            table_bytes: row.get(1)?,
        })
    }
}

struct FinishedWrites {
    output: PgbenchOutput,
    ended_at: Instant,
    usage_after: DiskUsage,
}

/// Runs pgbench, and then tells the collector where in the WAL the writes ended.
async fn write_and_report_end(
    server: &ThrowawayServer,
    session: &mut Connection,
    seconds: u64,
    end_sender: oneshot::Sender<Lsn>,
) -> Result<FinishedWrites> {
    let output = pgbench::write_for(server, seconds).await?;
    let ended_at = Instant::now();
    let usage_after = DiskUsage::read(session).await?;
    // Only WAL that has been flushed is decoded, and this commit flushes it.
    let flush_wal =
        "SET synchronous_commit = local; CREATE TEMPORARY TABLE flush () ON COMMIT DROP";
    session.query(flush_wal).await?;
    // Nobody listens in a case that has no collector.
    let _ = end_sender.send(usage_after.insert_lsn);
    Ok(FinishedWrites {
        output,
        ended_at,
        usage_after,
    })
}

/// Checks that every change was either collected or is still queued, and returns their number.
async fn check_capture(
    server: &mut ThrowawayServer,
    method: CaptureMethod,
    transactions: u64,
    collected_rows: u64,
) -> Result<u64> {
    let count_history = "SELECT count(*) FROM pgbench_history";
    let history_rows = server.query_count(count_history).await?;
    check_row_count("pgbench_history", history_rows, transactions)?;

    let mut captured_rows = collected_rows;
    for queue in QUEUES {
        let count_queued = format!("SELECT count(*) FROM {queue}");
        captured_rows += server.query_count(&count_queued).await?;
    }
    let expected_rows = match method {
        CaptureMethod::None => 0,
        _ => transactions * TABLES.len() as u64,
    };
    check_row_count("the capture", captured_rows, expected_rows)?;
    Ok(captured_rows)
}

async fn clean_up(server: &mut ThrowawayServer) -> Result<()> {
    let tables = TABLES.join(",");
    let queues = QUEUES.join(",");
    let sql = format!("DROP PUBLICATION IF EXISTS capture; DROP TABLE {tables},{queues}");
    server.execute(&sql).await
}
