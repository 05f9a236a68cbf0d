//! The files that flags ask for.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::Serialize;
use tempfile::NamedTempFile;

use super::flags::OutputFlags;
use crate::render::html;
use crate::runfile::RunFile;

#[derive(Clone)]
pub struct OutputFile {
    flag: &'static str,
    path: PathBuf,
}

impl OutputFile {
    /// Fails if the file cannot be written, or if it would replace one of `run_files`.
    pub fn claim(flag: &'static str, path: &Path, run_files: &[PathBuf]) -> Result<OutputFile> {
        let file = OutputFile {
            flag,
            path: path.into(),
        };
        draft_beside(path).with_context(|| file.failure())?;
        if run_files.iter().any(|other| is_same_file(other, path)) {
            bail!(
                "{}: that is the run file. Choose another name",
                file.failure()
            );
        }
        Ok(file)
    }

    pub fn write(&self, content: &[u8]) -> Result<()> {
        write_atomically(&self.path, content).with_context(|| self.failure())
    }

    pub fn write_json(&self, value: &impl Serialize) -> Result<()> {
        let json = serde_json::to_string_pretty(value)? + "\n";
        self.write(json.as_bytes())
    }

    fn failure(&self) -> String {
        format!("cannot write {} {}", self.flag, self.path.display())
    }
}

/// The files that a run keeps up to date.
#[derive(Clone)]
pub struct RunFiles {
    report: Option<OutputFile>,
    page: Option<OutputFile>,
}

impl RunFiles {
    pub fn claim(flags: &OutputFlags) -> Result<RunFiles> {
        let mut files = RunFiles {
            report: None,
            page: None,
        };
        if let Some(path) = &flags.report {
            files.report = Some(OutputFile::claim("--report", path, &[])?);
        }
        if let Some(path) = &flags.html {
            files.page = Some(OutputFile::claim("--html", path, flags.report.as_slice())?);
        }
        Ok(files)
    }

    pub fn is_empty(&self) -> bool {
        self.report.is_none() && self.page.is_none()
    }

    /// Writes each file, even if the other cannot be written.
    pub fn save(&self, run: &RunFile) -> Result<()> {
        let mut result = Ok(());
        if let Some(file) = &self.report {
            result = file.write(&run.to_json()?);
        }
        if let Some(file) = &self.page {
            result = result.and(file.write(html::run_page(run).as_bytes()));
        }
        tracing::debug!(is_ok = result.is_ok(), "saved the run's files");
        result
    }
}

pub fn is_same_file(one: &Path, other: &Path) -> bool {
    resolve(one) == resolve(other)
}

/// Returns the one name of a file, which need not exist yet.
fn resolve(path: &Path) -> Option<PathBuf> {
    if let Ok(existing) = path.canonicalize() {
        return Some(existing);
    }
    let directory = std::path::absolute(path)
        .ok()?
        .parent()?
        .canonicalize()
        .ok()?;
    Some(directory.join(path.file_name()?))
}

/// Replaces `path` in one step, so that it is whole at every moment.
fn write_atomically(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = draft_beside(path)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

/// Makes a temporary file that can be renamed to `path`. That also shows that `path` is writable.
fn draft_beside(path: &Path) -> io::Result<NamedTempFile> {
    if path.metadata().is_ok_and(|existing| !existing.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    let directory = std::path::absolute(path)?.with_file_name("");
    tempfile::Builder::new()
        .prefix(".walsoak-")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(directory)
}
