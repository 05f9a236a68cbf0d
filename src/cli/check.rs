//! `walsoak check`.

use anyhow::{Context, Result, anyhow};
use clap::Args;

use super::flags::{CONNINFO_HELP, PipelineFlags, existing_server, find_scenario};
use super::terminal::print;
use crate::model::Verdict;
use crate::plan::{Plan, PublisherAddress, Readers, Source, SubscriberPlan};
use crate::preflight::{
    self, Check, CheckStatus, Failover, Migration, Target, advice, rehearsal, subscribing,
};
use crate::render::table::{row, table};
use crate::server::catalog::Selection;
use crate::server::{Endpoint, RunObjects};

/// These flags ask about the user's tables, and so not about a run of walsoak's workload.
const ABOUT_THEIR_TABLES: [&str; 3] = ["publications", "all_tables", "subscription"];

#[derive(Args)]
#[command(mut_arg("consumer", |arg| arg
    .conflicts_with_all(ABOUT_THEIR_TABLES)
    .help("Check for a run with this consumer, without starting it")))]
#[command(mut_arg("add_to_publication", |arg| arg.conflicts_with_all(ABOUT_THEIR_TABLES)))]
// A run's flags can be pasted here, and these make no difference to the checks.
#[command(mut_arg("consumer_format", |arg| arg.hide(true)))]
#[command(mut_arg("delivery", |arg| arg.hide(true)))]
#[command(mut_arg("consumer_timeout", |arg| arg.hide(true)))]
pub struct CheckArgs {
    #[arg(help = CONNINFO_HELP)]
    conninfo: Option<String>,
    /// Check this publication's tables, and compare them with --subscriber's; can be repeated
    #[arg(long = "publication", value_name = "NAME")]
    publications: Vec<String>,
    /// Check the tables that a publication FOR ALL TABLES would have, before there is one
    #[arg(long, conflicts_with_all = ["publications", "workload", "readers"])]
    all_tables: bool,
    /// Compare the tables of this existing subscription on --subscriber
    #[arg(
        long,
        value_name = "NAME",
        requires = "subscriber",
        conflicts_with_all = [
            "publications", "all_tables", "workload", "readers", "publisher_address"
        ]
    )]
    subscription: Option<String>,
    /// Check the two servers for `walsoak rehearse`, and the tables on the publisher only
    #[arg(long, requires_all = ["publications", "subscriber"], conflicts_with_all = ["workload", "readers"])]
    rehearsal: bool,
    /// Check for running this workload [default: insert, unless your own tables are named]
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
    /// Fail unless the logical slots would survive a failover to this standby; can be repeated
    #[arg(
        long = "standby",
        value_name = "CONNINFO",
        conflicts_with = "rehearsal"
    )]
    standbys: Vec<String>,
    /// Check for a run that judges this slot
    #[arg(long, value_name = "NAME", conflicts_with_all = ABOUT_THEIR_TABLES)]
    judge_slot: Option<String>,
    #[command(flatten)]
    pipeline: PipelineFlags,
}

impl CheckArgs {
    fn selection(&self) -> Option<Selection> {
        if self.all_tables {
            return Some(Selection::AllTables);
        }
        if self.publications.is_empty() {
            return None;
        }
        Some(Selection::Publications(self.publications.clone()))
    }

    /// Whether the question is what a subscription of the user's needs, rather than a run.
    fn is_about_subscribing(&self) -> bool {
        let describes_a_run = self.workload.is_some() || self.readers.is_some();
        self.all_tables || (self.subscriber.is_some() && !describes_a_run)
    }

    fn plan(&self) -> Result<Plan> {
        let mut plan = match &self.workload {
            Some(name) => find_scenario(name)?.into_plan(),
            None if self.selection().is_none() => find_scenario("insert")?.into_plan(),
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
        self.pipeline.apply_for_check(&mut plan)?;
        let is_local = false;
        plan.validate(is_local).map_err(|error| anyhow!(error))?;
        // A run would also need a limit for the slot, which makes no difference to the servers.
        if self.judge_slot.is_some() {
            plan.limits.judge_slot.clone_from(&self.judge_slot);
        }
        Ok(plan)
    }
}

pub async fn run(args: &CheckArgs) -> Result<Verdict> {
    let target = Target {
        publisher: existing_server(args.conninfo.as_deref().unwrap_or_default())?,
        subscriber: args
            .subscriber
            .as_deref()
            .map(existing_server)
            .transpose()?,
    };
    let mut standbys = Vec::new();
    for conninfo in &args.standbys {
        standbys.push(existing_server(conninfo).context("--standby")?);
    }
    let checks = if let Some(name) = &args.subscription {
        let plan = Plan {
            subscriber: Some(SubscriberPlan {
                publisher_address: None,
                subscription: Some(name.clone()),
            }),
            ..Plan::default()
        };
        subscribing::check_existing(&target, plan, &standbys).await?
    } else if args.rehearsal {
        check_for_a_rehearsal(args, &target).await?
    } else if let Some(selection) = args.selection()
        && args.is_about_subscribing()
    {
        subscribing::check_new(&target, selection, &standbys).await?
    } else {
        check_for_a_run(args, &target, &standbys).await?
    };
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

async fn check_for_a_rehearsal(args: &CheckArgs, target: &Target) -> Result<Vec<Check>> {
    let plan = args.plan()?;
    let (publisher, subscriber) = rehearsal::survey(target, &plan, RunObjects::default()).await?;
    let migration = Migration {
        publisher: &publisher,
        selection: Selection::Publications(args.publications.clone()),
        subscriber: None,
        subscription: None,
    };
    let mut checks = migration.check_tables().await;
    checks.extend(rehearsal::checks(&publisher, &subscriber, &plan).await);
    Ok(checks)
}

async fn check_for_a_run(
    args: &CheckArgs,
    target: &Target,
    standbys: &[Endpoint],
) -> Result<Vec<Check>> {
    let inspection = preflight::inspect(args.plan()?, target, RunObjects::default()).await?;
    let subscriber = inspection.subscriber.as_ref().map(|found| &found.server);
    let mut checks = Vec::new();
    if let Some(selection) = args.selection() {
        let migration = Migration {
            publisher: &inspection.publisher,
            selection,
            subscriber,
            subscription: None,
        };
        checks = migration.check_tables().await;
    } else if subscriber.is_some() {
        let text = "they were not compared, and what follows is only about walsoak's own workload: \
                    add --publication NAME, --all-tables or --subscription NAME";
        checks.push(Check::warning("your tables", text));
    }
    checks.extend(inspection.checks);
    checks.extend(advice::gather(&inspection.publisher).await);
    let failover = Failover {
        publisher: &inspection.publisher,
        subscription: None,
        standbys,
    };
    failover.add_to(&mut checks).await;
    Ok(checks)
}
