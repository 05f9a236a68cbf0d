//! The named workloads: the files in scenarios/, built into the binary.

macro_rules! scenarios {
    ($($name:literal),+) => {
        &[$(($name, include_str!(concat!("../../scenarios/", $name, ".toml")))),+]
    };
}

/// Each workload's name, and the text of its scenario file.
pub const ALL: &[(&str, &str)] = scenarios![
    "insert",
    "mixed",
    "copy",
    "large",
    "batch-job",
    "savepoint",
    "two-phase",
    "many-tables",
    "ddl",
    "toast",
    "unpublished",
    "torture",
    "failover",
    "publication-race",
    "lost-subabort"
];

pub fn text(name: &str) -> Option<&'static str> {
    let (_, text) = ALL
        .iter()
        .find(|(known, _)| known.eq_ignore_ascii_case(name))?;
    Some(text)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::{Scenario, Shape};

    const TOAST_CHUNK_BYTES: u64 = 1996;

    /// Returns the most changes, those to TOAST tables included, that one savepoint rolls back.
    fn changes_rolled_back(shape: &Shape) -> u64 {
        if !shape.savepoint_rollback.is_above_zero() {
            return 0;
        }
        let mut changes_per_row = 1;
        for bytes in [shape.row_bytes.0, shape.toast_bytes.unwrap_or_default().0] {
            if bytes >= TOAST_CHUNK_BYTES {
                // An update deletes the old chunks and inserts new ones.
                changes_per_row += 2 * (bytes / TOAST_CHUNK_BYTES + shape.columns.0);
            }
        }
        shape.savepoint_rows.unwrap().0 * changes_per_row
    }

    /// PostgreSQL can lose the rollback of a savepoint with over 4096 changes.
    #[test]
    fn only_lost_subabort_rolls_back_3000_changes_at_once() {
        for (name, text) in ALL {
            let loads = Scenario::parse(text).unwrap().into_plan().loads;
            let is_large = loads
                .iter()
                .any(|load| changes_rolled_back(&load.transaction) >= 3000);
            assert_eq!(is_large, *name == "lost-subabort", "{name}");
        }
    }
}
