//! What a plan needs of the publisher.

use super::check::{Check, Checklist};
use super::common::{leftovers, may_write, other_consumers, other_logical_slots};
use super::resources;
use crate::connect::WAL_LEVEL_ADVICE;
use crate::model::names::some_of;
use crate::model::{ServerRole, SlotRow};
use crate::plan::{Load, Plan, SlotPlan, Source};
use crate::server::Topic::{Leftovers, Publications, Role, Settings, Slots, Usage};
use crate::server::{Facts, is_synchronous_standby, lock_demand};

pub fn prerequisites(facts: &Facts, plan: &Plan) -> Vec<Check> {
    let mut list = Checklist::new(facts);
    list.add(&[Role], version(facts, plan));
    if plan.has_reader() || plan.has_workload() {
        list.add(&[Settings], wal_level(facts, plan));
    }
    if plan.has_reader() {
        reading(&mut list, facts, plan);
    }
    if plan.has_workload() {
        writing(&mut list, facts, plan);
    } else if plan.existing_subscription().is_some() {
        let needed = resources::other_sessions(plan);
        list.add(&[Settings, Usage], resources::sessions(facts, needed));
    }
    if let Some(name) = &plan.limits.judge_slot {
        list.add(&[Slots], slot_check(name, usable_slot(facts, name)));
    }
    list.add(&[Leftovers], leftovers(facts));
    list.checks
}

pub fn version(facts: &Facts, plan: &Plan) -> Check {
    const NAME: &str = "version";
    let is_standby = facts.report.standby;
    if is_standby && plan.has_workload() {
        let text = "this server is a standby, which takes no load: connect to the primary, or use \
                    watch";
        return Check::failure(NAME, text);
    }
    if is_standby && plan.has_reader() && facts.major < 16 {
        let text = "decoding on a standby needs PostgreSQL 16 or newer: connect to the primary";
        return Check::failure(NAME, text);
    }
    if plan.has_reader()
        && let Err(error) = plan.stream.options(facts.major, Vec::new(), false)
    {
        return Check::failure(NAME, error.to_string());
    }
    let role = if is_standby { ", a standby" } else { "" };
    Check::ok(NAME, format!("PostgreSQL {}{role}", facts.report.version))
}

pub fn wal_level(facts: &Facts, plan: &Plan) -> Check {
    const NAME: &str = "wal_level";
    let level = facts.setting(NAME);
    // From PostgreSQL 19 on, a logical slot on the primary raises the level that is in effect.
    let effective = facts.setting("effective_wal_level");
    if effective == "logical" || (effective.is_empty() && level == "logical") {
        return Check::ok(NAME, "logical");
    }
    if effective == "replica" {
        return wal_level_on_demand(facts, plan);
    }
    let text = format!("wal_level is {level}. {WAL_LEVEL_ADVICE}");
    if plan.has_reader() {
        Check::failure(NAME, text)
    } else {
        Check::warning(NAME, text)
    }
}

fn wal_level_on_demand(facts: &Facts, plan: &Plan) -> Check {
    const NAME: &str = "wal_level";
    if !plan.has_reader() {
        return Check::ok(NAME, "replica, until a consumer makes a logical slot");
    }
    if facts.report.standby {
        let text = "effective_wal_level is replica, and a slot on a standby cannot raise it: on \
                    the primary, make a logical slot or set wal_level = logical";
        return Check::failure(NAME, text);
    }
    let text = "wal_level is replica, so walsoak's slot turns on logical WAL for the whole cluster: \
                every database writes more WAL until the last logical slot is gone";
    Check::warning(NAME, text)
}

fn reading(list: &mut Checklist, facts: &Facts, plan: &Plan) {
    let mut replication = may_replicate(facts);
    if !facts.may_replicate && plan.command == "watch" && plan.existing_subscription().is_some() {
        replication.text += ", or pass --no-slot";
    }
    list.add(&[Role], replication);
    list.add(&[Settings, Usage], resources::walsenders(facts, plan));
    list.add(&[Settings], standby_names(facts, plan));
    if !matches!(plan.slot, SlotPlan::Consume(_)) {
        list.add(&[Settings, Slots], resources::slots(facts, plan));
    }
    if plan.failover_slot {
        list.add(&[Role, Settings], failover_slot(facts));
    }
    // A subscription's slot has a check of its own.
    if let SlotPlan::Copy(name) = &plan.slot
        && plan.existing_subscription().is_none()
    {
        list.add(&[Role, Slots], slot_check(name, local_slot(facts, name)));
    }
    if let SlotPlan::Consume(name) = &plan.slot {
        let found = consumable_slot(facts, plan, name);
        list.add(&[Role, Slots], slot_check(name, found));
    }
    if let Source::Publications(names) = &plan.source {
        for name in names {
            list.add(&[Publications], publication(facts, name));
        }
    }
}

fn failover_slot(facts: &Facts) -> Check {
    const NAME: &str = "failover slot";
    if facts.major < 17 {
        let text = format!(
            "--failover-slot needs PostgreSQL 17 or newer, and this server is {}, where a failover \
             loses every logical slot. Leave it out: the run then goes on with a gap",
            facts.major
        );
        return Check::failure(NAME, text);
    }
    if facts.report.standby {
        return Check::failure(
            NAME,
            "a standby cannot make a failover slot: connect to the primary",
        );
    }
    if facts.setting("synchronized_standby_slots").is_empty() {
        let text = "synchronized_standby_slots is empty, so a consumer can receive commits that no \
                    standby has, and that a failover then undoes: list the standby's slot there";
        return Check::warning(NAME, text);
    }
    Check::ok(
        NAME,
        "it waits for the standbys in synchronized_standby_slots",
    )
}

pub fn may_replicate(facts: &Facts) -> Check {
    const NAME: &str = "replication";
    let role = &facts.quoted_role;
    if facts.may_replicate {
        return Check::ok(NAME, format!("role {role} may replicate"));
    }
    let text = format!(
        "role {role} lacks the REPLICATION attribute: run ALTER ROLE {role} REPLICATION (on RDS: \
         GRANT rds_replication TO {role})"
    );
    Check::failure(NAME, text)
}

pub fn standby_names(facts: &Facts, plan: &Plan) -> Check {
    const NAME: &str = "synchronous standby";
    let names = facts.setting("synchronous_standby_names");
    let us = &facts.application_name;
    let would_be_one = is_synchronous_standby(names, us);
    match (would_be_one, plan.stream.synchronous) {
        (false, false) => Check::ok(NAME, "walsoak would not be one"),
        (true, false) => Check::failure(
            NAME,
            format!(
                "synchronous_standby_names = '{names}' would make walsoak a synchronous standby, \
             delaying commits and vouching for data that it never stores. List the real \
             standbys by name, or pass --synchronous"
            ),
        ),
        (false, true) => Check::failure(
            NAME,
            format!(
                "--synchronous needs {us} in synchronous_standby_names, which is '{names}'; \
             walsoak does not change it"
            ),
        ),
        (true, true) => Check::warning(
            NAME,
            "commits on the publisher now wait for walsoak and, while it is away, for another \
             standby",
        ),
    }
}

pub fn publication(facts: &Facts, name: &str) -> Check {
    const NAME: &str = "publication";
    let Some(publication) = facts.publication(name) else {
        let known = some_of(facts.publications.iter().map(|known| &known.name));
        let database = &facts.database;
        let text =
            format!("publication {name:?} does not exist in database {database}; it has: {known}");
        return Check::failure(NAME, text);
    };
    if publication.publishes_via_root && facts.has_rearranged_partition {
        let text = format!(
            "publication {name:?} has publish_via_partition_root, and a partition in this database \
             has its columns in other places than its parent. PostgreSQL 14 can crash when any \
             consumer reads such a partition during DDL: run no DDL meanwhile, or publish the \
             partitions themselves"
        );
        return Check::warning(NAME, text);
    }
    Check::ok(NAME, name)
}

fn slot_check(name: &str, found: Result<&SlotRow, String>) -> Check {
    match found {
        Ok(_) => Check::ok("slot", name),
        Err(text) => Check::failure("slot", text),
    }
}

/// Finds a logical slot that is still valid.
fn usable_slot<'f>(facts: &'f Facts, name: &str) -> Result<&'f SlotRow, String> {
    let logical = facts.slots.iter().filter(|slot| slot.plugin.is_some());
    let Some(slot) = logical.clone().find(|slot| slot.name == name) else {
        let known = some_of(logical.map(|slot| &slot.name));
        return Err(format!(
            "there is no logical slot {name:?}; the server has: {known}"
        ));
    };
    if slot.invalidated {
        return Err(format!(
            "slot {name} has been invalidated: its consumer needs a new one"
        ));
    }
    Ok(slot)
}

/// Finds a usable slot of the database that we are connected to.
fn local_slot<'f>(facts: &'f Facts, name: &str) -> Result<&'f SlotRow, String> {
    let slot = usable_slot(facts, name)?;
    if slot.database != facts.database {
        return Err(format!(
            "slot {name} belongs to database {}: connect to that one",
            slot.database
        ));
    }
    Ok(slot)
}

fn consumable_slot<'f>(facts: &'f Facts, plan: &Plan, name: &str) -> Result<&'f SlotRow, String> {
    const REMEDY: &str = "--copy-slot reads it without changing it";
    let slot = local_slot(facts, name)?;
    if slot.plugin.as_deref() != Some("pgoutput") {
        return Err(format!("slot {name} does not use pgoutput: {REMEDY}"));
    }
    if slot.active {
        return Err(format!(
            "slot {name} is in use by another consumer: {REMEDY}"
        ));
    }
    if plan.stream.two_phase && !slot.two_phase {
        return Err(format!("--two-phase would stick to slot {name}: {REMEDY}"));
    }
    Ok(slot)
}

fn writing(list: &mut Checklist, facts: &Facts, plan: &Plan) {
    list.add(&[Role, Settings], may_write(facts));
    let accepted = plan.add_to_publication.as_deref();
    let others = other_consumers(facts, ServerRole::Publisher, accepted);
    list.add(&[Role, Publications, Slots], others);
    list.add(&[Settings, Usage], resources::connections(facts, plan));
    let locks = lock_demand::on_publisher(plan);
    list.add(&[Settings, Usage], resources::locks(facts, locks));
    let has_savepoints = plan
        .loads
        .iter()
        .any(|load| load.transaction.savepoint_rows.is_some());
    let has_subscribers = plan.subscriber.is_some()
        || plan.pipeline.is_some()
        || !other_logical_slots(facts).is_empty();
    if facts.major >= 18 && has_savepoints && has_subscribers {
        let text = "if a writer is cut off in a large transaction with savepoints, PostgreSQL 18 \
                    can send subscribers of this database a message that crashes them, and \
                    Debezium at every start: a workload without savepoints is safe from that";
        list.add(&[], Check::warning("savepoints", text));
    }
    let preparing_writers = resources::preparing_writers(plan);
    for load in &plan.loads {
        let check = match unmet_need(facts, load, preparing_writers) {
            Some(need) => Check::failure("load", need),
            None => Check::ok("load", load.name.to_string()),
        };
        list.add(&[Settings, Usage], check);
    }
}

/// Says which version or setting a load needs, if the server lacks it. `preparing_writers` counts
/// those of all the loads that would run, this one included.
pub fn unmet_need(facts: &Facts, load: &Load, preparing_writers: i64) -> Option<String> {
    let name = &load.name;
    let shape = &load.transaction;
    if (shape.row_filter.is_some() || shape.column_list) && facts.major < 15 {
        return Some(format!(
            "load {name} needs PostgreSQL 15 or newer for its row filter or column list, and this \
             server is {}",
            facts.major
        ));
    }
    if shape.prepared.is_above_zero()
        && let Some(lack) = resources::lack_of_prepared_transactions(facts, preparing_writers)
    {
        return Some(format!("load {name} needs {lack}"));
    }
    None
}

#[cfg(test)]
mod tests {
    use super::super::check::CheckStatus;
    use super::*;

    #[test]
    fn a_wal_level_that_rises_on_demand_is_a_warning_and_on_a_standby_a_failure() {
        let reads = Plan {
            source: Source::OwnPublication,
            ..Plan::default()
        };
        for (level, effective, is_standby, expected) in [
            ("replica", "replica", false, CheckStatus::Warning),
            ("replica", "replica", true, CheckStatus::Failure),
            ("logical", "replica", true, CheckStatus::Failure),
            ("replica", "logical", false, CheckStatus::Ok),
            ("replica", "logical", true, CheckStatus::Ok),
            ("minimal", "minimal", false, CheckStatus::Failure),
            ("replica", "", false, CheckStatus::Failure),
            ("logical", "", true, CheckStatus::Ok),
        ] {
            let mut facts = Facts::default();
            facts.report.standby = is_standby;
            let settings = &mut facts.report.settings;
            settings.insert("wal_level".into(), level.into());
            settings.insert("effective_wal_level".into(), effective.into());
            let check = wal_level(&facts, &reads);
            assert_eq!(check.status, expected, "{level} {effective} {is_standby}");
        }
    }
}
