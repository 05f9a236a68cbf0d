//! Finds a throwaway server's processes, and what they have used, in Linux's [/proc]. Other systems
//! give no answer.
//!
//! [/proc]: https://man7.org/linux/man-pages/man5/proc_pid_stat.5.html

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::model::ServerProcesses;

/// Linux gives times in this unit, whatever its own tick is.
const TICKS_PER_SECOND: f64 = 100.0;

/// These are fields of `/proc/PID/stat`.
#[derive(Debug, PartialEq)]
struct Stat {
    parent: u32,
    own_ticks: u64,
    /// This is the time of those of its children that have ended.
    children_ticks: u64,
}

impl Stat {
    fn read(pid: u32) -> Option<Stat> {
        Stat::parse(&read_file(pid, "stat")?)
    }

    fn parse(text: &str) -> Option<Stat> {
        // The second field is a name in parentheses, which may hold anything.
        let (_, after_name) = text.rsplit_once(") ")?;
        let fields: Vec<&str> = after_name.split(' ').collect();
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        Some(Stat {
            parent: field(4)? as u32,
            own_ticks: field(14)? + field(15)?,
            children_ticks: field(16)? + field(17)?,
        })
    }
}

fn read_file(pid: u32, name: &str) -> Option<String> {
    let bytes = fs::read(format!("/proc/{pid}/{name}")).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

fn all_pids() -> Vec<u32> {
    let mut pids = Vec::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        if let Ok(pid) = entry.file_name().to_string_lossy().parse() {
            pids.push(pid);
        }
    }
    pids
}

fn postmaster_pid(cluster_dir: &Path) -> Option<u32> {
    let text = fs::read_to_string(cluster_dir.join("data/postmaster.pid")).ok()?;
    text.lines().next()?.parse().ok()
}

/// Returns the CPU time of all processes that a server has had since it started.
pub fn server_cpu_seconds(cluster_dir: &Path) -> Option<f64> {
    let postmaster = postmaster_pid(cluster_dir)?;
    loop {
        let before = Stat::read(postmaster)?;
        let mut ticks = before.own_ticks + before.children_ticks;
        for pid in all_pids() {
            if let Some(stat) = Stat::read(pid)
                && stat.parent == postmaster
            {
                ticks += stat.own_ticks;
            }
        }
        // A child that has ended meanwhile may have been missed.
        if Stat::read(postmaster)?.children_ticks == before.children_ticks {
            return Some(ticks as f64 / TICKS_PER_SECOND);
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Role {
    Walsender,
    ApplyWorker,
    Other,
}

impl Role {
    fn of(pid: u32) -> Option<Role> {
        Role::of_title(&read_file(pid, "cmdline")?)
    }

    /// Returns `None` for a new child of a server, which has not set its title yet.
    fn of_title(title: &str) -> Option<Role> {
        let title = title.strip_prefix("postgres: ")?;
        if title.contains(" worker for subscription ") {
            return Some(Role::ApplyWorker);
        }
        // A standby's walsender shows how far it is streaming, and that of a base backup what it sends.
        let is_physical = title.contains(" streaming ") || title.contains(" sending backup ");
        if title.contains("walsender ") && !is_physical {
            return Some(Role::Walsender);
        }
        Some(Role::Other)
    }
}

struct KnownProcess {
    role: Role,
    cpu_seconds: f64,
}

/// Adds up what the logical walsenders and the apply workers of some servers use. Of a process that
/// ends, it misses the time since the last reading.
pub struct ProcessMeter {
    cluster_dirs: Vec<PathBuf>,
    known: HashMap<u32, KnownProcess>,
    totals: ServerProcesses,
}

impl ProcessMeter {
    /// CPU time counts from now on. Memory counts from the start of each process.
    pub fn start(cluster_dirs: Vec<PathBuf>) -> ProcessMeter {
        let mut meter = ProcessMeter {
            cluster_dirs,
            known: HashMap::new(),
            totals: ServerProcesses::default(),
        };
        meter.read();
        meter.totals = ServerProcesses::default();
        meter
    }

    pub fn read(&mut self) -> ServerProcesses {
        if self.cluster_dirs.is_empty() {
            return self.totals;
        }
        // In this order, a server that restarts is known before any of its children is.
        let pids = all_pids();
        let dirs = self.cluster_dirs.iter();
        let postmasters: Vec<u32> = dirs.filter_map(|dir| postmaster_pid(dir)).collect();
        let mut earlier = std::mem::take(&mut self.known);
        for pid in pids {
            let Some(mut process) = earlier.remove(&pid).or_else(|| identify(pid, &postmasters))
            else {
                continue;
            };
            self.add_use(pid, &mut process);
            self.known.insert(pid, process);
        }
        self.totals
    }

    fn add_use(&mut self, pid: u32, process: &mut KnownProcess) {
        if process.role == Role::Walsender
            && let Some(role) = Role::of(pid)
        {
            process.role = role;
        }
        let total = match process.role {
            Role::Walsender => &mut self.totals.walsenders,
            Role::ApplyWorker => &mut self.totals.apply_workers,
            Role::Other => return,
        };
        let total = total.get_or_insert_default();
        if let Some(cpu_seconds) = cpu_seconds(pid) {
            total.cpu_seconds += (cpu_seconds - process.cpu_seconds).max(0.0);
            process.cpu_seconds = cpu_seconds;
        }
        if let Some(bytes) = read_file(pid, "status").and_then(|text| peak_private_bytes(&text)) {
            total.peak_memory_bytes = total.peak_memory_bytes.max(bytes);
        }
    }
}

fn identify(pid: u32, postmasters: &[u32]) -> Option<KnownProcess> {
    let mut role = Role::Other;
    if postmasters.contains(&Stat::read(pid)?.parent) {
        role = Role::of(pid)?;
    }
    Some(KnownProcess {
        role,
        cpu_seconds: 0.0,
    })
}

/// This file counts in nanoseconds, where `stat` counts in hundredths of a second.
fn cpu_seconds(pid: u32) -> Option<f64> {
    let text = read_file(pid, "schedstat")?;
    let nanoseconds: u64 = text.split(' ').next()?.parse().ok()?;
    Some(nanoseconds as f64 / 1e9)
}

/// Linux keeps the peak of all that is mapped. Shared memory and code hardly change, so the peak lay
/// as far above the present for private memory. The resident peak would count shared buffers.
fn peak_private_bytes(status: &str) -> Option<u64> {
    let kilobytes = |name: &str| {
        let value = status.lines().find_map(|line| line.strip_prefix(name))?;
        value.strip_suffix("kB")?.trim().parse::<u64>().ok()
    };
    let freed = kilobytes("VmPeak:")?.saturating_sub(kilobytes("VmSize:")?);
    Some((kilobytes("VmData:")? + freed) << 10)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_title_tells_logical_walsenders_and_apply_workers_from_the_rest() {
        for (title, role) in [
            (
                "walsender postgres postgres [local] START_REPLICATION",
                Role::Walsender,
            ),
            (
                "main: walsender postgres 127.0.0.1(5000) idle",
                Role::Walsender,
            ),
            (
                "walsender postgres [local] streaming 0/3000148",
                Role::Other,
            ),
            (
                "walsender postgres [local] sending backup \"base\"",
                Role::Other,
            ),
            (
                "logical replication worker for subscription 16390 ",
                Role::ApplyWorker,
            ),
            (
                "logical replication parallel apply worker for subscription 9 ",
                Role::ApplyWorker,
            ),
            ("logical replication launcher ", Role::Other),
            ("postgres postgres [local] idle", Role::Other),
        ] {
            assert_eq!(
                Role::of_title(&format!("postgres: {title}")),
                Some(role),
                "{title}"
            );
        }
        assert_eq!(Role::of_title("/usr/bin/postgres\0-D\0data"), None);
    }

    #[test]
    fn the_peak_has_what_was_freed_and_not_what_is_shared() {
        let status = "VmPeak:\t  700000 kB\nVmSize:\t  600000 kB\nVmData:\t    2400 kB\n";
        assert_eq!(peak_private_bytes(status), Some(102_400 << 10));
        assert_eq!(peak_private_bytes("State:\tZ (zombie)\n"), None);
    }

    #[test]
    fn a_name_with_spaces_and_parentheses_shifts_no_field() {
        let text = "41 (a) (b c) S 7 41 41 0 -1 4194304 900 0 0 0 120 30 4 1 20 0 1 0 555";
        let expected = Stat {
            parent: 7,
            own_ticks: 150,
            children_ticks: 5,
        };
        assert_eq!(Stat::parse(text), Some(expected));
        assert_eq!(Stat::parse("41 (a) S 7"), None);
    }
}
