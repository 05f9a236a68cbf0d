//! Decides which cause a spell points to. That can take what is known only of the whole episode.

use crate::diagnose::diagnosis::Cause;
use crate::diagnose::evidence::Subject;
use crate::model::{Activity, Episode, Spell, SubscriptionErrors};

/// Applying a row takes some tens of microseconds, even with several indexes or a simple trigger.
const SLOW_ROW_SECONDS: f64 = 0.0005;
/// Large transactions are blamed if they are this share of what was published.
const LARGE_SHARE: f64 = 0.25;
/// Less WAL than this delays no walsender.
const MUCH_WAL_BYTES: u64 = 8 << 20;
/// WAL counts as unpublished if it is this many times as long as the messages made of it.
const UNPUBLISHED_RATIO: u64 = 20;
/// A walsender that gets through less WAL than this is slow for another reason than its amount.
const SLOW_DECODING_BYTES_PER_SECOND: f64 = 4e6;
/// Spilling is blamed if it is this share of the WAL.
const SPILL_SHARE: f64 = 0.1;

/// These [conflicts] stop the apply worker. The others are only logged.
///
/// [conflicts]: https://www.postgresql.org/docs/current/logical-replication-conflicts.html
const STOPPING_CONFLICTS: [&str; 3] = [
    "insert_exists",
    "update_exists",
    "multiple_unique_conflicts",
];

pub fn cause_of(spell: &Spell, episode: &Episode, subject: &Subject<'_>) -> Cause {
    let is_large = is_of_large_transactions(spell, episode);
    // After an outage the worker takes a while to be back, and counts a lost publisher as an error.
    let is_reconnecting = matches!(
        spell.activity,
        Activity::Stopped | Activity::Disconnected | Activity::InTransit | Activity::Unknown
    );
    if is_reconnecting && episode.has(Activity::SubscriberDown) {
        return Cause::SubscriberDown;
    }
    if is_reconnecting && episode.has(Activity::PublisherDown) {
        return Cause::Server;
    }
    match spell.activity {
        Activity::LockWait => Cause::Lock,
        Activity::Scan if looked_up_rows(spell, episode) != Some(0) => Cause::NoIndex,
        Activity::Trigger if has_slow_rows(spell, episode) != Some(false) => Cause::Trigger,
        Activity::Commit if !is_large && takes_most(spell.activity, episode) => Cause::SubscriberIo,
        Activity::Scan | Activity::Trigger | Activity::Apply | Activity::Commit => {
            if is_large && has_slow_rows(spell, episode) != Some(true) {
                Cause::LargeTransaction
            } else {
                Cause::ApplyCpu
            }
        }
        Activity::Storage | Activity::InTransit
            if is_large && !takes_most(spell.activity, episode) =>
        {
            Cause::LargeTransaction
        }
        Activity::Storage => Cause::SubscriberIo,
        Activity::InTransit => Cause::Network,
        Activity::Stopped | Activity::Disabled => why_stopped(episode, subject),
        Activity::Copy => Cause::InitialCopy,
        Activity::PublisherDown => Cause::Server,
        Activity::SubscriberDown => Cause::SubscriberDown,
        Activity::StandbyWait => Cause::StandbyWait,
        Activity::WalsenderLockWait | Activity::Reread => Cause::OpenTransaction,
        // The monitor knows of an absent standby even where the walsender's wait is hidden.
        Activity::Unknown if subject.waited_for_standby.is_some() => Cause::StandbyWait,
        Activity::Decode => why_decoding(episode, is_large),
        Activity::NotReading if is_large => Cause::LargeTransaction,
        Activity::NotReading | Activity::Unknown => Cause::Consumer,
        Activity::Disconnected => Cause::Disconnected,
    }
}

fn seconds_of(episode: &Episode, condition: impl Fn(&Spell) -> bool) -> f64 {
    let spells = episode.spells.iter().filter(|spell| condition(spell));
    spells.map(|spell| spell.seconds).sum()
}

fn takes_most(activity: Activity, episode: &Episode) -> bool {
    seconds_of(episode, |spell| spell.activity == activity) > seconds_of(episode, |_| true) / 2.0
}

fn is_of_large_transactions(spell: &Spell, episode: &Episode) -> bool {
    let Some(largest) = &episode.largest else {
        return false;
    };
    let published_bytes = episode.published_bytes.unwrap_or(episode.large_bytes);
    episode.large_bytes as f64 >= LARGE_SHARE * published_bytes as f64
        && spell
            .table
            .as_ref()
            .is_none_or(|table| largest.tables.contains(table))
}

/// Returns the updates and deletes of the spell's table, if our reader saw changes of it.
pub fn looked_up_rows(spell: &Spell, episode: &Episode) -> Option<u64> {
    let changes = episode.changes.get(spell.table.as_ref()?)?;
    Some(changes.updates.saturating_add(changes.deletes))
}

/// Returns the time that went into each row of the spell's table in this activity.
pub fn seconds_per_row(spell: &Spell, episode: &Episode) -> Option<f64> {
    let rows = episode.changes.get(spell.table.as_ref()?)?.rows();
    let seconds = seconds_of(episode, |other| {
        other.activity == spell.activity && other.table == spell.table
    });
    Some(seconds / rows.max(1) as f64)
}

fn has_slow_rows(spell: &Spell, episode: &Episode) -> Option<bool> {
    Some(seconds_per_row(spell, episode)? >= SLOW_ROW_SECONDS)
}

fn why_decoding(episode: &Episode, is_large: bool) -> Cause {
    let wal_bytes = episode.wal_bytes;
    let seconds = seconds_of(episode, |spell| spell.activity == Activity::Decode);
    let is_quick = wal_bytes as f64 >= SLOW_DECODING_BYTES_PER_SECOND * seconds;
    let is_unpublished = episode
        .published_bytes
        .is_some_and(|published| published < wal_bytes / UNPUBLISHED_RATIO);
    if is_unpublished && wal_bytes >= MUCH_WAL_BYTES && is_quick {
        Cause::UnpublishedWal
    } else if episode.spill_bytes as f64 > SPILL_SHARE * wal_bytes.max(MUCH_WAL_BYTES) as f64 {
        Cause::Spill
    } else if is_large {
        Cause::LargeTransaction
    } else {
        Cause::WalsenderCpu
    }
}

fn why_stopped(episode: &Episode, subject: &Subject<'_>) -> Cause {
    if let Some(errors) = errors_behind(episode, subject) {
        let conflicts: u64 = stopping_conflicts(errors).map(|(_, count)| count).sum();
        // Of old errors, the last is known to have been a conflict only if all were.
        let are_new = episode.errors.as_ref().is_some_and(|new| new.apply > 0);
        if conflicts > 0 && (are_new || conflicts >= errors.apply) {
            return Cause::Conflict;
        }
        return Cause::ApplyError;
    }
    if episode.has(Activity::Disabled) {
        return Cause::Disabled;
    }
    // A new subscription's first worker can start late, without any having failed.
    let last = episode
        .spells
        .iter()
        .max_by(|a, b| a.to_seconds.total_cmp(&b.to_seconds));
    let is_still_stopped = last.is_some_and(|spell| spell.activity == Activity::Stopped);
    let has_had_a_worker =
        episode.from_seconds > 0.0 || episode.worker_starts > 1 || is_still_stopped;
    if episode.errors.is_none() && episode.worker_starts > 0 && has_had_a_worker {
        return Cause::ApplyError;
    }
    Cause::Disconnected
}

/// Returns the errors that stopped the worker, if any did. Those from before the run count only
/// where no new one could come: the worker has not been tried again yet, or is never to be.
pub fn errors_behind<'a>(
    episode: &'a Episode,
    subject: &Subject<'a>,
) -> Option<&'a SubscriptionErrors> {
    if let Some(errors) = &episode.errors
        && errors.apply > 0
    {
        return Some(errors);
    }
    let subscription = subject.subscription?;
    let could_not_fail_again = if episode.has(Activity::Disabled) {
        subscription.disable_on_error
    } else {
        episode.worker_starts == 0 && episode.to_seconds < subscription.restart_seconds
    };
    let before = subscription.errors_before.as_ref()?;
    (episode.inherited && could_not_fail_again && before.apply > 0).then_some(before)
}

pub fn stopping_conflicts(errors: &SubscriptionErrors) -> impl Iterator<Item = (&str, u64)> {
    let conflicts = errors
        .conflicts
        .iter()
        .map(|(kind, count)| (kind.as_str(), *count));
    conflicts.filter(|(kind, _)| STOPPING_CONFLICTS.contains(kind))
}
