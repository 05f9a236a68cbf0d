//! What a hunt has found. `--report` stores this, and docs/hunt.md describes its keys.

#![allow(missing_docs, reason = "the manual describes each key")]

use serde::Serialize;

use super::failure::Oracle;
use super::judge::Coverage;
use super::known::KnownBug;
use crate::model::Verdict;

pub const HUNT_FORMAT: u32 = 1;

#[derive(Debug, Default, Serialize)]
pub struct HuntReport {
    pub format: u32,
    pub postgresql: String,
    pub seed: u64,
    pub seconds: f64,
    pub interrupted: bool,
    /// These ran to their end or to a failure. The runs that shrinking makes are not counted.
    pub cases_run: u64,
    pub cases_with_subscriber: u64,
    pub cases_abandoned: u64,
    /// These showed only what was reported already, or what was to be ignored.
    pub repeats: u64,
    pub coverage: Coverage,
    pub findings: Vec<Finding>,
}

impl HuntReport {
    pub fn verdict(&self) -> Verdict {
        if !self.findings.is_empty() {
            return Verdict::Fail;
        }
        if self.cases_run == 0 {
            return Verdict::Inconclusive;
        }
        Verdict::Pass
    }
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub known: Option<KnownBug>,
    /// This is true if the script, which has a client and a decoder of its own, has shown a bug too.
    pub confirmed: bool,
    pub oracle: Oracle,
    pub detail: String,
    pub consumers: String,
    /// These statements make the tables and the settings of the publisher.
    pub setup: Vec<String>,
    pub steps: usize,
    pub step_list: Vec<String>,
    /// This is false if shrinking was cut short.
    pub is_minimal: bool,
    /// This is the name of its directory.
    pub reproducer: String,
    pub script_status: Option<i32>,
    pub script_output: String,
    pub case_number: u64,
    pub found_after_seconds: f64,
}

impl Finding {
    pub fn title(&self) -> String {
        match self.known {
            Some(bug) => bug.title().into(),
            None => self.oracle.to_string(),
        }
    }
}
