//! Takes tables through the steps of a comparison: pieces, sums, rows, and rounds.
//!
//! Many pieces are under way at once, on one thread. One that waits for the subscriber holds no
//! session, so the wait overlaps the reading of others.
//!
//! Permits are taken in one order: `pieces`, then `first_reads` or `rows_in_memory`, then the lock
//! on the position's polls, and last a pair of sessions.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::Semaphore;

use super::buckets::{BATCH_ROWS, Buckets, Sums};
use super::examples::read_examples;
use super::pieces::{self, Piece};
use super::position::{NotPassed, Position};
use super::reads::{read_round, read_sums, scopes_of};
use super::results::TableResult;
use super::sessions::{SessionPair, Sessions};
use super::side::Both;
use super::suspects::{Difference, Suspects};
use super::table::{Scope, TablePair};
use crate::Error;
use crate::model::{DifferenceKind, ServerRole};

const TABLES_AT_ONCE: usize = 256;
const PIECES_AT_ONCE: usize = 128;
const SETS_AT_ONCE: usize = 8;
const ROWS_IN_MEMORY: u64 = 2 * BATCH_ROWS;
/// A table can grow between its sums and its rows, so a batch has this much room to spare.
const SPARE_ROWS: u64 = 5000;
/// Each set of buckets costs a scan of its piece. Only a large table that cannot be cut, and that
/// differs in millions of rows, has more sets than this.
const MOST_SCANS_OF_A_PIECE: u32 = 500;
/// A row is undecided once it has kept changing for this many waits, and for this long.
const WAITS: u32 = 3;
const PATIENCE: Duration = Duration::from_secs(2);

/// Only the first reading of a piece counts as progress.
const NO_PROGRESS: &dyn Fn() = &|| ();
const NO_KEY: &str = "it has no key, so a changed row counts as missing and as extra";
const KEPT_CHANGING: &str = "some rows kept changing faster than the subscriber followed";
const HELD_BY_A_STANDBY: &str = "a commit on the publisher may be waiting for a synchronous \
    standby, while the subscriber shows it already. With pg_monitor, walsoak can tell that from \
    an open transaction";

/// One table that is to be compared.
pub struct TableTask {
    pub table: TablePair,
    /// This is set if the subscriber has no rows to compare, and all count as this kind.
    pub all_rows_are: Option<DifferenceKind>,
    pub result: RefCell<TableResult>,
}

impl TableTask {
    pub fn new(table: TablePair, notes: Vec<String>) -> TableTask {
        TableTask {
            result: RefCell::new(TableResult::new(&table.name, notes)),
            table,
            all_rows_are: None,
        }
    }
}

pub struct Comparer<'s> {
    pub sessions: Sessions<'s>,
    pub position: Position,
    shows_values: bool,
    pub bytes_read: Cell<u64>,
    /// Until this is set the tables are taken to be equal, and summed in few buckets.
    has_seen_differing_sums: Cell<bool>,
    pieces: Semaphore,
    /// First readings queue here, so that the pieces under way get their turns before new ones.
    first_reads: Semaphore,
    rows_in_memory: Semaphore,
}

impl<'s> Comparer<'s> {
    pub fn new(sessions: Sessions<'s>, position: Position, shows_values: bool) -> Comparer<'s> {
        Comparer {
            first_reads: Semaphore::new(sessions.pairs()),
            has_seen_differing_sums: Cell::new(false),
            sessions,
            position,
            shows_values,
            bytes_read: Cell::new(0),
            pieces: Semaphore::new(PIECES_AT_ONCE),
            rows_in_memory: Semaphore::new(ROWS_IN_MEMORY as usize),
        }
    }

    /// An error that concerns one table goes into its result. One that is returned ends them all.
    pub async fn compare(&self, tasks: &[TableTask]) -> Result<(), Error> {
        // Small tables go first, because a busy one needs several waits.
        let mut in_order: Vec<&TableTask> = tasks.iter().collect();
        in_order.sort_by_key(|task| task.table.bytes);
        let each = stream::iter(in_order).map(Ok);
        each.try_for_each_concurrent(TABLES_AT_ONCE, async |task| {
            let outcome = match task.all_rows_are {
                Some(kind) => self.count_table(task, kind).await,
                None => self.compare_table(task).await,
            };
            self.keep_refusal(task, outcome)?;
            let mut result = task.result.borrow_mut();
            result.has_ended = true;
            // A table that could not be compared is no pass, even if it has no row.
            result.diff.complete = result.failure.is_none() && task.all_rows_are.is_none();
            Ok(())
        })
        .await
    }

    /// Puts a refused query into the table's result, and returns any other error.
    fn keep_refusal(&self, task: &TableTask, outcome: Result<(), Error>) -> Result<(), Error> {
        match outcome {
            Err(error) if error.leaves_session_ready() => {
                task.result.borrow_mut().fail(error, self.shows_values);
                Ok(())
            }
            outcome => outcome,
        }
    }

    async fn count_table(&self, task: &TableTask, kind: DifferenceKind) -> Result<(), Error> {
        let table = task
            .table
            .filtered(ServerRole::Publisher, &Scope::default());
        let sql = format!("SELECT count(*) FROM {table}");
        let count = async |pair: &mut SessionPair| pair.publisher.query_one(&sql).await;
        let rows = self.sessions.scan(count).await?.get(0)?;
        self.note_read(task.table.bytes);
        let mut result = task.result.borrow_mut();
        result.add_rows(Both {
            publisher: rows,
            subscriber: 0,
        });
        result.diff.counts.count(kind, rows);
        Ok(())
    }

    async fn compare_table(&self, task: &TableTask) -> Result<(), Error> {
        let pieces = pieces::cut(&task.table, &self.sessions).await?;
        let each = stream::iter(&pieces).map(Ok);
        each.try_for_each_concurrent(PIECES_AT_ONCE, async |piece| {
            let _turn = self.pieces.acquire().await;
            self.keep_refusal(task, self.compare_piece(task, piece).await)
        })
        .await
    }

    async fn compare_piece(&self, task: &TableTask, piece: &Piece) -> Result<(), Error> {
        let Some((rows, differing)) = self.read_first(task, piece).await? else {
            return Ok(());
        };
        task.result.borrow_mut().add_rows(rows);
        let scans_left = Cell::new(MOST_SCANS_OF_A_PIECE);
        if differing.len() <= 1 || !piece.is_range {
            return self
                .look_into(task, &piece.scope, differing, &scans_left)
                .await;
        }
        // Most of its rows differ. A set of buckets would take a scan of the whole piece, and a
        // narrower range does not.
        drop(differing);
        let ranges = pieces::cut_into_batches(&task.table, piece, rows, &self.sessions).await?;
        let each = stream::iter(ranges).map(Ok);
        each.try_for_each_concurrent(SETS_AT_ONCE, async |(scope, buckets)| {
            self.look_into(task, &scope, vec![buckets], &scans_left)
                .await
        })
        .await
    }

    /// Returns the rows that each server has in `piece`, and the buckets that differ. It returns
    /// nothing once the table has failed.
    async fn read_first(
        &self,
        task: &TableTask,
        piece: &Piece,
    ) -> Result<Option<(Both<u64>, Vec<Buckets>)>, Error> {
        let _turn = self.first_reads.acquire().await;
        if task.result.borrow().failure.is_some() {
            return Ok(None);
        }
        let expects_differences = self.has_seen_differing_sums.get();
        let buckets = piece.buckets(expects_differences);
        let note_step = || self.note_read(piece.bytes.div_ceil(piece.steps.len() as u64));
        let mut sums = self.sum(task, &piece.steps, &buckets, &note_step).await?;
        if !expects_differences && !sums.differing().is_empty() {
            self.has_seen_differing_sums.set(true);
            if piece.is_range {
                // Two buckets say too little about where it differs.
                let expects_differences = true;
                let buckets = piece.buckets(expects_differences);
                sums = self.sum(task, &piece.steps, &buckets, NO_PROGRESS).await?;
            }
        }
        Ok(Some((sums.rows(), sums.differing())))
    }

    async fn sum(
        &self,
        task: &TableTask,
        steps: &[Scope],
        buckets: &Buckets,
        after_step: &dyn Fn(),
    ) -> Result<Sums, Error> {
        let read = async |pair: &mut SessionPair| {
            read_sums(pair, &task.table, steps, buckets, after_step).await
        };
        self.sessions.scan(read).await
    }

    /// Narrows each of `sets` down until its rows can be fetched, and settles those.
    async fn look_into(
        &self,
        task: &TableTask,
        piece: &Scope,
        sets: Vec<Buckets>,
        scans_left: &Cell<u32>,
    ) -> Result<(), Error> {
        let each = stream::iter(sets).map(Ok);
        each.try_for_each_concurrent(SETS_AT_ONCE, async |buckets| {
            if scans_left.get() == 0 {
                let mut result = task.result.borrow_mut();
                result.diff.counts.undecided += buckets.rows.div_ceil(2);
                result.note("too many of its rows differ for all to be looked at one by one");
                return Ok(());
            }
            scans_left.update(|left| left - 1);
            let mut rest = Vec::new();
            if buckets.can_be_fetched() {
                rest.extend(self.compare_rows(task, piece, buckets).await?);
            } else {
                let steps = std::slice::from_ref(piece);
                rest = self
                    .sum(task, steps, &buckets, NO_PROGRESS)
                    .await?
                    .differing();
            }
            Box::pin(self.look_into(task, piece, rest, scans_left)).await
        })
        .await
    }

    /// Settles the rows in `buckets`. It hands those back if they have outgrown a batch.
    async fn compare_rows(
        &self,
        task: &TableTask,
        piece: &Scope,
        mut buckets: Buckets,
    ) -> Result<Option<Buckets>, Error> {
        let room = (buckets.rows.min(BATCH_ROWS) + SPARE_ROWS) as usize;
        let mut memory = self.rows_in_memory.acquire_many(room as u32).await.ok();
        let mut suspects = Suspects::with_room_for(room);
        let scopes = [piece.in_buckets(&buckets)];
        let read = async |pair: &mut SessionPair| {
            read_round(pair, &task.table, &scopes, &mut suspects).await
        };
        self.sessions.scan(read).await?;
        if suspects.turned_away() > 0 {
            buckets.rows = room as u64 + suspects.turned_away();
            return Ok(Some(buckets));
        }
        let is_proof = false;
        suspects.end_round(is_proof);
        tracing::debug!(
            table = task.table.name,
            rows = buckets.rows,
            left = suspects.count(),
            "fetched rows"
        );
        if let Some(memory) = &mut memory {
            drop(memory.split(room - suspects.count()));
        }
        self.settle(task, piece, suspects).await?;
        Ok(None)
    }

    /// Reads `suspects` round after round, until each is settled or we give up on it.
    async fn settle(
        &self,
        task: &TableTask,
        piece: &Scope,
        mut suspects: Suspects,
    ) -> Result<(), Error> {
        let table = &task.table;
        let began = Instant::now();
        let is_followed = matches!(self.position, Position::Followed(_));
        let mut waits = 0;
        let mut is_in_order = true;
        let reason = loop {
            if suspects.count() == 0 {
                return Ok(());
            }
            if waits >= WAITS && (began.elapsed() >= PATIENCE || !is_followed) {
                let reason = if is_in_order {
                    KEPT_CHANGING
                } else {
                    HELD_BY_A_STANDBY
                };
                break reason.to_owned();
            }
            let losses = self.sessions.losses();
            if let Err(NotPassed(reason)) = self.position.wait(&self.sessions).await? {
                break reason;
            }
            waits += 1;
            let scopes = scopes_of(table, piece, suspects.rows());
            let read = async |pair: &mut SessionPair| {
                read_round(pair, table, &scopes, &mut suspects).await
            };
            is_in_order = self.sessions.query(read).await?;
            // A subscriber that has crashed since the wait may have gone back to before that position.
            let has_stayed_up = self.sessions.losses() == losses;
            let differences = suspects.end_round(is_in_order && has_stayed_up);
            tracing::debug!(
                table = table.name,
                waits,
                differences = differences.len(),
                left = suspects.count(),
                "read rows again"
            );
            self.record(task, piece, differences).await?;
        };
        task.result.borrow_mut().note(&reason);
        self.record(task, piece, suspects.give_up()).await
    }

    async fn record(
        &self,
        task: &TableTask,
        piece: &Scope,
        mut differences: Vec<Difference>,
    ) -> Result<(), Error> {
        for difference in &mut differences {
            if let Some(doubt) = task.table.doubt(difference.kind) {
                difference.kind = DifferenceKind::Undecided;
                task.result.borrow_mut().note(doubt);
            }
        }
        if task.table.key.is_empty() && !differences.is_empty() {
            task.result.borrow_mut().note(NO_KEY);
        }
        let wanted = task.result.borrow_mut().count(&differences);
        if wanted.is_empty() {
            return Ok(());
        }
        let rows = wanted.iter().map(|row| (row.id, row.key.as_deref()));
        let scopes = scopes_of(&task.table, piece, rows);
        let read = async |pair: &mut SessionPair| {
            read_examples(pair, &task.table, &scopes, &wanted, self.shows_values).await
        };
        let examples = self.sessions.query(read).await?;
        task.result.borrow_mut().add_examples(examples);
        Ok(())
    }

    fn note_read(&self, bytes: u64) {
        self.bytes_read.update(|read| read.saturating_add(bytes));
    }
}
