//! The flags that say which servers a command goes to: the user's, or throwaway ones.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::Args;

use crate::cli::terminal::say;
use crate::cluster::{Cluster, Installation, Pair};
use crate::connect::Settings;
use crate::plan::{Plan, PublisherAddress, SubscriberPlan};
use crate::preflight::Target;
use crate::server::{Endpoint, lock_demand};

pub const CONNINFO_HELP: &str =
    "The publisher, in any form that psql takes [default: the PG* variables]";

/// A throwaway server has this much room for our own sessions and the user's, beside the writers.
const SPARE_CONNECTIONS: usize = 30;
/// It has this many slots and walsenders beside those of the second and later readers.
const USUAL_SLOTS: usize = 20;
/// Its `max_locks_per_transaction` is this much above what the workload needs.
const SPARE_LOCKS_PER_TRANSACTION: u64 = 256;
/// With these, the server would use files that are not walsoak's to stop, crash and remove, or let
/// anyone in as a superuser through its socket.
const OWN_SETTINGS: [&str; 3] = ["data_directory", "config_file", "unix_socket_directories"];

pub type ServerSetting = (String, String);

#[derive(Args, Default)]
pub struct ServerFlags {
    /// The publisher, in any form that psql takes; "" means the PG* variables
    #[arg(conflicts_with = "local")]
    pub conninfo: Option<String>,
    /// Use a throwaway server, which lives no longer than walsoak
    #[arg(long)]
    pub local: bool,
    /// The bin directory of the PostgreSQL for --local [default: the newest found]
    #[arg(
        long,
        value_name = "DIR",
        requires = "local",
        conflicts_with = "conninfo"
    )]
    pg_bin: Option<PathBuf>,
    /// A setting for the --local server; can be repeated
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = parse_setting)]
    #[arg(requires = "local", conflicts_with = "conninfo")]
    settings: Vec<ServerSetting>,
}

pub fn parse_setting(text: &str) -> Result<ServerSetting, &'static str> {
    let (name, value) = text
        .split_once('=')
        .ok_or("write NAME=VALUE, such as shared_buffers=1GB")?;
    let name = name.trim();
    if OWN_SETTINGS.contains(&name.to_ascii_lowercase().as_str()) {
        return Err(
            "walsoak keeps its server's files and socket in a private directory: set TMPDIR to \
             choose where",
        );
    }
    let value = value.trim();
    let unquoted = value
        .strip_prefix('\'')
        .and_then(|value| value.strip_suffix('\''));
    Ok(setting(name, unquoted.unwrap_or(value)))
}

fn setting(name: &str, value: impl ToString) -> ServerSetting {
    (name.into(), value.to_string())
}

impl ServerFlags {
    /// Returns the flags of a command that writes nothing, and so may go wherever the environment
    /// points.
    pub fn existing(conninfo: &Option<String>) -> Self {
        ServerFlags {
            conninfo: Some(conninfo.clone().unwrap_or_default()),
            ..Self::default()
        }
    }

    pub fn validate(&self) -> Result<()> {
        ensure!(
            self.local || self.conninfo.is_some(),
            "say where to write the load: give a connection string (\"\" for the PG* variables), \
             or --local for a throwaway server"
        );
        Ok(())
    }

    /// Finds the servers, and starts those that are throwaway ones.
    pub async fn target(&self, plan: &Plan, subscriber: &SubscriberFlags) -> Result<Target> {
        let publisher = self.publisher(plan).await?;
        let subscriber = subscriber
            .endpoint(plan, self)
            .await
            .context("--subscriber")?;
        Ok(Target {
            publisher,
            subscriber,
        })
    }

    async fn publisher(&self, plan: &Plan) -> Result<Endpoint> {
        if let Some(conninfo) = &self.conninfo {
            return existing_server(conninfo);
        }
        let mut settings = room_for_writers(plan, lock_demand::on_publisher(plan));
        // A reader that reconnects can have two slots and walsenders for a moment.
        let slots = USUAL_SLOTS + 2 * plan.readers().saturating_sub(1);
        settings.push(setting("max_replication_slots", slots));
        settings.push(setting("max_wal_senders", slots));
        if plan.stream.synchronous {
            settings.push(setting("synchronous_standby_names", "walsoak"));
        }
        settings.extend_from_slice(&self.settings);
        throwaway_server(
            "PostgreSQL",
            self.pg_bin.clone(),
            settings,
            plan.needs_standby(),
        )
        .await
    }
}

#[derive(Args, Default)]
#[command(next_help_heading = "A real subscriber")]
pub struct SubscriberFlags {
    /// Also replicate to this server, or to a throwaway one, and judge that too
    #[arg(id = "subscriber", long, value_name = "CONNINFO|local")]
    conninfo: Option<String>,
    /// The bin directory for a local subscriber [default: as for --local]
    #[arg(
        id = "subscriber-pg-bin",
        long,
        value_name = "DIR",
        requires = "subscriber"
    )]
    pg_bin: Option<PathBuf>,
    /// The publisher's address as the subscriber sees it [default: the one that walsoak uses]
    #[arg(long, value_name = "HOST[:PORT]", requires = "subscriber")]
    publisher_address: Option<PublisherAddress>,
    /// Follow this subscription of yours on --subscriber, and change nothing on either side
    #[arg(long, value_name = "NAME", requires = "subscriber")]
    #[arg(conflicts_with = "publisher_address")]
    subscription: Option<String>,
}

impl SubscriberFlags {
    fn is_local(&self) -> bool {
        self.conninfo
            .as_ref()
            .is_some_and(|conninfo| conninfo.eq_ignore_ascii_case("local"))
    }

    pub fn plan(&self) -> Result<Option<SubscriberPlan>> {
        ensure!(
            self.pg_bin.is_none() || self.is_local(),
            "--subscriber-pg-bin goes with --subscriber local"
        );
        ensure!(
            self.subscription.is_none() || !self.is_local(),
            "a throwaway server has no subscription: give --subscriber the connection string of yours"
        );
        if self.conninfo.is_none() {
            return Ok(None);
        }
        Ok(Some(SubscriberPlan {
            publisher_address: self.publisher_address.clone(),
            subscription: self.subscription.clone(),
        }))
    }

    async fn endpoint(&self, plan: &Plan, publisher: &ServerFlags) -> Result<Option<Endpoint>> {
        let Some(conninfo) = &self.conninfo else {
            return Ok(None);
        };
        if !self.is_local() {
            return Ok(Some(existing_server(conninfo)?));
        }
        let mut settings = room_for_writers(plan, lock_demand::on_subscriber(plan));
        // Otherwise a new subscription can take five seconds to start.
        settings.push(setting("wal_retrieve_retry_interval", "200ms"));
        let bin = self.pg_bin.clone().or(publisher.pg_bin.clone());
        Ok(Some(
            throwaway_server("the subscriber, PostgreSQL", bin, settings, false).await?,
        ))
    }
}

pub fn room_for_writers(plan: &Plan, locks: u64) -> Vec<ServerSetting> {
    let room = (plan.writers() + plan.readers() + plan.loads.len() + SPARE_CONNECTIONS).max(100);
    // The lock table has a share for each connection and for each prepared transaction.
    let locks_per_transaction = locks / (2 * room as u64) + SPARE_LOCKS_PER_TRANSACTION;
    vec![
        setting("max_connections", room),
        setting("max_prepared_transactions", room),
        setting("max_locks_per_transaction", locks_per_transaction),
    ]
}

/// Resolves a connection string. Its warnings are said at once, since they may explain why
/// connecting then fails.
pub fn existing_server(conninfo: &str) -> Result<Endpoint> {
    let settings = Settings::resolve(conninfo)?;
    for warning in settings.warnings() {
        say(&format!("warning: {warning}"));
    }
    Ok(Endpoint {
        settings,
        cluster: None,
        pair: None,
    })
}

async fn throwaway_server(
    what: &str,
    bin: Option<PathBuf>,
    settings: Vec<ServerSetting>,
    has_standby: bool,
) -> Result<Endpoint> {
    let start = move || -> Result<(Arc<Cluster>, Option<Arc<Pair>>)> {
        let installation = Installation::at_or_newest(bin.as_deref())?;
        let settings: Vec<_> = settings
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
            .collect();
        if !has_standby {
            return Ok((Arc::new(Cluster::start(&installation, &settings)?), None));
        }
        let pair = Pair::start(&installation, &settings)?;
        Ok((pair.primary().clone(), Some(Arc::new(pair))))
    };
    let (cluster, pair) = tokio::task::spawn_blocking(start).await??;
    announce(what, &cluster);
    let mut conninfo = cluster.conninfo();
    if let Some(pair) = &pair {
        announce("its standby, PostgreSQL", pair.standby());
        conninfo = pair.conninfo();
    }
    Ok(Endpoint {
        settings: Settings::exactly(&conninfo)?,
        cluster: Some(cluster),
        pair,
    })
}

fn announce(what: &str, cluster: &Cluster) {
    let (major, minor) = cluster.installation().version;
    say(&format!(
        "started {what} {major}.{minor}; to look inside: psql -h {} -p {} -U postgres",
        cluster.dir().display(),
        cluster.port()
    ));
}
