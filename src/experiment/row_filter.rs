//! Does a [row filter] cost anything, and what does it save?
//!
//! [row filter]: https://www.postgresql.org/docs/current/logical-replication-row-filter.html

use anyhow::Result;

use super::definition::{Case, Contrast, Experiment, Repetition, Scale, TIME};
use super::numbered_tables::{sql_for_each_table, table_name, table_names};
use super::profiler::Profiler;
use super::request::ExperimentRequest;
use super::server_pair::{SYNCHRONOUS_SETTINGS, ServerPair};
use super::throwaway_server::ServerTemplate;
use crate::cluster::Installation;
use crate::connect::Connection;
use crate::model::units::grouped;
use crate::replication::Streaming;

const MAX_TABLES: u64 = 20;
/// Each filter lets this percentage of the rows through. `None` stands for no filter.
const PASSING_PERCENTS: [Option<u64>; 6] = [None, Some(100), Some(75), Some(50), Some(25), Some(0)];

// These have the published sizes.
const BULK: InsertPattern = InsertPattern {
    name: "bulk",
    filterable_rows: 1_000_000,
    tables: 1,
    is_one_statement: true,
    alters_table: false,
};
const SMALL: InsertPattern = InsertPattern {
    name: "small",
    filterable_rows: 30_000,
    is_one_statement: false,
    ..BULK
};
const MANY_TABLES: InsertPattern = InsertPattern {
    name: "many-tables",
    tables: MAX_TABLES,
    ..SMALL
};
const DDL: InsertPattern = InsertPattern {
    name: "ddl",
    filterable_rows: 10_000,
    alters_table: true,
    ..SMALL
};

/// A pattern says how the rows are written.
#[derive(Clone, Copy)]
struct InsertPattern {
    name: &'static str,
    /// One more row follows these, so that even the strictest filter delivers the last.
    filterable_rows: u64,
    tables: u64,
    /// If this is not set, each row is a transaction.
    is_one_statement: bool,
    alters_table: bool,
}

impl InsertPattern {
    fn scaled(self, scale: Scale) -> InsertPattern {
        InsertPattern {
            filterable_rows: scale.apply(self.filterable_rows),
            ..self
        }
    }

    /// Returns how many rows are written. Their keys run from 1 to this number.
    fn total_rows(self) -> u64 {
        self.filterable_rows + 1
    }

    fn describe(self) -> String {
        let rows = grouped(self.total_rows());
        let mut text = format!("{rows} transactions of one row");
        if self.is_one_statement {
            text = format!("one INSERT of {rows} rows");
        }
        if self.tables > 1 {
            text += &format!(", over {} tables", self.tables);
        }
        if self.alters_table {
            text += ", each with an ALTER TABLE";
        }
        format!("{}: {text}.", self.name)
    }

    async fn write(self, writer: &mut Connection) -> Result<()> {
        if self.is_one_statement {
            let transaction = self.transaction_sql(1, self.total_rows());
            writer.query(&transaction).await?;
            return Ok(());
        }
        for key in 1..=self.total_rows() {
            writer.query(&self.transaction_sql(key, key)).await?;
        }
        Ok(())
    }

    fn transaction_sql(self, first_key: u64, last_key: u64) -> String {
        let table = table_name(first_key % self.tables);
        let insert = format!(
            "INSERT INTO {table} SELECT i, i::text, jsonb_build_object('key', i) \
             FROM generate_series({first_key}, {last_key}) i"
        );
        if !self.alters_table {
            return insert;
        }
        // This ALTER makes the walsender rebuild the filter, and the subscriber needs no such one.
        let statistics_target = first_key % 100;
        format!("ALTER TABLE {table} ALTER data SET STATISTICS {statistics_target};{insert}")
    }
}

pub struct RowFilterParameters {
    pattern: InsertPattern,
    passing_percent: Option<u64>,
}

impl RowFilterParameters {
    fn filtered_out_rows(&self) -> u64 {
        match self.passing_percent {
            Some(percent) => self.pattern.filterable_rows * (100 - percent) / 100,
            None => 0,
        }
    }

    /// Returns the condition that the rows which should arrive meet, even if there is no filter.
    fn condition_sql(&self) -> String {
        format!("key > {}", self.filtered_out_rows())
    }

    fn create_publication_sql(&self) -> String {
        let clause = match self.passing_percent {
            Some(_) => format!("WHERE ({})", self.condition_sql()),
            None => String::new(),
        };
        let tables = sql_for_each_table(self.pattern.tables, |table| format!("{table} {clause}"));
        format!("CREATE PUBLICATION filtered FOR TABLE {}", tables.join(","))
    }
}

pub struct RowFilter {
    servers: ServerPair,
}

impl Experiment for RowFilter {
    type Parameters = RowFilterParameters;
    const DEFAULT_SHARE: f64 = 0.1;
    const SETTINGS: &[(&str, &str)] = &[("synchronous_standby_names", "*")];

    const FIXED_SETTINGS: &[&str] = SYNCHRONOUS_SETTINGS;

    fn describe(cases: &[Case<RowFilterParameters>]) -> String {
        let mut patterns: Vec<String> = cases
            .iter()
            .map(|case| case.parameters.pattern.describe())
            .collect();
        patterns.dedup();
        format!(
            "Time until a synchronous subscriber has applied everything, by the share of rows \
             that the filter lets through. {}",
            patterns.join(" ")
        )
    }

    fn cases(_: &ExperimentRequest, scale: Scale) -> Vec<Case<RowFilterParameters>> {
        let mut cases = Vec::new();
        for pattern in [BULK, SMALL, MANY_TABLES, DDL] {
            let baseline = format!("{}/none", pattern.name);
            for passing_percent in PASSING_PERCENTS {
                let name = match passing_percent {
                    Some(percent) => format!("{}/{percent}%", pattern.name),
                    None => baseline.clone(),
                };
                cases.push(Case {
                    name,
                    baseline: baseline.clone(),
                    is_default: pattern.name == BULK.name,
                    parameters: RowFilterParameters {
                        pattern: pattern.scaled(scale),
                        passing_percent,
                    },
                });
            }
        }
        cases
    }

    fn contrasts() -> Vec<Contrast> {
        let steps = [
            ("bulk/50%", "bulk/75%"),
            ("bulk/25%", "bulk/50%"),
            ("bulk/0%", "bulk/25%"),
        ];
        Vec::from(steps.map(|(case, wider)| Contrast::between(case, wider, TIME)))
    }

    fn skip_reason(
        parameters: &RowFilterParameters,
        installation: &Installation,
    ) -> Option<String> {
        let (major, _minor) = installation.version;
        if parameters.passing_percent.is_some() && major < 15 {
            return Some("row filters need PostgreSQL 15".into());
        }
        None
    }

    async fn start(template: ServerTemplate) -> Result<Self> {
        let mut servers = ServerPair::start(&template, Self::SETTINGS).await?;
        let columns = "key int, value text, data jsonb, PRIMARY KEY (key, value)";
        let create_tables = sql_for_each_table(MAX_TABLES, |table| {
            format!("CREATE TABLE {table} ({columns})")
        });
        servers.execute_on_both(&create_tables.join(";")).await?;
        Ok(RowFilter { servers })
    }

    async fn measure(
        &mut self,
        parameters: &RowFilterParameters,
        profiler: Option<&Profiler>,
    ) -> Result<Repetition> {
        let servers = &mut self.servers;
        let pattern = parameters.pattern;
        let create_publication = parameters.create_publication_sql();
        servers.publisher.execute(&create_publication).await?;

        let write = async |writer: &mut Connection| pattern.write(writer).await;
        let timing = servers
            .time_replication(&["filtered"], Streaming::Off, profiler, write)
            .await?;

        let selects = sql_for_each_table(pattern.tables, |table| format!("TABLE {table}"));
        let all_tables = format!("({}) t", selects.join(" UNION ALL "));
        let condition = parameters.condition_sql();
        let passing_rows = pattern.total_rows() - parameters.filtered_out_rows();
        servers
            .check_subscriber(&all_tables, Some(&condition), passing_rows)
            .await?;

        let tables = table_names(pattern.tables).join(",");
        let clean_up = format!("DROP PUBLICATION IF EXISTS filtered; TRUNCATE {tables}");
        servers.execute_on_both(&clean_up).await?;
        Ok(Repetition {
            samples: [vec![(TIME, timing.seconds)], timing.samples].concat(),
            arrived_rows: passing_rows,
            note: None,
        })
    }
}
