//! What `diff` cannot compare, it refuses or leaves undecided, with the cause.

use super::{diff, readable, table};
use crate::pair::{SHOP, conninfo};
use crate::server::rows;
use crate::walsoak::Walsoak;

#[test]
fn hidden_rows_wrong_names_and_locks_are_never_taken_for_equal() {
    let pair = readable("14", "18", SHOP);
    pair.subscribe("");
    pair.wait_until_ready();
    for (flags, message) in [
        ("", "--subscription"),
        ("--subscription other", "it has: copy"),
        ("--publication other", "it has: shop"),
        ("--publication shop --table order", "has no table order"),
        ("--publication shop --jobs 0", "--jobs"),
    ] {
        diff(&pair, flags).exits(2).says(message);
    }
    let publisher = conninfo(&pair.publisher, "dba");
    let itself = format!("diff '{publisher}' --subscriber '{publisher}' --publication shop");
    Walsoak::start(&itself)
        .finish()
        .exits(2)
        .says("the same database");
    Walsoak::start(&format!(
        "diff {} --publication shop",
        pair.servers("plain")
    ))
    .finish()
    .exits(2)
    .says("GRANT pg_read_all_data TO plain");

    for (server, side) in [
        (&pair.publisher, "publisher"),
        (&pair.subscriber, "subscriber"),
    ] {
        server.sql("ALTER TABLE orders ENABLE ROW LEVEL SECURITY");
        let message = format!("may hide rows of public.orders from role dba on the {side}");
        diff(&pair, "--subscription copy").exits(2).says(&message);
        server.sql("ALTER ROLE dba BYPASSRLS");
    }
    diff(&pair, "--subscription copy --table events")
        .exits(0)
        .says("public.events_all");

    let mut locker = pair.subscriber.session();
    rows(&mut locker, "BEGIN; LOCK payments");
    let locked = diff(&pair, "--subscription copy")
        .exits(3)
        .says("lock timeout");
    assert_eq!(table(&locked, "public.payments")["complete"], false);
    assert_eq!(table(&locked, "public.orders")["complete"], true);
}
