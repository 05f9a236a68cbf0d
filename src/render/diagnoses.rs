//! Chooses the diagnoses that a short view lists, and says when each one happened.

use jiff::{SignedDuration, Timestamp};

use crate::diagnose::Diagnosis;
use crate::model::units::counted;
use crate::model::units::seconds;
use crate::runfile::RunFile;

/// A short view lists this many of the subjects' episodes of lag.
const LISTED_EPISODES: usize = 5;

/// The diagnoses that a short view has room for, and the others. Both keep their order.
pub struct WorstDiagnoses {
    pub listed: Vec<Diagnosis>,
    pub left_out: Vec<Diagnosis>,
}

impl WorstDiagnoses {
    /// The longest episode of each cause goes before any other, so one cause hides no second.
    pub fn of(all: Vec<Diagnosis>) -> WorstDiagnoses {
        let mut episodes = Vec::new();
        for (index, diagnosis) in all.iter().enumerate() {
            if diagnosis.consumer.is_subject()
                && let Some(during) = &diagnosis.during
            {
                episodes.push((index, during.end - during.start));
            }
        }
        episodes.sort_by(|(_, a), (_, b)| b.total_cmp(a));

        let mut ranked: Vec<usize> = Vec::new();
        let mut repeats = Vec::new();
        for (index, _) in episodes {
            let cause = all[index].cause;
            if ranked.iter().any(|&earlier| all[earlier].cause == cause) {
                repeats.push(index);
            } else {
                ranked.push(index);
            }
        }
        ranked.extend(repeats);
        let lesser = ranked.get(LISTED_EPISODES..).unwrap_or_default();

        let mut listed = Vec::new();
        let mut left_out = Vec::new();
        for (index, diagnosis) in all.into_iter().enumerate() {
            if lesser.contains(&index) {
                left_out.push(diagnosis);
            } else {
                listed.push(diagnosis);
            }
        }
        WorstDiagnoses { listed, left_out }
    }

    /// Says where the others are, if there are any.
    pub fn remainder(&self) -> Option<String> {
        if self.left_out.is_empty() {
            return None;
        }
        let episodes = counted(self.left_out.len() as u64, "more episode");
        Some(format!(
            "This run's page (--html) and its run file have {episodes} of lag."
        ))
    }
}

/// Returns text such as `a lock [lock], at 14:02:11 UTC for 14 s`.
pub fn title(run: &RunFile, diagnosis: &Diagnosis) -> String {
    let cause = diagnosis.cause;

    let mut title = format!("{cause} [{}]", cause.keyword());
    if let Some(during) = &diagnosis.during {
        let start = match time_of_day(run, during.start) {
            Some(time) => format!("at {time}"),
            None => format!("{} into the run", seconds(during.start)),
        };
        let length = seconds((during.end - during.start).max(0.0));
        title += &format!(", {start} for {length}");
    }
    title
}

/// It has the date too, if the run does not end on the day that it began.
pub fn time_of_day(run: &RunFile, at_seconds: f64) -> Option<String> {
    let start: Timestamp = run.started_at.parse().ok()?;
    let after = |seconds: f64| {
        let duration = SignedDuration::try_from_secs_f64(seconds).ok()?;
        start.checked_add(duration).ok()
    };
    let date = |time: Timestamp| time.strftime("%F").to_string();
    let format = if date(start) == date(after(run.elapsed_seconds)?) {
        "%T UTC"
    } else {
        "%F %T UTC"
    };
    Some(after(at_seconds)?.strftime(format).to_string())
}
