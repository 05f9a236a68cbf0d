//! Runs the [replication commands] that come before a stream, and starts the stream.
//!
//! [replication commands]: https://www.postgresql.org/docs/current/protocol-replication.html

use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::options::{SlotOptions, StreamOptions};
use super::stream::EventStream;
use crate::connect::frames::{tag, unexpected};
use crate::connect::{Connection, Settings, with_wal_level_advice};
use crate::sqlstate::SYNTAX_ERROR;
use crate::{Error, Lsn};

/// A config reload can change how values are written in mid-stream, unless the session pins them.
const PINNED_FORMATS: [(&str, &str); 5] = [
    ("DateStyle", "ISO"),
    ("TimeZone", "UTC"),
    ("IntervalStyle", "postgres"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
];

/// The answer to `IDENTIFY_SYSTEM`. It says which cluster a server belongs to, and how far its WAL
/// goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct SystemIdentity {
    /// The cluster's system identifier. A primary shares it with its physical copies.
    pub system_id: u64,
    /// The current timeline. Each promotion raises it.
    pub timeline: u32,
    /// The LSN up to which WAL is flushed and can be sent.
    pub flush_lsn: Lsn,
}

/// A connection to a walsender. It needs a tokio runtime with I/O and time enabled.
///
/// Values arrive in UTF-8 (unconverted from a `SQL_ASCII` database), with ISO dates in UTC.
pub struct Client {
    connection: Connection,
}

impl Client {
    /// Connects and authenticates.
    pub async fn connect(settings: &Settings) -> Result<Client, Error> {
        Self::connect_with(settings, &[]).await
    }

    /// Connects as [`Client::connect`] does, and sets the server parameters in `session`.
    pub(crate) async fn connect_with(
        settings: &Settings,
        session: &[(&str, &str)],
    ) -> Result<Client, Error> {
        let mut startup = vec![("replication", "database")];
        startup.extend_from_slice(&PINNED_FORMATS);
        startup.extend_from_slice(session);
        let connection = Connection::open(settings, &startup).await?;
        let mut client = Client { connection };
        match client.identify_system().await {
            Ok(_) => Ok(client),
            Err(error) if error.sqlstate() == Some(SYNTAX_ERROR) => Err(Error::Settings(
                "the server took the replication connection for an ordinary one, so a connection \
                 pooler or proxy is in the way: connect to PostgreSQL's direct endpoint"
                    .into(),
            )),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn connection(&mut self) -> &mut Connection {
        &mut self.connection
    }

    /// Asks who the server is. Resume a stream only on the cluster where it began.
    pub async fn identify_system(&mut self) -> Result<SystemIdentity, Error> {
        let row = self.connection.query_one("IDENTIFY_SYSTEM").await?;
        Ok(SystemIdentity {
            system_id: row.get(0)?,
            timeline: row.get(1)?,
            flush_lsn: row.get(2)?,
        })
    }

    /// Makes a pgoutput slot and returns the LSN from which it has every commit.
    ///
    /// The server first waits for all transactions that have written and are still open.
    pub async fn create_slot(&mut self, name: &str, options: SlotOptions) -> Result<Lsn, Error> {
        let major = self.connection.major_version();
        if options.two_phase && major < 15 {
            return Err(Error::Settings(format!(
                "two-phase decoding needs PostgreSQL 15 or newer, and this server is {major}"
            )));
        }
        if options.failover && major < 17 {
            return Err(Error::Settings(format!(
                "a failover slot needs PostgreSQL 17 or newer, and this server is {major}"
            )));
        }
        // PostgreSQL 14 has only the older syntax, which lacks FAILOVER.
        let option_list = match (options.failover, options.two_phase) {
            (true, true) => "(SNAPSHOT 'nothing', FAILOVER, TWO_PHASE)",
            (true, false) => "(SNAPSHOT 'nothing', FAILOVER)",
            (false, true) => "NOEXPORT_SNAPSHOT TWO_PHASE",
            (false, false) => "NOEXPORT_SNAPSHOT",
        };
        let command = format!(
            "CREATE_REPLICATION_SLOT {}{} LOGICAL pgoutput {option_list}",
            escape_identifier(name),
            if options.durable { "" } else { " TEMPORARY" },
        );
        let result = self.connection.query_one(&command).await;
        let row = result.map_err(with_wal_level_advice)?;
        let consistent_point = row.get(1)?;
        Ok(consistent_point)
    }

    /// Makes a temporary pgoutput slot at the LSN of the slot `source`, and returns that LSN.
    /// `source` may be in use, and is left as it is.
    pub async fn copy_slot(&mut self, source: &str, name: &str) -> Result<Lsn, Error> {
        let source = escape_literal(source);
        let name = escape_literal(name);
        let sql = format!(
            "SELECT lsn FROM \
             pg_catalog.pg_copy_logical_replication_slot({source}, {name}, true, 'pgoutput')"
        );
        self.connection.query_one(&sql).await?.get(0)
    }

    /// Drops a slot. It fails while another connection uses that slot.
    pub async fn drop_slot(&mut self, name: &str) -> Result<(), Error> {
        let command = format!("DROP_REPLICATION_SLOT {}", escape_identifier(name));
        self.connection.query(&command).await?;
        Ok(())
    }

    /// Streams the transactions that commit at or after `from`, or after the slot's
    /// `confirmed_flush_lsn` if that is later.
    ///
    /// A slot [can return to an earlier LSN][slots] when the server restarts, so pass the last LSN
    /// that you confirmed rather than [`Lsn::ZERO`].
    ///
    /// [slots]: https://www.postgresql.org/docs/current/logicaldecoding-explanation.html
    pub async fn start(
        mut self,
        slot: &str,
        from: Lsn,
        options: &StreamOptions,
    ) -> Result<EventStream, Error> {
        let options = options.render(self.connection.major_version())?;
        let slot = escape_identifier(slot);
        self.connection.send_query(&format!(
            "START_REPLICATION SLOT {slot} LOGICAL {from} ({options})"
        ))?;
        match self.connection.receive().await? {
            (tag::COPY_BOTH_RESPONSE, _) => Ok(EventStream::new(self.connection)),
            (other, _) => Err(unexpected(other, "in place of CopyBothResponse")),
        }
    }
}
