//! Turns what a run's threads have seen into [`Snapshot`]s, and a snapshot into a verdict.
//!
//! Sums reach the [`Aggregator`] as tallies, which each thread fills and the supervisor empties.
//! Positions and peaks, which are not sums, are kept in [`Observed`] by the threads that poll them.
//! Nothing here does I/O, and every time is an argument.

mod aggregator;
mod catch_up;
mod clock;
mod commit_clock;
mod delivery;
mod events;
mod failovers;
mod feedback;
mod headroom;
mod observed;
mod pipeline_clock;
mod positions;
mod rates;
mod reserve;
pub mod sampling;
mod slot_changes;
mod slots;
mod snapshot;
mod timeline;
mod trend;
pub mod verdict;

pub use aggregator::{Aggregator, JournalEntries, Readings};
pub use catch_up::CatchUp;
pub use clock::ServerClock;
pub use commit_clock::{ClockPoll, CommitClock, CommitStamps};
pub use delivery::{Delivery, LoadDelivery, OTHER_TABLES};
pub use events::TimedEvent;
pub use headroom::{Amount, HeadroomMeter, HeadroomUnmeasured};
pub use observed::{Fork, Observed, PositionId, PositionSource};
pub use pipeline_clock::{OVERTAKEN_AFTER, PipelineClock, SeenCommit};
pub use positions::{POLL_INTERVAL, Positions, decodable};
pub use rates::{LatestTimes, Rates, WriteTally};
pub use slot_changes::{SlotChange, SlotChanges};
pub use snapshot::{
    ConsumerSnapshot, ConsumerStatus, LoadSnapshot, RunInfo, Snapshot, SubscriberInfo,
};
#[cfg(test)]
pub use trend::Trend;
