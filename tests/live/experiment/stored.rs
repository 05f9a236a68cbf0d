//! `report` on experiment files.

use std::fs;

use serde_json::{Value, json};

use crate::walsoak::{Ended, Walsoak};

const RELEASED: &str = include_str!("../../fixtures/experiment-format-1.json");
const RUN: &str = include_str!("../../fixtures/format-1.json");

/// Runs `report` beside `old.json`, `run.json`, and a `new.json` that `edit` makes from the first.
fn report(arguments: &str, edit: impl FnOnce(&mut Value)) -> Ended {
    let mut edited: Value = serde_json::from_str(RELEASED).unwrap();
    edit(&mut edited);
    Walsoak::start_with(&format!("report {arguments}"), |command| {
        let dir = command.get_current_dir().unwrap();
        fs::write(dir.join("old.json"), RELEASED).unwrap();
        fs::write(dir.join("new.json"), edited.to_string()).unwrap();
        fs::write(dir.join("run.json"), RUN).unwrap();
    })
    .finish()
}

#[test]
fn a_file_of_format_1_shows_every_case_as_text_as_markdown_and_as_a_page() {
    let ended = report("old.json --html page.html", |_| {}).exits(0);
    let page = fs::read_to_string(ended.dir.path().join("page.html")).unwrap();
    assert_eq!(
        ["<rect", "<circle"].map(|tag| page.matches(tag).count()),
        [10, 50]
    );
    assert_eq!(ended.stdout.matches("    against ").count(), 8);
    ended
        .says("Skipped on old")
        .says("Build new: PostgreSQL 18.");
    report("old.json --markdown", |_| {})
        .exits(0)
        .says("| 10%/64kB/on | new | 5 | ");
}

#[test]
fn files_are_compared_case_by_case_and_what_else_differs_is_named() {
    let ended = report("old.json new.json --markdown", |file| {
        file["cases"][0]["samples"] = json!([100.0, 100.1, 100.2, 100.3, 100.4]);
        file["config"]["settings"]["fsync"] = "on".into();
    });
    let ended = ended
        .exits(0)
        .says("#2 had other settings")
        .says("measured at different times");
    let slower: Vec<&str> = ended
        .stdout
        .lines()
        .filter(|line| line.ends_with("| slower |"))
        .collect();
    assert_eq!(slower.len(), 1, "{}", ended.stdout);
    assert!(slower[0].starts_with("| 10%/64kB/off | old#2 |") && slower[0].contains("| old#1 |"));
}

#[test]
fn files_that_do_not_go_together_or_are_damaged_are_refused() {
    for (arguments, pointer, value, message) in [
        (
            "old.json run.json",
            "/format",
            json!(1),
            "files of one kind",
        ),
        (
            "run.json --markdown",
            "/format",
            json!(1),
            "only for an experiment",
        ),
        (
            "old.json new.json",
            "/experiment",
            json!("row-filter"),
            "files of one experiment",
        ),
        ("old.json new.json", "/cases", json!([]), "the same cases"),
        ("new.json", "/format", json!(2), "use a newer walsoak"),
        ("new.json", "/cases/0/samples", json!([]), "damaged"),
    ] {
        report(arguments, |file| {
            *file.pointer_mut(pointer).unwrap() = value
        })
        .exits(2)
        .says(message);
    }
}
