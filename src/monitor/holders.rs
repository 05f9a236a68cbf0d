//! Finds the open transactions that keep other consumers' slots from letting go of WAL.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use crate::connect::Connection;
use crate::model::{RetentionCause, RunId, SlotRow};
use crate::server::{HOLDS_WAL_AFTER, oldest_open_transaction, within_answer_limit};
use crate::{Error, Lsn};

const INTERVAL: Duration = Duration::from_secs(5);
/// An error that will not pass by itself is not to fill the server's log.
const INTERVAL_AFTER_REFUSAL: Duration = Duration::from_secs(600);
/// Slots with the same `catalog_xmin` share a query, and one look makes no more than these.
const MOST_QUERIES: usize = 4;

#[derive(Default)]
pub struct Holders {
    /// This describes the transaction that holds each slot back, if one does.
    pub by_slot: BTreeMap<String, String>,
    due: Option<Instant>,
}

impl Holders {
    /// Takes one poll of the slots, and asks the server if that is due.
    pub async fn update(
        &mut self,
        connection: &mut Connection,
        slots: &[SlotRow],
        flush: Lsn,
    ) -> Result<(), Error> {
        let trailing = trailing_slots(slots, flush);
        self.by_slot
            .retain(|name, _| trailing.iter().any(|slot| slot.name == *name));
        let now = Instant::now();
        if trailing.is_empty() || self.due.is_some_and(|due| now < due) {
            return Ok(());
        }
        self.due = Some(now + INTERVAL);
        self.by_slot.clear();
        match within_answer_limit(self.look(connection, &trailing)).await {
            Err(error) if error.leaves_session_ready() => {
                tracing::warn!(%error, "cannot look for open transactions");
                self.due = Some(now + INTERVAL_AFTER_REFUSAL);
                Ok(())
            }
            result => result,
        }
    }

    async fn look(&mut self, connection: &mut Connection, slots: &[&SlotRow]) -> Result<(), Error> {
        let mut by_xmin = HashMap::new();
        for slot in slots {
            let xmin = slot.catalog_xmin_age;
            if by_xmin.len() < MOST_QUERIES && !by_xmin.contains_key(&xmin) {
                let found = oldest_open_transaction(connection, &slot.name, Some(HOLDS_WAL_AFTER));
                by_xmin.insert(xmin, found.await?);
            }
            if let Some(Some(holder)) = by_xmin.get(&xmin) {
                self.by_slot.insert(slot.name.clone(), holder.clone());
            }
        }
        Ok(())
    }
}

/// Returns the user's slots whose consumers have confirmed most of what they retain, with the one
/// that retains most first.
fn trailing_slots(slots: &[SlotRow], flush: Lsn) -> Vec<&SlotRow> {
    let mut trailing = Vec::new();
    for slot in slots {
        if RunId::owning(&slot.name).is_none()
            && RetentionCause::of(slot, flush, None) == RetentionCause::RestartTrails
        {
            trailing.push(slot);
        }
    }
    trailing.sort_by_key(|slot| slot.restart_lsn);
    trailing
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_transaction_is_looked_for_only_where_the_consumer_is_not_the_cause() {
        let slot = |name: &str, restart, confirmed: Option<u64>| SlotRow {
            name: name.into(),
            restart_lsn: Some(Lsn(restart)),
            confirmed_flush_lsn: confirmed.map(Lsn),
            ..SlotRow::default()
        };
        let slots = [
            slot("held", 500, Some(990)),
            slot("slow", 100, Some(200)),
            slot("physical", 100, None),
            slot("held_for_longer", 100, Some(1000)),
            slot(&RunId(1).reader_slot(0, 1), 100, Some(1000)),
        ];
        let trailing = trailing_slots(&slots, Lsn(1000));
        let names: Vec<&str> = trailing.iter().map(|slot| slot.name.as_str()).collect();
        assert_eq!(names, ["held_for_longer", "held"]);
    }
}
