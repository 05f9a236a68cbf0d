//! One run, from the first connection to the last cleanup. It never prints or exits, and can be
//! repeated within a process.
//!
//! A run goes through the [`Phase`]s in order. The calling task prepares it, supervises it and
//! cleans up. The monitor, each reader and the subscription have a thread each, and the writers of
//! a load share a few.

mod actors;
mod clean;
mod lasting;
mod log;
mod other_hosts;
mod supervisor;
#[cfg(test)]
mod tests;

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use futures::FutureExt;
use tokio_util::sync::CancellationToken;

use actors::Actors;
pub use clean::clean_server;
pub use lasting::keep_watching;
use supervisor::Supervisor;

use crate::Timestamp;
use crate::actor::Journal;
use crate::consumer::MessageSink;
use crate::load::{CommandGroup, CommandOutput, LoadCommand};
use crate::measure::{Aggregator, Snapshot};
use crate::model::{Note, Phase, Reason, RehearsalReport};
use crate::monitor::InitialRetainedWal;
use crate::plan::Plan;
use crate::preflight::{self, Check, CheckStatus, Inspection, Target};
use crate::server::{RunObjects, Strays};

/// The journal and the tallies are collected this often.
pub const TICK: Duration = Duration::from_millis(100);

/// Hears how a run is going, on the task that called [`run`]. It must never block: whatever can,
/// such as writing to a terminal or a file, belongs on another thread.
pub trait Observer {
    fn note(&mut self, note: &Note);
    /// This is called ten times a second, from the start of the load until the cleanup.
    fn snapshot(&mut self, snapshot: Snapshot);
}

/// What all the runs of one command share with it.
#[derive(Clone, Default)]
pub struct CommandState {
    /// Cancelling this ends the run in good order, and soon.
    pub cancel: CancellationToken,
    /// These two are for a caller that must end the process at once.
    pub objects: RunObjects,
    pub load_command: CommandGroup,
    pub initial_retained_wal: InitialRetainedWal,
    pub strays: Strays,
    /// If this is set, the load command prints into it and not to our own outputs.
    pub command_output: Option<CommandOutput>,
}

/// Runs a plan, and returns its last snapshot. `sink` takes the first reader's messages.
///
/// An error means that the load never began. After that, trouble is part of the verdict.
pub async fn run(
    plan: Plan,
    target: &Target,
    state: &CommandState,
    observer: &mut dyn Observer,
    sink: Option<MessageSink>,
) -> Result<Snapshot> {
    let inspect = preflight::inspect(plan, target, state.objects.clone());
    let inspection = unless_interrupted(state, inspect).await?;
    let journal = Journal::default();
    enforce(&inspection.checks, &journal)?;
    let mut actors = Actors::new(inspection, journal, sink)?;

    // The user has already heard these, but they belong in the run file too.
    let mut warnings = target.publisher.settings.warnings().to_vec();
    let prepared = catching_panics(prepare(&mut actors, &mut warnings, state, observer)).await;
    let command = match prepared.and_then(|()| spawn_command(&actors.info.plan, state)) {
        Ok(command) => command,
        Err(error) => {
            actors.stop().await;
            clean::clean_up(&actors, false, state, observer).await;
            return Err(error);
        }
    };

    let start = Instant::now();
    let mut aggregator = start_load(&actors, &warnings, start);
    let supervisor = Supervisor::new(&actors, &mut aggregator, observer, &state.cancel, start);
    let supervised = AssertUnwindSafe(supervisor.run(command))
        .catch_unwind()
        .await;
    actors.stop().await;
    let last_readings = actors.take_readings();

    // Nothing that could go wrong with the figures comes before the cleanup.
    let keep_tables = actors.info.plan.keep_objects;
    let cleanup = clean::clean_up(&actors, keep_tables, state, observer).await;
    for note in &last_readings.entries.notes {
        observer.note(note);
    }
    aggregator.merge_tallies(last_readings);
    if supervised.is_err() {
        aggregator.add_problem(Reason::Panicked);
    }
    for warning in &cleanup.warnings {
        aggregator.add_warning(warning);
    }
    if let Some(failure) = cleanup.failure {
        aggregator.add_problem(failure);
    }
    let snapshot = aggregator.finish();
    tracing::info!(verdict = %snapshot.verdict(), "the run has ended");
    Ok(snapshot)
}

/// Runs a rehearsal whose database and subscription are there, and adds its findings to `report`.
///
/// An error means that the copy never began. The caller cleans up either way.
pub async fn rehearse(
    inspection: Inspection,
    report: RehearsalReport,
    mut warnings: Vec<String>,
    state: &CommandState,
    observer: &mut dyn Observer,
) -> Result<Snapshot> {
    let mut actors = Actors::new(inspection, Journal::default(), None)?;
    let (Some(plan), Some(subscription)) =
        (actors.info.plan.rehearsal.clone(), actors.rehearsed.clone())
    else {
        bail!("the plan has no rehearsal");
    };
    if let Err(error) = catching_panics(prepare(&mut actors, &mut warnings, state, observer)).await
    {
        actors.stop().await;
        return Err(error);
    }

    let start = Instant::now();
    let mut aggregator = start_load(&actors, &warnings, start);
    *aggregator.rehearsal_mut() = report;
    let supervisor = Supervisor::new(&actors, &mut aggregator, observer, &state.cancel, start);
    let supervised = AssertUnwindSafe(supervisor.rehearse(&plan, subscription, state))
        .catch_unwind()
        .await;
    actors.stop().await;

    let last_readings = actors.take_readings();
    for note in &last_readings.entries.notes {
        observer.note(note);
    }
    aggregator.merge_tallies(last_readings);
    if supervised.is_err() {
        aggregator.add_problem(Reason::Panicked);
    }
    Ok(aggregator.finish())
}

pub async fn catching_panics<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    match AssertUnwindSafe(work).catch_unwind().await {
        Ok(result) => result,
        Err(_) => bail!(Reason::Panicked),
    }
}

pub async fn unless_interrupted<T>(
    state: &CommandState,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    match state.cancel.run_until_cancelled(work).await {
        Some(result) => result,
        None => bail!("interrupted before measuring began"),
    }
}

/// Refuses the run if a check has failed, and otherwise passes the warnings on.
fn enforce(checks: &[Check], journal: &Journal) -> Result<()> {
    let mut failures = Vec::new();
    for check in checks {
        match check.status {
            CheckStatus::Ok => {}
            CheckStatus::Warning => journal.warn(&check.text),
            CheckStatus::Failure => failures.push(check.text.as_str()),
        }
    }
    if !failures.is_empty() {
        bail!(failures.join("\n"));
    }
    Ok(())
}

/// Gets every actor ready.
async fn prepare(
    actors: &mut Actors,
    warnings: &mut Vec<String>,
    state: &CommandState,
    observer: &mut dyn Observer,
) -> Result<()> {
    tracing::info!(phase = %Phase::Prepare, run = %actors.info.id, "a phase begins");
    let journal = actors.context.journal.clone();
    let prepare = actors.prepare(state.initial_retained_wal.clone());
    unless_interrupted(
        state,
        reading_journal(prepare, &journal, warnings, observer),
    )
    .await
}

/// Starts the user's load command, if there is one.
fn spawn_command(plan: &Plan, state: &CommandState) -> Result<Option<LoadCommand>> {
    let Some((program, arguments)) = plan.load_command.split_first() else {
        return Ok(None);
    };
    Ok(Some(LoadCommand::spawn(
        program,
        arguments,
        state.load_command.clone(),
        state.command_output.as_ref(),
    )?))
}

fn start_load(actors: &Actors, warnings: &[String], start: Instant) -> Aggregator {
    let ids = actors
        .consumers
        .iter()
        .map(|consumer| consumer.id())
        .collect();
    let snapshot = Snapshot::new(actors.info.clone(), ids, Timestamp::now());
    let mut aggregator = Aggregator::new(snapshot, start);
    for warning in warnings {
        aggregator.add_warning(warning);
    }
    actors.start_load(start);
    aggregator
}

/// Awaits `work`, and meanwhile passes on what the threads have to say. A problem ends it.
async fn reading_journal(
    work: impl Future<Output = Result<()>>,
    journal: &Journal,
    warnings: &mut Vec<String>,
    observer: &mut dyn Observer,
) -> Result<()> {
    let mut work = pin!(work);
    loop {
        let result = tokio::time::timeout(TICK, &mut work).await;
        for note in journal.take_notes() {
            observer.note(&note);
            if let Note::Warning(text) = note {
                warnings.push(text);
            }
        }
        // A problem comes first, because it is why the threads that it stopped never got ready.
        if let Some(problem) = journal.first_problem() {
            bail!(problem);
        }
        if let Ok(result) = result {
            return result;
        }
    }
}
