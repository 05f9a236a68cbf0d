//! These tests go from bytes to the report, with what a real Debezium and wal2json have printed.

use std::collections::BTreeMap;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::model::PassedOver::*;
use crate::model::PipelineFormat::{Debezium, Wal2json};
use crate::model::{FindingKind, Guarantee, PipelineFormat, RunId, WriteCounts};
use crate::plan::Scenario;
use crate::workload::{Fate, WriterCursor};

const RECORDINGS: [(&str, PipelineFormat); 6] = [
    ("debezium", Debezium),
    ("debezium-schemas", Debezium),
    ("flattened", Debezium),
    ("flattened-deletes", Debezium),
    ("wal2json-1", Wal2json),
    ("wal2json-2", Wal2json),
];

fn read(name: &str) -> String {
    std::fs::read_to_string(format!(
        "{}/tests/fixtures/pipelines/{name}",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap()
}

/// A recording, and the run that it is of.
struct Replay {
    before_load: String,
    load: String,
    processor: Processor,
    log: CommandOutput,
    written: WriteCounts,
}

impl Replay {
    fn new(name: &str, format: PipelineFormat) -> Replay {
        let text = read(&format!("{name}.jsonl"));
        let (_, after_probe) = text.split_once("probe ").unwrap();
        let run = RunId::owning(after_probe.split_once(' ').unwrap().0).unwrap();
        let scenario = Scenario::parse(&read("scenario.toml")).unwrap();
        let seed = scenario.seed.unwrap();
        let plan = scenario.into_plan();
        let workload = Arc::new(Workload::new(
            run,
            0,
            plan.loads[0].transaction.clone(),
            1,
            seed,
        ));
        let mut cursor = WriterCursor::new(&workload, 0);
        let mut written = WriteCounts::default();
        for _ in 0..plan.quota(0).unwrap() {
            cursor.announce(cursor.next);
            cursor.conclude(
                Fate::Committed,
                &workload.script(cursor.next).finish(),
                &mut written,
            );
        }
        let pipeline = PipelinePlan {
            input: PipelineInput::Stdin,
            format,
            delivery: Guarantee::ExactlyOnce,
            timeout: Span::default(),
        };
        let first_row = text[..text.find("\"0 0 0 ").unwrap()].rfind('\n').unwrap() + 1;
        let log = CommandOutput::default();
        Replay {
            before_load: text[..first_row].into(),
            load: text[first_row..].into(),
            processor: Processor::new(
                &pipeline,
                std::slice::from_ref(&workload),
                Duration::ZERO,
                SharedCommits::default(),
                log.clone(),
            ),
            log,
            written,
        }
    }

    fn feed(&mut self, load: &[u8]) -> Vec<(FindingKind, u64)> {
        let now = Instant::now();
        self.processor
            .take_bytes(self.before_load.as_bytes(), None, now)
            .unwrap();
        self.processor.take_bytes(load, Some(now), now).unwrap();
        self.processor.finish(now);
        self.processor.tally.total_findings().into_iter().collect()
    }
}

#[test]
fn every_recording_is_faultless_and_whole() {
    let mut passed_over = BTreeMap::new();
    for (name, format) in RECORDINGS {
        let mut replay = Replay::new(name, format);
        assert_eq!(replay.feed(replay.load.clone().as_bytes()), [], "{name}");
        let report = &replay.processor.report;
        assert_eq!(report.transactions, replay.written.published, "{name}");
        assert_eq!(report.omits_deletes, name == "flattened");
        assert_eq!(
            report.rows == replay.written.published_rows,
            !report.omits_deletes,
            "{name}"
        );
        assert!(replay.processor.truncated_at.is_some());
        passed_over.insert(name, report.passed_over.keys().copied().collect::<Vec<_>>());
    }
    assert_eq!(
        passed_over["debezium"],
        [Tombstone, Heartbeat, Metadata, Probe]
    );
    assert_eq!(passed_over["wal2json-2"], [Metadata, Truncate, Probe]);
    assert!(passed_over["debezium-schemas"].contains(&Truncate));
    assert!(read("debezium.jsonl").contains("__debezium_unavailable_value"));
}

#[test]
fn noise_between_the_events_and_another_spelling_of_them_change_nothing_but_the_counts() {
    for (name, format) in RECORDINGS {
        let mut replay = Replay::new(name, format);
        let mut noisy = Vec::new();
        let mut lines = 0;
        for line in replay.load.lines() {
            // This sorts the keys, so that a payload comes before its schema.
            let value: serde_json::Value = serde_json::from_str(line).unwrap();
            let respelled = format!("{value:#}")
                .replace('\n', "")
                .replace('/', "\\/")
                .replace(": 1000000000001,", ": 1.000000000001e12,");
            noisy.extend(format!("{respelled}\r\n\r\n12:00 INFO {{busy}}\n").bytes());
            noisy.extend(b"\xff\xfe\n");
            lines += 1;
        }
        assert_eq!(replay.feed(&noisy), [], "{name}");
        let report = &replay.processor.report;
        assert_eq!(report.transactions, replay.written.published, "{name}");
        assert_eq!(
            (
                report.crlf_lines,
                report.passed_over[&BlankLine],
                report.passed_over[&LogLine]
            ),
            (2 * lines, lines, 2 * lines)
        );
    }
}

#[test]
fn a_dropped_delete_is_missing_in_every_format_that_has_deletes() {
    for (name, format, mark) in [
        ("debezium", Debezium, r#""op":"d""#),
        ("debezium-schemas", Debezium, r#""op":"d""#),
        ("flattened-deletes", Debezium, r#""__deleted":"true""#),
        ("wal2json-1", Wal2json, r#""kind":"delete""#),
        ("wal2json-2", Wal2json, r#""action":"D""#),
    ] {
        let mut replay = Replay::new(name, format);
        let mut lines: Vec<&str> = replay.load.split_inclusive('\n').collect();
        lines.remove(lines.iter().position(|line| line.contains(mark)).unwrap());
        assert_eq!(
            replay.feed(lines.concat().as_bytes()),
            [(FindingKind::Missing, 1)],
            "{name}"
        );
    }
}

#[test]
fn the_other_format_is_named_and_brings_no_probe() {
    for (name, format) in RECORDINGS {
        let mut replay = Replay::new(
            name,
            if format == Debezium {
                Wal2json
            } else {
                Debezium
            },
        );
        replay.feed(b"");
        assert!(replay.processor.probes.is_empty());
        let (mistake, _) = replay.processor.mistake.unwrap();
        assert!(
            mistake.ends_with(&format!("--consumer-format {format}")),
            "{mistake}"
        );
    }
}

#[test]
fn heavy_damage_to_the_bytes_is_found_without_a_panic() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut found = 0;
    for round in 0..120 {
        let (name, format) = RECORDINGS[round % 6];
        let mut replay = Replay::new(name, format);
        let mut bytes = replay.load.clone().into_bytes();
        for _ in 0..bytes.len() / 300 {
            let place = rng.random_range(0..bytes.len());
            bytes[place] = b"0199-e\"\n"[rng.random_range(0..8)];
        }
        found += usize::from(!replay.feed(&bytes).is_empty());
    }
    assert_eq!(found, 120);
}

#[test]
fn an_event_that_cannot_be_read_is_never_among_the_last_words() {
    let mut replay = Replay::new("debezium", Debezium);
    replay.feed(b"{\"after\":{\"card\":4111\nout of memory\n {\"after\":{\"card");
    replay.processor.command_has_ended();
    assert_eq!(replay.log.last_lines(), ["out of memory"]);
}
