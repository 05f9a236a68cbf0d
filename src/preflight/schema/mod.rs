//! Compares what a publisher sends with what a subscriber can take. A failure is what will stop
//! the copy or the apply. A warning is what will be slow, is not replicated, or cannot be told.

mod bounds;
mod columns;
mod findings;
mod identity;
mod pair;
mod partitions;
mod publisher;
mod rights;
mod tables;
mod type_fit;

use findings::Findings;
use pair::TablePair;

use super::check::{Check, CheckStatus};
use crate::server::catalog::{Published, Receiving};

/// What is known about the subscription, beyond the two schemas.
#[derive(Debug, Clone, Copy)]
pub struct Circumstances {
    /// This is false if the publication is yet to be made.
    pub is_published: bool,
    /// Whether the subscription logs in as the role whose rights were read on the publisher.
    pub knows_reader: bool,
    /// Whether it is owned by the role whose rights were read on the subscriber.
    pub knows_owner: bool,
}

/// Returns the failures, then the warnings, and then what is fine.
pub fn compare(
    publisher: &Published,
    subscriber: Option<&Receiving>,
    circumstances: Circumstances,
) -> Vec<Check> {
    let mut findings = Findings::default();
    for (sent, source) in publisher.tables() {
        let mut is_yet_to_be_copied = true;
        if let Some(subscriber) = subscriber
            && let Some(target) = tables::find_target(publisher, subscriber, source, &mut findings)
        {
            let pair = TablePair {
                publisher,
                subscriber,
                sent,
                source,
                target,
            };
            is_yet_to_be_copied = pair.is_yet_to_be_copied();
            tables::check(&pair, &mut findings);
            columns::check(&pair, &mut findings);
            partitions::check(&pair, &mut findings);
            identity::check(&pair, &mut findings);
            rights::check_writing(&pair, circumstances.knows_owner, &mut findings);
        }
        if is_yet_to_be_copied {
            let is_certain = circumstances.knows_reader;
            rights::check_reading(publisher, sent, source, is_certain, &mut findings);
        }
    }
    if subscriber.is_none() {
        publisher::foresee_subscriber(publisher, &mut findings);
    }
    publisher::check(publisher, circumstances.is_published, &mut findings);

    let mut checks = findings.into_checks();
    checks.push(extent(publisher.tables().count(), subscriber.is_some()));
    checks.sort_by_key(|check| match check.status {
        CheckStatus::Failure => 0,
        CheckStatus::Warning => 1,
        CheckStatus::Ok => 2,
    });
    checks
}

/// Says how much was looked at.
fn extent(tables: usize, has_subscriber: bool) -> Check {
    const NAME: &str = "tables";
    if tables == 0 {
        return Check::warning(NAME, "there are none to send: is this the right database?");
    }
    if has_subscriber {
        return Check::ok(NAME, format!("{tables} compared with the subscriber"));
    }
    let text = format!("{tables} read on the publisher only: --subscriber compares them");
    Check::ok(NAME, text)
}
