use futures::executor::block_on;

use super::*;
use crate::hunt::case::Published;
use crate::hunt::failure::{Failure, Oracle};
use crate::hunt::generate::generate;
use crate::hunt::known::KnownBug;
use crate::hunt::recognise::recognise;
use crate::hunt::repeats::Repeats;
use crate::hunt::shrink::shrink;

/// This made-up bug needs streaming, a hundred rows in one insert, and a later ROLLBACK TO.
fn shows_bug(case: &Case) -> bool {
    let is_large =
        |step: &Step| matches!(step, Step::Write(_, _, Write::Insert { rows: 100.., .. }));
    let mut rest = case.steps.iter().skip_while(|step| !is_large(step));
    case.modes()
        .iter()
        .any(|mode| mode.streaming != Streaming::Off)
        && rest.any(|step| matches!(step, Step::Control(_, Control::RollbackTo(_))))
}

#[test]
fn a_case_shrinks_to_what_its_bug_needs() {
    for case in (0..)
        .map(|number| generate(1, number, 18))
        .filter(shows_bug)
        .take(10)
    {
        let shrunk = block_on(shrink(case, async |case| Some(shows_bug(case))));
        assert_eq!(shrunk.modes(), [STREAMING]);
        assert_eq!(shrunk.settings, CaseSettings::default());
        let features = Vec::from_iter(shrunk.features());
        assert_eq!(features, ["Begin", "RollbackTo", "Savepoint", "streaming"]);
        assert_eq!(shrunk.steps.len(), 4);
        let is_just_enough = |step: &Step| {
            matches!(
                step,
                Step::Write(
                    0,
                    _,
                    Write::Insert {
                        rows: 100..200,
                        bytes: 0,
                        ..
                    }
                )
            )
        };
        assert!(shrunk.steps.iter().any(is_just_enough), "{shrunk:?}");
    }
}

#[test]
fn shrinking_stops_when_it_is_told_to() {
    let case = generate(1, 1, 18);
    let mut attempts = 0;
    let give_up = async |_: &Case| {
        attempts += 1;
        None
    };
    assert_eq!(block_on(shrink(case.clone(), give_up)), case);
    assert_eq!(attempts, 1);
}

#[test]
fn a_bug_is_recognised_only_in_the_versions_that_have_it_and_by_the_steps_that_it_needs() {
    let publish = write(1, Write::Publish(Published::Nothing));
    let race = case(reader(), &[control(Control::Begin), insert(1, 0), publish]);
    let no_race = case(reader(), &[insert(1, 0), publish]);
    let wrong_rows = Failure::new(Oracle::StreamRows, "");
    for (case, version, expected) in [
        (&race, (17, 4), Some(KnownBug::PublicationRace)),
        (&race, (17, 5), None),
        (&race, (18, 0), None),
        (&no_race, (17, 4), None),
    ] {
        assert_eq!(recognise(case, &wrong_rows, version), expected);
    }
    assert_eq!(
        recognise(&race, &Failure::new(Oracle::Stall, ""), (17, 4)),
        None
    );
}

#[test]
fn only_a_confirmed_bug_explains_later_cases_and_only_those_that_have_its_steps_and_symptom() {
    let crash = |text| Failure::new(Oracle::Crash, "").with_symptom(text);
    let shrunk = case(reader(), &[write(0, Write::Truncate)]);
    let larger = case(reader(), &[Step::Checkpoint, write(0, Write::Truncate)]);
    let other = case(reader(), &[Step::Checkpoint]);
    let mut repeats = Repeats::new(false);

    repeats.remember(&crash("PID 1 in a"), Some(&shrunk), None, false);
    assert!(!repeats.explains(&larger, &crash("PID 2 in a")));
    assert!(repeats.has_like(&crash("PID 2 in a"), None));

    repeats.remember(&crash("PID 1 in a"), Some(&shrunk), None, true);
    assert!(repeats.explains(&larger, &crash("PID 2 in a")));
    assert!(!repeats.explains(&larger, &crash("PID 2 in b")));
    assert!(!repeats.explains(&other, &crash("PID 2 in a")));

    let bug = KnownBug::StrayAbort;
    repeats.remember(&crash(""), None, Some(bug), false);
    assert!(!repeats.is_settled(bug));
    repeats.remember(&crash(""), None, Some(bug), true);
    assert!(repeats.is_settled(bug) && Repeats::new(true).is_settled(bug));
}
