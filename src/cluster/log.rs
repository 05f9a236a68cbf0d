//! Picks lines from a server's log.

/// A line reports a failure if it has one of these.
const FAILURE_MARKERS: [&str; 3] = ["ERROR:", "PANIC:", "terminated by"];

/// Returns the last `count` lines.
pub(super) fn last_lines(log: &str, count: usize) -> String {
    let lines: Vec<&str> = log.lines().collect();
    let first = lines.len().saturating_sub(count);
    lines[first..].join("\n")
}

/// Returns the last line that reports a failure, without its prefix and the word `ERROR:`.
pub(super) fn last_error(log: &str) -> Option<&str> {
    let line = log.lines().rfind(|line| reports_failure(line))?;
    let text = match line.split_once("ERROR:") {
        Some((_, text)) => text,
        None => strip_line_prefix(line),
    };
    Some(text.trim())
}

fn reports_failure(line: &str) -> bool {
    !is_slot_still_held(line) && FAILURE_MARKERS.iter().any(|marker| line.contains(marker))
}

/// A worker that is restarted too soon finds its slot still held by its predecessor. That error
/// follows from a failure, and is not its cause.
pub fn is_slot_still_held(line: &str) -> bool {
    line.contains("active for PID")
}

/// Removes the default `log_line_prefix`, which is the time and then the process ID in brackets:
/// <https://www.postgresql.org/docs/current/runtime-config-logging.html#GUC-LOG-LINE-PREFIX>
pub fn strip_line_prefix(line: &str) -> &str {
    if let Some((prefix, text)) = line.split_once("] ")
        && let Some((_time, pid)) = prefix.rsplit_once('[')
        && pid.parse::<u32>().is_ok()
    {
        return text;
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    fn log_of(messages: &[&str]) -> String {
        messages
            .iter()
            .map(|message| format!("2025-01-02 03:04:05.678 UTC [42] {message}\n"))
            .collect()
    }

    #[test]
    fn the_last_error_is_the_cause_and_not_the_retry() {
        let log = log_of(&[
            "ERROR:  an earlier error",
            "ERROR:  duplicate key value violates unique constraint",
            "LOG:  logical replication apply worker has started",
            "ERROR:  replication slot \"s\" is active for PID 41",
        ]);
        assert_eq!(
            last_error(&log),
            Some("duplicate key value violates unique constraint")
        );
    }

    #[test]
    fn a_panic_or_a_killed_process_loses_only_its_prefix() {
        for message in [
            "PANIC:  could not write to file",
            "LOG:  server process (PID 41) was terminated by signal 9: Killed",
        ] {
            let log = log_of(&["ERROR:  an earlier error", message]);
            assert_eq!(last_error(&log), Some(message));
        }
    }

    #[test]
    fn a_line_without_the_prefix_stays_whole() {
        let line = "PANIC:  block [x] is invalid";
        assert_eq!(last_error(line), Some(line));
    }

    #[test]
    fn a_log_without_failures_has_no_last_error() {
        assert_eq!(last_error(""), None);
        assert_eq!(last_error(&log_of(&["LOG:  checkpoint complete"])), None);
    }

    #[test]
    fn the_last_lines_keep_their_order() {
        assert_eq!(last_lines("a\nb\nc\n", 2), "b\nc");
        assert_eq!(last_lines("a\n", 2), "a");
    }
}
