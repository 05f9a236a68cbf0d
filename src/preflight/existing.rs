//! Looks the user's subscription up, and fills in what the plan leaves to it.

use anyhow::{Context, Result, bail};

use crate::model::names::some_of;
use crate::plan::{Plan, SlotPlan, Source};
use crate::server::{Server, SubscriptionRow, all_subscriptions};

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
