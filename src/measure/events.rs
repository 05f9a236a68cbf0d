//! The bounded list of events, and the recovery from each injected fault.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::model::{Event, EventKind, FailoverReport, FaultReport};

const MAX_EVENTS: usize = 1000;
const SAME_MOMENT_SECONDS: f64 = 0.01;
/// When the list is full, the oldest event after these makes room.
const FIRST_EVENTS_KEPT: usize = 200;
/// A consumer has caught up when it is no further behind than before, give or take two polls.
const CAUGHT_UP_SECONDS: f64 = 0.25;

/// An event as a thread reports it, before it has a time by the run's clock.
#[derive(Debug, Clone)]
pub struct TimedEvent {
    pub at: Instant,
    pub kind: EventKind,
    pub consumer: Option<String>,
    pub text: String,
    pub failover: Option<FailoverReport>,
}

#[derive(Debug, Clone, Default)]
pub struct EventLog {
    /// These are the first and the last events of a long run.
    pub kept: Vec<Event>,
    pub left_out: u64,
    /// This counts every event, kept or not.
    pub counts: BTreeMap<EventKind, u64>,
}

impl EventLog {
    pub fn push(&mut self, event: Event) {
        if self.kept.len() == MAX_EVENTS {
            self.kept.remove(FIRST_EVENTS_KEPT);
            self.left_out += 1;
        }
        *self.counts.entry(event.kind).or_default() += 1;
        self.kept.push(event);
    }

    pub fn total(&self) -> u64 {
        self.kept.len() as u64 + self.left_out
    }

    /// Returns the events that came after there had been `total` of them.
    pub fn since(&self, total: u64) -> &[Event] {
        let new = self.total().saturating_sub(total) as usize;
        &self.kept[self.kept.len().saturating_sub(new)..]
    }
}

/// How the consumer that faults hit has done in the latest stretch of the run.
pub struct RecoveryProgress {
    /// The end of that stretch, by the run's clock.
    pub now: f64,
    pub worst_lag_seconds: Option<f64>,
    pub rows: u64,
    /// This is `None` while the consumer is down.
    pub behind_seconds: Option<f64>,
}

/// A fault from which a consumer has yet to recover. Its times are by the run's clock.
struct Recovery {
    kind: EventKind,
    began: f64,
    ended: Option<f64>,
    behind_before: f64,
    drained_rows: u64,
    report: FaultReport,
}

impl Recovery {
    fn is_of(&self, kind: EventKind, began: f64) -> bool {
        self.kind == kind && self.began == began
    }

    fn update(&mut self, progress: &RecoveryProgress) {
        let (now, behind) = (progress.now, progress.behind_seconds);
        let report = &mut self.report;
        report.seconds = self.ended.unwrap_or(now) - self.began;
        if let Some(lag) = progress.worst_lag_seconds {
            let peak = report.peak_lag_seconds.get_or_insert(lag);
            *peak = peak.max(lag);
        }
        if let Some(ended) = self.ended
            && ended < now
        {
            // The stretch that ends right after the fault has the rows from during the fault.
            let mut draining = 0.0;
            if now - ended > SAME_MOMENT_SECONDS {
                draining = now - ended;
                self.drained_rows += progress.rows;
                report.drain_rows_per_second = Some(self.drained_rows as f64 / draining);
            }
            if behind.is_some_and(|behind| behind <= self.behind_before + CAUGHT_UP_SECONDS) {
                report.catch_up_seconds = Some(draining);
            }
        }
    }
}

#[derive(Default)]
pub struct Recoveries {
    open: Vec<Recovery>,
    /// How far behind the consumer was at the last moment when no recovery was open.
    usual_behind: f64,
}

impl Recoveries {
    pub fn fault_began(&mut self, kind: EventKind, at: f64) {
        if self.open.len() == MAX_EVENTS {
            self.open.remove(0);
        }
        self.open.push(Recovery {
            kind,
            began: at,
            ended: None,
            behind_before: self.usual_behind,
            drained_rows: 0,
            report: FaultReport::default(),
        });
    }

    pub fn fault_ended(&mut self, kind: EventKind, began: f64, at: f64) {
        for recovery in &mut self.open {
            if recovery.is_of(kind, began) {
                recovery.ended = Some(at);
            }
        }
    }

    pub fn is_any_open(&self) -> bool {
        !self.open.is_empty()
    }

    /// Takes the latest stretch of the run, and writes each recovery's report into its fault's
    /// event.
    pub fn follow(&mut self, log: &mut EventLog, progress: &RecoveryProgress) {
        for recovery in &mut self.open {
            recovery.update(progress);
            let mut events = log.kept.iter_mut();
            if let Some(event) = events.rfind(|event| recovery.is_of(event.kind, event.at_seconds))
            {
                event.fault = Some(recovery.report.clone());
            }
        }
        self.open
            .retain(|recovery| recovery.report.catch_up_seconds.is_none());
        if self.open.is_empty()
            && let Some(behind) = progress.behind_seconds
        {
            self.usual_behind = behind;
        }
    }
}
