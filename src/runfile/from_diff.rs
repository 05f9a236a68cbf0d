//! Writes the result of `walsoak diff` down in the run file's format.

use serde_json::json;

use super::format::{FORMAT, RunFile, SubscriberSection};
use crate::Timestamp;
use crate::diff::{Both, DiffRequest, Replica};
use crate::model::{DiffReport, Verdict};
use crate::server::Server;

impl RunFile {
    pub fn of_diff(
        report: DiffReport,
        request: &DiffRequest,
        servers: Both<&Server>,
        started_at: Timestamp,
    ) -> RunFile {
        let mut config = json!({
            "tables": request.tables,
            "jobs": request.jobs,
            "show_values": request.shows_values,
            "max_wait": request.max_wait.as_secs_f64(),
        });
        let mut not_checked = Vec::new();
        let scope = match &request.replica {
            Replica::Subscription(name) => {
                config["subscriber"] = json!({ "subscription": name });
                format!("subscription {name}")
            }
            Replica::OfPublications(names) => {
                config["source"] = json!({ "publications": names });
                if report.verdict() == Verdict::Fail {
                    not_checked.push(
                        "that the subscriber has applied all that was written, which \
                        --subscription would show"
                            .into(),
                    );
                }
                format!("publication {}", names.join(", "))
            }
        };
        if !request.tables.is_empty() {
            not_checked.push("the tables that --table leaves out".into());
        }
        let mut reasons = Vec::new();
        if report.verdict() != Verdict::Pass {
            reasons.push(report.answer());
        }
        RunFile {
            format: FORMAT,
            version: env!("CARGO_PKG_VERSION").into(),
            command: "diff".into(),
            complete: true,
            verdict: report.verdict(),
            scope,
            reasons,
            not_checked,
            run_id: servers.publisher.run_id.to_string(),
            started_at: started_at.to_string(),
            elapsed_seconds: report.seconds,
            config,
            server: servers.publisher.facts.report.clone(),
            subscriber: Some(SubscriberSection {
                server: servers.subscriber.facts.report.clone(),
                ..SubscriberSection::default()
            }),
            diff: Some(report),
            ..RunFile::default()
        }
    }

    /// Whether tables were compared and nothing was measured.
    pub fn is_only_a_diff(&self) -> bool {
        self.command == "diff"
    }
}
