//! The text of a hunt: its progress, its summary, and the description of a finding.

use std::path::Path;

use super::table::printable;
use crate::hunt::{Finding, HuntReport};
use crate::model::units::{counted, grouped, seconds};

pub fn progress_line(report: &HuntReport) -> String {
    format!(
        "{}: {}, {}",
        seconds(report.seconds.round()),
        counted(report.cases_run, "case"),
        counted(report.findings.len() as u64, "finding")
    )
}

pub fn finding_line(finding: &Finding, directory: &Path) -> String {
    format!("found {}: see {}", label(finding), directory.display())
}

fn label(finding: &Finding) -> String {
    let mut label = match finding.known {
        Some(bug) => format!("the known bug {bug}"),
        None if !finding.is_minimal => {
            "a failure that was not shrunk, and so may be a known bug".into()
        }
        None => "a bug that walsoak does not know".into(),
    };
    label += &format!(", in {}", counted(finding.steps as u64, "step"));
    if !finding.confirmed {
        label += ", unconfirmed";
    }
    label
}

fn why_unconfirmed(finding: &Finding) -> &'static str {
    if finding.script_status == Some(0) {
        return "The script did not show it. It may depend on timing, or be an error of walsoak's";
    }
    "The script did not run to its end. Run it yourself"
}

pub fn summary(report: &HuntReport, out: &Path) -> String {
    let coverage = &report.coverage;
    let ending = if report.interrupted {
        ", until it was interrupted"
    } else {
        ""
    };
    let mut lines = vec![
        format!(
            "walsoak hunted in PostgreSQL {} for {}{ending}, with --seed {}.",
            report.postgresql,
            seconds(report.seconds.round()),
            report.seed
        ),
        format!(
            "It ran {}, {} of them with a subscriber.",
            counted(report.cases_run, "case"),
            grouped(report.cases_with_subscriber)
        ),
        format!(
            "It compared {} with those rebuilt from streams, and {} with a subscriber's.",
            counted(coverage.rows_compared_with_streams, "row"),
            grouped(coverage.rows_compared_with_subscribers)
        ),
    ];
    if report.repeats > 0 {
        lines.push(format!(
            "{} met only a bug that was found before, or that --ignore-known leaves out.",
            counted(report.repeats, "case")
        ));
    }
    if report.cases_abandoned > 0 {
        lines.push(format!(
            "{} could not be run, and told nothing: see the warnings.",
            counted(report.cases_abandoned, "more case")
        ));
    }
    for finding in &report.findings {
        let script = out.join(&finding.reproducer).join("repro.sh");
        lines.extend([
            String::new(),
            finding.title(),
            format!("  This is {}.", label(finding)),
            format!("  Seen:   {}", finding.detail),
            format!("  Script: {}", script.display()),
        ]);
        if !finding.confirmed {
            lines.push(format!("  {}.", why_unconfirmed(finding)));
        }
    }
    lines.push(String::new());
    let is_new = |finding: &&Finding| finding.known.is_none() && finding.is_minimal;
    let new = report.findings.iter().filter(is_new).count();
    lines.push(match report.findings.len() {
        0 if report.cases_run == 0 => "inconclusive: no case was run".into(),
        0 => "pass: nothing was found".into(),
        all => format!("fail: {}, {new} new", counted(all as u64, "finding")),
    });
    lines.iter().map(|line| printable(line) + "\n").collect()
}

/// Returns the README of a finding, which is meant to be the draft of a bug report.
pub fn description(report: &HuntReport, finding: &Finding) -> String {
    let mut text = format!("# {}\n\n", finding.title());
    text += &format!(
        "PostgreSQL {}, read by {}.\n\n",
        report.postgresql, finding.consumers
    );
    for statement in &finding.setup {
        text += &format!("    {statement};\n");
    }
    text += "\n";
    for (index, step) in finding.step_list.iter().enumerate() {
        text += &format!("    {:>2}. {step}\n", index + 1);
    }
    text += &format!("\nResult: {}.\n\n", printable(&finding.detail));
    text += "`./repro.sh BINDIR` takes these steps on a temporary \
             server.\nIt exits with 1 if the bug shows, and with 0 if it does not.\n\n";
    text += "When walsoak ran it, it printed:\n\n";
    for line in finding.script_output.lines() {
        text += &format!("    {}\n", printable(line));
    }
    text += "\n";
    if !finding.confirmed {
        text += &format!("**Unconfirmed:** {}.\n\n", why_unconfirmed(finding));
    }
    if !finding.is_minimal {
        text += "Shrinking did not finish, so some of the steps may not be needed.\n\n";
    }
    if let Some(bug) = finding.known {
        text += &format!("This is the known bug `{bug}` of walsoak's manual.\n");
    }
    text + &format!(
        "It was shrunk from case {} of `walsoak hunt --seed {}`.\n",
        finding.case_number, report.seed
    )
}
