//! Follows the server's slots from poll to poll.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use super::feedback::Feedback;
use super::positions::Positions;
use super::reserve::ReserveTrend;
use crate::Lsn;
use crate::model::{Behind, Decoding, SlotReport, SlotRow, SlotState};

/// Slots that are gone are forgotten beyond this many. The server bounds those that exist.
const MAX_SLOTS: usize = 200;
/// The drain rate spans three of the ten seconds at which consumers usually give feedback.
const DRAIN_WINDOW: Duration = Duration::from_secs(30);

/// A slot that is active for this long has a consumer that stays connected.
const STREAMING: Duration = Duration::from_millis(500);
/// The slot of a copy that keeps failing is gone for a moment at each new attempt.
const COPY_RETRY_GAP: Duration = Duration::from_secs(1);

pub struct FollowedSlot {
    pub report: SlotReport,
    /// How far its consumer has confirmed.
    pub confirmed: Option<Lsn>,
    pub feedback: Feedback,
    /// The absent standbys for which its walsender has had to wait.
    pub waited_for_standby: Option<String>,
    /// Whether a consumer has stayed connected. One that fetches changes by SQL never does.
    pub has_streamed: bool,
    active_since: Option<Instant>,
    last_seen_at: Instant,
    /// The server's counters at the last poll.
    counters: Decoding,
    history: VecDeque<PastPoll>,
    reserve: ReserveTrend,
}

struct PastPoll {
    at: Instant,
    confirmed: Lsn,
    flush: Lsn,
}

/// Every slot, ours among them.
#[derive(Default)]
pub struct Slots {
    by_name: BTreeMap<String, FollowedSlot>,
    polled_at: Option<Instant>,
}

impl Slots {
    pub fn get(&self, name: &str) -> Option<&FollowedSlot> {
        self.by_name.get(name)
    }

    pub fn reports(&self) -> impl Iterator<Item = &SlotReport> {
        self.by_name.values().map(|slot| &slot.report)
    }

    /// Returns a slot that copies a table for a subscription, if that could be the one of `name`.
    pub fn initial_copy(&self, name: &str) -> Option<String> {
        let subscription = self.get(name)?;
        let polled_at = self.polled_at?;
        if !subscription.report.needs_publications() {
            return None;
        }
        for slot in self.by_name.values() {
            if SlotRow::is_for_initial_copy(&slot.report.name)
                && slot.report.database == subscription.report.database
                && polled_at - slot.last_seen_at < COPY_RETRY_GAP
            {
                return Some(slot.report.name.clone());
            }
        }
        None
    }

    /// Notes that the failover slots among `rows` that have a backlog wait for these standbys.
    pub fn note_absent_standbys(&mut self, rows: &[SlotRow], names: &str) {
        for row in rows {
            if row.failover
                && let Some(slot) = self.by_name.get_mut(&row.name)
                && slot.report.behind.is_some_and(|behind| behind.bytes > 0)
            {
                slot.waited_for_standby = Some(names.into());
            }
        }
    }

    /// Forgets what the slots of a former primary had confirmed beyond `fork`, and at what rate.
    pub fn cut_back_to(&mut self, fork: Lsn) {
        for slot in self.by_name.values_mut() {
            slot.confirmed = slot.confirmed.min(Some(fork));
            slot.feedback.cut_back_to(fork);
            slot.history.clear();
        }
    }

    /// Notes which open transaction holds each of these slots back, until the next poll.
    pub fn note_holders(&mut self, holders: &BTreeMap<String, String>) {
        for (name, holder) in holders {
            if let Some(slot) = self.by_name.get_mut(name)
                && slot.report.retained_bytes.is_some()
            {
                slot.report.held_by = Some(holder.clone());
            }
        }
    }

    /// Takes one poll. Peaks of `behind` are kept only if `is_measuring`.
    pub fn observe(
        &mut self,
        rows: &[SlotRow],
        positions: &Positions,
        flush: Lsn,
        now: Instant,
        is_measuring: bool,
    ) {
        for slot in self.by_name.values_mut() {
            slot.assume_gone();
        }
        for row in rows {
            // What a slot had counted before the run is not the run's.
            let counters = if self.polled_at.is_some() {
                Decoding::default()
            } else {
                row.decoding
            };
            let entry = self.by_name.entry(row.name.clone());
            let slot = entry.or_insert_with(|| FollowedSlot::new(row, counters, now));
            slot.observe(row, positions, flush, now);
            if is_measuring && let Some(behind) = slot.report.behind {
                behind.raise(&mut slot.report.peak_behind);
            }
        }
        self.polled_at = Some(now);
        if self.by_name.len() > MAX_SLOTS {
            self.by_name
                .retain(|_, slot| slot.report.state != SlotState::Gone);
        }
    }
}

impl FollowedSlot {
    fn new(row: &SlotRow, counters: Decoding, now: Instant) -> FollowedSlot {
        let report = SlotReport {
            name: row.name.clone(),
            ..SlotReport::default()
        };
        FollowedSlot {
            report,
            confirmed: None,
            feedback: Feedback::default(),
            waited_for_standby: None,
            has_streamed: false,
            active_since: None,
            last_seen_at: now,
            counters,
            history: VecDeque::new(),
            reserve: ReserveTrend::default(),
        }
    }

    fn assume_gone(&mut self) {
        let report = &mut self.report;
        report.state = SlotState::Gone;
        report.behind = None;
        report.retained_bytes = None;
        report.drain_bytes_per_second = None;
        report.catch_up_seconds = None;
        report.safe_wal_bytes = None;
        report.invalidation_seconds = None;
        report.catalog_xmin_age = None;
        report.held_by = None;
    }

    fn observe(&mut self, row: &SlotRow, positions: &Positions, flush: Lsn, now: Instant) {
        self.last_seen_at = now;
        if row.active {
            let since = *self.active_since.get_or_insert(now);
            self.has_streamed |= now - since >= STREAMING;
        } else {
            self.active_since = None;
        }
        self.add_counters(row.decoding);
        let report = &mut self.report;
        report.state = if row.invalidated {
            SlotState::Invalidated
        } else if row.active {
            SlotState::Active
        } else {
            SlotState::Inactive
        };
        // Another slot can be made under the same name.
        report.plugin = row.plugin.clone().unwrap_or_default();
        report.database.clone_from(&row.database);
        report.temporary = Some(row.temporary);
        report.safe_wal_bytes = row.wal_reserve.map(|reserve| reserve.safe_bytes);
        report.invalidation_seconds = self.reserve.observe(row.wal_reserve, now);
        if !row.invalidated {
            report.catalog_xmin_age = row.catalog_xmin_age;
        }
        report.retained_bytes = row.retained_bytes(flush);
        if let Some(bytes) = report.retained_bytes {
            report.peak_retained_bytes = report.peak_retained_bytes.max(bytes);
        }
        self.confirmed = row.confirmed_flush_lsn;
        if let Some(confirmed) = self.confirmed {
            let behind = positions.behind(confirmed, now);
            report.behind = Some(behind);
            self.feedback.observe(confirmed, positions, now);
            self.estimate_catch_up(
                PastPoll {
                    at: now,
                    confirmed,
                    flush,
                },
                behind,
            );
        }
    }

    fn estimate_catch_up(&mut self, poll: PastPoll, behind: Behind) {
        self.history
            .retain(|past| poll.at - past.at <= DRAIN_WINDOW);
        if let Some(oldest) = self.history.front() {
            let seconds = (poll.at - oldest.at).as_secs_f64();
            let drain = poll.confirmed.bytes_since(oldest.confirmed) as f64 / seconds;
            let growth = poll.flush.bytes_since(oldest.flush) as f64 / seconds;
            self.report.drain_bytes_per_second = Some(drain);
            if drain > growth {
                self.report.catch_up_seconds = Some(behind.bytes as f64 / (drain - growth));
            }
        }
        if behind.bytes == 0 {
            self.report.catch_up_seconds = Some(0.0);
        }
        self.history.push_back(poll);
    }

    /// Adds what the server's counters have gained. One that fell was reset, as by a crash.
    fn add_counters(&mut self, now: Decoding) {
        let last = std::mem::replace(&mut self.counters, now);
        let gain = |now: u64, last: u64| now.checked_sub(last).unwrap_or(now);
        let total = &mut self.report.decoding;
        total.spill_transactions += gain(now.spill_transactions, last.spill_transactions);
        total.spill_bytes += gain(now.spill_bytes, last.spill_bytes);
        total.stream_transactions += gain(now.stream_transactions, last.stream_transactions);
        total.stream_bytes += gain(now.stream_bytes, last.stream_bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_to_catch_up_allows_for_new_wal() {
        let (zero, mut positions, mut slots) =
            (Instant::now(), Positions::default(), Slots::default());
        for (second, flush, confirmed) in [(0, 10_001, 1001), (10, 11_001, 4001)] {
            let now = zero + Duration::from_secs(second);
            let row = SlotRow {
                name: "s".into(),
                plugin: Some("p".into()),
                confirmed_flush_lsn: Some(Lsn(confirmed)),
                ..SlotRow::default()
            };
            positions.observe(now, Lsn(flush));
            slots.observe(&[row], &positions, Lsn(flush), now, true);
        }
        let report = &slots.by_name["s"].report;
        assert_eq!(
            (report.drain_bytes_per_second, report.catch_up_seconds),
            (Some(300.0), Some(35.0))
        );
        assert_eq!(
            report.behind,
            Some(Behind {
                seconds: 10.0,
                at_least: true,
                bytes: 7000
            })
        );
    }
}
