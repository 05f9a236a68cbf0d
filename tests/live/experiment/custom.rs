//! `experiment custom`, on the user's own workload.

use std::fs;

use tempfile::TempDir;

use super::{bin, case, measured, run, run_on_18, value};

const SETUP: &str = "CREATE TABLE t (id int PRIMARY KEY, v text DEFAULT random());\n\
                     INSERT INTO t SELECT generate_series(1, 100);\n";

/// Saves the files in `dir`, and returns the flags that name them.
fn sql_flags(dir: &TempDir, setup: &str, sql: &str) -> String {
    let mut flags = String::from("custom");
    for (flag, text) in [("setup", setup), ("sql", sql)] {
        let path = dir.path().join(format!("my {flag}.sql"));
        fs::write(&path, text).unwrap();
        flags += &format!(" --{flag} '{}'", path.display());
    }
    flags
}

#[test]
fn sql_files_are_decoded_and_applied_for_each_value_and_profiled_in_a_round_of_their_own() {
    let dir = TempDir::new().unwrap();
    let sql = "\u{feff}INSERT INTO t SELECT generate_series(101, 20100);\r\n\r\n\
               BEGIN; DELETE FROM t; ROLLBACK;\r\n\
               \\! psql -c 'DELETE FROM t WHERE id <= 10'\r\n";
    let profile = r#"'tr "\0" " " </proc/{apply_pid}/cmdline >>"{case}-{build}"; trap "echo ended >>{case}-{build}; exit" INT; sleep 60'"#;
    let ended = run_on_18(&format!(
        "{} --subscriber local --vary logical_decoding_work_mem=64MB,64kB --repeat 1 --profile {profile}",
        sql_flags(&dir, SETUP, sql)
    ));
    let (large, small) = (
        "logical_decoding_work_mem=64MB",
        "logical_decoding_work_mem=64kB",
    );
    for name in [large, small] {
        assert_eq!(
            case(&ended, name, "time")["rows"],
            serde_json::json!([20_010])
        );
        for measure in ["walsender CPU", "apply time", "apply CPU", "apply memory"] {
            assert!(value(&ended, name, measure) > 0.0, "{measure}");
        }
        assert!(value(&ended, name, "WAL") > 2e6);
        let profile = fs::read_to_string(ended.dir.path().join(format!("{name}-new"))).unwrap();
        assert_eq!(profile.matches("apply worker").count(), 1, "{profile}");
        assert!(profile.ends_with("ended\n"), "{profile}");
    }
    assert_eq!(case(&ended, small, "time")["change"]["against_name"], large);
    assert!(
        value(&ended, large, "walsender memory") > value(&ended, small, "walsender memory") + 2e6
    );
    assert_eq!(value(&ended, large, "spilled"), 0.0);
}

#[test]
fn a_scenario_gives_each_build_the_same_rows_until_the_time_is_up() {
    let flags = "custom --workload savepoint --scale 0.02 --vary streaming=off,parallel \
                 --set logical_decoding_work_mem=64kB --precision 0.01% --max-time 1s";
    let ended = run_on_18(&format!("{flags} --pg-bin old={}", bin("14")));
    let times = measured(&ended, "time");
    assert_eq!(times.len(), 3);
    assert!(
        times
            .iter()
            .all(|time| time["rows"] == times[0]["rows"] && time["rows"][0] != 0)
    );
    assert_eq!(measured(&ended, "walsender CPU").len(), 3);
    assert!(value(&ended, "streaming=off", "spilled") > 64_000.0);
    assert_eq!(ended.report["stopped_by"], "max_time");
    assert_eq!(times[1]["change"]["within_noise"], true);
    for line in ended.stdout.lines() {
        assert!(
            line.chars().count() <= 76 || !line.trim().contains(' '),
            "{line}"
        );
    }
    ended
        .says("Skipped on old (streaming=parallel)")
        .says("The time was up after 1 round.");
}

#[test]
fn it_ends_at_the_precision_and_calls_a_steady_measure_the_same() {
    let dir = TempDir::new().unwrap();
    let flags = sql_flags(&dir, SETUP, "DELETE FROM t");
    let ended = run_on_18(&format!("{flags} --vary binary=off,on --precision 100%"));
    assert_eq!(ended.report["stopped_by"], "precision");
    assert!(ended.count("config.repetitions") >= 8);
    let change = &case(&ended, "binary=on", "WAL")["change"];
    assert_eq!(
        (&change["result"], &change["within_noise"]),
        (&"same".into(), &true.into())
    );
    ended
        .says("the same within ±0.0%")
        .says("Backlog: 100 rows");
}

#[test]
fn what_goes_wrong_is_named_with_its_file_and_line_or_its_remedy() {
    let dir = TempDir::new().unwrap();
    for (sql, flags, message) in [
        (
            "SELECT 1;\r\n\r\nINSERT INTO nowhere VALUES (1);\r\n",
            "",
            "my sql.sql:3: ERROR",
        ),
        ("\\! pgbench -n -t 1\n", "", "pgbench: error:"),
        ("BEGIN; DELETE FROM t;", "", "leaves a transaction open"),
        (
            "DELETE FROM t",
            "--profile 'exit 7'",
            "--profile ended with exit status: 7",
        ),
        (
            "ALTER TABLE t ADD w int; UPDATE t SET w = 1",
            "--subscriber local",
            "every table and column in --setup",
        ),
    ] {
        let flags = format!(
            "{} {flags} --pg-bin {}",
            sql_flags(&dir, SETUP, sql),
            bin("18")
        );
        assert_eq!(run(&flags).exits(2).says(message).stdout, "");
    }
}

#[test]
fn a_subscriber_whose_trigger_alters_rows_fails_it() {
    let dir = TempDir::new().unwrap();
    let setup = format!(
        "{SETUP} CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.v = 1; RETURN NEW; END';
         CREATE TRIGGER f BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION f();
         ALTER TABLE t ENABLE REPLICA TRIGGER f"
    );
    let flags = sql_flags(&dir, &setup, "INSERT INTO t VALUES (0)");
    let ended = run(&format!(
        "{flags} --subscriber local --pg-bin {}",
        bin("14")
    ))
    .exits(1);
    let reason = ended.report["reasons"][0].as_str().unwrap();
    assert!(
        reason.contains("public.t") && reason.contains("values differ"),
        "{reason}"
    );
}
