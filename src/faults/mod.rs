//! Injects the plan's faults at their times, and ends them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio_util::sync::CancellationToken;

use crate::actor::Journal;
use crate::cluster::Cluster;
use crate::consumer::{ReaderFaults, SharedPipelineFaults, SharedReaderFaults};
use crate::model::{ConsumerId, EventKind, Reason};
use crate::plan::{Fault, FaultKind};

/// Identifies the event of a fault that has ended.
pub struct EndedFault {
    pub kind: EventKind,
    pub began: Instant,
}

struct WaitingFault {
    fault: Fault,
    due: Instant,
}

struct ActiveFault {
    fault: Fault,
    began: Instant,
    /// This task stops the server and starts it again.
    outage: Option<JoinHandle<()>>,
}

impl ActiveFault {
    /// Returns when it ends, if the clock decides that.
    fn ends_at(&self) -> Option<Instant> {
        if self.outage.is_some() {
            return None;
        }
        match self.fault.length {
            Some(length) => Some(self.began + length.0),
            None if matches!(
                self.fault.kind,
                FaultKind::Disconnect | FaultKind::ConsumerRestart
            ) =>
            {
                Some(self.began)
            }
            None => None,
        }
    }

    fn is_over(&self, now: Instant) -> bool {
        match &self.outage {
            Some(outage) => outage.is_finished(),
            None => self.ends_at().is_some_and(|end| end <= now),
        }
    }

    fn ended(&self) -> EndedFault {
        EndedFault {
            kind: self.fault.event_kind(),
            began: self.began,
        }
    }
}

pub struct FaultInjector {
    journal: Journal,
    reader: SharedReaderFaults,
    pipeline: SharedPipelineFaults,
    /// Only a server of our own is ever stopped.
    cluster: Option<Arc<Cluster>>,
    waiting: Vec<WaitingFault>,
    active: Vec<ActiveFault>,
    /// When this is cancelled, a server that is down comes back at once.
    healing: CancellationToken,
}

impl FaultInjector {
    pub fn new(
        faults: &[Fault],
        start: Instant,
        journal: Journal,
        reader: SharedReaderFaults,
        pipeline: SharedPipelineFaults,
        cluster: Option<Arc<Cluster>>,
    ) -> FaultInjector {
        let waiting = faults.iter().map(|&fault| WaitingFault {
            fault,
            due: start + fault.at.0,
        });
        FaultInjector {
            journal,
            reader,
            pipeline,
            cluster,
            waiting: waiting.collect(),
            active: Vec::new(),
            healing: CancellationToken::new(),
        }
    }

    /// Returns when the clock next begins or ends a fault.
    pub fn next_change(&self) -> Option<Instant> {
        let ready = self
            .waiting
            .iter()
            .filter(|waiting| self.can_begin(&waiting.fault));
        let ends = self.active.iter().filter_map(ActiveFault::ends_at);
        ready.map(|waiting| waiting.due).chain(ends).min()
    }

    /// Ends the faults that are over, and returns them. Then it begins those that are due.
    pub fn advance(&mut self, now: Instant) -> Vec<EndedFault> {
        let over = self.active.extract_if(.., |active| active.is_over(now));
        let ended = over.map(|active| active.ended()).collect();
        while let Some(index) = self.next_due(now) {
            let WaitingFault { fault, due } = self.waiting.swap_remove(index);
            if let Some(every) = fault.every {
                // A repetition that has already been missed is not made up for.
                let from = if due + every.0 > now { due } else { now };
                self.waiting.push(WaitingFault {
                    fault,
                    due: from + every.0,
                });
            }
            self.begin(fault);
        }
        self.update_consumers();
        ended
    }

    /// Ends every fault, so that the run can finish.
    pub async fn heal(mut self) -> Vec<EndedFault> {
        self.healing.cancel();
        let all = std::mem::take(&mut self.active);
        self.update_consumers();
        let mut ended = Vec::new();
        for active in all {
            ended.push(active.ended());
            if let Some(outage) = active.outage {
                let _ = outage.await;
            }
        }
        ended
    }

    fn next_due(&self, now: Instant) -> Option<usize> {
        self.waiting
            .iter()
            .position(|waiting| waiting.due <= now && self.can_begin(&waiting.fault))
    }

    /// There is one outage at a time. The next waits for the server to be back.
    fn can_begin(&self, fault: &Fault) -> bool {
        !fault.stops_server() || self.active.iter().all(|active| active.outage.is_none())
    }

    fn begin(&mut self, fault: Fault) {
        let mut journal = self.journal.clone();
        if fault.kind == FaultKind::ConsumerRestart {
            journal = journal.about(&ConsumerId::pipeline());
        }
        let began = journal.event(fault.event_kind(), fault.to_string());
        if fault.kind == FaultKind::ConsumerRestart {
            let mut pipeline = self.pipeline.lock();
            pipeline.is_to_be_killed = true;
            pipeline.stays_down = true;
        }
        if fault.kind == FaultKind::Disconnect {
            self.reader.lock().disconnect_at = Some(began);
        }
        let mut outage = None;
        if fault.stops_server()
            && let Some(cluster) = self.cluster.clone()
        {
            let healing = self.healing.clone();
            outage = Some(tokio::spawn(async move {
                if let Err(error) = stop_and_resume(cluster, fault, healing).await {
                    journal.problem(Reason::FaultFailed {
                        fault: fault.kind.to_string(),
                        error: format!("{error:#}"),
                    });
                }
            }));
        }
        self.active.push(ActiveFault {
            fault,
            began,
            outage,
        });
    }

    fn update_consumers(&self) {
        let mut kinds = self.active.iter().map(|active| active.fault.kind);
        self.pipeline.lock().stays_down = kinds.any(|kind| kind == FaultKind::ConsumerRestart);

        let mut reader = self.reader.lock();
        *reader = ReaderFaults {
            disconnect_at: reader.disconnect_at,
            ..ReaderFaults::default()
        };
        for ActiveFault { fault, .. } in &self.active {
            if fault.holds_reader_back() {
                let limit = reader.rows_per_second.unwrap_or(f64::INFINITY);
                reader.rows_per_second = Some(limit.min(fault.row_limit()));
            }
            reader.stays_away |= fault.kind == FaultKind::Disconnect;
        }
    }
}

async fn stop_and_resume(
    cluster: Arc<Cluster>,
    fault: Fault,
    healing: CancellationToken,
) -> Result<()> {
    let stopping = cluster.clone();
    spawn_blocking(move || match fault.kind {
        FaultKind::Crash => stopping.crash(),
        _ => stopping.stop(),
    })
    .await??;
    let length = fault.length.map_or(Duration::ZERO, |length| length.0);
    healing
        .run_until_cancelled(tokio::time::sleep(length))
        .await;
    spawn_blocking(move || cluster.resume()).await?
}
