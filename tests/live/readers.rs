//! Several readers of one load, each with a slot of its own.

use serde_json::Value;

use crate::proxy::{MESSAGE_AT, Proxy};
use crate::run::assert_lints_clean;
use crate::server::{Server, versions};
use crate::walsoak::{Ended, Walsoak, assert_nothing_left, run, scenario, start};
use crate::watch::with_table;

fn of_each_consumer(ended: &Ended, pointer: &str) -> Vec<Value> {
    let consumers = ended.report["consumers"].as_array().unwrap();
    consumers
        .iter()
        .map(|one| one.pointer(pointer).cloned().unwrap_or_default())
        .collect()
}

#[test]
fn three_readers_each_verify_everything_and_the_totals_are_one_readers() {
    for version in versions() {
        let server = Server::start(&version, &[]);
        let workload = scenario(
            &server,
            "[[load]]\nname = 'a'\nrate = 'max'\n[load.transaction]\nrows = [1, 10]\n\
             mix = { insert = 3, update = 2, delete = 1 }\naborted = 0.1",
        );
        let flags = &format!("{workload} --seed 5 --transactions 300");
        let one = run("run", &server, flags).delivered_all();
        let three = run(
            "run",
            &server,
            &format!("{flags} --readers 3 --max-p99-lag 1m"),
        )
        .delivered_all();
        for path in [
            "load.rows",
            "stream.committed",
            "stream.inserts",
            "stream.updates",
            "seconds.lag.count",
        ] {
            assert_eq!(three.count(path), one.count(path), "{path}");
        }
        assert_eq!(
            of_each_consumer(&three, "/name"),
            ["reader", "reader-2", "reader-3"]
        );
        assert_eq!(of_each_consumer(&three, "/kind"), ["reader"; 3]);
        assert_eq!(of_each_consumer(&three, "/judged"), [true; 3]);
        assert_eq!(of_each_consumer(&three, "/verify/missing"), [0; 3]);
        assert_eq!(
            of_each_consumer(&three, "/lag/count"),
            [one.count("stream.committed"); 3]
        );
        assert_eq!(three.report["slots"], serde_json::json!([]));
        three.says("reader-3");
        assert_nothing_left(&server);
    }
}

#[test]
fn what_only_one_reader_misses_fails_the_run_and_names_it() {
    let server = Server::start("18", &[]);
    let proxy = Proxy::to(&server);
    // This takes one row from whichever stream comes first.
    let mut inserts = 0;
    proxy.edit(move |frame| {
        inserts += usize::from(frame[MESSAGE_AT] == b'I');
        if frame[MESSAGE_AT] == b'I' && inserts == 7 {
            vec![]
        } else {
            vec![frame]
        }
    });
    // The first reader stays away until the load ends, so that stream is the second reader's.
    let workload = scenario(
        &server,
        "[[load]]\nname = 'a'\nrate = 5\nstart = '1s'\n[load.transaction]\nrows = 10\n\
         [[fault]]\nkind = 'disconnect'\nat = '0s'\nfor = '1h'",
    );
    let arguments = format!(
        "run {} {workload} --readers 2 --durable-slot",
        proxy.conninfo()
    );
    let mut walsoak = Walsoak::start(&arguments);
    let second = [r#"consumer="reader-2""#, r#"finding="missing""#];
    walsoak.wait_for_metric("walsoak_consumer_findings_total", &second, |count| {
        count == 1.0
    });
    let ended = walsoak
        .stop()
        .exits(1)
        .says("missing: 1 transaction at reader-2");
    assert_eq!(of_each_consumer(&ended, "/verify/missing"), [0, 1]);
    assert_eq!(ended.count("verify.missing"), 0);
    assert_eq!(ended.report["findings"][0]["consumer"], "reader-2");
    assert_nothing_left(&server);
}

#[test]
fn each_reader_has_its_own_metrics_and_its_own_gap() {
    let server = Server::start("18", &[]);
    let mut walsoak = start("run", &server, "--readers 2 --stall 1h");
    let (first, second) = ([r#"consumer="reader""#], [r#"consumer="reader-2""#]);
    walsoak.wait_for_metric("walsoak_consumer_behind_seconds", &first, |behind| {
        behind > 1.0
    });
    let stalled = walsoak
        .metric("walsoak_consumer_lag_seconds_count", &first)
        .unwrap();
    walsoak.wait_for_metric("walsoak_consumer_lag_seconds_count", &second, |count| {
        count > stalled + 50.0
    });
    assert_eq!(
        walsoak.metric("walsoak_lag_seconds_count", &[]),
        Some(stalled)
    );
    assert_lints_clean(&walsoak);

    server.wait_for_row(
        "SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots \
         WHERE slot_name ~ '_1_2$'",
    );
    walsoak.wait_until_said("gap at reader-2");
    let ended = walsoak
        .stop()
        .exits(3)
        .says("the stream at reader-2 has 1 gap");
    assert_eq!(of_each_consumer(&ended, "/stream/gaps"), [0, 1]);
    assert_nothing_left(&server);
}

#[test]
fn watch_stops_once_every_reader_has_its_count() {
    let server = with_table("18", &[]);
    let walsoak = start(
        "watch",
        &server,
        "--publication p --readers 2 --transactions 2",
    )
    .measuring();
    for id in 1..=3 {
        server.sql(&format!("INSERT INTO t VALUES ({id})"));
    }
    assert_eq!(
        of_each_consumer(&walsoak.finish().exits(0), "/stream/committed"),
        [2, 2]
    );
}

#[test]
fn readers_that_do_not_fit_are_refused_by_check_and_run_alike() {
    let server = Server::start("18", &[("max_replication_slots", "2")]);
    let refusal = "0 of max_replication_slots = 2 are taken, and walsoak needs 3";
    run("check", &server, "--readers 2").exits(0);
    run("check", &server, "--readers 3").exits(1).says(refusal);
    run("run", &server, "--readers 3").exits(2).says(refusal);
    run("tail", &server, "--publication p --readers 2")
        .exits(2)
        .says("tail prints one stream");
    assert_nothing_left(&server);
}
