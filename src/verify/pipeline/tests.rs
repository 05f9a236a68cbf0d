use std::borrow::Cow;
use std::collections::BTreeMap;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::model::FindingKind::{Corrupt, Duplicate, Missing, Phantom, Reordered};
use crate::model::{Op, WriteCounts};
use crate::verify::test_rows::{TestCell, TestChange, changes_of, changes_of_step};
use crate::workload::{Fate, Step, WriterCursor};

const MIXED: &str = "rows = [1, 6]\ntables = 3\nmix = { insert = 5, update = 3, delete = 2 }";
const HOT: &str = "rows = [1, 2]\nmix = { update = 1 }\nhot_keys = 3";
const EVERYTHING: &str = "rows = [1, 150]
    tables = 2
    mix = { insert = 5, update = 3, delete = 3 }
    aborted = 0.1
    truncate = 0.05
    savepoint_rows = 9
    savepoint_rollback = 0.3
    row_filter = 0.6
    toast_bytes = '4kB'
    toast_every = 40";

/// What two writers have committed, in turns, and the events of a faultless pipeline.
struct History {
    workload: Arc<Workload>,
    commits: Vec<TransactionId>,
    events: Vec<(TransactionId, RowEvent<'static>)>,
    rolled_back: Vec<RowEvent<'static>>,
}

impl History {
    fn new(shape: &str, transactions: usize, seed: u64) -> History {
        let workload = Arc::new(Workload::for_test(shape, 2, seed));
        let mut history = History {
            workload: workload.clone(),
            commits: Vec::new(),
            events: Vec::new(),
            rolled_back: Vec::new(),
        };
        let mut cursors = [0, 1].map(|writer| WriterCursor::new(&workload, writer));
        for turn in 0..transactions {
            let cursor = &mut cursors[turn % 2];
            let stamp = cursor.next;
            cursor.announce(stamp);
            let mut script = workload.script(stamp);
            let effect = script.finish();
            let fate = if script.aborts {
                Fate::RolledBack
            } else {
                Fate::Committed
            };
            cursor.conclude(fate, &effect, &mut WriteCounts::default());
            let transaction = TransactionId {
                load: 0,
                writer: stamp.writer,
                nth: stamp.nth,
            };
            if effect.arrives {
                history.commits.push(transaction);
            }
            for change in changes_of(&workload, stamp) {
                if change.rolled_back {
                    history.rolled_back.push(event_of(&workload, &change));
                } else if change.op != Op::Truncate {
                    history
                        .events
                        .push((transaction, event_of(&workload, &change)));
                }
            }
        }
        history
    }

    fn events(&self) -> Vec<RowEvent<'static>> {
        self.events.iter().map(|(_, event)| event.clone()).collect()
    }

    fn verifier(&self, guarantee: Guarantee) -> PipelineVerifier {
        PipelineVerifier::new(std::slice::from_ref(&self.workload), guarantee)
    }

    fn tell_commits(&self, verifier: &mut PipelineVerifier) {
        for (place, &transaction) in self.commits.iter().enumerate() {
            verifier.take_commit(transaction, Lsn(place as u64));
        }
    }

    /// Our reader trails the pipeline here.
    fn check(&self, events: &[RowEvent<'_>], guarantee: Guarantee) -> Conclusions {
        let mut verifier = self.verifier(guarantee);
        for event in events {
            verifier.take_event(event);
        }
        self.tell_commits(&mut verifier);
        assert_eq!(verifier.finish(), 0);
        verifier.conclusions
    }

    fn findings(&self, events: &[RowEvent<'_>]) -> Vec<(FindingKind, u64)> {
        totals(&self.check(events, Guarantee::ExactlyOnce))
    }
}

fn event_of(workload: &Workload, change: &TestChange) -> RowEvent<'static> {
    let mut columns = Columns::default();
    for (name, cell) in workload.published_columns().into_iter().zip(&change.row) {
        columns.0.push((
            name.into(),
            match cell {
                TestCell::Null => Value::Null,
                TestCell::Unchanged => Value::Unchanged,
                TestCell::Text(bytes) => {
                    Value::Text(String::from_utf8(bytes.clone()).unwrap().into())
                }
            },
        ));
    }
    let (old, new) = match change.op {
        Op::Delete => (Some(columns), None),
        _ => (None, Some(columns)),
    };
    RowEvent {
        table: Some(workload.table_name(change.table).into()),
        op: Some(change.op),
        old,
        new,
    }
}

fn totals(conclusions: &Conclusions) -> Vec<(FindingKind, u64)> {
    let mut totals = BTreeMap::new();
    for finding in &conclusions.findings {
        *totals.entry(finding.kind).or_default() += finding.transactions;
    }
    totals.into_iter().collect()
}

fn row_mut<'e>(event: &'e mut RowEvent<'static>) -> &'e mut Columns<'static> {
    event.new.as_mut().or(event.old.as_mut()).unwrap()
}

fn id_of(event: &RowEvent<'_>) -> i64 {
    event
        .new
        .as_ref()
        .or(event.old.as_ref())
        .unwrap()
        .id()
        .unwrap()
}

/// Spreads events over five partitions by key, and reads those in random stretches. Now and then
/// one goes back to an earlier offset.
fn through_partitions(
    events: &[RowEvent<'static>],
    seed: u64,
    replays: bool,
) -> Vec<RowEvent<'static>> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut partitions = vec![Vec::new(); 5];
    for event in events {
        partitions[id_of(event) as usize % 5].push(event);
    }
    let mut offsets = [0usize; 5];
    let mut output = Vec::new();
    while (0..5).any(|partition| offsets[partition] < partitions[partition].len()) {
        let partition = rng.random_range(0..5);
        let offset = &mut offsets[partition];
        if replays && rng.random_bool(0.1) {
            *offset = offset.saturating_sub(rng.random_range(0..60));
        }
        for &event in partitions[partition]
            .iter()
            .skip(*offset)
            .take(rng.random_range(0..40))
        {
            output.push(event.clone());
            *offset += 1;
        }
    }
    output
}

#[test]
fn any_order_that_keeps_each_key_s_is_faultless_with_or_without_names_and_repeats() {
    for seed in 0..12 {
        let history = History::new([MIXED, HOT, EVERYTHING][seed as usize % 3], 80, seed);
        let mut events = through_partitions(&history.events(), seed, seed % 2 == 0);
        if seed >= 6 {
            for event in &mut events {
                event.table = None;
                event.op.take_if(|op| *op != Op::Delete);
            }
        }
        let conclusions = history.check(&events, Guarantee::AtLeastOnce);
        assert_eq!(conclusions.findings, [], "seed {seed}");
        assert_eq!(conclusions.whole.len(), history.commits.len());
        assert_eq!(conclusions.rows as usize, history.events.len());
        assert_eq!(
            conclusions.repeated_rows as usize,
            events.len() - history.events.len()
        );
    }
}

#[test]
fn whichever_row_is_dropped_repeated_or_altered_one_transaction_has_that_finding() {
    let history = History::new(MIXED, 30, 1);
    let ops: Vec<_> = history
        .events
        .iter()
        .map(|(_, event)| event.op.unwrap())
        .collect();
    assert!(ops.contains(&Op::Update) && ops.contains(&Op::Delete));
    for (place, op) in ops.into_iter().enumerate() {
        let with = |change: &dyn Fn(&mut Vec<RowEvent<'static>>)| {
            let mut events = history.events();
            change(&mut events);
            history.findings(&events)
        };
        assert_eq!(with(&|events| _ = events.remove(place)), [(Missing, 1)]);
        assert_eq!(
            with(&|events| events.insert(place, events[place].clone())),
            [(Duplicate, 1)]
        );
        assert_eq!(
            with(&|events| events.push(events[place].clone())),
            [(Duplicate, 1)]
        );

        // Nothing says which transaction a damaged delete belongs to, so that one lacks it too.
        let damaged = if op == Op::Delete {
            vec![(Missing, 1), (Corrupt, 1)]
        } else {
            vec![(Corrupt, 1)]
        };
        let id = id_of(&history.events[place].1);
        for (column, value) in [
            (2, Value::Text(Cow::Borrowed("x"))),
            (0, Value::Integer(id + 1)),
            (0, Value::Integer(7)),
            (0, Value::Null),
        ] {
            assert_eq!(
                with(&|events| row_mut(&mut events[place]).0[column].1 = value.clone()),
                damaged,
                "{place} {value:?}"
            );
        }
        if op == Op::Update {
            assert_eq!(with(&|events| events[place].op = Some(Op::Insert)), damaged);
        }
    }
}

#[test]
fn swapping_any_change_with_the_next_of_its_key_is_reordered_and_with_another_key_is_not() {
    for shape in [MIXED, HOT] {
        let history = History::new(shape, 30, 2);
        let faultless = history.events();
        let mut swaps = 0;
        for first in 0..faultless.len() - 1 {
            let id = id_of(&faultless[first]);
            let mut events = faultless.clone();
            if id != id_of(&faultless[first + 1]) {
                events.swap(first, first + 1);
                assert_eq!(history.findings(&events), []);
                events.swap(first, first + 1);
            }
            if let Some(next) = (first + 1..events.len()).find(|&next| id_of(&events[next]) == id) {
                events.swap(first, next);
                assert_eq!(
                    history.findings(&events),
                    [(Reordered, 1)],
                    "{first} {next}"
                );
                swaps += 1;
            }
        }
        assert!(swaps > 20);
    }
}

#[test]
fn a_replay_and_a_gap_count_each_transaction_that_they_touch_once() {
    let history = History::new(MIXED, 200, 3);
    for stretch in [0..1, 17..180, 300..history.events.len()] {
        let mut touched: Vec<_> = history.events[stretch.clone()]
            .iter()
            .map(|(transaction, _)| *transaction)
            .collect();
        touched.dedup();
        let count = touched.len() as u64;
        let events = history.events();
        let replayed = [
            &events[..stretch.end],
            &events[stretch.clone()],
            &events[stretch.start..],
        ]
        .concat();
        assert_eq!(history.findings(&replayed), [(Duplicate, count)]);
        let tolerated = history.check(&replayed, Guarantee::AtLeastOnce);
        assert_eq!(
            (totals(&tolerated), tolerated.repeated_transactions),
            (vec![], count)
        );
        assert_eq!(tolerated.repeated_rows as usize, 2 * stretch.len());
        let with_gap = [&events[..stretch.start], &events[stretch.end..]].concat();
        assert_eq!(history.findings(&with_gap), [(Missing, count)]);
    }
}

#[test]
fn the_rows_of_a_transaction_that_rolled_back_are_one_phantom() {
    let history = History::new("rows = 3\naborted = 0.3", 20, 1);
    let events = [&history.rolled_back[..3], &history.events()].concat();
    assert_eq!(history.findings(&events), [(Phantom, 1)]);
}

#[test]
fn rows_of_another_table_or_run_or_outside_the_publication_are_passed_over() {
    let history = History::new("row_filter = 0.5\nrows = 70", 2, 1);
    let mut events = history.events();
    let mut of_another_table = events[0].clone();
    of_another_table.table = Some("orders".into());
    let mut other_run = Workload::for_test("", 2, 1);
    other_run.run.0 = 2;
    let mut of_another_run = event_of(&other_run, &changes_of(&other_run, Default::default())[0]);
    of_another_run.table = None;
    // wal2json knows no publication, and sends what the row filter holds back.
    let held_back = history.workload.script(Default::default()).last().unwrap();
    let Step::Change(mut change) = held_back else {
        panic!()
    };
    assert!(!change.published);
    change.published = true;
    let held_back = changes_of_step(&history.workload, Default::default(), Step::Change(change));
    events.extend([
        of_another_table,
        of_another_run,
        event_of(&history.workload, &held_back[0]),
    ]);
    let conclusions = history.check(&events, Guarantee::ExactlyOnce);
    assert_eq!(
        (totals(&conclusions), conclusions.foreign_rows),
        (vec![], 3)
    );
}

#[test]
fn a_commit_in_doubt_may_stay_away_but_may_not_come_in_part() {
    let history = History::new("rows = 2", 6, 1);
    history.workload.ledger.of_writer(0).doubt(1..2);
    let events = history.events();
    assert_eq!(history.findings(&[&events[..4], &events[6..]].concat()), []);
    assert_eq!(
        history.findings(&[&events[..4], &events[5..]].concat()),
        [(Missing, 1)]
    );
}

#[test]
fn a_commit_that_a_failover_undid_is_a_phantom_if_any_of_it_came_and_is_never_missing() {
    let history = History::new("rows = 2", 6, 1);
    history.workload.ledger.of_writer(0).undo(1..2);
    let events = history.events();
    for (resumes_at, expected) in [(6, &[][..]), (5, &[(Phantom, 1)]), (4, &[(Phantom, 1)])] {
        let events = [&events[..4], &events[resumes_at..]].concat();
        assert_eq!(history.findings(&events), expected);
    }
}

/// Feeds a verifier that has little room, and fails if it takes more.
fn check_in_little_room(
    history: &History,
    events: &[RowEvent<'_>],
) -> (Vec<(FindingKind, u64)>, u64) {
    let mut verifier = history.verifier(Guarantee::ExactlyOnce);
    for writer in &mut verifier.writers[0] {
        writer.arrivals = WriterArrivals::new(Bounds {
            begun: 16,
            ranges: 16,
        });
    }
    for event in events {
        verifier.take_event(event);
        assert!(
            verifier.writers[0]
                .iter()
                .all(|writer| writer.arrivals.entries() <= 112)
        );
    }
    let unchecked = verifier.finish();
    (totals(&verifier.conclusions), unchecked)
}

#[test]
fn what_is_forgotten_for_room_is_missing_if_it_never_comes_and_unchecked_if_it_does() {
    let history = History::new(MIXED, 2000, 4);
    let (mut kept, mut held, mut touched) = (Vec::new(), Vec::new(), Vec::new());
    for (transaction, event) in &history.events {
        if id_of(event) % 7 == 0 {
            held.push(event.clone());
            touched.push(*transaction);
        } else {
            kept.push(event.clone());
        }
    }
    touched.dedup();
    assert_eq!(
        check_in_little_room(&history, &kept),
        (vec![(Missing, touched.len() as u64)], 0)
    );
    let (findings, unchecked) = check_in_little_room(&history, &[kept, held].concat());
    assert_eq!(findings, []);
    assert!(unchecked > 0);
}

#[test]
fn a_faultless_load_that_keeps_truncating_is_never_short_of_room() {
    let history = History::new(&format!("{MIXED}\ntruncate = 0.2"), 2000, 5);
    assert_eq!(
        check_in_little_room(&history, &history.events()),
        (vec![], 0)
    );
}

#[test]
fn a_repeat_of_the_insert_that_made_a_hot_row_is_passed_over() {
    let history = History::new(HOT, 4, 1);
    let mut events = history.events();
    let mut seed = events[0].clone();
    seed.op = Some(Op::Insert);
    for (_, value) in &mut row_mut(&mut seed).0[1..] {
        *value = Value::Null;
    }
    events.push(seed);
    assert_eq!(history.findings(&events), []);
    events.last_mut().unwrap().op = Some(Op::Update);
    assert_eq!(history.findings(&events), [(Corrupt, 1)]);
}

#[test]
fn a_delete_in_a_load_that_has_none_is_corrupt_even_after_a_truncate() {
    let history = History::new("truncate = 0.5", 20, 1);
    let mut events = history.events();
    let mut delete = events[0].clone();
    delete.op = Some(Op::Delete);
    delete.old = delete.new.take();
    events.push(delete);
    assert_eq!(history.findings(&events), [(Corrupt, 1)]);
}
