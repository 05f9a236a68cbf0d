//! Looks the servers over before anything is made on them. `check` and every run call [`inspect`],
//! so they give the same answer.

pub mod advice;
mod check;
mod common;
mod existing;
mod failover;
mod migration;
mod other_slots;
mod publisher;
pub mod rehearsal;
mod resources;
mod same_publisher;
mod schema;
mod subscriber;
pub mod subscribing;
mod their_publication;

use std::sync::Arc;

use anyhow::{Context, Result};

pub use check::{Check, CheckStatus};
pub use existing::{its_publisher, look_up as look_up_subscription};
pub use failover::Failover;
pub use migration::Migration;
pub use publisher::publication;

use crate::Error;
use crate::model::RunId;
use crate::plan::Plan;
use crate::server::{Endpoint, Facts, ObjectList, RunObjects, Server, Subscriber, Topic};

/// The servers that a command goes to.
#[derive(Clone)]
pub struct Target {
    pub publisher: Endpoint,
    pub subscriber: Option<Endpoint>,
}

pub struct Inspection {
    /// This lacks the optional loads that the publisher cannot run.
    pub plan: Plan,
    pub publisher: Arc<Server>,
    pub subscriber: Option<Arc<Subscriber>>,
    /// A run starts only if none of these is a failure.
    pub checks: Vec<Check>,
}

pub async fn inspect(mut plan: Plan, target: &Target, objects: RunObjects) -> Result<Inspection> {
    let run = RunId::random();
    let mut publisher = Server::survey(&target.publisher, run, objects.on_publisher).await?;
    // A server that is a standby from the start fails a check of its own.
    publisher.needs_primary = plan.has_workload() && !publisher.facts.report.standby;
    publisher.their_publication = plan.add_to_publication.clone();
    let left_out = fit_loads(&mut plan, &publisher.facts);
    let mut subscriber = None;
    if let Some(endpoint) = &target.subscriber {
        let found = survey_subscriber(endpoint, objects.on_subscriber, &publisher, &mut plan).await;
        subscriber = Some(Arc::new(found.context("on the subscriber")?));
    }
    let mut checks = publisher::prerequisites(&publisher.facts, &plan);
    checks.extend(left_out);
    if publisher
        .facts
        .knows(&[Topic::Role, Topic::Settings, Topic::Slots])
    {
        checks.extend(other_slots::checks(&publisher.facts, &plan));
    }
    if let Some(name) = &plan.add_to_publication
        && publisher.facts.knows(&[Topic::Role, Topic::Publications])
    {
        checks.extend(their_publication::checks(&publisher, &plan, name).await);
    }
    if let Some(subscriber) = &subscriber {
        checks.extend(subscriber::prerequisites(subscriber, &publisher, &plan).await);
    }
    for warning in plan.never_reached() {
        checks.push(Check::warning("schedule", warning));
    }
    Ok(Inspection {
        plan,
        publisher: Arc::new(publisher),
        subscriber,
        checks,
    })
}

async fn survey_subscriber(
    endpoint: &Endpoint,
    objects: ObjectList,
    publisher: &Server,
    plan: &mut Plan,
) -> Result<Subscriber> {
    let server = Server::survey(endpoint, publisher.run_id, objects).await?;
    let mut subscriber = Subscriber::new(server, publisher, plan);
    if let Some(name) = plan.existing_subscription() {
        let subscription = existing::look_up(&subscriber.server, name).await?;
        existing::complete_plan(plan, &subscription);
        subscriber.existing = Some(subscription);
    }
    Ok(subscriber)
}

/// Returns the text of a check whose query failed, on one line.
fn could_not_check(error: &Error) -> String {
    format!("cannot be checked: {error}").replace('\n', ". ")
}

/// Takes out the optional loads that the server cannot run, and returns a warning for each. The
/// first load always stays, because flags refer to it. Of two that do not fit together, the later
/// one goes.
fn fit_loads(plan: &mut Plan, facts: &Facts) -> Vec<Check> {
    for load in &mut plan.loads {
        load.fill_in_writers();
    }
    let mut warnings = Vec::new();
    if !facts.knows(&[Topic::Settings, Topic::Usage]) {
        return warnings;
    }
    for index in (1..plan.loads.len()).rev() {
        let load = &plan.loads[index];
        let preparing_writers = resources::preparing_writers(plan);
        if load.optional
            && let Some(need) = publisher::unmet_need(facts, load, preparing_writers)
        {
            warnings.insert(0, Check::warning("load", format!("left out: {need}")));
            plan.loads.remove(index);
        }
    }
    warnings
}
