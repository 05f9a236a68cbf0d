//! The release's commands, flags and names are still accepted, and listed where they can apply.

use std::collections::BTreeMap;

use crate::fixtures;
use crate::process::{Ended, Walsoak};

/// These are no longer offered, and are still accepted.
const CANNOT_APPLY: [(&str, &str); 2] = [("load", "--max-p99-lag"), ("load", "--slot-timeout")];

/// Runs exactly these arguments. None of them gets as far as a connection, and if one did, it would
/// find only its own empty directory.
fn walsoak(arguments: &[&str]) -> Ended {
    let walsoak = Walsoak::start_with("", |command| {
        let directory = command.get_current_dir().unwrap().to_owned();
        command.args(arguments).env("PGHOST", directory);
    });
    walsoak.finish()
}

/// Whether `help` has an entry for `flag`. A mention in another flag's text does not count.
fn lists_flag(help: &str, flag: &str) -> bool {
    let has_entry = help.lines().any(|line| {
        let entry = line.trim_start();
        let indent = line.len() - entry.len();
        let entry = entry.strip_prefix("-h, ").unwrap_or(entry);
        indent <= 6 && entry.split(' ').next() == Some(flag)
    });
    has_entry || help.contains(&format!("[alias: {flag}]"))
}

fn has_line_for(listing: &str, name: &str) -> bool {
    listing
        .lines()
        .any(|line| line.split_whitespace().next() == Some(name))
}

#[test]
fn every_command_and_flag_is_listed_and_takes_a_value_if_it_did() {
    let released = fixtures::read("flags.txt");
    let mut commands: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for line in released.lines() {
        let (command, usage) = line.split_once(' ').unwrap();
        commands.entry(command).or_default().push(usage);
    }
    assert_eq!(commands.len(), 11);

    let overview = walsoak(&["--help"]).exits(0).stdout;
    for (command, usages) in commands {
        assert!(has_line_for(&overview, command), "{command}:\n{overview}");
        let help = walsoak(&["help", command]).exits(0).stdout;
        for usage in usages {
            let flag = usage.trim_end_matches(" VALUE");
            let can_apply = !CANNOT_APPLY.contains(&(command, flag));
            assert_eq!(
                lists_flag(&help, flag),
                can_apply,
                "{command} {flag}:\n{help}"
            );
            if flag == usage {
                walsoak(&[command, flag, "--help"]).exits(0);
            } else {
                walsoak(&[command, flag])
                    .exits(2)
                    .says("a value is required");
            }
        }
    }
}

#[test]
fn the_version_and_the_short_flags_are_accepted() {
    let version = format!("walsoak {}\n", env!("CARGO_PKG_VERSION"));
    for flag in ["--version", "-V"] {
        assert_eq!(walsoak(&[flag]).exits(0).stdout, version);
    }
    walsoak(&["-h"]).exits(0).says("Other commands:");
}

#[test]
fn every_workload_experiment_and_shell_keeps_its_name() {
    let workloads = "insert mixed copy large batch-job savepoint two-phase many-tables ddl toast \
                     unpublished torture publication-race lost-subabort";
    let listing = walsoak(&["workloads"]).exits(0).stdout;
    for name in workloads.split(' ') {
        assert!(has_line_for(&listing, name), "{name}:\n{listing}");
        walsoak(&["workloads", name]).exits(0).says("[[load]]");
    }
    for name in [
        "row-filter",
        "parallel-apply",
        "ddl-invalidation",
        "capture-overhead",
    ] {
        // Arguments are checked in order, so this is the error only if the name was accepted.
        walsoak(&["experiment", name, "--repeat", "0"])
            .exits(2)
            .says("from 1 to 1000");
    }
    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        walsoak(&["completions", shell])
            .exits(0)
            .says("max-p99-lag");
    }
}
