//! What can go wrong between us and a server.

use std::{fmt, io};

use crate::pgoutput::DecodeError;
use crate::{Lsn, sqlstate};

/// A failure to reach, log in to or understand a server. Its text never holds a password.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The settings or options are malformed, or ask for something that cannot be honoured.
    #[error("{0}")]
    Settings(String),
    /// No session could be opened.
    #[error("cannot connect to {target}: {cause}{}", on_a_new_line(remedy))]
    #[non_exhaustive]
    Connect {
        /// The host and port, or the socket, that was tried last.
        target: String,
        /// Why it failed.
        cause: Box<Error>,
        /// What to do about it, where that is known.
        remedy: Option<String>,
    },
    /// The server's identity, encryption or way of logging in is not what the settings demand.
    #[error("{0}")]
    Security(String),
    /// The socket failed or timed out.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The server ended the connection or the stream without an error.
    #[error("the server closed the connection")]
    Closed,
    /// The server reported an error.
    #[error("{0}")]
    Server(Box<ServerMessage>),
    /// The server sent something that the protocol does not allow.
    #[error("protocol violation: {0}")]
    Protocol(String),
    /// A pgoutput message could not be decoded.
    #[error("at LSN {lsn}: {cause}")]
    #[non_exhaustive]
    Decode {
        /// Where the server says the message comes from.
        lsn: Lsn,
        /// What is wrong with it.
        cause: DecodeError,
    },
}

fn on_a_new_line(text: &Option<String>) -> String {
    match text {
        Some(text) => format!("\n{text}"),
        None => String::new(),
    }
}

impl Error {
    /// The five-character SQLSTATE, if the server reported this error.
    pub fn sqlstate(&self) -> Option<&str> {
        match self {
            Error::Server(message) => Some(&message.sqlstate),
            Error::Connect { cause, .. } => cause.sqlstate(),
            _ => None,
        }
    }

    /// Whether connecting again, a little later, can succeed with nobody changing anything.
    pub fn is_transient(&self) -> bool {
        match self {
            Error::Io(_) | Error::Closed => true,
            // A database gives that code at login while its `ALLOW_CONNECTIONS` is off.
            Error::Connect { cause, .. } => {
                cause.is_transient()
                    || cause.sqlstate() == Some(sqlstate::OBJECT_NOT_IN_PREREQUISITE_STATE)
            }
            Error::Server(message) => sqlstate::TRANSIENT.contains(&message.sqlstate.as_str()),
            _ => false,
        }
    }

    /// The server sends ReadyForQuery after an ERROR. After a FATAL it closes the connection.
    pub(crate) fn leaves_session_ready(&self) -> bool {
        matches!(self, Error::Server(message) if message.severity == "ERROR")
    }
}

/// An error or a notice from the server.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ServerMessage {
    /// `ERROR`, `FATAL`, `WARNING` and so on, never translated.
    pub severity: String,
    /// The five-character SQLSTATE.
    pub sqlstate: String,
    /// The primary message.
    pub message: String,
    /// More about the cause.
    pub detail: Option<String>,
    /// The server's advice.
    pub hint: Option<String>,
}

impl ServerMessage {
    /// Reads the [fields] of an ErrorResponse or a NoticeResponse.
    ///
    /// [fields]: https://www.postgresql.org/docs/current/protocol-error-fields.html
    pub(crate) fn parse(body: &[u8]) -> Self {
        let mut parsed = ServerMessage::default();
        for (code, value) in body.split(|&b| b == 0).filter_map(<[u8]>::split_first) {
            let value = String::from_utf8_lossy(value).into_owned();
            match code {
                b'S' | b'V' => parsed.severity = value,
                b'C' => parsed.sqlstate = value,
                b'M' => parsed.message = value,
                b'D' => parsed.detail = Some(value),
                b'H' => parsed.hint = Some(value),
                _ => {}
            }
        }
        parsed
    }
}

impl From<ServerMessage> for Error {
    fn from(message: ServerMessage) -> Self {
        Error::Server(Box::new(message))
    }
}

impl fmt::Display for ServerMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (SQLSTATE {})", self.message, self.sqlstate)?;
        let mut separator = ". ";
        for more in [&self.detail, &self.hint].into_iter().flatten() {
            write!(f, "{separator}{more}")?;
            if more.ends_with('.') {
                separator = " ";
            }
        }
        Ok(())
    }
}
