//! The faults that walsoak injects at set times. Those of a reader hit only the first one.

use std::fmt;

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use super::rate::PerSecond;
use crate::model::EventKind;
use crate::model::keyword::serde_as_keyword;
use crate::model::units::{Span, figure};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum FaultKind {
    Stall,
    Slow,
    Disconnect,
    Restart,
    Crash,
    Failover,
    Switchover,
    #[strum(serialize = "consumer-restart")]
    ConsumerRestart,
}
serde_as_keyword!(FaultKind);

/// The fields are the keys of a scenario's `[[fault]]`.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fault {
    pub kind: FaultKind,
    pub at: Span,
    /// How long the reader is held back or stays away, or the server or the pipeline stays down.
    #[serde(rename = "for")]
    pub length: Option<Span>,
    pub rows_per_second: Option<PerSecond>,
    pub every: Option<Span>,
    /// For this long before a failover or a switchover, the standby receives nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub standby_behind: Option<Span>,
}

impl Fault {
    /// Returns the fault that `--stall` asks for.
    pub fn stall(at: Span, length: Span) -> Fault {
        Fault {
            kind: FaultKind::Stall,
            at,
            length: Some(length),
            rows_per_second: None,
            every: None,
            standby_behind: None,
        }
    }

    pub fn holds_reader_back(&self) -> bool {
        matches!(self.kind, FaultKind::Stall | FaultKind::Slow)
    }

    pub fn stops_server(&self) -> bool {
        matches!(self.kind, FaultKind::Restart | FaultKind::Crash) || self.promotes_standby()
    }

    pub fn promotes_standby(&self) -> bool {
        matches!(self.kind, FaultKind::Failover | FaultKind::Switchover)
    }

    /// Returns the rows a second that a fault which holds the reader back leaves it.
    pub fn row_limit(&self) -> f64 {
        self.rows_per_second.map_or(0.0, |rate| rate.0)
    }

    pub fn event_kind(&self) -> EventKind {
        match self.kind {
            FaultKind::Stall => EventKind::Stall,
            FaultKind::Slow => EventKind::Slow,
            FaultKind::Disconnect => EventKind::Disconnect,
            FaultKind::Restart => EventKind::Restart,
            // The event `failover` is the new timeline, whatever has caused it.
            FaultKind::Crash | FaultKind::Failover => EventKind::Crash,
            FaultKind::Switchover => EventKind::Switchover,
            FaultKind::ConsumerRestart => EventKind::ConsumerRestart,
        }
    }

    pub fn validate(&self) -> Result<(), &'static str> {
        if self.kind == FaultKind::Stall && self.length.is_none() {
            return Err("a stall needs `for`");
        }
        let has_row_limit = self.row_limit() > 0.0;
        if has_row_limit != (self.kind == FaultKind::Slow) {
            return Err("rows_per_second, above 0, goes with kind = \"slow\" and only there");
        }
        if self.standby_behind.is_some() && !self.promotes_standby() {
            return Err("standby_behind goes with kind = \"failover\" or \"switchover\"");
        }
        let Some(every) = self.every else {
            return Ok(());
        };
        if every <= self.length.unwrap_or_default() || every < Span::from_secs(1) {
            return Err("`every` must be at least 1s, and longer than `for`");
        }
        if self.holds_reader_back() && self.length.is_none() {
            return Err("a fault that never ends cannot repeat: add `for`");
        }
        Ok(())
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            FaultKind::Stall => f.write_str("the reader is stalled")?,
            FaultKind::Slow => {
                let rows = figure(self.row_limit());
                write!(f, "the reader is slowed to {rows} rows a second")?;
            }
            FaultKind::Disconnect => f.write_str("the reader is disconnected")?,
            FaultKind::Restart => f.write_str("the server is restarted")?,
            FaultKind::Crash => f.write_str("the server is crashed")?,
            FaultKind::Failover => f.write_str("the primary is crashed")?,
            FaultKind::Switchover => f.write_str("the primary is shut down")?,
            FaultKind::ConsumerRestart => f.write_str("the consumer's command is killed")?,
        }
        if let Some(length) = self.length {
            write!(f, " for {length}")?;
        }
        if self.promotes_standby() {
            f.write_str(", and its standby is promoted")?;
        }
        if let Some(behind) = self.standby_behind {
            write!(f, " after being held back for {behind}")?;
        }
        Ok(())
    }
}

/// A command of the user's that `--at` runs. It may hold a password, so it is never shown.
#[derive(Clone)]
pub struct TimedCommand {
    pub at: Span,
    pub line: String,
}

impl fmt::Debug for TimedCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the command of --at {}", self.at)
    }
}
