//! Finds out whether the user's subscription follows the publisher that we were given.
//!
//! Only a superuser may read `subconninfo`, and a clone of the publisher has the same slots and the
//! same system identifier. So this goes by whether the slot and the apply worker fit together.

use std::time::{Duration, Instant};

use postgres_protocol::escape::escape_literal;

use super::check::Check;
use super::could_not_check;
use crate::connect::Connection;
use crate::server::{
    ApplyWorker, Server, SubscriptionRow, WorkerActivity, poll_position, poll_workers,
    prepare_worker_poll,
};
use crate::{Error, Lsn};

const NAME: &str = "its publisher";
/// A worker that starts or ends is out of step with its slot for a moment, so this keeps looking.
const PATIENCE: Duration = Duration::from_secs(1);
const INTERVAL: Duration = Duration::from_millis(50);

/// The slot was read before the worker, and the end of the WAL after it.
#[derive(Debug, Clone, Default)]
struct Look {
    walsender: Option<u32>,
    confirmed: Lsn,
    /// This is unknown to a role without `pg_read_all_stats`.
    sent: Option<Lsn>,
    worker: Option<ApplyWorker>,
    flush: Lsn,
}

#[derive(Debug, PartialEq)]
enum Finding {
    Fits,
    Contradicts(&'static str),
    Unknown,
}

impl Look {
    fn finding(&self) -> Finding {
        let Some(worker) = &self.worker else {
            if self.walsender.is_some() {
                return Finding::Contradicts(
                    "it has no apply worker, and another consumer reads the slot",
                );
            }
            return Finding::Unknown;
        };
        let Some(received) = worker.received else {
            return Finding::Unknown;
        };
        if received > self.flush {
            return Finding::Contradicts("it has received more WAL than this server has written");
        }
        if received >= self.confirmed && self.walsender.is_some() {
            return Finding::Fits;
        }
        // A worker that waits for a lock outlives its connection.
        if worker.activity != WorkerActivity::Idle {
            return Finding::Unknown;
        }
        if self.walsender.is_none() {
            return Finding::Contradicts(
                "its apply worker is connected, and nobody reads the slot",
            );
        }
        // A new walsender first reads its way up to what has been confirmed.
        if self.sent.is_some_and(|sent| sent < self.confirmed) {
            return Finding::Unknown;
        }
        Finding::Contradicts("the slot has confirmed more than its apply worker has received")
    }

    fn processes(&self) -> (Option<u32>, Option<u32>) {
        (
            self.walsender,
            self.worker.as_ref().map(|worker| worker.pid),
        )
    }
}

pub async fn check(
    publisher: &Server,
    subscriber: &Server,
    subscription: &SubscriptionRow,
    slot: &str,
) -> Check {
    let name = &subscription.name;
    match find(publisher, subscriber, subscription.oid, slot).await {
        Ok(Finding::Fits) => Check::ok(NAME, format!("subscription {name} reads slot {slot}")),
        Ok(Finding::Contradicts(evidence)) => Check::failure(
            NAME,
            format!(
                "subscription {name} follows another publisher, although this one has a slot \
                 {slot}: {evidence}. Connect to the server that \\dRs+ shows a superuser"
            ),
        ),
        Ok(Finding::Unknown) => Check::warning(
            NAME,
            format!(
                "subscription {name} is not receiving, so only the name of slot {slot} says that \
                 this is its publisher"
            ),
        ),
        Err(error) => Check::warning(
            NAME,
            format!(
                "the publisher of subscription {name} {}",
                could_not_check(&error)
            ),
        ),
    }
}

/// A contradiction counts only if several looks show it, and the same processes stay throughout.
async fn find(
    publisher: &Server,
    subscriber: &Server,
    subscription: u32,
    slot: &str,
) -> Result<Finding, Error> {
    let (mut on_publisher, mut on_subscriber) =
        tokio::try_join!(publisher.admin(), subscriber.admin())?;
    prepare_worker_poll(&mut on_subscriber, subscription).await?;
    let began = Instant::now();
    let first = look(&mut on_publisher, &mut on_subscriber, slot).await?;
    let mut findings = vec![first.finding()];
    let mut is_steady = true;
    while !findings.contains(&Finding::Fits) && began.elapsed() < PATIENCE {
        tokio::time::sleep(INTERVAL).await;
        let next = look(&mut on_publisher, &mut on_subscriber, slot).await?;
        is_steady &= next.processes() == first.processes();
        findings.push(next.finding());
    }
    on_publisher.close();
    on_subscriber.close();
    findings.retain(|finding| *finding != Finding::Unknown);
    match findings.pop() {
        Some(Finding::Fits) => Ok(Finding::Fits),
        Some(contradiction) if is_steady && !findings.is_empty() => Ok(contradiction),
        _ => Ok(Finding::Unknown),
    }
}

async fn look(
    publisher: &mut Connection,
    subscriber: &mut Connection,
    slot: &str,
) -> Result<Look, Error> {
    let sql = format!(
        "SELECT active_pid, confirmed_flush_lsn, sent_lsn FROM pg_replication_slots \
         LEFT JOIN pg_stat_replication ON pid = active_pid WHERE slot_name = {}",
        escape_literal(slot)
    );
    let row = publisher.query_one(&sql).await?;
    Ok(Look {
        walsender: row.optional(0)?,
        confirmed: row.optional(1)?.unwrap_or_default(),
        sent: row.optional(2)?,
        worker: poll_workers(subscriber, None, false).await?.apply,
        flush: poll_position(publisher).await?.flush,
    })
}

#[cfg(test)]
mod tests {
    use super::WorkerActivity::{Blocked, Idle};
    use super::*;

    #[test]
    fn a_worker_fits_a_slot_that_is_read_between_its_confirmation_and_the_end_of_the_wal() {
        for (walsender, received, activity, sent, expected) in [
            (Some(1), 150, Idle, 150, "Fits"),
            (Some(1), 201, Idle, 150, "Contradicts"),
            (Some(1), 99, Idle, 150, "Contradicts"),
            (None, 150, Idle, 150, "Contradicts"),
            (None, 150, Blocked, 150, "Unknown"),
            (Some(1), 99, Blocked, 150, "Unknown"),
            (Some(1), 99, Idle, 99, "Unknown"),
        ] {
            let look = Look {
                walsender,
                confirmed: Lsn(100),
                sent: Some(Lsn(sent)),
                worker: Some(ApplyWorker {
                    received: Some(Lsn(received)),
                    activity,
                    ..ApplyWorker::default()
                }),
                flush: Lsn(200),
            };
            let finding = format!("{:?}", look.finding());
            assert!(finding.starts_with(expected), "{look:?}: {finding}");
        }
    }
}
