//! What the supervisor and the threads that follow a subscription tell each other.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::copy_times::CopyTimes;
use super::tables::PublishedTables;
use crate::Lsn;
use crate::actor::ActorContext;
use crate::consumer::backlog::SharedBacklog;
use crate::measure::{Delivery, HeadroomMeter, PositionId};
use crate::model::{Behind, SubscriptionReport};
use crate::server::Subscriber;

/// What its threads share with the rest of the run.
#[derive(Clone)]
pub struct Handles {
    pub context: ActorContext,
    pub subscriber: Arc<Subscriber>,
    pub position_id: PositionId,
    /// The first reader fills this, if there is one.
    pub backlog: SharedBacklog,
    pub has_reader: bool,
    pub is_rehearsal: bool,
    pub state: SharedState,
    pub report: Arc<Mutex<SubscriptionReport>>,
}

pub type SharedState = Arc<Mutex<SubscriptionState>>;

#[derive(Default)]
pub struct SubscriptionState {
    pub polled_at: Option<Instant>,
    /// Every commit up to here that our reader had seen by that poll has been dealt with.
    pub applied: Lsn,
    pub has_worker: bool,
    pub is_connected: bool,
    pub is_stuck: bool,
    /// These two are set where a commit's time says more than the position can.
    pub behind: Option<Behind>,
    pub peak_behind: Option<Behind>,
    pub tally: Delivery,

    pub published: Option<Arc<PublishedTables>>,
    /// When the query for that list was sent.
    pub published_at: Option<Instant>,
    /// The tables in the report are those of this time or a later one, on both servers.
    pub tables_as_of: Option<Instant>,

    /// The drain sets this, to have the tables read once more.
    pub tables_wanted_at: Option<Instant>,
    /// The drain sets this too. Later commits are not the run's.
    pub end: Option<Lsn>,

    pub rehearsal: RehearsalState,
}

/// This is used only for the subscription of a rehearsal.
#[derive(Default)]
pub struct RehearsalState {
    /// The supervisor sets this, and the polling thread enables or disables the subscription.
    pub should_run: bool,
    pub copy: CopyTimes,
    /// This is there from the start of the pause, until the supervisor takes its result.
    pub meter: Option<HeadroomMeter>,
    /// Since when it has had no apply worker that lasts, although its publisher was up.
    pub workerless_since: Option<Instant>,
}

impl RehearsalState {
    /// Whether something is being timed that needs frequent polls.
    pub fn is_timing(&self) -> bool {
        self.should_run && (!self.copy.is_complete || self.meter.is_some())
    }
}
