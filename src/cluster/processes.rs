//! Finds a throwaway server's processes, and what they have used, in Linux's [/proc]. Other systems
//! give no answer.
//!
//! [/proc]: https://man7.org/linux/man-pages/man5/proc_pid_stat.5.html

use std::fs;
use std::path::Path;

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

#[cfg(test)]
mod tests {
    use super::*;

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
