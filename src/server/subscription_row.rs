//! A subscription's row in `pg_subscription`. Any role may read these columns of it.

use postgres_protocol::escape::escape_literal;

use crate::Error;
use crate::connect::Connection;
use crate::replication::Streaming;

/// The catalog is shared by all databases, and a name is unique only within one.
const IN_THIS_DATABASE: &str =
    "subdbid = (SELECT oid FROM pg_database WHERE datname = current_database())";

#[derive(Debug, Clone)]
pub struct SubscriptionRow {
    pub oid: u32,
    pub name: String,
    /// This is `None` after `slot_name = NONE`.
    pub slot: Option<String>,
    pub publications: Vec<String>,
    pub enabled: bool,
    pub disable_on_error: bool,
    pub streaming: Streaming,
    pub two_phase: bool,
    pub binary: bool,
    /// Whether changes are applied as the subscription's owner, rather than as each table's.
    pub run_as_owner: bool,
    /// These two are quoted where SQL needs it.
    pub quoted_name: String,
    pub quoted_owner: String,
    /// Whether our role sees its workers in `pg_stat_activity` in full.
    pub shows_activity: bool,
}

impl SubscriptionRow {
    pub async fn by_name(connection: &mut Connection, name: &str) -> Result<Option<Self>, Error> {
        let name = escape_literal(name);
        let condition = format!("subname::text = {name} AND {IN_THIS_DATABASE}");
        Self::read(connection, &condition).await
    }

    pub async fn by_oid(connection: &mut Connection, oid: u32) -> Result<Option<Self>, Error> {
        Self::read(connection, &format!("oid = {oid}")).await
    }

    async fn read(connection: &mut Connection, condition: &str) -> Result<Option<Self>, Error> {
        let since_15 = if connection.major_version() >= 15 {
            "subdisableonerr, subtwophasestate <> 'd'"
        } else {
            "false, false"
        };
        let run_as_owner = if connection.major_version() >= 16 {
            "subrunasowner"
        } else {
            "true"
        };
        let sql = format!(
            "SELECT oid, subname, subslotname, unnest(subpublications), subenabled, substream, \
             {since_15}, subbinary, {run_as_owner}, quote_ident(subname), subowner::regrole, \
             pg_has_role(subowner, 'USAGE') OR pg_has_role('pg_read_all_stats', 'USAGE') \
             FROM pg_subscription WHERE {condition}"
        );
        let rows = connection.query(&sql).await?;
        let Some(first) = rows.first() else {
            return Ok(None);
        };
        let mut publications = Vec::new();
        for row in &rows {
            publications.push(row.get(3)?);
        }
        Ok(Some(SubscriptionRow {
            oid: first.get(0)?,
            name: first.get(1)?,
            slot: first.optional(2)?,
            publications,
            enabled: first.is(4)?,
            streaming: match first.get(5)? {
                'f' => Streaming::Off,
                'p' => Streaming::Parallel,
                _ => Streaming::On,
            },
            disable_on_error: first.is(6)?,
            two_phase: first.is(7)?,
            binary: first.is(8)?,
            run_as_owner: first.is(9)?,
            quoted_name: first.get(10)?,
            quoted_owner: first.get(11)?,
            shows_activity: first.is(12)?,
        }))
    }
}

/// Returns the name and the database of every subscription on the server.
pub async fn all_subscriptions(
    connection: &mut Connection,
) -> Result<Vec<(String, String)>, Error> {
    let sql = "SELECT subname, datname FROM pg_subscription \
               JOIN pg_database ON pg_database.oid = subdbid ORDER BY 1, 2";
    let mut subscriptions = Vec::new();
    for row in connection.query(sql).await? {
        subscriptions.push((row.get(0)?, row.get(1)?));
    }
    Ok(subscriptions)
}
