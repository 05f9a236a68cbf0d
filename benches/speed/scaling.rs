//! What ten times the rows, tables or writers cost walsoak, and the memory of a run.

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::contest::{at_most, contest};
use crate::program::cost;
use crate::walsoak::{self, scenario};

const MEGABYTE: f64 = 1_048_576.0;

pub fn run() {
    // A thousand writers need twice as many descriptors.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let server = crate::quiet_server(&[("max_connections", "1100")]);
    let measure = |flags: &str| {
        let (ended, cost) = cost(|| walsoak::run("run", &server, flags).delivered_all());
        [
            cost.cpu_seconds,
            ended.number("process.peak_resident_bytes") / MEGABYTE,
        ]
    };
    let shaped = |rows: u32, tables: u32, writers: u32| {
        let load = format!(
            "[[load]]\nname = 'a'\nrate = 500\nwriters = {writers}\n[load.transaction]\nrows = {rows}\ntables = {tables}"
        );
        measure(&format!("{} --transactions 1000", scenario(&server, &load)))
    };
    let medians = contest(
        "Scaling",
        ["its CPU, s", "resident, MB"],
        &[
            (
                "1000 transactions of 10 rows, 50 tables, 4 writers",
                &|| shaped(10, 50, 4),
            ),
            ("100 rows", &|| shaped(100, 50, 4)),
            ("500 tables", &|| shaped(10, 500, 4)),
            ("40 writers", &|| shaped(10, 50, 40)),
            ("the default workload, 3 s", &|| measure("--duration 3s")),
            ("1000 writers, 2000 a second, 3 s", &|| {
                measure("--duration 3s --writers 1000 --rate 2000")
            }),
        ],
    );
    for (what, [cpu_seconds, _]) in ["rows", "tables", "writers"].into_iter().zip(&medians[1..]) {
        at_most(
            &format!("times the CPU for ten times the {what}"),
            cpu_seconds / medians[0][0],
            10.0,
        );
    }
    at_most("resident on the default workload, MB", medians[4][1], 32.0);
    at_most("resident with 1000 writers, MB", medians[5][1], 64.0);
}
