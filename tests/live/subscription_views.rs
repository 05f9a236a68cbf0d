//! A user's subscription in the summary, the page and the metrics.

use crate::dashboard::prometheus::Prometheus;
use crate::dashboard::{OF_TROUBLED_SUBSCRIPTION, list, query};
use crate::pair::{Pair, SALE};
use crate::server::{rows, wait_until};
use crate::subject_views::{assert_in_order, page};
use crate::walsoak::{Ended, free_port};

const WAIT: &str = "walsoak_consumer_wait_seconds_total";
const TABLES: &str = "walsoak_consumer_tables";
const ON_LOCK: [&str; 2] = [r#"process="apply""#, r#"wait="Lock:relation""#];

/// Makes a table that takes minutes to copy, and publishes it. Its name is not safe for a page.
fn publish_slow_table(pair: &Pair) {
    let create = r#"CREATE TABLE "<Slow>" (id int PRIMARY KEY, filler text)"#;
    pair.subscriber.sql(&format!(
        r#"{create};
        CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_sleep(0.01); RETURN NEW; END';
        CREATE TRIGGER pause BEFORE INSERT ON "<Slow>" FOR EACH ROW EXECUTE FUNCTION pause();
        ALTER TABLE "<Slow>" ENABLE ALWAYS TRIGGER pause"#
    ));
    pair.publisher.sql(&format!(
        r#"{create};
        INSERT INTO "<Slow>" SELECT n, repeat('x', 500) FROM generate_series(1, 30000) n;
        ANALYZE "<Slow>""#
    ));
}

/// Returns the time of day that the views must give the run file's diagnosis of `cause`.
fn time_of_day(ended: &Ended, cause: &str) -> String {
    let mut diagnoses = list(&ended.report["diagnoses"]).iter();
    let found = diagnoses.find(|diagnosis| diagnosis["cause"] == cause);
    let found = found.unwrap_or_else(|| panic!("no {cause} in\n{}", ended.stdout));
    let start: jiff::Timestamp = ended.report["started_at"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    let offset = jiff::SignedDuration::from_secs_f64(found["from_seconds"].as_f64().unwrap());
    // A run across midnight has the date before this.
    format!("{} UTC for ", (start + offset).strftime("%T"))
}

#[test]
fn a_lock_and_a_conflict_show_in_every_view() {
    let pair = Pair::shop();
    let mut walsoak = pair.watch("--html page.html").measuring();
    walsoak.wait_for_metric(TABLES, &[r#"state="ready""#], |count| count == 4.0);
    assert_eq!(walsoak.metric("walsoak_consumer_enabled", &[]), Some(1.0));

    let mut locker = pair.subscriber.session();
    rows(&mut locker, "BEGIN; LOCK payments");
    pair.publisher.sql(SALE);
    let waited = walsoak.wait_for_metric(WAIT, &ON_LOCK, |seconds| seconds > 4.0);
    assert!(walsoak.scrape().contains(&format!("# TYPE {WAIT} counter")));
    rows(&mut locker, "COMMIT");
    walsoak.wait_for_metric("walsoak_subscriber_seconds_count", &[], |count| count > 0.0);

    pair.subscriber.sql("INSERT INTO orders VALUES (2)");
    pair.publisher.sql(SALE);
    walsoak.wait_until_said("insert_exists conflict");
    let conflicts = "walsoak_consumer_conflicts_total";
    walsoak.wait_for_metric(conflicts, &[r#"type="insert_exists""#], |count| count > 0.0);
    let errors = "walsoak_consumer_errors_total";
    walsoak.wait_for_metric(errors, &[r#"type="apply""#], |count| count > 0.0);
    let ended = walsoak.stop();

    let mut waits = list(&ended.report["consumers"][1]["waits"]["by_wait"]).iter();
    let in_file = waits.find(|time| time["wait"] == "Lock:relation").unwrap();
    assert!(in_file["seconds"].as_f64().unwrap() >= waited - 0.001);
    assert!(ended.stderr.contains("subscription copy behind"));
    let lock_time = time_of_day(&ended, "lock");
    let parts = [
        "\n\nsubscription copy ",
        "\nvisible after",
        "1 commit had not become visible",
        "insert_exists conflict",
        "4 of 4 ready",
        "\nsampled for",
        "Lock:relation",
        "public.payments",
        "reader received",
        "[lock], at ",
        &lock_time,
    ];
    assert_in_order(&ended.stdout, &parts);
    assert!(!ended.stdout.contains("other slot"), "{}", ended.stdout);
    let parts = [
        "subscription copy: p99 lag",
        &lock_time,
        "<rect class=\"episode\"",
        ">lock</text>",
        "<td>Lock:relation</td>",
        "<td>public.orders</td><td>ready</td>",
    ];
    assert_in_order(&page(&ended), &parts);
}

#[test]
fn without_a_slot_a_copy_shows_its_progress_and_no_view_has_a_reader() {
    let port = free_port();
    let prometheus = Prometheus::start(port);
    let pair = Pair::shop();
    publish_slow_table(&pair);
    prometheus.wait_until_scraping();
    let flags = format!("--no-slot --html page.html --metrics-addr 127.0.0.1:{port}");
    let mut walsoak = pair.watch(&flags);
    walsoak.metrics_port = port;
    walsoak.wait_for_metric(TABLES, &[r#"state="absent""#], |count| count == 1.0);

    // The apply worker skips an update of a missing row, and counts a conflict.
    pair.publisher.sql(SALE);
    pair.subscriber
        .wait_for_row("DELETE FROM orders RETURNING 1");
    pair.publisher.sql("UPDATE orders SET status = 'paid'");
    pair.subscriber
        .sql("ALTER SUBSCRIPTION copy REFRESH PUBLICATION");
    walsoak.wait_until_said(" a second, about ");
    for name in OF_TROUBLED_SUBSCRIPTION {
        let may_be_zero = name == "Initial copy: tables/done";
        wait_until(name, || {
            let peak = prometheus.peak(query(name));
            peak.is_some_and(|peak| peak > 0.0 || may_be_zero)
        });
    }
    let ended = walsoak.stop();

    let parts = [
        "\n\nsubscription copy ",
        "1 update_missing conflict",
        "4 of 5 ready",
        "1 being copied: public.<Slow>",
        "\ninitial copy",
        "\ntable sync workers",
    ];
    assert_in_order(&ended.stdout, &parts);
    let page = page(&ended);
    assert!(page.contains("<td>public.&lt;Slow&gt;</td>") && !page.contains("<Slow>"));
    for view in [&ended.stdout, &ended.stderr, &page] {
        for absent in [
            "reader lag",
            "reader behind",
            "reader received",
            "p50",
            "p99",
            "samples<",
        ] {
            assert!(!view.contains(absent), "{absent} in\n{view}");
        }
    }
}
