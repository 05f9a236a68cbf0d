//! Connects to a server, with the same settings that psql takes.
//!
//! [`Settings`] says where to connect and how. It follows the rules of
//! [libpq](https://www.postgresql.org/docs/current/libpq-connect.html) but does not link to it.

mod auth;
mod auth_policy;
mod certificate;
mod connection;
mod conninfo;
mod copy_in;
mod dial;
mod dial_options;
mod environment;
pub(crate) mod frames;
mod host;
mod keywords;
mod passfile;
mod query;
mod remedy;
mod service;
mod settings;
pub(crate) mod tcp_window;
mod tls;
mod verifier;

pub(crate) use connection::Connection;
pub(crate) use query::Row;
pub(crate) use remedy::{WAL_LEVEL_ADVICE, with_wal_level_advice};
pub use settings::Settings;
