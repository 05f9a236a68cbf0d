//! systemd-analyze accepts the unit, and the unit's command line works.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use super::{
    assert_monitor_waits_for, launch, output_of, publisher, read, terminate, write_with_mode,
};
use crate::walsoak::{assert_nothing_left, free_port};

const UNIT: &str = "systemd/walsoak@.service";
const PROGRAM: &str = "/usr/local/bin/walsoak";

/// Returns every value that the unit gives to `key`.
fn values(key: &str) -> Vec<String> {
    let mut values = Vec::new();
    for line in read(UNIT).lines() {
        if let Some(value) = line.strip_prefix(&format!("{key}=")) {
            values.push(value.to_owned());
        }
    }
    values
}

#[test]
#[ignore = "make test-deploy runs it"]
fn the_unit_is_valid_and_hardened() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("walsoak@db1.service");
    // `verify` wants the program to exist.
    let unit = read(UNIT).replace(PROGRAM, env!("CARGO_BIN_EXE_walsoak"));
    fs::write(&path, unit).unwrap();
    // It only warns of a key or a value that it does not know, and `output_of` allows no warning.
    output_of(Command::new("systemd-analyze").arg("verify").arg(&path));
    // The threshold is in tenths of a point.
    let security = ["security", "--offline=true", "--threshold=15"];
    output_of(Command::new("systemd-analyze").args(security).arg(&path));
}

#[test]
#[ignore = "make test-deploy runs it"]
fn its_command_logs_in_with_the_credential_and_outlasts_an_outage() {
    let (server, services) = publisher();
    server.sql("CREATE PUBLICATION orders");
    let credentials = TempDir::new().unwrap();
    for credential in values("LoadCredential") {
        let (name, _source) = credential.split_once(':').unwrap();
        write_with_mode(&credentials.path().join(name), services.as_bytes(), 0o440);
    }
    let mut environment = Vec::new();
    for assignment in values("Environment") {
        let (name, value) = assignment.split_once('=').unwrap();
        let value = value.replace("%d", credentials.path().to_str().unwrap());
        environment.push((name.to_owned(), value));
    }

    // The two variables are filled in as if the instance's environment file had set them.
    let port = free_port();
    let command = values("ExecStart")[0]
        .replace("${WALSOAK_METRICS_ADDR}", &format!("127.0.0.1:{port}"))
        .replace("$WALSOAK_FLAGS", "--publication orders");
    let arguments = shell_words::split(command.strip_prefix(PROGRAM).unwrap()).unwrap();
    server.stop().unwrap();
    let mut monitor = launch(&arguments, &environment, port);
    assert_monitor_waits_for(&server, &mut monitor);
    monitor.wait_for_metric("walsoak_stream_up", &[], |up| up == 1.0);

    let status = terminate(monitor).status.unwrap().to_string();
    let successes = format!("0 {}", values("SuccessExitStatus")[0]);
    assert!(successes.split(' ').any(|it| it == status), "{status}");
    assert_nothing_left(&server);
}
