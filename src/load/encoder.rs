//! The encoder turns a transaction's steps into messages of the [extended query protocol][flow].
//!
//! [flow]: https://www.postgresql.org/docs/current/protocol-flow.html#PROTOCOL-FLOW-EXT-QUERY

use std::collections::HashMap;
use std::{io, iter};

use bytes::{BufMut, BytesMut};
use postgres_protocol::IsNull;
use postgres_protocol::message::frontend;

use super::statement::Statement;
use crate::model::Op;
use crate::plan::Method;
use crate::workload::{Change, LoadTable, Payload, StampWriter, Workload};

/// The format code of binary parameters. A single code in a Bind message applies to all of them.
const BINARY_FORMAT: i16 = 1;
const UNNAMED_PORTAL: &str = "";
const NO_ROW_LIMIT: i32 = 0;
/// This is how the text format of COPY spells NULL.
const COPY_NULL: &[u8] = br"\N";

/// A value to send: a parameter of a statement, or a column in a line of COPY.
#[derive(Clone, Copy)]
enum Field<'a> {
    Bytes(&'a [u8]),
    Payload(Payload),
    Null,
}

impl Field<'_> {
    fn write(self, out: &mut BytesMut) -> IsNull {
        match self {
            Field::Bytes(bytes) => out.put_slice(bytes),
            Field::Payload(payload) => {
                for chunk in payload.chunks() {
                    out.put_slice(chunk);
                }
            }
            Field::Null => return IsNull::Yes,
        }
        IsNull::No
    }
}

/// The statements that one connection has prepared.
struct PreparedStatements<'w> {
    workload: &'w Workload,
    writer: usize,
    names: HashMap<Statement, String>,
}

impl PreparedStatements<'_> {
    /// Encodes Bind and Execute, with a Parse before them the first time.
    fn execute<'v>(
        &mut self,
        statement: Statement,
        parameters: impl Iterator<Item = Field<'v>>,
        out: &mut BytesMut,
    ) -> io::Result<()> {
        if !self.names.contains_key(&statement) {
            let name = self.names.len().to_string();
            frontend::parse(&name, &statement.sql(self.workload, self.writer), [], out)?;
            self.names.insert(statement, name);
        }
        let bound = frontend::bind(
            UNNAMED_PORTAL,
            &self.names[&statement],
            [BINARY_FORMAT],
            parameters,
            |parameter, out| Ok(parameter.write(out)),
            [],
            out,
        );
        if bound.is_err() {
            let text = "a row is too large to send";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, text));
        }
        frontend::execute(UNNAMED_PORTAL, NO_ROW_LIMIT, out)
    }
}

pub struct Encoder<'w> {
    workload: &'w Workload,
    statements: PreparedStatements<'w>,
    pub stamps: StampWriter,
    /// The table of the COPY that is in progress.
    copying: Option<LoadTable>,
    copy_line: BytesMut,
    /// How many statements have been encoded whose CommandComplete has not been read.
    pub unanswered: usize,
}

impl<'w> Encoder<'w> {
    pub fn new(workload: &'w Workload, writer: usize) -> Self {
        Encoder {
            workload,
            statements: PreparedStatements {
                workload,
                writer,
                names: HashMap::new(),
            },
            stamps: StampWriter::new(workload),
            copying: None,
            copy_line: BytesMut::new(),
            unanswered: 0,
        }
    }

    /// Encodes a statement that has no parameters.
    pub fn statement(&mut self, statement: Statement, out: &mut BytesMut) -> io::Result<()> {
        self.end_copy(out);
        self.unanswered += 1;
        self.statements.execute(statement, iter::empty(), out)
    }

    pub fn is_copying(&self) -> bool {
        self.copying.is_some()
    }

    /// Ends the COPY that is in progress, if there is one.
    pub fn end_copy(&mut self, out: &mut BytesMut) {
        if self.copying.take().is_some() {
            frontend::copy_done(out);
            self.unanswered += 1;
        }
    }

    /// Encodes a change, as a statement or as a line of COPY.
    pub fn change(&mut self, change: Change, out: &mut BytesMut) -> io::Result<()> {
        let uses_copy = change.op == Op::Insert && self.workload.shape.method == Method::Copy;
        if !uses_copy {
            self.end_copy(out);
        } else if self.copying != Some(change.table) {
            self.start_copy(change.table, out)?;
        }

        let stamp = self
            .stamps
            .text_for(change.number, change.op, change.rolled_back);
        if uses_copy {
            let fields = fields_after_id(self.workload, change, stamp);
            write_copy_line(change.id, fields, &mut self.copy_line);
            frontend::CopyData::new(&self.copy_line[..])?.write(out);
            return Ok(());
        }

        let statement = Statement::Change(change.op, change.table);
        let id_bytes = change.id.to_be_bytes();
        let id = iter::once(Field::Bytes(&id_bytes));
        self.unanswered += 1;
        if change.op == Op::Delete {
            self.statements.execute(statement, id, out)
        } else {
            let fields = fields_after_id(self.workload, change, stamp);
            self.statements.execute(statement, id.chain(fields), out)
        }
    }

    fn start_copy(&mut self, table: LoadTable, out: &mut BytesMut) -> io::Result<()> {
        self.end_copy(out);
        self.copying = Some(table);
        self.statements
            .execute(Statement::Copy(table), iter::empty(), out)
    }
}

/// Returns the values that an insert or an update writes, from the stamp on.
fn fields_after_id<'a>(
    workload: &Workload,
    change: Change,
    stamp: &'a [u8],
) -> impl Iterator<Item = Field<'a>> + use<'a> {
    // An update leaves the column `big` alone.
    let mut big = None;
    if change.op == Op::Insert && workload.shape.toast_bytes.is_some() {
        big = match workload.toast(change.table, change.id) {
            Some(payload) => Some(Field::Payload(payload)),
            None => Some(Field::Null),
        };
    }
    let payloads = workload
        .payloads(workload.stamp_hash(stamp), change.id)
        .map(Field::Payload);
    iter::once(Field::Bytes(stamp)).chain(payloads).chain(big)
}

/// Replaces the content of `line` with a row in the text format of COPY.
fn write_copy_line<'a>(id: i64, fields: impl Iterator<Item = Field<'a>>, line: &mut BytesMut) {
    line.clear();
    line.put_slice(itoa::Buffer::new().format(id).as_bytes());
    for field in fields {
        line.put_u8(b'\t');
        if let IsNull::Yes = field.write(line) {
            line.put_slice(COPY_NULL);
        }
    }
    line.put_u8(b'\n');
}
