//! A pipeline's hot path, without its pipe. Bytes come in, and are parsed, verified and timed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::format::{Item, parse_line};
use super::lines::{LineTooLong, Lines};
use super::wrong_format::likely_mistake;
use crate::Lsn;
use crate::consumer::backlog::SharedCommits;
use crate::load::CommandOutput;
use crate::measure::{Delivery, PipelineClock};
use crate::model::{Behind, PassedOver, PipelineReport, Stage};
use crate::plan::PipelinePlan;
use crate::verify::pipeline::{PipelineVerifier, RowEvent};
use crate::workload::{Probe, Workload};

pub struct Processor {
    pub verifier: PipelineVerifier,
    pub report: PipelineReport,
    pub tally: Delivery,
    /// For each table, this is the latest round of which a probe row has come.
    pub probes: HashMap<String, u64>,
    /// This is what seems wrong with the first line that had a probe row in another format.
    pub mistake: Option<(String, Instant)>,
    /// When the last row of the load came, and the last that had not come before.
    pub last_row_at: Option<Instant>,
    pub last_new_row_at: Option<Instant>,
    /// This leaves the warm-up out.
    pub peak_behind: Option<Behind>,
    pub worst_lag: Duration,
    /// When the first transaction came that empties the tables.
    pub truncated_at: Option<Instant>,
    /// Whether any row of ours has come since the command was last started.
    pub is_up: bool,
    pub input_has_ended: bool,
    /// Whether it has been drained, after which nothing counts any more.
    pub is_finished: bool,
    clock: PipelineClock,
    commits: SharedCommits,
    lines: Lines,
    log: CommandOutput,
    probe_prefix: String,
    has_deletes: bool,
    warmup: Duration,
    load_start: Option<Instant>,
}

impl Processor {
    /// Lines that are no events go to `log`.
    pub fn new(
        plan: &PipelinePlan,
        workloads: &[Arc<Workload>],
        warmup: Duration,
        commits: SharedCommits,
        log: CommandOutput,
    ) -> Processor {
        let writers: Vec<usize> = workloads
            .iter()
            .map(|workload| workload.ledger.writers())
            .collect();
        Processor {
            verifier: PipelineVerifier::new(workloads, plan.delivery),
            report: PipelineReport {
                format: plan.format,
                delivery: plan.delivery,
                ..PipelineReport::default()
            },
            tally: Delivery::default(),
            probes: HashMap::new(),
            mistake: None,
            last_row_at: None,
            last_new_row_at: None,
            peak_behind: None,
            worst_lag: Duration::ZERO,
            truncated_at: None,
            is_up: false,
            input_has_ended: false,
            is_finished: false,
            clock: PipelineClock::new(&writers),
            commits,
            lines: Lines::default(),
            log,
            probe_prefix: workloads[0].probe_prefix(),
            has_deletes: workloads
                .iter()
                .any(|workload| workload.shape.mix.delete.0 > 0.0),
            warmup,
            load_start: None,
        }
    }

    /// Takes what was read at `now`. Until the load has started, only probe rows are looked at.
    pub fn take_bytes(
        &mut self,
        bytes: &[u8],
        load_start: Option<Instant>,
        now: Instant,
    ) -> Result<(), LineTooLong> {
        if self.is_finished {
            return Ok(());
        }
        self.load_start = load_start;
        self.report.bytes += bytes.len() as u64;
        self.tally.bytes += bytes.len() as u64;
        self.collect_commits();
        let mut lines = std::mem::take(&mut self.lines);
        let result = lines.split(bytes, |line| self.take_line(line, now));
        self.lines = lines;
        self.record_conclusions(now);
        result
    }

    fn take_line(&mut self, line: &[u8], now: Instant) {
        self.report.lines += 1;
        self.report.crlf_lines += u64::from(line.ends_with(b"\r"));
        let mut is_understood = false;
        parse_line(self.report.format, line, |item| match item {
            Item::Row(event) => is_understood |= self.take_row(&event, true),
            Item::RowWithoutDeletes(event) => is_understood |= self.take_row(&event, false),
            Item::OfTable(kind, table) => {
                is_understood = true;
                let is_foreign = table.is_some_and(|table| !self.verifier.has_table(&table));
                self.pass_over(
                    if is_foreign {
                        PassedOver::OtherRow
                    } else {
                        kind
                    },
                    1,
                );
            }
            Item::Other(kind) => {
                if kind == PassedOver::LogLine {
                    self.keep_in_log(line);
                }
                self.pass_over(kind, 1);
            }
        });
        if self.probes.is_empty()
            && self.mistake.is_none()
            && !is_understood
            && memchr::memmem::find(line, self.probe_prefix.as_bytes()).is_some()
        {
            self.mistake = Some((likely_mistake(line, self.report.format), now));
        }
    }

    /// The log may be quoted, so an event that could not be read stays out: it may be a user's row.
    fn keep_in_log(&self, line: &[u8]) {
        if !line.trim_ascii_start().starts_with(b"{") {
            self.log.add_line(line);
        }
    }

    /// Returns whether the row has a stamp.
    fn take_row(&mut self, event: &RowEvent<'_>, format_has_deletes: bool) -> bool {
        let stamp = event.new.as_ref().and_then(|row| row.stamp());
        if let Some(probe) = stamp.and_then(Probe::parse) {
            self.take_probe(probe, format_has_deletes);
        } else if self.load_start.is_some() {
            self.verifier.take_event(event);
        } else {
            self.pass_over(PassedOver::OtherRow, 1);
        }
        stamp.is_some()
    }

    fn take_probe(&mut self, probe: Probe<'_>, format_has_deletes: bool) {
        if !self.verifier.has_table(probe.table) {
            self.pass_over(PassedOver::OtherRow, 1);
            return;
        }
        self.pass_over(PassedOver::Probe, 1);
        self.is_up = true;
        let round = self.probes.entry(probe.table.into()).or_default();
        *round = probe.round.max(*round);
        if self.load_start.is_none() {
            self.verifier.awaits_deletes = format_has_deletes;
            self.report.omits_deletes = self.has_deletes && !format_has_deletes;
        }
    }

    fn pass_over(&mut self, kind: PassedOver, count: u64) {
        if count > 0 {
            *self.report.passed_over.entry(kind).or_default() += count;
        }
    }

    fn collect_commits(&mut self) {
        let commits = std::mem::take(&mut *self.commits.lock());
        for commit in commits {
            self.verifier
                .take_commit(commit.transaction, commit.end_lsn);
            self.clock
                .take_commit(commit, self.verifier.awaits(commit.transaction));
        }
    }

    /// Records what the verifier has concluded from the bytes that came at `now`.
    fn record_conclusions(&mut self, now: Instant) {
        let conclusions = std::mem::take(&mut self.verifier.conclusions);
        self.pass_over(PassedOver::OtherRow, conclusions.foreign_rows);
        self.report.rows += conclusions.rows;
        self.report.transactions += conclusions.whole.len() as u64;
        self.report.repeated_rows += conclusions.repeated_rows;
        self.report.repeated_transactions += conclusions.repeated_transactions;
        if conclusions.rows > 0 {
            self.last_new_row_at = Some(now);
        }
        if conclusions.rows + conclusions.repeated_rows + conclusions.unplaced_rows > 0 {
            self.last_row_at = Some(now);
            self.is_up = true;
        }
        if conclusions.has_truncated {
            self.truncated_at.get_or_insert(now);
        }
        for finding in conclusions.findings {
            self.tally.record_finding(finding);
        }
        for transaction in conclusions.damaged {
            self.clock.forget(transaction);
        }
        let Some(start) = self.load_start else {
            return;
        };
        for (transaction, due) in conclusions.whole {
            self.clock.take_delivery(transaction, start + due, now);
        }
        for sample in self.clock.samples.drain(..) {
            let in_warmup = sample.due_at < start + self.warmup;
            let samples = &mut self.tally.of_load_mut(Some(sample.load)).samples;
            samples.record(Stage::Lag, sample.lag, in_warmup);
            self.worst_lag = self.worst_lag.max(sample.lag);
            // Just before a transaction came, the pipeline was that far behind.
            if !in_warmup {
                let seconds = sample.lag.as_secs_f64();
                Behind {
                    seconds,
                    ..Behind::default()
                }
                .raise(&mut self.peak_behind);
            }
        }
    }

    /// Returns how far behind the pipeline is, and brings the report up to date. `flush` is the
    /// publisher's position.
    pub fn assess(&mut self, flush: Lsn, is_measuring: bool, now: Instant) -> Behind {
        self.collect_commits();
        if self.is_finished {
            return Behind::default();
        }
        self.record_conclusions(now);
        let mut behind = Behind::default();
        if let Some((committed_at, end_lsn)) = self.clock.oldest_awaited() {
            behind.seconds = (now - committed_at).as_secs_f64();
            behind.bytes = flush.bytes_since(end_lsn);
        }
        if is_measuring {
            behind.raise(&mut self.peak_behind);
        }
        let ends = self.clock.overtaken_before().into_iter();
        self.report.overtaken_transactions = ends
            .map(|end| self.verifier.count_awaited_before(end))
            .sum();
        behind
    }

    pub fn command_has_ended(&mut self) {
        if !self.lines.unfinished().is_empty() {
            self.keep_in_log(self.lines.unfinished());
            self.pass_over(PassedOver::LogLine, 1);
        }
        self.lines.drop_unfinished();
        self.is_up = false;
    }

    /// Reports whatever has not come as missing. Returns how many transactions remain unchecked.
    pub fn finish(&mut self, now: Instant) -> u64 {
        self.collect_commits();
        let unchecked = self.verifier.finish();
        self.clock.finish();
        self.record_conclusions(now);
        self.report.overtaken_transactions = 0;
        self.is_finished = true;
        unchecked
    }
}
