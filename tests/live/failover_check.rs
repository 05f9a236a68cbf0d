//! `check` says whether a slot would survive a failover, and a real promotion bears it out.

use crate::server::{Server, wait_until};
use crate::walsoak::{Ended, Walsoak, run};

/// This is in `primary_conninfo`, where it must neither be shown nor count as a dbname.
const SECRET: &str = "hush dbname=hush";

fn check(primary: &Server, standby: &Server) -> Ended {
    let ended = run(
        "check",
        primary,
        &format!("--standby '{}'", standby.conninfo()),
    );
    let output = format!("{}{}", ended.stdout, ended.stderr);
    assert!(!output.contains("hush") && !output.contains("password"));
    ended
}

/// Returns the names of the lines that are failures.
fn failures(ended: &Ended) -> Vec<&str> {
    let mut names = Vec::new();
    for line in ended.stdout.lines() {
        if let Some(rest) = line.strip_prefix("failure  ") {
            names.extend(rest.split("  ").next());
        }
    }
    assert_eq!(ended.status, Some(i32::from(!names.is_empty())));
    names
}

fn set(server: &Server, name: &str, value: &str) {
    server.sql(&format!("ALTER SYSTEM SET {name} = $v${value}$v$"));
    server.sql("SELECT pg_reload_conf()");
    wait_until(name, || server.value(&format!("SHOW {name}")) == value);
}

/// Returns a `primary_conninfo` without a dbname. The socket asks for no password.
fn conninfo_for_standby(primary: &Server) -> String {
    let (dir, port) = (primary.dir().display(), primary.port());
    format!("host={dir} port={port} user=postgres password='{SECRET}'")
}

fn wait_until_streaming(primary: &Server, standby: &Server) {
    let end = primary.value("SELECT pg_current_wal_flush_lsn()");
    standby.wait_for_row(&format!(
        "SELECT 1 FROM pg_stat_wal_receiver
         WHERE status = 'streaming' AND pg_last_wal_replay_lsn() >= '{end}'"
    ));
}

/// Sets `standby` up to synchronize the slots of `primary`, through a new physical slot.
fn follow(primary: &Server, standby: &Server) {
    primary.sql("SELECT pg_create_physical_replication_slot('db2', true)");
    set(primary, "synchronized_standby_slots", "db2");
    let conninfo = format!("{} dbname = postgres", conninfo_for_standby(primary));
    standby.sql(&format!(
        "ALTER SYSTEM SET primary_conninfo = $v${conninfo}$v$"
    ));
    standby.sql("ALTER SYSTEM SET primary_slot_name = db2");
    standby.sql("ALTER SYSTEM SET hot_standby_feedback = on");
    standby.sql("ALTER SYSTEM SET sync_replication_slots = on");
    standby.stop().unwrap();
    standby.resume().unwrap();
    wait_until_streaming(primary, standby);
}

#[test]
fn a_slot_survives_once_the_remedies_are_followed_and_then_blocks_the_former_primary() {
    let primary = Server::start("17", &[("autovacuum", "off")]);
    primary.sql("CREATE ROLE plain LOGIN REPLICATION PASSWORD 'p'; CREATE TABLE t (id int)");
    primary.sql("SELECT pg_create_logical_replication_slot('cdc', 'pgoutput')");
    let alone = run("check", &primary, "").exits(0);
    assert_eq!(alone.stdout.matches("failover").count(), 1);
    alone.says("no standby is seen, so slot cdc will be lost");

    let standby = primary.standby(&[("wal_level", "replica")]);
    let url = format!("postgresql://postgres:hush@127.0.0.1:{}", primary.port());
    for (conninfo, has_dbname) in [
        (format!("{url}/postgres"), true),
        (format!("{url}/?dbname=postgres"), true),
        (format!("{url}/?sslmode=disable"), false),
        (conninfo_for_standby(&primary) + " dbname=''", false),
    ] {
        set(&standby, "primary_conninfo", &conninfo);
        let ended = check(&primary, &standby);
        let fails = failures(&ended).contains(&"primary_conninfo");
        assert_eq!(fails, !has_dbname, "{conninfo}");
    }
    standby.stop().unwrap();
    check(&primary, &standby).exits(1).says("cannot be checked");
    standby.resume().unwrap();
    wait_until_streaming(&primary, &standby);
    run("check", &primary, "")
        .exits(0)
        .says(r#"ALTER_REPLICATION_SLOT "cdc" (FAILOVER true)"#);
    assert_eq!(
        failures(&check(&primary, &standby)),
        [
            "failover slots",
            "synchronized_standby_slots",
            "primary_slot_name",
            "hot_standby_feedback",
            "sync_replication_slots",
            "wal_level",
            "primary_conninfo"
        ]
    );

    let remedy = std::process::Command::new(primary.installation().program("psql"))
        .arg(format!("{} replication=database", primary.conninfo()))
        .args(["-Xqc", r#"ALTER_REPLICATION_SLOT "cdc" (FAILOVER true)"#])
        .status();
    assert!(remedy.unwrap().success());
    // The standby reserves a later xmin than the slot has, so that its copy stays temporary.
    primary.sql("INSERT INTO t VALUES (1)");
    wait_until_streaming(&primary, &standby);
    standby.sql("ALTER SYSTEM SET wal_level = logical");
    follow(&primary, &standby);
    standby.wait_for_row("SELECT 1 FROM pg_replication_slots WHERE synced");
    let ended = check(&primary, &standby).says("only a temporary copy");
    assert_eq!(failures(&ended), ["synced slots"]);

    wait_until("the copy to persist", || {
        primary.sql("SELECT pg_log_standby_snapshot()");
        primary.sql("SELECT pg_switch_wal()");
        primary.sql("SELECT pg_replication_slot_advance('cdc', pg_current_wal_flush_lsn())");
        // A reload wakes the worker, which naps for longer each time that it finds nothing new.
        standby.sql("SELECT pg_reload_conf()");
        standby.value("SELECT bool_or(NOT temporary) FROM pg_replication_slots") == "t"
    });
    let ended = check(&primary, &standby).exits(0);
    assert!(!ended.says("cdc would survive").stdout.contains("not seen"));
    let [as_plain, standby_as_plain] =
        [&primary, &standby].map(|it| format!("{} user=plain password=p", it.conninfo()));
    let flags = format!("--all-tables --standby '{standby_as_plain}'");
    primary.sql("GRANT SELECT ON t TO plain");
    Walsoak::start(&format!("check '{as_plain}' {flags}"))
        .finish()
        .exits(0)
        .says("cdc would survive")
        .says("role plain cannot see whether primary_conninfo has a dbname");

    primary.stop().unwrap();
    assert_eq!(standby.value("SELECT pg_promote()"), "t");
    let (former, primary) = (primary, standby);
    primary.sql("SELECT pg_replication_slot_advance('cdc', pg_current_wal_flush_lsn())");
    former.write_file("data/standby.signal", b"").unwrap();
    former.resume().unwrap();
    let ended = check(&primary, &former).says("it is not streaming WAL");
    assert!(failures(&ended).contains(&"standby"));
    follow(&primary, &former);
    wait_until("the worker to give up", || {
        former
            .log()
            .contains("same name slot \"cdc\" already exists")
    });
    let ended = check(&primary, &former).says("pg_drop_replication_slot('cdc')");
    assert_eq!(failures(&ended), ["slots in the way", "synced slots"]);
    check(&former, &primary).exits(1).says("itself a standby");
    check(&primary, &primary).exits(1).says("not in recovery");
}

#[test]
fn a_subscription_is_told_about_its_own_slot() {
    let (publisher, subscriber) = (Server::start("18", &[]), Server::start("18", &[]));
    publisher.sql("CREATE PUBLICATION p");
    publisher.sql("SELECT pg_create_physical_replication_slot('db2')");
    publisher.sql("SELECT pg_create_logical_replication_slot('unrelated', 'pgoutput')");
    subscriber.sql("CREATE ROLE plain LOGIN PASSWORD 'p'");
    subscriber.sql(&format!(
        r#"CREATE SUBSCRIPTION "My shop" CONNECTION '{}' PUBLICATION p
           WITH (slot_name = shop, enabled = false)"#,
        publisher.conninfo()
    ));
    let flags = format!(
        "--subscription 'My shop' --subscriber '{} user=plain password=p'",
        subscriber.conninfo()
    );
    let remedy = r#"ALTER SUBSCRIPTION "My shop" SET (failover = true)"#;
    let ended = run("check", &publisher, &flags).exits(0).says(remedy);
    assert!(!ended.stdout.contains("unrelated"), "{}", ended.stdout);

    subscriber.sql(remedy);
    set(&publisher, "synchronized_standby_slots", "db2");
    let ended = run("check", &publisher, &flags).exits(0);
    let ended = ended.says("slot shop has failover = true\n");
    assert_eq!(ended.stdout.matches("is not connected").count(), 1);
    let ended = check(&publisher, &subscriber).exits(1);
    ended.says("belongs to another cluster");
}

#[test]
fn before_17_a_slot_will_be_lost() {
    let primary = Server::start("14", &[]);
    let standby = primary.standby(&[]);
    primary.sql("SELECT pg_create_logical_replication_slot('cdc', 'pgoutput')");
    wait_until_streaming(&primary, &standby);
    let lost = "slot cdc will be lost in a failover, because PostgreSQL 14";
    run("check", &primary, "").exits(0).says(lost);
    assert_eq!(
        failures(&check(&primary, &standby).says(lost)),
        ["failover"]
    );
}
