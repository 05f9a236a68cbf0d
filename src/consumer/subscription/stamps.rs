//! After a failover, says by their stamps which transactions a subscriber has too many or too few.
//!
//! It sees only transactions of which a row is left, so later deletes and truncates hide some. It
//! holds at most one range for each row of a load, whose tables `max_table_bytes` bounds.

use std::sync::Arc;

use rangemap::RangeSet;

use crate::Error;
use crate::connect::Connection;
use crate::model::units::counted;
use crate::model::{Finding, FindingKind};
use crate::server::Server;
use crate::workload::{LoadTable, Workload};

pub async fn compare_transactions(
    publisher: &Server,
    subscriber: &Server,
    workloads: &[Arc<Workload>],
) -> Result<Vec<Finding>, Error> {
    let (mut on_publisher, mut on_subscriber) =
        (publisher.admin().await?, subscriber.admin().await?);
    let mut findings = Vec::new();
    for workload in workloads {
        let published = transactions(&mut on_publisher, workload).await?;
        let applied = transactions(&mut on_subscriber, workload).await?;
        let (mut phantoms, mut missing) = (0, 0);
        for writer in 0..workload.ledger.writers() {
            let undone = &workload.ledger.of_writer(writer).undone;
            phantoms += count_shared(&applied[writer], undone);
            missing += count_lacking(&published[writer], &applied[writer]);
        }
        for (kind, transactions, text) in [
            (
                FindingKind::Phantom,
                phantoms,
                "that a failover undid reached the subscriber",
            ),
            (
                FindingKind::Missing,
                missing,
                "of the new primary did not reach the subscriber, which skips the LSNs that it had applied on the former one",
            ),
        ] {
            if transactions > 0 {
                let text = format!("{} {text}", counted(transactions, "transaction"));
                findings.push(Finding {
                    kind,
                    load: Some(workload.index),
                    transactions,
                    text,
                });
            }
        }
    }
    on_publisher.close();
    on_subscriber.close();
    Ok(findings)
}

/// Returns each writer's transactions, by their `nth`, of which a published row is in the tables.
async fn transactions(
    admin: &mut Connection,
    workload: &Workload,
) -> Result<Vec<RangeSet<u64>>, Error> {
    let filter = workload.filter_sql().unwrap_or("true".into());
    let mut selects = Vec::new();
    for table in workload.tables() {
        if table != LoadTable::Unpublished {
            selects.push(format!(
                "SELECT stamp FROM ONLY {} WHERE {filter}",
                workload.qualified_name(table)
            ));
        }
    }
    // Consecutive numbers have the same distance from their rank, and so make one range.
    let sql = format!(
        "WITH found AS ( \
             SELECT DISTINCT split_part(stamp, ' ', 1)::bigint AS writer, split_part(stamp, ' ', 3)::bigint AS nth \
             FROM ({}) AS every_table WHERE stamp ~ '^[0-9]{{1,9}} [0-9]+ [0-9]{{1,15}} '), \
         ranked AS (SELECT *, nth - rank() OVER (PARTITION BY writer ORDER BY nth) AS run FROM found) \
         SELECT writer, min(nth), max(nth) + 1 FROM ranked GROUP BY writer, run",
        selects.join(" UNION ALL ")
    );
    let mut by_writer = vec![RangeSet::new(); workload.ledger.writers()];
    for row in admin.query(&sql).await? {
        let (start, end): (u64, u64) = (row.get(1)?, row.get(2)?);
        if let Some(set) = by_writer.get_mut(row.get::<usize>(0)?)
            && start < end
        {
            set.insert(start..end);
        }
    }
    Ok(by_writer)
}

fn count_shared(one: &RangeSet<u64>, other: &RangeSet<u64>) -> u64 {
    one.intersection(other)
        .map(|range| range.end - range.start)
        .sum()
}

fn count_lacking(wanted: &RangeSet<u64>, found: &RangeSet<u64>) -> u64 {
    let all: u64 = wanted.iter().map(|range| range.end - range.start).sum();
    all - count_shared(wanted, found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subscriber_that_ran_ahead_has_phantoms_and_lacks_what_it_then_skipped() {
        let published = RangeSet::from_iter([0..10, 14..30]);
        let applied = RangeSet::from_iter([0..13, 20..30]);
        let undone = RangeSet::from_iter([10..14, 40..41]);
        assert_eq!(count_shared(&applied, &undone), 3);
        assert_eq!(count_lacking(&published, &applied), 6);
    }
}
