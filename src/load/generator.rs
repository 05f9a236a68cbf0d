//! The writers of one load. Each has a connection, and they share a few threads.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::thread::available_parallelism;

use anyhow::{Context, Result};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;

use super::pool::WriterPool;
use super::survey::Survey;
use super::timer::PreciseTimer;
use super::writer::Writer;
use crate::actor::{ActorContext, Ready, Threads};
use crate::measure::WriteTally;
use crate::plan::Plan;
use crate::server::Object;
use crate::workload::Workload;

pub struct Generator {
    pool: Arc<WriterPool>,
    threads: Threads,
}

impl Generator {
    /// The writers end once they have sent `quota` transactions, if there is one.
    pub fn new(
        plan: &Plan,
        workload: Arc<Workload>,
        quota: Option<u64>,
        context: &ActorContext,
    ) -> Generator {
        let pool = WriterPool {
            load: plan.loads[workload.index].clone(),
            quota,
            survey: Survey::new(workload.ledger.writers()),
            ended_on_timeline: Mutex::default(),
            workload,
            publisher: context.publisher.clone(),
            journal: context.journal.clone(),
            control: context.control.load.clone(),
            tally: Default::default(),
            tables: Default::default(),
            has_warned_of_tables_in_use: false.into(),
            warmup: plan.warmup.0,
            max_outage: plan.limits.max_outage(),
        };
        Generator {
            pool: Arc::new(pool),
            threads: Threads::new(&context.journal, &context.control),
        }
    }

    /// Connects every writer. They then wait for the start of the load.
    pub async fn connect(&mut self) -> Result<()> {
        let workload = &self.pool.workload;
        if workload.shape.prepared.is_above_zero() {
            let gids = format!("{}_{}_*", workload.run, workload.index);
            self.pool.publisher.objects.add(Object::Prepared(gids));
        }
        let writers = self.pool.load.writers();
        let cores = available_parallelism().map_or(1, NonZeroUsize::get);
        let threads = self.pool.load.threads(cores);
        for thread in 0..threads {
            let pool = self.pool.clone();
            let name = format!("writers-{}-{thread}", workload.index);
            let numbers: Vec<usize> = (thread..writers).step_by(threads).collect();
            let work = async move |ready| run_writers(&pool, numbers, ready).await;
            self.threads.launch(&name, work).await?;
        }
        Ok(())
    }

    pub fn take_tally(&self) -> WriteTally {
        std::mem::take(&mut self.pool.tally.lock())
    }

    /// Returns the timeline up to which the writers that have ended know what became of their commits.
    pub fn ended_on_timeline(&self) -> Option<u32> {
        *self.pool.ended_on_timeline.lock()
    }

    pub fn threads_have_ended(&self) -> bool {
        self.threads.have_ended()
    }
}

/// This is the life of one thread, whose writers have the given `numbers`.
async fn run_writers(pool: &WriterPool, numbers: Vec<usize>, ready: Ready) {
    let abandon = &pool.control.abandon;
    let connect = connect_writers(pool, numbers);
    let Some(connected) = abandon.run_until_cancelled(connect).await else {
        return;
    };
    let Some(writers) = ready.report(connected) else {
        return;
    };
    let Some(start) = abandon.run_until_cancelled(pool.control.start.wait()).await else {
        return;
    };
    let mut running = FuturesUnordered::new();
    for writer in writers {
        running.push(writer.run(*start));
    }
    while running.next().await.is_some() {}
}

async fn connect_writers(pool: &WriterPool, numbers: Vec<usize>) -> Result<Vec<Writer<'_>>> {
    let mut writers = Vec::new();
    for number in numbers {
        let timer = PreciseTimer::new()
            .context("cannot make a writer's timer: lower --writers, or raise ulimit -n")?;
        writers.push(Writer::connect(pool, number, timer).await?);
    }
    Ok(writers)
}
