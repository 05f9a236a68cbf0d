//! Records a transaction that has ended in a reader's tally.

use std::time::{Duration, Instant};

use crate::Timestamp;
use crate::measure::{CommitClock, CommitStamps, Delivery};
use crate::model::{Notable, Samples, Stage, StreamCounts, TransactionKind, Work};
use crate::pgoutput::Commit;
use crate::tracker::Transaction;
use crate::verify::Digest;

/// A notable transaction is described by this many of its tables.
const NOTABLE_TABLES: usize = 5;

/// When a batch of frames arrived.
#[derive(Clone, Copy)]
pub struct Arrival<'a> {
    pub now: Instant,
    /// The same moment by the run's clock.
    pub elapsed: Duration,
    pub clock: &'a CommitClock,
}

pub struct CommitTimes<'a> {
    commit: Commit,
    /// This is `None` just after a step of the server's clock, whose size is not yet known.
    lag: Option<Lag>,
    /// When the transaction was due, if it is one of ours.
    pub due: Option<Duration>,
    arrival: &'a Arrival<'a>,
    warmup: Duration,
}

#[derive(Clone, Copy)]
struct Lag {
    publisher: Duration,
    transit: Duration,
}

impl Lag {
    fn total(self) -> Duration {
        self.publisher + self.transit
    }
}

impl<'a> CommitTimes<'a> {
    /// `sent` is when the walsender sent the commit, by the server's clock.
    #[inline]
    pub fn new(commit: Commit, sent: Timestamp, arrival: &'a Arrival, warmup: Duration) -> Self {
        let stamps = CommitStamps {
            committed: commit.commit_time,
            sent,
        };
        let stamps = arrival.clock.correct(commit.end_lsn, stamps);
        CommitTimes {
            commit,
            lag: stamps.map(|stamps| Lag {
                publisher: stamps.sent.since(stamps.committed),
                transit: arrival.clock.server_now().since(stamps.sent),
            }),
            due: None,
            arrival,
            warmup,
        }
    }

    /// Returns the commit time by our own clock, if it is known.
    pub fn committed_at(&self) -> Option<Instant> {
        let now = self.arrival.now;
        Some(now.checked_sub(self.lag?.total()).unwrap_or(now))
    }

    /// Leaves the commit without a sample of its lag.
    pub fn forget_lag(&mut self) {
        self.lag = None;
    }

    /// A transaction belongs to the warm-up by its due time or, without one, by its commit time.
    pub fn is_in_warmup(&self) -> bool {
        if self.warmup.is_zero() {
            return false;
        }
        let began = match self.due {
            Some(due) => due,
            None => {
                let lag = self.lag.map_or(Duration::ZERO, Lag::total);
                self.arrival.elapsed.saturating_sub(lag)
            }
        };
        began < self.warmup
    }

    /// Records each stage, and returns the lag.
    fn sample(&self, samples: &mut Samples) -> Option<Duration> {
        let in_warmup = self.is_in_warmup();
        if let Some(due) = self.due {
            samples.record(
                Stage::EndToEnd,
                self.arrival.elapsed.saturating_sub(due),
                in_warmup,
            );
        }
        let lag = self.lag?;
        samples.record(Stage::Lag, lag.total(), in_warmup);
        samples.record(Stage::Publisher, lag.publisher, in_warmup);
        samples.record(Stage::Transit, lag.transit, in_warmup);
        Some(lag.total())
    }
}

pub fn record_commit(
    transaction: &Transaction<Digest>,
    times: &CommitTimes<'_>,
    tally: &mut Delivery,
) {
    let rows = transaction.counts();
    let received = tally.of_load_mut(transaction.load);
    count_transaction(transaction, false, &mut received.counts);
    received.counts.rows += rows;
    received.counts.value_bytes += transaction.value_bytes;
    let mut lag_seconds = None;
    if transaction.from_origin {
        tally.session.from_origin += 1;
    } else if let Some(lag) = times.sample(&mut received.samples) {
        lag_seconds = Some(lag.as_secs_f64());
    }
    for (name, counts) in &transaction.tables {
        *tally.tables.entry(name.clone()).or_default() += *counts;
    }
    let describe = || Notable {
        xid: transaction.xid,
        lsn: times.commit.commit_lsn.to_string(),
        at_seconds: times.arrival.elapsed.as_secs_f64(),
        rows: rows.rows(),
        bytes: transaction.bytes,
        lag_seconds,
        streamed: transaction.streamed,
        tables: first_tables(transaction),
    };
    let transactions = tally.transactions.get_or_insert_default();
    transactions.record(rows.rows(), transaction.bytes, lag_seconds, describe);
}

pub fn work_of(transaction: &Transaction<Digest>, commit: &Commit) -> Work {
    let mut work = Work {
        xid: transaction.xid,
        commit_lsn: commit.commit_lsn,
        streamed: transaction.streamed,
        bytes: transaction.bytes,
        ..Work::default()
    };
    for (name, counts) in &transaction.tables {
        work.add_table(name, *counts);
    }
    work
}

pub fn record_abort(transaction: &Transaction<Digest>, tally: &mut Delivery) {
    let counts = &mut tally.of_load_mut(transaction.load).counts;
    count_transaction(transaction, true, counts);
    counts.aborted_rows += transaction.counts().rows();
}

fn count_transaction(transaction: &Transaction<Digest>, aborted: bool, counts: &mut StreamCounts) {
    counts.count(TransactionKind {
        aborted,
        streamed: transaction.streamed,
        prepared: transaction.prepared,
    });
    counts.bytes += transaction.bytes;
    counts.aborted_rows += transaction.aborted_rows;
}

fn first_tables(transaction: &Transaction<Digest>) -> Vec<String> {
    let mut names: Vec<String> = Vec::new();
    for (name, _) in &transaction.tables {
        if names.len() == NOTABLE_TABLES {
            break;
        }
        if !names.iter().any(|known| known == name.as_ref()) {
            names.push(name.to_string());
        }
    }
    names
}
