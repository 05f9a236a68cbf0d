//! How fast walsoak checks a pipeline's events, and whether a known delay in one reads true.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use crate::contest::{at_least, at_most, contest};
use crate::source::Source;
use crate::walsoak::scenario;

const LOAD: &str = "transactions = 30_000\n[[load]]\nname = 'a'\nrate = 'max'\n\
    transaction = { rows = 10, mix = { insert = 6, update = 3, delete = 1 } }";
const DELAY: Duration = Duration::from_millis(200);

/// The events of one run, and the seconds in which walsoak took them from its pipe.
struct Recording {
    bytes: Vec<u8>,
    events: u64,
    seconds: f64,
}

/// Holds the whole load's events back, and then hands them to walsoak as fast as it takes them.
fn record_and_replay(source: &Source, command: &str) -> Recording {
    let (sender, receiver) = mpsc::channel();
    let command = source.through(command, move |lines, mut output| {
        let mut held = Vec::new();
        let mut has_probed = false;
        for line in lines.map_while(Result::ok) {
            let line = line + "\n";
            let is_probe = line.contains("\"probe ");
            has_probed |= is_probe;
            // The load's events lie between the probe rows from before it and those from after it.
            if has_probed && !is_probe && (!held.is_empty() || line.contains("\"stamp\"")) {
                held.extend(line.bytes());
                continue;
            }
            if !held.is_empty() {
                let began = Instant::now();
                output.write_all(&held).unwrap();
                let _ = sender.send((began.elapsed().as_secs_f64(), std::mem::take(&mut held)));
            }
            let _ = output.write_all(line.as_bytes());
        }
    });
    let flags = format!("{} --consumer-timeout 10m", scenario(&source.server, LOAD));
    let ended = source.start(&command, &flags).finish().delivered_all();
    let events = ended.count("consumers.1.pipeline.rows");
    assert_eq!(events, ended.count("load.published_rows"));
    let (seconds, bytes) = receiver.try_recv().unwrap();
    Recording {
        bytes,
        events,
        seconds,
    }
}

fn seconds_of_jq(bytes: &[u8], filter: &str) -> f64 {
    let mut jq = Command::new("jq");
    jq.args(["-c", filter])
        .stdin(Stdio::piped())
        .stdout(Stdio::null());
    let mut jq = jq.spawn().unwrap();
    let began = Instant::now();
    jq.stdin.take().unwrap().write_all(bytes).unwrap();
    let seconds = began.elapsed().as_secs_f64();
    assert!(jq.wait().unwrap().success());
    seconds
}

pub fn rate() {
    let debezium = Source::debezium();
    let wal2json = Source::wal2json().expect("wal2json is installed");
    for (title, source, options, filter) in [
        ("Debezium", &debezium, "", ".after"),
        (
            "Debezium with schemas",
            &debezium,
            "converter.schemas.enable=true",
            ".payload.after",
        ),
        ("wal2json, format 2", &wal2json, "", ".columns"),
    ] {
        let both = || {
            let recording = record_and_replay(source, &format!("{} {options}", source.command));
            let thousands = recording.events as f64 / 1000.0;
            let ours = thousands / recording.seconds;
            let theirs = thousands / seconds_of_jq(&recording.bytes, filter);
            [
                ours,
                theirs,
                ours / theirs,
                recording.bytes.len() as f64 / recording.events as f64,
            ]
        };
        let measures = ["walsoak", "jq", "times jq", "bytes an event"];
        let medians = contest(title, measures, &[("thousand events a second", &both)]);
        at_least("thousand events a second", medians[0][0], 200.0);
        at_least("times jq's rate", medians[0][2], 5.0);
    }
}

pub fn delay() {
    let mut debezium = Source::debezium();
    // By default it looks for events twice a second, which would be most of what is measured.
    debezium.command += " poll.interval.ms=10";
    let wal2json = Source::wal2json().expect("wal2json is installed");
    for (title, source) in [("Debezium", debezium), ("wal2json", wal2json)] {
        let through = |delay: Duration| {
            let command = source.filtered(delay, |event| vec![event]);
            let walsoak = source.start(&command, "--workload mixed --warmup 5s --duration 15s");
            [walsoak
                .finish()
                .delivered_all()
                .number("consumers.1.lag.p50")
                * 1000.0]
        };
        let medians = contest(
            title,
            ["lag, ms"],
            &[
                ("no delay", &|| through(Duration::ZERO)),
                ("200 ms", &|| through(DELAY)),
            ],
        );
        let error = medians[1][0] - medians[0][0] - DELAY.as_secs_f64() * 1000.0;
        at_most("error in the median lag, ms", error.abs(), 10.0);
    }
}
