//! A subscription that cannot be followed is refused before anything is measured.

use super::{sell, shop, wait_until_applied};
use crate::pair::{Pair, conninfo};
use crate::server::{Server, rows};
use crate::walsoak::{Ended, Walsoak};

fn refusal(publisher: &Server, subscriber: &Server, name: &str) -> Ended {
    let (publisher, subscriber) = (conninfo(publisher, "dba"), conninfo(subscriber, "dba"));
    let arguments = format!(
        "watch '{publisher}' --subscriber '{subscriber}' --subscription {name} --duration 1s"
    );
    Walsoak::start(&arguments).finish().exits(2)
}

#[test]
fn a_subscription_of_another_publisher_is_refused_although_all_names_match() {
    let (ours, theirs) = (Pair::shop(), shop("14", "14", ""));
    sell(&theirs, 50);
    theirs.publisher.sql("SELECT pg_switch_wal()");
    sell(&theirs, 1);
    wait_until_applied(&theirs);
    wait_until_applied(&ours);
    refusal(&ours.publisher, &theirs.subscriber, "copy").says("received more WAL than");
    refusal(&theirs.publisher, &ours.subscriber, "copy").says("has confirmed more than");

    theirs.subscriber.sql("ALTER SUBSCRIPTION copy DISABLE");
    theirs
        .publisher
        .wait_for_row("SELECT 1 FROM pg_replication_slots WHERE NOT active");
    refusal(&theirs.publisher, &ours.subscriber, "copy").says("nobody reads the slot");
    refusal(&ours.publisher, &theirs.subscriber, "copy").says("another consumer reads the slot");

    let Pair {
        publisher,
        subscriber,
    } = &theirs;
    publisher.sql("DROP PUBLICATION shop");
    refusal(publisher, subscriber, "copy").says("publication \"shop\" does not exist");
    publisher.sql("SELECT pg_drop_replication_slot('copy')");
    refusal(publisher, subscriber, "copy").says("which this server does not have");
    subscriber.sql("ALTER SUBSCRIPTION copy SET (slot_name = NONE)");
    refusal(publisher, subscriber, "copy").says("slot_name = NONE");

    subscriber.sql("CREATE DATABASE other");
    rows(
        &mut subscriber.session_in("other"),
        "CREATE SUBSCRIPTION far CONNECTION '' PUBLICATION p WITH (connect = false)",
    );
    let missing = refusal(publisher, subscriber, "far").says("it has: copy");
    missing.says("far in database other");

    let run = Walsoak::start(&format!("run {} --subscription copy", ours.servers("dba")));
    run.finish().exits(2).says("follow it with `walsoak watch`");
}
