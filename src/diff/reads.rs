//! Reads sums and rows from both servers, and never holds a whole result.

use std::cell::RefCell;

use super::buckets::{Buckets, Sums};
use super::commits::wait_until_visible;
use super::sessions::SessionPair;
use super::suspects::{RowVersion, Suspects};
use super::table::{Scope, TablePair};
use crate::Error;
use crate::connect::{Connection, Row};
use crate::model::ServerRole;

/// One statement looks this many keys up.
const KEYS_AT_ONCE: usize = 5000;

/// Has both servers sum the smaller buckets within `buckets`, at the same time. `after_step` is
/// called whenever the publisher is through one of `steps`.
pub async fn read_sums(
    pair: &mut SessionPair,
    table: &TablePair,
    steps: &[Scope],
    buckets: &Buckets,
    after_step: &dyn Fn(),
) -> Result<Sums, Error> {
    let sums = RefCell::new(buckets.split());
    let mask = sums.borrow().mask();
    let read = async |connection: &mut Connection, side: ServerRole| -> Result<(), Error> {
        // Under two snapshots, a row that moves between steps could be passed over.
        if steps.len() > 1 {
            let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ";
            connection.query(begin).await?;
        }
        for step in steps {
            let sql = table.sums_sql(side, &step.in_buckets(buckets), mask);
            let add = |row: Row| {
                let (number, rows, hashes) = (row.get(0)?, row.get(1)?, row.get(2)?);
                sums.borrow_mut().add(side, number, rows, hashes);
                Ok(())
            };
            connection.for_each_row(&sql, add).await?;
            if side == ServerRole::Publisher {
                after_step();
            }
        }
        if steps.len() > 1 {
            connection.query("COMMIT").await?;
        }
        Ok(())
    };
    // Both must run to their end, or a session would be left in the middle of a result.
    let (on_publisher, on_subscriber) = tokio::join!(
        read(&mut pair.publisher, ServerRole::Publisher),
        read(&mut pair.subscriber, ServerRole::Subscriber)
    );
    on_publisher.and(on_subscriber)?;
    Ok(sums.into_inner())
}

/// Reads one round. Returns false if the subscriber may have shown a commit that the publisher did
/// not. The first round proves nothing, so it does not look into that.
pub async fn read_round(
    pair: &mut SessionPair,
    table: &TablePair,
    scopes: &[Scope],
    suspects: &mut Suspects,
) -> Result<bool, Error> {
    suspects.begin_round();
    read_rows(pair, ServerRole::Subscriber, table, scopes, suspects).await?;
    let is_first = suspects.admits_rows();
    let is_in_order = !is_first && wait_until_visible(&mut pair.publisher).await?;
    read_rows(pair, ServerRole::Publisher, table, scopes, suspects).await?;
    Ok(is_in_order)
}

/// Reads the rows in `scopes` on one server. No row may be in two of them.
async fn read_rows(
    pair: &mut SessionPair,
    side: ServerRole,
    table: &TablePair,
    scopes: &[Scope],
    suspects: &mut Suspects,
) -> Result<(), Error> {
    let wants_keys = suspects.admits_rows();
    for scope in scopes {
        let see = |row: Row| {
            let version = RowVersion {
                id: row.get(0)?,
                hash: row.get(1)?,
                xmin: row.get(2)?,
                key: row.optional(3)?,
            };
            suspects.see(side, version);
            Ok(())
        };
        let sql = table.rows_sql(side, scope, wants_keys);
        pair[side].for_each_row(&sql, see).await?;
    }
    Ok(())
}

/// Returns scopes that find `rows` again: by their keys if all have one, or else by a scan of the
/// piece that they are in.
pub fn scopes_of<'r>(
    table: &TablePair,
    piece: &Scope,
    rows: impl Iterator<Item = (i64, Option<&'r str>)>,
) -> Vec<Scope> {
    let (ids, keys): (Vec<i64>, Vec<Option<&str>>) = rows.unzip();
    let Some(keys) = keys.into_iter().collect::<Option<Vec<&str>>>() else {
        return vec![piece.with_ids(&ids)];
    };
    let mut scopes = Vec::new();
    for keys in keys.chunks(KEYS_AT_ONCE) {
        scopes.push(table.with_keys(keys));
    }
    scopes
}
