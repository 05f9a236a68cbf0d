//! This file reads sizes, durations, shares and counts as people type them, and prints them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const SIZE_UNITS: [&str; 5] = ["B", "kB", "MB", "GB", "TB"];
const LONGEST_SPAN: Duration = Duration::from_secs(10 * 365 * 86_400);

/// Lets a scenario file give a value as a number or as the text that its flag would take.
macro_rules! deserialize_from_str {
    ($type:ty $(, $($generics:tt)*)?) => {
        impl<'de $(, $($generics)*)?> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserialize_text(deserializer)?.parse().map_err(de::Error::custom)
            }
        }
    };
}

/// Reads any TOML value as text.
pub fn deserialize_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    match toml::Value::deserialize(deserializer)? {
        toml::Value::String(text) => Ok(text),
        other => Ok(other.to_string()),
    }
}

/// A number of bytes. As in [PostgreSQL's settings][units], 1kB is 1024 bytes.
///
/// [units]: https://www.postgresql.org/docs/current/config-setting.html
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let unit_start = text.find(char::is_alphabetic).unwrap_or(text.len());
        let (number, unit) = text.split_at(unit_start);
        if let Ok(number) = number.trim().parse::<f64>()
            && number >= 0.0
            && let Some(unit_bytes) = bytes_in_unit(unit)
        {
            return Ok(Size((number * unit_bytes) as u64));
        }
        Err(format!(
            "{text:?} is not a size: write one such as 100, 64kB, 1.5MB or 4GB"
        ))
    }
}
deserialize_from_str!(Size);

fn bytes_in_unit(unit: &str) -> Option<f64> {
    if unit.is_empty() {
        return Some(1.0);
    }
    let power = SIZE_UNITS
        .iter()
        .position(|known| known.eq_ignore_ascii_case(unit))?;
    Some(1024f64.powi(power as i32))
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // From 1000 of one unit on, the next unit prints shorter. Adding a fortieth takes 1000
        // past 1024.
        let padded = self.0.saturating_add(self.0 / 40).max(1);
        let power = (padded.ilog(1024) as usize).min(SIZE_UNITS.len() - 1);
        let number = figure(self.0 as f64 / 1024f64.powi(power as i32));
        f.pad(&format!("{number} {}", SIZE_UNITS[power]))
    }
}

/// A length of time. It is stored in a run file as seconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);

impl Span {
    pub const fn from_secs(seconds: u64) -> Span {
        Span(Duration::from_secs(seconds))
    }

    pub fn seconds(self) -> f64 {
        self.0.as_secs_f64()
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // The text is put in lower case, because the parser would take 5M for five months.
        match humantime::parse_duration(text.trim().to_lowercase().as_str()) {
            Ok(duration) if duration <= LONGEST_SPAN => Ok(Span(duration)),
            Ok(_) => Err(format!("{text:?} is past the limit of ten years")),
            Err(_) => Err(format!(
                "{text:?} is not a duration: write one with its unit, such as 500ms, 30s, 10m \
                 or 2h"
            )),
        }
    }
}
deserialize_from_str!(Span);

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.seconds())
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&seconds(self.seconds()))
    }
}

/// A part of a whole, from 0 to 1.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Share(pub f64);

impl Share {
    pub fn is_above_zero(self) -> bool {
        self.0 > 0.0
    }
}

impl FromStr for Share {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (number, whole) = match text.trim().strip_suffix('%') {
            Some(percentage) => (percentage, 100.0),
            None => (text, 1.0),
        };
        if let Ok(number) = number.trim().parse::<f64>() {
            let share = number / whole;
            if (0.0..=1.0).contains(&share) {
                return Ok(Share(share));
            }
        }
        Err(format!(
            "{text} is not a share: write 0 to 1, or \"0%\" to \"100%\""
        ))
    }
}
deserialize_from_str!(Share);

/// A whole number within stated limits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Count<const MIN: u64, const MAX: u64>(pub u64);

impl<const MIN: u64, const MAX: u64> FromStr for Count<MIN, MAX> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().parse() {
            Ok(number) if (MIN..=MAX).contains(&number) => Ok(Count(number)),
            _ => Err(format!("{text} is not a whole number from {MIN} to {MAX}")),
        }
    }
}
deserialize_from_str!(Count<MIN, MAX>, const MIN: u64, const MAX: u64);

/// Prints three significant digits, or all digits before the point if those are more.
pub fn figure(value: f64) -> String {
    if value >= 99.95 {
        return grouped(value.round() as u64);
    }
    let decimals = if value > 0.0 {
        (2.0 - value.log10().floor()).clamp(1.0, 6.0) as usize
    } else {
        1
    };
    format!("{value:.decimals$}")
        .trim_end_matches('0')
        .trim_end_matches('.')
        .to_owned()
}

/// Prints a number with its thousands set apart, as in `1,234,567`.
pub fn grouped(number: u64) -> String {
    if number < 1000 {
        return number.to_string();
    }
    format!("{},{:03}", grouped(number / 1000), number % 1000)
}

/// Returns text such as `1 table` or `1,200 tables`.
pub fn counted(count: u64, noun: &str) -> String {
    let ending = if count == 1 { "" } else { "s" };
    format!("{} {noun}{ending}", grouped(count))
}

/// Returns text such as `1 row` or `0.5 rows`, for a number that need not be whole.
pub fn amount(value: f64, noun: &str) -> String {
    let figure = figure(value);
    let ending = if figure == "1" { "" } else { "s" };
    format!("{figure} {noun}{ending}")
}

/// Prints a number of seconds in the unit that suits it.
pub fn seconds(value: f64) -> String {
    match value {
        0.0 => "0 s".into(),
        ..0.001 => format!("{} µs", figure(value * 1e6)),
        ..1.0 => format!("{} ms", figure(value * 1e3)),
        ..120.0 => format!("{} s", figure(value)),
        ..7200.0 => format!("{} min", figure(value / 60.0)),
        _ => format!("{} h", figure(value / 3600.0)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_postgresqls() {
        for (text, bytes) in [
            ("100", 100),
            ("64kB", 65_536),
            ("64 KB", 65_536),
            ("1.5mb", 3 << 19),
            ("4GB", 4 << 30),
        ] {
            assert_eq!(text.parse(), Ok(Size(bytes)), "{text}");
        }
        for bad in ["", "kB", "-1", "1,5MB", "4 gigs", "inf", "NaN"] {
            assert!(bad.parse::<Size>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_duration_needs_a_unit_and_capital_m_is_minutes() {
        assert_eq!("5M".parse(), Ok(Span::from_secs(300)));
        assert_eq!("1.5s".parse(), Ok(Span(Duration::from_millis(1500))));
        assert!("10".parse::<Span>().unwrap_err().contains("unit"));
        assert!("11years".parse::<Span>().unwrap_err().contains("limit"));
    }

    #[test]
    fn a_share_above_one_is_not_taken_for_a_percentage() {
        assert_eq!("10%".parse(), Ok(Share(0.1)));
        assert_eq!("0.1".parse(), Ok(Share(0.1)));
        assert!("10".parse::<Share>().is_err());
    }

    #[test]
    fn prints_three_digits() {
        let printed = [0.000_035, 0.001_234, 0.5, 10.0, 600.0, 86_400.0].map(seconds);
        assert_eq!(
            printed,
            ["35 µs", "1.23 ms", "500 ms", "10 s", "10 min", "24 h"]
        );
        assert_eq!(
            [0.0, 0.003_333, 1_234_567.4].map(figure),
            ["0", "0.00333", "1,234,567"]
        );
        assert_eq!(Size(3 << 19).to_string(), "1.5 MB");
    }
}
