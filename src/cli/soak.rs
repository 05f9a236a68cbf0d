//! Carries out any command that measures, from its plan to its summary.

use std::io;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use super::flags::{OutputFlags, ServerFlags, SubscriberFlags};
use super::output::Output;
use super::signals::{Interrupt, OUTPUT_GRACE};
use super::terminal;
use crate::actor::wait_until;
use crate::capacity::RateRange;
use crate::consumer::MessageSink;
use crate::measure::Snapshot;
use crate::model::{Reason, RehearsalProblem, Verdict};
use crate::plan::Plan;
use crate::render::{sections, summary};
use crate::runfile::RunFile;
use crate::{capacity, rehearse, run};

const USUAL_SAVE: Duration = Duration::from_secs(1);
/// After a signal, a file that cannot be written within this time is given up.
const SAVE_GRACE: Duration = Duration::from_secs(30);

/// What to do with a plan.
#[derive(PartialEq)]
pub enum Job {
    RunOnce,
    /// Run it with its messages on standard output, in the summary's place.
    PrintMessages,
    /// Make a database and a subscription for it, and run it on those.
    Rehearse,
    /// Run it at one rate after another.
    Search {
        range: RateRange,
        baseline: Option<f64>,
    },
}

pub struct Soak {
    pub plan: Plan,
    pub job: Job,
    pub server: ServerFlags,
    pub subscriber: SubscriberFlags,
    pub output: OutputFlags,
}

impl Soak {
    pub fn once(plan: Plan, server: ServerFlags, output: OutputFlags) -> Soak {
        Soak {
            plan,
            job: Job::RunOnce,
            server,
            subscriber: SubscriberFlags::default(),
            output,
        }
    }

    pub async fn run(self, interrupt: &Interrupt) -> Result<Verdict> {
        let plan = &self.plan;
        plan.validate(self.server.local)
            .map_err(|error| anyhow!(error))?;
        self.server.validate()?;
        let prints_messages = self.job == Job::PrintMessages;
        let mut output = Output::open(&self.output, !prints_messages)?;
        interrupt.listen()?;
        let target = self.server.target(plan, &self.subscriber).await?;
        let state = &interrupt.state;
        let mut refusal = None;
        let file = if let Job::Search { range, baseline } = self.job {
            let last_step =
                capacity::search(plan, range, baseline, &target, state, &mut output).await?;
            RunFile::new(&last_step, plan)
        } else if self.job == Job::Rehearse {
            let run = rehearse::rehearse(plan, &target, state, &mut output).await?;
            refusal = refusal_of(&run);
            RunFile::new(&run, plan)
        } else if self.job == Job::RunOnce && plan.limits.never_gives_up() {
            let run = run::keep_watching(plan, &target, state, &mut output).await?;
            RunFile::new(&run, plan)
        } else {
            let mut sink: Option<MessageSink> = None;
            if prints_messages {
                sink = Some(Box::new(io::stdout()));
            }
            let run = run::run(plan.clone(), &target, state, &mut output, sink).await?;
            RunFile::new(&run, run.plan())
        };
        // A throwaway server must not live on while an output is blocked.
        drop(target);

        // The files are usually there before the summary is, but neither waits long for the other.
        let saving = output.close(file.clone());
        let _ = tokio::time::timeout(USUAL_SAVE, wait_until(|| saving.is_finished())).await;
        if !prints_messages {
            let summary = match refusal {
                Some(_) => sections::answers(&file).text(),
                None => summary::render(&file),
            };
            if let Some(printed) = interrupt
                .with_grace(OUTPUT_GRACE, terminal::print(&summary))
                .await
            {
                printed?;
            }
        } else if file.verdict != Verdict::Pass {
            terminal::say(&format!("{}: {}", file.verdict, file.reasons.join("\n")));
        }
        interrupt
            .with_grace(SAVE_GRACE, saving)
            .await
            .context("gave up writing the run's files")???;
        match refusal {
            Some(error) => Err(anyhow!(error)),
            None => Ok(file.verdict),
        }
    }
}

/// Says why a rehearsal could not be held, unless something else has failed it.
fn refusal_of(run: &Snapshot) -> Option<String> {
    match run.reasons.first()? {
        Reason::Rehearsal(RehearsalProblem::CouldNotRun { error }) => Some(error.clone()),
        _ => None,
    }
}
