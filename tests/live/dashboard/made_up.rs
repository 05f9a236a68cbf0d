//! promtool evaluates alerts and queries on made-up series.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{HEADLINES, ROOT, alert_names, query};

#[test]
fn every_alert_fires_in_its_unit_test() {
    let tests = include_str!("../../../grafana/prometheus/alerts.test.yml");
    for alert in alert_names() {
        assert!(
            tests.contains(&format!("alertname: {alert}\n        exp_alerts:")),
            "{alert} has no test"
        );
    }
    let dir = Path::new(ROOT).join("grafana/prometheus");
    assert_promtool_passes(&dir, ["check", "config", "prometheus.yml"]);
    assert_promtool_passes(&dir, ["test", "rules", "alerts.test.yml"]);
}

/// The real run has no finding and never loses its second reader, so these series are made up.
#[test]
fn the_top_row_shows_trouble_at_any_reader_and_apart_from_the_pipelines() {
    let mut input = Vec::new();
    for (metric, consumer, kind, values) in [
        ("up", "reader", "reader", "1 1 0"),
        ("up", "reader-2", "reader", "1 0 1"),
        ("up", "subscription", "subscription", "0 0 1"),
        ("findings_total", "reader", "reader", "0 0 3"),
        ("findings_total", "reader-2", "reader", "0 2 2"),
        ("findings_total", "pipeline", "pipeline", "7 7 8"),
    ] {
        let labels = format!(r#"instance="a",consumer="{consumer}",kind="{kind}""#);
        let series = format!("walsoak_consumer_{metric}{{{labels}}}");
        input.push(json!({ "series": series, "values": values }));
    }
    let mut expected = Vec::new();
    for (name, values) in [
        ("Readers: stream/", [1, 0, 0]),
        ("Readers: findings/", [0, 2, 5]),
        ("Pipeline: findings/findings", [7, 7, 8]),
    ] {
        for (minute, value) in values.into_iter().enumerate() {
            expected.push(json!({
                "expr": query(name).replace("$instance", "a"),
                "eval_time": format!("{minute}m"),
                "exp_samples": [{ "labels": "{}", "value": value }],
            }));
        }
    }
    assert_queries_give("1m", &input, &expected);
}

/// Instance `a` has no subject. The others judge a slot, of which `c` knows nothing.
#[test]
fn the_top_row_shows_the_reader_only_if_there_is_no_subject() {
    let mut input = Vec::new();
    let mut add = |metric: &str, labels: String, values: &str| {
        input.push(json!({ "series": format!("walsoak_{metric}{{{labels}}}"), "values": values }));
    };
    for instance in ["a", "b", "c"] {
        let reader = format!(r#"instance="{instance}",consumer="reader",kind="reader""#);
        let slot = format!(r#"instance="{instance}",consumer="cdc",kind="slot""#);
        add("consumer_subject", reader.clone(), "0x4");
        add("consumer_behind_seconds", reader, "0x4");
        if instance != "a" {
            add("consumer_subject", slot.clone(), "1x4");
        }
        if instance == "b" {
            add("consumer_behind_seconds", slot.clone(), "14x4");
        }
        for bound in ["1", "+Inf"] {
            let of_load = format!(r#"instance="{instance}",load="l",le="{bound}""#);
            add("lag_seconds_bucket", of_load, "0+10x4");
            if instance == "b" {
                add(
                    "consumer_lag_seconds_bucket",
                    format!(r#"{slot},le="{bound}""#),
                    "0+10x4",
                );
            }
        }
    }
    let mut expected = Vec::new();
    for name in HEADLINES {
        for (instance, shown) in [("a", Some("reader")), ("b", Some("cdc")), ("c", None)] {
            let query = query(name)
                .replace("$instance", instance)
                .replace("$load", ".*");
            let sample = shown
                .map(|name| json!({ "labels": format!(r#"{{consumer="{name}"}}"#), "value": 1 }));
            expected.push(json!({
                "expr": format!("count by (consumer) ({query})"),
                "eval_time": "1m",
                "exp_samples": sample.as_slice(),
            }));
        }
    }
    assert_queries_give("15s", &input, &expected);
}

/// Has promtool evaluate queries on made-up series, which have a sample every `interval`.
#[track_caller]
pub fn assert_queries_give(interval: &str, input: &[Value], expected: &[Value]) {
    let test = json!({ "interval": interval, "input_series": input, "promql_expr_test": expected });
    let dir = TempDir::new().unwrap();
    fs::write(
        dir.path().join("test.yml"),
        json!({ "tests": [test] }).to_string(),
    )
    .unwrap();
    assert_promtool_passes(dir.path(), ["test", "rules", "test.yml"]);
}

#[track_caller]
pub fn assert_promtool_passes(dir: &Path, arguments: [&str; 3]) {
    let output = Command::new("promtool")
        .args(arguments)
        .current_dir(dir)
        .output();
    let output = output.expect("promtool is not installed: run `make test-tools`");
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
}
