//! Compares a subscriber's tables with the publisher's, while both may be written.
//!
//! A table is cut into `pieces`. Both servers sum the hashes of a piece's rows in `buckets`. The
//! rows of the buckets that differ become `suspects`, and are read again once the subscriber has
//! passed the publisher's `position`. docs/diff.md has what that proves.

mod buckets;
mod choice;
mod column;
mod commits;
mod comparer;
mod examples;
mod hashing;
mod omissions;
mod pairing;
mod pieces;
mod position;
mod reads;
mod results;
mod sequences;
mod sessions;
mod side;
mod sizes;
mod survey;
mod suspects;
mod table;
mod write_check;

use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use tokio_util::sync::CancellationToken;

pub use hashing::Hashing;
pub use side::Both;
pub use table::{Source, TablePair};

use comparer::{Comparer, TableTask};
use hashing::HashSettings;
use position::Position;
use sessions::Sessions;
use survey::Survey;
use write_check::WriteCheck;

use crate::Error;
use crate::model::{DiffProgress, DiffReport, TableDiff, Verdict};
use crate::server::Server;

/// A parallel query takes as many processes unless it is told otherwise.
const DEFAULT_JOBS: usize = 3;
const DEFAULT_MAX_WAIT: Duration = Duration::from_secs(30);
const MOST_WARNINGS: usize = 20;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

/// Says what brings the subscriber its rows.
#[derive(Debug, Clone)]
pub enum Replica {
    Subscription(String),
    /// Anything may have brought it these publications. Writes must have stopped.
    OfPublications(Vec<String>),
}

#[derive(Debug, Clone)]
pub struct DiffRequest {
    pub replica: Replica,
    /// These are names as the user typed them. Without any, all published tables are compared.
    pub tables: Vec<String>,
    /// This many sessions are open on each server.
    pub jobs: usize,
    pub shows_values: bool,
    /// A subscriber that gets nowhere is waited for this long.
    pub max_wait: Duration,
}

impl DiffRequest {
    pub fn new(replica: Replica) -> DiffRequest {
        DiffRequest {
            replica,
            tables: Vec::new(),
            jobs: DEFAULT_JOBS,
            shows_values: false,
            max_wait: DEFAULT_MAX_WAIT,
        }
    }
}

/// Compares the user's tables. An error means that no row was read. After that, a lost server or
/// `cancel` leaves tables that are not complete.
pub async fn run(
    publisher: &Server,
    subscriber: &Server,
    request: &DiffRequest,
    cancel: &CancellationToken,
    on_progress: &mut dyn FnMut(DiffProgress),
) -> Result<DiffReport> {
    let began = Instant::now();
    let servers = Both {
        publisher,
        subscriber,
    };
    let Some(survey) = cancel
        .run_until_cancelled(Survey::take(servers, request))
        .await
    else {
        bail!("interrupted before any row was compared");
    };
    let mut survey = survey?;
    let sessions = Sessions::open(servers, survey.subscription, request.jobs).await;
    let sessions = sessions.context("cannot open a session for each of --jobs")?;
    let mut write_check = None;
    if survey.subscription.is_none() {
        write_check = Some(WriteCheck::begin(&sessions).await?);
    }
    let position = std::mem::replace(&mut survey.position, Position::Assumed);
    let comparer = Comparer::new(sessions, position, request.shows_values);

    let mut is_vouched_for = write_check.is_none();
    let compare = async {
        comparer.compare(&survey.tasks).await?;
        if let Some(write_check) = &write_check
            && survey.tasks.iter().any(differs)
            && let Some(write) = write_check
                .find_write(&comparer.sessions, &survey.tasks)
                .await?
        {
            withdraw_all(&survey.tasks, &write);
        }
        is_vouched_for = true;
        Ok::<(), Error>(())
    };
    let report_progress = || on_progress(progress(&comparer, &survey.tasks, began));
    let outcome = cancel
        .run_until_cancelled(every_so_often(compare, report_progress))
        .await;
    let mut warnings = Vec::new();
    match outcome {
        Some(Ok(())) => {}
        Some(Err(error)) => warnings.push(format!("the comparison was cut short: {error}")),
        None => warnings.push("the comparison was interrupted".into()),
    }
    if !is_vouched_for {
        withdraw_all(&survey.tasks, "it is not known that writes had stopped");
    }
    let longest_snapshot = comparer.sessions.longest_use();
    drop(comparer);
    if survey.tasks.iter().any(differs)
        && let Err(error) = survey::withdraw_where_copied(&survey, subscriber).await
    {
        withdraw_all(
            &survey.tasks,
            &format!("it is not known whether a copy began meanwhile: {error}"),
        );
    }

    let mut report = survey.report;
    for task in survey.tasks {
        let table = task.result.into_inner().diff;
        report.total.add(&table.counts);
        if table.verdict() == Verdict::Pass
            && !table.notes.is_empty()
            && warnings.len() < MOST_WARNINGS
        {
            warnings.push(format!(
                "{} is equal now, but {}",
                table.name,
                table.notes.join("; ")
            ));
        }
        report.tables.push(table);
    }
    report.warnings.extend(warnings);
    report.longest_snapshot_seconds = longest_snapshot.as_secs_f64();
    report.seconds = began.elapsed().as_secs_f64();
    Ok(report)
}

/// Compares tables that nobody writes any more, and that the subscriber has all the changes of.
/// Returns what was found in each, with the rows that each server has.
pub async fn compare_at_rest(
    servers: Both<&Server>,
    tables: Vec<TablePair>,
) -> Result<Vec<(TableDiff, Both<u64>)>, Error> {
    let hash_settings = HashSettings::find(servers).await?;
    let mut tasks = Vec::new();
    for mut table in tables {
        table.hash_settings = hash_settings.clone();
        tasks.push(TableTask::new(table, Vec::new()));
    }
    sizes::read_sizes(servers.publisher, &mut tasks).await?;
    let (subscription, pairs, shows_values) = (None, 1, false);
    let sessions = Sessions::open(servers, subscription, pairs).await?;
    let comparer = Comparer::new(sessions, Position::Assumed, shows_values);
    comparer.compare(&tasks).await?;

    let mut found = Vec::new();
    for task in tasks {
        let result = task.result.into_inner();
        if let Some(failure) = result.failure {
            return Err(failure);
        }
        found.push((result.diff, result.rows));
    }
    Ok(found)
}

fn differs(task: &TableTask) -> bool {
    task.result.borrow().diff.verdict() == Verdict::Fail
}

/// That a table does not exist holds wherever the subscriber is.
fn withdraw_all(tasks: &[TableTask], reason: &str) {
    for task in tasks.iter().filter(|task| task.all_rows_are.is_none()) {
        task.result.borrow_mut().withdraw(reason);
    }
}

/// Awaits `work`, and calls `tick` from time to time meanwhile.
async fn every_so_often<T>(work: impl Future<Output = T>, mut tick: impl FnMut()) -> T {
    let mut work = pin!(work);
    loop {
        match tokio::time::timeout(PROGRESS_INTERVAL, &mut work).await {
            Ok(result) => return result,
            Err(_) => tick(),
        }
    }
}

fn progress(comparer: &Comparer<'_>, tasks: &[TableTask], began: Instant) -> DiffProgress {
    let mut progress = DiffProgress {
        tables: tasks.len(),
        bytes_read: comparer.bytes_read.get(),
        seconds: began.elapsed().as_secs_f64(),
        awaited_bytes: comparer.position.awaited_bytes(),
        ..DiffProgress::default()
    };
    for task in tasks {
        let result = task.result.borrow();
        progress.bytes = progress.bytes.saturating_add(task.table.bytes);
        progress.tables_done += usize::from(result.has_ended);
        progress.counts.add(&result.diff.counts);
    }
    progress
}
