//! The writers of one load, each with a thread and a connection.

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

use super::pool::WriterPool;
use super::survey::Survey;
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
    pub fn new(plan: &Plan, workload: Arc<Workload>, context: &ActorContext) -> Generator {
        let pool = WriterPool {
            load: plan.loads[workload.index].clone(),
            quota: plan.quota(workload.index),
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
        for writer in 0..self.pool.load.writers() {
            let pool = self.pool.clone();
            let name = format!("writer-{}-{writer}", workload.index);
            let work = async move |ready| run_writer(&pool, writer, ready).await;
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

async fn run_writer(pool: &WriterPool, number: usize, ready: Ready) {
    let abandon = &pool.control.abandon;
    let Some(connected) = abandon
        .run_until_cancelled(Writer::connect(pool, number))
        .await
    else {
        return;
    };
    let Some(writer) = ready.report(connected) else {
        return;
    };
    if let Some(start) = abandon.run_until_cancelled(pool.control.start.wait()).await {
        writer.run(*start).await;
    }
}
