//! The part of a page that shows how the two servers' tables compare.

use maud::{Markup, html};

use super::blocks::{card, folded};
use crate::model::DiffReport;
use crate::render::sections;
use crate::render::table::printable;

/// This many tables are listed before the fold.
const LISTED_TABLES: usize = 25;

pub fn diff_card(report: &DiffReport) -> Markup {
    let content = html! {
        (sections::diff_counts(report, LISTED_TABLES))
        @if report.tables.len() > LISTED_TABLES {
            (folded("Every table", sections::diff_counts(report, usize::MAX)))
        }
        @for (table, lines) in sections::diff_findings(report, usize::MAX) {
            h2 { (printable(table)) }
            (preformatted(&lines))
        }
        @if let Some((sentence, statements)) = sections::trailing_sequences(report) {
            p { (sentence) }
            (preformatted(&statements))
        }
        @for remark in sections::diff_remarks(report) {
            p.note { (printable(&remark)) }
        }
    };
    card(&format!("Rows: {}", report.answer()), content)
}

fn preformatted(lines: &[impl AsRef<str>]) -> Markup {
    html! {
        pre {
            @for line in lines {
                (printable(line.as_ref())) "\n"
            }
        }
    }
}
