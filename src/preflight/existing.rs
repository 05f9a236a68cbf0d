//! Looks the user's subscription up, fills in what the plan leaves to it, and checks that it can
//! be followed.

use anyhow::{Context, Result, bail};

use super::check::{Check, Checklist};
use super::publisher::publication;
use super::{resources, same_publisher};
use crate::model::names::some_of;
use crate::plan::{Plan, SlotPlan, Source};
use crate::server::Topic::{Publications, Role, Settings, Slots, Usage};
use crate::server::{Facts, Server, SubscriptionRow, all_subscriptions};

/// Finds the subscription in the database that we are connected to. Nothing else can be checked
/// without it, so its absence is an error.
pub async fn look_up(subscriber: &Server, name: &str) -> Result<SubscriptionRow> {
    let mut connection = subscriber.admin().await?;
    let found = SubscriptionRow::by_name(&mut connection, name).await;
    if let Some(row) = found.context("cannot read pg_subscription")? {
        connection.close();
        return Ok(row);
    }
    let all = all_subscriptions(&mut connection).await?;
    connection.close();
    bail!(describe_absence(name, &subscriber.facts.database, &all))
}

fn describe_absence(name: &str, database: &str, all: &[(String, String)]) -> String {
    let mut here = Vec::new();
    let mut elsewhere = Vec::new();
    for (known, its_database) in all {
        if its_database == database {
            here.push(known);
        } else {
            elsewhere.push(format!("{known} in database {its_database}"));
        }
    }
    let mut text = format!(
        "subscription {name:?} does not exist in database {database}; it has: {}",
        some_of(here)
    );
    if !elsewhere.is_empty() {
        text += &format!(
            ". The server also has {}: name the database with dbname in --subscriber",
            some_of(elsewhere)
        );
    }
    text
}

/// Has our readers read what the subscription reads, from a copy of its slot. The copy holds the
/// commits that it has yet to apply and, unlike a new slot, waits for no open transaction.
pub fn complete_plan(plan: &mut Plan, subscription: &SubscriptionRow) {
    if !plan.has_reader() {
        return;
    }
    plan.source = Source::Publications(subscription.publications.clone());
    // A step of a search begins caught up. A copy would only keep our reader busy with old WAL.
    if let Some(slot) = &subscription.slot
        && !plan.is_part_of_search
    {
        plan.slot = SlotPlan::Copy(slot.clone());
    }
}

/// Checks that the subscription can be followed, and that it is one of `publisher`.
pub async fn checks(
    subscription: &SubscriptionRow,
    subscriber: &Server,
    publisher: &Server,
    plan: &Plan,
) -> Vec<Check> {
    let facts = &subscriber.facts;
    let mut list = Checklist::new(facts);
    list.add(&[Role], state(subscription, facts));
    list.add(&[Role], privileges(subscription, facts));
    list.add(
        &[Settings, Usage],
        resources::sessions(facts, resources::SESSIONS_ON_SUBSCRIBER),
    );
    let mut checks = list.checks;
    for check in &mut checks {
        check.text.insert_str(0, "on the subscriber: ");
    }
    // A reader's publications are checked with the rest of what it needs.
    if !plan.has_reader() && publisher.facts.knows(&[Publications]) {
        for name in &subscription.publications {
            checks.push(publication(&publisher.facts, name));
        }
    }
    if publisher.facts.knows(&[Role, Slots]) && !facts.report.standby {
        checks.push(its_publisher(subscription, subscriber, publisher).await);
    }
    checks
}

/// Checks that the subscription is one of `publisher`.
pub async fn its_publisher(
    subscription: &SubscriptionRow,
    subscriber: &Server,
    publisher: &Server,
) -> Check {
    match its_slot(subscription, &publisher.facts) {
        Ok(slot) => same_publisher::check(publisher, subscriber, subscription, slot).await,
        Err(text) => Check::failure("its publisher", text),
    }
}

fn state(subscription: &SubscriptionRow, facts: &Facts) -> Check {
    const NAME: &str = "subscription";
    let name = &subscription.name;
    if facts.report.standby {
        let text = "it is a standby, on which no subscription runs: connect to its primary";
        return Check::failure(NAME, text);
    }
    if !subscription.enabled {
        return Check::warning(NAME, format!("subscription {name} is disabled"));
    }
    let version = &facts.report.version;
    Check::ok(NAME, format!("{name} is enabled, on PostgreSQL {version}"))
}

fn privileges(subscription: &SubscriptionRow, facts: &Facts) -> Check {
    const NAME: &str = "privileges";
    let role = &facts.quoted_role;
    if subscription.shows_activity {
        return Check::ok(NAME, format!("role {role} sees what the workers do"));
    }
    let text = format!(
        "role {role} cannot see what the subscription's workers wait for, nor how many bytes a \
         copy has done: run GRANT pg_monitor TO {role}"
    );
    Check::warning(NAME, text)
}

/// Returns the name of the subscription's slot, if the publisher has one that it could be reading.
fn its_slot<'s>(subscription: &'s SubscriptionRow, publisher: &Facts) -> Result<&'s str, String> {
    let name = &subscription.name;
    let Some(slot) = &subscription.slot else {
        return Err(format!(
            "subscription {name} has slot_name = NONE, so it receives nothing: give it a slot with \
             ALTER SUBSCRIPTION … SET (slot_name = …)"
        ));
    };
    let Some(row) = publisher.slot(slot) else {
        return Err(format!(
            "subscription {name} reads slot {slot}, which this server does not have: it follows \
             another publisher, or its slot was dropped. Connect to its publisher"
        ));
    };
    if row.plugin.as_deref() != Some("pgoutput") {
        return Err(format!(
            "subscription {name} follows another publisher: slot {slot} of this one does not use \
             pgoutput"
        ));
    }
    if row.database != publisher.database {
        return Err(format!(
            "subscription {name} does not follow database {}: slot {slot} belongs to database {}. \
             Connect to that one",
            publisher.database, row.database
        ));
    }
    if row.invalidated {
        return Err(format!(
            "slot {slot} has been invalidated, so subscription {name} has lost changes for good: \
             it needs a new slot and a new copy"
        ));
    }
    Ok(slot)
}
