//! Takes a rehearsal through its copy, its load with the pause, and its diff.
//!
//! Lag is measured only in the load phase. The copy and the pause each leave a backlog, and a
//! catch-up phase follows each until that is gone.

use std::cell::Cell;
use std::collections::HashMap;
use std::pin::pin;
use std::time::{Duration, Instant};

use super::{GaveUp, Supervisor};
use crate::consumer::RehearsedSubscription;
use crate::diff::{self, DiffRequest, Replica};
use crate::load::LoadCommand;
use crate::measure::{CatchUp, ConsumerStatus, HeadroomUnmeasured};
use crate::model::units::{Size, Span, counted, figure, seconds};
use crate::model::{ConsumerKind, Headroom, Phase, Reason, RehearsalProblem, Unfinished};
use crate::plan::RehearsalPlan;
use crate::run::{CommandState, TICK, spawn_command};
use crate::server::Backoff;

/// The times of the copy's tables are gathered this often.
const COPY_INTERVAL: Duration = Duration::from_millis(500);
/// After the pause, a lag that has settled below this share of the pause is the subscriber's own.
const SETTLED_SHARE: f64 = 0.25;

/// A subscription has lost ground if it ends a load phase further behind by more than both of these.
const LEAST_LOST_SECONDS: f64 = 1.0;
const LEAST_LOST_SHARE: f64 = 0.05;

struct Rehearsal<'r, 'a> {
    run: &'r mut Supervisor<'a>,
    plan: &'r RehearsalPlan,
    subscription: RehearsedSubscription,
    command: Option<LoadCommand>,
    /// This is when `--duration` is over. It counts from the end of the copy's catch-up.
    load_ends_at: Option<Instant>,
    /// This is when the present load phase began, and how many seconds behind it was then.
    load_began: Option<(Instant, f64)>,
    /// This is set once a load phase has left it much further behind.
    lost_ground: Option<RehearsalProblem>,
}

impl Supervisor<'_> {
    pub async fn rehearse(
        mut self,
        plan: &RehearsalPlan,
        subscription: RehearsedSubscription,
        state: &CommandState,
    ) {
        let mut rehearsal = Rehearsal {
            run: &mut self,
            plan,
            subscription,
            command: None,
            load_ends_at: None,
            load_began: None,
            lost_ground: None,
        };
        let loaded = rehearsal.copy_and_load(state).await;
        rehearsal.run.actors.context.control.load.end_now();
        let mut command_failure = None;
        if let Some(command) = rehearsal.command.take() {
            command_failure = command.stop().await;
        }
        if loaded.is_ok() {
            let _: Result<(), GaveUp> = rehearsal.drain_and_diff().await;
        }
        rehearsal.tick();
        if let Some(failure) = command_failure {
            self.aggregator.add_problem(failure);
        }
    }
}

impl Rehearsal<'_, '_> {
    async fn copy_and_load(&mut self, state: &CommandState) -> Result<(), GaveUp> {
        self.copy().await?;
        self.run.begin_phase(Phase::CatchUp, None);
        let mut catch_up = CatchUp::new(0.0, f64::INFINITY, Instant::now());
        while !self.has_caught_up(&mut catch_up) {
            self.step().await?;
        }

        self.begin_load_phase();
        match spawn_command(self.run.plan, state) {
            Ok(command) => self.command = command,
            Err(error) => {
                let error = format!("{error:#}");
                return Err(self.give_up(RehearsalProblem::CouldNotRun { error }));
            }
        }
        let duration = self.run.plan.stop.duration;
        self.load_ends_at = duration.map(|duration| Instant::now() + duration.0);
        self.measure_headroom().await?;
        self.load_until(|_| false).await?;
        self.end_load_phase();
        if self.run.aggregator.rehearsal_mut().headroom.is_none()
            && let Some(problem) = self.lost_ground.take()
        {
            self.run
                .actors
                .context
                .journal
                .objection(Reason::Rehearsal(problem));
        }
        Ok(())
    }

    async fn copy(&mut self) -> Result<(), GaveUp> {
        self.run.begin_phase(Phase::Copy, None);
        self.subscription.set_running(true);
        let mut outcome = Ok(());
        let mut due = Instant::now();
        while outcome.is_ok() && !self.subscription.is_copied() {
            if Instant::now() >= due {
                due = Instant::now() + COPY_INTERVAL;
                self.record_copy(&HashMap::new());
            }
            outcome = self.step().await;
        }
        self.record_copy(&HashMap::new());
        outcome?;

        let subscription = self.subscription.clone();
        let read = Backoff::retry(async || subscription.table_sizes().await);
        match self.tick_until_done(read).await? {
            Ok(sizes) => self.record_copy(&sizes),
            Err(error) => {
                let journal = &self.run.actors.context.journal;
                journal.warn(format!(
                    "cannot read the sizes of the copied tables: {error}"
                ));
            }
        }
        if let Some(copy) = &self.run.aggregator.rehearsal_mut().copy {
            let text = format!(
                "copied {} in {}: {}",
                counted(copy.table_count, "table"),
                seconds(copy.seconds),
                Size(copy.bytes)
            );
            self.run.actors.context.journal.info(text);
        }
        self.tick();
        Ok(())
    }

    fn record_copy(&mut self, sizes: &HashMap<u32, (u64, u64)>) {
        let mut copy = self.subscription.copy(self.run.start, sizes);
        copy.commits = self.run.aggregator.snapshot().received().unwrap_or(0);
        self.record_retained_wal();
        let report = self.run.aggregator.rehearsal_mut();
        copy.peak_retained_bytes = report.peak_retained_bytes.unwrap_or(0);
        report.copy = Some(copy);
    }

    /// Pauses the subscription once there is traffic, and times how fast it then drains.
    async fn measure_headroom(&mut self) -> Result<(), GaveUp> {
        let pause = self.plan.pause;
        if pause.0.is_zero() {
            self.record_headroom(Err(HeadroomUnmeasured::NotAsked));
            return Ok(());
        }
        let earliest = Instant::now() + self.plan.lead(self.run.plan.stop.duration);
        let received_before = self.run.aggregator.snapshot().received();
        let has_traffic = |this: &Self| this.run.aggregator.snapshot().received() > received_before;
        let goes_on = self
            .load_until(|this| Instant::now() >= earliest && has_traffic(this))
            .await?;
        let resume_at = Instant::now() + pause.0;
        if !goes_on || self.load_ends_at.is_some_and(|end| end <= resume_at) {
            let why = if has_traffic(self) {
                HeadroomUnmeasured::LoadEnded
            } else {
                HeadroomUnmeasured::NoTraffic
            };
            self.record_headroom(Err(why));
            return Ok(());
        }

        let usual_seconds = self.status().peak_behind.map_or(0.0, |peak| peak.seconds);
        self.begin_pause(pause);
        let goes_on = self.load_until(|_| Instant::now() >= resume_at).await?;
        self.subscription.set_running(true);
        if !goes_on {
            // This ends the frequent polls that a measurement needs.
            let _ = self.subscription.take_headroom();
            self.record_headroom(Err(HeadroomUnmeasured::LoadEnded));
            return Ok(());
        }

        self.run.begin_phase(Phase::CatchUp, None);
        self.load_until(|this| this.subscription.is_drained())
            .await?;
        let headroom = self.subscription.take_headroom();
        self.record_headroom(headroom);

        let mut catch_up = CatchUp::new(
            usual_seconds,
            SETTLED_SHARE * pause.seconds(),
            Instant::now(),
        );
        if self
            .load_until(|this| this.has_caught_up(&mut catch_up))
            .await?
        {
            self.begin_load_phase();
        }
        Ok(())
    }

    fn begin_load_phase(&mut self) {
        self.load_began = Some((Instant::now(), self.behind_seconds()));
        self.run.begin_phase(Phase::Load, None);
        self.run.actors.context.observed.lock().measuring_from = Some(Instant::now());
    }

    fn end_load_phase(&mut self) {
        let Some((began, behind_then)) = self.load_began.take() else {
            return;
        };
        let lost_seconds = self.behind_seconds() - behind_then;
        let load_seconds = began.elapsed().as_secs_f64();
        if lost_seconds > LEAST_LOST_SECONDS.max(LEAST_LOST_SHARE * load_seconds) {
            self.lost_ground = Some(RehearsalProblem::LostGround {
                lost_seconds,
                load_seconds,
            });
        }
    }

    fn behind_seconds(&self) -> f64 {
        self.status().behind.map_or(0.0, |behind| behind.seconds)
    }

    fn begin_pause(&mut self, pause: Span) {
        self.end_load_phase();
        let context = &self.run.actors.context;
        context.observed.lock().measuring_from = None;
        context.journal.info(format!(
            "pausing the subscription for {pause}, to measure its headroom"
        ));
        self.subscription.set_running(false);
        self.run.begin_phase(Phase::Pause, None);
    }

    fn record_headroom(&mut self, headroom: Result<Headroom, HeadroomUnmeasured>) {
        if let Some(reason) = objection_to(headroom) {
            self.run.actors.context.journal.objection(reason);
        }
        let report = self.run.aggregator.rehearsal_mut();
        match headroom {
            Ok(headroom) => {
                report.headroom = Some(headroom);
                let at_least = if headroom.at_least { "at least " } else { "" };
                let text = format!(
                    "headroom: {at_least}{} times the traffic",
                    figure(headroom.factor)
                );
                self.run.actors.context.journal.info(text);
            }
            Err(why) => report.no_headroom = Some(why.to_string()),
        }
    }

    async fn drain_and_diff(&mut self) -> Result<(), GaveUp> {
        self.run.finish().await?;
        // A subscription that is stuck gives its own reason when it is concluded. Its rows would
        // only be undecided.
        if !self.subscription.has_applied_the_load() {
            return Ok(());
        }
        let (actors, cancel) = (self.run.actors, self.run.cancel);
        let Some(subscriber) = &actors.subscriber else {
            return Ok(());
        };
        // The diff reads every table, and the lag that this causes is not the migration's.
        actors.context.observed.lock().measuring_from = None;
        self.run.begin_phase(Phase::Compare, None);

        let request = DiffRequest::new(Replica::Subscription(actors.info.id.to_string()));
        let progress = Cell::new(None);
        let mut on_progress = |latest| progress.set(Some(latest));
        let mut comparing = pin!(async {
            // The facts of the run are from before its slot was made.
            let publisher = actors.context.publisher.afresh().await?;
            diff::run(
                &publisher,
                &subscriber.server,
                &request,
                cancel,
                &mut on_progress,
            )
            .await
        });
        let result = loop {
            if let Ok(result) = tokio::time::timeout(TICK, &mut comparing).await {
                break result;
            }
            if let Some(latest) = progress.take() {
                self.run.aggregator.set_diff_progress(latest);
            }
            self.tick();
            if self.run.aggregator.has_problem() {
                return Err(GaveUp);
            }
        };
        match result {
            Ok(report) => self.run.aggregator.set_diff(report),
            Err(error) => {
                let error = format!("{error:#}");
                return Err(self.run.give_up(Reason::CannotCompare { error }));
            }
        }
        Ok(())
    }

    /// Lets the load run until `condition` holds. It returns false if the load ends first.
    async fn load_until(
        &mut self,
        mut condition: impl FnMut(&Self) -> bool,
    ) -> Result<bool, GaveUp> {
        loop {
            let command_has_ended = self.command.as_mut().is_some_and(LoadCommand::poll_exit);
            if command_has_ended || self.load_ends_at.is_some_and(|end| Instant::now() >= end) {
                return Ok(false);
            }
            if condition(self) {
                return Ok(true);
            }
            self.step().await?;
        }
    }

    async fn tick_until_done<T>(&mut self, future: impl Future<Output = T>) -> Result<T, GaveUp> {
        let mut future = pin!(future);
        loop {
            tokio::select! {
                result = &mut future => return Ok(result),
                stepped = self.step() => stepped?,
            }
        }
    }

    /// Lets one tick pass, and gives up if the rehearsal cannot go on.
    async fn step(&mut self) -> Result<(), GaveUp> {
        self.run
            .cancel
            .run_until_cancelled(tokio::time::sleep(TICK))
            .await;
        self.tick();
        if self.run.aggregator.has_problem() {
            return Err(GaveUp);
        }
        if self.run.cancel.is_cancelled() {
            let phase = self.run.aggregator.snapshot().phase();
            return Err(self.give_up(RehearsalProblem::Interrupted { phase }));
        }
        match self.subscription.breakdown(self.run.start) {
            Some(problem) => Err(self.give_up(problem)),
            None => Ok(()),
        }
    }

    fn tick(&mut self) {
        self.record_retained_wal();
        self.run.tick();
    }

    fn record_retained_wal(&mut self) {
        let peak = &mut self.run.aggregator.rehearsal_mut().peak_retained_bytes;
        *peak = self.subscription.peak_retained_bytes().max(*peak);
    }

    fn status(&self) -> ConsumerStatus {
        let subscription = self
            .run
            .aggregator
            .snapshot()
            .consumer(ConsumerKind::Subscription);
        subscription
            .map(|consumer| consumer.status.clone())
            .unwrap_or_default()
    }

    fn has_caught_up(&self, catch_up: &mut CatchUp) -> bool {
        let behind = self.status().behind;
        behind.is_some_and(|behind| {
            catch_up.is_over(behind.seconds, self.subscription.applied(), Instant::now())
        })
    }

    fn give_up(&mut self, problem: RehearsalProblem) -> GaveUp {
        self.run.give_up(Reason::Rehearsal(problem))
    }
}

/// A headroom that was not measured is no obstacle to a go, unless the subscriber is the reason.
fn objection_to(headroom: Result<Headroom, HeadroomUnmeasured>) -> Option<Reason> {
    match headroom {
        Ok(Headroom {
            factor, at_least, ..
        }) if factor < 1.0 && !at_least => {
            Some(Reason::Rehearsal(RehearsalProblem::CannotKeepUp { factor }))
        }
        Err(why @ HeadroomUnmeasured::NothingApplied) => Some(Reason::Unfinished {
            work: "measuring headroom".into(),
            cause: Unfinished::Error(why.to_string()),
        }),
        _ => None,
    }
}
