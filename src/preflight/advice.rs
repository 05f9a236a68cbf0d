//! What only `check` looks at, because a run finds it out by itself or does not depend on it.

use std::time::Instant;

use super::check::Check;
use super::could_not_check;
use crate::server::{Facts, Server, Topic, poll_position};
use crate::{Error, Timestamp};

const LARGEST_CLOCK_OFFSET_SECONDS: f64 = 1.0;

pub async fn gather(publisher: &Server) -> Vec<Check> {
    let facts = &publisher.facts;
    let mut checks = Vec::new();
    if facts.may_replicate {
        checks.push(replication_login(publisher).await);
    }
    if facts.knows(&[Topic::Settings, Topic::Usage]) {
        checks.push(prepared_transactions(facts));
    }
    if facts.knows(&[Topic::Settings]) {
        checks.push(max_slot_wal_keep_size(facts));
    }
    checks.push(match clock_offset(publisher).await {
        Ok(check) => check,
        // Every run needs the same query.
        Err(error) => Check::failure("WAL position", could_not_check(&error)),
    });
    checks
}

pub async fn replication_login(publisher: &Server) -> Check {
    const NAME: &str = "replication login";
    match publisher.replication(&[]).await {
        Ok(_) => Check::ok(NAME, "works"),
        Err(error) => Check::failure(NAME, error.to_string().replace('\n', ". ")),
    }
}

fn prepared_transactions(facts: &Facts) -> Check {
    const NAME: &str = "prepared transactions";
    let most = facts.number("max_prepared_transactions");
    if most == 0 {
        let text = "max_prepared_transactions is 0, so two-phase workloads cannot run: raise it \
                    and restart the server";
        return Check::warning(NAME, text);
    }
    open_prepared_transactions(facts)
        .unwrap_or_else(|| Check::ok(NAME, format!("0 open, of at most {most}")))
}

pub fn open_prepared_transactions(facts: &Facts) -> Option<Check> {
    let open = facts.usage.prepared_transactions;
    let text = format!("{open} are open, and making a slot waits for them: see pg_prepared_xacts");
    (open > 0).then(|| Check::warning("prepared transactions", text))
}

pub fn max_slot_wal_keep_size(facts: &Facts) -> Check {
    const NAME: &str = "max_slot_wal_keep_size";
    match facts.setting(NAME) {
        "-1" => Check::warning(
            NAME,
            "it is -1, so a forgotten slot can fill the disk: set it to what the disk can spare",
        ),
        size => Check::ok(NAME, size),
    }
}

async fn clock_offset(publisher: &Server) -> Result<Check, Error> {
    const NAME: &str = "clock offset";
    let mut admin = publisher.admin().await?;
    let first = poll_position(&mut admin).await?.clock;
    let clock = first.improved_by(poll_position(&mut admin).await?.clock);
    admin.close();
    let offset = clock.offset_seconds(Instant::now(), Timestamp::now());
    let text = format!("the server's clock is {offset:+.4} s from this machine's");
    if offset.abs() <= LARGEST_CLOCK_OFFSET_SECONDS {
        return Ok(Check::ok(NAME, text));
    }
    let text =
        format!("{text}. walsoak allows for that, but other tools do not: synchronize the clocks");
    Ok(Check::warning(NAME, text))
}
