//! The part of the cleanup that concerns former primaries and standbys.

use std::time::{Duration, Instant};

use super::Observer;
use crate::Error;
use crate::connect::Settings;
use crate::model::Note;
use crate::model::names::some_of;
use crate::plan::Plan;
use crate::server::{OtherHost, Server, within_answer_limit};

/// A standby drops its copy of a slot at its next round of synchronization. After a load that comes
/// within this time, and otherwise within 30 s (`wait_for_slot_activity` in slotsync.c).
const SYNC_WAIT: Duration = Duration::from_secs(5);
const SYNC_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Call this once the primary has been cleaned. It returns a warning for whatever may remain.
pub async fn clean_other_hosts(
    publisher: &Server,
    plan: &Plan,
    observer: &mut dyn Observer,
) -> Vec<String> {
    let mut warnings = Vec::new();
    if !publisher.has_failed_over() && !plan.failover_slot {
        return warnings;
    }
    if plan.makes_durable_slots() {
        let dropping = async { Ok(publisher.drop_slots_on_former_primaries().await) };
        for line in within_answer_limit(dropping).await.unwrap_or_default() {
            observer.note(&Note::Info(line));
        }
        let hosts = publisher.uncleaned_former_primaries();
        if !hosts.is_empty() {
            warnings.push(describe_left_slots(publisher, plan, &some_of(hosts)));
        }
    }
    for host in publisher.all_hosts() {
        match within_answer_limit(clean_host(publisher, &host, plan)).await {
            Ok(copies) if copies.is_empty() => {}
            Ok(copies) => warnings.push(format!(
                "the standby {} still has its copy of slot {}, which only it can drop. It does so \
                 when it next synchronizes its slots, or at SELECT pg_sync_replication_slots()",
                host.first_host(),
                some_of(copies)
            )),
            Err(error) => tracing::info!(host = host.first_host(), %error, "cannot clean a host"),
        }
    }
    warnings
}

/// Returns the synchronized copies of our slots that the host still has.
async fn clean_host(
    publisher: &Server,
    host: &Settings,
    plan: &Plan,
) -> Result<Vec<String>, Error> {
    let Some(mut other) = OtherHost::reach(publisher, host).await? else {
        return Ok(Vec::new());
    };
    if !plan.keep_objects {
        other.remove_tables(publisher.run_id).await?;
    }
    let began = Instant::now();
    loop {
        let copies = other
            .slots(|run| run == publisher.run_id)
            .await?
            .synchronized;
        if copies.is_empty() || began.elapsed() > SYNC_WAIT {
            other.close();
            return Ok(copies);
        }
        tokio::time::sleep(SYNC_POLL_INTERVAL).await;
    }
}

fn describe_left_slots(publisher: &Server, plan: &Plan, hosts: &str) -> String {
    let id = publisher.run_id;
    let mut danger = "they keep retaining WAL";
    if plan.failover_slot {
        danger = "they keep retaining WAL, and once it rejoins as a standby they can stop the \
                  synchronization of your own slots there";
    }
    format!(
        "the slots {id}_… may be left on the former primary, which can no longer be reached at \
         {hosts}. Unless it is rebuilt, {danger}. On that server, run SELECT \
         pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name LIKE '{id}%'. \
         If it comes back as a primary, `walsoak clean` also removes the run's tables and prepared \
         transactions there"
    )
}
