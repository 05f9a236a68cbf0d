//! Names the causes of a subject's episodes of lag.
//!
//! A cause is judged by the lag that built up under it, and not by the time that it took. After a
//! lock, the apply worker is busy for a long time, and is not to blame for that.

mod cause;
mod suspect;
#[cfg(test)]
mod tests;
mod wording;

use suspect::Suspect;
pub use wording::STANDBY_REMEDY;

use super::diagnosis::{Cause, Diagnosis};
use super::evidence::{Evidence, Subject};
use super::worst_lag::SPIKE_SECONDS;
use crate::model::Episode;

/// Any cause is named if this share of an episode's lag built up under it.
const NAMED_SHARE: f64 = 1.0 / 3.0;
/// A fault is also named for a delay of its own from this on. The samples can miss a little of it.
const FAULT_SECONDS: f64 = 0.8 * SPIKE_SECONDS;

/// Ordinary work is harmless beside an episode that is this many times as bad, if it is short.
const DWARFED_BY: f64 = 4.0;
const HARMLESS_SECONDS: f64 = 3.0;
/// A subject is catching up once its lag is below this share of the peak.
const CATCHING_UP_SHARE: f64 = 0.9;
/// A short wait for an open transaction holds back no WAL to speak of.
const HELD_WAL_SECONDS: f64 = 2.0;

/// Returns the diagnoses in the order of their times.
pub fn diagnose(
    evidence: &Evidence<'_>,
    subject: &Subject<'_>,
    exceeds_a_limit: bool,
) -> Vec<Diagnosis> {
    let Some(waits) = subject.waits else {
        return Vec::new();
    };
    let mut episodes = Vec::new();
    for episode in &waits.episodes {
        if episode.to_seconds > evidence.warmup_seconds && (exceeds_a_limit || is_notable(episode))
        {
            episodes.push(episode);
        }
    }
    let severities = episodes.iter().map(|episode| episode.severity_seconds());
    let worst_seconds = severities.fold(0.0, f64::max);

    let mut diagnoses = Vec::new();
    for episode in episodes {
        let is_harmless =
            episode.severity_seconds() < HARMLESS_SECONDS.min(worst_seconds / DWARFED_BY);
        for suspect in culprits(episode, subject) {
            if suspect.is_fault() || !is_harmless {
                diagnoses.push(wording::describe(&suspect, episode, subject));
            }
        }
    }
    // A transaction that is blamed for its size was open too, and is not named twice.
    if let Some(held) = &waits.held_wal
        && held.to_seconds - held.from_seconds >= HELD_WAL_SECONDS
        && !diagnoses
            .iter()
            .any(|found| is_of_a_transaction(found, held.to_seconds))
    {
        diagnoses.push(wording::describe_held_wal(held, subject));
    }
    let began =
        |diagnosis: &Diagnosis| diagnosis.during.as_ref().map_or(0.0, |during| during.start);
    diagnoses.sort_by(|a, b| began(a).total_cmp(&began(b)));
    diagnoses
}

fn is_notable(episode: &Episode) -> bool {
    let seconds: f64 = episode.spells.iter().map(|spell| spell.seconds).sum();
    episode.severity_seconds() >= SPIKE_SECONDS || seconds >= Episode::STEADY_SECONDS
}

/// Whether `diagnosis` blames a transaction that may be the one that was open until `until_seconds`.
fn is_of_a_transaction(diagnosis: &Diagnosis, until_seconds: f64) -> bool {
    use Cause::{LargeTransaction, OpenTransaction, Spill, UnpublishedWal};
    let Some(during) = &diagnosis.during else {
        return false;
    };
    let near = during.start - HELD_WAL_SECONDS..during.end + HELD_WAL_SECONDS;
    matches!(
        diagnosis.cause,
        LargeTransaction | OpenTransaction | Spill | UnpublishedWal
    ) && near.contains(&until_seconds)
}

/// Returns the suspects that the episode is blamed on. That is at least one, if it has a sample.
fn culprits<'e>(episode: &'e Episode, subject: &Subject<'_>) -> Vec<Suspect<'e>> {
    let suspects = suspect::gather(episode, subject);
    let mut culprits = Vec::new();
    for suspect in &suspects {
        let delay = suspect.delay_seconds();
        if delay >= NAMED_SHARE * episode.severity_seconds()
            || (suspect.is_fault() && delay >= FAULT_SECONDS)
        {
            culprits.push(suspect.clone());
        }
    }
    if !culprits.is_empty() {
        return culprits;
    }
    // The lag is steady, or was there before. What takes the time is then what keeps it there.
    let by_time = |a: &Suspect<'_>, b: &Suspect<'_>| a.seconds().total_cmp(&b.seconds());
    let Some(mut longest) = suspects.into_iter().max_by(by_time) else {
        return Vec::new();
    };
    let is_catching_up = episode.last_lag_seconds < CATCHING_UP_SHARE * episode.peak_lag_seconds;
    if episode.inherited
        && is_catching_up
        && !longest.is_fault()
        && longest.cause != Cause::LargeTransaction
    {
        longest.cause = Cause::EarlierBacklog;
    }
    vec![longest]
}
