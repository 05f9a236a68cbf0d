//! Reads a run file or an experiment file back. It may have been cut short, edited, or written by a later release.

use std::io::Read;
use std::ops::RangeInclusive;

use anyhow::{Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::format::{FORMAT, RunFile};
use crate::experiment::{EXPERIMENT_FORMAT, ExperimentResults};
use crate::model::distribution::HISTOGRAM_PREFIX;
use crate::model::units::Size;

/// The longest run writes about a megabyte.
const LARGEST_FILE: Size = Size(16 << 20);
/// A few bytes of histogram can decode to 300 kB. A run has fewer than ten for each load, and one
/// for each consumer.
const MAX_HISTOGRAMS: usize = 1000;
/// This reaches from a rounding error below 0 to beyond any count. A few such numbers can still be
/// added without an overflow.
const PLAUSIBLE_NUMBERS: RangeInclusive<f64> = -1e-3..=1e18;
/// Only the number of this key can be negative.
const SIGNED_KEY: &str = "offset_seconds";
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// An experiment has fewer than 2,000 results.
const MAX_RESULTS: usize = 5000;

pub enum StoredFile {
    Run(Box<RunFile>),
    Experiment(Box<ExperimentResults>),
}

/// An error speaks of the file as "it", so the caller should name the file.
pub fn read(source: impl Read) -> Result<StoredFile> {
    let document = read_json(source)?;
    ensure!(
        document.get("cases_run").is_none(),
        "it is from a hunt, which has no page: read the README.md in each finding's directory"
    );
    if document.get("cases").is_some() {
        check_format(&document, EXPERIMENT_FORMAT)?;
        let results: Box<ExperimentResults> = parse(document)?;
        ensure!(
            results.cases.len() <= MAX_RESULTS,
            "it is past the limit of {MAX_RESULTS} results"
        );
        ensure!(
            results.cases.iter().all(|case| !case.samples.is_empty()),
            "it is damaged: a case has no samples"
        );
        return Ok(StoredFile::Experiment(results));
    }
    check_format(&document, FORMAT)?;
    check_measurements(&document)?;
    Ok(StoredFile::Run(parse(document)?))
}

fn parse<T: DeserializeOwned>(document: Value) -> Result<T> {
    serde_json::from_value(document).map_err(|error| anyhow!("it is damaged: {error}"))
}

fn read_json(source: impl Read) -> Result<Value> {
    let mut bytes = Vec::new();
    source.take(LARGEST_FILE.0 + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= LARGEST_FILE.0,
        "it is past the limit of {LARGEST_FILE} for a run file"
    );
    let json = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes);
    serde_json::from_slice(json).map_err(|error| {
        anyhow!("it is damaged, or not the UTF-8 JSON that --report writes: {error}")
    })
}

fn check_format(document: &Value, newest: u32) -> Result<()> {
    let format = document["format"].as_u64().unwrap_or(0);
    if format == 0 {
        bail!(
            "it is not a run file or an experiment file, which have a `format`: give one that --report wrote"
        );
    }
    if format > u64::from(newest) {
        bail!("it has format {format}, and this walsoak reads up to {newest}: use a newer walsoak");
    }
    Ok(())
}

/// Refuses what would overflow a sum or exhaust the memory.
fn check_measurements(document: &Value) -> Result<()> {
    let Value::Object(sections) = document else {
        return Ok(());
    };
    let mut histograms = 0;
    for (key, section) in sections {
        // The settings are not measurements: a seed, for one, can be any number.
        if key != "config" {
            check_value(key, section, &mut histograms)?;
        }
    }
    ensure!(
        histograms <= MAX_HISTOGRAMS,
        "it is past the limit of {MAX_HISTOGRAMS} histograms"
    );
    Ok(())
}

/// Refuses a number that no run measures, and counts the histograms.
fn check_value(key: &str, value: &Value, histograms: &mut usize) -> Result<()> {
    match value {
        Value::Object(fields) => {
            for (key, field) in fields {
                check_value(key, field, histograms)?;
            }
        }
        Value::Array(items) => {
            for item in items {
                check_value(key, item, histograms)?;
            }
        }
        Value::String(text) => {
            if text.starts_with(HISTOGRAM_PREFIX) {
                *histograms += 1;
            }
        }
        Value::Number(number) => {
            if key != SIGNED_KEY
                && let Some(number) = number.as_f64()
                && !PLAUSIBLE_NUMBERS.contains(&number)
            {
                bail!("it is damaged: `{key}` cannot be {value}");
            }
        }
        Value::Bool(_) | Value::Null => {}
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_kept(path: &str, stored: &Value, again: &Value) {
        match stored {
            Value::Object(fields) => {
                for (key, field) in fields {
                    // The encoding of a histogram may differ. Its percentiles are compared, and
                    // they are written from the decoded histogram.
                    if key != "histogram" {
                        assert_kept(&format!("{path}.{key}"), field, &again[key]);
                    }
                }
            }
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    assert_kept(path, item, &again[index]);
                }
            }
            _ => assert_eq!(stored, again, "{path}"),
        }
    }

    #[test]
    fn nothing_in_a_format_1_file_is_lost() {
        let file = include_bytes!("../../tests/fixtures/format-1.json");
        let StoredFile::Run(run) = read(&file[..]).unwrap() else {
            panic!("it was taken for an experiment file");
        };
        let again = serde_json::to_value(run).unwrap();
        assert_kept("", &serde_json::from_slice(file).unwrap(), &again);
    }
}
