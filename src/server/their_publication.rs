//! The user's publication that `--add-to-publication` names: what it is like, and how the run's
//! tables enter it. They leave it by being dropped.

use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::exclusive::run_without_queueing;
use super::object::TABLES_AT_ONCE;
use crate::Error;
use crate::connect::Connection;
use crate::model::RunId;

/// This gives the column list and the row filter of a row of `pg_publication_rel`, as SQL.
const COLUMNS_AND_FILTER: &str = "
    (SELECT ' (' || string_agg(quote_ident(attname), ', ' ORDER BY attnum) || ')'
        FROM pg_attribute WHERE attrelid = prrelid AND attnum = ANY (prattrs)),
    ' WHERE (' || pg_get_expr(prqual, prrelid) || ')'";

#[derive(Debug, Clone, Default)]
pub struct TheirPublication {
    pub name: String,
    /// These two are quoted where SQL needs it.
    pub quoted_name: String,
    pub quoted_owner: String,
    /// Whether our role has the rights of its owner.
    pub may_alter: bool,
    pub is_for_all_tables: bool,
    pub has_schemas: bool,
    pub publishes_inserts: bool,
    pub publishes_updates: bool,
    pub publishes_deletes: bool,
}

impl TheirPublication {
    pub async fn find(admin: &mut Connection, name: &str) -> Result<Option<Self>, Error> {
        let has_schemas = if admin.major_version() >= 15 {
            "oid IN (SELECT pnpubid FROM pg_publication_namespace)"
        } else {
            "false"
        };
        let sql = format!(
            "SELECT quote_ident(pubname), pubowner::regrole, pg_has_role(pubowner, 'USAGE'), \
             puballtables, {has_schemas}, pubinsert, pubupdate, pubdelete \
             FROM pg_publication WHERE pubname = {}::text",
            escape_literal(name)
        );
        let rows = admin.query(&sql).await?;
        let Some(row) = rows.first() else {
            return Ok(None);
        };
        Ok(Some(TheirPublication {
            name: name.into(),
            quoted_name: row.get(0)?,
            quoted_owner: row.get(1)?,
            may_alter: row.is(2)?,
            is_for_all_tables: row.is(3)?,
            has_schemas: row.is(4)?,
            publishes_inserts: row.is(5)?,
            publishes_updates: row.is(6)?,
            publishes_deletes: row.is(7)?,
        }))
    }
}

/// Gives publication `name` each table of the run's own, with the same columns and row filter,
/// unless it has that table already.
pub(super) async fn add_tables(
    admin: &mut Connection,
    run: RunId,
    name: &str,
) -> Result<(), Error> {
    let details = if admin.major_version() >= 15 {
        COLUMNS_AND_FILTER
    } else {
        "''"
    };
    let literal = escape_literal(name);
    let sql = format!(
        "SELECT concat('ONLY ', prrelid::regclass, {details}) \
         FROM pg_publication_rel JOIN pg_publication ours ON ours.oid = prpubid \
         WHERE pubname = '{run}' AND prrelid NOT IN ({}) \
         AND NOT EXISTS (SELECT FROM pg_publication WHERE pubname = {literal} AND puballtables)",
        members_sql(name)
    );
    let tables: Vec<String> = admin.query_column(&sql).await?;
    alter(admin, name, "ADD", &tables).await
}

/// Takes the run's tables out of publication `name`. Unlike dropping them, this works while a backup
/// reads them or a view depends on them.
pub async fn withdraw_tables(admin: &mut Connection, run: RunId, name: &str) -> Result<(), Error> {
    let sql = format!(
        "SELECT 'ONLY ' || oid::regclass FROM pg_class \
         WHERE oid IN ({}) AND obj_description(oid, 'pg_class') = {}",
        members_sql(name),
        escape_literal(&run.mark())
    );
    let tables: Vec<String> = admin.query_column(&sql).await?;
    alter(admin, name, "DROP", &tables).await
}

/// Returns a query for the tables that publication `name` lists.
fn members_sql(name: &str) -> String {
    format!(
        "SELECT prrelid FROM pg_publication_rel JOIN pg_publication theirs ON theirs.oid = prpubid \
         WHERE theirs.pubname = {}",
        escape_literal(name)
    )
}

/// From PostgreSQL 15 on, this locks the publication against all other DDL on it. So each batch is
/// a transaction of one round trip, which never queues.
async fn alter(
    admin: &mut Connection,
    name: &str,
    action: &str,
    tables: &[String],
) -> Result<(), Error> {
    let name = escape_identifier(name);
    for batch in tables.chunks(TABLES_AT_ONCE) {
        let sql = format!(
            "ALTER PUBLICATION {name} {action} TABLE {}",
            batch.join(", ")
        );
        run_without_queueing(admin, &sql).await?;
    }
    Ok(())
}
