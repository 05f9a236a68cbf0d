//! The flags of `run`, `load`, `watch` and `tail`, and the plan that each resolves to.

use std::ffi::OsString;

use anyhow::{Result, anyhow, ensure};
use clap::{Arg, Args};

use super::flags::{
    CONNINFO_HELP, LimitFlags, OutputFlags, PipelineFlags, ReaderFlags, ServerFlags, StopFlags,
    SubscriberFlags, WorkloadFlags,
};
use super::soak::{Job, Soak};
use crate::model::units::Span;
use crate::plan::{Fault, Plan, SlotPlan, Source, StreamPlan, TimedCommand};

// Every command that measures once takes these.
#[derive(Args)]
struct CommonFlags {
    #[command(flatten)]
    stop: StopFlags,
    #[command(flatten)]
    limits: LimitFlags,
    /// Leave this much of the start out of the percentiles and the limits
    #[arg(long, value_name = "DURATION")]
    warmup: Option<Span>,
    /// Run a shell command of yours, such as a switchover, this long after the start, and mark that
    /// on the timeline; can be repeated
    #[arg(long, num_args = 2, value_names = ["TIME", "COMMAND"])]
    at: Vec<String>,
    #[command(flatten)]
    output: OutputFlags,
}

impl CommonFlags {
    fn apply(&self, plan: &mut Plan) -> Result<()> {
        self.stop.apply(&mut plan.stop);
        self.limits.apply(&mut plan.limits);
        plan.warmup = self.warmup.unwrap_or(plan.warmup);
        for pair in self.at.chunks(2) {
            // The error does not quote the value, which is the command if the two were swapped.
            let at = pair[0].parse().map_err(|_| anyhow!("--at takes a time and then a command, such as --at 5m 'patronictl switchover --force'"))?;
            plan.timed_commands.push(TimedCommand {
                at,
                line: pair[1].clone(),
            });
        }
        Ok(())
    }
}

#[derive(Args)]
#[command(mut_arg("subscription", |arg| arg.hide(true)))]
pub struct RunArgs {
    #[command(flatten)]
    server: ServerFlags,
    #[command(flatten)]
    subscriber: SubscriberFlags,
    #[command(flatten)]
    pipeline: PipelineFlags,
    #[command(flatten)]
    workload: WorkloadFlags,
    #[command(flatten)]
    reader: ReaderFlags,
    #[command(flatten)]
    common: CommonFlags,
}

impl RunArgs {
    pub fn resolve(self) -> Result<Soak> {
        let mut plan = self
            .workload
            .plan_with_reader("run", &self.server, &self.subscriber)?;
        self.common.apply(&mut plan)?;
        self.reader.apply(&mut plan);
        self.pipeline.apply(&mut plan)?;
        Ok(Soak {
            subscriber: self.subscriber,
            ..Soak::once(plan, self.server, self.common.output)
        })
    }
}

// Without a reader, `load` has no lag to limit and no slot to make.
#[derive(Args)]
#[command(mut_arg("max_p99_lag", |arg| arg.hide(true)))]
#[command(mut_arg("slot_timeout", |arg| arg.hide(true)))]
#[command(mut_arg("max_behind", |arg| arg.help("Fail if the slot of --judge-slot is ever further behind than this")))]
pub struct LoadArgs {
    #[command(flatten)]
    server: ServerFlags,
    #[command(flatten)]
    workload: WorkloadFlags,
    #[command(flatten)]
    common: CommonFlags,
}

impl LoadArgs {
    pub fn resolve(self) -> Result<Soak> {
        let mut plan = self.workload.plan("load", &self.server)?;
        plan.keep_objects = true;
        // What a scenario says about the reader does not apply.
        plan.stream = StreamPlan::default();
        plan.faults.retain(Fault::stops_server);
        plan.limits.max_p99_lag = None;
        if plan.limits.judge_slot.is_none() && self.common.limits.judge_slot.is_none() {
            plan.limits.max_behind = None;
        }
        self.common.apply(&mut plan)?;
        Ok(Soak::once(plan, self.server, self.common.output))
    }
}

/// `watch` and `tail` share flags with `run`, whose help speaks of its workload and of `--local`.
fn describe_without_workload(arg: Arg) -> Arg {
    match arg.get_id().as_str() {
        "two_phase" => arg.help("Receive transactions when they are prepared"),
        "durable_slot" => arg.help("Use a slot that survives a lost connection, and a killed walsoak"),
        "failover_slot" => arg.help("Use a durable slot that standbys can synchronize, which survives a failover (PostgreSQL 17)"),
        "transactions" => arg.help("Stop after this many transactions have arrived"),
        "max_retained_wal" => arg.help(
            "Stop and fail once walsoak's slot retains this much more WAL than at the start. Also fail if \
             the judged slot retains this much in all [default: 4GB for walsoak's slot]",
        ),
        "max_outage" => arg.value_name("DURATION|off").help(
            "Give up on a publisher that has been out of reach for this long [default: 5m]. With off, never give up",
        ),
        _ => arg,
    }
}

#[derive(Args)]
struct PublicationFlags {
    /// Read this publication, by its exact name; repeat it for several. The flags of the stream need one
    #[arg(long = "publication", value_name = "NAME")]
    publications: Vec<String>,
    /// Read another consumer's backlog, through a temporary copy of its slot
    #[arg(
        long,
        value_name = "NAME",
        requires = "publications",
        conflicts_with_all = ["durable_slot", "failover_slot"]
    )]
    copy_slot: Option<String>,
    #[command(flatten)]
    reader: ReaderFlags,
}

impl PublicationFlags {
    /// The plan must already have its end and its warm-up.
    fn apply(self, plan: &mut Plan) -> Result<()> {
        if let Some(source) = self.copy_slot {
            plan.slot = SlotPlan::Copy(source);
        }
        self.reader.apply(plan);
        if !self.publications.is_empty() {
            plan.source = Source::Publications(self.publications);
        }
        if plan.has_reader() {
            return Ok(());
        }
        let shapes_no_stream = plan.slot == SlotPlan::Temporary
            && plan.faults.is_empty()
            && plan.stream == StreamPlan::default();
        ensure!(
            shapes_no_stream || plan.subscriber.is_none(),
            "with --no-slot, watch only polls and has no stream for these flags to shape"
        );
        ensure!(
            shapes_no_stream,
            "without --publication, watch only polls and has no stream for these flags to shape: \
             add --publication"
        );
        Ok(())
    }
}

#[derive(Args)]
#[command(mut_args(describe_without_workload))]
#[command(mut_arg("subscriber", |arg| arg
    .value_name("CONNINFO")
    .requires("subscription")
    .help("The server and database that have --subscription")))]
#[command(mut_arg("subscription", |arg| arg
    .conflicts_with_all(["publications", "copy_slot", "durable_slot", "failover_slot"])))]
#[command(mut_arg("subscriber-pg-bin", |arg| arg.hide(true)))]
#[command(mut_arg("publisher_address", |arg| arg.hide(true)))]
#[command(mut_arg("max_outage", |arg| arg
    .help("Give up on a publisher that has been out of reach for this long [default: 5m]. With off, never give up, and start even while it is down")))]
#[command(mut_arg("max_retained_wal", |arg| arg
    .help("Stop and fail once a slot retains this much more WAL than at the start: walsoak's own or, with a command, any [default: 4GB]. If you give it and no command, also fail if the judged slot retains this much in all")))]
pub struct WatchArgs {
    #[arg(help = CONNINFO_HELP)]
    conninfo: Option<String>,
    /// A load tool to run once the slot is ready; the run ends with it, and fails if the tool fails
    #[arg(last = true, value_name = "COMMAND")]
    load_command: Vec<OsString>,
    #[command(flatten)]
    source: PublicationFlags,
    #[command(flatten)]
    subscriber: SubscriberFlags,
    /// Make no slot and no walsender. No commit is then seen, or timed
    #[arg(long, requires = "subscription")]
    no_slot: bool,
    #[command(flatten)]
    common: CommonFlags,
}

impl WatchArgs {
    pub fn resolve(self) -> Result<Soak> {
        let mut plan = Plan {
            command: "watch",
            load_command: self.load_command,
            subscriber: self.subscriber.plan()?,
            ..Plan::default()
        };
        if plan.subscriber.is_some() && !self.no_slot {
            plan.source = Source::Publications(Vec::new());
        }
        self.common.apply(&mut plan)?;
        self.source.apply(&mut plan)?;
        let server = ServerFlags::existing(&self.conninfo);
        Ok(Soak {
            subscriber: self.subscriber,
            ..Soak::once(plan, server, self.common.output)
        })
    }
}

#[derive(Args)]
#[command(mut_args(describe_without_workload))]
#[command(mut_arg("publications", |arg| arg.required(true)))]
#[command(mut_arg("readers", |arg| arg.hide(true)))]
pub struct TailArgs {
    #[arg(help = CONNINFO_HELP)]
    conninfo: Option<String>,
    /// Continue this slot of yours and advance it: no other consumer will see what is printed
    #[arg(long, value_name = "NAME", conflicts_with_all = ["copy_slot", "durable_slot", "failover_slot"])]
    consume_slot: Option<String>,
    #[command(flatten)]
    source: PublicationFlags,
    #[command(flatten)]
    common: CommonFlags,
}

impl TailArgs {
    pub fn resolve(self) -> Result<Soak> {
        let mut plan = Plan {
            command: "tail",
            ..Plan::default()
        };
        if let Some(name) = self.consume_slot {
            plan.slot = SlotPlan::Consume(name);
        }
        self.common.apply(&mut plan)?;
        self.source.apply(&mut plan)?;
        ensure!(
            plan.readers() == 1,
            "tail prints one stream: leave --readers out, or use watch"
        );
        let server = ServerFlags::existing(&self.conninfo);
        Ok(Soak {
            job: Job::PrintMessages,
            ..Soak::once(plan, server, self.common.output)
        })
    }
}
