//! An experiment fails only if the wrong rows arrive. Any other error merely ends it.

use anyhow::{Result, bail};

use super::fingerprint::Fingerprint;

#[derive(Debug, thiserror::Error)]
pub enum WrongRows {
    #[error("the wrong rows arrived: the row count of {place} is {arrived} in place of {expected}")]
    Count {
        place: &'static str,
        arrived: u64,
        expected: u64,
    },
    #[error("the wrong rows arrived: the subscriber's values differ from the publisher's")]
    Values,
}

pub fn check_row_count(place: &'static str, arrived: u64, expected: u64) -> Result<()> {
    if arrived != expected {
        bail!(WrongRows::Count {
            place,
            arrived,
            expected
        });
    }
    Ok(())
}

/// Checks that a subscriber has `expected_rows`, and that they are the publisher's.
pub fn check_applied(
    applied: &Fingerprint,
    published: &Fingerprint,
    expected_rows: u64,
) -> Result<()> {
    check_row_count("the subscriber", applied.rows, expected_rows)?;
    if applied != published {
        bail!(WrongRows::Values);
    }
    Ok(())
}
