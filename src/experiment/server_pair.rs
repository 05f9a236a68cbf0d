//! A publisher with a [synchronous] subscriber lets one session time replication from end to end.
//!
//! [synchronous]: https://www.postgresql.org/docs/current/warm-standby.html#SYNCHRONOUS-REPLICATION

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::sleep;

use super::definition::{SPILLED, Samples, WAL};
use super::fingerprint::fingerprint;
use super::profiler::{Pids, Profiler};
use super::throwaway_server::{ServerTemplate, ThrowawayServer};
use super::timed_part::time_part;
use super::wrong_rows::check_applied;

use crate::connect::Connection;
use crate::replication::Streaming;
use crate::server::subscription::{NewSubscription, wait_until_streaming};

/// With other values of these, a commit would not wait for the subscriber.
pub const SYNCHRONOUS_SETTINGS: &[&str] = &["synchronous_commit", "synchronous_standby_names"];

const WATCH_INTERVAL: Duration = Duration::from_secs(2);
const STREAMING_WALSENDERS: &str =
    "SELECT pid FROM pg_stat_replication WHERE state = 'streaming' ORDER BY 1";
const COUNT_PARALLEL_WORKERS: &str =
    "SELECT count(*) FROM pg_stat_activity WHERE backend_type LIKE 'logical%parallel%'";

pub struct ServerPair {
    pub subscriber: ThrowawayServer,
    pub publisher: ThrowawayServer,
}

pub struct ReplicationTiming {
    pub seconds: f64,
    /// These are all that it measured beside the time.
    pub samples: Samples,
    pub used_parallel_worker: bool,
}

impl ServerPair {
    /// Starts both servers. `publisher_settings` must make the subscriptions synchronous.
    pub async fn start(
        template: &ServerTemplate,
        publisher_settings: &[(&'static str, &'static str)],
    ) -> Result<ServerPair> {
        let (publisher, subscriber) = tokio::try_join!(
            ThrowawayServer::start(template, publisher_settings),
            ThrowawayServer::start(template, &[])
        )?;
        Ok(ServerPair {
            subscriber,
            publisher,
        })
    }

    pub async fn execute_on_both(&mut self, sql: &str) -> Result<()> {
        tokio::try_join!(self.publisher.execute(sql), self.subscriber.execute(sql))?;
        Ok(())
    }

    /// Subscribes to each publication, and times `write` on a session whose commits return only
    /// when the subscriber has applied them. The subscriptions are gone afterwards. A profiler
    /// gets the processes of the first.
    pub async fn time_replication(
        &mut self,
        publications: &[&str],
        streaming: Streaming,
        profiler: Option<&Profiler>,
        write: impl AsyncFnOnce(&mut Connection) -> Result<()>,
    ) -> Result<ReplicationTiming> {
        self.execute_on_both("CHECKPOINT").await?;
        let walsender_pids = self.subscribe(publications, streaming).await?;
        let mut writer = self.publisher.connect().await?;
        let watcher = self.publisher.connect().await?;

        let pids = Pids {
            walsender: walsender_pids.first().copied(),
            apply_worker: self.subscriber.apply_worker(publications[0]).await?,
        };
        let first_lsn = self.publisher.insert_lsn().await?;
        let work = async {
            tokio::select! {
                result = write(&mut writer) => result,
                result = self.fail_when_a_walsender_stops(watcher, walsender_pids) => result,
            }
        };
        let clusters = [&self.publisher.cluster, &self.subscriber.cluster];
        let timed = time_part(&clusters, profiler, pids, work).await?;

        writer.close();
        let mut samples = timed.process_samples();
        let wal_bytes = self.publisher.insert_lsn().await?.bytes_since(first_lsn);
        samples.push((WAL, wal_bytes as f64));
        samples.push((SPILLED, self.publisher.spilled_bytes().await? as f64));
        let parallel_workers = self.subscriber.query_count(COUNT_PARALLEL_WORKERS).await?;
        for name in publications {
            let sql = format!("DROP SUBSCRIPTION {name}");
            self.subscriber.execute(&sql).await?;
        }
        Ok(ReplicationTiming {
            seconds: timed.seconds,
            samples,
            used_parallel_worker: parallel_workers > 0,
        })
    }

    /// Gives each publication a subscription and a slot of the same name. It returns the process
    /// ids of the walsenders, once all of them are streaming.
    async fn subscribe(&mut self, publications: &[&str], streaming: Streaming) -> Result<Vec<u32>> {
        // With its default `synchronous_commit`, a subscriber reports a commit only when the WAL
        // writer next wakes. See https://www.postgresql.org/docs/current/wal-async-commit.html
        let options =
            format!("copy_data = false, synchronous_commit = local, streaming = {streaming}");
        let conninfo = self.publisher.socket_conninfo();
        for name in publications {
            let subscription = NewSubscription {
                name,
                conninfo: &conninfo,
                publications: &[name],
                slot: name,
                options: &options,
            };
            self.subscriber.execute(&subscription.create_sql()).await?;
        }

        let mut walsender_pids = Vec::new();
        for name in publications {
            let publisher = &mut self.publisher.admin;
            let subscriber = &mut self.subscriber.admin;
            match wait_until_streaming(publisher, subscriber, name, name).await? {
                Some(pid) => walsender_pids.push(pid),
                None => bail!("a subscription did not start. {}", self.last_errors()),
            }
        }

        Ok(walsender_pids)
    }

    /// Returns only with an error. Without this, a synchronous commit would wait for ever for a
    /// subscriber that keeps failing.
    async fn fail_when_a_walsender_stops(
        &self,
        mut connection: Connection,
        mut walsender_pids: Vec<u32>,
    ) -> Result<()> {
        walsender_pids.sort_unstable();
        loop {
            sleep(WATCH_INTERVAL).await;
            let streaming_pids: Vec<u32> = connection.query_column(STREAMING_WALSENDERS).await?;
            if streaming_pids != walsender_pids {
                bail!("a subscription stopped. {}", self.last_errors());
            }
        }
    }

    fn last_errors(&self) -> String {
        format!(
            "The publisher's log has: {}. The subscriber's has: {}",
            self.publisher.last_error(),
            self.subscriber.last_error()
        )
    }

    /// Checks that `table` on the subscriber holds the publisher's rows that pass `filter`, and
    /// that there are `expected_rows` of them. `table` may be a subquery with an alias.
    pub async fn check_subscriber(
        &mut self,
        table: &str,
        filter: Option<&str>,
        expected_rows: u64,
    ) -> Result<()> {
        let all_rows = format!("SELECT * FROM {table}");
        let published_rows = match filter {
            Some(filter) => format!("{all_rows} WHERE {filter}"),
            None => all_rows.clone(),
        };
        let (published, applied) = tokio::try_join!(
            fingerprint(&mut self.publisher.admin, &published_rows),
            fingerprint(&mut self.subscriber.admin, &all_rows)
        )?;
        check_applied(&applied, &published, expected_rows)
    }
}
