//! Writes a program as a shell script that needs only PostgreSQL's own programs, and runs it.

use std::io::{Read, Seek};
use std::process::Stdio;
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::Command;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::case::{Consumers, Mode};
use super::failure::Oracle;
use super::program::{Action, Program};
use super::subscription;
use crate::cluster::Installation;
use crate::replication::Streaming;

const HARNESS: &str = include_str!("harness.sh");
const READERS: &str = include_str!("readers.sh");
const SUBSCRIPTION: &str = include_str!("subscription.sh");
const BUG_SHOWS: i32 = 1;
/// Most scripts end within this time, which they get even after Ctrl-C.
const GRACE: Duration = Duration::from_secs(8);

/// The steps come first, since they are what a reader wants. `title` must be one line of our own.
pub fn write(title: &str, program: &Program, oracle: Oracle) -> String {
    let mut set_up = Vec::new();
    for statement in &program.publisher_setup {
        set_up.push(format!("on publisher {}", quote(statement)));
    }
    let mut check = Vec::new();
    let consumer_functions = match &program.consumers {
        Consumers::Readers(modes) => {
            for &mode in modes {
                set_up.push(format!("add_reader {}", pgoutput_options(mode)));
            }
            for table in &program.checks {
                let query = quote(&table.publisher_query);
                check.push(format!("expect {} {} {query}", table.table, table.first_id));
            }
            // A known bug in the stream must not confirm a finding about something else.
            if oracle == Oracle::Protocol {
                check.push("judge_streams strictly".into());
            } else {
                check.push("judge_streams despite-known-bugs".into());
            }
            READERS
        }
        Consumers::Subscription(mode) => {
            set_up.push("create_server subscriber".into());
            for statement in &program.subscriber_setup {
                set_up.push(format!("on subscriber {}", quote(statement)));
            }
            set_up.push(format!(
                "subscribe {}",
                quote(&subscription::options(*mode))
            ));
            for table in &program.checks {
                let publishers = quote(&table.publisher_query);
                check.push(format!(
                    "compare {publishers} {}",
                    quote(&table.subscriber_query)
                ));
            }
            SUBSCRIPTION
        }
    };
    let steps: Vec<String> = program.actions.iter().map(command_for).collect();
    format!(
        "#!/bin/sh\n\
         # {title}.\n\
         #\n\
         # Usage: repro.sh BINDIR\n\
         # It makes a temporary server with the programs in BINDIR, and removes it again. It exits with 1\n\
         # if the bug shows, with 0 if it does not, and with 2 if it cannot tell.\n\
         \n\
         {}\n\
         # `sql N` runs a statement in session N. From `connect` to `disconnect`, the consumer reads all\n\
         # WAL after each step.\n\
         {}\n\
         {}\n\
         # The rest is the same in all such scripts.\n\
         \n\
         {}\n\
         {}\n\
         main \"$@\"\n",
        function("set_up", &set_up),
        function("steps", &steps),
        function("check", &check),
        without_directive(HARNESS),
        without_directive(consumer_functions),
    )
}

fn command_for(action: &Action) -> String {
    match action {
        Action::Sql(session, sql) => format!("sql {} {}", session + 1, quote(sql)),
        Action::Connect => "connect".into(),
        Action::Confirm => "confirm".into(),
        Action::Disconnect => "disconnect".into(),
        Action::Restart(side) => format!("restart {side} fast"),
        Action::Crash(side) => format!("restart {side} immediate"),
    }
}

fn pgoutput_options(mode: Mode) -> String {
    let mut options = format!("proto_version={}", mode.proto());
    if mode.streaming != Streaming::Off {
        options += &format!(" streaming={}", mode.streaming);
    }
    if mode.two_phase {
        options += " two_phase=on";
    }
    if mode.binary {
        options += " binary=on";
    }
    options
}

fn function(name: &str, commands: &[String]) -> String {
    format!("{name}() {{\n    {}\n}}\n", commands.join("\n    "))
}

/// The first line of each part tells shellcheck which shell it is for.
fn without_directive(part: &str) -> &str {
    part.split_once('\n').map_or(part, |(_, rest)| rest)
}

/// Double quotes leave SQL's own quotes readable.
fn quote(sql: &str) -> String {
    let mut quoted = String::from('"');
    for character in sql.chars() {
        if matches!(character, '"' | '$' | '`' | '\\') {
            quoted.push('\\');
        }
        quoted.push(character);
    }
    quoted + "\""
}

pub struct ScriptResult {
    pub status: Option<i32>,
    pub output: String,
}

impl ScriptResult {
    pub fn shows_bug(&self) -> bool {
        self.status == Some(BUG_SHOWS)
    }
}

/// Runs a script as the user would.
pub async fn run(
    script: &str,
    installation: &Installation,
    cancel: &CancellationToken,
) -> Result<ScriptResult> {
    let mut command = Command::new("/bin/sh");
    // In a process group of its own, it does not get our Ctrl-C.
    command.stdin(Stdio::null()).process_group(0);
    command.args(["-c", script, "repro.sh"]);
    command.arg(installation.program(""));
    let mut output = tempfile::tempfile()?;
    let mut shell = command
        .stdout(output.try_clone()?)
        .stderr(output.try_clone()?)
        .spawn()?;
    cancel.run_until_cancelled(shell.wait()).await;
    if cancel.is_cancelled()
        && timeout(GRACE, shell.wait()).await.is_err()
        && let Some(pid) = shell.id()
    {
        // The script then removes its servers.
        killpg(Pid::from_raw(pid as i32), Signal::SIGTERM)?;
    }
    let status = shell.wait().await?.code();
    let mut bytes = Vec::new();
    output.rewind()?;
    output.read_to_end(&mut bytes)?;
    Ok(ScriptResult {
        status,
        output: String::from_utf8_lossy(&bytes).trim().into(),
    })
}
