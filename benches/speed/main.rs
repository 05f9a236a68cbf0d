//! walsoak beside its peers, on PostgreSQL 18. `make bench` runs it; docs/performance.md explains it.
//!
//! Arguments name the parts to run. `WALSOAK_BENCH_RUNS` replaces the five runs of each contender.

#[allow(dead_code, reason = "shared with the tests")]
#[path = "../../tests/support/proxy.rs"]
mod proxy;
#[allow(dead_code, reason = "shared with the tests")]
#[path = "../../tests/support/server.rs"]
mod server;
#[allow(dead_code, reason = "shared with the tests")]
#[path = "../../tests/support/source.rs"]
mod source;
#[allow(dead_code, reason = "shared with the tests")]
#[path = "../../tests/support/walsoak.rs"]
mod walsoak;

mod backlog;
mod contest;
mod generator;
mod latency;
mod link;
mod pipeline;
mod program;
mod readers;
mod replay;
mod scaling;
mod synchronous;
mod verifying;

use std::process::ExitCode;

use server::Server;

const PARTS: [(&str, fn()); 16] = [
    ("replay", readers::replay),
    ("tail", readers::tail),
    ("backlog", readers::backlog),
    ("tls", readers::tls),
    ("unix", readers::unix),
    ("distant", readers::distant),
    ("verifying", verifying::run),
    ("generator", generator::run),
    ("paced", generator::paced),
    ("latency", latency::floor),
    ("pauses", latency::pauses),
    ("delay", latency::delay),
    ("synchronous", synchronous::run),
    ("scaling", scaling::run),
    ("pipeline", pipeline::rate),
    ("pipeline-delay", pipeline::delay),
];

/// A server on which neither the disk nor background work takes part.
fn quiet_server(settings: &[(&str, &str)]) -> Server {
    let quiet = [
        ("shared_buffers", "512MB"),
        ("autovacuum", "off"),
        ("max_wal_size", "8GB"),
        ("checkpoint_timeout", "1d"),
    ];
    Server::start("18", &[&quiet, settings].concat())
}

fn main() -> ExitCode {
    let wanted: Vec<String> = std::env::args()
        .skip(1)
        .filter(|argument| argument != "--bench")
        .collect();
    let names = PARTS.map(|(name, _)| name);
    if let Some(unknown) = wanted.iter().find(|name| !names.contains(&name.as_str())) {
        eprintln!(
            "{unknown} is not a part of the benchmark; they are {}",
            names.join(", ")
        );
        return ExitCode::from(2);
    }
    for (name, run) in PARTS {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            run();
        }
    }
    ExitCode::SUCCESS
}
