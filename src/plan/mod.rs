//! What a run is to do, as plain data. Flags and scenario files both resolve to a [`Plan`].

pub mod builtin;
mod fault;
mod limits;
mod load;
mod pipeline;
mod rate;
mod rehearsal;
mod scenario;
mod shape;
mod stream;
mod validate;

use std::ffi::OsString;
use std::str::FromStr;
use std::time::Duration;

pub use fault::{Fault, FaultKind, TimedCommand};
pub use limits::{Limits, OutageLimit};
pub use load::{Arrivals, Load, Writers};
pub use pipeline::{PipelineInput, PipelinePlan};
pub use rate::{PerSecond, Profile, Rate};
pub use rehearsal::RehearsalPlan;
pub use scenario::Scenario;
pub use shape::{Identity, Method, RowRange, Shape};
pub use stream::{ReadMode, Readers, StreamPlan, StreamingMode};

#[cfg(test)]
pub use validate::MAX_WRITERS_WITH_PIPELINE;

use crate::Lsn;
use crate::model::units::{Count, Span};
use crate::model::{ConsumerId, ConsumerKind};

/// A watch waits this long for its reader to catch up, and as long for the user's subscription.
const WATCH_DRAIN_LIMIT: Duration = Duration::from_secs(30);

pub type Transactions = Count<1, 1_000_000_000_000>;

#[derive(Debug, Clone, Default)]
pub struct Plan {
    /// The subcommand, for the run file.
    pub command: &'static str,
    /// The command line that repeats the run.
    pub repeat: Option<String>,
    /// The scenario's name or path.
    pub workload: Option<String>,
    pub seed: u64,
    /// The loads of walsoak's own workload, if it has one.
    pub loads: Vec<Load>,
    /// The user's load tool, if there is one. It may hold a password, so it is never shown.
    pub load_command: Vec<OsString>,
    /// A command that ends by itself may outlast the duration by this much.
    pub command_grace: Span,
    /// Whether `capacity` makes the run, and holds it to a limit on lag that the run lacks.
    pub is_part_of_search: bool,
    pub source: Source,
    pub slot: SlotPlan,
    /// Whether our durable slots are failover slots, which standbys can synchronize.
    pub failover_slot: bool,
    pub stream: StreamPlan,
    pub subscriber: Option<SubscriberPlan>,
    pub pipeline: Option<PipelinePlan>,
    /// A publication of the user's, which holds our tables too for as long as the run lasts.
    pub add_to_publication: Option<String>,
    pub rehearsal: Option<RehearsalPlan>,
    /// Whether the tables and the publication stay, for somebody else's consumer.
    pub keep_objects: bool,
    pub stop: Stop,
    pub warmup: Span,
    pub limits: Limits,
    pub faults: Vec<Fault>,
    pub timed_commands: Vec<TimedCommand>,
}

#[derive(Debug, Clone, Default)]
pub struct SubscriberPlan {
    /// Where the subscriber finds the publisher, if that is not where we do.
    pub publisher_address: Option<PublisherAddress>,
    /// The name of the user's subscription, which walsoak follows in place of making its own. A
    /// rehearsal puts its own here once it has made it, since that is followed in the same way.
    pub subscription: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PublisherAddress {
    pub host: String,
    pub port: Option<u16>,
}

impl FromStr for PublisherAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "write HOST or HOST:PORT, with an IPv6 address in brackets";
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') => (host, Some(port.parse().or(Err(FORM))?)),
            _ => (text, None),
        };
        let is_bare_ipv6 = host.contains(':') && !host.starts_with('[');
        if host.is_empty() || host.contains(['=', '@']) || is_bare_ipv6 {
            return Err(FORM);
        }
        let host = host.trim_matches(['[', ']']).into();
        Ok(PublisherAddress { host, port })
    }
}

/// What our readers read.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Source {
    /// The run has no reader.
    #[default]
    Nothing,
    OwnPublication,
    /// For the user's subscription this is empty, until preflight has looked that up.
    Publications(Vec<String>),
}

/// The kind of slot that each reader uses.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum SlotPlan {
    #[default]
    Temporary,
    Durable,
    /// A temporary copy of another consumer's slot.
    Copy(String),
    /// The user's own slot, which we advance and never drop.
    Consume(String),
}

impl SlotPlan {
    pub fn survives_a_disconnect(&self) -> bool {
        matches!(self, SlotPlan::Durable | SlotPlan::Consume(_))
    }
}

/// When the load phase ends. Whichever condition is met first ends it.
#[derive(Debug, Clone, Default)]
pub struct Stop {
    pub duration: Option<Span>,
    /// These are the first load's transactions or, without a workload, each reader's.
    pub transactions: Option<Transactions>,
    pub until_lsn: Option<Lsn>,
    /// Whether it ends once the reader has caught up after the last fault.
    pub after_faults: bool,
}

impl Stop {
    pub fn is_open_ended(&self) -> bool {
        self.duration.is_none() && self.transactions.is_none() && self.until_lsn.is_none()
    }
}

impl Plan {
    pub fn readers(&self) -> usize {
        if self.source == Source::Nothing {
            return 0;
        }
        self.stream.readers.map_or(1, |readers| readers.0 as usize)
    }

    /// Returns the name of the user's subscription, if the run follows one.
    pub fn existing_subscription(&self) -> Option<&str> {
        self.subscriber.as_ref()?.subscription.as_deref()
    }

    /// Whether walsoak makes a subscription of its own.
    pub fn makes_subscription(&self) -> bool {
        self.subscriber.is_some() && self.existing_subscription().is_none()
    }

    /// Returns when the load is stopped, if it has not ended before. A rehearsal's load begins only
    /// after the copy, so its end is not known in advance.
    pub fn load_deadline(&self) -> Option<Span> {
        if self.rehearsal.is_some() {
            return None;
        }
        Some(Span(self.stop.duration?.0 + self.command_grace.0))
    }

    /// Returns how long a consumer that makes progress is waited for at the end. The user's
    /// subscription may be hours behind, which is worth waiting for only after a load of the run's.
    pub fn drain_limit(&self) -> Duration {
        if self.existing_subscription().is_some() && !self.writes_load() && self.rehearsal.is_none()
        {
            return WATCH_DRAIN_LIMIT;
        }
        Duration::MAX
    }

    /// Whether the run has slots of its own that outlive their connections.
    pub fn makes_durable_slots(&self) -> bool {
        let pipeline_makes_one = self.pipeline.as_ref().is_some_and(PipelinePlan::makes_slot);
        self.slot == SlotPlan::Durable || self.makes_subscription() || pipeline_makes_one
    }

    /// Whether a fault promotes a standby, which the throwaway server must then have.
    pub fn needs_standby(&self) -> bool {
        self.faults.iter().any(Fault::promotes_standby)
    }

    /// Whether the user has prepared for a failover, or asked for one.
    pub fn expects_failover(&self) -> bool {
        self.failover_slot || self.needs_standby() || !self.timed_commands.is_empty()
    }

    pub fn has_reader(&self) -> bool {
        self.readers() > 0
    }

    /// Whether walsoak writes stamped rows, into tables of its own.
    pub fn has_workload(&self) -> bool {
        !self.loads.is_empty()
    }

    /// Whether any load prepares transactions.
    pub fn prepares(&self) -> bool {
        self.loads
            .iter()
            .any(|load| load.transaction.prepared.is_above_zero())
    }

    pub fn writers(&self) -> usize {
        self.loads.iter().map(Load::writers).sum()
    }

    /// Whether there is a load, ours or a command's. The WAL that any slot retains is then our doing.
    pub fn writes_load(&self) -> bool {
        self.has_workload() || !self.load_command.is_empty()
    }

    /// Whether the readers apply `transactions` and `until_lsn` themselves, and stop at the exact
    /// place. With a workload those end the writing, and the readers read all that was written.
    pub fn readers_stop_themselves(&self) -> bool {
        self.has_reader() && !self.has_workload()
    }

    /// Returns how many transactions a load sends in all, if that is what ends the run.
    pub fn quota(&self, load: usize) -> Option<u64> {
        match self.stop.transactions {
            Some(count) if load == 0 => Some(count.0),
            _ => None,
        }
    }

    pub fn read_mode(&self) -> ReadMode {
        if let Some(mode) = self.stream.read {
            return mode;
        }
        if self.stream.synchronous || self.faults.iter().any(Fault::holds_reader_back) {
            ReadMode::Eager
        } else {
            ReadMode::Auto
        }
    }

    /// Whether `--max-behind` holds for `consumer`. A slot that is judged takes the readers' place,
    /// and so do the user's subscription and a pipeline.
    pub fn judges(&self, consumer: &ConsumerId) -> bool {
        let has_users_consumer = self.limits.judge_slot.is_some()
            || self.existing_subscription().is_some()
            || self.pipeline.is_some();
        consumer.kind != ConsumerKind::Reader || !has_users_consumer
    }
}
