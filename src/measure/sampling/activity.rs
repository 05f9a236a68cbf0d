//! Finds, in one sample, what a subject's next commit is waiting for.
//!
//! It follows the waits from the subscriber back to the publisher. So the walsender is looked at
//! only while the apply worker has nothing to do, and the network only while both wait.

use super::process::{Process, TableFacts, Wait};
use super::{Sample, SubscriberSample};
use crate::model::{Activity, ProcessKind, TableState, Work};

/// The triggers of this many tables are named.
const NAMED_TABLES: usize = 8;

/// These are the fields by which samples are gathered into a [`Spell`](crate::model::Spell).
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Observation {
    pub activity: Activity,
    pub table: Option<String>,
    pub detail: Option<String>,
}

fn observation(activity: Activity, table: Option<&str>, detail: Option<&str>) -> Observation {
    Observation {
        activity,
        table: table.map(String::from),
        detail: detail.map(String::from),
    }
}

fn plain(activity: Activity) -> Observation {
    observation(activity, None, None)
}

/// `is_stuck` says that the subscription has applied nothing since it last lost its worker.
pub fn observe(sample: &Sample, is_stuck: bool) -> Observation {
    if sample.publisher_is_down {
        return plain(Activity::PublisherDown);
    }
    let Some(subscriber) = &sample.subscriber else {
        return match sample.walsender() {
            Some(walsender) => of_walsender(sample, walsender, Activity::NotReading),
            None => plain(Activity::Disconnected),
        };
    };
    if subscriber.report.unreachable {
        return plain(Activity::SubscriberDown);
    }
    if !subscriber.is_enabled {
        return plain(Activity::Disabled);
    }
    let Some(leader) = sample.apply_worker() else {
        return plain(Activity::Stopped);
    };
    if let Some(worker) = worker_at_work(sample, leader) {
        return of_worker(sample, worker);
    }
    if let Some(observation) = of_copy(sample, subscriber) {
        return observation;
    }
    let observation = match sample.walsender() {
        Some(walsender) => of_walsender(sample, walsender, Activity::InTransit),
        None => plain(Activity::InTransit),
    };
    let is_starting = matches!(
        observation.activity,
        Activity::InTransit | Activity::Decode | Activity::Unknown
    );
    if is_stuck && is_starting {
        return plain(Activity::Stopped);
    }
    // A worker that we cannot see may be at work between two transactions.
    if leader.wait == Wait::Hidden && observation.activity == Activity::InTransit {
        return plain(Activity::Unknown);
    }
    observation
}

/// Returns the apply worker if it is at work, or else the parallel worker that it waits for.
fn worker_at_work<'s>(sample: &'s Sample, leader: &'s Process) -> Option<&'s Process> {
    if leader.is_at_work() {
        return Some(leader);
    }
    if leader.wait == Wait::Idle {
        return None;
    }
    let mut workers = sample.workers().iter();
    workers.find(|worker| worker.kind == ProcessKind::ParallelApply && worker.is_at_work())
}

fn of_worker(sample: &Sample, worker: &Process) -> Observation {
    let work = sample.work_of(worker);
    let table = worker.present_table(work);
    let name = table.map(|table| table.published_name());
    if let Wait::Lock(_) = worker.wait {
        let awaited = worker.awaited_table.as_deref().or(name);
        return observation(Activity::LockWait, awaited, worker.blockers.as_deref());
    }
    // A scan of a table that does not fit the cache waits for storage too, and is still a scan.
    if let Some(table) = table
        && worker.scans(table, work)
    {
        let partition = Some(table.name.as_str()).filter(|own| Some(*own) != name);
        return observation(Activity::Scan, name, partition);
    }
    if let Wait::Storage(event) = &worker.wait {
        return observation(Activity::Storage, name, Some(event));
    }
    if worker.is_between_changes && worker.wait.event().is_none() {
        return plain(Activity::Commit);
    }
    if let Some(table) = table
        && table.triggers.is_some()
    {
        return observation(
            Activity::Trigger,
            name,
            Some(&describe_triggers(worker, table, work)),
        );
    }
    observation(Activity::Apply, name, worker.wait.event())
}

/// Names the triggers of `present`, and of the other tables to which the worker may have gone back.
fn describe_triggers(worker: &Process, present: &TableFacts, work: Option<&Work>) -> String {
    let mut candidates = vec![present];
    if !worker.is_inserting_into(present, work) {
        for table in &worker.tables {
            let changes = work.and_then(|work| work.changes_of(table.published_name()));
            if **table != *present && changes.is_none_or(|changes| changes.rows() > 1) {
                candidates.push(table);
            }
        }
    }
    let mut names = Vec::new();
    for table in candidates.into_iter().take(NAMED_TABLES) {
        if let Some(triggers) = &table.triggers {
            names.push(format!("{triggers} on {}", table.name));
        }
    }
    names.join(" or ")
}

fn of_copy(sample: &Sample, subscriber: &SubscriberSample) -> Option<Observation> {
    let mut copied = None;
    for worker in &subscriber.workers {
        if !worker.is_for_copy {
            continue;
        }
        copied = worker
            .tables
            .first()
            .map(|table| table.name.as_str())
            .or(copied);
        if let Wait::Lock(_) = worker.wait {
            let table = worker.awaited_table.as_deref().or(copied);
            return Some(observation(
                Activity::LockWait,
                table,
                worker.blockers.as_deref(),
            ));
        }
    }
    // The slot for a copy is made only once every transaction that has written has ended.
    for walsender in &sample.walsenders {
        if walsender.is_for_copy && walsender.blockers.is_some() {
            let blockers = walsender.blockers.as_deref();
            return Some(observation(Activity::WalsenderLockWait, copied, blockers));
        }
    }
    let mut tables = subscriber.report.tables.iter();
    let waiting =
        tables.find(|table| !matches!(table.state, TableState::Ready | TableState::Absent));
    let table = copied.or(waiting.map(|table| table.name.as_str()))?;
    Some(observation(Activity::Copy, Some(table), None))
}

/// `if_sent` is the activity of a walsender that has done its part.
fn of_walsender(sample: &Sample, walsender: &Process, if_sent: Activity) -> Observation {
    if walsender.blockers.is_some() {
        return observation(
            Activity::WalsenderLockWait,
            None,
            walsender.blockers.as_deref(),
        );
    }
    let is_rereading = walsender
        .position
        .is_some_and(|sent| sent < sample.position);
    match &walsender.wait {
        Wait::Hidden => plain(Activity::Unknown),
        Wait::Standby(_) => plain(Activity::StandbyWait),
        Wait::FullSocket(_) => plain(if_sent),
        // One that sleeps while there is WAL for it has not been given a processor.
        Wait::Idle if !sample.has_unsent_wal => plain(if_sent),
        _ if is_rereading && sample.open_transaction.is_some() => {
            observation(Activity::Reread, None, sample.open_transaction.as_deref())
        }
        wait => observation(Activity::Decode, None, wait.event()),
    }
}
