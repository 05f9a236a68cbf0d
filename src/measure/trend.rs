//! Tells whether a consumer's backlog grows, from a bounded history of the load's phase.
//!
//! It compares the lowest readings of the three thirds of that time, which no spike can move.

/// When there are more stretches than this, neighbours merge.
const MAX_STRETCHES: usize = 96;
/// A backlog grows only if it gains more than this share of the time that passes.
const GROWTH: f64 = 0.02;

#[derive(Debug, Clone, Copy)]
struct Stretch {
    at_seconds: f64,
    lowest_behind_seconds: Option<f64>,
    /// How long a reader had waited for the server when the stretch began.
    waited_seconds: f64,
}

#[derive(Debug, Clone, Default)]
pub struct Trend {
    stretches: Vec<Stretch>,
    seconds_per_stretch: f64,
    last_behind_seconds: f64,
    /// These are the two largest falls from one reading to the next, the larger first.
    largest_falls: [f64; 2],
}

/// The lowest backlog in each third, in seconds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Troughs {
    pub early: f64,
    pub middle: f64,
    pub late: f64,
    /// The time from the start of the first third to the start of the last.
    pub seconds: f64,
}

impl Troughs {
    /// Whether it ends higher than it began, by more than `noise_seconds`.
    pub fn has_grown(self, noise_seconds: f64) -> bool {
        self.late - self.early > noise_seconds.max(self.seconds * GROWTH)
    }

    /// Whether it also kept growing, rather than settle at some level.
    pub fn has_only_grown(self, noise_seconds: f64) -> bool {
        let smaller_gain = (self.middle - self.early).min(self.late - self.middle);
        self.has_grown(noise_seconds) && smaller_gain > (self.late - self.early) / 5.0
    }
}

impl Trend {
    pub fn record(&mut self, at_seconds: f64, behind_seconds: Option<f64>, waited_seconds: f64) {
        if let Some(behind) = behind_seconds {
            let fall = std::mem::replace(&mut self.last_behind_seconds, behind) - behind;
            let [first, second] = self.largest_falls;
            self.largest_falls = [first.max(fall), second.max(fall.min(first))];
        }
        self.add(Stretch {
            at_seconds,
            lowest_behind_seconds: behind_seconds,
            waited_seconds,
        });
        if self.stretches.len() > MAX_STRETCHES {
            let seconds = at_seconds - self.stretches[0].at_seconds;
            self.seconds_per_stretch = 2.0 * seconds / MAX_STRETCHES as f64;
            for stretch in std::mem::take(&mut self.stretches) {
                self.add(stretch);
            }
        }
    }

    fn add(&mut self, next: Stretch) {
        match self.stretches.last_mut() {
            Some(last) if next.at_seconds - last.at_seconds < self.seconds_per_stretch => {
                last.lowest_behind_seconds = lowest(&[*last, next]);
            }
            _ => self.stretches.push(next),
        }
    }

    /// Returns nothing if any third lacks a reading, since a backlog could have grown unseen.
    pub fn troughs(&self) -> Option<Troughs> {
        let [early, middle, late] = self.thirds()?;
        Some(Troughs {
            early: lowest(early)?,
            middle: lowest(middle)?,
            late: lowest(late)?,
            seconds: late[0].at_seconds - early[0].at_seconds,
        })
    }

    /// Returns how far the backlog has fallen at once, more than one time. That is the length of a
    /// consumer's batches, by which its troughs can differ although it keeps up.
    pub fn batch_seconds(&self) -> f64 {
        self.largest_falls[1]
    }

    /// Returns the share of the last third in which a reader waited for the server.
    pub fn late_waiting_share(&self) -> Option<f64> {
        let [_, _, [first, .., last]] = self.thirds()? else {
            return None;
        };
        Some((last.waited_seconds - first.waited_seconds) / (last.at_seconds - first.at_seconds))
    }

    fn thirds(&self) -> Option<[&[Stretch]; 3]> {
        let start = self.stretches.first()?.at_seconds;
        let third = (self.stretches.last()?.at_seconds - start) / 3.0;
        let index_at = |seconds: f64| {
            self.stretches
                .partition_point(|stretch| stretch.at_seconds < start + seconds)
        };
        let (second, last) = (index_at(third), index_at(2.0 * third));
        let all = &self.stretches;
        Some([&all[..second], &all[second..last], &all[last..]])
    }
}

fn lowest(stretches: &[Stretch]) -> Option<f64> {
    stretches
        .iter()
        .filter_map(|stretch| stretch.lowest_behind_seconds)
        .reduce(f64::min)
}

#[cfg(test)]
impl Trend {
    /// Returns the trend of a consumer that is read ten times a second.
    pub fn for_test(seconds: u32, behind_at: impl Fn(f64) -> f64, waiting_share: f64) -> Trend {
        let mut trend = Trend::default();
        for tick in 0..10 * seconds {
            let at = f64::from(tick) / 10.0;
            trend.record(at, Some(behind_at(at)), at * waiting_share);
        }
        trend
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn troughs(behind_at: impl Fn(f64) -> f64) -> Troughs {
        Trend::for_test(30, behind_at, 1.0).troughs().unwrap()
    }

    #[test]
    fn a_climb_grows_but_a_spike_a_sawtooth_and_a_level_do_not() {
        assert!(troughs(|at| at * 0.2).has_only_grown(1.0));
        assert!(!troughs(|at| if at > 25.0 { 9.0 } else { 0.0 }).has_grown(0.1));
        assert!(!troughs(|at| at % 7.0).has_grown(0.1));
        let level = troughs(|at| at.min(5.0));
        assert!(level.has_grown(1.0) && !level.has_only_grown(1.0));
    }

    #[test]
    fn a_fall_that_repeats_is_a_batch_and_a_single_one_is_not() {
        let batched = Trend::for_test(30, |at| 1.0 + at % 2.0, 1.0);
        assert!((batched.batch_seconds() - 1.9).abs() < 1e-6);
        let spiked = Trend::for_test(30, |at| if at == 9.0 { 5.0 } else { 0.0 }, 1.0);
        assert_eq!(spiked.batch_seconds(), 0.0);
    }

    #[test]
    fn a_day_stays_small_and_keeps_its_troughs() {
        let trend = Trend::for_test(86_400, |at| at / 10.0 + at % 60.0, 0.25);
        assert!(trend.stretches.len() <= MAX_STRETCHES);
        let troughs = trend.troughs().unwrap();
        assert_eq!(troughs.early, 0.0);
        assert!((5500.0..6000.0).contains(&troughs.late), "{troughs:?}");
        assert!((trend.late_waiting_share().unwrap() - 0.25).abs() < 1e-6);
    }

    #[test]
    fn two_readings_are_no_trend() {
        let mut trend = Trend::default();
        trend.record(0.0, Some(0.0), 0.0);
        trend.record(1.0, Some(1.0), 0.0);
        assert_eq!(trend.troughs(), None);
    }
}
