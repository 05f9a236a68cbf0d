//! The flags of `rehearse`, and the plan that they resolve to.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use clap::Args;

use super::flags::{CONNINFO_HELP, LimitFlags, OutputFlags, ServerFlags, SubscriberFlags};
use super::soak::{Job, Soak};
use crate::model::units::Span;
use crate::plan::{Plan, RehearsalPlan, Source};

/// Without a command or `--duration`, the application's traffic is followed for this long.
const USUAL_DURATION: Span = Span::from_secs(120);

/// Try a migration in a database of its own, and give a go or a no-go
#[derive(Args)]
#[command(after_help = "\
Examples:
  walsoak rehearse 'host=old dbname=shop' --publication everything \\
      --subscriber 'host=new dbname=postgres'
  walsoak rehearse dbname=shop --publication everything --subscriber local --max-p99-lag 2s \\
      -- pgbench -n -f sale.sql -c 8 -R 500 -T 300 shop")]
#[command(mut_arg("subscriber", |arg| arg
    .required(true)
    .help("Any database of the new server, beside which walsoak makes its own; or local, for a throwaway server")))]
#[command(mut_arg("subscriber-pg-bin", |arg| arg
    .help("The bin directory for a local subscriber [default: the newest found]")))]
#[command(mut_arg("subscription", |arg| arg.hide(true)))]
#[command(mut_arg("judge_slot", |arg| arg.hide(true)))]
#[command(mut_arg("max_p99_lag", |arg| arg
    .help("Fail if the 99th percentile of the subscription's lag is above this")))]
#[command(mut_arg("max_behind", |arg| arg
    .help("Fail if the subscription is ever further behind than this, apart from the copy and the pause")))]
#[command(mut_arg("max_retained_wal", |arg| arg
    .help("Stop and fail once one of walsoak's slots or, with a command, any slot retains this much more WAL than at its start [default: 4GB]")))]
pub struct RehearseArgs {
    #[arg(help = CONNINFO_HELP)]
    conninfo: Option<String>,
    /// A load tool to run once the copy is done; the load ends with it, and fails if the tool fails
    #[arg(last = true, value_name = "COMMAND")]
    load_command: Vec<OsString>,
    /// The publication to subscribe to, by its exact name; repeat it for several
    #[arg(long = "publication", value_name = "NAME", required = true)]
    publications: Vec<String>,
    /// Follow the subscription for this long after the copy, the pause included [default: until the
    /// command ends, or 2m]
    #[arg(long, value_name = "DURATION")]
    duration: Option<Span>,
    /// Pause the subscription for this long to measure its headroom; 0s leaves that out [default:
    /// 30s, or a third of a --duration under 90s]
    #[arg(long, value_name = "DURATION")]
    pause: Option<Span>,
    /// Go on although triggers that are enabled ALWAYS or for a REPLICA will fire on the subscriber
    #[arg(long)]
    allow_triggers: bool,
    /// Go on past the statements of the schema that the subscriber refuses
    #[arg(long)]
    allow_schema_errors: bool,
    /// The pg_dump to use, with a psql beside it [default: the one nearest the subscriber's version]
    #[arg(long, value_name = "FILE")]
    pg_dump: Option<PathBuf>,
    #[command(flatten)]
    subscriber: SubscriberFlags,
    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    output: OutputFlags,
}

impl RehearseArgs {
    pub fn resolve(mut self) -> Result<Soak> {
        let mut duration = self.duration;
        match self.load_command.first() {
            Some(program) => ensure_found(Path::new(program))?,
            None => duration = duration.or(Some(USUAL_DURATION)),
        }
        self.publications.sort();
        self.publications.dedup();
        let mut plan = Plan {
            command: "rehearse",
            load_command: self.load_command,
            source: Source::Publications(self.publications),
            subscriber: self.subscriber.plan()?,
            rehearsal: Some(RehearsalPlan {
                pause: RehearsalPlan::pause_within(self.pause, duration)
                    .map_err(|error| anyhow!(error))?,
                allow_triggers: self.allow_triggers,
                allow_schema_errors: self.allow_schema_errors,
                pg_dump: self.pg_dump,
            }),
            ..Plan::default()
        };
        plan.stop.duration = duration;
        self.limits.apply(&mut plan.limits);
        ensure!(
            plan.existing_subscription().is_none() && plan.limits.judge_slot.is_none(),
            "a rehearsal judges a subscription of its own: for yours, or for a slot, use `walsoak watch`"
        );
        Ok(Soak {
            job: Job::Rehearse,
            subscriber: self.subscriber,
            ..Soak::once(plan, ServerFlags::existing(&self.conninfo), self.output)
        })
    }
}

/// The command is started only after the copy, which is too late to learn of a typing error.
fn ensure_found(program: &Path) -> Result<()> {
    let path = env::var_os("PATH").unwrap_or_default();
    let is_found = if program.components().count() > 1 {
        program.is_file()
    } else {
        env::split_paths(&path).any(|directory| directory.join(program).is_file())
    };
    ensure!(
        is_found,
        "cannot run {}: check its name, and that it is on PATH",
        program.display()
    );
    Ok(())
}
