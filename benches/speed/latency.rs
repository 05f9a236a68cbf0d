//! How much of a measured time is walsoak's own, and whether a known delay reads true.

use std::time::Duration;

use crate::contest::{at_most, contest};
use crate::link::{self, Conditions, DistantLink};
use crate::program::{Route, cost};
use crate::proxy::Proxy;
use crate::server::Server;
use crate::walsoak::{Ended, Walsoak, run, scenario};

const LOAD: &str = "--rate 2000 --transactions 8000";
const DELAY: Duration = Duration::from_millis(50);

fn median_millis(ended: &Ended, stage: &str) -> f64 {
    ended.number(&format!("seconds.{stage}.p50")) * 1000.0
}

pub fn floor() {
    let server = crate::quiet_server(&[]);
    let ours = |mode: &str| {
        let (ended, cost) =
            cost(|| run("run", &server, &format!("{LOAD} --read {mode}")).delivered_all());
        let [delay, transit, lag] =
            ["schedule_delay", "transit", "lag"].map(|stage| median_millis(&ended, stage));
        [delay, transit, lag, cost.cpu_seconds / cost.seconds]
    };
    let medians = contest(
        "2000 a second",
        ["schedule_delay, ms", "transit, ms", "lag, ms", "its cores"],
        &[
            ("--read auto", &|| ours("auto")),
            ("--read eager", &|| ours("eager")),
        ],
    );
    let ([delay, transit, lag, _], [_, _, eager_lag, _]) = (medians[0], medians[1]);
    at_most("median schedule_delay, ms", delay, 0.2);
    at_most("median transit, ms", transit, 0.2);
    at_most(
        "what auto adds to the median lag, ms",
        lag - eager_lag,
        (0.05 * eager_lag).max(0.2),
    );
}

/// A large transaction leaves the reader far behind, and the small ones put enough WAL after it for
/// the reader to make a queue. That shows in `transit`.
pub fn pauses() {
    let title = "Behind a million rows";
    behind_a_large_transaction(title, &crate::quiet_server(&[]), Route::Tcp);
    link::in_namespaces(move || {
        let server = crate::quiet_server(&[]);
        let conditions = Conditions {
            round_trip: Duration::from_millis(20),
            loses_one_in: None,
        };
        let link = DistantLink::to(&server, conditions);
        behind_a_large_transaction(&format!("{title}, 20 ms away"), &server, Route::Distant);
        link.assert_it_dropped_nothing();
    });
}

fn behind_a_large_transaction(title: &str, server: &Server, route: Route) {
    let load = "[[load]]\nname = 'small'\nrate = 500\nwriters = 16\ntransaction = { rows = 30, method = 'copy' }\n\
                [[load]]\nname = 'large'\nrate = { every = '1h' }\n\
                transaction = { rows = 1_000_000, method = 'copy' }";
    let flags = format!("{} --streaming off --duration 12s", scenario(server, load));
    let ours = |mode: &str| {
        let arguments = format!("run '' {flags} --read {mode}");
        let walsoak = Walsoak::start_with(&arguments, |command| {
            _ = command.envs(route.environment(server))
        });
        let ended = walsoak.finish().delivered_all();
        for diagnosis in ended.report["diagnoses"].as_array().unwrap() {
            assert_eq!(diagnosis["cause"], "large_transaction");
        }
        [
            "lag.p50",
            "lag.p90",
            "transit.p90",
            "lag.max",
            "transit.max",
        ]
        .map(|key| ended.number(&format!("seconds.{key}")) * 1000.0)
    };
    let medians = contest(
        title,
        [
            "median lag, ms",
            "lag p90",
            "transit p90",
            "worst lag",
            "worst transit",
        ],
        &[
            ("--read auto", &|| ours("auto")),
            ("--read eager", &|| ours("eager")),
        ],
    );
    let [_, lag_p90, transit_p90, worst_lag, worst_transit] = medians[0];
    at_most("transit's share of lag at p90", transit_p90 / lag_p90, 0.05);
    at_most("the same at the worst", worst_transit / worst_lag, 0.05);
}

pub fn delay() {
    let server = crate::quiet_server(&[]);
    let proxy = Proxy::to(&server);
    let through = |delay: Duration| {
        proxy.delay(delay);
        let ended = Walsoak::start(&format!(
            "run {} --rate 200 --duration 2s",
            proxy.conninfo()
        ))
        .finish()
        .delivered_all();
        ["lag", "transit", "publisher"].map(|stage| median_millis(&ended, stage))
    };
    let medians = contest(
        "Through a proxy",
        ["lag, ms", "transit, ms", "publisher, ms"],
        &[
            ("no delay", &|| through(Duration::ZERO)),
            ("50 ms", &|| through(DELAY)),
        ],
    );
    let millis = DELAY.as_secs_f64() * 1000.0;
    for (index, (stage, expected)) in [("lag", millis), ("transit", millis), ("publisher", 0.0)]
        .into_iter()
        .enumerate()
    {
        at_most(
            &format!("error in {stage}, ms"),
            (medians[1][index] - medians[0][index] - expected).abs(),
            3.0,
        );
    }
}
