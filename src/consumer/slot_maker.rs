//! Opens replication connections and makes slots, for our readers and for our subscription.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use super::whereabouts::{Upstream, Whereabouts};
use crate::actor::{ActorContext, Journal};
use crate::model::names::some_of;
use crate::model::units::{Size, Span};
use crate::model::{ConsumerProblem, RehearsalSlot};
use crate::plan::Plan;
use crate::replication::{Client, SlotOptions};
use crate::server::{Object, PROCESS_DESCRIPTION, Server};
use crate::{Error, Lsn};

/// Our `wal_sender_timeout` is the server's, but never off and never above this. It is what frees
/// the temporary slot of a walsoak that is frozen.
const LONGEST_SENDER_TIMEOUT: Duration = Duration::from_secs(60);
/// Making a slot may wait this long before we say for whom.
const QUIET_WAIT: Duration = Duration::from_secs(1);
/// The server gives up on making a slot this much later than we do, in case we were killed.
const SERVER_GRACE: Duration = Duration::from_secs(5);
/// A look at a slot that only serves to explain may take this long.
const LOOK_LIMIT: Duration = Duration::from_secs(3);

const BLOCKERS: &str = "
    SELECT $process
    FROM pg_stat_activity WHERE pid = ANY (pg_blocking_pids($pid))
    UNION ALL SELECT format('prepared transaction %L', gid) FROM pg_prepared_xacts
    WHERE transaction IN (SELECT transactionid FROM pg_locks WHERE pid = $pid AND NOT granted)";

#[derive(Debug, thiserror::Error)]
pub enum SlotError {
    #[error(transparent)]
    Server(#[from] Error),
    #[error(
        "gave up making the slot after {limit}: it waits for {blockers}. End that, or raise \
         --slot-timeout"
    )]
    TimedOut { limit: Span, blockers: String },
}

#[derive(Clone)]
pub struct SlotMaker {
    publisher: Arc<Server>,
    journal: Journal,
    slot_timeout: Span,
    decoding_work_mem: Option<Size>,
    pub makes_failover_slots: bool,
}

impl SlotMaker {
    pub fn new(plan: &Plan, context: &ActorContext) -> SlotMaker {
        SlotMaker {
            publisher: context.publisher.clone(),
            journal: context.journal.clone(),
            slot_timeout: plan.limits.slot_timeout(),
            decoding_work_mem: plan.stream.decoding_work_mem,
            makes_failover_slots: plan.failover_slot,
        }
    }

    pub fn sender_timeout(&self) -> Duration {
        match self.publisher.facts.duration("wal_sender_timeout") {
            Duration::ZERO => LONGEST_SENDER_TIMEOUT,
            timeout => timeout.min(LONGEST_SENDER_TIMEOUT),
        }
    }

    pub async fn connect(&self) -> Result<Client, Error> {
        let timeout = self.sender_timeout().as_millis().to_string();
        let mut settings = vec![
            ("wal_sender_timeout", timeout.as_str()),
            // PostgreSQL 18 tells of a missing publication by a mere warning.
            ("client_min_messages", "warning"),
            ("statement_timeout", "0"),
        ];
        let kilobytes = self
            .decoding_work_mem
            .map(|size| (size.0 >> 10).to_string());
        if let Some(kilobytes) = &kilobytes {
            settings.push(("logical_decoding_work_mem", kilobytes));
        }
        self.publisher.replication(&settings).await
    }

    /// Makes a slot, and returns where it starts. The server first waits for every open transaction
    /// that has written (`SnapBuildFindSnapshot` in snapbuild.c).
    pub async fn create(
        &self,
        client: &mut Client,
        name: &str,
        options: SlotOptions,
    ) -> Result<Lsn, SlotError> {
        if options.durable {
            self.announce_durable(name);
        }
        let limit = self.slot_timeout;
        let server_limit = (limit.0 + SERVER_GRACE).as_millis().min(i32::MAX as u128);
        client
            .connection()
            .query(&format!("SET lock_timeout = {server_limit}"))
            .await?;
        let pid = client.connection().backend_pid();
        let mut blockers = String::from("an open transaction");
        let created = tokio::select! {
            created = tokio::time::timeout(limit.0, client.create_slot(name, options)) => created,
            never = self.keep_naming_blockers(pid, &mut blockers) => match never {},
        };
        let Ok(created) = created else {
            return Err(SlotError::TimedOut { limit, blockers });
        };
        let start = created?;
        client.connection().query("SET lock_timeout = 0").await?;
        tracing::info!(name, %start, durable = options.durable, "made a slot");
        Ok(start)
    }

    /// Looks for a slot that was last seen on `upstream`, unless the server cannot be asked.
    pub async fn look_for(&self, name: &str, upstream: Upstream) -> Option<Whereabouts> {
        let look = async {
            let mut client = self.connect().await?;
            Whereabouts::find(&mut client, upstream, name).await
        };
        tokio::time::timeout(LOOK_LIMIT, look).await.ok()?.ok()
    }

    /// Names a durable slot of ours that the cleanup will not find, because of a switchover.
    pub async fn warn_if_left_behind(&self, name: &str, upstream: Upstream) {
        if self.publisher.cluster.is_none()
            && let Some(found) = self.look_for(name, upstream).await
            && found.is_left_behind()
        {
            let problem = ConsumerProblem::SlotLeftBehind {
                slot: name.to_owned(),
                is_ours: true,
            };
            self.journal.warn(problem.to_string());
        }
    }

    fn announce_durable(&self, name: &str) {
        self.publisher.objects.add(Object::Slot(name.into()));
        // A rehearsal has said this at its start, of all its slots.
        if self.publisher.cluster.is_none() && RehearsalSlot::named(name).is_none() {
            self.journal.info(format!(
                "slot {name} is durable: if walsoak is killed it keeps retaining WAL, until \
                 `walsoak clean CONNINFO` or SELECT pg_drop_replication_slot('{name}')"
            ));
        }
    }

    /// Tells the user whom the walsender `pid` waits for, whenever that changes.
    async fn keep_naming_blockers(&self, pid: u32, blockers: &mut String) -> Infallible {
        let limit = self.slot_timeout;
        loop {
            tokio::time::sleep(QUIET_WAIT.min(limit.0 / 2)).await;
            if let Ok(Some(found)) = self.find_blockers(pid).await
                && found != *blockers
            {
                self.journal.info(format!(
                    "making the slot waits for {found}, for up to {limit}"
                ));
                *blockers = found;
            }
        }
    }

    async fn find_blockers(&self, pid: u32) -> Result<Option<String>, Error> {
        if self.publisher.facts.report.standby {
            let text = "activity on the primary (there, run SELECT pg_log_standby_snapshot())";
            return Ok(Some(text.into()));
        }
        let mut admin = self.publisher.admin().await?;
        let sql = BLOCKERS
            .replace("$process", PROCESS_DESCRIPTION)
            .replace("$pid", &pid.to_string());
        let found: Vec<String> = admin.query_column(&sql).await?;
        admin.close();
        if found.is_empty() {
            return Ok(None);
        }
        Ok(Some(some_of(found)))
    }
}
