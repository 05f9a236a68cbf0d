//! What the user's own subscription needs of the two servers, apart from their tables.
//!
//! It needs less than a run does. walsoak makes nothing here, so it does not matter whether it may
//! create tables, or who else would receive them.

use anyhow::{Context, Result};

use super::advice::{max_slot_wal_keep_size, open_prepared_transactions, replication_login};
use super::check::{Check, Checklist};
use super::common::leftovers;
use super::failover::Failover;
use super::migration::Migration;
use super::{Target, inspect, publisher};
use crate::model::RunId;
use crate::plan::{Plan, Source};
use crate::server::Topic::{Leftovers, Role, Settings, Slots, Usage};
use crate::server::catalog::Selection;
use crate::server::{Endpoint, Facts, ObjectList, RunObjects, Server};

/// A new subscription needs one of each thing to apply changes, and another to copy a table.
const NEEDED: i64 = 2;

/// Checks for a subscription that is yet to be made. What is found in the tables comes first.
pub async fn check_new(
    target: &Target,
    selection: Selection,
    standbys: &[Endpoint],
) -> Result<Vec<Check>> {
    let run = RunId::random();
    let publisher = Server::survey(&target.publisher, run, ObjectList::default()).await?;
    let mut subscriber = None;
    if let Some(endpoint) = &target.subscriber {
        let found = Server::survey(endpoint, run, ObjectList::default()).await;
        subscriber = Some(found.context("on the subscriber")?);
    }
    let migration = Migration {
        publisher: &publisher,
        selection,
        subscriber: subscriber.as_ref(),
        subscription: None,
    };
    let mut checks = migration.check_tables().await;
    checks.extend(migration.check_publications());
    checks.extend(on_publisher(&publisher).await);
    if let Some(subscriber) = &subscriber {
        checks.extend(on_subscriber(subscriber, &publisher));
    }
    let failover = Failover {
        publisher: &publisher,
        subscription: None,
        standbys,
    };
    failover.add_to(&mut checks).await;
    Ok(checks)
}

/// Checks the subscription that `plan` names. It has its slot, its workers and its own roles.
pub async fn check_existing(
    target: &Target,
    plan: Plan,
    standbys: &[Endpoint],
) -> Result<Vec<Check>> {
    let inspection = inspect(plan, target, RunObjects::default()).await?;
    let subscriber = inspection.subscriber.context("there is no subscriber")?;
    let subscription = subscriber.existing.as_ref();
    let subscription = subscription.context("there is no subscription")?;
    let migration = Migration {
        publisher: &inspection.publisher,
        selection: Selection::Publications(subscription.publications.clone()),
        subscriber: Some(&subscriber.server),
        subscription: Some(subscription),
    };
    let mut checks = migration.check_tables().await;
    checks.extend(inspection.checks);
    let facts = &inspection.publisher.facts;
    if facts.knows(&[Settings]) {
        checks.push(max_slot_wal_keep_size(facts));
    }
    let failover = Failover {
        publisher: &inspection.publisher,
        subscription: Some((&subscriber.server, subscription)),
        standbys,
    };
    failover.add_to(&mut checks).await;
    Ok(checks)
}

async fn on_publisher(server: &Server) -> Vec<Check> {
    let facts = &server.facts;
    let reader = Plan {
        source: Source::OwnPublication,
        ..Plan::default()
    };
    let mut list = Checklist::new(facts);
    list.add(&[Role], publisher::version(facts, &reader));
    list.add(&[Settings], publisher::wal_level(facts, &reader));
    list.add(&[Role], publisher::may_replicate(facts));
    let slots = facts.slots.len() as i64;
    let slots = room(facts, "replication slot", "max_replication_slots", slots);
    list.add(&[Settings, Slots], slots);
    let walsenders = room(
        facts,
        "walsender",
        "max_wal_senders",
        facts.usage.walsenders,
    );
    list.add(&[Settings, Usage], walsenders);
    if facts.may_replicate {
        list.add(&[], replication_login(server).await);
    }
    list.add(&[Usage], open_prepared_transactions(facts));
    list.add(&[Settings], max_slot_wal_keep_size(facts));
    list.add(&[Leftovers], leftovers(facts));
    list.checks
}

fn on_subscriber(server: &Server, publisher: &Server) -> Vec<Check> {
    let facts = &server.facts;
    let mut list = Checklist::new(facts);
    list.add(&[Role, Usage], subscriber_version(server, publisher));
    list.add(&[Role], owner(facts));
    room_to_subscribe(&mut list, facts);
    list.add(&[Leftovers], leftovers(facts));
    for check in &mut list.checks {
        check.text.insert_str(0, "on the subscriber: ");
    }
    list.checks
}

pub(super) fn room_to_subscribe(list: &mut Checklist, facts: &Facts) {
    let origins = if facts.major >= 18 {
        "max_active_replication_origins"
    } else {
        "max_replication_slots"
    };
    for (name, setting) in [
        ("workers", "max_logical_replication_workers"),
        ("origins", origins),
    ] {
        let check = room(facts, name, setting, facts.usage.subscriptions);
        list.add(&[Settings, Usage], check);
    }
}

fn subscriber_version(server: &Server, publisher: &Server) -> Check {
    let facts = &server.facts;
    if facts.report.standby {
        let text = "it is a standby, which cannot subscribe: connect to a primary";
        return Check::failure("version", text);
    }
    if server.is_same_cluster(publisher) && facts.database == publisher.facts.database {
        let text = "it is the publisher's own database: name another database or server";
        return Check::failure("version", text);
    }
    Check::ok("version", format!("PostgreSQL {}", facts.report.version))
}

/// Another role may make the subscription, so a lack here is no failure.
fn owner(facts: &Facts) -> Check {
    const NAME: &str = "subscription owner";
    let role = &facts.quoted_role;
    if !facts.may_subscribe {
        let text = format!(
            "role {role} is not known to be allowed to subscribe, so the owner's rights on the \
             tables were not checked: connect as the role that will own the subscription"
        );
        return Check::warning(NAME, text);
    }
    if !facts.may_create {
        let database = &facts.quoted_database;
        let text = format!(
            "CREATE SUBSCRIPTION will ask for one more privilege: run GRANT CREATE ON DATABASE \
             {database} TO {role}"
        );
        return Check::warning(NAME, text);
    }
    Check::ok(NAME, format!("role {role} may subscribe"))
}

fn room(facts: &Facts, name: &'static str, setting: &str, used: i64) -> Check {
    let most = facts.number(setting);
    if used + NEEDED <= most {
        return Check::ok(name, format!("{} of {most} free", most - used));
    }
    let text = format!(
        "{used} of {setting} = {most} are taken, and a new subscription needs {NEEDED} while it \
         copies: raise it and restart the server"
    );
    Check::failure(name, text)
}
