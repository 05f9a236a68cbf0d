//! Writes probe rows, and waits for them to come out of the pipeline.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::processor::Processor;
use crate::Error;
use crate::actor::wait_until;
use crate::server::{Backoff, Server};
use crate::workload::{LoadTable, Workload};

/// Probes are repeated, because a connector misses those from before its slot, and because they
/// push earlier lines out of the buffer of a filter.
const ROUND_INTERVAL: Duration = Duration::from_millis(100);
const INTERVAL_PER_TABLE: Duration = Duration::from_millis(2);
/// One transaction writes to this many tables, and locks each.
const TABLES_AT_ONCE: usize = 50;

struct ProbedTable {
    workload: Arc<Workload>,
    table: LoadTable,
    name: String,
}

pub struct Prober {
    publisher: Arc<Server>,
    processor: Arc<Mutex<Processor>>,
    tables: Vec<ProbedTable>,
    next_round: Cell<u64>,
}

impl Prober {
    pub fn new(
        publisher: Arc<Server>,
        processor: Arc<Mutex<Processor>>,
        workloads: &[Arc<Workload>],
    ) -> Prober {
        let mut tables = Vec::new();
        for workload in workloads {
            for table in workload.tables() {
                if table != LoadTable::Unpublished {
                    let name = workload.table_name(table);
                    tables.push(ProbedTable {
                        workload: workload.clone(),
                        table,
                        name,
                    });
                }
            }
        }
        Prober {
            publisher,
            processor,
            tables,
            next_round: Cell::new(1),
        }
    }

    /// Returns the tables of which no probe row has ever come.
    pub fn silent_tables(&self) -> Vec<&str> {
        self.tables_without(0)
            .into_iter()
            .map(|table| table.name.as_str())
            .collect()
    }

    /// Returns the tables of which no probe row of `round` or a later one has come.
    fn tables_without(&self, round: u64) -> Vec<&ProbedTable> {
        let probes = &self.processor.lock().probes;
        let tables = self.tables.iter();
        tables
            .filter(|table| probes.get(&table.name) < Some(&round))
            .collect()
    }

    /// Goes on until a row that it wrote has come out of each table. The caller sets the time limit.
    pub async fn probe(&self) -> Result<(), Error> {
        let first_round = self.next_round.get();
        Backoff::retry(async || self.probe_from(first_round).await).await
    }

    async fn probe_from(&self, first_round: u64) -> Result<(), Error> {
        let mut admin = self.publisher.admin().await?;
        loop {
            let tables = self.tables_without(first_round);
            if tables.is_empty() {
                admin.close();
                return Ok(());
            }
            let round = self.next_round.replace(self.next_round.get() + 1);
            for batch in tables.chunks(TABLES_AT_ONCE) {
                let inserts = batch
                    .iter()
                    .map(|probed| probed.workload.probe_sql(probed.table, round));
                admin.query(&inserts.collect::<String>()).await?;
            }
            let interval = ROUND_INTERVAL + INTERVAL_PER_TABLE * tables.len() as u32;
            let all_have_come = wait_until(|| self.tables_without(first_round).is_empty());
            let _ = tokio::time::timeout(interval, all_have_come).await;
        }
    }
}
