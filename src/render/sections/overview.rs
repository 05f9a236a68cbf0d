//! The overview says what was written, and what the reader received and verified.

use crate::model::FindingCounts;
use crate::model::units::{amount, counted, figure, grouped, seconds};
use crate::render::cells::{behind_with_bytes, fractional_size, or_dash, percent, size};
use crate::render::labels::Labels;
use crate::render::rates::received_per_second;
use crate::render::readers::{has_several_readers, readers};
use crate::render::table::{TextTable, row};
use crate::runfile::evidence::waited_share;
use crate::runfile::{RunFile, SessionSection, StreamSection, WrittenSection};

pub fn overview(run: &RunFile) -> TextTable {
    let labels = Labels::of(run);
    let mut table = TextTable::new("ll", Vec::new(), []);
    if let Some(load) = &run.total.load {
        let lost = run
            .failovers
            .as_ref()
            .and_then(|totals| totals.lost_commits);
        table.push(row!["written", written(load, lost.unwrap_or(0))]);
        table.push(row!["rate", write_rate(load)]);
    }
    if labels.has_subject && run.total.stream.is_some() {
        let text = "walsoak's own, which shows only the publisher's side";
        table.push(row!["reader", text]);
    }
    if has_several_readers(run) {
        let count = readers(run).count();
        let text = format!("{count}; the figures of the stream are the first reader's");
        table.push(row!["readers", text]);
    }
    if let Some(stream) = &run.total.stream {
        table.push(row![labels.reader("received"), received(stream)]);
        table.push(row![labels.reader("throughput"), throughput(run, stream)]);
        if let Some(session) = &stream.session {
            table.push(row![labels.reader("stream"), stream_options(session)]);
        }
    }
    if let Some(share) = waited_share(run) {
        let text = format!("for the server {} of the time", percent(share));
        if labels.has_subject {
            table.push(row!["reader waited", text]);
        } else {
            table.push(row!["reader", format!("waited {text}")]);
        }
    }
    if let Some(slot) = &run.reader
        && let Some(peak) = slot.peak_behind
    {
        let mut text = behind_with_bytes(peak);
        if slot.decoding.spill_bytes > 0 {
            text += &format!("; the server spilled {}", size(slot.decoding.spill_bytes));
        }
        table.push(row![labels.reader("peak behind"), text]);
    }
    if let Some(findings) = &run.total.verify {
        table.push(row![labels.reader("verified"), verified(findings)]);
    }
    let processes = run.server_processes;
    for (name, cost) in [
        ("walsenders", processes.walsenders),
        ("apply workers", processes.apply_workers),
    ] {
        if let Some(cost) = cost {
            let (cpu, memory) = (seconds(cost.cpu_seconds), size(cost.peak_memory_bytes));
            table.push(row![
                name,
                format!("{cpu} of CPU; the largest held {memory}")
            ]);
        }
    }
    if run.reader.is_some()
        && let Some(clock) = run.clock
    {
        let uncertainty = seconds(clock.uncertainty_seconds);
        let text = format!("lag and transit are good to ±{uncertainty}");
        table.push(row!["clocks", text]);
    }
    table
}

/// Returns an ending such as `; 3 transactions failed, 1 unknown`, which leaves out every count that is
/// 0. The first count names the `noun` for them all.
fn nonzero_counts(noun: &str, counts: &[(u64, &str)]) -> String {
    let mut text = String::new();
    for &(count, what) in counts {
        if count > 0 && text.is_empty() {
            text += &format!("; {} {what}", counted(count, noun));
        } else if count > 0 {
            text += &format!(", {} {what}", grouped(count));
        }
    }
    text
}

fn written(load: &WrittenSection, lost: u64) -> String {
    let transactions = counted(load.committed, "transaction");
    let rows = counted(load.rows, "row");
    let others = nonzero_counts(
        "transaction",
        &[
            (load.rolled_back, "rolled back"),
            (load.failed, "failed"),
            (load.unknown, "unknown"),
            (load.skipped, "skipped"),
            (lost, "lost in failovers"),
            (
                load.committed
                    .saturating_sub(load.published.saturating_add(lost)),
                "unpublished",
            ),
            (load.trims, "emptied full tables"),
        ],
    );
    format!("{transactions}, {rows}{others}")
}

fn write_rate(load: &WrittenSection) -> String {
    let target = if let Some(rate) = load.target_rate {
        format!("target {}", figure(rate))
    } else if let Some(depth) = load.pipeline_depth
        && depth > 1
    {
        format!("as fast as the writers can, {depth} at a time")
    } else {
        "as fast as the writers can".into()
    };
    let achieved = or_dash(load.achieved_rate, |rate| amount(rate, "transaction"));
    format!("{achieved} a second ({target})")
}

fn received(stream: &StreamSection) -> String {
    let transactions = counted(stream.committed, "transaction");
    let rows = counted(stream.rows.rows(), "row");
    let others = nonzero_counts(
        "transaction",
        &[
            (stream.streamed, "streamed"),
            (stream.prepared, "prepared"),
            (stream.aborted, "aborted"),
        ],
    );
    let undone = nonzero_counts("row", &[(stream.aborted_rows, "rolled back")]);
    format!("{transactions}, {rows}{others}{undone}")
}

fn throughput(run: &RunFile, stream: &StreamSection) -> String {
    let transactions = amount(received_per_second(run, stream.committed), "transaction");
    let rows = amount(received_per_second(run, stream.rows.rows()), "row");
    let bytes = fractional_size(received_per_second(run, stream.bytes));
    format!("{transactions}, {rows} and {bytes} a second")
}

fn stream_options(session: &SessionSection) -> String {
    let mut text = format!(
        "protocol {}, streaming {}",
        session.proto, session.streaming
    );
    if session.two_phase {
        text += ", two-phase";
    }
    if session.binary {
        text += ", binary";
    }
    text += &format!(", read {}", session.read);
    let mut separator = ";";
    for (count, noun) in [
        (session.counts.reconnects, "reconnect"),
        (session.counts.gaps, "gap"),
    ] {
        if count > 0 {
            text += &format!("{separator} {}", counted(count, noun));
            separator = ",";
        }
    }
    text
}

pub(super) fn verified(findings: &FindingCounts) -> String {
    let mut parts = Vec::new();
    for (kind, count) in findings {
        parts.push(format!("{} {kind}", grouped(*count)));
    }
    parts.join(", ")
}
