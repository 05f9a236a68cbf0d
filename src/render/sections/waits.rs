//! Says where the time of a subject's processes went, as sampling found it.

use strum::VariantArray;

use crate::model::units::seconds;
use crate::model::{ProcessKind, WaitReport};
use crate::render::cells::percent;
use crate::render::table::{TextTable, row};

/// The summary lists this many parts of each breakdown.
const LISTED_PARTS: usize = 4;
/// After its largest part, it lists only those that have this share, or that are this long.
const NOTABLE_SHARE: f64 = 0.05;
const NOTABLE_SECONDS: f64 = 10.0;

/// The time of one kind of process by wait, or that of the subscriber's workers by table.
pub struct Breakdown {
    pub title: &'static str,
    /// The largest comes first, and there is at least one.
    pub parts: Vec<TimePart>,
}

pub struct TimePart {
    pub name: String,
    pub seconds: f64,
    /// This is of the sampled time, or of all the parts if several processes make those longer.
    pub share: f64,
}

impl Breakdown {
    fn new(title: &'static str, times: Vec<(&str, f64)>, sampled_seconds: f64) -> Option<Self> {
        let whole = sampled_seconds.max(times.iter().map(|(_, seconds)| seconds).sum());
        let mut parts = Vec::new();
        for (name, seconds) in times {
            if seconds > 0.0 {
                parts.push(TimePart {
                    name: name.into(),
                    seconds,
                    share: seconds / whole,
                });
            }
        }
        if parts.is_empty() {
            return None;
        }
        parts.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        Some(Breakdown { title, parts })
    }

    pub fn of_process(report: &WaitReport, process: ProcessKind) -> Option<Breakdown> {
        let mut times = Vec::new();
        for time in &report.by_wait {
            if time.process == process {
                times.push((wait_text(&time.wait), time.seconds));
            }
        }
        Breakdown::new(process_text(process), times, report.sampled_seconds)
    }

    pub fn of_tables(report: &WaitReport) -> Option<Breakdown> {
        let mut times = Vec::new();
        for (table, seconds) in &report.by_table {
            times.push((table.as_str(), *seconds));
        }
        Breakdown::new("apply by table", times, report.sampled_seconds)
    }

    fn notable_parts(&self) -> &[TimePart] {
        let notable = self
            .parts
            .partition_point(|part| part.share >= NOTABLE_SHARE || part.seconds >= NOTABLE_SECONDS);
        &self.parts[..notable.clamp(1, LISTED_PARTS)]
    }

    /// Returns text such as `Lock:relation 70%, idle 28%`.
    pub fn brief(&self) -> String {
        let texts: Vec<String> = self.notable_parts().iter().map(TimePart::text).collect();
        texts.join(", ")
    }

    pub fn largest(&self) -> String {
        self.parts[0].text()
    }
}

impl TimePart {
    fn text(&self) -> String {
        format!("{} {}", self.name, self.share_text())
    }

    pub fn share_text(&self) -> String {
        if self.share < 0.01 {
            return "<1%".into();
        }
        percent(self.share)
    }
}

fn process_text(process: ProcessKind) -> &'static str {
    match process {
        ProcessKind::Apply => "apply worker",
        ProcessKind::ParallelApply => "parallel apply workers",
        ProcessKind::TableSync => "table sync workers",
        ProcessKind::Walsender => "walsender",
    }
}

/// A wait event keeps PostgreSQL's name, by which its manual lists it.
fn wait_text(wait: &str) -> &str {
    match wait {
        "cpu" => "on CPU",
        "stopped" => "not running",
        "unknown" => "unseen: no connection or no pg_monitor",
        other => other,
    }
}

/// Returns the subscriber's workers by wait, then their time by table, and then the walsender.
pub fn breakdowns(report: &WaitReport) -> Vec<Breakdown> {
    let mut all = Vec::new();
    for &process in ProcessKind::VARIANTS {
        if process == ProcessKind::Walsender {
            all.extend(Breakdown::of_tables(report));
        }
        all.extend(Breakdown::of_process(report, process));
    }
    all
}

/// Lists the largest parts of each breakdown. For a healthy subject that is a row for each.
pub fn largest_waits(report: &WaitReport) -> TextTable {
    let title = format!("sampled for {}", seconds(report.sampled_seconds));
    let mut table = TextTable::new("llrr", row![title, "", "time", "share"], []);
    for breakdown in breakdowns(report) {
        let mut title = breakdown.title;
        for part in breakdown.notable_parts() {
            let time = seconds(part.seconds);
            table.push(row![title, part.name, time, part.share_text()]);
            title = "";
        }
    }
    table
}
