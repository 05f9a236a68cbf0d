//! Adds the threads' tallies up into the run's [`Snapshot`].

use std::time::Instant;

use super::delivery::Delivery;
use super::events::{Recoveries, RecoveryProgress, TimedEvent};
use super::failovers::Failovers;
use super::observed::PublisherStatus;
use super::rates::{Rates, WriteTally, requested_between};
use super::snapshot::{ConsumerStatus, ProcessUsage, Snapshot};
use super::timeline::Timeline;
use super::verdict;

use crate::model::{
    ConsumerId, ConsumerKind, DiffProgress, DiffReport, Event, EventKind, Latency, Note, Phase,
    PhaseSpan, Point, Reason, RehearsalReport, RehearsalSlot, ServerProcesses, Stage,
    TableComparison,
};

const MAX_WARNINGS: usize = 100;
const MAX_OBJECTIONS: usize = 100;

/// What the threads have reported, apart from their tallies.
#[derive(Default)]
pub struct JournalEntries {
    pub notes: Vec<Note>,
    pub events: Vec<TimedEvent>,
    pub problems: Vec<Reason>,
    pub objections: Vec<Reason>,
}

/// Everything that has come in since the last update.
pub struct Readings {
    pub now: Instant,
    pub publisher: PublisherStatus,
    /// When the load ends or ended, by the run's clock.
    pub load_end_seconds: f64,
    /// There is one for each load.
    pub written: Vec<WriteTally>,
    /// There is one for each consumer.
    pub consumers: Vec<(ConsumerStatus, Delivery)>,
    pub entries: JournalEntries,
}

pub struct Aggregator {
    snapshot: Snapshot,
    /// The zero of the run's clock.
    start: Instant,
    /// These two are the reasons that threads have reported. A problem ends the run, and an
    /// objection does not. The verdict adds the reasons of the figures.
    problems: Vec<Reason>,
    objections: Vec<Reason>,
    timeline: Timeline,
    /// These are the first reader's, and the pipeline's from its restarts.
    recoveries: Recoveries,
    pipeline_recoveries: Recoveries,
    failovers: Failovers,
    process_read_at: Instant,
}

impl Aggregator {
    pub fn new(snapshot: Snapshot, start: Instant) -> Aggregator {
        Aggregator {
            snapshot,
            start,
            problems: Vec::new(),
            objections: Vec::new(),
            timeline: Timeline::default(),
            recoveries: Recoveries::default(),
            pipeline_recoveries: Recoveries::default(),
            failovers: Failovers::default(),
            process_read_at: start,
        }
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// Ends the run, and returns it with its verdict.
    pub fn finish(mut self) -> Snapshot {
        self.snapshot.is_complete = true;
        self.snapshot.was_cut_short = self.has_problem();
        self.problems.append(&mut self.objections);
        self.snapshot.reasons = verdict::reasons(&self.snapshot, self.problems);
        self.snapshot
    }

    pub fn has_problem(&self) -> bool {
        !self.problems.is_empty()
    }

    pub fn add_problem(&mut self, reason: Reason) {
        self.problems.push(reason);
    }

    pub fn add_warning(&mut self, text: &str) {
        let warnings = &mut self.snapshot.warnings;
        if warnings.len() < MAX_WARNINGS && !warnings.iter().any(|known| known == text) {
            warnings.push(text.to_owned());
        }
    }

    pub fn set_comparison(&mut self, consumer: usize, comparison: Option<TableComparison>) {
        self.snapshot.consumers[consumer].comparison = comparison;
    }

    pub fn rehearsal_mut(&mut self) -> &mut RehearsalReport {
        self.snapshot.rehearsal.get_or_insert_default()
    }

    pub fn set_diff_progress(&mut self, progress: DiffProgress) {
        self.snapshot.diff_progress = Some(progress);
    }

    pub fn set_diff(&mut self, diff: DiffReport) {
        self.snapshot.diff = Some(diff);
    }

    /// Ends the present phase, and starts the clock of the next.
    pub fn begin_phase(&mut self, phase: Phase, consumer: Option<&ConsumerId>, now: Instant) {
        let at_seconds = self.seconds_at(now);
        self.extend_phase(at_seconds);
        let consumer = consumer.map(|id| id.name.clone());
        self.snapshot.phases.push(PhaseSpan {
            phase,
            consumer,
            at_seconds,
            seconds: 0.0,
        });
    }

    /// Whether a consumer has yet to catch up after an injected fault.
    pub fn is_recovering(&self) -> bool {
        self.recoveries.is_any_open() || self.pipeline_recoveries.is_any_open()
    }

    /// Notes that the fault whose event has the time `began` is over.
    pub fn fault_ended(&mut self, kind: EventKind, began: Instant, now: Instant) {
        let (began, now) = (self.seconds_at(began), self.seconds_at(now));
        self.recoveries_from(kind).fault_ended(kind, began, now);
    }

    fn recoveries_from(&mut self, fault: EventKind) -> &mut Recoveries {
        match fault {
            EventKind::ConsumerRestart => &mut self.pipeline_recoveries,
            _ => &mut self.recoveries,
        }
    }

    pub fn record_server_processes(&mut self, processes: ServerProcesses) {
        self.snapshot.server_processes = processes;
    }

    pub fn record_process(&mut self, cpu_seconds: f64, resident_bytes: u64, now: Instant) {
        let mut usage = ProcessUsage {
            cpu_seconds,
            cpu_seconds_at_start: cpu_seconds,
            cpu_cores: None,
            resident_bytes,
            peak_resident_bytes: resident_bytes,
        };
        if let Some(before) = self.snapshot.process {
            let seconds = (now - self.process_read_at).as_secs_f64();
            usage.cpu_cores = Some((cpu_seconds - before.cpu_seconds) / seconds);
            usage.cpu_seconds_at_start = before.cpu_seconds_at_start;
            usage.peak_resident_bytes = before.peak_resident_bytes.max(resident_bytes);
        }
        self.snapshot.process = Some(usage);
        self.process_read_at = now;
    }

    /// Adds one stretch of the run.
    pub fn merge_tallies(&mut self, readings: Readings) {
        debug_assert_eq!(readings.written.len(), self.snapshot.loads.len());
        debug_assert_eq!(readings.consumers.len(), self.snapshot.consumers.len());
        let elapsed = self.seconds_at(readings.now);
        let mut point = Point {
            at_seconds: self.snapshot.elapsed_seconds,
            seconds: elapsed - self.snapshot.elapsed_seconds,
            max_resident_bytes: self.snapshot.process.map(|usage| usage.resident_bytes),
            ..Point::default()
        };
        self.snapshot.elapsed_seconds = elapsed;
        self.extend_phase(elapsed);
        self.merge_loads(&readings.written, readings.load_end_seconds, &mut point);
        let is_measuring = readings.publisher.is_measuring;
        self.merge_publisher(readings.publisher, &mut point);
        let pipeline_rows_before = self.pipeline_rows();
        self.merge_consumers(readings.consumers, &mut point);
        if elapsed <= readings.load_end_seconds {
            match &mut self.snapshot.rehearsal {
                None => self.follow_trends(elapsed),
                Some(rehearsal) if is_measuring => {
                    rehearsal.lag_measured_seconds += point.seconds;
                    let measured_seconds = rehearsal.lag_measured_seconds;
                    self.follow_trends(measured_seconds);
                }
                Some(_) => {}
            }
        }
        self.merge_entries(readings.entries);
        let losses = readings.written.into_iter().flat_map(|tally| tally.losses);
        self.failovers.add_losses(losses, &mut self.snapshot.events);
        self.snapshot.failovers.clone_from(&self.failovers.totals);

        self.follow_recoveries(&point, self.pipeline_rows() - pipeline_rows_before);
        self.timeline.extend(&mut self.snapshot.timeline, point);
    }

    fn pipeline_rows(&self) -> u64 {
        let pipeline = self.snapshot.consumer(ConsumerKind::Pipeline);
        let report = pipeline.and_then(|pipeline| pipeline.status.pipeline.as_ref());
        report.map_or(0, |report| report.rows)
    }

    fn follow_recoveries(&mut self, point: &Point, pipeline_rows: u64) {
        let behind_while_up = |kind| match self.snapshot.consumer(kind) {
            Some(consumer) if consumer.status.is_up => Some(consumer.status.behind?.seconds),
            _ => None,
        };
        let now = point.at_seconds + point.seconds;
        let reader = RecoveryProgress {
            now,
            worst_lag_seconds: point.max_lag_seconds,
            rows: point.received_rows.unwrap_or(0),
            behind_seconds: behind_while_up(ConsumerKind::Reader),
        };
        // A pipeline is always the subject.
        let pipeline = RecoveryProgress {
            now,
            worst_lag_seconds: point.max_subject_lag_seconds,
            rows: pipeline_rows,
            behind_seconds: behind_while_up(ConsumerKind::Pipeline),
        };
        self.recoveries.follow(&mut self.snapshot.events, &reader);
        self.pipeline_recoveries
            .follow(&mut self.snapshot.events, &pipeline);
    }

    fn merge_loads(&mut self, tallies: &[WriteTally], load_end: f64, point: &mut Point) {
        if tallies.is_empty() {
            return;
        }
        let plan = &self.snapshot.info.plan;
        // The rates go by the load's own clock, which stops when the load does.
        let from = point.at_seconds.min(load_end);
        let to = self.snapshot.elapsed_seconds.min(load_end);
        let mut requested = Vec::new();
        for (index, load) in self.snapshot.loads.iter_mut().enumerate() {
            load.written.add(&tallies[index]);
            load.rates = Rates::of(&plan.loads[index], &load.written, to, plan.quota(index));
            let count = requested_between(&plan.loads[index], from, to);
            if point.seconds > 0.0 {
                load.present_target = count.map(|count| count / point.seconds);
            }
            requested.push(count);
        }
        point.target = requested.into_iter().sum();
        point.written = Some(tallies.iter().map(|tally| tally.counts.done()).sum());
    }

    fn merge_publisher(&mut self, publisher: PublisherStatus, point: &mut Point) {
        let snapshot = &mut self.snapshot;
        snapshot.publisher_is_up = publisher.is_up;
        snapshot.publisher_timeline = publisher.timeline;
        snapshot.longest_blind_seconds = publisher.longest_blind.as_secs_f64();
        snapshot.clock = publisher.clock;
        snapshot.other_slots.clear();
        snapshot.physical_slots.clear();
        let id = snapshot.info.id;
        let rehearsal_slot =
            RehearsalSlot::among(id, publisher.slots.iter().map(|slot| &slot.name));
        for mut report in publisher.slots {
            if report.is_physical() {
                snapshot.physical_slots.push(report);
                continue;
            }
            if id.owns(&report.name) && report.name != id.subscription_slot() {
                continue;
            }
            // A rehearsal reports its slots itself, and has one for every table.
            if rehearsal_slot.is_some_and(|slot| slot.has_sync_slot(&report.name)) {
                continue;
            }
            if !snapshot.publisher_is_up {
                report.behind = None;
            }
            if let Some(behind) = report.behind {
                let peak = point.max_slot_behind_seconds.get_or_insert(0.0);
                *peak = peak.max(behind.seconds);
            }
            point.max_retained_bytes = point.max_retained_bytes.max(report.retained_bytes);
            snapshot.other_slots.push(report);
        }
    }

    fn merge_consumers(&mut self, readings: Vec<(ConsumerStatus, Delivery)>, point: &mut Point) {
        let subject = self.snapshot.subject().map(|subject| subject.id.clone());
        for (consumer, (status, tally)) in self.snapshot.consumers.iter_mut().zip(readings) {
            if let Some(slot) = &status.slot {
                point.max_retained_bytes = point.max_retained_bytes.max(slot.retained_bytes);
            }
            if consumer.id.is_first_reader() {
                let counts = tally.total_counts();

                point.received = Some(counts.committed());
                point.received_rows = Some(counts.rows.rows());
                point.waited_seconds = Some(tally.session.waited_seconds);
                point.starved_seconds = Some(tally.session.starved_seconds);
                point.max_lag_seconds = worst_sample(&tally, Stage::Lag);
                point.max_behind_seconds = status.behind.map(|behind| behind.seconds);
            }
            if Some(&consumer.id) == subject.as_ref() {
                let stage = consumer.id.kind.lag_stage();
                point.max_subject_lag_seconds = worst_sample(&tally, stage);
                point.max_subject_behind_seconds = status.behind.map(|behind| behind.seconds);
            }
            consumer.delivery.add(&tally);
            consumer.status = status;
        }
    }

    fn follow_trends(&mut self, at_seconds: f64) {
        if at_seconds < self.snapshot.plan().warmup.seconds() {
            return;
        }
        for consumer in &mut self.snapshot.consumers {
            // Until a pipeline's first transaction has come, its backlog climbs only because it fills.
            if consumer
                .status
                .pipeline
                .as_ref()
                .is_some_and(|report| report.transactions == 0)
            {
                continue;
            }
            let mut behind = consumer.status.behind;
            // A lower bound grows with the run's time, even while a subscription catches up.
            if consumer.id.kind == ConsumerKind::Subscription {
                behind.take_if(|behind| behind.at_least);
            }
            let behind = behind.map(|behind| behind.seconds);
            consumer
                .trend
                .record(at_seconds, behind, consumer.delivery.session.waited_seconds);
        }
    }

    fn merge_entries(&mut self, entries: JournalEntries) {
        self.problems.extend(entries.problems);
        for objection in entries.objections {
            if self.objections.len() < MAX_OBJECTIONS && !self.objections.contains(&objection) {
                self.objections.push(objection);
            }
        }
        for note in &entries.notes {
            if let Note::Warning(text) = note {
                self.add_warning(text);
            }
        }
        for TimedEvent {
            at,
            kind,
            consumer,
            text,
            failover,
        } in entries.events
        {
            let at_seconds = self.seconds_at(at);
            if kind.is_fault() {
                self.recoveries_from(kind).fault_began(kind, at_seconds);
            }
            if let Some(report) = &failover {
                self.failovers.add_failover(report);
            }
            self.snapshot.events.push(Event {
                at_seconds,
                kind,
                text,
                consumer,
                fault: None,
                failover,
            });
        }
    }

    fn extend_phase(&mut self, until_seconds: f64) {
        if let Some(span) = self.snapshot.phases.last_mut() {
            span.seconds = (until_seconds - span.at_seconds).max(0.0);
        }
    }

    fn seconds_at(&self, at: Instant) -> f64 {
        (at - self.start).as_secs_f64()
    }
}

fn worst_sample(tally: &Delivery, stage: Stage) -> Option<f64> {
    let latencies = tally.parts().flat_map(|part| part.samples.all_of(stage));
    latencies.map(Latency::max).reduce(f64::max)
}
