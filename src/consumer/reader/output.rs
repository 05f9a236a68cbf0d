//! Writes `tail`'s lines on another thread, so that the reader can print the next ones meanwhile.

use std::io::{self, Write};

use tokio::task::JoinHandle;

use super::MessageSink;
use super::json_lines::JsonLines;

/// A buffer that one large value has grown keeps no more than this.
const KEPT_BYTES: usize = 4 << 20;

/// A write gives back the sink, and the buffer that held its lines.
type Written = (MessageSink, Vec<u8>);

pub enum Output {
    Idle {
        sink: MessageSink,
        /// The printer gets this in exchange for its lines.
        empty_buffer: Vec<u8>,
    },
    Writing(JoinHandle<io::Result<Written>>),
    /// A write has failed, or nobody reads the lines any more. Nothing more may be confirmed.
    Closed,
}

impl Output {
    pub fn new(sink: MessageSink) -> Output {
        Output::Idle {
            sink,
            empty_buffer: Vec::new(),
        }
    }

    /// Begins to write what `printer` holds, if that is anything and the output is idle.
    pub fn begin_write(&mut self, printer: &mut JsonLines) {
        if printer.is_empty() {
            return;
        }
        *self = match std::mem::replace(self, Output::Closed) {
            Output::Idle {
                mut sink,
                empty_buffer,
            } => {
                let lines = printer.exchange(empty_buffer);
                Output::Writing(tokio::task::spawn_blocking(move || {
                    sink.write_all(&lines)?;
                    sink.flush()?;
                    Ok((sink, lines))
                }))
            }
            other => other,
        };
    }

    /// Waits until the write that was begun has ended. Cancelling this loses nothing.
    pub async fn finish_write(&mut self) -> io::Result<()> {
        let Output::Writing(writing) = self else {
            return Ok(());
        };
        let written = writing.await.unwrap_or_else(|panic| Err(panic.into()));
        *self = Output::Closed;
        match written {
            Ok((sink, mut empty_buffer)) => {
                empty_buffer.clear();
                empty_buffer.shrink_to(KEPT_BYTES);
                *self = Output::Idle { sink, empty_buffer };
                Ok(())
            }
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            Err(error) => Err(error),
        }
    }
}
