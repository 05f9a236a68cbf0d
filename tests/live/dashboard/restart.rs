//! promtool shows that a restart of walsoak clears no alert.

use std::fs;

use serde_json::json;
use tempfile::TempDir;

use super::made_up::assert_promtool_passes;
use super::{ROOT, alert_names};

/// Each series has a sample a minute. The first walsoak gives these up to minute 40, and after two
/// minutes without any, the second gives those from minute 43 to 53.
const ALWAYS_0: (&str, &str) = ("0+0x40", "0+0x10");
const ALWAYS_1: (&str, &str) = ("1+0x40", "1+0x10");
/// A counter starts again at 0, and so do the seconds behind.
const CLIMBING: (&str, &str) = ("0+60x40", "0+60x10");
const COUNTED_ONCE: (&str, &str) = ("0+0x39 1", "0+0x10");
const CHANGED_ONCE: (&str, &str) = ("1+0x39 2", "2+0x10");
const HUGE: (&str, &str) = ("2e10+0x40", "2e10+0x10");

const SERIES: &[(&str, (&str, &str))] = &[
    ("consumer_findings_total", COUNTED_ONCE),
    ("events_total{kind='gap'}", COUNTED_ONCE),
    ("publisher_up{instance='down'}", ALWAYS_0),
    ("publisher_up", ALWAYS_1),
    ("publisher_timeline", CHANGED_ONCE),
    ("consumer_up{kind='reader'}", ALWAYS_0),
    ("consumer_behind_seconds{kind='reader'}", CLIMBING),
    ("consumer_behind_seconds{kind='pipeline'}", CLIMBING),
    ("consumer_behind_seconds{kind='subscription'}", CLIMBING),
    ("lag_seconds_bucket{le='10'}", CLIMBING),
    ("lag_seconds_bucket{le='+Inf'}", CLIMBING),
    (
        "consumer_lag_seconds_bucket{kind='pipeline',le='10'}",
        CLIMBING,
    ),
    (
        "consumer_lag_seconds_bucket{kind='pipeline',le='+Inf'}",
        CLIMBING,
    ),
    ("load_transactions_total{outcome='skipped'}", CLIMBING),
    ("consumer_retained_bytes{kind='reader'}", HUGE),
    ("max_retained_bytes", HUGE),
    ("pipeline_overtaken_transactions", ALWAYS_1),
    ("subscriber_up", ALWAYS_0),
    ("subscriber_behind_seconds", CLIMBING),
    ("consumer_errors_total", CLIMBING),
    ("consumer_tables{state='absent'}", ALWAYS_1),
    ("consumer_tables{state='copying'}", ALWAYS_1),
    ("consumer_enabled", ALWAYS_0),
    ("consumer_conflicts_on_server", CHANGED_ONCE),
    ("slot_behind_seconds", CLIMBING),
    ("slot_state{slot='a',state='invalidated'}", ALWAYS_1),
    ("slot_state{slot='b',state='inactive'}", ALWAYS_1),
    ("physical_slot_state{state='invalidated'}", ALWAYS_1),
    ("slot_retained_bytes", HUGE),
    ("slot_invalidation_seconds", ("9+0x40", "_ 9+0x9")),
    ("slot_persistent{slot='c'}", ("1+0x30 stale _x9", "_x11")),
];

#[test]
fn every_alert_that_fired_before_a_restart_fires_throughout_it() {
    let mut input = Vec::new();
    for (series, (before, after)) in SERIES {
        let values = format!("{before} stale _ {after}");
        input.push(json!({ "series": format!("walsoak_{series}"), "values": values }));
    }
    let mut expected = Vec::new();
    for alert in alert_names() {
        // This one is about the absence itself.
        if alert == "WalsoakGone" {
            continue;
        }
        for minute in 40..=53 {
            expected.push(json!({
                "expr": format!("count(ALERTS{{alertname='{alert}',alertstate='firing'}})"),
                "eval_time": format!("{minute}m"),
                "exp_samples": [{ "labels": "{}", "value": 1 }],
            }));
        }
    }
    let file = json!({
        "rule_files": [format!("{ROOT}/grafana/prometheus/alerts.yml")],
        "tests": [{ "interval": "1m", "input_series": input, "promql_expr_test": expected }],
    });
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("test.yml"), file.to_string()).unwrap();
    assert_promtool_passes(dir.path(), ["test", "rules", "test.yml"]);
}
