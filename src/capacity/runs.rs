//! Makes the runs of a search: its steps, and those without load that come before them.

use std::collections::HashSet;
use std::time::Instant;

use anyhow::{Context, Result};

use super::commits::Counted;
use crate::measure::Snapshot;
use crate::model::{CapacityReport, Note, Phase};
use crate::plan::Plan;
use crate::preflight::Target;
use crate::run::{self, CommandState, Observer};
use crate::server::next_xid;

/// A run without load says what it waits for once that has taken this long.
const QUIET_WAIT_SECONDS: f64 = 2.0;

/// It is the observer of each run, and passes that on to the caller's with the search so far.
pub struct Runs<'a> {
    target: &'a Target,
    state: &'a CommandState,
    observer: &'a mut dyn Observer,
    pub report: CapacityReport,
    pub last: Option<Snapshot>,
    /// These are said once the first run is under way, so that a refusal comes alone.
    greetings: Vec<Note>,
    warnings_said: HashSet<String>,
    has_load: bool,
    has_said_it_waits: bool,
}

impl<'a> Runs<'a> {
    pub fn new(
        target: &'a Target,
        state: &'a CommandState,
        observer: &'a mut dyn Observer,
        greetings: Vec<Note>,
    ) -> Self {
        Runs {
            target,
            state,
            observer,
            report: CapacityReport::default(),
            last: None,
            greetings,
            warnings_said: HashSet::new(),
            has_load: false,
            has_said_it_waits: false,
        }
    }

    pub fn say(&mut self, text: String) {
        self.observer.note(&Note::Info(text));
    }

    /// Runs `plan`, and counts the commits meanwhile. Without a reader, those are the transaction
    /// IDs that the publisher has used.
    pub async fn run(&mut self, plan: Plan) -> Result<(Snapshot, Counted)> {
        self.has_load = plan.writes_load();
        if self.has_load {
            self.has_said_it_waits = false;
        }
        let mut xid_before = None;
        if !plan.has_reader() {
            xid_before = Some((self.next_xid().await?, Instant::now()));
        }
        let run = run::run(plan, self.target, self.state, self, None).await?;
        self.last = Some(run.clone());
        let mut counted = Counted {
            commits: run.received().unwrap_or(0) as f64,
            seconds: load_seconds(&run),
        };
        if let Some((before, read_at)) = xid_before {
            match self.next_xid().await {
                Ok(after) => counted.commits = after.saturating_sub(before) as f64,
                // The run's own reasons say better what happened.
                Err(_) if !run.reasons.is_empty() || self.state.cancel.is_cancelled() => {}
                Err(error) => return Err(error),
            }
            counted.seconds = read_at.elapsed().as_secs_f64();
        }
        Ok((run, counted))
    }

    async fn next_xid(&self) -> Result<u64> {
        let reading = next_xid(&self.target.publisher);
        let xid = self.state.cancel.run_until_cancelled(reading).await;
        Ok(xid.context("interrupted before measuring began")??)
    }
}

pub fn load_seconds(run: &Snapshot) -> f64 {
    run.phases.first().map_or(0.0, |load| load.seconds)
}

impl Observer for Runs<'_> {
    fn note(&mut self, note: &Note) {
        let is_news = match note {
            Note::Warning(text) => self.warnings_said.insert(text.clone()),
            // Later steps would only say again what the first one did.
            Note::Info(_) => self.has_load && self.report.steps.is_empty(),
        };
        if is_news {
            self.observer.note(note);
        }
    }

    fn snapshot(&mut self, mut snapshot: Snapshot) {
        for note in std::mem::take(&mut self.greetings) {
            self.observer.note(&note);
        }
        if !self.has_load
            && !self.has_said_it_waits
            && snapshot.phase() == Phase::Drain
            && snapshot.elapsed_seconds > load_seconds(&snapshot) + QUIET_WAIT_SECONDS
            && let Some(subject) = snapshot.subject()
        {
            self.has_said_it_waits = true;
            self.say(format!("waiting for {} to catch up", subject.id));
        }
        snapshot.capacity = Some(self.report.clone());
        self.observer.snapshot(snapshot);
    }
}
