//! This file writes the SQL that creates a load's tables and publishes them.

use postgres_protocol::escape::escape_literal;

use super::Workload;
use super::row_ids::FILTER_MODULUS;
use super::tables::LoadTable;
use crate::plan::Identity;

impl Workload {
    /// Returns the SQL that creates a table. It is the same on a publisher and on a subscriber.
    pub fn create_table_sql(&self, table: LoadTable) -> String {
        let name = self.qualified_name(table);
        let (key_constraint, identity) = self.key_and_identity_sql(table);

        let mut columns = self.column_definitions();
        columns[0] += &format!(" {key_constraint}");
        let mut alterations = vec![format!("REPLICA IDENTITY {identity}")];
        for column in self.written_columns().iter().skip(1) {
            // EXTERNAL turns compression off, so a value takes the space that the shape asks for.
            // See https://www.postgresql.org/docs/current/storage-toast.html.
            alterations.push(format!("ALTER {column} SET STORAGE EXTERNAL"));
        }
        if table.is_truncated() {
            // A TRUNCATE that never queues for its lock would not make autovacuum yield. The
            // setting holds for the TOAST table too.
            alterations.push("SET (autovacuum_enabled = off)".into());
        }

        let mut sql = format!(
            "CREATE TABLE {name} ({}); ALTER TABLE {name} {}; COMMENT ON TABLE {name} IS {};",
            columns.join(", "),
            alterations.join(", "),
            escape_literal(&self.run.mark()),
        );
        if table == LoadTable::Hot {
            let last_id = self.shape.hot_keys.0 - 1;
            sql += &format!("INSERT INTO {name} (id) SELECT generate_series(0, {last_id});");
        }
        sql
    }

    /// Returns the constraint on a table's `id`, and the table's replica identity.
    fn key_and_identity_sql(&self, table: LoadTable) -> (String, String) {
        if table == LoadTable::Unpublished {
            return (String::new(), "DEFAULT".into());
        }
        match self.replica_identity(table) {
            Identity::Index => {
                let index = format!("{}_key", self.table_name(table));
                let constraint = format!("NOT NULL CONSTRAINT {index} UNIQUE");
                (constraint, format!("USING INDEX {index}"))
            }
            identity => ("PRIMARY KEY".into(), identity.to_string()),
        }
    }

    /// Returns the SQL that adds a table to the run's publication. It is empty for a table that
    /// starts outside the publication.
    pub fn publish_table_sql(&self, table: LoadTable) -> String {
        if matches!(table, LoadTable::Unpublished | LoadTable::Late) {
            return String::new();
        }
        let name = self.qualified_name(table);
        let mut sql = format!("ALTER PUBLICATION {} ADD TABLE {name}", self.run);
        if self.shape.column_list {
            sql += &format!(" ({})", self.written_columns().join(", "));
        }
        if let Some(filter) = self.filter_sql() {
            sql += &format!(" WHERE ({filter})");
        }
        sql + ";"
    }

    /// Returns the row filter's condition.
    pub fn filter_sql(&self) -> Option<String> {
        let bound = self.filter_bound()?;
        Some(format!("id % {FILTER_MODULUS} < {bound}"))
    }
}
