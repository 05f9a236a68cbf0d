//! Gives each commit that the subscriber has applied its sample, once its tables are ready.

use std::time::{Duration, Instant};

use super::SubscriptionMonitor;
use crate::Error;
use crate::connect::Connection;
use crate::consumer::subscription::state::Handles;
use crate::consumer::subscription::table_watch::TableWatch;
use crate::measure::PositionSource;
use crate::model::names::some_of;
use crate::model::{Behind, SubscriptionProblem};

/// While lag is not measured, its measurement is taken to begin this far ahead.
const NOT_SOON: Duration = Duration::from_secs(3600);

impl SubscriptionMonitor {
    /// Makes the poll of `now` known, and records a sample for each commit that it shows visible.
    pub(super) fn time_commits(&mut self, now: Instant) {
        let Handles {
            position_id,
            backlog,
            ..
        } = &self.run;
        let restart_seconds = self.run.report.lock().restart_seconds;
        let applied = self.worker.applied;
        let mut has_read_the_pause = false;
        let (by_position, is_measuring) = {
            let mut observed = self.run.context.observed.lock();
            if let Some(steering) = &self.steering {
                self.visibility.measured_from =
                    Some(observed.measuring_from.unwrap_or(now + NOT_SOON));
                has_read_the_pause = observed.readers_position() >= Some(steering.enabled_at_lsn);
            }
            observed.record_position(*position_id, applied, PositionSource::Polled(now));
            (
                observed.positions.behind(applied, now),
                observed.is_measuring(now),
            )
        };
        // The lock is held throughout, so that whoever finds the position finds its samples.
        let mut state = self.run.state.lock();
        loop {
            let Some(commit) = backlog.lock().pop_applied(applied) else {
                break;
            };
            self.fork_watch.last_commit = commit.end_lsn;
            if let Some(meter) = &mut state.rehearsal.meter {
                meter.record_applied(commit.committed_at, commit.amount(), now);
            }
            let tables = &self.table_watch.tables;
            self.visibility.add(commit, tables, now, &mut state.tally);
        }
        if let Some(meter) = &mut state.rehearsal.meter
            && has_read_the_pause
        {
            let next = backlog.lock().front().map(|commit| commit.committed_at);
            meter.record_poll(next.unwrap_or(now), now);
        }
        state.polled_at = Some(now);
        state.applied = applied;
        state.has_worker = self.worker.present.is_some();
        state.is_connected = self.worker.is_connected(now);
        state.is_stuck = self.worker.standstill(restart_seconds, now).is_some();

        // The position has no age if it is from before the run, and leaves held commits out.
        let mut oldest = self
            .visibility
            .oldest_held()
            .map(|commit| commit.committed_at);
        if oldest.is_none() && by_position.at_least {
            oldest = backlog.lock().front().map(|commit| commit.committed_at);
        }
        state.behind = oldest.map(|committed_at| Behind {
            seconds: by_position.seconds.max((now - committed_at).as_secs_f64()),
            at_least: false,
            bytes: by_position.bytes,
        });
        if is_measuring && let Some(behind) = state.behind {
            behind.raise(&mut state.peak_behind);
        }
    }

    pub(super) async fn look_at_tables(
        &mut self,
        connection: &mut Connection,
        now: Instant,
    ) -> Result<(), Error> {
        let (published, as_of, is_last_look) = {
            let state = self.run.state.lock();
            let as_of = state.published_at.unwrap_or(now).min(now);
            let is_last_look = state.tables_as_of < state.tables_wanted_at
                && Some(as_of) >= state.tables_wanted_at;
            (state.published.clone(), as_of, is_last_look)
        };
        let has_held_commits = self.visibility.oldest_held().is_some();
        if self.is_dropped || !(is_last_look || self.table_watch.is_due(has_held_commits, now)) {
            return Ok(());
        }
        if is_last_look {
            self.table_watch.forget_signature();
        }
        self.table_watch.look(connection, published).await?;
        let TableWatch { tables, copy, .. } = &self.table_watch;
        let failing = copy.failing_tables(tables, now);
        {
            let mut report = self.run.report.lock();
            tables.describe(&mut report);
            report.copy.clone_from(&copy.report);
            if let Some(copy) = &mut report.copy {
                copy.failing = !failing.is_empty();
            }
        }
        if !failing.is_empty() && !self.has_reported_failing_copy {
            self.has_reported_failing_copy = true;
            let problem = SubscriptionProblem::CopyKeepsFailing {
                tables: some_of(failing),
            };
            self.run
                .context
                .journal
                .warn(self.reason(problem).to_string());
        }
        let mut state = self.run.state.lock();
        self.visibility
            .release(tables, Instant::now(), &mut state.tally);
        state.tables_as_of = Some(as_of);
        if self.run.is_rehearsal && !state.rehearsal.copy.is_complete {
            state
                .rehearsal
                .copy
                .observe_tables(&tables.subscribed, Instant::now());
        }
        Ok(())
    }
}
