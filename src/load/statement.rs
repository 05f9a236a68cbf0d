//! This file writes the SQL that writers send. It says ONLY wherever a command would also reach a
//! user's table that inherits from ours.

use std::fmt::Display;

use crate::model::Op;
use crate::server::only;
use crate::workload::{LoadTable, Workload};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Statement {
    Begin,
    Commit,
    Rollback,
    Prepare,
    CommitPrepared,
    RollbackPrepared,
    Savepoint,
    Release,
    RollBackSavepoint,
    /// It takes the id as `$1`. Unless it deletes, the other written columns follow in order.
    Change(Op, LoadTable),
    Copy(LoadTable),
    Truncate,
    Ddl(LoadTable, Ddl),
}

/// DDL that can be repeated for days. Each kind needs no table rewrite, uses up no column numbers,
/// works whatever came before it, and leaves the table fit for a subscriber that never sees it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Ddl {
    NoteToVarchar,
    NoteToText,
    SetStatistics,
    CreateIndex,
    DropIndex,
}

impl Ddl {
    /// Returns the kind that a script's random number stands for.
    pub fn pick(number: u8) -> Ddl {
        match number % 5 {
            0 => Ddl::NoteToVarchar,
            1 => Ddl::NoteToText,
            2 => Ddl::SetStatistics,
            3 => Ddl::CreateIndex,
            _ => Ddl::DropIndex,
        }
    }

    fn sql(self, workload: &Workload, table: LoadTable) -> String {
        let name = workload.qualified_name(table);
        match self {
            Ddl::NoteToVarchar => format!("ALTER TABLE ONLY {name} ALTER note TYPE varchar"),
            Ddl::NoteToText => format!("ALTER TABLE ONLY {name} ALTER note TYPE text"),
            Ddl::SetStatistics => format!("ALTER TABLE ONLY {name} ALTER stamp SET STATISTICS 10"),
            Ddl::CreateIndex => {
                let index = format!("{}_ddl", workload.table_name(table));
                format!("CREATE INDEX IF NOT EXISTS {index} ON {name} (id) WHERE id < 0")
            }
            Ddl::DropIndex => format!("DROP INDEX IF EXISTS {name}_ddl"),
        }
    }
}

/// Returns the name under which a writer prepares its transactions, one at a time.
pub fn gid(workload: &Workload, writer: impl Display) -> String {
    format!("{}_{}_{writer}", workload.run, workload.index)
}

impl Statement {
    pub fn sql(self, workload: &Workload, writer: usize) -> String {
        let gid = gid(workload, writer);
        match self {
            Statement::Begin => "BEGIN".into(),
            Statement::Commit => "COMMIT".into(),
            Statement::Rollback => "ROLLBACK".into(),
            Statement::Prepare => format!("PREPARE TRANSACTION '{gid}'"),
            Statement::CommitPrepared => format!("COMMIT PREPARED '{gid}'"),
            Statement::RollbackPrepared => format!("ROLLBACK PREPARED '{gid}'"),
            Statement::Savepoint => "SAVEPOINT s".into(),
            Statement::Release => "RELEASE s".into(),
            Statement::RollBackSavepoint => "ROLLBACK TO s".into(),
            Statement::Change(Op::Insert, table) => insert_sql(workload, table),
            Statement::Change(Op::Update, table) => update_sql(workload, table),
            Statement::Change(op, table) => {
                debug_assert_eq!(op, Op::Delete, "a truncate is a statement of its own");
                let name = workload.qualified_name(table);
                format!("DELETE FROM ONLY {name} WHERE id = $1")
            }
            Statement::Copy(table) => {
                let name = workload.qualified_name(table);
                let columns = workload.written_columns().join(", ");
                format!("COPY {name} ({columns}) FROM STDIN")
            }
            Statement::Truncate => format!("TRUNCATE {}", only(&truncated_tables(workload))),
            Statement::Ddl(table, ddl) => ddl.sql(workload, table),
        }
    }
}

fn insert_sql(workload: &Workload, table: LoadTable) -> String {
    let columns = workload.written_columns();
    let parameters: Vec<String> = (1..=columns.len())
        .map(|number| format!("${number}"))
        .collect();
    format!(
        "INSERT INTO {} ({}) VALUES ({})",
        workload.qualified_name(table),
        columns.join(", "),
        parameters.join(", ")
    )
}

fn update_sql(workload: &Workload, table: LoadTable) -> String {
    let mut assignments = Vec::new();
    for (index, column) in workload.written_columns().iter().enumerate() {
        if column != "id" && column != "big" {
            assignments.push(format!("{column} = ${}", index + 1));
        }
    }
    let name = workload.qualified_name(table);
    format!(
        "UPDATE ONLY {name} SET {} WHERE id = $1",
        assignments.join(", ")
    )
}

/// Returns the names of the tables that a trim or a truncate empties.
pub fn truncated_tables(workload: &Workload) -> Vec<String> {
    let mut names = Vec::new();
    for table in workload.tables() {
        if table.is_truncated() {
            names.push(workload.qualified_name(table));
        }
    }
    names
}

/// Returns the SQL that puts the late table into the publication, or takes it out and empties it.
/// That SQL does nothing if the table is already where it should be. It takes no lock that a
/// reader of the table would stand in the way of.
pub fn publish_sql(workload: &Workload, published: bool) -> String {
    let run = workload.run;
    let table = workload.qualified_name(LoadTable::Late);
    let is_in =
        format!("EXISTS (SELECT FROM pg_publication_rel WHERE prrelid = '{table}'::regclass)");
    let body = if published {
        format!("IF NOT {is_in} THEN ALTER PUBLICATION {run} ADD TABLE ONLY {table}")
    } else {
        format!(
            "IF {is_in} THEN ALTER PUBLICATION {run} DROP TABLE ONLY {table}; \
             DELETE FROM ONLY {table}"
        )
    };
    format!("DO $$ BEGIN {body}; END IF; END $$")
}

/// Returns the query for the newest stamp in the tables of each writer whose number matches the
/// regular expression `writers`. A stamp begins with its writer and its sequence number.
pub fn newest_stamps_sql(workload: &Workload, writers: &str) -> String {
    let selects: Vec<String> = workload
        .tables()
        .map(|table| format!("SELECT stamp FROM ONLY {}", workload.qualified_name(table)))
        .collect();
    format!(
        "SELECT DISTINCT ON (split_part(stamp, ' ', 1)) stamp FROM ({}) AS every_table \
         WHERE stamp ~ '^{writers} ' \
         ORDER BY split_part(stamp, ' ', 1), split_part(stamp, ' ', 2)::bigint DESC",
        selects.join(" UNION ALL ")
    )
}
