//! A watch that is left running: it outlasts its servers, and shows what endangers a slot.

use serde_json::Value;

use crate::dashboard::list;
use crate::pair::{Pair, SALE, conninfo};
use crate::server::{Server, rows};
use crate::subject_views::{assert_in_order, page};
use crate::walsoak::{Walsoak, assert_nothing_left, run, start};
use crate::watch::with_table;

const PUBLISHER_UP: &str = "walsoak_publisher_up";
const RETAINED: &str = "walsoak_slot_retained_bytes";
const SAFE_WAL: &str = "walsoak_slot_safe_wal_bytes";
const HELD: &str = "walsoak_slot_held_by_transaction";
const CDC: [&str; 1] = [r#"slot="cdc""#];
const STANDBY: [&str; 1] = [r#"slot="standby""#];

fn named<'a>(slots: &'a Value, name: &str) -> &'a Value {
    let found = list(slots).iter().find(|slot| slot["name"] == name);
    found.unwrap_or_else(|| panic!("no slot {name} in {slots}"))
}

#[test]
fn it_starts_while_the_publisher_is_down_and_ends_when_told_to() {
    let server = with_table("18", &[]);
    let refused = run("watch", &server, "--max-outage off -- true");
    refused.exits(2).says("--max-outage off is for watch");
    let mistyped = format!("watch '{} dbname=nope' --max-outage off", server.conninfo());
    Walsoak::start(&mistyped).finish().exits(2).says("nope");

    server.stop().unwrap();
    let flags = "--publication p --max-outage off --html page.html";
    let timed = start("watch", &server, &format!("{flags} --duration 1s"));
    let mut walsoak = start("watch", &server, flags);
    walsoak.wait_for_metric(PUBLISHER_UP, &[], |up| up == 0.0);
    assert_eq!(walsoak.metric("walsoak_stream_up", &[]), Some(0.0));
    let never_up = timed.finish().exits(3).says("without a server");
    assert!(page(&never_up).contains("still trying: cannot connect"));

    server.resume().unwrap();
    walsoak.wait_for_metric("walsoak_stream_up", &[], |up| up == 1.0);
    server.sql("INSERT INTO t VALUES (1)");
    walsoak.wait_for_metric("walsoak_lag_seconds_count", &[], |count| count == 1.0);
    server.stop().unwrap();
    walsoak.wait_for_metric(PUBLISHER_UP, &[], |up| up == 0.0);
    let ended = walsoak
        .stop()
        .exits(3)
        .says("the publisher is out of reach");
    assert_eq!(ended.count("stream.committed"), 1);
    assert_eq!(ended.report["config"]["limits"]["max_outage"], "off");
    assert_eq!(
        ended
            .stderr
            .matches("walsoak keeps trying: cannot connect")
            .count(),
        1,
        "{}",
        ended.stderr
    );
}

#[test]
fn it_watches_the_slots_while_a_subscription_is_gone_and_follows_the_next() {
    let pair = Pair::shop();
    pair.publisher
        .sql("SELECT pg_create_physical_replication_slot('standby', true)");
    let mut walsoak = pair.watch("--max-outage off");
    walsoak.wait_for_metric("walsoak_consumer_enabled", &[], |enabled| enabled == 1.0);

    pair.subscriber.sql("DROP SUBSCRIPTION copy");
    walsoak.wait_until_said("only the slots are watched");
    // A series lingers for a moment, so only a new slot shows that the slots are still polled.
    pair.publisher
        .sql("SELECT pg_create_logical_replication_slot('cdc', 'pgoutput')");
    walsoak.wait_for_metric(RETAINED, &CDC, |_| true);
    assert_eq!(walsoak.metric(PUBLISHER_UP, &[]), Some(1.0));
    assert_eq!(walsoak.metric("walsoak_subscriber_up", &[]), Some(0.0));

    pair.publisher.sql("DROP PUBLICATION shop");
    pair.subscribe("WITH (copy_data = false)");
    walsoak.wait_for_metric("walsoak_subscriber_up", &[], |up| up == 1.0);
    let conflicts = "walsoak_consumer_conflicts_on_server";
    walsoak.wait_for_metric(conflicts, &[], |count| count == 0.0);
    pair.publisher.sql(SALE);
    pair.subscriber
        .wait_for_row("DELETE FROM orders RETURNING 1");
    pair.publisher.sql("UPDATE orders SET status = 'paid'");
    walsoak.wait_for_metric(conflicts, &[], |count| count == 1.0);

    let ended = walsoak.stop().says("the watch began again");
    assert_ne!(ended.status, Some(0));
    assert!(ended.report["reasons"].to_string().contains("dropped"));
    assert_nothing_left(&pair.publisher);
}

#[test]
fn a_plain_login_sees_physical_slots_their_reserve_and_the_transaction_that_holds_one_back() {
    let server = Server::start(
        "14",
        &[("max_slot_wal_keep_size", "1GB"), ("autovacuum", "off")],
    );
    server.sql("CREATE ROLE plain LOGIN PASSWORD 'secret-of-plain'; CREATE TABLE t (id int)");
    server.sql("SELECT pg_create_physical_replication_slot('standby', true)");
    server.sql("SELECT pg_create_physical_replication_slot('unused')");
    server.sql("SELECT pg_create_logical_replication_slot('cdc', 'pgoutput')");
    let mut holder = server.session();
    let pid = &rows(
        &mut holder,
        "BEGIN; INSERT INTO t VALUES (1) RETURNING pg_backend_pid()",
    )[0][0];
    let watch = format!("watch '{}' --html page.html", conninfo(&server, "plain"));
    let mut walsoak = Walsoak::start(&watch);
    walsoak.wait_for_metric(SAFE_WAL, &STANDBY, |bytes| bytes > 1e9);

    // The slot's restart_lsn and catalog_xmin move up to the transaction, and no further.
    let lasts = "walsoak_slot_invalidation_seconds";
    server.sql("INSERT INTO t SELECT generate_series(1, 1000); SELECT pg_switch_wal()");
    walsoak.wait_for("the holder", |walsoak| {
        server.sql("CHECKPOINT");
        server.sql("SELECT pg_replication_slot_advance('cdc', pg_current_wal_flush_lsn())");
        walsoak.metric(HELD, &CDC).filter(|held| *held == 1.0)
    });
    walsoak.wait_for("an estimate", |walsoak| {
        server.sql("INSERT INTO t VALUES (1)");
        walsoak
            .metric(lasts, &STANDBY)
            .filter(|seconds| *seconds > 0.0)
    });
    let physical = [STANDBY[0], r#"type="physical""#];
    walsoak.wait_for_metric(RETAINED, &physical, |bytes| bytes > 1e6);
    assert_eq!(walsoak.metric("walsoak_slot_state", &STANDBY), None);
    assert_eq!(walsoak.metric(SAFE_WAL, &[r#"slot="unused""#]), None);
    let age = server.value("SELECT max(age(catalog_xmin)) FROM pg_replication_slots");
    let age: f64 = age.parse().unwrap();
    walsoak.wait_for_metric("walsoak_slot_catalog_xmin_age", &CDC, |shown| shown == age);

    let ended = walsoak.stop().exits(0);
    let held_by = format!("process {pid} (user postgres");
    assert_eq!(list(&ended.report["slots"]).len(), 1);
    let cdc = named(&ended.report["slots"], "cdc");
    assert!(cdc["held_by"].as_str().unwrap().starts_with(&held_by));
    assert_eq!(cdc["catalog_xmin_age"].as_f64(), Some(age));
    let standby = named(&ended.report["physical_slots"], "standby");
    assert!(standby["safe_wal_bytes"].as_f64().unwrap() > 1e9);
    let parts = ["safe WAL", "standby", "physical", "held back by", &held_by];
    assert_in_order(&ended.stdout, &parts);
    assert_in_order(&page(&ended), &parts);
}
