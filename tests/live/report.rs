//! `--html`, `report` and `completions`.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::server::Server;
use crate::walsoak::{Ended, Walsoak, assert_nothing_left, run, start};

const FORMAT_1: &str = include_str!("../fixtures/format-1.json");

/// Runs `walsoak report` on files with these contents, named `0.json` and up.
fn report(files: &[&[u8]]) -> Ended {
    let names: String = (0..files.len())
        .map(|index| format!(" {index}.json"))
        .collect();
    let save = |command: &mut Command| {
        for (index, content) in files.iter().enumerate() {
            fs::write(
                command
                    .get_current_dir()
                    .unwrap()
                    .join(format!("{index}.json")),
                content,
            )
            .unwrap();
        }
    };
    Walsoak::start_with(&format!("report --html page.html{names}"), save).finish()
}

fn page(ended: &Ended) -> String {
    fs::read_to_string(ended.dir.path().join("page.html")).unwrap()
}

fn fixture() -> Value {
    serde_json::from_str(FORMAT_1).unwrap()
}

fn edited(changes: &[(&str, Value)]) -> Vec<u8> {
    let mut run = fixture();
    changes
        .iter()
        .for_each(|(path, value)| *run.pointer_mut(path).unwrap() = value.clone());
    run.to_string().into_bytes()
}

/// The cells of the line that starts with `name`.
#[track_caller]
fn cells<'a>(text: &'a str, name: &str) -> Vec<&'a str> {
    let split = |line: &'a str| {
        line.split("  ")
            .map(str::trim)
            .filter(|cell| !cell.is_empty())
            .collect::<Vec<_>>()
    };
    let row = text
        .lines()
        .map(split)
        .find(|cells| cells.first() == Some(&name));
    row.unwrap_or_else(|| panic!("no {name} in:\n{text}"))[1..].to_vec()
}

#[test]
fn a_run_file_gives_the_same_summary_and_page_as_its_run() {
    let server = Server::start("18", &[]);
    let ran = run(
        "run",
        &server,
        "--workload torture --duration 2s --html page.html",
    );
    let shown = report(&[&fs::read(ran.dir.path().join("run.json")).unwrap()]).exits(0);
    assert_eq!(shown.stdout, ran.stdout);
    assert_eq!(page(&shown), page(&ran));
    assert_eq!(
        ran.stdout.matches("end_to_end").count(),
        1,
        "one table of stages for all loads"
    );
}

#[test]
fn a_search_for_capacity_is_shown_with_its_steps() {
    let server = Server::start("18", &[]);
    let ran = run(
        "capacity",
        &server,
        "--rate 10 --max-rate 20 --max-p99-lag 1m --duration 1s",
    );
    let shown = report(&[&fs::read(ran.dir.path().join("run.json")).unwrap()]).exits(0);
    assert_eq!(shown.stdout, ran.stdout);
    let page = page(&shown);
    let chart = page
        .split("<figure>")
        .find(|figure| figure.contains("Lag at each rate"))
        .unwrap();
    let steps = ran.report["capacity"]["steps"].as_array().unwrap().len();
    assert!(steps > 0, "{}", ran.stdout);
    assert_eq!(
        chart.matches(r#"<circle class="bar s0""#).count(),
        steps,
        "{}",
        ran.stdout
    );
    assert!(chart.contains(">--max-p99-lag ") && page.contains("<h2>capacity: "));
}

#[test]
fn a_format_1_file_gives_its_figures_and_a_page_that_stands_alone() {
    let shown = report(&[FORMAT_1.as_bytes()]).exits(0);
    assert_eq!(
        cells(&shown.stdout, "received"),
        ["7,482 transactions, 207,480 rows"]
    );
    assert_eq!(
        cells(&shown.stdout, "lag"),
        ["2.49 ms", "490 ms", "2.16 s", "2.29 s", "2.38 s", "7,482"]
    );
    assert_eq!(
        cells(&shown.stdout, "stall"),
        ["11 s (11:00:59 UTC)", "708 ms", "706 ms", "101 ms", "2,449"]
    );
    let page = page(&shown);
    for part in [
        "Lag over time",
        "Percentiles",
        "Stages",
        "Transactions a second",
        "server.fsync",
        "Diagnosis",
    ] {
        assert!(page.contains(part), "{part}");
    }
    assert!(page.contains(r#"<rect class="fault""#) && page.contains("default-src 'none'"));
    for outside in ["<script", "src=", "href=", "url(", "@import", "NaN"] {
        assert!(!page.contains(outside), "{outside}");
    }
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let saved = format!("\u{feff}{}\r\n", FORMAT_1.replace('\n', "\r\n"));
    assert_eq!(
        report(&[saved.as_bytes()]).exits(0).stdout,
        report(&[FORMAT_1.as_bytes()]).stdout
    );
}

#[test]
fn runs_are_compared_with_only_the_settings_that_differ() {
    let rate = fixture()["load"]["achieved_rate"].as_f64().unwrap();
    let other = edited(&[
        ("/verdict", json!("fail")),
        ("/load/achieved_rate", json!(rate * 2.0)),
        ("/server/settings/fsync", json!("off")),
        ("/config/loads/1/writers", json!(7)),
    ]);
    let shown = report(&[FORMAT_1.as_bytes(), &other]).exits(0);
    assert_eq!(cells(&shown.stdout, "verdict"), ["pass", "fail"]);
    assert!(cells(&shown.stdout, "transactions written/s")[1].ends_with("(2×)"));
    let differences = shown
        .stdout
        .split("\n\n")
        .find(|part| part.starts_with("settings that differ"))
        .unwrap();
    assert_eq!(cells(differences, "server.fsync"), ["on", "off"]);
    assert_eq!(cells(differences, "loads.batch.writers"), ["1", "7"]);
    assert_eq!(differences.lines().count(), 3);
    let page = page(&shown);
    assert!(
        page.contains("<td>server.fsync</td><td>on</td><td>off</td>") && page.contains("line s1")
    );
    let renamed = edited(&[
        ("/config/loads/1/name", json!("bulk")),
        ("/loads/1/name", json!("bulk")),
    ]);
    let shown = report(&[FORMAT_1.as_bytes(), &renamed]).stdout;
    assert_eq!(cells(&shown, "loads"), ["orders, batch", "orders, bulk"]);
    assert!(!shown.contains("loads.b"), "{shown}");
    report(&[FORMAT_1.as_bytes(); 2]).says("No setting differs");
    report(&[FORMAT_1.as_bytes(); 9]).exits(2).says("at most 8");
}

#[test]
fn a_bad_file_is_refused_with_its_name_and_the_cause() {
    let many_loads = Value::Array(vec![fixture()["loads"][1].clone(); 200]);
    let files = [
        (Vec::new(), "damaged"),
        (
            FORMAT_1.as_bytes()[..FORMAT_1.len() / 2].to_vec(),
            "damaged",
        ),
        (
            FORMAT_1.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            "UTF-8",
        ),
        (b"[".repeat(100_000), "damaged"),
        (b"[1]".to_vec(), "not a run file"),
        (
            br#"{"format": 1, "elapsed_seconds": 1e999}"#.to_vec(),
            "damaged",
        ),
        (br#"{"format": 1}"#.to_vec(), "missing field"),
        (b" ".repeat(17 << 20), "limit of 16 MB"),
        (edited(&[("/format", json!(2))]), "use a newer walsoak"),
        (
            edited(&[("/elapsed_seconds", json!(-1))]),
            "`elapsed_seconds` cannot be -1",
        ),
        (
            edited(&[("/verify/missing", json!(u64::MAX))]),
            "`missing` cannot be",
        ),
        (
            edited(&[("/seconds/lag/histogram", json!("HISTFAAAAAAA"))]),
            "histogram cannot be decoded",
        ),
        (
            edited(&[("/seconds/lag/count", json!(1))]),
            "histogram cannot be decoded",
        ),
        (
            edited(&[("/loads", many_loads)]),
            "limit of 1000 histograms",
        ),
    ];
    for (content, cause) in files {
        let refused = report(&[FORMAT_1.as_bytes(), &content])
            .exits(2)
            .says("cannot read 1.json")
            .says(cause);
        assert!(refused.stdout.is_empty() && !refused.dir.path().join("page.html").exists());
    }
    Walsoak::start("report absent.json")
        .finish()
        .exits(2)
        .says("cannot read absent.json");
}

#[test]
fn extreme_numbers_are_drawn_within_the_charts() {
    fn set_fractions(value: &mut Value, to: f64) {
        match value {
            Value::Object(fields) => fields
                .values_mut()
                .for_each(|value| set_fractions(value, to)),
            Value::Array(items) => items.iter_mut().for_each(|value| set_fractions(value, to)),
            _ if value.is_f64() => *value = json!(to),
            _ => {}
        }
    }
    for extreme in [0.0, 1e-300, 1e18] {
        let mut run = fixture();
        set_fractions(&mut run, extreme);
        let run = run.to_string();
        for files in [
            &[run.as_bytes()][..],
            &[run.as_bytes(), FORMAT_1.as_bytes()],
        ] {
            let page = page(&report(files).exits(0));
            assert!(
                !page.contains("NaN") && !page.contains("inf,") && page.len() < 200_000,
                "{extreme}"
            );
        }
    }
}

#[test]
fn a_tables_name_stays_text_in_the_page_and_on_the_terminal() {
    let server = Server::start("18", &[]);
    let table = "\"<script>&\u{1b}[2J\"";
    server.sql(&format!(
        "CREATE TABLE {table} (v int); CREATE PUBLICATION p FOR TABLE {table}"
    ));
    let walsoak = start(
        "watch",
        &server,
        "--publication p --transactions 1 --html page.html",
    )
    .measuring();
    server.sql(&format!("INSERT INTO {table} VALUES (1)"));
    let ended = walsoak.finish().exits(0).says("<script>&\\u{1b}[2J");
    let page = page(&ended);
    assert!(page.contains("&lt;script&gt;&amp;\\u{1b}[2J") && !page.contains("<script"));
    assert!(!page.contains('\u{1b}') && !ended.stdout.contains('\u{1b}'));
}

#[test]
fn a_page_that_cannot_be_written_or_would_replace_the_run_file_is_refused_first() {
    let server = Server::start("18", &[]);
    run("run", &server, "--html absent/page.html")
        .exits(2)
        .says("cannot write --html absent/page.html");
    run("run", &server, "--html ./run.json")
        .exits(2)
        .says("that is the run file");
    assert_nothing_left(&server);
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("run.json");
    fs::write(&path, FORMAT_1).unwrap();
    Walsoak::start(&format!("report {0} --html {0}", path.display()))
        .finish()
        .exits(2)
        .says("that is the run file");
    assert_eq!(fs::read_to_string(path).unwrap(), FORMAT_1);
}

#[test]
fn bash_completes_a_flag_of_a_command() {
    let ended = Walsoak::start("completions bash").finish().exits(0);
    let script = "source stdout; COMP_WORDS=(walsoak run --max-p); COMP_CWORD=2
                  _walsoak walsoak --max-p run; echo \"${COMPREPLY[@]}\"";
    let output = Command::new("bash")
        .args(["-c", script])
        .current_dir(&ended.dir)
        .output()
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "--max-p99-lag\n");
}
