//! The dashboard and the alert rules. This file reads them, and its modules test them.

mod agreement;
mod layout;
mod made_up;
pub mod prometheus;
mod publishers;
mod restart;
mod soak;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::LazyLock;

use serde_json::Value;

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const ALERTS: &str = include_str!("../../grafana/prometheus/alerts.yml");
static DASHBOARD: LazyLock<Value> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../grafana/dashboards/walsoak.json")).unwrap()
});

const READERS: [&str; 2] = ["reader", "reader-2"];
/// These are in the order of the run file.
const CONSUMERS: [&str; 3] = ["reader", "reader-2", "subscription"];

/// These lead the top row.
const HEADLINES: [&str; 2] = ["Behind now/{{consumer}}", "p99 lag/{{consumer}}"];

/// Only a subscription in trouble is sure to give these data, so `subscription_views` runs them.
pub const OF_TROUBLED_SUBSCRIPTION: [&str; 6] = [
    "Apply time by table/{{table}}",
    "Errors and conflicts/{{type}} conflicts",
    "Initial copy: tables/done",
    "Initial copy: tables/all",
    "Initial copy: speed/",
    "Initial copy: time left/",
];

/// Only a rehearsal gives these data, so `rehearse` runs them.
pub const OF_REHEARSAL: [&str; 5] = [
    "Rehearsal: phase/{{phase}}",
    "Rehearsal: copy/copy",
    "Rehearsal: WAL/peak",
    "Rehearsal: headroom/times",
    "Rehearsal: diff/{{kind}}",
];

/// Only a pipeline gives data to a query or an alert with this word, so `cdc_views` runs those.
pub fn is_of_pipeline(query: &str) -> bool {
    query.contains("pipeline")
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value
        .as_str()
        .unwrap_or_else(|| panic!("{value} is not text"))
}

/// The body of a successful response from a loopback port.
pub fn http_get(port: u16, path: &str) -> Option<String> {
    let (mut socket, mut response) = (TcpStream::connect(("127.0.0.1", port)).ok()?, String::new());
    socket
        .write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())
        .ok()?;
    socket.read_to_string(&mut response).ok()?;
    let (head, body) = response.split_once("\r\n\r\n")?;
    (head.split(' ').nth(1) == Some("200")).then(|| body.into())
}

fn panels() -> impl Iterator<Item = &'static Value> {
    panels_and_rows()
        .iter()
        .filter(|panel| panel["type"] != "row")
}

fn panels_and_rows() -> &'static [Value] {
    let all = list(&DASHBOARD["panels"]);
    assert!(!all.is_empty(), "the dashboard has no panels");
    all
}

fn alert_names() -> Vec<&'static str> {
    let names: Vec<&str> = ALERTS
        .lines()
        .filter_map(|line| line.trim().strip_prefix("- alert: "))
        .collect();
    assert!(!names.is_empty(), "no alert was found in alerts.yml");
    names
}

/// Every query of a panel or an annotation, named as `title/legend`.
pub fn queries() -> Vec<(String, &'static str)> {
    let of_panels = panels().flat_map(|panel| {
        list(&panel["targets"]).iter().map(|target| {
            let legend = target["legendFormat"].as_str().unwrap_or_default();
            (
                format!("{}/{legend}", text(&panel["title"])),
                text(&target["expr"]),
            )
        })
    });
    let annotations = list(&DASHBOARD["annotations"]["list"]).iter();
    of_panels
        .chain(
            annotations.map(|marks| (format!("{}/", text(&marks["name"])), text(&marks["expr"]))),
        )
        .collect()
}

pub fn query(name: &str) -> &'static str {
    queries()
        .into_iter()
        .find(|(found, _)| found == name)
        .unwrap_or_else(|| panic!("no query {name}"))
        .1
}
