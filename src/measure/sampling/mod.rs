//! Turns samples of the processes that serve a subject into its times by wait and by table, and
//! into episodes of lag.
//!
//! Each sample stands for the time since the one before. No sample is kept, so memory is bounded.

mod activity;
mod episodes;
mod held_wal;
mod process;
#[cfg(test)]
mod tests;
mod totals;

use std::sync::Arc;

pub use process::{Process, TableFacts, Wait};

use episodes::{Episodes, Step};
use held_wal::HeldWalWatch;
use totals::Totals;

use crate::Lsn;
use crate::model::{Behind, ProcessKind, SubscriptionReport, Traffic, WaitReport, Work};

/// After a longer time without a sample, nobody knows what happened in between.
const LONGEST_SAMPLE_SECONDS: f64 = 2.0;

/// All that is known of a subject at one moment.
#[derive(Debug, Clone, Default)]
pub struct Sample {
    pub at_seconds: f64,
    pub publisher_is_down: bool,
    /// While a rehearsal does not measure, the backlog is its own doing and needs no diagnosis.
    pub is_rehearsal: bool,
    pub is_measuring: bool,
    /// The walsender of its slot comes first, before those of tables that are being copied.
    pub walsenders: Vec<Process>,
    /// This is absent for a judged slot.
    pub subscriber: Option<SubscriberSample>,
    /// Whether a consumer has ever stayed connected to the slot.
    pub has_streamed: bool,
    /// Whether WAL that was flushed some time ago is known not to have been sent.
    pub has_unsent_wal: bool,

    /// How far a subscription has applied, or how far a judged slot has been sent.
    pub position: Lsn,
    /// How far `position` trails the publisher.
    pub behind: Behind,
    /// The age of the first commit beyond `position`, if our reader has seen one.
    pub commit_age_seconds: Option<f64>,
    /// The first two commits that the worker may be at, each with the end of its commit record.
    pub next_commits: Vec<(Lsn, Work)>,
    pub traffic: Traffic,
    pub readers_position: Option<Lsn>,

    /// This counts from the start of the run.
    pub spill_bytes: u64,
    /// The WAL that the slot retains although it has been confirmed.
    pub held_bytes: u64,
    /// This describes the transaction to blame for that, if there is one.
    pub open_transaction: Option<Arc<str>>,
}

#[derive(Debug, Clone, Default)]
pub struct SubscriberSample {
    pub is_enabled: bool,
    pub workers: Vec<Process>,
    /// This can be a second older than the rest.
    pub report: SubscriptionReport,
}

pub struct History {
    totals: Totals,
    episodes: Episodes,
    held_wal: HeldWalWatch,
    sampled_at_seconds: f64,
    /// The position at which the subscription last lost its apply worker.
    stopped_at: Option<Lsn>,
    /// When the walsender was last seen to have nothing to send.
    walsender_idle_at_seconds: f64,
    was_copying: bool,
}

impl History {
    /// An episode is kept if its lag reaches `notable_seconds`.
    pub fn new(notable_seconds: f64) -> History {
        History {
            totals: Totals::default(),
            episodes: Episodes::new(notable_seconds),
            held_wal: HeldWalWatch::default(),
            sampled_at_seconds: 0.0,
            stopped_at: None,
            walsender_idle_at_seconds: 0.0,
            was_copying: false,
        }
    }

    pub fn record(&mut self, sample: &Sample) {
        let seconds = (sample.at_seconds - self.sampled_at_seconds).min(LONGEST_SAMPLE_SECONDS);
        self.sampled_at_seconds = sample.at_seconds;
        self.totals.record(sample, seconds);
        self.held_wal.record(sample);
        // The episode of a rehearsal's copy is of use only if that copy never ends.
        let was_copying = std::mem::replace(&mut self.was_copying, sample.is_copying());
        if sample.is_rehearsal && was_copying && !self.was_copying {
            self.episodes.clear();
        }
        if sample.is_rehearsal && !sample.is_measuring && !sample.is_copying() {
            self.episodes.interrupt();
            return;
        }

        if sample.subscriber.is_some() && sample.apply_worker().is_none() {
            self.stopped_at = Some(sample.position);
        }
        let is_stuck = self.stopped_at == Some(sample.position) && sample.behind.bytes > 0;
        let step = Step {
            seconds,
            lag_seconds: self.lag_seconds(sample),
            observation: activity::observe(sample, is_stuck),
        };
        self.episodes.record(sample, step);
    }

    /// The time between a judged slot's confirmations is no lag that sampling could explain, so its
    /// lag is that of its walsender.
    fn lag_seconds(&mut self, sample: &Sample) -> f64 {
        let commit_age = sample.commit_age_seconds.unwrap_or_default();
        let lag = sample.behind.seconds.max(commit_age);
        if sample.subscriber.is_some() {
            return lag;
        }
        match sample.walsender() {
            Some(walsender) if walsender.position.is_some() => return lag,
            None if sample.has_streamed => return lag,
            Some(walsender) if !matches!(walsender.wait, Wait::Idle | Wait::Hidden) => {}
            _ => self.walsender_idle_at_seconds = sample.at_seconds,
        }
        lag.min(sample.at_seconds - self.walsender_idle_at_seconds)
    }

    pub fn report(&self) -> WaitReport {
        let (episodes, episodes_left_out) = self.episodes.worst();
        WaitReport {
            episodes,
            episodes_left_out,
            held_wal: self.held_wal.worst(),
            ..self.totals.report()
        }
    }
}

impl Sample {
    pub fn walsender(&self) -> Option<&Process> {
        self.walsenders.iter().find(|process| !process.is_for_copy)
    }

    /// Whether the subscription's initial copy is under way.
    fn is_copying(&self) -> bool {
        let copy = self
            .subscriber
            .as_ref()
            .and_then(|subscriber| subscriber.report.copy.as_ref());
        copy.is_some_and(|copy| copy.tables_done < copy.tables)
    }

    fn workers(&self) -> &[Process] {
        match &self.subscriber {
            Some(subscriber) => &subscriber.workers,
            None => &[],
        }
    }

    pub fn apply_worker(&self) -> Option<&Process> {
        self.workers()
            .iter()
            .find(|worker| worker.kind == ProcessKind::Apply)
    }

    /// Returns the commit that `worker` is applying, if our reader has seen it.
    ///
    /// A worker's position stays at the end of one commit until it gets a message from further on,
    /// which can take all of the next transaction. Its locks then tell which of the two it is at.
    /// Where they fit both, it is more likely at the larger.
    fn work_of(&self, worker: &Process) -> Option<&Work> {
        let (end, first) = self.next_commits.first()?;
        if let Some((_, second)) = self.next_commits.get(1)
            && self.apply_worker().and_then(|leader| leader.position) == Some(*end)
            && (!worker.is_within(first) || worker.is_within(second) && second.rows > first.rows)
        {
            return Some(second);
        }
        Some(first)
    }
}
