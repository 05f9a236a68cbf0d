//! `rehearse`, from PostgreSQL 14 to 18, as roles without superuser.

mod endings;
mod verdicts;

use crate::dashboard::prometheus::Prometheus;
use crate::dashboard::{OF_REHEARSAL, query};
use crate::pair::conninfo;
use crate::server::{Server, rows, wait_until};
use crate::subject_views::{assert_in_order, page};
use crate::walsoak::{Ended, Walsoak, free_port};

const QUESTIONS: [&str; 6] = [
    "ready?",
    "how long is the copy?",
    "how much WAL?",
    "how much lag?",
    "how much headroom?",
    "equal?",
];
const PHASE: &str = "walsoak_rehearsal_phase";

/// Role `dba` has no more than a rehearsal needs, on either server.
struct Stage {
    publisher: Server,
    subscriber: Server,
}

impl Stage {
    /// Publication `shop` has a table `orders` of 1,000 rows.
    fn start() -> Stage {
        let settings = [
            ("wal_retrieve_retry_interval", "200ms"),
            ("log_statement", "all"),
        ];
        let stage = Stage {
            publisher: Server::start("14", &[]),
            subscriber: Server::start("18", &settings),
        };
        stage.publisher.sql(
            "CREATE ROLE dba LOGIN REPLICATION PASSWORD 'secret-of-dba';
            CREATE TABLE orders (id serial PRIMARY KEY, total int NOT NULL DEFAULT 0);
            INSERT INTO orders (total) SELECT generate_series(1, 1000);
            GRANT SELECT ON orders TO dba;
            CREATE PUBLICATION shop FOR TABLE orders",
        );
        let mut unlogged = stage.subscriber.session();
        rows(&mut unlogged, "SET log_statement = none");
        rows(
            &mut unlogged,
            "CREATE ROLE dba LOGIN CREATEDB PASSWORD 'secret-of-dba' IN ROLE pg_create_subscription",
        );
        stage
    }

    fn servers(&self) -> String {
        let (publisher, subscriber) = (
            conninfo(&self.publisher, "dba"),
            conninfo(&self.subscriber, "dba"),
        );
        format!("'{publisher}' --subscriber '{subscriber}'")
    }

    fn rehearse(&self, flags: &str) -> Walsoak {
        Walsoak::start(&format!(
            "rehearse {} --publication shop {flags}",
            self.servers()
        ))
    }

    /// Runs a rehearsal to its end, after which nothing may be left.
    #[track_caller]
    fn outcome(&self, flags: &str) -> Ended {
        let ended = self.rehearse(flags).finish();
        self.assert_nothing_left();
        ended
    }

    /// Has `body` run on the subscriber before each such change of `orders`, and at no other time.
    fn on_apply(&self, change: &str, body: &str) {
        self.publisher.sql(&format!(
            "CREATE OR REPLACE FUNCTION act() RETURNS trigger LANGUAGE plpgsql
                AS $$ BEGIN {body}; RETURN NEW; END $$;
            CREATE OR REPLACE TRIGGER act BEFORE {change} ON orders FOR EACH ROW EXECUTE FUNCTION act();
            ALTER TABLE orders ENABLE REPLICA TRIGGER act"
        ));
    }

    /// Returns `-- COMMAND` for 50 updates a second, which go on until they are stopped.
    fn updates(&self) -> String {
        let sql = b"UPDATE orders SET total = total + 1 WHERE id = 7";
        let script = self.publisher.write_file("update.sql", sql).unwrap();
        format!(
            "-- {} -n -R 50 -T 300 -f {} -h {} -p {} -U postgres postgres",
            self.publisher.installation().program("pgbench").display(),
            script.display(),
            self.publisher.dir().display(),
            self.publisher.port()
        )
    }

    fn slots(&self) -> Vec<String> {
        self.publisher
            .sql("SELECT slot_name FROM pg_replication_slots ORDER BY 1")
            .concat()
    }

    fn on_subscriber(&self) -> Vec<String> {
        let sql = "SELECT datname FROM pg_database WHERE datname LIKE 'walsoak%'
            UNION ALL SELECT subname FROM pg_subscription UNION ALL SELECT roname FROM pg_replication_origin";
        self.subscriber.sql(sql).concat()
    }

    #[track_caller]
    fn assert_nothing_left(&self) {
        assert_eq!([self.slots(), self.on_subscriber()].concat(), [""; 0]);
    }
}

/// Asserts that the summary opens with the six questions, and that each answer begins as given.
#[track_caller]
fn assert_answers(ended: &Ended, answers: [&str; 6]) {
    // The command prints to the same output.
    let mut lines = ended
        .stdout
        .lines()
        .skip_while(|line| line.starts_with("pgbench"));
    for (question, answer) in QUESTIONS.into_iter().zip(answers) {
        let given = lines.next().and_then(|line| line.strip_prefix(question));
        let is_right = given.is_some_and(|given| {
            let given = given.trim();
            given.starts_with(answer)
                && given.starts_with("not checked") == answer.starts_with("not checked")
        });
        assert!(
            is_right,
            "{question} {answer}\n{}{}",
            ended.stderr, ended.stdout
        );
    }
}

#[test]
fn a_rehearsal_answers_all_six_questions_in_every_view_and_leaves_nothing() {
    let port = free_port();
    let prometheus = Prometheus::start(port);
    let stage = Stage::start();
    stage.on_apply("UPDATE", "PERFORM pg_sleep(0.005)");
    // The publisher is itself a subscriber, and has a table that our role may not read.
    stage.publisher.sql(
        r#"CREATE SUBSCRIPTION upstream CONNECTION 'port=0' PUBLICATION other WITH (connect = false);
        CREATE TABLE "Se""cret*" (id int);
        CREATE FUNCTION refuse() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN END';
        CREATE EVENT TRIGGER refuse ON sql_drop EXECUTE FUNCTION refuse();
        CREATE TABLE "<Events>" (kind int PRIMARY KEY) PARTITION BY LIST (kind);
        CREATE TABLE events_all PARTITION OF "<Events>" DEFAULT;
        INSERT INTO "<Events>" SELECT generate_series(1, 500);
        GRANT SELECT ON "<Events>", events_all TO dba;
        CREATE PUBLICATION "it's" FOR TABLE "<Events>" WITH (publish_via_partition_root)"#,
    );
    prometheus.wait_until_scraping();
    let mut walsoak = stage.rehearse(&format!(
        "--publication \"it's\" --allow-triggers --pause 2s --max-behind 1m --html page.html \
         --metrics-addr 127.0.0.1:{port} {}",
        stage.updates().replacen(
            "-- ",
            "-- sh -c 'trap \"exit 0\" USR1; echo $$ > pid; \"$@\" & \
            trap \"kill $!\" EXIT; wait' load ",
            1
        )
    ));
    walsoak.metrics_port = port;
    walsoak.wait_until_said("headroom: ");
    walsoak.wait_for_metric(PHASE, &[r#"phase="load""#], |is_present| is_present == 1.0);

    // The diff waits for this lock, and so is there to be seen.
    let database = stage.on_subscriber().swap_remove(0);
    let mut inside = stage.subscriber.session_in(&database);
    assert_eq!(
        rows(&mut inside, "SELECT subname FROM pg_subscription").concat(),
        [database]
    );
    rows(&mut inside, "BEGIN; LOCK events_all");
    let command = nix::unistd::Pid::from_raw(walsoak.read("pid").trim().parse().unwrap());
    nix::sys::signal::kill(command, nix::sys::signal::Signal::SIGUSR1).unwrap();
    walsoak.wait_for_metric(PHASE, &[r#"phase="compare""#], |is_present| {
        is_present == 1.0
    });
    for name in OF_REHEARSAL {
        wait_until(name, || prometheus.peak(query(name)).is_some());
    }
    drop(inside);
    let ended = walsoak
        .finish()
        .exits(0)
        .says(r#"unreadable tables: public."Se""cret*""#);

    assert_answers(
        &ended,
        [
            "yes",
            "",
            "",
            "p50",
            "it applies",
            "yes: 1,500 rows in 2 tables",
        ],
    );
    stage.assert_nothing_left();
    let phases = ended.report["phases"]
        .as_array()
        .unwrap()
        .iter()
        .map(|span| span["phase"].as_str().unwrap());
    let expected = "copy catch_up load pause catch_up load drain drain compare";
    assert_eq!(phases.collect::<Vec<_>>().join(" "), expected);
    assert_eq!(ended.count("rehearsal.copy.table_count"), 2);
    assert!(
        ended
            .count("rehearsal.copy.tables.0.bytes")
            .min(ended.count("rehearsal.copy.tables.1.bytes"))
            > 8192
    );
    // The trigger's sleep bounds the rate, however fast the machine is.
    assert!(ended.number("rehearsal.headroom.applied_commits_per_second") < 250.0);
    let paused = ended.number("rehearsal.headroom.written_commits_per_second")
        * ended.number("rehearsal.headroom.pause_seconds");
    let unsampled = ended.number("stream.committed") - ended.number("seconds.subscriber.count");
    assert!(unsampled >= paused.floor(), "{}", ended.stdout);
    assert_eq!(ended.report["events"], serde_json::json!([]));
    assert!(
        !ended.stdout.contains("disabled") && !ended.stdout.contains("restarts"),
        "{}",
        ended.stdout
    );

    assert_in_order(
        &page(&ended),
        &[&QUESTIONS[..], &["public.&lt;Events&gt;"]].concat(),
    );
    let again = Walsoak::start(&format!(
        "report {}",
        ended.dir.path().join("run.json").display()
    ));
    let again = again.finish().exits(0).stdout;
    assert!(
        again.starts_with("ready?") && ended.stdout.ends_with(&again),
        "{again}"
    );
    let logs = [
        stage.publisher.log(),
        stage.subscriber.log(),
        page(&ended),
        ended.report.to_string(),
        ended.stdout,
        ended.stderr,
    ];
    assert!(logs[1].contains("CREATE TABLE public.orders"));
    assert!(!logs.concat().contains("secret-of"));
}
