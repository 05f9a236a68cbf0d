//! Real servers for tests. A server that cannot be found fails the test.

use std::ops::Deref;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use postgres::{Client, NoTls, SimpleQueryMessage};
use walsoak::internal::{Cluster, Installation};

/// Generous, because it only ever runs out in a test that fails.
pub const DEADLINE: Duration = Duration::from_secs(120);

/// The versions that a test of every version runs on: `WALSOAK_TEST_VERSIONS`, as `make` sets it.
pub fn versions() -> Vec<String> {
    let list = std::env::var("WALSOAK_TEST_VERSIONS").unwrap_or_else(|_| "18 14".into());
    list.split_whitespace().map(String::from).collect()
}

/// The newest installation of a version such as `18` or `17.4`.
pub fn installation(version: &str) -> Installation {
    static ALL: LazyLock<Vec<Installation>> =
        LazyLock::new(|| Installation::all().into_iter().flatten().collect());
    let matching = ALL.iter().filter(|found| {
        let (major, minor) = found.version;
        version == major.to_string() || version == format!("{major}.{minor}")
    });
    let newest = matching.max_by_key(|found| found.version);
    newest
        .unwrap_or_else(|| {
            panic!(
                "PostgreSQL {version} is not installed: run `scripts/install-postgres {version}`"
            )
        })
        .clone()
}

/// Polls until `probe` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < DEADLINE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Polls until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Runs `sql` and gives the rows as text, with NULL as the empty string.
#[track_caller]
pub fn rows(client: &mut Client, sql: &str) -> Vec<Vec<String>> {
    let messages = match client.simple_query(sql) {
        Ok(messages) => messages,
        Err(error) => panic!("{sql}: {error:?}"),
    };
    let text = |message: &SimpleQueryMessage| match message {
        SimpleQueryMessage::Row(row) => Some(
            (0..row.len())
                .map(|i| row.get(i).unwrap_or_default().into())
                .collect(),
        ),
        _ => None,
    };
    messages.iter().filter_map(text).collect()
}

/// A throwaway server with `fsync` off. Its SQL goes through a driver other than walsoak's own.
pub struct Server(pub Arc<Cluster>);

impl Server {
    pub fn start(version: &str, settings: &[(&str, &str)]) -> Server {
        let settings = [&[("fsync", "off")], settings].concat();
        Server(Arc::new(
            Cluster::start(&installation(version), &settings).unwrap(),
        ))
    }

    pub fn standby(&self, settings: &[(&str, &str)]) -> Server {
        Server(Arc::new(self.0.standby(settings).unwrap()))
    }

    pub fn major(&self) -> u32 {
        self.installation().version.0
    }

    /// A new superuser session, over the Unix socket.
    pub fn session(&self) -> Client {
        self.session_in("postgres")
    }

    pub fn session_in(&self, database: &str) -> Client {
        let mut config = postgres::Config::new();
        config
            .host_path(self.dir())
            .port(self.port())
            .user("postgres")
            .dbname(database);
        config.connect(NoTls).unwrap()
    }

    /// Runs `sql` in a session of its own.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> Vec<Vec<String>> {
        rows(&mut self.session(), sql)
    }

    /// The first column of the last row.
    #[track_caller]
    pub fn value(&self, sql: &str) -> String {
        self.sql(sql)
            .pop()
            .unwrap_or_else(|| panic!("no row from {sql}"))
            .swap_remove(0)
    }

    /// Waits until `sql` returns a row, and gives its first column.
    #[track_caller]
    pub fn wait_for_row(&self, sql: &str) -> String {
        let mut session = self.session();
        wait_for(sql, || rows(&mut session, sql).pop()).swap_remove(0)
    }
}

impl Deref for Server {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.0
    }
}
