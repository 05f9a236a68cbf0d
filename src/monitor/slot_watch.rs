//! Acts on each poll of the slots: it trips the guard, and reports what became of a slot.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::guard::WalGuard;
use crate::Lsn;
use crate::actor::ActorContext;
use crate::connect::Connection;
use crate::measure::{RunInfo, SlotChange, SlotChanges};
use crate::model::{
    EventKind, Excess, Reason, Retention, RetentionCause, SlotProblem, SlotRow, standby_wait_text,
};
use crate::server::{oldest_open_transaction, within_answer_limit};

pub struct SlotWatch {
    context: ActorContext,
    info: Arc<RunInfo>,
    guard: WalGuard,
    changes: SlotChanges,
    /// The flush position at the last poll on this connection.
    last_flush: Option<Lsn>,
    last_absent_standbys: Option<String>,
}

/// One poll of the slots.
pub struct SlotPoll<'a> {
    pub slots: &'a [SlotRow],
    pub flush: Lsn,
    pub absent_standbys: Option<&'a str>,
    pub is_measuring: bool,
}

impl SlotWatch {
    pub fn new(context: ActorContext, info: Arc<RunInfo>, guard: WalGuard) -> SlotWatch {
        SlotWatch {
            context,
            info,
            guard,
            changes: SlotChanges::default(),
            last_flush: None,
            last_absent_standbys: None,
        }
    }

    pub fn connection_was_lost(&mut self) {
        self.last_flush = None;
        self.changes.forget_statistics();
    }

    /// Takes the next poll to be of another server, whose slots retain other WAL.
    pub fn start_afresh(&mut self) {
        self.guard.start_afresh();
    }

    /// Returns how much WAL has been flushed that no poll of the slots has seen.
    pub fn unseen_bytes(&self, flush: Lsn) -> u64 {
        flush.bytes_since(self.last_flush.unwrap_or(flush))
    }

    /// Returns why the run must stop, if it must.
    pub async fn take(
        &mut self,
        poll: &SlotPoll<'_>,
        connection: &mut Connection,
    ) -> Option<Reason> {
        let new_bytes = self.unseen_bytes(poll.flush);
        self.last_flush = Some(poll.flush);
        self.warn_of_absent_standbys(poll);
        let mut problem = None;
        for change in self.changes.observe(poll.slots) {
            problem = self.report(change).or(problem);
        }
        if problem.is_some() {
            return problem;
        }
        if let Some((slot, excess)) = self.guard.check(poll.slots, poll.flush, new_bytes) {
            // The writers do not wait for the explanation.
            self.context.control.load.set_guarded_until(None);
            return Some(self.explain(slot, excess, poll, connection).await);
        }
        if poll.is_measuring
            && let Some((slot, excess)) = self.guard.judge(poll.slots, poll.flush)
        {
            let reason = self.explain(slot, excess, poll, connection).await;
            self.context.journal.warn(reason.to_string());
            self.context.journal.objection(reason);
        }
        None
    }

    fn warn_of_absent_standbys(&mut self, poll: &SlotPoll<'_>) {
        // The standby of a throwaway pair is away after each of its faults.
        let is_expected = self.context.publisher.pair.is_some();
        if is_expected || poll.absent_standbys == self.last_absent_standbys.as_deref() {
            return;
        }
        self.last_absent_standbys = poll.absent_standbys.map(str::to_owned);
        if let Some(names) = poll.absent_standbys
            && let Some(text) = standby_wait_text(names, poll.slots)
        {
            self.context.journal.warn(text);
        }
    }

    /// Records the change, and returns why the run must stop, if it must.
    fn report(&self, change: SlotChange) -> Option<Reason> {
        let SlotChange { kind, slot, text } = change;
        let plan = &self.info.plan;
        self.context.journal.event(kind, text);
        if kind == EventKind::SlotInvalidated && plan.writes_load() {
            let problem = SlotProblem::Invalidated;
            return Some(Reason::Slot { slot, problem });
        }
        if kind == EventKind::SlotReturned && plan.limits.judge_slot.as_ref() == Some(&slot) {
            let problem = SlotProblem::Remade;
            self.context
                .journal
                .objection(Reason::Slot { slot, problem });
        }
        None
    }

    async fn explain(
        &self,
        slot: &SlotRow,
        excess: Excess,
        poll: &SlotPoll<'_>,
        connection: &mut Connection,
    ) -> Reason {
        let mut cause = RetentionCause::of(slot, poll.flush, poll.absent_standbys);
        if cause == RetentionCause::RestartTrails {
            // A transaction explains it if it was open before half of that WAL was written.
            let half = slot.retained_bytes(poll.flush).unwrap_or(0) / 2;
            let middle = Lsn(poll.flush.0.saturating_sub(half));
            let written = self
                .context
                .observed
                .lock()
                .positions
                .behind(middle, Instant::now());
            // WAL from before our first poll has no known age.
            let mut age = None;
            if !written.at_least {
                age = Some(Duration::from_secs_f64(written.seconds));
            }
            let asked = oldest_open_transaction(connection, &slot.name, age);
            if let Ok(Some(holder)) = within_answer_limit(asked).await {
                cause = RetentionCause::OpenTransaction(holder);
            }
        }
        Reason::RetainedWal(Retention {
            slot: slot.name.clone(),
            is_ours: self.guard.is_ours(slot, poll.slots),
            excess,
            cause,
        })
    }
}
