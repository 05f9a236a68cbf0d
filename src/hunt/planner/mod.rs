//! Turns a case into a program. It follows transactions and locks, and leaves out each step that
//! would fail, would wait for another session, or has a result that PostgreSQL does not promise.

mod writes;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use super::case::{Case, CaseSettings, Control, MAX_SESSIONS, Published, Side, Step, Table};
use super::program::{Action, Program, TableCheck};
use super::sql;

/// Each change to a table's place in the publication begins an epoch of that table. A row's id
/// tells the epoch in which its transaction began.
const IDS_PER_EPOCH: u32 = 1_000_000;
/// The locks that steps take on a table, by their names in
/// <https://www.postgresql.org/docs/current/explicit-locking.html>.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[expect(clippy::enum_variant_names, reason = "these are PostgreSQL's names")]
enum Lock {
    RowExclusive,
    ShareUpdateExclusive,
    AccessExclusive,
}

impl Lock {
    fn conflicts_with(self, other: Lock) -> bool {
        let both_maintain = self == Lock::ShareUpdateExclusive && other == self;
        both_maintain || self == Lock::AccessExclusive || other == Lock::AccessExclusive
    }
}

/// Its locks are taken to last until it ends, even if a savepoint has released them.
#[derive(Default)]
struct Transaction {
    /// This is each table's epoch when the transaction began. A table that is not here had 0.
    epochs: BTreeMap<Table, u32>,
    locks: BTreeSet<(Table, Lock)>,
    /// These are the first ids of the batches that it has written to.
    batches: BTreeSet<u32>,
    savepoints: usize,
    /// These tables got the column `extra`, each under that many savepoints.
    added_columns: Vec<(Table, usize)>,
}

struct Batch {
    ids: RangeInclusive<u32>,
    /// No value in the batch has ever been larger.
    bytes: u32,
}

#[derive(Default)]
struct TableState {
    published: Published,
    epoch: u32,
    has_extra: bool,
    ever_had_extra: bool,
    batches: Vec<Batch>,
}

#[derive(Default)]
pub struct Planner {
    settings: CaseSettings,
    has_subscriber: bool,
    tables: BTreeMap<Table, TableState>,
    open: [Option<Transaction>; MAX_SESSIONS],
    prepared: Vec<(String, Transaction)>,
    is_connected: bool,
    has_cut_off_transactions: bool,
    rows_inserted: u32,
    changes: u32,
    /// This is about how much the steps so far have written.
    pub bytes_written: u64,
    actions: Vec<Action>,
}

/// Returns the case without the steps that are left out, and its program.
pub fn plan(case: &Case) -> (Case, Program) {
    let mut planner = Planner::new(case.settings, case.has_subscriber());
    let mut taken = case.clone();
    taken.steps.retain(|&step| planner.take(step));
    planner.settle();
    let program = planner.into_program(case);
    (taken, program)
}

impl Planner {
    pub fn new(settings: CaseSettings, has_subscriber: bool) -> Planner {
        Planner {
            settings,
            has_subscriber,
            ..Planner::default()
        }
    }

    /// Adds the step's actions. It returns false, and changes nothing, if the step is left out.
    pub fn take(&mut self, step: Step) -> bool {
        let actions_before = self.actions.len();
        match step {
            Step::Control(session, control) => {
                if let Some(statement) = self.control(session, control) {
                    self.actions.push(Action::Sql(session, statement));
                }
            }
            Step::Write(session, table, write) => {
                for statement in self.write(session, table, write) {
                    self.actions.push(Action::Sql(session, statement));
                }
            }
            Step::Connect if !self.is_connected => {
                self.is_connected = true;
                self.actions.push(Action::Connect);
            }
            Step::Confirm if self.is_connected && !self.has_subscriber => {
                self.actions.push(Action::Confirm);
            }
            Step::Connect | Step::Confirm => {}
            Step::Disconnect => self.disconnect(),
            Step::Checkpoint => self.actions.push(Action::Sql(0, "CHECKPOINT".into())),
            Step::Restart(side) => self.stop_and_start(side, Action::Restart(side)),
            Step::Crash(side) => self.stop_and_start(side, Action::Crash(side)),
        }
        self.actions.len() > actions_before
    }

    fn disconnect(&mut self) {
        if self.is_connected {
            self.is_connected = false;
            self.actions.push(Action::Disconnect);
        }
    }

    fn stop_and_start(&mut self, side: Side, action: Action) {
        self.disconnect();
        if side == Side::Publisher {
            for session in 0..MAX_SESSIONS {
                if let Some(transaction) = self.open[session].take() {
                    self.has_cut_off_transactions = true;
                    undo_columns(&mut self.tables, &transaction.added_columns);
                }
            }
        }
        if side == Side::Publisher || self.has_subscriber {
            self.actions.push(action);
        }
    }

    fn control(&mut self, session: usize, control: Control) -> Option<String> {
        let Some(transaction) = &mut self.open[session] else {
            return self.control_outside_transaction(session, control);
        };
        match control {
            Control::Begin | Control::CommitPrepared(_) | Control::RollbackPrepared(_) => None,
            Control::Commit => {
                self.open[session] = None;
                Some("COMMIT".into())
            }
            Control::Rollback => {
                undo_columns(&mut self.tables, &transaction.added_columns);
                self.open[session] = None;
                Some("ROLLBACK".into())
            }
            Control::Prepare => {
                let gid = format!("g{}", self.actions.len() + 1);
                let statement = format!("PREPARE TRANSACTION '{gid}'");
                self.prepared.push((gid, self.open[session].take()?));
                Some(statement)
            }
            Control::Savepoint => {
                transaction.savepoints += 1;
                Some(format!("SAVEPOINT s{}", transaction.savepoints))
            }
            Control::RollbackTo(index) => {
                let savepoint = index.checked_rem(transaction.savepoints)? + 1;
                transaction.savepoints = savepoint;
                let added = &mut transaction.added_columns;
                let undone: Vec<_> = added.extract_if(.., |(_, at)| *at >= savepoint).collect();
                undo_columns(&mut self.tables, &undone);
                Some(format!("ROLLBACK TO s{savepoint}"))
            }
            Control::Release(index) => {
                let savepoint = index.checked_rem(transaction.savepoints)? + 1;
                transaction.savepoints = savepoint - 1;
                for (_, at) in &mut transaction.added_columns {
                    *at = transaction.savepoints.min(*at);
                }
                Some(format!("RELEASE s{savepoint}"))
            }
        }
    }

    fn control_outside_transaction(&mut self, session: usize, control: Control) -> Option<String> {
        match control {
            Control::Begin => {
                self.open[session] = Some(self.begin());
                Some("BEGIN".into())
            }
            Control::CommitPrepared(index) => {
                let index = index.checked_rem(self.prepared.len())?;
                let (gid, _) = self.prepared.remove(index);
                Some(format!("COMMIT PREPARED '{gid}'"))
            }
            Control::RollbackPrepared(index) => {
                let index = index.checked_rem(self.prepared.len())?;
                let (gid, transaction) = self.prepared.remove(index);
                undo_columns(&mut self.tables, &transaction.added_columns);
                Some(format!("ROLLBACK PREPARED '{gid}'"))
            }
            _ => None,
        }
    }

    fn begin(&self) -> Transaction {
        let mut transaction = Transaction::default();
        for (&table, state) in &self.tables {
            transaction.epochs.insert(table, state.epoch);
        }
        transaction
    }

    /// Commits whatever is open or prepared, and has the consumers read it.
    fn settle(&mut self) {
        for session in 0..MAX_SESSIONS {
            self.take(Step::Control(session, Control::Commit));
        }
        while self.take(Step::Control(0, Control::CommitPrepared(0))) {}
        if self.has_cut_off_transactions {
            // Such a transaction may have no abort record. Decoding learns of its end from the list
            // of running transactions that a checkpoint writes.
            self.take(Step::Checkpoint);
        }
        self.take(Step::Connect);
    }

    fn into_program(mut self, case: &Case) -> Program {
        if self.tables.is_empty() {
            self.tables.insert(Table::Plain, TableState::default());
        }
        let tables: Vec<Table> = self.tables.keys().copied().collect();
        let mut subscriber_setup = Vec::new();
        let mut checks = Vec::new();
        for (table, state) in self.tables {
            if self.has_subscriber {
                let has_extra = state.ever_had_extra;
                subscriber_setup.extend(sql::subscriber_table(table, self.settings, has_extra));
            }
            let first_id = state.epoch * IDS_PER_EPOCH;
            let rows =
                |published, has_extra| sql::published_rows(table, published, has_extra, first_id);
            checks.push(TableCheck {
                table,
                first_id,
                publisher_query: rows(state.published, state.has_extra),
                subscriber_query: rows(Published::Whole, state.ever_had_extra),
            });
        }
        Program {
            publisher_setup: sql::publisher_setup(&tables, self.settings),
            subscriber_setup,
            consumers: case.consumers.clone(),
            actions: self.actions,
            changes: self.changes,
            checks,
        }
    }
}

impl Transaction {
    fn epoch_of(&self, table: Table) -> u32 {
        self.epochs.get(&table).copied().unwrap_or(0)
    }
}

fn undo_columns(tables: &mut BTreeMap<Table, TableState>, added: &[(Table, usize)]) {
    for (table, _) in added {
        tables.entry(*table).or_default().has_extra = false;
    }
}
