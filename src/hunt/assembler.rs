//! Turns one slot's messages into committed changes, and holds them to the
//! [protocol's rules](https://www.postgresql.org/docs/current/protocol-logical-replication.html).
//!
//! Four known bugs show in the stream itself. Each is noted and then worked round, so that the rest
//! of the case can still show another. script/readers.sh checks the same in SQL.

use std::collections::{BTreeMap, BTreeSet};

use strum::VariantArray;

use super::case::{Mode, Table};

use super::known::KnownBug;
use super::program::TableCheck;
use super::replica::{COLUMN_NAMES, Cell, Change, Key, Operation, Row, TEXT_COLUMN};
use crate::Lsn;
use crate::pgoutput::{Message, Oid, OldRow, Relation, StreamAbort, Tuple, Value, Xid};
use crate::replication::Streaming;

/// A table as the stream has last described it.
struct Description {
    table: Table,
    /// Each column's index in a [`Row`].
    indexes: Vec<usize>,
    is_key: [bool; 4],
}

/// A change that waits for its commit, with the (sub)transaction that made it, if it was streamed.
type Pending = (Option<Xid>, Change);

#[derive(Debug, Clone, Copy, PartialEq)]
enum Place {
    Between,
    /// Begin has announced a commit at this position.
    InTransaction(Lsn),
    InPrepared,
    InSegment(Xid),
}

pub struct Assembler<'a> {
    mode: Mode,
    checks: &'a [TableCheck],
    /// The transactions and subtransactions that aborted, by the publisher's own account.
    aborted: &'a BTreeSet<Xid>,
    place: Place,
    descriptions: BTreeMap<Oid, Description>,
    transaction: Vec<Pending>,
    streams: BTreeMap<Xid, Vec<Pending>>,
    prepared: BTreeMap<Xid, Vec<Pending>>,
    /// This is the end of the last commit on the present connection, or else where that began.
    last_commit: Lsn,
    /// A commit that ends at or before this has been sent before.
    applied: Lsn,
    pub committed: Vec<Change>,
    /// Each is what looks like a known bug, with what was seen.
    pub sightings: Vec<(KnownBug, String)>,
    pub changes_of_aborted_savepoints: u64,
}

/// The error is the rule that was broken.
type Checked<T = ()> = Result<T, String>;

impl<'a> Assembler<'a> {
    pub fn new(mode: Mode, checks: &'a [TableCheck], aborted: &'a BTreeSet<Xid>) -> Self {
        Assembler {
            mode,
            checks,
            aborted,
            place: Place::Between,
            descriptions: BTreeMap::new(),
            transaction: Vec::new(),
            streams: BTreeMap::new(),
            prepared: BTreeMap::new(),
            last_commit: Lsn::ZERO,
            applied: Lsn::ZERO,
            committed: Vec::new(),
            sightings: Vec::new(),
            changes_of_aborted_savepoints: 0,
        }
    }

    /// Forgets all but the prepared transactions, since the rest is sent again.
    pub fn connect(&mut self, start: Lsn) {
        self.place = Place::Between;
        self.descriptions.clear();
        self.transaction.clear();
        self.streams.clear();
        self.last_commit = start;
    }

    /// Fails with the rule that the message breaks.
    pub fn receive(&mut self, message: Message<'_>) -> Checked {
        self.place = self.place_after(&message)?;
        match message {
            Message::Relation(relation) => {
                self.descriptions.insert(relation.oid, describe(relation)?);
            }
            Message::Insert(insert) => {
                let table = self.description(insert.relation)?;
                let operation = Operation::Insert(table.row(insert.new)?);
                self.hold(insert.xid, table.table, operation);
            }
            Message::Update(update) => {
                let table = self.description(update.relation)?;
                let key = table.key(update.old.map_or(update.new, OldRow::tuple))?;
                let operation = Operation::Update(key, table.row(update.new)?);
                self.hold(update.xid, table.table, operation);
            }
            Message::Delete(delete) => {
                let table = self.description(delete.relation)?;
                let operation = Operation::Delete(table.key(delete.old.tuple())?);
                self.hold(delete.xid, table.table, operation);
            }
            Message::Truncate(truncate) => {
                for oid in truncate.relations {
                    self.hold(
                        truncate.xid,
                        self.description(oid)?.table,
                        Operation::Truncate,
                    );
                }
            }
            Message::Commit(commit) => {
                let changes = std::mem::take(&mut self.transaction);
                self.commit(changes, commit.end_lsn)?;
            }
            Message::Prepare(prepare) => {
                let changes = std::mem::take(&mut self.transaction);
                self.prepared.insert(prepare.xid, changes);
            }
            Message::StreamStart(start) => self.start_segment(start.xid, start.first)?,
            Message::StreamAbort(abort) => self.abort(abort),
            Message::StreamCommit(commit) => {
                let changes = self.end_stream(commit.xid)?;
                self.commit(changes, commit.commit.end_lsn)?;
            }
            Message::StreamPrepare(prepare) => {
                let changes = self.end_stream(prepare.xid)?;
                self.prepared.insert(prepare.xid, changes);
            }
            Message::CommitPrepared(commit) => {
                let changes = self.end_prepared(commit.xid);
                if changes.is_none() && commit.commit.end_lsn > self.applied {
                    let detail = "Commit Prepared names a transaction that was not sent";
                    self.sightings.push((KnownBug::EmptyPrepare, detail.into()));
                }
                self.commit(changes.unwrap_or_default(), commit.commit.end_lsn)?;
            }
            Message::RollbackPrepared(rollback) => _ = self.end_prepared(rollback.xid),
            _ => {}
        }
        Ok(())
    }

    /// Fails unless every transaction in the stream has ended.
    pub fn finish(&self) -> Checked {
        if self.place != Place::Between || !self.streams.is_empty() || !self.prepared.is_empty() {
            return Err("a transaction in the stream never ends".into());
        }
        Ok(())
    }

    fn place_after(&self, message: &Message<'_>) -> Checked<Place> {
        use Message::*;
        use Place::*;

        match (self.place, message) {
            (_, BeginPrepare(_) | StreamPrepare(_) | CommitPrepared(_) | RollbackPrepared(_))
                if !self.mode.two_phase =>
            {
                Err("a two-phase message comes with two_phase off".into())
            }
            (Between, Begin(begin)) => Ok(InTransaction(begin.commit_lsn)),
            (Between, BeginPrepare(_)) => Ok(InPrepared),
            (InTransaction(announced), Commit(commit)) if commit.commit_lsn != announced => {
                Err("Commit is at another position than Begin announced".into())
            }
            (Between, StreamStart(start)) => Ok(InSegment(start.xid)),
            (Between, StreamCommit(_) | StreamPrepare(_) | StreamAbort(_))
            | (Between, CommitPrepared(_) | RollbackPrepared(_))
            | (InTransaction(_), Commit(_))
            | (InPrepared, Prepare(_))
            | (InSegment(_), StreamStop) => Ok(Between),
            (
                InTransaction(_) | InPrepared | InSegment(_),
                Relation(_) | Insert(_) | Update(_) | Delete(_) | Truncate(_),
            ) => Ok(self.place),
            _ => Err("a message is out of place".into()),
        }
    }

    fn description(&self, oid: Oid) -> Checked<&Description> {
        let description = self.descriptions.get(&oid);
        description.ok_or_else(|| "a change comes before its table's Relation message".into())
    }

    fn hold(&mut self, sub_xid: Option<Xid>, table: Table, operation: Operation) {
        if let Some(id) = operation.row().and_then(Row::id)
            && let Some(check) = self.checks.iter().find(|check| check.table == table)
            && id.unsigned_abs() < check.first_id
        {
            return;
        }
        let pending = (sub_xid, Change { table, operation });
        match self.place {
            Place::InSegment(xid) => self.streams.entry(xid).or_default().push(pending),
            _ => self.transaction.push(pending),
        }
    }

    fn start_segment(&mut self, xid: Xid, is_first: bool) -> Checked {
        if self.mode.streaming == Streaming::Off {
            return Err("a segment comes with streaming off".into());
        }
        if is_first == self.streams.contains_key(&xid) {
            return Err("Stream Start is wrong about being the first segment".into());
        }
        self.streams.entry(xid).or_default();
        Ok(())
    }

    fn abort(&mut self, abort: StreamAbort) {
        let Some(changes) = self.streams.get_mut(&abort.xid) else {
            let detail = "Stream Abort names a transaction that was not streamed";
            self.sightings.push((KnownBug::StrayAbort, detail.into()));
            return;
        };
        if abort.sub_xid == abort.xid {
            self.streams.remove(&abort.xid);
            return;
        }
        let aborted = changes.extract_if(.., |(sub_xid, _)| *sub_xid == Some(abort.sub_xid));
        self.changes_of_aborted_savepoints += aborted.count() as u64;
    }

    fn end_stream(&mut self, xid: Xid) -> Checked<Vec<Pending>> {
        let changes = self.streams.remove(&xid);
        changes.ok_or_else(|| "a transaction that was not streamed ends as a stream".into())
    }

    fn end_prepared(&mut self, xid: Xid) -> Option<Vec<Pending>> {
        if self.streams.remove(&xid).is_some() {
            let detail = "a prepared transaction ends while a second stream of it is open";
            self.sightings
                .push((KnownBug::PreparedStreamedAgain, detail.into()));
        }
        self.prepared.remove(&xid)
    }

    fn commit(&mut self, changes: Vec<Pending>, end: Lsn) -> Checked {
        if end <= self.last_commit {
            return Err(
                "a commit is out of order, or from before the start that was asked for".into(),
            );
        }
        self.last_commit = end;
        if end <= self.applied {
            return Ok(());
        }
        self.applied = end;
        let mut rolled_back = None;
        for (sub_xid, change) in changes {
            if sub_xid.is_some_and(|sub_xid| self.aborted.contains(&sub_xid)) {
                rolled_back.get_or_insert(change);
            } else {
                self.committed.push(change);
            }
        }
        if let Some(change) = rolled_back {
            let detail = format!("{change} was rolled back, but is committed with no Stream Abort");
            self.sightings.push((KnownBug::LostSavepointAbort, detail));
        }
        Ok(())
    }
}

/// A partition counts as its root, with whose name its own begins.
fn describe(relation: Relation<'_>) -> Checked<Description> {
    let is_named = |table: &&Table| relation.name.starts_with(table.to_string().as_bytes());
    let Some(&table) = Table::VARIANTS.iter().find(is_named) else {
        return Err("Relation describes a table that is not published".into());
    };
    let mut description = Description {
        table,
        indexes: Vec::new(),
        is_key: [false; 4],
    };
    for column in relation.columns {
        let mut names = COLUMN_NAMES.iter();
        // No row is written while a table has the column `dropped`, so that is never described.
        let Some(index) = names.position(|name| name.as_bytes() == column.name) else {
            return Err("Relation describes a column that its table does not have".into());
        };
        description.indexes.push(index);
        description.is_key[index] = column.is_key;
    }
    Ok(description)
}

impl Description {
    fn row(&self, tuple: Tuple<'_>) -> Checked<Row> {
        if tuple.len() != self.indexes.len() {
            return Err("a row has other columns than its Relation message".into());
        }
        let mut row = Row::DEFAULTS;
        for (&index, value) in self.indexes.iter().zip(tuple) {
            row.0[index] = cell(index, value).ok_or("a value does not have its column's type")?;
        }
        Ok(row)
    }

    fn key(&self, tuple: Tuple<'_>) -> Checked<Key> {
        Ok(Key {
            values: self.row(tuple)?,
            is_key: self.is_key,
        })
    }
}

fn cell(index: usize, value: Value<'_>) -> Option<Cell> {
    Some(match value {
        Value::Null => Cell::Null,
        Value::Unchanged => Cell::Unchanged,
        Value::Text(bytes) | Value::Binary(bytes) if index == TEXT_COLUMN => Cell::text(bytes),
        Value::Text(bytes) => Cell::Number(str::from_utf8(bytes).ok()?.parse().ok()?),
        Value::Binary(bytes) => Cell::Number(i32::from_be_bytes(bytes.try_into().ok()?)),
    })
}
