//! `load` against pgbench, inserting the same rows into the same kind of table.

use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::Histogram;
use hdrhistogram::serialization::Deserializer;

use crate::contest::{at_least, at_most, contest, quantiles};
use crate::program::{Route, cost, figure_after};
use crate::server::Server;
use crate::walsoak::{self, Ended, scenario};

const CONNECTIONS: u64 = 4;
const PACED_WRITERS: u64 = 8;
const PACED_SECONDS: u64 = 8;
/// As many transactions as walsoak sends at once.
const DEPTH: u64 = 16;
/// As long as those that walsoak writes.
const STAMP: &str = "0 50000 50000 1798289308142202 0 50000 k 3fa2c81d 0 1 1 i";
const PAYLOAD_BYTES: usize = 100;

/// pgbench with a script of inserts into a table like walsoak's.
pub struct Pgbench<'s> {
    server: &'s Server,
    /// All but the number of clients and transactions.
    pub arguments: String,
}

impl<'s> Pgbench<'s> {
    pub const TABLE: &'static str = "CREATE TABLE t (id bigint PRIMARY KEY, stamp text, c1 text)";

    /// The script has `depth` transactions of `rows` each, and takes one round trip.
    pub fn new(server: &'s Server, rows: u64, depth: u64) -> Self {
        let inserts = "\\set n :n + 1\n\\set id :client_id * 1000000000000000 + :n\nINSERT INTO t VALUES (:id, :stamp, :c1);\n"
            .repeat(rows as usize);
        let transactions = format!("BEGIN;\n{inserts}COMMIT;\n").repeat(depth as usize);
        let script = if rows * depth > 1 {
            format!("\\startpipeline\n{transactions}\\endpipeline\n")
        } else {
            inserts
        };
        let script = server.write_file("script.sql", script.as_bytes()).unwrap();
        let payload = "x".repeat(PAYLOAD_BYTES);
        let arguments = format!(
            "-n -M prepared -f {} -D n=0 -D 'stamp={STAMP}' -D c1={payload}",
            script.display()
        );
        Pgbench { server, arguments }
    }

    /// Runs it on an empty table, which must then hold `rows`.
    pub fn run(&self, flags: &str, rows: u64) -> String {
        let server = self.server;
        server.sql(&format!(
            "{}; CREATE PUBLICATION p FOR TABLE t",
            Self::TABLE
        ));
        let output = Route::Tcp.run(
            server,
            server.installation().program("pgbench"),
            &format!("{} {flags}", self.arguments),
        );
        assert_eq!(server.value("SELECT count(*) FROM t"), rows.to_string());
        server.sql("DROP PUBLICATION p; DROP TABLE t");
        output
    }
}

pub fn run() {
    let server = crate::quiet_server(&[]);
    for (rows, transactions) in [(1, 128_000), (5, 64_000)] {
        let score = |rate: f64, cpu_seconds: f64| [rate, cpu_seconds / transactions as f64 * 1e6];
        let ours = || {
            let flags = format!(
                "--rate max --writers {CONNECTIONS} --rows {rows} --transactions {transactions}"
            );
            let (ended, cpu_seconds) = load(&server, &flags, transactions * rows);
            score(ended.number("load.achieved_rate"), cpu_seconds)
        };
        let theirs = |depth: u64| {
            let pgbench = Pgbench::new(&server, rows, depth);
            let flags = format!(
                "-c {CONNECTIONS} -j {CONNECTIONS} -t {}",
                transactions / CONNECTIONS / depth
            );
            let (output, cost) = cost(|| pgbench.run(&flags, transactions * rows));
            score(
                figure_after(&output, "tps = ") * depth as f64,
                cost.cpu_seconds,
            )
        };
        let medians = contest(
            &format!("Generator, {rows} a transaction"),
            ["transactions a second", "its CPU for each, µs"],
            &[
                ("walsoak", &ours),
                ("pgbench", &|| theirs(1)),
                ("pgbench, 16 transactions in a pipeline", &|| theirs(DEPTH)),
            ],
        );
        at_least("times pgbench's rate", medians[0][0] / medians[1][0], 1.3);
        at_most("times its CPU", medians[0][1] / medians[1][1], 0.5);
    }
}

/// pgbench sends at random times, and walsoak does so on request. Each is tried in several ways.
pub fn paced() {
    let server = crate::quiet_server(&[]);
    let pgbench = Pgbench::new(&server, 1, 1);
    for rate in [2000, 10_000] {
        let transactions = rate * PACED_SECONDS;
        let per_transaction = |cpu_seconds: f64| cpu_seconds / transactions as f64 * 1e6;
        let ours = |arrivals: &str| {
            let text = format!("[[load]]\nname = 'a'\nrate = {rate}\narrivals = '{arrivals}'");
            let flags = format!(
                "{} --writers {PACED_WRITERS} --transactions {transactions}",
                scenario(&server, &text)
            );
            let (ended, cpu_seconds) = load(&server, &flags, transactions);
            [
                per_transaction(cpu_seconds),
                mean_schedule_delay_millis(&ended),
            ]
        };
        let theirs = |threads: u64| {
            let each = transactions / PACED_WRITERS;
            let flags = format!("-R {rate} -c {PACED_WRITERS} -j {threads} -t {each}");
            let (output, cost) = cost(|| pgbench.run(&flags, transactions));
            [
                per_transaction(cost.cpu_seconds),
                figure_after(&output, "schedule lag: avg "),
            ]
        };
        let medians = contest(
            &format!("{rate} a second"),
            ["its CPU for each, µs", "mean schedule delay, ms"],
            &[
                ("walsoak", &|| ours("even")),
                ("walsoak, at random times", &|| ours("poisson")),
                ("pgbench -j 1", &|| theirs(1)),
                ("pgbench -j 2", &|| theirs(2)),
                ("pgbench -j 8", &|| theirs(8)),
            ],
        );
        let (of_walsoak, of_pgbench) = medians.split_at(2);
        let our_most = quantiles(of_walsoak, 1.0);
        let their_least = quantiles(of_pgbench, 0.0);
        at_most(
            "times pgbench's least CPU",
            our_most[0] / their_least[0],
            1.0,
        );
        at_most("times its least delay", our_most[1] / their_least[1], 1.0);
    }
}

/// pgbench gives only the mean, which a run file has only in its histogram of microseconds.
fn mean_schedule_delay_millis(ended: &Ended) -> f64 {
    let text = ended.report["seconds"]["schedule_delay"]["histogram"].as_str();
    let bytes = BASE64_STANDARD.decode(text.unwrap()).unwrap();
    let histogram: Histogram<u64> = Deserializer::new().deserialize(&mut &bytes[..]).unwrap();
    histogram.mean() / 1000.0
}

/// Runs `load`, whose table must then hold `rows`. Returns how it ended, and its CPU seconds.
fn load(server: &Server, flags: &str, rows: u64) -> (Ended, f64) {
    let (ended, cost) = cost(|| walsoak::run("load", server, flags).exits(0));
    let table =
        server.value("SELECT format('%I.%I', schemaname, tablename) FROM pg_publication_tables");
    assert_eq!(
        server.value(&format!("SELECT count(*) FROM {table}")),
        rows.to_string()
    );
    walsoak::run("clean", server, "").exits(0);
    (ended, cost.cpu_seconds)
}
