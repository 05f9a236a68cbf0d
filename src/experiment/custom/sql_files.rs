//! The build's own psql runs the user's files. Its errors name the file and the line.

use std::env;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::Command;

use crate::cluster::hide_pg_variables;
use crate::experiment::definition::Scale;
use crate::experiment::throwaway_server::ThrowawayServer;

/// psql goes on after a program that the file starts has failed, so only these words show that.
const FAILURE_MARKERS: [&str; 4] = ["ERROR:", "FATAL:", ": error:", "not found"];

/// psql runs these after the file. What they look for would leave the backlog short without an error.
const LAST_COMMANDS: [&str; 3] = [
    r"\set AUTOCOMMIT on",
    r"\set SHOW_CONTEXT never",
    "DO $$ BEGIN
        IF now() <> statement_timestamp() THEN
            RAISE 'the file leaves a transaction open: end it with COMMIT';
        ELSIF current_database() <> 'postgres' THEN
            RAISE 'the file ends in another database, and only postgres is published: take its \\connect out';
        END IF;
    END $$",
];

/// Dropping this kills psql, and the programs that it has started.
struct ProcessGroup(Pid);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        let _ = killpg(self.0, Signal::SIGKILL);
    }
}

pub async fn run_file(server: &ThrowawayServer, file: &Path, scale: Scale) -> Result<()> {
    let installation = server.cluster.installation();
    let mut psql = Command::new(installation.program("psql"));
    psql.args(["--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1"]);
    psql.arg(format!("--set=scale={}", scale.share_of_published));
    psql.arg("--file").arg(file);
    for command in LAST_COMMANDS {
        psql.arg("--command").arg(command);
    }

    // A program that the file starts with \! finds the same build and the same server.
    hide_pg_variables(psql.as_std_mut());
    let mut path = vec![installation.program("")];
    path.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    psql.env("PATH", env::join_paths(path)?)
        .env("PGHOST", server.cluster.dir())
        .env("PGPORT", server.cluster.port().to_string())
        .env("PGUSER", "postgres")
        .env("PGDATABASE", "postgres")
        .env("PGCLIENTENCODING", "UTF8")
        .env("PGOPTIONS", "-c client_min_messages=error");

    psql.stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped());
    let running = psql.process_group(0).spawn().context("cannot run psql")?;
    let _group = running
        .id()
        .map(|pid| ProcessGroup(Pid::from_raw(pid as i32)));
    let output = running.wait_with_output().await?;
    let complaints = String::from_utf8_lossy(&output.stderr);
    if !output.status.success()
        || FAILURE_MARKERS
            .iter()
            .any(|marker| complaints.contains(marker))
    {
        bail!(
            "{} failed: {}",
            file.display(),
            complaints.trim().trim_start_matches("psql:")
        );
    }
    Ok(())
}
