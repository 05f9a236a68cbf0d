//! The Prometheus endpoint. It only copies from snapshots, from which the run file is made too.

mod catalogue;
mod endpoint;
mod histograms;
mod pipeline;
mod registry;
mod rehearsal;
mod slots;
mod subjects;
mod values;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;

use registry::Registry;

use crate::measure::Snapshot;

/// This is the `load` label of a stream that we only watch.
const WATCHED: &str = "watched";

pub struct Exporter {
    registry: Registry,
    /// The tables that have a label of their own.
    labelled_tables: BTreeSet<Arc<str>>,
    /// The histograms already have this snapshot's samples.
    previous: Option<Arc<Snapshot>>,
}

impl Exporter {
    pub fn listen(address: SocketAddr) -> Result<Exporter> {
        Ok(Exporter {
            registry: Registry::new(endpoint::serve(address)?),
            labelled_tables: BTreeSet::new(),
            previous: None,
        })
    }

    pub fn publish(&mut self, run: Arc<Snapshot>) {
        if self
            .previous
            .as_ref()
            .is_some_and(|previous| previous.info.id != run.info.id)
        {
            self.previous = None;
            self.labelled_tables.clear();
            self.registry.begin_run();
        }
        histograms::publish(&mut self.registry, &run, self.previous.as_deref());
        values::publish_tables(&mut self.registry, &run, &mut self.labelled_tables);
        slots::publish(&mut self.registry, &run);
        values::publish(&mut self.registry, &run);
        rehearsal::publish(&mut self.registry, &run);
        for consumer in &run.consumers {
            subjects::publish(&mut self.registry, consumer);
        }
        self.registry.sweep();
        self.previous = Some(run);
    }
}

/// Returns each load's index and label. Without a workload, the stream stands in for one.
fn load_labels(run: &Snapshot) -> Vec<(Option<usize>, &str)> {
    if run.loads.is_empty() {
        return vec![(None, WATCHED)];
    }
    let loads = run.loads.iter().enumerate();
    loads
        .map(|(index, load)| (Some(index), load.name.as_str()))
        .collect()
}
