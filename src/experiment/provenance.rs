//! Finds out how a build was made, so that the readers of a result can make it again.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::cluster::Installation;

/// This is part of the experiment file. Whatever cannot be found is left out.
#[skip_serializing_none]
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Provenance {
    /// This has what `--with-extra-version` adds, and says `devel` between releases.
    pub full_version: Option<String>,
    /// This was checked out when the server was installed. Changes beside it are not seen.
    pub commit: Option<String>,
    pub configure: Option<String>,
}

impl Provenance {
    pub(super) fn of(installation: &Installation) -> Provenance {
        let ask = |program: &str, flag: &str| {
            output_of(Command::new(installation.program(program)).arg(flag))
        };
        let version = ask("postgres", "--version");
        let mut directories =
            Vec::from_iter(ask("pg_config", "--pgxs").and_then(|pgxs| source_directory(&pgxs)));
        // A build may be installed within its source.
        directories.push(installation.program(""));
        let postgres = installation.program("postgres");
        Provenance {
            full_version: version.map(|text| text.replace("postgres (PostgreSQL) ", "")),
            commit: directories
                .iter()
                .find_map(|directory| commit_when_made(&postgres, directory)),
            configure: ask("pg_config", "--configure"),
        }
    }
}

/// Returns what `command` prints, if it succeeds without a warning.
fn output_of(command: &mut Command) -> Option<String> {
    let output = command.stdin(Stdio::null()).output().ok()?;
    let text = String::from_utf8_lossy(&output.stdout).trim().to_owned();
    if !output.status.success() || !output.stderr.is_empty() || text.is_empty() {
        return None;
    }
    Some(text)
}

/// The makefiles for extensions remember where the source was. `pgxs` is `src/makefiles/pgxs.mk`.
fn source_directory(pgxs: &str) -> Option<PathBuf> {
    let makefile = Path::new(pgxs).parent()?.with_file_name("Makefile.global");
    let text = std::fs::read_to_string(makefile).ok()?;
    let directory = text
        .lines()
        .find_map(|line| line.strip_prefix("abs_top_srcdir = "))?;
    Some(directory.trim().into())
}

/// One source is often built twice, without a patch and with it. So this asks the reflog, which
/// warns if it does not reach back to when `program` was made.
fn commit_when_made(program: &Path, directory: &Path) -> Option<String> {
    let git = |directory: &Path, argument: &str| {
        output_of(
            Command::new("git")
                .arg("-C")
                .arg(directory)
                .args(["rev-parse", argument]),
        )
    };
    let top = PathBuf::from(git(directory, "--show-toplevel")?);
    if !top.join("src/backend").is_dir() {
        return None;
    }
    let made_at = program.metadata().ok()?.modified().ok()?;
    let seconds = made_at.duration_since(UNIX_EPOCH).ok()?.as_secs();
    git(&top, &format!("HEAD@{{{seconds}}}"))
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_commit_is_the_one_that_was_checked_out_when_the_program_was_made() {
        const DAY: u64 = 86_400;
        let source = tempfile::tempdir().unwrap();
        let git = |day: u64, arguments: &str| {
            let mut git = Command::new("git");
            git.current_dir(&source).args([
                "-c",
                "user.name=test",
                "-c",
                "user.email=test@localhost",
            ]);
            git.env("GIT_COMMITTER_DATE", format!("{} +0000", day * DAY));
            output_of(git.args(arguments.split(' ')))
        };
        git(0, "init --quiet");
        let mut commits = Vec::new();
        for day in [20_000, 20_002] {
            git(
                day,
                "commit --quiet --allow-empty --no-gpg-sign --message=change",
            );
            commits.push(git(day, "rev-parse HEAD").unwrap());
        }
        let program = source.path().join("postgres");
        let made_on = |day: u64| {
            let file = File::create(&program).unwrap();
            file.set_modified(UNIX_EPOCH + Duration::from_secs(day * DAY))
                .unwrap();
            commit_when_made(&program, source.path())
        };
        assert_eq!(made_on(20_001), None, "the repository is not PostgreSQL's");
        fs::create_dir_all(source.path().join("src/backend")).unwrap();
        assert_eq!(made_on(19_999), None);
        assert_eq!(made_on(20_001).as_ref(), Some(&commits[0]));
        assert_eq!(made_on(20_003).as_ref(), Some(&commits[1]));
    }
}
