//! The second dashboard, which lists all publishers and their worst consumer.

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::layout::assert_grid_is_filled;
use super::made_up::assert_queries_give;
use super::prometheus::Prometheus;
use super::{DASHBOARD, list, text};

static PUBLISHERS: LazyLock<Value> = LazyLock::new(|| {
    let file = include_str!("../../../grafana/dashboards/publishers.json");
    serde_json::from_str(file).unwrap()
});

/// Returns the table's map from the fields that Grafana makes to the headings of its columns.
fn headings() -> &'static Value {
    &PUBLISHERS["panels"][0]["transformations"][1]["options"]["renameByName"]
}

/// Returns every query, under the heading of its column or the title of its chart.
fn queries() -> Vec<(&'static str, &'static str)> {
    let mut queries = Vec::new();
    for panel in list(&PUBLISHERS["panels"]) {
        for target in list(&panel["targets"]) {
            let name = if panel["type"] == "table" {
                &headings()[format!("Value #{}", text(&target["refId"]))]
            } else {
                &panel["title"]
            };
            queries.push((text(name), text(&target["expr"])));
        }
    }
    queries
}

/// Takes the Prometheus of `soak`, so that this dashboard needs no run of its own.
pub fn assert_every_query_has_data(prometheus: &Prometheus) {
    for (name, query) in queries() {
        let of_ours = format!(r#"({query}) and on (instance) up{{job="walsoak"}}"#);
        let peak = prometheus.peak(&of_ours);
        assert!(peak.is_some(), "{name}");
        assert_eq!(peak > Some(0.0), name != "Findings", "{name}");
        if name == "Behind" {
            let of_theirs = format!(
                r#"({query}) and on (kind, consumer) label_replace(label_replace(
                    vector(1), "kind", "slot", "", ""), "consumer", "theirs", "", "")"#
            );
            assert!(prometheus.peak(&of_theirs).is_some(), "nobody read theirs");
        }
    }
}

#[test]
fn its_panels_columns_and_link_fit_together() {
    let panels = list(&PUBLISHERS["panels"]);
    assert_grid_is_filled(panels);
    assert_ne!(PUBLISHERS["uid"], DASHBOARD["uid"]);
    let chooser = &DASHBOARD["templating"]["list"][0];
    assert_eq!(PUBLISHERS["templating"]["list"], json!([chooser]));
    for panel in panels {
        assert_eq!(panel["datasource"]["uid"], "${datasource}");
        assert!(text(&panel["description"]).ends_with('.'));
        assert!(panel["fieldConfig"]["defaults"]["unit"].is_string());
    }
    for target in list(&panels[0]["targets"]) {
        assert!(target["instant"] == true && target["format"] == "table");
    }
    let overrides = list(&panels[0]["fieldConfig"]["overrides"]);
    for entry in overrides {
        let column = &entry["matcher"]["options"];
        let mut known = headings().as_object().unwrap().values();
        assert!(known.any(|heading| heading == column), "{column}");
    }
    let link = text(&overrides[0]["properties"][0]["value"][0]["url"]);
    assert!(link.starts_with(&format!("/d/{}?var-instance=", text(&DASHBOARD["uid"]))));
}

/// On `a` a slot trails most, on `b` a pipeline does, and `c` has an invalidated slot. The publisher
/// of `d` is down, the walsoak of `e` is gone, and `f` is no walsoak.
const SERIES: &str = r#"
    walsoak_publisher_up{instance="a"} 1
    up{instance="a",job="walsoak"} 1
    walsoak_consumer_behind_seconds{instance="a",consumer="reader",kind="reader"} 2
    walsoak_consumer_behind_seconds{instance="a",consumer="cdc",kind="slot"} 40
    walsoak_slot_behind_seconds{instance="a",slot="cdc"} 40
    walsoak_slot_behind_seconds{instance="a",slot="old"} 90
    walsoak_slot_state{instance="a",slot="cdc",state="inactive"} 0
    walsoak_slot_state{instance="a",slot="old",state="inactive"} 1
    walsoak_slot_state{instance="a",slot="old",state="invalidated"} 0
    walsoak_consumer_retained_bytes{instance="a",consumer="reader",kind="reader"} 10
    walsoak_slot_retained_bytes{instance="a",slot="cdc"} 300
    walsoak_slot_retained_bytes{instance="a",slot="old"} 500
    walsoak_publisher_up{instance="b"} 1
    walsoak_consumer_behind_seconds{instance="b",consumer="pipeline",kind="pipeline"} 7
    walsoak_consumer_retained_bytes{instance="b",consumer="pipeline",kind="pipeline"} 20
    walsoak_consumer_findings_total{instance="b",consumer="pipeline",finding="missing"} 3
    walsoak_consumer_findings_total{instance="b",consumer="reader",finding="missing"} 1
    walsoak_slot_behind_seconds{instance="b",slot="cdc"} 1
    walsoak_publisher_up{instance="c"} 1
    walsoak_slot_behind_seconds{instance="c",slot="cdc"} 60
    walsoak_slot_behind_seconds{instance="c",slot="lost"} 5
    walsoak_slot_state{instance="c",slot="lost",state="invalidated"} 1
    walsoak_publisher_up{instance="d"} 0
    up{instance="d",job="walsoak"} 1
    up{instance="e",job="walsoak"} 0
    up{instance="f",job="node"} 0"#;

/// Returns the labels and the value of each series that the query `name` should give.
fn expected(name: &str) -> Vec<(&'static str, i32)> {
    const A: &str = r#"instance="a""#;
    const B: &str = r#"instance="b""#;
    const C: &str = r#"instance="c""#;
    match name {
        "Status" => vec![
            (A, 1),
            (B, 1),
            (C, 1),
            (r#"instance="d""#, 0),
            (r#"instance="e""#, -1),
        ],
        "Behind" => vec![
            (r#"instance="a",consumer="old",kind="slot""#, 90),
            (r#"instance="b",consumer="pipeline",kind="pipeline""#, 7),
            (r#"instance="c",consumer="lost",kind="slot""#, i32::MAX),
        ],
        "Inactive slots" => vec![(A, 1)],
        "Retained WAL" | "Most retained WAL" => vec![(A, 500), (B, 20)],
        "Findings" => vec![(B, 4)],
        "Furthest behind" => vec![(A, 90), (B, 7), (C, 60)],
        _ => panic!("{name} has no test"),
    }
}

#[test]
fn each_publisher_has_one_row_with_its_worst_consumer() {
    let manual = include_str!("../../../docs/metrics.md");
    let mut input = Vec::new();
    for line in SERIES.trim().lines() {
        let (series, value) = line.trim().split_once(' ').unwrap();
        let (metric, _labels) = series.split_once('{').unwrap();
        assert!(metric == "up" || manual.contains(&format!("`{metric}`")));
        input.push(json!({ "series": series, "values": value }));
    }
    let mut tests = Vec::new();
    for (name, query) in queries() {
        let mut samples = Vec::new();
        for (labels, value) in expected(name) {
            samples.push(json!({ "labels": format!("{{{labels}}}"), "value": value }));
        }
        // JSON cannot say infinity, which is how far an invalidated slot is behind.
        let expr = format!("clamp_max({query}, {})", i32::MAX);
        tests.push(json!({ "expr": expr, "eval_time": "0m", "exp_samples": samples }));
    }
    assert_queries_give("1m", &input, &tests);
}
