//! When a consumer is in trouble, the cause that is named is the true one.

use std::fs;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::proxy::{Proxy, Which};
use crate::recovery::{TERMINATE, wait_for_events};
use crate::server::{Server, rows, wait_until};
use crate::subscriber::{applied, assert_both_clean, pair};
use crate::walsoak::{Ended, Walsoak, assert_nothing_left, left_on, run, start};
use crate::watch::with_table;

const FAILOVER_SLOT: &str =
    "SELECT pg_create_logical_replication_slot('mine', 'pgoutput', failover => true)";

/// Commits each of `ids` on its own.
fn insert_each(server: &Server, ids: impl IntoIterator<Item = u32>) {
    let mut session = server.session();
    for id in ids {
        rows(&mut session, &format!("INSERT INTO t VALUES ({id})"));
    }
}

/// The ids of the rows that `tail` has printed in whole lines.
fn printed_ids(stdout: &str) -> Vec<u32> {
    let mut ids = Vec::new();
    for line in stdout.lines() {
        let message: Value = serde_json::from_str(line).unwrap_or_default();
        if let Some(id) = message["new"]["id"].as_str() {
            ids.push(id.parse().unwrap());
        }
    }
    ids
}

#[track_caller]
fn wait_until_printed(walsoak: &mut Walsoak, id: u32) {
    walsoak.wait_for(&format!("row {id}"), |walsoak| {
        let ids = printed_ids(&walsoak.read("stdout"));
        ids.contains(&id).then_some(())
    });
}

/// Waits for `tail` to end by itself, without going on to the row `id`.
#[track_caller]
fn finish_before_row(mut walsoak: Walsoak, id: u32) -> Ended {
    wait_until("tail to end", || {
        let ids = printed_ids(&walsoak.read("stdout"));
        assert!(!ids.contains(&id), "it went on: {ids:?}");
        walsoak.child.try_wait().unwrap().is_some()
    });
    walsoak.finish()
}

/// Makes a standby that could synchronize the failover slots of `primary`.
fn standby_of(primary: &Server) -> Server {
    primary.sql("SELECT pg_create_physical_replication_slot('standby', true)");
    let settings = [
        ("primary_slot_name", "standby"),
        ("hot_standby_feedback", "on"),
    ];
    let standby = primary.standby(&settings);
    let conninfo = primary.conninfo();
    standby.sql(&format!("ALTER SYSTEM SET primary_conninfo = '{conninfo}'"));
    standby.stop().unwrap();
    standby.resume().unwrap();
    standby
}

fn wait_until_replayed(primary: &Server, standby: &Server) {
    let end = primary.value("SELECT pg_current_wal_flush_lsn()");
    standby.wait_for_row(&format!(
        "SELECT 1 WHERE pg_last_wal_replay_lsn() >= '{end}'"
    ));
}

/// A primary with the failover slot `mine`, and a standby that has a copy of it.
fn pair_with_failover_slot() -> (Server, Server) {
    let primary = with_table("18", &[("autovacuum", "off")]);
    let standby = standby_of(&primary);
    primary.sql(FAILOVER_SLOT);
    wait_until_replayed(&primary, &standby);
    standby.sql("SELECT pg_sync_replication_slots()");
    standby.wait_for_row("SELECT 1 FROM pg_replication_slots WHERE synced AND NOT temporary");
    (primary, standby)
}

fn promote(standby: &Server) {
    assert_eq!(standby.value("SELECT pg_promote()"), "t");
}

/// Keeps a server's process stopped for as long as it lives.
struct Paused(Pid);

impl Paused {
    fn process(pid: &str) -> Paused {
        let pid = Pid::from_raw(pid.parse().unwrap());
        kill(pid, Signal::SIGSTOP).unwrap();
        Paused(pid)
    }
}

impl Drop for Paused {
    fn drop(&mut self) {
        let _ = kill(self.0, Signal::SIGCONT);
    }
}

#[test]
fn a_database_that_takes_no_connections_for_a_while_has_lost_no_slot() {
    let server = with_table("18", &[]);
    let mut walsoak = start("tail", &server, "--publication p --durable-slot").measuring();
    let (mut inside, mut outside) = (server.session(), server.session_in("template1"));
    rows(
        &mut outside,
        "ALTER DATABASE postgres ALLOW_CONNECTIONS false",
    );
    assert_eq!(rows(&mut outside, TERMINATE).len(), 1);
    walsoak.wait_until_said("keeps trying");
    rows(&mut inside, "INSERT INTO t VALUES (1)");
    rows(
        &mut outside,
        "ALTER DATABASE postgres ALLOW_CONNECTIONS true",
    );
    wait_until_printed(&mut walsoak, 1);
    assert_eq!(walsoak.stop().exits(0).count("stream.gaps"), 0);
    assert_nothing_left(&server);
}

#[test]
fn a_failover_slot_waits_for_its_absent_standby_and_names_it_once() {
    let server = with_table("18", &[]);
    server.sql("SELECT pg_create_physical_replication_slot('away', true)");
    server.sql(FAILOVER_SLOT);
    let wait_for_standbys = |names: &str| {
        let setting = "synchronized_standby_slots";
        server.sql(&format!("ALTER SYSTEM SET {setting} = '{names}'"));
        server.sql("SELECT pg_reload_conf()");
        server.wait_for_row(&format!(
            "SELECT 1 WHERE current_setting('{setting}') = '{names}'"
        ));
    };
    wait_for_standbys("away");
    insert_each(&server, [1]);
    let mut walsoak = start("tail", &server, "--publication p --consume-slot mine");
    walsoak.wait_for("the server to repeat its warning", |_| {
        let warnings = server.log().matches("does not have active_pid").count();
        (warnings > 10).then_some(())
    });
    wait_for_standbys("");
    wait_until_printed(&mut walsoak, 1);
    let ended = walsoak.stop().exits(0);
    assert_eq!(ended.stderr.matches("the server says").count(), 1);
    assert_eq!(ended.says("\"away\"").count("stream.reconnects"), 0);
}

#[test]
fn a_slot_that_was_made_again_while_the_reader_was_away_is_not_read_on_in_silence() {
    let server = with_table("14", &[]);
    let create = "SELECT pg_create_logical_replication_slot('mine', 'pgoutput')";
    server.sql(create);
    let proxy = Proxy::to(&server);
    let flags = "--publication p --consume-slot mine";
    let walsoak = Walsoak::start(&format!("tail {} {flags}", proxy.conninfo())).measuring();
    proxy.keep_reader_out(true);
    server.wait_for_row(
        "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE NOT active",
    );
    insert_each(&server, [1]);
    server.sql(create);
    insert_each(&server, [2]);
    proxy.keep_reader_out(false);
    finish_before_row(walsoak, 2)
        .exits(1)
        .says("slot mine has moved on");
}

#[test]
fn a_failover_to_a_standby_that_trails_skips_no_commit() {
    let (primary, standby) = pair_with_failover_slot();
    let proxy = Proxy::to(&primary);
    let flags = "--publication p --consume-slot mine";
    let mut walsoak = Walsoak::start(&format!("tail {} {flags}", proxy.conninfo())).measuring();
    promote(&standby);
    insert_each(&primary, 1..=20);
    wait_until_printed(&mut walsoak, 20);
    insert_each(&standby, 1001..=1500);
    proxy.point_at(&standby);
    proxy.cut(Which::All);
    finish_before_row(walsoak, 1500)
        .exits(3)
        .says("failed over to timeline 2")
        .says("a new run goes on");

    let mut again = start("tail", &standby, flags);
    wait_until_printed(&mut again, 1500);
    let ids = printed_ids(&again.stop().exits(0).stdout);
    assert_eq!(ids, Vec::from_iter(1001..=1500));
}

#[test]
fn a_switchover_waits_for_the_promotion_and_then_goes_on_without_a_gap() {
    let (primary, standby) = pair_with_failover_slot();
    let proxy = Proxy::to(&primary);
    let flags = "--publication p --consume-slot mine";
    let mut walsoak = Walsoak::start(&format!("tail {} {flags}", proxy.conninfo())).measuring();
    insert_each(&primary, 1..=3);
    wait_until_printed(&mut walsoak, 3);
    wait_until_replayed(&primary, &standby);
    primary.stop().unwrap();
    proxy.point_at(&standby);
    walsoak.wait_until_said("keeps trying: cannot use replication slot");
    promote(&standby);
    insert_each(&standby, 4..=6);
    wait_until_printed(&mut walsoak, 6);
    assert_eq!(printed_ids(&walsoak.stop().stdout), [1, 2, 3, 4, 5, 6]);
}

#[test]
fn a_durable_slot_that_a_switchover_leaves_behind_is_named() {
    let primary = with_table("18", &[]);
    let standby = standby_of(&primary);
    let watch_through = |proxy: &Proxy| {
        let flags = "--publication p --durable-slot";
        Walsoak::start(&format!("watch {} {flags}", proxy.conninfo())).measuring()
    };
    let proxies = [Proxy::to(&primary), Proxy::to(&primary)];
    let (disconnected, connected) = (watch_through(&proxies[0]), watch_through(&proxies[1]));
    promote(&standby);
    for proxy in &proxies {
        proxy.point_at(&standby);
    }
    proxies[0].cut(Which::All);
    let disconnected = disconnected.finish().exits(3);
    // This one still reads from the former server, but its cleanup reaches the new one.
    connected.signal(Signal::SIGINT);
    let connected = connected.finish();

    let left = left_on(&primary);
    assert_eq!(left.len(), 2);
    let reports = format!("{}{}", disconnected.report, connected.report);
    for slot in left {
        let text = format!("{slot} is left on the former server");
        assert!(reports.contains(&text), "{reports}");
    }
    assert!(!reports.contains("what it held is lost"), "{reports}");
}

#[test]
fn the_slot_of_our_subscription_is_named_when_a_switchover_leaves_it_behind() {
    let (primary, subscriber, flag) = pair("18", "18");
    let standby = standby_of(&primary);
    let proxy = Proxy::to(&primary);
    let mut walsoak = Walsoak::start(&format!("run {} {flag} --rate 20", proxy.conninfo()));
    applied(&mut walsoak, 1.0);
    let slot = subscriber.value("SELECT subslotname FROM pg_subscription");
    wait_until_replayed(&primary, &standby);
    promote(&standby);
    proxy.point_at(&standby);
    proxy.cut(Which::All);
    let ended = walsoak.finish();
    assert_ne!(ended.status, Some(0));
    ended.says(&format!("slot {slot} is left on the former server"));
}

#[test]
fn a_walsender_that_is_busy_past_its_timeout_is_lag_and_not_a_lost_connection() {
    let server = with_table("18", &[("wal_sender_timeout", "5s")]);
    let mut walsoak = start("watch", &server, "--publication p").measuring();
    // It is stopped where it waits, and so holds no lock.
    let paused =
        Paused::process(&server.wait_for_row(
            "SELECT pid FROM pg_stat_activity WHERE wait_event = 'WalSenderWaitForWal'",
        ));
    insert_each(&server, [1]);
    walsoak.wait_for("the silence to outlast the timeout", |walsoak| {
        let said = walsoak.read("stderr");
        assert!(!said.contains("stream_lost"), "{said}");
        let behind = walsoak.metric("walsoak_behind_seconds", &[])?;
        (behind > 6.5).then_some(())
    });
    drop(paused);
    insert_each(&server, [2]);
    walsoak.wait_for_metric("walsoak_stream_rows_total", &[], |rows| rows > 0.0);
    let ended = walsoak.stop().exits(0).says("still holds its slot");
    assert_eq!(ended.count("stream.reconnects"), 0);
    assert!(ended.number("seconds.lag.max") > 6.0);
}

/// Restarts `server` with a clock that [`set_clock`] can set.
fn restart_under_faketime(server: &Server) {
    let output = Command::new("faketime")
        .args(["-f", "+0", "printenv", "LD_PRELOAD"])
        .output()
        .expect("faketime is not installed: run `scripts/install-tool faketime faketime`");
    set_clock(server, "+0");
    server.stop().unwrap();
    let installation = server.installation();
    let mut pg_ctl = installation.command(installation.program("pg_ctl"));
    pg_ctl
        .current_dir(server.dir())
        .args(["start", "--pgdata=data", "--log=log"])
        .env("LD_PRELOAD", String::from_utf8_lossy(&output.stdout).trim())
        .env("FAKETIME_TIMESTAMP_FILE", server.dir().join("clock"))
        .env("FAKETIME_NO_CACHE", "1")
        .env("DONT_FAKE_MONOTONIC", "1");
    assert!(pg_ctl.output().unwrap().status.success());
}

fn set_clock(server: &Server, offset: &str) {
    let next = server.write_file("next-clock", offset.as_bytes()).unwrap();
    fs::rename(next, server.dir().join("clock")).unwrap();
}

#[test]
fn a_step_of_the_servers_clock_neither_adds_lag_nor_hides_it() {
    let server = Server::start("18", &[("wal_sender_timeout", "60s")]);
    restart_under_faketime(&server);
    let proxy = Proxy::to(&server);
    for delay in [0.0, 0.5] {
        proxy.delay(std::time::Duration::from_secs_f64(delay));
        let flags = "--rate 200 --durable-slot";
        let mut walsoak = Walsoak::start(&format!("run {} {flags}", proxy.conninfo()));
        for offset in ["+20", "+0", "-20", "+0"] {
            walsoak.receive(100);
            set_clock(&server, offset);
        }
        walsoak.receive(200);
        let ended = walsoak.stop().delivered_all().says("clock_step");
        let (least, most) = (
            ended.number("seconds.lag.min"),
            ended.number("seconds.lag.max"),
        );
        assert!(least >= delay / 2.0, "{least}");
        assert!(
            most < ended.number("seconds.end_to_end.max") + 1.0,
            "{most}"
        );
        assert!(2 * ended.count("seconds.lag.count") > ended.count("stream.committed"));
    }
}

#[test]
fn a_copied_slot_that_is_lost_gets_advice_that_can_be_followed() {
    let server = with_table("18", &[]);
    server.sql("SELECT pg_create_logical_replication_slot('theirs', 'pgoutput')");
    let flags = "--publication p --copy-slot theirs";
    let mut walsoak = start("tail", &server, flags).measuring();
    server.wait_for_row(TERMINATE);
    wait_for_events(&mut walsoak, "gap", 1);
    insert_each(&server, [1]);
    let ended = walsoak.stop().exits(3);
    assert!(!ended.stderr.contains("--durable-slot"), "{}", ended.stderr);
    ended.says("Run again to read what theirs still holds");
    let again = run("tail", &server, &format!("{flags} --transactions 1")).exits(0);
    assert_eq!(printed_ids(&again.stdout), [1]);
}

/// Runs with a subscriber, does `harm` to the subscription of that name, and expects `cause`.
#[track_caller]
fn assert_subscription_stops(cause: &str, harm: impl FnOnce(&Server, &str) -> Option<Paused>) {
    let (publisher, subscriber, flag) = pair("18", "18");
    let mut walsoak = start("run", &publisher, &format!("{flag} --rate 20"));
    applied(&mut walsoak, 1.0);
    let name = subscriber.value("SELECT subname FROM pg_subscription");
    let paused = harm(&subscriber, &name);
    let ended = walsoak.finish().exits(1).says(cause);
    drop(paused);
    assert!(!ended.stdout.contains("keeps failing"), "{}", ended.stdout);
    assert_both_clean(&publisher, &subscriber);
}

#[test]
fn a_subscription_that_was_disabled_is_called_that() {
    assert_subscription_stops("was disabled on the subscriber", |subscriber, name| {
        subscriber.sql(&format!("ALTER SUBSCRIPTION {name} DISABLE"));
        None
    });
}

#[test]
fn a_subscription_that_was_dropped_is_called_that() {
    assert_subscription_stops("was dropped on the subscriber", |subscriber, name| {
        subscriber.sql(&format!("DROP SUBSCRIPTION {name}"));
        None
    });
}

#[test]
fn an_apply_worker_that_cannot_connect_is_not_said_to_fail_at_applying() {
    assert_subscription_stops("without an apply error", |subscriber, name| {
        // The subscriber itself refuses this password, which takes long enough to be seen.
        let conninfo = format!("{} password=wrong", subscriber.conninfo());
        subscriber.sql(&format!(
            "ALTER SUBSCRIPTION {name} CONNECTION '{conninfo}'"
        ));
        None
    });
}

#[test]
fn an_apply_worker_that_is_never_started_again_is_called_that() {
    assert_subscription_stops("starts no apply worker", |subscriber, _| {
        let paused = Paused::process(&subscriber.wait_for_row(
            "SELECT pid FROM pg_stat_activity WHERE wait_event = 'LogicalLauncherMain'",
        ));
        subscriber.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_subscription");
        Some(paused)
    });
}
