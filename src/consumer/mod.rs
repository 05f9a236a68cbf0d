//! Whatever receives the publisher's changes. A run has a list of consumers.

mod backlog;
mod judged_slot;
mod pipeline;
mod reader;
mod sampler;
mod slot_maker;
mod subscription;
mod whereabouts;

use std::time::{Duration, Instant};

use anyhow::Result;
use async_trait::async_trait;

pub use backlog::{SharedBacklog, SharedCommits};
pub use judged_slot::JudgedSlot;
pub use pipeline::{Pipeline, SharedPipelineFaults};
pub use reader::{
    LastRead, MessageSink, ReadPacing, Reader, ReaderFaults, ReaderSetup, SharedReaderFaults,
};
pub use subscription::{RehearsedSubscription, SUBSCRIBER_POLL_INTERVAL, Subscription};

use crate::measure::{ConsumerStatus, Delivery};
use crate::model::{ConsumerId, TableComparison};
use crate::{Error, Lsn};

/// The supervisor calls `start` once, then `status` and `take_tally` ten times a second. After the
/// load it calls `drain`, and then `compare`. It sets the time limits for those two.
///
/// A consumer reports trouble to the run's journal, and ends its threads when the run's control
/// says so.
#[async_trait(?Send)]
pub trait Consumer {
    fn id(&self) -> ConsumerId;

    /// Gets ready for the load. An error means that the run cannot begin.
    async fn start(&mut self) -> Result<()>;

    /// Returns the end of what it has dealt with.
    fn position(&self) -> Lsn;

    fn status(&self, now: Instant) -> ConsumerStatus;

    /// Returns what it has received since the last call.
    fn take_tally(&self) -> Delivery {
        Delivery::default()
    }

    /// Whether it has reached a stop of its own, and wants nothing more.
    fn has_reached_its_stop(&self) -> bool {
        false
    }

    /// Returns how much longer than others it may take to show progress in [`Consumer::drain`].
    fn extra_patience(&self) -> Duration {
        Duration::ZERO
    }

    /// Waits until it has dealt with every commit before `end`.
    async fn drain(&self, end: Lsn);

    /// Whether it keeps a copy of the tables that [`Consumer::compare`] can look at.
    fn keeps_tables(&self) -> bool {
        false
    }

    /// Compares its tables with the publisher's.
    async fn compare(&self) -> Result<Option<TableComparison>, Error> {
        Ok(None)
    }

    /// Whether all its threads have ended.
    fn threads_have_ended(&self) -> bool {
        true
    }
}
