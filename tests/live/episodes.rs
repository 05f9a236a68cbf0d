//! Each planted cause of a subject's lag is named, and no other.

use std::collections::BTreeSet;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::neighbours::{Recvlogical, Repeating, create_slot};
use crate::pair::{Pair, SALE, SHOP, conninfo};
use crate::proxy::Proxy;
use crate::server::{Server, rows};
use crate::walsoak::{Ended, Walsoak};

const BEHIND: &str = "walsoak_subscriber_behind_seconds";

/// Returns the first diagnosis of each cause, after asserting that there are no other causes.
#[track_caller]
fn causes<const N: usize>(ended: &Ended, expected: [&str; N]) -> [Value; N] {
    let all = ended.report["diagnoses"].as_array().unwrap();
    let found: BTreeSet<_> = all
        .iter()
        .map(|found| found["cause"].as_str().unwrap())
        .collect();
    let waits = ended.report["consumers"]
        .as_array()
        .unwrap()
        .last()
        .unwrap()["waits"]
        .to_string();
    assert_eq!(
        found,
        BTreeSet::from(expected),
        "{}\n{}\n{waits}",
        ended.stdout,
        ended.stderr
    );
    expected.map(|cause| {
        all.iter()
            .find(|found| found["cause"] == cause)
            .unwrap()
            .clone()
    })
}

#[track_caller]
fn assert_says(diagnosis: &Value, parts: &[&str]) {
    let text = format!("{} {}", diagnosis["evidence"], diagnosis["remedy"]);
    for part in parts {
        assert!(text.contains(part), "no {part:?} in {text}");
    }
}

fn wait_until_behind(walsoak: &mut Walsoak, seconds: f64) {
    walsoak.wait_for_metric(BEHIND, &[], |behind| behind > seconds);
}

fn wait_until_caught_up(walsoak: &mut Walsoak) {
    walsoak.wait_for_metric(BEHIND, &[], |behind| behind < 0.1);
}

/// Waits until the samples that found `wait` add up to this many seconds.
fn wait_until_sampled(walsoak: &mut Walsoak, wait: &str, seconds: f64) {
    let label = format!("wait=\"{wait}\"");
    walsoak.wait_for_metric(
        "walsoak_consumer_wait_seconds_total",
        &[&label],
        |sampled| sampled > seconds,
    );
}

fn slow_trigger(pair: &Pair, table: &str, name: &str, seconds: f64) {
    pair.subscriber.sql(&format!(
        "CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql
             AS $$ BEGIN PERFORM pg_sleep({seconds}); RETURN NEW; END $$;
         CREATE TRIGGER {name} AFTER INSERT ON {table} FOR EACH ROW EXECUTE FUNCTION {name}();
         ALTER TABLE {table} ENABLE ALWAYS TRIGGER {name}"
    ));
}

/// Gives a table on the subscriber a constraint that takes this long for each row.
fn spin_on(pair: &Pair, table: &str, interval: &str) {
    pair.subscriber.sql(&format!(
        "CREATE FUNCTION spin() RETURNS boolean LANGUAGE plpgsql AS $$
             DECLARE until timestamptz := clock_timestamp() + '{interval}';
             BEGIN WHILE clock_timestamp() < until LOOP END LOOP; RETURN true; END $$;
         ALTER TABLE {table} ADD CHECK (spin()) NOT VALID"
    ));
}

#[test]
fn a_healthy_subscription_has_no_diagnosis_and_a_lock_and_a_scan_each_have_their_time() {
    let pair = Pair::shop();
    pair.publisher
        .sql("INSERT INTO price_feed SELECT g, 1 FROM generate_series(1, 30000) g");
    pair.subscriber.wait_for_row("SELECT 1 FROM price_feed");
    let _sales = Repeating::start(&pair.publisher, 20, SALE);
    let mut walsoak = pair.watch("").measuring();
    wait_until_sampled(&mut walsoak, "idle", 2.0);
    causes(&walsoak.stop(), []);

    let mut walsoak = pair.watch("").measuring();
    let mut locker = pair.subscriber.session();
    let lock = "SET application_name = 'report'; BEGIN; LOCK payments; SELECT pg_backend_pid()";
    let pid = rows(&mut locker, lock).remove(0).remove(0);
    wait_until_behind(&mut walsoak, 2.0);
    rows(&mut locker, "COMMIT");
    wait_until_caught_up(&mut walsoak);
    // The batch is harmless, and its commit is the position at which the worker scans.
    let mut updater = pair.publisher.session();
    rows(
        &mut updater,
        "BEGIN; UPDATE price_feed SET price = 2 WHERE sku > 28000",
    );
    pair.publisher
        .sql("INSERT INTO orders SELECT FROM generate_series(1, 10000)");
    rows(&mut updater, "COMMIT");
    pair.subscriber
        .wait_for_row("SELECT 1 FROM price_feed WHERE price = 2");
    let ended = walsoak.stop();

    let [lock, scan] = causes(&ended, ["lock", "no_index"]);
    assert_says(
        &lock,
        &[&format!(
            "a lock on public.payments, held by pid {pid} (report)"
        )],
    );
    assert_says(
        &scan,
        &["2,000 updates of public.price_feed each scanned the table"],
    );
    assert!(lock["to_seconds"].as_f64() <= scan["from_seconds"].as_f64());
    let times = [
        &ended.report["started_at"],
        &lock["began_at"],
        &scan["began_at"],
    ];
    assert!(
        times.map(|time| time.as_str().unwrap()).is_sorted() && times[1] != times[2],
        "{times:?}"
    );
    let by_table = &ended.report["consumers"][1]["waits"]["by_table"];
    assert!(
        by_table["public.payments"].as_f64() > Some(1.5),
        "{by_table}"
    );
    assert!(
        by_table["public.price_feed"].as_f64() > by_table["public.orders"].as_f64(),
        "{by_table}"
    );
}

#[test]
fn a_slow_trigger_is_told_from_a_quick_one_and_from_a_slow_constraint() {
    let pair = Pair::shop();
    slow_trigger(&pair, "orders", "quick", 0.0);
    slow_trigger(&pair, "events_all", "slow", 0.05);
    let sales = Repeating::start(&pair.publisher, 10, SALE);
    let mut walsoak = pair.watch("").measuring();
    wait_until_behind(&mut walsoak, 2.0);
    drop(sales);
    pair.subscriber.sql("CREATE OR REPLACE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN NEW; END $$");
    let [trigger] = causes(&walsoak.stop(), ["trigger"]);
    assert_says(&trigger, &["replicated rows: slow on public.events_all."]);

    pair.subscriber.sql("CREATE INDEX ON payments (amount)");
    spin_on(&pair, "payments", "20 ms");
    let mut walsoak = pair.watch("").measuring();
    for _ in 0..150 {
        pair.publisher.sql(SALE);
    }
    pair.publisher
        .sql("INSERT INTO payments SELECT FROM generate_series(1, 100)");
    wait_until_behind(&mut walsoak, 1.5);
    let [cpu] = causes(&walsoak.stop(), ["apply_cpu"]);
    assert_says(&cpu, &["mostly on public.payments"]);
}

#[test]
fn a_conflict_from_before_the_start_names_the_transaction_that_is_stuck() {
    for (version, cause) in [("18", "conflict"), ("14", "apply_error")] {
        let pair = Pair::start("14", version, SHOP);
        pair.subscribe("");
        pair.wait_until_ready();
        pair.subscriber
            .sql("INSERT INTO payments VALUES (1000000, 0)");
        pair.publisher.sql(SALE);
        let xid = pair.publisher.value(
            "INSERT INTO orders DEFAULT VALUES; INSERT INTO payments VALUES (1000000, 1); SELECT pg_current_xact_id()",
        );
        pair.publisher.sql(SALE);
        crate::server::wait_until("the conflict", || {
            pair.subscriber.log().contains("payments_pkey")
        });

        let ended = pair.watch("--duration 3s").finish().exits(1);
        let [stuck] = causes(&ended, [cause]);
        assert_says(
            &stuck,
            &[
                &format!("transaction {xid} "),
                "2 rows of public.orders, public.payments",
            ],
        );
        if version == "18" {
            let log = pair.subscriber.log();
            let lsn = log
                .rsplit("finished at ")
                .next()
                .unwrap()
                .split_whitespace()
                .next()
                .unwrap();
            assert_says(&stuck, &["insert_exists", &format!("SKIP (lsn = '{lsn}')")]);
        }
    }
}

#[test]
fn a_row_lock_from_before_the_start_is_named_even_to_a_plain_role_and_without_a_slot() {
    let pair = Pair::shop();
    pair.publisher.sql(SALE);
    pair.subscriber.wait_for_row("SELECT 1 FROM orders");
    let mut locker = pair.subscriber.session();
    let lock = "BEGIN; SELECT pg_backend_pid() FROM orders FOR UPDATE";
    let pid = rows(&mut locker, lock).remove(0).remove(0);
    pair.publisher.sql("UPDATE orders SET status = 'paid'");
    pair.subscriber
        .wait_for_row("SELECT 1 FROM pg_locks WHERE NOT granted");

    let watch = |role, flags| {
        let servers = pair.servers(role);
        Walsoak::start(&format!(
            "watch {servers} --subscription copy --duration 2s {flags}"
        ))
    };
    for walsoak in [
        watch("dba", ""),
        watch("plain", ""),
        watch("dba", "--no-slot"),
    ] {
        let [lock] = causes(&walsoak.finish(), ["lock"]);
        assert_says(
            &lock,
            &[&format!("a lock on public.orders, held by pid {pid} ")],
        );
    }
}

#[test]
fn a_disabled_subscription_a_large_transaction_and_a_standby_of_the_subscriber_are_named() {
    let pair = Pair::shop();
    let sales = Repeating::start(&pair.publisher, 20, SALE);
    let mut walsoak = pair.watch("").measuring();
    pair.subscriber.sql("ALTER SUBSCRIPTION copy DISABLE");
    wait_until_behind(&mut walsoak, 2.0);
    pair.subscriber.sql("ALTER SUBSCRIPTION copy ENABLE");
    wait_until_caught_up(&mut walsoak);
    let [disabled] = causes(&walsoak.stop(), ["disabled"]);
    assert_says(&disabled, &["ENABLE"]);

    // Each row takes 0.1 ms on any machine, which is not slow for a row.
    spin_on(&pair, "orders", "0.1 ms");
    let mut walsoak = pair.watch("").measuring();
    let xid = pair.publisher.value(
        "INSERT INTO orders SELECT FROM generate_series(1, 50000); SELECT pg_current_xact_id()",
    );
    wait_until_behind(&mut walsoak, 1.0);
    wait_until_caught_up(&mut walsoak);
    let [large] = causes(&walsoak.stop(), ["large_transaction"]);
    assert_says(
        &large,
        &[
            &format!("transaction {xid} "),
            "50,000 rows of public.orders",
        ],
    );

    pair.subscriber
        .sql("ALTER SUBSCRIPTION copy SET (synchronous_commit = on)");
    let mut walsoak = pair.watch("").measuring();
    let set_standby = |name: &str| {
        pair.subscriber.sql(&format!(
            "ALTER SYSTEM SET synchronous_standby_names = '{name}'"
        ));
        pair.subscriber.sql("SELECT pg_reload_conf()");
    };
    set_standby("absent");
    wait_until_behind(&mut walsoak, 2.0);
    set_standby("");
    drop(sales);
    let [io] = causes(&walsoak.stop(), ["subscriber_io"]);
    assert_says(&io, &["IPC:SyncRep"]);
}

#[test]
fn an_initial_copy_is_named_and_so_is_the_open_transaction_that_keeps_it_from_beginning() {
    let pair = Pair::shop();
    for server in [&pair.subscriber, &pair.publisher] {
        server.sql("CREATE TABLE late (id int PRIMARY KEY)");
    }
    pair.publisher
        .sql("INSERT INTO late SELECT generate_series(1, 100)");
    slow_trigger(&pair, "late", "slow", 0.03);
    let mut walsoak = pair.watch("").measuring();
    let mut idler = pair.publisher.session();
    let begin = "BEGIN; SELECT pg_backend_pid(), pg_current_xact_id()";
    let pid = rows(&mut idler, begin).remove(0).remove(0);
    pair.subscriber
        .sql("ALTER SUBSCRIPTION copy REFRESH PUBLICATION");
    wait_until_sampled(&mut walsoak, "Lock:transactionid", 2.0);
    rows(&mut idler, "COMMIT");
    pair.wait_until_ready();

    let [open, copy] = causes(&walsoak.stop(), ["open_transaction", "initial_copy"]);
    assert_says(&open, &["copy of public.late", &format!("pid {pid} ")]);
    assert_says(&copy, &["public.late"]);
}

#[test]
fn an_outage_of_either_server_is_named_and_hides_no_excess() {
    let pair = Pair::shop();
    let mut walsoak = pair.watch("--max-behind 1500ms").measuring();
    pair.subscriber.stop().unwrap();
    pair.publisher.sql(SALE);
    wait_until_sampled(&mut walsoak, "unknown", 2.0);
    pair.subscriber.resume().unwrap();
    wait_until_caught_up(&mut walsoak);
    let ended = walsoak.stop().says("the subscriber did not answer for");
    causes(&ended, ["subscriber_down"]);
    assert_ne!(ended.report["verdict"], "pass");

    let mut walsoak = pair.watch("--no-slot").measuring();
    pair.publisher.stop().unwrap();
    wait_until_sampled(&mut walsoak, "stopped", 1.5);
    pair.publisher.resume().unwrap();
    pair.publisher.sql(SALE);
    pair.subscriber
        .wait_for_row("SELECT 1 FROM orders HAVING count(*) = 2");
    wait_until_caught_up(&mut walsoak);
    causes(&walsoak.stop(), ["publisher"]);
}

#[test]
fn a_lock_after_a_keepalive_and_an_update_that_is_skipped_each_fail_the_run() {
    let pair = Pair::shop();
    pair.publisher.sql(SALE);
    pair.subscriber
        .wait_for_row("DELETE FROM orders RETURNING 1");
    let mut walsoak = pair.watch("").measuring();
    pair.publisher.sql("UPDATE orders SET status = 'paid'");
    walsoak.wait_for_metric("walsoak_consumer_conflicts_total", &[], |count| count > 0.0);

    // The worker has a keepalive from beyond the change before it gets the change itself.
    let (mut locker, mut writer) = (pair.subscriber.session(), pair.publisher.session());
    rows(&mut locker, "BEGIN; LOCK payments");
    rows(&mut writer, "BEGIN; INSERT INTO payments DEFAULT VALUES");
    pair.publisher.sql("SELECT pg_current_xact_id()");
    let flushed = pair.publisher.value("SELECT pg_current_wal_insert_lsn()");
    pair.subscriber.wait_for_row(&format!(
        "SELECT 1 FROM pg_stat_subscription WHERE latest_end_lsn >= '{flushed}'"
    ));
    rows(&mut writer, "COMMIT");
    wait_until_behind(&mut walsoak, 1.0);
    walsoak
        .stop()
        .exits(1)
        .says("waits for a lock")
        .says("skipped 1 update of rows");

    rows(&mut locker, "COMMIT");
    pair.publisher.sql("DROP PUBLICATION shop");
    pair.watch("--no-slot --duration 1s")
        .finish()
        .exits(2)
        .says("does not exist");
}

#[test]
fn a_slow_link_between_the_servers_is_the_network() {
    let pair = Pair::shop();
    let proxy = Proxy::to(&pair.publisher);
    pair.subscriber.sql(&format!(
        "ALTER SUBSCRIPTION copy CONNECTION {}",
        proxy.conninfo()
    ));
    let _sales = Repeating::start(&pair.publisher, 20, SALE);
    let mut walsoak = pair.watch("").measuring();
    wait_until_caught_up(&mut walsoak);
    proxy.delay(std::time::Duration::from_millis(1500));
    wait_until_behind(&mut walsoak, 1.3);
    causes(&walsoak.stop(), ["network"]);
}

/// A process that does not run until this is dropped.
struct Suspended(Pid);

impl Suspended {
    fn new(pid: Pid) -> Suspended {
        kill(pid, Signal::SIGSTOP).unwrap();
        Suspended(pid)
    }
}

impl Drop for Suspended {
    fn drop(&mut self) {
        let _ = kill(self.0, Signal::SIGCONT);
    }
}

/// Watches slot `cdc`, of a consumer of publication `p`, while `plant` runs.
fn judge_slot(server: &Server, plant: impl FnOnce(&mut Walsoak)) -> Ended {
    let conninfo = conninfo(server, "dba");
    let flags = "--publication p --judge-slot cdc --max-behind 5m";
    let mut walsoak = Walsoak::start(&format!("watch '{conninfo}' {flags}")).measuring();
    plant(&mut walsoak);
    walsoak.wait_for_metric(
        "walsoak_consumer_behind_seconds",
        &["consumer=\"cdc\""],
        |behind| behind == 0.0,
    );
    walsoak.stop()
}

#[test]
fn a_judged_slot_gets_the_causes_on_the_publisher() {
    let server = Server::start("18", &[("logical_decoding_work_mem", "64kB")]);
    server.sql(
        "CREATE ROLE dba LOGIN REPLICATION PASSWORD 'secret-of-dba' IN ROLE pg_monitor;
         CREATE TABLE t (id bigint); CREATE TABLE other (id bigint); CREATE PUBLICATION p FOR TABLE t",
    );
    create_slot(&server, "cdc", "pgoutput");
    let _consumer = Recvlogical::start(&server, "cdc", 1, Some("p"));
    let walsender = server.value("SELECT active_pid FROM pg_replication_slots");
    let walsender = Pid::from_raw(walsender.parse().unwrap());
    // How long decoding takes depends on the machine, so the walsender is also held up for a while.
    let hold_up_during = |sql: &str| {
        judge_slot(&server, |walsoak| {
            let _suspended = Suspended::new(walsender);
            server.sql(sql);
            walsoak.wait_for_metric(
                "walsoak_consumer_behind_seconds",
                &["consumer=\"cdc\""],
                |behind| behind > 2.0,
            );
        })
    };
    causes(
        &hold_up_during("INSERT INTO t VALUES (1)"),
        ["walsender_cpu"],
    );
    let unpublished = "INSERT INTO t VALUES (1); SELECT pg_logical_emit_message(false, 'x', repeat('x', 1000000)) FROM generate_series(1, 100)";
    causes(&hold_up_during(unpublished), ["unpublished_wal"]);
    let [spill] = causes(
        &hold_up_during("INSERT INTO t SELECT generate_series(1, 50000)"),
        ["spill"],
    );
    assert_says(
        &spill,
        &["50,000 rows of public.t", "logical_decoding_work_mem"],
    );
}
