//! A watch that never gives up, for `--max-outage off`.
//!
//! A run rides out an outage by itself. Whatever does end it, or keeps it from starting, another is
//! tried. Until that one is under way, a stand-in run watches only the slots, and while not even
//! that can, empty snapshots say that the publisher is down.

mod history;
mod relay;
mod retry;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use history::History;
use relay::Relay;
use retry::{Obstacle, Retry};

use super::{CommandState, Observer, TICK, run};
use crate::Timestamp;
use crate::measure::{RunInfo, Snapshot};
use crate::model::units::Span;
use crate::model::{ConsumerId, Note, Reason, RunId, ServerReport};
use crate::plan::{Limits, Plan};
use crate::preflight::Target;

/// A run that starts within this time needs no stand-in.
const USUAL_START: Duration = Duration::from_millis(500);
/// The publisher is shown as down only once the stand-in has had as long to start.
const SHOWN_DOWN_AFTER: Duration = USUAL_START.saturating_mul(2);

/// Watches until the plan or a signal ends that, and returns the last run with the reasons of all.
///
/// An error means that the settings were refused before any login had worked, or that a start
/// which failed has left a durable slot behind.
pub async fn keep_watching(
    plan: &Plan,
    target: &Target,
    state: &CommandState,
    observer: &mut dyn Observer,
) -> Result<Snapshot> {
    let watch = Watch {
        plan,
        target,
        state,
        deadline: plan.stop.duration.map(|span| Instant::now() + span.0),
    };
    let mut retry = Retry::default();
    let mut history = History::default();
    loop {
        let relay = Relay::new(observer, consumers_of(plan), &state.cancel);
        let attempt_cancel = state.cancel.child_token();
        let (whole, stand_in, nothing) = tokio::join!(
            watch.run_whole(&relay, &mut retry, &attempt_cancel),
            watch.run_stand_in(&relay),
            watch.show_nothing(&relay, &attempt_cancel),
        );
        let Some(run) = whole? else {
            let mut last = stand_in.unwrap_or(nothing);
            last.is_complete = true;
            last.reasons = vec![Reason::NotWatching {
                error: retry.last_error().into(),
            }];
            return Ok(history.conclude(last));
        };
        if watch.is_over() || !history::may_begin_again(&run) {
            return Ok(history.conclude(run));
        }
        drop(relay);
        for reason in &run.reasons {
            observer.note(&Note::Warning(reason.to_string()));
        }
        observer.note(&Note::Info("the watch begins again".into()));
        retry.after_run(Duration::from_secs_f64(run.elapsed_seconds));
        history.add(run.reasons);
    }
}

struct Watch<'a> {
    plan: &'a Plan,
    target: &'a Target,
    state: &'a CommandState,
    /// `--duration` covers all the runs, and the time between them.
    deadline: Option<Instant>,
}

impl Watch<'_> {
    fn is_over(&self) -> bool {
        self.state.cancel.is_cancelled() || self.deadline.is_some_and(|at| Instant::now() >= at)
    }

    /// Tries the user's plan until it runs, and returns that run unless the watch ends before.
    async fn run_whole(
        &self,
        relay: &Relay<'_>,
        retry: &mut Retry,
        cancel: &CancellationToken,
    ) -> Result<Option<Snapshot>> {
        let _ends_the_wait = relay.waiting.clone().drop_guard();
        let state = CommandState {
            cancel: cancel.clone(),
            ..self.state.clone()
        };
        while pause(retry.pause(), cancel).await {
            let mut plan = self.plan.clone();
            if let Some(deadline) = self.deadline {
                plan.stop.duration = Some(Span(deadline.saturating_duration_since(Instant::now())));
            }
            let error = match run(plan, self.target, &state, &mut relay.of_whole(), None).await {
                Ok(run) => return Ok(Some(run)),
                Err(_) if cancel.is_cancelled() => break,
                Err(error) => error,
            };
            let obstacle = Obstacle::of(&error);
            // Each attempt would add to what this one has left on the server.
            if retry.is_hopeless(obstacle) || state.objects.describe().is_some() {
                return Err(error);
            }
            let text = format!("{error:#}");
            if retry.after_failure(obstacle, &text) {
                relay.say(&Note::Warning(format!("walsoak keeps trying: {text}")));
            }
        }
        Ok(None)
    }

    /// Watches the slots while the user's plan waits. It says nothing of its own failures, since
    /// that plan meets the same.
    async fn run_stand_in(&self, relay: &Relay<'_>) -> Option<Snapshot> {
        if consumers_of(self.plan).is_empty() || !pause(USUAL_START, &relay.waiting).await {
            return None;
        }
        let plan = Plan {
            command: self.plan.command,
            limits: Limits {
                max_outage: self.plan.limits.max_outage,
                ..Limits::default()
            },
            ..Plan::default()
        };
        let target = Target {
            publisher: self.target.publisher.clone(),
            subscriber: None,
        };
        let state = CommandState {
            cancel: relay.waiting.clone(),
            ..CommandState::default()
        };
        let mut retry = Retry::default();
        while pause(retry.pause(), &relay.waiting).await {
            let result = run(
                plan.clone(),
                &target,
                &state,
                &mut relay.of_stand_in(),
                None,
            )
            .await;
            relay.stand_in_has_ended();
            match result {
                Ok(run) if relay.waiting.is_cancelled() => return Some(run),
                Ok(run) => retry.after_run(Duration::from_secs_f64(run.elapsed_seconds)),
                Err(error) => {
                    retry.after_failure(Obstacle::of(&error), "");
                }
            }
        }
        None
    }

    /// Keeps the outputs alive for as long as the wait lasts, and returns its last empty snapshot.
    /// At the deadline it ends the attempt, which has no clock of its own until it is under way.
    async fn show_nothing(&self, relay: &Relay<'_>, attempt: &CancellationToken) -> Snapshot {
        let info = RunInfo {
            id: RunId::random(),
            plan: self.plan.clone(),
            publisher: ServerReport::default(),
            stream: None,
            subscriber: None,
        };
        let mut nothing = Snapshot::new(Arc::new(info), Vec::new(), Timestamp::now());
        let began = Instant::now();
        while pause(TICK, &relay.waiting).await {
            if self.is_over() {
                attempt.cancel();
            }
            nothing.elapsed_seconds = began.elapsed().as_secs_f64();
            nothing.longest_blind_seconds = nothing.elapsed_seconds;
            if began.elapsed() >= SHOWN_DOWN_AFTER {
                relay.show_unless_standing_in(&nothing);
            }
        }
        nothing
    }
}

/// Returns false if `cancel` came first.
async fn pause(length: Duration, cancel: &CancellationToken) -> bool {
    cancel.run_until_cancelled(tokio::time::sleep(length)).await;
    !cancel.is_cancelled()
}

/// Returns the consumers that a run of `plan` would have.
fn consumers_of(plan: &Plan) -> Vec<ConsumerId> {
    let mut consumers: Vec<_> = (0..plan.readers()).map(ConsumerId::reader).collect();
    consumers.extend(
        plan.existing_subscription()
            .map(ConsumerId::subscription_named),
    );
    consumers.extend(plan.limits.judge_slot.as_deref().map(ConsumerId::slot));
    consumers
}
