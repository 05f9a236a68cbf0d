//! Why a judged slot cannot pass, whatever its lag, or why another slot ends the run.

use std::fmt;

use super::units::counted;
use super::verdict::Verdict;

#[derive(Debug, Clone, PartialEq)]
pub enum SlotProblem {
    Invalidated,
    Dropped,
    /// It was dropped, and another was made under its name.
    Remade,
    NewTimeline,
    NeverRead,
    ConsumerGone,
    Unconfirmed {
        commits: u64,
    },
    InitialCopy {
        sync_slot: String,
    },
    MayLackTheLoad {
        publication: String,
    },
    /// These two are about a slot that is not meant to get the rows that `--add-to-publication`
    /// puts into `publication`.
    ReadsOurTables {
        publication: String,
    },
    MayReadOurTables {
        publication: String,
    },
}

impl SlotProblem {
    pub fn verdict(&self) -> Verdict {
        match self {
            Self::Invalidated | Self::Remade => Verdict::Fail,
            Self::Dropped
            | Self::NewTimeline
            | Self::NeverRead
            | Self::ConsumerGone
            | Self::Unconfirmed { .. }
            | Self::InitialCopy { .. }
            | Self::MayLackTheLoad { .. }
            | Self::ReadsOurTables { .. }
            | Self::MayReadOurTables { .. } => Verdict::Inconclusive,
        }
    }
}

/// This is the rest of a sentence that begins with the slot's name.
impl fmt::Display for SlotProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalidated => f.write_str("was invalidated, so its consumer needs a new slot and a fresh copy of its data"),
            Self::Dropped => f.write_str("was dropped during the run"),
            Self::Remade => f.write_str(
                "was dropped and made again, so what committed in between never reaches its \
                 consumer: copy its tables afresh",
            ),
            Self::NewTimeline => f.write_str(
                "is now on a new timeline, so its consumer may lack commits, or hold some that \
                 the new primary lacks: compare its data with the publisher's",
            ),
            Self::NeverRead => f.write_str(
                "has no consumer connected, and confirmed nothing during the run: start or \
                 enable its consumer",
            ),
            Self::ConsumerGone => f.write_str("lost its consumer during the run, and had none at the end: start or enable it, and \
                 see its log"),
Self::Unconfirmed { commits } => write!(
                f,
                "had {} left to confirm when the run ended, so the lag is a lower bound", counted(*commits, "commit")
            ),
            Self::InitialCopy { sync_slot } => write!(
                f,
                "may lack a table: slot {sync_slot} of its database shows that the initial copy \
                 of one is running, or keeps failing. See pg_subscription_rel and the log on the \
                 subscriber, or drop that slot if no subscription owns it"
            ),
            Self::MayLackTheLoad { publication } => write!(
                f,
                "sends only what its consumer's publications hold, and was not seen to read \
                 publication {publication} or others with all of its tables"
            ),
            Self::ReadsOurTables { publication } => write!(
                f,
                "has begun to read publication {publication:?}, which holds walsoak's tables, so \
                 the run was stopped. A subscriber that lacks those tables stops at their first \
                 row: look at its log. If it is the slot of the connector under test, name it \
                 with --judge-slot"
            ),
            Self::MayReadOurTables { publication } => write!(
                f,
                "is new, and walsoak cannot see whether it reads publication {publication:?}, \
                 which holds its tables. A subscriber that lacks those tables stops at their first \
                 row: look at its log. If it is the slot of the connector under test, name it \
                 with --judge-slot"
            ),
        }
    }
}
