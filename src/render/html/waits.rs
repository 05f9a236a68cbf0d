//! Draws where the time of a subject's processes went, as tables with bars.

use maud::{Markup, html};

use super::blocks::folded;
use crate::model::WaitReport;
use crate::model::units::seconds;
use crate::render::sections::{TimePart, breakdowns};
use crate::render::table::printable;

/// This many parts of a breakdown come before the fold.
const UNFOLDED_PARTS: usize = 10;

pub fn waits(report: &WaitReport) -> Markup {
    let breakdowns = breakdowns(report);
    if breakdowns.is_empty() {
        return Markup::default();
    }
    html! {
        @for breakdown in &breakdowns {
            @let (largest, rest) = breakdown.parts.split_at(UNFOLDED_PARTS.min(breakdown.parts.len()));
            h3 { (breakdown.title) }
            (bars(largest))
            (folded(&format!("{} more", rest.len()), bars(rest)))
        }
        p.note {
            "These are estimates, from samples over " (seconds(report.sampled_seconds)) ". "
            "A share is of that time. Where several workers add up to more, it is of their sum."
        }
    }
}

fn bars(parts: &[TimePart]) -> Markup {
    if parts.is_empty() {
        return Markup::default();
    }
    html! {
        table.shares {
            @for part in parts {
                tr {
                    td { (printable(&part.name)) }
                    td.r { (seconds(part.seconds)) }
                    td.r { (part.share_text()) }
                    td { div.share style=(format!("width: {:.1}%", 100.0 * part.share)) {} }
                }
            }
        }
    }
}
