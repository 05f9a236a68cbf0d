//! Judges all that the readers of a case have read.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::assembler::Assembler;
use super::case::Mode;
use super::failure::{Failure, Oracle};
use super::known::{FEWEST_CHANGES_FOR_LOST_ABORT, KnownBug};
use super::program::Program;
use super::replica::{Cell, Change, Operation, Replica, Row, difference};
use crate::Lsn;
use crate::pgoutput::{Decoder, Xid};

/// What one reader has read.
pub struct Recording {
    pub mode: Mode,
    /// Each connection has the position that it asked to start from, and its messages.
    pub connections: Vec<(Lsn, Vec<Vec<u8>>)>,
}

/// What the publisher says in the end.
pub struct Truth<'a> {
    pub version: (u32, u32),
    pub program: &'a Program,
    /// These are the rows for each of the program's checks.
    pub rows: Vec<Vec<Row>>,
    pub aborted: BTreeSet<Xid>,
}

/// What the cases have exercised. That nothing was found means no more than this covers.
#[derive(Debug, Default, Serialize)]
pub struct Coverage {
    pub rows_compared_with_streams: u64,
    pub rows_compared_with_subscribers: u64,
    /// The count of each pgoutput message, by its first byte.
    pub messages: BTreeMap<char, u64>,
    pub unchanged_toast_values: u64,
    pub changes_of_aborted_savepoints: u64,
}

/// A case in which nothing went wrong, apart from known bugs that the readers worked round.
#[derive(Debug, Default)]
pub struct Passed {
    pub sightings: Vec<Failure>,
}

pub fn judge(
    recordings: &[Recording],
    truth: &Truth<'_>,
    coverage: &mut Coverage,
) -> Result<Passed, Failure> {
    let mut passed = Passed::default();
    let mut histories = Vec::new();
    for recording in recordings {
        let mode = recording.mode;
        let failure = |oracle, detail: &str| Failure::new(oracle, format!("with {mode}, {detail}"));
        let assembler = assemble(recording, truth, coverage)
            .map_err(|rule| failure(Oracle::Protocol, &rule).with_symptom(&rule))?;
        for (bug, detail) in &assembler.sightings {
            let mut sighting = failure(Oracle::Protocol, detail).with_symptom(bug.title());
            if !can_be_known(*bug, truth) {
                return Err(sighting);
            }
            sighting.bug = Some(*bug);
            passed.sightings.push(sighting);
        }
        compare_rows(&assembler.committed, truth, coverage)
            .map_err(|detail| failure(Oracle::StreamRows, &detail))?;
        histories.push((mode, assembler.committed));
    }
    for pair in histories.windows(2) {
        compare_changes(&pair[0], &pair[1])?;
    }
    Ok(passed)
}

/// What looks like a known bug is a new one where the known one cannot happen.
fn can_be_known(bug: KnownBug, truth: &Truth<'_>) -> bool {
    if bug == KnownBug::LostSavepointAbort && truth.program.changes < FEWEST_CHANGES_FOR_LOST_ABORT
    {
        return false;
    }
    bug.affects(truth.version)
}

fn assemble<'a>(
    recording: &Recording,
    truth: &'a Truth<'_>,
    coverage: &mut Coverage,
) -> Result<Assembler<'a>, String> {
    let mut assembler = Assembler::new(recording.mode, &truth.program.checks, &truth.aborted);
    for (start, messages) in &recording.connections {
        assembler.connect(*start);
        let mut decoder = Decoder::new();
        for bytes in messages {
            let message = decoder.decode(bytes).map_err(|error| error.to_string())?;
            *coverage.messages.entry(bytes[0].into()).or_default() += 1;
            assembler.receive(message)?;
        }
    }
    assembler.finish()?;
    coverage.changes_of_aborted_savepoints += assembler.changes_of_aborted_savepoints;
    Ok(assembler)
}

fn compare_rows(
    changes: &[Change],
    truth: &Truth<'_>,
    coverage: &mut Coverage,
) -> Result<(), String> {
    let mut replica = Replica::default();
    for change in changes {
        if let Operation::Update(_, row) = change.operation
            && row.0.contains(&Cell::Unchanged)
        {
            coverage.unchanged_toast_values += 1;
        }
        replica.apply(change)?;
    }
    for (check, expected) in truth.program.checks.iter().zip(&truth.rows) {
        coverage.rows_compared_with_streams += expected.len() as u64;
        if let Some(detail) = difference(check, expected, &replica.rows(check.table)) {
            return Err(detail);
        }
    }
    Ok(())
}

fn compare_changes(
    (one_mode, one): &(Mode, Vec<Change>),
    (other_mode, other): &(Mode, Vec<Change>),
) -> Result<(), Failure> {
    let mut indexes = 0..one.len().max(other.len());
    let Some(index) = indexes.find(|&index| one.get(index) != other.get(index)) else {
        return Ok(());
    };
    let show = |changes: &[Change]| match changes.get(index) {
        Some(change) => change.to_string(),
        None => "absent".into(),
    };
    let detail = format!(
        "change {} is {} with {one_mode}, and {} with {other_mode}",
        index + 1,
        show(one),
        show(other)
    );
    Err(Failure::new(Oracle::Modes, detail))
}
