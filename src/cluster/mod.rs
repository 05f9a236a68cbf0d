//! Runs temporary servers that live no longer than this process.
//!
//! Each server has a watchdog: a small shell that blocks on a pipe from us. However we end, the
//! pipe closes, and the watchdog stops the server and removes its directory.

mod installation;
mod log;
mod pair;
mod processes;

use std::fs;
use std::io::{self, PipeWriter};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail};
use tracing::debug;

pub use installation::{Installation, candidate_directories, hide_pg_variables, parse_version};
pub use log::{is_slot_still_held, strip_line_prefix};
pub use pair::Pair;
pub use processes::ProcessMeter;

/// The watchdog gets the path of `pg_ctl` as `$1`, and the directory to remove as `$2`.
/// `ps` shows it as `walsoak-keeper`.
const WATCHDOG_SCRIPT: &str =
    r#"trap '' HUP INT TERM; read -r _; "$1" stop -D "$2/data" -m immediate; rm -rf "$2""#;

/// Logical replication needs these settings. Durability stays at PostgreSQL's defaults.
const REPLICATION_SETTINGS: [(&str, &str); 5] = [
    ("wal_level", "logical"),
    ("max_prepared_transactions", "100"),
    ("max_replication_slots", "20"),
    ("max_wal_senders", "20"),
    ("max_locks_per_transaction", "256"),
];
/// Another process can take the port between our finding it free and the server binding it.
const START_ATTEMPTS: usize = 5;
/// The error of a program that failed quotes this many lines from the end of the server's log.
const QUOTED_LOG_LINES: usize = 5;

/// A running server with the superuser `postgres`. Over TCP it takes only a random password; its
/// Unix socket takes anyone who can enter its private directory.
pub struct Cluster {
    installation: Installation,
    dir: PathBuf,
    port: u16,
    password: String,
    watchdog: Child,
    /// The watchdog cleans up once this pipe, and every copy of it, is closed.
    watchdog_pipe: Option<PipeWriter>,
}

impl Cluster {
    /// Makes a cluster and starts it, with `settings` on top of what logical replication needs.
    /// It listens on a free port, unless they name one.
    pub fn start(installation: &Installation, settings: &[(&str, &str)]) -> Result<Cluster> {
        let mut cluster = Cluster::create_directory(installation)?;
        let password_file = cluster.write_file("password", cluster.password.as_bytes())?;
        let mut initdb = cluster.command("initdb")?;
        initdb.args([
            "--username=postgres",
            "--auth-local=trust",
            "--auth-host=scram-sha-256",
        ]);
        initdb
            .args(["--encoding=UTF8", "--no-locale", "--no-sync", "--pwfile"])
            .arg(&password_file);
        cluster.run(initdb)?;
        fs::remove_file(password_file)?;
        cluster.first_start(&[&REPLICATION_SETTINGS, settings].concat())?;
        Ok(cluster)
    }

    /// Copies this server to a new one that follows it as a physical standby.
    pub fn standby(&self, settings: &[(&str, &str)]) -> Result<Cluster> {
        let mut standby = Cluster::create_directory(&self.installation)?;
        standby.password.clone_from(&self.password);
        standby.copy_as_standby(self)?;
        standby.configure(&[("primary_conninfo", &self.socket_conninfo("postgres"))])?;
        standby.first_start(settings)?;
        Ok(standby)
    }

    /// Copies this server, with its settings, to a new one that goes its own way.
    pub(crate) fn duplicate(&self) -> Result<Cluster> {
        let mut copy = Cluster::create_directory(&self.installation)?;
        copy.password.clone_from(&self.password);
        copy.copy_from(self)?;
        copy.first_start(&[])?;
        Ok(copy)
    }

    fn copy_as_standby(&self, primary: &Cluster) -> Result<()> {
        self.copy_from(primary)?;
        self.write_file("data/standby.signal", b"")?;
        Ok(())
    }

    /// Fills the data directory, which must not exist.
    fn copy_from(&self, primary: &Cluster) -> Result<()> {
        let mut backup = self.command("pg_basebackup")?;
        backup.args(["--checkpoint=fast", "--no-sync", "--no-manifest"]);
        backup.args(["--dbname", &primary.socket_conninfo("postgres")]);
        self.run(backup)?;
        Ok(())
    }

    /// Returns a connection string for the Unix socket, which needs no password. `database` is a plain name.
    pub(crate) fn socket_conninfo(&self, database: &str) -> String {
        let dir = self
            .dir
            .to_string_lossy()
            .replace('\\', r"\\")
            .replace('\'', r"\'");
        format!(
            "host='{dir}' port={} user=postgres dbname={database}",
            self.port
        )
    }

    /// Makes an empty private directory, and starts its watchdog.
    fn create_directory(installation: &Installation) -> Result<Cluster> {
        let private = fs::Permissions::from_mode(0o700);
        let dir = tempfile::Builder::new()
            .prefix("walsoak-")
            .permissions(private)
            .tempdir();
        let dir =
            dir.context("cannot make a directory for the server: set TMPDIR to a writable one")?;
        chown_to_server(installation, dir.path())?;
        let (pipe_reader, pipe_writer) = io::pipe()?;
        let mut watchdog = installation.command("/bin/sh");
        watchdog
            .args(["-c", WATCHDOG_SCRIPT, "walsoak-keeper"])
            .arg(installation.program("pg_ctl"))
            .arg(dir.path());
        watchdog
            .current_dir(dir.path())
            .stdin(pipe_reader)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let watchdog = watchdog.spawn().with_context(|| {
            format!(
                "the server's user cannot enter {}: set TMPDIR to a directory open to all",
                dir.path().display()
            )
        })?;
        Ok(Cluster {
            installation: installation.clone(),
            dir: dir.keep(),
            port: 0,
            password: format!("{:032x}", rand::random::<u128>()),
            watchdog,
            watchdog_pipe: Some(pipe_writer),
        })
    }

    /// Writes the server's configuration, and starts it for the first time.
    fn first_start(&mut self, settings: &[(&str, &str)]) -> Result<()> {
        let socket_dir = self.dir.to_string_lossy().into_owned();
        self.configure(&[
            ("listen_addresses", "127.0.0.1"),
            ("unix_socket_directories", &socket_dir),
        ])?;
        self.configure(settings)?;
        if let Some(port) = given_port(settings)? {
            self.port = port;
            return self.resume();
        }
        let mut attempt = 1;
        loop {
            self.port = free_port()?;
            self.configure(&[("port", &self.port.to_string())])?;
            let Err(error) = self.resume() else {
                return Ok(());
            };
            let port_was_taken = TcpListener::bind((Ipv4Addr::LOCALHOST, self.port)).is_err();
            if !port_was_taken || attempt == START_ATTEMPTS {
                return Err(error);
            }
            debug!(port = self.port, attempt, "another process took the port");
            attempt += 1;
        }
    }

    /// Appends settings to postgresql.conf, for the next start or reload. The last entry for a
    /// setting wins: <https://www.postgresql.org/docs/current/config-setting.html>
    pub fn configure(&self, settings: &[(&str, &str)]) -> Result<()> {
        let path = self.dir.join("data/postgresql.conf");
        let mut conf = fs::read_to_string(&path)?;
        for (name, value) in settings {
            if !is_setting_name(name) {
                bail!("{name:?} is not the name of a PostgreSQL setting");
            }
            let value = value
                .replace('\\', r"\\")
                .replace('\'', "''")
                .replace('\n', r"\n");
            conf += &format!("{name} = '{value}'\n");
        }
        Ok(fs::write(path, conf)?)
    }

    /// Starts a server that was stopped, and waits until it takes connections.
    pub fn resume(&self) -> Result<()> {
        let mut start = self.command("pg_ctl")?;
        start
            .args(["start", "--timeout=600", "--log"])
            .arg(self.dir.join("log"));
        self.run(start)?;
        debug!(
            port = self.port,
            version = ?self.installation.version,
            dir = %self.dir.display(),
            "started the server"
        );
        Ok(())
    }

    /// Shuts the server down cleanly.
    pub fn stop(&self) -> Result<()> {
        self.pg_ctl(&["stop", "--mode=fast", "--timeout=600"])?;
        debug!(port = self.port, "stopped the server");
        Ok(())
    }

    /// Stops the server without a checkpoint, so that its next start goes through crash recovery.
    /// This is the immediate mode of <https://www.postgresql.org/docs/current/app-pg-ctl.html>.
    pub fn crash(&self) -> Result<()> {
        self.pg_ctl(&["stop", "--mode=immediate"])?;
        debug!(port = self.port, "stopped the server without a checkpoint");
        Ok(())
    }

    fn pg_ctl(&self, arguments: &[&str]) -> Result<()> {
        let mut pg_ctl = self.command("pg_ctl")?;
        pg_ctl.args(arguments);
        self.run(pg_ctl)?;
        Ok(())
    }

    /// Makes a command that works on the data directory. It holds a copy of the watchdog's pipe, so
    /// that the watchdog never cleans up under a program that is still at work. The server itself
    /// does not inherit that copy.
    fn command(&self, program: &str) -> Result<Command> {
        let mut command = self
            .installation
            .command(self.installation.program(program));
        command.arg("-D").arg(self.dir.join("data"));
        if let Some(pipe) = &self.watchdog_pipe {
            command.stdin(pipe.try_clone()?);
        }
        Ok(command)
    }

    /// Runs a command to its end, and returns what it printed. An error quotes its stderr and the
    /// end of the server's log.
    fn run(&self, mut command: Command) -> Result<String> {
        let program = Path::new(command.get_program()).display().to_string();
        let output = command
            .output()
            .with_context(|| format!("cannot run {program}"))?;
        if !output.status.success() {
            bail!(
                "{program} failed: {}\n{}",
                String::from_utf8_lossy(&output.stderr).trim(),
                log::last_lines(&self.log(), QUOTED_LOG_LINES)
            );
        }
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }

    /// Writes a file that only the server can read, at a path within [`Cluster::dir`].
    pub fn write_file(&self, name: &str, content: &[u8]) -> Result<PathBuf> {
        let path = self.dir.join(name);
        fs::write(&path, content)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600))?;
        chown_to_server(&self.installation, &path)?;
        Ok(path)
    }

    /// Returns the server's log so far.
    pub fn log(&self) -> String {
        let bytes = fs::read(self.dir.join("log")).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Returns the last error, panic or killed process in the server's log. The text has neither
    /// the line's time and process ID nor the word `ERROR:`.
    pub fn last_error(&self) -> Option<String> {
        log::last_error(&self.log()).map(String::from)
    }

    /// Returns the CPU time of all the server's processes since it last started. Only Linux tells it.
    pub fn cpu_seconds(&self) -> Option<f64> {
        processes::server_cpu_seconds(&self.dir)
    }

    /// Returns the directory that holds the Unix socket, `log`, and the data directory `data`.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Returns the server's port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Returns the installation that the server runs from.
    pub fn installation(&self) -> &Installation {
        &self.installation
    }

    /// Returns a connection string for TCP. It includes the password.
    pub fn conninfo(&self) -> String {
        format!(
            "host=127.0.0.1 port={} user=postgres dbname=postgres password={} sslmode=disable",
            self.port, self.password
        )
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.watchdog_pipe = None;
        let _ = self.watchdog.wait();
        // The watchdog runs as the server's user, who may not be allowed to remove the directory itself.
        let _ = fs::remove_dir(&self.dir);
        debug!(port = self.port, dir = %self.dir.display(), "the server's watchdog has ended");
    }
}

/// Gives a file to the user who runs the server, if that is not us.
fn chown_to_server(installation: &Installation, path: &Path) -> io::Result<()> {
    if let Some(user) = &installation.owner {
        chown(path, Some(user.uid.as_raw()), Some(user.gid.as_raw()))?;
    }
    Ok(())
}

fn given_port(settings: &[(&str, &str)]) -> Result<Option<u16>> {
    let mut settings = settings.iter();
    let Some((_, port)) = settings.rfind(|(name, _)| name.eq_ignore_ascii_case("port")) else {
        return Ok(None);
    };
    match port.parse() {
        Ok(port) if port > 0 => Ok(Some(port)),
        _ => bail!("the setting port must be a number from 1 to 65535"),
    }
}

fn free_port() -> io::Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    Ok(listener.local_addr()?.port())
}

fn is_setting_name(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '.';
    !name.is_empty() && name.chars().all(is_allowed)
}
