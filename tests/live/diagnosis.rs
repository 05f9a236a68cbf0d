//! Each diagnosis, by bringing about its cause.

use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::proxy::{Proxy, Which};
use crate::server::{Server, wait_for};
use crate::walsoak::{Ended, Walsoak, run, scenario, start};

const RATE: u32 = 50;

fn causes(ended: &Ended) -> Vec<&str> {
    ended
        .stdout
        .lines()
        .filter_map(|line| line.strip_prefix("diagnosis: "))
        .map(|title| title.split_once(" [").unwrap().0)
        .collect()
}

/// Joins the lines of each paragraph.
fn unwrapped(ended: Ended) -> Ended {
    Ended {
        stdout: ended.stdout.replace("\n  ", " "),
        ..ended
    }
}

/// Asserts that `cause` is the one explanation of the lag.
#[track_caller]
fn blames(ended: Ended, cause: &str) -> Ended {
    let of_lag: Vec<&str> = causes(&ended)
        .into_iter()
        .filter(|cause| *cause != "too few samples")
        .collect();
    assert_eq!(of_lag, [cause], "\n{}", ended.stdout);
    unwrapped(ended)
}

/// Holds something up until the reader is three seconds behind, and ends the run.
fn held_up(mut walsoak: Walsoak, hold: impl Fn(bool)) -> Ended {
    walsoak.receive(RATE / 2);
    hold(true);
    walsoak.wait_for_metric("walsoak_behind_seconds", &[], |behind| behind > 3.0);
    hold(false);
    walsoak.stop()
}

#[test]
fn a_healthy_run_gets_none() {
    let server = Server::start("18", &[]);
    // On a busy machine a run may really be unhealthy, which its figures show.
    let healthy = wait_for("a run without a hiccup", || {
        let ended = run("run", &server, "--rate 1000 --transactions 1000");
        (ended.number("seconds.lag.max") < 1.0 && ended.number("seconds.lag.p50") < 0.02)
            .then_some(ended)
    });
    assert_eq!(causes(&healthy), [""; 0], "{}", healthy.stdout);
}

#[test]
fn a_short_run_has_too_few_samples() {
    let ended = run(
        "run",
        &Server::start("18", &[]),
        "--rate max --transactions 999",
    );
    ended
        .says("diagnosis: too few samples")
        .says("With 999 lag samples, p99.9 is");
}

#[test]
fn a_large_transaction_is_named_with_what_it_spilled() {
    let server = Server::start("18", &[]);
    let load = "[[load]]\nname = 'batch'\nrate = 'max'\n[load.transaction]\nmethod = 'copy'\nrows = 150_000";
    let flags = "--transactions 1 --streaming off --decoding-work-mem 64kB";
    let ended = run(
        "run",
        &server,
        &format!("{} {flags}", scenario(&server, load)),
    );
    let named = format!(
        "followed transaction {}, 150,000 rows",
        ended.count("transactions.largest.0.xid")
    );
    let ended = unwrapped(ended)
        .says("diagnosis: a large transaction")
        .says(&named)
        .says("Try --streaming on");
    assert!(
        ended
            .stdout
            .lines()
            .any(|line| line.contains(&named) && line.contains("spilled"))
    );
}

#[test]
fn asynchronous_commit_is_found_in_the_server_and_in_a_load() {
    // Long enough that no busy machine takes the median past three rounds.
    let server = Server::start(
        "18",
        &[("synchronous_commit", "off"), ("wal_writer_delay", "1s")],
    );
    let load = |level| {
        let text = format!(
            "[[load]]\nname = 'l'\nrate = 50\n[load.transaction]\nsynchronous_commit = '{level}'"
        );
        scenario(&server, &text)
    };
    let flags = "--rate 20 --duration 2s";
    let cause = "synchronous_commit is off";
    unwrapped(run("run", &server, flags))
        .says(cause)
        .says("wal_writer_delay is 1 s");
    let synchronous = run("run", &server, &format!("{} {flags}", load("on"))).delivered_all();
    assert!(!causes(&synchronous).contains(&cause));
    server.sql("ALTER DATABASE postgres SET synchronous_commit = on");
    unwrapped(run("run", &server, &format!("{} {flags}", load("off"))))
        .says(cause)
        .says("of load l");
}

#[test]
fn a_distant_server_is_put_down_to_the_network() {
    let server = Server::start("18", &[]);
    let proxy = Proxy::to(&server);
    proxy.delay(Duration::from_millis(300));
    let ended = Walsoak::start(&format!(
        "run {} --rate {RATE} --duration 2s",
        proxy.conninfo()
    ))
    .finish();
    unwrapped(ended).says("diagnosis: the network [network] Nine in ten commits took");
}

#[test]
fn a_pause_on_the_way_is_put_down_to_the_network() {
    let server = Server::start("18", &[]);
    let proxy = Proxy::to(&server);
    let walsoak = Walsoak::start(&format!("run {} --rate {RATE}", proxy.conninfo()));
    blames(
        held_up(walsoak, |is_held| proxy.freeze(Which::Replication, is_held)),
        "the network",
    );
}

#[test]
fn a_stopped_walsender_is_put_down_to_the_server() {
    let server = Server::start("18", &[]);
    let walsoak = start("run", &server, &format!("--rate {RATE}")).measuring();
    let walsender = Pid::from_raw(
        server
            .wait_for_row("SELECT pid FROM pg_stat_replication")
            .parse()
            .unwrap(),
    );
    let hold = |is_held| {
        kill(
            walsender,
            if is_held {
                Signal::SIGSTOP
            } else {
                Signal::SIGCONT
            },
        )
        .unwrap()
    };
    blames(held_up(walsoak, hold), "the server").says("with the reader waiting");
}

#[test]
fn a_slowed_reader_is_not_put_down_to_the_server_though_its_delay_shows_there() {
    let server = Server::start("18", &[]);
    let text = "[[load]]\nname = 'l'\nrate = 50\n[[fault]]\nkind = 'slow'\nat = '0s'\nfor = '1m'\nrows_per_second = 1";
    let walsoak = start(
        "run",
        &server,
        &format!("{} --row-bytes 100kB", scenario(&server, text)),
    );
    server.wait_for_row("SELECT pid FROM pg_stat_activity WHERE wait_event = 'WalSenderWriteData'");
    server.sql("SELECT pg_sleep(2.5)");
    let ended = blames(walsoak.stop(), "the reader").says("held back on purpose");
    assert!(
        ended.number("seconds.publisher.max") > 1.0,
        "{}",
        ended.stdout
    );
}

#[test]
fn a_reader_that_cannot_get_rid_of_its_output_is_the_cause() {
    let server = Server::start("18", &[]);
    server.sql("CREATE TABLE t (v text); CREATE PUBLICATION p FOR TABLE t");
    let (mut output, input) = std::io::pipe().unwrap();
    let arguments = format!(
        "tail '{}' --publication p --transactions 2",
        server.conninfo()
    );
    let mut walsoak =
        Walsoak::start_with(&arguments, |command| _ = command.stdout(input)).measuring();
    server.sql("INSERT INTO t VALUES (repeat('x', 200000))");
    // The row may come without its commit, and then its output blocks before that is read.
    walsoak.wait_for_metric("walsoak_stream_bytes_total", &[], |bytes| bytes > 200_000.0);
    server.sql("INSERT INTO t SELECT repeat('x', 200000)");
    walsoak.wait_for_metric("walsoak_behind_seconds", &[], |behind| behind > 3.0);
    std::io::copy(&mut output, &mut std::io::sink()).unwrap();
    let ended = walsoak.finish();
    let shown = Walsoak::start(&format!(
        "report {}",
        ended.dir.path().join("run.json").display()
    ))
    .finish();
    blames(shown, "the reader").says("busy, not waiting for data");
}

#[test]
fn a_lost_connection_explains_the_lag_after_it() {
    let server = Server::start("18", &[]);
    let text =
        "[[load]]\nname = 'l'\nrate = 50\n[[fault]]\nkind = 'disconnect'\nat = '500ms'\nfor = '2s'";
    let flags = format!("{} --durable-slot --duration 3s", scenario(&server, text));
    blames(run("run", &server, &flags), "the stream was down");
}

#[test]
fn a_stream_that_never_comes_back_is_diagnosed_too() {
    let server = Server::start("18", &[]);
    let proxy = Proxy::to(&server);
    let flags = "--rate 50 --durable-slot --max-outage 3s";
    let mut walsoak = Walsoak::start(&format!("run {} {flags}", proxy.conninfo()));
    walsoak.receive(5);
    proxy.keep_reader_out(true);
    proxy.cut(Which::Replication);
    let ended = walsoak.finish().says("diagnosis: the stream was down");
    assert_eq!(ended.report["diagnoses"][0]["cause"], "stream_down");
    assert_eq!(ended.report["diagnoses"][0]["consumer"], "reader");
    assert!(ended.number("diagnoses.0.to_seconds") > ended.number("diagnoses.0.from_seconds"));
}

#[test]
fn a_walsoak_that_gets_no_processor_blames_itself() {
    let server = Server::start("18", &[]);
    server.sql("CREATE TABLE t (v int); CREATE PUBLICATION p FOR TABLE t");
    // Now and then the signal finds the reader at work, which is a different story.
    let ended = wait_for("the reader to be stopped while it waits", || {
        let walsoak = start("watch", &server, "--publication p --transactions 1").measuring();
        walsoak.signal(Signal::SIGSTOP);
        server.sql("INSERT INTO t VALUES (1)");
        server.sql("SELECT pg_sleep(2)");
        walsoak.signal(Signal::SIGCONT);
        Some(walsoak.finish()).filter(|ended| !causes(ended).contains(&"the reader"))
    });
    let ended = blames(ended, "walsoak was short of CPU");
    assert!(ended.number("stream.waited_seconds") < ended.number("elapsed_seconds") - 1.5);
}
