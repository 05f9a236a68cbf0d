//! How much of a measured time is walsoak's own, and whether a known delay reads true.

use std::time::Duration;

use crate::contest::{at_most, contest};

use crate::program::cost;
use crate::proxy::Proxy;
use crate::walsoak::{Ended, Walsoak, run};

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
