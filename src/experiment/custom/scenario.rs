//! walsoak's own writers turn a scenario into a backlog.
//!
//! Each load sends a fixed number of transactions, so that every build gets the same. It keeps its
//! rate, because that decides how the loads overlap.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use crate::Timestamp;
use crate::actor::{ActorContext, Journal, RunControl, wait_until};
use crate::experiment::definition::Scale;
use crate::experiment::throwaway_server::ThrowawayServer;
use crate::load::Generator;
use crate::model::RunId;
use crate::model::units::counted;
use crate::plan::Plan;
use crate::server::{Endpoint, ObjectList, Server, create_publication};
use crate::workload::Workload;

/// A scenario that names no end is written for this long.
const DEFAULT_SECONDS: f64 = 10.0;
/// A load at the maximum rate writes about this many rows, unless the scenario has `transactions`.
const ROWS_AT_MAXIMUM_RATE: u64 = 200_000;
/// No guard watches a throwaway server's one slot, so the writers are free to go on for this long.
const UNGUARDED_TIME: Duration = Duration::from_secs(365 * 86_400);

/// Returns how many transactions each load sends.
fn quotas(plan: &Plan, scale: Scale) -> Vec<u64> {
    let seconds = seconds_of_writing(plan, scale);
    let mut quotas = Vec::new();
    for (index, load) in plan.loads.iter().enumerate() {
        if let Some(count) = plan.quota(index) {
            quotas.push(scale.apply(count));
        } else if let Some(profile) = load.rate.profile() {
            let own_seconds = (seconds - load.start.seconds()).max(0.0);
            quotas.push(profile.count_by(own_seconds).ceil() as u64);
        } else {
            quotas.push(scale.apply(ROWS_AT_MAXIMUM_RATE.div_ceil(load.transaction.rows.most())));
        }
    }
    quotas
}

/// With `transactions`, the other loads write for as long as the first takes for those.
fn seconds_of_writing(plan: &Plan, scale: Scale) -> f64 {
    let first = &plan.loads[0];
    if let (Some(count), Some(profile)) = (plan.quota(0), first.rate.profile()) {
        let seconds = profile.time_of(scale.apply(count) as f64);
        if seconds.is_finite() {
            return first.start.seconds() + seconds;
        }
    }
    let seconds = plan
        .stop
        .duration
        .map_or(DEFAULT_SECONDS, |duration| duration.seconds());
    seconds * scale.share_of_published
}

pub fn describe(plan: &Plan, scale: Scale) -> String {
    let transactions = quotas(plan, scale).into_iter().fold(0, u64::saturating_add);
    format!(
        "{}, with seed {}",
        counted(transactions, "transaction"),
        plan.seed
    )
}

/// Dropping this ends its writers.
pub struct ScenarioWriter<'a> {
    plan: &'a Plan,
    workloads: Vec<Arc<Workload>>,
    context: ActorContext,
}

impl<'a> ScenarioWriter<'a> {
    /// Makes the scenario's tables and its publication.
    pub async fn make_tables(server: &ThrowawayServer, plan: &'a Plan) -> Result<Self> {
        let endpoint = Endpoint {
            settings: server.connection_settings.clone(),
            cluster: None,
            pair: None,
        };
        // With one id, every build gets the same names and the same bytes.
        let run_id = RunId(1);
        let publisher = Server::find(&endpoint, run_id, ObjectList::default()).await?;
        let workloads = Workload::all_of(plan, run_id);
        create_publication(&publisher, &workloads).await?;
        let context = ActorContext {
            publisher: Arc::new(publisher),
            observed: Arc::default(),
            journal: Journal::default(),
            control: RunControl::new(None),
        };
        Ok(ScenarioWriter {
            plan,
            workloads,
            context,
        })
    }

    pub fn publication(&self) -> String {
        self.context.publisher.run_id.to_string()
    }

    /// Returns how many rows must arrive.
    pub async fn write(self, scale: Scale) -> Result<u64> {
        let mut generators = Vec::new();
        for (workload, quota) in self.workloads.iter().zip(quotas(self.plan, scale)) {
            let mut generator =
                Generator::new(self.plan, workload.clone(), Some(quota), &self.context);
            generator.connect().await?;
            workload.set_start(Timestamp::now());
            generators.push(generator);
        }
        let control = &self.context.control.load;
        control.set_guarded_until(Some(Instant::now() + UNGUARDED_TIME));
        let _ = control.start.set(Instant::now());

        let journal = &self.context.journal;
        wait_until(|| {
            generators.iter().all(Generator::threads_have_ended)
                || journal.first_problem().is_some()
        })
        .await;
        if let Some(problem) = journal.first_problem() {
            bail!(problem);
        }
        let tallies = generators.iter().map(Generator::take_tally);
        Ok(tallies.map(|tally| tally.counts.published_rows).sum())
    }
}

impl Drop for ScenarioWriter<'_> {
    fn drop(&mut self) {
        self.context.control.abort_run();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Scenario;

    #[test]
    fn each_load_sends_what_falls_due_by_the_end_and_the_scale_multiplies_that() {
        let loads = "[[load]]\nname = 'a'\nrate = 500\n\
                     [[load]]\nname = 'b'\nrate = { every = '10s' }\nstart = '2s'\n\
                     [[load]]\nname = 'c'\nrate = 'max'\ntransaction = { rows = 1000 }";
        for (end, share_of_published, expected) in [
            ("", 1.0, [5000, 1, 200]),
            ("", 0.1, [500, 0, 20]),
            ("duration = '30s'", 1.0, [15_000, 3, 200]),
            ("transactions = 4000", 2.0, [8000, 2, 400]),
        ] {
            let plan = Scenario::parse(&format!("{end}\n{loads}"))
                .unwrap()
                .into_plan();
            assert_eq!(
                quotas(&plan, Scale { share_of_published }),
                expected,
                "{end}"
            );
        }
    }
}
