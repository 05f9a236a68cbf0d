//! This process's command line, as it may be shown: never with a connection string in it.

use std::env;

/// This stands in for a connection string.
const HIDDEN: &str = "CONNINFO";

fn arguments() -> impl Iterator<Item = String> {
    env::args_os()
        .skip(1)
        .map(|argument| argument.to_string_lossy().into_owned())
}

fn may_hold_password(argument: &str) -> bool {
    let is_url = argument.contains("://");
    is_url || (argument.contains('=') && argument.to_lowercase().contains("password"))
}

/// Takes every argument that may hold a password out of `text`. An error can quote a connection
/// string that was typed in the wrong place.
pub fn hide_passwords(text: &str) -> String {
    let mut text = text.to_owned();
    for argument in arguments() {
        let value = match argument.split_once('=') {
            Some((flag, value)) if flag.starts_with("--") => value,
            _ => &argument,
        };
        if may_hold_password(value) {
            text = text.replace(value, HIDDEN);
        }
    }
    text
}

/// Returns the command line for a shell, with `seed` added, and without `conninfo` or the user's
/// commands.
pub fn repeat_command(conninfo: Option<&str>, seed: Option<u64>) -> String {
    let mut words = vec!["walsoak".to_owned()];
    for argument in arguments() {
        let follows_consumer = words.last().is_some_and(|word| word == "--consumer");
        let follows_time = words.iter().nth_back(1).is_some_and(|word| word == "--at");
        if (follows_consumer && argument != "-") || follows_time {
            words.push("COMMAND".into());
        } else if argument.starts_with("--consumer=") && argument != "--consumer=-" {
            words.push("--consumer COMMAND".into());
        } else if conninfo == Some(&argument) || may_hold_password(&argument) {
            words.push(HIDDEN.into());
        } else {
            words.push(shell_words::quote(&argument).into_owned());
        }
    }
    if let Some(seed) = seed {
        words.push(format!("--seed {seed}"));
    }
    words.join(" ")
}
