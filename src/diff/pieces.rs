//! Cuts a table into pieces, each of which is read under snapshots of its own.

use postgres_protocol::escape::escape_literal;

use super::buckets::{BATCH_ROWS, Buckets};
use super::sessions::{SessionPair, Sessions};
use super::side::Both;
use super::table::{Scope, TablePair};
use crate::Error;
use crate::model::ServerRole;

/// A server reads a piece of this size in a fraction of a second.
const PIECE_BYTES: u64 = 32 << 20;
/// A larger table gets larger pieces.
const MOST_PIECES: u64 = 4096;
const MOST_BATCHES: u64 = 256;
const SAMPLED_PAGES_PER_PIECE: u64 = 8;
/// A table that cannot be cut is read this many pages at a time, so that progress can be shown.
const STEP_PAGES: u64 = 32_768;
/// This is a guess, which only decides how many buckets a piece starts with.
const ROW_BYTES: u64 = 100;

pub struct Piece {
    pub scope: Scope,
    /// This is false if it is the whole table.
    pub is_range: bool,
    /// These make up `scope`. Its first reading goes through them under one snapshot.
    pub steps: Vec<Scope>,
    pub bytes: u64,
    /// This is a guess at the rows of one server.
    rows: u64,
}

impl Piece {
    /// Returns the buckets for its first reading. Many small ones take a server longer to sum, and
    /// pay only if some differ. So a range, which is quick to read again, can do with two.
    pub fn buckets(&self, expects_differences: bool) -> Buckets {
        Buckets::everything(match (expects_differences, self.is_range) {
            (true, _) => self.rows,
            (false, true) => 0,
            (false, false) => self.rows / 8,
        })
    }
}

pub async fn cut(table: &TablePair, sessions: &Sessions<'_>) -> Result<Vec<Piece>, Error> {
    let wanted = table.bytes.div_ceil(PIECE_BYTES).min(MOST_PIECES);
    if wanted < 2 {
        return Ok(vec![whole(table)]);
    }
    let sampled_pages = wanted * SAMPLED_PAGES_PER_PIECE;
    let percent = (100.0 * sampled_pages as f64 / table.pages.max(1) as f64).min(100.0);
    let sample = format!(
        "{} TABLESAMPLE SYSTEM ({percent})",
        table.sources.publisher.from()
    );
    let ranges = even_ranges(table, wanted, &sample, ServerRole::Publisher, sessions).await?;
    if ranges.is_empty() {
        return Ok(vec![whole(table)]);
    }

    let count = ranges.len() as u64;
    let mut pieces = Vec::new();
    for range in ranges {
        let scope = Scope::default().and(range);
        pieces.push(Piece {
            steps: vec![scope.clone()],
            scope,
            is_range: true,
            bytes: table.bytes.div_ceil(count),
            rows: guess_rows(table.pages) / count,
        });
    }
    Ok(pieces)
}

/// Cuts a range, in which the servers have `rows`, into ranges whose rows can be fetched at once.
pub async fn cut_into_batches(
    table: &TablePair,
    piece: &Piece,
    rows: Both<u64>,
    sessions: &Sessions<'_>,
) -> Result<Vec<(Scope, Buckets)>, Error> {
    let mut side = ServerRole::Publisher;
    if rows.subscriber > rows.publisher {
        side = ServerRole::Subscriber;
    }
    let all_rows = rows.publisher.saturating_add(rows.subscriber);
    let wanted = all_rows.div_ceil(BATCH_ROWS).min(MOST_BATCHES);
    let from = table.filtered(side, &piece.scope);
    let ranges = even_ranges(table, wanted, &from, side, sessions).await?;
    if ranges.is_empty() {
        return Ok(vec![(piece.scope.clone(), Buckets::everything(all_rows))]);
    }
    let buckets = Buckets::everything(all_rows / ranges.len() as u64);
    let scopes = ranges.into_iter().map(|range| piece.scope.and(range));
    Ok(scopes.map(|scope| (scope, buckets.clone())).collect())
}

/// Returns conditions on the table's key that share the rows of `from` out evenly, or none if it
/// cannot. There are fewer than `wanted` if the key's first column has few values.
async fn even_ranges(
    table: &TablePair,
    wanted: u64,
    from: &str,
    side: ServerRole,
    sessions: &Sessions<'_>,
) -> Result<Vec<String>, Error> {
    let Some((column, sql_type)) = table.range_column() else {
        return Ok(Vec::new());
    };
    let sql = format!(
        "SELECT DISTINCT unnest(percentile_disc(
                ARRAY(SELECT n / {wanted}::float8 FROM generate_series(1, {wanted} - 1) n))
            WITHIN GROUP (ORDER BY {column}))
        FROM {from} ORDER BY 1"
    );
    let read = async |pair: &mut SessionPair| pair[side].query_column::<String>(&sql).await;
    let mut bounds = Vec::new();
    for value in sessions.scan(read).await? {
        bounds.push(format!("{}::{sql_type}", escape_literal(&value)));
    }
    if bounds.is_empty() {
        return Ok(Vec::new());
    }
    Ok(ranges(column, &bounds))
}

fn whole(table: &TablePair) -> Piece {
    let mut steps = vec![Scope::default()];
    if table.pages_of_largest_partition > STEP_PAGES {
        let starts = (STEP_PAGES..table.pages_of_largest_partition).step_by(STEP_PAGES as usize);
        let bounds: Vec<String> = starts.map(|page| format!("'({page},0)'::tid")).collect();
        let ranges = between("ctid", &bounds).into_iter();
        steps = ranges.map(|range| Scope::default().and(range)).collect();
    }
    Piece {
        scope: Scope::default(),
        is_range: false,
        steps,
        bytes: table.bytes,
        rows: guess_rows(table.pages),
    }
}

fn guess_rows(pages: u64) -> u64 {
    pages.saturating_mul(8192 / ROW_BYTES)
}

/// Returns conditions of which each row meets exactly one, even if its `column` is NULL.
fn ranges(column: &str, bounds: &[String]) -> Vec<String> {
    let mut ranges = between(column, bounds);
    ranges[0] += &format!(" OR {column} IS NULL");
    ranges
}

/// Returns a condition for what is below, between and above `bounds`, of which there must be some.
fn between(column: &str, bounds: &[String]) -> Vec<String> {
    let mut ranges = Vec::new();
    let mut lower = String::new();
    for bound in bounds {
        ranges.push(format!("{lower}{column} < {bound}"));
        lower = format!("{column} >= {bound} AND ");
    }
    ranges.push(lower.trim_end_matches(" AND ").to_owned());
    ranges
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_leave_no_value_out() {
        assert_eq!(
            ranges("k", &["3".into(), "8".into()]),
            ["k < 3 OR k IS NULL", "k >= 3 AND k < 8", "k >= 8"]
        );
    }

    #[test]
    fn a_table_that_cannot_be_cut_is_read_in_steps_that_have_no_upper_end() {
        let table = TablePair {
            pages_of_largest_partition: 2 * STEP_PAGES + 1,
            ..TablePair::default()
        };
        let steps = whole(&table).steps;
        let last = table.filtered(ServerRole::Publisher, &steps[2]);
        assert_eq!(steps.len(), 3);
        assert_eq!(last, "ONLY  WHERE true AND (ctid >= '(65536,0)'::tid)");
    }
}
