//! A reader's hot path, without its socket. Frames come in, and are decoded, tracked, verified and
//! recorded on the spot. Nothing here allocates or touches a metric for a row.

use std::time::{Duration, Instant};

use super::json_lines::JsonLines;
use super::recent_commits::RecentCommits;
use super::recording::{Arrival, CommitTimes, record_abort, record_commit, work_of};
use crate::actor::Journal;
use crate::consumer::backlog::{SharedBacklog, SharedCommits, Unapplied};
use crate::measure::{Delivery, SeenCommit};
use crate::model::{Finding, TransactionId};
use crate::pgoutput::{DecodeError, Decoder, Message};
use crate::plan::Plan;
use crate::replication::stream::Batch;
use crate::replication::wire::{Data, Incoming};
use crate::tracker::{Outcome, Tracker};
use crate::verify::{CommitIdentity, Verifier};
use crate::{Error, Lsn, ServerMessage, Timestamp};

const STRAY_ABORT: &str = "the server aborted a stream that it never began, as PostgreSQL 18 can. \
                           walsoak passes over that, but it can stop or crash a real subscriber";

#[derive(Debug, Default)]
pub struct BatchResult {
    pub rows: u64,
    pub messages: usize,
    /// When the server sent the last of those.
    pub sent_at: Option<Timestamp>,
    /// Whether it stopped for want of bytes, rather than at its limit.
    pub needs_more_bytes: bool,
}

pub struct Processor {
    pub tracker: Tracker<Verifier>,
    pub verifier: Verifier,
    /// `tail` prints every message into this.
    pub printer: Option<JsonLines>,
    /// Each commit is entered in these, so that other consumers can be timed.
    pub backlogs: Vec<SharedBacklog>,
    pub pipeline_commits: Option<SharedCommits>,
    /// A commit up to here is from before the run. It goes to the backlogs, and counts for nothing.
    pub run_begins: Lsn,
    /// When the last of those came. A commit that had to wait behind it says nothing of the publisher.
    old_commit_at: Option<Instant>,
    /// Whether it has reached the place where it was told to stop.
    pub is_done: bool,
    journal: Journal,
    /// Only a failover slot has this. Any other is free to run ahead of the standbys.
    recent_commits: Option<RecentCommits>,
    decoder: Decoder,
    warmup: Duration,
    until_lsn: Lsn,
    commits_left: u64,
    has_seen_stray_abort: bool,
    last_notice: ServerMessage,
}

impl Processor {
    pub fn new(plan: &Plan, verifier: Verifier, journal: Journal) -> Self {
        let mut until_lsn = Lsn(u64::MAX);
        let mut commits_left = u64::MAX;
        if plan.readers_stop_themselves() {
            until_lsn = plan.stop.until_lsn.unwrap_or(until_lsn);
            commits_left = plan.stop.transactions.map_or(commits_left, |count| count.0);
        }
        let mut recent_commits = None;
        if plan.failover_slot {
            recent_commits = Some(RecentCommits::default());
        }
        Processor {
            tracker: Tracker::new(Lsn::ZERO),
            recent_commits,
            verifier,
            printer: None,
            backlogs: Vec::new(),
            pipeline_commits: None,
            run_begins: Lsn::ZERO,
            old_commit_at: None,
            is_done: false,
            journal,
            decoder: Decoder::new(),
            warmup: plan.warmup.0,
            until_lsn,
            commits_left,
            has_seen_stray_abort: false,
            last_notice: ServerMessage::default(),
        }
    }

    /// Gets ready for a new slot. What committed before `start` is neither seen nor missed.
    pub fn start_at(&mut self, start: Lsn) {
        self.decoder = Decoder::new();
        self.tracker = Tracker::new(start);
        self.verifier.excuse_gap();
        self.is_done |= start >= self.until_lsn;
    }

    /// Gets ready for a new connection to the same slot.
    pub fn reconnect(&mut self) {
        self.decoder = Decoder::new();
        self.tracker.reconnect();
    }

    /// Gets ready for a timeline that branched off at `fork`. Returns what had come from beyond it.
    pub fn cut_back_to(&mut self, fork: Lsn) -> Option<Finding> {
        self.tracker.cut_back_to(fork);
        self.run_begins = self.run_begins.min(fork);
        for backlog in &self.backlogs {
            backlog.lock().cut_back_to(fork);
        }
        self.recent_commits.as_mut()?.cut_back_to(fork)
    }

    /// Takes frames from `batch`, up to `max_rows` changes.
    pub fn process(
        &mut self,
        batch: &mut Batch<'_>,
        max_rows: u64,
        arrival: &Arrival,
        tally: &mut Delivery,
    ) -> Result<BatchResult, Error> {
        let mut result = BatchResult::default();
        while result.rows < max_rows && !self.is_done {
            let data = match batch.take_data() {
                Some(data) => data,
                None => match batch.take()? {
                    Some(Incoming::Data(data)) => data,
                    Some(Incoming::Keepalive(keepalive)) => {
                        self.tracker.keepalive(keepalive.position);
                        self.is_done |= keepalive.position >= self.until_lsn;
                        continue;
                    }
                    Some(Incoming::Notice(notice)) => {
                        self.pass_on(*notice);
                        continue;
                    }
                    Some(Incoming::Ignored) => continue,
                    None => {
                        result.needs_more_bytes = true;
                        break;
                    }
                },
            };
            result.messages += 1;
            result.sent_at = Some(data.send_time);
            result.rows += self.process_data(data, arrival, tally)?;
        }
        Ok(result)
    }

    /// A walsender that waits for a standby repeats its warning at each of our status updates.
    #[cold]
    fn pass_on(&mut self, notice: ServerMessage) {
        if notice != self.last_notice {
            self.journal.warn(format!("the server says: {notice}"));
            self.last_notice = notice;
        }
    }

    /// Reports the transactions that have been skipped for too long.
    pub fn report_overdue(&mut self, now: Instant, tally: &mut Delivery) {
        for finding in self.verifier.overdue(now) {
            tally.record_finding(finding);
        }
    }

    /// Returns 1 for a row, and 0 for any other message.
    #[inline(always)]
    fn process_data(
        &mut self,
        data: Data<'_>,
        arrival: &Arrival,
        tally: &mut Delivery,
    ) -> Result<u64, Error> {
        if !data.payload.starts_with(b"I") || self.printer.is_some() {
            return self.process_any_message(data, arrival, tally);
        }
        // Inserts come fastest. On a path of their own they stay in registers.
        let decoded = self.decoder.decode_insert(data.payload);
        let insert = decoded.map_err(|cause| malformed(data, cause))?;
        if !self.admit(data.lsn, data, tally) {
            return Ok(0);
        }
        self.tracker
            .insert(&self.verifier, insert, data.payload.len())?;
        Ok(1)
    }

    #[inline(never)]
    fn process_any_message(
        &mut self,
        data: Data<'_>,
        arrival: &Arrival,
        tally: &mut Delivery,
    ) -> Result<u64, Error> {
        let decoded = self.decoder.decode(data.payload);
        let message = decoded.map_err(|cause| malformed(data, cause))?;
        if !self.admit(position_of(&message, data.lsn), data, tally) {
            return Ok(0);
        }
        self.track(&message, data, arrival, tally)?;
        if let Some(printer) = &mut self.printer {
            printer.print(data.lsn, &message);
        }
        let is_row = matches!(
            message,
            Message::Insert(_) | Message::Update(_) | Message::Delete(_)
        );
        Ok(u64::from(is_row))
    }

    /// Counts a message's bytes. Returns false if its `position` is past `--until-lsn`, in which
    /// case it is left alone.
    #[inline(always)]
    fn admit(&mut self, position: Lsn, data: Data<'_>, tally: &mut Delivery) -> bool {
        if position > self.until_lsn {
            self.is_done = true;
            return false;
        }
        tally.bytes += data.payload.len() as u64;
        true
    }

    /// Hands a message to the tracker, and records the transaction that it ends, if any.
    #[inline(always)]
    fn track(
        &mut self,
        message: &Message<'_>,
        data: Data<'_>,
        arrival: &Arrival,
        tally: &mut Delivery,
    ) -> Result<(), Error> {
        match self
            .tracker
            .handle(&self.verifier, message, data.payload.len())?
        {
            None => {}
            Some(Outcome::Committed(transaction, _) | Outcome::Aborted(transaction))
                if transaction.tables.is_empty() =>
            {
                tally.session.empty += 1;
                tally.of_load_mut(transaction.load).counts.aborted_rows += transaction.aborted_rows;
            }
            Some(Outcome::Committed(transaction, _)) if transaction.digest.is_probe => {}
            Some(Outcome::Committed(transaction, commit)) => {
                let mut times = CommitTimes::new(commit, data.send_time, arrival, self.warmup);
                if let Some(load) = transaction.load {
                    let identity = CommitIdentity {
                        xid: transaction.xid,
                        lsn: commit.commit_lsn,
                        streamed: transaction.streamed,
                    };
                    let checked = self.verifier.check_commit(
                        load,
                        &transaction.digest,
                        identity,
                        arrival.now,
                    );
                    for finding in checked.findings {
                        tally.record_finding(finding);
                    }
                    times.due = checked.due;
                    if let (Some(commits), Some(stamp)) = (&self.pipeline_commits, checked.stamp) {
                        commits.lock().push(SeenCommit {
                            transaction: TransactionId {
                                load,
                                writer: stamp.writer,
                                nth: stamp.nth,
                            },
                            end_lsn: commit.end_lsn,
                            committed_at: times.committed_at(),
                        });
                    }
                }
                if !transaction.from_origin {
                    for backlog in &self.backlogs {
                        let Some(committed_at) = times.committed_at() else {
                            break;
                        };
                        backlog.lock().push(Unapplied {
                            end_lsn: commit.end_lsn,
                            committed_at,
                            load: transaction.load,
                            in_warmup: times.is_in_warmup(),
                            commits: 1,
                            work: work_of(transaction, &commit),
                        });
                    }
                }
                if commit.end_lsn <= self.run_begins {
                    self.old_commit_at = Some(arrival.now);
                    return Ok(());
                }
                if self.old_commit_at.is_some() && times.committed_at() < self.old_commit_at {
                    times.forget_lag();
                }
                record_commit(transaction, &times, tally);
                if let Some(recent) = &mut self.recent_commits {
                    recent.push(commit.end_lsn);
                }
                self.commits_left -= 1;
                self.is_done |= self.commits_left == 0 || commit.end_lsn >= self.until_lsn;
            }
            Some(Outcome::Aborted(transaction)) => record_abort(transaction, tally),
            Some(Outcome::Redelivered) => tally.session.redelivered += 1,
            Some(Outcome::StrayAbort) => {
                tally.session.stray_aborts += 1;
                if !self.has_seen_stray_abort {
                    self.has_seen_stray_abort = true;
                    self.journal.warn(STRAY_ABORT);
                }
            }
        }
        Ok(())
    }
}

fn malformed(data: Data<'_>, cause: DecodeError) -> Error {
    Error::Decode {
        lsn: data.lsn,
        cause,
    }
}

/// Returns the place in the WAL that decides whether a message lies past `--until-lsn`.
#[inline(always)]
fn position_of(message: &Message<'_>, lsn: Lsn) -> Lsn {
    match message {
        Message::Begin(begin) => begin.commit_lsn,
        Message::Commit(commit) => commit.commit_lsn,
        Message::StreamCommit(stream) => stream.commit.commit_lsn,
        Message::CommitPrepared(prepared) => prepared.commit.commit_lsn,
        Message::BeginPrepare(prepare)
        | Message::Prepare(prepare)
        | Message::StreamPrepare(prepare) => prepare.prepare_lsn,
        _ => lsn,
    }
}
