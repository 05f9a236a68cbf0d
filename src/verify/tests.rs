use std::sync::Arc;
use std::time::{Duration, Instant};

use super::order::{GRACE, MAX_HOLES};
use super::test_rows::{TestCell, TestChange, changes_of};
use super::{BeforeImage, CheckedCommit, CommitIdentity, Digest, KnownTable, Verifier};
use crate::Lsn;
use crate::model::FindingKind::{Corrupt, Duplicate, Missing, Phantom, Reordered};
use crate::model::{Finding, FindingKind, Op};
use crate::workload::{LoadTable, Stamp, Workload};

const THREE_INSERTS: &str = "rows = 3";
const ID: usize = 0;
const STAMP: usize = 1;
const FIRST_PAYLOAD: usize = 2;

/// One writer, and the verifier that checks it.
struct Harness {
    workload: Arc<Workload>,
    verifier: Verifier,
    next: Stamp,
    now: Instant,
    /// Whether the transactions arrive as streams.
    streamed: bool,
}

impl Harness {
    fn new(shape: &str) -> Self {
        let workloads = [Arc::new(Workload::for_test(shape, 1, 1))];
        Harness {
            verifier: Verifier::new(&workloads),
            workload: workloads[0].clone(),
            next: Stamp::default(),
            now: Instant::now(),
            streamed: false,
        }
    }

    /// Commits the writer's next transaction. Returns its changes, with those rolled back.
    fn write(&mut self) -> Vec<TestChange> {
        let stamp = self.next;
        self.next = self.workload.script(stamp).finish().stamp_after(stamp);
        let mut ledger = self.workload.ledger.of_writer(0);
        ledger.sent = stamp.nth + 1;
        ledger.settled = self.next.nth;
        changes_of(&self.workload, stamp)
    }

    fn write_many(&mut self, count: usize) -> Vec<Vec<TestChange>> {
        (0..count).map(|_| self.write()).collect()
    }

    fn find_table(&self, table: LoadTable, columns: &[String]) -> KnownTable {
        let name = self.workload.table_name(table);
        let columns = columns.iter().map(String::as_bytes);
        self.verifier.find_table(name.as_bytes(), columns).unwrap()
    }

    fn known_table(&self, table: LoadTable) -> KnownTable {
        self.find_table(table, &self.workload.published_columns())
    }

    fn commit(&mut self, digest: &Digest) -> CheckedCommit {
        let commit = CommitIdentity {
            xid: 700,
            lsn: Lsn(0x1A0),
            streamed: self.streamed,
        };
        self.verifier.check_commit(0, digest, commit, self.now)
    }

    fn check(&mut self, changes: &[TestChange]) -> CheckedCommit {
        let mut digest = Digest::default();
        for change in changes {
            let table = self.known_table(change.table);
            self.verifier
                .add_change(&mut digest, &table, change.received());
        }
        self.commit(&digest)
    }

    /// Delivers a transaction, and returns the kinds of its findings.
    fn deliver(&mut self, changes: &[TestChange]) -> Vec<FindingKind> {
        kinds(&self.check(changes))
    }

    /// Ends the run, and returns how many transactions are newly missing.
    fn finish(&mut self) -> u64 {
        self.verifier.expect_all(self.now);
        let findings = self.verifier.all_missing();
        findings.iter().map(|finding| finding.transactions).sum()
    }
}

fn kinds(checked: &CheckedCommit) -> Vec<FindingKind> {
    checked.findings.iter().map(|found| found.kind).collect()
}

fn without_rolled_back(mut changes: Vec<TestChange>) -> Vec<TestChange> {
    changes.retain(|change| !change.rolled_back);
    changes
}

#[test]
fn an_intact_transaction_has_no_finding_and_says_when_it_was_due() {
    let mut harness = Harness::new(THREE_INSERTS);
    harness.next.due_micros = 1500;
    let changes = harness.write();
    let checked = harness.check(&changes);
    assert_eq!(checked.findings, []);
    assert_eq!(checked.due, Some(Duration::from_micros(1500)));
    assert_eq!(harness.finish(), 0);
}

#[test]
fn a_table_of_no_load_is_not_checked() {
    let harness = Harness::new(THREE_INSERTS);
    let found = harness.verifier.find_table(b"orders", std::iter::empty());
    assert!(found.is_none());
}

#[test]
fn a_lost_change_is_missing_and_the_finding_names_its_transaction() {
    let mut harness = Harness::new(THREE_INSERTS);
    let changes = harness.write();
    let expected = Finding {
        kind: Missing,
        load: Some(0),
        transactions: 1,
        text: "transaction 700 at 0/1A0 (writer 0, sequence 0): it came with 2 changes in place \
               of 3"
            .into(),
    };
    assert_eq!(harness.check(&changes[1..]).findings, [expected]);
}

#[test]
fn a_repeated_change_is_a_duplicate() {
    let mut harness = Harness::new(THREE_INSERTS);
    let mut changes = harness.write();
    changes.push(changes[0].clone());
    assert_eq!(harness.deliver(&changes), [Duplicate]);
}

#[test]
fn a_repeated_transaction_is_a_duplicate() {
    let mut harness = Harness::new(THREE_INSERTS);
    let changes = harness.write();
    assert_eq!(harness.deliver(&changes), []);
    assert_eq!(harness.deliver(&changes), [Duplicate]);
}

#[test]
fn swapped_changes_are_reordered() {
    let mut harness = Harness::new(THREE_INSERTS);
    let mut changes = harness.write();
    changes.swap(0, 2);
    assert_eq!(harness.deliver(&changes), [Reordered]);
}

#[test]
fn a_wrong_id_stamp_or_value_is_corrupt() {
    let damages = [
        (ID, TestCell::text(99)),
        (ID, TestCell::Null),
        (STAMP, TestCell::text("0 0 0 1 0 0 k")),
        (FIRST_PAYLOAD, TestCell::text("x".repeat(100))),
        (FIRST_PAYLOAD, TestCell::Null),
    ];
    for (column, cell) in damages {
        let mut harness = Harness::new(THREE_INSERTS);
        let mut changes = harness.write();
        changes[0].row[column] = cell;
        assert_eq!(harness.deliver(&changes), [Corrupt], "{:?}", changes[0]);
    }
}

#[test]
fn a_value_too_many_is_corrupt() {
    let mut harness = Harness::new(THREE_INSERTS);
    let mut changes = harness.write();
    changes[1].row.push(TestCell::Null);
    assert_eq!(harness.deliver(&changes), [Corrupt]);
}

#[test]
fn a_change_to_the_wrong_table_is_corrupt() {
    let mut harness = Harness::new("rows = 2\ntables = 2");
    let mut changes = harness.write();
    changes[0].table = LoadTable::Data(1);
    assert_eq!(harness.deliver(&changes), [Corrupt]);
}

#[test]
fn a_table_with_other_column_names_is_corrupt() {
    let mut harness = Harness::new("rows = 1");
    let change = harness.write().remove(0);
    let table = harness.find_table(change.table, &["id", "stamp", "other"].map(String::from));
    let mut digest = Digest::default();
    harness
        .verifier
        .add_change(&mut digest, &table, change.received());
    assert_eq!(kinds(&harness.commit(&digest)), [Corrupt]);
}

#[test]
fn only_an_update_may_leave_a_toasted_value_out() {
    let mut harness = Harness::new("rows = 20\ntoast_bytes = '4kB'\nmix = { update = 1 }");
    let with_updates = harness.write();
    assert!(with_updates.iter().any(|change| change.op == Op::Update));
    assert_eq!(harness.deliver(&with_updates), []);

    let mut harness = Harness::new("toast_bytes = '4kB'");
    let mut insert = harness.write();
    *insert[0].row.last_mut().unwrap() = TestCell::Unchanged;
    assert_eq!(harness.deliver(&insert), [Corrupt]);
}

#[test]
fn a_full_old_row_must_be_intact_and_have_the_id_of_the_new_one() {
    let mut harness = Harness::new("mix = { update = 1 }\nhot_keys = 1");
    let updates: Vec<TestChange> = harness.write_many(4).concat();
    let initial = vec![TestCell::text(0), TestCell::Null, TestCell::Null];
    let intact = updates[0].row.clone();
    let mut damaged = updates[1].row.clone();
    damaged[FIRST_PAYLOAD] = TestCell::text("x");
    let other_id = vec![TestCell::text(1), TestCell::Null, TestCell::Null];

    let cases = [
        (initial, vec![]),
        (intact, vec![]),
        (damaged, vec![Corrupt]),
        (other_id, vec![Corrupt]),
    ];
    for (update, (old_row, expected)) in updates.iter().zip(cases) {
        let old = TestChange {
            row: old_row,
            ..update.clone()
        };
        let mut received = update.received();
        received.old = old.received().new.map(BeforeImage::Full);
        let table = harness.known_table(LoadTable::Hot);
        let mut digest = Digest::default();
        harness.verifier.add_change(&mut digest, &table, received);
        assert_eq!(kinds(&harness.commit(&digest)), expected, "{old:?}");
    }
}

#[test]
fn a_corrupt_transaction_is_not_missing_as_well_and_its_due_time_is_not_believed() {
    let mut harness = Harness::new("rows = 1");
    let mut changes = harness.write();
    changes[0].row[FIRST_PAYLOAD] = TestCell::Null;
    let checked = harness.check(&changes);
    assert_eq!(kinds(&checked), [Corrupt]);
    assert_eq!(checked.due, None);
    assert_eq!(harness.finish(), 0);
}

#[test]
fn the_stamp_of_a_writer_that_does_not_exist_is_corrupt() {
    let mut harness = Harness::new(THREE_INSERTS);
    let larger_load = Workload::for_test(THREE_INSERTS, 2, 1);
    let stamp = Stamp {
        writer: 1,
        ..Stamp::default()
    };
    assert_eq!(harness.deliver(&changes_of(&larger_load, stamp)), [Corrupt]);
}

#[test]
fn a_rolled_back_savepoint_that_arrives_is_a_phantom_with_a_likely_cause_if_streamed() {
    let mut harness = Harness::new("rows = 4\nsavepoint_rows = 2\nsavepoint_rollback = 1");
    let faultless = without_rolled_back(harness.write());
    assert_eq!(harness.deliver(&faultless), []);

    for streamed in [false, true] {
        harness.streamed = streamed;
        let changes = harness.write();
        let checked = harness.check(&changes);
        assert_eq!(kinds(&checked), [Phantom]);
        assert_eq!(checked.findings[0].text.contains("Likely cause"), streamed);
    }
}

#[test]
fn a_rolled_back_delete_that_arrives_is_a_phantom() {
    let shape = "mix = { delete = 1 }\nsavepoint_rows = 1\nsavepoint_rollback = 1";
    let mut harness = Harness::new(shape);
    harness.next.keys.next = 1;
    let changes = harness.write();
    assert_eq!(changes[0].op, Op::Delete);
    assert_eq!(harness.deliver(&changes), [Phantom]);
}

#[test]
fn an_aborted_transaction_that_arrives_is_a_phantom_and_takes_no_number() {
    let mut harness = Harness::new("aborted = 1");
    for changes in harness.write_many(2) {
        assert_eq!(harness.deliver(&changes), [Phantom]);
    }
}

#[test]
fn a_transaction_that_no_writer_sent_is_a_phantom() {
    let mut harness = Harness::new(THREE_INSERTS);
    let changes = changes_of(&harness.workload, harness.next);
    assert_eq!(harness.deliver(&changes), [Phantom]);
}

#[test]
fn skipped_transactions_are_reported_once_when_the_grace_period_ends() {
    let mut harness = Harness::new(THREE_INSERTS);
    let written = harness.write_many(4);
    assert_eq!(harness.deliver(&written[0]), []);
    assert_eq!(harness.deliver(&written[3]), []);

    let deadline = harness.now + GRACE;
    let just_before = deadline - Duration::from_millis(1);
    assert_eq!(harness.verifier.overdue(just_before), []);
    let expected = Finding {
        kind: Missing,
        load: Some(0),
        transactions: 2,
        text: "2 committed transactions of writer 0 never arrived, after its first 1".into(),
    };
    assert_eq!(harness.verifier.overdue(deadline), [expected]);
    assert_eq!(harness.verifier.overdue(deadline), []);
    assert_eq!(harness.finish(), 0);
}

#[test]
fn a_skipped_transaction_that_turns_up_is_reordered_and_its_neighbours_stay_missing() {
    let mut harness = Harness::new(THREE_INSERTS);
    let written = harness.write_many(4);
    assert_eq!(harness.deliver(&written[3]), []);
    assert_eq!(harness.deliver(&written[1]), [Reordered]);
    assert_eq!(harness.deliver(&written[1]), [Duplicate]);
    assert_eq!(harness.finish(), 2);
}

#[test]
fn the_last_transactions_are_missing_only_once_all_are_expected() {
    let mut harness = Harness::new(THREE_INSERTS);
    let written = harness.write_many(3);
    harness.deliver(&written[0]);
    assert_eq!(harness.verifier.all_missing(), []);
    assert_eq!(harness.finish(), 2);
}

#[test]
fn with_too_many_holes_the_oldest_gets_no_grace() {
    let mut harness = Harness::new("rows = 1");
    for _ in 0..=MAX_HOLES {
        let written = harness.write_many(2);
        harness.deliver(&written[1]);
    }
    assert_eq!(harness.verifier.overdue(harness.now).len(), 1);
    assert_eq!(harness.finish(), MAX_HOLES as u64);
}

#[test]
fn a_gap_excuses_only_what_was_sent_before_it_ended() {
    let mut harness = Harness::new(THREE_INSERTS);
    harness.write_many(3);
    harness.verifier.excuse_gap();
    let after_gap = harness.write_many(2);
    assert_eq!(harness.deliver(&after_gap[1]), []);
    assert_eq!(harness.finish(), 1);
}

#[test]
fn a_transaction_in_doubt_may_arrive_or_not() {
    let mut harness = Harness::new(THREE_INSERTS);
    let written = harness.write_many(5);
    harness.workload.ledger.of_writer(0).doubt(1..5);
    for index in [0, 2] {
        assert_eq!(harness.deliver(&written[index]), []);
    }
    assert_eq!(harness.finish(), 0);
}
