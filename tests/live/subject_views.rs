//! The consumer that the user named leads every view, and has diagnoses of its own.

use std::fs;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::lag::load_table;
use crate::server::{Server, rows};
use crate::walsoak::{Ended, Walsoak, start};

const CONFIRM: &str = "SELECT pg_replication_slot_advance('cdc', pg_current_wal_flush_lsn())";

#[track_caller]
pub fn assert_in_order(text: &str, parts: &[&str]) {
    let places: Vec<_> = parts.iter().map(|part| text.find(part)).collect();
    let is_in_order = places[0].is_some() && places.is_sorted();
    assert!(is_in_order, "{parts:?} are at {places:?} in\n{text}");
}

pub fn page(ended: &Ended) -> String {
    fs::read_to_string(ended.dir.path().join("page.html")).unwrap()
}

/// Returns the first diagnosis in the run file, which must be of `consumer` and have `cause`.
#[track_caller]
fn first_diagnosis(ended: &Ended, consumer: &str, cause: &str) -> Value {
    let diagnosis = ended.report["diagnoses"][0].clone();
    assert!(
        diagnosis["consumer"] == consumer && diagnosis["cause"] == cause,
        "{diagnosis}\n{}",
        ended.stdout
    );
    diagnosis
}

/// Starts a run that judges the slot `cdc`, for which the test itself confirms.
fn start_judged_run(server: &Server, flags: &str) -> Walsoak {
    server.sql("SELECT pg_create_logical_replication_slot('cdc', 'pgoutput')");
    let mut walsoak = start("run", server, &format!("--judge-slot cdc {flags}"));
    let mut session = server.session();
    walsoak.wait_for("the load to start", |walsoak| {
        let has_started = walsoak.metric("walsoak_publisher_up", &[]);
        if has_started.is_none() {
            rows(&mut session, CONFIRM);
        }
        has_started
    });
    walsoak
}

#[test]
fn a_subscriber_that_is_behind_leads_every_view() {
    let publisher = Server::start("18", &[]);
    let subscriber = Server::start("18", &[]);
    let flags = format!("--subscriber '{}' --html page.html", subscriber.conninfo());
    let mut walsoak = start("run", &publisher, &flags);
    walsoak.wait_for_metric("walsoak_subscriber_seconds_count", &[], |count| count > 0.0);
    let mut locker = subscriber.session();
    rows(
        &mut locker,
        &format!("BEGIN; LOCK {}", load_table(&publisher)),
    );
    walsoak.wait_for_metric("walsoak_subscriber_behind_seconds", &[], |behind| {
        behind > 3.0
    });
    walsoak.wait_until_said("written ");
    let is_subject = |kind| walsoak.metric("walsoak_consumer_subject", &[kind]);
    assert_eq!(is_subject(r#"kind="subscription""#), Some(1.0));
    assert_eq!(is_subject(r#"kind="reader""#), Some(0.0));
    rows(&mut locker, "COMMIT");
    let ended = walsoak.stop();

    assert_in_order(&ended.stderr, &["subscriber behind", "reader behind"]);
    let summary = [
        "visible after",
        "\napplied",
        "reader peak behind",
        "reader lag",
    ];
    assert_in_order(&ended.stdout, &summary);
    let first_chart = "<figure><figcaption><h2>Lag of the subscriber";
    let tile = "subscriber: peak behind";
    assert_in_order(&page(&ended), &[tile, first_chart, "reader worst lag"]);

    first_diagnosis(&ended, "subscription", "lock");
    let seconds = ended.number("diagnoses.0.to_seconds") - ended.number("diagnoses.0.from_seconds");
    assert!(seconds >= 2.5, "{seconds}");
}

#[test]
fn a_run_says_that_it_drains_a_judged_slot_and_what_it_did_not_check() {
    let server = Server::start("18", &[]);
    let flags = "--rate 50 --duration 3s --max-behind 1m --html page.html";
    let mut walsoak = start_judged_run(&server, flags);
    walsoak.wait_until_said("draining slot cdc, slot cdc behind");
    // The summary mentions only a wait of a second or more.
    server.sql("SELECT pg_sleep(1)");
    server.sql(CONFIRM);
    let ended = walsoak.finish();

    let parts = [
        "\nslot cdc",
        "\nconfirmed after",
        "for it after the load",
        "\nreader verified",
        "\nverdict: ",
        "\n  not checked: ",
    ];
    assert_in_order(&ended.stdout, &parts);
    assert_in_order(&page(&ended), &["not checked: ", "slot cdc: p99 lag"]);
    let (_, throughput) = ended.stdout.split_once("reader throughput").unwrap();
    let rate: f64 = throughput
        .split_whitespace()
        .next()
        .unwrap()
        .parse()
        .unwrap();
    let until_drained = ended.number("phases.2.at_seconds");
    let expected = ended.number("stream.committed") / until_drained;
    assert!((rate / expected - 1.0).abs() < 0.05, "{}", ended.stdout);
}

#[test]
fn a_slot_that_confirms_seldom_is_diagnosed_by_its_feedback_interval() {
    let server = Server::start("18", &[]);
    let mut walsoak = start_judged_run(&server, "--rate 50 --max-behind 2s");
    for _ in 0..3 {
        // This pause is the consumer's feedback interval.
        server.sql("SELECT pg_sleep(2.5)");
        server.sql(CONFIRM);
    }
    walsoak.signal(Signal::SIGINT);
    walsoak.wait_until_said("Ctrl-C again");
    server.sql("SELECT pg_sleep(1)");
    server.sql(CONFIRM);
    let ended = walsoak.finish();
    let diagnosis = first_diagnosis(&ended, "cdc", "feedback_interval");
    let remedy = diagnosis["remedy"].as_str().unwrap();
    assert!(remedy.contains("raise --max-behind"), "{remedy}");
    ended.says("diagnosis of slot cdc: its feedback interval");
}

#[test]
fn a_slot_that_waits_for_an_absent_standby_is_not_blamed() {
    let server = Server::start("18", &[]);
    server.sql("SELECT pg_create_physical_replication_slot('east', true)");
    server.sql("CREATE TABLE t (v int); CREATE PUBLICATION p FOR TABLE t");
    server.sql("SELECT pg_create_logical_replication_slot('cdc', 'pgoutput', failover => true)");
    let arguments = "--start -S cdc -s 1 -F 1 -f /dev/null --no-loop -o proto_version=1 \
                     -o publication_names=p -d";
    let mut consumer = Command::new(server.installation().program("pg_recvlogical"))
        .args(arguments.split(' '))
        .arg(server.conninfo())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let flags = "--publication p --judge-slot cdc --max-behind 1s";
    let mut walsoak = start("watch", &server, flags).measuring();
    server.sql("ALTER SYSTEM SET synchronized_standby_slots = 'east'");
    server.sql("SELECT pg_reload_conf()");
    server.wait_for_row(
        "WITH written AS (INSERT INTO t VALUES (1))
         SELECT 1 FROM pg_stat_activity WHERE wait_event = 'WaitForStandbyConfirmation'",
    );
    walsoak.wait_for_metric("walsoak_slot_behind_seconds", &[], |behind| behind > 3.0);
    let ended = walsoak.stop();
    consumer.kill().unwrap();
    consumer.wait().unwrap();
    let diagnosis = first_diagnosis(&ended, "cdc", "standby_wait");
    assert!(diagnosis["evidence"].as_str().unwrap().contains("east"));
}
