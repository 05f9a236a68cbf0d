//! The flags of `walsoak experiment`, and the request that they make.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};

use super::builds::{BuildFlag, find_builds, parse_build};
use super::custom::{CustomFlags, room_for_workload};
use crate::cli::command_line::repeat_command;
use crate::cli::flags::{ServerSetting, parse_setting};
use crate::experiment::{ExperimentName, ExperimentRequest, Profiler, StoppingRule};
use crate::load::CommandGroup;
use crate::model::units::{Count, Share, Span};

const EXAMPLES: &str = "\
Examples:
  walsoak experiment row-filter --case bulk
  walsoak experiment parallel-apply --full --markdown --html apply.html
  walsoak experiment ddl-invalidation --pg-bin master=/opt/master/bin \
--pg-bin patch=/opt/patch/bin
  walsoak experiment custom --setup tables.sql --sql load.sql --vary streaming=off,on";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct ExperimentArgs {
    #[arg(ignore_case = true)]
    name: ExperimentNameFlag,
    /// A build to measure; repeat it to compare others with the first [default: the newest found]
    #[arg(long = "pg-bin", value_name = "LABEL=DIR", value_parser = parse_build)]
    builds: Vec<BuildFlag>,
    /// Run every case at the published size, which can take hours [default: a few cases, for five minutes]
    #[arg(long)]
    full: bool,
    /// Multiply the size by this
    #[arg(
        long,
        value_name = "F",
        default_value = "1",
        value_parser = parse_factor,
        allow_negative_numbers = true
    )]
    scale: f64,
    /// Measure each case this often, after one warm-up, whatever the precision
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    repeat: Option<Count<1, 1000>>,
    /// Go on until every interval reaches no further than this to either side [default: 5%]
    #[arg(long, value_name = "PERCENT", value_parser = parse_precision, conflicts_with = "repeat", allow_hyphen_values = true)]
    precision: Option<f64>,
    /// Begin no round that would end later [default: 5m, or 1h with --precision, but at least 8 rounds]
    #[arg(long, value_name = "DURATION")]
    max_time: Option<Span>,
    /// A setting for every server; can be repeated
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = parse_setting)]
    settings: Vec<ServerSetting>,
    /// Run this during the timed part of an extra round, such as 'perf record -g -p {pid} -o {case}-{build}.data'.
    /// {pid} is the walsender, and {apply_pid} the apply worker
    #[arg(long, value_name = "COMMAND")]
    profile: Option<String>,
    /// Only the cases with this in their name, where * is any text; can be repeated
    #[arg(long = "case", value_name = "PATTERN")]
    patterns: Vec<String>,
    /// Print Markdown in place of plain text
    #[arg(long)]
    pub markdown: bool,
    /// Write every sample here, after each round
    #[arg(long, value_name = "FILE.json")]
    pub report: Option<PathBuf>,
    /// Write a page with bar charts here, after each round
    #[arg(long, value_name = "FILE.html")]
    pub html: Option<PathBuf>,
    #[command(flatten)]
    pub custom: CustomFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum ExperimentNameFlag {
    /// What does a row filter cost, and what does it save?
    RowFilter,
    /// What does applying a large transaction while it streams gain, when part of it is rolled
    /// back?
    ParallelApply,
    /// What does it cost to pass cache invalidations on to running transactions?
    DdlInvalidation,
    /// What does capturing changes cost the writer: logical decoding against triggers?
    CaptureOverhead,
    /// How long does a workload of yours take to decode, and to apply?
    Custom,
}

impl From<ExperimentNameFlag> for ExperimentName {
    fn from(flag: ExperimentNameFlag) -> ExperimentName {
        match flag {
            ExperimentNameFlag::RowFilter => ExperimentName::RowFilter,
            ExperimentNameFlag::ParallelApply => ExperimentName::ParallelApply,
            ExperimentNameFlag::DdlInvalidation => ExperimentName::DdlInvalidation,
            ExperimentNameFlag::CaptureOverhead => ExperimentName::CaptureOverhead,
            ExperimentNameFlag::Custom => ExperimentName::Custom,
        }
    }
}

fn parse_factor(text: &str) -> Result<f64, &'static str> {
    match text.trim().parse::<f64>() {
        Ok(factor) if factor.is_finite() && factor > 0.0 => Ok(factor),
        _ => Err("write a number above 0, such as 0.1 or 4"),
    }
}

fn parse_precision(text: &str) -> Result<f64, &'static str> {
    match text.parse::<Share>() {
        Ok(Share(share)) if share > 0.0 && (share < 1.0 || text.contains('%')) => Ok(share),
        _ => Err("write a percentage above 0, such as 5%"),
    }
}

impl ExperimentArgs {
    /// A profiler runs in `group`.
    pub fn request(&self, group: CommandGroup) -> Result<ExperimentRequest> {
        let name = ExperimentName::from(self.name);
        let mut request = ExperimentRequest {
            name,
            builds: find_builds(&self.builds)?,
            full_size: self.full,
            size_factor: self.scale,
            stopping_rule: StoppingRule {
                rounds: self.repeat.map(|Count(count)| count as usize),
                precision: self.precision,
                max_time: self.max_time.map(|limit| limit.0),
            },
            case_patterns: self.patterns.clone(),
            settings: Vec::new(),
            profiler: None,
            custom: None,
            command_line: repeat_command(None, None),
        };
        let mut has_subscriber = name != ExperimentName::CaptureOverhead;
        if name == ExperimentName::Custom {
            ensure!(
                !self.full,
                "custom has no published size for --full: use --scale"
            );
            let custom = self.custom.request(&self.settings)?;
            request.settings = room_for_workload(&custom);
            has_subscriber = custom.has_subscriber;
            request.custom = Some(Arc::new(custom));
        } else {
            ensure!(
                self.custom.is_empty(),
                "{name} has its own workload and cases: --workload, --setup, --sql, --subscriber and --vary are \
                 for `walsoak experiment custom`"
            );
        }
        for (name, value) in &self.settings {
            request
                .settings
                .push((name.to_ascii_lowercase(), value.clone()));
        }
        if let Some(command) = &self.profile {
            request.profiler = Some(Profiler::new(command, group, has_subscriber)?);
        }
        Ok(request)
    }
}
