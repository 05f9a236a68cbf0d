//! Runs the commands of `--at`. One is never killed, since half a switchover is worse than a whole.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use crate::actor::Journal;
use crate::model::{EventKind, Reason};
use crate::plan::TimedCommand;

pub struct TimedCommands {
    journal: Journal,
    start: Instant,
    waiting: Vec<TimedCommand>,
    running: Vec<(TimedCommand, Child)>,
}

impl TimedCommands {
    pub fn new(commands: &[TimedCommand], start: Instant, journal: Journal) -> TimedCommands {
        TimedCommands {
            journal,
            start,
            waiting: commands.to_vec(),
            running: Vec::new(),
        }
    }

    /// Starts the commands that are due.
    pub fn start_due(&mut self, now: Instant) {
        let start = self.start;
        let due: Vec<_> = self
            .waiting
            .extract_if(.., |command| start + command.at.0 <= now)
            .collect();
        for command in due {
            self.journal
                .event(EventKind::Command, format!("{command:?} is run"));
            match spawn(&command.line) {
                Ok(child) => self.running.push((command, child)),
                Err(error) => self.report_failure(&command, error.to_string()),
            }
        }
    }

    /// Reports the commands that have ended, and returns whether none is running any more.
    pub fn poll(&mut self) -> bool {
        for (command, mut child) in std::mem::take(&mut self.running) {
            match child.try_wait() {
                Ok(None) => self.running.push((command, child)),
                Ok(Some(status)) => {
                    self.journal.event(
                        EventKind::Command,
                        format!("{command:?} has ended ({status})"),
                    );
                    if !status.success() {
                        self.report_failure(&command, status.to_string());
                    }
                }
                Err(error) => self.report_failure(&command, error.to_string()),
            }
        }
        self.running.is_empty()
    }

    /// Names the commands that are still running, and leaves them alone.
    pub fn leave(self) {
        for (command, child) in self.running {
            self.journal.warn(format!(
                "{command:?} is still running, as process {}",
                child.id()
            ));
        }
    }

    /// The run goes on, to show what the command has done so far.
    fn report_failure(&self, command: &TimedCommand, error: String) {
        let fault = format!("command of --at {}", command.at);
        let reason = Reason::FaultFailed { fault, error };
        self.journal.warn(reason.to_string());
        self.journal.objection(reason);
    }
}

/// In a process group of its own, the command does not get a Ctrl-C that is meant for us.
fn spawn(line: &str) -> io::Result<Child> {
    let mut command = Command::new("sh");
    command.arg("-c").arg(line).process_group(0);
    command.stdin(Stdio::null()).stdout(io::stderr()).spawn()
}
