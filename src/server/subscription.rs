//! This module creates a subscription and waits for it to start, for runs and experiments alike.

use std::time::{Duration, Instant};

use postgres_protocol::escape::{escape_identifier, escape_literal};
use tokio::time::{sleep, timeout};

use crate::Error;
use crate::connect::Connection;

/// The launcher may wait out one `wal_retrieve_retry_interval` before it starts an apply worker.
const START_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// An apply worker usually starts within this time.
const WAKE_INTERVAL: Duration = Duration::from_millis(200);

/// These are the arguments of [CREATE SUBSCRIPTION].
///
/// The type has no `Debug`, because `conninfo` may hold a password.
///
/// [CREATE SUBSCRIPTION]: https://www.postgresql.org/docs/current/sql-createsubscription.html
pub struct NewSubscription<'a> {
    pub name: &'a str,
    /// This says how the subscriber reaches the publisher.
    pub conninfo: &'a str,
    pub publications: &'a [&'a str],
    pub slot: &'a str,
    /// This is the rest of the WITH list, as SQL. It may be empty.
    pub options: &'a str,
}

impl NewSubscription<'_> {
    /// Returns the statement. It holds the password from `conninfo`, so never show or log it.
    pub fn create_sql(&self) -> String {
        let name = escape_identifier(self.name);
        let conninfo = escape_literal(self.conninfo);
        let publications: Vec<String> = self
            .publications
            .iter()
            .map(|name| escape_identifier(name))
            .collect();
        let publications = publications.join(", ");
        let mut options = format!("slot_name = {}", escape_literal(self.slot));
        if !self.options.is_empty() {
            options.push_str(", ");
            options.push_str(self.options);
        }
        format!(
            "CREATE SUBSCRIPTION {name} CONNECTION {conninfo} PUBLICATION {publications} \
             WITH ({options})"
        )
    }
}

/// Quotes a value for libpq's [keyword/value connection strings][manual].
///
/// [manual]: https://www.postgresql.org/docs/current/libpq-connect.html#LIBPQ-CONNSTRING
pub fn quote_conninfo_value(value: &str) -> String {
    let escaped = value.replace('\\', r"\\").replace('\'', r"\'");
    format!("'{escaped}'")
}

/// Waits until a walsender streams from `slot`, and returns its process id.
///
/// It returns `None` after a minute. A query may then have been cut short, so the caller must not
/// use either connection again.
///
/// The role on the subscriber must own the subscription, which may get enabled. The role on the
/// publisher needs no privilege.
pub async fn wait_until_streaming(
    publisher: &mut Connection,
    subscriber: &mut Connection,
    subscription: &str,
    slot: &str,
) -> Result<Option<u32>, Error> {
    let polling = poll_until_streaming(publisher, subscriber, subscription, slot);
    match timeout(START_TIMEOUT, polling).await {
        Ok(walsender_pid) => Ok(Some(walsender_pid?)),
        Err(_elapsed) => Ok(None),
    }
}

async fn poll_until_streaming(
    publisher: &mut Connection,
    subscriber: &mut Connection,
    subscription: &str,
    slot: &str,
) -> Result<u32, Error> {
    let mut wake_at = Instant::now() + WAKE_INTERVAL;
    loop {
        if let Some(pid) = streaming_walsender(publisher, slot).await? {
            return Ok(pid);
        }
        if Instant::now() >= wake_at {
            if apply_worker_pid(subscriber, subscription).await?.is_none() {
                wake_launcher(subscriber, subscription).await?;
            }
            wake_at = Instant::now() + WAKE_INTERVAL;
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// Returns the process id of the walsender that holds `slot`, once it has caught up.
///
/// A role without `pg_read_all_stats` [sees NULL][manual] for a walsender's state. For such a role
/// it is enough that the slot is active.
///
/// [manual]: https://www.postgresql.org/docs/current/monitoring-stats.html#MONITORING-STATS-VIEWS
async fn streaming_walsender(publisher: &mut Connection, slot: &str) -> Result<Option<u32>, Error> {
    let sql = format!(
        "SELECT walsender.pid FROM pg_replication_slots slot \
         JOIN pg_stat_replication walsender ON walsender.pid = slot.active_pid \
         WHERE slot.slot_name = {} AND (walsender.state = 'streaming' OR walsender.state IS NULL)",
        escape_literal(slot)
    );
    Ok(publisher.query_column(&sql).await?.pop())
}

/// Returns the process id of one of a subscription's workers, if it has any.
pub async fn apply_worker_pid(
    subscriber: &mut Connection,
    subscription: &str,
) -> Result<Option<u32>, Error> {
    let sql = format!(
        "SELECT pid FROM pg_stat_subscription WHERE subname = {} AND pid IS NOT NULL LIMIT 1",
        escape_literal(subscription)
    );
    Ok(subscriber.query_column(&sql).await?.pop())
}

/// Makes the launcher look for subscriptions that have no apply worker.
///
/// The launcher of 17.5 and others misses a new subscription that is created while it starts
/// another worker, and then sleeps for three minutes. [ENABLE] wakes it, even if the subscription
/// is enabled already.
///
/// [ENABLE]: https://www.postgresql.org/docs/current/sql-altersubscription.html
pub async fn wake_launcher(subscriber: &mut Connection, subscription: &str) -> Result<(), Error> {
    let name = escape_identifier(subscription);
    let sql = format!("ALTER SUBSCRIPTION {name} ENABLE");
    subscriber.query(&sql).await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_statement_quotes_its_arguments_and_names_the_slot() {
        let mut subscription = NewSubscription {
            name: "a b",
            conninfo: "host='h'",
            publications: &["p"],
            slot: "s",
            options: "",
        };
        assert_eq!(
            subscription.create_sql(),
            "CREATE SUBSCRIPTION \"a b\" CONNECTION 'host=''h''' PUBLICATION \"p\" \
             WITH (slot_name = 's')"
        );

        subscription.options = "binary = true";
        let sql = subscription.create_sql();
        assert!(sql.ends_with("WITH (slot_name = 's', binary = true)"));
    }

    #[test]
    fn a_conninfo_value_has_its_quotes_and_backslashes_escaped() {
        assert_eq!(quote_conninfo_value(""), "''");
        assert_eq!(quote_conninfo_value(r"it's a \"), r"'it\'s a \\'");
    }
}
