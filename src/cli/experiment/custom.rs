//! The flags that give `walsoak experiment custom` its workload and its cases.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;

use crate::cli::flags::{ServerSetting, find_scenario, parse_setting, room_for_writers};
use crate::experiment::{Choice, CustomRequest, CustomWorkload};
use crate::model::units::Size;
use crate::plan::{Plan, StreamingMode};
use crate::server::lock_demand;

const MAX_CASES: usize = 32;
/// A scenario without a seed gets this one, so that an experiment can be repeated.
const DEFAULT_SEED: u64 = 1;
const DECODING_WORK_MEM: &str = "logical_decoding_work_mem";

#[derive(Args)]
#[command(next_help_heading = "For custom")]
pub struct CustomFlags {
    /// A built-in workload (see `walsoak workloads`) or a scenario file, which writes the backlog
    #[arg(long, value_name = "NAME|FILE", conflicts_with_all = ["setup", "sql"])]
    workload: Option<String>,
    /// psql runs this first, to make the tables
    #[arg(long, value_name = "FILE.sql", requires = "sql")]
    setup: Option<PathBuf>,
    /// psql runs this to write the backlog
    #[arg(long, value_name = "FILE.sql")]
    sql: Option<PathBuf>,
    /// Also time a throwaway subscriber that applies the backlog
    #[arg(long, value_name = "local", value_parser = ["local"], ignore_case = true, hide_possible_values = true)]
    subscriber: Option<String>,
    /// Make a case of each value of a server setting, of streaming or of binary; can be repeated
    #[arg(long = "vary", value_name = "NAME=V1,V2", value_parser = parse_variation)]
    variations: Vec<Variation>,
}

/// This has at least one choice, and all are for the same name.
#[derive(Clone)]
struct Variation(Vec<Choice>);

fn parse_variation(text: &str) -> Result<Variation, String> {
    const FORM: &str = "write NAME=V1,V2 with different values, such as streaming=off,on";
    let (name, values) = text.split_once('=').ok_or(FORM)?;
    let name = name.trim().to_ascii_lowercase();
    let mut choices: Vec<Choice> = Vec::new();
    for value in values.split(',') {
        let (_, value) = parse_setting(&format!("{name}={value}"))?;
        let choice = match (name.as_str(), value.to_ascii_lowercase().as_str()) {
            (_, "") => return Err(FORM.into()),
            ("streaming", "off" | "false") => Choice::Streaming(StreamingMode::Off),
            ("streaming", "on" | "true") => Choice::Streaming(StreamingMode::On),
            ("streaming", "parallel") => Choice::Streaming(StreamingMode::Parallel),
            ("streaming", _) => return Err("streaming is off, on or parallel".into()),
            ("binary", "off" | "false") => Choice::Binary(false),
            ("binary", "on" | "true") => Choice::Binary(true),
            ("binary", _) => return Err("binary is off or on".into()),
            _ => Choice::Setting((name.clone(), value)),
        };
        if choices
            .iter()
            .any(|earlier| earlier.label() == choice.label())
        {
            return Err(FORM.into());
        }
        choices.push(choice);
    }

    Ok(Variation(choices))
}

impl CustomFlags {
    pub fn is_empty(&self) -> bool {
        self.workload.is_none()
            && self.sql.is_none()
            && self.subscriber.is_none()
            && self.variations.is_empty()
    }

    /// Returns the files that it reads, which no output may replace.
    pub fn files(&self) -> Vec<PathBuf> {
        let mut files = Vec::from_iter(self.workload.iter().map(PathBuf::from));
        files.extend(self.setup.iter().chain(&self.sql).cloned());
        files
    }

    /// `settings` are those of `--set`.
    pub fn request(&self, settings: &[ServerSetting]) -> Result<CustomRequest> {
        let mut names: Vec<&str> = settings.iter().map(|(name, _)| name.as_str()).collect();
        for name in &names {
            ensure!(
                !["streaming", "binary"].contains(&name.to_ascii_lowercase().as_str()),
                "{name} is not a server setting: write --vary {name}=VALUE"
            );
        }
        let mut cases: usize = 1;
        for Variation(choices) in &self.variations {
            let name = choices[0].name();
            ensure!(
                !names
                    .iter()
                    .any(|earlier| earlier.eq_ignore_ascii_case(name)),
                "{name} is given twice: name all its values in one --vary"
            );
            names.push(name);
            cases = cases.saturating_mul(choices.len());
        }
        ensure!(
            cases <= MAX_CASES,
            "--vary makes {cases} cases, which is past the limit of {MAX_CASES}"
        );
        Ok(CustomRequest {
            workload: self.workload()?,
            has_subscriber: self.subscriber.is_some(),
            variations: self
                .variations
                .iter()
                .map(|variation| variation.0.clone())
                .collect(),
        })
    }

    fn workload(&self) -> Result<CustomWorkload> {
        if let Some(sql) = &self.sql {
            for file in self.setup.iter().chain([sql]) {
                check_readable(file).with_context(|| format!("cannot read {}", file.display()))?;
            }
            return Ok(CustomWorkload::Sql {
                setup: self.setup.clone(),
                sql: sql.clone(),
            });
        }
        let Some(name) = &self.workload else {
            bail!(
                "custom needs a workload: give --workload NAME|FILE, or --setup FILE.sql --sql FILE.sql"
            );
        };
        let scenario = find_scenario(name)?;
        let plan = Plan {
            seed: scenario.seed.unwrap_or(DEFAULT_SEED),
            ..scenario.into_plan()
        };

        for load in &plan.loads {
            ensure!(
                self.subscriber.is_none() || !load.transaction.publication_race,
                "a subscription would not follow the publication that {name} alters: leave --subscriber out"
            );
        }
        Ok(CustomWorkload::Scenario {
            name: name.clone(),
            plan: Box::new(plan),
        })
    }
}

fn check_readable(file: &Path) -> Result<()> {
    ensure!(
        file.metadata()?.is_file(),
        "it is read once for each build, so it must be a regular file"
    );
    File::open(file)?;
    Ok(())
}

/// Returns the server settings that a scenario needs or asks for.
pub fn room_for_workload(custom: &CustomRequest) -> Vec<ServerSetting> {
    let CustomWorkload::Scenario { plan, .. } = &custom.workload else {
        return Vec::new();
    };
    let mut settings = room_for_writers(plan, lock_demand::on_publisher(plan));
    if let Some(Size(bytes)) = plan.stream.decoding_work_mem {
        settings.push((DECODING_WORK_MEM.into(), format!("{}kB", bytes >> 10)));
    }
    settings
}
