//! Each oracle is given a stream that breaks it, which no real server sends on demand.

use std::collections::BTreeSet;

use super::*;
use crate::Lsn;
use crate::hunt::failure::{Failure, Oracle};
use crate::hunt::judge::{Coverage, Passed, Recording, Truth, judge};
use crate::hunt::known::KnownBug;
use crate::hunt::planner::plan;
use crate::hunt::replica::{Cell, Row};
use crate::model::Op;
use crate::tracker::test_messages::*;

const ABORTED: u32 = 9;

fn plain() -> Vec<u8> {
    relation(1, "plain", &["id".into()])
}

fn row(op: Op, sub_xid: Option<u32>, id: &str) -> Vec<u8> {
    change(op, sub_xid, 1, &[crate::verify::Cell::Text(id.as_bytes())])
}

fn whole(end: u64, ids: &[&str]) -> Vec<Vec<u8>> {
    let inserts = ids.iter().map(|id| row(Op::Insert, None, id));
    [begin(1, Lsn(end)), plain()]
        .into_iter()
        .chain(inserts)
        .chain([commit(Lsn(end))])
        .collect()
}

/// Judges the connections of each reader against a table that has the rows 1 and 2.
fn verdict(major: u32, readers: &[&[Vec<Vec<u8>>]]) -> Result<Passed, Failure> {
    let mode = Mode {
        two_phase: true,
        ..STREAMING
    };
    verdict_of(major, mode, 5000, readers)
}

fn verdict_of(
    major: u32,
    mode: Mode,
    rows_written: u32,
    readers: &[&[Vec<Vec<u8>>]],
) -> Result<Passed, Failure> {
    let (_, program) = plan(&case(reader(), &[insert(rows_written, 0)]));
    let expected = [1, 2].map(|id| {
        let mut row = Row::DEFAULTS;
        row.0[0] = Cell::Number(id);
        row
    });
    let truth = Truth {
        version: (major, 6),
        program: &program,
        rows: vec![expected.to_vec()],
        aborted: BTreeSet::from([ABORTED]),
    };
    let recording = |connections: &&[Vec<Vec<u8>>]| Recording {
        mode,
        connections: connections
            .iter()
            .map(|messages| (Lsn(3), messages.clone()))
            .collect(),
    };
    let recordings: Vec<Recording> = readers.iter().map(recording).collect();
    judge(&recordings, &truth, &mut Coverage::default())
}

#[test]
fn what_is_sent_again_after_a_reconnect_counts_once() {
    let first = [
        whole(10, &["1"]),
        vec![stream_start(5, true), row(Op::Insert, Some(5), "2")],
    ];
    let second = [whole(10, &["1"]), whole(20, &["2"])];
    let passed = verdict(18, &[&[first.concat(), second.concat()]]).unwrap();
    assert_eq!(passed.sightings, []);
}

#[test]
fn wrong_rows_and_modes_that_disagree_fail() {
    for (ids, detail) in [
        (&["1"][..], "(id 2, n NULL, v NULL, extra 7) is missing"),
        (
            &["1", "2", "2"],
            "(id 2, n NULL, v NULL, extra 7) should not be there",
        ),
    ] {
        let failure = verdict(18, &[&[whole(10, ids)]]).unwrap_err();
        assert_eq!(failure.oracle, Oracle::StreamRows);
        assert!(failure.detail.contains(detail), "{failure:?}");
    }
    let orders = [["1", "2"], ["2", "1"]].map(|ids| [whole(10, &ids)]);
    let failure = verdict(18, &[&orders[0], &orders[1]]).unwrap_err();
    assert_eq!(failure.oracle, Oracle::Modes);
}

#[test]
fn each_rule_of_the_protocol_is_held() {
    let begin = || begin(2, Lsn(20));
    for (messages, rule) in [
        (vec![commit(Lsn(20))], "out of place"),
        (vec![begin(), begin()], "out of place"),
        (
            vec![begin(), change(Op::Truncate, None, 2, &[])],
            "before its table's Relation",
        ),
        (
            vec![begin(), change(Op::Insert, None, 1, &[])],
            "other columns",
        ),
        (vec![begin(), row(Op::Insert, None, "x")], "column's type"),
        (vec![stream_start(2, false)], "first segment"),
        (vec![stream_start(2, true), stream_stop()], "never ends"),
        (
            vec![begin_prepare(2, Lsn(20)), prepare(2, Lsn(20))],
            "never ends",
        ),
        (vec![stream_commit(2, Lsn(20))], "was not streamed"),
        (vec![commit_prepared(2, Lsn(20))], "was not sent"),
        (whole(5, &[]), "out of order"),
        (vec![begin(), prepare(2, Lsn(20))], "out of place"),
        (vec![begin(), commit(Lsn(30))], "than Begin announced"),
        (vec![begin(), relation(2, "other", &[])], "not published"),
        (
            vec![begin(), relation(1, "plain", &["x".into()])],
            "does not have",
        ),
    ] {
        let failure = verdict(18, &[&[[whole(10, &["1", "2"]), messages].concat()]]).unwrap_err();
        assert_eq!(failure.oracle, Oracle::Protocol);
        assert!(failure.detail.contains(rule), "{rule}: {failure:?}");
    }
}

#[test]
fn known_bugs_are_worked_round_but_are_new_in_a_version_that_should_not_have_them() {
    let messages = [
        whole(10, &["1", "2"]),
        vec![stream_abort(3, 4)],
        vec![
            stream_start(8, true),
            row(Op::Insert, Some(ABORTED), "3"),
            stream_stop(),
        ],
        vec![stream_commit(8, Lsn(20))],
        vec![
            stream_start(6, true),
            stream_stop(),
            rollback_prepared(6, Lsn(30)),
        ],
    ];
    let connections = [messages.concat()];
    let sightings = verdict(18, &[&connections]).unwrap().sightings;
    assert_eq!(
        Vec::from_iter(sightings.iter().filter_map(|sighting| sighting.bug)),
        [
            KnownBug::StrayAbort,
            KnownBug::LostSavepointAbort,
            KnownBug::PreparedStreamedAgain
        ]
    );
    assert_eq!(verdict(17, &[&connections]).unwrap_err().bug, None);
    let too_small = verdict_of(18, STREAMING, 10, &[&[messages[..4].concat()]]).unwrap_err();
    assert!(too_small.bug.is_none() && too_small.detail.contains("rolled back"));
}

#[test]
fn a_stream_has_only_what_was_asked_for() {
    for (messages, rule) in [
        (vec![stream_start(2, true)], "streaming off"),
        (vec![begin_prepare(2, Lsn(20))], "two_phase off"),
        (whole(2, &["1", "2"]), "before the start"),
    ] {
        let failure = verdict_of(18, Mode::default(), 1, &[&[messages]]).unwrap_err();
        assert!(failure.detail.contains(rule), "{rule}: {failure:?}");
    }
}
