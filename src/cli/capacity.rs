//! The flags of `capacity`, and the plan of its steps.

use std::ffi::OsString;

use anyhow::{Result, bail, ensure};
use clap::Args;

use super::flags::{
    LimitFlags, OutputFlags, PipelineFlags, ServerFlags, StreamFlags, SubscriberFlags,
    WorkloadFlags,
};
use super::soak::{Job, Soak};
use crate::capacity::{RateRange, command};
use crate::model::units::Span;
use crate::plan::{Plan, Rate, ReadMode, Source, Stop, StreamPlan};

/// A shorter step has too few polls to show whether a backlog grows.
const SHORTEST_STEP: Span = Span::from_secs(1);
/// A command starts here, unless `--rate` or `--baseline` is given.
const FIRST_COMMAND_RATE: f64 = 100.0;

#[derive(Args)]
#[command(mut_arg("max_p99_lag", |arg| arg
    .help("A rate holds only if the 99th percentile of the lag stays within this")))]
#[command(mut_arg("max_behind", |arg| arg
    .help("A rate holds only if the consumer is never further behind than this")))]
#[command(mut_arg("rate", |arg| arg.value_name("N").help("The rate at which the search starts")))]
#[command(after_help = "\
Examples:
  walsoak capacity --local --max-p99-lag 500ms
  walsoak capacity dbname=soak --subscriber 'host=new dbname=soak' --max-p99-lag 1s \
--max-rate 20000
  walsoak capacity dbname=shop --subscriber 'host=new dbname=shop' --subscription shop \\
    --max-p99-lag 2s --baseline 500 --max-rate 5000 \\
    -- pgbench -n -f sale.sql -c 8 -R {rate} -T {seconds} shop")]
pub struct CapacityArgs {
    #[command(flatten)]
    server: ServerFlags,
    /// Your own load tool, in place of a workload. In its arguments, {rate} and {seconds} become
    /// each step's rate and length; without {seconds}, it is stopped at the step's end
    #[arg(last = true, value_name = "COMMAND")]
    #[arg(conflicts_with_all = ["local", "workload", "seed", "writers", "rows", "row_bytes"])]
    load_command: Vec<OsString>,
    /// With a command, a publication for walsoak's reader to read; repeat it for several
    #[arg(
        long = "publication",
        value_name = "NAME",
        conflicts_with = "subscription"
    )]
    publications: Vec<String>,
    /// Today's peak rate. The answer is also given as a multiple of it, and without --rate the
    /// search starts there
    #[arg(long, value_name = "N", value_parser = parse_baseline, allow_negative_numbers = true)]
    baseline: Option<f64>,
    /// Try no more transactions a second than this; needed on a server that is not --local
    #[arg(long, value_name = "N", required_unless_present = "local")]
    max_rate: Option<Rate>,
    /// The length of each step; the one that confirms the answer is three times as long
    #[arg(
        long,
        visible_alias = "step-duration",
        value_name = "DURATION",
        default_value = "10s"
    )]
    duration: Span,
    /// Leave this much of each step out of the percentiles [default: a tenth]
    #[arg(long, value_name = "DURATION")]
    warmup: Option<Span>,
    #[command(flatten)]
    subscriber: SubscriberFlags,
    #[command(flatten)]
    pipeline: PipelineFlags,
    #[command(flatten)]
    workload: WorkloadFlags,
    #[command(flatten)]
    stream: StreamFlags,
    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    output: OutputFlags,
}

fn parse_baseline(text: &str) -> Result<f64, &'static str> {
    match text.trim().parse() {
        Ok(rate) if (0.001..=1e9).contains(&rate) => Ok(rate),
        _ => Err("write today's peak rate as a number from 0.001 to 1000000000, such as 500"),
    }
}

impl CapacityArgs {
    pub fn resolve(self) -> Result<Soak> {
        let mut plan = if self.load_command.is_empty() {
            self.plan_with_workload()?
        } else {
            self.plan_with_command()?
        };
        plan.stop = Stop {
            duration: Some(self.duration),
            ..Stop::default()
        };
        plan.warmup = self.warmup.unwrap_or(Span(self.duration.0 / 10));
        self.pipeline.apply(&mut plan)?;
        self.stream.apply(&mut plan.stream);
        self.limits.apply(&mut plan.limits);
        settle_reader(&mut plan)?;
        settle_limits(&mut plan)?;
        ensure!(
            self.duration >= SHORTEST_STEP,
            "a step must last at least {SHORTEST_STEP}: lengthen --duration"
        );
        let job = Job::Search {
            range: self.range(&plan)?,
            baseline: self.baseline,
        };
        Ok(Soak {
            plan,
            job,
            server: self.server,
            subscriber: self.subscriber,
            output: self.output,
        })
    }

    fn plan_with_workload(&self) -> Result<Plan> {
        let plan = self
            .workload
            .plan_with_reader("capacity", &self.server, &self.subscriber)?;
        ensure!(
            self.publications.is_empty() && plan.existing_subscription().is_none(),
            "walsoak's workload goes to a publication of its own. To load yours, add your tool, \
             as in: -- pgbench -R {{rate}} -T {{seconds}}"
        );
        Ok(plan)
    }

    /// No error may quote the command, which can hold a password.
    fn plan_with_command(&self) -> Result<Plan> {
        ensure!(
            command::mentions(&self.load_command, command::RATE),
            "the command has no {{rate}} in its arguments: put that where it takes its rate, as in \
             -- pgbench -R {{rate}} -T {{seconds}}. A line for the shell goes after -- sh -c"
        );
        ensure!(
            self.duration.0.subsec_nanos() == 0
                || !command::mentions(&self.load_command, command::SECONDS),
            "{{seconds}} is a whole number: give --duration in whole seconds"
        );
        let mut plan = Plan {
            command: "capacity",
            load_command: self.load_command.clone(),
            subscriber: self.subscriber.plan()?,
            ..Plan::default()
        };
        ensure!(
            !plan.makes_subscription(),
            "a command writes to your own tables: name their subscription with --subscription"
        );
        // Preflight looks up the publications of a subscription.
        if !self.publications.is_empty() || plan.subscriber.is_some() {
            plan.source = Source::Publications(self.publications.clone());
        }
        Ok(plan)
    }

    fn range(&self, plan: &Plan) -> Result<RateRange> {
        let is_for_command = !plan.has_workload();
        let first = match (self.workload.rate(), self.baseline, plan.loads.first()) {
            (Some(rate), _, _) => peak_of(rate)?,
            (None, Some(baseline), None) => baseline.ceil(),
            (None, Some(baseline), Some(_)) => baseline,
            (None, None, Some(load)) => peak_of(&load.rate)?,
            (None, None, None) => FIRST_COMMAND_RATE,
        };
        let highest = match &self.max_rate {
            Some(rate) => peak_of(rate)?,
            None => f64::INFINITY,
        };
        if is_for_command {
            ensure!(
                first.fract() == 0.0 && highest.fract() == 0.0 && first >= 1.0 && highest >= 2.0,
                "{{rate}} is a whole number, and the search needs two of them: give --rate from 1 \
                 and --max-rate from 2, without fractions"
            );
        }
        Ok(RateRange {
            first,
            highest,
            is_for_command,
        })
    }
}

fn peak_of(rate: &Rate) -> Result<f64> {
    match rate.profile() {
        Some(profile) => Ok(profile.peak()),
        None => bail!("capacity needs numbers for --rate, where it starts, and for --max-rate"),
    }
}

fn settle_reader(plan: &mut Plan) -> Result<()> {
    if plan.has_reader() {
        plan.stream.read.get_or_insert(ReadMode::Eager);
        return Ok(());
    }
    ensure!(
        plan.limits.judge_slot.is_some(),
        "say whose capacity to find: add --subscriber with --subscription, --judge-slot, or \
         --publication for the publisher's side"
    );
    ensure!(
        plan.stream == StreamPlan::default(),
        "without --publication there is no stream for these flags to shape: add --publication"
    );
    Ok(())
}

/// A search has one limit. For a judged slot, either flag may give it.
fn settle_limits(plan: &mut Plan) -> Result<()> {
    let has_reader = plan.has_reader();
    ensure!(
        plan.pipeline.is_none() || plan.subscriber.is_none(),
        "one consumer sets the answer: give --subscriber or --consumer, not both"
    );
    let limits = &mut plan.limits;
    if limits.judge_slot.is_some() && plan.pipeline.is_none() {
        ensure!(
            plan.subscriber.is_none(),
            "one consumer sets the answer: give --subscriber or --judge-slot, not both"
        );
        limits.max_behind = limits.max_behind.or(limits.max_p99_lag);
        limits.max_p99_lag = limits.max_p99_lag.or(limits.max_behind);
        if !has_reader {
            limits.max_p99_lag = None;
        }
    } else {
        ensure!(
            limits.max_behind.is_none(),
            "capacity holds only --judge-slot to --max-behind: use --max-p99-lag"
        );
    }
    ensure!(
        limits.limits_lag(),
        "say which lag is too much: add --max-p99-lag, such as 500ms"
    );
    Ok(())
}
