//! A stretch of time in which a subject lagged, and what its processes were doing meanwhile. These
//! are observations. `diagnose` draws the causes from them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use strum::{Display, VariantArray};

use super::counts::RowCounts;
use super::keyword::serde_as_keyword;
use super::subscription::SubscriptionErrors;
use super::work::Work;

#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Episode {
    pub from_seconds: f64,
    pub to_seconds: f64,
    pub peak_lag_seconds: f64,
    pub last_lag_seconds: f64,
    /// Whether a part of the lag built up before sampling could see it.
    pub inherited: bool,
    pub spells: Vec<Spell>,

    /// The WAL that the subject got through, and what its walsender spilled.
    pub wal_bytes: u64,
    pub spill_bytes: u64,
    /// What our reader received meanwhile. It is absent unless the reader got as far as the subject.
    pub published_bytes: Option<u64>,
    /// The part of that which came in large transactions.
    pub large_bytes: u64,
    pub largest: Option<EpisodeTransaction>,
    /// The changes that were applied or were being applied, by table.
    pub changes: BTreeMap<String, RowCounts>,

    /// The first transaction that was not applied when the apply worker was last seen stopped.
    pub stuck: Option<EpisodeTransaction>,
    pub errors: Option<SubscriptionErrors>,
    pub worker_starts: u64,
}

impl Episode {
    /// An episode that lasts this long is notable, however small its lag.
    pub const STEADY_SECONDS: f64 = 5.0;

    /// Returns the lag from which on an episode needs an explanation, under these limits.
    pub fn notable_seconds(limits: [Option<f64>; 2]) -> f64 {
        limits.into_iter().flatten().fold(1.0, f64::min)
    }

    /// Returns the longest delay in it. A table in its initial copy is delayed even without lag.
    pub fn severity_seconds(&self) -> f64 {
        let mut held_up = 0.0;
        for spell in &self.spells {
            if spell.activity.is_standstill() {
                held_up += spell.seconds;
            }
        }
        self.peak_lag_seconds.max(held_up)
    }

    pub fn has(&self, activity: Activity) -> bool {
        self.spells.iter().any(|spell| spell.activity == activity)
    }
}

/// The samples of an episode that found the same thing. Others may lie between them.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Spell {
    pub activity: Activity,
    pub table: Option<String>,
    /// Each [`Activity`] says what this is.
    pub detail: Option<String>,
    pub from_seconds: f64,
    pub to_seconds: f64,
    /// The time that its samples stand for.
    pub seconds: f64,
    /// The most that the lag rose in a row of its samples. Catching up is work that gains nothing.
    pub gained_seconds: f64,
}

/// What a subject's next commit was waiting for at one sample.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Activity {
    /// A worker waits for a lock. The detail names its holders.
    LockWait,
    /// A worker changes rows of a table that has no index to find them by. The detail names the
    /// partition, if it is one.
    Scan,
    /// A worker is at a table whose triggers fire for it. The detail names them, and those of the
    /// other tables that it may be at.
    Trigger,
    /// A worker does anything else. The detail is its wait event, if it has one.
    Apply,
    /// A worker is between two changes, or commits, and has no wait event. `commit_delay` has none.
    Commit,
    /// A worker waits for storage or for a standby of its own. The detail is the wait event.
    Storage,
    /// The subscription is enabled, and has no apply worker that gets anywhere.
    Stopped,
    Disabled,
    /// Some tables have not been copied yet. The table is one that is being copied.
    Copy,
    PublisherDown,
    SubscriberDown,
    /// The walsender waits for the standbys of `synchronized_standby_slots`.
    StandbyWait,
    /// A walsender waits for another transaction. The detail names its session.
    WalsenderLockWait,
    /// The walsender reads WAL again that was confirmed. The detail names an open transaction.
    Reread,
    /// The walsender is at work while the consumer waits. The detail is its wait event.
    Decode,
    /// The walsender has sent all that it can, and the apply worker waits for data.
    InTransit,
    /// The walsender of a judged slot cannot write, because its socket is full.
    NotReading,
    /// A judged slot has lost its walsender.
    Disconnected,
    /// The role may not see enough to tell.
    Unknown,
}
serde_as_keyword!(Activity);

impl Activity {
    /// Whether something stands still, which is worth knowing even while no commit waits.
    pub fn is_standstill(self) -> bool {
        use Activity::{
            Copy, Disabled, LockWait, PublisherDown, Stopped, SubscriberDown, WalsenderLockWait,
        };
        matches!(
            self,
            LockWait
                | Stopped
                | Disabled
                | Copy
                | WalsenderLockWait
                | PublisherDown
                | SubscriberDown
        )
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EpisodeTransaction {
    pub xid: u32,
    /// Where its commit record starts, which is what `ALTER SUBSCRIPTION … SKIP` takes.
    pub lsn: String,
    pub rows: u64,
    pub bytes: u64,
    pub tables: Vec<String>,
}

impl From<&Work> for EpisodeTransaction {
    fn from(work: &Work) -> Self {
        EpisodeTransaction {
            xid: work.xid,
            lsn: work.commit_lsn.to_string(),
            rows: work.rows,
            bytes: work.bytes,
            tables: work
                .tables
                .iter()
                .map(|(name, _)| name.to_string())
                .collect(),
        }
    }
}

/// An open transaction that kept a subject's slot from letting go of WAL that it had confirmed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct HeldWal {
    pub holder: String,
    pub from_seconds: f64,
    pub to_seconds: f64,
    pub bytes: u64,
}
