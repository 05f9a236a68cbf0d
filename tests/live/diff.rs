//! `walsoak diff` finds each planted difference, and never one that is only lag.

mod refusals;
mod shapes;

use std::time::Duration;

use serde_json::{Value, json};

use crate::neighbours::Repeating;
use crate::pair::{Pair, SALE, SHOP};
use crate::proxy::Proxy;
use crate::server::{Server, rows, wait_until};
use crate::walsoak::{Ended, Walsoak};

/// Starts two servers on which `dba` may read every table.
fn readable(publisher: &str, subscriber: &str, schema: &str) -> Pair {
    let schema = format!("GRANT pg_read_all_data TO dba; {schema}");
    Pair::start(publisher, subscriber, &schema)
}

fn start_diff(pair: &Pair, flags: &str) -> Walsoak {
    Walsoak::start(&format!("diff {} {flags}", pair.servers("dba")))
}

fn diff(pair: &Pair, flags: &str) -> Ended {
    start_diff(pair, flags).finish()
}

#[track_caller]
fn table<'e>(ended: &'e Ended, name: &str) -> &'e Value {
    let tables = ended.report["diff"]["tables"].as_array().unwrap();
    let found = tables.iter().find(|table| table["name"] == name);
    found.unwrap_or_else(|| panic!("no table {name} in:\n{}", ended.stdout))
}

/// Asserts how many rows of a table are missing, extra, changed and undecided.
#[track_caller]
fn assert_counts(ended: &Ended, name: &str, expected: [u64; 4]) {
    let table = table(ended, name);
    let counts = ["missing", "extra", "changed", "undecided"].map(|key| table[key].as_u64());
    assert_eq!(counts, expected.map(Some), "{name}:\n{}", ended.stdout);
}

#[test]
fn a_missing_an_extra_and_a_changed_row_are_named_and_values_are_shown_only_on_request() {
    let extras = "CREATE UNLOGGED TABLE carts (id int); CREATE MATERIALIZED VIEW sums AS SELECT 1";
    let pair = readable("14", "18", &format!("{SHOP} {extras}"));
    pair.publisher.sql(
        "INSERT INTO orders SELECT FROM generate_series(1, 1000);
         INSERT INTO events (kind) VALUES (7);
         INSERT INTO price_feed SELECT g % 2, 1 FROM generate_series(1, 8) g",
    );
    pair.subscribe("");
    pair.wait_until_ready();

    let equal = diff(&pair, "--subscription copy")
        .exits(0)
        .says("equal: 1,009 rows in 4 tables")
        .says("SELECT setval('public.orders_id_seq', 1000);")
        .says("not replicated: unlogged tables: public.carts")
        .says("not replicated: materialized views: public.sums");
    assert_counts(&equal, "public.orders", [0, 0, 0, 0]);
    let trailing = equal.report["diff"]["sequences"].as_array().unwrap();
    assert_eq!(trailing.len(), 2, "{trailing:?}");
    for sequence in trailing {
        pair.subscriber.sql(sequence["setval"].as_str().unwrap());
    }

    pair.subscriber.sql(
        "DELETE FROM orders WHERE id = 5;
         INSERT INTO orders VALUES (5000, 'private');
         UPDATE orders SET status = '<private>' WHERE id = 7;
         DELETE FROM events;
         DELETE FROM price_feed WHERE ctid IN (SELECT ctid FROM price_feed WHERE sku = 0 LIMIT 2);
         INSERT INTO price_feed VALUES (1, 1), (1, 1)",
    );
    // An open transaction leaves WAL that nothing flushes.
    let mut open = pair.publisher.session();
    rows(&mut open, "BEGIN; INSERT INTO price_feed VALUES (9, 9)");
    let found = diff(&pair, "--subscription copy --max-wait 8s --html page.html")
        .exits(1)
        .says("missing: id = 5")
        .says("extra: id = 5000")
        .says("changed: id = 7, in status")
        .says("missing: id = 1 AND kind = 7");
    assert_counts(&found, "public.orders", [1, 1, 1, 0]);
    assert_counts(&found, "public.price_feed", [2, 2, 0, 0]);
    assert_eq!(found.report["diff"]["sequences"], json!([]));
    let page = std::fs::read_to_string(found.dir.path().join("page.html")).unwrap();
    assert!(page.contains("changed: id = 7, in status"));
    for output in [&found.stdout, &found.report.to_string(), &page] {
        assert!(!output.contains("private") && !output.contains("secret-of"));
    }
    let stored = found.dir.path().join("run.json");
    let again = Walsoak::start(&format!("report {}", stored.display()));
    assert_eq!(again.finish().exits(0).stdout, found.stdout);

    let flags = "--subscription copy --table ORDERS --show-values --html page.html";
    let shown = diff(&pair, flags)
        .exits(1)
        .says("status: 'new' on the publisher, '<private>' on the subscriber")
        .says("among 1,000 rows in 1 table");
    let page = std::fs::read_to_string(shown.dir.path().join("page.html")).unwrap();
    assert!(page.contains("&lt;private&gt;"));
}

#[test]
fn lag_under_writes_is_no_difference_and_planted_rows_are_still_found() {
    let schema = format!(
        "{SHOP} CREATE TABLE flag (id int PRIMARY KEY, up bool);
         CREATE TABLE queue (id int PRIMARY KEY)"
    );
    let pair = readable("18", "14", &schema);
    pair.publisher.sql(
        "ALTER DATABASE postgres SET synchronous_commit = off;
         INSERT INTO orders SELECT FROM generate_series(1, 5000);
         INSERT INTO price_feed SELECT g, 1 FROM generate_series(1, 100) g;
         INSERT INTO flag VALUES (1, true);
         CREATE PUBLICATION shop FOR ALL TABLES",
    );
    let link = Proxy::to(&pair.publisher);
    pair.subscriber.sql(&format!(
        "CREATE SUBSCRIPTION copy CONNECTION {} PUBLICATION shop",
        link.conninfo()
    ));
    pair.wait_until_ready();
    link.delay(Duration::from_millis(500));
    // The flag and the queue come back to what they were, which values alone would not show.
    let _writers = [
        SALE,
        "UPDATE orders SET status = random() WHERE id = (SELECT 10 + random() * 4000)::int",
        "UPDATE price_feed SET price = price + 1 WHERE sku = (SELECT random() * 100)::int",
        "UPDATE flag SET up = NOT up",
        "BEGIN; INSERT INTO queue VALUES (1); COMMIT; SELECT pg_sleep(0.01); DELETE FROM queue",
    ]
    .map(|sql| Repeating::start(&pair.publisher, 10, sql));
    pair.subscriber
        .wait_for_row("SELECT 1 FROM orders WHERE id > 5000");

    for _ in 0..3 {
        let ended = diff(&pair, "--subscription copy");
        assert!(matches!(ended.status, Some(0 | 3)), "{}", ended.stdout);
        assert!(ended.count("diff.undecided") <= 50, "{}", ended.stdout);
    }
    let unknown = diff(&pair, "--publication shop")
        .exits(3)
        .says("stop the writes, or use --subscription");
    assert!(unknown.count("diff.undecided") > 0);
    // Updates leave the number of rows as it is.
    diff(&pair, "--publication shop --table price_feed")
        .exits(3)
        .says("public.price_feed was written");

    pair.subscriber.sql(
        "DELETE FROM orders WHERE id = 1; INSERT INTO orders VALUES (-1);
         UPDATE orders SET status = '' WHERE id = 2;
         DELETE FROM flag",
    );
    let found = diff(&pair, "--subscription copy").exits(1);
    let orders = table(&found, "public.orders");
    let counts = [&orders["missing"], &orders["extra"], &orders["changed"]];
    assert_eq!(counts, [1, 1, 1], "{}", found.stdout);
    // The flag is gone from the subscriber, but it never holds still.
    assert_counts(&found, "public.flag", [0, 0, 0, 1]);
}

#[test]
fn a_subscriber_that_is_held_up_or_still_copying_leaves_rows_undecided() {
    let pair = readable("14", "18", SHOP);
    pair.subscribe("");
    pair.wait_until_ready();
    let mut locker = pair.subscriber.session();
    rows(&mut locker, "BEGIN; LOCK payments IN SHARE MODE");
    pair.publisher.sql(SALE);
    pair.subscriber
        .wait_for_row("SELECT 1 FROM pg_locks WHERE NOT granted");
    let held = diff(&pair, "--subscription copy --max-wait 500ms")
        .exits(3)
        .says("its apply worker waits for a lock")
        .says("undecided: id = 1");
    assert_counts(&held, "public.orders", [0, 0, 0, 1]);

    let mut waiting = start_diff(&pair, "--subscription copy --jobs 2");
    waiting.wait_until_said("waiting for the subscriber to apply");
    for server in [&pair.publisher, &pair.subscriber] {
        wait_until("two sessions", || sessions_of_dba(server) == "2");
    }
    waiting.stop().exits(3).says("not compared to the end");
    let mut waiting = start_diff(&pair, "--subscription copy");
    waiting.wait_until_said("waiting for the subscriber to apply");
    pair.subscriber
        .sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'dba'");
    rows(&mut locker, "COMMIT");
    waiting.finish().exits(0);

    let late = "CREATE TABLE late (id int PRIMARY KEY); INSERT INTO late VALUES (1)";
    pair.subscriber.sql(late);
    pair.publisher
        .sql(&format!("{late}, (2), (3); CREATE TABLE absent (id int)"));
    let skipped = diff(&pair, "--subscription copy")
        .exits(1)
        .says("REFRESH PUBLICATION")
        .says("the subscriber has no such table");
    assert_counts(&skipped, "public.late", [2, 0, 0, 0]);
    pair.publisher.sql("DROP TABLE absent");
    pair.subscriber
        .sql("ALTER SUBSCRIPTION copy REFRESH PUBLICATION");
    for replica in ["--subscription copy", "--publication shop"] {
        let copying = diff(&pair, replica)
            .exits(3)
            .says("its initial copy is not finished");
        assert_counts(&copying, "public.late", [0, 0, 0, 3]);
    }

    pair.subscriber.sql("ALTER SUBSCRIPTION copy DISABLE");
    pair.subscriber
        .wait_for_row("SELECT 1 FROM pg_stat_subscription HAVING count(pid) = 0");
    pair.publisher.sql(SALE);
    pair.subscriber
        .sql("UPDATE pg_subscription_rel SET srsubstate = 'f' WHERE srrelid = 'late'::regclass");
    diff(&pair, "--subscription copy --table late")
        .exits(3)
        .says("its initial copy is not finished");
    let disabled = diff(&pair, "--subscription copy --table orders")
        .exits(3)
        .says("subscription copy is disabled");
    assert_counts(&disabled, "public.orders", [0, 0, 0, 1]);
    pair.subscriber
        .sql("ALTER SUBSCRIPTION copy SET (slot_name = NONE)");
    diff(&pair, "--subscription copy --table orders")
        .exits(3)
        .says("its position is unknown");
}

#[test]
fn a_commit_that_the_subscriber_shows_before_the_publisher_is_no_difference() {
    let pair = readable("14", "18", SHOP);
    pair.publisher.sql(SALE);
    pair.subscribe("");
    pair.wait_until_ready();
    pair.publisher
        .sql("ALTER SYSTEM SET synchronous_standby_names = absent");
    pair.publisher.sql("SELECT pg_reload_conf()");
    // A commit waits only once the checkpointer has taken the setting in.
    let waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    let writer = Repeating::start(&pair.publisher, 10, "UPDATE orders SET status = random()");
    pair.publisher.wait_for_row(&format!("SELECT 1 {waiting}"));
    let visible = pair.publisher.value("SELECT status FROM orders");
    wait_until("the subscriber to be ahead", || {
        let flushed = "SELECT replay_lsn >= pg_current_wal_flush_lsn() FROM pg_stat_replication";
        pair.publisher.value(flushed) == "t"
            && pair.subscriber.value("SELECT status FROM orders") != visible
    });

    let ended = diff(&pair, "--subscription copy");
    pair.publisher
        .sql(&format!("SELECT pg_terminate_backend(pid) {waiting}"));
    drop(writer);
    let ended = ended.exits(3).says("waiting for a synchronous standby");
    assert_counts(&ended, "public.orders", [0, 0, 0, 1]);
}

fn sessions_of_dba(server: &Server) -> String {
    server.value("SELECT count(*) FROM pg_stat_activity WHERE usename = 'dba'")
}

#[test]
fn large_tables_are_counted_exactly_however_they_are_cut_and_however_much_differs() {
    // With that fill factor `wide` and `dense` are large enough to be read in ranges, and `named`
    // in two steps. The keys of `filled` collide when their halves are folded, as `hashint8` does.
    let pair = readable(
        "14",
        "18",
        "CREATE TABLE wide (id int, filler text, PRIMARY KEY (id)) WITH (fillfactor = 10);
         INSERT INTO wide SELECT g, repeat('x', 100) FROM generate_series(1, 50000) g;
         CREATE TABLE named (name text PRIMARY KEY, n int, filler text) WITH (fillfactor = 10);
         INSERT INTO named SELECT 'n' || g, g, repeat('x', 500 * (g % 3 > 0)::int)
             FROM generate_series(1, 60000) g;
         CREATE TABLE copies AS SELECT 1 AS n FROM generate_series(1, 60000);
         CREATE TABLE filled (id bigint PRIMARY KEY);
         CREATE TABLE dense (id int PRIMARY KEY, n int) WITH (fillfactor = 10);
         INSERT INTO dense SELECT g, g FROM generate_series(1, 100000) g;
         CREATE PUBLICATION everything FOR ALL TABLES",
    );
    let pages = pair
        .publisher
        .value("SELECT pg_relation_size('named') / 8192");
    assert!(pages.parse::<u32>().unwrap() > 32_768, "{pages}");
    diff(&pair, "--publication everything")
        .exits(0)
        .says("equal: 270,000 rows in 5 tables");
    pair.publisher.sql("CREATE TABLE absent AS VALUES (1), (2)");
    pair.subscriber.sql(
        "DELETE FROM wide WHERE id % 1000 = 0;
         ALTER TABLE wide DROP CONSTRAINT wide_pkey, ALTER id DROP NOT NULL;
         CREATE INDEX ON wide (id);
         INSERT INTO wide VALUES (NULL), (-1), (7);
         UPDATE named SET n = 0; UPDATE dense SET n = 0;
         INSERT INTO copies VALUES (1), (1);
         INSERT INTO filled SELECT (g << 32) | (g # (g % 9999)) FROM generate_series(1::bigint, 60000) g",
    );
    let found = diff(&pair, "--publication everything --jobs 1").exits(1);
    assert_counts(&found, "public.wide", [50, 3, 0, 0]);
    assert_counts(&found, "public.named", [0, 0, 60_000, 0]);
    assert_counts(&found, "public.dense", [0, 0, 100_000, 0]);
    assert_counts(&found, "public.copies", [0, 2, 0, 0]);
    assert_counts(&found, "public.filled", [0, 60_000, 0, 0]);
    assert_counts(&found, "public.absent", [2, 0, 0, 0]);
    let examples = &table(&found, "public.named")["examples"];
    assert_eq!(examples.as_array().unwrap().len(), 5);
}
