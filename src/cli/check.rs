//! `walsoak check`.

use anyhow::{Result, anyhow};
use clap::Args;

use super::flags::{CONNINFO_HELP, existing_server, find_scenario};
use super::terminal::print;
use crate::model::Verdict;
use crate::plan::{Plan, PublisherAddress, Readers, Source, SubscriberPlan};
use crate::preflight::{self, CheckStatus, Target, advice};
use crate::render::table::{row, table};
use crate::server::RunObjects;

#[derive(Args)]
pub struct CheckArgs {
    #[arg(help = CONNINFO_HELP)]
    conninfo: Option<String>,
    /// Check for watching this publication, and name what will hurt a migration; can be repeated
    #[arg(long = "publication", value_name = "NAME")]
    publications: Vec<String>,
    /// Check for running this workload [default: insert, unless --publication is given]
    #[arg(long, value_name = "NAME|FILE")]
    workload: Option<String>,
    /// Check for this many readers [default: 1]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    readers: Option<Readers>,
    /// Check this subscriber too
    #[arg(long, value_name = "CONNINFO")]
    subscriber: Option<String>,
    /// The publisher's address as the subscriber sees it
    #[arg(long, value_name = "HOST[:PORT]", requires = "subscriber")]
    publisher_address: Option<PublisherAddress>,
}

impl CheckArgs {
    fn plan(&self) -> Result<Plan> {
        let mut plan = match &self.workload {
            Some(name) => find_scenario(name)?.into_plan(),
            None if self.publications.is_empty() => find_scenario("insert")?.into_plan(),
            None => Plan::default(),
        };
        plan.source = if self.publications.is_empty() {
            Source::OwnPublication
        } else {
            Source::Publications(self.publications.clone())
        };
        plan.stream.readers = self.readers.or(plan.stream.readers);
        if self.subscriber.is_some() {
            plan.subscriber = Some(SubscriberPlan {
                publisher_address: self.publisher_address.clone(),
                subscription: None,
            });
        }
        let is_local = false;
        plan.validate(is_local).map_err(|error| anyhow!(error))?;
        Ok(plan)
    }
}

pub async fn run(args: &CheckArgs) -> Result<Verdict> {
    let plan = args.plan()?;
    let target = Target {
        publisher: existing_server(args.conninfo.as_deref().unwrap_or_default())?,
        subscriber: args
            .subscriber
            .as_deref()
            .map(existing_server)
            .transpose()?,
    };
    let inspection = preflight::inspect(plan, &target, RunObjects::default()).await?;
    let mut checks = inspection.checks;
    checks.extend(advice::gather(&inspection.publisher, &inspection.plan).await);
    let rows = checks
        .iter()
        .map(|check| row![check.status, check.name, check.text]);
    print(&table("lll", rows)).await?;
    if checks
        .iter()
        .any(|check| check.status == CheckStatus::Failure)
    {
        return Ok(Verdict::Fail);
    }
    Ok(Verdict::Pass)
}
