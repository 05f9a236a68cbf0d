//! The run file: everything that a run found out, as one JSON document.

mod config;
pub mod evidence;
mod format;
mod from_diff;
mod from_snapshot;
pub mod stored;

#[cfg(test)]
pub use format::FindingExample;
pub use format::{
    ConsumerSection, RunFile, SessionSection, StreamSection, SubscriberSection, WrittenSection,
};
