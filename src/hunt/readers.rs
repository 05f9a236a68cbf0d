//! walsoak's own client follows a case, with one slot for each mode, and records what it reads.

use std::time::Duration;

use futures::StreamExt;

use super::case::Mode;
use super::failure::{Failure, Oracle, Stop};
use super::follower::{Follower, read_rows, wait_for_idle_slots};
use super::judge::{Coverage, Passed, Recording, Truth, judge};
use super::program::Program;
use super::servers::HuntServer;
use super::sql::PUBLICATION;
use crate::replication::{Client, Event, EventStream, StreamOptions};
use crate::{Error, Lsn};

pub struct Readers {
    version: (u32, u32),
    /// The slot of each has its index in its name.
    recordings: Vec<Recording>,
    /// This has one for each recording while they are connected.
    streams: Vec<EventStream>,
    position: Lsn,
    confirmed: Lsn,
    /// No transaction of the case is older.
    first_xid: u64,
}

/// A walsender that has slept through a flush is woken by a status update.
const STATUS_INTERVAL: Duration = Duration::from_millis(20);
const NEXT_XID: &str = "pg_snapshot_xmax(pg_current_snapshot())::text::bigint";

impl Readers {
    pub async fn create(
        publisher: &mut HuntServer,
        modes: &[Mode],
        version: (u32, u32),
    ) -> Result<Readers, Error> {
        let mut recordings = Vec::new();
        for (index, &mode) in modes.iter().enumerate() {
            let create = format!(
                "SELECT pg_create_logical_replication_slot('reader_{index}', 'pgoutput', false, {})",
                mode.two_phase
            );
            publisher.admin.query(&create).await?;
            recordings.push(Recording {
                mode,
                connections: Vec::new(),
            });
        }
        let next_xid = publisher
            .admin
            .query_one(&format!("SELECT {NEXT_XID}"))
            .await?;
        Ok(Readers {
            version,
            recordings,
            streams: Vec::new(),
            position: Lsn::ZERO,
            confirmed: Lsn::ZERO,
            first_xid: next_xid.get(0)?,
        })
    }
}

impl Follower for Readers {
    async fn connect(&mut self, publisher: &mut HuntServer) -> Result<(), Stop> {
        for (index, recording) in self.recordings.iter_mut().enumerate() {
            let mode = recording.mode;
            let mut options = StreamOptions::new([PUBLICATION]);
            options.proto = Some(mode.proto());
            options.streaming = mode.streaming;
            options.two_phase = mode.two_phase;
            options.binary = mode.binary;
            let client = Client::connect(&publisher.settings).await?;
            let slot = format!("reader_{index}");
            let started = client.start(&slot, self.confirmed, &options).await;
            let mut stream = started.map_err(|error| stream_error(mode, error))?;
            stream.set_status_interval(STATUS_INTERVAL);
            self.streams.push(stream);
            recording.connections.push((self.confirmed, Vec::new()));
        }
        Ok(())
    }

    async fn catch_up(&mut self, _publisher: &mut HuntServer, end: Lsn) -> Result<(), Stop> {
        for (stream, recording) in self.streams.iter_mut().zip(&mut self.recordings) {
            let (_, messages) = recording.connections.last_mut().expect("it is connected");
            loop {
                match stream.next().await.unwrap_or(Err(Error::Closed)) {
                    Ok(Event::Data(frame)) => messages.push(frame.bytes().to_vec()),
                    Ok(Event::Keepalive(keepalive)) if keepalive.position >= end => break,
                    Ok(_) => {}
                    Err(error) => return Err(stream_error(recording.mode, error)),
                }
            }
        }
        self.position = end;
        Ok(())
    }

    async fn confirm(&mut self) -> Result<(), Stop> {
        self.confirmed = self.position;
        for stream in &mut self.streams {
            stream.confirm(self.position);
            stream.send_status().await?;
        }
        Ok(())
    }

    async fn disconnect(&mut self, publisher: &mut HuntServer) -> Result<(), Stop> {
        for stream in self.streams.drain(..) {
            stream.close().await?;
        }
        Ok(wait_for_idle_slots(publisher).await?)
    }

    fn subscriber(&mut self) -> Option<&mut HuntServer> {
        None
    }

    async fn finish(
        &mut self,
        publisher: &mut HuntServer,
        program: &Program,
        coverage: &mut Coverage,
    ) -> Result<Passed, Stop> {
        let drop_slots = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots";
        publisher.admin.query(drop_slots).await?;
        // A server is replaced long before its transaction ids would pass 32 bits.
        let aborted = format!(
            "SELECT xid FROM generate_series({}, {NEXT_XID} - 1) xid \
             WHERE pg_xact_status(xid::text::xid8) = 'aborted'",
            self.first_xid
        );
        let aborted = publisher.admin.query_column(&aborted).await?;
        let mut truth = Truth {
            version: self.version,
            program,
            rows: Vec::new(),
            aborted: aborted.into_iter().collect(),
        };
        for check in &program.checks {
            let rows = read_rows(publisher, &check.publisher_query).await?;
            truth.rows.push(rows);
        }
        Ok(judge(&self.recordings, &truth, coverage)?)
    }
}

/// An error that the walsender reports is a failure. One of the connection is not, unless the log
/// turns out to show a crash.
fn stream_error(mode: Mode, error: Error) -> Stop {
    let oracle = match &error {
        Error::Server(message) if message.severity == "ERROR" => Oracle::Error,
        Error::Protocol(_) | Error::Decode { .. } => Oracle::Protocol,
        _ => return error.into(),
    };
    let failure = Failure::new(oracle, format!("with {mode}, the stream ends: {error}"));
    failure.with_symptom(&error.to_string()).into()
}
