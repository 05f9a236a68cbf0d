//! `check` gives a run's answer, whatever the server refuses or holds.

use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;

use super::{both_refuse, conninfo, load};
use crate::server::{Server, rows, versions};
use crate::walsoak::{Walsoak, free_port, run, scenario, start};

#[test]
fn check_and_run_agree() {
    let server = Server::start("18", &[("max_prepared_transactions", "0")]);
    let left_out = "left out: load two-phase";
    run("check", &server, "--workload torture")
        .exits(0)
        .says(left_out);
    run("run", &server, "--workload torture --duration 500ms")
        .delivered_all()
        .says(left_out);

    let contradictory = scenario(&server, &load("a", 1, "hot_keys = 5"));
    let crash = "[[fault]]\nat = '1s'\nkind = 'crash'";
    let crashes = scenario(&server, &(load("a", 1, "") + crash));
    for (flags, refusal) in [
        (contradictory.as_str(), "hot_keys needs updates"),
        (crashes.as_str(), "only its own server"),
    ] {
        for command in ["check", "run"] {
            run(command, &server, flags).exits(2).says(refusal);
        }
    }
}

#[test]
fn one_failing_query_hides_no_other_check() {
    let server = Server::start("18", &[]);
    server.sql("CREATE ROLE app LOGIN PASSWORD 'p'; CREATE PUBLICATION p");
    let app = conninfo(&server, "user=app password=p");
    for (function, status, hidden) in [
        ("pg_current_wal_flush_lsn", "failure", "clock offset"),
        ("pg_get_replication_slots", "failure", "replication slot"),
        ("pg_stat_get_wal_senders", "failure", "walsender"),
        ("pg_lock_status", "failure", "leftovers"),
        ("pg_show_all_settings", "failure", "wal_level"),
        ("format_type", "warning", "sequences"),
    ] {
        server.sql(&format!("REVOKE ALL ON FUNCTION {function} FROM PUBLIC"));
        let ended = Walsoak::start(&format!("check {app} --publication p")).finish();
        let output = ended.exits(1).says("ALTER ROLE app REPLICATION").stdout;
        let names_it = |line: &str| line.starts_with(status) && line.contains(function);
        assert!(output.lines().any(names_it), "{output}");
        assert!(!output.contains(&format!("  {hidden}  ")), "{output}");
        server.sql(&format!("GRANT ALL ON FUNCTION {function} TO PUBLIC"));
    }

    // Nothing takes what it could not read for nothing.
    server.sql("ALTER ROLE app REPLICATION; GRANT CREATE ON DATABASE postgres TO app");
    server.sql("REVOKE ALL ON pg_publication FROM PUBLIC");
    both_refuse(&server, &app, "cannot list the publications");
    Walsoak::start(&format!("clean {app}"))
        .finish()
        .exits(2)
        .says("pg_publication");
}

/// Adds up the rows that the plans in a log of auto_explain have produced or discarded.
fn rows_handled(log: &str) -> f64 {
    let number_after = |line: &str, label: &str| {
        let (_, rest) = line.rsplit_once(label)?;
        rest.split([' ', ')']).next()?.parse::<f64>().ok()
    };
    let mut total = 0.0;
    let mut loops = 0.0;
    for line in log.lines() {
        if let Some(count) = number_after(line, " loops=") {
            loops = count;
            total += loops * number_after(line, " rows=").unwrap();
        } else if line.contains("Rows Removed by") {
            total += loops * number_after(line, ": ").unwrap();
        }
    }
    total
}

#[test]
fn the_work_of_checking_a_publication_is_linear_in_its_tables() {
    const TABLES: u32 = 1500;
    let settings = [
        ("session_preload_libraries", "auto_explain"),
        ("auto_explain.log_analyze", "on"),
        ("auto_explain.log_timing", "off"),
    ];
    let server = Server::start("18", &settings);
    server.sql(&format!(
        "DO $$ BEGIN FOR i IN 1..{TABLES} LOOP EXECUTE format('CREATE TABLE t%s ()', i); END LOOP; END $$;
         CREATE PUBLICATION p FOR TABLES IN SCHEMA public;
         ALTER ROLE postgres SET auto_explain.log_min_duration = 0"
    ));
    run("check", &server, "--publication p")
        .exits(0)
        .says(&format!("and {} more", TABLES - 10));
    let per_table = rows_handled(&server.log()) / f64::from(TABLES);
    // A catalog of 170 rows may be scanned for each table, but not half of the tables.
    assert!((1.0..300.0).contains(&per_table), "{per_table}");
}

#[test]
fn a_query_ends_with_walsoak() {
    const WAITING: &str = "SELECT pid FROM pg_locks WHERE NOT granted";
    for version in versions() {
        let server = Server::start(&version, &[]);
        let mut holder = server.session();
        rows(&mut holder, "BEGIN; LOCK pg_publication");
        let walsoak = start("check", &server, "");
        server.wait_for_row(WAITING);
        walsoak.signal(Signal::SIGKILL);
        server.wait_for_row(&format!("SELECT 1 WHERE NOT EXISTS ({WAITING})"));
    }
}

#[test]
fn every_command_warns_of_an_open_password_file_though_it_cannot_connect() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "*:*:*:*:hunter2\n").unwrap();
    std::fs::set_permissions(&file, PermissionsExt::from_mode(0o644)).unwrap();
    let passfile = file.path().display();
    let nobody_home = format!("'host=127.0.0.1 port={} passfile={passfile}'", free_port());
    for (command, flags) in [
        ("run", ""),
        ("load", ""),
        ("capacity", "--max-rate 100 --max-p99-lag 1s"),
        ("watch", ""),
        ("tail", "--publication p"),
        ("check", ""),
        ("clean", ""),
    ] {
        Walsoak::start(&format!("{command} {nobody_home} {flags}"))
            .finish()
            .exits(2)
            .says("run chmod 600 on it");
    }
}
