//! These tables have a row for each consumer of the run, and for each other slot on the server.

use crate::model::units::{grouped, seconds};
use crate::model::{Behind, SlotReport, SlotState};
use crate::render::cells::{
    behind, behind_with_bytes, fractional_size, or_dash, quantile_or_dash, size,
};
use crate::render::readers::has_several_readers;
use crate::render::subject_facts::other_slots;
use crate::render::table::{TextTable, row};
use crate::runfile::RunFile;

/// An active slot that is less far behind has nothing to gain.
const CAUGHT_UP_SECONDS: f64 = 1.0;

/// The table is empty unless the run has several readers.
pub fn consumers(run: &RunFile) -> TextTable {
    let header = row![
        "consumer",
        "kind",
        "judged",
        "transactions",
        "lag p50",
        "p99",
        "max",
        "peak behind",
        "findings",
        "peak retained",
        "spilled"
    ];
    let mut table = TextTable::new("lllrrrrrrrr", header, []);
    if !has_several_readers(run) {
        return table;
    }
    let mut subjects_first: Vec<_> = run.consumers.iter().collect();
    subjects_first.sort_by_key(|consumer| !consumer.subject);
    for consumer in subjects_first {
        let judged = if consumer.judged { "yes" } else { "no" };
        let received = match &consumer.pipeline {
            Some(report) => Some(report.transactions),
            None => consumer.stream.as_ref().map(|stream| stream.committed),
        };
        let lag = consumer.lag.as_ref().filter(|lag| lag.count() > 0);
        let findings = consumer.verify.as_ref();
        let slot = consumer.slot.as_ref();
        table.push(row![
            consumer.name,
            consumer.kind,
            judged,
            or_dash(received, grouped),
            quantile_or_dash(lag, 0.5),
            quantile_or_dash(lag, 0.99),
            quantile_or_dash(lag, 1.0),
            or_dash(consumer.peak_behind, behind),
            or_dash(findings, |findings| grouped(findings.values().sum())),
            or_dash(slot, |slot| size(slot.peak_retained_bytes)),
            or_dash(slot, |slot| size(slot.decoding.spill_bytes)),
        ]);
    }
    table
}

pub fn slots(run: &RunFile) -> TextTable {
    let header = row![
        "other slot",
        "state",
        "behind",
        "peak",
        "retained",
        "spilled",
        "streamed",
        "drain/s",
        "catch-up"
    ];
    let mut table = TextTable::new("llrrrrrrr", header, []);
    for slot in other_slots(run) {
        table.push(row![
            slot.name,
            slot.state,
            or_dash(slot.behind, behind_with_bytes),
            or_dash(slot.peak_behind, behind),
            or_dash(slot.retained_bytes, size),
            size(slot.decoding.spill_bytes),
            size(slot.decoding.stream_bytes),
            or_dash(slot.drain_bytes_per_second, fractional_size),
            catch_up(slot),
        ]);
    }
    table
}

fn catch_up(slot: &SlotReport) -> String {
    let is_close = |behind: Behind| !behind.at_least && behind.seconds < CAUGHT_UP_SECONDS;
    if slot.state == SlotState::Active && slot.behind.is_some_and(is_close) {
        return "caught up".into();
    }
    if slot.catch_up_seconds.is_none() && slot.drain_bytes_per_second.is_some() {
        return "not gaining".into();
    }
    or_dash(slot.catch_up_seconds, seconds)
}
