//! Finds out whether the subscriber's tables hold what the publisher's do.

use std::sync::Arc;

use crate::Error;
use crate::diff::{Both, Source, TablePair, compare_at_rest};
use crate::model::units::{counted, grouped};
use crate::model::{TableComparison, TableDiff, Verdict};
use crate::server::Server;

use crate::workload::{LoadTable, Workload};

/// Call this once the writers have ended and the subscriber has applied all.
pub async fn compare_tables(
    publisher: &Server,
    subscriber: &Server,
    workloads: &[Arc<Workload>],
) -> Result<TableComparison, Error> {
    let mut tables = Vec::new();
    for workload in workloads {
        for table in workload.tables() {
            if table != LoadTable::Unpublished {
                tables.push(table_pair(workload, table));
            }
        }
    }
    let servers = Both {
        publisher,
        subscriber,
    };
    let mut comparison = TableComparison::default();
    for (table, rows) in compare_at_rest(servers, tables).await? {
        comparison.tables += 1;
        comparison.rows += rows.publisher;
        if table.verdict() != Verdict::Pass {
            comparison
                .differences
                .push(describe_difference(&table, rows));
        }
    }
    Ok(comparison)
}

fn table_pair(workload: &Workload, table: LoadTable) -> TablePair {
    let mut sources = Both::same(Source {
        name: workload.qualified_name(table),
        is_partitioned: false,
        row_filter: workload.filter_sql(),
    });
    // Hot rows are made on both sides. Any other row that the filter stops must be absent.
    if table != LoadTable::Hot {
        sources.subscriber.row_filter = None;
    }
    TablePair::alike(
        workload.table_name(table),
        sources,
        &workload.written_columns(),
    )
}

fn describe_difference(table: &TableDiff, rows: Both<u64>) -> String {
    let published = grouped(rows.publisher);
    let applied = counted(rows.subscriber, "row");
    let how = if rows.publisher == rows.subscriber {
        format!("there are other values in its {applied}")
    } else {
        format!("it has {applied}, and the publisher {published}")
    };
    let mut found = table.counts.describe();
    if let Some(example) = table.examples.first() {
        found += &format!(", such as {}", example.key);
    }
    format!(
        "table {} differs on the subscriber: {how} ({found})",
        table.name
    )
}
