//! Moves one connection's frames through the [`Processor`], and gives the server its feedback.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::task::unconstrained;
use tokio_util::sync::CancellationToken;

use super::ReaderState;
use super::error::ReadError;
use super::injected::{RowAllowance, SharedReaderFaults};
use super::output::Output;
use super::pacing::{LastRead, ReadPacing};
use super::processor::{BatchResult, Processor};
use super::recording::Arrival;
use super::silence::{Silence, SilenceLimits, is_held};
use super::window::ReceiveWindow;
use crate::actor::ActorContext;
use crate::measure::{
    ClockPoll, CommitClock, POLL_INTERVAL, PositionId, PositionSource, decodable,
};
use crate::model::units::Span;
use crate::plan::ReadMode;
use crate::replication::EventStream;
use crate::server::failed_over;
use crate::{Lsn, Timestamp};

const POLLED: &str = "the monitor polls before any consumer starts";
/// A reader that a fault holds back looks this often whether it may go on.
const HELD_BACK_STEP: Duration = Duration::from_millis(2);
/// A reader that wakes later than this after its deadline was not waiting for the server.
const TIMER_SLACK: Duration = Duration::from_millis(20);

pub struct Pump {
    pub context: ActorContext,
    pub position_id: PositionId,
    pub state: Arc<Mutex<ReaderState>>,
    pub faults: SharedReaderFaults,
    pub processor: Processor,
    /// This is `None` without `tail`.
    pub output: Option<Output>,
    /// This is where the last batch ended, until its lines have been written out.
    pub unconfirmed: Option<BatchEnd>,
    pub read_mode: ReadMode,
    pub is_synchronous: bool,
    pub silence_limits: SilenceLimits,
    pub has_reported_silence: bool,
    /// When the present connection was made.
    pub connected_at: Instant,
    /// This is cancelled once another session has found the primary on a later timeline.
    pub failed_over: CancellationToken,
    /// This is `None` until the first batch.
    pub clock: Option<CommitClock>,
}

/// How far the reader had got at the end of a batch.
pub struct BatchEnd {
    position: Lsn,
    confirmable: Lsn,
    is_done: bool,
}

impl Pump {
    pub fn position(&self) -> Lsn {
        self.processor.tracker.position()
    }

    pub fn publish_position(&self) {
        self.publish(&self.batch_end());
    }

    fn batch_end(&self) -> BatchEnd {
        let mut confirmable = self.processor.tracker.resume_position();
        if self.is_synchronous {
            // Commits are waiting for a synchronous standby, so it holds nothing back.
            confirmable = self.position();
        }
        BatchEnd {
            position: self.position(),
            confirmable,
            is_done: self.processor.is_done,
        }
    }

    fn publish(&self, end: &BatchEnd) {
        // A subscription's old backlog is not one of ours.
        if end.position >= decodable(self.processor.run_begins) {
            let mut observed = self.context.observed.lock();
            observed.record_position(self.position_id, end.position, PositionSource::Direct);
        }
        if end.is_done {
            self.state.lock().is_done = true;
            self.context.control.reader_is_done.notify_one();
        }
    }

    /// Reads one connection until the processor is done.
    pub async fn run(&mut self, stream: &mut EventStream) -> Result<(), ReadError> {
        // Each status update asks for a keepalive, so our position is as fresh as the monitor's.
        stream.set_status_interval(POLL_INTERVAL);
        stream.read_in_batches();
        let mut heard_at = Instant::now();
        let mut allowance = RowAllowance::new(heard_at);
        let mut pacing = ReadPacing::new(stream.is_tcp());
        let mut window = ReceiveWindow::new(stream.is_encrypted());
        let mut bytes_read = 0;
        loop {
            let now = Instant::now();
            let faults = *self.faults.lock();
            if faults
                .disconnect_at
                .is_some_and(|at| at > self.connected_at)
            {
                return Err(ReadError::Disconnected);
            }
            let max_rows = allowance.refill(faults.rows_per_second, now);
            let batch = self.process_batch(stream, max_rows, now).await?;
            allowance.spend(batch.rows);
            if self.processor.is_done {
                return self.write_out(Some(stream)).await;
            }

            if bytes_read > 0 || !batch.needs_more_bytes {
                heard_at = now;
            }
            if now >= stream.next_status() {
                self.heartbeat(stream, now - heard_at).await?;
            } else {
                stream.send_due_status(now)?;
            }

            if !batch.needs_more_bytes {
                self.confirm_once_written(Some(stream)).await?;
                tokio::time::sleep(HELD_BACK_STEP).await;
                continue;
            }
            let buffered_before = stream.buffered_bytes();
            // The default allows no pause, and so ends a limit on the window too.
            let mut read = LastRead::default();
            let mut pause = Duration::ZERO;
            if self.read_mode == ReadMode::Auto && faults.rows_per_second.is_none() {
                read = self.describe_read(bytes_read, &batch);
                pause = pacing.pause(read, |bytes| stream.resize_receive_buffer(bytes));
            }
            if let Some(bytes) = window.after_read(read, Instant::now()) {
                stream.limit_window(bytes);
            }
            if !pause.is_zero() || !read_if_ready(stream)? {
                let pause_ends = Instant::now() + pause;
                self.confirm_once_written(Some(stream)).await?;
                stream.send_due_status(now)?;
                self.wait_for_more(stream, pause_ends - Instant::now())
                    .await?;
            }
            bytes_read = stream.buffered_bytes() - buffered_before;
        }
    }

    /// Processes what is buffered, and confirms it unless it has lines to be written out first.
    async fn process_batch(
        &mut self,
        stream: &mut EventStream,
        max_rows: u64,
        now: Instant,
    ) -> Result<BatchResult, ReadError> {
        let arrival = Arrival {
            now,
            elapsed: self.context.control.load.elapsed(now),
            clock: follow_clock(&mut self.clock, &self.context, now),
        };
        let result = stream.read_batch(|batch| {
            let tally = &mut self.state.lock().tally;
            self.processor.process(batch, max_rows, &arrival, tally)
        })?;
        // The previous batch has been written out while this one was processed.
        self.confirm_once_written(Some(stream)).await?;
        self.end_batch();
        if !matches!(self.output, Some(Output::Writing(_))) {
            // This one has no lines, so its confirmation need not wait.
            self.confirm_once_written(Some(stream)).await?;
        }
        Ok(result)
    }

    /// Writes out all that has been processed: the batch that is being written, and any after it.
    pub async fn write_out(
        &mut self,
        mut stream: Option<&mut EventStream>,
    ) -> Result<(), ReadError> {
        self.confirm_once_written(stream.as_deref_mut()).await?;
        self.end_batch();
        self.confirm_once_written(stream).await
    }

    /// Hands what has been printed to the output.
    fn end_batch(&mut self) {
        self.unconfirmed = Some(self.batch_end());
        if let (Some(output), Some(printer)) = (&mut self.output, &mut self.processor.printer) {
            output.begin_write(printer);
        }
    }

    /// Waits until the last batch has been written out, and then tells the run how far it went, and
    /// `stream` too. An output that is closed ends the reading, and confirms nothing.
    async fn confirm_once_written(
        &mut self,
        mut stream: Option<&mut EventStream>,
    ) -> Result<(), ReadError> {
        self.wait_for_output(stream.as_deref_mut()).await?;
        let Some(mut end) = self.unconfirmed.take() else {
            return Ok(());
        };
        if matches!(self.output, Some(Output::Closed)) {
            self.processor.is_done = true;
            end.is_done = true;
        } else if let Some(stream) = stream {
            stream.mark_received(end.position);
            stream.confirm(end.confirmable);
            if self.is_synchronous {
                stream.hurry_confirmation();
            }
        }
        self.publish(&end);
        Ok(())
    }

    /// Keeps `stream` alive for as long as a write blocks.
    async fn wait_for_output(
        &mut self,
        mut stream: Option<&mut EventStream>,
    ) -> Result<(), ReadError> {
        while let Some(output @ Output::Writing(_)) = &mut self.output {
            match tokio::time::timeout(POLL_INTERVAL, output.finish_write()).await {
                Ok(written) => written.map_err(ReadError::Output)?,
                Err(_) => {
                    if let Some(stream) = &mut stream {
                        self.heartbeat(stream, Duration::ZERO).await?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Does what is due ten times a second, however the reading goes.
    async fn heartbeat(
        &mut self,
        stream: &mut EventStream,
        silence: Duration,
    ) -> Result<(), ReadError> {
        if self.failed_over.is_cancelled() {
            return Err(failed_over().into());
        }
        // A walsender holds up the server's shutdown until its client has read all, or has left.
        let refused_at = self.context.observed.lock().refused_at;
        if refused_at.is_some_and(|at| at > self.connected_at) {
            return Err(ReadError::ShuttingDown);
        }
        let now = Instant::now();
        self.judge_silence(silence, now)?;
        follow_clock(&mut self.clock, &self.context, now);
        self.processor
            .report_overdue(now, &mut self.state.lock().tally);
        stream.send_due_status(now)?;
        // A reader that never has to wait must still notice that it is told to stop.
        tokio::task::yield_now().await;
        Ok(())
    }

    fn judge_silence(&mut self, silence: Duration, now: Instant) -> Result<(), ReadError> {
        let slot_is_held = || {
            let slot = self.state.lock().slot.clone();
            is_held(&self.context.observed.lock(), &slot, now)
        };
        match self.silence_limits.judge(silence, slot_is_held) {
            Silence::Short => self.has_reported_silence = false,
            Silence::BusyWalsender if self.has_reported_silence => {}
            Silence::BusyWalsender => {
                self.has_reported_silence = true;
                self.context.journal.info(format!(
                    "the walsender has not answered for {}, but still holds its slot: that counts \
                     as lag, for up to {} (see --max-outage)",
                    Span(Duration::from_secs(silence.as_secs())),
                    Span(self.silence_limits.max_outage)
                ));
            }
            Silence::DeadConnection => return Err(ReadError::Silent(Span(silence))),
        }
        Ok(())
    }

    fn describe_read(&self, bytes: usize, batch: &BatchResult) -> LastRead {
        let now = Instant::now();
        let observed = self.context.observed.lock();
        let clock = observed.clock.expect(POLLED);
        let age = |sent_at: Timestamp| {
            Duration::from_micros(clock.at(now).0.saturating_sub(sent_at.0).max(0) as u64)
        };
        LastRead {
            bytes,
            messages: batch.messages,
            age: batch.sent_at.map(age),
            round_trip: 2 * clock.uncertainty(now),
            allowed_pause: observed.positions.pause(self.position(), now),
            slight_delay: observed.positions.slight_delay(self.position(), now),
        }
    }

    /// Takes the `pause`, and then waits until bytes arrive or a status update is due.
    async fn wait_for_more(
        &self,
        stream: &mut EventStream,
        pause: Duration,
    ) -> Result<(), ReadError> {
        let deadline = stream.next_status();
        let idle_since = Instant::now();
        // tokio's timer cannot wait for less than a millisecond.
        std::thread::sleep(pause);
        let result = unconstrained(poll_fn(|cx| stream.poll_more(cx))).await;

        let woke_at = Instant::now();
        let starved = woke_at - (deadline.max(idle_since + pause) + TIMER_SLACK);
        let session = &mut self.state.lock().tally.session;
        session.waited_seconds += (woke_at - idle_since - starved).as_secs_f64();
        session.starved_seconds += starved.as_secs_f64();
        Ok(result?)
    }
}

/// Brings `clock` up to `now`, with what the monitor has seen.
fn follow_clock<'a>(
    clock: &'a mut Option<CommitClock>,
    context: &ActorContext,
    now: Instant,
) -> &'a CommitClock {
    let poll = {
        let observed = context.observed.lock();
        ClockPoll {
            clock: observed.clock.expect(POLLED),
            asked_at: observed.slots_polled_at.expect(POLLED),
            flush: observed.flush,
        }
    };
    let clock = clock.get_or_insert_with(|| CommitClock::new(poll, now));
    clock.advance(poll, now);
    clock
}

/// Reads what the socket has, without waiting. It returns false if that is nothing.
fn read_if_ready(stream: &mut EventStream) -> Result<bool, ReadError> {
    match unconstrained(poll_fn(|cx| stream.poll_more(cx))).now_or_never() {
        Some(result) => {
            result?;
            Ok(true)
        }
        None => Ok(false),
    }
}
