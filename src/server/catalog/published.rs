//! Reads what a publisher sends.

use postgres_protocol::escape::escape_literal;

use super::probe::ask_each;
use super::publication::{Publication, PublishedTable, published_tables};
use super::query::{column_names, open_snapshot, records};
use super::relation::Relation;
use super::relations::Relations;
use crate::Error;
use crate::server::handle::Server;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Selection {
    Publications(Vec<String>),
    /// What a publication `FOR ALL TABLES` would hold, if it were made.
    AllTables,
}

impl Selection {
    pub fn names(&self) -> &[String] {
        match self {
            Selection::Publications(names) => names,
            Selection::AllTables => &[],
        }
    }
}

#[derive(Debug, Default)]
pub struct Published {
    pub major: u32,
    /// The role whose rights the relations have, quoted where SQL needs it.
    pub role: String,
    /// This has those that are not published too.
    pub relations: Relations,
    tables: Vec<PublishedTable>,
    pub has_large_objects: bool,
}

impl Published {
    /// `role` is the one that makes the initial copy, quoted where SQL needs it.
    pub async fn read(
        publisher: &Server,
        selection: &Selection,
        role: &str,
    ) -> Result<Published, Error> {
        let major = publisher.facts.major;
        let mut connection = open_snapshot(publisher).await?;
        let relations = Relations::read(&mut connection, publisher, role).await?;
        let publications = match selection {
            Selection::AllTables => vec![Publication::for_all_tables()],
            Selection::Publications(names) => {
                records(&mut connection, &publications_sql(names, major)).await?
            }
        };
        let sql = "SELECT EXISTS (SELECT FROM pg_largeobject_metadata)";
        let has_large_objects = connection.query_one(sql).await?.is(0)?;
        connection.close();

        let mut tables = published_tables(&publications, &relations, major);
        spell_out_filters(publisher, &mut tables).await?;
        Ok(Published {
            major,
            role: role.into(),
            relations,
            tables,
            has_large_objects,
        })
    }

    /// Returns each table under whose name changes are sent, in the order of their names.
    pub fn tables(&self) -> impl Iterator<Item = (&PublishedTable, &Relation)> {
        let tables = self.tables.iter();
        tables.filter_map(|table| Some((table, self.relations.get(table.oid)?)))
    }
}

async fn spell_out_filters(publisher: &Server, tables: &mut [PublishedTable]) -> Result<(), Error> {
    let mut filters = Vec::new();
    let mut queries = Vec::new();
    for filter in tables.iter_mut().flat_map(|table| &mut table.row_filters) {
        queries.push(format!(
            "SELECT pg_get_expr(prqual, prrelid) FROM pg_publication_rel WHERE oid = {}",
            filter.oid
        ));
        filters.push(filter);
    }
    let answers = ask_each(publisher, &queries).await?;
    for (filter, sql) in filters.into_iter().zip(answers) {
        filter.sql = sql;
    }
    Ok(())
}

fn publications_sql(names: &[String], major: u32) -> String {
    let names: Vec<String> = names.iter().map(|name| escape_literal(name)).collect();
    let names = names.join(", ");
    let sends_generated = if major >= 18 {
        "pubgencols = 's'"
    } else {
        "false"
    };
    let mut schemas = "'{}'::text[]";
    let mut listing = "'{}'::json".to_owned();
    if major >= 15 {
        schemas = "ARRAY(SELECT nspname FROM pg_publication_namespace
            JOIN pg_namespace n ON n.oid = pnnspid WHERE pnpubid = p.oid)";
        let listed = column_names("prrelid", "prattrs::int2[]");
        let filtered = "ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = prrelid
            AND strpos(prqual::text, ':varattno ' || attnum || ' ') > 0)";
        listing = format!(
            "json_build_object('columns', CASE WHEN prattrs IS NOT NULL THEN {listed} END,
                'filter', CASE WHEN prqual IS NOT NULL
                    THEN json_build_object('oid', r.oid::int8, 'columns', {filtered}) END)"
        );
    }
    format!(
        "SELECT puballtables AS is_for_all_tables, pubviaroot AS via_root,
            {sends_generated} AS sends_generated, {schemas} AS schemas,
            json_build_object('insert', pubinsert, 'update', pubupdate, 'delete', pubdelete,
                'truncate', pubtruncate) AS operations,
            (SELECT coalesce(json_object_agg(prrelid, {listing}), '{{}}')
                FROM pg_publication_rel r WHERE prpubid = p.oid) AS tables
        FROM pg_publication p WHERE pubname = ANY (ARRAY[{names}]::text[])"
    )
}
