//! Finds which publications the consumer of each slot reads. A slot does not record that, so the
//! only evidence is the [`START_REPLICATION`] command of its walsender.
//!
//! [`START_REPLICATION`]: https://www.postgresql.org/docs/current/protocol-replication.html#PROTOCOL-REPLICATION-START-REPLICATION-SLOT-LOGICAL

use super::run_lock::living_runs;
use super::start_command::publication_names;
use crate::Error;
use crate::connect::Connection;
use crate::model::{RehearsalSlot, RunId};

const SLOTS: &str = "
    SELECT slot_name, active, query, octet_length(query),
        pg_size_bytes(current_setting('track_activity_query_size'))
    FROM pg_replication_slots LEFT JOIN pg_stat_activity ON pid = active_pid
    WHERE database = current_database() AND plugin = 'pgoutput' ORDER BY 1";

/// `pg_stat_activity` shows this in place of another role's query.
const HIDDEN_QUERY: &str = "<insufficient privilege>";
/// A query that was cut off lacks a terminator and up to three bytes of its last character.
const CUT_OFF_MARGIN_BYTES: usize = 4;

/// What can be seen of the publications that a slot's consumer reads.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reading {
    Publications(Vec<String>),
    Inactive,
    /// Only the consumer's own role and members of `pg_read_all_stats` see its query.
    Hidden,
    /// Its query is longer than `track_activity_query_size`.
    CutOff,
    /// Its query is not a command that we can read for certain.
    Unclear,
}

impl Reading {
    fn of(query: &str, bytes: usize, limit_bytes: usize) -> Reading {
        if query == HIDDEN_QUERY {
            return Reading::Hidden;
        }
        match publication_names(query) {
            Some(names) => Reading::Publications(names),
            None if bytes + CUT_OFF_MARGIN_BYTES >= limit_bytes => Reading::CutOff,
            None => Reading::Unclear,
        }
    }

    /// Returns whether the consumer reads `publication`, unless that cannot be seen.
    pub fn includes(&self, publication: &str) -> Option<bool> {
        match self {
            Reading::Publications(names) => Some(names.iter().any(|name| name == publication)),
            _ => None,
        }
    }
}

/// A pgoutput slot of this database.
#[derive(Debug, Clone)]
pub struct SlotReader {
    pub slot: String,
    pub reading: Reading,
    /// Whether it is a living run's, whose consumer no row of an unknown table can stop.
    pub is_of_living_run: bool,
}

pub async fn slot_readers(connection: &mut Connection) -> Result<Vec<SlotReader>, Error> {
    // The slots are listed first, since a run takes its lock before it makes one.
    let rows = connection.query(SLOTS).await?;
    let living = living_runs(connection).await?;
    let mut readers = Vec::new();
    for row in rows {
        let slot: String = row.get(0)?;
        let mut reading = Reading::Inactive;
        if row.is(1)? {
            let query: String = row.optional(2)?.unwrap_or_default();
            reading = Reading::of(&query, row.optional(3)?.unwrap_or(0), row.get(4)?);
        }
        let owner = RunId::owning(&slot);
        let is_alive = living.iter().any(|run| Some(run.id) == owner);
        // A rehearsal's slot feeds a native subscription to the user's publications.
        let is_of_living_run = is_alive && RehearsalSlot::named(&slot).is_none();
        readers.push(SlotReader {
            slot,
            reading,
            is_of_living_run,
        });
    }
    Ok(readers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_that_cannot_be_read_has_a_cause() {
        let whole = "START_REPLICATION SLOT s LOGICAL 0/0 (publication_names 'a,b')";
        let reading = |query: &str, limit| Reading::of(query, query.len(), limit);
        assert_eq!(reading(whole, whole.len() + 1).includes("b"), Some(true));
        assert_eq!(reading(whole, 1024).includes("c"), Some(false));
        assert_eq!(reading(&whole[..58], 59), Reading::CutOff);
        assert_eq!(reading(HIDDEN_QUERY, 1024), Reading::Hidden);
        assert_eq!(reading("", 1024), Reading::Unclear);
    }
}
