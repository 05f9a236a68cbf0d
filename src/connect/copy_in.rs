//! Sends a little data with [COPY](https://www.postgresql.org/docs/current/sql-copy.html).

use postgres_protocol::message::frontend;

use super::connection::Connection;
use super::frames::tag;
use crate::Error;

impl Connection {
    /// Runs a `COPY … FROM STDIN` with `data`. After an error the connection is of no more use.
    pub async fn copy_in(&mut self, sql: &str, data: &[u8]) -> Result<(), Error> {
        self.send_query(sql)?;
        frontend::CopyData::new(data)?.write(&mut self.outbox);
        frontend::copy_done(&mut self.outbox);
        while self.receive().await?.0 != tag::READY_FOR_QUERY {}
        Ok(())
    }
}
