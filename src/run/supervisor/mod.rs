//! Takes a run through its load, drain and compare phases. Throughout, it merges the threads'
//! tallies and hands a snapshot to the observer, ten times a second.

mod outages;
mod rehearsal;

use std::pin::pin;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::actors::Actors;
use super::log::StateLog;
use super::{Observer, TICK};
use crate::Lsn;
use crate::actor::wait_until;
use crate::cluster::ProcessMeter;
use crate::faults::{EndedFault, FaultInjector, TimedCommands};
use crate::load::LoadCommand;
use crate::measure::{Aggregator, Snapshot};
use crate::model::units::Span;
use crate::model::{ConsumerId, ConsumerKind, Note, Phase, Reason, Unfinished};
use crate::plan::Plan;
use crate::server::{Backoff, end_of_writes};

/// What we and our throwaway servers use of the machine is read this often, because that takes several files.
const PROCESS_INTERVAL: Duration = Duration::from_millis(500);
/// Finishing gives up after this long without progress.
const PATIENCE: Duration = Duration::from_secs(60);
/// After a signal, the patience is shorter, and all of finishing has a limit.
const PATIENCE_AFTER_SIGNAL: Duration = Duration::from_secs(5);
const LIMIT_AFTER_SIGNAL: Duration = Duration::from_secs(30);
/// After a signal, a transaction that takes longer than this is rolled back.
const WRITING_AFTER_SIGNAL: Duration = Duration::from_secs(2);
/// Finishing says what it waits for once that has taken this long.
const QUIET_WAIT: Duration = Duration::from_secs(2);
/// Comparing shows no progress, so it is taken to make some for this long.
const COMPARISON_LIMIT: Duration = Duration::from_secs(600);

/// The run has a problem, which the aggregator holds, and skips what is left to do.
struct GaveUp;

pub struct Supervisor<'a> {
    actors: &'a Actors,
    plan: &'a Plan,
    aggregator: &'a mut Aggregator,
    observer: &'a mut dyn Observer,
    cancel: &'a CancellationToken,
    start: Instant,
    cancelled_at: Option<Instant>,
    process_due: Instant,
    server_meter: ProcessMeter,
    /// The consumer that is being drained may be silent for this much longer than [`PATIENCE`].
    extra_patience: Duration,
    /// The load's last commits are judged on this timeline, once it has ended.
    last_timeline_of_load: Option<u32>,
    log: StateLog,
}

impl<'a> Supervisor<'a> {
    pub fn new(
        actors: &'a Actors,
        aggregator: &'a mut Aggregator,
        observer: &'a mut dyn Observer,
        cancel: &'a CancellationToken,
        start: Instant,
    ) -> Self {
        Supervisor {
            actors,
            plan: &actors.info.plan,
            aggregator,
            observer,
            cancel,
            start,
            cancelled_at: None,
            process_due: start,
            server_meter: ProcessMeter::start(actors.throwaway_server_dirs()),
            extra_patience: Duration::ZERO,
            last_timeline_of_load: None,
            log: StateLog::default(),
        }
    }

    pub async fn run(mut self, mut command: Option<LoadCommand>) {
        let context = &self.actors.context;
        self.begin_phase(Phase::Load, None);
        let mut faults = FaultInjector::new(
            &self.plan.faults,
            self.start,
            context.journal.clone(),
            self.actors.first_reader_faults.clone(),
            self.actors.pipeline_faults.clone(),
            &context.publisher,
        );
        let mut timed = TimedCommands::new(
            &self.plan.timed_commands,
            self.start,
            context.journal.clone(),
        );
        self.wait_for_end_of_load(&mut faults, &mut timed, &mut command)
            .await;
        context.control.load.end_now();
        self.say_what_the_load_left_out();
        if self.aggregator.has_problem() {
            context.control.abort_run();
        }
        let mut command_failure = None;
        if let Some(command) = command {
            command_failure = command.stop().await;
        }
        let healed = faults.heal().await;
        self.record_ended(healed);
        self.wait_for_timed_commands(timed).await;
        self.tick();
        if !self.aggregator.has_problem() {
            let _: Result<(), GaveUp> = self.finish().await;
        }
        // What a failed command did write has still been read.
        if let Some(failure) = command_failure {
            self.aggregator.add_problem(failure);
        }
        self.process_due = Instant::now();
        self.tick();
    }

    fn say_what_the_load_left_out(&self) {
        let journal = &self.actors.context.journal;
        let stop = &self.plan.stop;
        let elapsed = Span(self.start.elapsed());
        if self.cancel.is_cancelled() && !stop.is_open_ended() {
            journal.warn(format!(
                "a signal ended the run early: the verdict covers only its first {elapsed}"
            ));
        }
        if self.aggregator.has_problem() {
            return;
        }
        let said_at_the_start = self.plan.never_reached();
        for warning in self.plan.not_reached_by(elapsed) {
            if !said_at_the_start.contains(&warning) {
                journal.warn(warning);
            }
        }
    }

    /// `--transactions` ends the load when its writers do, and they also end when their rate does.
    fn object_to_a_short_quota(&mut self) {
        self.tick();
        let (Some(quota), Some(load)) =
            (self.plan.quota(0), self.aggregator.snapshot().loads.first())
        else {
            return;
        };
        let sent = load.written.counts.done() + load.written.counts.skipped;
        if sent < quota && !self.aggregator.has_problem() {
            self.actors
                .context
                .journal
                .objection(Reason::QuotaNotReached { sent, quota });
        }
    }

    async fn wait_for_end_of_load(
        &mut self,
        faults: &mut FaultInjector,
        timed: &mut TimedCommands,
        command: &mut Option<LoadCommand>,
    ) {
        loop {
            let ended = faults.advance(Instant::now());
            self.record_ended(ended);
            timed.start_due(Instant::now());
            timed.poll();
            self.tick();
            let command_has_ended = command.as_mut().is_some_and(LoadCommand::poll_exit);
            if command_has_ended || self.load_is_over(faults) {
                return;
            }
            if self.first_load_has_ended() {
                self.object_to_a_short_quota();
                return;
            }
            let mut wake_at = Instant::now() + TICK;
            if let Some(duration) = self.plan.load_deadline() {
                wake_at = wake_at.min(self.start + duration.0);
            }
            if let Some(change) = faults.next_change() {
                wake_at = wake_at.min(change);
            }
            let reader_is_done = self.actors.context.control.reader_is_done.notified();
            let wait = tokio::time::timeout_at(wake_at.into(), reader_is_done);
            self.cancel.run_until_cancelled(wait).await;
        }
    }

    fn load_is_over(&self, faults: &FaultInjector) -> bool {
        let stop = &self.plan.stop;
        if self.aggregator.has_problem() || self.cancel.is_cancelled() {
            return true;
        }
        if self
            .plan
            .load_deadline()
            .is_some_and(|duration| self.start.elapsed() >= duration.0)
        {
            return true;
        }
        if stop.after_faults && faults.next_change().is_none() && !self.aggregator.is_recovering() {
            return true;
        }
        if self.plan.readers_stop_themselves() {
            let consumers = self.actors.consumers.iter();
            let mut readers =
                consumers.filter(|consumer| consumer.id().kind == ConsumerKind::Reader);
            return readers.all(|reader| reader.has_reached_its_stop());
        }
        stop.until_lsn.is_some_and(|until| self.flush() >= until)
    }

    fn first_load_has_ended(&self) -> bool {
        let first = self.actors.generators.first();
        self.plan.stop.transactions.is_some()
            && first.is_some_and(|first| first.threads_have_ended())
    }

    /// Lets the writers end, and then drains each consumer up to their last commit.
    async fn finish(&mut self) -> Result<(), GaveUp> {
        // Nothing says that an outage which may have lasted for days is about to end.
        if self.plan.limits.never_gives_up() && !self.aggregator.snapshot().publisher_is_up {
            let error = "the publisher is out of reach".into();
            return Err(self.give_up(Reason::NotWatching { error }));
        }
        self.wait_for_writers().await?;
        self.last_timeline_of_load = self.actors.last_timeline_of_load();
        let look = self.actors.context.publisher.look_for_later_primary();
        self.wait("looking at the other hosts", look, |_| 0).await?;
        self.check_timeline()?;
        let consumers = &self.actors.consumers;
        if !consumers
            .iter()
            .all(|consumer| consumer.has_reached_its_stop())
        {
            let end = self.find_end_of_writes().await?;
            self.check_timeline()?;
            // The commit of a writer that was cut off could land between the readings of a table.
            let can_compare = !self.actors.context.control.load.abandon.is_cancelled();
            for (index, consumer) in consumers.iter().enumerate() {
                self.drain(index, end).await?;
                if consumer.keeps_tables() && can_compare {
                    self.compare(index).await?;
                }
            }
        }
        self.tick();
        let run = self.aggregator.snapshot();
        if run.received() == Some(0) && run.written().is_some_and(|written| written > 0) {
            self.actors.context.journal.warn("no committed transaction arrived, so no lag was measured: all were rolled back, or \
                 left out of the publication");
        }
        self.wait_for_last_poll().await
    }

    async fn wait_for_writers(&mut self) -> Result<(), GaveUp> {
        let actors = self.actors;
        let cancel = self.cancel;
        let load = &actors.context.control.load;
        let abandon_after_a_signal = async {
            cancel.cancelled().await;
            tokio::time::sleep(WRITING_AFTER_SIGNAL).await;
            load.abandon.cancel();
            std::future::pending().await
        };
        let writers_end = async {
            tokio::select! {
                () = wait_until(|| actors.writers_have_ended()) => {}
                () = abandon_after_a_signal => {}
            }
        };
        self.wait("writing", writers_end, |_| load.answers()).await
    }

    async fn find_end_of_writes(&mut self) -> Result<Lsn, GaveUp> {
        let publisher = &self.actors.context.publisher;
        let has_schema = self.plan.has_workload();
        let find = Backoff::retry(async || end_of_writes(publisher, has_schema).await);
        match self
            .wait("asking the publisher where the load ends", find, |_| 0)
            .await?
        {
            Ok(end) => Ok(end),
            Err(error) => Err(self.give_up(Reason::Unfinished {
                work: "reading".into(),
                cause: Unfinished::Error(error.to_string()),
            })),
        }
    }

    async fn drain(&mut self, index: usize, end: Lsn) -> Result<(), GaveUp> {
        let consumer = &self.actors.consumers[index];
        let id = consumer.id();
        self.begin_phase(Phase::Drain, Some(&id));
        let work = match id.kind {
            ConsumerKind::Reader => format!("reading{}", id.location_suffix()),
            _ => format!("waiting for {id}"),
        };
        // Within a large transaction a reader's position stands still, while its bytes grow. The
        // sum means nothing, but it changes whenever either does.
        let progress = |run: &Snapshot| {
            consumer
                .position()
                .0
                .wrapping_add(run.consumers[index].delivery.bytes)
        };
        self.extra_patience = consumer.extra_patience();
        let drained = self.wait(&work, consumer.drain(end), progress).await;
        self.extra_patience = Duration::ZERO;
        drained
    }

    async fn compare(&mut self, index: usize) -> Result<(), GaveUp> {
        let consumer = &self.actors.consumers[index];
        self.begin_phase(Phase::Compare, Some(&consumer.id()));
        let began = Instant::now();
        let progress = |_: &Snapshot| began.elapsed().min(COMPARISON_LIMIT).as_secs();
        match self
            .wait("comparing the tables", consumer.compare(), progress)
            .await?
        {
            Ok(comparison) => {
                self.aggregator.set_comparison(index, comparison);
                Ok(())
            }
            Err(error) => Err(self.give_up(Reason::CannotCompare {
                error: error.to_string(),
            })),
        }
    }

    /// Waits for a poll that shows the slots as the run leaves them.
    async fn wait_for_last_poll(&mut self) -> Result<(), GaveUp> {
        let observed = &self.actors.context.observed;
        let asked_at = Instant::now();
        self.actors.monitor.poll_slots_now();
        let polled = wait_until(|| {
            observed
                .lock()
                .slots_polled_at
                .is_some_and(|at| at >= asked_at)
        });
        self.wait("polling", polled, |_| 0).await
    }

    /// Awaits `future` and keeps ticking. It gives up when `progress` stays the same for too long.
    async fn wait<T>(
        &mut self,
        work: &str,
        future: impl Future<Output = T>,
        progress: impl Fn(&Snapshot) -> u64,
    ) -> Result<T, GaveUp> {
        let mut future = pin!(future);
        let mut last_progress = progress(self.aggregator.snapshot());
        let mut progressed_at = Instant::now();
        let mut speak_at = Some(Instant::now() + QUIET_WAIT);
        loop {
            if let Ok(result) = tokio::time::timeout(TICK, &mut future).await {
                return Ok(result);
            }
            self.tick();
            if self.aggregator.has_problem() {
                return Err(GaveUp);
            }
            self.check_timeline()?;
            if speak_at.take_if(|at| Instant::now() >= *at).is_some() {
                self.observer
                    .note(&Note::Info(format!("the load has ended; still {work}")));
            }
            let present = progress(self.aggregator.snapshot());
            if present != last_progress {
                last_progress = present;
                progressed_at = Instant::now();
            }
            if let Some(cause) = self.has_waited_too_long(progressed_at) {
                return Err(self.give_up(Reason::Unfinished {
                    work: work.into(),
                    cause,
                }));
            }
        }
    }

    fn has_waited_too_long(&self, progressed_at: Instant) -> Option<Unfinished> {
        let patience = if self.cancelled_at.is_some() {
            PATIENCE_AFTER_SIGNAL
        } else {
            PATIENCE + self.extra_patience
        };
        if progressed_at.elapsed() > patience {
            return Some(Unfinished::NoProgressFor(Span(patience)));
        }
        if self
            .cancelled_at
            .is_some_and(|at| at.elapsed() > LIMIT_AFTER_SIGNAL)
        {
            return Some(Unfinished::SignalledAgo(Span(LIMIT_AFTER_SIGNAL)));
        }
        None
    }

    fn tick(&mut self) {
        let now = Instant::now();
        if self.cancel.is_cancelled() {
            self.cancelled_at.get_or_insert(now);
        }
        if now >= self.process_due {
            self.process_due = now + PROCESS_INTERVAL;
            self.read_process(now);
        }
        let readings = self.actors.take_readings();
        for note in &readings.entries.notes {
            self.observer.note(note);
        }
        self.aggregator.merge_tallies(readings);
        self.check_outage(now);
        let positions = self
            .actors
            .consumers
            .iter()
            .map(|consumer| consumer.position());
        self.log
            .follow(self.aggregator.snapshot(), self.flush(), positions);
        self.observer.snapshot(self.aggregator.snapshot().clone());
    }

    fn read_process(&mut self, now: Instant) {
        self.aggregator
            .record_server_processes(self.server_meter.read());
        let process = metrics_process::collector::collect();
        if let (Some(cpu), Some(resident)) =
            (process.cpu_seconds_total, process.resident_memory_bytes)
        {
            self.aggregator.record_process(cpu, resident, now);
        }
    }

    fn flush(&self) -> Lsn {
        self.actors.context.observed.lock().flush
    }

    fn begin_phase(&mut self, phase: Phase, consumer: Option<&ConsumerId>) {
        tracing::info!(%phase, consumer = consumer.map(|id| &id.name), "a phase begins");
        let at = if self.aggregator.snapshot().phases.is_empty() {
            self.start
        } else {
            Instant::now()
        };
        self.aggregator.begin_phase(phase, consumer, at);
    }

    fn record_ended(&mut self, faults: Vec<EndedFault>) {
        for fault in faults {
            self.aggregator
                .fault_ended(fault.kind, fault.began, Instant::now());
        }
    }

    fn give_up(&mut self, reason: Reason) -> GaveUp {
        tracing::warn!("giving up: {reason}");
        self.aggregator.add_problem(reason);
        GaveUp
    }
}
