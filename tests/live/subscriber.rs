//! A real subscriber beside our reader.

use crate::lag::load_table;
use crate::proxy::Proxy;
use crate::server::{Server, rows, versions, wait_for, wait_until};
use crate::walsoak::{Walsoak, assert_nothing_left, left_on, run, start};

/// A publisher, a subscriber, and the flag that names the second.
pub fn pair(publisher: &str, subscriber: &str) -> (Server, Server, String) {
    let subscriber = Server::start(subscriber, &[("wal_retrieve_retry_interval", "200ms")]);
    let flag = format!("--subscriber '{}'", subscriber.conninfo());
    (Server::start(publisher, &[]), subscriber, flag)
}

#[track_caller]
pub fn assert_both_clean(publisher: &Server, subscriber: &Server) {
    assert_nothing_left(publisher);
    assert_nothing_left(subscriber);
    assert!(
        subscriber
            .sql("SELECT subname::text FROM pg_subscription UNION ALL SELECT gid FROM pg_prepared_xacts")
            .is_empty()
    );
}

/// Makes each insert into any new table take this long.
pub fn slow_down(subscriber: &Server, seconds: f64) {
    subscriber.sql(&format!(
        "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep({seconds}); RETURN NEW; END $$;
         CREATE FUNCTION slow_down() RETURNS event_trigger LANGUAGE plpgsql AS $$ DECLARE t text; BEGIN
           SELECT object_identity INTO t FROM pg_event_trigger_ddl_commands() WHERE object_type = 'table';
           EXECUTE format('CREATE TRIGGER slow BEFORE INSERT ON %s FOR EACH ROW EXECUTE FUNCTION public.slow()', t);
           EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER slow', t); END $$;
         CREATE EVENT TRIGGER slow_down ON ddl_command_end WHEN TAG IN ('CREATE TABLE') EXECUTE FUNCTION slow_down()",
    ));
}

pub fn applied(walsoak: &mut Walsoak, commits: f64) {
    walsoak.wait_for_metric("walsoak_subscriber_seconds_count", &[], |count| {
        count >= commits
    });
}

#[test]
fn torture_ends_with_equal_tables_from_and_to_every_version() {
    let upgrades = versions()
        .into_iter()
        .flat_map(|version| [(version.clone(), "18".to_owned()), ("18".into(), version)]);
    for (from, to) in upgrades.collect::<std::collections::BTreeSet<_>>() {
        let (publisher, subscriber, flag) = pair(&from, &to);
        let ended = run(
            "run",
            &publisher,
            &format!("{flag} --workload torture --seed 2 --duration 3s"),
        )
        .delivered_all();
        assert_eq!(
            ended.count("seconds.subscriber.count"),
            ended.count("stream.committed")
        );
        assert!(ended.count("subscriber.compared.rows") > 1000);
        let streaming = if publisher.major().min(subscriber.major()) >= 16 {
            "parallel"
        } else {
            "on"
        };
        assert_eq!(ended.report["subscriber"]["streaming"], streaming);
        ended
            .says("rows equal the publisher's")
            .says("(publisher and subscriber)");
        assert_both_clean(&publisher, &subscriber);
    }
}

#[test]
fn a_local_subscriber_follows_ddl_in_binary() {
    let bin = crate::server::installation("17.4").program("");
    let flags = format!(
        "--subscriber local --subscriber-pg-bin {} --workload ddl --binary --rate max --transactions 200",
        bin.display()
    );
    let ended = Walsoak::start(&format!("run --local {flags}"))
        .finish()
        .exits(0);
    assert_eq!(
        (
            ended.count("subscriber.apply_errors"),
            &ended.report["subscriber"]["server"]["version"]
        ),
        (0, &"17.4".into())
    );
    for processes in ["walsenders", "apply_workers"] {
        assert!(ended.number(&format!("{processes}.cpu_seconds")) > 0.0);
        assert!((1e6..1e8).contains(&ended.number(&format!("{processes}.peak_memory_bytes"))));
    }
    ended.says("apply workers").says("of CPU");
}

#[test]
fn a_lock_on_the_subscriber_shows_there_and_not_in_lag_and_the_limits_judge_it() {
    let (publisher, subscriber, flag) = pair("18", "18");
    let mut walsoak = start(
        "run",
        &publisher,
        &format!("{flag} --max-p99-lag 2s --max-behind 2s"),
    );
    applied(&mut walsoak, 5.0);
    let mut locker = subscriber.session();
    rows(
        &mut locker,
        &format!("BEGIN; LOCK {}", load_table(&publisher)),
    );
    subscriber.wait_for_row("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'relation'");
    rows(&mut locker, "SELECT pg_sleep(3); COMMIT");
    let ended = walsoak
        .stop()
        .exits(1)
        .says("p99 lag of load insert on the subscriber")
        .says("the subscriber fell");
    assert!(ended.number("seconds.subscriber.max") >= 3.0 && ended.number("seconds.lag.p50") < 0.5);
}

#[test]
fn a_commit_counts_as_visible_only_once_it_is() {
    let (publisher, subscriber, flag) = pair("18", "18");
    slow_down(&subscriber, 0.001);
    // A streamed transaction is applied after its commit has been received.
    let flags =
        format!("{flag} --rows 1000 --transactions 1 --streaming on --decoding-work-mem 64kB");
    assert!(
        run("run", &publisher, &flags)
            .delivered_all()
            .number("seconds.subscriber.min")
            >= 1.0
    );
}

#[test]
fn a_row_deleted_or_changed_on_the_subscriber_fails_the_run() {
    let (publisher, subscriber, flag) = pair("18", "18");
    for (tamper, fault) in [
        (
            "DELETE FROM {} WHERE id = (SELECT min(id) FROM {})",
            "rows, and the publisher",
        ),
        (
            "UPDATE {} SET c1 = '' WHERE id = (SELECT min(id) FROM {})",
            "other values",
        ),
    ] {
        let walsoak = start("run", &publisher, &flag).measuring();
        subscriber.wait_for_row(&format!(
            "{} RETURNING 1",
            tamper.replace("{}", &load_table(&publisher))
        ));
        walsoak
            .stop()
            .exits(1)
            .says("differs on the subscriber")
            .says(fault);
    }
}

#[test]
fn apply_errors_are_reported_and_end_the_run() {
    for version in versions() {
        let (publisher, subscriber, flag) = pair("18", &version);
        let mut walsoak = start("run", &publisher, &flag);
        applied(&mut walsoak, 1.0);
        subscriber.sql(&format!(
            "ALTER TABLE {} ADD CHECK (false) NOT VALID",
            load_table(&publisher)
        ));
        let ended = walsoak.finish().exits(1).says("keeps failing to apply");
        assert!(subscriber.major() < 15 || ended.count("subscriber.apply_errors") > 0);
        assert_both_clean(&publisher, &subscriber);
    }
}

#[test]
fn the_wal_guard_covers_the_subscriptions_slot() {
    // A stopped apply worker is given a few of these intervals, so only the guard can end the run.
    let subscriber = Server::start("18", &[("wal_retrieve_retry_interval", "1h")]);
    let publisher = Server::start("18", &[]);
    let flags = format!(
        "--subscriber '{}' --row-bytes 20kB --max-retained-wal 16MB",
        subscriber.conninfo()
    );
    let mut walsoak = start("run", &publisher, &flags).measuring();
    let name = subscriber.value("SELECT subname FROM pg_subscription");
    let slot = subscriber.value("SELECT subslotname FROM pg_subscription");
    subscriber.sql(&format!("ALTER SUBSCRIPTION {name} DISABLE"));
    // A slot frees WAL only up to such a record. Without them, the reader's slot would trip too.
    let mut session = publisher.session();
    wait_for("the guard to end the run", || {
        rows(&mut session, "SELECT pg_log_standby_snapshot()");
        walsoak.child.try_wait().unwrap()
    });
    walsoak
        .finish()
        .exits(1)
        .says(&format!("slot {slot} retained"))
        .says("past --max-retained-wal");
    assert_both_clean(&publisher, &subscriber);
}

#[test]
fn clean_covers_the_subscription() {
    let (publisher, subscriber, flag) = pair("18", "18");
    drop(start("run", &publisher, &format!("{flag} --workload two-phase")).measuring());
    assert!(
        left_on(&publisher)
            .iter()
            .any(|object| object.starts_with("slot") && object.ends_with("_0"))
    );
    wait_until("the run to be dead", || {
        run("clean", &publisher, &format!("{flag} --dry-run"))
            .stdout
            .matches("schema")
            .count()
            == 2
    });
    // The publisher alone first, while the subscription still reads its slot.
    run("clean", &publisher, "").exits(0).says("removed slot");
    run("clean", &publisher, &flag)
        .exits(0)
        .says("removed subscription");
    assert_both_clean(&publisher, &subscriber);
}

#[test]
fn an_ordinary_role_is_told_what_it_needs_and_needs_no_more() {
    let (publisher, subscriber, _) = pair("18", "18");
    subscriber
        .sql("CREATE ROLE dba LOGIN PASSWORD 'hunter2'; GRANT CREATE ON DATABASE postgres TO dba");
    let flag = format!(
        "--subscriber '{} user=dba password=hunter2'",
        subscriber.conninfo()
    );
    run("check", &publisher, &flag)
        .exits(1)
        .says("GRANT pg_create_subscription TO dba");
    subscriber.sql("GRANT pg_create_subscription TO dba");
    let passwordless = format!(
        "'host={} port={} user=postgres'",
        publisher.dir().display(),
        publisher.port()
    );
    Walsoak::start(&format!("check {passwordless} {flag}"))
        .finish()
        .exits(1)
        .says("must log in with a password");
    run("check", &publisher, &flag).exits(0);
    let ended = run("run", &publisher, &format!("{flag} --transactions 50")).delivered_all();
    let output = [ended.report.to_string(), ended.stdout, ended.stderr].concat();
    let conninfo = publisher.conninfo();
    let publishers_password = conninfo
        .split(' ')
        .find_map(|pair| pair.strip_prefix("password="));
    for secret in ["password=", "hunter2", publishers_password.unwrap()] {
        assert!(!output.contains(secret), "{output}");
    }
    assert_both_clean(&publisher, &subscriber);
}

#[test]
fn the_subscriber_goes_to_the_address_that_it_is_given() {
    let (publisher, subscriber, flag) = pair("18", "18");
    let proxy = Proxy::to(&publisher);
    proxy.delay(std::time::Duration::from_millis(300));
    let port = proxy
        .conninfo()
        .trim_end_matches('\'')
        .rsplit('=')
        .next()
        .unwrap()
        .to_owned();
    let ended = run(
        "run",
        &publisher,
        &format!("{flag} --publisher-address 127.0.0.1:{port} --transactions 20"),
    )
    .delivered_all();
    assert!(ended.number("seconds.subscriber.min") > 0.29);
    let nowhere = format!(
        "{flag} --publisher-address 127.0.0.1:{}",
        crate::walsoak::free_port()
    );
    run("run", &publisher, &nowhere)
        .exits(2)
        .says("cannot subscribe");
    assert!(!subscriber.log().contains("password="));
    assert_both_clean(&publisher, &subscriber);
}

#[test]
fn another_database_of_the_publisher_will_do_but_not_the_same() {
    let server = Server::start("18", &[]);
    server.sql("CREATE DATABASE other");
    run(
        "run",
        &server,
        &format!("--subscriber '{}'", server.conninfo()),
    )
    .exits(2)
    .says("the publisher's own database");
    run(
        "run",
        &server,
        &format!(
            "--subscriber '{} dbname=other' --transactions 20",
            server.conninfo()
        ),
    )
    .delivered_all();
    assert_both_clean(&server, &server);
}
