//! The settings that choose among hosts, limit the wait for one, and configure its TCP socket.

use std::io;
use std::time::Duration;

use rand::seq::SliceRandom;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;

use super::keywords::Keywords;
use crate::Error;

const CONNECT_TIMEOUT_SECONDS: i32 = 10;
// With these defaults, a peer that has vanished from an idle connection is noticed after a minute.
const KEEPALIVES_IDLE_SECONDS: i32 = 30;
const KEEPALIVES_INTERVAL_SECONDS: i32 = 10;
const KEEPALIVES_COUNT: i32 = 3;

/// The kind of session that `target_session_attrs` asks for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TargetSession {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
}

/// Each value of `target_session_attrs` stands for one or two passes over the hosts.
const TARGET_SESSION_ATTRS: [(&str, &[TargetSession]); 6] = [
    ("any", &[TargetSession::Any]),
    ("read-write", &[TargetSession::ReadWrite]),
    ("read-only", &[TargetSession::ReadOnly]),
    ("primary", &[TargetSession::Primary]),
    ("standby", &[TargetSession::Standby]),
    (
        "prefer-standby",
        &[TargetSession::Standby, TargetSession::Any],
    ),
];

#[derive(Clone)]
pub(super) struct DialOptions {
    connect_timeout: Option<Duration>,
    keepalive: Option<TcpKeepalive>,
    tcp_user_timeout: Option<Duration>,
    load_balance_hosts: bool,
    /// The kind of session to look for in each pass over the hosts.
    pub passes: &'static [TargetSession],
}

impl DialOptions {
    pub fn new(keywords: &Keywords) -> Result<DialOptions, Error> {
        let keepalive = keepalive(keywords)?;
        let connect_timeout = positive(keywords, "connect_timeout", CONNECT_TIMEOUT_SECONDS)?;
        let keepalives_off = keywords.integer("keepalives")? == Some(0);
        let tcp_user_timeout = positive(keywords, "tcp_user_timeout", 0)?;
        Ok(DialOptions {
            connect_timeout: connect_timeout.map(|seconds| Duration::from_secs(seconds.into())),
            keepalive: if keepalives_off {
                None
            } else {
                Some(keepalive)
            },
            tcp_user_timeout: tcp_user_timeout.map(|millis| Duration::from_millis(millis.into())),
            load_balance_hosts: keywords.choice(
                "load_balance_hosts",
                &[("disable", false), ("random", true)],
            )?,
            passes: keywords.choice("target_session_attrs", &TARGET_SESSION_ATTRS)?,
        })
    }

    /// Whether only a primary will do, which a failover can move to any of the hosts.
    pub fn wants_primary(&self) -> bool {
        matches!(
            self.passes,
            [TargetSession::Primary | TargetSession::ReadWrite]
        )
    }

    /// Puts hosts or addresses in the order in which to try them.
    pub fn in_order<T>(&self, mut items: Vec<T>) -> Vec<T> {
        if self.load_balance_hosts {
            items.shuffle(&mut rand::rng());
        }
        items
    }

    /// Runs `work`, and fails if it takes longer than `connect_timeout`.
    pub async fn with_timeout<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let Some(limit) = self.connect_timeout else {
            return work.await;
        };
        match tokio::time::timeout(limit, work).await {
            Ok(result) => result,
            Err(_elapsed) => {
                let message = format!("no answer within {} s", limit.as_secs());
                Err(io::Error::new(io::ErrorKind::TimedOut, message).into())
            }
        }
    }

    pub fn configure_socket(&self, stream: &TcpStream) -> Result<(), Error> {
        stream.set_nodelay(true)?;
        let socket = SockRef::from(stream);
        if let Some(keepalive) = &self.keepalive
            && let Err(error) = socket.set_tcp_keepalive(keepalive)
        {
            return Err(Error::Settings(format!(
                "the system refuses the keepalives_* settings: {error}; lower them"
            )));
        }
        #[cfg(target_os = "linux")]
        socket.set_tcp_user_timeout(self.tcp_user_timeout)?;
        Ok(())
    }
}

/// Reads the `keepalives_*` settings. A value of zero leaves the system's default in place.
fn keepalive(keywords: &Keywords) -> Result<TcpKeepalive, Error> {
    let mut keepalive = TcpKeepalive::new();
    if let Some(seconds) = positive(keywords, "keepalives_idle", KEEPALIVES_IDLE_SECONDS)? {
        keepalive = keepalive.with_time(Duration::from_secs(seconds.into()));
    }
    if let Some(seconds) = positive(keywords, "keepalives_interval", KEEPALIVES_INTERVAL_SECONDS)? {
        keepalive = keepalive.with_interval(Duration::from_secs(seconds.into()));
    }
    if let Some(count) = positive(keywords, "keepalives_count", KEEPALIVES_COUNT)? {
        keepalive = keepalive.with_retries(count);
    }
    Ok(keepalive)
}

/// Reads a whole number, and returns `None` if it is zero or negative.
fn positive(keywords: &Keywords, keyword: &str, default: i32) -> Result<Option<u32>, Error> {
    let value = keywords.integer(keyword)?.unwrap_or(default);
    if value > 0 {
        Ok(Some(value.unsigned_abs()))
    } else {
        Ok(None)
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::super::conninfo;
    use super::*;

    /// Configures a socket. Returns its keepalive idle time, if any, and its user timeout.
    async fn socket_timeouts(conninfo: &str) -> (Option<Duration>, Option<Duration>) {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap())
            .await
            .unwrap();
        DialOptions::new(&conninfo::parse(conninfo).unwrap())
            .unwrap()
            .configure_socket(&stream)
            .unwrap();
        assert!(stream.nodelay().unwrap());
        let socket = SockRef::from(&stream);
        let idle = if socket.keepalive().unwrap() {
            Some(socket.tcp_keepalive_time().unwrap())
        } else {
            None
        };
        (idle, socket.tcp_user_timeout().unwrap())
    }

    #[tokio::test]
    async fn keepalives_are_on_unless_the_settings_say_otherwise() {
        let seconds = |count| Some(Duration::from_secs(count));
        assert_eq!(socket_timeouts("").await, (seconds(30), None));
        assert_eq!(
            socket_timeouts("keepalives_idle=5 tcp_user_timeout=9000").await,
            (seconds(5), seconds(9))
        );
        assert_eq!(socket_timeouts("keepalives=0").await, (None, None));
    }
}
