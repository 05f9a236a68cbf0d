//! Whether the run's tables may enter the publication that `--add-to-publication` names. One of
//! their rows would stop a native subscriber of it for good, so whatever is in doubt refuses.

use super::check::Check;
use super::could_not_check;
use super::other_slots::{lacks_the_load, may_lack_the_load};
use super::publisher::publication;
use crate::Error;
use crate::model::RunId;
use crate::plan::Plan;
use crate::server::{Facts, Reading, Server, SlotReader, TheirPublication, slot_readers};

const NAME: &str = "publication";
const READERS: &str = "its readers";

pub async fn checks(publisher: &Server, plan: &Plan, name: &str) -> Vec<Check> {
    let facts = &publisher.facts;
    let (found, readers) = match look(publisher, name).await {
        Ok(seen) => seen,
        Err(error) => return vec![Check::failure(NAME, could_not_check(&error))],
    };
    let Some(found) = found else {
        if facts.publication(name).is_none() {
            return vec![publication(facts, name)];
        }
        let text = format!("publication {name:?} has just been dropped");
        return vec![Check::failure(NAME, text)];
    };
    let mut checks = takes_the_load(&found, &facts.quoted_role, plan);
    checks.extend(harms_no_reader(&found, &readers, facts, plan));
    checks
}

async fn look(
    publisher: &Server,
    name: &str,
) -> Result<(Option<TheirPublication>, Vec<SlotReader>), Error> {
    let mut admin = publisher.admin().await?;
    let found = TheirPublication::find(&mut admin, name).await?;
    let readers = slot_readers(&mut admin).await?;
    admin.close();
    Ok((found, readers))
}

fn takes_the_load(found: &TheirPublication, quoted_role: &str, plan: &Plan) -> Vec<Check> {
    let name = &found.quoted_name;
    let mut failures = Vec::new();
    if RunId::owning(&found.name).is_some() {
        failures.push(format!(
            "publication {name} belongs to another run of walsoak: name one of your own"
        ));
    }
    if !found.may_alter && !found.is_for_all_tables {
        let owner = &found.quoted_owner;
        failures.push(format!(
            "role {quoted_role} cannot add tables to publication {name}, which belongs to {owner}: \
             connect as that role, or run ALTER PUBLICATION {name} OWNER TO {quoted_role}"
        ));
    }
    let lacking = lacking_operations(found, plan);
    if !lacking.is_empty() {
        failures.push(format!(
            "publication {name} does not publish what the load makes ({}): use a workload without \
             that, or another publication",
            lacking.join(", ")
        ));
    }
    let mut has_column_list = false;
    let mut leaves_something_out = false;
    for load in &plan.loads {
        let shape = &load.transaction;
        has_column_list |= shape.column_list;
        leaves_something_out |=
            shape.column_list || shape.row_filter.is_some() || shape.unpublished.is_above_zero();
    }
    if found.has_schemas && has_column_list {
        failures.push(format!(
            "publication {name} has TABLES IN SCHEMA, beside which PostgreSQL allows no column \
             list: use a workload without column_list"
        ));
    }
    if !failures.is_empty() {
        let failures = failures.into_iter();
        return failures.map(|text| Check::failure(NAME, text)).collect();
    }
    if !found.is_for_all_tables {
        return vec![Check::ok(NAME, format!("{name} can take walsoak's tables"))];
    }
    let text = format!("publication {name} is FOR ALL TABLES");
    if leaves_something_out {
        let text = format!(
            "{text}, so it also sends what the workload leaves out of its own publication: use a \
             workload without row_filter, column_list and unpublished to avoid that"
        );
        return vec![Check::warning(NAME, text)];
    }
    vec![Check::ok(NAME, text)]
}

/// Every load inserts, whatever its mix. A consumer may go without our truncates.
fn lacking_operations(found: &TheirPublication, plan: &Plan) -> Vec<&'static str> {
    let mut updates = false;
    let mut deletes = false;
    for load in &plan.loads {
        updates |= load.transaction.mix.update.0 > 0.0;
        deletes |= load.transaction.mix.delete.0 > 0.0;
    }
    let mut lacking = Vec::new();
    if !found.publishes_inserts {
        lacking.push("insert");
    }
    if updates && !found.publishes_updates {
        lacking.push("update");
    }
    if deletes && !found.publishes_deletes {
        lacking.push("delete");
    }
    lacking
}

fn harms_no_reader(
    found: &TheirPublication,
    readers: &[SlotReader],
    facts: &Facts,
    plan: &Plan,
) -> Vec<Check> {
    let mut checks = Vec::new();
    let mut is_safe = true;
    for reader in readers {
        let slot = &reader.slot;
        let reads_it = reader.reading.includes(&found.name);
        if plan.limits.judge_slot.as_ref() == Some(slot) {
            match reads_it {
                Some(false) => checks.push(lacks_the_load(slot)),
                // A pipeline's probe row settles the question.
                None if plan.pipeline.is_none() => checks.push(may_lack_the_load(slot)),
                _ => {}
            }
        } else if !reader.is_of_living_run && reads_it != Some(false) {
            is_safe = false;
            let text = refusal(reader, &found.quoted_name, &facts.quoted_role);
            checks.push(Check::failure(READERS, text));
        }
    }
    if is_safe {
        let text = "no slot reads it that is not meant to get walsoak's rows";
        checks.push(Check::ok(READERS, text));
    }
    checks
}

fn refusal(reader: &SlotReader, publication: &str, role: &str) -> String {
    let slot = &reader.slot;
    let unseen = format!("so walsoak cannot see whether it reads publication {publication}");
    let (cause, remedy) = match reader.reading {
        Reading::Publications(_) => (
            format!("reads publication {publication}"),
            "Give the connector under test a publication of its own".into(),
        ),
        Reading::Inactive if RunId::owning(slot).is_some() => {
            return format!(
                "slot {slot} of another run is inactive, {unseen}: once that run has ended, \
                 `walsoak clean` removes it"
            );
        }
        Reading::Inactive => (
            format!("is inactive, {unseen}"),
            "Start its consumer, or drop the slot if it is unused".into(),
        ),
        Reading::Hidden => (
            format!("is read by another role, {unseen}"),
            format!("Run GRANT pg_read_all_stats TO {role}"),
        ),
        Reading::CutOff => (
            format!("has a query that is cut off in pg_stat_activity, {unseen}"),
            "Raise track_activity_query_size and restart the server".into(),
        ),
        Reading::Unclear => (
            format!("shows no certain list of publications in pg_stat_activity, {unseen}"),
            "Try again once its consumer streams, with track_activities on".into(),
        ),
    };
    format!(
        "slot {slot} {cause}. One row of walsoak's would stop a native subscriber of that for \
         good. {remedy}. If the slot belongs to the connector under test, and not to a native \
         subscriber, add --judge-slot {slot}"
    )
}

#[cfg(test)]
mod tests {
    use super::super::check::CheckStatus;
    use super::*;
    use crate::plan::Scenario;

    fn feed() -> TheirPublication {
        TheirPublication {
            name: "feed".into(),
            may_alter: true,
            publishes_inserts: true,
            ..TheirPublication::default()
        }
    }

    fn worst(checks: &[Check]) -> CheckStatus {
        for status in [CheckStatus::Failure, CheckStatus::Warning] {
            if checks.iter().any(|check| check.status == status) {
                return status;
            }
        }
        CheckStatus::Ok
    }

    #[test]
    fn only_a_slot_that_is_named_or_ours_or_seen_to_read_others_passes() {
        use CheckStatus::{Failure, Ok, Warning};
        let reads = |name: &str| Reading::Publications(vec!["other".into(), name.into()]);
        for (reading, unnamed, judged) in [
            (reads("feed"), Failure, Ok),
            (reads("Feed"), Ok, Failure),
            (Reading::Inactive, Failure, Warning),
            (Reading::Hidden, Failure, Warning),
            (Reading::CutOff, Failure, Warning),
            (Reading::Unclear, Failure, Warning),
        ] {
            let status = |judge_slot: &str, is_of_living_run| {
                let mut plan = Plan::default();
                plan.limits.judge_slot = Some(judge_slot.into());
                let reader = SlotReader {
                    slot: "s".into(),
                    reading: reading.clone(),
                    is_of_living_run,
                };
                worst(&harms_no_reader(
                    &feed(),
                    &[reader],
                    &Facts::default(),
                    &plan,
                ))
            };
            assert_eq!(status("another", false), unnamed, "{reading:?}");
            assert_eq!(status("s", false), judged, "{reading:?}");
            assert_eq!(status("another", true), Ok, "{reading:?}");
        }
    }

    #[test]
    fn the_publication_must_suit_the_role_and_the_workload() {
        let status = |shape: &str, change: fn(&mut TheirPublication)| {
            let text = format!("[[load]]\nname = 'l'\nrate = 1\ntransaction = {{ {shape} }}\n");
            let plan = Scenario::parse(&text).unwrap().into_plan();
            let mut found = feed();
            change(&mut found);
            worst(&takes_the_load(&found, "me", &plan))
        };
        let for_all_tables: fn(&mut TheirPublication) = |found| {
            found.may_alter = false;
            found.is_for_all_tables = true;
        };
        assert_eq!(status("truncate = '1%'", |_| {}), CheckStatus::Ok);
        assert_eq!(status("", for_all_tables), CheckStatus::Ok);
        assert_eq!(
            status("row_filter = '50%'", for_all_tables),
            CheckStatus::Warning
        );
        for refused in [
            status("", |found| found.may_alter = false),
            status("", |found| found.publishes_inserts = false),
            status("", |found| found.name = RunId(7).to_string()),
            status("mix = { insert = 1, update = 1 }", |_| {}),
            status("mix = { insert = 1, delete = 1 }", |_| {}),
            status("column_list = true", |found| found.has_schemas = true),
        ] {
            assert_eq!(refused, CheckStatus::Failure);
        }
    }
}
