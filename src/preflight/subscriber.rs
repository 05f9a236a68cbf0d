//! What a plan needs of the subscriber.

use super::check::{Check, Checklist};
use super::common::{leftovers, may_write, other_consumers};
use super::{could_not_check, existing, resources};
use crate::model::ServerRole;
use crate::plan::Plan;
use crate::server::Topic::{Leftovers, Publications, Role, Settings, Slots, Usage};
use crate::server::{Facts, Server, Subscriber, lock_demand};
use crate::sqlstate::INSUFFICIENT_PRIVILEGE;

/// For each of these major versions, a subscription ignores the `options` in its connection string
/// before this minor version: `libpqrcv_connect` in libpqwalreceiver.c replaces them with its own.
const HONOURS_OPTIONS_SINCE: [(u32, u32); 4] = [(15, 16), (16, 12), (17, 8), (18, 2)];

pub async fn prerequisites(subscriber: &Subscriber, publisher: &Server, plan: &Plan) -> Vec<Check> {
    let facts = &subscriber.server.facts;
    if let Some(subscription) = &subscriber.existing {
        return existing::checks(subscription, &subscriber.server, publisher, plan).await;
    }
    let mut locks = lock_demand::on_subscriber(plan);
    if subscriber.server.is_same_cluster(publisher) {
        locks += lock_demand::on_publisher(plan);
    }
    let mut list = Checklist::new(facts);
    list.add(&[Role, Usage], version(&subscriber.server, publisher, plan));
    list.add(&[Role, Settings], may_write(facts));
    list.add(&[Role], may_subscribe(subscriber).await);
    list.add(&[Role], way_to_publisher(subscriber, publisher, plan));
    list.add(&[], unknown_keywords(subscriber));
    list.add(&[], decoding_work_mem(facts, plan));
    list.add(&[Settings, Usage], workers(facts));
    list.add(&[Settings, Usage], two_phase(facts, &publisher.facts, plan));
    list.add(&[Settings, Usage], resources::locks(facts, locks));
    let others = other_consumers(facts, ServerRole::Subscriber, None);
    list.add(&[Role, Publications, Slots], others);
    list.add(&[Leftovers], leftovers(facts));
    for check in &mut list.checks {
        check.text.insert_str(0, "on the subscriber: ");
    }
    list.checks
}

fn version(subscriber: &Server, publisher: &Server, plan: &Plan) -> Check {
    const NAME: &str = "version";
    let facts = &subscriber.facts;
    if facts.report.standby {
        return Check::failure(
            NAME,
            "it is a standby, which cannot subscribe: connect to a primary",
        );
    }
    if subscriber.is_same_cluster(publisher) && facts.database == publisher.facts.database {
        let text =
            "it is the publisher's own database: name another database or server, or `local`";
        return Check::failure(NAME, text);
    }
    if let Err(error) = plan.stream.options(facts.major, Vec::new(), false) {
        return Check::failure(NAME, error.to_string());
    }
    if plan
        .loads
        .iter()
        .any(|load| load.transaction.publication_race)
    {
        return Check::failure(
            NAME,
            "it cannot follow a publication_race: leave --subscriber out",
        );
    }
    Check::ok(NAME, format!("PostgreSQL {}", facts.report.version))
}

pub async fn may_subscribe(subscriber: &Subscriber) -> Check {
    const NAME: &str = "subscriptions";
    let facts = &subscriber.server.facts;
    let role = &facts.quoted_role;
    let permitted = Check::ok(NAME, format!("role {role} may subscribe"));
    if facts.may_subscribe {
        return permitted;
    }
    if facts.major >= 16 {
        let text =
            format!("role {role} cannot subscribe: run GRANT pg_create_subscription TO {role}");
        return Check::failure(NAME, text);
    }
    // Managed services let their administrators subscribe, which no catalog shows.
    match subscriber.try_subscribing().await {
        Ok(()) => permitted,
        Err(error) if error.sqlstate() == Some(INSUFFICIENT_PRIVILEGE) => {
            let text = format!(
                "role {role} cannot subscribe: {error}. Connect as a superuser, or as a managed \
                 service's administrator"
            );
            Check::failure(NAME, text)
        }
        Err(error) => {
            let text = format!("the right to subscribe {}", could_not_check(&error));
            Check::warning(NAME, text)
        }
    }
}

pub fn unknown_keywords(subscriber: &Subscriber) -> Option<Check> {
    let left_out = &subscriber.link.left_out;
    if left_out.is_empty() {
        return None;
    }
    let text = format!(
        "PostgreSQL {} is too old for the {} in the publisher's connection string, so the \
         subscription connects without that",
        subscriber.server.facts.major,
        left_out.join(", ")
    );
    Some(Check::warning("connection string", text))
}

fn decoding_work_mem(facts: &Facts, plan: &Plan) -> Option<Check> {
    let size = plan.stream.decoding_work_mem?;
    let mut versions = HONOURS_OPTIONS_SINCE.into_iter();
    let (major, minor) = versions.find(|(major, _)| *major == facts.major)?;
    if facts.minor() >= minor {
        return None;
    }
    let text = format!(
        "before PostgreSQL {major}.{minor} a subscription cannot ask for \
         logical_decoding_work_mem, so its walsender does not get the {size} that walsoak's readers' do, \
         and may stream or spill less: upgrade it, or set that for the role on the publisher"
    );
    Some(Check::warning("decoding memory", text))
}

/// Checks the room for the transactions that the subscription prepares.
fn two_phase(facts: &Facts, publisher: &Facts, plan: &Plan) -> Option<Check> {
    const NAME: &str = "two-phase";
    let writers = resources::preparing_writers(plan);
    // A version that cannot do what was asked has failed the check of versions.
    let major = facts.major.min(publisher.major);
    let options = plan.stream.options(major, Vec::new(), writers > 0).ok()?;
    if !options.two_phase {
        return None;
    }
    if !plan.stream.two_phase && facts.number("max_prepared_transactions") == 0 {
        let text = "max_prepared_transactions is 0, so the subscription gets prepared transactions \
                    only once they commit: raise it and restart the server";
        return Some(Check::warning(NAME, text));
    }
    let lack = resources::lack_of_prepared_transactions(facts, writers.max(1));
    Some(match lack {
        Some(lack) => Check::failure(NAME, format!("two-phase needs {lack}")),
        None => Check::ok(NAME, "there is room for the prepared transactions"),
    })
}

pub fn way_to_publisher(subscriber: &Subscriber, publisher: &Server, plan: &Plan) -> Check {
    const NAME: &str = "way to the publisher";
    let facts = &subscriber.server.facts;
    if facts.major >= 16 && !facts.is_superuser && !subscriber.link.has_password() {
        let text = format!(
            "role {} is no superuser, so its subscription must log in with a password: put one in \
             the publisher's connection string",
            facts.quoted_role
        );
        return Check::failure(NAME, text);
    }
    if plan
        .subscriber
        .as_ref()
        .is_some_and(|plan| plan.publisher_address.is_some())
    {
        return Check::ok(NAME, "as --publisher-address says");
    }
    if publisher.settings.is_loopback() && !subscriber.server.settings.is_loopback() {
        let text = "the publisher's address means another machine there: say how it sees the \
                    publisher with --publisher-address";
        return Check::failure(NAME, text);
    }
    Check::ok(NAME, "the same as walsoak's")
}

/// Each subscription needs an apply worker and a replication origin.
fn workers(facts: &Facts) -> Check {
    const NAME: &str = "workers";
    let origins = if facts.major >= 18 {
        "max_active_replication_origins"
    } else {
        "max_replication_slots"
    };
    for setting in ["max_logical_replication_workers", origins] {
        if facts.number(setting) <= facts.usage.subscriptions {
            let text = format!(
                "{setting} leaves no room for one more subscription: raise it and restart the \
                 server"
            );
            return Check::failure(NAME, text);
        }
    }
    Check::ok(NAME, "there is room for one more subscription")
}
