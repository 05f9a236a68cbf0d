//! Runs SQL and replication commands one at a time. Results come as text.
//!
//! The manual describes it: <https://www.postgresql.org/docs/current/protocol-flow.html>

use std::str::FromStr;

use postgres_protocol::IsNull;
use postgres_protocol::message::frontend;

use super::connection::Connection;
use super::frames::{tag, unexpected};
use crate::Error;
use crate::pgoutput::DecodeError;
use crate::pgoutput::cursor::Cursor;

/// A DataRow gives a NULL the length -1.
const NULL_LENGTH: u32 = u32::MAX;

/// One row of a query's result.
#[derive(Debug)]
pub(crate) struct Row(Vec<Option<String>>);

impl Row {
    /// Reads the body of a DataRow.
    fn parse(body: &[u8]) -> Result<Row, DecodeError> {
        let mut cursor = Cursor::new(body);
        let columns = cursor.u16()?;
        let mut values = Vec::new();
        for _ in 0..columns {
            let len = cursor.u32()?;
            if len == NULL_LENGTH {
                values.push(None);
            } else {
                let bytes = cursor.take(len as usize)?;
                values.push(Some(String::from_utf8_lossy(bytes).into_owned()));
            }
        }
        Ok(Row(values))
    }

    /// Parses a column that may be NULL.
    pub fn optional<T: FromStr>(&self, column: usize) -> Result<Option<T>, Error> {
        let Some(value) = self.0.get(column) else {
            return Err(self.unreadable(column));
        };
        let Some(text) = value else {
            return Ok(None);
        };
        match text.parse() {
            Ok(parsed) => Ok(Some(parsed)),
            Err(_) => Err(self.unreadable(column)),
        }
    }

    /// Parses a column that must not be NULL.
    pub fn get<T: FromStr>(&self, column: usize) -> Result<T, Error> {
        self.optional(column)?
            .ok_or_else(|| self.unreadable(column))
    }

    /// Parses a boolean column. NULL counts as false.
    pub fn is(&self, column: usize) -> Result<bool, Error> {
        Ok(self.optional(column)? == Some('t'))
    }

    fn unreadable(&self, column: usize) -> Error {
        Error::Protocol(format!(
            "cannot read column {column} of the result {:?}",
            self.0
        ))
    }
}

impl Connection {
    /// Runs one or more statements and returns the rows of them all.
    ///
    /// The connection is ready again after an error that the session survives. It is not ready if
    /// this future is dropped before it ends.
    pub async fn query(&mut self, sql: &str) -> Result<Vec<Row>, Error> {
        self.send_query(sql)?;
        self.receive_rows().await
    }

    /// Runs a statement that was made with PREPARE and has no parameters. That costs the server less
    /// than EXECUTE does, which counts where it is done a hundred times a second.
    pub async fn execute(&mut self, statement: &str) -> Result<Vec<Row>, Error> {
        let no_parameter = |(), _: &mut _| Ok(IsNull::Yes);
        if frontend::bind("", statement, [], [], no_parameter, [], &mut self.outbox).is_err() {
            return Err(Error::Protocol(format!(
                "cannot bind statement {statement:?}"
            )));
        }
        frontend::execute("", 0, &mut self.outbox)?;
        frontend::sync(&mut self.outbox);
        self.receive_rows().await
    }

    /// Runs a query whose result may be too large to hold, and hands each row to `take`.
    pub async fn for_each_row(
        &mut self,
        sql: &str,
        take: impl FnMut(Row) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.send_query(sql)?;
        self.receive_each_row(take).await
    }

    async fn receive_rows(&mut self) -> Result<Vec<Row>, Error> {
        let mut rows = Vec::new();
        let keep = |row| {
            rows.push(row);
            Ok(())
        };
        self.receive_each_row(keep).await?;
        Ok(rows)
    }

    async fn receive_each_row(
        &mut self,
        mut take: impl FnMut(Row) -> Result<(), Error>,
    ) -> Result<(), Error> {
        loop {
            let (frame_tag, body) = match self.receive().await {
                Ok(frame) => frame,
                Err(error) => {
                    if error.leaves_session_ready() {
                        self.skip_to_ready().await;
                    }
                    return Err(error);
                }
            };
            match frame_tag {
                tag::DATA_ROW => match Row::parse(&body) {
                    Ok(row) => take(row)?,
                    Err(_) => return Err(Error::Protocol("malformed DataRow".into())),
                },
                tag::BIND_COMPLETE
                | tag::ROW_DESCRIPTION
                | tag::COMMAND_COMPLETE
                | tag::EMPTY_QUERY_RESPONSE => {}
                tag::READY_FOR_QUERY => return Ok(()),
                other => return Err(unexpected(other, "in a query's result")),
            }
        }
    }

    /// Runs a query that returns one row.
    pub async fn query_one(&mut self, sql: &str) -> Result<Row, Error> {
        let mut rows = self.query(sql).await?;
        rows.pop()
            .ok_or_else(|| Error::Protocol("a query returned no row".into()))
    }

    /// Runs a query and returns the first column of every row.
    pub async fn query_column<T: FromStr>(&mut self, sql: &str) -> Result<Vec<T>, Error> {
        let rows = self.query(sql).await?;
        rows.iter().map(|row| row.get(0)).collect()
    }

    /// Puts a Query in the outbox. The next flush or receive sends it.
    pub fn send_query(&mut self, sql: &str) -> Result<(), Error> {
        if sql.contains('\0') {
            return Err(Error::Settings(
                "a name holds a NUL character, which PostgreSQL does not allow".into(),
            ));
        }
        Ok(frontend::query(sql, &mut self.outbox)?)
    }

    /// Discards frames up to ReadyForQuery, or up to the next error.
    async fn skip_to_ready(&mut self) {
        while let Ok((frame_tag, _)) = self.receive().await {
            if frame_tag == tag::READY_FOR_QUERY {
                return;
            }
        }
    }
}
