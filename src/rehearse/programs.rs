//! Finds pg_dump, pg_restore and psql, and has them carry a schema from one server to another.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};

use anyhow::{Context, Result, bail};
use tokio::process::Command;

use crate::cluster::{candidate_directories, hide_pg_variables, parse_version};
use crate::model::units::Span;
use crate::server::{Link, Server};

/// While pg_dump waits for one table, its locks on the others keep out DDL and TRUNCATE.
const LOCK_TIMEOUT: Span = Span::from_secs(5);

/// With a copy of a subscription, our database would read or drop the slot of the real one. The rest
/// needs roles, tablespaces or privileges that the subscriber may lack.
const DUMP_OPTIONS: [&str; 8] = [
    "--schema-only",
    "--no-subscriptions",
    "--no-publications",
    "--no-owner",
    "--no-acl",
    "--no-comments",
    "--no-security-labels",
    "--no-tablespaces",
];

/// pg_dump has no option to leave these out. A user mapping holds the password of another server, and
/// an event trigger would fire for our own statements. Neither plays a part in replication.
const KINDS_LEFT_OUT: [&str; 2] = ["USER MAPPING ", "EVENT TRIGGER "];

/// From version 17 on, pg_dump begins with this line, which an older server refuses.
const TRANSACTION_TIMEOUT: &[u8] = b"SET transaction_timeout = 0;\n";

const NO_TEMPORARY_FILE: &str = "cannot make a file for the schema: set TMPDIR";

/// A pg_dump, and the pg_restore and psql beside it, which know all that it writes.
pub struct Programs {
    pg_dump: PathBuf,
    pub major: u32,
}

/// What psql has made of a schema.
pub struct Loaded {
    pub has_stopped: bool,
    /// These are the lines of its errors and warnings.
    pub complaints: Vec<String>,
}

impl Programs {
    pub async fn find(
        given: Option<&Path>,
        publisher_major: u32,
        subscriber: &Server,
    ) -> Result<Programs> {
        if let Some(given) = given {
            let programs = Programs::at(given).await.context("--pg-dump")?;
            if programs.major < publisher_major {
                bail!(
                    "--pg-dump {} is of PostgreSQL {}, and cannot read a publisher on \
                     {publisher_major}: name a newer one",
                    given.display(),
                    programs.major
                );
            }
            return Ok(programs);
        }
        let mut candidates = Vec::new();
        if let Some(cluster) = &subscriber.cluster {
            candidates.push(cluster.installation().program("pg_dump"));
        }
        candidates.extend(
            candidate_directories()
                .iter()
                .map(|bin| bin.join("pg_dump")),
        );
        let mut usable = Vec::new();
        for candidate in candidates {
            if let Ok(programs) = Programs::at(&candidate).await
                && programs.major >= publisher_major
            {
                if programs.major == subscriber.facts.major {
                    return Ok(programs);
                }
                usable.push(programs);
            }
        }
        // What pg_dump writes is meant for its own version and for newer ones.
        let wanted = subscriber.facts.major;
        usable.sort_by_key(|programs| (programs.major > wanted, programs.major.abs_diff(wanted)));
        usable.into_iter().next().with_context(|| {
            format!(
                "found no pg_dump of PostgreSQL {publisher_major} or newer with pg_restore and psql beside \
                 it: install postgresql-client-{wanted}, or name one with --pg-dump"
            )
        })
    }

    async fn at(pg_dump: &Path) -> Result<Programs> {
        let name = pg_dump.display();
        let is_beside = |program| pg_dump.with_file_name(program).is_file();
        if !pg_dump.is_file() || !is_beside("pg_restore") || !is_beside("psql") {
            bail!(
                "{name} is not a program with pg_restore and psql beside it: give the path of a pg_dump"
            );
        }
        let pg_dump = std::path::absolute(pg_dump)?;
        let output = command(&pg_dump).arg("--version").output().await;
        let output = output.with_context(|| format!("cannot run {name}"))?;
        let version = parse_version(&String::from_utf8_lossy(&output.stdout));
        let (major, _) = version.with_context(|| format!("{name} did not give its version"))?;
        Ok(Programs { pg_dump, major })
    }

    /// Returns the publisher's schema as SQL, less the tables that `left_out` has as patterns.
    pub async fn dump(&self, publisher: &Server, left_out: &[String]) -> Result<Vec<u8>> {
        let mut pg_dump = self.connecting(&self.pg_dump, publisher);
        pg_dump.args(DUMP_OPTIONS).arg("--format=custom");
        pg_dump.arg(format!(
            "--lock-wait-timeout={}",
            LOCK_TIMEOUT.0.as_millis()
        ));
        for pattern in left_out {
            pg_dump.arg(format!("--exclude-table={pattern}"));
        }
        let output = pg_dump.output().await.context("cannot run pg_dump")?;
        if !output.status.success() {
            bail!(
                "cannot read the publisher's schema: {}\npg_dump needs SELECT on each table, and \
                 waits no more than {LOCK_TIMEOUT} for a lock on it: grant that, or try again once \
                 the lock is gone",
                complaints(&output)
                    .first()
                    .cloned()
                    .unwrap_or(output.status.to_string())
            );
        }
        self.script_of(&output.stdout).await
    }

    /// Turns an archive into SQL, less the [`KINDS_LEFT_OUT`].
    async fn script_of(&self, archive: &[u8]) -> Result<Vec<u8>> {
        let contents = self.restore(archive, &["--list".as_ref()]).await?;
        let mut list = tempfile::NamedTempFile::new().context(NO_TEMPORARY_FILE)?;
        for entry in String::from_utf8_lossy(&contents).lines() {
            // An entry begins with three numbers, and goes on with its kind.
            let described = entry.splitn(4, ' ').last().unwrap_or_default();
            if !KINDS_LEFT_OUT
                .iter()
                .any(|kind| described.starts_with(kind))
            {
                writeln!(list, "{entry}")?;
            }
        }
        let arguments = [
            "--file=-".as_ref(),
            "--use-list".as_ref(),
            list.path().as_os_str(),
        ];
        self.restore(archive, &arguments).await
    }

    /// An archive keeps owners and tablespaces whatever pg_dump was told, so this repeats its options.
    async fn restore(&self, archive: &[u8], arguments: &[&OsStr]) -> Result<Vec<u8>> {
        let mut pg_restore = command(&self.pg_dump.with_file_name("pg_restore"));
        pg_restore
            .args(DUMP_OPTIONS)
            .args(arguments)
            .stdin(file_with(archive)?);
        let output = pg_restore.output().await.context("cannot run pg_restore")?;
        if !output.status.success() {
            bail!(
                "pg_restore cannot read the schema: {}",
                complaints(&output).join(" ")
            );
        }
        Ok(output.stdout)
    }

    pub async fn load(
        &self,
        schema: &[u8],
        subscriber: &Server,
        stops_at_error: bool,
    ) -> Result<Loaded> {
        let mut lines = schema
            .split_inclusive(|byte| *byte == b'\n')
            .collect::<Vec<_>>();
        if subscriber.facts.major < 17
            && let Some(place) = lines.iter().position(|line| *line == TRANSACTION_TIMEOUT)
        {
            lines.remove(place);
        }
        let file = file_with(&lines.concat())?;

        let mut psql = self.connecting(&self.pg_dump.with_file_name("psql"), subscriber);
        psql.args([
            "--no-psqlrc",
            "--quiet",
            "--output=/dev/null",
            "--set=VERBOSITY=terse",
        ]);
        psql.arg(format!("--set=ON_ERROR_STOP={stops_at_error}"))
            .stdin(file);
        let output = psql.output().await.context("cannot run psql")?;
        let complaints = complaints(&output);
        // psql exits with 3 at an error in its script, and with 1 or 2 for trouble of its own.
        match output.status.code() {
            Some(status @ (0 | 3)) => Ok(Loaded {
                has_stopped: status == 3,
                complaints,
            }),
            _ => bail!(
                "psql could not load the schema ({}): {}",
                output.status,
                complaints.join(" ")
            ),
        }
    }

    /// Anyone can read a process's arguments, so the password goes in its environment.
    fn connecting(&self, program: &Path, server: &Server) -> Command {
        let mut link = Link::for_libpq(&server.settings, self.major);
        let mut command = command(program);
        if let Some(password) = link.take_password() {
            command.env("PGPASSWORD", password);
        }
        command.env("PGAPPNAME", format!("{} schema", server.run_id));
        command
            .arg("--no-password")
            .arg(format!("--dbname={}", link.conninfo()));
        command
    }
}

/// The command sees no `PG*` variable, since our settings have resolved those. It is in a process
/// group of its own, so that Ctrl-C reaches only us.
fn command(program: &Path) -> Command {
    let mut command = Command::new(program);
    hide_pg_variables(command.as_std_mut());
    command
        .stdin(Stdio::null())
        .process_group(0)
        .kill_on_drop(true);
    command
}

/// The file has no name, and so goes with the last process that has it open.
fn file_with(content: &[u8]) -> Result<File> {
    let mut file = tempfile::tempfile().context(NO_TEMPORARY_FILE)?;
    file.write_all(content)?;
    file.rewind()?;
    Ok(file)
}

fn complaints(output: &Output) -> Vec<String> {
    let text = String::from_utf8_lossy(&output.stderr);
    text.lines().map(|line| line.trim().to_owned()).collect()
}
