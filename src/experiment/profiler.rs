//! Runs the user's profiler on a server's process, for the timed part of a repetition.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use nix::sys::signal::Signal;

use crate::load::{CommandGroup, LoadCommand};
use crate::model::Reason;

const WALSENDER_PLACEHOLDER: &str = "{pid}";
const APPLY_WORKER_PLACEHOLDER: &str = "{apply_pid}";
/// A profiler gives no sign that it has attached, so it gets this long.
const TIME_TO_ATTACH: Duration = Duration::from_millis(500);
/// After SIGINT it may take this long to write its file.
const TIME_TO_FINISH: Duration = Duration::from_secs(60);

/// These processes do the timed work, as far as they are known beforehand.
#[derive(Clone, Copy, Default)]
pub struct Pids {
    pub walsender: Option<u32>,
    pub apply_worker: Option<u32>,
}

#[derive(Clone)]
pub struct Profiler {
    command: String,
    group: CommandGroup,
}

impl Profiler {
    pub fn new(command: &str, group: CommandGroup, has_subscriber: bool) -> Result<Profiler> {
        if command.contains(APPLY_WORKER_PLACEHOLDER) {
            ensure!(
                !command.contains(WALSENDER_PLACEHOLDER),
                "--profile takes one process: write {{pid}} for the walsender, or {{apply_pid}} for the apply worker"
            );
            ensure!(
                has_subscriber,
                "this experiment has no apply worker for {{apply_pid}}: write {{pid}} for the walsender"
            );
        }
        Ok(Profiler {
            command: command.into(),
            group,
        })
    }

    /// Fills in the names, as words that are safe in a shell and in a file's name.
    pub fn for_trial(&self, case: &str, build: &str) -> Profiler {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "%+.=_-".contains(c);
        let word = |name: &str| name.replace(|c| !is_plain(c), "_");
        Profiler {
            command: self
                .command
                .replace("{case}", &word(case))
                .replace("{build}", &word(build)),
            group: self.group.clone(),
        }
    }

    /// Starts the command, unless its process takes no part.
    pub async fn attach(&self, pids: Pids) -> Result<Option<RunningProfiler>> {
        let (placeholder, pid) = if self.command.contains(APPLY_WORKER_PLACEHOLDER) {
            (APPLY_WORKER_PLACEHOLDER, pids.apply_worker)
        } else {
            (WALSENDER_PLACEHOLDER, pids.walsender)
        };
        let Some(pid) = pid else {
            return Ok(None);
        };
        // Standard output is for the results.
        let script = format!(
            "exec >&2; {}",
            self.command.replace(placeholder, &pid.to_string())
        );
        let arguments = [OsString::from("-c"), script.into()];
        let running = RunningProfiler {
            command: Some(LoadCommand::spawn(
                &"sh".into(),
                &arguments,
                self.group.clone(),
                None,
            )?),
            group: self.group.clone(),
        };
        tokio::time::sleep(TIME_TO_ATTACH).await;
        Ok(Some(running))
    }
}

/// Dropping this kills all that the profiler has started.
pub struct RunningProfiler {
    command: Option<LoadCommand>,
    group: CommandGroup,
}

impl RunningProfiler {
    /// Ends it as Ctrl-C would. It is an error if it has failed before that.
    pub async fn finish(mut self) -> Result<()> {
        if let Some(command) = self.command.take()
            && let Some(Reason::CommandFailed { status, .. }) =
                command.stop_with(Signal::SIGINT, TIME_TO_FINISH).await
        {
            bail!("the command of --profile ended with {status}: see its messages above");
        }
        Ok(())
    }
}

impl Drop for RunningProfiler {
    fn drop(&mut self) {
        self.group.kill();
    }
}
