//! Gathers the spells of an episode that point to the same cause.

use std::ops::Range;

use super::cause::cause_of;
use crate::diagnose::diagnosis::Cause;
use crate::diagnose::evidence::Subject;
use crate::model::{Activity, Episode, Spell};

/// Spells that lie further apart than this are two occurrences, each with its own time.
const APART_SECONDS: f64 = 60.0;
/// A spell is not worth naming if it is shorter than this share of the longest.
const MAIN_SHARE: f64 = 0.2;

#[derive(Debug, Clone)]
pub struct Suspect<'e> {
    pub cause: Cause,
    /// There is at least one. The longest comes first.
    pub spells: Vec<&'e Spell>,
}

pub fn gather<'e>(episode: &'e Episode, subject: &Subject<'_>) -> Vec<Suspect<'e>> {
    let mut suspects: Vec<Suspect<'e>> = Vec::new();
    for spell in &episode.spells {
        let cause = cause_of(spell, episode, subject);
        match suspects
            .iter_mut()
            .find(|suspect| suspect.takes(cause, spell))
        {
            Some(suspect) => suspect.spells.push(spell),
            None => suspects.push(Suspect {
                cause,
                spells: vec![spell],
            }),
        }
    }
    for suspect in &mut suspects {
        suspect
            .spells
            .sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    }
    suspects
}

impl<'e> Suspect<'e> {
    fn takes(&self, cause: Cause, spell: &Spell) -> bool {
        let is_by_table = matches!(cause, Cause::Lock | Cause::NoIndex | Cause::Trigger);
        self.cause == cause
            && (!is_by_table || self.table() == spell.table.as_deref())
            && spell.from_seconds - self.during().end < APART_SECONDS
    }

    /// Whether it is something that somebody would mend, rather than ordinary work.
    pub fn is_fault(&self) -> bool {
        use Cause::{
            ApplyCpu, Consumer, EarlierBacklog, LargeTransaction, Network, Spill, SubscriberIo,
            UnpublishedWal, WalsenderCpu,
        };
        !matches!(
            self.cause,
            ApplyCpu
                | Consumer
                | EarlierBacklog
                | LargeTransaction
                | Network
                | Spill
                | SubscriberIo
                | UnpublishedWal
                | WalsenderCpu
        )
    }

    pub fn seconds(&self) -> f64 {
        self.spells.iter().map(|spell| spell.seconds).sum()
    }

    /// Returns the time for which it made something stand still, or else the lag that it built up.
    pub fn delay_seconds(&self) -> f64 {
        let mut delay = 0.0;
        for spell in &self.spells {
            delay += if spell.activity.is_standstill() {
                spell.seconds
            } else {
                spell.gained_seconds
            };
        }
        delay
    }

    pub fn during(&self) -> Range<f64> {
        let mut during = f64::INFINITY..0.0;
        for spell in &self.spells {
            during = during.start.min(spell.from_seconds)..spell.to_seconds.max(during.end);
        }
        during
    }

    pub fn activity(&self) -> Activity {
        self.spells[0].activity
    }

    pub fn table(&self) -> Option<&'e str> {
        self.spells[0].table.as_deref()
    }

    /// Returns the different values of a field of its main spells, those of the longest first.
    pub fn all(&self, field: fn(&Spell) -> &Option<String>) -> Vec<&'e str> {
        let mut values = Vec::new();
        for spell in &self.spells {
            if spell.seconds >= MAIN_SHARE * self.spells[0].seconds
                && let Some(value) = field(spell).as_deref()
                && !values.contains(&value)
            {
                values.push(value);
            }
        }
        values
    }
}
