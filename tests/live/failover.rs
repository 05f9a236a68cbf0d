//! Runs that go on across a promotion, and what they say that it cost.
//!
//! `WALSOAK_DRILL_ROUNDS` sets how many failovers, and as many switchovers, the drill has.

use std::collections::BTreeSet;
use std::fs;

use walsoak::internal::Pair;

use crate::proxy::{Proxy, Which};
use crate::server::{Server, installation, versions, wait_until};
use crate::subscriber::applied;
use crate::walsoak::{Walsoak, assert_nothing_left, left_on, run};

pub fn start_pair(settings: &[(&str, &str)]) -> Pair {
    Pair::start(
        &installation("18"),
        &[&[("fsync", "off")], settings].concat(),
    )
    .unwrap()
}

pub fn primary(pair: &Pair) -> Server {
    Server(pair.primary().clone())
}

pub fn standby(pair: &Pair) -> Server {
    Server(pair.standby().clone())
}

pub fn wait_for_standby(pair: &Pair) {
    wait_until("the standby", || {
        pair.what_standby_lacks().unwrap().is_none()
    });
}

fn commit(walsoak: &mut Walsoak, count: f64) {
    let (name, labels) = (
        "walsoak_load_transactions_total",
        [r#"outcome="committed""#],
    );
    let before = walsoak.wait_for_metric(name, &labels, |_| true);
    walsoak.wait_for_metric(name, &labels, |now| now >= before + count);
}

fn wait_for_failovers(walsoak: &mut Walsoak, count: u32) {
    let labels = [r#"kind="failover""#];
    walsoak.wait_for_metric("walsoak_events_total", &labels, |seen| seen >= count.into());
}

/// Returns the stamps in the table of a load that inserts one row in each transaction.
fn stamps(server: &Server) -> BTreeSet<String> {
    let table = server.value(
        "SELECT attrelid::regclass FROM pg_attribute JOIN pg_class ON attrelid = oid
         WHERE attname = 'stamp' AND relkind = 'r'",
    );
    server
        .sql(&format!("SELECT stamp FROM {table}"))
        .concat()
        .into_iter()
        .collect()
}

#[test]
fn a_drill_of_failovers_and_switchovers_ends_with_no_finding_and_equal_tables() {
    let rounds: u32 = std::env::var("WALSOAK_DRILL_ROUNDS").map_or(1, |text| text.parse().unwrap());
    let dir = tempfile::TempDir::new().unwrap();
    let scenario = dir.path().join("drill.toml");
    let printed = Walsoak::start("workloads failover")
        .finish()
        .exits(0)
        .stdout;
    let quicker = printed
        .replace("\"5s\"", "\"1s\"")
        .replace("\"20s\"", "\"5s\"");
    fs::write(&scenario, quicker.replace("\"30s\"", "\"8s\"")).unwrap();
    for version in versions() {
        let postgres = installation(&version).program("postgres");
        let mut walsoak = Walsoak::start(&format!(
            "run --local --pg-bin {} --subscriber local --workload {} --html page.html",
            postgres.parent().unwrap().display(),
            scenario.display()
        ));
        if version.as_str() < "17" {
            walsoak
                .finish()
                .exits(2)
                .says("only on PostgreSQL 17 or newer");
            continue;
        }
        for count in 1..=2 * rounds {
            wait_for_failovers(&mut walsoak, count);
        }
        walsoak.receive(50);
        let ended = walsoak.stop().delivered_all().says("to timeline 3");
        println!("{}", ended.stdout);
        assert!(ended.count("failovers.count") >= u64::from(2 * rounds));
        assert!(ended.number("failovers.longest_gap_seconds") > 0.0);
        assert_eq!(ended.count("stream.gaps"), 0);
        assert!(
            ended.stdout.contains("rows equal the publisher's")
                && !ended.stdout.contains("pg_basebackup")
        );
        let page = fs::read_to_string(ended.dir.path().join("page.html")).unwrap();
        assert!(page.contains("to timeline 3"));
    }
}

#[test]
fn lost_phantom_and_missing_transactions_are_those_that_sql_finds() {
    let pair = start_pair(&[("synchronized_standby_slots", "")]);
    let subscriber = Server::start("18", &[("wal_retrieve_retry_interval", "200ms")]);
    let mut walsoak = Walsoak::start(&format!(
        "run '{}' --subscriber '{}' --failover-slot",
        pair.conninfo(),
        subscriber.conninfo()
    ));
    applied(&mut walsoak, 1.0);
    wait_for_standby(&pair);
    pair.disconnect_standby().unwrap();
    walsoak.receive(200);
    let former = primary(&pair);
    former.crash().unwrap();
    pair.promote().unwrap();
    wait_for_failovers(&mut walsoak, 1);

    // The former primary comes back, and must neither be written to nor keep our slots.
    former.resume().unwrap();
    former.wait_for_row(
        "SELECT 1 WHERE NOT EXISTS (SELECT FROM pg_replication_slots WHERE failover)",
    );
    let before = stamps(&former);
    let mut after = BTreeSet::new();
    wait_until("the subscriber to apply from the new primary", || {
        after = stamps(&primary(&pair));
        stamps(&subscriber)
            .iter()
            .any(|stamp| after.contains(stamp) && !before.contains(stamp))
    });
    let on_subscriber = stamps(&subscriber);
    let lost = before.difference(&after).count() as u64;
    let phantom = before
        .difference(&after)
        .filter(|stamp| on_subscriber.contains(*stamp))
        .count();
    // What lies before the first new transaction that has come will never come.
    let end = primary(&pair).value("SELECT pg_current_wal_flush_lsn()");
    subscriber.wait_for_row(&format!(
        "SELECT 1 FROM pg_stat_subscription WHERE latest_end_lsn >= '{end}'"
    ));
    let missing = after.difference(&stamps(&subscriber)).count();

    let ended = walsoak
        .stop()
        .exits(1)
        .says("synchronized_standby_slots is empty")
        .says(" lost in failovers\n");
    let (counted, unanswered) = (
        ended.count("failovers.lost_commits"),
        ended.count("load.unknown"),
    );
    println!(
        "SQL: {lost} lost, {phantom} phantom, {missing} missing\n{}",
        ended.stdout
    );
    assert!(counted >= 150 && (counted..=counted + unanswered).contains(&lost));
    assert_eq!(ended.count("failovers.lost_synchronous_commits"), 0);
    assert_eq!(ended.count("consumers.1.verify.phantom"), phantom as u64);
    assert_eq!(ended.count("consumers.1.verify.missing"), missing as u64);
    assert!((150..=lost).contains(&ended.count("verify.phantom")));
    assert_eq!(ended.count("verify.missing"), 0);
    for server in [&former, &primary(&pair), &subscriber] {
        assert_nothing_left(server);
    }
}

#[test]
fn lost_commits_fail_a_run_only_if_they_had_waited_for_a_synchronous_standby() {
    for names in ["", "standby"] {
        let pair = start_pair(&[("synchronous_standby_names", names)]);
        let (former, other) = (
            primary(&pair),
            primary(&pair).standby(&[("primary_slot_name", "")]),
        );
        let proxy = Proxy::to(&former);
        let mut walsoak = Walsoak::start(&format!("load {}", proxy.conninfo()));
        commit(&mut walsoak, 20.0);
        other.wait_for_row("SELECT 1 FROM pg_attribute WHERE attname = 'stamp'");
        other.sql("ALTER SYSTEM SET synchronous_standby_names = ''");
        other.sql("SELECT pg_reload_conf(), pg_promote()");
        commit(&mut walsoak, 50.0);
        proxy.point_at(&other);
        proxy.cut(Which::All);
        walsoak.wait_for_metric("walsoak_lost_commits_total", &[], |lost| lost > 0.0);
        assert_eq!(walsoak.metric("walsoak_publisher_timeline", &[]), Some(2.0));
        let ended = walsoak.stop();
        let survivors = stamps(&other).len() as u64;
        let (committed, lost) = (
            ended.count("load.committed"),
            ended.count("failovers.lost_commits"),
        );
        assert_eq!(committed - lost, survivors);
        let has_failed =
            ended.status == Some(1) && ended.stdout.contains("waited for a synchronous standby");
        assert_eq!(has_failed, !names.is_empty(), "{}", ended.stdout);
    }
}

#[test]
fn a_switchover_by_the_users_command_is_followed_and_leaves_nothing_on_the_demoted_primary() {
    let pair = start_pair(&[]);
    let command = "echo hush > /dev/null; until test -e done; do sleep 0.05; done";
    let mut walsoak = Walsoak::start(&format!(
        "run '{}' --failover-slot --workload mixed --at 100ms '{command}'",
        pair.conninfo()
    ));
    walsoak.wait_until_said("the command of --at 100 ms is run");
    wait_for_standby(&pair);
    let former = primary(&pair);
    former.stop().unwrap();
    pair.promote().unwrap();
    former.write_file("data/standby.signal", b"").unwrap();
    former.resume().unwrap();
    pair.reconnect_standby().unwrap();
    fs::write(walsoak.path("done"), "").unwrap();
    walsoak.wait_until_said("on the former primary");
    walsoak.receive(50);
    // The slot can now be synchronized to the demoted primary.
    wait_for_standby(&pair);

    let ended = walsoak
        .stop()
        .delivered_all()
        .says("has ended (exit status: 0)");
    assert_eq!(ended.count("failovers.lost_commits"), 0);
    assert!(!format!("{}{}{}", ended.stdout, ended.stderr, ended.report).contains("hush"));
    assert_nothing_left(&primary(&pair));
    wait_until("the standby to follow", || {
        left_on(&standby(&pair)).is_empty()
    });
}

#[test]
fn a_failover_slot_on_a_primary_that_stays_down_is_named_and_clean_drops_it_later() {
    let pair = start_pair(&[]);
    let mut walsoak =
        Walsoak::start(&format!("run '{}' --failover-slot", pair.conninfo())).measuring();
    wait_for_standby(&pair);
    let former = primary(&pair);
    former.crash().unwrap();
    primary_waits_for_no_standby(&standby(&pair));
    pair.promote().unwrap();
    wait_for_failovers(&mut walsoak, 1);
    walsoak.receive(20);
    walsoak
        .stop()
        .delivered_all()
        .says("can stop the synchronization of your own slots");

    former.write_file("data/standby.signal", b"").unwrap();
    former.resume().unwrap();
    let cleaned = Walsoak::start(&format!("clean '{}'", pair.conninfo())).finish();
    assert!(
        !cleaned
            .exits(0)
            .says("removed slot walsoak_")
            .stdout
            .contains("nothing")
    );
    assert!(
        former
            .sql("SELECT 1 FROM pg_replication_slots WHERE failover")
            .is_empty()
    );
}

#[test]
fn a_failover_counts_although_the_new_primary_was_first_reached_as_a_standby() {
    let former = Server::start("18", &[]);
    let next = former.standby(&[]);
    let proxy = Proxy::to(&former);
    let mut walsoak = Walsoak::start(&format!("watch {}", proxy.conninfo())).measuring();
    proxy.point_at(&next);
    proxy.cut(Which::All);
    next.wait_for_row("SELECT 1 FROM pg_stat_activity WHERE application_name = 'walsoak' AND backend_start < now() - '500ms'::interval");
    next.sql("SELECT pg_promote()");
    wait_for_failovers(&mut walsoak, 1);
    assert!(walsoak.stop().number("failovers.longest_gap_seconds") >= 0.5);
}

#[test]
fn a_run_never_goes_back_to_a_former_primary_and_says_so() {
    let former = Server::start("18", &[]);
    let next = former.standby(&[]);
    next.sql("SELECT pg_promote()");
    let proxy = Proxy::to(&next);
    let walsoak =
        Walsoak::start(&format!("watch {} --max-outage 2s", proxy.conninfo())).measuring();
    proxy.point_at(&former);
    proxy.cut(Which::All);
    walsoak.finish().exits(3).says("is on an earlier timeline");
}

#[test]
fn a_promotion_beside_a_running_primary_is_followed_and_both_are_cleaned() {
    let pair = start_pair(&[("synchronized_standby_slots", "")]);
    let (conninfo, former) = (pair.conninfo(), primary(&pair));
    let mut following = Walsoak::start(&format!("run '{conninfo}' --failover-slot")).measuring();
    let mut unprepared = Walsoak::start(&format!("load '{conninfo}'"));
    commit(&mut unprepared, 1.0);
    wait_for_standby(&pair);
    standby(&pair).wait_for_row("SELECT 1 FROM pg_publication HAVING count(*) = 2");
    pair.promote().unwrap();
    following.wait_for_metric("walsoak_lost_commits_total", &[], |lost| lost > 0.0);
    following.stop().says("to timeline 2");
    // The other run is alive on the former primary, so its tables stay on both.
    Walsoak::start(&format!("clean '{conninfo}'"))
        .finish()
        .exits(0);
    assert_eq!(
        primary(&pair).value("SELECT count(*) FROM pg_publication"),
        "1"
    );
    unprepared
        .stop()
        .exits(3)
        .says("came to light only after the load");
    Walsoak::start(&format!("clean '{conninfo} target_session_attrs=any'"))
        .finish()
        .exits(0);
    assert_nothing_left(&former);
    assert_nothing_left(&primary(&pair));
}

#[test]
fn a_drill_without_a_failover_is_no_pass() {
    let ended = Walsoak::start("run --local --workload failover --duration 500ms").finish();
    ended.exits(3).says("no failover happened");
}

fn primary_waits_for_no_standby(server: &Server) {
    server.sql("ALTER SYSTEM SET synchronized_standby_slots = ''");
    server.sql("SELECT pg_reload_conf()");
}

#[test]
fn what_cannot_fail_over_is_refused_and_a_command_that_fails_is_no_pass() {
    let server = Server::start("14", &[]);
    run("run", &server, "--workload failover")
        .exits(2)
        .says("use --local");
    run("run", &server, "--failover-slot")
        .exits(2)
        .says("needs PostgreSQL 17");
    run("run", &server, "--at hush 5s")
        .exits(2)
        .says("--at takes a time and then a command");
    let ended = run("run", &server, "--at 0s 'exit 7' --duration 500ms");
    ended.exits(3).says("exit status: 7");
    assert_nothing_left(&server);
}
