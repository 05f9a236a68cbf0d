//! Rehearses a migration: it makes a database with the publisher's schema and a subscription, has a
//! run copy, load and compare that, and removes it all again. It never prints or exits.

mod prepare;
mod programs;
mod relay;

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use prepare::{Preparation, Readiness};
use relay::Relay;

use crate::Timestamp;
use crate::measure::{RunInfo, Snapshot};
use crate::model::{Note, Phase, PhaseSpan, Reason, RehearsalProblem, RehearsalReport};
use crate::plan::Plan;
use crate::preflight::{self, Target};
use crate::run::{self, CommandState, Observer, catching_panics, clean_server, unless_interrupted};
use crate::server::database::drop_subscription_in;
use crate::server::{RunObjects, Server, Subscriber};

/// The publisher's slots wait no longer than this for the subscription to go first.
const UNSUBSCRIBE_LIMIT: Duration = Duration::from_secs(10);

/// Returns the rehearsal's last snapshot. An error means that a server could not be looked at.
pub async fn rehearse(
    plan: &Plan,
    target: &Target,
    state: &CommandState,
    observer: &mut dyn Observer,
) -> Result<Snapshot> {
    let survey = preflight::rehearsal::survey(target, plan, state.objects.clone());
    let (publisher, host) = unless_interrupted(state, survey).await?;
    let publisher = Arc::new(publisher);
    let relay = Relay::new(observer);
    tokio::select! {
        snapshot = rehearse_and_clean(plan, &publisher, &host, state, &relay) => snapshot,
        never = relay.keep_repeating() => match never {},
    }
}

async fn rehearse_and_clean<'a>(
    plan: &'a Plan,
    publisher: &'a Arc<Server>,
    host: &'a Subscriber,
    state: &CommandState,
    relay: &'a Relay<'a>,
) -> Result<Snapshot> {
    let mut preparation = Preparation {
        plan,
        rehearsal: plan
            .rehearsal
            .as_ref()
            .context("the plan has no rehearsal")?,
        publisher,
        host,
        relay,
        report: RehearsalReport::default(),
        warnings: publisher.settings.warnings().to_vec(),
    };
    relay.show(snapshot_of(&preparation, vec![Reason::StillRunning]));
    let mut snapshot = match catching_panics(prepare_and_run(&mut preparation, state)).await {
        Ok(snapshot) => snapshot,
        Err(error) => {
            let error = format!("{error:#}");
            let problem = RehearsalProblem::CouldNotRun { error };
            snapshot_of(&preparation, vec![Reason::Rehearsal(problem)])
        }
    };

    relay.show(while_cleaning(&snapshot));
    if let Some(failure) = clean_up(publisher, &host.server, &state.objects, relay).await {
        snapshot.reasons.push(failure);
        snapshot
            .reasons
            .sort_by_key(|reason| Reverse(reason.verdict()));
    }
    snapshot.is_complete = true;
    Ok(snapshot)
}

async fn prepare_and_run(
    preparation: &mut Preparation<'_>,
    state: &CommandState,
) -> Result<Snapshot> {
    let host = &preparation.host.server;
    // This session tells `clean` that the run lives, even while only psql is at work there.
    let _session = unless_interrupted(state, async { Ok(host.admin().await?) }).await?;
    match unless_interrupted(state, preparation.run()).await? {
        Readiness::Ready(inspection) => {
            let (report, warnings) = (preparation.report.clone(), preparation.warnings.clone());
            run::rehearse(*inspection, report, warnings, state, &mut {
                preparation.relay
            })
            .await
        }
        Readiness::NotReady(problems) => {
            let reasons = problems.into_iter().map(Reason::Rehearsal).collect();
            Ok(snapshot_of(preparation, reasons))
        }
    }
}

/// Describes a rehearsal whose copy has not begun.
fn snapshot_of(preparation: &Preparation<'_>, reasons: Vec<Reason>) -> Snapshot {
    let info = RunInfo {
        id: preparation.publisher.run_id,
        plan: preparation.plan.clone(),
        publisher: preparation.publisher.facts.report.clone(),
        stream: None,
        subscriber: None,
    };
    Snapshot {
        publisher_is_up: true,
        rehearsal: Some(preparation.report.clone()),
        warnings: preparation.warnings.clone(),
        reasons,
        ..Snapshot::new(Arc::new(info), Vec::new(), Timestamp::now())
    }
}

/// There is no verdict until the cleanup has ended.
fn while_cleaning(last: &Snapshot) -> Snapshot {
    let mut snapshot = last.clone();
    snapshot.is_complete = false;
    snapshot.reasons = vec![Reason::StillRunning];
    snapshot.phases.push(PhaseSpan {
        phase: Phase::Clean,
        consumer: None,
        at_seconds: last.elapsed_seconds,
        seconds: 0.0,
    });
    snapshot
}

/// The subscription goes first, so that it makes no more slots. Those go next, since they do the
/// most harm, and a large database can take long to drop.
async fn clean_up(
    publisher: &Server,
    host: &Server,
    objects: &RunObjects,
    relay: &Relay<'_>,
) -> Option<Reason> {
    tracing::info!(phase = %Phase::Clean, "a phase begins");
    let is_local = host.cluster.is_some();
    // Nothing is made on either server before the database.
    if host.objects.to_vec().is_empty() {
        return None;
    }
    relay.say(Note::Info(format!(
        "removing the slots and database {}",
        host.run_id
    )));
    let unsubscribe = async {
        let mut admin = host.admin().await?;
        let dropped = drop_subscription_in(&mut admin, &host.settings, host.run_id).await;
        admin.close();
        dropped
    };
    // If this fails, the slots are taken from it, and dropping the database tries again.
    let _ = tokio::time::timeout(UNSUBSCRIBE_LIMIT, unsubscribe).await;
    let mut result = clean_server(publisher, false).await;
    if !is_local {
        result = result.and(clean_server(host, false).await);
    }
    let left = objects.describe()?;
    let Err(error) = result else {
        relay.say(Note::Info(left));
        return None;
    };
    let failure = Reason::CleanupFailed { error, left };
    relay.say(Note::Warning(failure.to_string()));
    Some(failure)
}
