//! Injects the plan's faults at their times, and ends them.

mod outage;
mod timed_commands;

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use outage::{Outage, Servers};
pub use timed_commands::TimedCommands;

use crate::actor::Journal;
use crate::consumer::{ReaderFaults, SharedPipelineFaults, SharedReaderFaults};
use crate::model::{ConsumerId, EventKind, Reason};
use crate::plan::{Fault, FaultKind};
use crate::server::Server;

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
    /// A failover begins only once its standby is ready, and not at all if the load ends first.
    began: Arc<OnceLock<Instant>>,
    /// This task stops the server and starts it again.
    outage: Option<JoinHandle<()>>,
}

impl ActiveFault {
    /// Returns when it ends, if the clock decides that.
    fn ends_at(&self) -> Option<Instant> {
        if self.outage.is_some() {
            return None;
        }
        let began = *self.began.get()?;
        match self.fault.length {
            Some(length) => Some(began + length.0),
            None if matches!(
                self.fault.kind,
                FaultKind::Disconnect | FaultKind::ConsumerRestart
            ) =>
            {
                Some(began)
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

    fn ended(&self) -> Option<EndedFault> {
        Some(EndedFault {
            kind: self.fault.event_kind(),
            began: *self.began.get()?,
        })
    }
}

pub struct FaultInjector {
    journal: Journal,
    reader: SharedReaderFaults,
    pipeline: SharedPipelineFaults,
    /// Only a server of our own is ever stopped.
    servers: Option<Servers>,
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
        publisher: &Server,
    ) -> FaultInjector {
        let servers = match &publisher.pair {
            Some(pair) => Some(Servers::Pair(pair.clone())),
            None => publisher.cluster.clone().map(Servers::One),
        };
        let waiting = faults.iter().map(|&fault| WaitingFault {
            fault,
            due: start + fault.at.0,
        });
        FaultInjector {
            journal,
            reader,
            pipeline,
            servers,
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
        let ended = over.filter_map(|active| active.ended()).collect();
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
            if fault.stops_server() {
                self.begin_outage(fault);
            } else {
                self.begin(fault);
            }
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
        for mut active in all {
            if let Some(outage) = &mut active.outage {
                let _ = outage.await;
            }
            ended.extend(active.ended());
        }
        ended
    }

    fn next_due(&self, now: Instant) -> Option<usize> {
        let all = self.waiting.iter().enumerate();
        let due = all.filter(|(_, waiting)| waiting.due <= now && self.can_begin(&waiting.fault));
        let (index, _) = due.min_by_key(|(_, waiting)| waiting.due)?;
        Some(index)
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
        self.active.push(ActiveFault {
            fault,
            began: Arc::new(began.into()),
            outage: None,
        });
    }

    fn begin_outage(&mut self, fault: Fault) {
        let Some(servers) = self.servers.clone() else {
            return;
        };
        let began = Arc::new(OnceLock::new());
        let outage = Outage {
            fault,
            journal: self.journal.clone(),
            healing: self.healing.clone(),
            began: began.clone(),
        };
        let task = tokio::spawn(async move {
            if let Err(error) = outage.inflict(servers).await {
                outage.journal.problem(Reason::FaultFailed {
                    fault: fault.kind.to_string(),
                    error: format!("{error:#}"),
                });
            }
        });
        self.active.push(ActiveFault {
            fault,
            began,
            outage: Some(task),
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
