//! Tells the user what to do about a connection that failed.
//!
//! A server may translate its messages, so they are told apart by SQLSTATE and by the names of
//! settings and files, which stay the same in every language.

use std::io::{self, ErrorKind};

use nix::errno::Errno;
use postgres_protocol::escape::escape_identifier;
use rustls::{AlertDescription, CertificateError};

use super::auth::NO_PASSWORD;
use super::host::Host;
use super::settings::Settings;
use crate::sqlstate::{
    CANNOT_CONNECT_NOW, FEATURE_NOT_SUPPORTED, INSUFFICIENT_PRIVILEGE,
    INVALID_AUTHORIZATION_SPECIFICATION, INVALID_CATALOG_NAME, INVALID_PASSWORD,
    OBJECT_NOT_IN_PREREQUISITE_STATE, PROTOCOL_VIOLATION, TOO_MANY_CONNECTIONS,
};
use crate::{Error, ServerMessage};

const PASSWORD_SOURCES: &str = "the connection string, PGPASSWORD or the password file (~/.pgpass)";
const WRONG_PORT_ADVICE: &str =
    "Check that this is a PostgreSQL server's port, and see that server's log.";
pub(crate) const WAL_LEVEL_ADVICE: &str = "\
    Set wal_level = logical and max_wal_senders above 0, then restart the server. On Amazon RDS \
    and Aurora, set rds.logical_replication = 1 in the parameter group; on Cloud SQL, the flag \
    cloudsql.logical_decoding = on; on Azure, the server parameter wal_level = logical.";

/// Wraps the failure of one attempt with its remedy.
pub(super) fn explain(settings: &Settings, target: String, cause: Error) -> Error {
    if let Some(error) = as_tls_error(&cause) {
        let (problem, remedy) = explain_tls_error(error);
        return connect_error(target, Error::Security(problem), Some(remedy.into()));
    }
    let remedy = match &cause {
        Error::Server(message) => for_server_error(message, settings.get("user")),
        Error::Security(text) if text == NO_PASSWORD => {
            Some(format!("Give it in {PASSWORD_SOURCES}."))
        }
        Error::Io(error) => for_io_error(error, settings).map(String::from),
        Error::Closed | Error::Protocol(_) => Some(WRONG_PORT_ADVICE.into()),
        _ => None,
    };
    connect_error(target, cause, remedy)
}

/// Wraps the failure to look up a host's name with its remedy.
pub(super) fn unresolved(host: &Host, cause: Error) -> Error {
    let remedy =
        "Check the host's name. A port goes in port=, and a socket's directory starts with /.";
    connect_error(host.to_string(), cause, Some(remedy.into()))
}

fn connect_error(target: String, cause: Error, remedy: Option<String>) -> Error {
    Error::Connect {
        target,
        cause: Box::new(cause),
        remedy,
    }
}

/// Returns the last failure, with a line added to its remedy for each failure before it.
pub(super) fn summarize(mut failures: Vec<Error>) -> Error {
    debug_assert!(
        failures
            .iter()
            .all(|failure| matches!(failure, Error::Connect { .. })),
        "every failure comes from `explain` or `unresolved`"
    );
    let Some(Error::Connect {
        target,
        cause,
        remedy,
    }) = failures.pop()
    else {
        return io::Error::other("the host's name has no address").into();
    };
    let mut lines = Vec::new();
    if let Some(remedy) = remedy {
        lines.push(remedy);
    }
    for failure in &failures {
        if let Error::Connect { target, cause, .. } = failure {
            lines.push(format!("Also tried {target}: {cause}"));
        }
    }
    let remedy = if lines.is_empty() {
        None
    } else {
        Some(lines.join("\n"))
    };
    Error::Connect {
        target,
        cause,
        remedy,
    }
}

/// Adds advice to an error about `wal_level`. A server on which it is too low accepts the
/// connection, and objects only when it is asked for a slot.
pub(crate) fn with_wal_level_advice(mut error: Error) -> Error {
    if let Error::Server(message) = &mut error
        && message.sqlstate == OBJECT_NOT_IN_PREREQUISITE_STATE
        && message.message.contains("wal_level")
    {
        message.hint = Some(WAL_LEVEL_ADVICE.into());
    }
    error
}

fn for_server_error(error: &ServerMessage, user: &str) -> Option<String> {
    let role = escape_identifier(user);
    let remedy = match error.sqlstate.as_str() {
        INVALID_PASSWORD => {
            format!("Check the user's name, and the password in {PASSWORD_SOURCES}.")
        }
        INVALID_AUTHORIZATION_SPECIFICATION => for_invalid_authorization(&error.message, &role),
        INVALID_CATALOG_NAME => {
            "Name an existing database in dbname, or after the host in a URL.".into()
        }
        INSUFFICIENT_PRIVILEGE => for_insufficient_privilege(error, &role)?,
        TOO_MANY_CONNECTIONS => for_too_many_connections(&error.message).into(),
        CANNOT_CONNECT_NOW => {
            "Wait until the server has started or recovered. A standby needs hot_standby = on."
                .into()
        }
        FEATURE_NOT_SUPPORTED if error.message.contains("MULE_INTERNAL") => {
            "walsoak reads UTF-8, to which this database's encoding cannot be converted: use \
             another database."
                .into()
        }
        PROTOCOL_VIOLATION | FEATURE_NOT_SUPPORTED => {
            "A connection pooler or proxy seems to be in the way, and replication cannot pass \
             through one: connect to PostgreSQL's direct endpoint."
                .into()
        }
        _ => return None,
    };
    Some(remedy)
}

fn for_invalid_authorization(message: &str, role: &str) -> String {
    if message.contains("pg_hba.conf") {
        return "Add a line for this address, database and user to pg_hba.conf, and reload the \
                server. Logical replication needs the database's name there, not `replication`. \
                If the server admits only encrypted connections, set sslmode=require."
            .into();
    }
    format!(
        "Check that the role {role} exists and may log in, and that you have what its line in \
         pg_hba.conf asks for: a client certificate (sslcert, sslkey) or the same account name."
    )
}

fn for_insufficient_privilege(error: &ServerMessage, role: &str) -> Option<String> {
    if error.message.contains("WAL") || error.message.contains("walsender") {
        return Some(format!(
            "Run ALTER ROLE {role} REPLICATION. On Amazon RDS and Aurora, run GRANT \
             rds_replication TO {role}."
        ));
    }
    let detail = error.detail.as_deref().unwrap_or_default();
    if error.message.contains("CONNECT") || detail.contains("CONNECT") {
        return Some(format!("Run GRANT CONNECT ON DATABASE ... TO {role}."));
    }
    None
}

fn for_too_many_connections(message: &str) -> &'static str {
    if !message.contains("max_wal_senders") {
        return "Close other sessions, or raise max_connections or the CONNECTION LIMIT of the \
                role or database.";
    }
    // The message ends with "(currently 0)" if the server allows no walsender at all.
    if message.contains(" 0)") {
        return WAL_LEVEL_ADVICE;
    }
    "End a walsender that pg_stat_replication lists, or raise max_wal_senders and restart the \
     server."
}

fn for_io_error(error: &io::Error, settings: &Settings) -> Option<&'static str> {
    let remedy = match error.kind() {
        _ if error.raw_os_error() == Some(Errno::EMFILE as i32) => {
            "Raise ulimit -n, or lower --writers. Each writer needs two file descriptors."
        }
        ErrorKind::ConnectionRefused => {
            "Check that the server is running, and that its port and listen_addresses match."
        }
        ErrorKind::NotFound | ErrorKind::NotADirectory => {
            "Check that the server is running. Set host to its unix_socket_directories, or to its \
             name for TCP."
        }
        ErrorKind::PermissionDenied => {
            "Run as an account that may use the socket, or connect over TCP."
        }
        ErrorKind::TimedOut | ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable => {
            "Check the address, and any firewall, security group or VPN on the way. For a slow \
             server, raise connect_timeout."
        }
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => {
            if settings.get("sslnegotiation") == "direct" {
                "sslnegotiation=direct needs PostgreSQL 17 or newer with ssl = on: remove it for \
                 other servers."
            } else {
                WRONG_PORT_ADVICE
            }
        }
        // A session of the wrong kind is reported with this kind of error.
        ErrorKind::Other => {
            "List a server of the right kind in host, or change target_session_attrs."
        }
        _ => return None,
    };
    Some(remedy)
}

/// Finds the error of rustls, which tokio-rustls wraps in an I/O error.
fn as_tls_error(error: &Error) -> Option<&rustls::Error> {
    match error {
        Error::Io(error) => error.get_ref()?.downcast_ref(),
        _ => None,
    }
}

/// Returns the cause in plain words, and the remedy.
fn explain_tls_error(error: &rustls::Error) -> (String, &'static str) {
    match error {
        rustls::Error::InvalidCertificate(error) => explain_certificate_error(error),
        rustls::Error::AlertReceived(alert) if is_about_our_certificate(*alert) => (
            format!("the server refused the client certificate ({alert:?})"),
            "Set sslcert to a current certificate from an authority in the server's ssl_ca_file.",
        ),
        error => (
            format!("TLS failed: {error}"),
            "The server needs TLS 1.2 or 1.3, and an RSA (2048 bits or more), P-256, P-384 or \
             Ed25519 key.",
        ),
    }
}

fn is_about_our_certificate(alert: AlertDescription) -> bool {
    matches!(
        alert,
        AlertDescription::UnknownCA
            | AlertDescription::BadCertificate
            | AlertDescription::CertificateExpired
            | AlertDescription::CertificateRevoked
            | AlertDescription::UnsupportedCertificate
    )
}

/// Returns what is wrong with the server's certificate, and the remedy.
fn explain_certificate_error(error: &CertificateError) -> (String, &'static str) {
    match error {
        CertificateError::UnknownIssuer | CertificateError::BadSignature => (
            "the server's certificate was not issued by a trusted authority".into(),
            "Set sslrootcert to the file with the server's root certificate, which must not have \
             expired. Managed services offer it for download.",
        ),
        CertificateError::Expired | CertificateError::NotValidYet => (
            "the server's certificate has expired or is not valid yet".into(),
            "Renew the certificate, or correct this machine's clock.",
        ),
        CertificateError::NotValidForNameContext {
            expected,
            presented,
        } => (
            format!(
                "the server's certificate is for {presented:?} and not for {:?}",
                expected.to_str()
            ),
            "Set host to a name in the certificate, with the address in hostaddr if need be, or \
             use sslmode=verify-ca.",
        ),
        error => (
            format!("the server's certificate is not acceptable: {error}"),
            "Give the server an X.509 v3 certificate for server authentication, signed with \
             SHA-256 or better.",
        ),
    }
}
