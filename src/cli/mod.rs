//! The command line: the only part that prints, handles signals or chooses an exit status.

mod args;
mod capacity;
mod check;
mod clean;
mod command_line;
mod completions;
mod diff;
mod experiment;
mod files;
mod flags;
mod hunt;
mod logging;
mod output;
mod progress;
mod rehearse;
mod report;
mod signals;
mod soak;
mod soak_args;
mod terminal;
mod workloads;

use std::panic::AssertUnwindSafe;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use clap::FromArgMatches;
use futures::FutureExt;
use tokio::runtime::Runtime;

use args::{Cli, Command};
use signals::{Interrupt, OUTPUT_GRACE};

use crate::model::{Reason, Verdict};

const COULD_NOT_RUN: u8 = 2;

fn exit_status(verdict: Verdict) -> u8 {
    match verdict {
        Verdict::Pass => 0,
        Verdict::Fail => 1,
        Verdict::Inconclusive => 3,
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let runtime = match start() {
        Ok(runtime) => runtime,
        Err(error) => {
            eprintln!("error: cannot start: {error}. Raise ulimit -n and -u");
            return COULD_NOT_RUN.into();
        }
    };
    let status = runtime.block_on(async {
        let interrupt = Interrupt::default();
        let status = parse_and_run(&interrupt).await;
        interrupt.with_grace(OUTPUT_GRACE, terminal::flush()).await;
        status
    });
    // A write that is still blocked must not keep the process.
    runtime.shutdown_background();
    status.into()
}

fn start() -> std::io::Result<Runtime> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    terminal::start()?;
    Ok(runtime)
}

/// Returns the exit status.
async fn parse_and_run(interrupt: &Interrupt) -> u8 {
    let cli = match args::command()
        .try_get_matches()
        .and_then(|matches| Cli::from_arg_matches(&matches))
    {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() => {
            terminal::say(error.render().to_string().trim_end());
            return COULD_NOT_RUN;
        }
        Err(help) => help.exit(),
    };
    let result = AssertUnwindSafe(dispatch(cli, interrupt))
        .catch_unwind()
        .await;
    match result.unwrap_or_else(|_| Err(anyhow!(Reason::Panicked))) {
        Ok(verdict) => exit_status(verdict),
        Err(error) => {
            terminal::say(&format!("error: {error:#}"));
            COULD_NOT_RUN
        }
    }
}

async fn dispatch(cli: Cli, interrupt: &Interrupt) -> Result<Verdict> {
    logging::start(cli.verbose)?;
    match cli.command {
        Command::Run(args) => args.resolve()?.run(interrupt).await,
        Command::Load(args) => args.resolve()?.run(interrupt).await,
        Command::Watch(args) => args.resolve()?.run(interrupt).await,
        Command::Tail(args) => args.resolve()?.run(interrupt).await,
        Command::Capacity(args) => args.resolve()?.run(interrupt).await,
        Command::Diff(args) => diff::run(&args, interrupt).await,
        Command::Rehearse(args) => args.resolve()?.run(interrupt).await,
        Command::Report(args) => report::run(&args).await,
        Command::Experiment(args) => experiment::run(&args, interrupt).await,
        Command::Hunt(args) => hunt::run(&args, interrupt).await,
        Command::Check(args) => check::run(&args).await,
        Command::Clean(args) => clean::run(&args).await,
        Command::Workloads { name } => workloads::run(name.as_deref()).await,
        Command::Completions(args) => completions::run(&args, args::command()).await,
    }
}
