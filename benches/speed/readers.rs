//! How fast each reader gets through a backlog, from a real walsender and from memory.

use std::path::Path;
use std::time::Duration;

use crate::backlog::{Backlog, PUBLICATION, SLOT};
use crate::contest::{Contender, at_least, at_most, contest, quantiles, runs_of};
use crate::link::{self, Conditions, DistantLink};
use crate::program::{Cost, Route, cost};
use crate::replay::Replay;
use crate::walsoak::Walsoak;

/// A walsender that takes a whole core cannot be read any faster.
const MEASURES: [&str; 3] = ["thousand rows a second", "its CPU, s", "the server's cores"];
const CRATES: [&str; 2] = ["pg_walstream", "pgwire-replication"];

fn large_transactions() -> Backlog {
    Backlog::new(2000, 1000)
}

impl Backlog {
    fn walsoak(&self, route: Route, mode: &str) -> Cost {
        let watch = format!(
            "watch --publication {PUBLICATION} --copy-slot {SLOT} --until-lsn {} --read {mode}",
            self.end
        );
        let environment = route.environment(&self.server);
        let (ended, cost) =
            cost(|| Walsoak::start_with(&watch, |command| _ = command.envs(environment)).finish());
        let ended = ended.exits(0);
        assert_eq!(
            [
                ended.count("stream.inserts"),
                ended.count("stream.value_bytes")
            ],
            [self.rows, self.value_bytes]
        );
        cost
    }

    fn tail(&self, route: Route) -> Cost {
        let tail = format!(
            "tail --publication {PUBLICATION} --copy-slot {SLOT} --until-lsn {}",
            self.end
        );
        let environment = route.environment(&self.server);
        let (ended, cost) =
            cost(|| Walsoak::start_with(&tail, |command| _ = command.envs(environment)).finish());
        assert_eq!(ended.exits(0).stdout.lines().count() as u64, self.messages);
        cost
    }

    fn pg_recvlogical(&self, route: Route) -> Cost {
        let file = tempfile::NamedTempFile::new().unwrap();
        let ((), cost) = self.with_copy(|slot| {
            let arguments = format!(
                "--dbname postgres --start --no-loop --slot {slot} --endpos {} --fsync-interval 0 --file {} \
                 --option proto_version=1 --option publication_names={PUBLICATION}",
                self.end,
                file.path().display()
            );
            let program = self.server.installation().program("pg_recvlogical");
            cost(|| drop(route.run(&self.server, program, &arguments)))
        });
        // It writes each message, and a line end.
        assert_eq!(
            file.path().metadata().unwrap().len(),
            self.message_bytes + self.messages
        );
        cost
    }

    fn peer(&self, route: Route, name: &str) -> Cost {
        let program =
            Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/peers/target/release/peer");
        let (value_bytes, cost) = self.with_copy(|slot| {
            cost(|| {
                route.run(
                    &self.server,
                    program,
                    &format!("{name} {slot} {PUBLICATION} {}", self.rows),
                )
            })
        });
        assert_eq!(value_bytes.trim(), self.value_bytes.to_string());
        cost
    }

    fn score(&self, read: impl FnOnce() -> Cost) -> [f64; 3] {
        let server_cpu = || self.server.cpu_seconds().unwrap_or(f64::NAN);
        let before = server_cpu();
        let cost = read();
        let server_seconds = server_cpu() - before;
        [
            self.rows as f64 / cost.seconds / 1000.0,
            cost.cpu_seconds,
            server_seconds / cost.seconds,
        ]
    }

    /// The time is the replay's own, which leaves out the start and the end of the program.
    fn score_on(&self, replay: &Replay, read: &dyn Fn() -> Cost) -> [f64; 3] {
        let cpu_seconds = read().cpu_seconds;
        // No walsender takes part.
        [
            self.rows as f64 / replay.seconds() / 1000.0,
            cpu_seconds,
            0.0,
        ]
    }

    /// walsoak, its three peers and then `others`. Returns walsoak's runs, and the fastest peer's.
    fn against_peers(
        &self,
        title: &str,
        route: Route,
        score: impl Fn(&dyn Fn() -> Cost) -> [f64; 3],
        others: &[Contender<'_, 3>],
    ) -> [Vec<[f64; 3]>; 2] {
        let all: [Contender<'_, 3>; 4] = [
            ("walsoak", &|| score(&|| self.walsoak(route, "auto"))),
            ("pg_recvlogical", &|| score(&|| self.pg_recvlogical(route))),
            (CRATES[0], &|| score(&|| self.peer(route, CRATES[0]))),
            (CRATES[1], &|| score(&|| self.peer(route, CRATES[1]))),
        ];
        let runs = runs_of(title, MEASURES, &[&all, others].concat());
        let median_rate = |runs: &[[f64; 3]]| quantiles(runs, 0.5)[0];
        let peers = runs[1..all.len()].iter();
        let fastest = peers.max_by(|a, b| median_rate(a).total_cmp(&median_rate(b)));
        [runs[0].clone(), fastest.unwrap().clone()]
    }

    fn against_pg_recvlogical(&self, title: &str, route: Route, target: f64) {
        let medians = contest(
            title,
            MEASURES,
            &[
                ("walsoak", &|| self.score(|| self.walsoak(route, "auto"))),
                ("pg_recvlogical", &|| {
                    self.score(|| self.pg_recvlogical(route))
                }),
                ("walsoak --read eager", &|| {
                    self.score(|| self.walsoak(route, "eager"))
                }),
            ],
        );
        at_least("times its rate", medians[0][0] / medians[1][0], target);
    }
}

pub fn replay() {
    for (title, backlog, target) in [
        ("Replay, 1000 rows a transaction", large_transactions(), 5.0),
        (
            "Replay, one row a transaction",
            Backlog::new(500_000, 1),
            2.0,
        ),
    ] {
        let replay = Replay::new(&backlog.server, backlog.frames());
        let score = |read: &dyn Fn() -> Cost| backlog.score_on(&replay, read);
        let runs = backlog.against_peers(title, Route::Via(replay.port), score, &[]);
        let [ours, fastest] = runs.map(|runs| quantiles(&runs, 0.5));
        at_least(
            "times the fastest peer's rate",
            ours[0] / fastest[0],
            target,
        );
    }
}

/// Both write to a file.
pub fn tail() {
    let backlog = large_transactions();
    let replay = Replay::new(&backlog.server, backlog.frames());
    let route = Route::Via(replay.port);
    let medians = contest(
        "Replay to a file",
        MEASURES,
        &[
            ("walsoak tail", &|| {
                backlog.score_on(&replay, &|| backlog.tail(route))
            }),
            ("pg_recvlogical", &|| {
                backlog.score_on(&replay, &|| backlog.pg_recvlogical(route))
            }),
        ],
    );
    at_least("times its rate", medians[0][0] / medians[1][0], 5.0);
}

pub fn backlog() {
    let backlog = Backlog::new(1000, 1000);
    let others: [Contender<'_, 3>; 2] = [
        ("walsoak --read eager", &|| {
            backlog.score(|| backlog.walsoak(Route::Tcp, "eager"))
        }),
        ("decoding in SQL, no network", &|| {
            backlog.score(|| cost(|| backlog.decode_in_sql()).1)
        }),
    ];
    let runs = backlog.against_peers(
        "Backlog over TCP",
        Route::Tcp,
        |read| backlog.score(read),
        &others,
    );
    let slowest_run = quantiles(&runs[0], 0.0);
    let [ours, fastest] = runs.map(|runs| quantiles(&runs, 0.5));
    at_least("times the fastest peer's rate", ours[0] / fastest[0], 2.0);
    at_least(
        "the same in our slowest run",
        slowest_run[0] / fastest[0],
        1.7,
    );
    at_most("times its CPU", ours[1] / fastest[1], 0.05);
}

pub fn tls() {
    let backlog = Backlog::new(1000, 1000);
    let server = &backlog.server;
    let request = "req -x509 -nodes -newkey rsa:2048 -subj /CN=localhost -keyout - -out -";
    let both = server
        .write_file(
            "server.pem",
            Route::Tcp.run(server, "openssl", request).as_bytes(),
        )
        .unwrap();
    let both = both.to_str().unwrap();
    server
        .configure(&[
            ("ssl", "on"),
            ("ssl_cert_file", both),
            ("ssl_key_file", both),
        ])
        .unwrap();
    server.stop().and_then(|()| server.resume()).unwrap();
    backlog.against_pg_recvlogical("Backlog over TLS", Route::Tls, 1.7);
}

pub fn unix() {
    Backlog::new(1000, 1000).against_pg_recvlogical("Backlog over a Unix socket", Route::Unix, 1.0);
}

pub fn distant() {
    for (millis, loses_one_in) in [(20, None), (20, Some(10_000)), (2, None)] {
        let conditions = Conditions {
            round_trip: Duration::from_millis(millis),
            loses_one_in,
        };
        let mut title = format!("Backlog over a round trip of {millis} ms");
        if let Some(count) = loses_one_in {
            title += &format!(" that loses one packet in {count}");
        }
        link::in_namespaces(move || {
            let backlog = Backlog::new(1000, 1000);
            let link = DistantLink::to(&backlog.server, conditions);
            backlog.against_pg_recvlogical(&title, Route::Distant, 1.0);
            link.assert_it_dropped_nothing();
        });
    }
}
