//! Follows a subscription's initial copy: how fast it goes, what is left, and which tables fail.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use super::tables::Tables;
use crate::model::{CopyReport, TableState};
use crate::server::SyncWorker;

/// The rates go by this much of the past.
const RATE_WINDOW: Duration = Duration::from_secs(10);
/// A table's worker, slot and snapshot take about as long as copying this much.
const BYTES_PER_TABLE: f64 = 256e3;
/// A table can have more rows than the publisher's estimate, so it is never taken as all but done.
const MOST_DONE: f64 = 0.99;
/// A table whose copy has been without a worker counts as failing for this long.
const FAILURE_MEMORY: Duration = Duration::from_secs(10);

/// A row of `pg_stat_progress_copy`.
#[derive(Debug, Clone, Copy)]
pub struct CopyProgress {
    pub pid: u32,
    pub table: u32,
    pub bytes: u64,
    pub rows: u64,
}

#[derive(Clone, Copy)]
struct Reading {
    at: Instant,
    bytes: u64,
    /// This is in the publisher's bytes, which are not those that COPY sends.
    work_left: f64,
}

/// What has become of the sync workers of one table.
#[derive(Default)]
struct Attempts {
    last_pid: Option<u32>,
    restarts: u32,
    /// How often the copy was seen begun and without a worker, and when that last was.
    interruptions: u32,
    interrupted_at: Option<Instant>,
}

#[derive(Default)]
pub struct CopyWatch {
    pub report: Option<CopyReport>,
    /// How much each worker had copied at the last look. This is `None` before the first.
    bytes_by_pid: Option<HashMap<u32, u64>>,
    /// This is empty while no copy is under way.
    readings: VecDeque<Reading>,
    seconds_copying: f64,
    attempts: HashMap<u32, Attempts>,
}

impl CopyWatch {
    pub fn observe_workers(&mut self, workers: &[SyncWorker]) {
        for worker in workers {
            let attempts = self.attempts.entry(worker.table).or_default();
            let before = attempts.last_pid.replace(worker.pid);
            if before.is_some_and(|pid| pid != worker.pid) {
                attempts.restarts += 1;
            }
        }
    }

    /// Notes a table whose copy has begun and has no worker. A worker leaves it so only by failing.
    pub fn observe_interruption(&mut self, table: u32, now: Instant) {
        let attempts = self.attempts.entry(table).or_default();
        attempts.interruptions += 1;
        attempts.interrupted_at = Some(now);
    }

    /// Call this when there is no apply worker, since its sync workers then end without a fault.
    pub fn forget_attempts(&mut self) {
        self.attempts.clear();
    }

    pub fn failing_tables<'t>(&self, tables: &'t Tables, now: Instant) -> Vec<&'t String> {
        let mut names = Vec::new();
        for (name, rel) in tables.being_copied() {
            let Some(attempts) = self.attempts.get(&rel.oid) else {
                continue;
            };
            let is_recent = attempts
                .interrupted_at
                .is_some_and(|at| now - at < FAILURE_MEMORY);
            if attempts.restarts >= 2 || (attempts.interruptions >= 2 && is_recent) {
                names.push(name);
            }
        }
        names
    }

    pub fn observe(&mut self, tables: &Tables, progress: &[CopyProgress], now: Instant) {
        let new_bytes = self.take_new_bytes(progress);
        let mut attempts = HashMap::new();
        let mut tables_left = 0;
        let mut work_left = 0.0;
        for (name, rel) in tables.being_copied() {
            attempts.extend(self.attempts.remove_entry(&rel.oid));
            tables_left += 1;
            let size = tables.size(name);
            let mut share_done = 0.0;
            if rel.state == TableState::CatchingUp {
                share_done = 1.0;
            } else if let Some(copy) = progress.iter().find(|copy| copy.table == rel.oid)
                && size.rows > 0.0
            {
                share_done = (copy.rows as f64 / size.rows).min(MOST_DONE);
            }
            work_left += BYTES_PER_TABLE + size.bytes * (1.0 - share_done);
        }
        self.attempts = attempts;
        if tables_left == 0 && self.readings.is_empty() {
            return;
        }

        let report = self.report.get_or_insert_default();
        report.tables = tables.subscribed.len() as u64;
        report.tables_done = report.tables - tables_left;
        report.bytes = report.bytes.saturating_add(new_bytes);
        report.seconds_left = None;
        if let Some(last) = self.readings.back() {
            self.seconds_copying += (now - last.at).as_secs_f64();
        }
        if tables_left == 0 {
            self.readings.clear();
            if report.bytes > 0 {
                report.bytes_per_second = Some(report.bytes as f64 / self.seconds_copying);
            }
            return;
        }
        self.readings.retain(|past| now - past.at <= RATE_WINDOW);
        if let Some(oldest) = self.readings.front() {
            let seconds = (now - oldest.at).as_secs_f64();
            if report.bytes > 0 {
                report.bytes_per_second = Some((report.bytes - oldest.bytes) as f64 / seconds);
            }
            if oldest.work_left > work_left {
                report.seconds_left = Some(seconds * work_left / (oldest.work_left - work_left));
            }
        }
        self.readings.push_back(Reading {
            at: now,
            bytes: report.bytes,
            work_left,
        });
    }

    /// What the first look finds was copied before the run.
    fn take_new_bytes(&mut self, progress: &[CopyProgress]) -> u64 {
        let present = progress.iter().map(|copy| (copy.pid, copy.bytes)).collect();
        let Some(before) = self.bytes_by_pid.replace(present) else {
            return 0;
        };
        let mut bytes: u64 = 0;
        for copy in progress {
            let earlier = before.get(&copy.pid).copied().unwrap_or(0);
            bytes = bytes.saturating_add(copy.bytes.saturating_sub(earlier));
        }
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::TableState::{Copying, Ready};
    use super::*;

    #[test]
    fn the_time_left_follows_the_rows_and_is_absent_once_the_copy_is_done() {
        let zero = Instant::now();
        let mut watch = CopyWatch::default();
        let tables = Tables::for_test(&[("a", Copying), ("b", Ready)], true);
        for (second, rows) in [(0, 100), (2, 300)] {
            let copy = CopyProgress {
                pid: 7,
                table: 0,
                bytes: 50 * rows,
                rows,
            };
            watch.observe(&tables, &[copy], zero + Duration::from_secs(second));
        }
        let report = watch.report.clone().unwrap();
        assert_eq!(
            (report.tables_done, report.tables, report.bytes),
            (1, 2, 10_000)
        );
        assert_eq!(report.bytes_per_second, Some(5000.0));
        assert_eq!(report.seconds_left.map(f64::round), Some(10.0));

        let tables = Tables::for_test(&[("a", Ready), ("b", Ready)], true);
        watch.observe(&tables, &[], zero + Duration::from_secs(4));
        let report = watch.report.unwrap();
        assert_eq!((report.tables_done, report.seconds_left), (2, None));
    }

    #[test]
    fn one_new_worker_is_not_a_copy_that_keeps_failing() {
        let now = Instant::now();
        let mut watch = CopyWatch::default();
        let tables = Tables::for_test(&[("a", Copying)], true);
        for (pid, failing) in [(1, 0), (1, 0), (2, 0), (3, 1)] {
            watch.observe_workers(&[SyncWorker { pid, table: 0 }]);
            assert_eq!(watch.failing_tables(&tables, now).len(), failing);
        }
    }
}
