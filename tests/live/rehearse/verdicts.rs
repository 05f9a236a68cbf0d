//! What a rehearsal refuses, and what makes it a no-go.

use super::{Stage, assert_answers};
use crate::pair::conninfo;
use crate::walsoak::Walsoak;

const NOT: &str = "not checked";
const BRIEF: &str = "--duration 200ms --pause 0s";

#[test]
fn what_would_do_harm_or_cannot_work_is_refused() {
    let stage = Stage::start();
    let refused = |flags: &str, ready: &str, text: &str| {
        let ended = stage.outcome(flags).exits(2).says(text);
        assert_answers(&ended, [ready, NOT, NOT, NOT, NOT, NOT]);
    };
    for (flags, text) in [
        ("--duration 5s --pause 5s", "leaves no time to drain"),
        ("-- no-such-program", "cannot run no-such-program"),
    ] {
        stage.outcome(flags).exits(2).says(text);
    }
    refused("--pg-dump /bin/none", NOT, "give the path of a pg_dump");

    // The subscriber's own port is no publisher, and the statement that fails holds the password.
    let address = format!("--publisher-address 127.0.0.1:{}", stage.subscriber.port());
    refused(&address, NOT, "pass --publisher-address");
    assert!(!stage.subscriber.log().contains("secret-of"));

    // `check` passes over a trigger for each statement, which the copy fires too.
    stage.on_apply("INSERT", "NULL");
    stage.publisher.sql(
        "DROP TRIGGER act ON orders; CREATE TRIGGER act AFTER INSERT ON orders EXECUTE FUNCTION act();
        ALTER TABLE orders ENABLE ALWAYS TRIGGER act",
    );
    refused(BRIEF, "no: see triggers", "pass --allow-triggers");

    let mut session = stage.publisher.session();
    session.batch_execute("BEGIN; LOCK orders").unwrap();
    refused(BRIEF, NOT, "cannot read the publisher's schema");
    drop(session);

    let (old, new) = (
        conninfo(&stage.publisher, "dba"),
        conninfo(&stage.subscriber, "dba"),
    );
    let backwards = Walsoak::start(&format!(
        "rehearse '{new}' --subscriber '{old}' --publication shop"
    ));
    backwards
        .finish()
        .exits(2)
        .says("is older than the publisher's 18")
        .says("ALTER ROLE dba CREATEDB");

    let check = || {
        Walsoak::start(&format!(
            "check {} --publication shop --rehearsal",
            stage.servers()
        ))
        .finish()
    };
    stage
        .publisher
        .sql("SELECT pg_create_physical_replication_slot('s' || n) FROM generate_series(1, 15) n");
    check().exits(0);
    stage
        .publisher
        .sql("SELECT pg_create_physical_replication_slot('s16')");
    check().exits(1).says("no replication slot to spare");
    stage
        .rehearse(BRIEF)
        .finish()
        .exits(2)
        .says("no replication slot to spare");
}

#[test]
fn a_schema_or_a_copy_that_does_not_work_is_a_no_go() {
    let stage = Stage::start();
    stage.publisher.sql(
        "CREATE TABLE hooks (payload json); ALTER TABLE hooks REPLICA IDENTITY FULL;
        GRANT SELECT ON hooks TO dba; CREATE PUBLICATION hooks FOR TABLE hooks",
    );
    let ended = stage.outcome("--publication hooks").exits(1);
    assert_answers(
        &ended,
        ["no: see types without equality", NOT, NOT, NOT, NOT, NOT],
    );

    stage
        .publisher
        .sql("CREATE ROLE clerk; CREATE POLICY own ON hooks TO clerk USING (true)");
    let ended = stage
        .outcome(BRIEF)
        .exits(1)
        .says(r#"role "clerk" does not exist"#);
    assert_answers(&ended, ["no: see schema", NOT, NOT, NOT, NOT, NOT]);

    stage.publisher.sql(
        "CREATE FOREIGN DATA WRAPPER other; CREATE SERVER far FOREIGN DATA WRAPPER other;
        CREATE USER MAPPING FOR dba SERVER far OPTIONS (password 'secret-of-far');
        GRANT USAGE ON FOREIGN SERVER far TO dba",
    );
    let ended = stage
        .outcome("--allow-schema-errors --duration 600ms")
        .exits(0);
    assert!(!stage.subscriber.log().contains("secret-of"));
    assert_answers(
        &ended,
        [
            "yes",
            "",
            "",
            NOT,
            "not checked: there was no traffic",
            "yes",
        ],
    );
    ended
        .says("which had no traffic")
        .says("the schema loaded in part");

    stage.publisher.sql(
        "DROP TABLE hooks; DROP FOREIGN DATA WRAPPER other CASCADE;
        ALTER TABLE orders ADD CHECK (total < 900) NOT VALID",
    );
    let ended = stage.outcome(BRIEF).exits(1).says("the initial copy fails");
    assert_answers(
        &ended,
        ["no", "not checked: only 0 of 1 table", "", NOT, NOT, NOT],
    );
}

#[test]
fn a_subscriber_that_differs_breaks_or_trails_is_a_no_go() {
    let stage = Stage::start();
    let ended = stage
        .outcome("-- false")
        .exits(1)
        .says("the command false failed");
    assert_answers(&ended, ["no", "", "", NOT, NOT, "yes"]);

    stage.on_apply("INSERT", "IF NEW.id = 5 THEN NEW.total = 0; END IF");
    let ended = stage
        .outcome(&format!("--allow-triggers {BRIEF}"))
        .exits(1)
        .says("id = 5");
    assert_answers(&ended, ["no", "", "", NOT, NOT, "no: 1 changed"]);

    // It applies at most 25 of the 50 commits a second.
    stage.on_apply("UPDATE", "PERFORM pg_sleep(0.04)");
    let flags = format!(
        "--allow-triggers --duration 7s --pause 1s {}",
        stage.updates()
    );
    let ended = stage
        .outcome(&flags)
        .exits(1)
        .says("so it would never catch up");
    assert_answers(&ended, ["no", "", "", "", "it applies 0.", "yes"]);

    let flags = format!(
        "--allow-triggers --duration 4s --pause 0s {}",
        stage.updates()
    );
    stage.outcome(&flags).exits(3).says("further behind in");

    stage.on_apply("UPDATE", "RAISE 'no updates'");
    let flags = format!("--allow-triggers --pause 0s {}", stage.updates());
    let ended = stage
        .outcome(&flags)
        .exits(1)
        .says("has no apply worker that lasts");
    assert_answers(&ended, ["no", "", "", "at least", NOT, NOT]);
}
