//! The user's own load tool, or profiler.

use std::ffi::OsString;
use std::io::{IsTerminal, stdin};
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use parking_lot::Mutex;
use tokio::process::{Child, Command};

use super::command_output::CommandOutput;
use crate::actor::wait_until;
use crate::model::Reason;

/// A command has this long between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(3);

/// The process group of the command while it runs, for whoever must end the process at once.
#[derive(Clone, Default)]
pub struct CommandGroup(Arc<Mutex<Option<Pid>>>);

impl CommandGroup {
    pub fn kill(&self) {
        if let Some(group) = *self.0.lock() {
            let _ = killpg(group, Signal::SIGKILL);
        }
    }
}

pub struct LoadCommand {
    program: String,
    process: Child,
    /// How it ended, if it did so by itself.
    status: Option<ExitStatus>,
    group: CommandGroup,
    /// Whether what it started is stopped even after it has ended by itself.
    leaves_nothing: bool,
}

impl LoadCommand {
    /// Starts the command in a process group of its own, so that stopping it stops all that it
    /// started. Such a group may not read the terminal.
    ///
    /// With `output` it is one of a series: it gets no input, prints there, and leaves no process
    /// behind to add to the next one's load.
    pub fn spawn(
        program: &OsString,
        arguments: &[OsString],
        group: CommandGroup,
        output: Option<&CommandOutput>,
    ) -> Result<Self> {
        let input = if stdin().is_terminal() || output.is_some() {
            Stdio::null()
        } else {
            Stdio::inherit()
        };
        let mut command = Command::new(program);
        if let Some(output) = output {
            let pipe = output.capture()?;
            command.stdout(pipe.try_clone()?).stderr(pipe);
        }
        let spawned = command
            .args(arguments)
            .stdin(input)
            .process_group(0)
            .kill_on_drop(true)
            .spawn();
        let program = program.to_string_lossy().into_owned();
        let process = spawned.with_context(|| {
            format!("cannot run {program}: check its name, and that it is on PATH")
        })?;
        *group.0.lock() = pid_of(&process);
        tracing::info!(pid = process.id(), "started a command");
        Ok(LoadCommand {
            program,
            process,
            status: None,
            group,
            leaves_nothing: output.is_some(),
        })
    }

    /// Returns whether the command has exited by itself.
    pub fn poll_exit(&mut self) -> bool {
        self.status = self.process.try_wait().unwrap_or(None);
        self.status.is_some()
    }

    /// Stops the command if it still runs. If it ended by itself and failed, that is returned.
    pub async fn stop(self) -> Option<Reason> {
        self.stop_with(Signal::SIGTERM, GRACE).await
    }

    /// Does the same with `signal`, and kills whatever is left after `grace`.
    pub async fn stop_with(mut self, signal: Signal, grace: Duration) -> Option<Reason> {
        let group = *self.group.0.lock();
        if (!self.poll_exit() || self.leaves_nothing)
            && let Some(group) = group
        {
            let _ = killpg(group, signal);
            let all_gone = wait_until(|| {
                let leader_runs = matches!(self.process.try_wait(), Ok(None));
                !leader_runs && killpg(group, None).is_err()
            });
            if tokio::time::timeout(grace, all_gone).await.is_err() {
                self.group.kill();
            }
        }
        *self.group.0.lock() = None;
        match self.status {
            Some(status) if !status.success() => Some(Reason::CommandFailed {
                program: self.program,
                status: status.to_string(),
            }),
            _ => None,
        }
    }
}

fn pid_of(process: &Child) -> Option<Pid> {
    Some(Pid::from_raw(process.id()? as i32))
}
