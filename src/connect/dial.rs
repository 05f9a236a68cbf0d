//! Opens a session. It tries the hosts, their addresses, and TLS or none, in [libpq's order].
//!
//! [libpq's order]: https://www.postgresql.org/docs/current/libpq-connect.html#LIBPQ-MULTIPLE-HOSTS

use std::io;
use std::net::SocketAddr;

use nix::unistd::{Uid, User};
use tokio::net::{TcpStream, UnixStream};
use tracing::debug;

use super::connection::Connection;
use super::dial_options::TargetSession;
use super::host::{Host, ServerAddress, socket_path};
use super::settings::Settings;
use super::tls::{Channel, SslMode};
use super::{auth, remedy};
use crate::Error;
use crate::sqlstate::{
    CANNOT_CONNECT_NOW, INVALID_AUTHORIZATION_SPECIFICATION, PROTOCOL_VIOLATION,
};

impl Connection {
    /// Connects, authenticates and waits until the server is ready. The `startup` parameters
    /// override the user's.
    pub async fn open(settings: &Settings, startup: &[(&str, &str)]) -> Result<Connection, Error> {
        let options = &settings.dial_options;
        let hosts = options.in_order(settings.hosts.iter().collect());
        let mut failures = Vec::new();
        for &wanted in options.passes {
            failures.clear();
            for &host in &hosts {
                let lookup = async { Ok(host.addresses(options.wants_primary()).await?) };
                let addresses = match options.with_timeout(lookup).await {
                    Ok(addresses) => addresses,
                    Err(cause) => {
                        debug!(%host, %cause, "cannot resolve the host's name");
                        failures.push(remedy::unresolved(host, cause));
                        continue;
                    }
                };
                for address in options.in_order(addresses) {
                    let attempt = ConnectAttempt {
                        settings,
                        startup,
                        host,
                        address: &address,
                    };
                    // Without the box, every future that connects would hold the TLS state.
                    let failure = match Box::pin(attempt.run(wanted)).await {
                        Ok(connection) => return Ok(connection),
                        Err(failure) => failure,
                    };
                    let is_final = ends_the_search(&failure);
                    failures.push(failure);
                    if is_final {
                        return Err(remedy::summarize(failures));
                    }
                }
            }
        }
        // The last failure is the one reported. That of the host that last worked says the most.
        if settings.hosts.len() > 1 && settings.hosts[0].pinned.is_some() && !failures.is_empty() {
            failures.rotate_left(1);
        }
        Err(remedy::summarize(failures))
    }
}

/// A server that answers with an error ends the search, unless it is not taking connections yet.
fn ends_the_search(failure: &Error) -> bool {
    match failure.sqlstate() {
        Some(sqlstate) => sqlstate != CANNOT_CONNECT_NOW,
        None => !failure.is_transient(),
    }
}

/// An attempt to open a session at one address of one host.
struct ConnectAttempt<'a> {
    settings: &'a Settings,
    startup: &'a [(&'a str, &'a str)],
    host: &'a Host,
    address: &'a ServerAddress,
}

/// A failure to connect or to authenticate.
struct ConnectFailure {
    cause: Error,
    /// This is true if switching TLS on or off could avoid the failure.
    may_fall_back: bool,
}

impl<E: Into<Error>> From<E> for ConnectFailure {
    fn from(cause: E) -> Self {
        ConnectFailure {
            cause: cause.into(),
            may_fall_back: false,
        }
    }
}

impl ConnectAttempt<'_> {
    /// Makes the attempt within `connect_timeout`. An error comes with its remedy.
    async fn run(&self, wanted: TargetSession) -> Result<Connection, Error> {
        let server = self.host.describe(self.address);
        debug!(%server, "connecting");
        let options = &self.settings.dial_options;
        match options.with_timeout(self.open_session(wanted)).await {
            Ok(connection) => {
                debug!(%server, backend_pid = connection.backend_pid(), "connected");
                Ok(connection)
            }
            Err(cause) => {
                debug!(%server, %cause, "cannot connect");
                Err(remedy::explain(self.settings, server, cause))
            }
        }
    }

    async fn open_session(&self, wanted: TargetSession) -> Result<Connection, Error> {
        let mut connection = self.authenticate_with_fallback().await?;
        auth::await_ready(&mut connection).await?;
        if connection.parameter("server_encoding") == Some("SQL_ASCII") {
            // Such a database holds any bytes. Asked for UTF-8, it would answer with an error
            // wherever a name or a value is not that.
            connection
                .query("SET client_encoding = 'SQL_ASCII'")
                .await?;
        }
        if let Some(actual) = session_mismatch(&mut connection, wanted).await? {
            connection.close();
            let attrs = self.settings.get("target_session_attrs");
            // An I/O error counts as transient, and during a failover this one is.
            let error = io::Error::other(format!("{actual}, and target_session_attrs is {attrs}"));
            return Err(error.into());
        }
        connection.connected_host = Some(Host {
            pinned: Some(self.address.clone()),
            ..self.host.clone()
        });
        Ok(connection)
    }

    /// `sslmode=allow` starts without TLS and `prefer` with it. Each falls back on the other way.
    async fn authenticate_with_fallback(&self) -> Result<Connection, Error> {
        let mode = self.settings.tls.mode;
        let ask_for_tls = mode >= SslMode::Prefer;
        let first = match self.authenticate(ask_for_tls).await {
            Ok(connection) => return Ok(connection),
            Err(failure) => failure,
        };
        let has_fallback = matches!(mode, SslMode::Allow | SslMode::Prefer);
        if !has_fallback || !first.may_fall_back {
            return Err(first.cause);
        }
        debug!(host = %self.host, cause = %first.cause, tls = !ask_for_tls, "falling back");
        match self.authenticate(!ask_for_tls).await {
            Ok(connection) => Ok(connection),
            Err(second) => Err(more_informative(first.cause, second.cause)),
        }
    }

    async fn authenticate(&self, ask_for_tls: bool) -> Result<Connection, ConnectFailure> {
        let (mut connection, channel) = match self.address {
            ServerAddress::Tcp(address) => self.connect_tcp(address, ask_for_tls).await?,
            ServerAddress::Unix { directory, port } => self.connect_unix(directory, *port).await?,
        };
        debug!(host = %self.host, tls = channel.encrypted, "authenticating");
        let password = self.host.password.as_deref();
        let result = auth::authenticate(
            &mut connection,
            self.settings,
            self.startup,
            password,
            &channel,
        )
        .await;
        let Err(cause) = result else {
            return Ok(connection);
        };
        // A Unix socket never has TLS, and a server that declined TLS leaves no other way to try.
        let has_other_way =
            matches!(self.address, ServerAddress::Tcp(_)) && ask_for_tls == channel.encrypted;
        let was_rejected = cause
            .sqlstate()
            .is_some_and(|sqlstate| sqlstate != CANNOT_CONNECT_NOW);
        Err(ConnectFailure {
            cause,
            may_fall_back: has_other_way && was_rejected,
        })
    }

    async fn connect_unix(
        &self,
        directory: &str,
        port: u16,
    ) -> Result<(Connection, Channel), Error> {
        let mut path = socket_path(directory, port);
        // libpq writes "@" for the NUL that starts a name in the abstract namespace.
        if let Some(name) = path.strip_prefix('@') {
            path = format!("\0{name}");
        }
        let stream = UnixStream::connect(path).await?;
        if let Some(required) = self.settings.keywords.get("requirepeer") {
            check_peer(&stream, required)?;
        }
        Ok((Connection::new(Box::new(stream)), Channel::default()))
    }

    async fn connect_tcp(
        &self,
        address: &SocketAddr,
        ask_for_tls: bool,
    ) -> Result<(Connection, Channel), ConnectFailure> {
        let mut stream = TcpStream::connect(address).await?;
        self.settings.dial_options.configure_socket(&stream)?;
        let tls = &self.settings.tls;
        let use_tls = ask_for_tls && tls.negotiate(&mut stream).await?;
        if !use_tls {
            return Ok((Connection::new(Box::new(stream)), Channel::default()));
        }
        let result = tls.handshake(stream, &self.host.name).await;
        result.map_err(|cause| ConnectFailure {
            cause,
            may_fall_back: true,
        })
    }
}

/// Chooses the error to report when the first way and the fallback have both failed. If the
/// fallback was simply not allowed, that says nothing about what went wrong with the first way.
fn more_informative(first: Error, fallback: Error) -> Error {
    if matches!(
        fallback.sqlstate(),
        Some(INVALID_AUTHORIZATION_SPECIFICATION | PROTOCOL_VIOLATION)
    ) {
        return first;
    }
    if matches!(fallback, Error::Security(_))
        && first.sqlstate() != Some(INVALID_AUTHORIZATION_SPECIFICATION)
    {
        return first;
    }
    fallback
}

/// Checks that the server runs as the account that `requirepeer` names.
fn check_peer(stream: &UnixStream, required: &str) -> Result<(), Error> {
    let uid = stream.peer_cred()?.uid();
    let actual = match User::from_uid(Uid::from_raw(uid)) {
        Ok(Some(user)) => user.name,
        Ok(None) | Err(_) => format!("uid {uid}"),
    };
    if actual == required {
        return Ok(());
    }
    Err(Error::Security(format!(
        "the server runs as {actual}, which is not the account in requirepeer"
    )))
}

/// Describes the session if it is not of the kind that is wanted.
async fn session_mismatch(
    connection: &mut Connection,
    wanted: TargetSession,
) -> Result<Option<&'static str>, Error> {
    if wanted == TargetSession::Any {
        return Ok(None);
    }
    let sql = "SELECT pg_catalog.pg_is_in_recovery(), \
               pg_catalog.current_setting('transaction_read_only')::bool";
    let row = connection.query_one(sql).await?;
    let is_standby = row.is(0)?;
    let is_read_only = row.is(1)?;
    Ok(match wanted {
        TargetSession::Primary if is_standby => Some("the server is a standby"),
        TargetSession::Standby if !is_standby => Some("the server is a primary"),
        TargetSession::ReadWrite if is_read_only => Some("the session is read-only"),
        TargetSession::ReadOnly if !is_read_only => Some("the session can write"),
        _ => None,
    })
}
