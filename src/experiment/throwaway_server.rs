//! An experiment starts its own servers, which are removed when they are dropped.

use std::time::Duration;

use anyhow::Result;
use tokio::task::spawn_blocking;

use crate::Lsn;
use crate::cluster::{Cluster, Installation};
use crate::connect::{Connection, Settings};
use crate::server::subscription::apply_worker_pid;

/// These settings keep the disk and background work out of every measurement.
pub const COMMON_SETTINGS: &[(&str, &str)] = &[
    ("fsync", "off"),
    ("shared_buffers", "512MB"),
    ("autovacuum", "off"),
    ("checkpoint_timeout", "1d"),
    ("min_wal_size", "1GB"),
    ("max_wal_size", "8GB"),
    // The launcher waits this long between starting one subscription's worker and the next.
    ("wal_retrieve_retry_interval", "10ms"),
];

/// On PostgreSQL 14, a backend may see statistics that are this old (`PGSTAT_STAT_INTERVAL`).
const STATISTICS_DELAY_ON_14: Duration = Duration::from_millis(550);

/// A setting is a name and its value.
pub type Setting = (String, String);

/// All servers of one build have this in common.
#[derive(Clone)]
pub struct ServerTemplate {
    pub installation: Installation,
    /// These override an experiment's own.
    pub user_settings: Vec<Setting>,
}

pub struct ThrowawayServer {
    /// This session does everything that is not timed. Its commits wait for no subscriber.
    pub admin: Connection,
    pub connection_settings: Settings,
    pub cluster: Cluster,
}

impl ThrowawayServer {
    pub async fn start(
        template: &ServerTemplate,
        own_settings: &[(&'static str, &'static str)],
    ) -> Result<ThrowawayServer> {
        let template = template.clone();
        let own_settings = [COMMON_SETTINGS, own_settings].concat();
        let start = move || {
            let mut settings: Vec<(&str, &str)> = own_settings;
            for (name, value) in &template.user_settings {
                settings.push((name, value));
            }
            Cluster::start(&template.installation, &settings)
        };
        ThrowawayServer::attach(spawn_blocking(start).await??).await
    }

    /// Takes a server that is running.
    pub async fn attach(cluster: Cluster) -> Result<ThrowawayServer> {
        let connection_settings = Settings::exactly(&cluster.conninfo())?;
        let admin = open_admin(&connection_settings).await?;
        Ok(ThrowawayServer {
            admin,
            connection_settings,
            cluster,
        })
    }

    pub async fn connect(&self) -> Result<Connection> {
        Ok(Connection::open(&self.connection_settings, &[]).await?)
    }

    /// Starts a server that was stopped.
    pub async fn resume(&mut self) -> Result<()> {
        self.cluster.resume()?;
        self.admin = open_admin(&self.connection_settings).await?;
        Ok(())
    }

    /// Returns a connection string for PostgreSQL's own programs. The socket needs no password.
    pub fn socket_conninfo(&self) -> String {
        self.cluster.socket_conninfo("postgres")
    }

    /// Runs SQL in the `admin` session.
    pub async fn execute(&mut self, sql: &str) -> Result<()> {
        self.admin.query(sql).await?;
        Ok(())
    }

    /// Runs a query that gives one number, in the `admin` session.
    pub async fn query_count(&mut self, sql: &str) -> Result<u64> {
        let row = self.admin.query_one(sql).await?;
        Ok(row.get(0)?)
    }

    pub async fn insert_lsn(&mut self) -> Result<Lsn> {
        let row = self
            .admin
            .query_one("SELECT pg_current_wal_insert_lsn()")
            .await?;
        Ok(row.get(0)?)
    }

    /// Returns how much decoding has written to disk, for all slots that are there now.
    pub async fn spilled_bytes(&mut self) -> Result<u64> {
        if self.admin.major_version() == 14 {
            tokio::time::sleep(STATISTICS_DELAY_ON_14).await;
        }
        self.query_count("SELECT coalesce(sum(spill_bytes), 0) FROM pg_stat_replication_slots")
            .await
    }

    /// Returns the process id of a subscription's apply worker, if it has one.
    pub async fn apply_worker(&mut self, subscription: &str) -> Result<Option<u32>> {
        Ok(apply_worker_pid(&mut self.admin, subscription).await?)
    }

    pub fn last_error(&self) -> String {
        self.cluster.last_error().unwrap_or("no error".into())
    }
}

async fn open_admin(settings: &Settings) -> Result<Connection> {
    Ok(Connection::open(settings, &[("synchronous_commit", "local")]).await?)
}
