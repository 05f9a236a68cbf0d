//! What a plan means for the slots that are not ours.

use super::check::Check;

use crate::model::{SlotRow, absent_standbys, standby_wait_text};
use crate::plan::Plan;
use crate::server::Facts;

const JUDGED_SLOT: &str = "judged slot";
pub const ABSENT_STANDBY: &str = "standby";

pub fn checks(facts: &Facts, plan: &Plan) -> Vec<Check> {
    let mut checks = Vec::new();
    if plan.writes_load() {
        checks.extend(facts.slots.iter().filter_map(near_invalidation));
    }
    if let Some(name) = &plan.limits.judge_slot
        && let Some(slot) = facts.slot(name)
        && slot.plugin.is_some()
    {
        checks.extend(receives_the_load(slot, facts, plan));
    }
    if let Some(names) = absent_standbys(facts.setting("synchronized_standby_slots"), &facts.slots)
        && let Some(text) = standby_wait_text(&names, &facts.slots)
    {
        checks.push(Check::warning(ABSENT_STANDBY, text));
    }
    checks
}

fn near_invalidation(slot: &SlotRow) -> Option<Check> {
    let reserve = slot.wal_reserve?;
    if slot.invalidated || !reserve.is_low(0) {
        return None;
    }
    let text = format!(
        "slot {} {reserve}: let its consumer catch up, drop the slot if it is unused, or raise the \
         setting",
        slot.name
    );
    Some(Check::failure("WAL reserve", text))
}

/// A slot that never gets the commits that it is judged by would pass without doing any work.
fn receives_the_load(slot: &SlotRow, facts: &Facts, plan: &Plan) -> Option<Check> {
    let name = &slot.name;
    let needs_our_commits = plan.has_workload() || plan.limits.max_p99_lag.is_some();
    if slot.database != facts.database && needs_our_commits {
        let text = format!(
            "slot {name} belongs to database {}, so it receives nothing that commits in {}: \
             connect to that database",
            slot.database, facts.database
        );
        return Some(Check::failure(JUDGED_SLOT, text));
    }
    if !plan.has_workload() || !slot.needs_publications() {
        return None;
    }
    // The checks of that publication go by what the slot is seen to read.
    if plan.add_to_publication.is_some() {
        return None;
    }
    // Our tables do not exist yet, so no publication that is being read can hold them.
    if slot.active && !plan.keep_objects {
        return Some(lacks_the_load(name));
    }
    Some(may_lack_the_load(name))
}

pub fn lacks_the_load(slot: &str) -> Check {
    let text = format!(
        "the consumer of slot {slot} reads publications that lack walsoak's tables, so it would \
         receive none of this load. Name one that it reads with --add-to-publication, put load on \
         its own tables with `walsoak watch --judge-slot {slot} -- COMMAND`, or point it at the \
         publication that `walsoak load` makes"
    );
    Check::failure(JUDGED_SLOT, text)
}

pub fn may_lack_the_load(slot: &str) -> Check {
    let text = format!(
        "slot {slot} sends only what its consumer's publications hold. The run cannot pass unless \
         that consumer is seen to read one with walsoak's tables"
    );
    Check::warning(JUDGED_SLOT, text)
}
