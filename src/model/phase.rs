//! The phases that a run goes through.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use strum::{Display, VariantArray};

use super::keyword::serde_as_keyword;

/// The phases, roughly in their order. A run that is aborted goes straight to `Clean`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Phase {
    /// The objects are made, and every thread gets ready. The run's clock starts afterwards.
    Prepare,
    /// A rehearsal's subscription copies the tables.
    Copy,
    /// The load runs, until its last transaction has ended.
    Load,
    /// A rehearsal's subscription is disabled, while the load goes on.
    Pause,
    /// A rehearsal's subscription applies the backlog of the copy or of the pause.
    CatchUp,
    /// One consumer after the other gets to the end of the load.
    Drain,
    /// A consumer's copy of the data is compared with the publisher's.
    Compare,
    /// What the run made is removed. The run's clock has stopped.
    Clean,
}
serde_as_keyword!(Phase);

/// When a phase took place, by the run's clock.
#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PhaseSpan {
    pub phase: Phase,
    /// The name of the consumer that is drained or compared.
    pub consumer: Option<String>,
    pub at_seconds: f64,
    pub seconds: f64,
}
