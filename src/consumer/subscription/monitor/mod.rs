//! The thread that follows the subscriber. It polls how far that has applied, gives each commit
//! that our reader has seen its sample, and keeps the subscription's report current.

mod commit_times;

use std::convert::Infallible;
use std::time::{Duration, Instant};

use super::conclusion::conclude;
use super::fork_watch::ForkWatch;
use super::own::OwnSubscription;
use super::pace::{SUBSCRIBER_POLL_INTERVAL, time_to_poll};
use super::state::Handles;
use super::steering::{Steering, record_workers};
use super::table_watch::TableWatch;
use super::visibility::Visibility;
use super::worker::WorkerHistory;
use crate::actor::Ready;
use crate::connect::Connection;
use crate::measure::decodable;
use crate::model::{EventKind, Reason, ServerRole, SubscriptionErrors, SubscriptionProblem};
use crate::server::{
    ApplyWorker, Backoff, SubscriptionRow, WorkerActivity, poll_errors, poll_workers,
    prepare_worker_poll, within_answer_limit,
};
use crate::{Error, Lsn};

/// `pg_subscription` and the counters are read this often.
const CATALOG_INTERVAL: Duration = Duration::from_secs(1);
/// This is the least `logical_decoding_work_mem`, which a transaction fills before it is streamed.
const NEVER_STREAMED_BYTES: u64 = 64 << 10;

pub struct SubscriptionMonitor {
    run: Handles,
    /// This is the subscription as the run found or made it.
    subscription: SubscriptionRow,
    own: Option<OwnSubscription>,
    /// Only a rehearsal has this.
    steering: Option<Steering>,
    worker: WorkerHistory,
    visibility: Visibility,
    fork_watch: ForkWatch,
    table_watch: TableWatch,
    moved_at: Instant,
    /// This is the last poll before the connection was lost, until there is a new one.
    silent_since: Option<Instant>,
    catalog_due: Instant,
    last_counters: Option<SubscriptionErrors>,
    /// A position that the worker has received, until the publisher has been seen to have it.
    unchecked: Option<(Lsn, Instant)>,
    is_dropped: bool,
    /// Whether a stop of the worker has been reported since the last progress.
    has_reported_stop: bool,
    has_reported_failing_copy: bool,
}

impl SubscriptionMonitor {
    pub fn new(run: Handles, subscription: SubscriptionRow, own: Option<OwnSubscription>) -> Self {
        let now = Instant::now();
        let start = own.as_ref().map_or(Lsn::ZERO, |own| own.start);
        SubscriptionMonitor {
            steering: run.is_rehearsal.then(Steering::default),
            run,
            table_watch: TableWatch::new(subscription.oid),
            subscription,
            own,
            worker: WorkerHistory::new(start, now),
            visibility: Visibility::default(),
            fork_watch: ForkWatch::default(),
            moved_at: now,
            silent_since: None,
            catalog_due: now,
            last_counters: None,
            unchecked: None,
            is_dropped: false,
            has_reported_stop: false,
            has_reported_failing_copy: false,
        }
    }

    /// It is ready after its first poll, which fills the report.
    pub async fn run(mut self, ready: Ready) {
        let stop = self.run.context.control.stop_polling.clone();
        let Some(connected) = stop.run_until_cancelled(self.connect()).await else {
            return;
        };
        let mut first = ready.report(connected);
        if first.is_none() {
            return;
        }
        let polling = Backoff::retry(async || {
            let connection = match first.take() {
                Some(connection) => connection,
                None => self.connect().await?,
            };
            self.count_silence();
            self.run.report.lock().unreachable = false;
            let Err(error) = self.poll_until_error(connection).await;
            self.note_silence(&error);
            Err::<Infallible, Error>(error)
        });
        if let Some(Err(error)) = stop.run_until_cancelled(polling).await {
            self.run.context.journal.problem(Reason::CannotPoll {
                server: ServerRole::Subscriber,
                error: error.to_string(),
            });
        }
        self.count_silence();
        match &self.own {
            Some(own) => own.warn_if_left_behind().await,
            None => self.conclude(),
        }
    }

    fn note_silence(&mut self, error: &Error) {
        self.silent_since = self.run.state.lock().polled_at;
        self.run.report.lock().unreachable = true;
        self.run.context.journal.warn(format!(
            "the connection to the subscriber was lost: {error}"
        ));
    }

    /// This also ends a silence that lasts until the end of the run.
    fn count_silence(&mut self) {
        if let Some(since) = self.silent_since.take() {
            let longest = &mut self.run.report.lock().longest_unreachable_seconds;
            *longest = longest.max(since.elapsed().as_secs_f64());
        }
    }

    async fn connect(&mut self) -> Result<Connection, Error> {
        let mut connection = self.run.subscriber.server.admin().await?;
        if let Some(own) = &mut self.own {
            own.note_connection();
        }
        within_answer_limit(prepare_worker_poll(&mut connection, self.subscription.oid)).await?;
        within_answer_limit(self.poll(&mut connection)).await?;
        Ok(connection)
    }

    async fn poll_until_error(&mut self, mut connection: Connection) -> Result<Infallible, Error> {
        loop {
            let polled_at = Instant::now();
            // A commit that comes meanwhile shortens the wait.
            while self.time_to_poll(polled_at) > SUBSCRIBER_POLL_INTERVAL / 2 {
                tokio::time::sleep(SUBSCRIBER_POLL_INTERVAL / 4).await;
            }
            // tokio's timer would add up to a millisecond, and this thread has nothing else to do.
            std::thread::sleep(self.time_to_poll(polled_at).min(SUBSCRIBER_POLL_INTERVAL));
            within_answer_limit(self.poll(&mut connection)).await?;
        }
    }

    fn time_to_poll(&self, polled_at: Instant) -> Duration {
        if self.run.state.lock().rehearsal.is_timing() {
            return SUBSCRIBER_POLL_INTERVAL.saturating_sub(polled_at.elapsed());
        }
        if !self.run.has_reader {
            return time_to_poll(polled_at.elapsed(), None, None);
        }
        let backlog = self.run.backlog.lock();
        let oldest_age = backlog.front().map(|commit| commit.committed_at.elapsed());
        time_to_poll(
            polled_at.elapsed(),
            oldest_age,
            Some(self.moved_at.elapsed()),
        )
    }

    async fn poll(&mut self, connection: &mut Connection) -> Result<(), Error> {
        if let Some(steering) = &mut self.steering {
            steering
                .steer(connection, &self.run, self.worker.present.is_some())
                .await?;
        }
        let is_catalog_due = Instant::now() >= self.catalog_due;
        let workers =
            poll_workers(connection, self.worker.present.as_ref(), is_catalog_due).await?;
        let now = Instant::now();
        let has_stopped =
            self.worker.present.is_some() && workers.apply.is_none() && !self.is_held();
        self.follow_fork();
        self.follow_worker(workers.apply, now);
        self.table_watch.copy.observe_workers(&workers.sync);
        if has_stopped || is_catalog_due {
            self.catalog_due = now + CATALOG_INTERVAL;
            self.read_catalog(connection).await?;
            self.check_publisher(now);
        }
        if has_stopped && !self.has_reported_stop {
            self.report_stop();
        }
        self.time_commits(now);
        self.look_at_tables(connection, now).await?;
        if self.run.is_rehearsal {
            record_workers(&self.run, &self.worker, &workers.sync, now);
        }

        let (is_enabled, apply_errors) = {
            let report = self.run.report.lock();
            (
                report.enabled,
                report.errors.as_ref().map(|errors| errors.apply),
            )
        };
        match &mut self.own {
            Some(own) if self.worker.present.is_some() => own.note_worker(),
            Some(own) if self.is_dropped => own.note_no_worker(None, apply_errors, now).await,
            Some(own) => {
                own.note_no_worker(Some(is_enabled), apply_errors, now)
                    .await
            }
            None => {}
        }
        Ok(())
    }

    /// Whether a rehearsal keeps the subscription from running.
    fn is_held(&self) -> bool {
        self.steering.as_ref().is_some_and(Steering::is_holding)
    }

    /// Walsoak's own subscription is judged by its tables instead.
    fn follow_fork(&mut self) {
        let latest = self.run.context.observed.lock().last_fork;
        let Some(fork) = self.fork_watch.notice(latest) else {
            return;
        };
        let problem = self
            .fork_watch
            .judge(&self.subscription.name, fork, self.worker.applied);
        if let (Some(problem), None) = (problem, &self.own) {
            self.run.context.journal.warn(problem.to_string());
            self.run
                .context
                .journal
                .objection(Reason::Failover(problem));
        }
        self.worker.applied = self.worker.applied.min(fork.lsn);
        self.visibility.cut_back_to(fork.lsn);
    }

    fn follow_worker(&mut self, worker: Option<ApplyWorker>, now: Instant) {
        let (confirmed, flush) = {
            let observed = self.run.context.observed.lock();
            let slot = self
                .subscription
                .slot
                .as_ref()
                .and_then(|name| observed.slots.get(name));
            (slot.and_then(|slot| slot.confirmed), observed.flush)
        };
        let known = confirmed.max(self.commit_before_lock(worker.as_ref()));
        let applied_before = self.worker.applied;
        self.worker
            .observe(worker, known.unwrap_or_default(), decodable(flush), now);
        self.visibility.record_position(self.worker.applied, now);
        if self.is_held() {
            self.worker.excuse(now);
        }
        {
            let planned = self
                .steering
                .as_ref()
                .map_or(0, |steering| steering.planned_starts);
            let starts = &mut self.run.report.lock().worker_starts;
            *starts = self.worker.starts.saturating_sub(planned).max(*starts);
        }
        if self.worker.present.is_none() {
            self.table_watch.copy.forget_attempts();
        }
        if self.worker.applied > applied_before {
            self.moved_at = now;
            self.has_reported_stop = false;
            if let Some(own) = &mut self.own {
                own.note_progress();
            }
        }
    }

    /// A worker still shows the end of one commit while it applies the first rows of the next. If
    /// it waits for a lock there, that commit is done. Only a transaction that was streamed has its
    /// rows applied at its own end.
    fn commit_before_lock(&self, worker: Option<&ApplyWorker>) -> Option<Lsn> {
        let worker = worker?;
        let backlog = self.run.backlog.lock();
        let commit = backlog.front()?;
        let is_done = worker.activity == WorkerActivity::Blocked
            && worker.received == Some(commit.end_lsn)
            && commit.work.bytes < NEVER_STREAMED_BYTES
            && !commit.work.streamed;
        is_done.then_some(commit.end_lsn)
    }

    async fn read_catalog(&mut self, connection: &mut Connection) -> Result<(), Error> {
        let oid = self.subscription.oid;
        let Some(row) = SubscriptionRow::by_oid(connection, oid).await? else {
            if !self.is_dropped && self.own.is_none() {
                self.run
                    .context
                    .journal
                    .problem(self.reason(SubscriptionProblem::Dropped));
            }
            self.is_dropped = true;
            self.run.report.lock().enabled = false;
            return Ok(());
        };
        let counters = poll_errors(connection, oid).await?;
        let mut report = self.run.report.lock();
        let has_other_publications = row.publications != report.publications;
        if has_other_publications && self.run.has_reader {
            let reason = self.reason(SubscriptionProblem::OtherPublications);
            self.run.context.journal.objection(reason);
        }
        report.enabled = row.enabled || self.is_held();
        report.disable_on_error = row.disable_on_error;
        report.publications = row.publications;
        let Some(counters) = counters else {
            return Ok(());
        };
        if connection.major_version() >= 18 {
            report.conflicts_on_server = Some(counters.conflicts.values().sum());
        }
        // All that our own subscription has counted is the run's.
        let before = match self.own {
            Some(_) => SubscriptionErrors::default(),
            None => counters.clone(),
        };
        let last = self.last_counters.replace(counters.clone());
        let last = last.unwrap_or(before.clone());
        report.errors_before.get_or_insert(before);
        let errors = report.errors.get_or_insert_default();
        let had_apply_errors = errors.apply > 0;
        errors.add_gain(&last, &counters);
        if errors.apply > 0 && !had_apply_errors {
            let error = self.run.subscriber.last_error();
            let text = format!("the subscriber had an apply error: {error}");
            self.run.context.journal.warn(text);
        }
        Ok(())
    }

    /// Preflight cannot tell whose subscription it is while that has no worker. A worker that has
    /// received more than our publisher has written shows it.
    fn check_publisher(&mut self, now: Instant) {
        let observed = self.run.context.observed.lock();
        if let Some((received, seen_at)) = self.unchecked {
            if observed.slots_polled_at <= Some(seen_at) {
                return;
            }
            if received > observed.flush && self.own.is_none() && !self.fork_watch.has_seen_fork() {
                let problem = SubscriptionProblem::OtherPublisher { received };
                self.run.context.journal.problem(self.reason(problem));
            }
        }
        let received = self
            .worker
            .present
            .as_ref()
            .and_then(|worker| worker.received);
        self.unchecked = received.map(|received| (received, now));
    }

    fn report_stop(&mut self) {
        self.has_reported_stop = true;
        let cause = if self.is_dropped {
            "the subscription was dropped".into()
        } else if self.run.report.lock().enabled {
            self.run.subscriber.last_error()
        } else {
            "the subscription was disabled".into()
        };
        let text = format!("the apply worker has stopped: {cause}");
        self.run
            .context
            .journal
            .event(EventKind::ApplyStopped, text);
    }

    fn conclude(&mut self) {
        let (tables, visibility) = (&self.table_watch, &mut self.visibility);
        let problems = conclude(&self.run, &self.worker, tables, visibility);
        if !self.is_dropped {
            for problem in problems {
                self.run.context.journal.objection(self.reason(problem));
            }
        }
    }

    fn reason(&self, problem: SubscriptionProblem) -> Reason {
        let name = self.subscription.name.clone();
        Reason::Subscription { name, problem }
    }
}
