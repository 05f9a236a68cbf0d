//! walsoak's own replication client as a consumer. Each reader has a slot and a thread, on which
//! it reads, decodes, tracks, verifies and records. No row crosses to another thread.

mod error;
mod injected;
mod json_lines;
mod output;
mod pacing;
mod processor;
mod pump;
mod recent_commits;
mod recording;
mod silence;
mod slot;
mod thread;
mod window;

use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use async_trait::async_trait;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

pub use injected::{ReaderFaults, SharedReaderFaults};
use json_lines::JsonLines;
use output::Output;
pub use pacing::{LastRead, ReadPacing};
use processor::Processor;
use pump::Pump;
use silence::SilenceLimits;
use slot::ReaderSlot;
use thread::ReaderThread;

use super::Consumer;
use super::backlog::{SharedBacklog, SharedCommits};
use crate::Lsn;
use crate::actor::{ActorContext, Threads, wait_until};
use crate::measure::{ConsumerStatus, Delivery, PositionId, decodable};
use crate::model::{ConsumerId, Reason, SlotReport, Unfinished};
use crate::plan::Plan;
use crate::replication::StreamOptions;
use crate::verify::Verifier;
use crate::workload::Workload;

/// A reader that rests this long just short of a flush in mid-record has all there is.
const AT_REST: Duration = Duration::from_secs(1);

/// Takes every message as a line of JSON.
pub type MessageSink = Box<dyn Write + Send>;

/// What sets one reader apart from the others.
#[derive(Default)]
pub struct ReaderSetup {
    pub index: usize,
    pub sink: Option<MessageSink>,
    pub backlogs: Vec<SharedBacklog>,
    pub pipeline_commits: Option<SharedCommits>,
    pub faults: SharedReaderFaults,
}

/// What a reader's thread and the supervisor both see.
#[derive(Default)]
struct ReaderState {
    tally: Delivery,
    slot: String,
    /// This is `None` while the stream is up.
    down_since: Option<Instant>,
    /// Whether it has reached the place where it was told to stop, or its output was closed.
    is_done: bool,
    /// Whether it has passed the writers' last commit, so that what has not come is missing.
    has_read_all: bool,
}

pub struct Reader {
    id: ConsumerId,
    context: ActorContext,
    position_id: PositionId,
    state: Arc<Mutex<ReaderState>>,
    /// Whether the run forces the last flush, which then ends with a whole record.
    ends_on_a_record: bool,
    drain_limit: Duration,
    /// This is handed to the thread when it starts.
    work: Option<ReaderThread>,
    threads: Threads,
}

impl Reader {
    pub fn new(
        plan: &Plan,
        context: &ActorContext,
        mut options: StreamOptions,
        workloads: &[Arc<Workload>],
        setup: ReaderSetup,
    ) -> Reader {
        let id = ConsumerId::reader(setup.index);
        let context = ActorContext {
            journal: context.journal.about(&id),
            ..context.clone()
        };
        let position_id = context.observed.lock().add_position();
        let state: Arc<Mutex<ReaderState>> = Arc::default();
        let mut processor = Processor::new(plan, Verifier::new(workloads), context.journal.clone());
        processor.backlogs = setup.backlogs;
        processor.pipeline_commits = setup.pipeline_commits;
        if setup.sink.is_some() {
            processor.printer = Some(JsonLines::default());
            options.messages = true;
        }
        let slot = ReaderSlot::new(plan, &context, setup.index, options);
        let pump = Pump {
            context: context.clone(),
            position_id,
            state: state.clone(),
            faults: setup.faults,
            processor,
            output: setup.sink.map(Output::new),
            unconfirmed: None,
            read_mode: plan.read_mode(),
            is_synchronous: plan.stream.synchronous,
            silence_limits: SilenceLimits {
                sender_timeout: slot.maker.sender_timeout(),
                max_outage: plan.limits.max_outage().0,
            },
            has_reported_silence: false,
            connected_at: Instant::now(),
            failed_over: CancellationToken::new(),
            clock: None,
        };
        Reader {
            work: Some(ReaderThread {
                id: id.clone(),
                slot,
                pump,
            }),
            threads: Threads::new(&context.journal, &context.control),
            id,
            context,
            position_id,
            state,
            ends_on_a_record: plan.has_workload(),
            drain_limit: plan.drain_limit(),
        }
    }
}

#[async_trait(?Send)]
impl Consumer for Reader {
    fn id(&self) -> ConsumerId {
        self.id.clone()
    }

    async fn start(&mut self) -> Result<()> {
        let work = self.work.take().expect("a consumer is started once");
        self.threads
            .launch(&self.id.name, async move |ready| work.run(ready).await)
            .await
    }

    fn position(&self) -> Lsn {
        self.context.observed.lock().position(self.position_id)
    }

    /// Its slot's `behind` goes by what the reader has processed, not by what it has confirmed.
    fn status(&self, now: Instant) -> ConsumerStatus {
        let (name, down_since) = {
            let state = self.state.lock();
            (state.slot.clone(), state.down_since)
        };
        let mut observed = self.context.observed.lock();
        let behind = observed.update_behind(self.position_id, now);
        let peak_behind = observed.peak_behind(self.position_id);
        let polled = observed.slots.get(&name).map(|slot| slot.report.clone());
        ConsumerStatus {
            is_up: down_since.is_none(),
            behind,
            peak_behind,
            slot: Some(SlotReport {
                name,
                behind,
                peak_behind,
                ..polled.unwrap_or_default()
            }),
            out_of_reach_since: down_since,
            ..ConsumerStatus::default()
        }
    }

    fn take_tally(&self) -> Delivery {
        std::mem::take(&mut self.state.lock().tally)
    }

    fn has_reached_its_stop(&self) -> bool {
        self.state.lock().is_done
    }

    async fn drain(&self, end: Lsn) {
        let near_end = if self.ends_on_a_record {
            end
        } else {
            decodable(end)
        };
        let mut last_position = Lsn::ZERO;
        let mut moved_at = Instant::now();
        let drained = wait_until(|| {
            let position = self.position();
            if position != last_position {
                last_position = position;
                moved_at = Instant::now();
            }
            let rests_near_end = position >= near_end && moved_at.elapsed() > AT_REST;
            position >= end || rests_near_end || self.has_reached_its_stop()
        });
        if tokio::time::timeout(self.drain_limit, drained)
            .await
            .is_err()
        {
            self.context.journal.objection(Reason::Unfinished {
                work: "reading the subscription's backlog".into(),
                cause: Unfinished::Error("a longer --duration gives it time".into()),
            });
            return;
        }
        self.state.lock().has_read_all = true;
    }

    fn threads_have_ended(&self) -> bool {
        self.threads.have_ended()
    }
}
