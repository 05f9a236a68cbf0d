//! These are the lines that stand above and below the tables.

use crate::model::units::seconds;
use crate::render::labels::Labels;
use crate::runfile::RunFile;
use crate::runfile::evidence::ConfigView;

pub fn heading(run: &RunFile) -> String {
    if run.server.version.is_empty() {
        let time = seconds(run.elapsed_seconds);
        return format!("walsoak {}: {time} without a server", run.command);
    }
    let mut heading = format!(
        "walsoak {}: {} on PostgreSQL {} at {}",
        run.command,
        seconds(run.elapsed_seconds),
        run.server.version,
        run.server.address
    );
    let config = ConfigView::of(run);
    if let Some(workload) = &config.workload {
        heading += &format!(", workload {workload}");
        if let Some(seed) = config.seed {
            heading += &format!(", seed {seed}");
        }
    }
    heading
}

/// Returns the warnings, and the examples of what verification found.
pub fn remarks(run: &RunFile) -> Vec<String> {
    let labels = Labels::of(run);
    let mut remarks = Vec::new();
    for warning in &run.warnings {
        remarks.push(format!("warning: {warning}"));
    }
    for finding in &run.findings {
        let mut subject = finding.kind.to_string();
        if !finding.load.is_empty() {
            subject += &format!(" in load {}", finding.load);
        }
        if let Some(consumer) = &finding.consumer {
            subject += &format!(" at {consumer}");
        } else if labels.has_subject {
            subject += " at walsoak's reader";
        }
        remarks.push(format!("{subject}: {}", finding.text));
    }
    remarks
}

/// Returns a line for each thing that the verdict does not cover.
pub fn not_checked(run: &RunFile) -> impl Iterator<Item = String> {
    let things = run.not_checked.iter();
    things.map(|thing| format!("not checked: {thing}"))
}

/// Returns the reasons for the verdict line by line, since one reason can have several lines.
pub fn reason_lines(run: &RunFile) -> impl Iterator<Item = &str> {
    run.reasons.iter().flat_map(|reason| reason.lines())
}
