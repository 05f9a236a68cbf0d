//! One writer: waits for each due time, runs the transaction, and recovers from failures.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::pacer::{OVERTIME_SECONDS, Pacer};
use super::pool::{TableAccess, WriterPool};
use super::session::Session;
use super::timer::PreciseTimer;
use super::waits::{HELD_UP_SECONDS, seconds_past_end, wait_for_guards, within_overtime};
use super::write_error::WriteError;
use crate::Error;
use crate::measure::LatestTimes;
use crate::model::{EventKind, Loss, Reason, Stage};
use crate::plan::Arrivals;
use crate::server::{Backoff, failed_over};
use crate::workload::{Effect, Fate, Stamp, WriterCursor};

/// Watching for the end of the load has a cost, which a sleep as short as this is spared.
const SHORT_SLEEP: Duration = Duration::from_millis(10);
const LONGEST_SLEEP_SECONDS: f64 = 3600.0;
/// A writer stops its load after this many failures in a row.
const MAX_FAILURES: u32 = 10;

/// How an attempt at a transaction ended.
enum Attempt {
    Succeeded,
    Failed,
    /// Nothing was sent, because another session is using a table that it needs alone.
    TablesInUse,
    /// Nothing was sent, because the guards went blind or the load ended while it waited.
    NotNow,
}

pub struct Writer<'p> {
    pool: &'p WriterPool,
    session: Session<'p>,
    cursor: WriterCursor<'p>,
    /// A load at the maximum rate has no pacer.
    pacer: Option<Pacer>,
    timer: PreciseTimer,
    /// How many transactions it may send in all.
    quota: u64,
    /// How often the tables had been emptied when it last looked.
    times_emptied: u64,
    failures_in_a_row: u32,
    /// This spaces out the attempts since the last one that succeeded.
    backoff: Backoff,
    /// The effects of the transactions that have no outcome yet, oldest first.
    in_flight: VecDeque<Effect>,
}

impl<'p> Writer<'p> {
    pub async fn connect(
        pool: &'p WriterPool,
        number: usize,
        timer: PreciseTimer,
    ) -> Result<Self, Error> {
        let load = &pool.load;
        let writers = load.writers();
        let poisson_seed = match load.arrivals {
            Arrivals::Poisson => Some(pool.workload.writer_seed(number)),
            Arrivals::Even => None,
        };
        let pacer = load.rate.profile().map(|profile| {
            Pacer::new(profile, load.start.seconds(), number, writers, poisson_seed)
        });
        // The writers take turns, so the first ones send the remainder.
        let quota = match pool.quota {
            Some(quota) => (quota + (writers - 1 - number) as u64) / writers as u64,
            None => u64::MAX,
        };
        let mut session = Session::open(pool, number).await?;
        session.set_timeouts().await?;
        Ok(Writer {
            pool,
            session,
            cursor: WriterCursor::new(&pool.workload, number),
            pacer,
            timer,
            quota,
            times_emptied: 0,
            failures_in_a_row: 0,
            backoff: Backoff::default(),
            in_flight: VecDeque::new(),
        })
    }

    pub async fn run(mut self, start: Instant) {
        let pool = self.pool;
        match pool
            .control
            .abandon
            .run_until_cancelled(self.write(start))
            .await
        {
            Some(Ok(())) => {
                debug_assert!(self.in_flight.is_empty());
                if let Some(timeline) = self.session.timeline {
                    let mut ended_on = pool.ended_on_timeline.lock();
                    *ended_on = Some(timeline.min(ended_on.unwrap_or(timeline)));
                }
                self.session.close();
                return;
            }
            Some(Err(error @ WriteError::OutOfTime)) => {
                pool.journal
                    .warn(format!("load {}: {error}", pool.load.name));
                self.skip_overdue(f64::INFINITY);
            }
            Some(Err(error)) => pool.journal.problem(Reason::LoadStopped {
                load: pool.load.name.to_string(),
                error: error.to_string(),
            }),
            None => self.skip_overdue(f64::INFINITY),
        }
        self.conclude_answered();
        let fate = if self.session.commit_sent {
            Fate::Unknown
        } else {
            Fate::Failed
        };
        while !self.in_flight.is_empty() {
            self.conclude(fate);
        }
    }

    async fn write(&mut self, start: Instant) -> Result<(), WriteError> {
        while self.cursor.next.sequence < self.quota
            && let Some(due) = self.next_due(start).await?
        {
            self.transact(start, due).await?;
        }
        // Once this writer has left, nobody would notice that a crash or a failover undoes its last
        // commits.
        let left = self.session.failed_over.clone();
        let is_at_risk = self.session.is_asynchronous || self.pool.workload.always_leaves_witness;
        if (is_at_risk || left.is_cancelled())
            && let Err(error) = unless_failed_over(&left, self.session.flush_wal()).await
            && error.is_transient()
        {
            self.recover(false).await?;
        }
        Ok(())
    }

    /// Tries the next transaction until it has an outcome, or until it is too late for it.
    async fn transact(&mut self, start: Instant, due: Duration) -> Result<(), WriteError> {
        let pool = self.pool;
        // A due time belongs to one sequence number, so only that one is tried again with it.
        let sequence = self.cursor.next.sequence;
        let mut depth = pool.load.pipeline_depth();
        let mut in_use_since = None;
        while self.cursor.next.sequence == sequence {
            // What keeps going wrong gets no more time than the overtime.
            let mut allowance = HELD_UP_SECONDS;
            if self.failures_in_a_row > 1 || in_use_since.is_some() {
                allowance = OVERTIME_SECONDS;
            }
            if !wait_for_guards(&pool.control).await || seconds_past_end(&pool.control) > allowance
            {
                if self.pacer.is_some() {
                    pool.tally.lock().counts.skipped += 1;
                }
                break;
            }
            match self.attempt(start, due, depth).await? {
                Attempt::Succeeded | Attempt::NotNow => continue,
                Attempt::Failed => depth = 1,
                Attempt::TablesInUse => {
                    let since = *in_use_since.get_or_insert_with(Instant::now);
                    pool.report_tables_in_use(since.elapsed())?;
                }
            }
            within_overtime(&pool.control, self.backoff.wait()).await;
        }
        Ok(())
    }

    /// Waits until the next transaction is due, and returns when that was, unless the load is over.
    async fn next_due(&mut self, start: Instant) -> Result<Option<Duration>, WriteError> {
        let control = &self.pool.control;
        loop {
            let now = start.elapsed().as_secs_f64();
            self.skip_overdue(now);
            let due = match &self.pacer {
                Some(pacer) => pacer.due(),
                None => now.max(self.pool.load.start.seconds()),
            };
            if due >= control.end_seconds() {
                return Ok(None);
            }
            if due <= now {
                if let Some(pacer) = &mut self.pacer {
                    pacer.advance();
                }
                return Ok(Some(Duration::from_secs_f64(due)));
            }
            let wait = Duration::from_secs_f64((due - now).min(LONGEST_SLEEP_SECONDS));
            let sleep = self.timer.sleep(wait);
            if wait <= SHORT_SLEEP {
                sleep.await?;
            } else if let Some(slept) = control.ended.run_until_cancelled(sleep).await {
                slept?;
            }
        }
    }

    fn skip_overdue(&mut self, now: f64) {
        let Some(pacer) = &mut self.pacer else {
            return;
        };
        let skipped = pacer.skip_overdue(now, self.pool.control.end_seconds());
        if skipped > 0 {
            self.pool.tally.lock().counts.skipped += skipped;
        }
    }

    /// Tries the next transaction once, or a pipeline of up to `depth`.
    async fn attempt(
        &mut self,
        start: Instant,
        due: Duration,
        depth: u64,
    ) -> Result<Attempt, WriteError> {
        let pool = self.pool;
        let planned = pool.workload.script(self.cursor.next);
        let is_exclusive = planned.needs_tables_alone() || pool.should_trim(self.cursor.next);
        let mut access = pool.tables.access(is_exclusive).await;
        if !pool.control.is_guarded(Instant::now())
            || seconds_past_end(&pool.control) > HELD_UP_SECONDS
        {
            return Ok(Attempt::NotNow);
        }
        self.notice_emptied_tables(&access);
        self.cursor.notice_times_emptied(access.times_emptied());
        // Another writer may have trimmed the tables while this one waited for them.
        let trims = is_exclusive && pool.should_trim(self.cursor.next);
        let aborts = planned.aborts && !trims;
        let first = Stamp {
            due_micros: pool.workload.due_micros(due),
            trims,
            ..self.cursor.next
        };
        let count = if is_exclusive {
            1
        } else {
            depth.min(self.quota - first.sequence)
        };

        let sent = start.elapsed();
        self.session.start(count > 1);
        let left = self.session.failed_over.clone();
        let mut result = Ok(());
        if is_exclusive {
            match unless_failed_over(&left, self.lock_tables(first)).await {
                Ok(true) => {}
                Ok(false) => return Ok(Attempt::TablesInUse),
                Err(error) => result = Err(error.into()),
            }
        }
        if result.is_ok() {
            result = unless_failed_over(&left, self.send(first, count)).await;
        }
        let mut commit_time = None;
        if result.is_ok() {
            self.cursor.session_lives();
            if !aborts {
                commit_time = Some(start.elapsed() - sent);
            }
        }
        self.conclude_answered();
        let fate = match result {
            Ok(()) if aborts => Fate::RolledBack,
            Ok(()) => Fate::Committed,
            Err(error) => self.after_failure(error).await?,
        };
        if fate == Fate::Committed && (planned.truncates || trims) {
            pool.tables.mark_emptied(&mut access);
            self.notice_emptied_tables(&access);
            if trims {
                tracing::debug!(load = %pool.load.name, "emptied the full tables");
                pool.tally.lock().counts.trims += 1;
            }
        }
        self.conclude(fate);

        // Without a pacer, a transaction is due when it is sent.
        let sent = if self.pacer.is_some() { sent } else { due };
        let times = LatestTimes {
            due,
            sent,
            done: start.elapsed(),
        };
        self.record(
            self.cursor.next.sequence - first.sequence,
            times,
            commit_time,
        );
        match fate {
            Fate::Committed | Fate::RolledBack => Ok(Attempt::Succeeded),
            Fate::Failed | Fate::Unknown | Fate::Undone => Ok(Attempt::Failed),
        }
    }

    /// Locks the tables that a transaction is going to truncate or alter, unless one is in use.
    async fn lock_tables(&mut self, stamp: Stamp) -> Result<bool, Error> {
        let tables = self.pool.tables_needed_alone(stamp);
        if tables.is_empty() {
            return Ok(true);
        }
        self.session.try_lock(&tables).await
    }

    fn notice_emptied_tables(&mut self, access: &TableAccess<'_>) {
        if self.times_emptied != access.times_emptied() {
            self.times_emptied = access.times_emptied();
            self.cursor.tables_emptied();
        }
    }

    /// Records the times of `transactions` that ended together.
    fn record(&mut self, transactions: u64, times: LatestTimes, commit_time: Option<Duration>) {
        if transactions == 0 {
            return;
        }
        let in_warmup = times.due < self.pool.warmup;
        let delay = times.sent.saturating_sub(times.due);
        let mut tally = self.pool.tally.lock();
        tally.latest.advance_to(times);
        for _ in 0..transactions {
            tally.samples.record(Stage::ScheduleDelay, delay, in_warmup);
            if let Some(commit_time) = commit_time {
                tally.samples.record(Stage::Commit, commit_time, in_warmup);
            }
        }
    }

    /// Sends `count` transactions, from `stamp` on, and waits for the end of the last.
    async fn send(&mut self, mut stamp: Stamp, count: u64) -> Result<(), WriteError> {
        for _ in 0..count {
            let mut script = self.pool.workload.script(stamp);
            let rows = self.cursor.announce(stamp);
            // The transaction is in flight from here on, in case this future is dropped. Its
            // effect is known only once the script has run.
            let place = self.in_flight.len();
            self.in_flight.push_back(script.effect);
            let result = self.session.execute(stamp, rows, &mut script).await;
            self.in_flight[place] = script.effect;
            result?;
            stamp = script.effect.stamp_after(stamp);
        }
        self.session.sync().await
    }

    /// Concludes the pipelined transactions whose commit was answered. The last stays in flight.
    fn conclude_answered(&mut self) {
        for _ in 0..std::mem::take(&mut self.session.commits_answered) {
            if self.in_flight.len() > 1 {
                self.conclude(Fate::Committed);
            }
        }
    }

    /// Gives the oldest transaction in flight its outcome.
    fn conclude(&mut self, fate: Fate) {
        let Some(effect) = self.in_flight.pop_front() else {
            return;
        };
        if matches!(fate, Fate::Committed | Fate::RolledBack) {
            self.failures_in_a_row = 0;
            self.backoff = Backoff::default();
        }
        let row_bytes = self.pool.workload.shape.stored_row_bytes();
        self.pool.tables.add_bytes(effect.written_rows * row_bytes);
        self.cursor
            .conclude(fate, &effect, &mut self.pool.tally.lock().counts);
    }

    /// Finds out what became of the transactions in flight, unless the load cannot go on. It
    /// concludes all but the last, whose fate it returns.
    async fn after_failure(&mut self, error: WriteError) -> Result<Fate, WriteError> {
        if !error.is_retryable() {
            if matches!(&error, WriteError::Server(cause) if cause.sqlstate().is_some()) {
                // The server refused the transaction, so it is not in doubt.
                self.session.commit_sent = false;
            }
            return Err(error);
        }
        self.failures_in_a_row += 1;
        if self.failures_in_a_row >= MAX_FAILURES {
            return Err(WriteError::KeepsFailing {
                attempts: MAX_FAILURES,
                last: Box::new(error),
            });
        }
        if let WriteError::RowGone = error {
            self.cursor.next.keys.abandon();
        }
        let number = self.cursor.next.writer;
        let text = format!(
            "writer {number} of load {} reconnects: {error}",
            self.pool.load.name
        );
        self.pool.journal.event(EventKind::WriterReconnect, text);
        let in_doubt = self.session.commit_sent;
        let timeline = self.session.timeline;
        let newest = self.recover(in_doubt).await?;
        let has_failed_over = self.session.timeline != timeline;
        loop {
            let fate = match self.in_flight.front() {
                Some(effect) if in_doubt => match self.cursor.judge(effect, newest) {
                    Fate::Failed if has_failed_over => Fate::Undone,
                    fate => fate,
                },
                _ => Fate::Failed,
            };
            if self.in_flight.len() <= 1 {
                return Ok(fate);
            }
            self.conclude(fate);
        }
    }

    /// Gets a new session. If a commit is in doubt, it returns the newest that the tables show.
    async fn recover(&mut self, in_doubt: bool) -> Result<Option<Stamp>, WriteError> {
        let pool = self.pool;
        let number = self.cursor.next.writer;
        let was_asynchronous = self.session.is_asynchronous;
        let old_timeline = self.session.timeline;
        let asked_for_standby = self.session.asks_for_standby;
        let reconnect = Backoff::retry(async || {
            let mut session = Session::open(pool, number).await?;
            let mut newest = None;
            if (in_doubt || was_asynchronous) && session.timeline == old_timeline {
                newest = session.newest_stamp().await?;
            }
            if was_asynchronous {
                // What the tables show counts as durable from here on, so it must be.
                session.flush_wal().await?;
            }
            session.set_timeouts().await?;
            Ok((session, newest))
        });
        let Ok(reconnected) = tokio::time::timeout(pool.max_outage.0, reconnect).await else {
            return Err(WriteError::Outage(pool.max_outage));
        };
        let (session, newest) = reconnected?;
        self.session = session;
        if self.session.timeline != old_timeline
            && let Some(timeline) = old_timeline
            && let Some(survivors) = pool.survey.take(number).await
        {
            let mut tally = pool.tally.lock();
            let commits = self.cursor.fail_over(&survivors, &mut tally.counts);
            if commits > 0 {
                tally.losses.push(Loss {
                    timeline,
                    commits,
                    asked_for_standby,
                });
            }
            return Ok(survivors.newest);
        }
        if was_asynchronous {
            self.cursor
                .doubt_after(newest, &mut pool.tally.lock().counts);
        }
        Ok(newest)
    }
}

/// A primary that has been replaced may never answer, or may go on taking commits that are lost.
async fn unless_failed_over<T, E: From<Error>>(
    left: &CancellationToken,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    match left.run_until_cancelled(work).await {
        Some(result) => result,
        None => Err(failed_over().into()),
    }
}
