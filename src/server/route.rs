//! Keeps a run's sessions on the primary. Whichever session first finds it on a new timeline tells
//! all the others to leave the old one.

use std::io;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use crate::Error;
use crate::connect::Settings;

/// This many former primaries are remembered.
const MAX_FORMER: usize = 64;
/// A server that is up is found again well within this time.
const SIGHTING_LASTS: Duration = Duration::from_secs(20);

/// A host that was the primary earlier in the run.
#[derive(Clone)]
pub struct FormerPrimary {
    pub host: Settings,
    /// This is unset once our slots there have been dropped.
    pub may_have_slots: bool,
    /// Its address has led to the present primary, and is not tried again before this.
    pub retry_at: Option<Instant>,
}

pub struct Route {
    /// The host that was reached last comes first in these.
    pub settings: Settings,
    /// This is the newest that a session has found. That of a standby is not known.
    pub timeline: Option<u32>,
    pub former: Vec<FormerPrimary>,
    /// The first and the last time that a session found a former primary, since one found the present.
    former_sightings: Option<(Instant, Instant)>,
    /// This is cancelled when `timeline` is left.
    left: CancellationToken,
}

impl Route {
    pub fn new(settings: Settings) -> Route {
        Route {
            settings,
            timeline: None,
            former: Vec::new(),
            former_sightings: None,
            left: CancellationToken::new(),
        }
    }

    /// Takes a new session, which has `reached` a primary on `timeline`. It refuses an old primary.
    pub fn arrive(&mut self, reached: Settings, timeline: u32, now: Instant) -> Result<(), Error> {
        let known = *self.timeline.get_or_insert(timeline);
        if timeline < known {
            let lasting = self.only_former_for(now).and(self.former_sightings);
            self.former_sightings = Some((lasting.map_or(now, |(first, _)| first), now));
            // An I/O error counts as transient.
            return Err(io::Error::other(format!(
                "{} is a former primary: it is on timeline {timeline}, and the run has gone on to \
                 timeline {known}",
                reached.first_host()
            ))
            .into());
        }
        if timeline > known {
            let host = self.settings.each_host().swap_remove(0);
            self.former
                .retain(|former| former.host.first_host() != host.first_host());
            if self.former.len() < MAX_FORMER {
                self.former.push(FormerPrimary {
                    host,
                    may_have_slots: true,
                    retry_at: None,
                });
            }
            self.timeline = Some(timeline);
            std::mem::take(&mut self.left).cancel();
        }
        self.settings = reached;
        self.former_sightings = None;
        Ok(())
    }

    /// Returns for how long only a former primary has answered, if that is still so.
    pub fn only_former_for(&self, now: Instant) -> Option<Duration> {
        let (first, last) = self.former_sightings?;
        if now - last > SIGHTING_LASTS {
            return None;
        }
        Some(last - first)
    }

    /// Returns a token that is cancelled once the primary is known to be beyond `timeline`.
    pub fn when_left(&self, timeline: Option<u32>) -> CancellationToken {
        if timeline == self.timeline {
            // A token of its own keeps each writer from contending with the others for a lock.
            return self.left.child_token();
        }
        let token = CancellationToken::new();
        if timeline.is_some() && timeline < self.timeline {
            token.cancel();
        }
        token
    }
}

/// Returns the error of a session that is given up because of a failover. It is transient.
pub fn failed_over() -> Error {
    io::Error::other("the primary has failed over").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_timeline_ends_the_sessions_of_the_old_one_and_bars_the_way_back() {
        let [a, b] =
            ["host=a user=u", "host=b user=u"].map(|conninfo| Settings::exactly(conninfo).unwrap());
        let mut route = Route::new(a.clone());
        let now = Instant::now();
        route.arrive(a.clone(), 1, now).unwrap();
        let (first, of_standby) = (route.when_left(Some(1)), route.when_left(None));
        route.arrive(a.clone(), 1, now).unwrap();
        assert!(!first.is_cancelled() && route.former.is_empty());

        route.arrive(b, 2, now).unwrap();
        assert!(first.is_cancelled() && route.when_left(Some(1)).is_cancelled());
        assert!(!of_standby.is_cancelled() && !route.when_left(Some(2)).is_cancelled());
        assert_eq!(route.former[0].host.first_host(), "a:5432");
        let after = |seconds| now + Duration::from_secs(seconds);
        for (second, expected) in [(0, 0), (5, 5), (100, 0)] {
            assert!(
                route
                    .arrive(a.clone(), 1, after(second))
                    .unwrap_err()
                    .is_transient()
            );
            assert_eq!(
                route.only_former_for(after(second)).unwrap().as_secs(),
                expected
            );
        }
        assert_eq!(route.only_former_for(after(200)), None);
        assert_eq!(route.settings.first_host(), "b:5432");
    }
}
