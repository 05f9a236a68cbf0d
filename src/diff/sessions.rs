//! The sessions of a comparison. They come in pairs, with one on each server.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;

use super::side::{Both, SIDES};
use crate::Error;
use crate::connect::Connection;
use crate::server::{Backoff, Server, prepare_worker_poll};

const SETTINGS: [(&str, &str); 18] = [
    // Values print alike on every server.
    ("TimeZone", "UTC"),
    ("DateStyle", "ISO, YMD"),
    ("IntervalStyle", "postgres"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
    ("lc_monetary", "C"),
    ("standard_conforming_strings", "on"),
    ("quote_all_identifiers", "off"),
    // A query fails where a policy would hide rows from it.
    ("row_security", "off"),
    ("default_transaction_read_only", "on"),
    ("synchronous_commit", "local"),
    ("lock_timeout", "2s"),
    // One session is one process.
    ("max_parallel_workers_per_gather", "0"),
    // The planner cannot tell how few buckets there are, or how few rows a range has.
    ("enable_sort", "off"),
    ("enable_seqscan", "off"),
    ("enable_mergejoin", "off"),
    // A bitmap scan reads each page of a range once.
    ("enable_indexscan", "off"),
    ("work_mem", "16MB"),
];

/// A lock, or a server that is out of reach, is tried for this long.
const RETRY_TIME: Duration = Duration::from_secs(10);

pub type SessionPair = Both<Connection>;

pub struct Sessions<'s> {
    servers: Both<&'s Server>,
    /// The subscriber's sessions can poll the workers of the subscription with this OID.
    subscription: Option<u32>,
    idle: RefCell<Vec<SessionPair>>,
    pairs: usize,
    free: Semaphore,
    /// Scans queue here first, so that a short query never has more than one of them ahead of it.
    scans: Semaphore,
    losses: Cell<u64>,
    longest_use: Cell<Duration>,
}

impl<'s> Sessions<'s> {
    pub async fn open(
        servers: Both<&'s Server>,
        subscription: Option<u32>,
        pairs: usize,
    ) -> Result<Sessions<'s>, Error> {
        let sessions = Sessions {
            servers,
            subscription,
            idle: RefCell::default(),
            pairs,
            free: Semaphore::new(pairs),
            scans: Semaphore::new(pairs),
            losses: Cell::new(0),
            longest_use: Cell::default(),
        };
        let opened = futures::future::try_join_all((0..pairs).map(|_| sessions.connect())).await?;
        sessions.idle.replace(opened);
        Ok(sessions)
    }

    pub fn pairs(&self) -> usize {
        self.pairs
    }

    /// Counts the connections that were lost. After a crash, a subscriber can have less than it
    /// had applied before.
    pub fn losses(&self) -> u64 {
        self.losses.get()
    }

    /// No snapshot was older than this.
    pub fn longest_use(&self) -> Duration {
        self.longest_use.get()
    }

    /// Lends a pair to `work` for what may take long.
    pub async fn scan<T>(
        &self,
        work: impl AsyncFnMut(&mut SessionPair) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let _turn = self.scans.acquire().await;
        self.query(work).await
    }

    /// Lends a pair to `work`, which is called again after an error that can pass.
    pub async fn query<T>(
        &self,
        mut work: impl AsyncFnMut(&mut SessionPair) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut backoff = Backoff::default();
        let mut failing_since = None;
        loop {
            let error = match self.try_once(&mut work).await {
                Err(error) if error.is_transient() => error,
                result => return result,
            };
            if failing_since.get_or_insert_with(Instant::now).elapsed() > RETRY_TIME {
                return Err(error);
            }
            tracing::debug!(%error, "trying again");
            backoff.wait().await;
        }
    }

    async fn try_once<T>(
        &self,
        work: &mut impl AsyncFnMut(&mut SessionPair) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let _turn = self.free.acquire().await;
        let idle = self.idle.borrow_mut().pop();
        let mut pair = match idle {
            Some(pair) => pair,
            None => self.connect().await?,
        };
        let timer = UseTimer {
            began: Instant::now(),
            longest: &self.longest_use,
        };
        let result = work(&mut pair).await;
        drop(timer);
        if let Err(error) = &result {
            for side in SIDES {
                if !error.leaves_session_ready() || pair[side].query("ROLLBACK").await.is_err() {
                    self.losses.update(|losses| losses + 1);
                    return result;
                }
            }
        }
        self.idle.borrow_mut().push(pair);
        result
    }

    async fn connect(&self) -> Result<SessionPair, Error> {
        let (publisher, mut subscriber) = tokio::try_join!(
            self.servers.publisher.connect(&SETTINGS),
            self.servers.subscriber.connect(&SETTINGS)
        )?;
        if let Some(subscription) = self.subscription {
            prepare_worker_poll(&mut subscriber, subscription).await?;
        }
        Ok(Both {
            publisher,
            subscriber,
        })
    }
}

/// This also records a query that is given up, as after Ctrl-C.
struct UseTimer<'t> {
    began: Instant,
    longest: &'t Cell<Duration>,
}

impl Drop for UseTimer<'_> {
    fn drop(&mut self) {
        self.longest.update(|known| known.max(self.began.elapsed()));
    }
}

impl Drop for Sessions<'_> {
    fn drop(&mut self) {
        for pair in self.idle.take() {
            pair.publisher.close();
            pair.subscriber.close();
        }
    }
}
