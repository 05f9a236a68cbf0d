//! Where any thread leaves its notes, events and problems for the supervisor. Leaving one never
//! waits for an output.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use crate::measure::{JournalEntries, TimedEvent};
use crate::model::{ConsumerId, EventKind, FailoverReport, Note, Reason};

/// The journal holds this many notes, and as many events. It is emptied ten times a second.
const MAX_ENTRIES: usize = 1000;

#[derive(Clone, Default)]
pub struct Journal {
    entries: Arc<Mutex<JournalEntries>>,
    /// The consumer that the events left through this handle happened to.
    consumer: Option<String>,
}

impl Journal {
    /// Returns a handle whose events name `consumer`, unless that is the first reader.
    pub fn about(&self, consumer: &ConsumerId) -> Journal {
        Journal {
            entries: self.entries.clone(),
            consumer: consumer.name_unless_first_reader(),
        }
    }

    pub fn info(&self, text: impl Into<String>) {
        self.note(Note::Info(text.into()));
    }

    pub fn warn(&self, text: impl Into<String>) {
        self.note(Note::Warning(text.into()));
    }

    fn note(&self, note: Note) {
        let notes = &mut self.entries.lock().notes;
        if notes.len() < MAX_ENTRIES && !notes.contains(&note) {
            notes.push(note);
        }
    }

    /// Records that something has just happened, and returns the time that it is recorded with.
    pub fn event(&self, kind: EventKind, text: String) -> Instant {
        self.record(kind, text, None)
    }

    pub fn failover(&self, text: String, report: FailoverReport) {
        self.record(EventKind::Failover, text, Some(report));
    }

    fn record(&self, kind: EventKind, text: String, failover: Option<FailoverReport>) -> Instant {
        tracing::info!(consumer = self.consumer, "{kind}: {text}");
        let at = Instant::now();
        let events = &mut self.entries.lock().events;
        if events.len() < MAX_ENTRIES {
            let consumer = self.consumer.clone();
            events.push(TimedEvent {
                at,
                kind,
                consumer,
                text,
                failover,
            });
        }
        at
    }

    /// Reports something that ends the run early.
    pub fn problem(&self, reason: Reason) {
        tracing::warn!("the run must end: {reason}");
        self.entries.lock().problems.push(reason);
    }

    /// Reports something that keeps the run from passing, and lets it go on.
    pub fn objection(&self, reason: Reason) {
        let objections = &mut self.entries.lock().objections;
        if objections.len() < MAX_ENTRIES {
            objections.push(reason);
        }
    }

    pub fn take(&self) -> JournalEntries {
        std::mem::take(&mut self.entries.lock())
    }

    /// Returns the first problem that has been reported and not yet taken.
    pub fn first_problem(&self) -> Option<Reason> {
        self.entries.lock().problems.first().cloned()
    }

    pub fn take_notes(&self) -> Vec<Note> {
        std::mem::take(&mut self.entries.lock().notes)
    }
}
