//! Defines the options of a slot and of a stream, and checks that a server supports them.
//!
//! The manual lists pgoutput's options and the protocol version that each needs:
//! <https://www.postgresql.org/docs/current/protocol-logical-replication.html>

use std::fmt;

use postgres_protocol::escape::escape_identifier;

use crate::Error;

/// The options for making a slot. The default is a temporary slot.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SlotOptions {
    /// If this is set, the slot outlives the connection. It then retains WAL until it is dropped.
    pub durable: bool,
    /// If this is set, the slot sends transactions when they are prepared. It needs PostgreSQL 15,
    /// and applies to every later stream from the slot.
    pub two_phase: bool,
    /// If this is set, standbys that synchronize slots keep a copy, which can be read once one of
    /// them is promoted. It needs PostgreSQL 17 and `durable`.
    pub failover: bool,
}

/// Says what the server does with a transaction that outgrows `logical_decoding_work_mem`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Streaming {
    /// The server spills the transaction to disk, and sends it once it has committed.
    #[default]
    Off,
    /// The server sends the transaction in segments while it runs. This needs protocol 2.
    On,
    /// The server does as for `On`, and adds the LSN and time to each abort. This needs protocol 4.
    Parallel,
}

impl fmt::Display for Streaming {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Streaming::Off => "off",
            Streaming::On => "on",
            Streaming::Parallel => "parallel",
        })
    }
}

/// The options that a stream passes to pgoutput.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamOptions {
    /// The publications, by their exact names. Each must be older than the slot.
    pub publications: Vec<String>,
    /// The protocol version, 1 to 4. `None` takes the newest that the server has.
    pub proto: Option<u8>,
    /// This says what the server does with large transactions.
    pub streaming: Streaming,
    /// If this is set, transactions arrive when they are prepared. It needs protocol 3, and applies
    /// to every later stream from the slot.
    pub two_phase: bool,
    /// If this is set, values arrive in their binary form.
    pub binary: bool,
    /// If this is set, the stream includes what `pg_logical_emit_message` writes.
    pub messages: bool,
}

impl StreamOptions {
    /// Makes options that ask these publications for whole, committed transactions as text.
    pub fn new(publications: impl IntoIterator<Item = impl Into<String>>) -> Self {
        StreamOptions {
            publications: publications.into_iter().map(Into::into).collect(),
            proto: None,
            streaming: Streaming::Off,
            two_phase: false,
            binary: false,
            messages: false,
        }
    }

    /// Chooses the protocol version for a server of version `major`. It fails if the server or
    /// that protocol lacks something that the options ask for.
    pub(crate) fn proto_for(&self, major: u32) -> Result<u8, Error> {
        if major < 14 {
            return Err(Error::Settings(format!(
                "PostgreSQL 14 or newer is needed, and this server is {major}"
            )));
        }
        let proto = self.proto.unwrap_or(newest_proto(major));
        if !(1..=4).contains(&proto) {
            return Err(Error::Settings(format!(
                "there is no protocol {proto}: choose 1 to 4"
            )));
        }
        let require = |feature: &str, needed| check_feature(feature, needed, proto, major);
        if self.streaming == Streaming::Parallel {
            require("parallel streaming", 4)?;
        }
        if self.two_phase {
            require("two-phase decoding", 3)?;
        }
        if self.streaming == Streaming::On {
            require("streaming", 2)?;
        }
        require(&format!("protocol {proto}"), proto)?;
        Ok(proto)
    }

    /// Writes the option list of START_REPLICATION. It leaves out the options that are off, because
    /// a server refuses an option that it does not know, whatever its value.
    pub(super) fn render(&self, major: u32) -> Result<String, Error> {
        if self.publications.is_empty() {
            return Err(Error::Settings("name at least one publication".into()));
        }
        let names: Vec<String> = self
            .publications
            .iter()
            .map(|name| escape_identifier(name))
            .collect();
        // Replication commands have no E'' strings, so doubling the quote is the only escape.
        let names = names.join(",").replace('\'', "''");
        let proto = self.proto_for(major)?;
        let mut list = format!("proto_version '{proto}', publication_names '{names}'");
        if self.streaming != Streaming::Off {
            list += &format!(", streaming '{}'", self.streaming);
        }
        if self.two_phase {
            list += ", two_phase 'on'";
        }
        if self.binary {
            list += ", binary 'on'";
        }
        if self.messages {
            list += ", messages 'on'";
        }
        Ok(list)
    }
}

/// Returns the newest protocol version that a server of version `major` has.
fn newest_proto(major: u32) -> u8 {
    debug_assert!(major >= 14, "`proto_for` refuses older servers first");
    match major {
        14 => 2,
        15 => 3,
        _ => 4,
    }
}

/// Checks that a feature that came with protocol `needed` works with both the server and the
/// chosen protocol.
fn check_feature(feature: &str, needed: u8, proto: u8, major: u32) -> Result<(), Error> {
    if needed > newest_proto(major) {
        // Protocol 3 came with PostgreSQL 15, and protocol 4 with PostgreSQL 16.
        let version = needed + 12;
        return Err(Error::Settings(format!(
            "{feature} needs PostgreSQL {version} or newer, and this server is {major}"
        )));
    }
    if needed > proto {
        return Err(Error::Settings(format!(
            "{feature} needs protocol {needed} or newer, not {proto}"
        )));
    }
    Ok(())
}
