//! The life of a reader's thread: it opens the stream, connects again whenever that is lost, and
//! ends it.

use std::time::{Duration, Instant};

use super::error::ReadError;
use super::pump::Pump;
use super::slot::ReaderSlot;
use crate::actor::{Ready, wait_until};
use crate::consumer::whereabouts::{Divergence, Whereabouts};
use crate::measure::POLL_INTERVAL;
use crate::model::{ConsumerId, ConsumerProblem, EventKind, Finding, FindingKind, Reason};
use crate::plan::SlotPlan;
use crate::replication::EventStream;
use crate::server::Backoff;
use crate::{Error, Lsn, sqlstate};

const LAST_LINES_LIMIT: Duration = Duration::from_secs(1);
const CLOSE_LIMIT: Duration = Duration::from_secs(5);

pub struct ReaderThread {
    pub id: ConsumerId,
    pub slot: ReaderSlot,
    pub pump: Pump,
}

impl ReaderThread {
    pub async fn run(mut self, ready: Ready) {
        let stop = self.pump.context.control.stop_reading.clone();
        let Some(opened) = stop.run_until_cancelled(self.open()).await else {
            return;
        };

        let Some(first) = ready.report(opened) else {
            return;
        };
        let mut stream = Some(first);
        let mut is_slot_named = false;
        if let Some(Err(error)) = stop.run_until_cancelled(self.read(&mut stream)).await {
            self.mark_down();
            let problem = self.explain(error).await;
            is_slot_named = matches!(problem, ConsumerProblem::SlotLeftBehind { .. });
            self.give_up(problem);
        }
        self.write_last_lines(stream.as_mut()).await;
        if let Some(stream) = stream {
            self.close(stream).await;
        }
        self.report_missing();
        if !is_slot_named {
            self.slot.warn_if_left_behind().await;
        }
    }

    /// `tail` must have printed what the run has counted, unless its output is blocked.
    async fn write_last_lines(&mut self, stream: Option<&mut EventStream>) {
        if self.pump.output.is_none() {
            return;
        }
        let written = tokio::time::timeout(LAST_LINES_LIMIT, self.pump.write_out(stream)).await;
        if let Ok(Err(error @ ReadError::Output(_))) = written {
            let problem = self.explain(error).await;
            self.give_up(problem);
        }
    }

    async fn open(&mut self) -> Result<EventStream, ReadError> {
        let (stream, start) = self.slot.open().await?;
        if self.slot.copies_subscription {
            self.pump.processor.run_begins = self.pump.context.observed.lock().flush;
        }
        self.pump.processor.start_at(start);
        self.mark_up();
        Ok(stream)
    }

    /// Reads until it is done, through any number of connections. `stream` is `None` between them.
    async fn read(&mut self, stream: &mut Option<EventStream>) -> Result<(), ReadError> {
        self.wait_for_start(stream).await;
        let mut backoff = Backoff::default();
        while let Some(open) = stream {
            let position_before = self.pump.position();
            let Err(error) = self.pump.run(open).await else {
                break;
            };
            let error = error.with_complaint(open.complaint());
            *stream = None;
            if !error.is_transient() {
                return Err(error);
            }
            // What came before the error still counts.
            self.pump.write_out(None).await?;
            self.mark_down();
            let text = format!("the stream is down: {error}");
            self.pump.context.journal.event(EventKind::StreamLost, text);
            if self.pump.position() > position_before {
                backoff = Backoff::default();
            }
            *stream = Some(self.reconnect(&mut backoff).await?);
        }
        Ok(())
    }

    /// Keeps the stream alive, without reading it, while the other readers' slots are being made.
    async fn wait_for_start(&self, stream: &mut Option<EventStream>) {
        let start = &self.pump.context.control.load.start;
        while tokio::time::timeout(POLL_INTERVAL, start.wait())
            .await
            .is_err()
        {
            if let Some(stream) = stream {
                // A connection that is lost meanwhile fails again at the first read.
                let _ = stream.send_due_status(Instant::now());
            }
        }
    }

    async fn reconnect(&mut self, backoff: &mut Backoff) -> Result<EventStream, ReadError> {
        self.pump.processor.reconnect();
        let mut last_error = String::new();
        let (stream, start) = loop {
            backoff.wait().await;
            wait_until(|| !self.pump.faults.lock().stays_away).await;
            let error = match self.try_to_reconnect().await {
                Ok(reconnected) => break reconnected,
                Err(error) => error,
            };
            // The slot that we lost may still take up the server's last place.
            let is_full = error.sqlstate() == Some(sqlstate::CONFIGURATION_LIMIT_EXCEEDED);
            if !error.is_transient() && !is_full {
                return Err(error);
            }
            tracing::debug!(%error, "cannot reconnect yet");
            let text = error.to_string();
            let first_line = text.lines().next().unwrap_or_default();
            if first_line != last_error {
                last_error = first_line.to_owned();
                self.pump
                    .context
                    .journal
                    .info(format!("{} keeps trying: {last_error}", self.id));
            }
        };
        self.pump.state.lock().tally.session.reconnects += 1;
        let text = format!("the stream is up again, from {start}");
        self.pump.context.journal.event(EventKind::Reconnect, text);
        self.mark_up();
        Ok(stream)
    }

    /// Returns the new stream, and where it starts.
    async fn try_to_reconnect(&mut self) -> Result<(EventStream, Lsn), ReadError> {
        let (client, found) = self.slot.look_again().await?;
        if let Some(fork) = found.fork()
            && self.can_go_on_from_fork(&found)
        {
            self.go_back_to_fork(fork, &found).await;
        }
        let from = self.pump.processor.tracker.resume_position();
        let position = self.pump.position();
        if self.slot.kind.survives_a_disconnect() {
            return Ok((self.slot.resume(client, found, from, position).await?, from));
        }
        let (stream, start) = self.slot.replace(client, found, from, position).await?;
        if self.slot.copies_subscription && start <= position {
            return Ok((stream, start));
        }
        self.pump.processor.start_at(start);
        self.pump.state.lock().tally.session.gaps += 1;
        let journal = &self.pump.context.journal;
        journal.event(
            EventKind::Gap,
            format!("nothing was read between {position} and {start}"),
        );
        journal.warn(self.slot.gap_advice());
        Ok((stream, start))
    }

    /// What `tail` has printed cannot be taken back, and a slot that stayed behind cannot go on.
    fn can_go_on_from_fork(&self, found: &Whereabouts) -> bool {
        if !self.slot.kind.survives_a_disconnect() {
            return true;
        }
        self.slot.is_failover_slot && found.has_slot() && self.pump.processor.printer.is_none()
    }

    async fn go_back_to_fork(&mut self, fork: Lsn, found: &Whereabouts) {
        if !self.slot.is_failover_slot
            && let Err(divergence) = found.check_wal(self.pump.position())
        {
            self.pump.context.journal.warn(divergence.to_string());
        }
        if let Some(phantoms) = self.pump.processor.cut_back_to(fork) {
            self.pump.state.lock().tally.record_finding(phantoms);
        }
        if let Some(clock) = &mut self.pump.clock {
            clock.cut_back_to(fork);
        }
        // The new primary's commits are timed by its own clock, which the monitor reads.
        let context = &self.pump.context;
        let timeline = context.publisher.timeline();
        wait_until(|| context.observed.lock().timeline >= timeline).await;
    }

    fn give_up(&mut self, reason: ConsumerProblem) {
        {
            let tally = &mut self.pump.state.lock().tally;
            match &reason {
                ConsumerProblem::CorruptStream { error, .. } => tally.record_finding(Finding {
                    kind: FindingKind::Corrupt,
                    load: None,
                    transactions: 1,
                    text: error.clone(),
                }),
                ConsumerProblem::SlotDropped { .. }
                | ConsumerProblem::SlotInvalidated { .. }
                | ConsumerProblem::SlotMovedOn { .. } => tally.session.gaps += 1,
                _ => {}
            }
        }
        self.pump.context.journal.problem(Reason::Consumer(reason));
        self.pump.context.control.abort_run();
    }

    /// An error that neither its own fields nor the catalog explain is passed on as it came.
    async fn explain(&self, cause: ReadError) -> ConsumerProblem {
        let consumer = self.id.clone();
        let mut error = cause.to_string();
        match cause {
            ReadError::Explained(problem) => return problem,
            ReadError::Server(Error::Protocol(_) | Error::Decode { .. }) => {
                return ConsumerProblem::CorruptStream { consumer, error };
            }
            ReadError::Server(Error::Server(_)) => {
                if let Some(problem) = self.slot.find_problem(self.pump.position()).await {
                    return problem;
                }
            }
            ReadError::Diverged(Divergence::Forked { .. })
                if matches!(self.slot.kind, SlotPlan::Consume(_)) =>
            {
                error += ". Nothing was confirmed there, so a new run goes on from where the slot \
                          was last synchronized. synchronized_standby_slots keeps a failover \
                          slot from running ahead of its standby";
            }
            _ => {}
        }
        ConsumerProblem::CannotRead { consumer, error }
    }

    /// Sends a last confirmation only for the user's slot: ours is about to be dropped.
    async fn close(&self, stream: EventStream) {
        if matches!(self.slot.kind, SlotPlan::Consume(_)) {
            let closed = tokio::time::timeout(CLOSE_LIMIT, stream.close()).await;
            if !matches!(closed, Ok(Ok(()))) {
                self.pump.context.journal.warn(format!(
                    "the server did not answer the last confirmation, so slot {} may send some of what was \
                     printed again",
                    self.slot.name
                ));
            }
        } else {
            stream.abandon();
        }
    }

    fn report_missing(&mut self) {
        let verifier = &mut self.pump.processor.verifier;
        let mut state = self.pump.state.lock();
        if state.has_read_all {
            verifier.expect_all(Instant::now());
        }
        for finding in verifier.all_missing() {
            state.tally.record_finding(finding);
        }
    }

    fn mark_up(&mut self) {
        // The first time, this comes before the load can start, and with it a fault that is due at once.
        self.pump.connected_at = Instant::now();
        let timeline = self.slot.upstream.primary_timeline();
        self.pump.failed_over = self.pump.context.publisher.when_left(timeline);
        self.pump.publish_position();
        let mut state = self.pump.state.lock();
        state.slot.clone_from(&self.slot.name);
        state.down_since = None;
    }

    fn mark_down(&self) {
        self.pump.publish_position();
        self.pump.state.lock().down_since = Some(Instant::now());
    }
}
