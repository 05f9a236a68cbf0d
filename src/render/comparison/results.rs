//! Chooses the results by which runs are compared.

use std::collections::BTreeSet;

use strum::VariantArray;

use crate::model::units::{figure, grouped, seconds};
use crate::model::{Latencies, PipelineReport, ProcessCost, ProcessKind, Stage, WaitReport};
use crate::render::cells::{behind, fractional_size, or_dash, percent};
use crate::render::labels::Labels;
use crate::render::rates::received_per_second;
use crate::render::readers::{has_several_readers, readers};
use crate::render::sections::{Breakdown, growth_text, slowest_recovery, tables_ready};
use crate::render::subject_facts::{subject_label, subscription, waits};
use crate::runfile::RunFile;
use crate::runfile::evidence::{subjects, waited_share};

const LAG_QUANTILES: &[(&str, f64)] =
    &[("p50", 0.5), ("p99", 0.99), ("p99.9", 0.999), ("max", 1.0)];
const STAGE_QUANTILES: &[(&str, f64)] = &[("p50", 0.5), ("p99", 0.99)];

/// Returns a row for each result, with its name and its value in each run.
pub fn rows(runs: &[&RunFile]) -> Vec<Vec<String>> {
    let mut results = ResultRows {
        runs,
        labels: Labels::of_any(runs),
        rows: Vec::new(),
    };
    results.add_text("verdict", |run| Some(run.verdict.to_string()));
    results.add_numbers("capacity/s", figure, |run| run.capacity.as_ref()?.rate);
    results.add_subject();
    results.add_pipeline();
    results.add_subscription();
    results.add_rates();
    results.add_reader();
    results.add_server_processes();
    results.add_stages();
    results.add_worst_reader();
    results.add_loads();
    results.rows
}

struct ResultRows<'a> {
    runs: &'a [&'a RunFile],
    labels: Labels,
    rows: Vec<Vec<String>>,
}

impl ResultRows<'_> {
    fn add_subject(&mut self) {
        self.add_text("subject", |run| {
            Some(subject_label(&subjects(run).first()?.id, subscription(run)))
        });
        for &(name, quantile) in LAG_QUANTILES {
            self.add_numbers(&format!("subject lag {name}"), seconds, |run| {
                Some(subjects(run).first()?.lag?.quantile(quantile))
            });
        }
        self.add_text("subject peak behind", |run| {
            subjects(run).first()?.peak_behind.map(behind)
        });
    }

    fn add_pipeline(&mut self) {
        self.add_text("pipeline findings", pipeline_findings);
        self.add_pipeline_count("transactions", |report| report.transactions);
        self.add_pipeline_count("rows", |report| report.rows);
        self.add_pipeline_count("repeated transactions", |report| {
            report.repeated_transactions
        });
        self.add_pipeline_count("repeated rows", |report| report.repeated_rows);
        self.add_pipeline_count("overtaken", |report| report.overtaken_transactions);
        self.add_pipeline_count("passed over", |report| report.passed_over.values().sum());
        self.add_text("pipeline's slowest recovery", slowest_recovery);
    }

    fn add_pipeline_count(&mut self, name: &str, count_of: fn(&PipelineReport) -> u64) {
        self.add_text(&format!("pipeline {name}"), |run| {
            Some(grouped(count_of(subjects(run).first()?.pipeline?)))
        });
    }

    fn add_subscription(&mut self) {
        self.add_numbers("apply errors", figure, |run| {
            Some(subscription(run)?.errors.as_ref()?.apply as f64)
        });
        self.add_text("backlog", |run| {
            let report = subscription(run).filter(|report| report.backlog_grows.is_some())?;
            Some(growth_text(report).unwrap_or("no lasting growth").into())
        });
        self.add_text("subscribed tables", |run| tables_ready(subscription(run)?));
        self.add_text("apply worker, sampled", |run| {
            Some(Breakdown::of_process(subject_waits(run)?, ProcessKind::Apply)?.largest())
        });
        self.add_text("apply by table, sampled", |run| {
            Some(Breakdown::of_tables(subject_waits(run)?)?.largest())
        });
        self.add_text("walsender, sampled", |run| {
            Some(Breakdown::of_process(subject_waits(run)?, ProcessKind::Walsender)?.largest())
        });
    }

    fn add_rates(&mut self) {
        self.add_numbers("transactions written/s", figure, |run| {
            run.total.load.as_ref()?.achieved_rate
        });
        self.add_numbers(
            &self.labels.reader("transactions received/s"),
            figure,
            |run| {
                let stream = run.total.stream.as_ref()?;
                Some(received_per_second(run, stream.committed))
            },
        );
        self.add_numbers(&self.labels.reader("rows received/s"), figure, |run| {
            let stream = run.total.stream.as_ref()?;
            Some(received_per_second(run, stream.rows.rows()))
        });
        self.add_numbers(&self.labels.reader("bytes/s"), fractional_size, |run| {
            let stream = run.total.stream.as_ref()?;
            Some(received_per_second(run, stream.bytes))
        });
    }

    fn add_reader(&mut self) {
        self.add_text(&self.labels.reader("findings"), |run| {
            let mut findings: u64 = run.total.verify.as_ref()?.values().sum();
            for reader in readers(run).skip(1) {
                findings += reader.verify.as_ref()?.values().sum::<u64>();
            }
            Some(findings.to_string())
        });
        self.add_text(&self.labels.reader("peak behind"), |run| {
            run.reader.as_ref()?.peak_behind.map(behind)
        });
        self.add_numbers(&self.labels.reader("spilled"), fractional_size, |run| {
            Some(run.reader.as_ref()?.decoding.spill_bytes as f64)
        });
        self.add_text("reader waited", |run| waited_share(run).map(percent));
    }

    fn add_server_processes(&mut self) {
        self.add_cost("walsender", |run| run.server_processes.walsenders);
        self.add_cost("apply", |run| run.server_processes.apply_workers);
    }

    fn add_cost(&mut self, name: &str, cost_of: fn(&RunFile) -> Option<ProcessCost>) {
        self.add_numbers(&format!("{name} CPU"), seconds, |run| {
            Some(cost_of(run)?.cpu_seconds)
        });
        self.add_numbers(&format!("{name} memory"), fractional_size, |run| {
            Some(cost_of(run)?.peak_memory_bytes as f64)
        });
    }

    fn add_stages(&mut self) {
        self.add_numbers(&self.labels.reader("lag samples"), figure, |run| {
            Some(run.total.seconds.get(&Stage::Lag)?.count() as f64)
        });
        for stage in Stage::VARIANTS {
            let quantiles = match stage {
                Stage::Lag => LAG_QUANTILES,
                _ => STAGE_QUANTILES,
            };
            for &(name, quantile) in quantiles {
                let name = format!("{} {name}", self.labels.stage(*stage));
                self.add_numbers(&name, seconds, |run| {
                    Some(run.total.seconds.get(stage)?.quantile(quantile))
                });
            }
        }
    }

    fn add_worst_reader(&mut self) {
        if self.runs.iter().any(|run| has_several_readers(run)) {
            self.add_numbers("worst reader's lag p99", seconds, worst_reader_lag_p99);
        }
    }

    /// A load gets a row if it is one of several in any run.
    fn add_loads(&mut self) {
        let mut names = BTreeSet::new();
        for run in self.runs {
            if run.loads.len() > 1 {
                names.extend(run.loads.iter().map(|load| &load.name));
            }
        }
        for name in names {
            let label = self.labels.reader(&format!("lag p99 of {name}"));
            self.add_numbers(&label, seconds, |run| {
                let load = run.loads.iter().find(|load| load.name == *name)?;
                lag_p99(&load.results.seconds)
            });
        }
    }

    fn add_text(&mut self, name: &str, text_of: impl Fn(&RunFile) -> Option<String>) {
        let cells = self.runs.iter().map(|run| text_of(run)).collect();
        self.add_row(name, cells);
    }

    /// Every run but the first also gets the ratio of its number to the first run's.
    fn add_numbers(
        &mut self,
        name: &str,
        show: fn(f64) -> String,
        number_of: impl Fn(&RunFile) -> Option<f64>,
    ) {
        let Some((first, others)) = self.runs.split_first() else {
            return;
        };
        let baseline = number_of(first);
        let mut cells = vec![baseline.map(show)];
        for run in others {
            let cell = match (number_of(run), baseline) {
                (Some(number), Some(baseline)) if baseline > 0.0 => {
                    Some(format!("{} ({}×)", show(number), figure(number / baseline)))
                }
                (Some(number), _) => Some(show(number)),
                (None, _) => None,
            };
            cells.push(cell);
        }
        self.add_row(name, cells);
    }

    /// A result that no run has gets no row.
    fn add_row(&mut self, name: &str, cells: Vec<Option<String>>) {
        debug_assert_eq!(cells.len(), self.runs.len());
        if cells.iter().all(Option::is_none) {
            return;
        }
        let mut row = vec![name.to_owned()];
        for cell in &cells {
            row.push(or_dash(cell.as_ref(), String::clone));
        }
        self.rows.push(row);
    }
}

/// Names only the kinds that were found.
fn pipeline_findings(run: &RunFile) -> Option<String> {
    let mut parts = Vec::new();
    for (kind, &count) in subjects(run).first()?.findings? {
        if count > 0 {
            parts.push(format!("{} {kind}", grouped(count)));
        }
    }
    if parts.is_empty() {
        return Some("0".into());
    }
    Some(parts.join(", "))
}

fn subject_waits(run: &RunFile) -> Option<&WaitReport> {
    waits(run, &subjects(run).first()?.id)
}

fn lag_p99(latencies: &Latencies) -> Option<f64> {
    Some(latencies.get(&Stage::Lag)?.quantile(0.99))
}

fn worst_reader_lag_p99(run: &RunFile) -> Option<f64> {
    // An older file lists no consumers. Its only reader is the worst one.
    if !has_several_readers(run) {
        return lag_p99(&run.total.seconds);
    }
    readers(run)
        .filter_map(|reader| reader.lag.as_ref())
        .map(|lag| lag.quantile(0.99))
        .reduce(f64::max)
}
