//! Keeps the end of what the user's command prints, in place of showing it.

use std::io::{self, PipeWriter, Read};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;

/// This is room for the stack traces with which a Java program ends.
const KEPT_BYTES: usize = 32 << 10;
const SHOWN_LINES: usize = 10;

#[derive(Clone, Default)]
pub struct CommandOutput {
    kept: Arc<Mutex<Vec<u8>>>,
    /// This is the thread that reads the latest pipe.
    reader: Arc<Mutex<Option<JoinHandle<()>>>>,
}

impl CommandOutput {
    /// Forgets the previous command's output, and returns a pipe for the next. A thread reads that
    /// until it is closed, so the command never waits.
    pub fn capture(&self) -> io::Result<PipeWriter> {
        let (mut reader, writer) = io::pipe()?;
        let kept = self.kept.clone();
        kept.lock().clear();
        let thread = thread::Builder::new()
            .name("command-output".into())
            .spawn(move || {
                let mut buffer = [0; KEPT_BYTES];
                loop {
                    match reader.read(&mut buffer) {
                        Ok(0) => return,
                        Ok(length) => keep_end(&mut kept.lock(), &buffer[..length]),
                        Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                        Err(_) => return,
                    }
                }
            })?;
        *self.reader.lock() = Some(thread);
        Ok(writer)
    }

    /// Whether every process that could write to the latest pipe has ended or closed it.
    pub fn is_closed(&self) -> bool {
        self.reader
            .lock()
            .as_ref()
            .is_none_or(JoinHandle::is_finished)
    }

    /// Leaves out blank lines and the frames of Java's stack traces.
    pub fn last_lines(&self) -> Vec<String> {
        let text = String::from_utf8_lossy(&self.kept.lock()).into_owned();
        let mut lines = Vec::new();
        for line in text.lines() {
            let is_frame = line.starts_with("\tat ") || line.starts_with("\t... ");
            if !line.is_empty() && !is_frame {
                lines.push(line.to_owned());
            }
        }
        lines.split_off(lines.len().saturating_sub(SHOWN_LINES))
    }

    /// Adds a line that the command printed elsewhere.
    pub fn add_line(&self, line: &[u8]) {
        let mut kept = self.kept.lock();
        keep_end(&mut kept, line);
        kept.push(b'\n');
    }
}

fn keep_end(kept: &mut Vec<u8>, more: &[u8]) {
    kept.extend_from_slice(more);
    if kept.len() > 2 * KEPT_BYTES {
        kept.drain(..kept.len() - KEPT_BYTES);
    }
}
