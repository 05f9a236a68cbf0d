//! Runs the shipped binary as a user would.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

use crate::server::{Server, rows, wait_for};

/// A free port below the range that the system hands out, so that nothing takes it by chance.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let candidate = || {
        (12_000 + (std::process::id() * 499 + NEXT.fetch_add(1, Ordering::Relaxed)) % 20_000) as u16
    };
    std::iter::repeat_with(candidate)
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

/// A walsoak process. It is killed if the test ends first.
pub struct Walsoak {
    pub child: Child,
    pub metrics_port: u16,
    dir: TempDir,
}

/// What a process left behind.
pub struct Ended {
    /// `None` if a signal killed it.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    /// The run file, or null.
    pub report: Value,
    /// Its working directory.
    pub dir: TempDir,
}

/// Starts `walsoak COMMAND CONNINFO FLAGS…` against `server`.
pub fn start(command: &str, server: &Server, flags: &str) -> Walsoak {
    Walsoak::start(&format!("{command} '{}' {flags}", server.conninfo()))
}

/// Runs `walsoak COMMAND CONNINFO FLAGS…` against `server`, to its end.
pub fn run(command: &str, server: &Server, flags: &str) -> Ended {
    start(command, server, flags).finish()
}

/// Saves a scenario file beside `server`, and gives the flag that names it.
pub fn scenario(server: &Server, text: &str) -> String {
    format!(
        "--workload {}",
        server
            .write_file(&format!("{}.toml", free_port()), text.as_bytes())
            .unwrap()
            .display()
    )
}

impl Walsoak {
    /// Takes arguments as a shell would. A command that measures gets a run file and a metrics port.
    pub fn start(arguments: &str) -> Walsoak {
        Walsoak::start_with(arguments, |_| {})
    }

    pub fn start_with(arguments: &str, adjust: impl FnOnce(&mut Command)) -> Walsoak {
        let (dir, metrics_port) = (TempDir::new().unwrap(), free_port());
        let mut arguments = shell_words::split(arguments).unwrap();
        if arguments.first().is_some_and(|command| {
            ["run", "watch", "tail", "load", "capacity", "rehearse"].contains(&command.as_str())
        }) {
            for (flag, value) in [
                ("--report", "run.json".into()),
                ("--metrics-addr", format!("127.0.0.1:{metrics_port}")),
            ] {
                if !arguments.iter().any(|argument| argument == flag) {
                    arguments.splice(1..1, [flag.into(), value]);
                }
            }
        }
        if arguments
            .first()
            .is_some_and(|command| command == "diff" || command == "hunt")
        {
            arguments.splice(1..1, ["--report".into(), "run.json".into()]);
        }
        // Another build can stand in, to show that a test fails without the fix that it is for.
        let program = std::env::var_os("WALSOAK_UNDER_TEST");
        let mut command = Command::new(program.unwrap_or(env!("CARGO_BIN_EXE_walsoak").into()));
        command
            .args(arguments)
            .current_dir(&dir)
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap());
        // `--local` finds what `make` installed under the home directory, but no libpq file may count.
        command
            .envs(std::env::var_os("HOME").map(|home| ("HOME", home)))
            .env("PGPASSFILE", dir.path().join("none"));
        let file = |name| File::create(dir.path().join(name)).unwrap();
        command
            .stdin(Stdio::null())
            .stdout(file("stdout"))
            .stderr(file("stderr"));
        adjust(&mut command);
        Walsoak {
            child: command.spawn().unwrap(),
            metrics_port,
            dir,
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// A file in its working directory, such as `stdout` or `stderr`, as it is now.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    /// The whole HTTP response from `/metrics`, or "" if there is none.
    pub fn scrape(&self) -> String {
        let mut response = String::new();
        if let Ok(mut socket) = TcpStream::connect(("127.0.0.1", self.metrics_port)) {
            let _ = socket
                .write_all(b"GET /metrics HTTP/1.0\r\n\r\n")
                .and_then(|()| socket.read_to_string(&mut response));
        }
        response
    }

    /// The sum of the series of one metric that have all of `labels`, such as `op="insert"`.
    pub fn metric(&self, name: &str, labels: &[&str]) -> Option<f64> {
        let is_it = |series: &str| {
            series.split('{').next() == Some(name)
                && labels.iter().all(|label| series.contains(label))
        };
        let scraped = self.scrape();
        let series = scraped
            .lines()
            .filter_map(|line| line.rsplit_once(' '))
            .filter(|(series, _)| is_it(series));
        series
            .map(|(_, value)| value.parse::<f64>().unwrap())
            .reduce(|a, b| a + b)
    }

    /// Waits for something, and fails at once if the process ends first.
    #[track_caller]
    pub fn wait_for<T>(&mut self, what: &str, mut probe: impl FnMut(&Walsoak) -> Option<T>) -> T {
        wait_for(what, || {
            let status = self.child.try_wait().unwrap();
            let found = probe(self);
            assert!(
                found.is_some() || status.is_none(),
                "ended before {what}:\n{}{}",
                self.read("stderr"),
                self.read("stdout")
            );
            found
        })
    }

    #[track_caller]
    pub fn wait_for_metric(
        &mut self,
        name: &str,
        labels: &[&str],
        condition: impl Fn(f64) -> bool,
    ) -> f64 {
        self.wait_for(&format!("{name}{labels:?}"), |this| {
            this.metric(name, labels).filter(|value| condition(*value))
        })
    }

    #[track_caller]
    pub fn wait_until_said(&mut self, text: &str) {
        self.wait_for(text, |this| {
            this.read("stderr").contains(text).then_some(())
        });
    }

    /// Waits until setup is over.
    #[track_caller]
    pub fn measuring(mut self) -> Walsoak {
        self.wait_for_metric("walsoak_publisher_up", &[], |_| true);
        self
    }

    /// Waits until `count` more transactions have arrived.
    #[track_caller]
    pub fn receive(&mut self, count: u32) {
        let (name, labels) = (
            "walsoak_stream_transactions_total",
            [r#"outcome="committed""#],
        );
        let before = self.wait_for_metric(name, &labels, |_| true);
        self.wait_for_metric(name, &labels, |now| now >= before + f64::from(count));
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    /// Presses Ctrl-C, and waits for the end.
    #[track_caller]
    pub fn stop(self) -> Ended {
        self.signal(Signal::SIGINT);
        self.finish()
    }

    #[track_caller]
    pub fn finish(mut self) -> Ended {
        let status = wait_for("walsoak to end", || self.child.try_wait().unwrap()).code();
        let (stdout, stderr) = (self.read("stdout"), self.read("stderr"));
        assert!(!stderr.contains("panicked"), "{stderr}");
        let report = serde_json::from_str(&self.read("run.json")).unwrap_or_default();
        Ended {
            status,
            stdout,
            stderr,
            report,
            dir: std::mem::replace(&mut self.dir, TempDir::new().unwrap()),
        }
    }
}

impl Drop for Walsoak {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Ended {
    #[track_caller]
    pub fn exits(self, status: i32) -> Ended {
        assert_eq!(
            self.status,
            Some(status),
            "\n{}{}",
            self.stderr,
            self.stdout
        );
        self
    }

    /// Asserts that it printed `text`, on either output.
    #[track_caller]
    pub fn says(self, text: &str) -> Ended {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no {text:?} in:\n{}{}",
            self.stderr,
            self.stdout
        );
        self
    }

    /// A number in the run file, by a path such as `loads.0.seconds.lag.p50`.
    #[track_caller]
    pub fn number(&self, path: &str) -> f64 {
        let value = self
            .report
            .pointer(&format!("/{}", path.replace('.', "/")))
            .and_then(Value::as_f64);
        value.unwrap_or_else(|| {
            panic!(
                "no {path} in the run file of:\n{}{}",
                self.stderr, self.stdout
            )
        })
    }

    #[track_caller]
    pub fn count(&self, path: &str) -> u64 {
        self.number(path) as u64
    }

    /// Asserts a complete run without a finding, in which all that was published arrived. On a busy
    /// machine it may have missed its rate, which is the one other reason that this lets pass.
    #[track_caller]
    pub fn delivered_all(self) -> Ended {
        let context = format!("\n{}{}", self.stderr, self.stdout);
        assert_eq!(self.report["complete"], true, "{context}");
        let reasons = self.report["reasons"].as_array().unwrap();
        assert!(
            reasons
                .iter()
                .all(|reason| reason.as_str().unwrap().contains("missed its target rate")),
            "{context}"
        );
        assert_eq!(
            self.status,
            Some(if reasons.is_empty() { 0 } else { 3 }),
            "{context}"
        );
        let (published, unknown) = (self.count("load.published"), self.count("load.unknown"));
        assert!(
            published > 0
                && (published..=published + unknown).contains(&self.count("stream.committed")),
            "{context}"
        );
        let lost = self.report["failovers"]["lost_commits"]
            .as_u64()
            .unwrap_or(0);
        if unknown + lost == 0 {
            let received: u64 = ["inserts", "updates", "deletes"]
                .map(|op| self.count(&format!("stream.{op}")))
                .iter()
                .sum();
            assert_eq!(received, self.count("load.published_rows"), "{context}");
        }
        self
    }
}

/// Everything on `server` that has walsoak's name, in any database.
pub fn left_on(server: &Server) -> Vec<String> {
    let in_cluster = "SELECT 'slot ' || slot_name FROM pg_replication_slots
                      UNION ALL SELECT 'prepared ' || gid FROM pg_prepared_xacts";
    let in_database = "SELECT 'schema ' || nspname FROM pg_namespace
                       UNION ALL SELECT 'publication ' || pubname FROM pg_publication";
    let mut objects = server.sql(in_cluster).concat();
    let databases = server.sql("SELECT datname FROM pg_database WHERE NOT datistemplate");
    for database in databases.concat() {
        objects.extend(rows(&mut server.session_in(&database), in_database).concat());
    }
    objects.retain(|object| object.contains("walsoak"));
    objects.sort();
    objects
}

#[track_caller]
pub fn assert_nothing_left(server: &Server) {
    assert_eq!(left_on(server), [""; 0]);
}
