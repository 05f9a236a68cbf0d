//! Times a walsender that sends the backlog to a reader that only counts it.

use std::future::poll_fn;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::backlog::Backlog;
use super::names::BACKLOG_SLOT;
use crate::connect::Settings;
use crate::consumer::{LastRead, ReadPacing};
use crate::experiment::profiler::{Pids, Profiler};
use crate::experiment::timed_part::{Timed, time_part};
use crate::pgoutput::Decoder;
use crate::replication::stream::Batch;
use crate::replication::wire::Incoming;
use crate::replication::{Client, EventStream, StreamOptions};
use crate::tracker::{Outcome, Tracker};
use crate::verify::Verifier;
use crate::{Error, Lsn};

const SLOT: &str = "walsoak_decoding";
const STATUS_INTERVAL: Duration = Duration::from_secs(1);

pub struct Decoded {
    /// Its result is the number of rows that were committed.
    pub timed: Timed<u64>,
    pub spilled_bytes: u64,
}

pub async fn time_decoding(
    backlog: &mut Backlog,
    options: &StreamOptions,
    profiler: Option<&Profiler>,
) -> Result<Decoded> {
    let publisher = &mut backlog.publisher;
    // Over TCP, the kernel's work for each packet would be most of the walsender's time.
    let mut client = Client::connect(&Settings::exactly(&publisher.socket_conninfo())?).await?;
    let start = client.copy_slot(BACKLOG_SLOT, SLOT).await?;
    let pids = Pids {
        walsender: Some(client.connection().backend_pid()),
        apply_worker: None,
    };
    // The stream outlives the timed part, and with it the walsender and the slot that are measured.
    let mut stream = None;
    let mut counter = RowCounter::new(start, backlog.end);
    let work = async {
        let stream = stream.insert(client.start(SLOT, start, options).await?);
        read_all(stream, &mut counter)
            .await
            .context("the walsender failed")?;

        Ok(counter.rows)
    };
    let timed = time_part(&[&publisher.cluster], profiler, pids, work).await?;
    let spilled_bytes = publisher.spilled_bytes().await?;
    if let Some(stream) = stream {
        stream.abandon();
    }
    Ok(Decoded {
        timed,
        spilled_bytes,
    })
}

async fn read_all(stream: &mut EventStream, counter: &mut RowCounter) -> Result<(), Error> {
    stream.set_status_interval(STATUS_INTERVAL);
    stream.read_in_batches();
    let mut pacing = ReadPacing::new(stream.is_tcp());
    loop {
        let read = LastRead {
            bytes: stream.buffered_bytes(),
            allowed_pause: Duration::MAX,
            ..LastRead::default()
        };
        stream.read_batch(|batch| counter.count(batch))?;
        if counter.is_done {
            return Ok(());
        }
        stream.send_due_status(Instant::now())?;
        std::thread::sleep(pacing.pause(read, |bytes| stream.resize_receive_buffer(bytes)));
        poll_fn(|cx| stream.poll_more(cx)).await?;
    }
}

struct RowCounter {
    decoder: Decoder,
    tracker: Tracker<Verifier>,
    /// It knows no workload, and so verifies nothing.
    verifier: Verifier,
    end: Lsn,
    rows: u64,

    is_done: bool,
}

impl RowCounter {
    fn new(start: Lsn, end: Lsn) -> RowCounter {
        RowCounter {
            decoder: Decoder::new(),
            tracker: Tracker::new(start),
            verifier: Verifier::new(&[]),
            end,
            rows: 0,

            is_done: false,
        }
    }

    fn count(&mut self, batch: &mut Batch<'_>) -> Result<(), Error> {
        while !self.is_done
            && let Some(incoming) = batch.take()?
        {
            let Incoming::Data(data) = incoming else {
                continue;
            };
            let lsn = data.lsn;
            let message = self
                .decoder
                .decode(data.payload)
                .map_err(|cause| Error::Decode { lsn, cause })?;
            match self
                .tracker
                .handle(&self.verifier, &message, data.payload.len())?
            {
                Some(Outcome::Committed(_, commit)) if commit.commit_lsn >= self.end => {
                    self.is_done = true
                }
                Some(Outcome::Committed(transaction, _)) => {
                    self.rows += transaction.counts().rows()
                }
                _ => {}
            }
        }
        Ok(())
    }
}
