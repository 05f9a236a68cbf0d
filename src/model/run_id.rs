//! Everything that a run creates takes its name from the run's id.

use std::fmt;

use xxhash_rust::xxh3::xxh3_64;

const PREFIX: &str = "walsoak_";

/// An id displays as `walsoak_`, eight random hex digits and four that check them. Slots and
/// prepared transactions can carry no comment, so the check digits are what marks them as ours.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RunId(pub u32);

impl RunId {
    pub fn random() -> RunId {
        RunId(rand::random::<u32>() >> 1)
    }

    /// Returns the run that made `name`. Such a name is a run's id, which may be followed by
    /// numbers with an underscore before each.
    pub fn owning(name: &str) -> Option<RunId> {
        let random_digits = name.strip_prefix(PREFIX)?.get(..8)?;
        let id = RunId(u32::from_str_radix(random_digits, 16).ok()?);
        let suffix = name.strip_prefix(&id.to_string())?;
        if suffix.is_empty() {
            return Some(id);
        }
        for part in suffix.strip_prefix('_')?.split('_') {
            if part.is_empty() || !part.bytes().all(|byte| byte.is_ascii_digit()) {
                return None;
            }
        }
        Some(id)
    }

    /// Returns the name of a reader's slot. Readers count from 0. Attempts count from 1, and a
    /// reader makes a new one whenever it has lost its slot.
    ///
    /// The first number after the id keeps the names apart: 0 is the subscription, 1 alone is the
    /// pipeline, 1 with more is any reader but the first, and a higher number is an attempt of the
    /// first reader.
    pub fn reader_slot(self, reader: usize, attempt: u64) -> String {
        debug_assert!(attempt >= 1);
        let mut name = self.to_string();
        if reader > 0 {
            name += &format!("_1_{}", reader + 1);
        }
        if attempt > 1 {
            name += &format!("_{attempt}");
        }
        name
    }

    /// Returns the name of the slot of the run's subscription.
    pub fn subscription_slot(self) -> String {
        format!("{self}_0")
    }

    /// Returns the name of the slot that the pipeline's command makes, with any plugin.
    pub fn pipeline_slot(self) -> String {
        format!("{self}_1")
    }

    /// Returns the run whose [`RunId::pipeline_slot`] is `name`.
    pub fn of_pipeline_slot(name: &str) -> Option<RunId> {
        RunId::owning(name).filter(|id| id.pipeline_slot() == name)
    }

    /// Returns the comment on a schema, table, publication or subscription of this run.
    pub fn mark(self) -> String {
        format!("Made by run {self}. `walsoak clean` removes it once that run has ended.")
    }

    /// Whether this run made what has this name.
    pub fn owns(self, name: &str) -> bool {
        RunId::owning(name) == Some(self)
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let check_digits = xxh3_64(&self.0.to_be_bytes()) as u16;
        write!(f, "{PREFIX}{:08x}{check_digits:04x}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn only_our_own_names_have_an_owner() {
        let id = RunId(0x1234_abcd);
        for ours in [format!("{id}"), format!("{id}_2"), format!("{id}_0_15")] {
            assert_eq!(RunId::owning(&ours), Some(id), "{ours}");
        }
        let similar = [
            "walsoak_1234abcd",
            "walsoak_1234abcd0000",
            "walsoak_mine",
            "walsoak_ääääää",
            &format!("{id}_backup"),
            &format!("{id}1"),
            &format!("{id}_"),
        ];
        for name in similar {
            assert_eq!(RunId::owning(name), None, "{name}");
        }
    }

    #[test]
    fn every_slot_of_a_run_has_its_own_name_and_is_owned() {
        let id = RunId(0x1234_abcd);
        assert_eq!(id.reader_slot(0, 1), format!("{id}"));
        assert_eq!(id.reader_slot(0, 2), format!("{id}_2"));
        assert_eq!(id.reader_slot(1, 1), format!("{id}_1_2"));
        assert_eq!(id.reader_slot(1, 3), format!("{id}_1_2_3"));
        assert_eq!(RunId::of_pipeline_slot(&id.pipeline_slot()), Some(id));

        let mut names = HashSet::from([id.subscription_slot()]);
        for reader in 0..25 {
            for attempt in 1..25 {
                let name = id.reader_slot(reader, attempt);
                assert_eq!(RunId::owning(&name), Some(id), "{name}");
                assert_eq!(RunId::of_pipeline_slot(&name), None, "{name}");
                assert!(names.insert(name), "reader {reader}, attempt {attempt}");
            }
        }
    }
}
