//! Things that happen at one moment of a run.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use strum::{Display, VariantArray};

use super::failover::FailoverReport;
use super::keyword::serde_as_keyword;

/// Something that the user should hear of at once.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Note {
    Info(String),
    /// A warning also goes into the run file.
    Warning(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Display, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum EventKind {
    Stall,
    Slow,
    Disconnect,
    Restart,
    Crash,
    Switchover,
    ConsumerRestart,
    /// A command of `--at` has started or ended.
    Command,
    StreamLost,
    Reconnect,
    Gap,
    WriterReconnect,
    MonitorReconnect,
    ApplyStopped,
    SlotDropped,
    /// A slot that was dropped has been made again, under the same name.
    SlotReturned,
    SlotInvalidated,
    /// Each of these comes with a `Failover`, which has the figures.
    NewTimeline,
    Failover,
    ClockStep,
}
serde_as_keyword!(EventKind);

impl EventKind {
    /// Whether the views show it. A `Failover` is shown in place of a `NewTimeline`.
    pub fn is_shown(self) -> bool {
        self != EventKind::NewTimeline
    }

    /// Whether it is an injected fault that stops the publisher.
    pub fn stops_server(self) -> bool {
        matches!(
            self,
            EventKind::Restart | EventKind::Crash | EventKind::Switchover
        )
    }

    /// Whether walsoak injected it on purpose.
    pub fn is_fault(self) -> bool {
        use EventKind::{ConsumerRestart, Crash, Disconnect, Restart, Slow, Stall, Switchover};
        matches!(
            self,
            Stall | Slow | Disconnect | Restart | Crash | Switchover | ConsumerRestart
        )
    }
}

#[skip_serializing_none]
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Event {
    pub at_seconds: f64,
    pub kind: EventKind,
    pub text: String,
    /// The consumer that it happened to, unless that is the first reader or no consumer at all.
    pub consumer: Option<String>,
    /// Only an injected fault has this.
    #[serde(flatten)]
    pub fault: Option<FaultReport>,
    #[serde(flatten)]
    pub failover: Option<FailoverReport>,
}

/// How the first reader recovered from an injected fault, or the pipeline from its restart.
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct FaultReport {
    /// How long the fault lasted.
    pub seconds: f64,
    /// The worst lag from the fault's start until the reader had caught up.
    pub peak_lag_seconds: Option<f64>,
    /// This counts from the fault's end. It is absent if the reader never caught up.
    pub catch_up_seconds: Option<f64>,
    pub drain_rows_per_second: Option<f64>,
}
