//! The thread that polls the publisher's position, clock and slots. It aborts the run itself when a
//! guard trips, so the guards depend on no other thread.

mod guard;
mod holders;
mod reader_watch;
mod slot_watch;
mod timeline_watch;

use std::convert::Infallible;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::Notify;

pub use guard::InitialRetainedWal;
use guard::WalGuard;
use holders::Holders;
use reader_watch::{Newcomer, ReaderWatch};
use slot_watch::{SlotPoll, SlotWatch};
use timeline_watch::{
    TimelineWatch, keep_cleaning_former_primaries, keep_looking_for_later_primary,
};

use crate::actor::{ActorContext, Ready, Threads};
use crate::connect::Connection;
use crate::measure::{POLL_INTERVAL, RunInfo};
use crate::model::names::some_of;
use crate::model::units::seconds;
use crate::model::{EventKind, Reason, ServerRole, SlotProblem, SlotRow, absent_standbys};
use crate::server::{
    Backoff, PositionPoll, SlotPoller, failed_over, foreign_publishers, is_synchronous_standby,
    poll_position, slot_readers, within_answer_limit,
};
use crate::{Error, Lsn, sqlstate};

/// The slots are polled this often, unless one is judged and its confirmations are timed.
const SLOTS_INTERVAL: Duration = Duration::from_millis(500);
/// They are also polled as soon as this much WAL has been written.
const SLOTS_INTERVAL_BYTES: u64 = 8 << 20;
/// The publications that hold our tables are looked up this often, and so are their readers.
const PUBLISHERS_INTERVAL: Duration = Duration::from_secs(1);
/// Writers go on for this long after the guards last saw the slots.
const GUARDED_FOR: Duration = Duration::from_secs(2);
/// A new connection makes this many round trips in a row, for a good reading of the server's clock.
const FIRST_ROUND_TRIPS: usize = 10;

pub struct Monitor {
    threads: Threads,
    slots_wanted: Arc<Notify>,
}

impl Monitor {
    pub fn new(context: &ActorContext) -> Monitor {
        Monitor {
            threads: Threads::new(&context.journal, &context.control),
            slots_wanted: Arc::default(),
        }
    }

    /// Starts the thread, and waits for its first polls.
    pub async fn start(
        &mut self,
        context: ActorContext,
        info: Arc<RunInfo>,
        initial_retained_wal: InitialRetainedWal,
    ) -> Result<()> {
        let guard = WalGuard::new(info.id, &info.plan, initial_retained_wal);
        let (its_context, its_info) = (context.clone(), info.clone());
        let poller = Poller {
            slot_watch: SlotWatch::new(context.clone(), info.clone(), guard),
            reader_watch: ReaderWatch::new(&info.plan, &context.publisher.facts.slots),
            holders: Holders::default(),
            has_looked_under_load: false,
            timeline_watch: TimelineWatch::new(context.clone(), info.clone()),
            context,
            info,
            slots_wanted: self.slots_wanted.clone(),
            slot_poller: SlotPoller::default(),
            needs_statistics: false,
            has_warned_of_publishers: false,
            has_aborted: false,
        };
        let work = async move |ready| {
            tokio::select! {
                () = poller.run(ready) => {}
                () = keep_looking_for_later_primary(its_context.clone(), its_info.clone()) => {}
                () = keep_cleaning_former_primaries(its_context, its_info) => {}
            }
        };
        self.threads.launch("monitor", work).await
    }

    /// Asks for the slots to be polled at once.
    pub fn poll_slots_now(&self) {
        self.slots_wanted.notify_one();
    }

    pub fn threads_have_ended(&self) -> bool {
        self.threads.have_ended()
    }
}

struct Poller {
    context: ActorContext,
    info: Arc<RunInfo>,
    slot_watch: SlotWatch,
    reader_watch: Option<ReaderWatch>,
    holders: Holders,
    /// Whether it has looked for publishers and readers since the load started.
    has_looked_under_load: bool,
    slots_wanted: Arc<Notify>,
    slot_poller: SlotPoller,
    /// Whether the next poll of the slots was asked for, and so must be complete.
    needs_statistics: bool,
    timeline_watch: TimelineWatch,
    has_warned_of_publishers: bool,
    has_aborted: bool,
}

impl Poller {
    async fn run(mut self, ready: Ready) {
        let stop = self.context.control.stop_polling.clone();
        let Some(connected) = stop.run_until_cancelled(self.connect()).await else {
            return;
        };
        let mut connection = ready.report(connected);
        while let Some(mut open) = connection {
            let left = self
                .context
                .publisher
                .when_left(self.timeline_watch.timeline);
            let error = tokio::select! {
                Err(error) = self.keep_polling(&mut open) => error,
                () = left.cancelled() => failed_over(),
                () = stop.cancelled() => {
                    open.close();
                    return;
                }
            };
            drop(open);
            connection = stop
                .run_until_cancelled(self.reconnect(error))
                .await
                .flatten();
        }
    }

    async fn connect(&mut self) -> Result<Connection, Error> {
        let mut connection = self.context.publisher.admin().await?;
        self.timeline_watch.is_new_connection = true;
        self.slot_watch.connection_was_lost();
        self.slot_poller = SlotPoller::default();
        for _ in 0..FIRST_ROUND_TRIPS {
            self.poll(&mut connection, false).await?;
        }
        self.poll(&mut connection, true).await?;
        Ok(connection)
    }

    /// Connects again after `cause`. If that cannot work, it aborts the run.
    async fn reconnect(&mut self, cause: Error) -> Option<Connection> {
        tracing::warn!(error = %cause, "polling the publisher failed");
        self.context.observed.lock().record_failed_poll();
        self.context.control.load.set_guarded_until(None);
        if !cause.is_transient() {
            self.give_up(&cause);
            return None;
        }
        let blind_since = Instant::now();
        let attempt = async || {
            let result = self.connect().await;
            if let Err(error) = &result {
                self.note_refusal(error, blind_since);
            }
            result
        };
        match Backoff::retry(attempt).await {
            Ok(connection) => {
                let text = format!("polling works again after: {cause}");
                self.context
                    .journal
                    .event(EventKind::MonitorReconnect, text);
                Some(connection)
            }
            Err(error) => {
                self.give_up(&error);
                None
            }
        }
    }

    /// Our own writers pause while we are blind. A command cannot, so it is stopped if the server
    /// may be taking its load while it has no room or no time for us.
    fn note_refusal(&mut self, error: &Error, blind_since: Instant) {
        if error.sqlstate() == Some(sqlstate::CANNOT_CONNECT_NOW) {
            self.context.observed.lock().refused_at = Some(Instant::now());
        }
        let may_be_up =
            error.sqlstate() == Some(sqlstate::TOO_MANY_CONNECTIONS) || is_timeout(error);
        let has_command = !self.info.plan.load_command.is_empty();
        if may_be_up && has_command && blind_since.elapsed() > GUARDED_FOR {
            self.abort_run(Reason::GuardKeptOut {
                error: error.to_string(),
            });
        }
    }

    /// Polls until that fails.
    async fn keep_polling(&mut self, connection: &mut Connection) -> Result<Infallible, Error> {
        let slots_interval = match self.info.plan.limits.judge_slot {
            Some(_) => POLL_INTERVAL,
            None => SLOTS_INTERVAL,
        };
        let mut slots_due = Instant::now();
        let mut publishers_due = Instant::now();
        loop {
            let request = tokio::time::timeout(POLL_INTERVAL, self.slots_wanted.notified());
            let is_requested = request.await.is_ok();
            self.needs_statistics = is_requested;
            // A pipeline makes its objects just before the load, so until then every poll looks.
            let is_starting = self.feeds_their_consumer() && !self.has_looked_under_load;
            if is_requested || is_starting || Instant::now() >= publishers_due {
                publishers_due = Instant::now() + PUBLISHERS_INTERVAL;
                let has_load_started = self.context.control.load.start.get().is_some();
                self.look_for_other_publishers(connection).await?;
                self.look_for_other_readers(connection, has_load_started)
                    .await?;
                self.has_looked_under_load = has_load_started;
            }
            if !is_requested && Instant::now() < slots_due {
                let flush = self.poll(connection, false).await?;
                if self.slot_watch.unseen_bytes(flush) < SLOTS_INTERVAL_BYTES {
                    continue;
                }
            }
            slots_due = Instant::now() + slots_interval - POLL_INTERVAL / 2;
            self.poll(connection, true).await?;
        }
    }

    /// Returns the flush position.
    async fn poll(&mut self, connection: &mut Connection, with_slots: bool) -> Result<Lsn, Error> {
        let asked_at = Instant::now();
        // The slots come first. The round trip that follows is then quick, as both ends are awake.
        let mut slots = None;
        if with_slots {
            let poll = self.slot_poller.poll(connection, self.needs_statistics);
            slots = Some(within_answer_limit(poll).await?);
        }
        let poll = within_answer_limit(poll_position(connection)).await?;
        if self.timeline_watch.take(&poll, connection).await? {
            self.slot_watch.start_afresh();
        }
        let step = self
            .context
            .observed
            .lock()
            .record_poll(poll.flush, poll.clock, poll.at);
        if let Some(step) = step {
            let direction = if step > 0.0 { "forward" } else { "back" };
            let text = format!(
                "the publisher's clock was set {direction} by {}",
                seconds(step.abs())
            );
            self.context.journal.event(EventKind::ClockStep, text);
        }
        if let Some(slots) = &slots {
            self.take_slots(slots, asked_at, &poll, connection).await;
            self.holders.update(connection, slots, poll.flush).await?;
        }
        let plan = &self.info.plan;
        let standby_names = poll.synchronous_standby_names;
        let us = &self.context.publisher.facts.application_name;
        if plan.has_reader()
            && !plan.stream.synchronous
            && is_synchronous_standby(&standby_names, us)
        {
            self.abort_run(Reason::BecameSynchronous { standby_names });
        }
        Ok(poll.flush)
    }

    async fn take_slots(
        &mut self,
        slots: &[SlotRow],
        asked_at: Instant,
        poll: &PositionPoll,
        connection: &mut Connection,
    ) {
        let absent = absent_standbys(&poll.synchronized_standby_slots, slots);
        let slot_poll = SlotPoll {
            slots,
            flush: poll.flush,
            absent_standbys: absent.as_deref(),
            is_measuring: self.context.observed.lock().is_measuring(poll.at),
        };
        // The guard goes first, so that whoever waits for this poll finds its problems too.
        if !self.has_aborted {
            match self.slot_watch.take(&slot_poll, connection).await {
                Some(reason) => self.abort_run(reason),
                None => self
                    .context
                    .control
                    .load
                    .set_guarded_until(Some(poll.at + GUARDED_FOR)),
            }
        }
        let mut observed = self.context.observed.lock();
        observed.record_slots(slots, asked_at, poll.at);
        observed.slots.note_holders(&self.holders.by_slot);
        if let Some(names) = &absent {
            observed.slots.note_absent_standbys(slots, names);
        }
    }

    /// Whether the plan itself says how the user's consumer gets our rows.
    fn feeds_their_consumer(&self) -> bool {
        let plan = &self.info.plan;
        plan.pipeline.is_some() || plan.add_to_publication.is_some()
    }

    /// `load` and `--judge-slot` leave it to the user to publish our tables for another consumer,
    /// unless the plan does that. Otherwise nobody may publish them.
    async fn look_for_other_publishers(
        &mut self,
        connection: &mut Connection,
    ) -> Result<(), Error> {
        let plan = &self.info.plan;
        if !plan.has_workload() || self.has_warned_of_publishers {
            return Ok(());
        }
        let publisher = &self.context.publisher;
        let found = within_answer_limit(foreign_publishers(connection, publisher)).await?;
        if found.is_empty() {
            return Ok(());
        }
        let publishers = some_of(found);
        let offers_tables = plan.keep_objects || plan.limits.judge_slot.is_some();
        if offers_tables && !self.feeds_their_consumer() {
            self.has_warned_of_publishers = true;
            self.context.journal.warn(format!(
                "the load's tables were added to {publishers}, whose subscribers need them too"
            ));
        } else {
            self.abort_run(Reason::PublishedByOthers {
                publishers,
                has_pipeline: plan.pipeline.is_some(),
            });
        }
        Ok(())
    }

    /// Before the load, a slot that is in doubt ends the run, as it would have in preflight. Under
    /// load it only warns, since every new slot is in doubt for a moment, whatever it is for.
    async fn look_for_other_readers(
        &mut self,
        connection: &mut Connection,
        has_load_started: bool,
    ) -> Result<(), Error> {
        let Some(watch) = &mut self.reader_watch else {
            return Ok(());
        };
        let readers = within_answer_limit(slot_readers(connection)).await?;
        let publication = watch.publication().to_owned();
        for newcomer in watch.take(&readers, has_load_started) {
            let publication = publication.clone();
            match newcomer {
                Newcomer::Reads(slot) => {
                    let problem = SlotProblem::ReadsOurTables { publication };
                    self.abort_run(Reason::Slot { slot, problem });
                }
                Newcomer::MayRead(slot) => {
                    let problem = SlotProblem::MayReadOurTables { publication };
                    let reason = Reason::Slot { slot, problem };
                    if has_load_started {
                        self.context.journal.warn(reason.to_string());
                    } else {
                        self.abort_run(reason);
                    }
                }
            }
        }
        Ok(())
    }

    fn give_up(&mut self, error: &Error) {
        self.abort_run(Reason::CannotPoll {
            server: ServerRole::Publisher,
            error: error.to_string(),
        });
    }

    fn abort_run(&mut self, reason: Reason) {
        if !self.has_aborted {
            self.has_aborted = true;
            self.context.journal.problem(reason);
            self.context.control.abort_run();
        }
    }
}

fn is_timeout(error: &Error) -> bool {
    match error {
        Error::Io(error) => error.kind() == ErrorKind::TimedOut,
        Error::Connect { cause, .. } => is_timeout(cause),
        _ => false,
    }
}
