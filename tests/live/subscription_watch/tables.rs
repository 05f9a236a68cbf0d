//! Tables that are absent from a subscription, or still being copied.

use serde_json::json;

use super::{sell, shop, subscription, version_pairs, wait_until_applied};
use crate::pair::{Pair, SHOP};
use crate::server::rows;

const ODD: &str = r#"public."It's ""New"".1""#;

#[test]
fn a_table_that_the_subscription_lacks_never_counts_as_visible() {
    for (publisher, subscriber) in version_pairs() {
        let pair = shop(&publisher, &subscriber, "");
        let create = format!("CREATE TABLE {ODD} (id serial PRIMARY KEY)");
        let insert = format!("INSERT INTO {ODD} DEFAULT VALUES");
        pair.subscriber.sql(&create);

        let watch = pair.watch("--no-slot").measuring();
        pair.publisher.sql(&create);
        let absent = watch
            .stop()
            .exits(3)
            .says(r#"does not replicate public.It's "New".1,"#);
        assert_eq!(
            subscription(&absent)["table_counts"],
            json!({ "absent": 1, "ready": 4 })
        );

        let watch = pair.watch("").measuring();
        pair.publisher.sql(&insert);
        sell(&pair, 2);
        let skipped = watch.stop().exits(1).says("skipped changes of public.It's");
        assert_eq!(subscription(&skipped)["invisible_commits"], 1);

        wait_until_applied(&pair);
        let watch = pair.watch("").measuring();
        pair.publisher.sql(&insert);
        wait_until_applied(&pair);
        let applied_at = pair.publisher.value("SELECT now()");
        pair.publisher
            .wait_for_row(&format!("SELECT 1 WHERE now() - '{applied_at}' > '1s'"));
        pair.subscriber
            .sql("ALTER SUBSCRIPTION copy REFRESH PUBLICATION");
        pair.wait_until_ready();
        let refreshed = watch.stop().exits(0);
        assert_eq!(refreshed.count("seconds.subscriber.count"), 1);
        assert!(refreshed.number("seconds.subscriber.max") > 1.0);
    }
}

#[test]
fn a_copy_shows_its_progress_and_one_that_keeps_failing_fails_the_run() {
    for (publisher, subscriber) in version_pairs() {
        let pair = Pair::start(&publisher, &subscriber, SHOP);
        pair.publisher.sql(
            "INSERT INTO payments (amount) SELECT 1 FROM generate_series(1, 200000); \
             ANALYZE payments; INSERT INTO orders DEFAULT VALUES; \
             CREATE PUBLICATION shop FOR TABLE orders, payments, events \
             WITH (publish_via_partition_root)",
        );
        // The copy of `payments` crawls for as long as the lock is held, and that of `orders` fails.
        pair.subscriber.sql(
            "INSERT INTO orders DEFAULT VALUES;
             CREATE FUNCTION crawl() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                 IF NEW.id % 20 = 0 AND NOT pg_try_advisory_xact_lock_shared(1) THEN
                     PERFORM pg_sleep(0.02);
                 END IF;
                 RETURN NEW;
             END $$;
             CREATE TRIGGER crawl BEFORE INSERT ON payments FOR EACH ROW EXECUTE FUNCTION crawl();
             ALTER TABLE payments ENABLE ALWAYS TRIGGER crawl",
        );
        let mut brake = pair.subscriber.session();
        rows(&mut brake, "SELECT pg_advisory_lock(1)");
        pair.subscriber
            .sql("ALTER SYSTEM SET max_sync_workers_per_subscription = 3");
        pair.subscriber.sql("SELECT pg_reload_conf()");
        pair.subscriber.sql(&format!(
            "CREATE SUBSCRIPTION copy CONNECTION '{}' PUBLICATION shop",
            pair.publisher.conninfo()
        ));
        pair.subscriber
            .wait_for_row("SELECT 1 FROM pg_subscription_rel WHERE srsubstate = 'r'");

        let mut watch = pair.watch("").measuring();
        let copied =
            "SELECT bytes_processed FROM pg_stat_progress_copy WHERE relid = 'payments'::regclass";
        let before = pair.subscriber.wait_for_row(copied);
        sell(&pair, 1);
        pair.publisher.sql("INSERT INTO events DEFAULT VALUES");
        pair.subscriber
            .wait_for_row(&format!("{copied} AND bytes_processed > {before}"));
        watch.wait_until_said("keeps failing to copy public.orders:");
        let failing = watch.stop().exits(1);
        let report = subscription(&failing);
        assert_eq!(
            report["tables"][2],
            json!({ "name": "public.events", "state": "ready" })
        );
        assert_eq!(report["invisible_commits"], 1);
        assert_eq!(
            (&report["copy"]["tables_done"], &report["copy"]["tables"]),
            (&json!(1), &json!(3))
        );
        assert!(failing.number("subscriber.subscription.copy.bytes_per_second") > 0.0);
        assert!(failing.number("subscriber.subscription.copy.seconds_left") > 0.0);

        pair.subscriber.sql("DELETE FROM orders");
        pair.subscriber.wait_for_row(
            "SELECT 1 FROM pg_subscription_rel WHERE srrelid = 'orders'::regclass AND srsubstate = 'r'",
        );
        let unfinished = pair.watch("--no-slot --duration 300ms").finish().exits(3);
        unfinished.says("has not finished its initial copy of public.payments");
    }
}
