//! Turns single values into the text of a table's cell.

use crate::model::units::{Size, seconds};
use crate::model::{Behind, Latency};

/// Shows a value with `show`, or a dash if it is absent.
pub fn or_dash<T>(value: Option<T>, show: impl Fn(T) -> String) -> String {
    match value {
        Some(value) => show(value),
        None => "-".into(),
    }
}

pub fn size(bytes: u64) -> String {
    Size(bytes).to_string()
}

/// Shows a number of bytes that was computed, such as a rate or a percentile.
pub fn fractional_size(bytes: f64) -> String {
    size(bytes as u64)
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

pub fn quantile_or_dash(latency: Option<&Latency>, quantile: f64) -> String {
    or_dash(latency, |latency| seconds(latency.quantile(quantile)))
}

pub fn behind(behind: Behind) -> String {
    if behind.at_least {
        format!("at least {}", seconds(behind.seconds))
    } else {
        seconds(behind.seconds)
    }
}

pub fn behind_with_bytes(reading: Behind) -> String {
    format!("{} ({})", behind(reading), size(reading.bytes))
}
