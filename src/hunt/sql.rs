//! Writes the SQL of a case: its tables, the statements of its steps, and the queries that give
//! what a consumer should have in the end.

use std::ops::RangeInclusive;

use super::case::{CaseSettings, InsertMethod, Published, Table};

pub const PUBLICATION: &str = "pub";
/// This is the default of the column `extra`. A row that was sent without that column has it too.
pub const EXTRA_DEFAULT: i32 = 7;
/// A value of this size is stored out of line, and still fits into an index.
pub const LONG_KEY_BYTES: u32 = 2200;

/// It returns a position, and commits, so that all WAL up to there is flushed. It is run in
/// `template1`, so that no stream shows it.
pub const FLUSH_WAL: &str = "SELECT pg_logical_emit_message(true, '', '')";

const COLUMNS: &str = "id int NOT NULL, n int, v text";
const REORDERED_COLUMNS: &str = "v text, n int, id int NOT NULL";
const SUBSCRIBERS_COLUMNS: &str = "n int, dropped int, v text, id int NOT NULL";

pub fn publisher_setup(tables: &[Table], settings: CaseSettings) -> Vec<String> {
    let mut statements = Vec::new();
    if let Some(kilobytes) = settings.work_mem_kb {
        statements.push(format!(
            "ALTER DATABASE postgres SET logical_decoding_work_mem = '{kilobytes}kB'"
        ));
    }
    if settings.streams_immediately {
        statements.push(
            "ALTER DATABASE postgres SET debug_logical_replication_streaming = immediate".into(),
        );
    }
    for &table in tables {
        statements.extend(create_table(table, COLUMNS, ""));
        if !settings.compresses || table == Table::LongKey {
            statements.push(format!("ALTER TABLE {table} ALTER v SET STORAGE EXTERNAL"));
        }
    }
    let names: Vec<String> = tables.iter().map(Table::to_string).collect();
    let mut publication = format!(
        "CREATE PUBLICATION {PUBLICATION} FOR TABLE {}",
        names.join(", ")
    );
    if settings.via_partition_root {
        publication += " WITH (publish_via_partition_root = true)";
    }
    statements.push(publication);
    statements
}

/// DDL is not replicated, so a table that is to get the column `extra` has it from the start.
pub fn subscriber_table(table: Table, settings: CaseSettings, has_extra: bool) -> Vec<String> {
    let mut extra = String::new();
    if has_extra {
        extra = format!(", extra int DEFAULT {EXTRA_DEFAULT}");
    }
    if !settings.subscriber_differs {
        return create_table(table, COLUMNS, &extra);
    }
    let mut statements = create_table(table, SUBSCRIBERS_COLUMNS, &extra);
    statements.insert(1, format!("ALTER TABLE {table} DROP dropped"));
    statements.push(format!("CREATE INDEX ON {table} (id, n)"));
    statements
}

/// The first statement makes the table, and the others complete it.
fn create_table(table: Table, columns: &str, extra: &str) -> Vec<String> {
    let create = |rest: &str| format!("CREATE TABLE {table} ({columns}{extra}{rest}");
    let identity = |which: &str| format!("ALTER TABLE {table} REPLICA IDENTITY {which}");
    match table {
        Table::Plain => vec![create(", PRIMARY KEY (id))")],
        Table::Indexed => vec![
            create(", UNIQUE (id))"),
            identity("USING INDEX indexed_id_key"),
        ],
        Table::Keyless => vec![create(")"), identity("FULL")],
        Table::LongKey => vec![create(", PRIMARY KEY (id, v))")],
        Table::InsertOnly => vec![create(")"), identity("NOTHING")],
        Table::Parted => vec![
            create(", PRIMARY KEY (id)) PARTITION BY HASH (id)"),
            "CREATE TABLE parted_0 PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 0)"
                .into(),
            format!("CREATE TABLE parted_1 ({REORDERED_COLUMNS}{extra})"),
            "ALTER TABLE parted ATTACH PARTITION parted_1 FOR VALUES WITH (MODULUS 2, REMAINDER 1)"
                .into(),
        ],
    }
}

/// Returns an expression for a text that has `bytes` after the row's id.
pub fn value(bytes: u32, filler: char) -> String {
    if bytes == 0 {
        return "NULL".into();
    }
    format!("id || repeat('{filler}', {bytes})")
}

pub fn insert(table: Table, ids: RangeInclusive<u32>, bytes: u32, method: InsertMethod) -> String {
    let (first, last) = ids.into_inner();
    let values = format!("id, id, {}", value(bytes, 'x'));
    let select = format!("SELECT {values} FROM generate_series({first}, {last}) id");
    let target = format!("{table} (id, n, v)");
    match method {
        InsertMethod::Select => format!("INSERT INTO {target} {select}"),
        InsertMethod::OnConflict => format!("INSERT INTO {target} {select} ON CONFLICT DO NOTHING"),
        InsertMethod::Duplicates => format!("INSERT INTO {target} {select}, generate_series(1, 2)"),
        InsertMethod::Copy => format!(
            "DO $$ BEGIN EXECUTE format($q$COPY ({select}) TO %L$q$, \
             current_setting('data_directory') || '/rows'); COPY {target} FROM 'rows'; END $$"
        ),
        InsertMethod::Subtransactions => format!(
            "DO $$ BEGIN FOR id IN {first}..{last} LOOP BEGIN INSERT INTO {target} \
             VALUES ({values}); EXCEPTION WHEN no_data_found THEN END; END LOOP; END $$"
        ),
    }
}

/// An update of the key only changes its sign, so this still finds the rows afterwards.
pub fn having_ids(ids: RangeInclusive<u32>) -> String {
    format!("WHERE abs(id) BETWEEN {} AND {}", ids.start(), ids.end())
}

/// Returns the statements that take a table from one state in the publication to another.
pub fn alter_publication(table: Table, from: Published, to: Published) -> Vec<String> {
    let mut statements = Vec::new();
    if from != Published::Nothing {
        statements.push(format!(
            "ALTER PUBLICATION {PUBLICATION} DROP TABLE {table}"
        ));
    }
    let add = format!("ALTER PUBLICATION {PUBLICATION} ADD TABLE {table}");
    match to {
        Published::Nothing => {}
        Published::Whole => statements.push(add),
        Published::RowFilter => statements.push(format!("{add} WHERE ({})", row_filter(table))),
        Published::ColumnList => statements.push(format!("{add} (id, v)")),
    }
    statements
}

/// An update can take a row into the filter only if the whole old row is logged. Otherwise the
/// insert that is made of it would lack an unchanged TOASTed value.
fn row_filter(table: Table) -> &'static str {
    if table == Table::Keyless {
        return "n % 2 = 0";
    }
    "id % 2 = 0"
}

/// Returns a query for the columns `id`, `n`, `v` and `extra` of what is published of a table,
/// among the rows from `first_id` on.
pub fn published_rows(
    table: Table,
    published: Published,
    has_extra: bool,
    first_id: u32,
) -> String {
    let mut extra = format!("{EXTRA_DEFAULT} AS extra");
    if has_extra && published != Published::ColumnList {
        extra = "extra".into();
    }
    let mut n = "n";
    let mut conditions = Vec::new();
    if first_id > 0 {
        conditions.push(format!("abs(id) >= {first_id}"));
    }
    match published {
        Published::Whole => {}
        Published::Nothing => conditions.push("false".into()),
        Published::RowFilter => conditions.push(row_filter(table).into()),
        Published::ColumnList => n = "NULL::int AS n",
    }
    let query = format!("SELECT id, {n}, v, {extra} FROM {table}");
    if conditions.is_empty() {
        return query;
    }
    format!("{query} WHERE {}", conditions.join(" AND "))
}
