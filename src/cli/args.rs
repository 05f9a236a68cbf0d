//! The commands. Scripts rely on them and on their flags, so none ever goes away.

use clap::{CommandFactory, Parser, Subcommand};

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

`walsoak COMMAND --help` lists the flags of a command.
Exit status: 0 pass, 1 fail, 2 could not run, 3 inconclusive."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Log what walsoak does to standard error
    #[arg(long, short, global = true, display_order = 900)]
    pub verbose: bool,
}

/// `walsoak --help` lists the commands by job, in this order.
const JOBS: [(&str, &[&str]); 5] = [
    ("Test with load", &["run", "capacity", "load", "workloads"]),
    (
        "Look at replication that is running",
        &["watch", "diff", "tail"],
    ),
    ("Prepare an upgrade or a migration", &["check", "rehearse"]),
    ("Develop PostgreSQL", &["experiment", "hunt"]),
    ("Other commands", &["report", "clean", "completions"]),
];

/// Returns the whole command line. clap lists all commands under one heading, so the groups are
/// written into its template.
pub fn command() -> clap::Command {
    let command = Cli::command();
    let heading = *command.get_styles().get_header();
    let literal = *command.get_styles().get_literal();
    let mut template = String::from("{about}\n\n{usage-heading} {usage}\n");
    for (job, names) in JOBS {
        template += &format!("\n{heading}{job}:{heading:#}\n");
        for name in names {
            let subcommand = command
                .find_subcommand(name)
                .expect("JOBS names only commands");
            let about = subcommand
                .get_about()
                .expect("each command has a description");
            template += &format!("  {literal}{name:<12}{literal:#} {about}\n");
        }
    }
    template += &format!("\n{heading}Options:{heading:#}\n{{options}}{{after-help}}");
    command.help_template(template)
}

#[derive(Subcommand)]
pub enum Command {
    /// Write load, read it back, verify it, and measure the lag
    #[command(after_help = "\
Examples:
  walsoak run --local --rate 2000 --duration 10s
  walsoak run postgres://soak@db1/soak --workload mixed --durable-slot --report soak.json
  walsoak run --local --rate 1000 --stall 60s")]
    Run(RunArgs),
    /// Measure your subscription, publication or slots, and say why they lag
    #[command(after_help = "\
Examples:
  walsoak watch dbname=shop
  walsoak watch dbname=shop --subscriber 'host=new dbname=shop' --subscription upgrade
  walsoak watch dbname=shop --publication orders -- pgbench -n -f orders.sql -T 600 shop
  walsoak watch dbname=shop --judge-slot debezium --max-behind 3m --duration 1h")]
    Watch(WatchArgs),
    /// Print a publication's messages as JSON Lines
    #[command(after_help = "\
Examples:
  walsoak tail dbname=shop --publication orders
  walsoak tail dbname=shop --publication orders --copy-slot debezium --transactions 1")]
    Tail(TailArgs),
    /// Write load for a consumer of yours, and leave the tables until `clean`
    #[command(after_help = "Example:\n  walsoak load dbname=soak --workload large --duration 1h")]
    Load(LoadArgs),
    /// Find the highest rate at which a limit on lag still holds
    Capacity(CapacityArgs),
    Diff(DiffArgs),
    Rehearse(RehearseArgs),
    Report(ReportArgs),
    /// Benchmark PostgreSQL builds or settings on throwaway servers
    Experiment(ExperimentArgs),
    Hunt(HuntArgs),
    /// Check the servers, roles and tables, and say how to mend what is wrong
    #[command(after_help = "\
Examples:
  walsoak check dbname=soak
  walsoak check dbname=shop --publication everything
  walsoak check dbname=shop --all-tables --subscriber 'host=new dbname=shop'
  walsoak check dbname=shop --subscription upgrade --subscriber 'host=new dbname=shop'")]
    Check(CheckArgs),
    /// Remove what a run or a rehearsal that was killed has left behind
    #[command(after_help = "Example:\n  walsoak clean dbname=soak --dry-run")]
    Clean(CleanArgs),
    /// List the built-in workloads, or print one as a scenario file
    #[command(after_help = "Example:\n  walsoak workloads batch-job > mine.toml")]
    Workloads {
        /// The workload to print
        name: Option<String>,
    },
    Completions(CompletionsArgs),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_without_a_workload_speaks_of_none() {
        for name in ["watch", "tail"] {
            let help = command()
                .find_subcommand_mut(name)
                .unwrap()
                .render_long_help()
                .to_string();
            for word in ["workload", "--local", "faults", "first load"] {
                assert!(!help.contains(word), "{name}: {word}");
            }
        }
    }

    #[test]
    fn the_help_lists_each_command_once_and_fits_a_terminal() {
        let help = command().render_help().to_string();
        for subcommand in command().get_subcommands() {
            let entry = format!("  {:<12} ", subcommand.get_name());
            let lines: Vec<&str> = help
                .lines()
                .filter(|line| line.starts_with(&entry))
                .collect();
            assert!(
                lines.len() == 1 && lines[0].len() <= 90,
                "{entry}: {lines:?}"
            );
        }
    }
}
