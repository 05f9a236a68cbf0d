//! Times the part of a repetition that counts, and notes what the servers' processes use for it.

use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::definition::{Quantity, Samples};
use super::profiler::{Pids, Profiler};
use crate::cluster::{Cluster, ProcessMeter};
use crate::model::{ProcessCost, ServerProcesses};

/// A parallel apply worker can end before the timed part does, so processes are read this often.
const READING_INTERVAL: Duration = Duration::from_millis(100);

const WALSENDER_CPU: Quantity = Quantity::seconds("walsender CPU");
const WALSENDER_MEMORY: Quantity = Quantity::bytes("walsender memory");
const APPLY_CPU: Quantity = Quantity::seconds("apply CPU");
const APPLY_MEMORY: Quantity = Quantity::bytes("apply memory");

pub struct Timed<T> {
    pub result: T,
    pub seconds: f64,
    processes: ServerProcesses,
}

/// Does `work`, under `profiler` if there is one.
pub async fn time_part<T>(
    clusters: &[&Cluster],
    profiler: Option<&Profiler>,
    pids: Pids,
    work: impl Future<Output = Result<T>>,
) -> Result<Timed<T>> {
    let mut running = None;
    if let Some(profiler) = profiler {
        running = profiler.attach(pids).await?;
    }
    let mut meter = ProcessMeter::start(
        clusters
            .iter()
            .map(|cluster| cluster.dir().into())
            .collect(),
    );
    let started = Instant::now();
    let mut work = pin!(work);
    let result = loop {
        match tokio::time::timeout(READING_INTERVAL, &mut work).await {
            Ok(result) => break result?,
            Err(_) => meter.read(),
        };
    };
    let timed = Timed {
        result,
        seconds: started.elapsed().as_secs_f64(),
        processes: meter.read(),
    };
    if let Some(running) = running {
        running.finish().await?;
    }
    Ok(timed)
}

impl<T> Timed<T> {
    /// Returns samples for each kind of process that the servers had.
    pub fn process_samples(&self) -> Samples {
        let mut samples = cost_samples(self.processes.walsenders, WALSENDER_CPU, WALSENDER_MEMORY);
        samples.extend(cost_samples(
            self.processes.apply_workers,
            APPLY_CPU,
            APPLY_MEMORY,
        ));
        samples
    }
}

fn cost_samples(cost: Option<ProcessCost>, cpu: Quantity, memory: Quantity) -> Samples {
    match cost {
        Some(cost) => vec![
            (cpu, cost.cpu_seconds),
            (memory, cost.peak_memory_bytes as f64),
        ],
        None => Vec::new(),
    }
}
