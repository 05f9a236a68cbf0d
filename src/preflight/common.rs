//! The checks that hold for any server on which walsoak makes tables.

use super::check::Check;
use crate::model::names::some_of;
use crate::model::{RunId, ServerRole};
use crate::server::Facts;

pub fn leftovers(facts: &Facts) -> Check {
    const NAME: &str = "leftovers";
    if facts.leftovers.is_empty() {
        return Check::ok(NAME, "none");
    }
    let left = some_of(&facts.leftovers);
    Check::warning(
        NAME,
        format!("ended runs left {left}: `walsoak clean` removes that"),
    )
}

pub fn may_write(facts: &Facts) -> Check {
    const NAME: &str = "privileges";
    let role = &facts.quoted_role;
    let database = &facts.quoted_database;
    if !facts.may_create {
        let text = format!(
            "role {role} cannot make a schema: run GRANT CREATE ON DATABASE {database} TO {role}"
        );
        return Check::failure(NAME, text);
    }
    if facts.setting("default_transaction_read_only") == "on" {
        return Check::failure(
            NAME,
            "default_transaction_read_only is on: use a role that may write",
        );
    }
    Check::ok(
        NAME,
        format!("role {role} may create in database {database}"),
    )
}

/// `accepted` is the publication that `--add-to-publication` names, which only a publisher has.
pub fn other_consumers(facts: &Facts, role: ServerRole, accepted: Option<&str>) -> Check {
    const NAME: &str = "other consumers";
    let mut for_all_tables = Vec::new();
    for found in &facts.publications {
        if found.is_for_all_tables && accepted != Some(&found.name) {
            for_all_tables.push(&found.name);
        }
    }
    if !for_all_tables.is_empty() {
        let mut text = format!(
            "publication {} is FOR ALL TABLES, so it would pick up walsoak's tables, and one row \
             would stop its subscribers for good. Use a separate database: CREATE DATABASE soak",
            some_of(for_all_tables)
        );
        if role == ServerRole::Publisher && accepted.is_none() {
            text += ". If only a connector that you want to test reads it, `run` and `capacity` \
                     accept it with --add-to-publication NAME";
        }
        return Check::failure(NAME, text);
    }
    let slots = other_logical_slots(facts);
    if !slots.is_empty() {
        let text = format!(
            "other consumers will have to decode this load, and one that reads every table will \
             receive it: {}",
            some_of(slots)
        );
        return Check::warning(NAME, text);
    }
    Check::ok(NAME, "none would receive walsoak's tables")
}

/// Returns the names of the logical slots in this database that are not walsoak's.
pub fn other_logical_slots(facts: &Facts) -> Vec<&str> {
    let mut names = Vec::new();
    for slot in &facts.slots {
        let is_ours = RunId::owning(&slot.name).is_some();
        if slot.plugin.is_some() && slot.database == facts.database && !is_ours {
            names.push(slot.name.as_str());
        }
    }
    names
}
