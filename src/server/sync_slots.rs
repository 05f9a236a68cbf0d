//! Finds the slots with which a rehearsal's subscription copies tables, and frees them.

use crate::Error;
use crate::connect::Connection;
use crate::model::RehearsalSlot;

/// A clone of our subscriber has its system identifier, and could give a subscription the same OID.
/// But its worker's walsender would go by the name of the slot, and ours go by the run's id.
const NOT_ANOTHERS: &str = "
    SELECT slot_name FROM pg_replication_slots
    WHERE database = current_database() AND plugin = 'pgoutput'
        AND slot_name::text NOT IN (SELECT application_name FROM pg_stat_replication
            WHERE application_name IS NOT NULL)
    ORDER BY 1";

pub(super) async fn sync_slots_of(
    admin: &mut Connection,
    slot: RehearsalSlot,
) -> Result<Vec<String>, Error> {
    let mut names: Vec<String> = admin.query_column(NOT_ANOTHERS).await?;
    names.retain(|name| slot.has_sync_slot(name));
    Ok(names)
}

/// Ends the walsenders of the subscription, and returns whether it had any. One that is sending a
/// table holds no slot, but it does hold a snapshot.
pub(super) async fn end_walsenders(
    admin: &mut Connection,
    slot: RehearsalSlot,
) -> Result<bool, Error> {
    let sql = format!(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_replication WHERE application_name = '{}'",
        slot.run
    );
    Ok(!admin.query(&sql).await?.is_empty())
}
