//! Waits until the subscriber has applied all that the publisher has committed so far.

use std::cell::Cell;
use std::time::{Duration, Instant};

use postgres_protocol::escape::escape_literal;
use tokio::sync::Mutex;

use super::sessions::{SessionPair, Sessions};
use crate::model::units::seconds;
use crate::server::{SubscriptionRow, WorkerActivity, poll_workers};
use crate::{Error, Lsn};

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// WAL that waits for a flush after this long is not about to get one.
const USUAL_FLUSH: Duration = Duration::from_millis(100);

/// With `synchronous_commit = off` a commit is visible before it is flushed, so only the insert
/// position is sure to be past it.
const END_OF_WAL: &str = "
    SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()
        ELSE pg_current_wal_insert_lsn() END";
/// A walsender sends only flushed WAL. What a reader writes by pruning a page, or what an open
/// transaction has written, is flushed with the next commit, and an idle server has none.
const COMMIT_NOTHING: &str = "SELECT pg_current_xact_id() WHERE NOT pg_is_in_recovery()";

/// Says how we can know that the subscriber has a row's version.
pub enum Position {
    /// The caller knows that it has applied everything, or will look into that afterwards.
    Assumed,
    /// The text says why it cannot be known.
    Unknown(String),
    Followed(Box<Follower>),
}

/// The subscriber has not passed a position, for the reason in this text.
pub struct NotPassed(pub String);

impl Position {
    pub async fn wait(&self, sessions: &Sessions<'_>) -> Result<Result<(), NotPassed>, Error> {
        match self {
            Position::Assumed => Ok(Ok(())),
            Position::Unknown(reason) => Ok(Err(NotPassed(reason.clone()))),
            Position::Followed(follower) => follower.wait(sessions).await,
        }
    }

    /// Returns how much WAL the subscriber has to apply before the present waits end.
    pub fn awaited_bytes(&self) -> Option<u64> {
        let Position::Followed(follower) = self else {
            return None;
        };
        let (target, applied) = follower.awaited.get()?;
        Some(target.bytes_since(applied))
    }
}

#[derive(Clone, Copy)]
struct Poll {
    began: Instant,
    applied: Lsn,
    flushed: Lsn,
    is_enabled: bool,
    /// This is absent if there is no apply worker.
    activity: Option<WorkerActivity>,
}

/// All who wait share these.
#[derive(Default)]
struct Polls {
    last: Option<Poll>,
    /// The subscriber has been at this position since then, although somebody waited for more.
    standstill: Option<(Lsn, Instant)>,
    /// We have had the WAL flushed at least this far.
    flush_asked: Lsn,
}

pub struct Follower {
    subscription: SubscriptionRow,
    max_wait: Duration,
    polls: Mutex<Polls>,
    /// These are the farthest position that is waited for, and how far the subscriber is.
    awaited: Cell<Option<(Lsn, Lsn)>>,
}

impl Follower {
    /// It gives up on a subscriber that gets nowhere for `max_wait`.
    pub fn new(subscription: SubscriptionRow, max_wait: Duration) -> Follower {
        Follower {
            subscription,
            max_wait,
            polls: Mutex::default(),
            awaited: Cell::new(None),
        }
    }

    async fn wait(&self, sessions: &Sessions<'_>) -> Result<Result<(), NotPassed>, Error> {
        let read_end = async |pair: &mut SessionPair| pair.publisher.query_one(END_OF_WAL).await;
        let target: Lsn = sessions.query(read_end).await?.get(0)?;
        let began = Instant::now();
        let mut seen = began;
        loop {
            let mut polls = self.polls.lock().await;
            let poll = self.poll_after(seen, &mut polls, sessions).await?;
            seen = poll.began;
            let farthest = self
                .awaited
                .get()
                .map_or(target, |(lsn, _)| lsn.max(target));
            self.awaited
                .set((poll.applied < farthest).then_some((farthest, poll.applied)));
            if poll.applied >= target {
                return Ok(Ok(()));
            }

            polls.standstill.take_if(|(at, _)| *at < poll.applied);
            let (_, since) = *polls.standstill.get_or_insert((poll.applied, poll.began));
            let is_stopped = !poll.is_enabled && poll.activity.is_none();
            if is_stopped || since.elapsed() > self.max_wait {
                self.awaited.set(None);
                return Ok(Err(self.explain(&poll)));
            }
            if poll.flushed.max(polls.flush_asked) < target && began.elapsed() > USUAL_FLUSH {
                let commit =
                    async |pair: &mut SessionPair| pair.publisher.query(COMMIT_NOTHING).await;
                sessions.query(commit).await?;
                polls.flush_asked = farthest;
            }
            drop(polls);
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Returns a poll that began after `time`, which may be one that another has made.
    async fn poll_after(
        &self,
        time: Instant,
        polls: &mut Polls,
        sessions: &Sessions<'_>,
    ) -> Result<Poll, Error> {
        if let Some(last) = polls.last
            && last.began > time
        {
            return Ok(last);
        }
        let poll = sessions.query(async |pair| self.poll(pair).await).await?;
        polls.last = Some(poll);
        Ok(poll)
    }

    async fn poll(&self, pair: &mut SessionPair) -> Result<Poll, Error> {
        let began = Instant::now();
        let slot = escape_literal(self.subscription.slot.as_deref().unwrap_or_default());
        let sql = format!(
            "SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()
                    ELSE pg_current_wal_flush_lsn() END,
                (SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE slot_name = {slot})"
        );
        let on_publisher = pair.publisher.query_one(&sql).await?;
        let worker = poll_workers(&mut pair.subscriber, None, true).await?.apply;
        let mut is_enabled = true;
        if worker.is_none() {
            let row = SubscriptionRow::by_oid(&mut pair.subscriber, self.subscription.oid).await?;
            is_enabled = row.is_some_and(|row| row.enabled);
        }
        let confirmed: Option<Lsn> = on_publisher.optional(1)?;
        let applied = worker.as_ref().and_then(|worker| worker.applied());
        Ok(Poll {
            began,
            applied: applied.max(confirmed).unwrap_or_default(),
            flushed: on_publisher.get(0)?,
            is_enabled,
            activity: worker.map(|worker| worker.activity),
        })
    }

    fn explain(&self, poll: &Poll) -> NotPassed {
        let name = &self.subscription.name;
        if !poll.is_enabled {
            return NotPassed(format!(
                "subscription {name} is disabled and has not applied everything: enable it"
            ));
        }
        let state = match poll.activity {
            None => "it has no apply worker, so see the subscriber's log",
            Some(WorkerActivity::Blocked) => "its apply worker waits for a lock",
            Some(_) => "`walsoak watch` can tell why",
        };
        NotPassed(format!(
            "subscription {name} got nowhere for {} (--max-wait): {state}",
            seconds(self.max_wait.as_secs_f64())
        ))
    }
}
