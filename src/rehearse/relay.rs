//! Keeps the outputs current while a rehearsal has no run that does: before it, and after it.

use std::cell::RefCell;
use std::convert::Infallible;
use std::time::Instant;

use crate::measure::Snapshot;
use crate::model::Note;
use crate::run::{Observer, TICK};

pub struct Relay<'o> {
    observer: RefCell<&'o mut dyn Observer>,
    /// This is the last snapshot, and when it was passed on.
    last: RefCell<Option<(Snapshot, Instant)>>,
}

impl<'o> Relay<'o> {
    pub fn new(observer: &'o mut dyn Observer) -> Relay<'o> {
        Relay {
            observer: RefCell::new(observer),
            last: RefCell::new(None),
        }
    }

    pub fn say(&self, note: Note) {
        self.observer.borrow_mut().note(&note);
    }

    pub fn show(&self, snapshot: Snapshot) {
        self.observer.borrow_mut().snapshot(snapshot.clone());
        self.last.replace(Some((snapshot, Instant::now())));
    }

    /// Passes the last snapshot on again whenever none has come for a while. Without that, the
    /// metrics would expire.
    pub async fn keep_repeating(&self) -> Infallible {
        loop {
            tokio::time::sleep(TICK).await;
            let stale = self
                .last
                .borrow_mut()
                .take_if(|(_, at)| at.elapsed() > 2 * TICK);
            if let Some((snapshot, _)) = stale {
                self.show(snapshot);
            }
        }
    }
}

impl Observer for &Relay<'_> {
    fn note(&mut self, note: &Note) {
        self.say(note.clone());
    }

    fn snapshot(&mut self, snapshot: Snapshot) {
        self.show(snapshot);
    }
}
