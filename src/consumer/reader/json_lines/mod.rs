//! Prints messages as JSON Lines, for `tail`. docs/watch-and-tail.md describes the format.

mod table;
mod text;

use std::collections::HashMap;
use std::fmt::Display;
use std::io::Write;

use serde::Serialize;
use serde::ser::{SerializeMap, Serializer};

use table::TableNames;
use text::{TextJson, json_key, write_json, write_lsn};

use crate::Lsn;
use crate::pgoutput::{
    Commit, Logical, Message, Oid, Prepare, Relation, StreamAbort, Truncate, Xid,
};

#[derive(Default)]
pub struct JsonLines {
    lines: Vec<u8>,
    relations: HashMap<Oid, TableNames>,
    /// The top-level transaction whose changes are arriving.
    xid: Xid,
}

impl JsonLines {
    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    /// Returns the lines that were printed since the last call. The next ones go into `buffer`.
    pub fn exchange(&mut self, buffer: Vec<u8>) -> Vec<u8> {
        debug_assert!(buffer.is_empty());
        std::mem::replace(&mut self.lines, buffer)
    }

    pub fn print(&mut self, lsn: Lsn, message: &Message<'_>) {
        let (change_xid, oid, old, new) = match message {
            Message::Insert(insert) => (insert.xid, insert.relation, None, Some(insert.new)),
            Message::Update(update) => (update.xid, update.relation, update.old, Some(update.new)),
            Message::Delete(delete) => (delete.xid, delete.relation, Some(delete.old), None),
            _ => return self.print_other(lsn, message),
        };
        let out = &mut self.lines;
        out.extend_from_slice(br#"{"type":""#);
        out.extend_from_slice(type_name(message).as_bytes());
        out.extend_from_slice(br#"","lsn":""#);
        write_lsn(out, lsn);
        out.extend_from_slice(br#"","xid":"#);
        out.extend_from_slice(itoa::Buffer::new().format(self.xid).as_bytes());
        if let Some(sub_xid) = subtransaction(self.xid, change_xid) {
            let _ = write!(out, r#","sub_xid":{sub_xid}"#);
        }
        // The tracker has already refused a change to a table that was never described.
        if let Some(table) = self.relations.get(&oid) {
            table.write_change(out, old, new);
        }
        out.extend_from_slice(b"}\n");
    }

    fn print_other(&mut self, lsn: Lsn, message: &Message<'_>) {
        match message {
            Message::Begin(begin) => self.xid = begin.xid,
            Message::BeginPrepare(begin) => self.xid = begin.xid,
            Message::StreamStart(start) => self.xid = start.xid,
            Message::Relation(relation) => {
                let names = TableNames::of(relation);
                self.relations.insert(relation.oid, names);
            }
            _ => {}
        }
        let json = MessageJson {
            lsn,
            message,
            relations: &self.relations,
            xid: self.xid,
        };
        write_json(&mut self.lines, &json);
        self.lines.push(b'\n');
    }
}

/// A streamed change carries an xid of its own, which may be that of a subtransaction.
fn subtransaction(top_level: Xid, change_xid: Option<Xid>) -> Option<Xid> {
    if change_xid == Some(top_level) {
        return None;
    }
    change_xid
}

/// Serializes a value as the string that it displays as.
struct AsString<T>(T);

impl<T: Display> Serialize for AsString<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

#[derive(Serialize)]
struct TableJson<'a> {
    schema: TextJson<'a>,
    table: TextJson<'a>,
}

#[derive(Serialize)]
struct ColumnJson {
    name: String,
    key: bool,
    type_oid: Oid,
    type_modifier: i32,
}

struct MessageJson<'a> {
    lsn: Lsn,
    message: &'a Message<'a>,
    relations: &'a HashMap<Oid, TableNames>,
    xid: Xid,
}

impl Serialize for MessageJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("type", type_name(self.message))?;
        map.serialize_entry("lsn", &AsString(self.lsn))?;
        self.write_fields(&mut map)?;
        map.end()
    }
}

impl MessageJson<'_> {
    fn write_fields<M: SerializeMap>(&self, map: &mut M) -> Result<(), M::Error> {
        match self.message {
            // `JsonLines::print` writes these.
            Message::Insert(_) | Message::Update(_) | Message::Delete(_) => Ok(()),
            Message::Truncate(truncate) => self.write_truncate(map, truncate),
            Message::Relation(relation) => write_relation(map, relation),
            Message::Type(data_type) => {
                map.serialize_entry("oid", &data_type.oid)?;
                map.serialize_entry("schema", &TextJson(data_type.schema))?;
                map.serialize_entry("name", &TextJson(data_type.name))
            }
            Message::Origin(origin) => {
                map.serialize_entry("name", &TextJson(origin.name))?;
                map.serialize_entry("commit_lsn", &AsString(origin.commit_lsn))
            }
            Message::Logical(logical) => self.write_logical(map, logical),
            Message::Begin(begin) => {
                map.serialize_entry("xid", &begin.xid)?;
                map.serialize_entry("commit_lsn", &AsString(begin.commit_lsn))?;
                map.serialize_entry("commit_time", &AsString(begin.commit_time))
            }
            Message::Commit(commit) => write_commit(map, self.xid, commit),
            Message::StreamStart(start) => {
                map.serialize_entry("xid", &start.xid)?;
                map.serialize_entry("first", &start.first)
            }
            Message::StreamStop => map.serialize_entry("xid", &self.xid),
            Message::StreamCommit(streamed) => write_commit(map, streamed.xid, &streamed.commit),
            Message::StreamAbort(abort) => write_stream_abort(map, abort),
            Message::BeginPrepare(prepare)
            | Message::Prepare(prepare)
            | Message::StreamPrepare(prepare) => write_prepare(map, prepare),
            Message::CommitPrepared(prepared) => {
                write_commit(map, prepared.xid, &prepared.commit)?;
                map.serialize_entry("gid", &TextJson(prepared.gid))
            }
            Message::RollbackPrepared(rollback) => {
                map.serialize_entry("xid", &rollback.xid)?;
                map.serialize_entry("gid", &TextJson(rollback.gid))?;
                map.serialize_entry("end_lsn", &AsString(rollback.end_lsn))?;
                map.serialize_entry("rollback_time", &AsString(rollback.rollback_time))
            }
        }
    }

    fn write_truncate<M: SerializeMap>(
        &self,
        map: &mut M,
        truncate: &Truncate<'_>,
    ) -> Result<(), M::Error> {
        let mut tables = Vec::new();
        for oid in truncate.relations.clone() {
            if let Some(relation) = self.relations.get(&oid) {
                tables.push(TableJson {
                    schema: TextJson(&relation.schema),
                    table: TextJson(&relation.table),
                });
            }
        }
        map.serialize_entry("xid", &self.xid)?;
        if let Some(sub_xid) = subtransaction(self.xid, truncate.xid) {
            map.serialize_entry("sub_xid", &sub_xid)?;
        }
        map.serialize_entry("tables", &tables)?;
        map.serialize_entry("cascade", &truncate.cascade)?;
        map.serialize_entry("restart_identity", &truncate.restart_identity)
    }

    fn write_logical<M: SerializeMap>(
        &self,
        map: &mut M,
        logical: &Logical<'_>,
    ) -> Result<(), M::Error> {
        if logical.transactional {
            map.serialize_entry("xid", &self.xid)?;
        }
        map.serialize_entry("transactional", &logical.transactional)?;
        map.serialize_entry("prefix", &TextJson(logical.prefix))?;
        map.serialize_entry("content", &TextJson(logical.content))
    }
}

fn write_commit<M: SerializeMap>(map: &mut M, xid: Xid, commit: &Commit) -> Result<(), M::Error> {
    map.serialize_entry("xid", &xid)?;
    map.serialize_entry("commit_lsn", &AsString(commit.commit_lsn))?;
    map.serialize_entry("end_lsn", &AsString(commit.end_lsn))?;
    map.serialize_entry("commit_time", &AsString(commit.commit_time))
}

fn write_stream_abort<M: SerializeMap>(map: &mut M, abort: &StreamAbort) -> Result<(), M::Error> {
    map.serialize_entry("xid", &abort.xid)?;
    map.serialize_entry("sub_xid", &abort.sub_xid)?;
    if let Some(abort_lsn) = abort.abort_lsn
        && let Some(abort_time) = abort.abort_time
    {
        map.serialize_entry("abort_lsn", &AsString(abort_lsn))?;
        map.serialize_entry("abort_time", &AsString(abort_time))?;
    }
    Ok(())
}

fn write_prepare<M: SerializeMap>(map: &mut M, prepare: &Prepare<'_>) -> Result<(), M::Error> {
    map.serialize_entry("xid", &prepare.xid)?;
    map.serialize_entry("gid", &TextJson(prepare.gid))?;
    map.serialize_entry("prepare_lsn", &AsString(prepare.prepare_lsn))?;
    map.serialize_entry("end_lsn", &AsString(prepare.end_lsn))?;
    map.serialize_entry("prepare_time", &AsString(prepare.prepare_time))
}

fn write_relation<M: SerializeMap>(map: &mut M, relation: &Relation<'_>) -> Result<(), M::Error> {
    let replica_identity = format!("{:?}", relation.replica_identity).to_lowercase();
    let mut columns = Vec::new();
    for column in relation.columns.clone() {
        columns.push(ColumnJson {
            name: json_key(column.name),
            key: column.is_key,
            type_oid: column.type_oid,
            type_modifier: column.type_modifier,
        });
    }
    map.serialize_entry("oid", &relation.oid)?;
    map.serialize_entry("schema", &TextJson(relation.schema))?;
    map.serialize_entry("table", &TextJson(relation.name))?;
    map.serialize_entry("replica_identity", &replica_identity)?;
    map.serialize_entry("columns", &columns)
}

fn type_name(message: &Message<'_>) -> &'static str {
    match message {
        Message::Begin(_) => "begin",
        Message::Commit(_) => "commit",
        Message::Origin(_) => "origin",
        Message::Relation(_) => "relation",
        Message::Type(_) => "type",
        Message::Insert(_) => "insert",
        Message::Update(_) => "update",
        Message::Delete(_) => "delete",
        Message::Truncate(_) => "truncate",
        Message::Logical(_) => "message",
        Message::StreamStart(_) => "stream_start",
        Message::StreamStop => "stream_stop",
        Message::StreamCommit(_) => "stream_commit",
        Message::StreamAbort(_) => "stream_abort",
        Message::BeginPrepare(_) => "begin_prepare",
        Message::Prepare(_) => "prepare",
        Message::StreamPrepare(_) => "stream_prepare",
        Message::CommitPrepared(_) => "commit_prepared",
        Message::RollbackPrepared(_) => "rollback_prepared",
    }
}
