//! One writer's connection: runs a transaction's script and checks every result.
//!
//! A session that has failed in any way is thrown away, so none is ever in an unknown state.
//!
//! [Pipelined] transactions share one Sync. After an error the server skips all up to it, so those
//! that commit are always the first ones, and none overtakes one that failed.
//!
//! [Pipelined]: https://www.postgresql.org/docs/current/protocol-flow.html#PROTOCOL-FLOW-PIPELINING

use postgres_protocol::message::frontend;
use tokio_util::sync::CancellationToken;

use super::encoder::Encoder;
use super::pool::WriterPool;
use super::statement::{Ddl, Statement, gid, newest_stamps_sql, publish_sql};
use super::timeouts::timeouts_sql;
use super::waits::{seconds_past_end, wait_for_guards, within_overtime};
use super::write_error::WriteError;
use crate::Error;
use crate::connect::Connection;
use crate::connect::frames::unexpected;
use crate::server::{flush_sql, is_lock_refusal, lock_tables_sql, take_over_writer};
use crate::workload::{Script, Stamp, Step};

/// A large transaction is sent, and its results are read, in pieces of this size.
const CHUNK_BYTES: usize = 256 << 10;
/// A transaction that is still being written this long after the end of the load is given up.
const FINISHING_SECONDS: f64 = 30.0;

pub struct Session<'w> {
    pool: &'w WriterPool,
    writer: usize,
    connection: Connection,
    /// This one alters the publication while a transaction is open.
    second: Option<Connection>,
    encoder: Encoder<'w>,
    /// Whether a crash can undo a commit that was acknowledged.
    pub is_asynchronous: bool,
    /// Whether its commits wait for a synchronous standby, where there is one.
    pub asks_for_standby: bool,
    pub timeline: Option<u32>,
    /// This is cancelled once another session has found the primary on a later timeline.
    pub failed_over: CancellationToken,
    is_pipelining: bool,
    /// Whether BEGIN has been sent for the present transaction.
    has_begun: bool,
    /// Whether a commit may have left for the server since [`Session::start`].
    pub commit_sent: bool,
    /// How many commits the server has answered. One that rolls back is answered with ROLLBACK.
    pub commits_answered: usize,
}

impl<'w> Session<'w> {
    /// Connects, and makes sure that nothing that this writer sent earlier can still commit.
    pub async fn open(pool: &'w WriterPool, writer: usize) -> Result<Self, Error> {
        let publisher = &pool.publisher;
        let workload = &*pool.workload;
        let durability = workload
            .shape
            .synchronous_commit
            .map(|level| level.to_string());
        // Our statements find rows by key, and a plan made for a table just emptied would not.
        let mut settings = vec![("enable_seqscan", "off"), ("jit", "off")];
        if let Some(level) = &durability {
            settings.push(("synchronous_commit", level));
        }
        let mut connection = publisher.connect(&settings).await?;
        take_over_writer(&mut connection, workload.run, workload.index, writer).await?;
        let timeline = publisher.timeline_of(&mut connection).await?;
        pool.survey
            .make_if_first(&mut connection, timeline, workload)
            .await?;
        let gid = gid(workload, writer);
        let sql = format!(
            "SELECT current_setting('synchronous_commit'), \
             EXISTS (SELECT FROM pg_prepared_xacts WHERE gid = '{gid}')"
        );
        let row = connection.query_one(&sql).await?;
        if row.is(1)? {
            connection
                .query(&Statement::RollbackPrepared.sql(workload, writer))
                .await?;
        }
        let second = if workload.shape.publication_race {
            Some(publisher.admin().await?)
        } else {
            None
        };
        let encoder = Encoder::new(workload, writer);
        let level: String = row.get(0)?;
        Ok(Session {
            pool,
            writer,
            connection,
            second,
            encoder,
            is_asynchronous: level == "off",
            asks_for_standby: level != "off" && level != "local",
            timeline,
            failed_over: publisher.when_left(timeline),
            is_pipelining: false,
            has_begun: false,
            commit_sent: false,
            commits_answered: 0,
        })
    }

    /// Has the server end a transaction that takes far longer than one of this load's should.
    pub async fn set_timeouts(&mut self) -> Result<(), Error> {
        let sql = timeouts_sql(
            &self.pool.workload.shape,
            self.pool.load.writers(),
            self.connection.major_version(),
        );
        self.connection.query(&sql).await?;
        Ok(())
    }

    /// Makes all that this session has committed safe from a crash.
    pub async fn flush_wal(&mut self) -> Result<(), Error> {
        self.connection
            .query(&flush_sql(self.pool.workload.run))
            .await?;
        Ok(())
    }

    pub async fn newest_stamp(&mut self) -> Result<Option<Stamp>, Error> {
        let stamps: Vec<String> = self
            .connection
            .query_column(&newest_stamps_sql(
                &self.pool.workload,
                &self.writer.to_string(),
            ))
            .await?;
        Ok(stamps
            .first()
            .and_then(|stamp| Stamp::parse(stamp.as_bytes())))
    }

    pub fn close(self) {
        self.connection.close();
        if let Some(second) = self.second {
            second.close();
        }
    }

    /// Begins the work up to the next Sync: one transaction, or a pipeline of them.
    pub fn start(&mut self, is_pipelining: bool) {
        self.is_pipelining = is_pipelining;
        self.commit_sent = false;
        self.commits_answered = 0;
    }

    /// Begins the next transaction by locking `tables` exclusively. It returns false, and begins
    /// nothing, if another session is using one of them.
    pub async fn try_lock(&mut self, tables: &[String]) -> Result<bool, Error> {
        let sql = format!("BEGIN; {}", lock_tables_sql(tables));
        match self.connection.query(&sql).await {
            Ok(_) => self.has_begun = true,
            Err(error) if is_lock_refusal(&error) => {
                self.connection.query("ROLLBACK").await?;
            }
            Err(error) => return Err(error),
        }
        Ok(self.has_begun)
    }

    /// Runs a transaction of which `rows` changes must arrive, and leaves its commit or rollback for
    /// [`Session::sync`] to send.
    pub async fn execute(
        &mut self,
        stamp: Stamp,
        rows: u64,
        script: &mut Script<'_>,
    ) -> Result<(), WriteError> {
        self.encoder.stamps.start(stamp, rows);
        // Sync commits whatever no BEGIN has opened, so one plain insert goes alone.
        if !self.has_begun && (self.is_pipelining || !script.is_one_insert()) {
            self.send(Statement::Begin)?;
            self.has_begun = true;
        }
        for step in script.by_ref() {
            self.step(step).await?;
            if self.connection.outbox.len() >= CHUNK_BYTES && !self.is_pipelining {
                self.read_results().await?;
                let control = &self.pool.control;
                if !wait_for_guards(control).await || seconds_past_end(control) > FINISHING_SECONDS
                {
                    return Err(WriteError::OutOfTime);
                }
            }
        }
        self.encoder.end_copy(&mut self.connection.outbox);
        if self.pool.workload.shape.changes_rows() {
            // A change that found no row raises no error, so look before committing.
            self.read_results().await?;
        }
        if script.prepares {
            self.send(Statement::Prepare)?;
            self.sync().await?;
            self.hold().await;
        }
        self.commit_sent = !script.aborts;
        match (script.prepares, script.aborts) {
            (true, true) => self.send(Statement::RollbackPrepared)?,
            (true, false) => self.send(Statement::CommitPrepared)?,
            (false, true) => self.send(Statement::Rollback)?,
            (false, false) if self.has_begun => self.send(Statement::Commit)?,
            (false, false) => {}
        }
        self.has_begun = false;
        Ok(())
    }

    async fn step(&mut self, step: Step) -> Result<(), WriteError> {
        match step {
            Step::Change(change) => self.encoder.change(change, &mut self.connection.outbox)?,
            Step::Truncate => self.send(Statement::Truncate)?,
            Step::Ddl(table, kind) => self.send(Statement::Ddl(table, Ddl::pick(kind)))?,
            Step::Savepoint => self.send(Statement::Savepoint)?,
            Step::Release => self.send(Statement::Release)?,
            Step::RollBackSavepoint => {
                self.send(Statement::RollBackSavepoint)?;
                self.send(Statement::Release)?;
            }
            Step::Hold => {
                self.encoder.end_copy(&mut self.connection.outbox);
                self.read_results().await?;
                self.hold().await;
            }
            Step::Publish(published) => {
                self.encoder.end_copy(&mut self.connection.outbox);
                self.read_results().await?;
                if let Some(second) = &mut self.second {
                    second
                        .query(&publish_sql(&self.pool.workload, published))
                        .await?;
                }
            }
        }
        Ok(())
    }

    /// Holds the transaction open. Only the end of the load cuts that short, or else a writer that
    /// is late could catch up by not holding.
    async fn hold(&self) {
        let hold = self.pool.workload.shape.hold.0;
        if hold.is_zero() {
            return;
        }
        within_overtime(&self.pool.control, tokio::time::sleep(hold)).await;
    }

    fn send(&mut self, statement: Statement) -> std::io::Result<()> {
        self.encoder
            .statement(statement, &mut self.connection.outbox)
    }

    /// Sends all that is encoded and reads its results, leaving the transaction open.
    async fn read_results(&mut self) -> Result<(), WriteError> {
        // Only after a Sync is a session idle in its transaction, and subject to that timeout. But
        // without BEGIN a Sync commits, and during a COPY the server ignores it.
        if self.has_begun && !self.encoder.is_copying() {
            return self.sync().await;
        }
        frontend::flush(&mut self.connection.outbox);
        while self.encoder.unanswered > 0 {
            self.read_one().await?;
        }
        self.connection.flush().await?;
        self.pool.control.count_answer();
        Ok(())
    }

    /// After an error the server skips to the Sync, so no error by then means that all was done.
    pub async fn sync(&mut self) -> Result<(), WriteError> {
        frontend::sync(&mut self.connection.outbox);
        while self.read_one().await? != b'Z' {}
        self.pool.control.count_answer();
        Ok(())
    }

    async fn read_one(&mut self) -> Result<u8, WriteError> {
        match self.connection.receive().await? {
            // A CommandComplete such as `UPDATE 0` means that the change found no row.
            (b'C', tag) if tag.ends_with(b" 0\0") => Err(WriteError::RowGone),
            (b'C', tag) => {
                self.commits_answered += usize::from(tag == b"COMMIT\0"[..]);
                self.encoder.unanswered = self.encoder.unanswered.saturating_sub(1);
                Ok(b'C')
            }
            // These are ParseComplete, BindComplete, CopyInResponse and ReadyForQuery.
            (tag @ (b'1' | b'2' | b'G' | b'Z'), _) => Ok(tag),
            (tag, _) => Err(unexpected(tag, "in a transaction's results").into()),
        }
    }
}
