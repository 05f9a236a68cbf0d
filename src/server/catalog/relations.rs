//! All of the user's relations in one database.

use std::collections::HashMap;

use postgres_protocol::escape::escape_literal;
use serde::Deserialize;

use super::data_type::Types;
use super::query::{column_names, open_snapshot, records};
use super::relation::{Column, Relation};
use crate::Error;
use crate::connect::Connection;
use crate::server::Server;

/// What initdb makes has an OID below 16384, and cannot be published.
const IS_THE_USERS: &str = "c.oid >= 16384 AND c.relpersistence <> 't'";
/// Partitions nest no deeper than this in our description, whatever a server sends.
const DEEPEST: usize = 100;

#[derive(Debug, Default)]
pub struct Relations {
    /// These are in the order of their names.
    all: Vec<Relation>,
    by_oid: HashMap<u32, usize>,
}

#[derive(Deserialize)]
struct ColumnRecord {
    relation: u32,
    type_oid: u32,
    modifier: i32,
    #[serde(flatten)]
    column: Column,
}

impl Relations {
    pub fn new(mut all: Vec<Relation>) -> Relations {
        all.sort_by(|a, b| (&a.schema, &a.name).cmp(&(&b.schema, &b.name)));
        let mut by_oid = HashMap::new();
        for (place, relation) in all.iter().enumerate() {
            by_oid.insert(relation.oid, place);
        }
        for place in 0..all.len() {
            let oid = all[place].oid;
            if let Some(parent) = all[place].parent.and_then(|parent| by_oid.get(&parent)) {
                all[*parent].partitions.push(oid);
            }
        }
        let mut relations = Relations { all, by_oid };
        relations.cut_cycles();
        relations
    }

    /// Reads them with the rights of `role`, which is quoted where SQL needs it.
    pub async fn read_as(server: &Server, role: &str) -> Result<Relations, Error> {
        let mut connection = open_snapshot(server).await?;
        let relations = Relations::read(&mut connection, server, role).await?;
        connection.close();
        Ok(relations)
    }

    /// Does the same within a snapshot that is already open.
    pub(super) async fn read(
        connection: &mut Connection,
        server: &Server,
        role: &str,
    ) -> Result<Relations, Error> {
        // Our own role's name may be in an encoding that we cannot send back.
        let role = if role == server.facts.quoted_role {
            "quote_ident(current_user)::regrole::oid".into()
        } else {
            format!("{}::regrole::oid", escape_literal(role))
        };
        let sql = relations_sql(&role, connection.major_version());
        let mut relations = Relations::new(records(connection, &sql).await?);
        let mut types = Types::read(connection).await?;
        for record in records::<ColumnRecord>(connection, &columns_sql(&role)).await? {
            if let Some(place) = relations.by_oid.get(&record.relation) {
                relations.all[*place].columns.push(Column {
                    data_type: types.get((record.type_oid, record.modifier)),
                    ..record.column
                });
            }
        }
        Ok(relations)
    }

    pub fn all(&self) -> &[Relation] {
        &self.all
    }

    pub fn get(&self, oid: u32) -> Option<&Relation> {
        self.all.get(*self.by_oid.get(&oid)?)
    }

    /// Finds the relation with the same name as `other`, which may be of another database.
    pub fn namesake(&self, other: &Relation) -> Option<&Relation> {
        let wanted = (&other.schema, &other.name);
        let found = self
            .all
            .binary_search_by(|own| (&own.schema, &own.name).cmp(&wanted));
        self.all.get(found.ok()?)
    }

    pub fn parent(&self, relation: &Relation) -> Option<&Relation> {
        self.get(relation.parent?)
    }

    /// Returns `relation`, its parent, and so on up to the root.
    pub fn lineage<'r>(&'r self, relation: &'r Relation) -> Vec<&'r Relation> {
        let lineage = std::iter::successors(Some(relation), |child| self.parent(child));
        lineage.take(DEEPEST).collect()
    }

    pub fn partitions(&self, relation: &Relation) -> Vec<&Relation> {
        let oids = relation.partitions.iter();
        oids.filter_map(|oid| self.get(*oid)).collect()
    }

    /// Returns what holds the rows of `relation`: itself, or its partitions of the lowest level.
    pub fn leaves<'r>(&'r self, relation: &'r Relation) -> Vec<&'r Relation> {
        if relation.partition_key.is_none() {
            return vec![relation];
        }
        let partitions = self.partitions(relation).into_iter();
        partitions.flat_map(|part| self.leaves(part)).collect()
    }

    /// Makes sure that a walk down the partitions ends.
    fn cut_cycles(&mut self) {
        for place in 0..self.all.len() {
            if self.lineage(&self.all[place]).len() == DEEPEST {
                self.all[place].partitions.clear();
            }
        }
    }
}

/// `pg_get_expr` opens no table if it is given none, and a partition's bound needs none.
fn relations_sql(role: &str, major: u32) -> String {
    let key_columns = column_names("c.oid", "partattrs::int2[]");
    let index_columns = column_names("c.oid", "(indkey::int2[])[0:indnkeyatts - 1]");
    let role_rights = rights_sql(role);
    let owner_rights = rights_sql("c.relowner");
    let set_role = if major >= 16 { "SET" } else { "MEMBER" };
    format!(
        "SELECT c.oid::int8, nspname AS schema, c.relname AS name,
            format('%I.%I', nspname, c.relname) AS quoted, quote_ident(nspname) AS quoted_schema,
            c.relowner::regrole::text AS quoted_owner, c.relkind AS kind,
            c.relpersistence = 'u' AS is_unlogged, c.relreplident AS replica_identity,
            (SELECT inhparent::int8 FROM pg_inherits WHERE inhrelid = c.oid AND c.relispartition)
                AS parent,
            pg_get_expr(c.relpartbound, 0) AS bound,
            (SELECT json_build_object('strategy', partstrat, 'columns', {key_columns})
                FROM pg_partitioned_table WHERE partrelid = c.oid AND c.relkind = 'p')
                AS partition_key,
            {role_rights} AS role_rights, {owner_rights} AS owner_rights,
            pg_has_role({role}, c.relowner, '{set_role}') AS role_may_become_owner,
            ARRAY(SELECT conname FROM pg_constraint
                WHERE conrelid = c.oid AND contype = 'c' AND c.relchecks > 0) AS checks,
            ARRAY(SELECT tgname FROM pg_trigger WHERE tgrelid = c.oid AND c.relhastriggers
                AND tgenabled IN ('A', 'R') AND tgtype & 1 = 1) AS replica_triggers,
            ARRAY(SELECT json_build_object(
                    'name', (SELECT relname FROM pg_class WHERE oid = indexrelid),
                    'method', (SELECT amname FROM pg_am
                        WHERE oid = (SELECT relam FROM pg_class WHERE oid = indexrelid)),
                    'columns', {index_columns}, 'is_unique', indisunique,
                    'is_exclusion', indisexclusion, 'is_partial', indpred IS NOT NULL,
                    'is_primary', indisprimary, 'is_deferrable', NOT indimmediate,
                    'is_replica_identity', indisreplident)
                FROM pg_index WHERE indrelid = c.oid AND indisvalid AND c.relhasindex) AS indexes
        FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE {IS_THE_USERS} AND c.relkind IN ('r', 'p', 'f', 'v', 'm', 'S')"
    )
}

/// Row-level security is decided as in `check_enable_rls` in rls.c. The functions for privileges
/// return NULL for what has just been dropped.
fn rights_sql(role: &str) -> String {
    format!(
        "json_build_object(
            'may_use_schema', has_schema_privilege({role}, n.oid, 'USAGE') IS NOT FALSE,
            'lacks', ARRAY(SELECT p FROM unnest('{{SELECT,INSERT,UPDATE,DELETE,TRUNCATE}}'::text[]) p
                WHERE NOT has_table_privilege({role}, c.oid, p)),
            'is_under_row_security', c.relrowsecurity
                AND (c.relforcerowsecurity OR NOT pg_has_role({role}, c.relowner, 'USAGE'))
                AND NOT EXISTS (
                    SELECT FROM pg_roles r WHERE r.oid = {role} AND (rolsuper OR rolbypassrls)))"
    )
}

fn columns_sql(role: &str) -> String {
    format!(
        "SELECT attrelid::int8 AS relation, atttypid::int8 AS type_oid, atttypmod AS modifier,
            attname AS name, quote_ident(attname) AS quoted, attnotnull AS not_null,
            atthasdef OR attidentity <> '' AS has_default,
            atthasdef AND EXISTS (SELECT FROM pg_attrdef WHERE adrelid = attrelid AND adnum = attnum
                AND starts_with(adbin::text, '{{CONST ')) AS has_constant_default,
            attgenerated <> '' AS is_generated, attgenerated = 'v' AS is_virtual,
            (has_table_privilege({role}, attrelid, 'SELECT')
                OR has_column_privilege({role}, attrelid, attnum, 'SELECT')) IS NOT FALSE
                AS role_may_select
        FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
        WHERE {IS_THE_USERS} AND c.relkind IN ('r', 'p') AND attnum > 0 AND NOT attisdropped
        ORDER BY attrelid, attnum"
    )
}
