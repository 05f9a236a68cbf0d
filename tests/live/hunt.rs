//! `walsoak hunt`, and the scripts of the known bugs.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use crate::server::installation;
use crate::walsoak::Walsoak;

fn hunt(version: &str, flags: &str) -> Walsoak {
    let bin = installation(version).program("");
    Walsoak::start(&format!("hunt --pg-bin {} {flags}", bin.display()))
}

/// Runs a script with an environment that is meant for another server, and checks that it leaves nothing.
#[track_caller]
fn assert_exits(script: &Path, version: &str, status: i32) {
    let temporary = tempfile::Builder::new()
        .prefix("with space")
        .tempdir()
        .unwrap();
    fs::set_permissions(&temporary, fs::Permissions::from_mode(0o755)).unwrap();
    let output = Command::new(script)
        .arg(installation(version).program(""))
        .envs([
            ("PGPORT", "1"),
            ("PGDATA", "/nowhere"),
            ("PGOPTIONS", "-c nonsense=1"),
        ])
        .env("TMPDIR", temporary.path())
        .output()
        .unwrap();
    assert_eq!(
        output.status.code(),
        Some(status),
        "{script:?} on {version}: {output:?}"
    );
    assert_eq!(temporary.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_bug_is_found_named_shrunk_and_written_as_a_script_that_passes_where_it_is_fixed() {
    // Other seeds find it too, and only take longer.
    let mut walsoak = hunt("17.4", "--seed 5 --out found/here");
    let earlier = walsoak.path("found/here/publication-race");
    walsoak.wait_until_said("hunting in PostgreSQL 17.4");
    fs::create_dir(&earlier).unwrap();
    walsoak.wait_until_said("found the known bug publication-race");
    let ended = walsoak.stop().exits(1).says("until it was interrupted");

    let findings = ended.report["findings"].as_array().unwrap();
    let finding = findings
        .iter()
        .find(|finding| finding["known"] == "publication-race")
        .unwrap();
    assert_eq!(finding["confirmed"], true);
    assert!(finding["steps"].as_u64().unwrap() <= 10, "{finding}");
    assert_eq!(finding["reproducer"], "publication-race-2");
    assert_eq!(earlier.read_dir().unwrap().count(), 0);

    let directory = earlier.with_file_name("publication-race-2");
    let description = fs::read_to_string(directory.join("README.md")).unwrap();
    assert!(description.contains("ALTER PUBLICATION"), "{description}");
    let script = directory.join("repro.sh");
    for path in [&directory, &script] {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o755);
    }
    assert_exits(&script, "17.4", 1);
    assert_exits(&script, "17.5", 0);
}

#[test]
fn a_hunt_that_finds_nothing_passes() {
    let ended = hunt("17.5", "--seed 1 --cases 3 --ignore-known").finish();
    let ended = ended.exits(0).says("pass: nothing was found");
    assert_eq!(ended.count("cases_run"), 3);
    assert_eq!(ended.report["findings"], serde_json::json!([]));
    let report = ended.dir.path().join("run.json");
    Walsoak::start(&format!("report {}", report.display()))
        .finish()
        .exits(2)
        .says("it is from a hunt");
}

#[test]
fn what_cannot_work_is_refused_at_once() {
    for (flags, message) in [
        ("--duration 0s", "--duration must be more than 0"),
        ("--out /dev/null/findings", "cannot write in --out"),
        ("--cases 0", "not a whole number from 1"),
    ] {
        hunt("18", flags).finish().exits(2).says(message);
    }
}

/// The other scripts need releases that the tests do not install, or are races.
#[test]
fn the_manuals_scripts_tell_the_versions_that_have_a_bug() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("postgresql-bugs");
    for (name, version, status) in [
        ("lost-savepoint-abort", "17.5", 1),
        ("stray-abort", "18", 1),
        ("stray-abort", "17.5", 0),
        ("prepared-streamed-again", "17.5", 1),
        ("empty-prepare", "17.5", 1),
        ("publication-race", "17.4", 1),
        ("empty-prepare", "14", 2),
    ] {
        assert_exits(&directory.join(format!("{name}.sh")), version, status);
    }
    let manual = include_str!("../../docs/postgresql-bugs.md");
    for script in directory.read_dir().unwrap() {
        let link = format!(
            "(../postgresql-bugs/{})",
            script.unwrap().file_name().display()
        );
        assert!(manual.contains(&link), "{link}");
    }
}
