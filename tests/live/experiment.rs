//! The experiments at a tiny size: their rows and their structure, never their times.

mod custom;
mod stored;

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::server::installation;
use crate::walsoak::{Ended, Walsoak};

fn bin(version: &str) -> String {
    installation(version).program("").display().to_string()
}

/// A directory that the server's user can write to.
fn open_dir() -> TempDir {
    let dir = TempDir::new().unwrap();
    fs::set_permissions(&dir, Permissions::from_mode(0o1777)).unwrap();
    dir
}

/// Starts an experiment with its servers in `dir`.
fn start(flags: &str, dir: &Path) -> Walsoak {
    Walsoak::start_with(
        &format!("experiment {flags} --report run.json"),
        |command| {
            command.env("TMPDIR", dir);
        },
    )
}

fn finish(walsoak: Walsoak, dir: &Path) -> Ended {
    let ended = walsoak.finish();
    assert_eq!(
        dir.read_dir().unwrap().count(),
        0,
        "a server is left:\n{}",
        ended.stderr
    );
    ended
}

fn run(flags: &str) -> Ended {
    let dir = open_dir();
    finish(start(flags, dir.path()), dir.path())
}

fn run_on_18(flags: &str) -> Ended {
    let ended = run(&format!("{flags} --pg-bin new={}", bin("18"))).exits(0);
    assert_eq!(
        (&ended.report["complete"], &ended.report["verdict"]),
        (&true.into(), &"pass".into())
    );
    ended
}

fn cases(ended: &Ended) -> &[Value] {
    ended.report["cases"].as_array().unwrap()
}

#[track_caller]
fn case<'a>(ended: &'a Ended, name: &str, measure: &str) -> &'a Value {
    let found = cases(ended)
        .iter()
        .find(|case| case["name"] == name && case["measure"] == measure);
    found.unwrap_or_else(|| panic!("no {measure} of {name} in:\n{}", ended.stdout))
}

/// Returns the entries of one measure.
fn measured<'a>(ended: &'a Ended, measure: &str) -> Vec<&'a Value> {
    cases(ended)
        .iter()
        .filter(|case| case["measure"] == measure)
        .collect()
}

#[track_caller]
fn value(ended: &Ended, name: &str, measure: &str) -> f64 {
    case(ended, name, measure)["value"].as_f64().unwrap()
}

/// An experiment that goes on until something stops it, once it has a sample.
fn endless(dir: &Path) -> Walsoak {
    let flags = format!(
        "row-filter --case small/50% --scale 0.04 --repeat 1000 --pg-bin {}",
        bin("18")
    );
    let mut walsoak = start(&flags, dir);
    walsoak.wait_for("a sample", |this| {
        this.read("run.json").contains("samples").then_some(())
    });
    walsoak
}

/// Gives the table a trigger that fires only on the subscriber.
fn tamper(dir: &Path, body: &str) {
    for server in dir.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let pid_file = fs::read_to_string(server.join("data/postmaster.pid")).unwrap();
        let port = pid_file.lines().nth(3).unwrap().parse().unwrap();
        let mut config = postgres::Config::new();
        let mut session = config
            .host_path(&server)
            .port(port)
            .user("postgres")
            .connect(postgres::NoTls)
            .unwrap();
        if session
            .query_one("SHOW synchronous_standby_names", &[])
            .unwrap()
            .get::<_, &str>(0)
            .is_empty()
        {
            let sql = format!(
                "CREATE FUNCTION tamper() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN {body}; END';
                 CREATE TRIGGER tamper BEFORE INSERT ON t0 FOR EACH ROW EXECUTE FUNCTION tamper();
                 ALTER TABLE t0 ENABLE REPLICA TRIGGER tamper"
            );
            return session.batch_execute(&sql).unwrap();
        }
    }
    panic!("no subscriber in {}", dir.display());
}

#[test]
fn each_row_filter_delivers_its_share_of_each_workload() {
    let ended = run_on_18("row-filter --full --scale 0.002 --repeat 1");
    assert_eq!(measured(&ended, "time").len(), 24);
    assert_eq!(
        ended.report["contrasts"][2]["name"],
        "bulk/0% against bulk/25%"
    );
    for measure in [
        "walsender CPU",
        "walsender memory",
        "apply CPU",
        "apply memory",
        "WAL",
    ] {
        assert!(value(&ended, "bulk/none", measure) > 0.0, "{measure}");
    }
    for (workload, rows) in [
        ("bulk", 2000),
        ("small", 60),
        ("many-tables", 60),
        ("ddl", 20),
    ] {
        for (filter, percent) in [
            ("none", 100),
            ("100%", 100),
            ("75%", 75),
            ("50%", 50),
            ("25%", 25),
            ("0%", 0),
        ] {
            assert_eq!(
                case(&ended, &format!("{workload}/{filter}"), "time")["rows"][0],
                rows * percent / 100 + 1
            );
        }
    }
    assert_eq!(
        case(&ended, "ddl/25%", "time")["change"]["against_name"],
        "ddl/none"
    );
    assert_eq!(
        (ended.count("format"), &ended.report["command"]),
        (1, &"experiment".into())
    );
    assert_eq!(ended.report["version"], env!("CARGO_PKG_VERSION"));
    ended
        .says("too few runs to tell")
        .says("cores")
        .says("fsync=off")
        .says("warm-up: bulk/none on new");
}

#[test]
fn parallel_apply_keeps_what_was_not_rolled_back_and_says_where_nothing_was_streamed() {
    let ended = run_on_18("parallel-apply --full --scale 0.0004 --repeat 1");
    assert_eq!(measured(&ended, "time").len(), 36);
    assert!(value(&ended, "10%/64kB/off", "spilled") > 64_000.0);
    assert_eq!(value(&ended, "10%/64MB/off", "spilled"), 0.0);
    for (undone, rows) in [(10, 1800), (20, 1600), (30, 1400), (50, 1000)] {
        for setting in [
            "64kB/off",
            "64kB/on",
            "64kB/parallel",
            "256kB/on",
            "64MB/parallel",
        ] {
            let case = case(&ended, &format!("{undone}%/{setting}"), "time");
            assert_eq!(case["rows"][0], rows);
            assert_eq!(
                case["note"].is_string(),
                setting == "64MB/parallel",
                "{case}"
            );
        }
    }
    assert_eq!(
        case(&ended, "10%/64kB/parallel", "time")["change"]["against_name"],
        "10%/64kB/on"
    );
    ended.says("no parallel worker");
}

#[test]
fn ddl_invalidation_reports_both_sides_of_each_case() {
    let ended = run_on_18("ddl-invalidation --full --scale 0.03 --repeat 1 --markdown");
    assert_eq!(measured(&ended, "decoding alone").len(), 8);
    for (tables, rounds) in [(0, 30), (10, 3), (100, 3), (1000, 3)] {
        for measure in ["end to end", "decoding alone"] {
            let case = case(&ended, &format!("{tables}-tables/alter"), measure);
            assert_eq!(case["rows"][0], rounds);
            assert_eq!(
                case["change"]["against_name"],
                format!("{tables}-tables/control")
            );
        }
    }
    ended
        .says("### decoding alone")
        .says("| 1000-tables/alter | 1 | ");
}

#[test]
fn every_capture_takes_each_change_and_only_the_undrained_trigger_stores_none() {
    let ended = run_on_18("capture-overhead --case logical --case now/ --scale 0.5 --repeat 1");
    for name in [
        "logical",
        "now/logical",
        "now/trigger",
        "now/drained-trigger",
    ] {
        let rows = case(&ended, name, "throughput")["rows"][0]
            .as_u64()
            .unwrap();
        assert!(rows > 0 && rows.is_multiple_of(4), "{name}: {rows}");
        assert!(case(&ended, name, "WAL")["value"].as_f64().unwrap() > 0.0);
        assert_eq!(case(&ended, name, "table growth")["unit"], "B/transaction");
        assert!(value(&ended, name, "server CPU for each transaction") > 0.0);
    }
    assert_eq!(measured(&ended, "walsender CPU").len(), 2);
    assert_eq!(case(&ended, "now/none", "WAL")["rows"][0], 0);
    assert_eq!(
        case(&ended, "now/trigger", "WAL")["change"]["against_name"],
        "now/none"
    );
    let stored = cases(&ended)
        .iter()
        .filter(|case| case["measure"] == "stored by the consumer");
    assert_eq!(
        stored
            .map(|case| case["name"].as_str().unwrap())
            .collect::<Vec<_>>(),
        ["logical", "now/logical", "now/drained-trigger"]
    );
}

#[test]
fn builds_are_compared_where_both_have_the_feature() {
    let flags = "row-filter --case BULK/none --case bu*/50 --scale 0.004 --repeat 3 --html page.html --set Shared_Buffers=64MB";
    let ended = run_on_18(&format!("{flags} --pg-bin old={}", bin("14")));
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let rows = measured(&ended, "time").into_iter().map(|case| {
        assert_eq!(
            (
                case["samples"].as_array().unwrap().len(),
                text(&case["unit"])
            ),
            (3, "s".into())
        );
        assert_eq!(
            case["change"]["within_noise"].is_boolean(),
            case["build"] == "new"
        );
        [
            &case["name"],
            &case["build"],
            &case["change"]["against_build"],
        ]
        .map(text)
        .join(" ")
    });
    assert_eq!(
        rows.collect::<Vec<_>>(),
        ["bulk/none old ", "bulk/none new old", "bulk/50% new new"]
    );
    let page = fs::read_to_string(ended.dir.path().join("page.html")).unwrap();
    assert_eq!(
        ["<rect", "<circle"].map(|tag| page.matches(tag).count()),
        [3 * 6, 9 * 6]
    );
    assert!(page.contains("Hardware: ") && page.contains("shared_buffers=64MB"));
    assert!(page.contains("configured with") && page.contains("--prefix="));
    ended.says("Skipped on old (bulk/50%): row filters need PostgreSQL 15");
}

#[test]
fn an_experiment_with_every_case_skipped_is_inconclusive() {
    let dir = open_dir();
    for program in ["initdb", "pg_ctl"] {
        symlink(
            installation("18").program(program),
            dir.path().join(program),
        )
        .unwrap();
    }
    // Not a link, which would lead to pgbench. Another process writes it, so that no fork of ours holds it open.
    let script = r#"printf '#!/bin/sh\nexec "%s" "$@"\n' "$0" > postgres && chmod 755 postgres"#;
    let postgres = installation("18").program("postgres");
    assert!(
        Command::new("sh")
            .args(["-c", script])
            .arg(postgres)
            .current_dir(&dir)
            .status()
            .unwrap()
            .success()
    );
    run(&format!(
        "capture-overhead --pg-bin {}",
        dir.path().display()
    ))
    .exits(3)
    .says("pgbench.");
    run(&format!(
        "parallel-apply --case parallel --pg-bin {}",
        bin("14")
    ))
    .exits(3)
    .says("every case was skipped");
}

#[test]
fn an_interrupted_experiment_keeps_what_it_has() {
    let dir = open_dir();
    let walsoak = endless(dir.path());
    walsoak.signal(nix::sys::signal::Signal::SIGINT);
    let ended = finish(walsoak, dir.path()).exits(3).says("interrupted");
    assert_eq!(ended.report["complete"], false);
    assert_eq!(ended.count("cases.0.rows.0"), 61);
    assert!(ended.stdout.contains("small/50%  "), "{}", ended.stdout);
}

#[test]
fn a_subscriber_that_loses_or_alters_rows_fails_it_and_one_that_stops_ends_it() {
    for (fault, status, message) in [
        ("RETURN NULL", 1, " in place of 61"),
        ("NEW.data = NULL; RETURN NEW", 1, "values differ"),
        ("RAISE division_by_zero", 2, "division_by_zero"),
    ] {
        let dir = open_dir();
        let walsoak = endless(dir.path());
        tamper(dir.path(), fault);
        let ended = finish(walsoak, dir.path()).exits(status);
        assert!(
            ended.report["reasons"][0]
                .as_str()
                .unwrap()
                .contains(message),
            "{}",
            ended.report
        );
        assert_eq!(
            ended.report["verdict"],
            if status == 1 { "fail" } else { "inconclusive" }
        );
    }
}

#[test]
fn bad_input_is_refused_before_any_server_starts() {
    let bin = bin("18");
    for (flags, message) in [
        ("row-filters", "possible values: row-filter"),
        (&format!("row-filter --pg-bin ={bin}"), "write LABEL=DIR"),
        (
            &format!("row-filter --pg-bin 'a|b={bin}'"),
            "write LABEL=DIR",
        ),
        ("row-filter --pg-bin a=", "write LABEL=DIR"),
        (
            "row-filter --pg-bin a=nowhere",
            "there is no postgres in nowhere",
        ),
        (
            &format!("row-filter --pg-bin a={bin} --pg-bin a={bin}"),
            "two builds have the label a",
        ),
        ("row-filter --case bulk --case huge", "many-tables/75%"),
        ("row-filter --scale 0", "above 0"),
        ("row-filter --scale -1", "above 0"),
        ("row-filter --scale NaN", "above 0"),
        ("row-filter --scale 1e9", "at most 100"),
        ("row-filter --full --scale 11", "at most 10"),
        ("row-filter --repeat 0", "from 1 to 1000"),
        ("row-filter --repeat 1001", "from 1 to 1000"),
        (
            "row-filter --html nowhere/page.html",
            "cannot write --html nowhere/page.html",
        ),
        ("row-filter --html run.json", "Choose another name"),
        ("row-filter --precision 5", "such as 5%"),
        ("row-filter --precision 0%", "above 0"),
        (
            "row-filter --precision 5% --repeat 3",
            "cannot be used with",
        ),
        (
            "row-filter --set synchronous_commit=off",
            "its own value of synchronous_commit",
        ),
        ("row-filter --set data_directory=/", "private directory"),
        (
            "row-filter --vary binary=on,off",
            "for `walsoak experiment custom`",
        ),
        (
            "capture-overhead --profile 'x {apply_pid}'",
            "no apply worker",
        ),
        ("custom", "give --workload"),
        (
            "custom --workload insert --set streaming=off",
            "--vary streaming=VALUE",
        ),
        ("custom --workload insert --full", "use --scale"),
        (
            "custom --workload insert --sql a.sql",
            "cannot be used with",
        ),
        ("custom --sql nowhere.sql", "cannot read nowhere.sql"),
        ("custom --sql /dev/null", "regular file"),
        (
            "custom --workload insert --subscriber host=db",
            "invalid value",
        ),
        (
            "custom --workload insert --vary streaming=on,maybe",
            "off, on or parallel",
        ),
        (
            "custom --workload insert --vary binary=on,true",
            "different values",
        ),
        (
            "custom --workload insert --vary wal_level=replica,logical",
            "its own value of wal_level",
        ),
        (
            "custom --workload insert --vary jit=on,off --set JIT=on",
            "given twice",
        ),
        (
            "custom --workload insert --vary a=1,2,3,4,5,6 --vary b=1,2,3,4,5,6",
            "limit of 32",
        ),
        (
            "custom --workload publication-race --subscriber local",
            "leave --subscriber out",
        ),
    ] {
        // No server could start here, so an attempt would give another message.
        let ended = start(flags, Path::new("/dev/null/none"))
            .finish()
            .exits(2)
            .says(message);
        assert!(ended.stdout.is_empty() && ended.report.is_null(), "{flags}");
    }
}
