//! The handle through which a run opens every session on one server.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use postgres_protocol::escape::escape_literal;
use tokio_util::sync::CancellationToken;

use super::facts::{Facts, Topic};
use super::objects::ObjectList;
use super::poll::poll_timeline;
use super::route::Route;
use super::run_lock::register_session;
use crate::Error;
use crate::cluster::{Cluster, Pair};
use crate::connect::{Connection, Settings};
use crate::model::RunId;
use crate::replication::{Client, StreamOptions};
use crate::sqlstate::INVALID_PARAMETER_VALUE;

/// A role's or a database's defaults must not cut a long run short.
const NO_TIMEOUTS: [(&str, &str); 4] = [
    ("statement_timeout", "0"),
    ("lock_timeout", "0"),
    ("idle_in_transaction_session_timeout", "0"),
    ("idle_session_timeout", "0"),
];
/// Nor must they change what our SQL means. Compiling our queries would only slow them down.
const SQL_SESSION: [(&str, &str); 4] = [
    ("search_path", "pg_catalog"),
    ("default_transaction_isolation", "read committed"),
    ("client_min_messages", "error"),
    ("jit", "off"),
];

const ADMIN_SESSION: [(&str, &str); 2] = [("synchronous_commit", "local"), ("lock_timeout", "30s")];

/// Says where a server is.
#[derive(Clone)]
pub struct Endpoint {
    pub settings: Settings,
    /// This is set if the server is a throwaway one of our own.
    pub cluster: Option<Arc<Cluster>>,
    /// This is set too if that server has a standby, with which it changes places.
    pub pair: Option<Arc<Pair>>,
}

/// One server, as one run sees it.
pub struct Server {
    /// These are pinned to the host that the first connection reached.
    pub settings: Settings,
    pub cluster: Option<Arc<Cluster>>,
    pub pair: Option<Arc<Pair>>,
    pub run_id: RunId,
    pub facts: Facts,
    /// What the run has made there.
    pub objects: ObjectList,
    /// This publication of the user's may hold the run's tables too, and no other.
    pub their_publication: Option<String>,
    /// Whether the run writes there, so that a primary that has been demoted will not do.
    pub needs_primary: bool,
    pub(super) route: Mutex<Route>,
    system_id: Option<u64>,
    may_read_timeline: bool,
}

impl Server {
    /// Connects for the first time, and looks the server over. It fails unless it can read all.
    pub async fn find(
        endpoint: &Endpoint,
        run_id: RunId,
        objects: ObjectList,
    ) -> Result<Server, Error> {
        let server = Server::survey(endpoint, run_id, objects).await?;
        match server.facts.unreadable.first() {
            Some((_, refusal)) => Err(refusal.clone().into()),
            None => Ok(server),
        }
    }

    /// Does the same, but goes on where the server refuses a query. [`Facts::unreadable`] lists
    /// those.
    pub async fn survey(
        endpoint: &Endpoint,
        run_id: RunId,
        objects: ObjectList,
    ) -> Result<Server, Error> {
        let mut first = Connection::open(&endpoint.settings, &[]).await?;
        // This refuses a version that is too old, before any query trips over it.
        StreamOptions::new([""]).proto_for(first.major_version())?;
        let system_id = system_id_if_permitted(&mut first).await?;
        let may_read_timeline =
            may_execute(&mut first, "pg_walfile_name(pg_catalog.pg_lsn)").await?;
        let settings = endpoint.settings.pinned_to(&first);
        let mut server = Server {
            cluster: endpoint.cluster.clone(),
            pair: endpoint.pair.clone(),
            run_id,
            facts: Facts::from_greeting(&first, &settings),
            // What is made on a server of our own goes with that server, so nobody needs to hear
            // of it.
            objects: if endpoint.cluster.is_some() {
                ObjectList::default()
            } else {
                objects
            },
            their_publication: None,
            needs_primary: false,
            route: Mutex::new(Route::new(settings.clone())),
            may_read_timeline,
            system_id,
            settings,
        };
        first.close();

        // An admin session would not do, because its synchronous_commit hides the server's.
        let all = server.session_settings(&SQL_SESSION, &[]);
        let mut connection = Connection::open(&server.settings, &all).await?;
        let result = server.set_up_session(&mut connection, &all).await;
        server.facts.note(Topic::Session, result)?;
        server.facts.read(&mut connection).await?;
        connection.close();
        tracing::info!(address = %server.settings, version = %server.facts.report.version, "found a server");
        Ok(server)
    }

    /// Looks the server over again, for the same run.
    pub async fn afresh(&self) -> Result<Server, Error> {
        let endpoint = Endpoint {
            settings: self.present_settings(),
            cluster: self.cluster.clone(),
            pair: self.pair.clone(),
        };
        Server::find(&endpoint, self.run_id, self.objects.clone()).await
    }

    /// This is unknown where the role may not read it.
    pub fn system_id(&self) -> Option<u64> {
        self.system_id
    }

    /// Returns the newest timeline that any of our sessions has found a primary on.
    pub fn timeline(&self) -> Option<u32> {
        self.route.lock().timeline
    }

    /// Returns a token that is cancelled once a session has found the primary beyond `timeline`.
    pub fn when_left(&self, timeline: Option<u32>) -> CancellationToken {
        self.route.lock().when_left(timeline)
    }

    /// Returns the timeline of a session's server, unless that is a standby or will not tell.
    pub async fn timeline_of(&self, connection: &mut Connection) -> Result<Option<u32>, Error> {
        if !self.may_read_timeline {
            return Ok(None);
        }
        poll_timeline(connection).await
    }

    /// Returns for how long only a former primary has answered, if that is still so.
    pub fn only_former_primary_for(&self, now: Instant) -> Option<Duration> {
        self.route.lock().only_former_for(now)
    }

    /// Names the host on which the primary was last found.
    pub fn present_host(&self) -> String {
        self.route.lock().settings.first_host()
    }

    fn present_settings(&self) -> Settings {
        self.route.lock().settings.clone()
    }

    pub fn is_same_cluster(&self, other: &Server) -> bool {
        self.system_id == other.system_id && self.facts.usage.started == other.facts.usage.started
    }

    /// Opens a session for SQL, with `settings` on top of our usual ones.
    pub async fn connect(&self, settings: &[(&str, &str)]) -> Result<Connection, Error> {
        let all = self.session_settings(&SQL_SESSION, settings);
        let mut connection = Connection::open(&self.present_settings(), &all).await?;
        self.set_up_session(&mut connection, &all).await?;
        Ok(connection)
    }

    /// Opens a session whose commits wait for no standby, since that could be our own reader.
    pub async fn admin(&self) -> Result<Connection, Error> {
        self.connect(&ADMIN_SESSION).await
    }

    /// Opens such a session on one particular host of the same cluster, whatever its role.
    pub(super) async fn admin_on(&self, host: &Settings) -> Result<Connection, Error> {
        let all = self.session_settings(&SQL_SESSION, &ADMIN_SESSION);
        let mut connection = Connection::open(host, &all).await?;
        self.check_cluster(&mut connection).await?;
        Ok(connection)
    }

    pub async fn replication(&self, settings: &[(&str, &str)]) -> Result<Client, Error> {
        let all = self.session_settings(&[], settings);
        let mut client = Client::connect_with(&self.present_settings(), &all).await?;
        self.set_up_session(client.connection(), &all).await?;
        Ok(client)
    }

    /// Removes what the run has made. With `keep_tables`, its schema and publication stay.
    pub async fn clean(&self, keep_tables: bool) -> Result<(), Error> {
        let mut admin = self.admin().await?;
        let result = self
            .objects
            .remove_all(
                &mut admin,
                &self.present_settings(),
                self.run_id,
                keep_tables,
            )
            .await;
        admin.close();
        result
    }

    /// Returns the settings of every session, then the `usual` ones, overridden by those `given`.
    fn session_settings<'a>(
        &self,
        usual: &[(&'a str, &'a str)],
        given: &[(&'a str, &'a str)],
    ) -> Vec<(&'a str, &'a str)> {
        let mut all = NO_TIMEOUTS.to_vec();
        if self.facts.major >= 17 {
            all.push(("transaction_timeout", "0"));
        }
        all.extend_from_slice(usual);
        all.retain(|(name, _)| given.iter().all(|(overridden, _)| overridden != name));
        all.extend_from_slice(given);
        all
    }

    /// Checks that the session has its `settings` and that the server is still the same, and marks
    /// the session as part of the run.
    async fn set_up_session(
        &self,
        connection: &mut Connection,
        settings: &[(&str, &str)],
    ) -> Result<(), Error> {
        verify_settings(connection, settings).await?;
        end_queries_with_client(connection).await?;
        self.check_cluster(connection).await?;
        self.follow_primary(connection).await?;
        register_session(connection, self.run_id).await
    }

    async fn follow_primary(&self, connection: &mut Connection) -> Result<(), Error> {
        if self.needs_primary && connection.is_on_standby() {
            // An I/O error counts as transient, and during a failover this one is.
            return Err(io::Error::other(format!(
                "{} is now a standby. To follow the primary, name all its hosts and add \
                 target_session_attrs=primary",
                self.settings
            ))
            .into());
        }
        let Some(timeline) = self.timeline_of(connection).await? else {
            return Ok(());
        };
        let mut route = self.route.lock();
        let reached = route.settings.pinned_to(connection);
        route.arrive(reached, timeline, Instant::now())
    }

    async fn check_cluster(&self, connection: &mut Connection) -> Result<(), Error> {
        if let Some(expected) = self.system_id {
            let found = system_id(connection).await?;
            if found != expected {
                return Err(Error::Security(format!(
                    "{} is now a different cluster: its system identifier was {expected} and is \
                     {found}",
                    self.settings
                )));
            }
        }
        Ok(())
    }
}

/// Fails unless each of `settings` has the value from our startup message.
async fn verify_settings(
    connection: &mut Connection,
    settings: &[(&str, &str)],
) -> Result<(), Error> {
    let names: Vec<String> = settings
        .iter()
        .map(|(name, _)| escape_literal(name))
        .collect();
    let sql = format!(
        "SELECT name FROM pg_catalog.pg_settings WHERE name IN ({}) AND source <> 'client'",
        names.join(", ")
    );
    let ignored: Vec<String> = connection.query_column(&sql).await?;
    if ignored.is_empty() {
        return Ok(());
    }
    Err(Error::Settings(format!(
        "walsoak's session settings did not take effect: {}. If a pooler or proxy drops the \
         startup parameter `options`, connect to PostgreSQL's direct endpoint. If a login trigger \
         sets them, exempt this role",
        ignored.join(", ")
    )))
}

/// Has the server end a query of ours within a second of our going, however we go.
async fn end_queries_with_client(connection: &mut Connection) -> Result<(), Error> {
    let sql = "SET client_connection_check_interval = '1s'";
    match connection.query(sql).await {
        Err(error) if error.sqlstate() != Some(INVALID_PARAMETER_VALUE) => Err(error),
        _ => Ok(()),
    }
}

/// Asking first means that an ordinary role leaves no error in the server's log.
async fn may_execute(connection: &mut Connection, function: &str) -> Result<bool, Error> {
    let sql =
        format!("SELECT pg_catalog.has_function_privilege('pg_catalog.{function}', 'EXECUTE')");
    connection.query_one(&sql).await?.is(0)
}

async fn system_id_if_permitted(connection: &mut Connection) -> Result<Option<u64>, Error> {
    if !may_execute(connection, "pg_control_system()").await? {
        return Ok(None);
    }
    Ok(Some(system_id(connection).await?))
}

async fn system_id(connection: &mut Connection) -> Result<u64, Error> {
    let sql = "SELECT system_identifier FROM pg_catalog.pg_control_system()";
    // SQL shows the unsigned identifier as a bigint.
    let signed: i64 = connection.query_one(sql).await?.get(0)?;
    Ok(signed as u64)
}
