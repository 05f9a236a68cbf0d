//! The real pipelines that tests read, and a filter to put behind one.

use std::fs::File;
use std::io::{BufRead, BufReader, Lines, Write};
use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use nix::sys::stat::Mode;
use serde_json::Value;
use tempfile::TempDir;
use walsoak::internal::Installation;

use crate::server::Server;
use crate::walsoak::{Walsoak, start};

/// A server, and the command that prints its changes.
pub struct Source {
    pub server: Server,
    pub command: String,
    pub is_debezium: bool,
    /// Commands keep their files here.
    pub dir: TempDir,
}

impl Source {
    /// Returns wal2json where it is installed, and Debezium under `make test-debezium`.
    pub fn all() -> Vec<Source> {
        let mut sources: Vec<Source> = Source::wal2json().into_iter().collect();
        if std::env::var_os("WALSOAK_TEST_DEBEZIUM").is_some() {
            sources.push(Source::debezium());
        }
        sources
    }

    pub fn debezium() -> Source {
        let mut source = Source::on("18");
        let runner = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/debezium/run");
        source.command += &format!(
            "{} {{publication}} {{slot}} {}/{{slot}}.offsets snapshot.mode=no_data",
            runner.display(),
            source.dir.path().display()
        );
        source.is_debezium = true;
        source
    }

    pub fn wal2json() -> Option<Source> {
        let mut installations = Installation::all().into_iter().flatten();
        let Some(found) = installations.find(|found| found.program("../lib/wal2json.so").exists())
        else {
            assert!(
                std::env::var_os("WALSOAK_TEST_WAL2JSON").is_none(),
                "wal2json is not installed"
            );
            eprintln!("skipped: wal2json is not installed");
            return None;
        };
        let mut source = Source::on(&format!("{}.{}", found.version.0, found.version.1));
        source.command += &format!(
            "{} -d postgres -S {{slot}} -P wal2json --create-slot --if-not-exists --start -f - -o \
             format-version=2",
            found.program("pg_recvlogical").display()
        );
        Some(source)
    }

    fn on(version: &str) -> Source {
        let server = Server::start(version, &[]);
        let conninfo = server.conninfo();
        let password = conninfo
            .split(' ')
            .find_map(|pair| pair.strip_prefix("password="))
            .unwrap();
        let command = format!(
            "export PGHOST=127.0.0.1 PGPORT={} PGUSER=postgres PGDATABASE=postgres \
             PGPASSWORD={password};",
            server.port()
        );
        Source {
            server,
            command,
            is_debezium: false,
            dir: TempDir::new().unwrap(),
        }
    }

    /// Starts a run whose consumer is `command`.
    pub fn start(&self, command: &str, flags: &str) -> Walsoak {
        self.start_as("run", command, flags)
    }

    pub fn start_as(&self, subcommand: &str, command: &str, flags: &str) -> Walsoak {
        let format = if self.is_debezium {
            "debezium"
        } else {
            "wal2json"
        };
        let command = shell_words::quote(command);
        start(
            subcommand,
            &self.server,
            &format!("--consumer {command} --consumer-format {format} {flags}"),
        )
    }

    /// Returns `command` with a stage behind it, which gets its lines and what walsoak reads.
    pub fn through(
        &self,
        command: &str,
        stage: impl FnOnce(Lines<BufReader<File>>, File) + Send + 'static,
    ) -> String {
        let dir = TempDir::new_in(&self.dir).unwrap().keep();
        let [input, output] = ["in", "out"].map(|end| dir.join(end));
        nix::unistd::mkfifo(&input, Mode::S_IRWXU).unwrap();
        // The stage writes straight into walsoak's pipe, so that no `cat` takes a core from a benchmark.
        let line = format!(
            "ln -s /proc/$$/fd/1 {}; ({command}) > {} & wait",
            output.display(),
            input.display()
        );
        std::thread::spawn(move || {
            let lines = BufReader::new(File::open(input).unwrap()).lines();
            stage(lines, File::create(output).unwrap());
        });
        line
    }

    /// Returns the command with a filter behind it, which turns each line into any number of lines
    /// and holds those back for `delay`.
    pub fn filtered(
        &self,
        delay: Duration,
        mut filter: impl FnMut(Event) -> Vec<Event> + Send + 'static,
    ) -> String {
        self.through(&self.command, move |lines, mut output| {
            let (sender, receiver) = mpsc::channel::<(Instant, String)>();
            std::thread::spawn(move || {
                for (due, line) in receiver {
                    std::thread::sleep(due - Instant::now());
                    let _ = output.write_all(line.as_bytes());
                }
            });
            for line in lines.map_while(Result::ok) {
                let due = Instant::now() + delay;
                for event in filter(Event(serde_json::from_str(&line).unwrap_or_default())) {
                    let _ = sender.send((due, format!("{}\n", event.0)));
                }
            }
        })
    }
}

/// A line of Debezium's, or of wal2json's format 2.
#[derive(Clone)]
pub struct Event(pub Value);

impl Event {
    /// Returns `c`, `u` or `d` for a row of the load, and `None` for anything else.
    pub fn op(&self) -> Option<char> {
        if self.stamp().is_some_and(|stamp| stamp.starts_with("probe")) {
            return None;
        }
        match self.0["op"].as_str().or(self.0["action"].as_str())? {
            "c" | "I" => Some('c'),
            "u" | "U" => Some('u'),
            "d" | "D" => Some('d'),
            _ => None,
        }
    }

    pub fn stamp(&self) -> Option<&str> {
        self.0["after"]["stamp"]
            .as_str()
            .or(self.0["columns"][1]["value"].as_str())
    }

    pub fn id_mut(&mut self) -> &mut Value {
        let places = [
            "/after/id",
            "/before/id",
            "/columns/0/value",
            "/identity/0/value",
        ];
        let place = places.iter().find(|place| self.0.pointer(place).is_some());
        self.0.pointer_mut(place.unwrap()).unwrap()
    }
}
