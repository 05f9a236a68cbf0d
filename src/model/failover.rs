//! A failover, which is any change of the publisher's timeline, and what it can cost.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::units::counted;
use super::verdict::Verdict;
use crate::Lsn;

/// The figures of one `failover` event.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FailoverReport {
    /// This is the new one.
    pub timeline: u32,
    /// Where the new timeline branched off. Only a replication connection can ask for that.
    pub fork_lsn: Option<String>,
    /// The time from the last poll of the old primary to the first of the new one.
    pub gap_seconds: f64,
    /// The acknowledged commits that the new primary lacks. Only those of a workload are known.
    pub lost_commits: Option<u64>,
    /// Whether the old primary's commits waited for a standby.
    pub had_synchronous_standby: bool,
}

/// All failovers of a run together, even those whose events have been left out.
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct FailoverTotals {
    pub count: u64,
    pub longest_gap_seconds: f64,
    pub lost_commits: Option<u64>,
    /// These are the lost ones for which a synchronous standby had vouched.
    pub lost_synchronous_commits: Option<u64>,
}

/// Acknowledged commits of one writer that the new primary lacks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Loss {
    /// They were made on this one.
    pub timeline: u32,
    pub commits: u64,
    /// Whether their `synchronous_commit` asked to wait for a standby.
    pub asked_for_standby: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum FailoverProblem {
    LostSynchronousCommits {
        commits: u64,
    },
    AfterTheLoad,
    OnlyFormerPrimary,
    /// The scenario has a fault that promotes the standby, and none did.
    NeverHappened,
    /// The subscription has applied a commit that ends at `applied`, beyond `fork`.
    AppliedLostCommit {
        subscription: String,
        applied: Lsn,
        fork: Lsn,
    },
    /// The subscription's position was beyond the fork, or where the fork lies is not known.
    MayHaveAppliedLostCommit {
        subscription: String,
    },
}

impl FailoverProblem {
    pub fn verdict(&self) -> Verdict {
        match self {
            Self::LostSynchronousCommits { .. } | Self::AppliedLostCommit { .. } => Verdict::Fail,
            Self::NeverHappened
            | Self::AfterTheLoad
            | Self::OnlyFormerPrimary
            | Self::MayHaveAppliedLostCommit { .. } => Verdict::Inconclusive,
        }
    }
}

impl fmt::Display for FailoverProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::LostSynchronousCommits { commits } => write!(
                f,
                "a failover lost {} that had waited for a synchronous \
                 standby: was the standby that was promoted a synchronous one?", counted(*commits, "acknowledged commit")
            ),
            Self::OnlyFormerPrimary => f.write_str(
 "the only primary that answers is on an earlier timeline than the run has seen, so it \
                 lacks what was written since: see that the address leads to the right server",
),
Self::NeverHappened => f.write_str(
 "no failover happened: the load ended before the fault was due, or before the standby \
                 was ready. Let the run last longer",
),
Self::AfterTheLoad => f.write_str(
                "a failover came to light only after the load had ended, so what it cost was not \
                 checked: let the run last longer, and stop the former primary",
            ),
            Self::AppliedLostCommit {
                subscription,
                applied,
                fork,
            } => write!(
                f,
                "subscription {subscription} has applied commits up to {applied}, and the new \
                 primary has them only up to {fork}. It holds changes that no longer exist, and \
                 skips the new primary's up to that LSN: find them with `walsoak diff`. \
                 synchronized_standby_slots prevents this"
            ),
            Self::MayHaveAppliedLostCommit { subscription } => write!(
                f,
                "subscription {subscription} may have applied commits that the new primary \
                 lacks: compare them with `walsoak diff`"
            ),
        }
    }
}
