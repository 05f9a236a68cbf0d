//! The thread that reads a pipeline's output, and kills and starts its command for a fault.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use parking_lot::Mutex;

use super::lines::{LONGEST_LINE, LineTooLong};
use super::process::{ConsumerCommand, RunningCommand};
use super::processor::Processor;
use crate::actor::ActorContext;
use crate::model::{PipelineProblem, Reason};

const READ_BYTES: usize = 256 << 10;
/// Linux allows any user a pipe of this size.
#[cfg(target_os = "linux")]
const PIPE_BYTES: i32 = 1 << 20;
/// The thread looks at its signals this often while nothing comes.
const WAIT_MILLIS: u8 = 20;
const WAIT: Duration = Duration::from_millis(WAIT_MILLIS as u64);
/// The walsender of a command that was killed lets go of its slot within this time.
const PAUSE_BEFORE_RESTART: Duration = Duration::from_millis(100);
/// Ctrl-C ends whatever feeds standard input too. The load has ended this soon after that.
const SIGNAL_WAIT: Duration = Duration::from_millis(500);

/// What the fault `consumer-restart` asks of the thread.
#[derive(Default)]
pub struct PipelineFaults {
    /// The thread unsets this before it starts the command again.
    pub is_to_be_killed: bool,
    pub stays_down: bool,
}

pub type SharedPipelineFaults = Arc<Mutex<PipelineFaults>>;

enum ReadOutcome {
    Bytes,
    NothingYet,
    End,
}

pub struct PipelineThread {
    pub context: ActorContext,
    pub processor: Arc<Mutex<Processor>>,
    pub faults: SharedPipelineFaults,
    /// Without a command, the thread reads standard input.
    pub command: Option<ConsumerCommand>,
}

impl PipelineThread {
    pub fn run(self) {
        let result = match &self.command {
            Some(command) => self.follow_command(command),
            None => self.follow_stdin(),
        };
        if let Err(problem) = result
            && !self.must_stop()
            && !self.processor.lock().is_finished
        {
            self.context.journal.problem(Reason::Pipeline(problem));
        }
    }

    fn must_stop(&self) -> bool {
        self.context.control.stop_reading.is_cancelled()
    }

    fn follow_stdin(&self) -> Result<(), PipelineProblem> {
        let mut input = Input::new(
            io::stdin()
                .as_fd()
                .try_clone_to_owned()
                .map_err(cannot_run)?,
        );
        while !self.must_stop() {
            if let ReadOutcome::End = self.read(&mut input)? {
                sleep(SIGNAL_WAIT);
                if !self.context.control.load.ended.is_cancelled() {
                    return Err(PipelineProblem::InputEnded);
                }
                self.processor.lock().input_has_ended = true;
                break;
            }
        }
        Ok(())
    }

    fn follow_command(&self, command: &ConsumerCommand) -> Result<(), PipelineProblem> {
        while !self.must_stop() {
            let (mut running, output) = command.spawn().map_err(cannot_run)?;
            let mut input = Input::new(output.into());
            self.read_until_told(command, &mut running, &mut input)?;
            if self.must_stop() {
                command.stop(running, || input.discard());
                break;
            }
            drop(running);
            // What it printed before it was killed did come out.
            while !self.must_stop() && matches!(self.read(&mut input)?, ReadOutcome::Bytes) {}
            self.processor.lock().command_has_ended();
            sleep(PAUSE_BEFORE_RESTART);
            while self.faults.lock().stays_down && !self.must_stop() {
                sleep(WAIT);
            }
            self.faults.lock().is_to_be_killed = false;
        }
        Ok(())
    }

    /// Reads until the run ends, or a fault is to kill the command.
    fn read_until_told(
        &self,
        command: &ConsumerCommand,
        running: &mut RunningCommand,
        input: &mut Input,
    ) -> Result<(), PipelineProblem> {
        while !self.must_stop() && !self.faults.lock().is_to_be_killed {
            match self.read(input)? {
                ReadOutcome::Bytes => {}
                ReadOutcome::NothingYet if !running.has_exited() => {}
                ReadOutcome::NothingYet | ReadOutcome::End => {
                    self.processor.lock().command_has_ended();
                    return Err(command.describe_end(running));
                }
            }
        }
        Ok(())
    }

    fn read(&self, input: &mut Input) -> Result<ReadOutcome, PipelineProblem> {
        let bytes = match input.read().map_err(cannot_run)? {
            None => return Ok(ReadOutcome::NothingYet),
            Some([]) => return Ok(ReadOutcome::End),
            Some(bytes) => bytes,
        };
        let now = Instant::now();
        let load_start = self.context.control.load.start.get().copied();
        match self.processor.lock().take_bytes(bytes, load_start, now) {
            Ok(()) => Ok(ReadOutcome::Bytes),
            Err(LineTooLong) => Err(PipelineProblem::LineTooLong {
                limit: LONGEST_LINE,
            }),
        }
    }
}

fn cannot_run(error: io::Error) -> PipelineProblem {
    PipelineProblem::CannotRun {
        error: error.to_string(),
    }
}

/// Standard input is shared with other processes, so it is polled and not made non-blocking.
struct Input {
    file: File,
    buffer: Vec<u8>,
}

impl Input {
    fn new(descriptor: OwnedFd) -> Input {
        // A larger pipe saves switches between the two processes. Any other input refuses this.
        #[cfg(target_os = "linux")]
        let _ = nix::fcntl::fcntl(&descriptor, nix::fcntl::FcntlArg::F_SETPIPE_SZ(PIPE_BYTES));
        Input {
            file: descriptor.into(),
            buffer: vec![0; READ_BYTES],
        }
    }

    /// Returns `None` if nothing comes for a moment, and no bytes at the end.
    fn read(&mut self) -> io::Result<Option<&[u8]>> {
        match poll(
            &mut [PollFd::new(self.file.as_fd(), PollFlags::POLLIN)],
            WAIT_MILLIS,
        ) {
            Ok(0) | Err(Errno::EINTR) => return Ok(None),
            Ok(_) => {}
            Err(error) => return Err(error.into()),
        }
        match self.file.read(&mut self.buffer) {
            Ok(length) => Ok(Some(&self.buffer[..length])),
            Err(error)
                if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) =>
            {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Throws away what has come, and returns whether that was the end.
    fn discard(&mut self) -> bool {
        matches!(self.read(), Ok(Some([])) | Err(_))
    }
}
