//! Samples the workers of a subscription, with the tables that they have locked. None of these
//! queries takes a lock on such a table.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::blockers::{PREPARE_BLOCKERS, blockers_of};
use super::session::{Poll, read_wait};
use crate::Error;
use crate::connect::Connection;
use crate::measure::sampling::{Process, TableFacts, Wait};
use crate::model::ProcessKind;

/// An index or a trigger that is added in the run is noticed within this time.
const FACTS_LIFETIME: Duration = Duration::from_secs(2);

/// Given a subscription, `pg_stat_get_subscription` would return only the first of its workers.
const PREPARE_WORKERS: &str = "
    PREPARE workers (oid) AS
    SELECT activity.backend_type IS NOT NULL, activity.wait_event_type, activity.wait_event,
        subenabled, worker.pid, worker.relid, $is_parallel, worker.received_lsn,
        activity.backend_xid IS NOT NULL AND activity.backend_xmin IS NULL
    FROM pg_subscription subscription
    LEFT JOIN (pg_stat_get_subscription(NULL) worker
        JOIN pg_stat_get_activity(worker.pid) activity ON true) ON worker.subid = subscription.oid
    WHERE subscription.oid = $1;";

/// Objects from 16384 on are the user's. A worker that waits for a row holds a lock on the tuple,
/// or has the table locked. A parallel worker and its leader wait for each other with locks too.
const PREPARE_LOCKS: &str = "
    PREPARE locks (int[]) AS
    SELECT pid, relation, granted, locktype FROM pg_lock_status()
    WHERE pid = ANY ($1) AND (NOT granted OR relation >= 16384 AND mode <> 'AccessShareLock')
    ORDER BY granted LIMIT 100;";

/// Without a primary key or a replica identity index, PostgreSQL 16 can find a row by a btree index
/// that begins with a column and is not partial, and 17 by such a hash index too
/// (`IsIndexUsableForReplicaIdentityFull`).
const PREPARE_TABLES: &str = "
    PREPARE tables (oid, oid[]) AS
    SELECT asked, asked <> class.oid, class.relkind = 'p', nspname || '.' || class.relname,
        (SELECT its_schema.nspname || '.' || subscribed.relname
         FROM pg_subscription_rel JOIN pg_class subscribed ON subscribed.oid = srrelid
         JOIN pg_namespace its_schema ON its_schema.oid = subscribed.relnamespace
         WHERE srsubid = $1 AND srrelid = ANY (
             class.oid || ARRAY(SELECT relid::oid FROM pg_partition_ancestors(class.oid)))
         LIMIT 1),
        EXISTS (SELECT FROM pg_index JOIN pg_class index ON index.oid = indexrelid
            JOIN pg_am ON pg_am.oid = index.relam
            WHERE indrelid = class.oid AND indisvalid AND (
                indisreplident OR indisprimary AND indimmediate
                OR amname = ANY ('{$methods}'::name[]) AND indpred IS NULL AND indkey[0] > 0)),
        nullif(greatest(class.reltuples::bigint, pg_stat_get_live_tuples(class.oid)), 0),
        (SELECT string_agg(tgname, ', ' ORDER BY tgname) FROM pg_trigger
         WHERE tgrelid = class.oid AND tgenabled IN ('A', 'R') AND tgtype & 1 = 1)
    FROM unnest($2) asked
    JOIN pg_class class
        ON class.oid = coalesce((SELECT indrelid FROM pg_index WHERE indexrelid = asked), asked)
    JOIN pg_namespace ON pg_namespace.oid = class.relnamespace;";

#[derive(Default)]
pub struct SampledWorkers {
    pub is_enabled: bool,
    pub workers: Vec<Process>,
}

/// A table, or an index with its table.
struct Relation {
    is_index: bool,
    is_partitioned: bool,
    table: Arc<TableFacts>,
}

struct Lock {
    pid: u32,
    relation: Option<u32>,
    is_granted: bool,
    /// This is `locktype` in `pg_locks`.
    kind: String,
}

#[derive(Default)]
pub struct WorkerPoll {
    relations: HashMap<u32, Relation>,
    relations_read_at: Option<Instant>,
}

impl Poll for WorkerPoll {
    fn statements(major: u32) -> String {
        let (is_parallel, methods) = match major {
            ..16 => ("false", ""),
            16 => ("worker.leader_pid IS NOT NULL", "btree"),
            _ => ("worker.leader_pid IS NOT NULL", "btree,hash"),
        };
        let workers = PREPARE_WORKERS.replace("$is_parallel", is_parallel);
        let tables = PREPARE_TABLES.replace("$methods", methods);
        format!("{workers} {PREPARE_LOCKS} {tables} {PREPARE_BLOCKERS}")
    }
}

impl WorkerPoll {
    /// Returns nothing if there is no such subscription.
    pub async fn take(
        &mut self,
        connection: &mut Connection,
        subscription_oid: u32,
    ) -> Result<Option<SampledWorkers>, Error> {
        let rows = connection
            .query(&format!("EXECUTE workers ('{subscription_oid}')"))
            .await?;
        let Some(first) = rows.first() else {
            return Ok(None);
        };
        let mut found = SampledWorkers {
            is_enabled: first.is(3)?,
            workers: Vec::new(),
        };
        // Each worker's process id, and the table that it copies.
        let mut identities: Vec<(u32, Option<u32>)> = Vec::new();
        let mut awake = Vec::new();
        for row in &rows {
            let Some(pid) = row.optional(4)? else {
                continue;
            };
            let copied = row.optional(5)?;
            let kind = if copied.is_some() {
                ProcessKind::TableSync
            } else if row.is(6)? {
                ProcessKind::ParallelApply
            } else {
                ProcessKind::Apply
            };
            let mut worker = Process::new(kind, read_wait(row)?);
            worker.position = row.optional(7)?;
            worker.is_between_changes = copied.is_none() && row.is(8)?;
            if worker.wait != Wait::Idle {
                awake.push(pid);
            }
            identities.push((pid, copied));
            found.workers.push(worker);
        }

        let locks = read_locks(connection, &awake).await?;
        let copied = identities.iter().filter_map(|(_, copied)| *copied);
        let locked = locks.iter().filter_map(|lock| lock.relation);
        self.look_up(connection, subscription_oid, copied.chain(locked).collect())
            .await?;
        for (worker, (pid, copied)) in found.workers.iter_mut().zip(identities) {
            if let Some(relation) = copied.and_then(|oid| self.relations.get(&oid)) {
                worker.tables.push(relation.table.clone());
            }
            for lock in locks.iter().filter(|lock| lock.pid == pid) {
                self.add_lock(worker, lock);
            }
            if let Wait::Lock(_) = worker.wait {
                worker.blockers = blockers_of(connection, pid).await?;
            }
        }
        Ok(Some(found))
    }

    fn add_lock(&self, worker: &mut Process, lock: &Lock) {
        if !lock.is_granted && worker.wait == Wait::Hidden {
            worker.wait = Wait::of(Some(("Lock", &lock.kind)));
        }
        let Some(relation) = lock.relation.and_then(|oid| self.relations.get(&oid)) else {
            return;
        };
        let table = &relation.table;
        if !lock.is_granted || lock.kind == "tuple" {
            worker.awaited_table = Some(table.name.clone());
        } else if relation.is_index {
            worker.open_indexes.push(table.clone());
        } else if table.subscribed_as.is_some()
            && !relation.is_partitioned
            && !worker.tables.contains(table)
        {
            worker.tables.push(table.clone());
        }
    }

    /// Makes sure that what is known of these relations is fresh.
    async fn look_up(
        &mut self,
        connection: &mut Connection,
        subscription_oid: u32,
        mut oids: Vec<u32>,
    ) -> Result<(), Error> {
        if self
            .relations_read_at
            .is_none_or(|at| at.elapsed() > FACTS_LIFETIME)
        {
            self.relations.clear();
            self.relations_read_at = Some(Instant::now());
        }
        oids.retain(|oid| !self.relations.contains_key(oid));
        if oids.is_empty() {
            return Ok(());
        }
        let sql = format!("EXECUTE tables ('{subscription_oid}', {})", array(&oids));
        for row in connection.query(&sql).await? {
            let table = TableFacts {
                name: row.get(3)?,
                subscribed_as: row.optional(4)?,
                has_usable_index: row.is(5)?,
                rows: row.optional(6)?,
                triggers: row.optional(7)?,
            };
            let relation = Relation {
                is_index: row.is(1)?,
                is_partitioned: row.is(2)?,
                table: Arc::new(table),
            };
            self.relations.insert(row.get(0)?, relation);
        }
        Ok(())
    }
}

async fn read_locks(connection: &mut Connection, pids: &[u32]) -> Result<Vec<Lock>, Error> {
    let mut locks = Vec::new();
    if pids.is_empty() {
        return Ok(locks);
    }
    for row in connection
        .query(&format!("EXECUTE locks ({})", array(pids)))
        .await?
    {
        locks.push(Lock {
            pid: row.get(0)?,
            relation: row.optional(1)?,
            is_granted: row.is(2)?,
            kind: row.get(3)?,
        });
    }
    Ok(locks)
}

/// Returns the SQL literal of an array.
fn array(numbers: &[u32]) -> String {
    let numbers: Vec<String> = numbers.iter().map(u32::to_string).collect();
    format!("'{{{}}}'", numbers.join(","))
}
