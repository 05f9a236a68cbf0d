//! Keeps the end of what the user's command prints, in place of showing it.

use std::io::{self, PipeWriter, Read};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;

const KEPT_BYTES: usize = 4096;
const SHOWN_LINES: usize = 10;

#[derive(Clone, Default)]
pub struct CommandOutput(Arc<Mutex<Vec<u8>>>);

impl CommandOutput {
    /// Forgets the previous command's output, and returns a pipe for the next. A thread reads that
    /// until it is closed, so the command never waits.
    pub(super) fn capture(&self) -> io::Result<PipeWriter> {
        let (mut reader, writer) = io::pipe()?;
        let kept = self.0.clone();
        kept.lock().clear();
        thread::Builder::new()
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
        Ok(writer)
    }

    pub fn last_lines(&self) -> Vec<String> {
        let text = String::from_utf8_lossy(&self.0.lock()).into_owned();
        let lines: Vec<&str> = text.lines().filter(|line| !line.is_empty()).collect();
        let first = lines.len().saturating_sub(SHOWN_LINES);
        lines[first..].iter().map(|line| (*line).into()).collect()
    }
}

fn keep_end(kept: &mut Vec<u8>, more: &[u8]) {
    kept.extend_from_slice(more);
    kept.drain(..kept.len().saturating_sub(KEPT_BYTES));
}
