//! A collector takes the captured changes away while pgbench runs, and stores them in a file.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::time::Duration;

use anyhow::Result;
use futures::TryStreamExt;
use tokio::sync::oneshot::Receiver;
use tokio::time::timeout;

use super::CaptureMethod;
use crate::connect::Connection;
use crate::experiment::throwaway_server::ThrowawayServer;
use crate::pgoutput::Message;
use crate::replication::{Client, Event, EventStream, SlotOptions, StreamOptions};
use crate::{Error, Lsn};

const DRAIN_INTERVAL: Duration = Duration::from_millis(250);

/// The trigger writes to the first of these tables, until a collector switches it to the second.
pub const QUEUES: [&str; 2] = ["queue0", "queue1"];

/// Returns the SQL that defines the trigger's function, or switches it to another queue.
pub fn trigger_function_sql(queue: &str) -> String {
    format!(
        "CREATE OR REPLACE FUNCTION log_row() RETURNS trigger LANGUAGE plpgsql AS \
         'BEGIN INSERT INTO {queue} VALUES (NEW::text); RETURN NULL; END'"
    )
}

pub enum ChangeCollector {
    None,
    SlotReader {
        events: EventStream,
        walsender_pid: u32,
    },
    QueueDrainer(Connection),
}

/// This temporary file stands for wherever a real consumer would put the changes.
pub struct ChangeFile {
    file: BufWriter<File>,
    pub rows: u64,
    pub bytes: u64,
}

impl ChangeFile {
    fn create() -> Result<ChangeFile> {
        Ok(ChangeFile {
            file: BufWriter::new(tempfile::tempfile()?),
            rows: 0,
            bytes: 0,
        })
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.bytes += bytes.len() as u64;
        Ok(self.file.write_all(bytes)?)
    }

    fn append_row(&mut self, bytes: &[u8]) -> Result<()> {
        self.rows += 1;
        self.append(bytes)
    }
}

impl ChangeCollector {
    pub(super) async fn start(
        method: CaptureMethod,
        server: &ThrowawayServer,
    ) -> Result<ChangeCollector> {
        match method {
            CaptureMethod::None | CaptureMethod::Trigger => Ok(ChangeCollector::None),
            CaptureMethod::DrainedTrigger => {
                Ok(ChangeCollector::QueueDrainer(server.connect().await?))
            }
            CaptureMethod::Logical => start_stream(server).await,
        }
    }

    /// Collects until it has all that was written. `writes_ended` says where in the WAL the
    /// writers finished.
    pub async fn collect(&mut self, writes_ended: Receiver<Lsn>) -> Result<ChangeFile> {
        let mut changes = ChangeFile::create()?;
        match self {
            ChangeCollector::None => {}
            ChangeCollector::SlotReader { events, .. } => {
                read_slot(events, writes_ended, &mut changes).await?;
            }
            ChangeCollector::QueueDrainer(connection) => {
                drain_queues(connection, writes_ended, &mut changes).await?;
            }
        }
        changes.file.flush()?;
        Ok(changes)
    }

    pub fn walsender_pid(&self) -> Option<u32> {
        match self {
            ChangeCollector::SlotReader { walsender_pid, .. } => Some(*walsender_pid),
            _ => None,
        }
    }

    pub async fn close(self) -> Result<()> {
        match self {
            ChangeCollector::None => {}
            ChangeCollector::SlotReader { events, .. } => events.close().await?,
            ChangeCollector::QueueDrainer(connection) => connection.close(),
        }
        Ok(())
    }
}

async fn start_stream(server: &ThrowawayServer) -> Result<ChangeCollector> {
    let mut client = Client::connect(&server.connection_settings).await?;
    // The name is new each time, because the last repetition's walsender may not have dropped its
    // temporary slot yet.
    let walsender_pid = client.connection().backend_pid();
    let slot = format!("capture_{walsender_pid}");
    let start_lsn = client.create_slot(&slot, SlotOptions::default()).await?;
    let options = StreamOptions::new(["capture"]);
    let events = client.start(&slot, start_lsn, &options).await?;
    Ok(ChangeCollector::SlotReader {
        events,
        walsender_pid,
    })
}

async fn read_slot(
    events: &mut EventStream,
    mut writes_ended: Receiver<Lsn>,
    changes: &mut ChangeFile,
) -> Result<()> {
    let mut read_lsn = Lsn::ZERO;
    let mut end_lsn = None;
    while end_lsn.is_none_or(|end_lsn| read_lsn < end_lsn) {
        tokio::select! {
            lsn = &mut writes_ended, if end_lsn.is_none() => end_lsn = Some(lsn?),
            event = events.try_next() => {
                let event = event?.ok_or(Error::Closed)?;
                if let Some(lsn) = store_event(event, changes)? {
                    read_lsn = lsn;
                }
            }
        }
        events.confirm(read_lsn);
    }
    Ok(())
}

/// Stores the event's message, if it has one. It returns the LSN up to which the stream has now
/// been read, if the event tells that.
fn store_event(event: Event, changes: &mut ChangeFile) -> Result<Option<Lsn>> {
    match event {
        Event::Data(frame) => {
            let message = frame.message()?;
            match message {
                Message::Insert(_) | Message::Update(_) => changes.append_row(frame.bytes())?,
                _ => changes.append(frame.bytes())?,
            }
            Ok(message.end_lsn())
        }
        Event::Keepalive(keepalive) => Ok(Some(keepalive.position)),
        Event::Notice(_) => Ok(None),
    }
}

/// Empties the idle queue and then switches the trigger to it, so that no writer waits for a lock.
async fn drain_queues(
    connection: &mut Connection,
    mut writes_ended: Receiver<Lsn>,
    changes: &mut ChangeFile,
) -> Result<()> {
    let [mut active_queue, mut idle_queue] = QUEUES;
    loop {
        let have_writes_ended = timeout(DRAIN_INTERVAL, &mut writes_ended).await.is_ok();
        empty_queue(connection, idle_queue, changes).await?;
        if have_writes_ended {
            break;
        }
        connection.query(&trigger_function_sql(idle_queue)).await?;
        std::mem::swap(&mut active_queue, &mut idle_queue);
    }
    empty_queue(connection, active_queue, changes).await
}

async fn empty_queue(
    connection: &mut Connection,
    queue: &str,
    changes: &mut ChangeFile,
) -> Result<()> {
    let sql = format!("BEGIN; LOCK {queue}; TABLE {queue}; TRUNCATE {queue}; COMMIT");
    let rows: Vec<String> = connection.query_column(&sql).await?;
    for row in &rows {
        changes.append_row(row.as_bytes())?;
    }
    Ok(())
}
