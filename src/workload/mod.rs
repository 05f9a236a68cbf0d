//! This module decides what each transaction does. Writers execute a transaction and the verifier
//! recomputes it, so neither needs to know the other.
//!
//! A transaction is a pure function of the seed, its load and its [`Stamp`], and every row that it
//! writes carries that stamp. So the verifier needs no memory of earlier transactions.

mod cursor;
mod ledger;
mod payload;
mod probe;
mod row_ids;
mod script;
mod setup_sql;
mod stamp;
mod step;
mod survivors;
mod tables;

pub use cursor::{Fate, WriterCursor};
pub use ledger::{Ledger, WriterLedger};
pub use payload::Payload;
pub use probe::Probe;
pub use row_ids::OwnRow;
pub use script::Script;
pub use stamp::{RowStamp, Stamp, StampWriter};
pub use step::{Change, Effect, Step};
pub use survivors::{Survivors, find_survivors};
pub use tables::LoadTable;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use crate::Timestamp;
use crate::model::RunId;
use crate::plan::{Load, Plan, Shape};

/// One load's transactions, and the tables that they write.
pub struct Workload {
    pub run: RunId,
    /// The load's place in the plan.
    pub index: usize,
    /// How many writers the loads before this one have.
    pub first_writer: usize,
    pub shape: Shape,
    /// Whether every commit must leave its stamp in a row of its writer's own, by which a failover's
    /// losses can be counted exactly. One that would not then adds a marker row.
    pub always_leaves_witness: bool,
    pub ledger: Ledger,
    /// The run's seed, mixed with `index`.
    seed: u64,
    /// When the load started, in microseconds since 1970.
    start_micros: AtomicU64,
}

impl Workload {
    pub fn new(run: RunId, index: usize, shape: Shape, writers: usize, seed: u64) -> Self {
        Workload {
            run,
            index,
            first_writer: 0,
            always_leaves_witness: false,
            start_micros: AtomicU64::new(0),
            shape,
            ledger: Ledger::new(writers),
            seed: mix(seed, index as u64),
        }
    }

    /// Returns a workload for each load of `plan`.
    pub fn all_of(plan: &Plan, run: RunId) -> Vec<Arc<Workload>> {
        let mut workloads = Vec::new();
        for (index, load) in plan.loads.iter().enumerate() {
            let shape = load.transaction.clone();
            let mut workload = Workload::new(run, index, shape, load.writers(), plan.seed);
            workload.first_writer = plan.loads[..index].iter().map(Load::writers).sum();
            workload.always_leaves_witness = plan.expects_failover();
            workloads.push(Arc::new(workload));
        }
        workloads
    }

    /// Call this before any writer starts.
    pub fn set_start(&self, start: Timestamp) {
        self.start_micros
            .store(start.unix_micros().max(0) as u64, Relaxed);
    }

    /// Returns [`Stamp::due_micros`] for a transaction that is due this long after the start.
    pub fn due_micros(&self, due: Duration) -> u64 {
        self.start_micros.load(Relaxed) + due.as_micros() as u64
    }

    /// Returns how long after the start a transaction was due.
    pub fn due_of(&self, stamp: Stamp) -> Duration {
        Duration::from_micros(
            stamp
                .due_micros
                .saturating_sub(self.start_micros.load(Relaxed)),
        )
    }

    /// Returns the seed of one writer.
    pub fn writer_seed(&self, writer: usize) -> u64 {
        mix(self.seed, writer as u64)
    }

    /// Makes the first load of a run, with a shape written as in a scenario file.
    #[cfg(test)]
    pub fn for_test(shape: &str, writers: usize, seed: u64) -> Self {
        let shape: Shape = toml::from_str(shape).unwrap();
        shape.validate().unwrap();
        Workload::new(RunId(1), 0, shape, writers, seed)
    }
}

/// Hashes two numbers into one. Their order matters.
#[inline]
pub fn mix(a: u64, b: u64) -> u64 {
    let both = (u128::from(a) << 64) | u128::from(b);
    xxh3_64(&both.to_le_bytes())
}
