//! Tells which known bug a shrunk case shows.

use strum::VariantArray;

use super::case::{Case, Control, InsertMethod, Published, Step, Table, Write};
use super::failure::{Failure, Oracle};
use super::known::{FEWEST_CHANGES_FOR_LOST_ABORT, KnownBug};
use super::planner::plan;
use crate::replication::Streaming;

/// `case` must be shrunk, so that the failure needs every step that is left in it.
pub fn recognise(case: &Case, failure: &Failure, version: (u32, u32)) -> Option<KnownBug> {
    let has = Ingredients::of(case);
    let mut bugs = KnownBug::VARIANTS.iter().copied();
    bugs.find(|&bug| bug.affects(version) && fits(bug, case, &has, failure))
}

/// Names the one bug that is a race. Its case cannot be shrunk, and needs little besides a crash.
pub fn recognise_unshrunk(case: &Case, failure: &Failure, version: (u32, u32)) -> Option<KnownBug> {
    let bug = KnownBug::PartitionCrash;
    if bug.affects(version) && fits(bug, case, &Ingredients::of(case), failure) {
        return Some(bug);
    }
    None
}

/// What the steps of a case do, as far as any known bug depends on it.
#[derive(Default)]
struct Ingredients {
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
}

impl Ingredients {
    fn of(case: &Case) -> Ingredients {
        let mut has = Ingredients::default();
        for &step in &case.steps {
            match step {
                Step::Control(_, Control::Begin) => has.transaction = true,
                Step::Control(_, Control::Savepoint) => has.subtransaction = true,
                Step::Control(_, Control::RollbackTo(_)) => has.savepoint_rollback = true,
                Step::Control(_, Control::Rollback | Control::RollbackPrepared(_)) => {
                    has.abort = true
                }
                Step::Control(_, Control::Prepare) => has.prepare = true,
                Step::Disconnect => has.reconnect = true,
                Step::Restart(_) | Step::Crash(_) => has.restart = true,
                Step::Write(_, table, write) => has.add_write(table, write),
                _ => {}
            }
        }
        has
    }

    fn add_write(&mut self, table: Table, write: Write) {
        self.partitions |= table == Table::Parted;
        self.full_identity |= table == Table::Keyless || write == Write::IdentityFull;
        match write {
            Write::Insert { method, .. } => {
                self.subtransaction |= method == InsertMethod::Subtransactions
            }
            Write::UpdateNumber(_) => self.update_of_long_key |= table == Table::LongKey,
            Write::AddColumn => self.added_column = true,
            Write::Publish(published) => {
                self.publication_change = true;
                self.column_list |= published == Published::ColumnList;
            }
            _ => {}
        }
    }
}

fn fits(bug: KnownBug, case: &Case, has: &Ingredients, failure: &Failure) -> bool {
    let oracle = failure.oracle;
    let has_wrong_rows = matches!(oracle, Oracle::StreamRows | Oracle::SubscriberRows);
    let modes = case.modes();
    let streams = modes.iter().any(|mode| mode.streaming != Streaming::Off);
    let two_phase = modes.iter().any(|mode| mode.two_phase);
    // A reader sees the first three in the stream itself, so only a subscriber needs a rule for
    // them. It can meet one that its reader did not, since a restart sets its slot back.
    match bug {
        KnownBug::LostSavepointAbort => {
            oracle == Oracle::SubscriberRows
                && streams
                && has.savepoint_rollback
                && plan(case).1.changes >= FEWEST_CHANGES_FOR_LOST_ABORT
        }
        KnownBug::StrayAbort => {
            case.has_subscriber()
                && matches!(oracle, Oracle::Crash | Oracle::Error)
                && has.subtransaction
                && (has.abort || has.restart)
        }
        KnownBug::PreparedStreamedAgain => {
            case.has_subscriber()
                && matches!(oracle, Oracle::Stall | Oracle::Error)
                && streams
                && two_phase
                && has.prepare
                && (has.reconnect || has.restart)
        }
        // The reader that goes before each subscriber always sees this one.
        KnownBug::EmptyPrepare => false,
        KnownBug::PublicationRace => {
            (has_wrong_rows || oracle == Oracle::Modes) && has.publication_change && has.transaction
        }
        KnownBug::StalePublication => {
            (has_wrong_rows || oracle == Oracle::Modes)
                && has.publication_change
                && streams
                && two_phase
                && has.prepare
                && (has.reconnect || has.restart)
        }
        KnownBug::PartitionCrash => {
            oracle == Oracle::Crash
                && !case.has_subscriber()
                && has.partitions
                && case.settings.via_partition_root
        }
        KnownBug::UnloggedToastedKey => has_wrong_rows && has.update_of_long_key,
        KnownBug::NoAbortAfterCrash => oracle == Oracle::Protocol && streams && has.restart,
        KnownBug::UnlistedOldColumns => oracle == Oracle::Protocol && has.column_list,
        KnownBug::MissingColumnDefault => has_wrong_rows && has.added_column && has.full_identity,
    }
}
