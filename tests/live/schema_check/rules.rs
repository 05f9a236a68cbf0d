//! Holds each rule against PostgreSQL itself. For each case in cases.toml, a real subscription
//! stops if and only if `check` fails, and goes on once the case is mended.

use postgres::Client;
use serde::Deserialize;

use super::{check, has_line};
use crate::pair::{Pair, conninfo};
use crate::server::{rows, versions, wait_for};

/// See the top of cases.toml.
#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
struct Case {
    name: String,
    publisher_since: u32,
    subscriber_since: u32,
    both: String,
    publisher: String,
    subscriber: String,
    publish: Option<String>,
    options: Option<String>,
    rows: String,
    writes: String,
    fails: Vec<(String, String)>,
    fails_once_subscribed: bool,
    warns: Vec<(String, String)>,
    mend: String,
    mend_publisher: String,
    then: Option<String>,
}

#[derive(Deserialize)]
struct Cases {
    case: Vec<Case>,
}

struct Bench {
    pair: Pair,
    publisher: Client,
    subscriber: Client,
}

impl Bench {
    fn start(publisher: &str, subscriber: &str) -> Bench {
        let pair = Pair::start(publisher, subscriber, "");
        pair.subscriber.sql(if pair.subscriber.major() >= 16 {
            "GRANT pg_create_subscription TO plain; GRANT CREATE ON DATABASE postgres TO plain"
        } else {
            "ALTER ROLE plain SUPERUSER"
        });
        Bench {
            publisher: pair.publisher.session(),
            subscriber: pair.subscriber.session(),
            pair,
        }
    }

    fn set_up(&mut self, case: &Case) {
        let both = &case.both;
        let fresh = "DROP SCHEMA public CASCADE; CREATE SCHEMA public; \
                     GRANT ALL ON SCHEMA public TO PUBLIC";
        let publish = case.publish.as_deref().unwrap_or("TABLE t");
        let sql = format!(
            "DROP PUBLICATION IF EXISTS p; {fresh};
             ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT SELECT ON TABLES TO plain;
             {both}; {}; {}; CREATE PUBLICATION p FOR {publish}",
            case.publisher, case.rows
        );
        rows(&mut self.publisher, &sql);
        let sql = format!("{fresh}; SET ROLE plain; {both}; {}", case.subscriber);
        rows(&mut self.subscriber, &format!("{sql}; RESET ROLE"));
    }

    fn subscribe(&mut self, case: &Case) -> bool {
        let sql = format!(
            "CREATE SUBSCRIPTION s CONNECTION '{}' PUBLICATION p WITH ({})",
            conninfo(&self.pair.publisher, "plain"),
            case.options.as_deref().unwrap_or("enabled")
        );
        rows(&mut self.subscriber, "SET ROLE plain");
        let is_made = self.subscriber.batch_execute(&sql).is_ok();
        rows(&mut self.subscriber, "RESET ROLE");
        is_made
    }

    /// Waits until all that is written has arrived, and returns true. It returns false once the
    /// subscriber's log has an error after its first `errors_from` bytes.
    fn catches_up(&mut self, errors_from: Option<usize>) -> bool {
        let lsn = rows(&mut self.publisher, "SELECT pg_current_wal_lsn()").remove(0);
        let arrived = format!(
            "SELECT 1 FROM pg_stat_subscription WHERE relid IS NULL AND latest_end_lsn >= '{}'
             AND NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srsubstate <> 'r')",
            lsn[0]
        );
        wait_for("the subscription to stop or to catch up", || {
            // Any new WAL wakes the apply worker, which otherwise naps for a second.
            let wake = "SELECT pg_logical_emit_message(true, 'wake', '')";
            rows(&mut self.publisher, wake);
            let has_arrived = !rows(&mut self.subscriber, &arrived).is_empty();
            if errors_from.is_some_and(|at| self.pair.subscriber.log()[at..].contains("ERROR:")) {
                return Some(false);
            }
            has_arrived.then_some(true)
        })
    }

    fn assert_findings(&self, case: &Case, flags: &str) {
        let output = check(&self.pair, "plain", flags);
        let output = output.exits(i32::from(!case.fails.is_empty())).stdout;
        for (status, expected) in [("failure", &case.fails), ("warning", &case.warns)] {
            for (rule, text) in expected {
                assert!(has_line(&output, status, rule, text), "{rule}\n{output}");
            }
            let about_tables = output.lines().take_while(|line| !line.starts_with("ok"));
            let found = about_tables.filter(|line| line.starts_with(status));
            assert_eq!(found.count(), expected.len(), "{output}");
        }
    }

    fn prove(&mut self, case: &Case) {
        eprintln!("case: {}", case.name);
        self.set_up(case);
        if !case.fails_once_subscribed {
            self.assert_findings(case, "--publication p");
        }
        let errors_from = Some(self.pair.subscriber.log().len());
        let is_made = self.subscribe(case);
        let is_copied = is_made && self.catches_up(errors_from);
        if is_copied {
            rows(&mut self.publisher, &case.writes);
        }
        let works = is_copied && self.catches_up(errors_from);
        assert_eq!(
            works,
            case.fails.is_empty(),
            "{}",
            self.pair.subscriber.log()
        );

        if !works {
            if is_made {
                self.assert_findings(case, "--subscription s");
            }
            rows(&mut self.subscriber, &case.mend);
            rows(&mut self.publisher, &case.mend_publisher);
            assert!(is_made || self.subscribe(case));
            self.catches_up(None);
            if !is_copied {
                rows(&mut self.publisher, &case.writes);
                self.catches_up(None);
            }
        }
        check(&self.pair, "plain", "--subscription s").exits(0);
        if let Some(sql) = &case.then {
            assert_eq!(rows(&mut self.subscriber, sql), [["t"]], "{sql}");
        }
        rows(&mut self.subscriber, "DROP SUBSCRIPTION s");
    }
}

/// Proves the cases that these versions can run and `is_wanted` picks.
fn prove(publisher: &str, subscriber: &str, is_wanted: fn(&Case) -> bool) {
    let cases: Cases = toml::from_str(include_str!("cases.toml")).unwrap();
    let mut bench = Bench::start(publisher, subscriber);
    let mut proven = 0;
    for case in cases.case.iter().filter(|case| is_wanted(case)) {
        if bench.pair.publisher.major() >= case.publisher_since
            && bench.pair.subscriber.major() >= case.subscriber_since
        {
            bench.prove(case);
            proven += 1;
        }
    }
    assert!(proven > 0);
}

#[test]
fn check_fails_on_just_what_stops_an_upgrade_from_14_to_18() {
    prove("14", "18", |_| true);
}

#[test]
fn check_knows_what_differs_between_versions() {
    prove("18", "18", |case| case.publisher_since > 14);
    for version in versions() {
        if version != "14" && version != "18" {
            prove(&version, &version, |_| true);
        }
    }
}
