//! What a rehearsal needs of the two servers. Their tables are compared once the schema is loaded.

use anyhow::{Context, Result};

use super::advice::{max_slot_wal_keep_size, open_prepared_transactions, replication_login};
use super::check::{Check, Checklist};
use super::common::leftovers;
use super::{Target, other_slots, publisher, resources, subscriber, subscribing};
use crate::model::RunId;
use crate::plan::{Plan, Source};
use crate::server::Topic::{Leftovers, Publications, Role, Settings, Slots, Usage};
use crate::server::{Facts, RunObjects, Server, Subscriber};

/// On either server, these follow the subscription and, at the end, compare the tables.
const SESSIONS: i64 = 8;

/// Looks both servers over. The subscriber's database is the one that the user named.
pub async fn survey(
    target: &Target,
    plan: &Plan,
    objects: RunObjects,
) -> Result<(Server, Subscriber)> {
    let run = RunId::random();
    let publisher = Server::survey(&target.publisher, run, objects.on_publisher).await?;
    let endpoint = target
        .subscriber
        .as_ref()
        .context("there is no subscriber")?;
    let found = Server::survey(endpoint, run, objects.on_subscriber).await;
    let subscriber = Subscriber::new(found.context("on the subscriber")?, &publisher, plan);
    Ok((publisher, subscriber))
}

pub async fn checks(publisher: &Server, subscriber: &Subscriber, plan: &Plan) -> Vec<Check> {
    let mut checks = on_publisher(publisher, &subscriber.server.facts, plan).await;
    for mut check in on_subscriber(subscriber, publisher, plan).await {
        check.text.insert_str(0, "on the subscriber: ");
        checks.push(check);
    }
    checks
}

async fn on_publisher(server: &Server, subscriber: &Facts, plan: &Plan) -> Vec<Check> {
    let facts = &server.facts;
    let mut list = Checklist::new(facts);
    list.add(&[Role], publisher::version(facts, plan));
    list.add(&[Settings], publisher::wal_level(facts, plan));
    list.add(&[Role], publisher::may_replicate(facts));
    if facts.may_replicate {
        list.add(&[], replication_login(server).await);
    }
    list.add(&[Settings], publisher::standby_names(facts, plan));
    if let Source::Publications(names) = &plan.source {
        for name in names {
            list.add(&[Publications], publisher::publication(facts, name));
        }
    }
    let copies = simultaneous_copies(subscriber);
    let slots = facts.slots.len() as i64;
    let slots = to_spare(
        facts,
        "replication slot",
        "max_replication_slots",
        slots,
        copies,
    );
    list.add(&[Settings, Slots], slots);
    let walsenders = to_spare(
        facts,
        "walsender",
        "max_wal_senders",
        facts.usage.walsenders,
        copies,
    );
    list.add(&[Settings, Usage], walsenders);
    list.add(&[Settings, Usage], resources::sessions(facts, SESSIONS));
    list.add(&[Usage], open_prepared_transactions(facts));
    list.add(&[Settings], max_slot_wal_keep_size(facts));
    list.add(&[Leftovers], leftovers(facts));
    for check in other_slots::checks(facts, plan) {
        list.add(&[Role, Settings, Slots], check);
    }
    list.checks
}

/// Returns how many tables a subscription of this server copies at once.
fn simultaneous_copies(subscriber: &Facts) -> i64 {
    let beside_apply_worker = subscriber.number("max_logical_replication_workers") - 1;
    subscriber
        .number("max_sync_workers_per_subscription")
        .min(beside_apply_worker)
        .max(0)
}

/// The subscription, our reader and each copy take one. One more is left for a backup or a standby.
fn to_spare(facts: &Facts, name: &'static str, setting: &str, used: i64, copies: i64) -> Check {
    let most = facts.number(setting);
    let needed = 2 + copies;
    if used + needed < most {
        return Check::ok(
            name,
            format!("{} of {most} free, for {needed}", most - used),
        );
    }
    let text = format!(
        "no {name} to spare: {used} of {setting} = {most} are taken, and a rehearsal takes up to \
         {needed} and leaves one for others. Free some, lower max_sync_workers_per_subscription on \
         the subscriber, or raise {setting} and restart the server"
    );
    Check::failure(name, text)
}

async fn on_subscriber(subscriber: &Subscriber, publisher: &Server, plan: &Plan) -> Vec<Check> {
    let server = &subscriber.server;
    let facts = &server.facts;
    let mut list = Checklist::new(facts);
    list.add(&[Role, Usage], version(server, publisher));
    list.add(&[Role, Settings], may_create_database(facts));
    list.add(&[Role], subscriber::may_subscribe(subscriber).await);
    list.add(
        &[Role],
        subscriber::way_to_publisher(subscriber, publisher, plan),
    );
    list.add(&[], subscriber::unknown_keywords(subscriber));
    subscribing::room_to_subscribe(&mut list, facts);
    if facts.number("max_sync_workers_per_subscription") == 0 {
        let text = "max_sync_workers_per_subscription is 0, so no table is ever copied: raise it";
        list.add(&[Settings], Check::failure("workers", text));
    }
    if server.system_id().is_none() {
        let text = format!(
            "its system identifier, by which walsoak's slots on the publisher are known, cannot be read: \
             run GRANT EXECUTE ON FUNCTION pg_control_system() TO {}",
            facts.quoted_role
        );
        list.add(&[Role], Check::failure("system identifier", text));
    }
    list.add(&[Settings, Usage], resources::sessions(facts, SESSIONS));
    list.add(&[Leftovers], leftovers(facts));
    list.checks
}

fn version(subscriber: &Server, publisher: &Server) -> Check {
    const NAME: &str = "server";
    let facts = &subscriber.facts;
    if facts.report.standby {
        return Check::failure(
            NAME,
            "it is a standby, which cannot subscribe: connect to a primary",
        );
    }
    if facts.major < publisher.facts.major {
        let text = format!(
            "PostgreSQL {} is older than the publisher's {}, whose schema it may not understand: \
             rehearse on the same version or a newer one",
            facts.major, publisher.facts.major
        );
        return Check::failure(NAME, text);
    }
    if subscriber.is_same_cluster(publisher) {
        let text = "it is the publisher's own server, where the copy would take disk space and \
                    write WAL that every slot retains: name another server, or `local`";
        return Check::failure(NAME, text);
    }
    Check::ok(NAME, format!("PostgreSQL {}", facts.report.version))
}

fn may_create_database(facts: &Facts) -> Check {
    const NAME: &str = "privileges";
    let role = &facts.quoted_role;
    if !facts.may_create_database {
        let text = format!("role {role} cannot make a database: run ALTER ROLE {role} CREATEDB");
        return Check::failure(NAME, text);
    }
    if facts.setting("default_transaction_read_only") == "on" {
        return Check::failure(
            NAME,
            "default_transaction_read_only is on: use a role that may write",
        );
    }
    Check::ok(NAME, format!("role {role} may make a database"))
}
