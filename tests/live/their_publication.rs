//! `--add-to-publication`, and the slots and publications that a pipeline's command makes.

use nix::sys::signal::Signal;

use crate::neighbours::{Recvlogical, create_slot};
use crate::server::{Server, versions};
use crate::walsoak::{Ended, Walsoak, assert_nothing_left, run, scenario, start};
use crate::watch::with_table;

const BRIEF: &str = "--rate max --transactions 5";

fn tables_in(server: &Server, publication: &str) -> u32 {
    let sql = format!("SELECT count(*) FROM pg_publication_tables WHERE pubname = '{publication}'");
    server.value(&sql).parse().unwrap()
}

fn consume(server: &Server, slot: &str, publication: &str) -> Recvlogical {
    create_slot(server, slot, "pgoutput");
    Recvlogical::start(server, slot, 1, Some(publication))
}

fn recvlogical(server: &Server) -> String {
    let program = server.installation().program("pg_recvlogical");
    format!("{} -d '{}'", program.display(), server.conninfo())
}

fn consumer(command: &str) -> String {
    format!("--consumer {}", shell_words::quote(command))
}

/// Asserts that `check` and `run` both refuse with `text`, and that the run made no table.
#[track_caller]
fn assert_refused(server: &Server, conninfo: &str, flags: &str, text: &str) {
    let next_xid = "SELECT pg_snapshot_xmax(pg_current_snapshot())";
    let before = server.value(next_xid);
    let ended = |command: &str| Walsoak::start(&format!("{command} '{conninfo}' {flags}")).finish();
    ended("check").exits(1).says(text);
    ended(&format!("run {BRIEF}")).exits(2).says(text);
    assert_eq!(server.value(next_xid), before);
    assert_nothing_left(server);
}

#[test]
fn a_publication_is_refused_while_a_slot_may_read_it_or_it_does_not_suit() {
    let settings = [("track_activity_query_size", "200"), ("autovacuum", "off")];
    let server = with_table("18", &settings);
    server.sql(
        "CREATE PUBLICATION other; CREATE PUBLICATION inserts WITH (publish = 'insert');
         CREATE ROLE plain LOGIN REPLICATION; GRANT CREATE ON DATABASE postgres TO plain",
    );
    let superuser = server.conninfo();
    let plain = format!(
        "host={} port={} user=plain dbname=postgres",
        server.dir().display(),
        server.port()
    );
    let refused = |flags: &str, text: &str| assert_refused(&server, &superuser, flags, text);
    let flag = "--add-to-publication p";

    refused("--add-to-publication \"it's\"", "\"it's\" does not exist");
    refused(
        "--add-to-publication inserts --workload mixed",
        "what the load makes (update, delete)",
    );
    assert_refused(&server, &plain, flag, "ALTER PUBLICATION p OWNER TO plain");
    run(
        "run",
        &server,
        &format!("{flag} --workload publication-race"),
    )
    .exits(2)
    .says("leave --add-to-publication out");

    let _harmless = consume(&server, "harmless", "other");
    run("check", &server, flag).exits(0);
    assert_refused(&server, &plain, flag, "GRANT pg_read_all_stats TO plain");
    refused(
        "--judge-slot harmless --consumer true",
        "Name one that it reads with --add-to-publication",
    );
    refused(
        &format!("{flag} --judge-slot harmless --consumer true"),
        "reads publications that lack walsoak's tables",
    );

    create_slot(&server, "idle", "pgoutput");
    let _reader = consume(&server, "reader", "other,P");
    let _wordy = consume(&server, "wordy", &["other"; 40].join(","));
    server.sql("CREATE PUBLICATION everything FOR ALL TABLES");
    refused(flag, "slot reader reads publication p");
    run("check", &server, flag)
        .says("slot idle is inactive")
        .says("slot wordy has a query that is cut off")
        .says("publication everything is FOR ALL TABLES");
    refused("", "accept it with --add-to-publication");
}

#[test]
fn the_judged_connector_gets_the_load_and_the_publication_ends_as_it_was() {
    for version in versions() {
        let server = with_table(&version, &[]);
        let _connector = consume(&server, "connector", "p");
        let flags = "--add-to-publication p --judge-slot connector --max-behind 1m --rate max";
        let tables = tables_in(&server, "p");
        let ended = run("run", &server, &format!("{flags} --transactions 20")).delivered_all();
        assert_eq!(ended.report["config"]["add_to_publication"], "p");
        assert_eq!(tables_in(&server, "p"), tables);
        assert_nothing_left(&server);
    }
}

#[test]
fn only_the_named_publication_and_the_named_slot_may_get_the_rows() {
    let server = with_table("18", &[]);
    let load = scenario(
        &server,
        "[[load]]\nname = 'part'\nrate = 20\ntransaction = { row_filter = 0.5, column_list = true }",
    );
    let walsoak = start("run", &server, &format!("{load} --add-to-publication p")).measuring();
    let definitions = "SELECT count(*), count(DISTINCT (attnames, rowfilter)) \
                       FROM pg_publication_tables WHERE schemaname LIKE 'walsoak%'";
    assert_eq!(server.sql(definitions), [["2", "1"]]);
    let newcomer = consume(&server, "newcomer", "p");
    walsoak
        .finish()
        .exits(3)
        .says("slot newcomer has begun to read publication \"p\"");
    drop(newcomer);
    server.wait_for_row(
        "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE NOT active",
    );

    server.sql("CREATE PUBLICATION everything FOR ALL TABLES");
    let mut walsoak = start("run", &server, "--rate 20 --add-to-publication everything");
    walsoak.receive(1);
    server.sql("CREATE PUBLICATION another FOR ALL TABLES");
    walsoak
        .finish()
        .exits(3)
        .says("its tables were added to publication another. ");
    assert_nothing_left(&server);
}

fn warns(ended: &Ended, text: &str) -> bool {
    ended.report["warnings"].to_string().contains(text)
}

#[test]
fn the_pipeline_s_slot_is_removed_and_what_else_it_made_is_only_named() {
    let server = with_table("18", &[]);
    create_slot(&server, "old", "test_decoding");
    let recvlogical = recvlogical(&server);
    let make = |slot: &str| format!("{recvlogical} -P test_decoding --create-slot -S {slot}");

    let fails_early = format!("{}; {}; exit 1", make("{slot}"), make("early"));
    run("run", &server, &consumer(&fails_early))
        .exits(2)
        .says("SELECT pg_drop_replication_slot('early')");
    assert_nothing_left(&server);

    let probes_as_json = r#"s/.* id[^:]*:([-0-9]+) stamp[^:]*:.(probe [a-z0-9_]+ [0-9]+).*/{"id":\1,"stamp":"\2"}/p"#;
    let command = format!(
        "{}; {} --start -f - | sed -nuE '{probes_as_json}'",
        make("debezium"),
        make("{slot}")
    );
    let walsoak = start("run", &server, &consumer(&command)).measuring();
    server.sql("CREATE PUBLICATION dbz_publication FOR ALL TABLES");
    let ended = walsoak
        .finish()
        .exits(3)
        .says("publication.name={publication} and publication.autocreate.mode=disabled")
        .says("warning: slot debezium is new");
    assert!(warns(&ended, "pg_drop_replication_slot('debezium')"));
    assert!(warns(&ended, "DROP PUBLICATION dbz_publication"));
    assert!(!warns(&ended, "slot early is new") && !warns(&ended, "publication p is new"));
    assert_eq!(
        server.sql("SELECT slot_name FROM pg_replication_slots ORDER BY 1"),
        [["debezium"], ["early"], ["old"]]
    );
    assert_nothing_left(&server);
}

#[test]
fn after_a_kill_clean_evicts_the_pipeline_s_slot_and_restores_the_publication() {
    let server = with_table("14", &[]);
    let tables = tables_in(&server, "p");
    let flags = "--add-to-publication p --consumer 'exec sleep 100 # {slot}'";
    let mut walsoak = start("run", &server, flags);
    walsoak.wait_until_said("waiting up to");
    assert_eq!(tables_in(&server, "p"), tables + 1);
    let slot = server.value("SELECT nspname || '_1' FROM pg_namespace WHERE nspname ~ '^walsoak'");
    create_slot(&server, &slot, "test_decoding");
    let _survivor = Recvlogical::start(&server, &slot, 1, None);
    run("clean", &server, "").exits(0).says("looks alive");

    walsoak.signal(Signal::SIGKILL);
    walsoak.finish();
    server.wait_for_row(
        "SELECT 1 WHERE NOT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory')",
    );
    run("clean", &server, "")
        .exits(0)
        .says(&format!("removed slot {slot}"));
    assert_eq!(tables_in(&server, "p"), tables);
    assert_nothing_left(&server);
}

#[test]
fn check_counts_what_a_pipeline_takes_and_warns_of_savepoints() {
    let settings = [("max_replication_slots", "1"), ("max_wal_senders", "1")];
    let server = Server::start("18", &settings);
    let alone = run("check", &server, "--workload savepoint").exits(0);
    assert!(!alone.stdout.contains("Debezium"), "{}", alone.stdout);
    let flags = "--workload savepoint --consumer 'touch started {slot}'";
    let ended = run("check", &server, flags)
        .exits(1)
        .says("max_replication_slots = 1 are taken, and walsoak needs 2")
        .says("max_wal_senders = 1 are taken, and walsoak needs 2")
        .says("Debezium at every start");
    assert!(!ended.dir.path().join("started").exists());
}
