//! Gathers samples into episodes of lag, and keeps the worst of those.

use std::collections::HashMap;
use std::sync::Arc;

use super::Sample;
use super::activity::Observation;
use crate::Lsn;
use crate::model::{Activity, Episode, RowCounts, Spell, SubscriptionErrors, Traffic, Work};

/// An episode lasts for as long as the lag is above this, or above half of a notable lag.
const CALM_LAG_SECONDS: f64 = 0.1;
/// It ends once the lag has stayed below that for this long.
const CALM_SECONDS: f64 = 1.0;

/// A lag can grow only as fast as time passes. A rise of this much more was there unseen before.
const JUMP_SECONDS: f64 = 1.0;
/// What is seen again after this long begins a new spell, and so gets a time of its own.
const SPELL_GAP_SECONDS: f64 = 60.0;
const MAX_SPELLS: usize = 40;
const MAX_EPISODES: usize = 20;

/// What has been worked out from one sample.
pub struct Step {
    /// The time that the sample stands for.
    pub seconds: f64,
    pub lag_seconds: f64,
    pub observation: Observation,
}

/// These count from the start of the run, so an episode's are the difference of two.
#[derive(Clone, Default)]
struct Counters {
    position: Lsn,
    spill_bytes: u64,
    errors: Option<SubscriptionErrors>,
    worker_starts: u64,
}

impl Counters {
    fn of(sample: &Sample) -> Counters {
        let report = sample
            .subscriber
            .as_ref()
            .map(|subscriber| &subscriber.report);
        Counters {
            position: sample.position,
            spill_bytes: sample.spill_bytes,
            errors: report.and_then(|report| report.errors.clone()),
            worker_starts: report.map_or(0, |report| report.worker_starts),
        }
    }
}

struct OpenEpisode {
    episode: Episode,
    /// How much the lag has risen of late in each spell.
    rises: Vec<f64>,
    before: Counters,
    /// The position at the last sample that lagged.
    lagged_at: Lsn,
    /// When the present row of lagging samples began, and the longest such row.
    lagging_from_seconds: f64,
    longest_lagging_seconds: f64,
    /// The commit that was being applied at the last sample.
    in_progress: Option<Work>,
    /// For the table of each spell, this has the most changes of any commit that was being applied.
    /// A commit is counted as done only some time after it is.
    most_in_progress: HashMap<Arc<str>, RowCounts>,
}

pub struct Episodes {
    notable_seconds: f64,
    closed: Vec<Episode>,
    left_out: u64,
    open: Option<OpenEpisode>,
    /// This covers the open episode, or else the commits that are waiting.
    traffic: Traffic,
    /// These two are of the last sample.
    counters: Option<Counters>,
    lag_seconds: f64,
}

impl Episodes {
    pub fn new(notable_seconds: f64) -> Episodes {
        Episodes {
            notable_seconds,
            closed: Vec::new(),
            left_out: 0,
            open: None,
            traffic: Traffic::default(),
            counters: None,
            lag_seconds: 0.0,
        }
    }

    pub fn record(&mut self, sample: &Sample, step: Step) {
        let counters = Counters::of(sample);
        let before = self.counters.replace(counters.clone());
        let rise = step.lag_seconds - self.lag_seconds;
        self.lag_seconds = step.lag_seconds;
        self.traffic.add(&sample.traffic);

        let is_lagging = step.lag_seconds > CALM_LAG_SECONDS.min(self.notable_seconds / 2.0);
        if is_lagging || step.observation.activity.is_standstill() {
            let open = self.open.get_or_insert_with(|| {
                OpenEpisode::new(
                    sample.at_seconds - step.seconds,
                    before.unwrap_or(counters.clone()),
                )
            });
            open.extend(sample, step, rise);
        }
        let Some(open) = &mut self.open else {
            if sample.next_commits.is_empty() {
                self.traffic = Traffic::default();
            }
            return;
        };
        open.count(sample, &counters, &self.traffic);
        open.episode.last_lag_seconds = self.lag_seconds;
        if sample.at_seconds - open.episode.to_seconds >= CALM_SECONDS {
            self.close();
        }
    }

    /// Ends the open episode, because the samples that follow are to be left out.
    pub fn interrupt(&mut self) {
        self.close();
        self.counters = None;
    }

    /// Forgets all episodes so far.
    pub fn clear(&mut self) {
        *self = Episodes::new(self.notable_seconds);
    }

    fn close(&mut self) {
        self.closed.extend(self.open_if_notable());
        self.open = None;
        self.traffic = Traffic::default();
        if self.closed.len() > MAX_EPISODES {
            let severity = |index: &usize| self.closed[*index].severity_seconds();
            let mildest = (0..self.closed.len()).min_by(|a, b| severity(a).total_cmp(&severity(b)));
            self.closed.remove(mildest.unwrap_or_default());
            self.left_out += 1;
        }
    }

    fn open_if_notable(&self) -> Option<Episode> {
        let open = self.open.as_ref()?;
        let is_steady = open.longest_lagging_seconds >= Episode::STEADY_SECONDS;
        if open.episode.severity_seconds() < self.notable_seconds && !is_steady {
            return None;
        }
        let mut traffic = self.traffic.clone();
        if let Some(work) = &open.in_progress {
            traffic.finish(work);
        }
        let mut episode = open.episode.clone();
        for table in episode
            .spells
            .iter()
            .filter_map(|spell| spell.table.as_deref())
        {
            let done = traffic.done.get(table).copied();
            let seen = done
                .into_iter()
                .chain(open.most_in_progress.get(table).copied());
            if let Some(counts) = seen.max_by_key(RowCounts::rows) {
                episode.changes.insert(table.into(), counts);
            }
        }
        Some(episode)
    }

    /// Returns the episodes that are kept, the present one among them, and how many are not.
    pub fn worst(&self) -> (Vec<Episode>, u64) {
        let mut episodes = self.closed.clone();
        episodes.extend(self.open_if_notable());
        (episodes, self.left_out)
    }
}

impl OpenEpisode {
    fn new(from_seconds: f64, before: Counters) -> OpenEpisode {
        OpenEpisode {
            episode: Episode {
                from_seconds,
                to_seconds: from_seconds,
                ..Episode::default()
            },
            rises: Vec::new(),
            lagged_at: before.position,
            before,
            lagging_from_seconds: from_seconds,
            longest_lagging_seconds: 0.0,
            in_progress: None,
            most_in_progress: HashMap::new(),
        }
    }

    /// Adds a sample that lags. `rise` is how much the lag has changed since the one before.
    fn extend(&mut self, sample: &Sample, step: Step, rise: f64) {
        let episode = &mut self.episode;
        let from_seconds = sample.at_seconds - step.seconds;
        if from_seconds - episode.to_seconds > step.seconds / 2.0 {
            self.lagging_from_seconds = from_seconds;
        }
        let lagging_seconds = sample.at_seconds - self.lagging_from_seconds;
        self.longest_lagging_seconds = self.longest_lagging_seconds.max(lagging_seconds);
        self.lagged_at = sample.position;
        episode.to_seconds = sample.at_seconds;
        episode.peak_lag_seconds = episode.peak_lag_seconds.max(step.lag_seconds);
        episode.inherited |= sample.behind.at_least || rise > step.seconds + JUMP_SECONDS;
        if matches!(
            step.observation.activity,
            Activity::Stopped | Activity::Disabled
        ) && let Some((_, work)) = sample.next_commits.first()
        {
            episode.stuck = Some(work.into());
        }

        // A mere lower bound rises with the clock, whether or not the subject is gaining.
        let is_lower_bound = sample.behind.at_least && sample.commit_age_seconds.is_none();
        let rise = if is_lower_bound {
            0.0
        } else {
            rise.min(step.seconds)
        };
        let index = self.spell_for(step.observation, from_seconds);
        self.rises[index] = (self.rises[index] + rise).max(0.0);
        let spell = &mut self.episode.spells[index];
        spell.to_seconds = sample.at_seconds;
        spell.seconds += step.seconds;
        spell.gained_seconds = spell.gained_seconds.max(self.rises[index]);
    }

    /// Returns the index of the spell that a sample belongs to. A new one may replace the shortest.
    fn spell_for(&mut self, seen: Observation, from_seconds: f64) -> usize {
        let spells = &mut self.episode.spells;
        for (index, spell) in spells.iter().enumerate() {
            if spell.activity == seen.activity
                && spell.table == seen.table
                && spell.detail == seen.detail
                && from_seconds - spell.to_seconds < SPELL_GAP_SECONDS
            {
                return index;
            }
        }
        if spells.len() == MAX_SPELLS {
            let by_length =
                |a: &usize, b: &usize| spells[*a].seconds.total_cmp(&spells[*b].seconds);
            let shortest = (0..MAX_SPELLS).min_by(by_length).unwrap_or_default();
            spells.remove(shortest);
            self.rises.remove(shortest);
        }
        spells.push(Spell {
            activity: seen.activity,
            table: seen.table,
            detail: seen.detail,
            from_seconds,
            to_seconds: from_seconds,
            seconds: 0.0,
            gained_seconds: 0.0,
        });
        self.rises.push(0.0);
        spells.len() - 1
    }

    /// Brings the counts up to date. This goes on in the calm after the lag, since some come late.
    fn count(&mut self, sample: &Sample, now: &Counters, traffic: &Traffic) {
        let episode = &mut self.episode;
        let before = &self.before;
        episode.wal_bytes = now.position.bytes_since(before.position);
        episode.spill_bytes = now.spill_bytes.saturating_sub(before.spill_bytes);
        episode.worker_starts = now.worker_starts.saturating_sub(before.worker_starts);
        if let Some(counted) = &now.errors {
            let mut errors = SubscriptionErrors::default();
            errors.add_gain(&before.errors.clone().unwrap_or_default(), counted);
            episode.errors = Some(errors);
        }

        let has_read_as_far = sample
            .readers_position
            .is_some_and(|read| read >= self.lagged_at);
        episode.published_bytes = has_read_as_far.then_some(traffic.arrived_bytes);
        episode.large_bytes = traffic.large_bytes;
        episode.largest = traffic.largest.as_ref().map(Into::into);
        let worker = sample.apply_worker().filter(|worker| worker.is_at_work());
        self.in_progress = worker.and_then(|worker| sample.work_of(worker)).cloned();
        for (table, counts) in self.in_progress.iter().flat_map(|work| &work.tables) {
            let most = self.most_in_progress.entry(table.clone()).or_default();
            if counts.rows() > most.rows() {
                *most = *counts;
            }
        }
        let spells = &episode.spells;
        self.most_in_progress.retain(|table, _| {
            spells
                .iter()
                .any(|spell| spell.table.as_deref() == Some(&**table))
        });
    }
}
