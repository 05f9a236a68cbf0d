//! What a case can show.

use serde::Serialize;
use strum::Display;

use super::known::KnownBug;

/// The rule that a case broke.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Display)]
#[serde(rename_all = "snake_case")]
pub enum Oracle {
    #[strum(to_string = "The tables rebuilt from the stream differ from the publisher's")]
    StreamRows,
    #[strum(to_string = "The subscriber's tables differ from the publisher's")]
    SubscriberRows,
    #[strum(to_string = "Two streaming modes give different committed changes")]
    Modes,
    #[strum(to_string = "A server process crashes")]
    Crash,
    #[strum(to_string = "The stream breaks a rule of the protocol")]
    Protocol,
    #[strum(to_string = "Replication stops with an error")]
    Error,
    #[strum(to_string = "Replication stalls")]
    Stall,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Failure {
    pub oracle: Oracle,
    pub detail: String,
    /// This is what all failures of one bug have in common, where the oracle can tell.
    pub symptom: String,
    /// This is set if the stream itself shows which bug it is.
    pub bug: Option<KnownBug>,
}

impl Failure {
    pub fn new(oracle: Oracle, detail: impl Into<String>) -> Failure {
        Failure {
            oracle,
            detail: detail.into(),
            symptom: String::new(),
            bug: None,
        }
    }

    /// Takes a rule or a server's message as the symptom, without its numbers.
    pub fn with_symptom(mut self, text: &str) -> Failure {
        self.symptom = text.replace(|c: char| c.is_ascii_digit(), "");
        self
    }

    /// Shrinking keeps to failures that are alike, so as not to slip from one bug into another.
    pub fn is_like(&self, other: &Failure) -> bool {
        self.oracle == other.oracle && self.symptom == other.symptom && self.bug == other.bug
    }
}

/// Why a case did not pass.
#[derive(Debug)]
pub enum Stop {
    Failed(Failure),
    /// It could not be run to its end, for a reason that says nothing about replication.
    Abandoned(anyhow::Error),
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Stop {
        Stop::Failed(failure)
    }
}

impl From<anyhow::Error> for Stop {
    fn from(error: anyhow::Error) -> Stop {
        Stop::Abandoned(error)
    }
}

impl From<crate::Error> for Stop {
    fn from(error: crate::Error) -> Stop {
        Stop::Abandoned(error.into())
    }
}
