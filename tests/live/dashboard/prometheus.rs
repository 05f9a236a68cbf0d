//! A real Prometheus, which evaluates the dashboard's queries.

use std::fs::{self, File};
use std::process::{Child, Command};
use std::time::{SystemTime, UNIX_EPOCH};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{ROOT, http_get, list, query, text};
use crate::server::wait_for;
use crate::walsoak::free_port;

fn now() -> f64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs_f64()
}

/// A Prometheus with the shipped alert rules and one target.
pub struct Prometheus {
    child: Child,
    port: u16,
    pub instance: String,
    started: f64,
    /// The time of a scrape that has the final counts.
    settled: f64,
    _dir: TempDir,
}

impl Prometheus {
    pub fn start(target_port: u16) -> Prometheus {
        let (dir, port, instance) = (
            TempDir::new().unwrap(),
            free_port(),
            format!("127.0.0.1:{target_port}"),
        );
        let config = json!({
            "global": { "scrape_interval": "500ms", "evaluation_interval": "500ms" },
            "rule_files": [format!("{ROOT}/grafana/prometheus/alerts.yml")],
            "scrape_configs": [{ "job_name": "walsoak", "static_configs": [{ "targets": [instance] }] }],
        });
        fs::write(dir.path().join("config.yml"), config.to_string()).unwrap();
        let child = Command::new("prometheus")
            .args(["--config.file=config.yml", "--storage.tsdb.path=data"])
            .arg(format!("--web.listen-address=127.0.0.1:{port}"))
            .current_dir(&dir)
            .stderr(File::create(dir.path().join("log")).unwrap())
            .spawn()
            .expect("Prometheus is not installed: run `make test-tools`");
        Prometheus {
            child,
            port,
            instance,
            started: now(),
            settled: 0.0,
            _dir: dir,
        }
    }

    pub fn wait_until_scraping(&self) {
        wait_for("Prometheus to start", || http_get(self.port, "/-/ready"));
        wait_for("its first scrape", || self.peak("up"));
    }

    /// Calls the HTTP API, with Grafana's variables filled in as a newly opened dashboard has them.
    pub fn api(&self, path: &str, parameter: &str, value: &str) -> Value {
        let variables = [
            ("$instance", self.instance.as_str()),
            ("$load", ".*"),
            ("$consumer", ".*"),
            ("$slot", ".*"),
            ("$__rate_interval", "8s"),
            ("$__interval", "2s"),
        ];
        let value = variables
            .iter()
            .fold(value.to_owned(), |value, (name, with)| {
                value.replace(name, with)
            });
        let url = format!(
            "/api/v1/{path}{parameter}={}",
            utf8_percent_encode(&value, NON_ALPHANUMERIC)
        );
        let body = http_get(self.port, &url)
            .unwrap_or_else(|| panic!("Prometheus refused {path} {value}"));
        serde_json::from_str::<Value>(&body).unwrap()["data"].take()
    }

    /// Returns the name of each alert, and its query without the threshold.
    pub fn alerts(&self) -> Vec<(String, String)> {
        let data = self.api("rules?", "type", "alert");
        let mut alerts = Vec::new();
        for group in list(&data["groups"]) {
            for rule in list(&group["rules"]) {
                assert_eq!(rule["health"], "ok", "{rule}");
                let query = text(&rule["query"]).rsplitn(3, ' ').last().unwrap();
                alerts.push((text(&rule["name"]).to_owned(), query.to_owned()));
            }
        }
        alerts
    }

    /// The highest value of any series at any time. Without a number, there is none.
    pub fn peak(&self, query: &str) -> Option<f64> {
        let range = format!(
            "query_range?start={:.1}&end={:.1}&step=0.5&",
            self.started,
            now()
        );
        let data = self.api(&range, "query", query);
        let values = list(&data["result"])
            .iter()
            .flat_map(|series| list(&series["values"]));
        values
            .map(|pair| text(&pair[1]).parse::<f64>().unwrap())
            .filter(|value| value.is_finite())
            .reduce(f64::max)
    }

    /// Returns the consumers that a query has series of, once the counts are final.
    pub fn consumers_in(&self, query: &str) -> Vec<String> {
        let query = format!("count by (consumer) ({query})");
        let data = self.api(&format!("query?time={:.3}&", self.settled), "query", &query);
        let mut names = Vec::new();
        for series in list(&data["result"]) {
            names.push(
                series["metric"]["consumer"]
                    .as_str()
                    .unwrap_or_default()
                    .to_owned(),
            );
        }
        names.sort();
        names
    }

    /// What a dashboard query gives for the whole run: a counter's total in place of its rate.
    /// `chosen` is the load or the consumer, whichever the query selects by.
    pub fn total(&self, name: &str, chosen: &str) -> f64 {
        let query = query(name)
            .replace("rate(", "last_over_time(")
            .replace("$__rate_interval", "1h");
        let query = format!(
            "sum({})",
            query
                .replace("$load", chosen)
                .replace("$consumer", chosen)
                .replace("$slot", "theirs")
        );
        let data = self.api(&format!("query?time={:.3}&", self.settled), "query", &query);
        data["result"][0]["value"][1]
            .as_str()
            .unwrap_or_else(|| panic!("no total of {name}"))
            .parse()
            .unwrap()
    }

    /// Waits until it holds a snapshot that walsoak took after this call.
    pub fn settle(&mut self) {
        let query = format!("timestamp(walsoak_publisher_up) > {}", now() + 1.5);
        self.settled = wait_for("a new scrape", || self.peak(&query));
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
