//! The user's change data capture pipeline as a consumer. Its thread reads the events that come
//! out, and checks and times each. docs/pipelines.md describes it.

mod format;
mod last_words;
mod lines;
mod patience;
mod prober;
mod process;
mod processor;
#[cfg(test)]
mod tests;
mod thread;
mod wrong_format;

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use parking_lot::Mutex;

use patience::Drain;
use prober::Prober;
use process::ConsumerCommand;
use processor::Processor;
use thread::PipelineThread;
pub use thread::SharedPipelineFaults;

use super::Consumer;
use super::backlog::SharedCommits;
use crate::Lsn;
use crate::actor::{ActorContext, Ready, Threads, wait_until};
use crate::load::CommandOutput;
use crate::measure::{ConsumerStatus, Delivery, OVERTAKEN_AFTER};
use crate::model::names::some_of;
use crate::model::units::{Span, counted};
use crate::model::{ConsumerId, PassedOver, PipelineProblem, Reason, Unfinished};
use crate::plan::{PipelineInput, PipelinePlan, Plan};
use crate::server::Object;
use crate::workload::Workload;

/// A line in another format may be a mere log of the event, which then follows within this time.
const MISTAKE_WAIT: Duration = Duration::from_secs(2);

const PROBE_PAUSE: Duration = Duration::from_millis(500);

pub struct Pipeline {
    context: ActorContext,
    timeout: Span,
    /// This is the slot that the command makes, or the one that `--judge-slot` names.
    slot: Option<String>,
    makes_slot: bool,
    command: Option<ConsumerCommand>,
    processor: Arc<Mutex<Processor>>,
    prober: Prober,
    faults: SharedPipelineFaults,
    has_warned_of_overtaking: Cell<bool>,
    has_warned_of_truncates: Cell<bool>,
    threads: Threads,
}

impl Pipeline {
    pub fn new(
        plan: &Plan,
        pipeline: &PipelinePlan,
        context: &ActorContext,
        workloads: &[Arc<Workload>],
        commits: SharedCommits,
        faults: SharedPipelineFaults,
    ) -> Pipeline {
        let publisher = &context.publisher;
        let log = CommandOutput::default();
        let processor = Processor::new(pipeline, workloads, plan.warmup.0, commits, log.clone());
        let processor = Arc::new(Mutex::new(processor));
        let mut slot = plan.limits.judge_slot.clone();
        if slot.is_none() && pipeline.makes_slot() {
            slot = Some(publisher.run_id.pipeline_slot());
        }
        Pipeline {
            context: context.clone(),
            timeout: pipeline.timeout,
            slot,
            makes_slot: pipeline.makes_slot(),
            command: match &pipeline.input {
                PipelineInput::Command(line) => Some(ConsumerCommand::new(line, publisher, log)),
                PipelineInput::Stdin => None,
            },
            prober: Prober::new(publisher.clone(), processor.clone(), workloads),
            processor,
            faults,
            has_warned_of_overtaking: Cell::new(false),
            has_warned_of_truncates: Cell::new(false),
            threads: Threads::new(&context.journal, &context.control),
        }
    }

    fn announce_slot(&self) {
        let publisher = &self.context.publisher;
        let name = publisher.run_id.pipeline_slot();
        publisher.objects.add(Object::Slot(name.clone()));
        if publisher.cluster.is_none() {
            self.context.journal.info(format!(
                "the consumer's slot is {name}: if walsoak is killed it keeps retaining WAL, until \
                 `walsoak clean CONNINFO` or SELECT pg_drop_replication_slot('{name}')"
            ));
        }
    }

    async fn wait_for_probe(&self) -> Result<()> {
        let is_in_another_format = wait_until(|| {
            let processor = self.processor.lock();
            let mistake = processor.mistake.as_ref();
            processor.probes.is_empty()
                && mistake.is_some_and(|(_, at)| at.elapsed() > MISTAKE_WAIT)
        });
        tokio::select! {
            probed = self.prober.probe() => return probed.context("cannot write a probe row"),
            () = is_in_another_format => {}
            () = tokio::time::sleep(self.timeout.0) => {}
        }
        bail!(self.explain_missing_probe())
    }

    fn explain_missing_probe(&self) -> String {
        let silent_tables = self.prober.silent_tables();
        let processor = self.processor.lock();
        let (report, timeout) = (&processor.report, self.timeout);
        let id = self.context.publisher.run_id;
        if let Some((mistake, _)) = &processor.mistake
            && processor.probes.is_empty()
        {
            return format!(
                "the probe row came through the pipeline, but not in the format {}. {mistake}",
                report.format
            );
        }
        let mut text = if processor.probes.is_empty() {
            format!(
                "no probe row came through the pipeline within {timeout}; it printed {}, in {}. Check that:\n\
                 - it reads this database, and its filters let schema {id} and the columns id and stamp through\n\
                 - it reads the run's publication, which is {{publication}} in its command, or one that --add-to-publication names\n\
                 - it prints each event at once on standard output, as a line of JSON (kcat needs -u, pg_recvlogical -f -, and jq --unbuffered)\n\
                 - it starts within that time, or else raise --consumer-timeout",
                counted(report.lines, "line"),
                counted(report.bytes, "byte")
            )
        } else if silent_tables.is_empty() {
            format!(
                "probe rows came through the pipeline at first, and then not within {timeout}: \
                 see its log, or raise --consumer-timeout"
            )
        } else {
            format!(
                "probe rows came through the pipeline, but within {timeout} none of {}. Check \
                 that it delivers every table of schema {id}: in Kafka, each has a topic of its \
                 own",
                some_of(silent_tables)
            )
        };
        let last_words = self
            .command
            .as_ref()
            .map(ConsumerCommand::last_words)
            .unwrap_or_default();
        if !last_words.is_empty() {
            text += &format!("\nIts last words:\n{}", last_words.join("\n"));
        }
        text
    }

    /// Waits until all has come, or until there is no reason to expect more.
    async fn wait_for_the_rest(&self) -> Result<(), Reason> {
        let began = Instant::now();
        let probed_at = Cell::new(None);
        let keep_probing = async {
            loop {
                if let Err(error) = self.prober.probe().await {
                    return unfinished(format!("cannot write a probe row: {error}"));
                }
                probed_at.set(probed_at.get().or(Some(Instant::now())));
                tokio::time::sleep(PROBE_PAUSE).await;
            }
        };
        let is_over = wait_until(|| self.has_waited_enough(began, probed_at.get()));
        tokio::select! {
            reason = keep_probing => return Err(reason),
            () = is_over => {}
        }
        let processor = self.processor.lock();
        if probed_at.get().is_some() {
            return Ok(());
        }
        if !processor.verifier.awaits_any() {
            self.context.journal.warn("the pipeline delivered the whole load, but not the probe rows that followed it: see whether it still runs");
            return Ok(());
        }
        if processor.input_has_ended {
            let text = "standard input ended first. Ctrl-C also stops whatever feeds it: end the \
                run with --duration, or with SIGTERM";
            return Err(unfinished(text.into()));
        }
        let silence = PipelineProblem::FellSilent {
            timeout: self.timeout,
        };
        self.context.journal.objection(Reason::Pipeline(silence));
        Ok(())
    }

    /// The drain `began` after the load, and probe rows from after that came out at `probed_at`.
    fn has_waited_enough(&self, began: Instant, probed_at: Option<Instant>) -> bool {
        let processor = self.processor.lock();
        let since = |at: Option<Instant>| {
            at.unwrap_or(began)
                .max(probed_at.unwrap_or(began))
                .elapsed()
        };
        let drain = Drain {
            since_last_row: since(processor.last_row_at),
            since_last_new_row: since(processor.last_new_row_at),
            has_probed: probed_at.is_some(),
            owes_any: processor.verifier.awaits_any(),
            worst_lag: processor.worst_lag,
        };
        processor.input_has_ended || drain.is_over(self.timeout.0)
    }

    fn warn_of_overtaking(&self, processor: &Processor) {
        if processor.report.overtaken_transactions > 0
            && !self.has_warned_of_overtaking.replace(true)
        {
            self.context.journal.warn(format!(
                "the pipeline has skipped a transaction, and delivered others that committed \
                 {} later. Unless it follows, it counts as missing at the end",
                Span(OVERTAKEN_AFTER)
            ));
        }
    }

    /// The truncate itself may come a little later than the rows of its transaction.
    fn warn_of_skipped_truncates(&self, processor: &Processor) {
        let Some(truncated_at) = processor.truncated_at else {
            return;
        };
        let is_skipped = !processor
            .report
            .passed_over
            .contains_key(&PassedOver::Truncate);
        let is_overdue = processor.is_finished || truncated_at.elapsed() > OVERTAKEN_AFTER;
        if is_skipped && is_overdue && !self.has_warned_of_truncates.replace(true) {
            self.context.journal.warn(
                "the pipeline skips TRUNCATE, with which walsoak empties its tables. That is not \
                 held against it, but its sink keeps every row, and will grow for as long as the \
                 run lasts",
            );
        }
    }
}

fn unfinished(error: String) -> Reason {
    Reason::Unfinished {
        work: "waiting for the pipeline".into(),
        cause: Unfinished::Error(error),
    }
}

#[async_trait(?Send)]
impl Consumer for Pipeline {
    fn id(&self) -> ConsumerId {
        ConsumerId::pipeline()
    }

    async fn start(&mut self) -> Result<()> {
        if self.makes_slot {
            self.announce_slot();
        }
        let thread = PipelineThread {
            context: self.context.clone(),
            processor: self.processor.clone(),
            faults: self.faults.clone(),
            command: self.command.clone(),
        };
        let work = async move |ready: Ready| {
            ready.report(anyhow::Ok(()));
            thread.run();
        };
        self.threads.launch("pipeline", work).await?;
        let journal = &self.context.journal;
        journal.info(format!(
            "waiting up to {} for a probe row to come through the pipeline",
            self.timeout
        ));
        self.wait_for_probe().await?;
        // The first may have come out of a snapshot or an old backlog. The second shows that the
        // pipeline has got to the present.
        self.wait_for_probe().await?;
        journal.info(
            "the probe row came through. walsoak keeps its tables small with TRUNCATE, so a sink \
             that skips it, as Debezium does by default, will grow",
        );
        Ok(())
    }

    /// A pipeline has no position of its own, so this is what its slot has confirmed.
    fn position(&self) -> Lsn {
        let observed = self.context.observed.lock();
        let slot = self.slot.as_ref().and_then(|name| observed.slots.get(name));
        slot.and_then(|slot| slot.confirmed).unwrap_or_default()
    }

    fn status(&self, now: Instant) -> ConsumerStatus {
        let observed = self.context.observed.lock();
        let slot = self.slot.as_ref().and_then(|name| observed.slots.get(name));
        let slot = slot.map(|slot| slot.report.clone());
        let (flush, is_measuring) = (observed.flush, observed.is_measuring(now));
        let publisher_is_up = observed.publisher_is_up(now);
        drop(observed);

        let mut processor = self.processor.lock();
        let behind = processor.assess(flush, is_measuring, now);
        self.warn_of_overtaking(&processor);
        self.warn_of_skipped_truncates(&processor);
        let mut status = ConsumerStatus {
            is_up: processor.is_up && !self.faults.lock().is_to_be_killed,
            peak_behind: processor.peak_behind,
            slot,
            pipeline: Some(processor.report.clone()),
            ..ConsumerStatus::default()
        };
        if publisher_is_up {
            status.behind = Some(behind);
        }
        status
    }

    fn take_tally(&self) -> Delivery {
        std::mem::take(&mut self.processor.lock().tally)
    }

    fn extra_patience(&self) -> Duration {
        self.timeout.0
    }

    async fn drain(&self, _end: Lsn) {
        let journal = &self.context.journal;
        if let Err(reason) = self.wait_for_the_rest().await {
            journal.objection(reason);
            return;
        }
        let mut processor = self.processor.lock();
        let transactions = processor.finish(Instant::now());
        if transactions > 0 {
            journal.objection(Reason::Pipeline(PipelineProblem::LostTrack {
                transactions,
            }));
        }
        let updates = processor.verifier.unordered_hot_updates();
        if updates > 0 {
            journal.warn(format!(
                "the order of {} of hot rows in the pipeline was not checked: walsoak's \
                 reader was too far from it, or had a gap",
                counted(updates, "update")
            ));
        }
    }

    fn threads_have_ended(&self) -> bool {
        self.threads.have_ended()
    }
}
