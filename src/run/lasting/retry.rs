//! Decides whether and when a run is tried again, and whether that is worth a word.

use std::time::Duration;

use crate::Error;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE_IN_OUTAGE: Duration = Duration::from_secs(5);
/// What only a person can mend is not to fill the server's log.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// What has kept a run from starting.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Obstacle {
    /// It can pass with nobody changing anything.
    Outage,
    /// The settings do not get us a session, as with a wrong password.
    Login,
    /// A server lacks something, such as a slot that was dropped.
    Refusal,
}

impl Obstacle {
    pub fn of(error: &anyhow::Error) -> Obstacle {
        match error.downcast_ref::<Error>() {
            Some(error) if error.is_transient() => Obstacle::Outage,
            Some(Error::Connect { .. } | Error::Settings(_) | Error::Security(_)) => {
                Obstacle::Login
            }
            _ => Obstacle::Refusal,
        }
    }
}

#[derive(Default)]
pub struct Retry {
    pause: Duration,
    has_logged_in: bool,
    last_error: Option<String>,
}

impl Retry {
    /// Returns how long to wait before the next attempt.
    pub fn pause(&self) -> Duration {
        self.pause
    }

    pub fn last_error(&self) -> &str {
        self.last_error
            .as_deref()
            .unwrap_or("no run had started yet")
    }

    /// Settings that have never worked are the user's mistake. Once they have, the server changed.
    pub fn is_hopeless(&self, obstacle: Obstacle) -> bool {
        obstacle == Obstacle::Login && !self.has_logged_in
    }

    /// Returns whether `error` is news.
    pub fn after_failure(&mut self, obstacle: Obstacle, error: &str) -> bool {
        self.has_logged_in |= obstacle == Obstacle::Refusal;
        self.lengthen_pause(match obstacle {
            Obstacle::Outage => LONGEST_PAUSE_IN_OUTAGE,
            Obstacle::Login | Obstacle::Refusal => LONGEST_PAUSE,
        });
        self.last_error.replace(error.into()).as_deref() != Some(error)
    }

    /// Runs that keep ending soon after their start come ever more slowly.
    pub fn after_run(&mut self, lasted: Duration) {
        self.has_logged_in = true;
        self.last_error = None;
        if lasted >= LONGEST_PAUSE {
            self.pause = Duration::ZERO;
        }
        self.lengthen_pause(LONGEST_PAUSE);
    }

    fn lengthen_pause(&mut self, longest: Duration) {
        self.pause = (self.pause * 2).clamp(FIRST_PAUSE, longest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_is_hopeless_only_until_one_has_worked() {
        let mut retry = Retry::default();
        retry.after_failure(Obstacle::Outage, "down");
        assert!(retry.is_hopeless(Obstacle::Login));
        assert!(!retry.is_hopeless(Obstacle::Outage) && !retry.is_hopeless(Obstacle::Refusal));
        retry.after_run(Duration::ZERO);
        assert!(!retry.is_hopeless(Obstacle::Login));
    }

    #[test]
    fn an_error_is_said_once_and_pauses_grow_until_a_run_has_lasted() {
        let mut retry = Retry::default();
        for (obstacle, error, seconds) in [(Obstacle::Refusal, "a", 60), (Obstacle::Outage, "b", 5)]
        {
            for attempt in 0..20 {
                assert_eq!(retry.after_failure(obstacle, error), attempt == 0);
            }
            assert_eq!(retry.pause().as_secs(), seconds);
        }
        retry.after_run(Duration::from_secs(1));
        assert_eq!(retry.pause().as_secs(), 10);
        retry.after_run(Duration::from_secs(3600));
        assert_eq!(retry.pause(), FIRST_PAUSE);
    }
}
