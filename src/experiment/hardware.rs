//! The results name the machine, because times mean little without it.

use std::{env, fs, thread};

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// This is part of the experiment file. Whatever cannot be detected is left out.
#[skip_serializing_none]
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Hardware {
    pub system: String,
    pub cpu: Option<String>,
    pub cores: Option<usize>,
    pub memory_bytes: Option<u64>,
}

impl Hardware {
    pub(super) fn detect() -> Hardware {
        Hardware {
            system: format!("{} {}", env::consts::OS, env::consts::ARCH),
            cpu: read_proc_field("/proc/cpuinfo", "model name"),
            cores: thread::available_parallelism().ok().map(usize::from),
            memory_bytes: memory_bytes(),
        }
    }
}

fn memory_bytes() -> Option<u64> {
    let total = read_proc_field("/proc/meminfo", "MemTotal")?;
    let kilobytes: u64 = total.strip_suffix(" kB")?.parse().ok()?;
    Some(kilobytes * 1024)
}

/// Returns the value from the first line of the form `name: value`.
fn read_proc_field(path: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let line = text.lines().find(|line| line.starts_with(name))?;
    let (_name, value) = line.split_once(':')?;
    Some(value.trim().to_owned())
}
