//! `capacity` with the user's own load tool.

use std::fs;

use nix::sys::signal::kill;
use nix::unistd::Pid;

use crate::pair::{Pair, SHOP, conninfo};
use crate::server::{Server, wait_until};
use crate::walsoak::{Ended, Walsoak, assert_nothing_left, run, start};

const ORDER: &str = "INSERT INTO orders DEFAULT VALUES";

/// `payments` is not published.
fn shop() -> Server {
    let server = Server::start("14", &[]);
    server.sql(&format!("{SHOP} CREATE PUBLICATION shop FOR TABLE orders"));
    server
}

/// Returns a tool that runs `sql` `times` times at once, in a transaction each, and then rests for
/// the step. Its counts do not depend on the machine's speed. `times` is the shell's arithmetic.
fn tool(server: &Server, sql: &str, times: &str) -> String {
    let psql = server.installation().program("psql");
    let line = format!(
        "echo chatter; yes '{sql};' | head -n $(({times})) | {} -Xq '{}' & sleep {{seconds}}; wait",
        psql.display(),
        server.conninfo()
    );
    format!("--warmup 0s -- sh -c {}", shell_words::quote(&line))
}

fn pgbench(server: &Server, sql: &str) -> String {
    let script = server.write_file("script", sql.as_bytes()).unwrap();
    format!(
        "-- {} -n -f {} -R {{rate}} -T {{seconds}} -D password=hunter2 '{}'",
        server.installation().program("pgbench").display(),
        script.display(),
        server.conninfo()
    )
}

fn assert_no_answer(ended: Ended) {
    assert!(ended.report["capacity"].get("rate").is_none());
    ended.says("capacity: not found");
}

#[test]
fn what_cannot_work_is_refused_with_its_remedy() {
    let server = shop();
    for (flags, remedy) in [
        ("--publication shop -- tool hunter2", "has no {rate}"),
        ("-- tool {rate} hunter2", "say whose capacity"),
        ("--publication shop", "add your tool"),
        ("--publication shop --writers 2 -- tool {rate}", "--writers"),
        ("--subscriber local -- tool {rate}", "--subscription"),
        (
            "--publication shop --rate 2.5 -- tool {rate}",
            "whole number",
        ),
        (
            "--publication shop --duration 1500ms -- tool {rate} {seconds}",
            "whole seconds",
        ),
        ("--baseline 0", "today's peak"),
        ("--baseline nan", "today's peak"),
        (
            "--publication shop --duration 1s -- no-such-tool {rate} hunter2",
            "cannot run no-such-tool",
        ),
    ] {
        let flags = format!("--max-rate 50 --max-p99-lag 1s {flags}");
        let ended = run("capacity", &server, &flags).exits(2).says(remedy);
        assert!(!ended.stderr.contains("hunter2"), "{}", ended.stderr);
    }
    assert_nothing_left(&server);
}

#[test]
fn a_command_that_is_of_no_use_gives_no_answer() {
    let server = shop();
    let search = |command: &str| {
        let flags = "--publication shop --max-p99-lag 1m";
        run("capacity", &server, &format!("{flags} {command}"))
    };
    let failed =
        search("--max-rate 50 --duration 1s -- sh -c 'echo no such table >&2; exit 7' {rate}");
    assert_no_answer(
        failed
            .exits(1)
            .says("exit status: 7")
            .says("the command said: no such table"),
    );

    let early = search("--rate 1000 --max-rate 1000 --duration 5s -- true {rate}");
    assert_no_answer(early.exits(3).says("the command ended after"));

    let unpublished = tool(&server, "INSERT INTO payments DEFAULT VALUES", "{rate}");
    let unpublished = search(&format!("--max-rate 50 --duration 1s {unpublished}"));
    assert_no_answer(unpublished.exits(3).says("no more commits were seen"));

    let deaf = search(&format!(
        "--max-rate 4 --duration 1s {}",
        tool(&server, ORDER, "50 + 0 * {rate}")
    ));
    assert_no_answer(deaf.exits(3).says("not seen to rise in proportion"));
    assert_nothing_left(&server);
}

#[test]
fn a_command_that_stops_scaling_gives_a_lower_bound_and_a_multiple_of_the_baseline() {
    let server = shop();
    // It commits twice for each unit, up to a rate of 200.
    let capped = tool(
        &server,
        ORDER,
        "2 * {seconds} * ({rate} > 200 ? 100 : {rate})",
    );
    let flags = "--publication shop --max-p99-lag 1m --duration 1s --baseline 100 --max-rate 230 --html page.html";
    let ended = run("capacity", &server, &format!("{flags} {capped}"))
        .exits(0)
        .says("the search may take about")
        .says("The command gave out first");
    let capacity = &ended.report["capacity"];
    assert!(capacity["at_least"] == true && capacity["gave_out"] == "command");
    assert_eq!(ended.number("capacity.steps.0.rate"), 100.0);
    let rate = ended.number("capacity.rate");
    assert!((100.0..=200.0).contains(&rate), "{}", ended.stdout);
    assert_eq!(ended.number("capacity.times_baseline"), rate / 100.0);
    let commits = ended.number("capacity.steps.0.commits_per_second");
    assert!(commits > 100.0 && commits <= 200.0, "{commits}");
    let page = fs::read_to_string(ended.dir.path().join("page.html")).unwrap();
    for text in [&ended.stdout, &page] {
        assert!(text.contains("capacity: at least") && text.contains("times the baseline of 100"));
    }
    for text in [
        &ended.stdout,
        &ended.stderr,
        &page,
        &ended.report.to_string(),
    ] {
        assert!(!text.contains("chatter"), "{text}");
    }
}

#[test]
fn the_guard_and_a_signal_stop_the_command() {
    let server = shop();
    let flags = "--publication shop --max-p99-lag 1m --max-rate 50 --duration 1m";
    let mut walsoak = start(
        "capacity",
        &server,
        &format!("{flags} -- sh -c 'echo $$ > pid; exec sleep 600' {{rate}}"),
    );
    let pid = walsoak.wait_for("the command", |walsoak| {
        walsoak.read("pid").trim().parse().ok()
    });
    assert_no_answer(walsoak.stop().exits(3).says("interrupted"));
    assert!(kill(Pid::from_raw(pid), None).is_err());

    server.sql("SELECT pg_create_logical_replication_slot('idle', 'pgoutput')");
    let bulk = pgbench(
        &server,
        "INSERT INTO payments SELECT FROM generate_series(1, 500)",
    );
    let ended = run(
        "capacity",
        &server,
        &format!("{flags} --max-retained-wal 1MB {bulk}"),
    );
    assert!(!format!("{}{}{}", ended.stdout, ended.stderr, ended.report).contains("hunter2"));
    assert_no_answer(ended.exits(1).says("slot idle retained"));
    wait_until("pgbench to be gone", || {
        server
            .sql("SELECT FROM pg_stat_activity WHERE application_name = 'pgbench'")
            .is_empty()
    });
    assert_nothing_left(&server);
}

#[test]
fn a_slot_without_a_reader_is_searched_by_the_publishers_own_count() {
    let pair = Pair::shop();
    pair.subscriber
        .sql("ALTER SYSTEM SET wal_receiver_status_interval = 1");
    pair.subscriber.sql("SELECT pg_reload_conf()");
    let ended = Walsoak::start(&format!(
        "capacity '{}' --judge-slot copy --max-behind 1m --rate 100 --max-rate 200 --duration 1s {}",
        conninfo(&pair.publisher, "plain"),
        tool(&pair.publisher, ORDER, "{rate} * {seconds}")
    ))
    .finish();
    let commits = ended.number("capacity.steps.0.commits_per_second");
    assert!((50.0..=120.0).contains(&commits), "{}", ended.stdout);
    // Nothing shows that the slot's consumer got the load.
    ended
        .exits(3)
        .says("capacity: at least")
        .says("name its publication with --publication");
}

#[test]
fn the_users_subscription_sets_the_answer_once_it_has_caught_up() {
    let pair = Pair::shop();
    // It applies at most 50 orders a second.
    pair.subscriber.sql(
        "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql
             AS $$ BEGIN PERFORM pg_sleep(0.02); RETURN NEW; END $$;
         CREATE TRIGGER slow BEFORE INSERT ON orders FOR EACH ROW EXECUTE FUNCTION slow();
         ALTER TABLE orders ENABLE ALWAYS TRIGGER slow",
    );
    let search = || {
        Walsoak::start(&format!(
            "capacity {} --subscription copy --max-p99-lag 1s --max-rate 150 --rate 150 --duration 1s {}",
            pair.servers("dba"),
            tool(&pair.publisher, ORDER, "{rate} * {seconds}")
        ))
    };
    let mut session = pair.publisher.session();
    for _ in 0..200 {
        session.batch_execute(ORDER).unwrap();
    }
    let mut walsoak = search();
    walsoak.wait_until_said("150 a second: ");
    // Neither the old backlog nor the step's own is left for the next step.
    let applied: u32 = pair
        .subscriber
        .value("SELECT count(*) FROM orders")
        .parse()
        .unwrap();
    assert!(applied >= 350, "{applied}");
    let ended = walsoak.stop().exits(3);
    assert_eq!(
        ended.report["capacity"]["steps"][0]["gave_out"],
        "subscriber"
    );
    assert_eq!(ended.number("capacity.background_commits_per_second"), 0.0);
    assert!(ended.number("capacity.steps.0.commits_per_second") <= 150.0);

    pair.subscriber.sql("ALTER SUBSCRIPTION copy DISABLE");
    let orders = pair.publisher.value("SELECT count(*) FROM orders");
    assert_no_answer(
        search()
            .finish()
            .exits(1)
            .says("while the command did not run"),
    );
    assert_eq!(pair.publisher.value("SELECT count(*) FROM orders"), orders);
    assert_nothing_left(&pair.publisher);
}
