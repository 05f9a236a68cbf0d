//! The placeholders in the arguments of the user's load command.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

pub const RATE: &str = "{rate}";
pub const SECONDS: &str = "{seconds}";

/// Whether `placeholder` is in an argument of `command`. The program's name is no argument.
pub fn mentions(command: &[OsString], placeholder: &str) -> bool {
    let mut arguments = command.iter().skip(1);
    arguments.any(|argument| argument.to_string_lossy().contains(placeholder))
}

/// Returns the command of one step.
pub fn fill_in(command: &[OsString], rate: u64, seconds: u64) -> Vec<OsString> {
    let mut filled = command.to_vec();
    for argument in filled.iter_mut().skip(1) {
        // An argument need not be UTF-8, and only its valid parts can hold a placeholder.
        let mut bytes = Vec::new();
        for chunk in argument.as_bytes().utf8_chunks() {
            let text = chunk.valid().replace(RATE, &rate.to_string());
            bytes.extend(text.replace(SECONDS, &seconds.to_string()).bytes());
            bytes.extend(chunk.invalid());
        }
        *argument = OsString::from_vec(bytes);
    }
    filled
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command(words: &[&[u8]]) -> Vec<OsString> {
        let word = |bytes: &&[u8]| OsString::from_vec(bytes.to_vec());
        words.iter().map(word).collect()
    }

    #[test]
    fn placeholders_are_replaced_anywhere_in_any_argument() {
        let given = command(&[b"tool", b"-R{rate}", b"\xff{seconds}s {rate} {other}"]);
        assert!(mentions(&given, RATE) && mentions(&given, SECONDS));
        assert_eq!(
            fill_in(&given, 12_000, 30),
            command(&[b"tool", b"-R12000", b"\xff30s 12000 {other}"])
        );
        assert!(!mentions(&command(&[b"tool -R {rate}"]), RATE));
    }
}
