//! A run file of the release gives a summary with the figures that the release gave, and a page.

use std::fs;

use serde_json::Value;

use crate::fixtures;
use crate::process::Walsoak;

/// Runs `walsoak report` on `runs`, and compares what it prints with the snapshot `name`.
#[track_caller]
fn assert_reported_as_released(name: &str, runs: &[&str]) {
    let files: Vec<String> = runs.iter().map(|run| format!("{run}.json")).collect();
    let arguments = format!("report --html page.html {}", files.join(" "));
    let walsoak = Walsoak::start_with(&arguments, |command| {
        for file in &files {
            fixtures::copy_for(command, "runs", file);
        }
    });
    let ended = walsoak.finish().exits(0);
    assert_eq!(ended.stderr, "", "{name}");
    insta::with_settings!({
        snapshot_path => fixtures::path("summaries"),
        prepend_module_to_snapshot => false,
        omit_expression => true,
    }, {
        insta::assert_snapshot!(name, ended.stdout);
    });

    let page = fs::read_to_string(ended.dir.path().join("page.html")).unwrap();
    assert!(page.trim_end().ends_with("</html>"), "{name}");
    assert!(page.contains("<svg") && !page.contains("NaN"), "{name}");
    for file in &files {
        let run: Value = serde_json::from_str(&fixtures::read(&format!("runs/{file}"))).unwrap();
        let address = run["server"]["address"].as_str().unwrap();
        assert!(page.contains(address), "the page of {name} lacks {file}");
    }
}

#[test]
fn each_run_file_gives_the_releases_summary_and_a_page() {
    for run in fixtures::names_in("runs") {
        assert_reported_as_released(&run, &[&run]);
    }
}

#[test]
fn runs_are_compared_as_the_release_compared_them() {
    assert_reported_as_released(
        "comparison-of-runs",
        &[
            "one-load",
            "several-loads",
            "stall",
            "subscriber",
            "findings",
        ],
    );
}

#[test]
fn different_commands_are_compared_as_the_release_compared_them() {
    assert_reported_as_released(
        "comparison-of-commands",
        &["load", "watch", "judged-slot", "capacity", "incomplete"],
    );
}
