//! Without a subscription there is no position to wait for, so differences count only if writes
//! have stopped. This looks for evidence that they have not.

use std::num::ParseIntError;
use std::str::FromStr;
use std::time::Duration;

use super::comparer::TableTask;
use super::sessions::{SessionPair, Sessions};
use super::side::{Both, SIDES};
use super::table::Scope;
use crate::Error;

/// Nothing may be written for this long after the last difference was found.
const QUIET_TIME: Duration = Duration::from_secs(2);
/// A snapshot stays the same for as long as no writing transaction ends.
const SNAPSHOT: &str = "SELECT pg_current_snapshot()";

/// A `pg_snapshot`: the transactions from `xmax` on had not ended, and nor had those `in_progress`.
#[derive(Debug, Default, PartialEq)]
struct XidSnapshot {
    xmax: u64,
    in_progress: Vec<u64>,
}

impl FromStr for XidSnapshot {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<XidSnapshot, ParseIntError> {
        let mut numbers = text.split_terminator([':', ',']).skip(1).map(str::parse);
        Ok(XidSnapshot {
            xmax: numbers.next().unwrap_or("".parse())?,
            in_progress: numbers.collect::<Result<_, _>>()?,
        })
    }
}

impl XidSnapshot {
    /// Returns the lowest `xmin` that a row can have if it was committed between this and `later`.
    fn first_xid_until(&self, later: &XidSnapshot) -> u32 {
        let ended = self
            .in_progress
            .iter()
            .filter(|xid| !later.in_progress.contains(xid));
        // A row's `xmin` has only the lower 32 bits.
        *ended.min().unwrap_or(&self.xmax) as u32
    }
}

pub struct WriteCheck {
    start: Both<XidSnapshot>,
}

impl WriteCheck {
    pub async fn begin(sessions: &Sessions<'_>) -> Result<WriteCheck, Error> {
        let start = sessions.query(now).await?;
        Ok(WriteCheck { start })
    }

    /// Returns a text that names a table which has been written since the start, if any has.
    pub async fn find_write(
        &self,
        sessions: &Sessions<'_>,
        tasks: &[TableTask],
    ) -> Result<Option<String>, Error> {
        tokio::time::sleep(QUIET_TIME).await;
        let end = sessions.query(now).await?;
        for side in SIDES {
            if end[side] == self.start[side] {
                continue;
            }
            for task in tasks {
                if task.all_rows_are.is_some() {
                    continue;
                }
                if !task.result.borrow().diff.complete {
                    task.result
                        .borrow_mut()
                        .withdraw("it may have been written meanwhile");
                    continue;
                }
                // A frozen row keeps its `xmin`, which can then seem to lie in the future.
                let sql = format!(
                    "SELECT count(*), bool_or(age(xmin) BETWEEN 0 AND age('{}'::xid)) FROM {}",
                    self.start[side].first_xid_until(&end[side]),
                    task.table.filtered(side, &Scope::default())
                );
                let count = async |pair: &mut SessionPair| pair[side].query_one(&sql).await;
                let row = sessions.scan(count).await?;
                if row.is(1)? || row.get::<u64>(0)? != task.result.borrow().rows[side] {
                    return Ok(Some(format!(
                        "{} was written on the {side} meanwhile, so the subscriber may only be \
                         behind: stop the writes, or use --subscription",
                        task.table.name
                    )));
                }
            }
        }
        Ok(None)
    }
}

async fn now(pair: &mut SessionPair) -> Result<Both<XidSnapshot>, Error> {
    let mut snapshots: Both<XidSnapshot> = Both::default();
    for side in SIDES {
        snapshots[side] = pair[side].query_one(SNAPSHOT).await?.get(0)?;
    }
    Ok(snapshots)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_transaction_that_was_open_at_the_start_counts_once_it_has_ended() {
        let first = |start: &str, end: &str| {
            let start: XidSnapshot = start.parse().unwrap();
            start.first_xid_until(&end.parse().unwrap())
        };
        assert_eq!(first("9:9:", "12:12:"), 9);
        assert_eq!(first("3:9:3,5", "3:12:3,5"), 9);
        assert_eq!(first("3:9:3,5", "3:9:3"), 5);
    }
}
