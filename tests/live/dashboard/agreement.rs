//! What the panels show of a run agrees with its run file.

use super::prometheus::Prometheus;
use super::{CONSUMERS, READERS, query};
use crate::walsoak::Ended;

/// A percentile comes from buckets, whose bounds are up to 2.5 times apart.
#[track_caller]
fn assert_within_a_bucket(name: &str, shown: f64, exact: f64) {
    assert!(
        shown.max(exact) <= 2.6 * shown.min(exact).max(0.0001),
        "{name}: {shown} for {exact}"
    );
}

/// Counts must be equal, and percentiles within a bucket.
pub fn assert_agreement(prometheus: &Prometheus, ended: &Ended) {
    let counts = [
        ("Reader: rows a second/", "stream.inserts"),
        (
            "Readers: findings/",
            "verify.missing verify.duplicate verify.reordered verify.corrupt verify.phantom",
        ),
        (
            "Target, written and received/written",
            "load.committed load.rolled_back",
        ),
        ("Target, written and received/committed", "load.committed"),
        ("Target, written and received/received", "stream.committed"),
        ("Rows written and received/written", "load.rows"),
        ("Rows written and received/received", "stream.inserts"),
        (
            "Not written/{{outcome}}",
            "load.skipped load.failed load.unknown",
        ),
        ("Busiest tables/{{table}}", "stream.inserts"),
        (
            "Streamed, spilled, aborted and prepared/streamed",
            "stream.streamed",
        ),
        (
            "Streamed, spilled, aborted and prepared/spilled",
            "reader.spill_transactions",
        ),
        (
            "Streamed, spilled, aborted and prepared/aborted",
            "stream.aborted",
        ),
        (
            "Streamed, spilled, aborted and prepared/prepared",
            "stream.prepared",
        ),
        ("Bytes received and spilled/received", "stream.bytes"),
        ("Bytes received and spilled/spilled", "reader.spill_bytes"),
        ("Rows sent in vain/{{load}}", "stream.aborted_rows"),
        (
            "Spilled and streamed by slot/{{slot}} spilled",
            "slots.0.spill_bytes",
        ),
        (
            "Spilled and streamed by slot/{{slot}} streamed",
            "slots.0.stream_bytes",
        ),
    ];
    for (name, paths) in counts {
        let in_file: f64 = paths.split(' ').map(|path| ended.number(path)).sum();
        assert_eq!(prometheus.total(name, ".*"), in_file, "{name}");
    }
    assert_eq!(
        prometheus.total("Reader: rows a second/", "large"),
        ended.number("loads.1.stream.inserts")
    );
    let percentiles = [
        ("Lag percentiles/{{load}} p50", "lag.p50"),
        ("Lag percentiles/{{load}} p99", "lag.p99"),
        ("Lag percentiles/{{load}} p99.9", "lag.p999"),
        ("p99 by stage/schedule delay", "schedule_delay.p99"),
        ("p99 by stage/commit", "commit.p99"),
        ("p99 by stage/publisher", "publisher.p99"),
        ("p99 by stage/transit", "transit.p99"),
        ("p99 by stage/end to end", "end_to_end.p99"),
        ("Subscriber lag/{{load}} p50", "subscriber.p50"),
        ("Subscriber lag/{{load}} p99", "subscriber.p99"),
    ];
    for (name, path) in percentiles {
        let (shown, exact) = (
            prometheus.total(name, "small"),
            ended.number(&format!("loads.0.seconds.{path}")),
        );
        assert_within_a_bucket(name, shown, exact);
    }
    let (shown, exact) = (
        prometheus.total("p99 lag/{{consumer}}", ".*"),
        ended.number("seconds.subscriber.p99"),
    );
    assert_within_a_bucket("p99 lag", shown, exact);
    let heatmap = prometheus.peak(&query("Lag heatmap/{{le}}").replace("rate(", "last_over_time("));
    assert_eq!(heatmap, Some(ended.number("seconds.lag.count")));
    let behind = prometheus.peak(query("Behind/behind")).unwrap();
    assert!(behind <= ended.number("reader.peak_behind.seconds"));
}

pub fn assert_agreement_of_consumers(prometheus: &Prometheus, ended: &Ended) {
    for (index, consumer) in CONSUMERS.into_iter().enumerate() {
        assert_eq!(ended.report["consumers"][index]["name"], consumer);
        let in_file = |path: &str| ended.number(&format!("consumers.{index}.{path}"));
        if READERS.contains(&consumer) {
            let received = prometheus.total("Received by consumer/{{consumer}}", consumer);
            assert_eq!(received, in_file("stream.committed"), "{consumer}");
        }
        let spilled = prometheus.total("Spilled by consumer/{{consumer}}", consumer);
        assert_eq!(spilled, in_file("slot.spill_bytes"), "{consumer}");
        for (name, path) in [
            ("Lag by consumer/{{consumer}} p50", "lag.p50"),
            ("Lag by consumer/{{consumer}} p99", "lag.p99"),
        ] {
            let shown = prometheus.total(name, consumer);
            assert_within_a_bucket(&format!("{path} of {consumer}"), shown, in_file(path));
        }
        for (name, path) in [
            ("Behind by consumer/{{consumer}}", "peak_behind.seconds"),
            (
                "Retained WAL by consumer/{{consumer}}",
                "slot.peak_retained_bytes",
            ),
        ] {
            let shown = prometheus
                .peak(&query(name).replace("$consumer", consumer))
                .unwrap();
            assert!(shown <= in_file(path), "{path} of {consumer}: {shown}");
        }
    }
}
