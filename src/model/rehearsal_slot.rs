//! The slot of a rehearsal's subscription, whose name says which other slots are the rehearsal's.
//!
//! A subscription makes a permanent slot for each table that it copies, and names it
//! `pg_SUBSCRIPTION_sync_TABLE_SYSTEM` (`ReplicationSlotNameForTablesync` in tablesync.c). Our slot
//! has the first and the last of those numbers in its name. So the publisher alone tells ours from
//! another subscriber's, even when our subscriber is gone.

use std::fmt;

use super::run_id::RunId;

/// It displays as its name, which is at most 54 bytes long.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RehearsalSlot {
    pub run: RunId,
    pub subscription_oid: u32,
    /// This is the subscriber's system identifier.
    pub system_id: u64,
}

impl RehearsalSlot {
    pub fn named(name: &str) -> Option<RehearsalSlot> {
        let mut numbers = name.rsplit('_');
        let slot = RehearsalSlot {
            run: RunId::owning(name)?,
            system_id: numbers.next()?.parse().ok()?,
            subscription_oid: numbers.next()?.parse().ok()?,
        };
        if slot.to_string() != name {
            return None;
        }
        Some(slot)
    }

    /// Returns the slot of `run` among those with these names.
    pub fn among<'n>(run: RunId, names: impl Iterator<Item = &'n String>) -> Option<RehearsalSlot> {
        let mut slots = names.filter_map(|name| RehearsalSlot::named(name));
        slots.find(|slot| slot.run == run)
    }

    /// Whether its subscription would give this name to the slot for a table's copy.
    pub fn has_sync_slot(self, name: &str) -> bool {
        let prefix = format!("pg_{}_sync_", self.subscription_oid);
        let suffix = format!("_{}", self.system_id);
        let table = name
            .strip_prefix(&prefix)
            .and_then(|rest| rest.strip_suffix(&suffix));
        table.is_some_and(|table| table.parse::<u32>().is_ok())
    }
}

impl fmt::Display for RehearsalSlot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slot = self.run.subscription_slot();
        write!(f, "{slot}_{}_{}", self.subscription_oid, self.system_id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_fits_and_tells_our_sync_slots_from_all_others() {
        let longest = RehearsalSlot {
            run: RunId(7),
            subscription_oid: u32::MAX,
            system_id: u64::MAX,
        };
        assert!(longest.to_string().len() < 64);
        assert_eq!(RehearsalSlot::named(&longest.to_string()), Some(longest));
        for other in [
            RunId(7).reader_slot(2, 3),
            RunId(7).subscription_slot(),
            "a_0_1_2".into(),
        ] {
            assert_eq!(RehearsalSlot::named(&other), None, "{other}");
        }

        let slot = RehearsalSlot {
            run: RunId(7),
            subscription_oid: 16400,
            system_id: 77,
        };
        assert!(slot.has_sync_slot("pg_16400_sync_16390_77"));
        for other in [
            "pg_164000_sync_16390_77",
            "pg_16400_sync_16390_177",
            "pg_16400_sync_16390_771",
            "pg_16400_sync_1_2_77",
            "pg_16400_sync_77",
        ] {
            assert!(!slot.has_sync_slot(other), "{other}");
        }
    }
}
