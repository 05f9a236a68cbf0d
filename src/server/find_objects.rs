//! Finds what runs have made in a database, also if somebody has changed it since.

use super::object::Object;
use super::sync_slots::sync_slots_of;
use crate::Error;
use crate::connect::Connection;
use crate::model::{RehearsalSlot, RunId};

/// The rows come in the order of removal: a subscription reads a slot, a slot does the most harm,
/// and prepared transactions lock the tables. A table has a row only if it has left its schema.
const CANDIDATES: &str = "
    WITH marks AS (
        SELECT classoid, objoid, description FROM pg_description
            WHERE objsubid = 0 AND description LIKE '%walsoak%'),
    objects (place, kind, name, sql_name, comment) AS (
        SELECT 1, 'subscription', subname::text, quote_ident(subname),
                obj_description(oid, 'pg_subscription')
            FROM pg_subscription
            WHERE subdbid = (SELECT oid FROM pg_database WHERE datname = current_database())
        UNION ALL SELECT 2, CASE WHEN database = current_database() AND plugin = 'pgoutput'
                THEN 'slot' ELSE 'other slot' END, slot_name, slot_name, NULL
            FROM pg_replication_slots
        UNION ALL SELECT 3, 'prepared', gid, gid, NULL
            FROM pg_prepared_xacts WHERE database = current_database()
        UNION ALL SELECT 4, 'publication', pubname, quote_ident(pubname), description
            FROM pg_publication LEFT JOIN marks ON (classoid, objoid) = (tableoid, oid)
        UNION ALL SELECT 5, 'schema', nspname, quote_ident(nspname), description
            FROM pg_namespace LEFT JOIN marks ON (classoid, objoid) = (tableoid, oid)
        UNION ALL SELECT 6, 'table', '', format('%I.%I', nspname, relname), description
            FROM marks JOIN pg_class c ON (classoid, objoid) = (c.tableoid, c.oid)
            JOIN pg_namespace n ON n.oid = relnamespace
            WHERE strpos(description, ' ' || nspname || '.') = 0
                AND obj_description(n.oid, 'pg_namespace') IS DISTINCT FROM description
        UNION ALL
        SELECT 7, CASE WHEN datallowconn THEN 'database' ELSE 'closed database' END, datname,
            quote_ident(datname), shobj_description(oid, 'pg_database')
        FROM pg_database
        WHERE datname LIKE 'walsoak%' OR shobj_description(oid, 'pg_database') LIKE 'Made by run %')
    SELECT kind, name, sql_name, comment FROM objects
    WHERE name LIKE 'walsoak%' OR comment LIKE '%walsoak%' ORDER BY place, sql_name";

/// Finds what any run has made in this database, and the databases of rehearsals on this server.
pub async fn find_objects(admin: &mut Connection) -> Result<Vec<(RunId, Object)>, Error> {
    let mut found = Vec::new();
    for row in admin.query(CANDIDATES).await? {
        let candidate = Candidate {
            kind: row.get(0)?,
            name: row.get(1)?,
            sql_name: row.get(2)?,
            comment: row.optional(3)?.unwrap_or_default(),
        };
        if let Some(slot) = RehearsalSlot::named(&candidate.name)
            && candidate.kind == "slot"
        {
            for name in sync_slots_of(admin, slot).await? {
                found.push((slot.run, Object::SyncSlot(slot, name)));
            }
        }
        found.extend(candidate.recognize());
    }
    Ok(found)
}

struct Candidate {
    kind: String,
    name: String,
    /// This is quoted and qualified as SQL needs it.
    sql_name: String,
    comment: String,
}

impl Candidate {
    /// An object is ours to remove only while it has both its name and its mark.
    fn recognize(self) -> Option<(RunId, Object)> {
        let named_by = RunId::owning(&self.name);
        match self.kind.as_str() {
            "slot" => return Some((named_by?, Object::Slot(self.name))),
            // The pipeline's command picks the plugin, and may have gone to the wrong database.
            "other slot" => {
                let id = RunId::of_pipeline_slot(&self.name)?;
                return Some((id, Object::Slot(self.name)));
            }
            "prepared" => return Some((named_by?, Object::Prepared(self.name))),
            _ => {}
        }
        let named_by = named_by.filter(|id| id.to_string() == self.name);
        let marked_by = marking_run(&self.comment);
        let id = marked_by.or(named_by)?;
        let is_unchanged = named_by == marked_by;
        let object = match self.kind.as_str() {
            "subscription" if is_unchanged => Object::Subscription(id),
            "publication" if is_unchanged => Object::Publication(id),
            "schema" if is_unchanged => Object::Schema(id),
            "database" | "closed database" if is_unchanged => Object::Database(id),
            // Its run ended between making it and marking it.
            "closed database" if self.comment.is_empty() => Object::Database(id),
            _ => Object::Changed {
                kind: self.kind,
                name: self.sql_name,
            },
        };
        Some((id, object))
    }
}

/// Returns the run whose mark `comment` is.
fn marking_run(comment: &str) -> Option<RunId> {
    let id = comment.split([' ', '.']).find_map(RunId::owning)?;
    (id.mark() == comment).then_some(id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_with_only_its_name_or_only_its_mark_is_changed() {
        let id = RunId(7);
        let recognize = |name: &str, comment: &str| {
            let candidate = Candidate {
                kind: "schema".into(),
                name: name.into(),
                sql_name: name.into(),
                comment: comment.into(),
            };
            candidate.recognize()
        };
        let changed = |name: &str| {
            let (kind, name) = ("schema".into(), name.into());
            Some((id, Object::Changed { kind, name }))
        };
        let name = id.to_string();
        assert_eq!(recognize(&name, &id.mark()), Some((id, Object::Schema(id))));
        assert_eq!(recognize("kept", &id.mark()), changed("kept"));
        assert_eq!(recognize(&name, "mine now"), changed(&name));
        assert_eq!(recognize("mine", &format!("A copy of {id}.")), None);
        assert_eq!(recognize(&format!("{id}_2"), ""), None);
    }
}
