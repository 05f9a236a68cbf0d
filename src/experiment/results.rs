//! These types are the experiment file, which is JSON. Every other output is rendered from them.
//!
//! Their field names are part of the file's format, so a new one needs a default.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::change::Change;
use super::hardware::Hardware;
use super::provenance::Provenance;
use super::request::{Build, ExperimentName, ExperimentRequest};
use super::stopping::StoppedBy;
use crate::Timestamp;
use crate::model::Verdict;

/// This numbers the format of the experiment file, which is independent of the run file's.
pub const EXPERIMENT_FORMAT: u32 = 1;

#[skip_serializing_none]
#[derive(Clone, Serialize, Deserialize)]
pub struct ExperimentResults {
    format: u32,
    version: String,
    command: String,
    pub experiment: ExperimentName,
    pub complete: bool,
    pub verdict: Verdict,
    pub reasons: Vec<String>,
    pub started_at: String,
    pub elapsed_seconds: f64,
    pub stopped_by: Option<StoppedBy>,
    #[serde(rename = "repeat")]
    pub repeat_command: String,
    pub config: ExperimentConfig,
    pub hardware: Hardware,
    pub builds: Vec<BuildReport>,
    pub cases: Vec<CaseResult>,
    #[serde(default)]
    pub contrasts: Vec<ContrastResult>,
    pub skipped: Vec<SkippedCase>,
    /// This is set if an error other than wrong rows ended the experiment. `reasons` has its text.
    #[serde(skip)]
    pub ended_by_error: bool,
}

#[skip_serializing_none]
#[derive(Clone, Serialize, Deserialize)]
pub struct ExperimentConfig {
    pub method: String,
    pub share_of_published_size: f64,
    /// This many rounds have ended, or, in a file without `precision`, were asked for.
    pub repetitions: usize,
    /// A file from before rounds were paired lacks this.
    pub precision: Option<f64>,
    pub settings: BTreeMap<String, String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct BuildReport {
    pub label: String,
    pub version: String,
    pub program: String,
    #[serde(flatten)]
    pub provenance: Provenance,
}

/// A result holds the samples of one quantity, for one case on one build.
#[skip_serializing_none]
#[derive(Clone, Serialize, Deserialize)]
pub struct CaseResult {
    pub name: String,
    pub build: String,
    #[serde(rename = "measure")]
    pub quantity: String,
    pub unit: String,
    /// This has one for each round.
    pub samples: Vec<f64>,
    /// This has one entry for each sample.
    #[serde(rename = "rows")]
    pub arrived_rows: Vec<u64>,
    #[serde(rename = "value")]
    pub trimmed_mean: f64,
    pub spread: Option<f64>,
    #[serde(rename = "change")]
    pub comparison: Option<BaselineComparison>,
    pub note: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct BaselineComparison {
    pub against_name: String,
    pub against_build: String,
    #[serde(flatten)]
    pub change: Change,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ContrastResult {
    pub name: String,
    pub build: String,
    #[serde(rename = "measure")]
    pub quantity: String,
    pub unit: String,
    pub change: Change,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SkippedCase {
    pub name: String,
    pub build: String,
    pub reason: String,
}

impl ExperimentResults {
    /// Returns the results of an experiment that has not measured anything yet.
    pub(super) fn new(request: &ExperimentRequest, config: ExperimentConfig) -> ExperimentResults {
        ExperimentResults {
            format: EXPERIMENT_FORMAT,
            version: env!("CARGO_PKG_VERSION").into(),
            command: "experiment".into(),
            experiment: request.name,
            complete: false,
            verdict: Verdict::Inconclusive,
            reasons: Vec::new(),
            started_at: Timestamp::now().to_string(),
            elapsed_seconds: 0.0,
            stopped_by: None,
            repeat_command: request.command_line.clone(),
            config,
            hardware: Hardware::detect(),
            builds: request.builds.iter().map(BuildReport::new).collect(),
            cases: Vec::new(),
            contrasts: Vec::new(),
            skipped: Vec::new(),
            ended_by_error: false,
        }
    }

    /// Returns the half width of the widest interval. A change that has none is infinitely wide.
    pub fn widest_interval(&self) -> f64 {
        let of_cases = self
            .cases
            .iter()
            .filter_map(|case| Some(&case.comparison.as_ref()?.change));
        let of_contrasts = self.contrasts.iter().map(|contrast| &contrast.change);
        let mut widest: f64 = 0.0;
        for change in of_cases.chain(of_contrasts) {
            widest = widest.max(
                change
                    .interval()
                    .map_or(f64::INFINITY, |interval| interval.half_width()),
            );
        }
        widest
    }
}

impl BuildReport {
    fn new(build: &Build) -> BuildReport {
        let (major, minor) = build.installation.version;
        let program = build.installation.program("postgres");
        BuildReport {
            label: build.label.clone(),
            version: format!("{major}.{minor}"),
            program: program.display().to_string(),
            provenance: Provenance::of(&build.installation),
        }
    }
}
