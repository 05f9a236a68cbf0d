//! What keeps a rehearsal from a go.

use std::fmt;

use super::phase::Phase;
use super::units::{figure, seconds};
use super::verdict::Verdict;

#[derive(Debug, Clone, PartialEq)]
pub enum RehearsalProblem {
    /// The rehearsal could not be held, which says nothing about the migration.
    CouldNotRun {
        error: String,
    },
    CheckFailed {
        name: &'static str,
        text: String,
    },
    SchemaNotLoaded {
        error: String,
    },
    CopyFails {
        last_error: String,
    },
    NoSyncWorker {
        last_error: String,
    },
    NoApplyWorker {
        last_error: String,
    },
    CannotKeepUp {
        factor: f64,
    },
    /// It fell behind under the load, and its headroom was not measured.
    LostGround {
        lost_seconds: f64,
        load_seconds: f64,
    },
    Interrupted {
        phase: Phase,
    },
    /// `answer` is that of the diff, whose `verdict` is no pass.
    NotEqual {
        verdict: Verdict,
        answer: String,
    },
}

impl RehearsalProblem {
    pub fn verdict(&self) -> Verdict {
        match self {
            Self::CheckFailed { .. }
            | Self::SchemaNotLoaded { .. }
            | Self::CopyFails { .. }
            | Self::NoSyncWorker { .. }
            | Self::NoApplyWorker { .. }
            | Self::CannotKeepUp { .. } => Verdict::Fail,
            Self::CouldNotRun { .. } | Self::LostGround { .. } | Self::Interrupted { .. } => {
                Verdict::Inconclusive
            }
            Self::NotEqual { verdict, .. } => *verdict,
        }
    }
}

impl fmt::Display for RehearsalProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CouldNotRun { error } => f.write_str(error),
            Self::CheckFailed { name, text } => write!(f, "{name}: {text}"),
            Self::SchemaNotLoaded { error } => write!(
                f,
                "the schema does not load on the subscriber: {error}\nGive the subscriber the \
                 role, extension or privilege that it lacks, or grant SELECT on a table that was \
                 left out as unreadable. If no published table needs that object, pass \
                 --allow-schema-errors"
            ),
            Self::CopyFails { last_error } => write!(f, "the initial copy fails: {last_error}"),
            Self::NoSyncWorker { last_error } => write!(
                f,
                "no worker copies the tables that are left ({last_error}): is \
                 max_worker_processes or max_logical_replication_workers used up on the subscriber?"
            ),
            Self::NoApplyWorker { last_error } => {
                write!(
                    f,
                    "the subscription has no apply worker that lasts: {last_error}"
                )
            }
            Self::CannotKeepUp { factor } => write!(
                f,
                "the subscriber applies only {} times the traffic, so it would never catch up",
                figure(*factor)
            ),
            Self::LostGround {
                lost_seconds,
                load_seconds,
            } => write!(
                f,
                "the subscription fell {} further behind in {} of load, and its headroom was not \
                 measured: rehearse with a load that outlasts the pause",
                seconds(*lost_seconds),
                seconds(*load_seconds)
            ),
            Self::Interrupted { phase } => {
                write!(f, "a signal ended the rehearsal in its {phase} phase")
            }
            Self::NotEqual {
                verdict: Verdict::Fail,
                answer,
            } => write!(f, "the subscriber's rows differ: {answer}"),
            Self::NotEqual { answer, .. } => {
                write!(
                    f,
                    "the subscriber's rows were not shown to be equal: {answer}"
                )
            }
        }
    }
}
