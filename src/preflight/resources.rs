//! Whether a plan fits in what all of a server's users share. Every load, writer and consumer of
//! the plan counts, and so does what others have taken already.

use super::check::Check;
use crate::model::units::counted;
use crate::plan::{PipelinePlan, Plan};
use crate::server::Facts;

/// One session polls the apply worker, and one samples it.
pub const SESSIONS_ON_SUBSCRIBER: i64 = 2;

/// Something of which each reader needs one, and so do a subscription and a pipeline.
struct ConsumerResource {
    name: &'static str,
    setting: &'static str,
    used: i64,
    /// Whether the pipeline is yet to take one.
    for_pipeline: bool,
    remedy: &'static str,
}

impl ConsumerResource {
    fn check(self, facts: &Facts, plan: &Plan) -> Check {
        let ConsumerResource {
            name,
            setting,
            used,
            for_pipeline,
            remedy,
        } = self;
        let most = facts.number(setting);
        let needed =
            plan.readers() as i64 + i64::from(plan.makes_subscription()) + i64::from(for_pipeline);
        if used + needed < most {
            return Check::ok(name, format!("{} of {most} free", most - used));
        }
        if used + needed == most {
            let text = format!(
                "walsoak takes the last {name} of {setting} = {most}, so a backup or a new \
                 consumer will get none meanwhile"
            );
            return Check::warning(name, text);
        }
        let fewer = if plan.readers() > 1 {
            ", lower --readers"
        } else {
            ""
        };
        let text = format!(
            "no free {name}: {used} of {setting} = {most} are taken, and walsoak needs {needed}. \
             {remedy}{fewer}, or raise {setting} and restart the server"
        );
        Check::failure(name, text)
    }
}

pub fn walsenders(facts: &Facts, plan: &Plan) -> Check {
    let resource = ConsumerResource {
        name: "walsender",
        setting: "max_wal_senders",
        used: facts.usage.walsenders,
        for_pipeline: pipeline_makes_slot(plan) || pipeline_has_idle_slot(facts, plan),
        remedy: "Stop a consumer",
    };
    resource.check(facts, plan)
}

pub fn slots(facts: &Facts, plan: &Plan) -> Check {
    let resource = ConsumerResource {
        name: "replication slot",
        setting: "max_replication_slots",
        used: facts.slots.len() as i64,
        for_pipeline: pipeline_makes_slot(plan),
        remedy: "Drop one that is unused (see pg_replication_slots)",
    };
    resource.check(facts, plan)
}

fn pipeline_makes_slot(plan: &Plan) -> bool {
    plan.pipeline.as_ref().is_some_and(PipelinePlan::makes_slot)
}

fn pipeline_has_idle_slot(facts: &Facts, plan: &Plan) -> bool {
    let (Some(_), Some(name)) = (&plan.pipeline, &plan.limits.judge_slot) else {
        return false;
    };
    facts.slot(name).is_some_and(|slot| !slot.active)
}

/// Counts the sessions that a run can have beside its writers and walsenders.
pub fn other_sessions(plan: &Plan) -> i64 {
    let monitor = 1;
    // One makes and removes our objects. While slots are made, each reader asks what it waits for.
    let admin = plan.readers().max(1);
    let loads = plan.loads.iter();
    let altering_publication = loads.filter(|load| load.transaction.publication_race);
    let sampler = usize::from(plan.subscriber.is_some() || plan.limits.judge_slot.is_some());
    let published_tables = usize::from(plan.existing_subscription().is_some());
    let probe = usize::from(plan.pipeline.is_some());
    (monitor + admin + altering_publication.count() + sampler + published_tables + probe) as i64
}

/// Returns how many more sessions we may open, and what limits them.
fn free_connections(facts: &Facts) -> (i64, String) {
    let usage = &facts.usage;
    let on_server = facts.number("max_connections") - usage.reserved_connections - usage.sessions;
    let mut free = on_server;
    let mut limit = "max_connections".to_owned();
    if let Some(for_role) = usage.free_for_role
        && for_role < free
    {
        free = for_role;
        limit = format!("the CONNECTION LIMIT of role {}", facts.quoted_role);
    }
    if let Some(in_database) = usage.free_in_database
        && in_database < free
    {
        free = in_database;
        limit = format!("the CONNECTION LIMIT of database {}", facts.quoted_database);
    }
    (free.max(0), limit)
}

/// Checks the room for the sessions of a run without writers.
pub fn sessions(facts: &Facts, needed: i64) -> Check {
    const NAME: &str = "connections";
    let (free, limit) = free_connections(facts);
    if needed <= free {
        return Check::ok(
            NAME,
            format!("{free} free, for {}", counted(needed as u64, "session")),
        );
    }
    let text = format!(
        "there is no room for {}, with {free} free: raise {limit}",
        counted(needed as u64, "session")
    );
    Check::failure(NAME, text)
}

pub fn connections(facts: &Facts, plan: &Plan) -> Check {
    const NAME: &str = "connections";
    let (free, limit) = free_connections(facts);
    let writers = plan.writers() as i64;
    let others = other_sessions(plan);
    let counted_writers = counted(writers as u64, "writer");
    if writers + others <= free {
        return Check::ok(NAME, format!("{free} free, for {counted_writers}"));
    }
    let text = format!(
        "{counted_writers} and {others} more sessions do not fit in the {free} free connections: \
         lower --writers, or raise {limit}"
    );
    Check::failure(NAME, text)
}

/// Checks that the shared lock table has room for `needed` more entries.
///
/// The server also counts its workers and walsenders when it sizes the table. Their share is left
/// to others.
pub fn locks(facts: &Facts, needed: u64) -> Check {
    const NAME: &str = "locks";
    let per_transaction = facts.number("max_locks_per_transaction");
    let transactions = facts.number("max_connections") + facts.number("max_prepared_transactions");
    let size = per_transaction.saturating_mul(transactions);
    let free = size.saturating_sub(facts.usage.locks).max(0) as u64;
    if needed <= free {
        return Check::ok(NAME, format!("{free} free, for at most {needed}"));
    }
    let enough = (needed + facts.usage.locks.max(0) as u64).div_ceil(transactions.max(1) as u64);
    let text = format!(
        "the workload can take {needed} entries of the shared lock table, which has {free} free, \
         and other sessions would then fail too: use fewer tables or writers, or raise \
         max_locks_per_transaction from {per_transaction} to at least {enough} and restart the \
         server"
    );
    Check::failure(NAME, text)
}

/// Counts the writers that can each have a transaction prepared.
pub fn preparing_writers(plan: &Plan) -> i64 {
    let mut writers = 0;
    for load in &plan.loads {
        if load.transaction.prepared.is_above_zero() {
            writers += load.writers() as i64;
        }
    }
    writers
}

/// Says what is lacking, if the server has no room for `count` more prepared transactions.
pub fn lack_of_prepared_transactions(facts: &Facts, count: i64) -> Option<String> {
    let most = facts.number("max_prepared_transactions");
    let needed = facts.usage.prepared_transactions + count;
    if needed <= most {
        return None;
    }
    Some(format!(
        "max_prepared_transactions of at least {needed}, and it is {most}: raise it and restart \
         the server"
    ))
}
