//! What a case's readers and its subscription have in common.

use std::time::Duration;

use super::failure::Stop;
use super::judge::{Coverage, Passed};
use super::program::Program;
use super::replica::{Cell, Row, TEXT_COLUMN};
use super::servers::HuntServer;
use crate::{Error, Lsn};

pub const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// The consumers of one case. None of the waits has a deadline, since the runner gives it one.
pub trait Follower {
    async fn connect(&mut self, publisher: &mut HuntServer) -> Result<(), Stop>;

    /// Waits until all WAL up to `end` has been decoded and dealt with.
    async fn catch_up(&mut self, publisher: &mut HuntServer, end: Lsn) -> Result<(), Stop>;

    async fn confirm(&mut self) -> Result<(), Stop>;

    async fn disconnect(&mut self, publisher: &mut HuntServer) -> Result<(), Stop>;

    fn subscriber(&mut self) -> Option<&mut HuntServer>;

    /// Removes the slots and the subscription, once they are disconnected, and asks the oracles.
    async fn finish(
        &mut self,
        publisher: &mut HuntServer,
        program: &Program,
        coverage: &mut Coverage,
    ) -> Result<Passed, Stop>;
}

pub async fn wait_until(server: &mut HuntServer, condition: &str) -> Result<(), Error> {
    while !server.is_true(condition).await? {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

pub async fn wait_for_idle_slots(publisher: &mut HuntServer) -> Result<(), Error> {
    let condition = "SELECT count(*) = 0 FROM pg_replication_slots WHERE active";
    wait_until(publisher, condition).await
}

/// Runs one of a `TableCheck`'s queries.
pub async fn read_rows(server: &mut HuntServer, query: &str) -> Result<Vec<Row>, Error> {
    let mut rows = Vec::new();
    for result in server.admin.query(query).await? {
        let mut row = Row::DEFAULTS;
        for (place, cell) in row.0.iter_mut().enumerate() {
            let value = if place == TEXT_COLUMN {
                let text: Option<String> = result.optional(place)?;
                text.map(|text| Cell::text(text.as_bytes()))
            } else {
                result.optional(place)?.map(Cell::Number)
            };
            *cell = value.unwrap_or(Cell::Null);
        }
        rows.push(row);
    }
    Ok(rows)
}
