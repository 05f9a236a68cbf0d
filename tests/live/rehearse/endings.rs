//! Signals, the WAL guard and `clean`, in the middle of a rehearsal.

use nix::sys::signal::Signal;

use super::{PHASE, Stage, assert_answers};
use crate::pair::conninfo;
use crate::server::wait_until;
use crate::walsoak::{Ended, Walsoak};

const NOT: &str = "not checked";

/// Makes the copy of `orders` last for longer than any test.
fn stage_with_endless_copy() -> Stage {
    let stage = Stage::start();
    stage.on_apply("INSERT", "PERFORM pg_sleep(1000)");
    stage
}

/// Returns the name of the slot of that copy, once it is sending.
fn wait_for_copy(stage: &Stage, walsoak: &mut Walsoak) -> String {
    walsoak.wait_for_metric(PHASE, &[r#"phase="copy""#], |is_present| is_present == 1.0);
    stage.publisher.wait_for_row(
        "SELECT slot_name FROM pg_replication_slots
        WHERE slot_name LIKE 'pg%' AND confirmed_flush_lsn IS NOT NULL AND NOT active",
    )
}

fn kill(stage: &Stage, walsoak: Walsoak) {
    walsoak.signal(Signal::SIGKILL);
    walsoak.finish();
    for server in [&stage.publisher, &stage.subscriber] {
        server
            .wait_for_row("SELECT 1 FROM pg_locks WHERE locktype = 'advisory' HAVING count(*) = 0");
    }
}

fn clean(arguments: &str) -> Ended {
    Walsoak::start(&format!("clean {arguments}"))
        .finish()
        .exits(0)
}

#[test]
fn a_signal_or_the_guard_ends_a_copy_and_leaves_nothing() {
    let stage = stage_with_endless_copy();
    let mut walsoak = stage.rehearse("--allow-triggers");
    wait_for_copy(&stage, &mut walsoak);
    clean(&stage.servers()).says("looks alive");
    assert_eq!(stage.slots().len(), 3);
    let ended = walsoak
        .stop()
        .exits(3)
        .says("a signal ended the rehearsal in its copy phase");
    assert_answers(&ended, ["unknown", NOT, "at least", NOT, NOT, NOT]);
    stage.assert_nothing_left();

    let mut walsoak = stage.rehearse("--allow-triggers --max-retained-wal 8MB");
    wait_for_copy(&stage, &mut walsoak);
    walsoak.wait_for_metric(
        "walsoak_consumer_tables",
        &[r#"state="copying""#],
        |count| count == 1.0,
    );
    let mut session = stage.publisher.session();
    wait_until("the guard", || {
        let sql = "SELECT pg_logical_emit_message(true, 'filler', repeat('x', 500000))";
        session.batch_execute(sql).unwrap();
        walsoak.read("stderr").contains("removing the slots")
    });
    let ended = walsoak
        .finish()
        .exits(1)
        .says("it is walsoak's, and is being dropped");
    assert!(ended.count("rehearsal.copy.peak_retained_bytes") > 4 << 20);
    stage.assert_nothing_left();
}

#[test]
fn a_signal_while_the_subscriber_waits_for_the_publisher_logs_no_password() {
    let stage = Stage::start();
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let walsoak = stage.rehearse(&format!(
        "--publisher-address {}",
        silent.local_addr().unwrap()
    ));
    stage
        .subscriber
        .wait_for_row("SELECT 1 FROM pg_stat_activity WHERE wait_event ILIKE 'libpq%connect'");
    walsoak.stop().says("removing the slots");
    stage.assert_nothing_left();
    assert!(!stage.subscriber.log().contains("secret-of"));
}

#[test]
fn clean_removes_what_a_kill_leaves_and_no_slot_of_another_subscriber() {
    let stage = stage_with_endless_copy();
    let (publisher, subscriber) = (
        conninfo(&stage.publisher, "dba"),
        conninfo(&stage.subscriber, "dba"),
    );

    // A local subscriber takes its catalog with it.
    let mut walsoak = Walsoak::start(&format!(
        "rehearse '{publisher}' --publication shop --subscriber local --allow-triggers"
    ));
    let ours = wait_for_copy(&stage, &mut walsoak);
    assert!(walsoak.read("stderr").contains("if walsoak is killed"));
    let mut theirs = [format!("{ours}0"), ours.replacen("pg_", "pg_1", 1)];
    theirs.sort();
    for name in &theirs {
        stage.publisher.sql(&format!(
            "SELECT pg_create_logical_replication_slot('{name}', 'pgoutput')"
        ));
    }
    kill(&stage, walsoak);
    let check = Walsoak::start(&format!("check '{publisher}' --all-tables")).finish();
    check.says(&format!("ended runs left slot {ours}, slot walsoak_"));
    clean(&format!("'{publisher}' --dry-run")).says(&format!("would remove slot {ours}\n"));
    assert_eq!(stage.slots().len(), 4);
    clean(&format!("'{publisher}'"));
    let mut left = stage.slots();
    left.sort();
    assert_eq!(left, theirs);
    stage
        .publisher
        .sql("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots");

    // Each server is cleaned by itself, and the publisher while the subscription still copies.
    let mut walsoak = stage.rehearse("--allow-triggers");
    wait_for_copy(&stage, &mut walsoak);
    kill(&stage, walsoak);
    let database = stage.on_subscriber().swap_remove(0);
    clean(&format!("'{publisher}'"));
    assert_eq!(stage.slots(), [""; 0]);
    clean(&format!("'{subscriber}' --dry-run")).says(&format!("would remove database {database}"));
    clean(&format!("'{subscriber}'")).says(&format!("removed database {database}"));
    stage.assert_nothing_left();

    // A database without the mark is ours only if nobody was ever let in.
    stage
        .subscriber
        .sql(&format!("CREATE DATABASE {database} OWNER dba"));
    clean(&format!("'{subscriber}'")).says("left alone: database");
    stage.subscriber.sql(&format!(
        "ALTER DATABASE {database} ALLOW_CONNECTIONS false"
    ));
    clean(&format!("'{subscriber}'"));
    stage.assert_nothing_left();

    stage.on_apply("INSERT", "NULL");
    let mut walsoak = stage.rehearse("--allow-triggers --duration 1h --pause 5m");
    wait_until("the pause", || {
        stage
            .publisher
            .sql("UPDATE orders SET total = 0 WHERE id = 1");
        assert!(
            walsoak.child.try_wait().unwrap().is_none(),
            "{}",
            walsoak.read("stdout")
        );
        walsoak.read("stderr").contains("pausing")
    });
    kill(&stage, walsoak);
    let subscriber_down = format!("clean '{publisher}' --subscriber '{subscriber} dbname=absent'");
    Walsoak::start(&subscriber_down)
        .finish()
        .exits(2)
        .says("removed slot");
    clean(&stage.servers()).says("removed database");
    stage.assert_nothing_left();
}
