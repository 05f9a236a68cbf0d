//! `walsoak experiment` prints its progress and writes its results here.

mod args;
mod builds;
mod custom;

use std::time::{Duration, Instant};

use anyhow::{Result, bail};

pub use args::ExperimentArgs;

use super::files::{OutputFile, is_same_file};
use super::signals::Interrupt;
use super::terminal::{print, say};
use crate::experiment::{self, ExperimentObserver, ExperimentResults, NextRepetition, Round};
use crate::model::Verdict;
use crate::model::units::seconds;
use crate::render::experiment::{
    ExperimentView, experiment_markdown, experiment_page, experiment_text,
};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

/// This prints progress lines and keeps the files up to date while the experiment runs.
struct ExperimentOutput {
    report: Option<OutputFile>,
    html: Option<OutputFile>,
    last_progress_at: Option<Instant>,
}

impl ExperimentOutput {
    /// Fails now, and not after hours of measuring, if a file cannot be written.
    fn open(args: &ExperimentArgs) -> Result<ExperimentOutput> {
        for output in args.report.iter().chain(&args.html) {
            if args
                .custom
                .files()
                .iter()
                .any(|input| is_same_file(input, output))
            {
                bail!(
                    "{} is the workload's own file: write the results elsewhere",
                    output.display()
                );
            }
        }
        let report = match &args.report {
            Some(path) => Some(OutputFile::claim("--report", path, &[])?),
            None => None,
        };
        let html = match &args.html {
            Some(path) => Some(OutputFile::claim("--html", path, args.report.as_slice())?),
            None => None,
        };
        Ok(ExperimentOutput {
            report,
            html,
            last_progress_at: None,
        })
    }

    /// Tries to write both files, even if the first fails.
    fn save(&self, results: &ExperimentResults) -> Result<()> {
        let report_saved = self.save_report(results);
        let page_saved = self.save_page(results);
        report_saved?;
        page_saved
    }

    fn save_report(&self, results: &ExperimentResults) -> Result<()> {
        let Some(file) = &self.report else {
            return Ok(());
        };
        file.write_json(results)
    }

    fn save_page(&self, results: &ExperimentResults) -> Result<()> {
        let Some(file) = &self.html else {
            return Ok(());
        };
        file.write(experiment_page(&ExperimentView::of(results)).as_bytes())
    }
}

impl ExperimentObserver for ExperimentOutput {
    fn before_repetition(&mut self, next: &NextRepetition) {
        // A profiler prints lines of its own, which must follow the name of their case.
        if let Some(last) = self.last_progress_at
            && last.elapsed() < PROGRESS_INTERVAL
            && next.round != Round::Profile
        {
            return;
        }
        self.last_progress_at = Some(Instant::now());
        say(&progress_line(next));
    }

    fn after_round(&mut self, results: &ExperimentResults) {
        if let Err(error) = self.save(results) {
            say(&format!("warning: {error:#}"));
        }
    }
}

fn progress_line(next: &NextRepetition) -> String {
    let round = match next.round {
        Round::WarmUp => "warm-up".to_owned(),
        Round::Profile => "profiling".to_owned(),
        Round::Counted(number) => format!("round {number}"),
    };
    let mut line = format!("{round}: {} on {}", next.case, next.build);
    if let Some(time_left) = next.time_left {
        let whole_seconds = time_left.as_secs_f64().ceil();
        line += &format!(", up to {} left", seconds(whole_seconds));
    }
    line
}

pub async fn run(args: &ExperimentArgs, interrupt: &Interrupt) -> Result<Verdict> {
    let mut output = ExperimentOutput::open(args)?;
    let request = args.request(interrupt.state.load_command.clone())?;
    interrupt.listen()?;
    let results = experiment::run(&request, &interrupt.state.cancel, &mut output).await?;

    // The results are printed even if they cannot be saved.
    let saved = output.save(&results);
    let has_only_an_error = results.ended_by_error && results.cases.is_empty();
    if !has_only_an_error {
        let view = ExperimentView::of(&results);
        let text = if args.markdown {
            experiment_markdown(&view)
        } else {
            experiment_text(&view)
        };
        print(&text).await?;
    }
    if results.ended_by_error {
        bail!(results.reasons.join("\n"));
    }
    saved?;
    Ok(results.verdict)
}
