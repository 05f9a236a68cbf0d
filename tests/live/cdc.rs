//! `--consumer`, with a real wal2json and, under `make test-debezium`, a real Debezium.

mod trouble;

use std::collections::HashMap;
use std::thread;
use std::time::Duration;

use crate::source::{Event, Source};
use crate::walsoak::{Ended, assert_nothing_left, scenario};

const KINDS: [&str; 5] = ["missing", "duplicate", "reordered", "corrupt", "phantom"];

fn findings(ended: &Ended) -> Vec<(&'static str, u64)> {
    let counts = KINDS.map(|kind| (kind, ended.count(&format!("consumers.1.verify.{kind}"))));
    counts.into_iter().filter(|(_, count)| *count > 0).collect()
}

fn reported(ended: &Ended, key: &str) -> u64 {
    ended.count(&format!("consumers.1.pipeline.{key}"))
}

fn delivered_all(ended: Ended) -> Ended {
    let ended = ended.delivered_all();
    assert_eq!(
        reported(&ended, "transactions"),
        ended.count("load.published")
    );
    assert_eq!(reported(&ended, "rows"), ended.count("load.published_rows"));
    assert_eq!(
        ended.count("consumers.1.lag.count"),
        ended.count("load.published")
    );
    ended
}

#[test]
fn mixed_passes_and_a_filter_s_delay_is_the_pipeline_s_lag() {
    for source in Source::all() {
        let delayed = source.filtered(Duration::from_millis(200), |event| vec![event]);
        let ended = delivered_all(
            source
                .start(&delayed, "--workload mixed --transactions 100")
                .finish(),
        );
        assert!(ended.number("consumers.1.lag.min") >= 0.2);
        // The benchmark checks how close it comes.
        assert!(ended.number("consumers.1.lag.min") < 5.0);
        assert!(ended.number("consumers.1.peak_behind.seconds") >= 0.2);
        assert!(!ended.report.to_string().contains("PGPASSWORD"));
        assert_nothing_left(&source.server);
    }
}

const EVERY_SHAPE: &str = r#"
    transactions = 60
    [[load]]
    name = "trimmed"
    rate = 100
    writers = 12
    transaction = { rows = [1, 8], mix = { insert = 5, update = 3, delete = 2 }, toast_bytes = "4kB", toast_every = 3, max_table_bytes = "100kB", prepared = 0.2, aborted = 0.1 }
    [[load]]
    name = "filtered"
    rate = 50
    writers = 1
    transaction = { rows = 30, mix = { insert = 3, delete = 2 }, row_filter = 0.4, column_list = true, unpublished = 0.2, method = "copy" }
    [[load]]
    name = "full"
    rate = 50
    writers = 2
    transaction = { rows = [1, 8], mix = { insert = 5, update = 3, delete = 2 }, replica_identity = "full", ddl = 0.1, toast_bytes = "4kB" }
"#;

#[test]
fn every_shape_of_load_passes_although_the_pipeline_skips_truncate() {
    for source in Source::all() {
        let command = source
            .command
            .replace("format-version=2", "format-version=1");
        let ended = source
            .start(&command, &scenario(&source.server, EVERY_SHAPE))
            .finish();
        let ended = delivered_all(ended).says("its sink keeps every row");
        assert!(ended.count("load.trims") > 0);
    }
}

/// Returns a filter that does something to the first change with `op`, or to that and the change
/// before it of the same row.
fn tamper(op: char, how: &'static str) -> impl FnMut(Event) -> Vec<Event> + Send {
    let mut held: Vec<Event> = Vec::new();
    let mut is_done = false;
    move |mut event| {
        if is_done || event.op().is_none() {
            return vec![event];
        }
        if event.op() != Some(op) {
            held.push(event);
            return Vec::new();
        }
        is_done = true;
        let id = event.id_mut().clone();
        let earlier = held.iter_mut().rposition(|earlier| earlier.id_mut() == &id);
        match how {
            "drop" => {}
            "alter" => {
                *event.id_mut() = (id.as_i64().unwrap() + 1000).into();
                held.push(event);
            }
            "repeat" => held.extend([event.clone(), event]),
            _ => held.insert(earlier.unwrap(), event),
        }
        std::mem::take(&mut held)
    }
}

#[test]
fn one_row_that_is_dropped_altered_repeated_or_swapped_gives_that_finding() {
    let load = "transactions = 20\n[[load]]\nname = 'few'\nrate = 100\nwriters = 1\n\
                transaction = { rows = 4, mix = { insert = 5, update = 3, delete = 2 } }";
    for mut source in Source::all() {
        if !source.is_debezium {
            // Two runs go on at once, and wal2json knows no publication.
            source.command += " -o 'add-tables={schema}.*'";
        }
        // What is missing is waited for for a sixth of this.
        let timeout = if source.is_debezium { "60s" } else { "15s" };
        let flags = format!(
            "{} --seed 1 --delivery exactly-once --consumer-timeout {timeout}",
            scenario(&source.server, load)
        );
        thread::scope(|scope| {
            for op in ['u', 'd'] {
                let (source, flags) = (&source, &flags);
                scope.spawn(move || {
                    for (how, kind) in [
                        ("drop", "missing"),
                        ("alter", "corrupt"),
                        ("repeat", "duplicate"),
                        ("swap", "reordered"),
                    ] {
                        let command = source.filtered(Duration::ZERO, tamper(op, how));
                        let ended = source.start(&command, flags).finish().exits(1);
                        assert_eq!(ended.count(&format!("verify.{kind}")), 0);
                        let mut expected = vec![(kind, 1)];
                        if (op, how) == ('d', "alter") {
                            expected.insert(0, ("missing", 1));
                        }
                        assert_eq!(findings(&ended), expected, "{op} {how}");
                        ended.says(&format!("{kind}: 1 transaction in the pipeline"));
                    }
                });
            }
        });
    }
}

/// The command is killed once it has printed rows, and the run goes on until it has recovered.
fn with_a_restart(source: &Source, command: &str, flags: &str) -> Ended {
    // Debezium stores the offset of its first batch at once, and would repeat nothing of that.
    let (at, duration) = if source.is_debezium {
        ("5s", "24s")
    } else {
        ("1s", "2s")
    };
    let load = format!(
        "[[load]]\nname = 'three'\nrate = 100\ntransaction = {{ rows = 3 }}\n\
         [[fault]]\nkind = 'consumer-restart'\nat = '{at}'\nfor = '300ms'"
    );
    let flags = format!(
        "{} --duration {duration} {flags}",
        scenario(&source.server, &load)
    );
    source.start(command, &flags).finish()
}

#[test]
fn repeats_after_a_kill_are_counted_and_fail_only_exactly_once() {
    for source in Source::all() {
        // Otherwise pg_recvlogical may confirm all that it has printed.
        let command = source
            .command
            .replace("--start", "--start --fsync-interval=0");
        let ended = delivered_all(with_a_restart(&source, &command, ""));
        assert!(reported(&ended, "repeated_transactions") > 0);
        assert!(reported(&ended, "repeated_rows") > reported(&ended, "repeated_transactions"));
        assert_eq!(ended.report["events"][0]["kind"], "consumer_restart");
        assert!(ended.number("events.0.peak_lag_seconds") >= 0.25);
        assert!(ended.number("events.0.catch_up_seconds") > 0.0);

        let ended = with_a_restart(&source, &command, "--delivery exactly-once").exits(1);
        assert_eq!(
            findings(&ended),
            [("duplicate", reported(&ended, "repeated_transactions"))]
        );
        assert_nothing_left(&source.server);
    }
}

#[test]
fn what_is_lost_with_the_slot_and_the_offsets_is_counted_exactly() {
    for source in Source::all() {
        let (dir, psql) = (
            source.dir.path().display(),
            source.server.installation().program("psql"),
        );
        let command = format!(
            "rm -f {dir}/*.offsets; until {} '{}' -c \"SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = '{{slot}}'\" >&2; do :; done; \
             ({}) | tee -a {dir}/output",
            psql.display(),
            source.server.conninfo(),
            source.command
        );
        let timeout = if source.is_debezium { "60s" } else { "15s" };
        let ended =
            with_a_restart(&source, &command, &format!("--consumer-timeout {timeout}")).exits(1);

        let mut rows_by_transaction: HashMap<String, u64> = HashMap::new();
        for line in std::fs::read_to_string(format!("{dir}/output"))
            .unwrap()
            .lines()
        {
            let event = Event(serde_json::from_str(line).unwrap_or_default());
            if event.op().is_some() {
                let words: Vec<&str> = event.stamp().unwrap().split(' ').collect();
                *rows_by_transaction.entry(words[..3].join(" ")).or_default() += 1;
            }
        }
        let whole = rows_by_transaction
            .values()
            .filter(|&&rows| rows == 3)
            .count() as u64;
        let lost = ended.count("load.committed") - whole;
        // tee prints a line before it stores it, and may be killed in between.
        let found = findings(&ended);
        assert!(
            found == [("missing", lost)] || found == [("missing", lost - 1)],
            "{found:?}, and {lost} were lost"
        );
        assert_eq!(
            found[0].1 + reported(&ended, "transactions"),
            ended.count("load.committed")
        );
    }
}

#[test]
fn a_constant_delay_is_no_growing_backlog() {
    let Some(source) = Source::wal2json() else {
        return;
    };
    let command = source.filtered(Duration::from_millis(1300), |event| vec![event]);
    let mut walsoak = source.start_as(
        "capacity",
        &command,
        "--max-p99-lag 1m --rate 20 --max-rate 20 --duration 4s",
    );
    walsoak.wait_until_said("20 a second: ");
    walsoak
        .stop()
        .says("20 a second: holds")
        .says("A step at 20 held")
        .says("the search was interrupted");
}
