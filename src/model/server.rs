//! What a run notes about the machines that take part in it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use strum::Display;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Display)]
#[strum(serialize_all = "snake_case")]
pub enum ServerRole {
    Publisher,
    Subscriber,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ServerReport {
    pub address: String,
    pub version: String,
    pub standby: bool,
    /// The values are as SHOW gives them.
    pub settings: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct ClockReport {
    /// The server's clock minus ours.
    pub offset_seconds: f64,
    pub uncertainty_seconds: f64,
}

/// What the replication processes of throwaway servers have used in some stretch of time.
#[skip_serializing_none]
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct ServerProcesses {
    pub walsenders: Option<ProcessCost>,
    /// These include parallel apply workers and those that copy tables.
    pub apply_workers: Option<ProcessCost>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct ProcessCost {
    /// This is the sum over all processes of the kind.
    pub cpu_seconds: f64,
    /// This is the most private memory that any one of them has had allocated.
    pub peak_memory_bytes: u64,
}

/// walsoak's own use of the machine.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct ProcessReport {
    pub cpu_seconds: f64,
    pub peak_resident_bytes: u64,
}
