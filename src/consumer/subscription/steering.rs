//! Enables and disables a rehearsal's subscription as the supervisor asks. The thread that polls
//! the subscriber does this, and so never takes a stop that was asked for to be a failure.

use std::time::{Duration, Instant};

use super::state::Handles;
use super::worker::WorkerHistory;
use crate::connect::Connection;
use crate::measure::{HeadroomMeter, decodable};
use crate::model::Standstill;
use crate::server::SyncWorker;
use crate::server::rehearsal_subscription::set_enabled;
use crate::{Error, Lsn};

/// The launcher can miss a subscription that is enabled while it starts another worker.
const WAKE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default)]
enum Switch {
    #[default]
    Disabled,
    /// It has been enabled, and its apply worker has yet to be seen.
    Starting {
        since: Instant,
        woken_at: Instant,
    },
    Running,
}

#[derive(Default)]
pub struct Steering {
    switch: Switch,
    /// This counts the apply workers that were asked for.
    pub planned_starts: u64,
    /// This is where the publisher's WAL ended when the subscription was last enabled.
    pub enabled_at_lsn: Lsn,
}

impl Steering {
    /// Whether it is our doing if the subscription has no apply worker.
    pub fn is_holding(&self) -> bool {
        !matches!(self.switch, Switch::Running)
    }

    pub async fn steer(
        &mut self,
        connection: &mut Connection,
        run: &Handles,
        has_worker: bool,
    ) -> Result<(), Error> {
        let id = run.context.publisher.run_id;
        let should_run = run.state.lock().rehearsal.should_run;
        let restart_seconds = run.report.lock().restart_seconds;
        let now = Instant::now();
        match (self.switch, should_run) {
            (Switch::Disabled, false) | (Switch::Running, true) => {}
            (_, false) => {
                set_enabled(connection, id, false).await?;
                self.switch = Switch::Disabled;
                run.state.lock().rehearsal.meter = Some(HeadroomMeter::new(Instant::now()));
            }
            (Switch::Disabled, true) => {
                self.enabled_at_lsn = decodable(run.context.observed.lock().flush);
                if let Some(meter) = &mut run.state.lock().rehearsal.meter {
                    meter.resume(now);
                }
                set_enabled(connection, id, true).await?;
                self.planned_starts += 1;
                self.switch = Switch::Starting {
                    since: now,
                    woken_at: now,
                };
            }
            (Switch::Starting { since, woken_at }, true) => {
                if has_worker || (now - since).as_secs_f64() > restart_seconds {
                    self.switch = Switch::Running;
                } else if now - woken_at >= WAKE_INTERVAL {
                    set_enabled(connection, id, true).await?;
                    self.switch = Switch::Starting {
                        since,
                        woken_at: now,
                    };
                }
            }
        }
        Ok(())
    }
}

/// Tells the supervisor which workers a poll has found.
pub fn record_workers(run: &Handles, apply: &WorkerHistory, sync: &[SyncWorker], now: Instant) {
    let restart_seconds = run.report.lock().restart_seconds;
    let is_workerless = apply.standstill(restart_seconds, now) == Some(Standstill::NoLastingWorker)
        && run.context.observed.lock().publisher_is_up(now);
    let rehearsal = &mut run.state.lock().rehearsal;
    rehearsal.copy.observe_workers(sync, now);
    if apply.present.is_none() {
        rehearsal.copy.worked_at = Some(now);
    }
    if is_workerless {
        rehearsal.workerless_since.get_or_insert(now);
    } else {
        rehearsal.workerless_since = None;
    }
}
