//! What a verdict does not cover.

use crate::measure::{ConsumerSnapshot, Snapshot};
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

fn of_pipeline(run: &Snapshot, pipeline: &ConsumerSnapshot) -> Vec<String> {
    let Some(report) = &pipeline.status.pipeline else {
        return Vec::new();
    };
    let mut entries = Vec::new();
    // Both are 0 once the pipeline has been drained, when what it still owes becomes `missing`.
    let behind_seconds = pipeline.status.behind.unwrap_or_default().seconds;
    if behind_seconds > 0.0 || report.overtaken_transactions > 0 {
        entries.push(
            "missing transactions in the pipeline: some had yet to come, and it was not read to \
             its end"
                .into(),
        );
    }
    entries.push(
        "the order of different keys in the pipeline: partitions keep only that of each key".into(),
    );
    entries.push("TRUNCATE in the pipeline: it may pass one on or skip it".into());
    if report.omits_deletes {
        entries.push("deletes in the pipeline: its flattened events leave them out".into());
    }
    entries.push("what a sink does with the pipeline's events".into());
    if let Some(slot) = &run.plan().limits.judge_slot {
        entries.push(format!(
            "the confirmations of slot {slot}: the limits on lag hold for the pipeline's output"
        ));
    }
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
    if plan.failover_slot && !plan.needs_standby() && run.failovers.is_none() {
        entries.push("a failover: none was seen".into());
    }
    if let Some(pipeline) = run.consumer(ConsumerKind::Pipeline) {
        entries.extend(of_pipeline(run, pipeline));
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
        // A pipeline can be checked only against our own workload.
        let flags = if verifies {
            "--consumer, --judge-slot or --subscriber"
        } else {
            "--judge-slot or --subscriber"
        };
        entries.push(format!("your own consumer: name one with {flags}"));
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
