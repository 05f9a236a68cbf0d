use std::collections::BTreeSet;

use super::*;
use crate::hunt::case::{Published, Side, Target};
use crate::hunt::generate::generate;
use crate::hunt::planner::plan;
use crate::hunt::program::Action;
use Control::*;

const NEWEST_ROW: Target = Target { batch: 0, rows: 1 };

/// Returns the first word of each action, with its session.
fn outline(steps: &[Step]) -> String {
    let (_, program) = plan(&case(reader(), steps));
    let word = |action: &Action| match action {
        Action::Sql(session, sql) => format!("{session}:{}", sql.split(' ').next().unwrap()),
        other => format!("{other:?}"),
    };
    let words: Vec<String> = program.actions.iter().map(word).collect();
    words.join(" ")
}

#[test]
fn steps_that_would_fail_are_left_out_and_all_that_is_open_is_committed() {
    let steps = [
        control(Commit),
        control(RollbackTo(0)),
        write(0, Write::Delete(NEWEST_ROW)),
        Step::Confirm,
        control(Begin),
        control(Release(0)),
        write(0, Write::VacuumFull),
        control(Prepare),
        control(Begin),
    ];
    assert_eq!(
        outline(&steps),
        "0:BEGIN 0:PREPARE 0:BEGIN 0:COMMIT 0:COMMIT Connect"
    );
}

#[test]
fn no_step_waits_for_a_table_or_a_row_that_an_open_or_prepared_transaction_holds() {
    let others = [
        write(1, Write::Truncate),
        write(1, Write::Delete(NEWEST_ROW)),
        write(1, Write::ONE_ROW),
    ];
    for (last, expected) in [
        (Savepoint, "0:SAVEPOINT 1:INSERT 0:COMMIT"),
        (Prepare, "0:PREPARE 1:INSERT 0:COMMIT"),
        (Commit, "0:COMMIT 1:TRUNCATE 1:DELETE 1:INSERT"),
    ] {
        let steps = [&[control(Begin), insert(1, 0), control(last)], &others[..]].concat();
        assert_eq!(
            outline(&steps),
            format!("0:BEGIN 0:INSERT {expected} Connect")
        );
    }
}

#[test]
fn a_column_is_gone_once_the_savepoint_or_the_server_that_added_it_is() {
    let add = write(0, Write::AddColumn);
    let (begin, savepoint) = (control(Begin), control(Savepoint));
    for (steps, stays) in [
        (vec![begin, savepoint, add, control(RollbackTo(0))], false),
        (vec![begin, add, savepoint, control(RollbackTo(0))], true),
        (
            vec![
                begin,
                savepoint,
                add,
                control(Release(0)),
                savepoint,
                control(RollbackTo(0)),
            ],
            true,
        ),
        (
            vec![begin, add, control(Prepare), control(RollbackPrepared(0))],
            false,
        ),
        (vec![begin, add, Step::Crash(Side::Publisher)], false),
        (
            vec![begin, add, control(Prepare), Step::Crash(Side::Publisher)],
            true,
        ),
    ] {
        let (_, program) = plan(&case(reader(), &steps));
        let query = &program.checks[0].publisher_query;
        assert_eq!(query.contains("v, extra"), stays, "{steps:?}");
    }
}

#[test]
fn a_transaction_that_is_older_than_a_change_to_the_publication_writes_no_compared_row() {
    let steps = [
        control(Begin),
        write(1, Write::Publish(Published::RowFilter)),
        write(1, Write::ONE_ROW),
        write(0, Write::ONE_ROW),
        write(0, Write::Delete(NEWEST_ROW)),
        write(0, Write::Truncate),
    ];
    let (taken, program) = plan(&case(reader(), &steps));
    assert_eq!(taken.steps, steps[..4]);
    assert!(
        program.actions[3]
            .to_string()
            .contains("(1000001, 1000001)")
    );
    assert!(program.actions[4].to_string().contains("(2, 2)"));
    assert!(
        program.checks[0]
            .publisher_query
            .ends_with("abs(id) >= 1000000 AND id % 2 = 0")
    );
}

#[test]
fn a_seed_gives_the_same_cases_which_differ_in_their_features_and_fit_the_version() {
    let mut subsets = BTreeSet::new();
    for number in 0..300 {
        let case = generate(1, number, 14);
        assert_eq!(case, generate(1, number, 14));
        assert_ne!(case, generate(2, number, 14));
        assert_eq!(plan(&case).0, case);
        assert!(case.modes().iter().all(|mode| mode.proto() <= 2));
        let features = case.features();
        for newer in ["RowFilter", "ColumnList", "streams_immediately"] {
            assert!(!features.contains(newer));
        }
        subsets.insert(features);
    }
    assert!(subsets.len() > 250, "{}", subsets.len());
}
