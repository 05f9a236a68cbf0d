//! `watch --subscription`: the lag of the user's subscription, and how it is judged at the end.

#[path = "subscription_watch/refusals.rs"]
mod refusals;
#[path = "subscription_watch/tables.rs"]
mod tables;

use postgres::Client;
use serde_json::Value;

use crate::pair::{Pair, SALE, SHOP};
use crate::server::{rows, versions, wait_until};
use crate::walsoak::{Ended, Walsoak, assert_nothing_left};

/// Returns a publisher's and a subscriber's version, so that each version has each part once.
fn version_pairs() -> Vec<(String, String)> {
    let mut subscribers = versions();
    subscribers.rotate_left(1);
    versions().into_iter().zip(subscribers).collect()
}

fn shop(publisher: &str, subscriber: &str, with: &str) -> Pair {
    let pair = Pair::start(publisher, subscriber, SHOP);
    pair.subscribe(with);
    pair.wait_until_ready();
    pair
}

fn watch_as(pair: &Pair, role: &str, flags: &str) -> Walsoak {
    let servers = pair.servers(role);
    Walsoak::start(&format!("watch {servers} --subscription copy {flags}"))
}

fn subscription(ended: &Ended) -> &Value {
    &ended.report["subscriber"]["subscription"]
}

fn sell(pair: &Pair, count: u32) {
    let mut session = pair.publisher.session();
    for _ in 0..count {
        rows(&mut session, SALE);
    }
}

fn wait_until_applied(pair: &Pair) {
    let end = pair.publisher.value("SELECT pg_current_wal_flush_lsn()");
    pair.publisher.wait_for_row(&format!(
        "SELECT 1 FROM pg_replication_slots WHERE slot_name = 'copy' AND confirmed_flush_lsn >= '{end}'"
    ));
}

/// The lock goes with the session that this returns.
fn lock_on_subscriber(pair: &Pair, table: &str) -> Client {
    let mut session = pair.subscriber.session();
    rows(&mut session, &format!("BEGIN; LOCK {table}"));
    session
}

fn wait_until_behind(watch: &mut Walsoak, seconds: f64) {
    let labels = [r#"consumer="copy""#];
    watch.wait_for_metric("walsoak_consumer_behind_seconds", &labels, |behind| {
        behind >= seconds
    });
}

#[test]
fn every_commit_gets_its_lag_also_one_from_before_the_run() {
    for (publisher, subscriber) in version_pairs() {
        let pair = shop(&publisher, &subscriber, "");
        // A name is unique only within a database, and no slot of ours waits for this transaction.
        pair.subscriber.sql("CREATE DATABASE other");
        rows(
            &mut pair.subscriber.session_in("other"),
            "CREATE SUBSCRIPTION copy CONNECTION '' PUBLICATION p WITH (connect = false)",
        );
        let mut open = pair.publisher.session();
        rows(&mut open, "BEGIN; SELECT txid_current()");

        sell(&pair, 3);
        wait_until_applied(&pair);
        let watch = watch_as(&pair, "plain", "--max-p99-lag 1m --max-behind 1m");
        let watch = watch.measuring();
        sell(&pair, 20);
        let healthy = watch.stop().exits(0).says("GRANT pg_monitor TO plain");
        let healthy = healthy.says("they were not compared");
        assert_eq!(healthy.count("seconds.subscriber.count"), 20);
        assert_eq!(healthy.report["consumers"][1]["name"], "copy");
        let report = subscription(&healthy);
        assert_eq!(report["table_counts"], serde_json::json!({ "ready": 4 }));
        assert_eq!(
            (&report["slot"], &report["publications"][0]),
            (&"copy".into(), &"shop".into())
        );
        assert_nothing_left(&pair.publisher);
        assert_nothing_left(&pair.subscriber);

        wait_until_applied(&pair);
        let lock = lock_on_subscriber(&pair, "payments");
        sell(&pair, 10);
        let sold_at = pair.publisher.value("SELECT now()");
        pair.publisher
            .wait_for_row(&format!("SELECT 1 WHERE now() - '{sold_at}' > '2s'"));
        let mut watch = pair.watch("--max-p99-lag 1500ms").measuring();
        wait_until_behind(&mut watch, 2.0);
        // A lost copy of the slot is made again, and no commit is lost or counted twice.
        pair.publisher.sql(
            "SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE temporary",
        );
        watch.wait_for_metric("walsoak_events_total", &[r#""reconnect""#], |count| {
            count > 0.0
        });
        drop(lock);
        wait_until_applied(&pair);
        let behind = watch.stop().exits(1).says("above --max-p99-lag");
        assert_eq!(
            behind.report["reasons"].as_array().unwrap().len(),
            1,
            "{}",
            behind.stdout
        );
        assert_eq!(behind.count("seconds.subscriber.count"), 10);
        assert!(behind.number("seconds.subscriber.p50") > 2.0);
        assert_eq!(behind.report["seconds"]["lag"], Value::Null);
        assert_eq!(behind.count("stream.committed"), 0);
    }
}

#[test]
fn a_transaction_that_is_applied_in_parallel_is_visible_only_once_it_has_committed() {
    let pair = Pair::start("18", "18", SHOP);
    pair.publisher
        .sql("ALTER SYSTEM SET logical_decoding_work_mem = '64kB'");
    pair.publisher.sql("SELECT pg_reload_conf()");
    pair.subscribe("WITH (streaming = parallel)");
    pair.wait_until_ready();
    // The leader starts no parallel worker until a commit has shown it that all tables are ready.
    sell(&pair, 1);
    wait_until_applied(&pair);
    for role in ["dba", "plain"] {
        let mut watch = watch_as(&pair, role, "").measuring();
        let lock = lock_on_subscriber(&pair, "payments");
        pair.publisher.sql(
            "INSERT INTO orders (status) SELECT 'new' FROM generate_series(1, 3000); \
             INSERT INTO payments (amount) VALUES (1)",
        );
        pair.subscriber.wait_for_row(
            "SELECT 1 FROM pg_stat_subscription JOIN pg_locks USING (pid) \
             WHERE leader_pid IS NOT NULL AND NOT granted",
        );
        let blocked_at = pair.publisher.value("SELECT now()");
        pair.publisher
            .wait_for_row(&format!("SELECT 1 WHERE now() - '{blocked_at}' > '1s'"));
        wait_until_behind(&mut watch, 0.1);
        drop(lock);
        wait_until_applied(&pair);
        let ended = watch.stop().exits(0);
        assert_eq!(ended.count("seconds.subscriber.count"), 1);
        assert!(ended.number("seconds.subscriber.max") > 1.0);
        assert_eq!(subscription(&ended)["worker_starts"], 0);
    }
}

#[test]
fn a_subscription_that_is_stuck_disabled_or_dropped_fails() {
    for (publisher, subscriber) in version_pairs() {
        let pair = shop(&publisher, &subscriber, "");
        pair.subscriber.sql("INSERT INTO orders (id) VALUES (-1)");
        sell(&pair, 2);
        wait_until_applied(&pair);
        let xid = pair
            .publisher
            .value("INSERT INTO orders (id) VALUES (-1) RETURNING txid_current()");
        sell(&pair, 2);
        let stuck = pair.watch("--duration 2s").finish().exits(1);
        let stuck = stuck
            .says(&format!("and transaction {xid} at "))
            .says("(public.orders) is next");
        assert_eq!(subscription(&stuck)["invisible_commits"], 3);
        assert_eq!(stuck.count("seconds.subscriber.count"), 3);
        if pair.subscriber.major() >= 15 {
            assert!(stuck.count("subscriber.subscription.errors.apply") > 0);
        }
        if pair.subscriber.major() >= 18 {
            assert!(stuck.count("subscriber.subscription.errors.conflicts.insert_exists") > 0);
        }

        pair.subscriber.sql("ALTER SUBSCRIPTION copy DISABLE");
        wait_until("the slot to be free", || {
            pair.publisher
                .value("SELECT bool_or(active) FROM pg_replication_slots")
                == "f"
        });
        let disabled = pair.watch("--duration 300ms").finish().exits(1);
        let disabled = disabled.says("subscription copy is disabled: ALTER");
        disabled.says("only the name of slot copy says");

        let watch = pair.watch("--no-slot").measuring();
        pair.subscriber.sql("DROP SUBSCRIPTION copy");
        watch
            .finish()
            .exits(1)
            .says("subscription copy was dropped");
    }
}

#[test]
fn without_a_slot_it_needs_no_replication_and_still_holds_max_behind() {
    let pair = Pair::shop();
    pair.publisher.sql("ALTER ROLE dba NOREPLICATION");
    pair.watch("").finish().exits(2).says("or pass --no-slot");
    let refused = pair.watch("--no-slot --max-p99-lag 1s").finish();
    refused.exits(2).says("use --max-behind");
    let healthy = pair
        .watch("--no-slot --max-behind 1m --duration 300ms")
        .finish();
    healthy.exits(0).says("with --no-slot walsoak sees none");

    // No query of ours waits for these locks.
    let mut on_publisher = pair.publisher.session();
    let lock = lock_on_subscriber(&pair, "orders");
    let mut watch = pair.watch("--no-slot --max-behind 500ms").measuring();
    sell(&pair, 3);
    rows(&mut on_publisher, "BEGIN; LOCK orders, events");
    wait_until_behind(&mut watch, 1.0);
    assert_eq!(
        pair.publisher
            .value("SELECT count(*) FROM pg_replication_slots"),
        "1"
    );
    assert_eq!(
        pair.publisher
            .value("SELECT count(*) FROM pg_stat_replication"),
        "1"
    );
    let stuck = watch.stop().exits(1).says("more than --max-behind");
    let stuck = stuck.says("Its apply worker waits for a lock");
    assert!(stuck.number("subscriber.subscription.backlog_growth_seconds") > 0.0);
    drop(lock);
}
