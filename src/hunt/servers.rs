//! A hunt's throwaway servers, and what their logs say.

use std::sync::Arc;

use anyhow::Result;
use tokio::task::spawn_blocking;

use super::case::Side;
use super::failure::{Failure, Oracle};
use super::sql::FLUSH_WAL;
use crate::cluster::{Cluster, Installation, strip_line_prefix};
use crate::connect::{Connection, Settings};

use crate::{Error, Lsn};

/// These keep out what happens by the clock, and make a subscription quick to start. Every script
/// has them too.
const SETTINGS: [(&str, &str); 7] = [
    ("fsync", "off"),
    ("autovacuum", "off"),
    ("checkpoint_timeout", "1d"),
    ("log_checkpoints", "off"),
    ("wal_sender_timeout", "0"),
    ("wal_retrieve_retry_interval", "20ms"),
    // The log is read for these words.
    ("lc_messages", "C"),
];
/// These are the machine's doing. Signal 9 comes from the kernel when memory is short.
const EXHAUSTION_MARKERS: [&str; 4] = [
    "No space left",
    "quota exceeded",
    "out of memory",
    "by signal 9:",
];
/// script/harness.sh looks for these, and for those above.
const CRASH_MARKERS: [&str; 3] = ["TRAP:", "PANIC:", "terminated by signal"];
const EMPTY_THE_DATABASE: &str = "DROP PUBLICATION IF EXISTS pub; DROP SCHEMA public CASCADE; \
                                  CREATE SCHEMA public; ALTER DATABASE postgres RESET ALL";

pub struct HuntServer {
    side: Side,
    cluster: Arc<Cluster>,
    pub settings: Settings,
    /// This session does all that is not a step.
    pub admin: Connection,
    /// This session is in another database, so that what it commits is in no stream.
    flusher: Connection,
    /// This much of the log belongs to earlier cases.
    old_log_bytes: usize,
    pub cases_begun: u32,
}

impl HuntServer {
    pub async fn start(installation: &Installation, side: Side) -> Result<HuntServer> {
        let installation = installation.clone();
        let cluster = spawn_blocking(move || Cluster::start(&installation, &SETTINGS)).await??;
        let settings = Settings::exactly(&cluster.socket_conninfo("postgres"))?;
        Ok(HuntServer {
            side,
            admin: open(&cluster, "postgres").await?,
            flusher: open(&cluster, "template1").await?,
            cluster: Arc::new(cluster),
            settings,
            old_log_bytes: 0,
            cases_begun: 0,
        })
    }

    pub async fn begin_case(&mut self, setup: &[String]) -> Result<(), Error> {
        self.cases_begun += 1;
        self.old_log_bytes = self.cluster.log().len();
        self.admin.query(EMPTY_THE_DATABASE).await?;
        for statement in setup {
            self.admin.query(statement).await?;
        }
        Ok(())
    }

    /// The socket needs no password, so none can get into a log or a finding.
    pub fn conninfo(&self) -> String {
        self.cluster.socket_conninfo("postgres")
    }

    pub async fn connect(&self) -> Result<Connection, Error> {
        Connection::open(&self.settings, &[]).await
    }

    /// Makes all WAL so far decodable, that of open transactions too, and returns its end.
    pub async fn flush_wal(&mut self) -> Result<Lsn, Error> {
        self.flusher.query_one(FLUSH_WAL).await?.get(0)
    }

    pub async fn is_true(&mut self, query: &str) -> Result<bool, Error> {
        self.admin.query_one(query).await?.is(0)
    }

    /// `stop` is [`Cluster::stop`] or [`Cluster::crash`].
    pub async fn restart(&mut self, stop: fn(&Cluster) -> Result<()>) -> Result<()> {
        let cluster = Arc::clone(&self.cluster);
        spawn_blocking(move || stop(&cluster).and_then(|()| cluster.resume())).await??;
        self.admin = open(&self.cluster, "postgres").await?;
        self.flusher = open(&self.cluster, "template1").await?;
        Ok(())
    }

    /// Returns what has been logged since the case began.
    pub fn log(&self) -> String {
        let log = self.cluster.log();
        log.get(self.old_log_bytes..).unwrap_or(&log).to_owned()
    }

    pub fn crash(&self) -> Option<Failure> {
        let log = self.log();
        let reports_crash = |line: &&str| CRASH_MARKERS.iter().any(|marker| line.contains(marker));
        let line = log.lines().find(reports_crash)?;
        let detail = format!("{}: {}", self.side, strip_line_prefix(line));
        Some(Failure::new(Oracle::Crash, &detail).with_symptom(&detail))
    }

    pub fn has_run_out_of_resources(&self) -> bool {
        let log = self.log();
        EXHAUSTION_MARKERS.iter().any(|marker| log.contains(marker))
    }
}

async fn open(cluster: &Cluster, database: &str) -> Result<Connection, Error> {
    Connection::open(&Settings::exactly(&cluster.socket_conninfo(database))?, &[]).await
}
