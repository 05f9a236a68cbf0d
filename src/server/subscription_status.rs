//! What a subscription's workers and counters show. No table is touched for this, so polling waits
//! for no lock. It calls the functions under the views, which spares the server their joins.

use crate::connect::Connection;
use crate::model::SubscriptionErrors;
use crate::{Error, Lsn};

/// With an OID, `pg_stat_get_subscription` would return only the first worker that it finds.
///
/// These are two statements, since the second costs twice as much and is seldom needed.
const PREPARE: &str = "
    PREPARE workers AS
    SELECT pid, relid, $is_parallel, received_lsn, last_msg_send_time, latest_end_lsn >= received_lsn,
        last_msg_receipt_time > statement_timestamp() - interval '1 ms'
    FROM pg_stat_get_subscription(NULL) WHERE subid = $oid;
    PREPARE activity (int) AS
    SELECT backend_start IS NULL, backend_xid IS NULL AND backend_xmin IS NULL, wait_event_type,
        wait_event
    FROM pg_stat_get_activity($1)";

/// Each version has more counters than the last, so they are read by name.
const ERRORS: &str = "
    SELECT key, value FROM pg_stat_get_subscription_stats($oid) stats,
        json_each_text(to_json(stats))
    WHERE key LIKE '%error_count' OR key LIKE 'confl%'";

#[derive(Debug, Clone, Default)]
pub struct Workers {
    /// This is the leader, where transactions are applied in parallel.
    pub apply: Option<ApplyWorker>,
    pub sync: Vec<SyncWorker>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct ApplyWorker {
    pub pid: u32,
    /// This is the highest position of any message that it has taken, if it has taken one.
    pub received: Option<Lsn>,
    /// This changes with every message.
    pub last_message: Option<String>,
    /// Whether it has had a keepalive for `received`. It may be at work on a later commit since.
    pub has_had_keepalive: bool,
    pub activity: WorkerActivity,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum WorkerActivity {
    /// It has dealt with the message at `received`.
    Idle,
    Working,
    /// It waits for a lock on a table or a row.
    Blocked,
    #[default]
    Unknown,
}

/// A worker that copies one table.
#[derive(Debug, Clone, Copy)]
pub struct SyncWorker {
    pub pid: u32,
    pub table: u32,
}

impl ApplyWorker {
    /// Returns the position up to which every commit is visible.
    ///
    /// The worker shows a message's position just before it applies that message
    /// (`LogicalRepApplyLoop` in worker.c). It applies in commit order, and waits for a parallel
    /// worker to commit. So all before that position is visible, and so is the position itself once
    /// the worker is idle.
    pub fn applied(&self) -> Option<Lsn> {
        let received = self.received?;
        if self.has_had_keepalive || self.activity == WorkerActivity::Idle {
            return Some(received);
        }
        Some(Lsn(received.0.saturating_sub(1)))
    }

    /// Returns what it is doing, as far as that shows without its wait event.
    fn likely_activity(
        &self,
        before: Option<&ApplyWorker>,
        has_fresh_message: bool,
    ) -> WorkerActivity {
        let unchanged = before.filter(|before| {
            before.pid == self.pid
                && before.last_message == self.last_message
                && before.received == self.received
        });
        match unchanged {
            Some(before) if self.has_had_keepalive || before.activity == WorkerActivity::Idle => {
                before.activity
            }
            _ if self.has_had_keepalive => WorkerActivity::Idle,
            _ if has_fresh_message => WorkerActivity::Working,
            _ => WorkerActivity::Unknown,
        }
    }
}

/// Gets a session ready for [`poll_workers`], which then needs no planning.
pub async fn prepare_worker_poll(
    connection: &mut Connection,
    subscription: u32,
) -> Result<(), Error> {
    let is_parallel = if connection.major_version() >= 16 {
        "leader_pid IS NOT NULL"
    } else {
        "false"
    };
    let sql = PREPARE
        .replace("$oid", &subscription.to_string())
        .replace("$is_parallel", is_parallel);
    connection.query(&sql).await?;
    Ok(())
}

/// `before` is the apply worker of the last poll. Unless `asks_activity` is set, the worker's wait
/// event is read only where that can settle a commit.
pub async fn poll_workers(
    connection: &mut Connection,
    before: Option<&ApplyWorker>,
    asks_activity: bool,
) -> Result<Workers, Error> {
    let mut workers = Workers::default();
    let mut parallel_pids = Vec::new();
    for row in connection.execute("workers").await? {
        let pid = row.get(0)?;
        if let Some(table) = row.optional(1)? {
            workers.sync.push(SyncWorker { pid, table });
        } else if row.is(2)? {
            parallel_pids.push(pid);
        } else {
            let mut worker = ApplyWorker {
                pid,
                received: row.optional(3)?,
                last_message: row.optional(4)?,
                has_had_keepalive: row.is(5)?,
                activity: WorkerActivity::Unknown,
            };
            if worker.received.is_some() && !asks_activity {
                worker.activity = worker.likely_activity(before, row.is(6)?);
            }
            workers.apply = Some(worker);
        }
    }
    if let Some(worker) = &mut workers.apply
        && worker.received.is_some()
        && worker.activity == WorkerActivity::Unknown
    {
        worker.activity = poll_activity(connection, worker.pid, &parallel_pids).await?;
    }
    Ok(workers)
}

/// A role that may not see wait events still sees who has a transaction ID or a snapshot. The
/// leader or a parallel worker has one of those for as long as a commit is being applied.
async fn poll_activity(
    connection: &mut Connection,
    leader: u32,
    parallel_pids: &[u32],
) -> Result<WorkerActivity, Error> {
    let sql = |pid: u32| format!("EXECUTE activity ({pid})");
    let Some(row) = connection.query(&sql(leader)).await?.pop() else {
        return Ok(WorkerActivity::Unknown);
    };
    let is_hidden = row.is(0)?;
    if is_hidden {
        let mut is_idle = row.is(1)?;
        for pid in parallel_pids {
            for row in connection.query(&sql(*pid)).await? {
                is_idle &= row.is(1)?;
            }
        }
        return Ok(if is_idle {
            WorkerActivity::Idle
        } else {
            WorkerActivity::Unknown
        });
    }
    let kind: Option<String> = row.optional(2)?;
    let event: Option<String> = row.optional(3)?;
    Ok(match (kind.as_deref(), event.as_deref()) {
        (_, Some("LogicalApplyMain")) => WorkerActivity::Idle,
        (Some("Lock"), Some("relation" | "transactionid" | "tuple")) => WorkerActivity::Blocked,
        (None | Some("IO" | "LWLock"), _) => WorkerActivity::Working,
        _ => WorkerActivity::Unknown,
    })
}

/// Returns the subscription's counters, which PostgreSQL has from version 15 on.
pub async fn poll_errors(
    connection: &mut Connection,
    subscription: u32,
) -> Result<Option<SubscriptionErrors>, Error> {
    if connection.major_version() < 15 {
        return Ok(None);
    }
    let sql = ERRORS.replace("$oid", &subscription.to_string());
    let mut errors = SubscriptionErrors::default();
    for row in connection.query(&sql).await? {
        let counter: String = row.get(0)?;
        let count: u64 = row.get(1)?;
        if let Some(conflict) = counter.strip_prefix("confl_") {
            if count > 0 {
                errors.conflicts.insert(conflict.into(), count);
            }
        } else if counter == "apply_error_count" {
            errors.apply = count;
        } else {
            errors.sync = errors.sync.saturating_add(count);
        }
    }
    Ok(Some(errors))
}
