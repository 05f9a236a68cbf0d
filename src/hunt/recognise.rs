//! Tells which known bug a shrunk case shows.

use strum::VariantArray;

use super::case::{Case, Step, TOAST_CHUNK_BYTES, Target, Write};
use super::failure::{Failure, Oracle};
use super::known::KnownBug;
use crate::replication::Streaming;

/// The bug needs 4,096 changes. This leaves room for those of updates and deletes.
const FEWEST_CHANGES_FOR_LOST_ABORT: u32 = 2048;

/// `case` must be shrunk, so that the failure needs every feature that is left in it.
pub fn recognise(case: &Case, failure: &Failure, version: (u32, u32)) -> Option<KnownBug> {
    if failure.bug.is_some() {
        return failure.bug;
    }
    let mut bugs = KnownBug::VARIANTS.iter().copied();
    bugs.find(|&bug| bug.affects(version) && fits(bug, case, failure))
}

fn fits(bug: KnownBug, case: &Case, failure: &Failure) -> bool {
    let features = case.features();
    let has = |names: &[&str]| names.iter().any(|name| features.contains(name));
    let oracle = failure.oracle;
    let has_wrong_rows = matches!(oracle, Oracle::StreamRows | Oracle::SubscriberRows);
    let mut modes = case.modes().iter();
    let streams = modes.any(|mode| mode.streaming != Streaming::Off);
    let reconnects = has(&["Disconnect", "Restart", "Crash"]);
    // A reader sees the first three in the stream itself, so only a subscriber needs a rule for them.
    match bug {
        KnownBug::LostSavepointAbort => {
            case.has_subscriber()
                && streams
                && has(&["RollbackTo"])
                && written_changes(case) >= FEWEST_CHANGES_FOR_LOST_ABORT
        }
        KnownBug::StrayAbort => {
            case.has_subscriber()
                && matches!(oracle, Oracle::Crash | Oracle::Error)
                && has(&["Savepoint", "Subtransactions"])
                && has(&["Rollback", "RollbackPrepared", "Restart", "Crash"])
        }
        KnownBug::PreparedStreamedAgain => {
            case.has_subscriber()
                && streams
                && reconnects
                && has(&["two_phase"])
                && has(&["Prepare"])
        }
        KnownBug::PublicationRace => {
            (has_wrong_rows || oracle == Oracle::Modes) && has(&["Publish"]) && has(&["Begin"])
        }
        KnownBug::PartitionCrash => {
            oracle == Oracle::Crash
                && failure.detail.starts_with("publisher")
                && has(&["parted"])
                && has(&["via_partition_root"])
        }
    }
}

/// Counts the rows that get a value, and the chunks of those values.
fn written_changes(case: &Case) -> u32 {
    let mut total: u32 = 0;
    for step in &case.steps {
        if let Step::Write(
            _,
            _,
            Write::Insert { rows, bytes, .. } | Write::UpdateValue(Target { rows, .. }, bytes),
        ) = *step
        {
            total = total.saturating_add(rows.saturating_mul(1 + bytes / TOAST_CHUNK_BYTES));
        }
    }
    total
}
