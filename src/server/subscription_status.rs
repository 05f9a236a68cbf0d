//! What a subscription's workers and counters show. No table is touched for this, so polling waits
//! for no lock. It calls the functions under the views, which spares the server their joins.

use crate::connect::Connection;
use crate::model::SubscriptionErrors;
use crate::{Error, Lsn};

/// With an OID, `pg_stat_get_subscription` would return only the first worker that it finds. The
/// apply worker's activity is looked up only where no keepalive has settled its position.
///
/// A role that may not see wait events still sees who has a transaction ID or a snapshot. One of a
/// subscription's apply workers has either for as long as a commit is being applied.
const WORKERS: &str = "
    PREPARE workers AS
    SELECT pid, relid, received_lsn, last_msg_send_time,
        CASE WHEN relid IS NOT NULL OR received_lsn IS NULL THEN NULL
             WHEN latest_end_lsn >= received_lsn THEN 'idle'
             ELSE (SELECT CASE
                 WHEN wait_event = 'LogicalApplyMain' THEN 'idle'
                 WHEN wait_event IN ('relation', 'transactionid', 'tuple') THEN 'blocked'
                 WHEN backend_start IS NOT NULL THEN
                     CASE WHEN wait_event_type IS NULL OR wait_event_type IN ('IO', 'LWLock')
                          THEN 'working' END
                 WHEN backend_xid IS NULL AND backend_xmin IS NULL AND NOT EXISTS (
                     SELECT FROM pg_stat_get_subscription(NULL) other,
                         pg_stat_get_activity(other.pid) its
                     WHERE other.subid = worker.subid AND other.relid IS NULL
                         AND (its.backend_xid IS NOT NULL OR its.backend_xmin IS NOT NULL))
                     THEN 'idle' END
                 FROM pg_stat_get_activity(worker.pid)) END
    FROM pg_stat_get_subscription(NULL) worker WHERE subid = $oid $without_parallel_workers";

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

#[derive(Debug, Clone, Default)]
pub struct ApplyWorker {
    pub pid: u32,
    /// This is the highest position of any message that it has taken, if it has taken one.
    pub received: Option<Lsn>,
    /// This changes with every message.
    pub last_message: Option<String>,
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
        if self.activity == WorkerActivity::Idle {
            return Some(received);
        }
        Some(Lsn(received.0.saturating_sub(1)))
    }
}

/// Gets a session ready for [`poll_workers`], which then needs no planning.
pub async fn prepare_worker_poll(
    connection: &mut Connection,
    subscription: u32,
) -> Result<(), Error> {
    let without_parallel_workers = if connection.major_version() >= 16 {
        "AND leader_pid IS NULL"
    } else {
        ""
    };
    let sql = WORKERS
        .replace("$oid", &subscription.to_string())
        .replace("$without_parallel_workers", without_parallel_workers);
    connection.query(&sql).await?;
    Ok(())
}

pub async fn poll_workers(connection: &mut Connection) -> Result<Workers, Error> {
    let mut workers = Workers::default();
    for row in connection.query("EXECUTE workers").await? {
        let pid = row.get(0)?;
        if let Some(table) = row.optional(1)? {
            workers.sync.push(SyncWorker { pid, table });
            continue;
        }
        workers.apply = Some(ApplyWorker {
            pid,
            received: row.optional(2)?,
            last_message: row.optional(3)?,
            activity: match row.optional::<String>(4)?.as_deref() {
                Some("idle") => WorkerActivity::Idle,
                Some("working") => WorkerActivity::Working,
                Some("blocked") => WorkerActivity::Blocked,
                _ => WorkerActivity::Unknown,
            },
        });
    }
    Ok(workers)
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
