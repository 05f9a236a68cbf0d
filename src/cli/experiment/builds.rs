//! `--pg-bin` names the builds that an experiment compares.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use crate::cluster::Installation;
use crate::experiment::Build;

/// Each build keeps two servers running, and has a colour of its own in the charts.
const MAX_BUILDS: usize = 8;
const MAX_LABEL_LENGTH: usize = 20;

#[derive(Clone)]
pub struct BuildFlag {
    /// A build without a label is labelled with its version.
    label: Option<String>,
    bin_dir: PathBuf,
}

/// Reads `LABEL=DIR`, or `DIR` alone.
pub fn parse_build(text: &str) -> Result<BuildFlag, String> {
    let (label, dir) = match text.split_once('=') {
        Some((label, dir)) => (Some(label), dir),
        None => (None, text),
    };
    let has_bad_label = label.is_some_and(|label| !is_valid_label(label));
    if dir.is_empty() || has_bad_label {
        return Err(format!(
            "write LABEL=DIR, such as patch=/opt/patch/bin, with a label of 1 to \
             {MAX_LABEL_LENGTH} letters, digits and ._+-"
        ));
    }
    Ok(BuildFlag {
        label: label.map(str::to_owned),
        bin_dir: expand_tilde(dir),
    })
}

fn is_valid_label(label: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._+-".contains(c);
    (1..=MAX_LABEL_LENGTH).contains(&label.len()) && label.chars().all(is_allowed)
}

/// Expands a leading `~/`, which not every shell does after an equals sign.
fn expand_tilde(path: &str) -> PathBuf {
    if let Some(rest) = path.strip_prefix("~/")
        && let Some(home) = std::env::home_dir()
    {
        return home.join(rest);
    }
    PathBuf::from(path)
}

/// Returns the builds that `flags` name, or the newest installation if there is no flag.
pub fn find_builds(flags: &[BuildFlag]) -> Result<Vec<Build>> {
    ensure!(
        flags.len() <= MAX_BUILDS,
        "give --pg-bin at most {MAX_BUILDS} times"
    );
    if flags.is_empty() {
        let installation = Installation::newest()?;
        let label = version_label(&installation);
        return Ok(vec![Build {
            label,
            installation,
        }]);
    }
    let mut builds: Vec<Build> = Vec::new();
    for flag in flags {
        let installation = Installation::at(&flag.bin_dir)?;
        let label = match &flag.label {
            Some(label) => label.clone(),
            None => version_label(&installation),
        };
        if builds.iter().any(|earlier| earlier.label == label) {
            bail!("two builds have the label {label}: give each its own, with --pg-bin LABEL=DIR");
        }
        builds.push(Build {
            label,
            installation,
        });
    }
    Ok(builds)
}

fn version_label(installation: &Installation) -> String {
    let (major, minor) = installation.version;
    format!("{major}.{minor}")
}
