//! The steps and the answer of a search for the highest rate that holds.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use strum::{Display, VariantArray};

use super::consumer::ConsumerId;
use super::keyword::serde_as_keyword;
use super::units::{Span, figure, seconds};

#[skip_serializing_none]
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct CapacityReport {
    /// Transactions a second of the first load, or a command's `{rate}`. It is absent unless a rate
    /// was confirmed.
    pub rate: Option<f64>,
    /// Whether the search ended at `--max-rate` or with its command, while replication kept up.
    #[serde(default)]
    pub at_least: bool,
    /// This is today's peak, as the user gave it.
    pub baseline: Option<f64>,
    pub times_baseline: Option<f64>,
    /// What was committed while the command did not run. It is absent without a command.
    pub background_commits_per_second: Option<f64>,
    /// What gave out at the lowest rate that failed, if one did.
    pub gave_out: Option<Bottleneck>,
    /// These are in the order in which they ran.
    pub steps: Vec<CapacityStep>,
}

impl CapacityReport {
    /// Takes the rate that the last step has confirmed. `gave_out` must already be set.
    pub fn set_answer(&mut self, mut rate: f64) {
        self.at_least = matches!(self.gave_out, None | Some(Bottleneck::Command));
        // Near its own limit, a command can fall short by too little to fail a step.
        if self.gave_out == Some(Bottleneck::Command)
            && let Some(achieved) = self.steps.last().and_then(|step| step.achieved_rate)
        {
            rate = rate.min(achieved.round());
        }
        self.rate = Some(rate);
        self.times_baseline = self.baseline.map(|baseline| rate / baseline);
    }
}

#[skip_serializing_none]
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct CapacityStep {
    pub rate: f64,
    /// A command has this only if its commits rose in proportion to those of slower steps.
    pub achieved_rate: Option<f64>,
    /// This is measured under a command, and includes the background.
    pub commits_per_second: Option<f64>,
    pub seconds: f64,
    /// Whether it is a longer step that is to confirm the answer.
    pub confirms: bool,
    pub p99_lag_seconds: Option<f64>,
    pub p99_subscriber_seconds: Option<f64>,
    pub p99_pipeline_seconds: Option<f64>,
    /// This is the judged slot's, or the pipeline's.
    pub peak_behind_seconds: Option<f64>,
    /// This is absent if the step held.
    pub gave_out: Option<Bottleneck>,
    pub why: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Bottleneck {
    Writers,
    Command,
    Walsender,
    Network,
    Subscriber,
    Slot,
    Pipeline,
    Walsoak,
}
serde_as_keyword!(Bottleneck);

/// Why a search with the user's command has no answer to rely on.
#[derive(Debug, Clone, PartialEq)]
pub enum SearchProblem {
    /// This comes after the reasons of the run that showed it.
    TroubleWithoutLoad,
    StaysBehind {
        consumer: ConsumerId,
        limit: Span,
    },
    CommandEndedEarly {
        after_seconds: f64,
        length: Span,
    },
    NoCommitsSeen {
        rate: f64,
    },
    RateNotFollowed,
    MayBeUnpublished,
}

impl fmt::Display for SearchProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TroubleWithoutLoad => f.write_str(
                "that was while the command did not run, so the search cannot go on: each step \
                 needs a consumer that works and has caught up",
            ),
            Self::StaysBehind { consumer, limit } => write!(
                f,
                "{consumer} stays more than {limit} behind even while the command does not run, \
                 so it has no capacity to spare. `walsoak watch` shows why"
            ),
            Self::CommandEndedEarly {
                after_seconds,
                length,
            } => write!(
                f,
                "the command ended after {}, in a step of {length}: make it run for {{seconds}}, \
                 or until it is stopped",
                seconds(*after_seconds)
            ),
            Self::NoCommitsSeen { rate } => write!(
                f,
                "at a rate of {}, no more commits were seen than without the command. Check that \
                 it writes to published tables of this database. If it does, raise --rate",
                figure(*rate)
            ),
            Self::RateNotFollowed => f.write_str(
                "the commits were not seen to rise in proportion to {rate}. Check that the \
                 command takes it as a rate a second. If it does, lengthen --duration or raise \
                 --max-rate",
            ),
            Self::MayBeUnpublished => f.write_str(
                "the slot sends only published tables, and may have kept up because the command \
                 writes to none: name its publication with --publication",
            ),
        }
    }
}
