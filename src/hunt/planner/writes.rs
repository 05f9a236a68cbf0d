//! Plans the steps that do something to a table: whether each may be taken, on which rows, and by what SQL.

use std::ops::RangeInclusive;

use super::{Batch, IDS_PER_EPOCH, Lock, Planner, TableState, Transaction};
use crate::hunt::case::{InsertMethod, Published, TOAST_CHUNK_BYTES, Table, Target, Write};
use crate::hunt::sql::{self, EXTRA_DEFAULT, LONG_KEY_BYTES};

/// These bounds keep a case within seconds. A step gets fewer rows if it would pass one.
const MAX_STEP_BYTES: u32 = 2 << 20;
const MAX_SUBTRANSACTIONS: u32 = 200;
/// A subscriber scans a table without a key once for each row that is updated or deleted.
const MAX_KEYLESS_TARGET: u32 = 70;

impl Planner {
    /// Returns no statement if the step is left out.
    pub(super) fn write(&mut self, session: usize, table: Table, write: Write) -> Vec<String> {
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
