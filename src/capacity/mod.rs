//! Finds the highest rate at which a lag limit holds and the backlog does not grow. Each step is a
//! run of its own, read to its end, so none inherits a backlog.

mod catch_up;
pub mod command;
mod commits;
mod runs;
mod search;
mod step;

use std::time::Duration;

use anyhow::Result;
use catch_up::{CatchUp, Readiness};
use commits::{CommitHistory, Counted, StepCommits};
use runs::{Runs, load_seconds};
use search::NextStep;
pub use search::RateRange;

use crate::load::CommandOutput;
use crate::measure::Snapshot;
use crate::model::units::{Span, figure, seconds};
use crate::model::{
    Bottleneck, Excess, Note, Reason, SearchProblem, SlotProblem, SubscriptionProblem,
};
use crate::plan::{PerSecond, PipelineInput, Plan, Rate};
use crate::preflight::Target;
use crate::run::{CommandState, Observer};

/// The step that confirms the answer is this many times as long as the others.
const CONFIRMATION: u32 = 3;
/// A command that was told the step's length gets this much longer, to start up and to end.
const COMMAND_GRACE: Span = Span::from_secs(15);
/// The application's own commits are counted for this long, or for one step if that is shorter.
const BACKGROUND_LENGTH: Span = Span::from_secs(5);
const CATCH_UP_LENGTH: Span = Span::from_secs(1);

/// Why a search ended without an answer.
enum Stopped {
    Reasons(Vec<Reason>),
    CouldNotRun(anyhow::Error),
}

impl From<anyhow::Error> for Stopped {
    fn from(error: anyhow::Error) -> Stopped {
        Stopped::CouldNotRun(error)
    }
}

impl From<Reason> for Stopped {
    fn from(reason: Reason) -> Stopped {
        Stopped::Reasons(vec![reason])
    }
}

/// Varies the rate of the plan's first load, or of its command. The plan's duration is that of a
/// step. The result is the last step, with the search and its verdict.
pub async fn search(
    plan: &Plan,
    range: RateRange,
    baseline: Option<f64>,
    target: &Target,
    state: &CommandState,
    observer: &mut dyn Observer,
) -> Result<Snapshot> {
    let state = CommandState {
        command_output: Some(CommandOutput::default()),
        ..state.clone()
    };
    let mut search = Search {
        plan,
        range,
        state: &state,
        runs: Runs::new(target, &state, observer, greetings(plan, range)),
        commits: None,
    };
    search.runs.report.baseline = baseline;
    let outcome = search.find_rate().await;

    let mut report = search.runs.report;
    report.gave_out = search::lowest_failure(&report.steps).and_then(|step| step.gave_out);
    let mut reasons = match outcome {
        Ok(rate) => {
            report.set_answer(rate);
            Vec::new()
        }
        Err(Stopped::Reasons(reasons)) => reasons,
        Err(Stopped::CouldNotRun(error)) if report.steps.is_empty() => return Err(error),
        Err(Stopped::CouldNotRun(_)) if state.cancel.is_cancelled() => {
            vec![Reason::SearchInterrupted]
        }
        Err(Stopped::CouldNotRun(error)) => vec![Reason::StepCouldNotRun {
            error: format!("{error:#}"),
        }],
    };
    let last = search.runs.last.expect("a search begins with a run");
    for reason in &last.reasons {
        if doubts_the_slot_got_the_load(reason) && !reasons.contains(reason) {
            reasons.push(reason.clone());
        }
    }
    if report.at_least && may_keep_up_with_nothing(&last) {
        reasons.push(Reason::Search(SearchProblem::MayBeUnpublished));
    }
    Ok(Snapshot {
        reasons,
        capacity: Some(report),
        ..last
    })
}

struct Search<'a> {
    plan: &'a Plan,
    range: RateRange,
    state: &'a CommandState,
    runs: Runs<'a>,
    /// This is kept only for a command.
    commits: Option<CommitHistory>,
}

impl Search<'_> {
    async fn find_rate(&mut self) -> Result<f64, Stopped> {
        if self.range.is_for_command {
            self.count_background().await?;
        }
        loop {
            let problem = Reason::Search(SearchProblem::RateNotFollowed);
            match search::next_step(&self.runs.report.steps, self.range) {
                NextStep::Try(rate) => self.take_step(rate, false).await?,
                NextStep::Confirm(rate) => self.take_step(rate, true).await?,
                NextStep::Found(rate) => return Ok(rate),
                NextStep::NoRateHolds => return Err(Reason::NoRateHolds.into()),
                NextStep::RateNotFollowed => return Err(problem.into()),
            }
        }
    }

    async fn count_background(&mut self) -> Result<(), Stopped> {
        let length = BACKGROUND_LENGTH.min(step_length(self.plan));
        let commits = CommitHistory::new(self.run_without_load(length).await?);
        self.runs.report.background_commits_per_second = Some(commits.background_per_second());
        self.commits = Some(commits);
        Ok(())
    }

    async fn let_subject_catch_up(&mut self) -> Result<(), Stopped> {
        let limits = &self.plan.limits;
        let limit = limits.max_behind.or(limits.max_p99_lag).unwrap_or_default();
        let mut catch_up = CatchUp::default();
        while let Some(subject) = self.runs.last.as_ref().and_then(Snapshot::subject) {
            match catch_up.assess(&subject.status, limit.seconds()) {
                Readiness::Ready => break,
                Readiness::Wait => _ = self.run_without_load(CATCH_UP_LENGTH).await?,
                Readiness::StaysBehind => {
                    let consumer = subject.id.clone();
                    let problem = SearchProblem::StaysBehind { consumer, limit };
                    return Err(Reason::Search(problem).into());
                }
            }
        }
        Ok(())
    }

    async fn run_without_load(&mut self, length: Span) -> Result<Counted, Stopped> {
        let mut plan = run_plan(self.plan, length);
        plan.load_command.clear();
        plan.warmup = Span::default();
        let (run, counted) = self.runs.run(plan).await?;
        if self.state.cancel.is_cancelled() {
            return Err(Reason::SearchInterrupted.into());
        }
        let mut reasons = run.reasons;
        if reasons.iter().all(is_harmless_without_load) {
            return Ok(counted);
        }
        reasons.push(Reason::Search(SearchProblem::TroubleWithoutLoad));
        Err(Stopped::Reasons(reasons))
    }

    async fn take_step(&mut self, rate: f64, confirms: bool) -> Result<(), Stopped> {
        if self.range.is_for_command {
            self.let_subject_catch_up().await?;
        }
        let (run, counted) = self.runs.run(step_plan(self.plan, rate, confirms)).await?;
        if !run.reasons.iter().all(lets_the_search_go_on) {
            let is_the_commands = |reason: &Reason| matches!(reason, Reason::CommandFailed { .. });
            if run.reasons.iter().any(is_the_commands) {
                self.show_command_output();
            }
            return Err(Stopped::Reasons(run.reasons));
        }
        if self.state.cancel.is_cancelled() {
            return Err(Reason::SearchInterrupted.into());
        }
        if let Some(problem) = self.command_problem(&run, rate, counted) {
            self.show_command_output();
            return Err(Reason::Search(problem).into());
        }
        let cores = std::thread::available_parallelism().map_or(1, usize::from) as f64;
        let mut step = step::judge(&run, &self.plan.limits, rate, cores);
        step.confirms = confirms;
        let fell_silent = run.first_reader().is_some() && step.p99_lag_seconds.is_none();
        let steps = &mut self.runs.report.steps;
        steps.push(step);
        if let Some(commits) = &mut self.commits {
            let grace = run.plan().command_grace;
            let command_seconds = load_seconds(&run);
            commits.push(StepCommits {
                counted,
                command_seconds,
                fell_silent,
                timed_itself: command_seconds < step_length(run.plan()).seconds() + grace.seconds(),
            });
            commits.judge(steps);
        }
        let step = &steps[steps.len() - 1];
        let outcome = step.why.as_deref().unwrap_or("holds");
        let mut text = format!("{} a second: {outcome}", figure(rate));
        if let Some(commits) = step.commits_per_second
            && step.gave_out != Some(Bottleneck::Command)
        {
            text += &format!(" ({} commits a second)", figure(commits));
        }
        self.runs.say(text);
        Ok(())
    }

    /// Returns what makes a command useless for a search, although it did not fail.
    fn command_problem(
        &self,
        run: &Snapshot,
        rate: f64,
        counted: Counted,
    ) -> Option<SearchProblem> {
        let commits = self.commits.as_ref()?;
        let length = step_length(run.plan());
        // pgbench ends as soon as its next transaction would be due after the end.
        let longest_pause = 10.0 / rate;
        if load_seconds(run) + longest_pause < 0.9 * length.seconds() {
            return Some(SearchProblem::CommandEndedEarly {
                after_seconds: load_seconds(run),
                length,
            });
        }
        if self.runs.report.steps.is_empty() && !commits.stands_out(counted) {
            return Some(SearchProblem::NoCommitsSeen { rate });
        }
        None
    }

    /// The output is only said and never stored, since it may repeat a password.
    fn show_command_output(&mut self) {
        let Some(output) = &self.state.command_output else {
            return;
        };
        for line in output.last_lines() {
            self.runs.say(format!("the command said: {line}"));
        }
    }
}

fn greetings(plan: &Plan, range: RateRange) -> Vec<Note> {
    let length = step_length(plan);
    let steps = search::most_steps(range);
    // A step at twice the capacity takes as long again to drain, and the next ones less.
    let draining = 2;
    let total = length.0 * (steps + CONFIRMATION + draining);
    let mut estimate = format!(
        "the search may take about {}: up to {steps} steps of {length}, one of {} to confirm the \
         answer, and the draining of backlogs. Repeated steps and a consumer that seldom confirms \
         add to that",
        seconds(total.as_secs_f64()),
        Span(length.0 * CONFIRMATION)
    );
    if let Some(pipeline) = &plan.pipeline
        && pipeline.input != PipelineInput::Stdin
    {
        estimate += ", and so does the command of --consumer, which starts afresh for each step";
    }
    let mut notes = vec![Note::Info(estimate)];
    if !plan.has_reader() {
        notes.push(Note::Warning(
            "without --publication, walsoak counts every transaction that writes, and cannot see \
             whether the command's are published"
                .into(),
        ));
    }
    notes
}

/// A missed rate only fails the step, and a doubt about the load stays with the answer. Anything
/// else that is wrong ends the search.
fn lets_the_search_go_on(reason: &Reason) -> bool {
    matches!(reason, Reason::MissedRate { .. }) || doubts_the_slot_got_the_load(reason)
}

/// An old backlog is not held against the search, and an idle consumer has nothing to confirm.
fn is_harmless_without_load(reason: &Reason) -> bool {
    match reason {
        Reason::RetainedWal(retention) => matches!(retention.excess, Excess::Total { .. }),
        Reason::Slot {
            problem: SlotProblem::NeverRead,
            ..
        } => true,
        // It is waited for before the next step.
        Reason::Subscription {
            problem: SubscriptionProblem::StillBehind { .. } | SubscriptionProblem::Invisible { .. },
            ..
        } => true,
        _ => lets_the_search_go_on(reason),
    }
}

fn doubts_the_slot_got_the_load(reason: &Reason) -> bool {
    matches!(
        reason,
        Reason::Slot {
            problem: SlotProblem::MayLackTheLoad { .. },
            ..
        }
    )
}

/// A slot that sends only published tables keeps up with any load on others, and only a reader can
/// tell the two apart.
fn may_keep_up_with_nothing(run: &Snapshot) -> bool {
    let slot = run
        .subject()
        .and_then(|subject| subject.status.slot.as_ref());
    run.first_reader().is_none() && slot.is_some_and(|slot| slot.needs_publications())
}

fn step_length(plan: &Plan) -> Span {
    plan.stop.duration.unwrap_or_default()
}

/// A run of the search gets no limit on lag, because exceeding that fails only the step.
fn run_plan(plan: &Plan, length: Span) -> Plan {
    let mut run = plan.clone();
    run.is_part_of_search = true;
    run.limits.max_p99_lag = None;
    run.limits.max_behind = None;
    run.stop.duration = Some(length);
    run
}

fn step_plan(plan: &Plan, rate: f64, confirms: bool) -> Plan {
    let mut length: Duration = step_length(plan).0;
    if confirms {
        length *= CONFIRMATION;
    }
    let mut step = run_plan(plan, Span(length));
    if let Some(load) = step.loads.first_mut() {
        load.rate = Rate::Constant(PerSecond(rate));
    }
    step.load_command = command::fill_in(&plan.load_command, rate as u64, length.as_secs());
    if command::mentions(&plan.load_command, command::SECONDS) {
        step.command_grace = COMMAND_GRACE;
    }
    step
}
