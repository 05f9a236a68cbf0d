//! Named workloads, scenario files and each knob, against real servers.

use crate::lag::load_table;
use crate::server::{Server, versions};
use crate::walsoak::{Ended, Walsoak, assert_nothing_left, left_on, run, scenario, start};

/// Each named workload, flags that make it short, and counts that show that it does what it says.
const NAMED: [(&str, &str, &[&str]); 12] = [
    ("insert", "--transactions 20", &["stream.inserts"]),
    (
        "mixed",
        "--transactions 60",
        &["stream.updates", "stream.deletes", "loads.1.stream.updates"],
    ),
    ("copy", "--transactions 2", &["stream.inserts"]),
    (
        "large",
        "--transactions 1 --rows 30000",
        &["stream.inserts"],
    ),
    (
        "batch-job",
        "--rate 50 --duration 2100ms",
        &["loads.0.stream.inserts", "loads.1.stream.inserts"],
    ),
    (
        "savepoint",
        "--rate 20 --transactions 8",
        &["stream.updates"],
    ),
    (
        "two-phase",
        "--transactions 30",
        &["stream.prepared", "stream.aborted"],
    ),
    ("many-tables", "--transactions 30", &["stream.deletes"]),
    (
        "ddl",
        "--rate max --transactions 200",
        &["stream.truncates"],
    ),
    (
        "toast",
        "--transactions 20",
        &["loads.0.stream.updates", "loads.1.stream.updates"],
    ),
    ("unpublished", "--transactions 60", &["stream.inserts"]),
    (
        "torture",
        "--duration 2s",
        &["stream.updates", "load.rolled_back"],
    ),
];

fn named_workloads_pass(streaming: &str) {
    for version in versions() {
        let server = Server::start(&version, &[]);
        if streaming.contains("parallel") && server.major() < 16 {
            run("run", &server, streaming)
                .exits(2)
                .says("needs PostgreSQL 16");
            continue;
        }
        for (name, flags, shown) in NAMED {
            let ended = run(
                "run",
                &server,
                &format!("--workload {name} --seed 1 {flags} {streaming}"),
            );
            if name == "two-phase" && server.major() < 15 {
                ended.exits(2).says("needs PostgreSQL 15");
                continue;
            }
            let ended = ended.delivered_all();
            shown
                .iter()
                .for_each(|path| assert!(ended.count(path) > 0, "{name} on {version}: {path}"));
            let is_streamed = !streaming.contains("off") && ["large", "savepoint"].contains(&name);
            assert!(
                !is_streamed || ended.count("stream.streamed") > 0,
                "{name} on {version}"
            );
        }
        assert_nothing_left(&server);
    }
}

#[test]
fn named_workloads_pass_with_streaming_off() {
    named_workloads_pass("--streaming off");
}

#[test]
fn named_workloads_pass_with_streaming_on_in_binary() {
    named_workloads_pass("--streaming on --binary");
}

#[test]
fn named_workloads_pass_with_parallel_streaming() {
    named_workloads_pass("--streaming parallel");
}

fn shaped(server: &Server, shape: &str, flags: &str) -> Ended {
    let workload = scenario(
        server,
        &format!("[[load]]\nname = 'a'\nrate = 'max'\n[load.transaction]\n{shape}"),
    );
    run("run", server, &format!("{workload} --seed 3 {flags}"))
}

#[test]
fn knobs_work_at_their_extremes_and_together() {
    let server = Server::start("18", &[]);
    let shapes = [
        "mix = { delete = 1 }",
        "mix = { update = 1 }\nreplica_identity = 'index'",
        "mix = { update = 1 }\nhot_keys = 1\nrows = 3\nprepared = 0.5\nreplica_identity = 'full'",
        "rows = 3\nrow_filter = 0\nmix = { insert = 1, update = 1, delete = 1 }",
        "truncate = 1\nddl = 1\nunpublished = 1\ntables = 2",
        "columns = 200\nrow_bytes = '100kB'\nmix = { insert = 1, update = 1, delete = 1 }\nreplica_identity = 'full'",
        "method = 'copy'\nrows = 50\ntables = 7\ntoast_bytes = '70kB'\ntoast_every = 20\nmix = { insert = 9, delete = 1 }\nddl = 0.5
         column_list = true\nsavepoint_rows = 7\nsavepoint_depth = 100\nsavepoint_rollback = 0.1\nunpublished = 0.1\nrow_filter = 0.7",
        "row_bytes = 1\nsynchronous_commit = false",
    ];
    for shape in shapes {
        shaped(&server, shape, "--transactions 40").delivered_all();
    }
    let ended = shaped(&server, "aborted = 1", "--transactions 10").exits(0);
    assert_eq!(
        (
            ended.count("load.rolled_back"),
            ended.count("stream.committed")
        ),
        (10, 0)
    );
    let ended = shaped(
        &server,
        "rows = 10\nrow_filter = '30%'",
        "--transactions 40",
    )
    .delivered_all();
    assert_eq!(
        (ended.count("load.rows"), ended.count("stream.inserts")),
        (400, 120)
    );
}

#[test]
fn the_seed_repeats_a_run() {
    let server = Server::start("18", &[]);
    let counts = |seed| {
        let ended = run(
            "run",
            &server,
            &format!("--workload many-tables --rate max --transactions 40 --seed {seed}"),
        )
        .exits(0);
        ["inserts", "updates", "deletes"].map(|op| ended.count(&format!("stream.{op}")))
    };
    assert_eq!(counts(5), counts(5));
    assert_ne!(counts(5), counts(6));
}

#[test]
fn tables_stay_bounded_and_the_trimming_is_counted() {
    let server = Server::start("18", &[]);
    let shape = "rows = 20\nrow_bytes = '1kB'\nmix = { insert = 8, update = 1, delete = 1 }\nmax_table_bytes = '1MB'";
    let workload = scenario(
        &server,
        &format!("[[load]]\nname = 'a'\nrate = 'max'\n[load.transaction]\n{shape}"),
    );
    let ended = run("run", &server, &format!("{workload} --transactions 500")).delivered_all();
    assert!(ended.count("load.trims") >= 5 && ended.count("load.failed") == 0);
    assert_eq!(ended.count("stream.truncates"), ended.count("load.trims"));
    run("load", &server, &format!("{workload} --transactions 500")).exits(0);
    let size: u64 = server
        .value(&format!(
            "SELECT pg_total_relation_size('{}')",
            load_table(&server)
        ))
        .parse()
        .unwrap();
    assert!(size < 2 << 20, "{size}");
}

#[test]
fn a_scenario_gives_results_and_limits_by_load_and_flags_override_it() {
    let server = Server::start("18", &[]);
    let text = "duration = '1h'\r\n[limits]\r\nmax_p99_lag = '1us'\r\n
        [[load]]\r\nname = 'first'\r\nrate = 1\r\n
        [[load]]\r\nname = 'ramp'\r\nrate = { from = 0, to = 40, over = '1s' }\r\n
        [[load]]\r\nname = 'steps'\r\nrate = { steps = [{ rate = 20, for = '500ms' }, { rate = 0, for = '1s' }] }\r\n
        [[load]]\r\nname = 'burst'\r\nrate = { base = 0, burst = 100, every = '500ms', for = '125ms' }\r\n
        [[load]]\r\nname = 'rare'\r\nrate = { every = '5m' }\r\nstart = '500ms'\r\n";
    let ended = run(
        "run",
        &server,
        &format!("{} --duration 1s --rate 30", scenario(&server, text)),
    )
    .exits(1)
    .says("p99 lag of load rare");
    let due = |load| {
        ended.count(&format!("loads.{load}.stream.committed"))
            + ended.count(&format!("loads.{load}.load.skipped"))
    };
    assert_eq!([0, 1, 2, 3, 4].map(due), [30, 20, 10, 25, 1]);
    assert_eq!(ended.report["loads"][4]["name"], "rare");
}

#[test]
fn a_bad_scenario_is_refused_with_its_line_before_any_connection() {
    let dir = tempfile::tempdir().unwrap();
    let refused = |content: &[u8]| {
        std::fs::write(dir.path().join("s.toml"), content).unwrap();
        Walsoak::start(&format!(
            "run host={0} --workload {0}/s.toml",
            dir.path().display()
        ))
        .finish()
        .exits(2)
    };
    refused(b"[[load]]\nname = 'a'\nrat = 1").says("line 3: unknown field `rat`");
    refused("[[load]]\nname =\u{a0}'a'".as_bytes())
        .says("line 2")
        .says("U+00A0");
    refused(b"\xff\xfe[\0").says("save it with that encoding");
    refused(&vec![b'#'; 2 << 20]).says("limit of 1 MB");
    Walsoak::start("run --local --workload nope")
        .finish()
        .exits(2)
        .says("walsoak workloads");
}

#[test]
fn a_workload_says_what_the_server_lacks_and_torture_does_without() {
    let server = Server::start("18", &[("max_prepared_transactions", "0")]);
    run("run", &server, "--workload two-phase")
        .exits(2)
        .says("needs max_prepared_transactions of at least 6");
    run("run", &server, "--workload torture --duration 500ms")
        .delivered_all()
        .says("left out: load two-phase");
    assert_nothing_left(&server);
}

#[test]
fn a_printed_workload_is_a_scenario_file() {
    let listed = Walsoak::start("workloads").finish().exits(0).stdout;
    assert_eq!(listed.lines().count(), NAMED.len() + 3);
    let server = Server::start("18", &[]);
    let printed = Walsoak::start("workloads toast").finish().exits(0).stdout;
    run(
        "run",
        &server,
        &format!("{} --transactions 5", scenario(&server, &printed)),
    )
    .delivered_all();
}

#[test]
fn load_writes_for_another_consumer_and_leaves_its_tables_until_clean() {
    let server = Server::start("18", &[]);
    let load = start("load", &server, "--rate 200").measuring();
    let publication = server.value("SELECT pubname FROM pg_publication");
    assert_eq!(
        run(
            "watch",
            &server,
            &format!("--publication {publication} --transactions 25")
        )
        .exits(0)
        .count("stream.inserts"),
        25
    );
    let ended = load.stop().says("walsoak clean");
    assert_eq!(
        server.value(&format!("SELECT count(*) FROM {}", load_table(&server))),
        ended.count("load.rows").to_string()
    );
    assert!(
        ["stream", "verify", "reader"]
            .iter()
            .all(|key| ended.report.get(key).is_none())
    );
    assert_eq!(
        left_on(&server),
        [
            format!("publication {publication}"),
            format!("schema {publication}")
        ]
    );
    run("clean", &server, "").exits(0);
    assert_nothing_left(&server);
}

#[test]
fn memory_does_not_follow_the_size_of_a_transaction() {
    let server = Server::start("18", &[]);
    let flags = "--transactions 1 --decoding-work-mem 1MB";
    let ended = shaped(
        &server,
        "method = 'copy'\nrows = 100000\nrow_bytes = '1kB'",
        flags,
    )
    .exits(0);
    assert!(
        ended.count("stream.bytes") > 100 << 20
            && ended.count("process.peak_resident_bytes") < 64 << 20
    );
}
