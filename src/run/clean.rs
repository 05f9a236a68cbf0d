//! The last phase of a run, which removes what it made.

use std::time::{Duration, Instant};

use super::actors::Actors;
use super::other_hosts::clean_other_hosts;
use super::{CommandState, Observer};
use crate::Error;
use crate::model::{Note, Phase, Reason};
use crate::server::{Backoff, RunObjects, Server, withdraw_tables, within_answer_limit};

/// Cleanup tries this long to reach a server that is away.
const REACH_LIMIT: Duration = Duration::from_secs(5);
/// Cleanup may take this long on each server.
const TIME_LIMIT: Duration = Duration::from_secs(120);

/// What the run file needs to know of the cleanup. The observer has heard it already.
pub struct Cleanup {
    /// This is set if something remains that should not.
    pub failure: Option<Reason>,
    pub warnings: Vec<String>,
}

/// Removes what the run made, and says what remains.
pub async fn clean_up(
    actors: &Actors,
    keep_tables: bool,
    state: &CommandState,
    observer: &mut dyn Observer,
) -> Cleanup {
    tracing::info!(phase = %Phase::Clean, "a phase begins");
    let publisher = &actors.context.publisher;
    publisher.look_for_later_primary().await;
    let failure = remove_objects(actors, keep_tables, &state.objects, observer).await;
    let mut warnings = Vec::new();
    if let Some(name) = &publisher.their_publication
        && failure.is_some()
        && let Err(error) = within_answer_limit(leave_publication(publisher, name)).await
    {
        warnings.push(format!(
            "publication {name:?} may hold walsoak's tables until `walsoak clean` has removed \
             them: {error}"
        ));
    }
    if publisher.cluster.is_none() {
        warnings.extend(clean_other_hosts(publisher, &actors.info.plan, observer).await);
    }
    // A throwaway server takes everything with it.
    if actors.info.plan.pipeline.is_some() && publisher.cluster.is_none() {
        match within_answer_limit(state.strays.describe(publisher)).await {
            Ok(strays) => warnings.extend(strays),
            Err(error) => warnings.push(format!(
                "cannot see whether the pipeline left a slot behind, so look at \
                 pg_replication_slots: {error}"
            )),
        }
    }
    for warning in &warnings {
        observer.note(&Note::Warning(warning.clone()));
    }
    Cleanup { failure, warnings }
}

/// Tables that could not be dropped must at least not stay in the user's publication.
async fn leave_publication(publisher: &Server, name: &str) -> Result<(), Error> {
    let mut admin = publisher.admin().await?;
    let result = withdraw_tables(&mut admin, publisher.run_id, name).await;
    admin.close();
    result
}

async fn remove_objects(
    actors: &Actors,
    keep_tables: bool,
    objects: &RunObjects,
    observer: &mut dyn Observer,
) -> Option<Reason> {
    let plan = &actors.info.plan;
    if !plan.has_reader() && !plan.has_workload() {
        return None;
    }
    // The subscriber comes first, since the slot that it reads cannot be dropped before.
    let mut result = Ok(());
    if let Some(subscriber) = &actors.subscriber
        && plan.makes_subscription()
    {
        result = clean_server(&subscriber.server, false).await;
    }
    let on_publisher = clean_server(&actors.context.publisher, keep_tables).await;
    let left = objects.describe()?;
    let Err(error) = result.and(on_publisher) else {
        observer.note(&Note::Info(left));
        return None;
    };
    let failure = Reason::CleanupFailed { error, left };
    observer.note(&Note::Warning(failure.to_string()));
    Some(failure)
}

/// Removes what the run has on one server, and waits a little for one that is away.
pub async fn clean_server(server: &Server, keep_tables: bool) -> Result<(), String> {
    let began = Instant::now();
    let attempts = async {
        let mut backoff = Backoff::default();
        loop {
            backoff.wait().await;
            match server.clean(keep_tables).await {
                Err(error) if error.is_transient() && began.elapsed() <= REACH_LIMIT => {}
                result => return result,
            }
        }
    };
    match tokio::time::timeout(TIME_LIMIT, attempts).await {
        Ok(result) => result.map_err(|error| error.to_string()),
        Err(_) => Err("it took too long".into()),
    }
}
