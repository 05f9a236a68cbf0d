//! Copies what only a pipeline has: the counts of what has come out of it.

use strum::VariantArray;

use super::catalogue as metric;
use super::registry::Registry;
use crate::model::{PassedOver, PipelineReport};

pub fn publish(registry: &mut Registry, report: &PipelineReport) {
    for (counter, total) in [
        (metric::PIPELINE_LINES, report.lines),
        (metric::PIPELINE_CRLF_LINES, report.crlf_lines),
        (metric::PIPELINE_BYTES, report.bytes),
        (metric::PIPELINE_ROWS, report.rows),
        (metric::PIPELINE_REPEATED_ROWS, report.repeated_rows),
        (metric::PIPELINE_REPEATED, report.repeated_transactions),
    ] {
        registry.count(counter, &[], total);
    }
    let overtaken = report.overtaken_transactions as f64;
    registry.set(metric::PIPELINE_OVERTAKEN, &[], overtaken);
    for kind in PassedOver::VARIANTS {
        let total = report.passed_over.get(kind).copied().unwrap_or(0);
        registry.count(metric::PIPELINE_PASSED_OVER, &[&kind.to_string()], total);
    }
}
