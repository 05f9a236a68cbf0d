//! The handle through which a run opens every session on one server.

use std::sync::Arc;

use postgres_protocol::escape::escape_literal;

use super::facts::{Facts, Topic};
use super::objects::ObjectList;
use super::run_lock::register_session;
use crate::Error;
use crate::cluster::Cluster;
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

/// Says where a server is.
#[derive(Clone)]
pub struct Endpoint {
    pub settings: Settings,
    /// This is set if the server is a throwaway one of our own.
    pub cluster: Option<Arc<Cluster>>,
}

/// One server, as one run sees it.
pub struct Server {
    /// These are pinned to the host that the first connection reached.
    pub settings: Settings,
    pub cluster: Option<Arc<Cluster>>,
    pub run_id: RunId,
    pub facts: Facts,
    /// What the run has made there.
    pub objects: ObjectList,
    /// This publication of the user's may hold the run's tables too, and no other.
    pub their_publication: Option<String>,
    system_id: Option<u64>,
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
        let settings = endpoint.settings.pinned_to(&first);
        let mut server = Server {
            cluster: endpoint.cluster.clone(),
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
            settings: self.settings.clone(),
            cluster: self.cluster.clone(),
        };
        Server::find(&endpoint, self.run_id, self.objects.clone()).await
    }

    /// This is unknown where the role may not read it.
    pub fn system_id(&self) -> Option<u64> {
        self.system_id
    }

    pub fn is_same_cluster(&self, other: &Server) -> bool {
        self.system_id == other.system_id && self.facts.usage.started == other.facts.usage.started
    }

    /// Opens a session for SQL, with `settings` on top of our usual ones.
    pub async fn connect(&self, settings: &[(&str, &str)]) -> Result<Connection, Error> {
        let all = self.session_settings(&SQL_SESSION, settings);
        let mut connection = Connection::open(&self.settings, &all).await?;
        self.set_up_session(&mut connection, &all).await?;
        Ok(connection)
    }

    /// Opens a session whose commits wait for no standby, since that could be our own reader.
    pub async fn admin(&self) -> Result<Connection, Error> {
        self.connect(&[("synchronous_commit", "local"), ("lock_timeout", "30s")])
            .await
    }

    pub async fn replication(&self, settings: &[(&str, &str)]) -> Result<Client, Error> {
        let all = self.session_settings(&[], settings);
        let mut client = Client::connect_with(&self.settings, &all).await?;
        self.set_up_session(client.connection(), &all).await?;
        Ok(client)
    }

    /// Removes what the run has made. With `keep_tables`, its schema and publication stay.
    pub async fn clean(&self, keep_tables: bool) -> Result<(), Error> {
        let mut admin = self.admin().await?;
        let result = self
            .objects
            .remove_all(&mut admin, &self.settings, self.run_id, keep_tables)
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
        register_session(connection, self.run_id).await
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

/// It asks first, so that an ordinary role leaves no error in the server's log.
async fn system_id_if_permitted(connection: &mut Connection) -> Result<Option<u64>, Error> {
    let sql =
        "SELECT pg_catalog.has_function_privilege('pg_catalog.pg_control_system()', 'EXECUTE')";
    if !connection.query_one(sql).await?.is(0)? {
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
