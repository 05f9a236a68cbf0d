//! These rules explain the first reader's worst lag.

use super::diagnosis::{Cause, Diagnosis};
use super::evidence::Evidence;
use super::stretch::Stretch;
use crate::model::units::{Size, counted, seconds};
use crate::model::{ConsumerId, EventKind, Notable, Stage};

/// A lag needs an explanation from here on.
pub const SPIKE_SECONDS: f64 = 1.0;
/// A large transaction is worth naming from a shorter lag on.
const LARGE_SPIKE_SECONDS: f64 = 0.1;
const LARGE_BYTES: u64 = 1 << 20;
/// A transaction does not explain a lag in which it could have been sent even at this low rate.
const SLOWEST_BYTES_PER_SECOND: f64 = 250_000.0;

/// Returns the first diagnosis that applies. Only a large transaction and a busy reader can go
/// together.
pub fn diagnose(evidence: &Evidence<'_>, worst: &Stretch) -> Vec<Diagnosis> {
    let is_spike = worst.lag_seconds >= SPIKE_SECONDS;
    let mut diagnoses = Vec::new();

    // An interruption rules out the other causes, even if it is too short to be worth naming.
    if let Some(diagnosis) = interruption(evidence, worst) {
        if is_spike {
            diagnoses.push(diagnosis);
        }
        return diagnoses;
    }

    if let Some(diagnosis) = large_transaction(evidence, worst) {
        diagnoses.push(diagnosis);
    }
    if !is_spike {
        return diagnoses;
    }
    if let Some(diagnosis) = busy_reader(evidence, worst) {
        diagnoses.push(diagnosis);
    }
    if diagnoses.is_empty()
        && let Some(diagnosis) = server_or_network(evidence, worst)
    {
        diagnoses.push(diagnosis);
    }
    diagnoses
}

/// `predicate` completes a sentence whose subject is the worst lag.
fn diagnosis(cause: Cause, worst: &Stretch, predicate: &str, remedy: &str) -> Diagnosis {
    let lag = seconds(worst.lag_seconds);
    let at = seconds(worst.arrived_at);
    Diagnosis {
        cause,
        consumer: ConsumerId::reader(0),
        during: Some(worst.committed_at..worst.arrived_at),
        evidence: format!("The worst lag, {lag} at {at}, {predicate}."),
        remedy: remedy.into(),
    }
}

/// Looks for something that kept the reader from reading.
fn interruption(evidence: &Evidence<'_>, worst: &Stretch) -> Option<Diagnosis> {
    starved_reader(worst)
        .or_else(|| stream_down(evidence, worst))
        .or_else(|| held_back_reader(evidence, worst))
}

fn starved_reader(worst: &Stretch) -> Option<Diagnosis> {
    if !worst.was_starved() {
        return None;
    }
    let starved = seconds(worst.starved_seconds);
    let predicate = format!("came when walsoak's reader was due to run and did not, for {starved}");
    let remedy = "That lag is not the server's. Give walsoak a core of its own, with no CPU \
                  limit, and do not suspend it.";
    Some(diagnosis(Cause::ReaderStarved, worst, &predicate, remedy))
}

/// A shorter outage does not explain the lag, even with the time to read its WAL again.
const LEAST_SHARE_DOWN: f64 = 0.02;

fn stream_down(evidence: &Evidence<'_>, worst: &Stretch) -> Option<Diagnosis> {
    let mut lost_at = None;
    let mut down_seconds = 0.0;
    for event in evidence.reader_events() {
        if event.kind == EventKind::StreamLost {
            lost_at = Some(event.at_seconds);
        } else if event.kind == EventKind::Reconnect
            && let Some(lost_at) = lost_at.take()
        {
            down_seconds += worst.overlap(lost_at, event.at_seconds);
        }
    }
    if down_seconds < LEAST_SHARE_DOWN * worst.lag_seconds {
        return None;
    }
    let down = seconds(down_seconds);
    let predicate = format!("includes {down} without a replication connection");
    let was_injected = evidence.reader_events().any(|event| {
        let disconnects = event.kind == EventKind::Disconnect || event.kind.stops_server();
        disconnects && event.at_seconds < worst.arrived_at
    });
    let remedy = if was_injected {
        "The run's events give the cause. Leave out any injected faults to measure the steady lag."
    } else {
        "The run's events give the error, and the publisher's log may say more."
    };
    Some(diagnosis(Cause::StreamDown, worst, &predicate, remedy))
}

fn held_back_reader(evidence: &Evidence<'_>, worst: &Stretch) -> Option<Diagnosis> {
    // A limit on the rate that the load never reached held nothing back.
    if worst.was_waiting() {
        return None;
    }
    for event in evidence.reader_events() {
        let Some(fault) = &event.fault else {
            continue;
        };
        let holds_back = matches!(event.kind, EventKind::Stall | EventKind::Slow);
        let overlap = worst.overlap(event.at_seconds, event.at_seconds + fault.seconds);
        if holds_back && worst.is_most(overlap) {
            let predicate = format!(
                "built up while the reader was held back on purpose ({}: {})",
                event.kind, event.text
            );
            let remedy =
                "That lag is not the server's. Leave out the fault to measure the steady lag.";
            return Some(diagnosis(Cause::ReaderHeldBack, worst, &predicate, remedy));
        }
    }
    None
}

fn large_transaction(evidence: &Evidence<'_>, worst: &Stretch) -> Option<Diagnosis> {
    if worst.lag_seconds < LARGE_SPIKE_SECONDS {
        return None;
    }
    let transactions = evidence.transactions?;
    let notables = transactions.largest.iter().chain(&transactions.slowest);
    let large = notables
        .filter(|transaction| could_explain(transaction, worst))
        .max_by_key(|transaction| transaction.bytes)?;

    let mut predicate = format!(
        "followed transaction {}, {} in {}, ",
        large.xid,
        counted(large.rows, "row"),
        Size(large.bytes)
    );
    let remedy = if large.streamed {
        predicate += "which was streamed as it ran";
        "Split it into smaller transactions."
    } else if evidence.is_streaming_off && evidence.spill_bytes > 0 {
        predicate += &format!(
            "which was sent only after its commit; the server spilled {} in the run",
            Size(evidence.spill_bytes)
        );
        "Try --streaming on, or more logical_decoding_work_mem, or smaller transactions."
    } else {
        predicate += "which was sent only after its commit";
        "Try streaming with a logical_decoding_work_mem below its size, or smaller transactions."
    };
    Some(diagnosis(
        Cause::LargeTransaction,
        worst,
        &predicate,
        remedy,
    ))
}

/// Whether `transaction` was on its way during the worst lag, and is large enough to explain it.
fn could_explain(transaction: &Notable, worst: &Stretch) -> bool {
    let committed_at = transaction.at_seconds - transaction.lag_seconds.unwrap_or_default();
    let was_on_its_way = worst.overlap(committed_at, transaction.at_seconds) > 0.0;
    let bytes_to_fill_the_lag = (worst.lag_seconds * SLOWEST_BYTES_PER_SECOND) as u64;
    was_on_its_way && transaction.bytes >= LARGE_BYTES.max(bytes_to_fill_the_lag)
}

fn busy_reader(evidence: &Evidence<'_>, worst: &Stretch) -> Option<Diagnosis> {
    if !worst.was_busy() {
        return None;
    }
    let busy = seconds(worst.busy_seconds);
    let predicate = format!("found the reader busy, not waiting for data, for at least {busy}");
    let remedy = if evidence.prints_messages {
        "Whatever reads tail's output may be too slow: measure with watch instead."
    } else {
        "The server may be faster than this. Give walsoak a core of its own."
    };
    Some(diagnosis(Cause::ReaderBusy, worst, &predicate, remedy))
}

/// Blames one of the two only if no sample of the other is long enough to share the blame.
fn server_or_network(evidence: &Evidence<'_>, worst: &Stretch) -> Option<Diagnosis> {
    if !worst.was_waiting() {
        return None;
    }
    let longest_publisher = evidence.latencies.get(&Stage::Publisher)?.max();
    let longest_transit = evidence.latencies.get(&Stage::Transit)?.max();
    let server_was_slow = worst.is_most(longest_publisher);
    let network_was_slow = worst.is_most(longest_transit);
    let waited = format!(
        "passed with the reader waiting for at least {}",
        seconds(worst.waited_seconds)
    );

    if server_was_slow && !network_was_slow {
        let transit = seconds(longest_transit);
        let predicate = format!("{waited}, and nothing was in transit for over {transit}");
        let remedy = "Look on the publisher at that time for a slow WAL flush, a busy CPU, or \
                      much unpublished WAL.";
        return Some(diagnosis(Cause::Server, worst, &predicate, remedy));
    }
    if network_was_slow && !server_was_slow {
        let publisher = seconds(longest_publisher);
        let predicate = format!("{waited}, though the server sent everything within {publisher}");
        let remedy = "Look for lost packets or a pausing proxy between walsoak and the publisher.";
        return Some(diagnosis(Cause::Network, worst, &predicate, remedy));
    }
    None
}
