//! Writes `tail`'s lines on another thread, so that the reader can print the next ones meanwhile.

use std::io::{self, Write};

use tokio::task::JoinHandle;

use super::MessageSink;
use super::json_lines::JsonLines;

/// A buffer that one large value has grown past this size is not used again.
const KEPT_BYTES: usize = 4 << 20;

pub struct Output {
    /// This is `None` during a write, and for good once one has failed.
    sink: Option<MessageSink>,
    writing: Option<JoinHandle<io::Result<(MessageSink, Vec<u8>)>>>,
    /// The printer gets this in exchange for its lines.
    empty_buffer: Vec<u8>,
}

impl Output {
    pub fn new(sink: MessageSink) -> Output {
        Output {
            sink: Some(sink),
            writing: None,
            empty_buffer: Vec::new(),
        }
    }

    pub fn is_writing(&self) -> bool {
        self.writing.is_some()
    }

    /// Whether nobody reads the lines any more, so that they must not be confirmed.
    pub fn is_closed(&self) -> bool {
        self.sink.is_none() && !self.is_writing()
    }

    /// Begins to write what `printer` holds, if that is anything. The last write must be finished.
    pub fn begin_write(&mut self, printer: &mut JsonLines) {
        debug_assert!(!self.is_writing());
        if printer.is_empty() {
            return;
        }
        let lines = printer.exchange(std::mem::take(&mut self.empty_buffer));
        let Some(mut sink) = self.sink.take() else {
            return;
        };
        self.writing = Some(tokio::task::spawn_blocking(move || {
            sink.write_all(&lines)?;
            sink.flush()?;
            Ok((sink, lines))
        }));
    }

    /// Waits until the write that was begun has ended. Cancelling this loses nothing.
    pub async fn finish_write(&mut self) -> io::Result<()> {
        let Some(writing) = &mut self.writing else {
            return Ok(());
        };
        let written = writing.await.unwrap_or_else(|panic| Err(panic.into()));
        self.writing = None;
        match written {
            Ok((sink, mut lines)) => {
                self.sink = Some(sink);
                if lines.capacity() <= KEPT_BYTES {
                    lines.clear();
                    self.empty_buffer = lines;
                }
                Ok(())
            }
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            Err(error) => Err(error),
        }
    }
}
