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
use crate::model::Verdict;
use crate::plan::Plan;
use crate::render::summary;
use crate::runfile::RunFile;
use crate::{capacity, run};

const USUAL_SAVE: Duration = Duration::from_secs(1);
/// After a signal, a file that cannot be written within this time is given up.
const SAVE_GRACE: Duration = Duration::from_secs(30);

/// What to do with a plan.
#[derive(PartialEq)]
pub enum Job {
    RunOnce,
    /// Run it with its messages on standard output, in the summary's place.
    PrintMessages,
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
        let file = if let Job::Search { range, baseline } = self.job {
            let last_step =
                capacity::search(plan, range, baseline, &target, state, &mut output).await?;
            RunFile::new(&last_step, plan)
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
            let summary = summary::render(&file);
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
        Ok(file.verdict)
    }
}
