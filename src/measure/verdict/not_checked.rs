//! What a verdict does not cover.

use crate::measure::Snapshot;
use crate::model::{ConsumerKind, RehearsalReport};

fn of_rehearsal(run: &Snapshot, rehearsal: &RehearsalReport) -> Vec<String> {
    let mut entries = Vec::new();
    if rehearsal.ready != Some(true) {
        return entries;
    }
    if run.received() == Some(0) {
        entries.push("applying changes: no committed transaction arrived".into());
    } else if !run.plan().limits.limits_lag() {
        entries
            .push("lag against a limit: neither --max-p99-lag nor --max-behind was given".into());
    }
    if let Some(why) = &rehearsal.no_headroom {
        entries.push(format!("headroom: {why}"));
    }
    entries.push("the cutover, DDL, and the application on the new server".into());
    entries
}

/// Returns one entry for each thing that a reader of "pass" might take for granted.
pub fn not_checked(run: &Snapshot) -> Vec<String> {
    if let Some(rehearsal) = &run.rehearsal {
        return of_rehearsal(run, rehearsal);
    }
    let plan = run.plan();
    let verifies = plan.has_workload() && plan.has_reader();
    let mut entries = Vec::new();
    if !plan.limits.limits_lag() && run.capacity.is_none() {
        if verifies || plan.limits.max_retained_wal.is_some() {
            entries.push("lag: neither --max-p99-lag nor --max-behind was given".into());
        } else {
            entries.push("nothing was judged: no limit was given, and no row was verified".into());
        }
    }
    if let Some(slot) = run.consumer(ConsumerKind::Slot) {
        entries.push(format!(
            "delivery at {}: walsoak sees what it confirms, and not whether its consumer lost or \
             repeated rows, or takes every table (for a subscription, see pg_subscription_rel)",
            slot.id
        ));
        let feedback = slot.status.feedback.unwrap_or_default();
        if feedback.confirmations == 0 {
            entries.push(format!("{} under load: it confirmed nothing new", slot.id));
        }
    }
    if let Some(name) = plan.existing_subscription() {
        entries.push(format!(
            "the tables of subscription {name}: they were not compared with the publisher's"
        ));
        if !plan.has_reader() {
            entries.push("the lag of each commit: with --no-slot walsoak sees none".into());
        }
    }
    if run.subject().is_none() {
        entries.push("your own consumer: name one with --judge-slot or --subscriber".into());
    }
    if run.received() == Some(0) {
        entries.push("the stream: no committed transaction arrived".into());
    } else if plan.has_reader() && !verifies && plan.existing_subscription().is_none() {
        entries.push("the rows' content: only walsoak's own workload can be verified".into());
    }
    entries
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ConsumerId;

    fn topics(limits: &str, consumers: &[ConsumerId]) -> Vec<String> {
        let scenario = format!("[[load]]\nname = 'a'\nrate = 1\n[limits]\n{limits}");
        let entries = not_checked(&Snapshot::for_test(&scenario, consumers));
        let topic = |entry: &String| entry.split(':').next().unwrap().to_owned();
        entries.iter().map(topic).collect()
    }

    #[test]
    fn a_judged_slot_leaves_delivery_open_and_a_run_without_limits_says_so() {
        assert_eq!(
            topics("max_behind = '1s'", &[ConsumerId::slot("s")]),
            ["delivery at slot s", "slot s under load"]
        );
        assert_eq!(topics("", &[]), ["nothing was judged", "your own consumer"]);
    }
}
