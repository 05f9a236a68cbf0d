//! Reads the states of a subscription's tables, and the progress of their copies.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::copy::{CopyProgress, CopyWatch};
use super::tables::{PublishedTables, SubscriptionRel, Tables};
use crate::Error;
use crate::connect::Connection;
use crate::model::TableState;

const INTERVAL: Duration = Duration::from_secs(1);
/// This is the resolution of the lag of a commit that waits for a table.
const INTERVAL_WHILE_WAITING: Duration = Duration::from_millis(250);
/// A look is followed by a pause this many times as long, so that many tables cost no more.
const PAUSE_FACTOR: u32 = 200;
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

/// This changes when a table comes, goes or changes its state.
const SIGNATURE: &str = "
    SELECT coalesce(sum(hashoid(srrelid)::bigint * srsubstate::int), 0)
    FROM pg_subscription_rel WHERE srsubid = $oid";

const SUBSCRIBED: &str = "
    SELECT nspname || '.' || relname, srrelid, srsubstate, srsublsn IS NOT NULL
    FROM pg_subscription_rel JOIN pg_class ON pg_class.oid = srrelid
    JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE srsubid = $oid AND relkind <> 'S'";

/// The progress is NULL for a role that may not see it.
const COPIES: &str = "
    SELECT srrelid, worker.pid, bytes_processed, tuples_processed FROM pg_subscription_rel
    LEFT JOIN pg_stat_get_subscription(NULL) worker ON subid = srsubid AND relid = srrelid
    LEFT JOIN pg_stat_progress_copy progress ON progress.pid = worker.pid
    WHERE srsubid = $oid AND srsubstate IN ('d', 'f')";

pub struct TableWatch {
    pub tables: Tables,
    pub copy: CopyWatch,
    subscription: u32,
    signature: Option<String>,
    is_copying: bool,
    /// When the last look began, and the pause that it has earned.
    last_look: Option<(Instant, Duration)>,
}

impl TableWatch {
    pub fn new(subscription: u32) -> TableWatch {
        TableWatch {
            tables: Tables::default(),
            copy: CopyWatch::default(),
            subscription,
            signature: None,
            is_copying: false,
            last_look: None,
        }
    }

    pub fn is_due(&self, has_held_commits: bool, now: Instant) -> bool {
        let interval = if has_held_commits || self.is_copying {
            INTERVAL_WHILE_WAITING
        } else {
            INTERVAL
        };
        self.last_look
            .is_none_or(|(at, pause)| now - at >= interval.max(pause))
    }

    /// Makes the next look read the names too. The signature does not show that one has changed.
    pub fn forget_signature(&mut self) {
        self.signature = None;
    }

    pub async fn look(
        &mut self,
        connection: &mut Connection,
        published: Option<Arc<PublishedTables>>,
    ) -> Result<(), Error> {
        let began = Instant::now();
        let signature = Some(connection.query_one(&self.sql(SIGNATURE)).await?.get(0)?);
        // A table that looks absent may only have been renamed.
        let has_absent = self
            .tables
            .states()
            .any(|(_, state)| state == TableState::Absent);
        let subscribed = if signature == self.signature && !has_absent {
            std::mem::take(&mut self.tables.subscribed)
        } else {
            self.read_subscribed(connection).await?
        };
        let mut query_time = began.elapsed();
        self.signature = signature;
        self.tables = Tables::new(published, subscribed);
        self.is_copying = self.tables.being_copied().next().is_some();

        let mut progress = Vec::new();
        if self.is_copying {
            let asked_at = Instant::now();
            progress = self.read_copies(connection).await?;
            query_time += asked_at.elapsed();
        }
        self.copy.observe(&self.tables, &progress, Instant::now());
        self.last_look = Some((began, LONGEST_PAUSE.min(query_time * PAUSE_FACTOR)));
        Ok(())
    }

    async fn read_subscribed(
        &self,
        connection: &mut Connection,
    ) -> Result<BTreeMap<String, SubscriptionRel>, Error> {
        let mut subscribed = BTreeMap::new();
        for row in connection.query(&self.sql(SUBSCRIBED)).await? {
            let rel = SubscriptionRel {
                oid: row.get(1)?,
                state: match row.get(2)? {
                    'r' => TableState::Ready,
                    'f' | 's' => TableState::CatchingUp,
                    'd' => TableState::Copying,
                    _ => TableState::Waiting,
                },
                is_copied: row.is(3)?,
            };
            subscribed.insert(row.get(0)?, rel);
        }
        Ok(subscribed)
    }

    async fn read_copies(
        &mut self,
        connection: &mut Connection,
    ) -> Result<Vec<CopyProgress>, Error> {
        let mut progress = Vec::new();
        for row in connection.query(&self.sql(COPIES)).await? {
            let table = row.get(0)?;
            let Some(pid) = row.optional(1)? else {
                self.copy.observe_interruption(table, Instant::now());
                continue;
            };
            if let (Some(bytes), Some(rows)) = (row.optional(2)?, row.optional(3)?) {
                progress.push(CopyProgress {
                    pid,
                    table,
                    bytes,
                    rows,
                });
            }
        }
        Ok(progress)
    }

    fn sql(&self, template: &str) -> String {
        template.replace("$oid", &self.subscription.to_string())
    }
}
