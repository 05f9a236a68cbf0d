//! Runs that must not pass, because the judged consumer was not seen to be well.

use crate::neighbours::{Recvlogical, Repeating, create_slot};
use crate::proxy::{Proxy, Which};
use crate::server::{Server, rows, versions};
use crate::subscriber::slow_down;
use crate::walsoak::{Ended, Walsoak, run, scenario, start};
use crate::watch::with_table;

fn event_kinds(ended: &Ended) -> Vec<&str> {
    let events = ended.report["events"].as_array().unwrap();
    events
        .iter()
        .map(|event| event["kind"].as_str().unwrap())
        .collect()
}

/// Gives `publisher` a subscription `up` to its table `t`, on a new server that `prepare` sees first.
fn subscribe(publisher: &Server, prepare: impl FnOnce(&Server)) -> Server {
    let settings = [
        ("wal_retrieve_retry_interval", "200ms"),
        ("wal_receiver_status_interval", "1s"),
    ];
    let subscriber = Server::start("18", &settings);
    prepare(&subscriber);
    subscriber.sql("CREATE TABLE IF NOT EXISTS t (id bigint PRIMARY KEY, n int, v text)");
    subscriber.sql(&format!(
        "CREATE SUBSCRIPTION up CONNECTION '{}' PUBLICATION p",
        publisher.conninfo()
    ));
    subscriber
}

fn wait_for_copy(subscriber: &Server) {
    subscriber.wait_for_row("SELECT 1 FROM pg_subscription_rel WHERE srsubstate = 'r'");
}

#[test]
fn a_judged_slot_that_is_dropped_and_made_again_fails() {
    let server = with_table("18", &[]);
    create_slot(&server, "theirs", "test_decoding");
    let consumer = Recvlogical::start(&server, "theirs", 1, None);
    let mut walsoak = start("watch", &server, "--judge-slot theirs --max-behind 1m").measuring();
    drop(consumer);
    server.wait_for_row(
        "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE NOT active",
    );
    walsoak.wait_for("the slot to go", |walsoak| {
        walsoak
            .metric("walsoak_slot_retained_bytes", &[])
            .is_none()
            .then_some(())
    });
    server.sql("INSERT INTO t VALUES (1)");
    create_slot(&server, "theirs", "test_decoding");
    let _consumer = Recvlogical::start(&server, "theirs", 1, None);
    walsoak.wait_for_metric("walsoak_slot_retained_bytes", &[], |_| true);
    let ended = walsoak
        .stop()
        .exits(1)
        .says("slot theirs was dropped and made again");
    assert_eq!(event_kinds(&ended), ["slot_dropped", "slot_returned"]);
}

#[test]
fn a_slow_subscription_fails_a_lag_limit_and_a_growing_backlog_passes_none() {
    let server = with_table("18", &[]);
    let subscriber = subscribe(&server, |subscriber| slow_down(subscriber, 0.2));
    wait_for_copy(&subscriber);
    let judged = |limit: &str| {
        start(
            "watch",
            &server,
            &format!("--publication p --judge-slot up --duration 6s {limit}"),
        )
    };
    let (strict, lenient) = (
        judged("--max-behind 10m --max-p99-lag 1s"),
        judged("--max-behind 10m"),
    );
    let (strict, mut lenient) = (strict.measuring(), lenient.measuring());
    let traffic = Repeating::inserts(&server);
    let ended = strict
        .finish()
        .exits(1)
        .says("p99 lag of the stream at slot up is");
    assert!(ended.number("consumers.1.lag.p99") > 2.0);
    drop(traffic);
    // The subscriber catches up once the load's phase is over.
    lenient.wait_for_metric("walsoak_publisher_up", &[], |_| true);
    subscriber.sql("CREATE OR REPLACE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END'");
    lenient
        .finish()
        .exits(3)
        .says("the backlog of slot up only grew");
}

#[test]
fn a_consumer_that_dies_on_a_quiet_server_does_not_pass() {
    let server = with_table("18", &[]);
    create_slot(&server, "theirs", "test_decoding");
    let consumer = Recvlogical::start(&server, "theirs", 1, None);
    let flags = "--publication p --judge-slot theirs --max-behind 1m";
    let mut walsoak = start("watch", &server, flags).measuring();
    for commits in [1.0, 2.0, 3.0] {
        server.sql(&format!("INSERT INTO t VALUES ({commits})"));
        let end = server.value("SELECT pg_current_wal_flush_lsn()");
        server.wait_for_row(&format!("SELECT 1 FROM pg_replication_slots WHERE slot_name = 'theirs' AND confirmed_flush_lsn >= '{end}'"));
        walsoak.wait_for_metric("walsoak_stream_rows_total", &[], |rows| rows == commits);
    }
    drop(consumer);
    // Whatever WAL the server still writes is confirmed for it.
    let advance = "SELECT pg_replication_slot_advance(slot_name, pg_current_wal_flush_lsn()) \
                   FROM pg_replication_slots WHERE slot_name = 'theirs' AND NOT active";
    server.wait_for_row(advance);
    let _advancing = Repeating::start(&server, 2000, advance);
    walsoak
        .stop()
        .exits(3)
        .says("slot theirs lost its consumer");
}

#[test]
fn a_slot_does_not_pass_a_lag_limit_on_commits_that_it_never_gets() {
    for version in versions() {
        let server = with_table(&version, &[]);
        server.sql("CREATE TABLE u (id int); CREATE PUBLICATION other FOR TABLE u; CREATE PUBLICATION same FOR TABLE u");
        create_slot(&server, "theirs", "pgoutput");
        let _consumer = Recvlogical::start(&server, "theirs", 1, Some("other"));
        let _traffic = [
            Repeating::inserts(&server),
            Repeating::start(&server, 20, "INSERT INTO u VALUES (1)"),
        ];
        let judged = |publication: &str| {
            let flags = format!(
                "--publication {publication} --judge-slot theirs --max-p99-lag 1m --transactions 5"
            );
            run("watch", &server, &flags)
        };
        judged("p")
            .exits(3)
            .says("was not seen to read publication p");
        judged("same").exits(0);
    }
}

#[test]
fn a_limit_that_only_slow_feedback_exceeds_is_inconclusive() {
    let server = with_table("18", &[]);
    create_slot(&server, "theirs", "test_decoding");
    let _traffic = Repeating::inserts(&server);
    let _consumer = Recvlogical::start(&server, "theirs", 3, None);
    let ended = run(
        "watch",
        &server,
        "--publication p --judge-slot theirs --max-behind 2s --duration 8s",
    )
    .exits(3)
    .says("Make it confirm more often");
    let interval = ended.number("consumers.1.feedback.interval_seconds");
    assert!((2.5..4.0).contains(&interval), "{interval}");
}

#[test]
fn a_slot_that_cannot_get_the_load_is_refused_or_inconclusive() {
    let server = with_table("18", &[]);
    server.sql("CREATE DATABASE shop");
    rows(
        &mut server.session_in("shop"),
        "SELECT pg_create_logical_replication_slot('elsewhere', 'test_decoding')",
    );
    let judged =
        |slot: &str| format!("--rate max --transactions 20 --judge-slot {slot} --max-behind 1m");
    create_slot(&server, "theirs", "pgoutput");
    let consumer = Recvlogical::start(&server, "theirs", 1, Some("p"));
    run("run", &server, &judged("theirs"))
        .exits(2)
        .says("reads publications that lack walsoak's tables");
    run("run", &server, &judged("elsewhere"))
        .exits(2)
        .says("belongs to database shop");
    run("load", &server, &judged("theirs"))
        .exits(3)
        .says("was not seen to read publication walsoak_");

    drop(consumer);
    let advance = "SELECT pg_replication_slot_advance(slot_name, pg_current_wal_flush_lsn()) \
                   FROM pg_replication_slots WHERE slot_name = 'theirs' AND NOT active";
    let advancing = Repeating::start(&server, 20, advance);
    server.sql("DROP PUBLICATION p");
    let before = server.value("SELECT pubname FROM pg_publication");
    let walsoak = start(
        "load",
        &server,
        "--rate 20 --judge-slot theirs --max-behind 1m",
    )
    .measuring();
    let publication = server.value(&format!(
        "SELECT pubname FROM pg_publication WHERE pubname <> '{before}'"
    ));
    drop(advancing);
    server.wait_for_row(advance);
    let _consumer = Recvlogical::start(&server, "theirs", 1, Some(&publication));
    let ended = walsoak.stop();
    assert!(
        !ended.report["reasons"].to_string().contains("slot theirs"),
        "{}",
        ended.stdout
    );
}

#[test]
fn a_pass_says_what_it_did_not_check() {
    let server = with_table("18", &[]);
    let not_checked = |ended: Ended| ended.exits(0).report["not_checked"].to_string();
    assert!(not_checked(run("watch", &server, "--duration 200ms")).contains("nothing was judged"));
    create_slot(&server, "theirs", "test_decoding");
    let _consumer = Recvlogical::start(&server, "theirs", 1, None);
    let flags = "--rate max --transactions 20 --judge-slot theirs --max-behind 1m";
    assert!(not_checked(run("run", &server, flags)).contains("delivery at slot theirs"));
}

#[test]
fn a_subscription_whose_initial_copy_keeps_failing_does_not_pass() {
    let server = with_table("18", &[]);
    server.sql("INSERT INTO t VALUES (1), (2)");
    let _subscriber = subscribe(&server, |subscriber| {
        subscriber
            .sql("CREATE TABLE t (id bigint PRIMARY KEY, n int, v text); INSERT INTO t VALUES (2)");
    });
    server.wait_for_row("SELECT 1 FROM pg_replication_slots WHERE slot_name LIKE 'pg%sync%'");
    run(
        "watch",
        &server,
        "--judge-slot up --max-behind 1m --duration 2s",
    )
    .exits(3)
    .says("slot up may lack a table");
}

#[test]
fn a_judged_slot_does_not_pass_across_a_new_timeline() {
    let primary = with_table("18", &[]);
    let standby = primary.standby(&[]);
    // The new primary has a slot of the same name, as it would of a failover slot.
    standby.sql("SELECT pg_promote()");
    let mut consumers = Vec::new();
    for server in [&primary, &standby] {
        create_slot(server, "theirs", "test_decoding");
        consumers.push(Recvlogical::start(server, "theirs", 1, None));
    }
    let proxy = Proxy::to(&primary);
    let arguments = format!(
        "watch {} --judge-slot theirs --max-behind 1m",
        proxy.conninfo()
    );
    let mut walsoak = Walsoak::start(&arguments).measuring();
    proxy.point_at(&standby);
    proxy.cut(Which::All);
    walsoak.wait_for_metric(
        "walsoak_events_total",
        &["kind=\"monitor_reconnect\""],
        |count| count > 0.0,
    );
    let ended = walsoak
        .stop()
        .exits(3)
        .says("slot theirs is now on a new timeline");
    assert!(event_kinds(&ended).contains(&"new_timeline"));
}

#[test]
fn a_run_says_which_part_of_its_plan_did_not_happen() {
    let server = Server::start("18", &[]);
    run("run", &server, "--rate max --stall 10s --transactions 50")
        .says("the run ends before the stall begins");
    let ramp = scenario(
        &server,
        "[[load]]\nname = 'a'\nrate = { from = 50, to = 0, over = '1s' }",
    );
    run("run", &server, &format!("{ramp} --transactions 1000"))
        .exits(3)
        .says("of --transactions 1,000 were sent");
    let unpublished = scenario(
        &server,
        "[[load]]\nname = 'a'\nrate = 'max'\n[load.transaction]\nunpublished = 1",
    );
    run("run", &server, &format!("{unpublished} --transactions 20"))
        .says("no committed transaction arrived");
}

#[test]
fn a_dead_consumer_gets_advice_that_fits_and_the_run_says_what_it_waits_for() {
    let server = with_table("18", &[]);
    create_slot(&server, "theirs", "test_decoding");
    let consumer = Recvlogical::start(&server, "theirs", 1, None);
    let mut walsoak = start("watch", &server, "--judge-slot theirs --max-behind 5m").measuring();
    drop(consumer);
    server.sql("INSERT INTO t VALUES (1)");
    walsoak.signal(nix::sys::signal::Signal::SIGINT);
    walsoak.wait_until_said("the load has ended; still waiting for slot theirs");
    walsoak.finish().exits(3);
    let ended = run(
        "watch",
        &server,
        "--judge-slot theirs --max-behind 5m --duration 200ms",
    );
    assert!(!ended.stdout.contains("--warmup"), "{}", ended.stdout);
    ended.exits(3).says("start or enable");
}

#[test]
fn an_outage_is_not_answered_with_a_lower_rate() {
    let server = Server::start("18", &[]);
    let mut walsoak = start("load", &server, "--rate 100").measuring();
    walsoak.wait_for_metric("walsoak_load_transactions_total", &[], |count| count > 0.0);
    server.stop().unwrap();
    walsoak.wait_for_metric("walsoak_publisher_up", &[], |up| up == 0.0);
    let ended = walsoak.stop().exits(3).says("missed its target rate");
    assert!(!ended.stdout.contains("Lower --rate"), "{}", ended.stdout);
}

#[test]
fn capacity_does_not_take_a_slots_feedback_for_growth() {
    let server = Server::start("18", &[]);
    create_slot(&server, "theirs", "test_decoding");
    let _consumer = Recvlogical::start(&server, "theirs", 1, None);
    let flags = "--rate 20 --max-rate 20 --duration 3500ms --judge-slot theirs --max-behind 1m";
    let ended = run("capacity", &server, flags);
    assert!(
        !ended.stderr.contains("the backlog grows"),
        "{}",
        ended.stderr
    );
    assert!(ended.count("consumers.1.feedback.confirmations") >= 3);
}
