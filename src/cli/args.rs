//! The commands. Scripts rely on them and on their flags, so none ever goes away.

use clap::{Parser, Subcommand};

use super::capacity::CapacityArgs;
use super::check::CheckArgs;
use super::clean::CleanArgs;
use super::completions::CompletionsArgs;
use super::diff::DiffArgs;
use super::experiment::ExperimentArgs;
use super::hunt::HuntArgs;
use super::rehearse::RehearseArgs;
use super::report::ReportArgs;
use super::soak_args::{LoadArgs, RunArgs, TailArgs, WatchArgs};

/// How far behind does PostgreSQL logical replication run under this load, why, and did
/// everything arrive?
#[derive(Parser)]
#[command(
    name = "walsoak",
    version,
    max_term_width = 110,
    after_help = "\
Examples:
  walsoak run --local --duration 30s
  walsoak run postgres://soak@db1/soak --workload batch-job --duration 12h --max-p99-lag 2s
  walsoak watch dbname=shop --publication orders -- pgbench -T 60 shop

Exit status: 0 pass, 1 fail, 2 could not run, 3 inconclusive."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Log what walsoak does, and its state every 10 s, to standard error; RUST_LOG=info logs less
    #[arg(long, short, global = true, help_heading = "Logging")]
    pub verbose: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write load, read it back, verify it and measure the lag
    #[command(after_help = "\
Examples:
  walsoak run --local --rate 2000 --duration 10s
  walsoak run postgres://soak@db1/soak --workload mixed --durable-slot --report soak.json
  walsoak run --local --rate 1000 --stall 60s")]
    Run(RunArgs),
    /// Measure an existing publication and the server's slots, without writing anything
    #[command(after_help = "\
Examples:
  walsoak watch dbname=shop
  walsoak watch dbname=shop --publication orders -- pgbench -n -f orders.sql -T 600 shop
  walsoak watch dbname=shop --judge-slot debezium --max-behind 3m --duration 1h")]
    Watch(WatchArgs),
    /// Print a publication's messages as JSON Lines
    #[command(after_help = "\
Examples:
  walsoak tail dbname=shop --publication orders
  walsoak tail dbname=shop --publication orders --copy-slot debezium --transactions 1")]
    Tail(TailArgs),
    /// Write load for somebody else's consumer; its tables and publication stay until `clean`
    #[command(after_help = "Example:\n  walsoak load dbname=soak --workload large --duration 1h")]
    Load(LoadArgs),
    /// Find the highest rate at which a lag limit holds and the backlog does not grow
    Capacity(CapacityArgs),
    Diff(DiffArgs),
    Rehearse(RehearseArgs),
    Report(ReportArgs),
    /// Compare PostgreSQL builds or settings on throwaway servers, on a published benchmark or on yours
    Experiment(ExperimentArgs),
    Hunt(HuntArgs),
    /// Check a server's prerequisites, or your tables against a subscriber's, with remedies
    #[command(after_help = "\
Examples:
  walsoak check dbname=soak
  walsoak check dbname=shop --publication everything
  walsoak check dbname=shop --all-tables --subscriber 'host=new dbname=shop'
  walsoak check dbname=shop --subscription upgrade --subscriber 'host=new dbname=shop'")]
    Check(CheckArgs),
    /// Remove what ended runs left in a database, and what ended rehearsals left on its server
    #[command(after_help = "Example:\n  walsoak clean dbname=soak --dry-run")]
    Clean(CleanArgs),
    /// List the built-in workloads, or print one as a scenario file to start from
    #[command(after_help = "Example:\n  walsoak workloads batch-job > mine.toml")]
    Workloads {
        /// The workload to print
        name: Option<String>,
    },
    Completions(CompletionsArgs),
}
