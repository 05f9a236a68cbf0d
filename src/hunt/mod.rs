//! Looks for bugs in PostgreSQL's logical replication. docs/hunt.md describes it for users.
//!
//! `generate` makes a random `Case`, and `planner` turns that into a `Program`. `runner` takes the
//! program through throwaway servers, followed by `readers` or by a `subscription`. A failure is made
//! small by `shrink`, named by `recognise`, and written as a `script`, which is run to confirm it.

mod assembler;
mod case;
mod failure;
mod follower;
mod generate;
mod judge;
mod known;
mod planner;
mod program;
mod readers;
mod recognise;
mod repeats;
mod replica;
mod report;
mod runner;
mod script;
mod servers;
mod shrink;
mod sql;
mod subscription;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use tokio_util::sync::CancellationToken;
use tracing::debug;

pub use report::{Finding, HuntReport};

use crate::cluster::Installation;
use case::Case;
use failure::{Failure, Oracle, Stop};
use judge::Coverage;

use planner::plan;
use recognise::{recognise, recognise_unshrunk};
use repeats::Repeats;
use runner::Runner;

/// Shrinking one case stops after this long.
const SHRINK_TIME: Duration = Duration::from_secs(120);
/// A failure that does not come again in this many runs is not shrunk.
const REPEAT_ATTEMPTS: usize = 3;
const MAX_FINDINGS: usize = 50;
/// This many abandoned cases in a row end the hunt, since something is wrong with the machine.
const MAX_ABANDONED: u32 = 5;

/// What to hunt in, and for how long.
pub struct HuntRequest {
    /// The build of PostgreSQL.
    pub installation: Installation,
    /// The same seed gives the same cases on the same major version.
    pub seed: u64,
    /// No case begins after this time.
    pub duration: Duration,
    /// No more cases than this are run.
    pub max_cases: u64,
    /// Known bugs then count as reported already.
    pub ignores_known: bool,
}

/// Hears of a hunt while it runs.
pub trait HuntObserver {
    /// This is called after each case.
    fn progress(&mut self, report: &HuntReport);

    /// This is called when a case is abandoned, and when shrinking begins.
    fn note(&mut self, text: &str);

    /// Stores a finding with its script, and returns the name of their directory.
    fn store(&mut self, report: &HuntReport, finding: &Finding, script: &str) -> Result<String>;
}

struct Hunt<'a> {
    request: &'a HuntRequest,
    cancel: &'a CancellationToken,
    observer: &'a mut dyn HuntObserver,
    runner: Runner,
    started: Instant,
    report: &'a mut HuntReport,
    repeats: Repeats,
    abandoned_in_a_row: u32,
}

/// Hunts until the time is up or `cancel` is cancelled. The report holds even if there is an error.
pub async fn run(
    request: &HuntRequest,
    cancel: &CancellationToken,
    observer: &mut dyn HuntObserver,
) -> (HuntReport, Result<()>) {
    let (major, minor) = request.installation.version;
    let mut report = HuntReport {
        format: report::HUNT_FORMAT,
        postgresql: format!("{major}.{minor}"),
        seed: request.seed,
        ..HuntReport::default()
    };
    let mut hunt = Hunt {
        request,
        cancel,
        observer,
        runner: Runner::new(request.installation.clone()),
        started: Instant::now(),
        report: &mut report,
        repeats: Repeats::new(request.ignores_known),
        abandoned_in_a_row: 0,
    };
    let result = hunt.run().await;
    drop(hunt);
    report.interrupted = cancel.is_cancelled();
    (report, result)
}

impl Hunt<'_> {
    async fn run(&mut self) -> Result<()> {
        let (major, _) = self.request.installation.version;
        for number in 1..=self.request.max_cases {
            let case = generate::generate(self.request.seed, number, major);
            if let Some((case, failure)) = self.try_case(case, number).await? {
                self.investigate(case, failure, number).await?;
            }
            self.report.seconds = self.started.elapsed().as_secs_f64();
            self.observer.progress(self.report);
            if self.cancel.is_cancelled()
                || self.started.elapsed() >= self.request.duration
                || self.report.findings.len() >= MAX_FINDINGS
            {
                break;
            }
        }
        Ok(())
    }

    /// Returns a failure that is not a repeat, with the case that it came from.
    async fn try_case(&mut self, case: Case, number: u64) -> Result<Option<(Case, Failure)>> {
        // A subscriber cannot work round a known bug. So a reader goes first, and the subscriber gets
        // only a case in which the reader meets none.
        let mut variants = vec![case];
        if variants[0].has_subscriber() {
            variants.insert(0, variants[0].with_reader_for_subscription());
        }
        let mut result = None;
        for case in variants {
            let (_, program) = plan(&case);
            let running = self.runner.run(&program, &mut self.report.coverage);
            let Some(outcome) = self.cancel.run_until_cancelled(running).await else {
                return Ok(None);
            };
            debug!(
                number,
                steps = program.actions.len(),
                ?outcome,
                "ran a case"
            );
            let mut failures = match outcome? {
                Ok(passed) => passed.sightings,
                Err(Stop::Failed(failure)) => vec![failure],
                Err(Stop::Abandoned(error)) => {
                    self.abandon(number, error)?;
                    return Ok(None);
                }
            };
            self.report.cases_with_subscriber += u64::from(case.has_subscriber());
            if failures.is_empty() {
                continue;
            }
            failures.retain(|failure| !self.repeats.explains(&case, failure));
            match failures.pop() {
                Some(failure) => result = Some((case, failure)),
                None => self.report.repeats += 1,
            }
            break;
        }
        self.report.cases_run += 1;
        self.abandoned_in_a_row = 0;
        Ok(result)
    }

    fn abandon(&mut self, number: u64, error: anyhow::Error) -> Result<()> {
        self.report.cases_abandoned += 1;
        self.abandoned_in_a_row += 1;
        if self.abandoned_in_a_row >= MAX_ABANDONED {
            return Err(error.context(format!("{MAX_ABANDONED} cases in a row could not be run")));
        }
        let note = format!("warning: case {number} could not be run: {error:#}");
        self.observer.note(&note);
        Ok(())
    }

    /// Shrinks, names, confirms and stores a failure.
    async fn investigate(
        &mut self,
        mut case: Case,
        mut failure: Failure,
        number: u64,
    ) -> Result<()> {
        let found_after_seconds = self.started.elapsed().as_secs_f64();
        let note = format!(
            "case {number} fails, and is being shrunk: {}",
            failure.detail
        );
        self.observer.note(&note);
        let mut is_minimal = false;
        if self.comes_again(&case, &mut failure).await {
            (case, is_minimal) = self.shrink(case, &mut failure).await;
        } else if failure.oracle == Oracle::Stall {
            // A machine that was busy for a while explains that as well.
            self.report.cases_run -= 1;
            return self.abandon(number, anyhow!("it stalled once, and not again"));
        }

        let version = self.request.installation.version;
        let known = match failure.bug {
            Some(bug) => Some(bug),
            None if is_minimal => recognise(&case, &failure, version),
            None => recognise_unshrunk(&case, &failure, version),
        };
        let shrunk = is_minimal.then_some(&case);
        if let Some(bug) = known
            && self.repeats.is_settled(bug)
        {
            self.observer
                .note(&format!("case {number} shows the known bug {bug}"));
            self.repeats.remember(&failure, shrunk, known, true);
            self.report.repeats += 1;
            return Ok(());
        }

        let (_, program) = plan(&case);
        let mut finding = Finding {
            known,
            confirmed: false,
            oracle: failure.oracle,
            detail: failure.detail.clone(),
            consumers: program.consumers.to_string(),
            setup: program.publisher_setup.clone(),
            steps: program.actions.len(),
            step_list: program.actions.iter().map(ToString::to_string).collect(),
            is_minimal,
            reproducer: String::new(),
            script_status: None,
            script_output: String::new(),
            case_number: number,
            found_after_seconds,
        };
        let script = script::write(&finding.title(), &program, failure.oracle);
        let result = script::run(&script, &self.request.installation, self.cancel).await?;
        finding.confirmed = result.shows_bug();
        finding.script_status = result.status;
        finding.script_output = result.output;
        if !finding.confirmed && self.repeats.has_like(&failure, known) {
            self.report.repeats += 1;
            return Ok(());
        }
        self.repeats
            .remember(&failure, shrunk, known, finding.confirmed);
        if known.is_some() {
            // A known bug is listed once, so this takes the place of an unconfirmed finding.
            self.report
                .findings
                .retain(|earlier| earlier.known != known);
        }
        finding.reproducer = self.observer.store(self.report, &finding, &script)?;
        self.report.findings.push(finding);
        Ok(())
    }

    async fn comes_again(&mut self, case: &Case, failure: &mut Failure) -> bool {
        for _ in 0..REPEAT_ATTEMPTS {
            if self.fails_again(case, failure).await == Some(true) {
                return true;
            }
        }
        false
    }

    /// Returns the smallest case that was found, and whether shrinking got to its end.
    async fn shrink(&mut self, case: Case, failure: &mut Failure) -> (Case, bool) {
        let deadline = Instant::now() + SHRINK_TIME;
        let mut is_finished = true;
        let still_fails = async |candidate: &Case| {
            let mut answer = None;
            if Instant::now() < deadline {
                answer = self.fails_again(candidate, failure).await;
            }
            is_finished = answer.is_some();
            answer
        };
        let case = shrink::shrink(case, still_fails).await;
        (case, is_finished)
    }

    /// Says whether `case` fails like `failure`, which then gets its details. It returns `None` if
    /// the hunt is interrupted, or if no server starts.
    async fn fails_again(&mut self, case: &Case, failure: &mut Failure) -> Option<bool> {
        let failures = self.failures_of(case).await?;
        let Some(alike) = failures.into_iter().find(|other| other.is_like(failure)) else {
            return Some(false);
        };
        // A subscriber's failure must not shrink into a known bug, which would look the same.
        if case.has_subscriber()
            && !self
                .failures_of(&case.with_reader_for_subscription())
                .await?
                .is_empty()
        {
            return Some(false);
        }
        *failure = alike;
        Some(true)
    }

    async fn failures_of(&mut self, case: &Case) -> Option<Vec<Failure>> {
        let (_, program) = plan(case);
        let mut uncounted = Coverage::default();
        let running = self.runner.run(&program, &mut uncounted);
        match self.cancel.run_until_cancelled(running).await? {
            Ok(Ok(passed)) => Some(passed.sightings),
            Ok(Err(Stop::Failed(failure))) => Some(vec![failure]),
            Ok(Err(Stop::Abandoned(_))) => Some(Vec::new()),
            // The next case reports why no server starts.
            Err(_) => None,
        }
    }
}
