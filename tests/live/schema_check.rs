//! `check --subscriber` compares the two schemas.

mod rules;

use crate::pair::{Pair, SALE, SHOP, conninfo};
use crate::server::rows;
use crate::walsoak::{Ended, Walsoak, assert_nothing_left};

fn check(pair: &Pair, role: &str, flags: &str) -> Ended {
    Walsoak::start(&format!("check {} {flags}", pair.servers(role))).finish()
}

fn has_line(output: &str, status: &str, name: &str, text: &str) -> bool {
    let name = format!("  {name}  ");
    let mut lines = output.lines();
    lines.any(|line| line.starts_with(status) && line.contains(&name) && line.contains(text))
}

#[track_caller]
fn assert_line(output: &str, status: &str, name: &str, text: &str) {
    assert!(has_line(output, status, name, text), "{name}\n{output}");
}

const CRUFT: &str = "
    CREATE TABLE legacy_notes (note text);
    CREATE TABLE webhooks (payload json); ALTER TABLE webhooks REPLICA IDENTITY FULL;
    CREATE UNLOGGED TABLE sessions (id int PRIMARY KEY);
    CREATE MATERIALIZED VIEW sales AS SELECT count(*) FROM orders;
    SELECT lo_from_bytea(0, 'invoice')";

#[test]
fn all_tables_gives_the_answer_before_there_is_a_publication() {
    let pair = Pair::start("14", "18", "");
    let grant = "GRANT SELECT ON ALL TABLES IN SCHEMA public TO dba";
    pair.publisher.sql(&format!("{SHOP}; {CRUFT}; {grant}"));

    let publisher = conninfo(&pair.publisher, "dba");
    let alone = Walsoak::start(&format!("check '{publisher}' --all-tables")).finish();
    let output = alone.exits(0).stdout;
    let breaks = "public.legacy_notes. Publishing them will break the application's updates";
    assert_line(&output, "warning", "tables without a key", breaks);
    assert_line(
        &output,
        "warning",
        "types without equality",
        "webhooks.payload",
    );

    let output = check(&pair, "dba", "--all-tables").exits(1).stdout;
    assert_line(&output, "failure", "missing tables", "public.orders");

    pair.subscriber.sql(&format!("{SHOP}; {CRUFT}"));
    let output = check(&pair, "dba", "--all-tables").exits(1).stdout;
    let expected = [
        (
            "failure",
            "types without equality",
            "public.webhooks.payload (json)",
        ),
        (
            "warning",
            "replica identity full",
            "public.price_feed, public.webhooks",
        ),
        ("warning", "tables without a key", "public.legacy_notes"),
        (
            "warning",
            "sequences",
            "public.events_id_seq, public.orders_id_seq",
        ),
        ("warning", "materialized views", "public.sales"),
        ("warning", "unlogged tables", "public.sessions"),
        ("warning", "large objects", "pg_largeobject_metadata"),
        ("ok", "tables left out", "none"),
        ("ok", "tables", "6 compared"),
    ];
    assert!(output.lines().count() > expected.len(), "{output}");
    for (line, (status, name, text)) in output.lines().zip(expected) {
        assert!(has_line(line, status, name, text), "{name}\n{output}");
    }
    assert_line(&output, "warning", "subscription owner", "were not checked");

    // Whoever subscribes, the apply acts as the table's owner.
    pair.subscriber.sql(
        "ALTER TABLE orders OWNER TO plain, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
    );
    let output = check(&pair, "dba", "--all-tables").exits(1).stdout;
    let rule = "row security on the subscriber";
    assert_line(&output, "failure", rule, "  public.orders. ");
    assert_eq!(
        pair.publisher.value("SELECT count(*) FROM pg_publication"),
        "0"
    );
    assert_nothing_left(&pair.publisher);
    assert_nothing_left(&pair.subscriber);
}

#[test]
fn only_the_tables_of_a_publication_can_fail_it_and_no_lock_is_waited_for() {
    let pair = Pair::start("18", "14", "");
    pair.publisher.sql(&format!(
        "{SHOP}; GRANT SELECT ON ALL TABLES IN SCHEMA public TO dba;
         CREATE PUBLICATION shop FOR ALL TABLES;
         CREATE PUBLICATION few FOR TABLE orders WHERE (id > 0);
         CREATE PUBLICATION ids FOR TABLE orders (id)"
    ));
    let output = check(&pair, "dba", "--publication shop").exits(1).stdout;
    assert!(output.starts_with("failure  missing tables"), "{output}");

    // Neither role may create anything, and the publication would pick up walsoak's tables.
    pair.subscriber
        .sql(&format!("{SHOP}; CREATE INDEX ON price_feed (sku)"));
    let output = check(&pair, "dba", "--publication shop").exits(0).stdout;
    assert_line(&output, "warning", "replica identity full", "before 16");
    let output = check(&pair, "dba", "").exits(1).stdout;
    assert!(output.starts_with("warning  your tables"), "{output}");
    assert_line(&output, "failure", "other consumers", "FOR ALL TABLES");
    let output = check(&pair, "dba", "--publication few --publication ids");
    assert_line(&output.exits(1).stdout, "failure", "column lists", "orders");

    pair.publisher.sql("ALTER TABLE orders ADD unlisted int");
    let output = check(&pair, "dba", "--publication ids").exits(1).stdout;
    assert_line(&output, "failure", "missing columns", "orders.unlisted");
    pair.publisher.sql("ALTER TABLE orders DROP unlisted");

    const MAY_HAVE_ROWS: &str = "tables that may have rows";
    pair.subscriber.sql("INSERT INTO orders DEFAULT VALUES");
    let output = check(&pair, "dba", "--publication shop").exits(0).stdout;
    assert_line(&output, "warning", MAY_HAVE_ROWS, "  public.orders. ");

    pair.subscriber.sql("GRANT SELECT ON orders TO dba");
    let mut holders = [pair.publisher.session(), pair.subscriber.session()];
    rows(&mut holders[0], "BEGIN; LOCK orders, events, price_feed");
    rows(&mut holders[1], "BEGIN; LOCK events");
    let ended = check(&pair, "dba", "--publication shop --publication few");
    let output = ended.exits(1).stdout;
    assert_line(&output, "failure", "tables with rows", "  public.orders. ");
    assert_line(&output, "warning", MAY_HAVE_ROWS, "  public.events_all. ");
}

#[test]
fn an_existing_subscription_is_checked_with_its_own_roles_and_states() {
    let pair = Pair::shop();
    pair.publisher.sql(SALE);
    pair.subscriber.wait_for_row("SELECT 1 FROM orders");
    // Our role may read no table, and the subscription's may read them all.
    let output = check(&pair, "plain", "--subscription copy").exits(0).stdout;
    assert_line(&output, "ok", "tables", "4 compared");
    assert!(!output.contains("have rows"), "{output}");

    let table = "CREATE TABLE later (id int PRIMARY KEY)";
    pair.publisher.sql(table);
    let output = check(&pair, "plain", "--subscription copy").exits(1).stdout;
    assert_line(&output, "failure", "missing tables", "  public.later. ");
    pair.subscriber.sql(table);
    let output = check(&pair, "plain", "--subscription copy").exits(0).stdout;
    let refresh = "ALTER SUBSCRIPTION copy REFRESH PUBLICATION";
    assert_line(&output, "warning", "tables not subscribed", refresh);
    assert!(!output.contains("GRANT SELECT"), "{output}");

    check(&pair, "plain", "--subscription other")
        .exits(2)
        .says("it has: copy");
}
