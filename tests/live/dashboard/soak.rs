//! Prometheus scrapes a real run, and every query of a panel or an alert has data.

use serde_json::json;

use super::agreement::{assert_agreement, assert_agreement_of_consumers};
use super::prometheus::Prometheus;
use super::{
    CONSUMERS, DASHBOARD, HEADLINES, OF_REHEARSAL, OF_TROUBLED_SUBSCRIPTION, READERS, alert_names,
    is_of_pipeline, list, queries, query, text,
};
use crate::server::{Server, wait_until};
use crate::walsoak::{Walsoak, free_port, scenario, start};

/// The loads end before the run, so that Prometheus sees the final counts.
const SCENARIO: &str = r#"
seed = 1
fault = [{ kind = "stall", at = "1s", for = "300ms", every = "2s" }, { kind = "disconnect", at = "3500ms", for = "1s" }]

[[load]]
name = "small"
rate = { steps = [{ rate = 50, for = "6s" }, { rate = 0, for = "1s" }] }
transaction = { rows = 2, prepared = "30%", aborted = "10%" }

[[load]]
name = "large"
rate = { steps = [{ rate = 3, for = "6s" }, { rate = 0, for = "1s" }] }
transaction = { rows = 1000, aborted = "30%", hold = "250ms" }

# Half a large value cannot be streamed, so these spill.
[[load]]
name = "toast"
rate = { steps = [{ rate = 2, for = "6s" }, { rate = 0, for = "1s" }] }
transaction = { toast_bytes = "200kB" }
"#;
const SETTINGS: [(&str, &str); 2] = [
    ("logical_decoding_work_mem", "64kB"),
    ("max_slot_wal_keep_size", "100GB"),
];
const RATE: f64 = 55.0;
const TRANSACTIONS: f64 = 6.0 * RATE;

/// Runs the scenario beside another consumer, until all is written, read and scraped.
fn soak() -> (Server, Prometheus, Walsoak) {
    let port = free_port();
    let mut prometheus = Prometheus::start(port);
    let server = Server::start("18", &SETTINGS);
    server.sql("SELECT pg_create_physical_replication_slot('standby', true)");
    server.sql("CREATE PUBLICATION theirs");
    server.sql("SELECT pg_create_logical_replication_slot('theirs', 'pgoutput')");
    server.sql("CREATE TABLE backlog AS SELECT generate_series(1, 20000)");
    prometheus.wait_until_scraping();

    let flags = format!(
        "{} --readers 2 --durable-slot --subscriber local --metrics-addr 127.0.0.1:{port}",
        scenario(&server, SCENARIO)
    );
    let mut walsoak = start("run", &server, &flags);
    walsoak.metrics_port = port;
    walsoak.wait_for_metric("walsoak_load_transactions_total", &[], |ended| {
        ended >= TRANSACTIONS
    });
    walsoak.wait_for_metric("walsoak_events_total", &[r#"kind="reconnect""#], |count| {
        count > 0.0
    });
    // The alert for a slot that has vanished gets its data, and the run ends before that fires.
    server.sql("SELECT pg_drop_replication_slot('standby')");
    for (call, streaming) in [("peek", "off"), ("get", "on")] {
        server.sql(&format!(
            "SELECT count(*) FROM pg_logical_slot_{call}_binary_changes('theirs', NULL, NULL,
                 'proto_version', '2', 'publication_names', 'theirs', 'streaming', '{streaming}')"
        ));
    }
    let end = server.value("CREATE TABLE the_end (); COMMIT; SELECT pg_current_wal_flush_lsn()");
    server.wait_for_row(&format!(
        "SELECT 1 FROM pg_replication_slots WHERE slot_name <> 'theirs' HAVING min(confirmed_flush_lsn) >= '{end}'"
    ));
    prometheus.settle();
    (server, prometheus, walsoak)
}

fn assert_every_query_has_data(prometheus: &Prometheus, subscription_slot: &str) {
    let may_be_zero = [
        "Readers: findings/",
        "Behind now/{{consumer}}",
        "Subscriber behind/behind",
        "Not written/{{outcome}}",
        "Time to catch up/{{slot}}",
        "Lag of the subject/{{consumer}} behind",
        "Errors and conflicts/{{type}} errors",
        "Held back by a transaction/{{slot}}",
        "Physical slot state/{{slot}}",
        "Conflicts on the server/{{consumer}}",
        "Longest gap/gap",
        "Lost commits/lost",
    ];
    let silent = queries().into_iter().filter(|(name, query)| {
        !OF_TROUBLED_SUBSCRIPTION.contains(&name.as_str())
            && !OF_REHEARSAL.contains(&name.as_str())
            && !is_of_pipeline(query)
            && !prometheus
                .peak(query)
                .is_some_and(|peak| peak > 0.0 || may_be_zero.contains(&name.as_str()))
    });
    assert_eq!(silent.map(|(name, _)| name).collect::<Vec<_>>(), [""; 0]);
    assert_eq!(
        prometheus
            .peak(query("Target, written and received/target"))
            .map(f64::round),
        Some(RATE)
    );

    let expected = [
        ("instance", &[prometheus.instance.as_str()][..]),
        ("load", &["large", "small", "toast"]),
        ("consumer", &CONSUMERS),
        ("slot", &["standby", "theirs", subscription_slot]),
    ];
    let variables = list(&DASHBOARD["templating"]["list"])
        .iter()
        .filter(|variable| variable["type"] == "query");
    assert_eq!(variables.clone().count(), expected.len());
    for (variable, (name, values)) in variables.zip(expected) {
        let selector = text(&variable["query"])
            .strip_prefix("label_values(")
            .unwrap();
        let selector = selector.strip_suffix(&format!(", {name})")).unwrap();
        let found = prometheus.api(&format!("label/{name}/values?"), "match[]", selector);
        assert_eq!((text(&variable["name"]), &found), (name, &json!(values)));
    }

    for (annotation, kind, is_marked) in [
        ("Faults/", "stall", true),
        ("Faults/", "reconnect", false),
        ("Events/", "reconnect", true),
        ("Events/", "stall", false),
    ] {
        let marks = format!(
            r#"({}) and walsoak_events_total{{kind="{kind}"}}"#,
            query(annotation)
        );
        assert_eq!(
            prometheus.peak(&marks).is_some(),
            is_marked,
            "{annotation}{kind}"
        );
    }
}

fn assert_panels_cover_every_consumer(prometheus: &Prometheus) {
    for name in HEADLINES {
        assert_eq!(
            prometheus.consumers_in(query(name)),
            ["subscription"],
            "{name}"
        );
    }
    for name in ["Readers: stream/", "Readers: findings/"] {
        let (_aggregation, series) = query(name).split_at(query(name).find('(').unwrap());
        assert_eq!(prometheus.consumers_in(series), READERS, "{name}");
    }
    for (name, expected) in [
        ("Lag by consumer/{{consumer}} p50", &CONSUMERS[..]),
        ("Lag by consumer/{{consumer}} p99", &CONSUMERS),
        ("Behind by consumer/{{consumer}}", &CONSUMERS),
        ("Received by consumer/{{consumer}}", &READERS),
        ("Retained WAL by consumer/{{consumer}}", &CONSUMERS),
        ("Spilled by consumer/{{consumer}}", &CONSUMERS),
    ] {
        assert_eq!(prometheus.consumers_in(query(name)), expected, "{name}");
        let of_second = query(name).replace("$consumer", "reader-2");
        assert_eq!(prometheus.consumers_in(&of_second), ["reader-2"], "{name}");
    }
}

fn assert_every_alert_has_data(prometheus: &Prometheus) {
    let alerts = prometheus.alerts();
    assert_eq!(alerts.len(), alert_names().len());
    for (name, query) in &alerts {
        let has_data = prometheus.peak(query).is_some();
        assert_eq!(has_data, !is_of_pipeline(query), "{name}");
    }
    for name in [
        "WalsoakFindings",
        "WalsoakStreamDown",
        "WalsoakBehind",
        "WalsoakRetainedWal",
    ] {
        let (_, query) = alerts.iter().find(|(found, _)| found == name).unwrap();
        assert_eq!(prometheus.consumers_in(query), READERS, "{name}");
    }
    assert_eq!(prometheus.peak(r#"ALERTS{alertstate="firing"}"#), None);
}

#[test]
fn every_query_has_data_that_agrees_with_the_run_file() {
    let (server, prometheus, walsoak) = soak();
    let subscription_slot =
        server.value("SELECT slot_name FROM pg_replication_slots WHERE slot_name ~ '_0$'");
    assert_every_query_has_data(&prometheus, &subscription_slot);
    assert_panels_cover_every_consumer(&prometheus);
    super::publishers::assert_every_query_has_data(&prometheus);
    assert_every_alert_has_data(&prometheus);
    let ended = walsoak.stop().delivered_all();
    assert_agreement(&prometheus, &ended);
    assert_agreement_of_consumers(&prometheus, &ended);
    wait_until("the top row to stop showing an ended run", || {
        list(&prometheus.api("query?", "query", query("Readers: stream/"))["result"]).is_empty()
    });
}
