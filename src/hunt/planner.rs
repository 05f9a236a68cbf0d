//! Turns a case into a program. It follows transactions and locks, and leaves out each step that
//! would fail, would wait for another session, or has a result that PostgreSQL does not promise.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use super::case::{
    Case, CaseSettings, Control, InsertMethod, MAX_SESSIONS, Published, Side, Step,
    TOAST_CHUNK_BYTES, Table, Target, Write,
};
use super::program::{Action, Program, TableCheck};
use super::sql::{self, EXTRA_DEFAULT, LONG_KEY_BYTES};

/// Each change to a table's place in the publication begins an epoch of that table. A row's id
/// tells the epoch in which its transaction began.
const IDS_PER_EPOCH: u32 = 1_000_000;
/// These bounds keep a case within seconds. A step gets fewer rows if it would pass one.
const MAX_STEP_BYTES: u32 = 2 << 20;
const MAX_SUBTRANSACTIONS: u32 = 200;
/// A subscriber scans a table without a key once for each row that is updated or deleted.
const MAX_KEYLESS_TARGET: u32 = 70;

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

    /// Returns no statement if the step is left out.
    fn write(&mut self, session: usize, table: Table, write: Write) -> Vec<String> {
        // With the session's own transaction taken out, all that are left belong to others.
        let own = self.open[session].take();
        let is_in_block = own.is_some();
        let mut transaction = own.unwrap_or_else(|| self.begin());
        let was_used = self.tables.contains_key(&table);
        let mut state = self.tables.remove(&table).unwrap_or_default();

        let lock = lock_for(write);
        let is_blocked = self.others().any(|other| {
            let mut locks = other.locks.iter();
            locks.any(|&(locked, held)| locked == table && held.conflicts_with(lock))
        });
        let mut statements = Vec::new();
        if !is_blocked && self.is_promised(table, write, &state, &transaction, is_in_block) {
            statements = self.statements(table, write, &mut state, &mut transaction);
        }
        if !statements.is_empty() {
            transaction.locks.insert((table, lock));
        }
        if was_used || !statements.is_empty() {
            self.tables.insert(table, state);
        }
        if is_in_block {
            self.open[session] = Some(transaction);
        }
        statements
    }

    fn others(&self) -> impl Iterator<Item = &Transaction> {
        let prepared = self.prepared.iter().map(|(_, transaction)| transaction);
        self.open.iter().flatten().chain(prepared)
    }

    /// Says whether PostgreSQL allows the write here, and promises what a consumer gets of it.
    fn is_promised(
        &self,
        table: Table,
        write: Write,
        state: &TableState,
        transaction: &Transaction,
        is_in_block: bool,
    ) -> bool {
        let is_insert = matches!(write, Write::Insert { .. });
        // The manual does not say which version of a publication an open transaction goes by. So
        // such a transaction only adds rows, which are not compared.
        if transaction.epoch_of(table) != state.epoch && !is_insert {
            return false;
        }
        let may_narrow = table != Table::Parted || self.settings.via_partition_root;
        match write {
            Write::Insert { method, .. } => {
                method != InsertMethod::Duplicates || table == Table::Keyless
            }
            Write::UpdateNumber(_)
            | Write::UpdateValue(..)
            | Write::UpdateKey(_)
            | Write::Delete(_) => table != Table::InsertOnly,
            // A subscriber finds no row by its full identity while it has a column more.
            Write::AddColumn if self.has_subscriber && table == Table::Keyless => false,
            Write::AddColumn => !state.has_extra,
            Write::IdentityFull | Write::IdentityDefault => table == Table::Plain,
            Write::VacuumFull => !is_in_block,
            Write::Publish(published) if is_in_block || published == state.published => false,
            Write::Publish(Published::RowFilter) => may_narrow,
            // A column list must have all columns of the replica identity.
            Write::Publish(Published::ColumnList) => {
                may_narrow && table != Table::Plain && table != Table::Keyless
            }
            _ => true,
        }
    }

    fn statements(
        &mut self,
        table: Table,
        write: Write,
        state: &mut TableState,
        transaction: &mut Transaction,
    ) -> Vec<String> {
        let (target, bytes) = match write {
            Write::Insert {
                rows,
                bytes,
                method,
            } => {
                let bytes = value_bytes(table, bytes);
                let ids = self.add_batch(table, rows, bytes, method, state, transaction);
                return vec![sql::insert(table, ids, bytes, method)];
            }
            Write::UpdateValue(target, bytes) => (target, value_bytes(table, bytes)),
            Write::UpdateNumber(target)
            | Write::UpdateKey(target)
            | Write::Delete(target)
            | Write::SelectForUpdate(target) => (target, 0),
            _ => return self.ddl(table, write, state, transaction),
        };
        let Some(ids) = self.lock_rows(table, target, bytes, state, transaction) else {
            return Vec::new();
        };
        let rows = sql::having_ids(ids);
        vec![match write {
            Write::UpdateNumber(_) if state.has_extra => {
                format!("UPDATE {table} SET n = n + 1, extra = n {rows}")
            }
            Write::UpdateNumber(_) => format!("UPDATE {table} SET n = n + 1 {rows}"),
            Write::UpdateValue(..) => {
                // Each update takes another letter before x, which is that of inserts.
                let filler = char::from(b'a' + (self.actions.len() % 23) as u8);
                format!(
                    "UPDATE {table} SET v = {} {rows}",
                    sql::value(bytes, filler)
                )
            }
            Write::UpdateKey(_) => format!("UPDATE {table} SET id = -id {rows}"),
            Write::Delete(_) => format!("DELETE FROM {table} {rows}"),
            _ => format!("SELECT id FROM {table} {rows} FOR UPDATE"),
        }]
    }

    /// Returns the ids of the rows to insert.
    fn add_batch(
        &mut self,
        table: Table,
        rows: u32,
        bytes: u32,
        method: InsertMethod,
        state: &mut TableState,
        transaction: &mut Transaction,
    ) -> RangeInclusive<u32> {
        let mut rows = rows;
        if method == InsertMethod::Subtransactions {
            rows = rows.min(MAX_SUBTRANSACTIONS);
        }
        let rows = self.afford(rows, bytes);
        let first = transaction.epoch_of(table) * IDS_PER_EPOCH + self.rows_inserted + 1;
        let ids = first..=first + rows - 1;
        self.rows_inserted += rows;
        transaction.batches.insert(first);
        state.batches.push(Batch {
            ids: ids.clone(),
            bytes,
        });
        ids
    }

    /// Picks rows of the present epoch that no other transaction has written to. `bytes` is the
    /// size of the value that they are to get.
    fn lock_rows(
        &mut self,
        table: Table,
        target: Target,
        bytes: u32,
        state: &mut TableState,
        transaction: &mut Transaction,
    ) -> Option<RangeInclusive<u32>> {
        let mut free = Vec::new();
        for batch in state.batches.iter_mut().rev() {
            let first = batch.ids.start();
            let is_locked = self.others().any(|other| other.batches.contains(first));
            if !is_locked && first / IDS_PER_EPOCH == state.epoch {
                free.push(batch);
            }
        }
        let batch = free.swap_remove(target.batch.checked_rem(free.len())?);
        batch.bytes = batch.bytes.max(bytes);
        let (first, last) = batch.ids.clone().into_inner();
        let mut rows = target.rows.min(last - first + 1);
        if table == Table::Keyless {
            rows = rows.min(MAX_KEYLESS_TARGET);
        }
        transaction.batches.insert(first);
        Some(first..=first + self.afford(rows, batch.bytes) - 1)
    }

    /// Returns how many of `rows` one step may write, and counts them as written.
    fn afford(&mut self, rows: u32, value_bytes: u32) -> u32 {
        /// This is about what a change takes in the server's memory, without its value.
        const CHANGE_BYTES: u32 = 150;
        let rows = rows
            .min(MAX_STEP_BYTES / (value_bytes + CHANGE_BYTES))
            .max(1);
        self.changes += rows * (1 + value_bytes / TOAST_CHUNK_BYTES);
        self.bytes_written += u64::from(rows * (value_bytes + CHANGE_BYTES));
        rows
    }

    fn ddl(
        &self,
        table: Table,
        write: Write,
        state: &mut TableState,
        transaction: &mut Transaction,
    ) -> Vec<String> {
        let alter = |what: &str| format!("ALTER TABLE {table} {what}");
        match write {
            Write::Truncate => vec![format!("TRUNCATE {table}")],
            Write::AddColumn => {
                state.has_extra = true;
                state.ever_had_extra = true;
                let added = (table, transaction.savepoints);
                transaction.added_columns.push(added);
                vec![alter(&format!("ADD extra int DEFAULT {EXTRA_DEFAULT}"))]
            }
            Write::DropColumn => vec![alter("ADD dropped int"), alter("DROP dropped")],
            Write::CreateIndex => vec![format!("CREATE INDEX ON {table} (n)")],
            Write::CreateTable => {
                let number = self.actions.len() + 1;
                vec![format!("CREATE TABLE other_{number} AS SELECT 1 AS id")]
            }
            Write::Analyze => vec![format!("ANALYZE {table}")],
            Write::VacuumFull => vec![format!("VACUUM FULL {table}")],
            Write::IdentityFull => vec![alter("REPLICA IDENTITY FULL")],
            Write::IdentityDefault => vec![alter("REPLICA IDENTITY DEFAULT")],
            Write::Publish(published) => {
                let former = std::mem::replace(&mut state.published, published);
                state.epoch += 1;
                sql::alter_publication(table, former, published)
            }
            _ => unreachable!("`statements` deals with {write:?}"),
        }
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

/// A lock that is stronger than the real one only leaves out a few more steps.
fn lock_for(write: Write) -> Lock {
    match write {
        Write::Insert { .. }
        | Write::UpdateNumber(_)
        | Write::UpdateValue(..)
        | Write::UpdateKey(_)
        | Write::Delete(_)
        | Write::SelectForUpdate(_)
        | Write::CreateTable => Lock::RowExclusive,
        Write::Analyze | Write::Publish(_) => Lock::ShareUpdateExclusive,
        _ => Lock::AccessExclusive,
    }
}

fn value_bytes(table: Table, wanted: u32) -> u32 {
    if table == Table::LongKey {
        return LONG_KEY_BYTES;
    }
    wanted
}

fn undo_columns(tables: &mut BTreeMap<Table, TableState>, added: &[(Table, usize)]) {
    for (table, _) in added {
        tables.entry(*table).or_default().has_extra = false;
    }
}
