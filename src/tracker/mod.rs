//! The tracker turns pgoutput's messages into the outcomes of transactions, and knows which LSN is
//! safe to confirm. It outlives a connection: it remembers prepared transactions, and recognises
//! those that are delivered again.
//!
//! PostgreSQL's manual gives the [order of the messages][flow].
//!
//! [flow]: https://www.postgresql.org/docs/current/protocol-logical-replication.html

mod inspector;
mod relations;
#[cfg(test)]
mod simulation;
#[cfg(test)]
pub mod test_messages;
#[cfg(test)]
mod tests;
mod transaction;
mod verification;

use std::collections::HashMap;
use std::mem;

pub use inspector::{Inspector, RowChange};
use relations::RelationCache;
pub use transaction::Transaction;

use crate::model::Op;
use crate::pgoutput::{Commit, Insert, Message, Oid, StreamAbort, StreamStart, Truncate, Xid};
use crate::{Error, Lsn};

/// What became of a transaction.
pub enum Outcome<'t, D> {
    Committed(&'t Transaction<D>, Commit),
    Aborted(&'t Transaction<D>),
    /// It had already ended on an earlier connection.
    Redelivered,
    /// The server aborted a stream that it never began.
    StrayAbort,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    /// No transaction's changes are arriving.
    Idle,
    /// We are between Begin and Commit.
    Plain,
    /// We are between Begin Prepare and Prepare.
    Preparing,
    /// We are between Stream Start and Stream Stop, in a stream that began after this LSN.
    Segment(Lsn),
}

/// How a message ends a transaction.
enum Ending {
    Commit(Commit),
    Rollback,
}

/// A streamed transaction between two of its segments.
struct OpenStream<D> {
    /// How far the connection had come when the first segment arrived.
    began_after: Lsn,
    transaction: Transaction<D>,
}

pub struct Tracker<I: Inspector> {
    state: State,
    /// The transaction whose messages are arriving, or the one that ended last.
    current: Transaction<I::Digest>,
    streams: HashMap<Xid, OpenStream<I::Digest>>,
    /// Each comes with the end of its PREPARE.
    prepared: HashMap<Xid, (Lsn, Transaction<I::Digest>)>,
    relations: RelationCache<I::Binding>,
    /// How far this connection has come.
    progress: Lsn,
    /// How far earlier connections came.
    delivered: Lsn,
}

impl<I: Inspector> Tracker<I> {
    /// Makes a tracker for a new slot, whose stream starts at `start`.
    pub fn new(start: Lsn) -> Self {
        Tracker {
            state: State::Idle,
            current: Transaction::default(),
            streams: HashMap::new(),
            prepared: HashMap::new(),
            relations: RelationCache::new(),
            progress: start,
            delivered: Lsn::ZERO,
        }
    }

    /// Returns the highest LSN of a transaction's end or of a keepalive, on any connection.
    pub fn position(&self) -> Lsn {
        self.progress.max(self.delivered)
    }

    /// Returns where a new connection must resume, which is also the most that may be confirmed.
    ///
    /// That is before the oldest open stream. If we resumed later, the server would spill that
    /// stream's beginning, and it can fail to report the rollback of a subtransaction that it
    /// spilled and then streamed. See `ReorderBufferMaybeMarkTXNStreamed` in reorderbuffer.c.
    pub fn resume_position(&self) -> Lsn {
        let mut position = match self.state {
            State::Segment(began_after) => began_after,
            State::Idle | State::Plain | State::Preparing => self.progress,
        };
        for stream in self.streams.values() {
            position = position.min(stream.began_after);
        }
        debug_assert!(position <= self.progress);
        position
    }

    /// Forgets what the next connection will send again, and returns where that must start.
    pub fn reconnect(&mut self) -> Lsn {
        let start = self.resume_position();
        *self = Tracker {
            prepared: mem::take(&mut self.prepared),
            delivered: self.position(),
            ..Tracker::new(start)
        };
        start
    }

    /// Forgets what was read beyond `fork`, where a new timeline has other WAL. Call this between
    /// connections.
    pub fn cut_back_to(&mut self, fork: Lsn) {
        self.progress = self.progress.min(fork);
        self.delivered = self.delivered.min(fork);
        self.prepared.retain(|_, (end_lsn, _)| *end_lsn <= fork);
    }

    /// Notes that the server has sent everything that ended before `position`.
    pub fn keepalive(&mut self, position: Lsn) {
        self.progress = self.progress.max(position);
    }

    /// Takes the next message, which was `len` bytes long. Returns an outcome if the message ends
    /// a transaction.
    #[inline(always)]
    pub fn handle(
        &mut self,
        inspector: &I,
        message: &Message<'_>,
        len: usize,
    ) -> Result<Option<Outcome<'_, I::Digest>>, Error> {
        let (xid, oid, change) = match *message {
            Message::Insert(insert) => return self.insert(inspector, insert, len).map(|()| None),
            Message::Update(update) => {
                let change = RowChange {
                    op: Op::Update,
                    old: update.old,
                    new: Some(update.new),
                };
                (update.xid, update.relation, change)
            }
            Message::Delete(delete) => {
                let change = RowChange {
                    op: Op::Delete,
                    old: Some(delete.old),
                    new: None,
                };
                (delete.xid, delete.relation, change)
            }
            _ => return self.handle_other(inspector, message, len),
        };
        self.current.bytes += len as u64;
        self.add_change(inspector, xid, oid, change)?;
        Ok(None)
    }

    /// Takes the next message, if the caller knows that it is an Insert.
    #[inline(always)]
    pub fn insert(&mut self, inspector: &I, insert: Insert<'_>, len: usize) -> Result<(), Error> {
        let change = RowChange {
            op: Op::Insert,
            old: None,
            new: Some(insert.new),
        };
        self.current.bytes += len as u64;
        self.add_change(inspector, insert.xid, insert.relation, change)
    }

    /// Takes a message that is not a row. These are rare enough not to be inlined.
    fn handle_other(
        &mut self,
        inspector: &I,
        message: &Message<'_>,
        len: usize,
    ) -> Result<Option<Outcome<'_, I::Digest>>, Error> {
        let mut ending = None;
        match (message, self.state) {
            (Message::Begin(begin), State::Idle) => self.begin(begin.xid, State::Plain),
            (Message::Commit(commit), State::Plain) => ending = Some(Ending::Commit(*commit)),

            (Message::StreamStart(start), State::Idle) => self.start_segment(*start)?,
            (Message::StreamStop, State::Segment(began_after)) => self.stop_segment(began_after),
            (Message::StreamCommit(stream), State::Idle) => {
                self.resume_stream(stream.xid)?;
                ending = Some(Ending::Commit(stream.commit));
            }
            (Message::StreamAbort(abort), State::Idle) => return self.abort_stream(abort),

            (Message::BeginPrepare(begin), State::Idle) => self.begin(begin.xid, State::Preparing),
            (Message::Prepare(prepare), State::Preparing) => self.prepare(prepare.end_lsn),
            (Message::StreamPrepare(prepare), State::Idle) => {
                self.resume_stream(prepare.xid)?;
                self.prepare(prepare.end_lsn);
            }
            (Message::CommitPrepared(prepared), State::Idle) => {
                self.resume_prepared(prepared.xid);
                ending = Some(Ending::Commit(prepared.commit));
            }
            (Message::RollbackPrepared(prepared), State::Idle) => {
                self.resume_prepared(prepared.xid);
                ending = Some(Ending::Rollback);
            }

            (Message::Truncate(truncate), _) => self.add_truncate(inspector, truncate)?,
            (Message::Relation(relation), _) => {
                self.relations.insert(relation, inspector.bind(relation));
            }
            (Message::Origin(_), _) => self.current.from_origin = true,
            (Message::Type(_) | Message::Logical(_), _) => {}
            (message, state) => {
                let text = format!("{message:?} arrived in state {state:?}");
                return Err(Error::Protocol(text));
            }
        }
        self.current.bytes += len as u64;
        let end_lsn = message.end_lsn().unwrap_or(Lsn::ZERO);
        self.progress = self.progress.max(end_lsn);

        let Some(ending) = ending else {
            return Ok(None);
        };
        self.state = State::Idle;
        if end_lsn <= self.delivered {
            return Ok(Some(Outcome::Redelivered));
        }
        match ending {
            Ending::Commit(commit) => Ok(Some(Outcome::Committed(&self.current, commit))),
            Ending::Rollback => Ok(Some(Outcome::Aborted(&self.current))),
        }
    }

    fn begin(&mut self, xid: Xid, state: State) {
        self.current.restart(xid);
        self.state = state;
    }

    /// Puts the current transaction aside until its second phase.
    fn prepare(&mut self, end_lsn: Lsn) {
        let transaction = mem::take(&mut self.current);
        self.prepared
            .insert(transaction.xid, (end_lsn, transaction));
        self.state = State::Idle;
    }

    /// Makes a prepared transaction the current one.
    fn resume_prepared(&mut self, xid: Xid) {
        // After a reconnect the server can stream a transaction whose prepare we have confirmed. It
        // never ends that stream, because `DecodePrepare` in decode.c skips the prepare.
        self.streams.remove(&xid);
        match self.prepared.remove(&xid) {
            Some((_, transaction)) => self.current = transaction,
            // Another reader of the slot confirmed the prepare, so we never see the changes.
            None => self.current.restart(xid),
        }
        self.current.prepared = true;
    }

    fn start_segment(&mut self, start: StreamStart) -> Result<(), Error> {
        let began_after = if start.first {
            self.streams.remove(&start.xid);
            self.current.restart(start.xid);
            self.current.streamed = true;
            self.progress
        } else {
            self.resume_stream(start.xid)?
        };
        self.state = State::Segment(began_after);
        Ok(())
    }

    /// Puts the current transaction aside until its next segment or its end.
    fn stop_segment(&mut self, began_after: Lsn) {
        debug_assert!(self.current.streamed);
        let stream = OpenStream {
            began_after,
            transaction: mem::take(&mut self.current),
        };
        self.streams.insert(stream.transaction.xid, stream);
        self.state = State::Idle;
    }

    /// Makes an open stream the current transaction, and returns the LSN after which it began.
    fn resume_stream(&mut self, xid: Xid) -> Result<Lsn, Error> {
        let Some(stream) = self.streams.remove(&xid) else {
            let text = format!("transaction {xid} goes on without a first segment");
            return Err(Error::Protocol(text));
        };
        self.current = stream.transaction;
        Ok(stream.began_after)
    }

    /// Rolls back a streamed transaction, or one of its subtransactions.
    fn abort_stream(
        &mut self,
        abort: &StreamAbort,
    ) -> Result<Option<Outcome<'_, I::Digest>>, Error> {
        let Some(stream) = self.streams.get_mut(&abort.xid) else {
            return Ok(Some(Outcome::StrayAbort));
        };
        if abort.sub_xid != abort.xid {
            stream.transaction.roll_back(abort.sub_xid);
            return Ok(None);
        }
        self.resume_stream(abort.xid)?;
        // An abort has an LSN only with `streaming = parallel`. So we take it for an old one if
        // this connection has not yet come as far as the earlier ones.
        if self.progress < self.delivered {
            return Ok(Some(Outcome::Redelivered));
        }
        Ok(Some(Outcome::Aborted(&self.current)))
    }

    fn add_truncate(&mut self, inspector: &I, truncate: &Truncate<'_>) -> Result<(), Error> {
        let change = RowChange {
            op: Op::Truncate,
            old: None,
            new: None,
        };
        for oid in truncate.relations.clone() {
            self.add_change(inspector, truncate.xid, oid, change)?;
        }
        Ok(())
    }

    /// Adds a change to the current transaction. Only a change in a stream has a `sub_xid`.
    #[inline(always)]
    fn add_change(
        &mut self,
        inspector: &I,
        sub_xid: Option<Xid>,
        oid: Oid,
        change: RowChange<'_>,
    ) -> Result<(), Error> {
        let Some(relation) = self.relations.get_mut(oid) else {
            return Err(undescribed_table(oid));
        };
        if self.state == State::Idle {
            let text = "a change arrived outside any transaction";
            return Err(Error::Protocol(text.into()));
        }

        let transaction = &mut self.current;
        if let Some(sub_xid) = sub_xid {
            transaction.enter_subtransaction(sub_xid);
        }
        let counts = transaction.counts_of(&relation.name, &mut relation.index_hint);
        counts.count(change.op);
        transaction.value_bytes += change.value_bytes();
        if let Some((load, binding)) = &relation.binding {
            if transaction.load.is_none() {
                transaction.load = Some(*load);
            }
            inspector.inspect(&mut transaction.digest, binding, change);
        }
        Ok(())
    }
}

#[cold]
fn undescribed_table(oid: Oid) -> Error {
    Error::Protocol(format!(
        "a change names table {oid}, which was never described"
    ))
}
