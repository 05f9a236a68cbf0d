//! Who receives the publisher's changes in a run.

use std::fmt;

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use super::keyword::serde_as_keyword;
use super::stage::Stage;

const FIRST_READER: &str = "reader";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum ConsumerKind {
    /// walsoak's own replication client, which sees every message.
    Reader,
    /// A subscription, of which walsoak sees the apply worker's position.
    Subscription,
    /// Somebody else's consumer, of which walsoak sees only what its slot has confirmed.
    Slot,
    /// A change data capture pipeline, of which walsoak sees the events that come out.
    Pipeline,
}
serde_as_keyword!(ConsumerKind);

impl ConsumerKind {
    /// Returns the stage that is this consumer's lag.
    pub fn lag_stage(self) -> Stage {
        match self {
            ConsumerKind::Reader | ConsumerKind::Slot | ConsumerKind::Pipeline => Stage::Lag,
            ConsumerKind::Subscription => Stage::Subscriber,
        }
    }
}

/// Identifies a consumer within a run. It displays as a sentence would refer to it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConsumerId {
    pub kind: ConsumerKind,
    /// The name in the run file and in the labels of metrics. It is the same in every run.
    pub name: String,
}

impl ConsumerId {
    /// `index` counts from 0, and the names count from 1: `reader`, `reader-2`, `reader-3`.
    pub fn reader(index: usize) -> ConsumerId {
        let name = match index {
            0 => FIRST_READER.to_owned(),
            _ => format!("{FIRST_READER}-{}", index + 1),
        };
        ConsumerId {
            kind: ConsumerKind::Reader,
            name,
        }
    }

    /// This is walsoak's own, whose real name differs from run to run.
    pub fn subscription() -> ConsumerId {
        ConsumerId::subscription_named("subscription")
    }

    pub fn subscription_named(name: &str) -> ConsumerId {
        ConsumerId {
            kind: ConsumerKind::Subscription,
            name: name.into(),
        }
    }

    pub fn slot(name: &str) -> ConsumerId {
        ConsumerId {
            kind: ConsumerKind::Slot,
            name: name.into(),
        }
    }

    pub fn pipeline() -> ConsumerId {
        ConsumerId {
            kind: ConsumerKind::Pipeline,
            name: "pipeline".into(),
        }
    }

    /// The figures of a run as a whole are those of its first reader.
    pub fn is_first_reader(&self) -> bool {
        self.kind == ConsumerKind::Reader && self.name == FIRST_READER
    }

    /// Whether the user named it, and so cares more about it than about our readers.
    pub fn is_subject(&self) -> bool {
        self.kind != ConsumerKind::Reader
    }

    /// An event or a finding without a name is about the first reader.
    pub fn name_unless_first_reader(&self) -> Option<String> {
        if self.is_first_reader() {
            None
        } else {
            Some(self.name.clone())
        }
    }

    /// Returns what to add to a sentence that would otherwise be about the first reader.
    pub fn location_suffix(&self) -> String {
        match self.kind {
            ConsumerKind::Reader if self.is_first_reader() => String::new(),
            ConsumerKind::Subscription => format!(" on {self}"),
            ConsumerKind::Pipeline => format!(" in {self}"),
            ConsumerKind::Reader | ConsumerKind::Slot => format!(" at {self}"),
        }
    }
}

impl fmt::Display for ConsumerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            ConsumerKind::Reader if self.is_first_reader() => f.write_str("the reader"),
            ConsumerKind::Reader => f.write_str(&self.name),
            ConsumerKind::Subscription => f.write_str("the subscriber"),
            ConsumerKind::Slot => write!(f, "slot {}", self.name),
            ConsumerKind::Pipeline => f.write_str("the pipeline"),
        }
    }
}

/// How a slot's consumer has confirmed its position. Between two confirmations, walsoak cannot tell
/// whether it keeps up.
#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct FeedbackReport {
    /// How often the confirmed position was seen to move.
    pub confirmations: u64,
    /// The median time between two of those. It takes three confirmations to know it.
    pub interval_seconds: Option<f64>,
}

impl FeedbackReport {
    /// Whether a consumer within `limit_seconds` would show `seconds` with this feedback.
    pub fn explains(self, seconds: f64, limit_seconds: f64) -> bool {
        self.interval_seconds
            .is_some_and(|interval| seconds - interval <= limit_seconds)
    }
}

/// The result of comparing a subscriber's tables with the publisher's.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct TableComparison {
    pub tables: u64,
    /// These are the rows on the publisher.
    pub rows: u64,
    pub differences: Vec<String>,
}
