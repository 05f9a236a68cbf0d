//! Turns one line of a pipeline's output into neutral events.

mod debezium;
mod json;
mod wal2json;

use std::borrow::Cow;

use crate::model::{PassedOver, PipelineFormat};
use crate::verify::pipeline::RowEvent;

/// One thing that a line holds.
#[derive(Debug, PartialEq, Eq)]
pub enum Item<'a> {
    Row(RowEvent<'a>),
    /// It is flattened, by a transformation that lets no delete through.
    RowWithoutDeletes(RowEvent<'a>),
    /// It is a snapshot's row or a truncate, and of this table if that is known.
    OfTable(PassedOver, Option<Cow<'a, str>>),
    Other(PassedOver),
}

/// Hands each item of a line, which lacks its line end, to `take`.
pub fn parse_line<'a>(format: PipelineFormat, line: &'a [u8], mut take: impl FnMut(Item<'a>)) {
    let line = line.trim_ascii();
    let other = match line {
        b"" => PassedOver::BlankLine,
        // kcat's option -Z prints the second.
        b"null" | b"NULL" => PassedOver::Tombstone,
        _ => match parse_json(format, line, &mut take) {
            Some(()) => return,
            None => PassedOver::LogLine,
        },
    };
    take(Item::Other(other));
}

fn parse_json<'a>(
    format: PipelineFormat,
    line: &'a [u8],
    take: &mut impl FnMut(Item<'a>),
) -> Option<()> {
    let text = str::from_utf8(line).ok()?;
    match format {
        PipelineFormat::Debezium => take(debezium::parse(text)?),
        PipelineFormat::Wal2json => wal2json::parse(text, take)?,
    }
    Some(())
}
