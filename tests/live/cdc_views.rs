//! What a search and the dashboard say of a real wal2json that is made slow.

use walsoak::internal::Installation;

use crate::dashboard::prometheus::Prometheus;
use crate::dashboard::{is_of_pipeline, queries, query};
use crate::walsoak::{Walsoak, free_port};

/// Holds each line back for half a second. The load only inserts, so their order does not matter.
const DELAY: &str = r#"while read -r line; do (sleep 0.5; printf '%s\n' "$line") & done"#;

#[test]
fn a_slow_pipeline_gives_out_in_a_search_and_its_panels_and_alerts_have_data() {
    let mut installations = Installation::all().into_iter().flatten();
    let Some(found) = installations.find(|found| found.program("../lib/wal2json.so").exists())
    else {
        eprintln!("skipped: wal2json is not installed");
        return;
    };
    let port = free_port();
    let prometheus = Prometheus::start(port);

    // The command, and so the load, waits for this file. The server starts beside Prometheus.
    let gate = "until [ -e scraping ]; do sleep 0.05; done";
    let receiver = found.program("pg_recvlogical");
    let command = format!(
        "{gate}; {} -d postgres -S {{slot}} -P wal2json --create-slot --start -f - \
         -o format-version=2 -o include-transaction=false | {DELAY}",
        receiver.display()
    );
    let mut walsoak = Walsoak::start(&format!(
        "capacity --local --pg-bin {} --rate 20 --duration 2s --max-p99-lag 400ms \
         --consumer-format wal2json --consumer {} --metrics-addr 127.0.0.1:{port}",
        receiver.parent().unwrap().display(),
        shell_words::quote(&command)
    ));
    prometheus.wait_until_scraping();
    std::fs::write(walsoak.path("scraping"), "").unwrap();
    walsoak.wait_until_said("20 a second: ");
    let ended = walsoak.stop().exits(3).says("The pipeline gave out first");
    assert_eq!(ended.report["capacity"]["gave_out"], "pipeline");
    assert!(ended.number("capacity.steps.0.p99_pipeline_seconds") >= 0.5);
    assert!(ended.number("capacity.steps.0.p99_lag_seconds") < 0.4);

    let mut all = prometheus.alerts();
    for (name, query) in queries() {
        all.push((name, query.into()));
    }
    for (name, query) in all {
        if is_of_pipeline(&query) {
            assert!(prometheus.peak(&query).is_some(), "{name}");
        }
    }
    let median = |side: &str| prometheus.peak(query(&format!("Pipeline or PostgreSQL/{side} p50")));
    assert!(median("pipeline") >= Some(0.5) && median("reader") < Some(0.5));
}
