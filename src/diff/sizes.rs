//! Reads how large the publisher's tables are, which decides their pieces and the time left.

use postgres_protocol::escape::escape_literal;

use super::comparer::TableTask;
use crate::Error;
use crate::server::Server;
use crate::server::catalog::ask_each;

/// A table that is locked keeps a size of 0, and so is read in one piece.
pub async fn read_sizes(publisher: &Server, tasks: &mut [TableTask]) -> Result<(), Error> {
    let mut queries = Vec::new();
    for task in &*tasks {
        let table = escape_literal(&task.table.sources.publisher.name);
        queries.push(format!(
            "SELECT concat_ws(' ', sum(pg_table_size(part)), sum(pages), max(pages))
            FROM (SELECT {table}::regclass UNION SELECT relid FROM pg_partition_tree({table}))
                    parts (part),
                LATERAL (SELECT pg_relation_size(part) / current_setting('block_size')::int)
                    heap (pages)"
        ));
    }
    let answers = ask_each(publisher, &queries).await?;
    for (task, answer) in tasks.iter_mut().zip(answers) {
        let answer = answer.unwrap_or_default();
        let mut numbers = answer.split(' ');
        let mut next = || numbers.next().and_then(|number| number.parse::<u64>().ok());
        task.table.bytes = next().unwrap_or(0);
        task.table.pages = next().unwrap_or(0);
        // A page's number has 32 bits.
        task.table.pages_of_largest_partition = next().unwrap_or(0).min(u32::MAX.into());
    }
    Ok(())
}
