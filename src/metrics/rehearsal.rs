//! Copies what only a rehearsal has: its phase, and its answers as they become known.

use strum::VariantArray;

use super::catalogue as metric;
use super::registry::Registry;
use crate::measure::Snapshot;
use crate::model::{DifferenceKind, Phase};

pub fn publish(registry: &mut Registry, run: &Snapshot) {
    let Some(report) = &run.rehearsal else {
        return;
    };
    for &phase in Phase::VARIANTS {
        let is_present = f64::from(phase == run.phase());
        registry.set(metric::REHEARSAL_PHASE, &[&phase.to_string()], is_present);
    }
    if let Some(copy) = &report.copy {
        registry.set(metric::REHEARSAL_COPY, &[], copy.seconds);
    }
    let peak = report.peak_retained_bytes.map(|bytes| bytes as f64);
    registry.set(metric::REHEARSAL_RETAINED, &[], peak);
    let factor = report.headroom.map(|headroom| headroom.factor);
    registry.set(metric::REHEARSAL_HEADROOM, &[], factor);

    let so_far = run.diff_progress.map(|progress| progress.counts);
    if let Some(counts) = run.diff.as_ref().map(|diff| diff.total).or(so_far) {
        registry.set(metric::REHEARSAL_DIFF, &["read"], counts.rows as f64);
        for &kind in DifferenceKind::VARIANTS {
            registry.set(
                metric::REHEARSAL_DIFF,
                &[&kind.to_string()],
                counts.of(kind) as f64,
            );
        }
    }
}
