//! `walsoak report`.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;

use super::files::OutputFile;
use super::terminal;
use crate::experiment::{ExperimentResults, compare_files};
use crate::model::Verdict;
use crate::render::comparison::{MAX_RUNS, RunComparison};
use crate::render::experiment::{
    ExperimentView, experiment_markdown, experiment_page, experiment_text,
};
use crate::render::{html, summary};
use crate::runfile::RunFile;
use crate::runfile::stored::{self, StoredFile};

/// Show a saved run or experiment again, or compare several
#[derive(Args)]
#[command(after_help = "\
Examples:
  walsoak report soak.json --html soak.html
  walsoak report before.json after.json")]
pub struct ReportArgs {
    /// A file that --report wrote. Any others are compared with the first
    #[arg(value_name = "RUN", required = true)]
    runs: Vec<PathBuf>,
    /// Also write a page of charts here
    #[arg(long, value_name = "FILE.html")]
    html: Option<PathBuf>,
    /// Print an experiment's results as Markdown
    #[arg(long)]
    markdown: bool,
}

/// This passes once it has rendered, whatever the verdicts in the files.
pub async fn run(args: &ReportArgs) -> Result<Verdict> {
    ensure!(
        args.runs.len() <= MAX_RUNS,
        "at most {MAX_RUNS} runs can be compared at once"
    );
    let mut page_file = None;
    if let Some(path) = &args.html {
        page_file = Some(OutputFile::claim("--html", path, &args.runs)?);
    }
    let mut runs = Vec::new();
    let mut experiments = Vec::new();
    for path in &args.runs {
        let name = path.display().to_string();
        match read(path).with_context(|| format!("cannot read {name}"))? {
            StoredFile::Run(run) => runs.push((name, *run)),
            StoredFile::Experiment(results) => experiments.push((name, *results)),
        }
    }
    let (text, page) = match (runs.first(), experiments.first()) {
        (Some((run, _)), Some((experiment, _))) => {
            bail!(
                "{experiment} holds an experiment's results, and {run} a run: give files of one kind"
            )
        }
        (Some(_), None) if args.markdown => bail!("--markdown is only for an experiment's results"),
        (Some(_), None) => render_runs(&runs),
        (None, _) => render_experiments(&experiments, args.markdown)?,
    };
    if let Some(file) = page_file {
        file.write(page.as_bytes())?;
    }
    terminal::print(&text).await?;
    Ok(Verdict::Pass)
}

/// Returns the text and the page.
fn render_runs(runs: &[(String, RunFile)]) -> (String, String) {
    if let [(_, run)] = runs {
        return (summary::render(run), html::run_page(run));
    }
    let comparison = RunComparison(runs);
    (comparison.text(), html::comparison_page(&comparison))
}

fn render_experiments(
    files: &[(String, ExperimentResults)],
    as_markdown: bool,
) -> Result<(String, String)> {
    let merged;
    let view = if let [(_, results)] = files {
        ExperimentView::of(results)
    } else {
        merged = compare_files(files)?;
        ExperimentView::of_files(&merged, files)
    };
    let text = if as_markdown {
        experiment_markdown(&view)
    } else {
        experiment_text(&view)
    };
    Ok((text, experiment_page(&view)))
}

fn read(path: &Path) -> Result<StoredFile> {
    stored::read(File::open(path)?)
}
