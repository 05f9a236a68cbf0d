//! Names the sessions for whose locks a process waits. Any role may see that.

use crate::Error;
use crate::connect::Connection;
use crate::model::names::some_of;

/// A blocker that only queues for the lock is named with the sessions that it waits for itself.
/// [`pg_blocking_pids`] gives 0 for a prepared transaction.
///
/// [`pg_blocking_pids`]: https://www.postgresql.org/docs/current/functions-info.html
pub const PREPARE_BLOCKERS: &str = "
    PREPARE blockers (int) AS
    SELECT CASE WHEN blocker = 0 THEN 'a prepared transaction (see pg_prepared_xacts)'
        ELSE format('pid %s (%s)', blocker, coalesce(
                nullif(application_name, ''), 'user ' || usename, backend_type, 'unnamed'))
            || coalesce(' behind pid ' || nullif(array_to_string(pg_blocking_pids(blocker), ', '), ''), '')
        END
    FROM (SELECT DISTINCT unnest(pg_blocking_pids($1)) ORDER BY 1 LIMIT 5) AS blockers (blocker)
    LEFT JOIN pg_stat_activity ON pid = blocker ORDER BY blocker;";

pub async fn blockers_of(connection: &mut Connection, pid: u32) -> Result<Option<String>, Error> {
    let found: Vec<String> = connection
        .query_column(&format!("EXECUTE blockers ({pid})"))
        .await?;
    if found.is_empty() {
        return Ok(None);
    }
    Ok(Some(some_of(found)))
}
