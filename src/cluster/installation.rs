//! Finds PostgreSQL's programs, and runs them as a user whom the server accepts.

use std::env;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use nix::unistd::{User, geteuid};

/// Each child of these directories may have an installation in its `bin`.
const PARENT_DIRECTORIES: [&str; 7] = [
    // Debian's packages install here.
    "/usr/lib/postgresql",
    // RPM packages install here.
    "/usr",
    // Homebrew installs in one of these two.
    "/opt/homebrew/opt",
    "/usr/local/opt",
    "/Applications/Postgres.app/Contents/Versions",
    // A build from source installs here.
    "/usr/local",
    // `make postgres` installs here for root.
    "/opt/walsoak",
];
/// `make postgres` installs here, under the home directory, for anyone but root.
const PARENT_DIRECTORY_IN_HOME: &str = ".cache/walsoak";
const REQUIRED_PROGRAMS: [&str; 3] = ["postgres", "initdb", "pg_ctl"];
const OLDEST_MAJOR: u32 = 14;

/// A directory with `postgres`, `initdb` and `pg_ctl` in it.
#[derive(Debug, Clone)]
pub struct Installation {
    bin: PathBuf,
    /// The major and the minor version.
    pub version: (u32, u32),
    /// The user who runs the server if we are root, because PostgreSQL refuses to run as root.
    pub(super) owner: Option<User>,
}

impl Installation {
    /// Checks the installation in `bin`, and reads its version.
    pub fn at(bin: &Path) -> Result<Installation> {
        if let Some(program) = missing_program(bin) {
            bail!(
                "there is no {program} in {}: give the bin directory of a PostgreSQL server",
                bin.display()
            );
        }
        // A directory on PATH may link to just the required programs, and not to pgbench, so we
        // prefer the directory to which the links lead.
        let postgres = bin.join("postgres").canonicalize()?;
        let real_bin = match postgres.parent() {
            Some(parent) if missing_program(parent).is_none() => parent,
            _ => bin,
        };
        let mut installation = Installation {
            bin: real_bin.canonicalize()?,
            version: (0, 0),
            owner: unprivileged_user()?,
        };
        installation.version = installation.read_version(bin)?;
        let (major, _) = installation.version;
        if major < OLDEST_MAJOR {
            bail!(
                "{} holds PostgreSQL {major}, and {OLDEST_MAJOR} or newer is needed",
                bin.display()
            );
        }
        Ok(installation)
    }

    /// Runs `postgres --version`. Errors name `given_bin`, the directory as the user knows it.
    fn read_version(&self, given_bin: &Path) -> Result<(u32, u32)> {
        let bin = given_bin.display();
        let mut postgres = self.command(self.program("postgres"));
        postgres.arg("--version");
        let output = postgres.output().with_context(|| match &self.owner {
            Some(user) => format!(
                "PostgreSQL does not run as root, and user {} cannot run {bin}/postgres: install \
                 it outside root's home directory, or run walsoak as an ordinary user",
                user.name
            ),
            None => format!("cannot run {bin}/postgres"),
        })?;
        let Some(version) = parse_version(&String::from_utf8_lossy(&output.stdout)) else {
            let stderr = String::from_utf8_lossy(&output.stderr);
            bail!("{bin}/postgres did not give its version: {}", stderr.trim());
        };
        Ok(version)
    }

    /// Returns every installation in the usual places, or the reason why it cannot be used.
    pub fn all() -> Vec<Result<Installation>> {
        candidate_directories()
            .iter()
            .filter(|bin| bin.join("postgres").is_file())
            .map(|bin| Installation::at(bin))
            .collect()
    }

    /// Returns the newest usable installation. Of two with the same version, the first found wins.
    pub fn newest() -> Result<Installation> {
        let mut newest: Option<Installation> = None;
        let mut problems = String::new();
        for found in Installation::all() {
            match found {
                Ok(installation) => {
                    let is_newer = match &newest {
                        Some(newest) => installation.version > newest.version,
                        None => true,
                    };
                    if is_newer {
                        newest = Some(installation);
                    }
                }
                Err(error) => problems += &format!("\n{error:#}"),
            }
        }
        let Some(newest) = newest else {
            bail!(
                "no PostgreSQL server found. Install one (apt install postgresql, dnf install \
                 postgresql-server, brew install postgresql@18, or `make postgres` in walsoak's \
                 source), or name its bin directory with --pg-bin{problems}"
            );
        };
        Ok(newest)
    }

    /// Returns the installation in `bin`, or the newest if none is named.
    pub fn at_or_newest(bin: Option<&Path>) -> Result<Installation> {
        match bin {
            Some(bin) => Installation::at(bin),
            None => Installation::newest(),
        }
    }

    /// Returns the path of one of the installation's programs.
    pub fn program(&self, name: &str) -> PathBuf {
        self.bin.join(name)
    }

    /// Makes a command that runs as the server's owner.
    ///
    /// The command is in a process group of its own, so that Ctrl-C reaches only us. It sees no
    /// `PG*` variable, because those are meant for another server.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command
            .current_dir("/")
            .stdin(Stdio::null())
            .process_group(0);
        hide_pg_variables(&mut command);
        if let Some(user) = &self.owner {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        command
    }
}

/// Keeps our own `PG*` variables from a program, because they may be meant for another server.
pub fn hide_pg_variables(command: &mut Command) {
    for (name, _) in env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"PG") {
            command.env_remove(name);
        }
    }
}

fn missing_program(bin: &Path) -> Option<&'static str> {
    REQUIRED_PROGRAMS
        .into_iter()
        .find(|name| !bin.join(name).is_file())
}

/// Returns the directories that may hold an installation: those on PATH, the one that `pg_config`
/// names, and those that packages use.
pub fn candidate_directories() -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut directories: Vec<PathBuf> = env::split_paths(&path).collect();
    if let Ok(output) = Command::new("pg_config").arg("--bindir").output() {
        directories.push(String::from_utf8_lossy(&output.stdout).trim().into());
    }
    let mut parents: Vec<PathBuf> = PARENT_DIRECTORIES.iter().map(PathBuf::from).collect();
    if let Some(home) = env::home_dir() {
        parents.push(home.join(PARENT_DIRECTORY_IN_HOME));
    }
    for parent in parents {
        let Ok(children) = parent.read_dir() else {
            continue;
        };
        for child in children.flatten() {
            directories.push(child.path().join("bin"));
        }
    }
    directories
}

/// Returns the user `nobody` if we are root, and `None` if we can run the server ourselves.
fn unprivileged_user() -> Result<Option<User>> {
    if !geteuid().is_root() {
        return Ok(None);
    }
    let Some(user) = User::from_name("nobody")? else {
        bail!(
            "PostgreSQL does not run as root and there is no user nobody: run walsoak as an \
             ordinary user"
        );
    };
    Ok(Some(user))
}

/// Reads `postgres (PostgreSQL) 17.5 (Debian …)` or `postgres (PostgreSQL) 19devel`. pg_dump
/// gives its version in the same way.
pub fn parse_version(output: &str) -> Option<(u32, u32)> {
    let version = output.split_whitespace().nth(2)?;
    let major = leading_number(version)?;
    let minor = match version.split_once('.') {
        Some((_, minor)) => leading_number(minor).unwrap_or(0),
        None => 0,
    };
    Some((major, minor))
}

fn leading_number(text: &str) -> Option<u32> {
    let end = text
        .find(|c: char| !c.is_ascii_digit())
        .unwrap_or(text.len());
    text[..end].parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_release_and_development_versions() {
        assert_eq!(
            parse_version("postgres (PostgreSQL) 15.18 (Debian 15.18-0)\n"),
            Some((15, 18))
        );
        assert_eq!(
            parse_version("postgres (PostgreSQL) 19devel"),
            Some((19, 0))
        );
        assert_eq!(parse_version("no such thing"), None);
    }
}
