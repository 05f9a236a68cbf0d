//! `walsoak hunt` prints its progress and stores its findings here.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::files::OutputFile;
use super::signals::{Interrupt, OUTPUT_GRACE};
use super::terminal::{print, say};
use crate::cluster::Installation;
use crate::hunt::{self, Finding, HuntObserver, HuntReport, HuntRequest};
use crate::model::Verdict;
use crate::model::units::{Count, Span};
use crate::render::hunt::{description, finding_line, progress_line, summary};
use crate::render::progress_lines::LINE_SECONDS;

const DEFAULT_DURATION: Duration = Duration::from_secs(600);
/// The scripts of findings need these, besides the server's own programs.
const SCRIPT_PROGRAMS: [&str; 2] = ["psql", "pg_recvlogical"];

/// Look for bugs in logical replication, and write a script for each
#[derive(Args)]
#[command(after_help = "\
Examples:
  walsoak hunt --duration 10m
  walsoak hunt --pg-bin /opt/patched/bin --duration 1h --ignore-known --report hunt.json

Exit status: 0 nothing found, 1 a finding, known or not, 2 could not run, 3 no case was run.")]
pub struct HuntArgs {
    /// The bin directory of the PostgreSQL to hunt in [default: the newest installed]
    #[arg(long, value_name = "DIR")]
    pg_bin: Option<PathBuf>,
    /// Begin no case after this time [default: 10m, or no limit with --cases]
    #[arg(long, value_name = "DURATION")]
    duration: Option<Span>,
    /// Stop after this many cases
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    cases: Option<Count<1, 1_000_000_000>>,
    /// The same seed gives the same cases on the same major version [default: a random one]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    seed: Option<u64>,
    /// Report only bugs that walsoak does not know
    #[arg(long)]
    ignore_known: bool,
    /// Make a directory in here for each finding
    #[arg(long, value_name = "DIR", default_value = "walsoak-findings")]
    #[arg(help_heading = "Output")]
    out: PathBuf,
    /// Write the counts and the findings here
    #[arg(long, value_name = "FILE.json", help_heading = "Output")]
    report: Option<PathBuf>,
}

impl HuntArgs {
    fn request(&self) -> Result<HuntRequest> {
        let installation = Installation::at_or_newest(self.pg_bin.as_deref())?;
        for name in SCRIPT_PROGRAMS {
            let path = installation.program(name);
            ensure!(
                path.is_file(),
                "there is no {}, which confirms findings: install PostgreSQL's client programs",
                path.display()
            );
        }
        let duration = match (self.duration, self.cases) {
            (Some(duration), _) => duration.0,
            (None, Some(_)) => Duration::MAX,
            (None, None) => DEFAULT_DURATION,
        };
        ensure!(!duration.is_zero(), "--duration must be more than 0");
        Ok(HuntRequest {
            installation,
            // A seed of 32 bits is short enough to type, and exact in any reader of JSON.
            seed: self.seed.unwrap_or_else(|| rand::random::<u32>().into()),
            duration,
            max_cases: self.cases.map_or(u64::MAX, |cases| cases.0),
            ignores_known: self.ignore_known,
        })
    }
}

struct HuntOutput {
    out: PathBuf,
    report: Option<OutputFile>,
    line_due: f64,
}

impl HuntOutput {
    /// Fails now, and not at the first finding, if something cannot be written.
    fn open(args: &HuntArgs) -> Result<HuntOutput> {
        make_directories(&args.out)
            .and_then(|()| tempfile::tempfile_in(&args.out))
            .with_context(|| format!("cannot write in --out {}", args.out.display()))?;
        let report = match &args.report {
            Some(path) => Some(OutputFile::claim("--report", path, &[])?),
            None => None,
        };
        Ok(HuntOutput {
            out: args.out.clone(),
            report,
            line_due: LINE_SECONDS,
        })
    }

    fn save(&self, report: &HuntReport) -> Result<()> {
        match &self.report {
            Some(file) => file.write_json(report),
            None => Ok(()),
        }
    }

    /// Makes a new directory, so that the findings of an earlier hunt stay as they are.
    fn make_directory_for(&self, finding: &Finding) -> io::Result<String> {
        let stem = finding.known.map_or("new".into(), |bug| bug.to_string());
        let mut name = stem.clone();
        for number in 2.. {
            match fs::create_dir(self.out.join(&name)) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    name = format!("{stem}-{number}");
                }
                made => {
                    made?;
                    break;
                }
            }
        }
        set_mode(&self.out.join(&name), 0o755)?;
        Ok(name)
    }

    fn write_finding(&self, finding: &Finding, text: &str, script: &str) -> io::Result<String> {
        let name = self.make_directory_for(finding)?;
        for (file, content, mode) in [("README.md", text, 0o644), ("repro.sh", script, 0o755)] {
            let path = self.out.join(&name).join(file);
            fs::write(&path, content)?;
            set_mode(&path, mode)?;
        }
        Ok(name)
    }
}

/// Makes what is missing of a path, open to all: root's scripts are often run by another user.
fn make_directories(path: &Path) -> io::Result<()> {
    let ancestors = path.ancestors().filter(|dir| !dir.as_os_str().is_empty());
    let missing: Vec<&Path> = ancestors.filter(|dir| !dir.exists()).collect();
    fs::create_dir_all(path)?;
    for directory in missing {
        set_mode(directory, 0o755)?;
    }
    Ok(())
}

fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

impl HuntObserver for HuntOutput {
    fn progress(&mut self, report: &HuntReport) {
        if report.seconds < self.line_due {
            return;
        }
        self.line_due = report.seconds + LINE_SECONDS;
        say(&progress_line(report));
        if let Err(error) = self.save(report) {
            say(&format!("warning: {error:#}"));
        }
    }

    fn note(&mut self, text: &str) {
        say(text);
    }

    fn store(&mut self, report: &HuntReport, finding: &Finding, script: &str) -> Result<String> {
        let name = self
            .write_finding(finding, &description(report, finding), script)
            .with_context(|| format!("cannot write a finding in --out {}", self.out.display()))?;
        say(&finding_line(finding, &self.out.join(&name)));
        Ok(name)
    }
}

pub async fn run(args: &HuntArgs, interrupt: &Interrupt) -> Result<Verdict> {
    let request = args.request()?;
    let mut output = HuntOutput::open(args)?;
    interrupt.listen()?;
    let (major, minor) = request.installation.version;
    say(&format!(
        "hunting in PostgreSQL {major}.{minor}, with --seed {}",
        request.seed
    ));
    let (report, result) = hunt::run(&request, &interrupt.state.cancel, &mut output).await;

    // What was found before an error is saved and printed all the same.
    let saved = output.save(&report);
    if result.is_ok() || report.cases_run > 0 {
        let text = summary(&report, &args.out);
        if let Some(printed) = interrupt.with_grace(OUTPUT_GRACE, print(&text)).await {
            printed?;
        }
    }
    result?;
    saved?;
    Ok(report.verdict())
}
