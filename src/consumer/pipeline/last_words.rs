//! Prepares the end of a command's log for a message. That goes into the run file, so it must hold
//! no password.

use std::cmp::Reverse;
use std::sync::LazyLock;

use regex_lite::{Captures, Match, Regex};

/// The one group of this that takes part in a match is a secret.
static SECRET: LazyLock<Regex> = LazyLock::new(|| {
    let label = r"(?:password|passwd|secret|token)[\w.-]*";
    let option = format!(r"--[\w.-]*{label}\s+");
    let setting = format!(r#"{label}\\?["']?\s*[=:]\s*"#);
    let value = r#"\\"(.*?)\\"|"([^"]*)|'([^']*)|([^\s"']+)"#;
    let url = r#"://[^\s:/]*:([^\s"']*)@"#;
    Regex::new(&format!("(?i)(?:{option}|{setting})(?:{value})|{url}"))
        .expect("the pattern is valid")
});
/// A shorter secret is hidden only after its label, as it is likely to be part of ordinary words.
const SHORTEST_SECRET: usize = 4;
const MASK: &str = "***";
const SHOWN_CHARACTERS: usize = 400;

/// Returns the secrets in a command. One that is not quoted may end at an operator of the shell.
pub fn secrets_of_command(command: &str) -> Vec<String> {
    let mut secrets = Vec::new();
    for found in SECRET.captures_iter(command) {
        let secret = secret_of(&found).as_str();
        secrets.push(secret.to_owned());
        if let Some((start, _)) = secret.split_once([';', '&', '|', ')', '<', '>']) {
            secrets.push(start.to_owned());
        }
    }
    secrets
}

fn secret_of<'t>(found: &Captures<'t>) -> Match<'t> {
    let mut groups = found.iter().skip(1).flatten();
    groups.next().expect("each alternative has a group")
}

/// Returns `line` without the `known` secrets or any that it labels itself, and not too long.
pub fn presentable(line: &str, known: &[String]) -> String {
    // A secret can hold a space or a shorter secret, so the whole of the longest goes first.
    let mut known = known.to_vec();
    known.sort_by_key(|secret| Reverse(secret.len()));
    let mut line = line.to_owned();
    for secret in known {
        if secret.len() >= SHORTEST_SECRET {
            line = line.replace(&secret, MASK);
        }
    }

    let mut shown = String::new();
    let mut copied = 0;
    for found in SECRET.captures_iter(&line) {
        let secret = secret_of(&found);
        shown += &line[copied..secret.start()];
        shown += MASK;
        copied = secret.end();
    }
    shown += &line[copied..];
    shown.chars().take(SHOWN_CHARACTERS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_s_secrets_are_found_in_the_usual_spellings() {
        let command = "PGPASSWORD=one; java database.password='t w o' --token three \
                       -d \"postgres://me:fo@ur@db/x\" -X sasl.oauthbearer.client.secret=\"five\"";
        let mut found = secrets_of_command(command);
        found.sort();
        assert_eq!(found, ["five", "fo@ur", "one", "one;", "t w o", "three"]);
    }

    #[test]
    fn a_line_loses_its_secrets_and_keeps_its_meaning() {
        let known = ["hunter2", "x", "hunter2 and more"].map(String::from);
        for (line, shown) in [
            (
                "sh: hunter2: not found, exiting",
                "sh: ***: not found, exiting",
            ),
            ("config Password = x, next", "config Password = *** next"),
            ("password=hunter2 and more", "password=***"),
            (
                "--db-password a --secret-key b c",
                "--db-password *** --secret-key *** c",
            ),
            (
                "AWS_SECRET_ACCESS_KEY=a secret_key: b",
                "AWS_SECRET_ACCESS_KEY=*** secret_key: ***",
            ),
            (r#""{\"password\":\"a b\"}""#, r#""{\"password\":\"***\"}""#),
            (r#"{"password":"é y","a":1}"#, r#"{"password":"***","a":1}"#),
            (
                "password authentication failed",
                "password authentication failed",
            ),
        ] {
            assert_eq!(presentable(line, &known), shown);
        }
    }
}
