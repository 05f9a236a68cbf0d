//! These tables give the percentiles of each load and of each stage.

use crate::model::units::{figure, grouped, seconds};
use crate::model::{Latencies, Latency, Stage};
use crate::render::cells::{or_dash, quantile_or_dash};
use crate::render::labels::Labels;
use crate::render::table::{TextTable, row};
use crate::runfile::RunFile;

/// The table is empty unless the run has several loads.
pub fn loads(run: &RunFile) -> TextTable {
    let labels = Labels::of(run);
    let header = row![
        "transactions of load",
        "target/s",
        "achieved/s",
        "committed",
        labels.reader("received"),
        labels.reader("lag p50"),
        "p99",
        "max"
    ];
    let mut table = TextTable::new("lrrrrrrr", header, []);
    if run.loads.len() <= 1 {
        return table;
    }
    for load in &run.loads {
        let Some(written) = &load.results.load else {
            continue;
        };
        let target = match written.target_rate {
            Some(rate) => figure(rate),
            None => "max".into(),
        };
        let stream = load.results.stream.as_ref();
        let lag = load.results.seconds.get(&Stage::Lag);
        table.push(row![
            load.name,
            target,
            or_dash(written.achieved_rate, figure),
            grouped(written.committed),
            or_dash(stream, |stream| grouped(stream.committed)),
            quantile_or_dash(lag, 0.5),
            quantile_or_dash(lag, 0.99),
            quantile_or_dash(lag, 1.0),
        ]);
    }
    table
}

/// Returns the stages in the order in which they are shown.
pub fn subscriber_first(latencies: &Latencies) -> Vec<(&Stage, &Latency)> {
    let mut stages: Vec<_> = latencies.iter().collect();
    stages.sort_by_key(|(stage, _)| **stage != Stage::Subscriber);
    stages
}

pub fn stages(title: &str, latencies: &Latencies, labels: Labels) -> TextTable {
    let header = row![title, "p50", "p90", "p99", "p99.9", "max", "samples"];
    let mut table = TextTable::new("lrrrrrr", header, []);
    for (stage, latency) in subscriber_first(latencies) {
        table.push(row![
            format!("  {}", labels.stage(*stage)),
            seconds(latency.quantile(0.5)),
            seconds(latency.quantile(0.9)),
            seconds(latency.quantile(0.99)),
            seconds(latency.quantile(0.999)),
            seconds(latency.max()),
            grouped(latency.count()),
        ]);
    }
    table
}
