//! Lets the user's run and its stand-in share one observer, which hears only one at a time.

use std::cell::{Cell, RefCell};

use tokio_util::sync::CancellationToken;

use crate::measure::Snapshot;
use crate::model::{ConsumerId, Note};
use crate::run::Observer;

/// So many notes of the attempts are remembered, in order to say each only once.
const REMEMBERED_NOTES: usize = 100;

pub struct Relay<'a> {
    observer: RefCell<&'a mut dyn Observer>,
    /// These are the consumers of the user's plan.
    consumers: Vec<ConsumerId>,
    /// This is cancelled once the user's run is under way, or is no longer being tried.
    pub waiting: CancellationToken,
    is_standing_in: Cell<bool>,
    said_while_waiting: RefCell<Vec<Note>>,
}

impl<'a> Relay<'a> {
    pub fn new(
        observer: &'a mut dyn Observer,
        consumers: Vec<ConsumerId>,
        cancel: &CancellationToken,
    ) -> Self {
        Relay {
            observer: RefCell::new(observer),
            consumers,
            waiting: cancel.child_token(),
            is_standing_in: Cell::new(false),
            said_while_waiting: RefCell::default(),
        }
    }

    pub fn of_whole(&self) -> impl Observer {
        OfWhole(self)
    }

    pub fn of_stand_in(&self) -> impl Observer {
        OfStandIn(self)
    }

    pub fn say(&self, note: &Note) {
        self.observer.borrow_mut().note(note);
    }

    pub fn stand_in_has_ended(&self) {
        self.is_standing_in.set(false);
    }

    pub fn show_unless_standing_in(&self, nothing: &Snapshot) {
        if !self.is_standing_in.get() {
            self.show_without_consumers(nothing.clone());
        }
    }

    fn show_without_consumers(&self, mut snapshot: Snapshot) {
        snapshot.unwatched.clone_from(&self.consumers);
        self.observer.borrow_mut().snapshot(snapshot);
    }

    fn say_once(&self, note: &Note) {
        let mut said = self.said_while_waiting.borrow_mut();
        if said.contains(note) {
            return;
        }
        if said.len() == REMEMBERED_NOTES {
            said.remove(0);
        }
        said.push(note.clone());
        self.say(note);
    }
}

struct OfWhole<'r, 'a>(&'r Relay<'a>);

impl Observer for OfWhole<'_, '_> {
    fn note(&mut self, note: &Note) {
        if self.0.waiting.is_cancelled() {
            self.0.say(note);
        } else {
            self.0.say_once(note);
        }
    }

    fn snapshot(&mut self, snapshot: Snapshot) {
        self.0.waiting.cancel();
        self.0.observer.borrow_mut().snapshot(snapshot);
    }
}

struct OfStandIn<'r, 'a>(&'r Relay<'a>);

impl Observer for OfStandIn<'_, '_> {
    fn note(&mut self, note: &Note) {
        if !self.0.waiting.is_cancelled() {
            self.0.say_once(note);
        }
    }

    fn snapshot(&mut self, snapshot: Snapshot) {
        if self.0.waiting.is_cancelled() {
            return;
        }
        if !self.0.is_standing_in.replace(true) {
            self.0
                .say(&Note::Info("meanwhile only the slots are watched".into()));
        }
        self.0.show_without_consumers(snapshot);
    }
}
