//! The supervisor's handle on the subscription of a rehearsal.

use std::collections::HashMap;
use std::time::Instant;

use super::state::Handles;
use crate::measure::{HeadroomMeter, HeadroomUnmeasured, decodable};
use crate::model::{Headroom, RehearsalProblem, RehearsalSlot, TimedCopy};
use crate::server::rehearsal_subscription::table_sizes;
use crate::{Error, Lsn};

/// A copy can fail before any poll sees its worker. It is given up after this many errors.
const MOST_SYNC_ERRORS: u64 = 3;
/// A subscription is given up once it has been without a worker for this many of its retries.
const RETRIES: f64 = 2.0;
/// Other subscriptions can keep the workers for copies busy, so those are awaited this much longer.
const SYNC_WORKER_PATIENCE_SECONDS: f64 = 60.0;

#[derive(Clone)]
pub struct RehearsedSubscription(pub(super) Handles);

impl RehearsedSubscription {
    /// The subscription follows within a poll. Stopping it begins a measurement of its headroom.
    pub fn set_running(&self, should_run: bool) {
        self.0.state.lock().rehearsal.should_run = should_run;
    }

    pub fn applied(&self) -> Lsn {
        self.0.state.lock().applied
    }

    pub fn is_copied(&self) -> bool {
        self.0.state.lock().rehearsal.copy.is_complete
    }

    pub fn copy(&self, enabled_at: Instant, sizes: &HashMap<u32, (u64, u64)>) -> TimedCopy {
        self.0.state.lock().rehearsal.copy.report(enabled_at, sizes)
    }

    pub async fn table_sizes(&self) -> Result<HashMap<u32, (u64, u64)>, Error> {
        let mut admin = self.0.subscriber.server.admin().await?;
        let sizes = table_sizes(&mut admin).await?;
        admin.close();
        Ok(sizes)
    }

    /// Returns the most WAL that any of its slots has retained, of those that are remembered.
    pub fn peak_retained_bytes(&self) -> Option<u64> {
        let name = self.0.report.lock().slot.clone();
        let own = RehearsalSlot::named(&name)?;
        let observed = self.0.context.observed.lock();
        let slots = observed.slots.reports();
        let ours = slots.filter(|slot| slot.name == name || own.has_sync_slot(&slot.name));
        ours.map(|slot| slot.peak_retained_bytes).max()
    }

    /// Whether it has applied all that was written during the pause.
    pub fn is_drained(&self) -> bool {
        let state = self.0.state.lock();
        state
            .rehearsal
            .meter
            .as_ref()
            .is_some_and(HeadroomMeter::is_drained)
    }

    /// Whether the drain has got it to the end of the load.
    pub fn has_applied_the_load(&self) -> bool {
        let state = self.0.state.lock();
        let Some(end) = state.end else {
            return false;
        };
        let has_commits_left = self
            .0
            .backlog
            .lock()
            .front()
            .is_some_and(|next| next.end_lsn <= end);
        state.applied >= decodable(end) && !has_commits_left
    }

    /// Returns the headroom as far as it has been measured, and ends the measurement.
    pub fn take_headroom(&self) -> Result<Headroom, HeadroomUnmeasured> {
        let mut state = self.0.state.lock();
        let meter = state
            .rehearsal
            .meter
            .take()
            .ok_or(HeadroomUnmeasured::LoadEnded)?;
        let backlog = self.0.backlog.lock();
        let waiting = backlog.from(Lsn::ZERO);
        meter.headroom(waiting.map(|commit| (commit.committed_at, commit.amount())))
    }

    /// Says why there is no point in going on, if so. A copy that fails would otherwise read its
    /// table from the publisher again and again.
    pub fn breakdown(&self, enabled_at: Instant) -> Option<RehearsalProblem> {
        let report = self.0.report.lock().clone();
        let (workerless_since, is_copied, worked_at) = {
            let rehearsal = &self.0.state.lock().rehearsal;
            (
                rehearsal.workerless_since,
                rehearsal.copy.is_complete,
                rehearsal.copy.worked_at,
            )
        };
        // An outage is for --max-outage to judge.
        if report.unreachable {
            return None;
        }
        let last_error = || self.0.subscriber.last_error();
        let patience_seconds = RETRIES * report.restart_seconds;
        if workerless_since.is_some_and(|since| since.elapsed().as_secs_f64() > patience_seconds) {
            return Some(RehearsalProblem::NoApplyWorker {
                last_error: last_error(),
            });
        }
        if is_copied {
            return None;
        }
        let sync_errors = report.errors.map_or(0, |errors| errors.sync);
        if report.copy.is_some_and(|copy| copy.failing) || sync_errors >= MOST_SYNC_ERRORS {
            return Some(RehearsalProblem::CopyFails {
                last_error: last_error(),
            });
        }
        let idle_seconds = worked_at.unwrap_or(enabled_at).elapsed().as_secs_f64();
        if idle_seconds > patience_seconds + SYNC_WORKER_PATIENCE_SECONDS {
            return Some(RehearsalProblem::NoSyncWorker {
                last_error: last_error(),
            });
        }
        None
    }
}
