//! The SQL for the subscription of a rehearsal, which has the run's id as its name.

use std::collections::HashMap;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::link::Link;
use crate::Error;
use crate::connect::Connection;
use crate::model::{RehearsalSlot, RunId};

/// An error would quote the statement as its context, so it is raised anew without that.
const RUN_HIDDEN: &str = "
    DO $$ BEGIN
        EXECUTE (SELECT convert_from(decode(text, 'base64'), 'UTF8') FROM pg_temp.hidden);
    EXCEPTION WHEN OTHERS OR query_canceled THEN
        RAISE USING MESSAGE = SQLERRM, ERRCODE = SQLSTATE;
    END $$;
    DROP TABLE pg_temp.hidden";

/// A session that is terminated logs the statement, and nothing can catch that. So this one must not
/// notice that we have gone, and is cancelled before its database is dropped.
const END_ONLY_BY_ERROR: &str =
    "SET client_connection_check_interval = 0; SET statement_timeout = '1min'";
const CANCEL_ATTEMPTS: usize = 50;
const CANCEL_PAUSE: Duration = Duration::from_millis(20);

/// These are the subscription's tables, each with itself and with every partition of it.
const MEMBERS: &str = "
    WITH members AS (
        SELECT srrelid, coalesce(relid, srrelid) AS member
        FROM pg_subscription_rel LEFT JOIN pg_partition_tree(srrelid) ON true)";

/// Unlike the apply worker, the copy also fires the triggers that are for each statement.
const TRIGGERS: &str = "
    SELECT DISTINCT format('%I on %s', tgname, tgrelid::regclass)
    FROM members JOIN pg_trigger ON tgrelid = member WHERE tgenabled IN ('A', 'R') ORDER BY 1";

const SIZES: &str = "
    SELECT srrelid, coalesce(sum(pg_table_size(member)), 0), coalesce(sum(pg_indexes_size(member)), 0)
    FROM members GROUP BY 1";

/// Makes the subscription with the server's default options, but disabled and without a slot.
///
/// Only a superuser can keep a statement out of the server's log, and this one holds the publisher's
/// password. So it travels as the data of a COPY, which is never logged.
pub async fn create(
    admin: &mut Connection,
    id: RunId,
    link: &Link,
    publications: &[String],
) -> Result<(), Error> {
    let conninfo = escape_literal(&format!("{} application_name={id}", link.conninfo()));
    let publications: Vec<String> = publications
        .iter()
        .map(|name| escape_identifier(name))
        .collect();
    let statement = format!(
        "CREATE SUBSCRIPTION {id} CONNECTION {conninfo} PUBLICATION {} \
         WITH (enabled = false, create_slot = false, slot_name = NONE)",
        publications.join(", ")
    );
    admin.query(END_ONLY_BY_ERROR).await?;
    admin
        .query("CREATE TEMPORARY TABLE hidden (text text)")
        .await?;
    let data = BASE64_STANDARD.encode(statement) + "\n";
    admin
        .copy_in("COPY pg_temp.hidden FROM STDIN", data.as_bytes())
        .await?;
    admin.query(RUN_HIDDEN).await?;
    Ok(())
}

/// Stops a [`create`] that still waits for the publisher. `admin` may be in any database.
pub(super) async fn cancel_creation(admin: &mut Connection, id: RunId) -> Result<(), Error> {
    let sql = format!(
        "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE datname = '{id}' \
         AND usename = session_user AND state = 'active' AND query LIKE '%pg_temp.hidden%'"
    );
    for _ in 0..CANCEL_ATTEMPTS {
        if admin.query(&sql).await?.is_empty() {
            break;
        }
        tokio::time::sleep(CANCEL_PAUSE).await;
    }
    Ok(())
}

pub async fn set_slot(admin: &mut Connection, slot: RehearsalSlot) -> Result<(), Error> {
    let id = slot.run;
    admin
        .query(&format!(
            "ALTER SUBSCRIPTION {id} SET (slot_name = '{slot}')"
        ))
        .await?;
    Ok(())
}

/// Enabling also wakes the launcher, even if the subscription is enabled already.
pub async fn set_enabled(admin: &mut Connection, id: RunId, is_enabled: bool) -> Result<(), Error> {
    let action = if is_enabled { "ENABLE" } else { "DISABLE" };
    admin
        .query(&format!("ALTER SUBSCRIPTION {id} {action}"))
        .await?;
    Ok(())
}

/// Names the triggers that would fire while the subscription copies or applies.
pub async fn firing_triggers(admin: &mut Connection) -> Result<Vec<String>, Error> {
    admin.query_column(&format!("{MEMBERS} {TRIGGERS}")).await
}

/// Returns the bytes of each of its tables, and those of that table's indexes, by OID.
pub async fn table_sizes(admin: &mut Connection) -> Result<HashMap<u32, (u64, u64)>, Error> {
    let mut sizes = HashMap::new();
    for row in admin.query(&format!("{MEMBERS} {SIZES}")).await? {
        sizes.insert(row.get(0)?, (row.get(1)?, row.get(2)?));
    }
    Ok(sizes)
}
