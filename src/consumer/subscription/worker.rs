//! Follows the apply worker from poll to poll: how far it has applied, and whether it gets anywhere.

use std::time::{Duration, Instant};

use crate::Lsn;
use crate::model::Standstill;
use crate::server::{ApplyWorker, WorkerActivity};

/// A worker that has lived this long has connected, even if it has had no message yet.
const CONNECTED_AFTER: Duration = Duration::from_secs(1);

/// A worker that has something to apply, and gets nowhere for this long, is stuck.
const STUCK_AFTER: Duration = Duration::from_secs(4);

pub struct WorkerHistory {
    /// Every commit up to here has been applied.
    pub applied: Lsn,
    pub present: Option<ApplyWorker>,
    /// This counts the workers that were not there at the first poll.
    pub starts: u64,
    starts_without_progress: u64,
    has_polled: bool,
    started_at: Instant,
    /// When it last made progress, or had nothing to do.
    progressed_at: Instant,
    /// Whether a worker has ended since `applied` last moved. The next may only repeat its work,
    /// unless it lasts.
    has_lost_worker: bool,
}

impl WorkerHistory {
    pub fn new(applied: Lsn, now: Instant) -> WorkerHistory {
        WorkerHistory {
            applied,
            present: None,
            starts: 0,
            starts_without_progress: 0,
            has_polled: false,
            started_at: now,
            progressed_at: now,
            has_lost_worker: false,
        }
    }

    /// Takes one poll. `known_applied` is what other sources show, such as the slot, and the
    /// publisher's WAL ends at `end`.
    pub fn observe(
        &mut self,
        worker: Option<ApplyWorker>,
        known_applied: Lsn,
        end: Lsn,
        now: Instant,
    ) {
        let before = std::mem::replace(&mut self.present, worker);
        let pid = self.present.as_ref().map(|worker| worker.pid);
        if pid != before.as_ref().map(|worker| worker.pid) {
            self.started_at = now;
            self.has_lost_worker |= before.is_some();
            if pid.is_some() && self.has_polled {
                self.starts += 1;
                self.starts_without_progress += 1;
            }
        }
        self.has_polled = true;

        let shown = self.present.as_ref().and_then(ApplyWorker::applied);
        let applied = known_applied.max(shown.unwrap_or_default());
        if applied > self.applied {
            self.applied = applied;
            self.has_lost_worker = false;
            self.starts_without_progress = 0;
            self.progressed_at = now;
        }
        // Within one transaction the position can stand still for long.
        if let (Some(before), Some(present)) = (&before, &self.present)
            && (!self.has_lost_worker || now - self.started_at >= STUCK_AFTER)
            && (present.activity == WorkerActivity::Working
                || present.last_message != before.last_message)
        {
            self.progressed_at = now;
        }
        if self.is_connected(now) && self.applied >= end {
            self.progressed_at = now;
        }
    }

    /// Takes the time up to `now` as one in which it could not have made progress.
    pub fn excuse(&mut self, now: Instant) {
        self.progressed_at = now;
        self.starts_without_progress = 0;
    }

    pub fn is_connected(&self, now: Instant) -> bool {
        let Some(worker) = &self.present else {
            return false;
        };
        worker.received.is_some() || now - self.started_at >= CONNECTED_AFTER
    }

    /// Says how the subscription is stuck, if it is. A worker that has stopped gets
    /// `restart_seconds` to come back.
    pub fn standstill(&self, restart_seconds: f64, now: Instant) -> Option<Standstill> {
        let stalled_for = self.stalled_for(now);
        if stalled_for < STUCK_AFTER {
            return None;
        }
        if let Some(present) = &self.present
            && now - self.started_at >= STUCK_AFTER
        {
            return Some(match present.activity {
                WorkerActivity::Idle => Standstill::ReceivesNothing,
                WorkerActivity::Blocked => Standstill::Lock,
                WorkerActivity::Working | WorkerActivity::Unknown => Standstill::Unknown,
            });
        }
        let is_new = self.present.is_some() && self.starts_without_progress < 2;
        if is_new || stalled_for.as_secs_f64() < restart_seconds {
            return None;
        }
        Some(Standstill::NoLastingWorker)
    }

    pub fn stalled_for(&self, now: Instant) -> Duration {
        now - self.progressed_at
    }
}

#[cfg(test)]
mod tests {
    use super::WorkerActivity::{Blocked, Idle, Working};
    use super::*;

    fn worker(pid: u32, received: u64, activity: WorkerActivity) -> Option<ApplyWorker> {
        Some(ApplyWorker {
            pid,
            received: Some(Lsn(received)),
            last_message: None,
            has_had_keepalive: false,
            activity,
        })
    }

    /// Polls once a second, while the slot has confirmed 100 and the WAL ends at 500.
    fn after(polls: &[Option<ApplyWorker>]) -> (u64, u64, u64) {
        let mut now = Instant::now();
        let mut history = WorkerHistory::new(Lsn::ZERO, now);
        for poll in polls {
            now += Duration::from_secs(1);
            history.observe(poll.clone(), Lsn(100), Lsn(500), now);
        }
        let stalled_seconds = history.stalled_for(now).as_secs();
        (history.applied.0, history.starts, stalled_seconds)
    }

    #[test]
    fn the_slot_gives_the_position_of_a_subscription_without_a_worker() {
        assert_eq!(after(&[None, None, None]), (100, 0, 2));
    }

    #[test]
    fn work_within_a_transaction_is_progress_and_a_wait_for_a_lock_is_not() {
        assert_eq!(after(&vec![worker(1, 200, Working); 3]), (199, 0, 0));
        assert_eq!(after(&vec![worker(1, 200, Blocked); 3]), (199, 0, 2));
        assert_eq!(after(&vec![worker(1, 500, Idle); 3]), (500, 0, 0));
    }

    #[test]
    fn a_restart_is_waited_for_and_so_is_the_long_transaction_that_follows_it() {
        let mut now = Instant::now();
        let mut history = WorkerHistory::new(Lsn::ZERO, now);
        let mut after = |seconds: u32, poll: Option<ApplyWorker>| {
            let mut first = None;
            for _ in 0..seconds {
                now += Duration::from_secs(1);
                history.observe(poll.clone(), Lsn(100), Lsn(500), now);
                first = first.or(history.standstill(7.0, now));
            }
            first
        };
        assert_eq!(after(1, worker(1, 200, Working)), None);
        assert_eq!(after(5, None), None);
        assert_eq!(after(30, worker(2, 200, Working)), None);
        assert_eq!(after(7, None), Some(Standstill::NoLastingWorker));
    }

    #[test]
    fn workers_that_repeat_the_same_work_make_no_progress() {
        let polls = [1, 2, 2, 3, 3].map(|pid| worker(pid, 200, Working));
        assert_eq!(after(&polls), (199, 2, 4));
    }
}
