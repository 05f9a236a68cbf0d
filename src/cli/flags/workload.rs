//! The flags that choose a workload, and adjust its first load.

use std::fs::File;
use std::io::{ErrorKind, Read};

use anyhow::{Result, anyhow, bail};
use clap::Args;

use super::server::{ServerFlags, SubscriberFlags};
use crate::cli::command_line::repeat_command;
use crate::model::units::Size;
use crate::plan::{
    Arrivals, Load, Plan, Rate, RowRange, Scenario, SlotPlan, Source, Writers, builtin,
};

const LARGEST_FILE: Size = Size(1 << 20);

#[derive(Args)]
#[command(next_help_heading = "The workload")]
pub struct WorkloadFlags {
    /// A built-in workload (see `walsoak workloads`) or a scenario file
    #[arg(long, value_name = "NAME|FILE", default_value = "insert")]
    workload: String,
    /// Make the same random choices as the run that had this seed [default: a new seed, which is printed]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    #[command(flatten)]
    first_load: LoadFlags,
}

impl WorkloadFlags {
    pub fn rate(&self) -> Option<&Rate> {
        self.first_load.rate.as_ref()
    }

    /// Returns the plan of a command that only writes.
    pub fn plan(&self, command: &'static str, server: &ServerFlags) -> Result<Plan> {
        let scenario = find_scenario(&self.workload)?;
        let seed = self
            .seed
            .or(scenario.seed)
            .unwrap_or_else(|| rand::random::<u32>().into());
        let seed_to_add = if self.seed.is_none() {
            Some(seed)
        } else {
            None
        };
        let mut plan = Plan {
            command,
            seed,
            repeat: Some(repeat_command(server.conninfo.as_deref(), seed_to_add)),
            workload: Some(self.workload.clone()),
            ..scenario.into_plan()
        };
        self.first_load.apply(&mut plan.loads[0]);
        Ok(plan)
    }

    /// Returns the plan of a command that reads its own load back.
    pub fn plan_with_reader(
        &self,
        command: &'static str,
        server: &ServerFlags,
        subscriber: &SubscriberFlags,
    ) -> Result<Plan> {
        let mut plan = self.plan(command, server)?;
        plan.source = Source::OwnPublication;
        plan.subscriber = subscriber.plan()?;
        if server.local {
            plan.slot = SlotPlan::Durable;
            plan.failover_slot = plan.needs_standby();
        }
        Ok(plan)
    }
}

#[derive(Args)]
#[command(next_help_heading = "The workload's first load")]
struct LoadFlags {
    /// Write this many transactions a second in all, or with max as many as possible
    #[arg(long, value_name = "N|max", allow_negative_numbers = true)]
    rate: Option<Rate>,
    /// Write over this many connections [default: one for each 250 transactions a second, from 4 to 32]
    #[arg(long, value_name = "N")]
    writers: Option<Writers>,
    /// Write this many rows in each transaction
    #[arg(long, value_name = "N")]
    rows: Option<RowRange>,
    /// Give each row a payload of this size, such as 100 or 2kB
    #[arg(long, value_name = "SIZE")]
    row_bytes: Option<Size>,
}

impl LoadFlags {
    fn apply(&self, load: &mut Load) {
        if let Some(rate) = &self.rate {
            load.rate = rate.clone();
            if *rate == Rate::Max {
                load.arrivals = Arrivals::Even;
            }
        }
        load.writers = self.writers.or(load.writers);
        load.transaction.rows = self.rows.unwrap_or(load.transaction.rows);
        load.transaction.row_bytes = self.row_bytes.unwrap_or(load.transaction.row_bytes);
    }
}

/// Finds a built-in workload by its name, or else reads a file.
pub fn find_scenario(name: &str) -> Result<Scenario> {
    let text = match builtin::text(name) {
        Some(text) => text.to_owned(),
        None => read_scenario_file(name)?,
    };
    Scenario::parse(&text).map_err(|error| anyhow!("{name}: {error}"))
}

fn read_scenario_file(path: &str) -> Result<String> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(LARGEST_FILE.0 + 1).read_to_end(&mut bytes)) {
        Ok(_) => {}
        Err(error) if error.kind() == ErrorKind::NotFound => bail!(
            "{path} is neither a file nor a built-in workload; `walsoak workloads` lists those"
        ),
        Err(error) => bail!("cannot read {path}: {error}"),
    }
    if bytes.len() as u64 > LARGEST_FILE.0 {
        bail!("{path} is past the limit of {LARGEST_FILE} for a scenario file");
    }
    String::from_utf8(bytes)
        .map_err(|_| anyhow!("{path} is not UTF-8, as TOML must be: save it with that encoding"))
}
