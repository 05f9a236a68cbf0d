//! Tells which known bug a shrunk case shows.

use strum::VariantArray;

use super::case::{
    Case, Control, InsertMethod, Published, Step, TOAST_CHUNK_BYTES, Table, Target, Write,
};
use super::failure::{Failure, Oracle};
use super::known::KnownBug;
use crate::replication::Streaming;

/// The bug needs 4,096 changes. This leaves room for those of updates and deletes.
const FEWEST_CHANGES_FOR_LOST_ABORT: u32 = 2048;

/// `case` must be shrunk, so that the failure needs every step that is left in it.
pub fn recognise(case: &Case, failure: &Failure, version: (u32, u32)) -> Option<KnownBug> {
    let needs = Needs::of(case);
    let mut bugs = KnownBug::VARIANTS.iter().copied();
    bugs.find(|&bug| bug.affects(version) && fits(bug, case, &needs, failure))
}

/// What the steps of a case do, as far as any known bug depends on it.
#[derive(Default)]
struct Needs {
    transaction: bool,
    subtransaction: bool,
    savepoint_rollback: bool,
    abort: bool,
    prepare: bool,
    reconnect: bool,
    restart: bool,
    publication_change: bool,
    column_list: bool,
    added_column: bool,
    full_identity: bool,
    partitions: bool,
    update_of_long_key: bool,
    /// This counts the rows that get a value, and the TOAST chunks of those values.
    changes: u32,
}

impl Needs {
    fn of(case: &Case) -> Needs {
        let mut needs = Needs::default();
        for &step in &case.steps {
            match step {
                Step::Control(_, Control::Begin) => needs.transaction = true,
                Step::Control(_, Control::Savepoint) => needs.subtransaction = true,
                Step::Control(_, Control::RollbackTo(_)) => needs.savepoint_rollback = true,
                Step::Control(_, Control::Rollback | Control::RollbackPrepared(_)) => {
                    needs.abort = true
                }
                Step::Control(_, Control::Prepare) => needs.prepare = true,
                Step::Disconnect => needs.reconnect = true,
                Step::Restart(_) | Step::Crash(_) => needs.restart = true,
                Step::Write(_, table, write) => needs.add_write(table, write),
                _ => {}
            }
        }
        needs
    }

    fn add_write(&mut self, table: Table, write: Write) {
        self.partitions |= table == Table::Parted;
        self.full_identity |= table == Table::Keyless || write == Write::IdentityFull;
        match write {
            Write::Insert {
                rows,
                bytes,
                method,
            } => {
                self.subtransaction |= method == InsertMethod::Subtransactions;
                self.add_changes(rows, bytes);
            }
            Write::UpdateValue(Target { rows, .. }, bytes) => self.add_changes(rows, bytes),
            Write::UpdateNumber(_) => self.update_of_long_key |= table == Table::LongKey,
            Write::AddColumn => self.added_column = true,
            Write::Publish(published) => {
                self.publication_change = true;
                self.column_list |= published == Published::ColumnList;
            }
            _ => {}
        }
    }

    fn add_changes(&mut self, rows: u32, bytes: u32) {
        let changes = rows.saturating_mul(1 + bytes / TOAST_CHUNK_BYTES);
        self.changes = self.changes.saturating_add(changes);
    }
}

fn fits(bug: KnownBug, case: &Case, needs: &Needs, failure: &Failure) -> bool {
    let oracle = failure.oracle;
    let has_wrong_rows = matches!(oracle, Oracle::StreamRows | Oracle::SubscriberRows);
    let modes = case.modes();
    let streams = modes.iter().any(|mode| mode.streaming != Streaming::Off);
    let two_phase = modes.iter().any(|mode| mode.two_phase);
    // A reader sees the first three in the stream itself, so only a subscriber needs a rule for them.
    match bug {
        KnownBug::LostSavepointAbort => {
            case.has_subscriber()
                && streams
                && needs.savepoint_rollback
                && needs.changes >= FEWEST_CHANGES_FOR_LOST_ABORT
        }
        KnownBug::StrayAbort => {
            case.has_subscriber()
                && matches!(oracle, Oracle::Crash | Oracle::Error)
                && needs.subtransaction
                && (needs.abort || needs.restart)
        }
        KnownBug::PreparedStreamedAgain => {
            case.has_subscriber()
                && streams
                && two_phase
                && needs.prepare
                && (needs.reconnect || needs.restart)
        }
        // The reader that goes before each subscriber always sees this one.
        KnownBug::EmptyPrepare => false,
        KnownBug::PublicationRace => {
            (has_wrong_rows || oracle == Oracle::Modes)
                && needs.publication_change
                && needs.transaction
        }
        KnownBug::PartitionCrash => {
            oracle == Oracle::Crash
                && !case.has_subscriber()
                && needs.partitions
                && case.settings.via_partition_root
        }
        KnownBug::UnloggedToastedKey => has_wrong_rows && needs.update_of_long_key,
        KnownBug::NoAbortAfterCrash => oracle == Oracle::Protocol && streams && needs.restart,
        KnownBug::UnlistedOldColumns => oracle == Oracle::Protocol && needs.column_list,
        KnownBug::MissingColumnDefault => {
            has_wrong_rows && needs.added_column && needs.full_identity
        }
    }
}
