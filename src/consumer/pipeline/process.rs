//! Runs the user's command, in a process group that lives no longer than walsoak.

use std::io::{self, PipeReader, PipeWriter};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::last_words::{presentable, secrets_of_command};
use crate::cluster::hide_pg_variables;
use crate::load::CommandOutput;
use crate::model::PipelineProblem;
use crate::plan::PipelinePlan;
use crate::server::Server;

/// The watchdog is a member of the group, and blocks on a pipe from us. If we are killed, it kills
/// the group, which would otherwise keep its slot in use or make it again.
const WATCHDOG_SCRIPT: &str = "trap '' HUP INT TERM; read -r _; kill -KILL 0";
/// A command has this long between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(3);
/// A command that has closed its output has this long to exit.
const EXIT_WAIT: Duration = Duration::from_secs(1);
/// What it has started may keep its log open. Its last words reach us within this time all the same.
const LOG_WAIT: Duration = Duration::from_millis(500);
const CHECK_INTERVAL: Duration = Duration::from_millis(10);
/// With these variables, libpq and the command's own line find a throwaway server.
const VARIABLES: [(&str, &str); 6] = [
    ("host", "PGHOST"),
    ("port", "PGPORT"),
    ("user", "PGUSER"),
    ("dbname", "PGDATABASE"),
    ("password", "PGPASSWORD"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
];

/// The command with its placeholders filled in, and the end of its log.
#[derive(Clone)]
pub struct ConsumerCommand {
    line: String,
    /// If there are any, these replace all the `PG*` variables.
    variables: Vec<(&'static str, String)>,
    secrets: Vec<String>,
    log: CommandOutput,
}

impl ConsumerCommand {
    pub fn new(template: &str, publisher: &Server, log: CommandOutput) -> ConsumerCommand {
        let id = publisher.run_id;
        // No name of ours needs quoting for the shell.
        let line = template
            .replace("{publication}", &id.to_string())
            .replace("{schema}", &id.to_string())
            .replace(PipelinePlan::SLOT_PLACEHOLDER, &id.pipeline_slot());
        let mut secrets = secrets_of_command(&line);
        secrets.extend(env::var("PGPASSWORD"));
        let mut variables = Vec::new();
        for (keyword, value) in publisher.settings.libpq_pairs() {
            if keyword == "password" {
                secrets.push(value.clone());
            }
            if publisher.cluster.is_some()
                && let Some((_, name)) = VARIABLES.iter().find(|(known, _)| *known == keyword)
            {
                variables.push((*name, value));
            }
        }
        ConsumerCommand {
            line,
            variables,
            secrets,
            log,
        }
    }

    /// Starts the command, and returns it with its standard output.
    pub fn spawn(&self) -> io::Result<(RunningCommand, PipeReader)> {
        let (output, output_writer) = io::pipe()?;
        let mut command = Command::new("sh");
        command.arg("-c").arg(&self.line).process_group(0);
        command
            .stdin(Stdio::null())
            .stdout(output_writer)
            .stderr(self.log.capture()?);
        if !self.variables.is_empty() {
            hide_pg_variables(&mut command);
            command.envs(self.variables.iter().cloned());
        }
        let (watchdog_reader, watchdog_pipe) = io::pipe()?;
        let mut running = RunningCommand {
            shell: command.spawn()?,
            watchdog: None,
            _watchdog_pipe: watchdog_pipe,
        };
        tracing::info!(pid = running.shell.id(), "started the consumer's command");

        let mut watchdog = Command::new("sh");
        watchdog
            .args(["-c", WATCHDOG_SCRIPT, "walsoak-keeper"])
            .process_group(running.group().as_raw());
        watchdog
            .stdin(watchdog_reader)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        running.watchdog = Some(watchdog.spawn()?);
        Ok((running, output))
    }

    pub fn last_words(&self) -> Vec<String> {
        let lines = self.log.last_lines();
        lines
            .iter()
            .map(|line| presentable(line, &self.secrets))
            .collect()
    }

    /// Gives the command time to end in good order. The last stage of a shell pipeline has its
    /// output, and every stage has its log.
    pub fn stop(&self, running: RunningCommand, mut output_is_closed: impl FnMut() -> bool) {
        let _ = killpg(running.group(), Signal::SIGTERM);
        wait_for(GRACE, || output_is_closed() && self.log.is_closed());
    }

    /// Describes a command that has exited or closed its output.
    pub fn describe_end(&self, running: &mut RunningCommand) -> PipelineProblem {
        wait_for(EXIT_WAIT, || running.has_exited());
        wait_for(LOG_WAIT, || self.log.is_closed());
        let status = match running.shell.try_wait() {
            Ok(Some(status)) => status.to_string(),
            _ => "it closed its standard output".into(),
        };
        PipelineProblem::Exited {
            status,
            last_words: self.last_words(),
        }
    }
}

/// Dropping this kills the command and all that it started.
pub struct RunningCommand {
    shell: Child,
    watchdog: Option<Child>,
    _watchdog_pipe: PipeWriter,
}

impl RunningCommand {
    fn group(&self) -> Pid {
        Pid::from_raw(self.shell.id() as i32)
    }

    pub fn has_exited(&mut self) -> bool {
        !matches!(self.shell.try_wait(), Ok(None))
    }
}

impl Drop for RunningCommand {
    fn drop(&mut self) {
        // Until the watchdog has been waited for, no other group can get this number.
        let _ = killpg(self.group(), Signal::SIGKILL);
        let _ = self.shell.wait();
        if let Some(watchdog) = &mut self.watchdog {
            let _ = watchdog.wait();
        }
    }
}

fn wait_for(limit: Duration, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + limit;
    while !condition() && Instant::now() < deadline {
        thread::sleep(CHECK_INTERVAL);
    }
}
