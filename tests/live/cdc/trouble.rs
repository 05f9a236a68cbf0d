//! Pipelines that do not work, or do not last.

use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{delivered_all, findings};
use crate::server::{Server, wait_until};
use crate::source::Source;
use crate::walsoak::{Walsoak, assert_nothing_left, run, start};

#[test]
fn a_command_that_brings_no_probe_row_is_explained_and_no_load_is_written() {
    let server = Server::start("18", &[]);
    let refusal = |flags: &str| {
        let ended = run("run", &server, &format!("--duration 1s {flags}")).exits(2);
        assert!(!ended.stderr.contains("hunter2"), "{}", ended.stderr);
        assert_nothing_left(&server);
        ended
    };
    refusal("--consumer 'echo starting; sleep 60' --consumer-timeout 500ms")
        .says("no probe row came through the pipeline within 500 ms; it printed 1 line")
        .says("starting");
    refusal("--consumer 'PGPASSWORD=hunter2; echo cannot use $PGPASSWORD on {schema} >&2; exit 3'")
        .says("(exit status: 3)")
        .says("cannot use *** on walsoak_");
    refusal("--consumer 'cat /dev/zero'").says("a line past the limit of 64 MB");
    refusal("--consumer -").says("standard input ended");
    let test_decoding = format!(
        "{} -d \"{}\" -S {{slot}} --create-slot --start -f -",
        server.installation().program("pg_recvlogical").display(),
        server.conninfo()
    );
    refusal(&format!("--consumer '{test_decoding}'"))
        .says("It looks like the output of test_decoding");
}

#[test]
fn a_command_that_exits_or_falls_silent_fails_the_run() {
    let Some(source) = Source::wal2json() else {
        return;
    };
    // This passes the probe rows, and the load up to the fifth transaction of one writer.
    let the_start = format!(
        "({}) 2>/dev/null | {{ sed -u '/\"0 4 4 /q';",
        source.command
    );
    let command = format!("{the_start} echo out of memory >&2; kill 0; }}");
    let ended = source
        .start(&command, "--rate 100 --duration 1m")
        .finish()
        .exits(1);
    assert!(
        ended.report["reasons"][0]
            .as_str()
            .unwrap()
            .ends_with("Its last words:\nout of memory"),
        "{}",
        ended.stdout
    );

    let command = format!("{the_start} cat >/dev/null; }}");
    let flags = "--rate 100 --writers 1 --transactions 20 --consumer-timeout 6s";
    let ended = source
        .start(&command, flags)
        .finish()
        .exits(1)
        .says("delivered nothing new for 6 s");
    assert_eq!(findings(&ended), [("missing", 15)]);
    assert_nothing_left(&source.server);
}

#[test]
fn standard_input_is_read_and_a_signal_ends_the_run_in_good_order() {
    let Some(source) = Source::wal2json() else {
        return;
    };
    let line = source
        .command
        .replace("{slot}", "theirs")
        .replace(';', "; exec ");
    let mut feeder = Command::new("sh")
        .args(["-c", &line])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    source
        .server
        .wait_for_row("SELECT 1 FROM pg_stat_replication WHERE state = 'streaming'");
    let arguments = format!(
        "run '{}' --consumer - --consumer-format WAL2JSON --rate 100",
        source.server.conninfo()
    );
    let events = feeder.stdout.take().unwrap();
    let mut walsoak =
        Walsoak::start_with(&arguments, |command| _ = command.stdin(events)).measuring();
    walsoak.receive(20);
    delivered_all(walsoak.stop());
    feeder.kill().unwrap();
    feeder.wait().unwrap();
}

#[test]
fn the_command_finds_a_local_server_and_dies_with_a_walsoak_that_is_killed() {
    let command = "echo $PGHOST $PGUSER > found; sleep 600 & echo $! > pid; wait";
    let mut walsoak = Walsoak::start(&format!("run --local --consumer '{command}'"));
    let pid: i32 = walsoak.wait_for("the command", |walsoak| {
        std::fs::read_to_string(walsoak.path("pid"))
            .ok()?
            .trim()
            .parse()
            .ok()
    });
    assert_eq!(walsoak.read("found"), "127.0.0.1 postgres\n");
    kill(Pid::from_raw(pid), None).unwrap();
    walsoak.signal(Signal::SIGKILL);
    // An orphan that nobody waits for stays as a zombie, without a command line.
    wait_until("the command's child to end", || {
        std::fs::read(format!("/proc/{pid}/cmdline"))
            .unwrap_or_default()
            .is_empty()
    });
}

#[test]
fn every_stage_of_the_command_has_time_to_end_in_good_order() {
    let server = Server::start("18", &[]);
    let command = "(trap 'sleep 0.3; echo stored > offsets; exit' TERM; echo > ready; sleep 600 & wait) | cat";
    let mut walsoak = start("run", &server, &format!("--consumer \"{command}\""));
    let offsets = tempfile::NamedTempFile::new().unwrap();
    std::os::unix::fs::symlink(&offsets, walsoak.path("offsets")).unwrap();
    walsoak.wait_for("the command", |walsoak| {
        walsoak.path("ready").exists().then_some(())
    });
    walsoak.stop();
    assert_eq!(std::fs::read_to_string(offsets).unwrap(), "stored\n");
}
