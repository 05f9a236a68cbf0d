//! `walsoak completions`.

use anyhow::Result;
use clap::{Args, Command};
use clap_complete::Shell;

use super::terminal;
use crate::model::Verdict;

/// Print a script that completes commands and flags in a shell
#[derive(Args)]
#[command(after_help = "\
Examples:
  walsoak completions bash > ~/.local/share/bash-completion/completions/walsoak
  walsoak completions fish > ~/.config/fish/completions/walsoak.fish")]
pub struct CompletionsArgs {
    /// The shell that will read it
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub async fn run(args: &CompletionsArgs, mut command: Command) -> Result<Verdict> {
    // The generator panics if its output is closed, so it does not get standard output.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "walsoak", &mut script);
    terminal::print(&String::from_utf8(script)?).await?;
    Ok(Verdict::Pass)
}
