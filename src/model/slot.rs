//! Replication slots: as the server lists them, and as a run has followed them.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use strum::{Display, VariantArray};

use super::keyword::serde_as_keyword;
use super::run_id::RunId;
use super::units::Size;
use crate::Lsn;

/// One row of [`pg_replication_slots`], with the slot's statistics.
///
/// [`pg_replication_slots`]: https://www.postgresql.org/docs/current/view-pg-replication-slots.html
#[derive(Debug, Clone, Default)]
pub struct SlotRow {
    pub name: String,
    /// A physical slot has no plugin.
    pub plugin: Option<String>,
    pub database: String,
    pub active: bool,

    pub invalidated: bool,
    /// PostgreSQL gives this from version 17 on, as a word such as `wal_removed`.
    pub invalidation_reason: Option<String>,
    /// Whether its walsender waits for the standbys in `synchronized_standby_slots`.
    pub failover: bool,
    /// This is `None` unless `max_slot_wal_keep_size` can invalidate the slot.
    pub wal_reserve: Option<WalReserve>,
    pub two_phase: bool,
    pub temporary: bool,
    /// This is `age(catalog_xmin)`: the transactions whose dead catalog rows VACUUM must keep.
    pub catalog_xmin_age: Option<u64>,
    pub restart_lsn: Option<Lsn>,
    pub confirmed_flush_lsn: Option<Lsn>,
    pub decoding: Decoding,
    /// This is `total_bytes`, which starts at 0 with each new slot, and when `stats_reset` changes.
    pub decoded_bytes: Option<u64>,
    pub stats_reset: Option<String>,
}

/// How much more WAL can be written before the server gives a slot up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct WalReserve {
    /// This is `safe_wal_size`. Below 0, the next checkpoint invalidates the slot.
    pub safe_bytes: i64,
    /// This is `max_slot_wal_keep_size`.
    pub keep_bytes: u64,
}

impl WalReserve {
    /// A load leaves a third of `max_slot_wal_keep_size` to the application, or this if it is less.
    const LARGEST_MARGIN: u64 = 1 << 30;

    /// Whether it is too small to write load, if `coming_bytes` can come before the next look.
    pub fn is_low(self, coming_bytes: u64) -> bool {
        let margin = (self.keep_bytes / 3).min(Self::LARGEST_MARGIN);
        self.safe_bytes
            < margin
                .saturating_add(coming_bytes)
                .try_into()
                .unwrap_or(i64::MAX)
    }
}

/// This is the rest of a sentence that begins with the slot's name.
impl fmt::Display for WalReserve {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "is within {} of WAL of being invalidated by max_slot_wal_keep_size = {}, too close to \
             write load",
            Size(self.safe_bytes.max(0) as u64),
            Size(self.keep_bytes)
        )
    }
}

impl SlotRow {
    /// Whether a subscriber made the slot of this name to copy one table. PostgreSQL calls those
    /// `pg_SUBSCRIPTION_sync_TABLE_SYSTEM`, with numbers (`ReplicationSlotNameForTablesync`).
    pub fn is_for_initial_copy(name: &str) -> bool {
        let parts: Vec<&str> = name.split('_').collect();
        let ["pg", subscription, "sync", table, system] = parts[..] else {
            return false;
        };
        [subscription, table, system]
            .iter()
            .all(|part| part.parse::<u64>().is_ok())
    }

    /// Whether its plugin sends only the tables that the consumer asks for by a publication or a
    /// replication set. Others send every table of the database.
    pub fn needs_publications(&self) -> bool {
        self.plugin.as_deref().is_some_and(needs_publications)
    }

    /// Returns how much WAL the slot keeps on a server that has flushed up to `flush`.
    pub fn retained_bytes(&self, flush: Lsn) -> Option<u64> {
        if self.invalidated {
            return None;
        }
        Some(flush.bytes_since(self.restart_lsn?))
    }
}

/// The counters of `pg_stat_replication_slots`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decoding {
    pub spill_transactions: u64,
    pub spill_bytes: u64,
    pub stream_transactions: u64,
    pub stream_bytes: u64,
}

/// How far a position trails the publisher.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Behind {
    pub seconds: f64,
    /// Whether the position is older than our first poll, so that `seconds` is a lower bound.
    pub at_least: bool,
    pub bytes: u64,
}

impl Behind {
    /// Raises each figure of `peak` to this reading's.
    pub fn raise(self, peak: &mut Option<Behind>) {
        let peak = peak.get_or_insert(self);
        peak.seconds = peak.seconds.max(self.seconds);
        peak.at_least |= self.at_least;
        peak.bytes = peak.bytes.max(self.bytes);
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Display, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum SlotState {
    Active,
    #[default]
    Inactive,
    /// The server gave up the WAL or the rows that the slot needs.
    Invalidated,
    /// The slot was dropped during the run.
    Gone,
}
serde_as_keyword!(SlotState);

/// A slot, as a run has followed it.
#[skip_serializing_none]
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SlotReport {
    pub name: String,
    /// This and the database are empty for a physical slot.
    pub plugin: String,
    pub database: String,
    pub state: SlotState,
    /// This is the reading of the last poll.
    pub behind: Option<Behind>,
    /// This leaves the warm-up out.
    pub peak_behind: Option<Behind>,
    pub retained_bytes: Option<u64>,
    pub peak_retained_bytes: u64,
    /// How fast its position moved through the WAL in the last half minute.
    pub drain_bytes_per_second: Option<f64>,
    /// This is absent while the slot is not gaining on the publisher.
    pub catch_up_seconds: Option<f64>,
    /// Whether it goes with its session. A file of an earlier release does not say.
    pub temporary: Option<bool>,
    /// This is `safe_wal_size`, which is absent unless `max_slot_wal_keep_size` is set.
    pub safe_wal_bytes: Option<i64>,
    /// When that will be used up. This is absent while it does not shrink.
    pub invalidation_seconds: Option<f64>,
    pub catalog_xmin_age: Option<u64>,
    /// The open transaction for which the slot keeps WAL that its consumer has confirmed.
    pub held_by: Option<String>,
    /// These count from the start of the run.
    #[serde(flatten)]
    pub decoding: Decoding,
}

impl SlotReport {
    pub fn is_physical(&self) -> bool {
        self.plugin.is_empty()
    }

    /// Whether anyone would miss it. A temporary slot, one for a table's initial copy and one of a
    /// walsoak's run all go by design.
    pub fn is_meant_to_stay(&self) -> bool {
        self.temporary != Some(true)
            && !SlotRow::is_for_initial_copy(&self.name)
            && RunId::owning(&self.name).is_none()
    }

    /// Returns the `slot_type` of `pg_replication_slots`.
    pub fn slot_type(&self) -> &'static str {
        if self.is_physical() {
            "physical"
        } else {
            "logical"
        }
    }

    /// See [`SlotRow::needs_publications`].
    pub fn needs_publications(&self) -> bool {
        needs_publications(&self.plugin)
    }
}

fn needs_publications(plugin: &str) -> bool {
    matches!(plugin, "pgoutput" | "pglogical" | "pglogical_output")
}
