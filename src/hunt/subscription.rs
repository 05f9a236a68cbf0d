//! A real subscription on a second server follows a case.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::case::Mode;
use super::failure::{Failure, Oracle, Stop};
use super::follower::{Follower, POLL_INTERVAL, read_rows, wait_for_idle_slots, wait_until};
use super::judge::{Coverage, Passed};
use super::program::Program;
use super::replica::difference;
use super::servers::HuntServer;
use super::sql::PUBLICATION;
use crate::cluster::is_slot_still_held;
use crate::server::subscription::{NewSubscription, wake_launcher};
use crate::{Error, Lsn};

const NAME: &str = "sub";
/// While the subscription is behind, its log is read this often.
const LOG_INTERVAL: Duration = Duration::from_millis(100);
/// An apply worker is started again after an error, and some errors, such as a deadlock between
/// parallel workers, are meant to pass that way. script/subscription.sh has the same limit.
const MOST_ERRORS: usize = 5;

pub struct Subscription<'a> {
    subscriber: &'a mut HuntServer,
}

/// Returns the options that a script shares. With `synchronous_commit`, the worker confirms each
/// commit at once.
pub fn options(mode: Mode) -> String {
    let mut options = format!(
        "enabled = false, copy_data = false, synchronous_commit = on, streaming = {}",
        mode.streaming
    );
    if mode.two_phase {
        options += ", two_phase = true";
    }
    if mode.binary {
        options += ", binary = true";
    }
    options
}

impl<'a> Subscription<'a> {
    pub async fn create(
        publisher: &HuntServer,
        subscriber: &'a mut HuntServer,
        mode: Mode,
    ) -> Result<Subscription<'a>, Error> {
        let subscription = NewSubscription {
            name: NAME,
            conninfo: &publisher.conninfo(),
            publications: &[PUBLICATION],
            slot: NAME,
            options: &options(mode),
        };
        subscriber.admin.query(&subscription.create_sql()).await?;
        Ok(Subscription { subscriber })
    }

    fn errors(&self) -> Vec<String> {
        let mut errors = Vec::new();
        for line in self.subscriber.log().lines() {
            if let Some((_, error)) = line.split_once("ERROR:")
                && !is_slot_still_held(error)
            {
                errors.push(error.trim().to_owned());
            }
        }
        errors
    }
}

impl Follower for Subscription<'_> {
    async fn connect(&mut self, _publisher: &mut HuntServer) -> Result<(), Stop> {
        Ok(wake_launcher(&mut self.subscriber.admin, NAME).await?)
    }

    async fn catch_up(&mut self, publisher: &mut HuntServer, end: Lsn) -> Result<(), Stop> {
        let has_confirmed =
            format!("SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots");
        let mut log_is_due = Instant::now() + LOG_INTERVAL;
        let mut errors_before = None;
        while !publisher.is_true(&has_confirmed).await? {
            sleep(POLL_INTERVAL).await;
            if Instant::now() < log_is_due {
                continue;
            }
            log_is_due = Instant::now() + LOG_INTERVAL;
            let errors = self.errors();
            let new_errors = &errors[*errors_before.get_or_insert(errors.len())..];
            if new_errors.len() > MOST_ERRORS {
                let detail = format!("the apply worker fails again and again: {}", new_errors[0]);
                return Err(Failure::new(Oracle::Error, detail)
                    .with_symptom(&new_errors[0])
                    .into());
            }
            // This also fails if the subscriber has crashed.
            wake_launcher(&mut self.subscriber.admin, NAME).await?;
            // A walsender can sleep through a flush, but not through the next one too.
            publisher.flush_wal().await?;
        }
        Ok(())
    }

    async fn confirm(&mut self) -> Result<(), Stop> {
        unreachable!("a subscription confirms by itself, so its program has no such action")
    }

    async fn disconnect(&mut self, publisher: &mut HuntServer) -> Result<(), Stop> {
        let disable = format!("ALTER SUBSCRIPTION {NAME} DISABLE");
        self.subscriber.admin.query(&disable).await?;
        // Before PostgreSQL 16, a worker would take up to a second to notice.
        let end_workers = "SELECT count(pg_terminate_backend(pid)) = 0 FROM pg_stat_subscription";
        wait_until(self.subscriber, end_workers).await?;
        Ok(wait_for_idle_slots(publisher).await?)
    }

    fn subscriber(&mut self) -> Option<&mut HuntServer> {
        Some(self.subscriber)
    }

    async fn finish(
        &mut self,
        publisher: &mut HuntServer,
        program: &Program,
        coverage: &mut Coverage,
    ) -> Result<Passed, Stop> {
        let has_prepared = "SELECT count(*) > 0 FROM pg_prepared_xacts";
        if self.subscriber.is_true(has_prepared).await? {
            let detail = "a prepared transaction is left on the subscriber";
            return Err(Failure::new(Oracle::SubscriberRows, detail).into());
        }
        let drop = format!("DROP SUBSCRIPTION {NAME}");
        self.subscriber.admin.query(&drop).await?;
        for check in &program.checks {
            let expected = read_rows(publisher, &check.publisher_query).await?;
            let rows = read_rows(self.subscriber, &check.subscriber_query).await?;
            coverage.rows_compared_with_subscribers += expected.len() as u64;
            if let Some(detail) = difference(check, &expected, &rows) {
                return Err(Failure::new(Oracle::SubscriberRows, detail).into());
            }
        }
        Ok(Passed::default())
    }
}
