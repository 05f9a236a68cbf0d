//! Runs a program against a server, and measures what it took.

use std::ffi::OsStr;
use std::process::Command;
use std::time::Instant;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use crate::link::SERVER_ADDRESS;
use crate::server::Server;

/// The way to a server.
#[derive(Clone, Copy)]
pub enum Route {
    Tcp,
    Tls,
    Unix,
    /// Over a [`DistantLink`](crate::link::DistantLink).
    Distant,
    /// Through a proxy on this port.
    Via(u16),
}

impl Route {
    /// The `PG*` variables that take this way.
    pub fn environment(self, server: &Server) -> [(&'static str, String); 7] {
        let config: postgres::Config = server.conninfo().parse().unwrap();
        let host = match self {
            Route::Unix => server.dir().display().to_string(),
            Route::Distant => SERVER_ADDRESS.into(),
            _ => "127.0.0.1".into(),
        };
        let port = if let Route::Via(port) = self {
            port
        } else {
            server.port()
        };
        [
            ("PGHOST", host),
            ("PGPORT", port.to_string()),
            ("PGUSER", "postgres".into()),
            ("PGDATABASE", "postgres".into()),
            (
                "PGPASSWORD",
                String::from_utf8_lossy(config.get_password().unwrap()).into(),
            ),
            (
                "PGSSLMODE",
                if let Route::Tls = self {
                    "require"
                } else {
                    "disable"
                }
                .into(),
            ),
            ("PGGSSENCMODE", "disable".into()),
        ]
    }

    /// Runs a program to its successful end, and gives its output. Arguments are split as by a shell.
    pub fn run(self, server: &Server, program: impl AsRef<OsStr>, arguments: &str) -> String {
        let mut command = Command::new(program);
        command
            .args(shell_words::split(arguments).unwrap())
            .envs(self.environment(server));
        let output = command
            .output()
            .unwrap_or_else(|error| panic!("{:?}: {error}", command.get_program()));
        assert!(
            output.status.success(),
            "{arguments}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }
}

pub struct Cost {
    pub seconds: f64,
    pub cpu_seconds: f64,
}

/// The time that `work` takes, and the processor time of the programs that it waits for.
pub fn cost<T>(work: impl FnOnce() -> T) -> (T, Cost) {
    let cpu_seconds = || {
        let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
        (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6
    };
    let (began, before) = (Instant::now(), cpu_seconds());
    let result = work();
    (
        result,
        Cost {
            seconds: began.elapsed().as_secs_f64(),
            cpu_seconds: cpu_seconds() - before,
        },
    )
}

/// The number that follows `label` in pgbench's output.
pub fn figure_after(output: &str, label: &str) -> f64 {
    let figure = output
        .split_once(label)
        .and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
    figure.unwrap_or_else(|| panic!("no {label:?} in {output}"))
}
