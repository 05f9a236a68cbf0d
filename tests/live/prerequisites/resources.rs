//! walsoak uses up nothing that it shares with others.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;

use nix::sys::resource::{Resource, setrlimit};

use super::{both_refuse, conninfo, load};
use crate::server::{DEADLINE, Server};
use crate::walsoak::{Walsoak, assert_nothing_left, run, scenario};

const DEFAULT_LOCKS: [(&str, &str); 2] = [
    ("max_locks_per_transaction", "64"),
    ("max_prepared_transactions", "0"),
];

#[test]
fn every_load_and_writer_counts_towards_the_lock_table() {
    let server = Server::start("17.5", &DEFAULT_LOCKS);
    let many_writers = load("a", 40, "tables = 1500, rows = 1500, hold = '5s'");
    let one_writer = load("a", 1, "tables = 1000");
    let two_loads = one_writer.clone() + &load("b", 1, "tables = 1000");
    for text in [many_writers, two_loads] {
        let arguments = format!("{} {}", conninfo(&server, ""), scenario(&server, &text));
        both_refuse(&server, &arguments, "raise max_locks_per_transaction");
    }
    run("check", &server, &scenario(&server, &one_writer)).exits(0);
    run("check", &server, "--workload many-tables").exits(0);

    let publisher = Server::start("18", &[]);
    let arguments = format!(
        "{} {} --subscriber {}",
        conninfo(&publisher, ""),
        scenario(&publisher, &load("a", 1, "tables = 2000")),
        conninfo(&server, "")
    );
    let refusal = "on the subscriber: the workload can take";
    both_refuse(&publisher, &arguments, refusal);
}

#[test]
fn every_load_counts_towards_the_prepared_transactions() {
    let server = Server::start("18", &[("max_prepared_transactions", "5")]);
    let prepares = |name| load(name, 3, "prepared = '100%'");
    let required = scenario(&server, &(prepares("a") + &prepares("b")));
    let arguments = format!("{} {required}", conninfo(&server, ""));
    let lack = "needs max_prepared_transactions of at least 6";
    both_refuse(&server, &arguments, lack);
    let optional = prepares("a") + &prepares("b") + "optional = true";
    run("check", &server, &scenario(&server, &optional))
        .exits(0)
        .says(&format!("left out: load b {lack}"));
}

#[test]
fn every_limit_on_connections_counts() {
    let server = Server::start("18", &[("reserved_connections", "70")]);
    server.sql("CREATE ROLE app LOGIN REPLICATION PASSWORD 'p' CONNECTION LIMIT 12");
    server.sql("GRANT CREATE ON DATABASE postgres TO app");
    let writers = |count| scenario(&server, &load("a", count, ""));
    let app = conninfo(&server, "user=app password=p");
    let for_role = "raise the CONNECTION LIMIT of role app";
    both_refuse(&server, &format!("{app} {}", writers(11)), for_role);
    both_refuse(&server, &format!("{app} --readers 9"), for_role);

    server.sql("ALTER ROLE app CONNECTION LIMIT -1");
    let arguments = format!("{app} {}", writers(30));
    both_refuse(&server, &arguments, "raise max_connections");
    server.sql("ALTER DATABASE postgres CONNECTION LIMIT 12");
    let for_database = "raise the CONNECTION LIMIT of database postgres";
    both_refuse(&server, &format!("{app} {}", writers(11)), for_database);
    run("check", &server, &writers(11)).exits(0);
}

#[test]
fn taking_the_last_walsender_or_slot_is_warned_of() {
    let settings = [("max_wal_senders", "2"), ("max_replication_slots", "2")];
    run("check", &Server::start("18", &settings), "--readers 2")
        .exits(0)
        .says("takes the last walsender")
        .says("takes the last replication slot");
}

#[allow(unsafe_code)]
fn start_with_descriptors(arguments: &str, descriptors: u64) -> Walsoak {
    Walsoak::start_with(arguments, |command| {
        let limit = move || {
            Ok(setrlimit(
                Resource::RLIMIT_NOFILE,
                descriptors,
                descriptors,
            )?)
        };
        // SAFETY: setrlimit is one system call, and so may be made between fork and exec.
        unsafe { command.pre_exec(limit) };
    })
}

#[test]
fn writers_share_threads_and_need_two_descriptors_each() {
    let server = Server::start("18", &[]);
    let arguments = format!("run {} --writers 40 --rate 200", conninfo(&server, ""));
    let mut walsoak = start_with_descriptors(&arguments, 128);
    walsoak.receive(80);
    let threads = std::fs::read_dir(format!("/proc/{}/task", walsoak.child.id())).unwrap();
    assert!(threads.count() < 20);
    walsoak.stop().delivered_all();
    // With one the timer of a writer is the first thing to be refused, and with the other its socket.
    for descriptors in [64, 65] {
        start_with_descriptors(&arguments, descriptors)
            .finish()
            .exits(2)
            .says("lower --writers")
            .says("ulimit -n");
        assert_nothing_left(&server);
    }
}

#[test]
fn idle_connections_to_the_metrics_keep_out_no_scrape_report_or_cleanup() {
    const DESCRIPTORS: u64 = 128;
    let server = Server::start("18", &[]);
    let arguments = format!("run {} --durable-slot --rate 5", conninfo(&server, ""));
    let walsoak = start_with_descriptors(&arguments, DESCRIPTORS).measuring();
    let port = walsoak.metrics_port;
    let connect = || {
        let socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        socket
    };
    let mut idle: Vec<TcpStream> = (0..DESCRIPTORS + 20).map(|_| connect()).collect();

    let mut scrape = connect();
    scrape.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    let mut response = String::new();
    scrape.read_to_string(&mut response).unwrap();
    assert!(response.contains("walsoak_publisher_up"), "{response}");
    // Nothing pushes the newest out, so it is its time that ends.
    assert_eq!(idle.last_mut().unwrap().read(&mut [0]).unwrap(), 0);

    idle = (0..DESCRIPTORS + 20).map(|_| connect()).collect();
    walsoak.stop().delivered_all();
    assert_nothing_left(&server);
    drop(idle);
}
