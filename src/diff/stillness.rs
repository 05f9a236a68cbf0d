//! Without a subscription there is no position to wait for, so differences count only if writes
//! have stopped. This looks for evidence that they have not.

use std::time::Duration;

use super::comparer::Job;
use super::sessions::{SessionPair, Sessions};
use super::side::{Both, SIDES};
use super::table::Scope;
use crate::Error;

/// Nothing may be written for this long after the last difference was found.
const QUIET_TIME: Duration = Duration::from_secs(2);
/// A snapshot prints the same for as long as no writing transaction ends.
const SNAPSHOT: &str = "SELECT s, pg_snapshot_xmax(s)::xid FROM pg_current_snapshot() s";

#[derive(Default, PartialEq)]
struct Moment {
    snapshot: String,
    next_xid: u32,
}

pub struct Stillness {
    start: Both<Moment>,
}

impl Stillness {
    pub async fn begin(sessions: &Sessions<'_>) -> Result<Stillness, Error> {
        let start = sessions.query(now).await?;
        Ok(Stillness { start })
    }

    /// Returns a text that names a table which has been written since the start, if any has.
    pub async fn find_write(
        &self,
        sessions: &Sessions<'_>,
        jobs: &[Job],
    ) -> Result<Option<String>, Error> {
        tokio::time::sleep(QUIET_TIME).await;
        let end = sessions.query(now).await?;
        for side in SIDES {
            if end[side] == self.start[side] {
                continue;
            }
            for job in jobs {
                if job.all_rows_are.is_some() || !job.result.borrow().diff.complete {
                    continue;
                }
                // A frozen row keeps its `xmin`, which can then seem to lie in the future.
                let sql = format!(
                    "SELECT count(*), bool_or(age(xmin) BETWEEN 0 AND age('{}'::xid)) FROM {}",
                    self.start[side].next_xid,
                    job.table.filtered(side, &Scope::default())
                );
                let count = async |pair: &mut SessionPair| pair[side].query_one(&sql).await;
                let row = sessions.scan(count).await?;
                if row.is(1)? || row.get::<u64>(0)? != job.result.borrow().rows[side] {
                    return Ok(Some(format!(
                        "{} was written on the {side} meanwhile, so the subscriber may only be \
                         behind: stop the writes, or use --subscription",
                        job.table.name
                    )));
                }
            }
        }
        Ok(None)
    }
}

async fn now(pair: &mut SessionPair) -> Result<Both<Moment>, Error> {
    let mut moments: Both<Moment> = Both::default();
    for side in SIDES {
        let row = pair[side].query_one(SNAPSHOT).await?;
        moments[side] = Moment {
            snapshot: row.get(0)?,
            next_xid: row.get(1)?,
        };
    }
    Ok(moments)
}
