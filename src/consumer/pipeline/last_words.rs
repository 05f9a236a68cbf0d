//! Prepares the end of a command's log for a message. That goes into the run file, so it must hold
//! no password.

/// The value that follows one of these words and `=` or `:` is a secret.
const SECRET_KEYS: [&str; 3] = ["password", "secret", "token"];
/// Wherever a shorter secret stands alone, it is more likely to be part of an ordinary word.
const SHORTEST_SECRET: usize = 4;
const MASK: &str = "***";
const SHOWN_CHARACTERS: usize = 400;

/// Returns the secrets in a command. One that is not quoted may end at an operator of the shell.
pub fn secrets_of_command(command: &str) -> Vec<String> {
    let mut secrets = Vec::new();
    for secret in secrets_in(command) {
        secrets.push(secret.to_owned());
        if let Some((start, _)) = secret.split_once([';', '&', '|', ')', '<', '>']) {
            secrets.push(start.to_owned());
        }
    }
    secrets
}

/// Returns the secrets in a command or in a line of its log.
fn secrets_in(text: &str) -> Vec<&str> {
    let lower_case = text.to_ascii_lowercase();
    let mut secrets = Vec::new();
    for key in SECRET_KEYS {
        for (place, _) in lower_case.match_indices(key) {
            let rest = text[place + key.len()..].trim_start_matches(['"', '\'', ' ']);
            if let Some(value) = rest.strip_prefix(['=', ':']) {
                secrets.push(first_value(value.trim_start()));
            } else if text[..place].ends_with("--") {
                secrets.push(first_value(rest));
            }
        }
    }
    for (place, scheme_end) in text.match_indices("://") {
        let address = first_value(&text[place + scheme_end.len()..]);
        if let Some((user_and_password, _)) = address.rsplit_once('@')
            && let Some((_, password)) = user_and_password.split_once(':')
        {
            secrets.push(password);
        }
    }
    secrets.retain(|secret| !secret.is_empty());
    secrets
}

fn first_value(text: &str) -> &str {
    let mut parts = match text.chars().next() {
        Some('"') => text[1..].split(&['"'][..]),
        Some('\'') => text[1..].split(&['\''][..]),
        _ => text.split(&[' ', '\t', '\n', '"', '\''][..]),
    };
    parts.next().unwrap_or_default()
}

/// Returns `line` without the `known` secrets or any that it labels itself, and not too long.
pub fn presentable(line: &str, known: &[String]) -> String {
    let mut shown = String::new();
    let mut labelled: Vec<_> = secrets_in(line)
        .into_iter()
        .map(|secret| range_in(line, secret))
        .collect();
    labelled.sort_by_key(|range| range.start);
    let mut copied = 0;
    for range in labelled {
        if range.start >= copied {
            shown += &line[copied..range.start];
            shown += MASK;
        }
        copied = copied.max(range.end);
    }
    shown += &line[copied..];
    for secret in known {
        if secret.len() >= SHORTEST_SECRET {
            shown = shown.replace(secret, MASK);
        }
    }
    shown.chars().take(SHOWN_CHARACTERS).collect()
}

/// `part` must be a slice of `text`.
fn range_in(text: &str, part: &str) -> std::ops::Range<usize> {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    start..start + part.len()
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
        let known = ["hunter2".to_owned(), "x".to_owned()];
        for (line, shown) in [
            (
                "sh: hunter2: not found, exiting",
                "sh: ***: not found, exiting",
            ),
            ("config Password = x, next", "config Password = *** next"),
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
