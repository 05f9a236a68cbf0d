//! What keeps the user's subscription from passing. Each text follows `subscription NAME`.

use std::fmt;

use super::units::{Size, Span, counted, seconds};
use super::verdict::Verdict;
use crate::Lsn;

#[derive(Debug, Clone, PartialEq)]
pub enum SubscriptionProblem {
    Dropped,
    Disabled {
        /// Whether it has `disable_on_error`, and errors have been counted.
        may_have_failed: bool,
    },
    Stuck {
        stalled_for: Span,
        applied: Lsn,
        /// This describes the oldest commit that it has not applied.
        next: Option<String>,
        standstill: Standstill,
    },
    OtherPublisher {
        received: Lsn,
    },
    OtherPublications,
    Unreachable,

    SkippedUpdates {
        updates: u64,
    },
    SkippedChanges {
        tables: String,
    },
    AbsentTables {
        tables: String,
    },
    CopyKeepsFailing {
        tables: String,
    },
    CopyNotDone {
        tables: String,
    },

    Invisible {
        commits: u64,
    },
    StillBehind {
        bytes: u64,
    },
}

/// What the apply worker of a subscription that is stuck was last seen to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standstill {
    NoLastingWorker,
    Lock,
    /// The walsender may only be busy with a large transaction.
    ReceivesNothing,
    Unknown,
}

impl SubscriptionProblem {
    pub fn verdict(&self) -> Verdict {
        match self {
            Self::Stuck {
                standstill: Standstill::ReceivesNothing | Standstill::Unknown,
                ..
            }
            | Self::OtherPublisher { .. }
            | Self::OtherPublications
            | Self::Unreachable
            | Self::AbsentTables { .. }
            | Self::CopyNotDone { .. }
            | Self::Invisible { .. }
            | Self::StillBehind { .. } => Verdict::Inconclusive,
            Self::Dropped
            | Self::Disabled { .. }
            | Self::Stuck { .. }
            | Self::SkippedChanges { .. }
            | Self::SkippedUpdates { .. }
            | Self::CopyKeepsFailing { .. } => Verdict::Fail,
        }
    }
}

impl fmt::Display for Standstill {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoLastingWorker => {
                "It has no apply worker that lasts: the subscriber's log says why"
            }
            Self::Lock => "Its apply worker waits for a lock: pg_blocking_pids says whose",
            Self::ReceivesNothing => {
                "Its apply worker receives nothing: look at the walsender, and at the network"
            }
            Self::Unknown => "Look at its apply worker in pg_stat_activity and pg_locks",
        })
    }
}

impl fmt::Display for SubscriptionProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dropped => f.write_str("was dropped during the run"),
            Self::Disabled {
                may_have_failed: false,
            } => f.write_str("is disabled: ALTER SUBSCRIPTION … ENABLE starts it"),
            Self::Disabled {
                may_have_failed: true,
            } => f.write_str(
                "is disabled, as disable_on_error does after an error: remove the cause that the \
                 subscriber's log gives, then ALTER SUBSCRIPTION … ENABLE",
            ),
            Self::Stuck {
                stalled_for,
                applied,
                next,
                standstill,
            } => {
                let time = seconds(stalled_for.seconds());
                write!(f, "is stuck: it has applied nothing for {time}")?;
                match next {
                    Some(next) => write!(f, ", and {next} is next")?,
                    None => write!(f, ", at {applied}")?,
                }
                write!(f, ". {standstill}")
            }
            Self::OtherPublisher { received } => write!(
                f,
                "has received {received}, which this publisher has not written: it follows another \
                 server, or this one has lost WAL in a failover. Connect to its publisher"
            ),
            Self::OtherPublications => f.write_str(
                "was given other publications during the run, and only commits of the earlier ones \
                 were timed: run again",
            ),
            Self::Unreachable => f.write_str(
                "could not be followed to the end, because the \
                               subscriber did not answer: see whether it runs",
            ),
            Self::SkippedUpdates { updates } => write!(
                f,
                "skipped {} of rows that the subscriber does not have (update_missing), so its tables \
     differ from the publisher's: its log names the rows",
                counted(*updates, "update")
            ),
            Self::SkippedChanges { tables } => write!(
                f,
                "skipped changes of {tables}, published but absent from \
                 pg_subscription_rel. Only a copy brings them: ALTER SUBSCRIPTION … REFRESH \
                 PUBLICATION makes one for each table that is absent"
            ),
            Self::AbsentTables { tables } => write!(
                f,
                "does not replicate {tables}, published but absent from \
                 pg_subscription_rel: run ALTER SUBSCRIPTION … REFRESH PUBLICATION"
            ),
            Self::CopyKeepsFailing { tables } => write!(
                f,
                "keeps failing to copy {tables}: the subscriber's log says why, and so may \
                 `walsoak check`"
            ),
            Self::CopyNotDone { tables } => write!(
                f,
                "has not finished its initial copy of {tables}: run again once that is done"
            ),
            Self::Invisible { commits } => write!(
                f,
                "had not made {} visible when the run ended, so the lag is at least \
                 what is shown",
                counted(*commits, "commit")
            ),
            Self::StillBehind { bytes } => write!(
                f,
                "was still {} of WAL behind when the run ended: a longer --duration shows whether \
                 it catches up",
                Size(*bytes)
            ),
        }
    }
}
