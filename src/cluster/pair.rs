//! A temporary primary and its standby, which can change places any number of times.
//!
//! They are set up as PostgreSQL's manual says for [logical replication failover].
//!
//! [logical replication failover]: https://www.postgresql.org/docs/current/logical-replication-failover.html

use std::fs;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, ensure};

use super::{Cluster, Installation};

/// This is the standby's physical slot, and its name in `synchronous_standby_names`.
const STANDBY: &str = "standby";
/// Both servers have these, since each takes its turn as the standby.
const SAFE_SETTINGS: [(&str, &str); 5] = [
    ("hot_standby_feedback", "on"),
    ("sync_replication_slots", "on"),
    ("primary_slot_name", STANDBY),
    ("synchronized_standby_slots", STANDBY),
    // Failover slots wait for the standby, which would take 5 s to return to a restarted primary.
    ("wal_retrieve_retry_interval", "200ms"),
];
const SYNCHRONIZES_SLOTS: &str = "
    SELECT current_setting('sync_replication_slots')::bool
        AND current_setting('hot_standby_feedback')::bool
        AND current_setting('primary_slot_name') <> ''";
const FAILOVER_SLOTS: &str = "
    SELECT slot_name FROM pg_replication_slots
    WHERE failover AND NOT temporary AND invalidation_reason IS NULL";

/// Two throwaway servers, of which one is the other's standby.
pub struct Pair {
    servers: [Arc<Cluster>; 2],
    /// This is the primary's index.
    primary: AtomicUsize,
}

impl Pair {
    /// Starts both servers, with `settings` on top of those that make a failover safe.
    pub fn start(installation: &Installation, settings: &[(&str, &str)]) -> Result<Pair> {
        let (major, _) = installation.version;
        ensure!(
            major >= 17,
            "a slot survives a failover only on PostgreSQL 17 or newer, and this is {major}: \
             choose a newer one with --pg-bin"
        );
        let primary = Cluster::start(installation, &[&SAFE_SETTINGS, settings].concat())?;
        make_physical_slot(&primary)?;
        let standby = primary.standby(&[("primary_conninfo", &conninfo_for_standby(&primary))])?;
        Ok(Pair {
            servers: [Arc::new(primary), Arc::new(standby)],
            primary: AtomicUsize::new(0),
        })
    }

    /// Returns whichever is the primary now.
    pub fn primary(&self) -> &Arc<Cluster> {
        &self.servers[self.primary.load(Relaxed)]
    }

    /// Returns the other one, which is down between a promotion and its rebuilding.
    pub fn standby(&self) -> &Arc<Cluster> {
        &self.servers[1 - self.primary.load(Relaxed)]
    }

    /// Returns a connection string that leads to whichever is the primary. It includes the password.
    pub fn conninfo(&self) -> String {
        format!(
            "{} host=127.0.0.1,127.0.0.1 port={},{} target_session_attrs=primary",
            self.primary().conninfo(),
            self.primary().port(),
            self.standby().port()
        )
    }

    /// Says what the standby lacks before it can take over, and hurries that along.
    pub fn what_standby_lacks(&self) -> Result<Option<String>> {
        let (primary, standby) = (self.primary(), self.standby());
        let sql =
            format!("SELECT state FROM pg_stat_replication WHERE application_name = '{STANDBY}'");
        if query(primary, &sql)? != "streaming" {
            return Ok(Some("is not streaming".into()));
        }
        if query(standby, SYNCHRONIZES_SLOTS)? != "t" {
            return Ok(None);
        }
        let synced = query(standby, FAILOVER_SLOTS)?;
        for slot in query(primary, FAILOVER_SLOTS)?.lines() {
            if !synced.lines().any(|copy| copy == slot) {
                // A copy stays temporary until the slot has moved past the point where the copy was
                // made, which it does only at such a record. The reload wakes the standby's worker.
                query(primary, "SELECT pg_log_standby_snapshot()")?;
                standby.pg_ctl(&["reload"])?;
                return Ok(Some(format!("has no persistent copy of slot {slot}")));
            }
        }
        Ok(None)
    }

    /// Has the standby stop receiving WAL.
    pub fn disconnect_standby(&self) -> Result<()> {
        self.standby().configure(&[("primary_conninfo", "")])?;
        self.standby().pg_ctl(&["reload"])
    }

    /// Has the standby receive WAL from the present primary.
    pub fn reconnect_standby(&self) -> Result<()> {
        let conninfo = conninfo_for_standby(self.primary());
        self.standby()
            .configure(&[("primary_conninfo", &conninfo)])?;
        self.standby().pg_ctl(&["reload"])
    }

    /// Promotes the standby. The primary must be down.
    pub fn promote(&self) -> Result<()> {
        make_physical_slot(self.standby())?;
        self.standby().pg_ctl(&["promote", "--timeout=600"])?;
        self.primary.fetch_xor(1, Relaxed);
        Ok(())
    }

    /// Replaces the former primary with a copy of the new one, and starts that as the standby.
    pub fn rebuild_standby(&self) -> Result<()> {
        let standby = self.standby();
        let own_settings = fs::read(standby.dir.join("data/postgresql.conf"))?;
        fs::remove_dir_all(standby.dir.join("data"))?;
        standby.copy_as_standby(self.primary())?;
        standby.write_file("data/postgresql.conf", &own_settings)?;
        standby.configure(&[("primary_conninfo", &conninfo_for_standby(self.primary()))])?;
        standby.resume()
    }
}

fn conninfo_for_standby(primary: &Cluster) -> String {
    format!(
        "{} application_name={STANDBY}",
        primary.socket_conninfo("postgres")
    )
}

fn make_physical_slot(server: &Cluster) -> Result<()> {
    query(
        server,
        &format!("SELECT pg_create_physical_replication_slot('{STANDBY}', true)"),
    )?;
    Ok(())
}

/// Returns one line for each row.
fn query(server: &Cluster, sql: &str) -> Result<String> {
    let installation = &server.installation;
    let mut psql = installation.command(installation.program("psql"));
    psql.args([
        "--no-psqlrc",
        "--no-align",
        "--tuples-only",
        "--command",
        sql,
    ]);
    psql.args(["--dbname", &server.socket_conninfo("postgres")]);
    server.run(psql)
}
