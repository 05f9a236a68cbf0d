//! The limits that a run is judged by, and those that make it give up.

use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::model::units::{Size, Span, deserialize_text};

/// A field is `None` unless the user gave it. The fields are the keys of a scenario's `[limits]`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    pub max_p99_lag: Option<Span>,
    pub max_behind: Option<Span>,
    pub judge_slot: Option<String>,
    pub max_retained_wal: Option<Size>,
    pub max_outage: Option<OutageLimit>,
    pub slot_timeout: Option<Span>,
}

impl Limits {
    pub fn limits_lag(&self) -> bool {
        self.max_p99_lag.is_some() || self.max_behind.is_some()
    }

    pub fn max_retained_wal(&self) -> Size {
        self.max_retained_wal.unwrap_or(Size(4 << 30))
    }

    /// Returns how long one wait for a server may last. With `off`, another wait follows.
    pub fn max_outage(&self) -> Span {
        match self.max_outage {
            Some(OutageLimit::After(limit)) => limit,
            Some(OutageLimit::Off) | None => Span::from_secs(300),
        }
    }

    pub fn never_gives_up(&self) -> bool {
        self.max_outage == Some(OutageLimit::Off)
    }

    pub fn slot_timeout(&self) -> Span {
        self.slot_timeout.unwrap_or(Span::from_secs(60))
    }
}

/// When a run gives up on a server that is out of reach.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OutageLimit {
    After(Span),
    Off,
}

impl FromStr for OutageLimit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("off") {
            return Ok(OutageLimit::Off);
        }
        text.parse().map(OutageLimit::After)
    }
}

impl<'de> Deserialize<'de> for OutageLimit {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_text(deserializer)?
            .parse()
            .map_err(de::Error::custom)
    }
}

impl Serialize for OutageLimit {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            OutageLimit::After(limit) => limit.serialize(serializer),
            OutageLimit::Off => serializer.serialize_str("off"),
        }
    }
}
