//! `torture` under seeded faults: cuts at any byte, terminated sessions, restarts, crashes and failovers.
//!
//! `WALSOAK_CHAOS_FAULTS` makes it long, and `WALSOAK_CHAOS_SEED` repeats or varies it.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use walsoak::internal::Pair;

use crate::failover::{primary, standby, start_pair, wait_for_standby};
use crate::proxy::{Proxy, Which};
use crate::server::wait_until;
use crate::walsoak::{Walsoak, assert_nothing_left, left_on};

const FAULTS: [&str; 9] = [
    "cut stream",
    "cut writers",
    "cut all",
    "end walsender",
    "end writers",
    "restart",
    "crash",
    "failover",
    "switchover",
];
const MEGABYTE: f64 = 1_048_576.0;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}

fn inflict(fault: &str, pair: &Pair, proxy: &Proxy, rng: &mut Xoshiro256PlusPlus) {
    let server = primary(pair);
    let terminate = |kind| {
        server.sql(&format!("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'walsoak' AND backend_type = '{kind}'"))
    };
    match fault {
        "cut stream" => proxy.cut_after(Which::Replication, || rng.random_range(0..300_000)),
        "cut writers" => proxy.cut_after(Which::Others, || rng.random_range(0..2000)),
        "cut all" => proxy.cut(Which::All),
        "end walsender" => drop(terminate("walsender")),
        "end writers" => drop(terminate("client backend")),
        "restart" => server.stop().and_then(|()| server.resume()).unwrap(),
        "crash" => server.crash().and_then(|()| server.resume()).unwrap(),
        _ => {
            wait_for_standby(pair);
            if fault == "failover" {
                server.crash().unwrap();
            } else {
                server.stop().unwrap();
            }
            pair.promote().unwrap();
            proxy.point_at(&primary(pair));
            pair.rebuild_standby().unwrap();
        }
    }
}

fn median_megabytes(points: &[serde_json::Value]) -> f64 {
    let mut bytes: Vec<u64> = points
        .iter()
        .filter_map(|point| point["max_resident_bytes"].as_u64())
        .collect();
    bytes.sort();
    bytes[bytes.len() / 2] as f64 / MEGABYTE
}

#[test]
fn torture_loses_nothing_and_counts_nothing_twice() {
    let long = setting("WALSOAK_CHAOS_FAULTS");
    let seed = setting("WALSOAK_CHAOS_SEED").unwrap_or(1);
    let pair = start_pair(&[]);
    let proxy = Proxy::to(&primary(&pair));
    let mut walsoak = Walsoak::start(&format!(
        "run {} --workload torture --failover-slot --seed {seed}",
        proxy.conninfo()
    ));
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut counts = [0; FAULTS.len()];
    for done in 0..long.unwrap_or(14) as usize {
        // Few enough that a fault often lands in the recovery from the one before.
        walsoak.receive(rng.random_range(1..150));
        let which = if done < FAULTS.len() {
            done
        } else {
            rng.random_range(0..FAULTS.len())
        };
        inflict(FAULTS[which], &pair, &proxy, &mut rng);
        counts[which] += 1;
    }
    proxy.cut(Which::All);
    walsoak.receive(300);
    let ended = walsoak.stop().delivered_all();
    assert_nothing_left(&primary(&pair));
    wait_until("the standby to follow", || {
        left_on(&standby(&pair)).is_empty()
    });
    let peak = ended.number("process.peak_resident_bytes") / MEGABYTE;
    println!(
        "{}\nfaults: {:?}\npeak resident: {peak:.1} MB",
        ended.stdout,
        FAULTS.iter().zip(counts).collect::<Vec<_>>()
    );
    // Nearly 20 MB of that are the pages of the debug build itself.
    assert!(peak < 96.0);
    if long.is_some() {
        let points = ended.report["timeline"].as_array().unwrap();
        let fifths: Vec<f64> = points
            .chunks(points.len().div_ceil(5))
            .map(median_megabytes)
            .collect();
        println!("median resident MB in each fifth of the run: {fifths:.1?}");
        assert!(fifths[4] < 1.1 * fifths[1]);
    }
}
