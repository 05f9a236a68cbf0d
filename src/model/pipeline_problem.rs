//! Why a pipeline cannot pass, apart from its findings and its lag.

use std::fmt;

use super::units::{Size, Span, grouped};
use super::verdict::Verdict;

#[derive(Debug, Clone, PartialEq)]
pub enum PipelineProblem {
    /// `last_words` are the last lines of its log, without passwords.
    Exited {
        status: String,
        last_words: Vec<String>,
    },
    InputEnded,
    CannotRun {
        error: String,
    },
    LineTooLong {
        limit: Size,
    },
    /// After the load, nothing new came for this long, and transactions were still to come.
    FellSilent {
        timeout: Span,
    },
    /// Its rows came so far out of order that walsoak could not keep track of them all.
    LostTrack {
        transactions: u64,
    },
}

impl PipelineProblem {
    pub fn verdict(&self) -> Verdict {
        match self {
            Self::Exited { .. } | Self::InputEnded | Self::FellSilent { .. } => Verdict::Fail,
            Self::CannotRun { .. } | Self::LineTooLong { .. } | Self::LostTrack { .. } => {
                Verdict::Inconclusive
            }
        }
    }
}

impl fmt::Display for PipelineProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited { status, last_words } => {
                write!(f, "the consumer's command ended ({status})")?;
                if last_words.is_empty() {
                    return f.write_str(
                        ", and said nothing. It must keep running until walsoak stops it",
                    );
                }
                write!(f, ". Its last words:\n{}", last_words.join("\n"))
            }
            Self::InputEnded => f.write_str(
                "standard input ended before the run did: keep the pipeline that feeds it running",
            ),
            Self::CannotRun { error } => write!(f, "cannot follow the pipeline: {error}"),
            Self::LineTooLong { limit } => write!(
                f,
                "the pipeline printed a line past the limit of {limit}. It must end each event with \
                 a newline. wal2json's format 1 puts a whole transaction on one line: for large \
                 ones, use format-version=2"
            ),
            Self::FellSilent { timeout } => write!(
                f,
                "the pipeline delivered nothing new for {timeout} after the load, so what it still \
                 owed counts as missing. If it is only slow, raise --consumer-timeout"
            ),
            Self::LostTrack { transactions } => write!(
                f,
                "the pipeline's rows came too far out of order for walsoak to keep track of them, \
                 which leaves {} transaction(s) unchecked. Lower --rate, or find the partition or \
                 the topic that trails",
                grouped(*transactions)
            ),
        }
    }
}
