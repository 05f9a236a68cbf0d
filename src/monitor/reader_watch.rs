//! Notices a consumer that comes to read the publication of `--add-to-publication` after preflight.

use std::collections::BTreeSet;

use crate::model::SlotRow;
use crate::plan::{PipelineInput, Plan};
use crate::server::SlotReader;

pub struct ReaderWatch {
    publication: String,
    /// These slots are meant to get our rows: the judged one, and those of the pipeline's command.
    invited: BTreeSet<String>,
    /// These were there at the last look. One that was seen to read other publications is not put
    /// in doubt by a restart of its consumer.
    known: BTreeSet<String>,
    /// Whether a new slot is taken to be the command's.
    command_is_starting: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Newcomer {
    Reads(String),
    /// This slot is new, and what it reads cannot be seen.
    MayRead(String),
}

impl ReaderWatch {
    /// `slots` are those that preflight has let pass.
    pub fn new(plan: &Plan, slots: &[SlotRow]) -> Option<ReaderWatch> {
        Some(ReaderWatch {
            publication: plan.add_to_publication.clone()?,
            invited: plan.limits.judge_slot.iter().cloned().collect(),
            known: slots.iter().map(|slot| slot.name.clone()).collect(),
            command_is_starting: command_picks_its_slot(plan),
        })
    }

    pub fn publication(&self) -> &str {
        &self.publication
    }

    /// `had_load_started` says how things stood before `readers` were asked for. The first look
    /// after that start is the first that is sure to have all of the command's slots.
    pub fn take(&mut self, readers: &[SlotReader], had_load_started: bool) -> Vec<Newcomer> {
        let mut newcomers = Vec::new();
        for reader in readers {
            let slot = &reader.slot;
            let is_new = !self.known.contains(slot);
            if is_new && self.command_is_starting {
                self.invited.insert(slot.clone());
            }
            if reader.is_of_living_run || self.invited.contains(slot) {
                continue;
            }
            match reader.reading.includes(&self.publication) {
                Some(true) => newcomers.push(Newcomer::Reads(slot.clone())),
                None if is_new => newcomers.push(Newcomer::MayRead(slot.clone())),
                _ => {}
            }
        }
        self.known = readers.iter().map(|reader| reader.slot.clone()).collect();
        if had_load_started {
            self.command_is_starting = false;
        }
        newcomers
    }
}

/// Whether there is a command whose slot neither `{slot}` nor `--judge-slot` names.
fn command_picks_its_slot(plan: &Plan) -> bool {
    let Some(pipeline) = &plan.pipeline else {
        return false;
    };
    let is_named = pipeline.makes_slot() || plan.limits.judge_slot.is_some();
    pipeline.input != PipelineInput::Stdin && !is_named
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::server::Reading;

    fn watch(command_is_starting: bool) -> ReaderWatch {
        ReaderWatch {
            publication: "feed".into(),
            invited: BTreeSet::from(["judged".into()]),
            known: BTreeSet::from(["old".into()]),
            command_is_starting,
        }
    }

    fn reader(slot: &str, publication: Option<&str>) -> SlotReader {
        SlotReader {
            slot: slot.into(),
            reading: match publication {
                Some(name) => Reading::Publications(vec![name.into()]),
                None => Reading::Inactive,
            },
            is_of_living_run: false,
        }
    }

    #[test]
    fn an_old_slot_counts_once_it_reads_the_publication_and_a_new_one_also_in_doubt() {
        let mut watch = watch(false);
        let mut readers = [
            reader("judged", Some("feed")),
            reader("old", None),
            reader("new", None),
            reader("harmless", Some("other")),
        ];
        assert_eq!(
            watch.take(&readers, true),
            [Newcomer::MayRead("new".into())]
        );
        assert_eq!(watch.take(&readers, true), []);
        readers[1] = reader("old", Some("feed"));
        assert_eq!(watch.take(&readers, true), [Newcomer::Reads("old".into())]);
    }

    #[test]
    fn new_slots_are_the_commands_until_the_first_look_after_the_start_of_the_load() {
        let mut watch = watch(true);
        let readers = ["old", "a", "b", "c"].map(|slot| reader(slot, Some("feed")));
        let reads = |slot: &str| Newcomer::Reads(slot.into());
        assert_eq!(watch.take(&readers[..2], false), [reads("old")]);
        assert_eq!(watch.take(&readers[1..3], true), []);
        assert_eq!(watch.take(&readers[1..], true), [reads("c")]);
    }
}
