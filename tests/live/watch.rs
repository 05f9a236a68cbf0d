//! `watch`, on other people's tables and slots.

use crate::neighbours::{Recvlogical, create_slot};
use crate::run::assert_lints_clean;
use crate::server::{Server, rows, versions};
use crate::walsoak::{Walsoak, assert_nothing_left, run, start};

pub const TABLE: &str =
    "CREATE TABLE t (id bigint PRIMARY KEY, n int, v text); CREATE PUBLICATION p FOR TABLE t";

pub fn big(from: u32) -> String {
    format!(
        "INSERT INTO t SELECT g, 0, repeat('x', 200) FROM generate_series({from}, {from} + 4999) g"
    )
}

pub fn with_table(version: &str, settings: &[(&str, &str)]) -> Server {
    let server = Server::start(
        version,
        &[&[("logical_decoding_work_mem", "64kB")], settings].concat(),
    );
    server.sql(TABLE);
    server
}

pub fn confirmed(server: &Server, slot: &str) -> String {
    server.value(&format!(
        "SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE slot_name = '{slot}'"
    ))
}

#[test]
fn it_measures_pgbench_to_its_last_commit_and_writes_nothing_itself() {
    for version in versions() {
        let server = with_table(&version, &[("synchronous_commit", "off")]);
        server
            .sql("CREATE TABLE u (id int); CREATE SEQUENCE s; CREATE PUBLICATION \"It's, odd\" FOR TABLE u");
        server.sql("CREATE ROLE reader LOGIN REPLICATION PASSWORD 'x'; ALTER ROLE reader SET default_transaction_read_only = on");
        let script = server
            .write_file(
                "script",
                b"BEGIN;\nINSERT INTO t VALUES (nextval('s'));\nINSERT INTO u VALUES (1), (2);\nEND;",
            )
            .unwrap();
        let pgbench = format!(
            "{} -n -t 100 -c 2 -f {} '{}'",
            server.installation().program("pgbench").display(),
            script.display(),
            server.conninfo()
        );
        let flags = format!("--publication p --publication \"It's, odd\" -- {pgbench}");
        let ended = Walsoak::start(&format!(
            "watch '{} user=reader password=x' {flags}",
            server.conninfo()
        ))
        .finish()
        .exits(0)
        .says("public.u");
        assert_eq!(
            [
                "stream.committed",
                "seconds.lag.count",
                "transactions.rows.max"
            ]
            .map(|path| ended.count(path)),
            [200, 200, 3]
        );
        assert_eq!(
            [
                &ended.report["tables"]["public.t"]["inserts"],
                &ended.report["tables"]["public.u"]["inserts"]
            ],
            [200, 400]
        );
        assert!(
            ended.report.get("load").is_none() && !ended.report.to_string().contains("password")
        );
        assert_nothing_left(&server);
    }
}

#[test]
fn a_command_that_fails_fails_the_run_and_one_that_lingers_is_stopped() {
    let server = with_table("18", &[]);
    run("watch", &server, "--publication p -- sh -c 'exit 7'")
        .exits(1)
        .says("exit status: 7");
    run("watch", &server, "--publication p -- /nowhere/tool")
        .exits(2)
        .says("cannot run /nowhere/tool");
    let mut walsoak = start(
        "watch",
        &server,
        "-- sh -c 'trap \"echo stopped; exit\" TERM; echo ready >&2; sleep 100 & wait'",
    );
    walsoak.wait_until_said("ready");
    walsoak.stop().exits(0).says("stopped");
    let stubborn = r#"-- sh -c '(trap "" TERM; echo ready >&2; exec sleep 100) & wait'"#;
    let arguments = format!("watch '{}' {stubborn}", server.conninfo());
    for is_impatient in [false, true] {
        let mut walsoak = Walsoak::start_with(&arguments, |command| {
            _ = command.stdout(std::process::Stdio::piped())
        });
        let mut output = walsoak.child.stdout.take().unwrap();
        walsoak.wait_until_said("ready");
        let began = std::time::Instant::now();
        if is_impatient {
            walsoak.signal(nix::sys::signal::Signal::SIGINT);
            walsoak.wait_until_said("Ctrl-C again");
            walsoak.stop();
        } else {
            walsoak.stop().exits(0);
            assert_nothing_left(&server);
        }
        // The pipe ends only when the last process that holds it has.
        std::io::copy(&mut output, &mut std::io::sink()).unwrap();
        assert!(began.elapsed().as_secs() < 90);
    }
}

#[test]
fn a_missing_publication_is_an_error_on_every_version() {
    for version in versions() {
        let server = with_table(&version, &[]);
        run("watch", &server, "--publication P")
            .exits(2)
            .says("publication \"P\" does not exist")
            .says("it has: p");
        server.sql("SELECT pg_create_logical_replication_slot('older', 'pgoutput')");
        server.sql("INSERT INTO t VALUES (1)");
        server.sql("CREATE PUBLICATION younger FOR TABLE t");
        run("watch", &server, "--publication younger --copy-slot older")
            .exits(1)
            .says("must exist from before the slot");
    }
}

#[test]
fn streamed_transactions_count_exactly_through_savepoints_and_interleaving() {
    for version in versions() {
        let server = with_table(&version, &[]);
        let mut walsoak = start("watch", &server, "--publication p").measuring();
        let (mut kept, mut undone) = (server.session(), server.session());
        rows(
            &mut kept,
            &format!(
                "BEGIN; {}; SAVEPOINT a; SAVEPOINT b; {}; RELEASE b",
                big(10_000),
                big(20_000)
            ),
        );
        rows(&mut undone, &format!("BEGIN; {}", big(30_000)));
        server.sql("INSERT INTO t VALUES (1)");
        walsoak.wait_for_metric("walsoak_stream_rows_total", &[], |rows| rows == 1.0);
        rows(
            &mut kept,
            "ROLLBACK TO a; INSERT INTO t SELECT generate_series(2, 6); COMMIT",
        );
        rows(&mut undone, "ROLLBACK");
        server.sql("TRUNCATE t");
        let ended = walsoak.stop().exits(0);
        let counts = ["committed", "aborted", "streamed", "inserts", "truncates"]
            .map(|key| ended.count(&format!("stream.{key}")));
        assert_eq!(counts, [3, 1, 2, 5006, 1], "{version}");
        assert!((9000..=10_000).contains(&ended.count("stream.aborted_rows")));
        assert_eq!(
            (
                ended.count("transactions.largest.0.rows"),
                &ended.report["transactions"]["largest"][0]["tables"][0]
            ),
            (5005, &"public.t".into())
        );
    }
}

#[test]
fn a_copy_reads_a_backlog_up_to_a_position_and_leaves_the_slot_alone() {
    let server = with_table("18", &[]);
    server.sql("SELECT pg_create_logical_replication_slot('theirs', 'pgoutput')");
    let before = confirmed(&server, "theirs");
    server.sql(&big(1));
    let until = server.value("SELECT pg_current_wal_lsn()");
    server.sql(&big(10_000));
    let flags = format!("--publication p --copy-slot theirs --until-lsn {until}");
    assert_eq!(
        run("watch", &server, &flags)
            .exits(0)
            .count("stream.inserts"),
        5000
    );
    run("watch", &server, &format!("{flags} --max-behind 1h"))
        .exits(3)
        .says("at a position older than walsoak's first poll");
    assert_eq!(confirmed(&server, "theirs"), before);
    run("watch", &server, "--publication p --copy-slot nope")
        .exits(2)
        .says("the server has: theirs");
    assert_nothing_left(&server);
}

#[test]
fn a_commit_from_another_origin_gives_no_lag_sample() {
    let server = with_table("18", &[]);
    let walsoak = start("watch", &server, "--publication p --transactions 1").measuring();
    let mut session = server.session();
    rows(&mut session, "SELECT pg_replication_origin_create('o')");
    rows(
        &mut session,
        "SELECT pg_replication_origin_session_setup('o')",
    );
    rows(
        &mut session,
        "SELECT pg_replication_origin_xact_setup('0/1', '2001-01-01'); INSERT INTO t VALUES (1)",
    );
    let ended = walsoak.finish().exits(0);
    assert!(ended.count("stream.from_origin") == 1 && ended.report["seconds"].get("lag").is_none());
}

#[test]
fn it_works_on_a_standby() {
    let primary = with_table("18", &[]);
    let standby = primary.standby(&[("hot_standby_feedback", "on")]);
    run("run", &standby, "").exits(2).says("is a standby");
    let mut walsoak = start("watch", &standby, "--publication p");
    walsoak.wait_until_said("pg_log_standby_snapshot");
    primary.sql("SELECT pg_log_standby_snapshot()");
    let mut walsoak = walsoak.measuring();
    primary.sql(&big(1));
    walsoak.wait_for_metric("walsoak_stream_rows_total", &[], |rows| rows == 5000.0);
    walsoak.stop().exits(0);
    assert_nothing_left(&standby);
}

#[test]
fn odd_table_names_stay_text_and_table_labels_are_capped() {
    let server = Server::start("18", &[]);
    let odd = "\"a\x1b[2J\\\"\"\n\"";
    server.sql(&format!(
        "CREATE TABLE {odd} (id int); CREATE PUBLICATION p FOR ALL TABLES"
    ));
    let mut walsoak = start("watch", &server, "--publication p").measuring();
    server.sql(&format!("INSERT INTO {odd} VALUES (1), (2)"));
    walsoak.wait_for_metric(
        "walsoak_table_rows_total",
        &["table=\"public.a\x1b[2J\\\\\\\"\\n\""],
        |rows| rows == 2.0,
    );
    server.sql(
        &(0..120)
            .map(|i| format!("CREATE TABLE t{i} AS SELECT 1;"))
            .collect::<String>(),
    );
    walsoak.wait_for_metric("walsoak_table_rows_total", &["(other)"], |rows| {
        rows == 21.0
    });
    assert_lints_clean(&walsoak);
    let ended = walsoak.stop().exits(0).says("public.a\\u{1b}[2J");
    assert!(!ended.stdout.contains('\x1b'));
}

#[test]
fn a_plain_login_sees_every_slot_come_fall_behind_and_go() {
    let server = with_table("18", &[]);
    server.sql("CREATE ROLE plain LOGIN PASSWORD 'x'");
    let mut walsoak = Walsoak::start(&format!(
        "watch '{} user=plain password=x'",
        server.conninfo()
    ))
    .measuring();
    for slot in ["stuck", "brief"] {
        server.sql(&format!(
            "SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')"
        ));
    }
    server.sql(&big(1));
    let (stuck, brief) = ([r#"slot="stuck""#], [r#"slot="brief""#]);
    walsoak.wait_for_metric("walsoak_slot_behind_seconds", &stuck, |seconds| {
        seconds > 1.0
    });
    walsoak.wait_for_metric("walsoak_slot_retained_bytes", &stuck, |bytes| bytes > 1e6);
    server.sql("SELECT count(*) FROM pg_logical_slot_get_binary_changes('brief', NULL, NULL, 'proto_version', '1', 'publication_names', 'p')");
    walsoak.wait_for_metric("walsoak_slot_spill_bytes_total", &brief, |bytes| {
        bytes > 1e6
    });
    walsoak.wait_for_metric("walsoak_slot_drain_bytes_per_second", &brief, |rate| {
        rate > 0.0
    });
    assert_eq!(
        walsoak.metric("walsoak_slot_catch_up_seconds", &stuck),
        None
    );
    server.sql("SELECT pg_drop_replication_slot('brief')");
    walsoak.wait_for("its series to go", |walsoak| {
        // A scrape that fails is empty, and lacks the other slot too.
        let metrics = walsoak.scrape();
        (metrics.contains("stuck") && !metrics.contains("brief")).then_some(())
    });
    assert_eq!(
        server.value("SELECT count(*) FROM pg_replication_slots"),
        "1"
    );
    let ended = walsoak.stop().exits(0).says("stuck").says("not gaining");
    assert_eq!(
        [
            &ended.report["slots"][0]["state"],
            &ended.report["slots"][1]["state"]
        ],
        ["gone", "inactive"]
    );
}

#[test]
fn a_judged_slot_decides_the_verdict() {
    let server = with_table("18", &[]);
    create_slot(&server, "theirs", "test_decoding");
    let consumer = Recvlogical::start(&server, "theirs", 1, None);
    let judged = |limit: &str| {
        format!("--rate max --transactions 50 --judge-slot theirs --max-behind {limit}")
    };
    let ended = run("run", &server, &judged("1m"))
        .exits(0)
        .says("judged by slot theirs")
        .says("other consumers will have to decode");
    assert!(!ended.stdout.contains("publisher side only"));
    let walsoak = start("watch", &server, "--judge-slot theirs --max-behind 3s").measuring();
    drop(consumer);
    server.sql("INSERT INTO t VALUES (1)");
    walsoak.stop().exits(1).says("slot theirs fell");
    run("watch", &server, "--judge-slot nope --max-behind 1s")
        .exits(2)
        .says("no logical slot \"nope\"");
}

#[test]
fn the_memory_for_one_huge_value_is_given_back() {
    let server = with_table("18", &[]);
    let mut walsoak = start("watch", &server, "--publication p").measuring();
    server.sql("INSERT INTO t VALUES (1, 1, repeat('x', 100000000))");
    walsoak.wait_for_metric("walsoak_stream_bytes_total", &[], |bytes| bytes > 1e8);
    // The gauge is read twice a second, so wait for a reading that is newer than the value.
    let cpu = walsoak.metric("walsoak_cpu_cores", &[]);
    walsoak.wait_for_metric("walsoak_cpu_cores", &[], |now| Some(now) != cpu);
    walsoak.wait_for_metric("process_resident_memory_bytes", &[], |bytes| bytes < 64e6);
    assert_eq!(
        walsoak.stop().exits(0).count("stream.value_bytes"),
        100_000_002
    );
}
