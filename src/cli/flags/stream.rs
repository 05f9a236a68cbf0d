//! The flags that shape our readers.

use std::time::Duration;

use clap::{Args, ValueEnum};

use crate::model::units::{Count, Size, Span};
use crate::plan::{Fault, Plan, ReadMode, Readers, SlotPlan, StreamPlan, StreamingMode};

/// `--stall` begins this long after the warm-up, or a quarter into a shorter run.
const BEFORE_STALL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, ValueEnum)]
enum StreamingFlag {
    #[value(alias = "false")]
    Off,
    #[value(alias = "true")]
    On,
    Parallel,
}

#[derive(Clone, Copy, ValueEnum)]
enum ReadFlag {
    /// Pause briefly while behind, which lets the walsender send the most that it can
    Auto,
    /// Wake for every message, as an ordinary consumer does
    Eager,
}

#[derive(Args)]
#[command(next_help_heading = "The stream")]
pub struct StreamFlags {
    /// Read with this many readers, each with a slot of its own [default: 1]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    readers: Option<Readers>,
    /// Use this version of pgoutput's protocol, 1 to 4 [default: the newest that the server has]
    #[arg(long, value_name = "N")]
    proto: Option<Count<1, 4>>,
    /// Have large transactions sent while they run [default: the newest mode that the server has]
    #[arg(long, value_name = "MODE", ignore_case = true)]
    streaming: Option<StreamingFlag>,
    /// Receive transactions when they are prepared [default: where the workload prepares]
    #[arg(long)]
    two_phase: bool,
    /// Receive values in their binary form
    #[arg(long)]
    binary: bool,
    /// Set logical_decoding_work_mem for walsoak's walsender alone
    #[arg(long, value_name = "SIZE")]
    decoding_work_mem: Option<Size>,
    /// How to read [default: auto; eager with a stall, a slowed reader or --synchronous]
    #[arg(long, value_name = "MODE", ignore_case = true)]
    read: Option<ReadFlag>,
    /// Act as a synchronous standby. Careful: all commits on the publisher then wait for walsoak
    #[arg(long)]
    synchronous: bool,
}

impl StreamFlags {
    pub fn apply(&self, stream: &mut StreamPlan) {
        stream.readers = self.readers.or(stream.readers);
        stream.proto = self.proto.or(stream.proto);
        stream.two_phase |= self.two_phase;
        stream.binary |= self.binary;
        stream.decoding_work_mem = self.decoding_work_mem.or(stream.decoding_work_mem);
        stream.synchronous = self.synchronous;
        if let Some(flag) = self.streaming {
            stream.streaming = Some(match flag {
                StreamingFlag::Off => StreamingMode::Off,
                StreamingFlag::On => StreamingMode::On,
                StreamingFlag::Parallel => StreamingMode::Parallel,
            });
        }
        if let Some(flag) = self.read {
            stream.read = Some(match flag {
                ReadFlag::Auto => ReadMode::Auto,
                ReadFlag::Eager => ReadMode::Eager,
            });
        }
    }
}

// Every command that reads once, and not step by step, takes these.
#[derive(Args)]
pub struct ReaderFlags {
    #[command(flatten)]
    stream: StreamFlags,
    /// Use a slot that survives a lost connection, and a killed walsoak [default: only with
    /// --local]
    #[arg(long)]
    durable_slot: bool,
    /// Use a durable slot that standbys can synchronize, and so survives a failover (PostgreSQL 17)
    /// [default: with the faults failover and switchover]
    #[arg(long)]
    failover_slot: bool,
    /// Stall the first reader once for this long, and measure its recovery. With no other end
    /// given, the run stops once the reader has caught up
    #[arg(long, value_name = "DURATION")]
    stall: Option<Span>,
}

impl ReaderFlags {
    /// The plan must already have its end and its warm-up.
    pub fn apply(&self, plan: &mut Plan) {
        self.stream.apply(&mut plan.stream);
        plan.failover_slot |= self.failover_slot;
        if self.durable_slot || self.failover_slot {
            plan.slot = SlotPlan::Durable;
        }
        let Some(length) = self.stall else {
            return;
        };
        let mut delay = BEFORE_STALL;
        if let Some(duration) = plan.stop.duration {
            delay = delay.min(duration.0.saturating_sub(plan.warmup.0) / 4);
        }
        plan.faults
            .push(Fault::stall(Span(plan.warmup.0 + delay), length));
        plan.stop.after_faults = plan.stop.is_open_ended() && plan.load_command.is_empty();
    }
}
