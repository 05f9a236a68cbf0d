//! Says whose a figure is. Beside a consumer that the user named, a figure without a label would
//! be taken for that consumer's.

use crate::diagnose::Diagnosis;
use crate::measure::Snapshot;
use crate::model::units::seconds;
use crate::model::{ConsumerId, ConsumerKind, Phase, Stage};
use crate::runfile::RunFile;
use crate::runfile::evidence::subjects;

/// Returns a consumer's name as the head of a row or a column has it.
pub fn consumer_label(id: &ConsumerId) -> String {
    match id.kind {
        ConsumerKind::Reader | ConsumerKind::Pipeline => id.name.clone(),
        ConsumerKind::Subscription => "subscriber".into(),
        ConsumerKind::Slot => id.to_string(),
    }
}

/// Names the reader's figures, for a view that has a subject or for one that has none.
#[derive(Clone, Copy)]
pub struct Labels {
    pub has_subject: bool,
}

impl Labels {
    pub fn of(run: &RunFile) -> Labels {
        Labels::of_any(&[run])
    }

    pub fn of_any(runs: &[&RunFile]) -> Labels {
        let has_subject = runs.iter().any(|run| !subjects(run).is_empty());
        Labels { has_subject }
    }

    pub fn of_snapshot(run: &Snapshot) -> Labels {
        let has_subject = run.subject().is_some();
        Labels { has_subject }
    }

    /// Returns the name of one of the reader's figures.
    pub fn reader(self, figure: &str) -> String {
        if self.has_subject {
            format!("reader {figure}")
        } else {
            figure.into()
        }
    }

    /// Returns the title of a chart or a card that has only the reader's figures.
    pub fn reader_title(self, title: &str) -> String {
        if self.has_subject {
            format!("{title} (walsoak's reader)")
        } else {
            title.into()
        }
    }

    pub fn stage(self, stage: Stage) -> String {
        match stage {
            Stage::Lag | Stage::Publisher | Stage::Transit | Stage::EndToEnd => {
                self.reader(&stage.to_string())
            }
            _ => stage.to_string(),
        }
    }

    /// Returns what follows the word "diagnosis" to say whose figures it explains.
    pub fn diagnosis_of(self, diagnosis: &Diagnosis) -> String {
        if diagnosis.consumer.is_subject() {
            format!(" of {}", diagnosis.consumer)
        } else if self.has_subject {
            " of walsoak's reader".into()
        } else {
            String::new()
        }
    }
}

/// Says what a run is waiting for, once its load has ended.
pub fn work_after_load(run: &Snapshot) -> Option<String> {
    let span = run.phases.last()?;
    match span.phase {
        Phase::Drain => {
            let name = span.consumer.as_ref()?;
            let consumer = run.consumers.iter().rfind(|one| one.id.name == *name)?;
            Some(format!("draining {}", consumer.id))
        }
        Phase::Compare => Some("comparing the tables".into()),
        Phase::Prepare
        | Phase::Copy
        | Phase::Load
        | Phase::Pause
        | Phase::CatchUp
        | Phase::Clean => None,
    }
}

/// Says what a rehearsal is doing, and how much of its load is left.
pub fn rehearsal_work(run: &Snapshot) -> Option<String> {
    let plan = run.plan().rehearsal.as_ref()?;
    let in_phase = run.phases.last().map_or(0.0, |span| span.seconds);
    let left = |of: f64, gone: f64| seconds((of - gone).max(0.0).ceil());
    let mut work = match run.phase() {
        Phase::Prepare => return Some("checking, and loading the schema".into()),
        Phase::Copy => return Some("copying".into()),
        Phase::Clean => return Some("cleaning up".into()),
        Phase::Drain | Phase::Compare => return work_after_load(run),
        Phase::Load => String::from("measuring lag"),
        Phase::Pause => format!("paused for {} more", left(plan.pause.seconds(), in_phase)),
        Phase::CatchUp => String::from("catching up"),
    };
    if let Some(duration) = run.plan().stop.duration
        && let Some(load) = run.phases.iter().find(|span| span.phase == Phase::Load)
    {
        work += &format!(
            ", {} of the load left",
            left(duration.seconds(), run.elapsed_seconds - load.at_seconds)
        );
    }
    Some(work)
}
