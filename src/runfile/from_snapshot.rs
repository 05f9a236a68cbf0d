//! Writes a [`Snapshot`] down in the run file's format.

use strum::VariantArray;

use super::config::config_of;
use super::evidence::diagnosis_sections;
use super::format::{
    ConsumerSection, FORMAT, FindingExample, LoadSection, Results, RunFile, SessionSection,
    StreamSection, SubscriberSection, WrittenSection,
};
use crate::measure::verdict::{GROWTH_NOISE_SECONDS, not_checked};
use crate::measure::{ConsumerSnapshot, LoadDelivery, Rates, Snapshot};
use crate::model::{
    ConsumerKind, FindingCounts, FindingKind, ProcessReport, Reason, StreamCounts, WriteCounts,
};
use crate::plan::{Load, Plan};

impl RunFile {
    /// `asked` is what the user asked for. In a search that is not the plan of the step.
    pub fn new(run: &Snapshot, asked: &Plan) -> RunFile {
        let plan = run.plan();
        let mut file = RunFile {
            format: FORMAT,
            version: env!("CARGO_PKG_VERSION").into(),
            command: plan.command.into(),
            complete: run.is_complete,
            verdict: run.verdict(),
            scope: scope(plan),
            reasons: run.reasons.iter().map(Reason::to_string).collect(),
            not_checked: not_checked(run),
            warnings: run.warnings.clone(),
            run_id: run.info.id.to_string(),
            started_at: run.started_at.to_string(),
            elapsed_seconds: run.elapsed_seconds,
            phases: run.phases.clone(),
            config: config_of(asked),
            repeat: plan.repeat.clone(),
            server: run.info.publisher.clone(),
            total: total_results(run),
            loads: (0..run.loads.len())
                .map(|index| load_section(run, index))
                .collect(),
            consumers: run
                .consumers
                .iter()
                .map(|consumer| consumer_section(run, consumer))
                .collect(),
            subscriber: subscriber_section(run),
            rehearsal: run.rehearsal.clone(),
            capacity: run.capacity.clone(),
            diff: run.diff.clone(),
            slots: run.other_slots.clone(),
            physical_slots: run.physical_slots.clone(),
            clock: run.clock,
            longest_blind_seconds: run.longest_blind_seconds,
            findings: finding_examples(run),
            timeline: run.timeline.clone(),
            events: run.events.kept.clone(),
            events_left_out: run.events.left_out,
            failovers: run.failovers.clone(),
            server_processes: run.server_processes,
            process: run.process.map(|usage| ProcessReport {
                cpu_seconds: usage.cpu_seconds,
                peak_resident_bytes: usage.peak_resident_bytes,
            }),
            ..RunFile::default()
        };
        if let Some(reader) = run.first_reader() {
            file.reader.clone_from(&reader.status.slot);
            file.transactions.clone_from(&reader.delivery.transactions);
            for (name, counts) in &reader.delivery.tables {
                file.tables.insert(name.to_string(), *counts);
            }
        }
        file.diagnoses = diagnosis_sections(&file, run.started_at);
        file
    }

    pub fn to_json(&self) -> serde_json::Result<Vec<u8>> {
        let mut json = serde_json::to_vec_pretty(self)?;
        json.push(b'\n');
        Ok(json)
    }
}

fn scope(plan: &Plan) -> String {
    if plan.pipeline.is_some() {
        return match plan.subscriber {
            Some(_) => "publisher, subscriber and pipeline".into(),
            None => "publisher and pipeline".into(),
        };
    }
    match (&plan.limits.judge_slot, &plan.subscriber) {
        (Some(slot), _) => format!("judged by slot {slot}"),
        (None, Some(_)) => "publisher and subscriber".into(),
        (None, None) => "publisher side only".into(),
    }
}

fn total_results(run: &Snapshot) -> Results {
    let mut results = Results {
        seconds: run.total_latencies(),
        ..Results::default()
    };
    if let Some(depth) = run.plan().loads.iter().map(Load::pipeline_depth).max() {
        let mut counts = WriteCounts::default();
        for load in &run.loads {
            counts.add(&load.written.counts);
        }
        // The requested rates have a sum only if every load has one.
        let each = run.loads.iter().map(|load| load.rates);
        let rates = Rates {
            target: each.clone().map(|rates| rates.target).sum(),
            offered: each.clone().map(|rates| rates.offered).sum(),
            achieved: each
                .filter_map(|rates| rates.achieved)
                .reduce(|sum, rate| sum + rate),
        };
        results.load = Some(written_section(&counts, rates, depth));
    }
    if let Some(reader) = run.first_reader() {
        results.stream = Some(whole_stream(run, reader));
        results.verify = verified(run, reader);
    }
    results
}

fn load_section(run: &Snapshot, index: usize) -> LoadSection {
    let load = &run.loads[index];
    let depth = run.plan().loads[index].pipeline_depth();
    let mut results = Results {
        load: Some(written_section(&load.written.counts, load.rates, depth)),
        seconds: run.latencies_of(Some(index)),
        ..Results::default()
    };
    if let Some(reader) = run.first_reader() {
        let nothing = LoadDelivery::default();
        let received = reader.delivery.of_load(Some(index)).unwrap_or(&nothing);
        results.stream = Some(stream_section(&received.counts));
        results.verify = Some(with_every_kind(received.findings.clone()));
    }
    LoadSection {
        name: load.name.clone(),
        results,
    }
}

fn written_section(counts: &WriteCounts, rates: Rates, pipeline_depth: u64) -> WrittenSection {
    WrittenSection {
        committed: counts.committed,
        rolled_back: counts.rolled_back,
        failed: counts.failed,
        unknown: counts.unknown,
        skipped: counts.skipped,
        rows: counts.rows,
        published: counts.published,
        published_rows: counts.published_rows,
        trims: counts.trims,
        target_rate: rates.target,
        offered_rate: rates.offered,
        achieved_rate: rates.achieved,
        pipeline_depth: Some(pipeline_depth),
    }
}

fn stream_section(counts: &StreamCounts) -> StreamSection {
    StreamSection {
        committed: counts.committed(),
        aborted: counts.transactions(|kind| kind.aborted),
        streamed: counts.transactions(|kind| kind.streamed),
        prepared: counts.transactions(|kind| kind.prepared),
        rows: counts.rows,
        aborted_rows: counts.aborted_rows,
        bytes: counts.bytes,
        value_bytes: counts.value_bytes,
        session: None,
    }
}

fn whole_stream(run: &Snapshot, reader: &ConsumerSnapshot) -> StreamSection {
    let session = run.info.stream.as_ref().map(|options| SessionSection {
        proto: options.proto.unwrap_or_default(),
        streaming: options.streaming.to_string(),
        two_phase: options.two_phase,
        binary: options.binary,
        read: run.plan().read_mode().to_string(),
        counts: reader.delivery.session,
    });
    StreamSection {
        session,
        ..stream_section(&reader.delivery.total_counts())
    }
}

fn verified(run: &Snapshot, consumer: &ConsumerSnapshot) -> Option<FindingCounts> {
    let findings = consumer.delivery.total_findings();
    if run.verifies(consumer) {
        return Some(with_every_kind(findings));
    }
    // A subscription has findings only if its tables differ after a failover.
    if findings.is_empty() {
        return None;
    }
    Some(findings)
}

/// A kind that was looked for and not found is stored as 0.
fn with_every_kind(mut counts: FindingCounts) -> FindingCounts {
    for kind in FindingKind::VARIANTS {
        counts.entry(*kind).or_default();
    }
    counts
}

fn consumer_section(run: &Snapshot, consumer: &ConsumerSnapshot) -> ConsumerSection {
    let kind = consumer.id.kind;
    ConsumerSection {
        name: consumer.id.name.clone(),
        kind,
        judged: run.plan().judges(&consumer.id),
        subject: consumer.id.is_subject(),
        behind: consumer.status.behind,
        feedback: consumer.status.feedback,
        waited_for_standby: consumer.status.waited_for_standby.clone(),
        lag: consumer.delivery.total_latency(kind.lag_stage()),
        peak_behind: consumer.status.peak_behind,
        verify: verified(run, consumer),
        stream: match kind {
            ConsumerKind::Reader => Some(whole_stream(run, consumer)),
            ConsumerKind::Subscription | ConsumerKind::Slot | ConsumerKind::Pipeline => None,
        },
        slot: consumer.status.slot.clone(),
        waits: consumer.status.waits.clone(),
        pipeline: consumer.status.pipeline.clone(),
    }
}

fn subscriber_section(run: &Snapshot) -> Option<SubscriberSection> {
    let info = run.info.subscriber.as_ref()?;
    let subscription = run.consumer(ConsumerKind::Subscription)?;
    let mut report = subscription.status.subscription.clone();
    if let (Some(report), Some(troughs)) = (&mut report, subscription.trend.troughs()) {
        report.backlog_growth_seconds = Some(troughs.late - troughs.early);
        report.backlog_grows = Some(troughs.has_only_grown(GROWTH_NOISE_SECONDS));
    }
    Some(SubscriberSection {
        server: info.server.clone(),
        streaming: info.stream.streaming.to_string(),
        two_phase: info.stream.two_phase,
        resolution_seconds: info.resolution_seconds,
        behind: subscription.status.behind,
        peak_behind: subscription.status.peak_behind,
        apply_errors: subscription.status.apply_errors,
        compared: subscription.comparison.clone(),
        subscription: report,
    })
}

fn finding_examples(run: &Snapshot) -> Vec<FindingExample> {
    let mut examples = Vec::new();
    for consumer in &run.consumers {
        for finding in &consumer.delivery.examples {
            examples.push(FindingExample {
                kind: finding.kind,
                load: finding
                    .load
                    .map(|index| run.loads[index].name.clone())
                    .unwrap_or_default(),
                consumer: consumer.id.name_unless_first_reader(),
                text: finding.text.clone(),
            });
        }
    }
    examples
}
