//! What keeps one of walsoak's own consumers from going on.

use std::fmt;

use super::consumer::ConsumerId;
use super::verdict::Verdict;
use crate::Lsn;

#[derive(Debug, Clone, PartialEq)]
pub enum ConsumerProblem {
    // These concern a reader's stream.
    CorruptStream {
        consumer: ConsumerId,
        error: String,
    },
    MissingPublication {
        error: String,
    },
    CannotRead {
        consumer: ConsumerId,
        error: String,
    },

    // These are what `pg_replication_slots` shows of a consumer's slot.
    SlotDropped {
        slot: String,
    },
    SlotInvalidated {
        slot: String,
        /// This is `invalidation_reason`, where it is known.
        reason: Option<String>,
    },
    SlotMovedOn {
        slot: String,
        position: Lsn,
        confirmed: Lsn,
    },
    SlotLeftBehind {
        slot: String,
        is_ours: bool,
    },

    // These concern our subscription.
    SubscriptionDropped {
        name: String,
    },
    SubscriptionDisabled {
        name: String,
    },
    ApplyKeepsFailing {
        last_error: String,
    },
    ApplyWorkerKeepsExiting {
        last_error: String,
    },
    NoApplyWorker,
    SubscriberKeepsCrashing,
}

impl ConsumerProblem {
    pub fn verdict(&self) -> Verdict {
        match self {
            Self::CorruptStream { .. }
            | Self::MissingPublication { .. }
            | Self::SlotDropped { .. }
            | Self::SlotInvalidated { .. }
            | Self::SlotMovedOn { .. }
            | Self::SubscriptionDropped { .. }
            | Self::SubscriptionDisabled { .. }
            | Self::ApplyKeepsFailing { .. }
            | Self::ApplyWorkerKeepsExiting { .. }
            | Self::NoApplyWorker
            | Self::SubscriberKeepsCrashing => Verdict::Fail,
            Self::CannotRead { .. } | Self::SlotLeftBehind { .. } => Verdict::Inconclusive,
        }
    }
}

/// Returns the remedy for an [`invalidation_reason`].
///
/// [`invalidation_reason`]: https://www.postgresql.org/docs/current/view-pg-replication-slots.html
fn invalidation_remedy(reason: &str) -> &'static str {
    match reason {
        "wal_removed" => "Raise max_slot_wal_keep_size",
        "rows_removed" => "Turn hot_standby_feedback on, and give the standby a physical slot",
        "wal_level_insufficient" => "Set wal_level = logical on the primary",
        "idle_timeout" => "Raise idle_replication_slot_timeout",
        _ => "The server's log says why",
    }
}

impl fmt::Display for ConsumerProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CorruptStream { consumer, error } => {
                write!(
                    f,
                    "the stream{} is corrupt: {error}",
                    consumer.location_suffix()
                )
            }
            Self::MissingPublication { error } => write!(
                f,
                "{error}. A publication must exist from before the slot's position, and for as \
                 long as it is read"
            ),
            Self::CannotRead { consumer, error } => {
                write!(
                    f,
                    "cannot go on reading{}: {error}",
                    consumer.location_suffix()
                )
            }

            Self::SlotDropped { slot } => {
                write!(f, "slot {slot} was dropped, and what it held is lost")
            }
            Self::SlotInvalidated { slot, reason } => {
                write!(f, "slot {slot} was invalidated")?;
                if let Some(reason) = reason {
                    write!(f, " ({reason})")?;
                }
                let remedy = invalidation_remedy(reason.as_deref().unwrap_or_default());
                write!(f, ", and what it held is lost. {remedy}")
            }
            Self::SlotMovedOn {
                slot,
                position,
                confirmed,
            } => write!(
                f,
                "slot {slot} has moved on to {confirmed}, so what follows {position} cannot be \
                 read: another session advanced it, or dropped it and made it again"
            ),
            Self::SlotLeftBehind { slot, is_ours } => {
                write!(
                    f,
                    "slot {slot} did not survive the change of server: the new one does not have it. \
                     Only a failover slot survives, once the standby has a persistent copy, which \
                     `walsoak check --standby` shows. Until it is dropped there, slot {slot} is \
                     left on the former server, and retains WAL."
                )?;
                if *is_ours {
                    write!(
                        f,
                        " Unless walsoak has said that it dropped it, run there: SELECT pg_drop_replication_slot('{slot}')"
                    )?;
                }
                Ok(())
            }

            Self::SubscriptionDropped { name } => write!(
                f,
                "subscription {name} was dropped on the subscriber, and not by walsoak: leave it \
                 in place until the run ends"
            ),
            Self::SubscriptionDisabled { name } => write!(
                f,
                "subscription {name} was disabled on the subscriber, and not by walsoak: leave it \
                 enabled until the run ends"
            ),
            Self::ApplyKeepsFailing { last_error } => {
                write!(f, "the subscriber keeps failing to apply: {last_error}")
            }
            Self::ApplyWorkerKeepsExiting { last_error } => write!(
                f,
                "the subscriber's apply worker keeps exiting without an apply error, as it does \
                 when it cannot connect to the publisher: {last_error}"
            ),
            Self::NoApplyWorker => f.write_str(
                "the subscription is enabled, but the subscriber starts no apply worker for it. \
                 Its log says whether max_logical_replication_workers or max_worker_processes is \
                 used up",
            ),
            Self::SubscriberKeepsCrashing => f.write_str(
                "the subscriber keeps going down, and applies nothing in between: see its log",
            ),
        }
    }
}
