//! A native client for PostgreSQL logical replication, and a decoder for `pgoutput`: the parts of
//! the `walsoak` command that are of use to other programs.
//!
//! - [`connect::Settings`] reads a connection string as psql does.
//! - [`replication::Client`] makes slots and starts a [`replication::EventStream`].
//! - [`pgoutput::Decoder`] turns bytes into [`pgoutput::Message`]s, and needs no connection.

pub mod connect;
pub mod pgoutput;
pub mod replication;

mod actor;
mod capacity;
mod cli;
mod cluster;
mod consumer;
mod diagnose;
mod diff;
mod error;
mod experiment;
mod faults;
mod hunt;
mod load;
mod lsn;
mod measure;
mod metrics;
mod model;
mod monitor;
mod plan;
mod preflight;
mod rehearse;
mod render;
mod run;
mod runfile;
mod server;
mod sqlstate;
mod timestamp;
mod tracker;
mod verify;
mod workload;

pub use error::{Error, ServerMessage};
pub use lsn::{Lsn, ParseLsnError};
pub use timestamp::Timestamp;

/// For this package's own binary and tests. Not part of the API: it changes without notice.
#[doc(hidden)]
pub mod internal {
    pub use crate::cli::main;
    pub use crate::cluster::{Cluster, Installation, Pair};
    pub use crate::hunt::{Finding, HuntObserver, HuntReport, HuntRequest, run as hunt};
    pub use crate::replication::stream::stream_from;
}
