//! A probe row shows whether a pipeline delivers one of a load's tables. It is no part of the load.
//! Its stamp is `probe`, the table's name and the number of its round.

use super::Workload;
use super::row_ids::probe_id;
use super::tables::LoadTable;

const PREFIX: &str = "probe ";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Probe<'a> {
    /// This is the table's name without its schema.
    pub table: &'a str,
    pub round: u64,
}

impl Probe<'_> {
    #[inline]
    pub fn parse(stamp: &[u8]) -> Option<Probe<'_>> {
        let rest = stamp.strip_prefix(PREFIX.as_bytes())?;
        let (table, round) = str::from_utf8(rest).ok()?.split_once(' ')?;
        Some(Probe {
            table,
            round: round.parse().ok()?,
        })
    }
}

impl Workload {
    /// Returns how the stamp of every probe row of the run begins.
    pub fn probe_prefix(&self) -> String {
        format!("{PREFIX}{}_", self.run)
    }

    /// Returns the SQL that writes a probe row. It can be repeated after a lost connection.
    pub fn probe_sql(&self, table: LoadTable, round: u64) -> String {
        format!(
            "INSERT INTO {} (id, stamp) VALUES ({}, '{PREFIX}{} {round}') ON CONFLICT DO NOTHING;",
            self.qualified_name(table),
            probe_id(round),
            self.table_name(table),
        )
    }
}
