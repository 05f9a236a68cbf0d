//! The last phase of a run, which removes what it made.

use std::time::{Duration, Instant};

use super::Observer;
use super::actors::Actors;
use crate::model::{Note, Phase, Reason};

use crate::server::{Backoff, RunObjects, Server};

/// Cleanup tries this long to reach a server that is away.
const REACH_LIMIT: Duration = Duration::from_secs(5);
/// Cleanup may take this long on each server.
const TIME_LIMIT: Duration = Duration::from_secs(120);

/// Removes what the run made, and says what remains. It returns a reason if that should not remain.
pub async fn clean_up(
    actors: &Actors,
    keep_tables: bool,
    objects: &RunObjects,
    observer: &mut dyn Observer,
) -> Option<Reason> {
    tracing::info!(phase = %Phase::Clean, "a phase begins");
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
