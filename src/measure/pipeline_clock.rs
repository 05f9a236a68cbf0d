//! Times a pipeline. Our reader says when each transaction committed, and the pipeline's verifier
//! when its last row came out. Either may be the first to know.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::Lsn;
use crate::model::TransactionId;

/// All writers together keep this many commits, and as many transactions that came before theirs.
const MAX_ENTRIES: usize = 1 << 18;
const MIN_ENTRIES_PER_WRITER: usize = 256;
/// A transaction no longer counts for `behind` once another has come that committed this much
/// later. Otherwise one lost row would hide how the pipeline does for the rest of the run.
pub const OVERTAKEN_AFTER: Duration = Duration::from_secs(10);

/// A commit of the load, as our first reader saw it.
#[derive(Debug, Clone, Copy)]
pub struct SeenCommit {
    pub transaction: TransactionId,
    pub end_lsn: Lsn,
    /// This is unknown just after a step of the server's clock.
    pub committed_at: Option<Instant>,
}

/// The lag of one transaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LagSample {
    pub load: usize,
    pub due_at: Instant,
    pub lag: Duration,
}

#[derive(Clone, Copy)]
struct Delivered {
    due_at: Instant,
    at: Instant,
}

#[derive(Default)]
struct WriterClock {
    /// These have committed and not yet come out. In a long backlog only some are kept.
    commits: BTreeMap<u64, (Instant, Lsn)>,
    /// A commit is kept if its number is a multiple of 2 to the power of this.
    thinning: u32,
    /// These came out before our reader saw their commit.
    early: BTreeMap<u64, Delivered>,
    /// Our reader has passed the transactions below this one.
    read_below: u64,
    /// Whatever has yet to come below this one has been overtaken.
    overtaken_below: u64,
}

pub struct PipelineClock {
    pub samples: Vec<LagSample>,
    /// The first index is the load, and the second is the writer.
    writers: Vec<Vec<WriterClock>>,
    entries_per_writer: usize,
    /// When the newest transaction that has come out committed.
    newest_commit_at: Option<Instant>,
}

impl PipelineClock {
    /// `writers` has the number of each load's writers.
    pub fn new(writers: &[usize]) -> PipelineClock {
        let of_load = |&count: &usize| (0..count).map(|_| WriterClock::default()).collect();
        let share = MAX_ENTRIES / writers.iter().sum::<usize>();
        PipelineClock {
            samples: Vec::new(),
            writers: writers.iter().map(of_load).collect(),
            entries_per_writer: share.max(MIN_ENTRIES_PER_WRITER),
            newest_commit_at: None,
        }
    }

    /// `is_awaited` says whether the pipeline has yet to deliver the transaction.
    pub fn take_commit(&mut self, commit: SeenCommit, is_awaited: bool) {
        let TransactionId { load, writer, nth } = commit.transaction;
        while let Some(first) = self.writers[load][writer].early.first_entry()
            && *first.key() <= nth
        {
            let (number, delivered) = first.remove_entry();
            let committed_at = if number == nth {
                commit.committed_at
            } else {
                None
            };
            self.sample(load, delivered, committed_at);
        }
        let clock = &mut self.writers[load][writer];
        clock.read_below = clock.read_below.max(nth + 1);
        if is_awaited && let Some(committed_at) = commit.committed_at {
            clock.keep_commit(nth, (committed_at, commit.end_lsn), self.entries_per_writer);
        }
    }

    /// Notes that the last row of a transaction came out at `now`.
    pub fn take_delivery(&mut self, transaction: TransactionId, due_at: Instant, now: Instant) {
        let TransactionId { load, writer, nth } = transaction;
        let clock = &mut self.writers[load][writer];
        let delivered = Delivered { due_at, at: now };
        if nth < clock.read_below {
            let committed_at = clock.commits.remove(&nth).map(|(at, _)| at);
            self.sample(load, delivered, committed_at);
            return;
        }
        clock.early.insert(nth, delivered);
        if clock.early.len() > self.entries_per_writer
            && let Some((_, oldest)) = clock.early.pop_first()
        {
            self.sample(load, oldest, None);
        }
    }

    /// Stops waiting for a transaction, which gets no sample.
    pub fn forget(&mut self, transaction: TransactionId) {
        let clock = &mut self.writers[transaction.load][transaction.writer];
        clock.commits.remove(&transaction.nth);
    }

    /// Without the time of the commit, the due time stands in. That can only overstate the lag.
    fn sample(&mut self, load: usize, delivered: Delivered, committed_at: Option<Instant>) {
        let committed_at = committed_at.unwrap_or(delivered.due_at);
        self.newest_commit_at = self.newest_commit_at.max(Some(committed_at));
        self.samples.push(LagSample {
            load,
            due_at: delivered.due_at,
            lag: delivered.at - committed_at,
        });
    }

    /// Samples the transactions whose commit our reader never saw. Call this at the end.
    pub fn finish(&mut self) {
        for load in 0..self.writers.len() {
            for writer in 0..self.writers[load].len() {
                for delivered in std::mem::take(&mut self.writers[load][writer].early).into_values()
                {
                    self.sample(load, delivered, None);
                }
            }
        }
    }

    /// Returns the time and the end of the oldest commit that is awaited and not overtaken.
    pub fn oldest_awaited(&mut self) -> Option<(Instant, Lsn)> {
        let mut oldest = None;
        for clock in self.writers.iter_mut().flatten() {
            while let Some(first) = clock.commits.first_entry() {
                let commit = *first.get();
                if self.newest_commit_at <= Some(commit.0 + OVERTAKEN_AFTER) {
                    oldest = Some(commit.min(oldest.unwrap_or(commit)));
                    break;
                }
                clock.overtaken_below = first.remove_entry().0 + 1;
            }
        }
        oldest
    }

    /// Returns, for each writer that has been overtaken, its first transaction after those.
    pub fn overtaken_before(&self) -> Vec<TransactionId> {
        let mut ends = Vec::new();
        for (load, writers) in self.writers.iter().enumerate() {
            for (writer, clock) in writers.iter().enumerate() {
                if clock.overtaken_below > 0 {
                    ends.push(TransactionId {
                        load,
                        writer,
                        nth: clock.overtaken_below,
                    });
                }
            }
        }
        ends
    }
}

impl WriterClock {
    fn keep_commit(&mut self, nth: u64, commit: (Instant, Lsn), bound: usize) {
        if self.commits.len() >= bound {
            self.thinning += 1;
            let step = 1 << self.thinning;
            let oldest = self.commits.pop_first();
            self.commits.retain(|nth, _| nth % step == 0);
            self.commits.extend(oldest);
        } else if self.commits.len() < bound / 8 {
            self.thinning = 0;
        }
        if nth.is_multiple_of(1 << self.thinning) {
            self.commits.insert(nth, commit);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Harness {
        clock: PipelineClock,
        start: Instant,
    }

    /// Transaction `n` of the one writer is due at `n` seconds, and commits 5 ms later.
    impl Harness {
        fn new() -> Harness {
            Harness {
                clock: PipelineClock::new(&[1]),
                start: Instant::now(),
            }
        }

        fn at(&self, nth: u64, millis: u64) -> Instant {
            self.start + Duration::from_millis(1000 * nth + millis)
        }

        fn commit(&mut self, nth: u64, is_awaited: bool) {
            let commit = SeenCommit {
                transaction: transaction(nth),
                end_lsn: Lsn(nth),
                committed_at: Some(self.at(nth, 5)),
            };
            self.clock.take_commit(commit, is_awaited);
        }

        fn deliver(&mut self, nth: u64, millis_after_due: u64) {
            let (due_at, now) = (self.at(nth, 0), self.at(nth, millis_after_due));
            self.clock.take_delivery(transaction(nth), due_at, now);
        }

        fn lags(&self) -> Vec<u128> {
            self.clock
                .samples
                .iter()
                .map(|sample| sample.lag.as_millis())
                .collect()
        }

        fn oldest(&mut self) -> Option<u64> {
            Some(self.clock.oldest_awaited()?.1.0)
        }
    }

    fn transaction(nth: u64) -> TransactionId {
        TransactionId {
            load: 0,
            writer: 0,
            nth,
        }
    }

    #[test]
    fn lag_counts_from_the_commit_whoever_is_first_and_from_the_due_time_if_the_reader_missed_it() {
        let mut harness = Harness::new();
        harness.commit(0, true);
        harness.deliver(0, 205);
        for nth in 1..=3 {
            harness.deliver(nth, 7);
        }
        assert_eq!(harness.lags(), [200]);
        harness.commit(2, false);
        harness.clock.finish();
        assert_eq!(harness.lags(), [200, 7, 2, 7]);
        assert_eq!(harness.oldest(), None);
    }

    #[test]
    fn a_lost_transaction_counts_for_behind_until_a_much_later_one_has_come() {
        let mut harness = Harness::new();
        for nth in 0..=12 {
            harness.commit(nth, true);
        }
        for nth in 1..=10 {
            harness.deliver(nth, 10);
        }
        assert_eq!(harness.oldest(), Some(0));
        assert_eq!(harness.clock.overtaken_before(), []);
        harness.deliver(11, 10);
        assert_eq!(harness.oldest(), Some(12));
        assert_eq!(harness.clock.overtaken_before(), [transaction(1)]);
    }

    #[test]
    fn a_long_backlog_keeps_its_oldest_commit_in_bounded_memory_and_every_lag_is_sampled() {
        let mut harness = Harness::new();
        harness.clock.entries_per_writer = 64;
        for nth in 1..=10_000 {
            harness.commit(nth, true);
            assert!(harness.clock.writers[0][0].commits.len() <= 64);
        }
        assert_eq!(harness.oldest(), Some(1));
        for nth in 1..=20_000 {
            harness.deliver(nth, 105);
            assert!(harness.clock.writers[0][0].early.len() <= 64);
        }
        harness.clock.finish();
        assert_eq!(harness.lags().len(), 20_000);
        assert!(harness.lags().iter().all(|&lag| lag == 100 || lag == 105));
    }
}
