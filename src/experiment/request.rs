//! A request says which experiment the user wants, on which builds and at what size.

use std::path::PathBuf;
use std::sync::Arc;

use strum::{Display, VariantArray};

use super::profiler::Profiler;
use super::stopping::StoppingRule;
use super::throwaway_server::Setting;
use crate::cluster::Installation;
use crate::model::keyword::serde_as_keyword;
use crate::plan::{Plan, StreamingMode};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum ExperimentName {
    RowFilter,
    ParallelApply,
    DdlInvalidation,
    CaptureOverhead,
    Custom,
}
serde_as_keyword!(ExperimentName);

pub struct Build {
    /// No two builds of a request have the same label.
    pub label: String,
    pub installation: Installation,
}

pub struct ExperimentRequest {
    pub name: ExperimentName,
    /// The first build is the baseline of the others.
    pub builds: Vec<Build>,
    /// This asks for the published size and cases in place of the default ones.
    pub full_size: bool,
    /// The size is multiplied by this.
    pub size_factor: f64,
    pub stopping_rule: StoppingRule,
    /// These choose among all cases, and not only among the default ones.
    pub case_patterns: Vec<String>,
    /// These are for every server.
    pub settings: Vec<Setting>,
    pub profiler: Option<Profiler>,
    /// Only `custom` has this.
    pub custom: Option<Arc<CustomRequest>>,
    pub command_line: String,
}

pub struct CustomRequest {
    pub workload: CustomWorkload,
    pub has_subscriber: bool,
    /// A case takes one choice from each of these.
    pub variations: Vec<Vec<Choice>>,
}

pub enum CustomWorkload {
    Scenario {
        name: String,
        plan: Box<Plan>,
    },
    Sql {
        setup: Option<PathBuf>,
        sql: PathBuf,
    },
}

/// A choice is one value of `--vary`.
#[derive(Debug, Clone)]
pub enum Choice {
    Setting(Setting),
    Streaming(StreamingMode),
    Binary(bool),
}

impl Choice {
    pub fn name(&self) -> &str {
        match self {
            Choice::Setting((name, _)) => name,
            Choice::Streaming(_) => "streaming",
            Choice::Binary(_) => "binary",
        }
    }

    /// Returns `NAME=VALUE`.
    pub fn label(&self) -> String {
        let value = match self {
            Choice::Setting((_, value)) => value.clone(),
            Choice::Streaming(mode) => mode.to_string(),
            Choice::Binary(true) => "on".into(),
            Choice::Binary(false) => "off".into(),
        };
        format!("{}={value}", self.name())
    }
}
