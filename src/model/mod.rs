//! The values that every other part speaks in. Nothing here does I/O or knows the command line.
//!
//! A type that derives `Serialize` is a small record that the run file stores as it is, so its
//! field names are part of that format. All other types are free to change.

mod capacity;
mod consumer;
mod consumer_problem;
mod counts;
mod diff;
pub mod distribution;
mod episode;
mod event;
mod failover;
mod finding;
pub mod keyword;
pub mod names;
mod phase;
mod pipeline;
mod pipeline_problem;
mod reason;
mod rehearsal;
mod rehearsal_problem;
mod rehearsal_slot;
mod retention;
mod run_id;
mod server;
mod slot;
mod slot_problem;
mod stage;
mod standby;
mod subscription;
mod subscription_problem;
mod timeline;
mod transactions;
pub mod units;
mod verdict;
mod waits;
mod work;

pub use capacity::{Bottleneck, CapacityReport, CapacityStep, SearchProblem};
pub use consumer::{ConsumerId, ConsumerKind, FeedbackReport, TableComparison};
pub use consumer_problem::ConsumerProblem;
pub use counts::{Op, RowCounts, SessionCounts, StreamCounts, TransactionKind, WriteCounts};
pub use diff::{
    DiffCounts, DiffProgress, DiffReport, DifferenceKind, RowExample, ShownValue, TableDiff,
    TrailingSequence,
};
pub use distribution::{Latency, Sizes};
pub use episode::{Activity, Episode, EpisodeTransaction, HeldWal, Spell};
pub use event::{Event, EventKind, FaultReport, Note};
pub use failover::{FailoverProblem, FailoverReport, FailoverTotals, Loss};
pub use finding::{Finding, FindingCounts, FindingKind};
pub use phase::{Phase, PhaseSpan};
pub use pipeline::{Guarantee, PassedOver, PipelineFormat, PipelineReport, TransactionId};
pub use pipeline_problem::PipelineProblem;
pub use reason::{RateCause, Reason, Unfinished};
pub use rehearsal::{Headroom, RehearsalReport, TimedCopy, TimedTable};
pub use rehearsal_problem::RehearsalProblem;
pub use rehearsal_slot::RehearsalSlot;
pub use retention::{Excess, Retention, RetentionCause};
pub use run_id::RunId;
pub use server::{
    ClockReport, ProcessCost, ProcessReport, ServerProcesses, ServerReport, ServerRole,
};
pub use slot::{Behind, Decoding, SlotReport, SlotRow, SlotState, WalReserve};
pub use slot_problem::SlotProblem;
pub use stage::{Latencies, Samples, Stage, add_latencies};
pub use standby::{absent_standbys, standby_slot_names, standby_wait_text};
pub use subscription::{
    CopyReport, SubscribedTable, SubscriptionErrors, SubscriptionReport, TableState,
};
pub use subscription_problem::{Standstill, SubscriptionProblem};
pub use timeline::Point;
pub use transactions::{Notable, TransactionsReport};
pub use verdict::Verdict;
pub use waits::{ProcessKind, WaitReport, WaitTime};
pub use work::{Traffic, Work};
