//! Every reason why a run may not pass.

use std::fmt;

use super::capacity::SearchProblem;
use super::consumer::ConsumerId;
use super::consumer_problem::ConsumerProblem;
use super::failover::FailoverProblem;
use super::finding::FindingKind;
use super::pipeline_problem::PipelineProblem;
use super::rehearsal_problem::RehearsalProblem;
use super::retention::Retention;
use super::server::ServerRole;
use super::slot::Behind;
use super::slot_problem::SlotProblem;
use super::subscription_problem::SubscriptionProblem;
use super::units::{Span, counted, figure, grouped, seconds};
use super::verdict::Verdict;

impl Verdict {
    /// Returns the worst verdict that any of `reasons` leads to.
    pub fn of(reasons: &[Reason]) -> Verdict {
        reasons
            .iter()
            .map(Reason::verdict)
            .max()
            .unwrap_or(Verdict::Pass)
    }
}

/// Why a run does not pass. Code decides by the variant, and people read what it displays.
#[derive(Debug, Clone, PartialEq)]
pub enum Reason {
    // These concern what arrived.
    Findings {
        consumer: ConsumerId,
        kind: FindingKind,
        transactions: u64,
    },
    Gaps {
        consumer: ConsumerId,
        count: u64,
    },

    TableDiffers {
        difference: String,
    },
    NotCompared,
    Consumer(ConsumerProblem),
    Subscription {
        name: String,
        problem: SubscriptionProblem,
    },

    Pipeline(PipelineProblem),
    Failover(FailoverProblem),
    Rehearsal(RehearsalProblem),

    // These concern the limits. A lag without a `load` is that of the whole stream.
    LagAboveLimit {
        consumer: ConsumerId,
        load: Option<String>,
        p99_seconds: f64,
        limit: Span,
    },
    NoLagSample {
        consumer: ConsumerId,
        load: Option<String>,
    },
    TooFarBehind {
        consumer: ConsumerId,
        peak: Behind,
        limit: Span,
    },
    NoBehindReading {
        consumer: ConsumerId,
    },
    BehindSinceBeforeTheRun {
        consumer: ConsumerId,
        peak: Behind,
        is_connected: bool,
    },
    /// `figure` is over the limit of `flag`, but by no more than the time between confirmations.
    CoarseFeedback {
        consumer: ConsumerId,
        figure_seconds: f64,
        flag: &'static str,
        limit: Span,
        interval_seconds: f64,
    },
    BacklogGrows {
        consumer: ConsumerId,
        from_seconds: f64,
        to_seconds: f64,
    },
    Blind {
        consumer: ConsumerId,
        blind_seconds: f64,
    },

    // These concern slots, and the guards that protect the publisher.
    Slot {
        slot: String,
        problem: SlotProblem,
    },
    RetainedWal(Retention),
    GuardKeptOut {
        error: String,
    },
    PublishedByOthers {
        publishers: String,
        has_pipeline: bool,
    },
    BecameSynchronous {
        standby_names: String,
    },

    // These concern the load.
    NothingWritten,
    MissedRate {
        load: String,
        achieved: f64,
        target: f64,
        cause: RateCause,
    },
    QuotaNotReached {
        sent: u64,
        quota: u64,
    },
    LoadStopped {
        load: String,
        error: String,
    },
    CommandFailed {
        program: String,
        status: String,
    },
    FaultFailed {
        fault: String,
        error: String,
    },

    // These say that walsoak could not see the run to its end.
    StillRunning,
    Outage {
        limit: Span,
    },
    /// A watch that never gives up was still trying when it was ended.
    NotWatching {
        error: String,
    },
    CannotPoll {
        server: ServerRole,
        error: String,
    },

    CannotCompare {
        error: String,
    },
    Unfinished {
        work: String,
        cause: Unfinished,
    },
    CleanupFailed {
        error: String,
        left: String,
    },
    Panicked,

    // These end a search for the capacity.
    NoRateHolds,
    SearchInterrupted,
    Search(SearchProblem),
    StepCouldNotRun {
        error: String,
    },
}

/// What kept a load from its rate.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RateCause {
    Outage,
    TablesInUse,
    FailedAttempts(u64),
    SynchronousCommits,
    /// Nothing but the load itself was seen.
    TooHigh,
}

impl fmt::Display for RateCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Outage => {
                f.write_str("The publisher was out of reach for part of the run: see the events")
            }
            Self::TablesInUse => f.write_str(
                "It waited for another session, such as a backup, to let go of its tables",
            ),
            Self::FailedAttempts(count) => write!(
                f,
                "{} failed, and had to be repeated: see the server's log",
                counted(*count, "attempt")
            ),
            Self::SynchronousCommits => f.write_str(
                "With --synchronous, commits waited for the reader while a fault held it back",
            ),
            Self::TooHigh => f.write_str("Lower --rate, or add --writers"),
        }
    }
}

/// Why walsoak gave up on finishing a run.
#[derive(Debug, Clone, PartialEq)]
pub enum Unfinished {
    NoProgressFor(Span),
    SignalledAgo(Span),
    Error(String),
}

impl Reason {
    /// Returns the best verdict that a run with this reason can have.
    pub fn verdict(&self) -> Verdict {
        match self {
            Reason::Consumer(problem) => problem.verdict(),
            Reason::Subscription { problem, .. } => problem.verdict(),
            Reason::Slot { problem, .. } => problem.verdict(),
            Reason::Rehearsal(problem) => problem.verdict(),
            Reason::Pipeline(problem) => problem.verdict(),
            Reason::Failover(problem) => problem.verdict(),
            Reason::Findings { .. }
            | Reason::TableDiffers { .. }
            | Reason::LagAboveLimit { .. }
            | Reason::TooFarBehind { .. }
            | Reason::RetainedWal { .. }
            | Reason::CommandFailed { .. }
            | Reason::NoRateHolds => Verdict::Fail,
            Reason::Gaps { .. }
            | Reason::NotCompared
            | Reason::NoLagSample { .. }
            | Reason::NoBehindReading { .. }
            | Reason::BehindSinceBeforeTheRun { .. }
            | Reason::Blind { .. }
            | Reason::CoarseFeedback { .. }
            | Reason::BacklogGrows { .. }
            | Reason::GuardKeptOut { .. }
            | Reason::PublishedByOthers { .. }
            | Reason::QuotaNotReached { .. }
            | Reason::BecameSynchronous { .. }
            | Reason::MissedRate { .. }
            | Reason::LoadStopped { .. }
            | Reason::FaultFailed { .. }
            | Reason::Outage { .. }
            | Reason::NotWatching { .. }
            | Reason::CannotPoll { .. }
            | Reason::CannotCompare { .. }
            | Reason::Unfinished { .. }
            | Reason::CleanupFailed { .. }
            | Reason::StepCouldNotRun { .. }
            | Reason::NothingWritten
            | Reason::StillRunning
            | Reason::Panicked
            | Reason::Search(_)
            | Reason::SearchInterrupted => Verdict::Inconclusive,
        }
    }
}

/// Names what a limit on lag is held against, such as `load small on the subscriber`.
fn lagging(consumer: &ConsumerId, load: &Option<String>) -> String {
    match load {
        Some(load) => format!("load {load}{}", consumer.location_suffix()),
        None => format!("the stream{}", consumer.location_suffix()),
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Reason::Findings {
                consumer,
                kind,
                transactions,
            } => write!(
                f,
                "{kind}: {}{}",
                counted(*transactions, "transaction"),
                consumer.location_suffix()
            ),
            Reason::Gaps { consumer, count } => write!(
                f,
                "the stream{} has {}, in which nothing was measured or verified",
                consumer.location_suffix(),
                counted(*count, "gap")
            ),

            Reason::Consumer(problem) => problem.fmt(f),
            Reason::Rehearsal(problem) => problem.fmt(f),
            Reason::Pipeline(problem) => problem.fmt(f),
            Reason::Failover(problem) => problem.fmt(f),
            Reason::Subscription { name, problem } => write!(f, "subscription {name} {problem}"),
            Reason::TableDiffers { difference } => f.write_str(difference),
            Reason::NotCompared => f.write_str("the subscriber's tables were not compared"),

            Reason::LagAboveLimit {
                consumer,
                load,
                p99_seconds,
                limit,
            } => write!(
                f,
                "p99 lag of {} is {}, above --max-p99-lag {limit}",
                lagging(consumer, load),
                seconds(*p99_seconds)
            ),
            Reason::NoLagSample { consumer, load } => write!(
                f,
                "{} has no lag sample after the warm-up to hold against --max-p99-lag",
                lagging(consumer, load)
            ),
            Reason::TooFarBehind {
                consumer,
                peak,
                limit,
            } => write!(
                f,
                "{consumer} fell {}{} behind, more than --max-behind {limit}",
                if peak.at_least { "at least " } else { "" },
                seconds(peak.seconds)
            ),
            Reason::NoBehindReading { consumer } => write!(
                f,
                "{consumer} has no reading after the warm-up to hold against --max-behind"
            ),
            Reason::BehindSinceBeforeTheRun {
                consumer,
                peak,
                is_connected,
            } => write!(
                f,
                "{consumer} was at least {} behind, at a position older than walsoak's first poll, \
                 which cannot pass --max-behind. {}",
                seconds(peak.seconds),
                if *is_connected {
                    "--warmup gives it time to catch up"
                } else {
                    "It is not connected: start or enable it"
                }
            ),
            Reason::CoarseFeedback {
                consumer,
                figure_seconds,
                flag,
                limit,
                interval_seconds,
            } => write!(
                f,
                "{consumer} shows {} against {flag} {limit}, but it is seen to confirm only every \
                 {}, which alone explains that. Make it confirm more often, or raise the limit",
                seconds(*figure_seconds),
                seconds(*interval_seconds)
            ),
            Reason::BacklogGrows {
                consumer,
                from_seconds,
                to_seconds,
            } => write!(
                f,
                "the backlog of {consumer} only grew, from {} to {} at its lowest, so it does not \
                 keep up with this load. A longer --duration shows whether it ever does",
                seconds(*from_seconds),
                seconds(*to_seconds)
            ),
            Reason::Blind {
                consumer,
                blind_seconds,
            } => write!(
                f,
                "polling failed for {}, in which {consumer} may have exceeded --max-behind",
                seconds(*blind_seconds)
            ),
            Reason::Slot { slot, problem } => write!(f, "slot {slot} {problem}"),
            Reason::RetainedWal(retention) => retention.fmt(f),
            Reason::GuardKeptOut { error } => write!(
                f,
                "walsoak stopped the command, because it cannot watch the slots: {error}"
            ),
            Reason::PublishedByOthers {
                publishers,
                has_pipeline,
            } => {
                write!(
                    f,
                    "the load was stopped, because its tables were added to {publishers}. A \
                     subscriber that lacks those tables stops at their first row: look at its log"
                )?;
                if *has_pipeline {
                    f.write_str(
                        ". If the pipeline made that publication, drop it and have the pipeline \
                         read walsoak's: for Debezium, set publication.name={publication} and \
                         publication.autocreate.mode=disabled",
                    )?;
                }
                Ok(())
            }
            Reason::QuotaNotReached { sent, quota } => write!(
                f,
                "only {} of --transactions {} were sent, because the load's rate fell to 0 for good",
                grouped(*sent),
                grouped(*quota)
            ),
            Reason::BecameSynchronous { standby_names } => write!(
                f,
                "synchronous_standby_names became '{standby_names}', so walsoak disconnected \
                 rather than be a synchronous standby"
            ),
            Reason::NothingWritten => f.write_str("no transaction was written"),
            Reason::MissedRate {
                load,
                achieved,
                target,
                cause,
            } => write!(
                f,
                "load {load} missed its target rate: {} of {} transactions a second. {cause}",
                figure(*achieved),
                figure(*target)
            ),
            Reason::LoadStopped { load, error } => write!(f, "load {load} cannot go on: {error}"),
            Reason::CommandFailed { program, status } => {
                write!(f, "the command {program} failed ({status})")
            }
            Reason::FaultFailed { fault, error } => write!(f, "the {fault} failed: {error}"),
            Reason::StillRunning => f.write_str("the run had not ended when this was written"),
            Reason::Outage { limit } => {
                write!(
                    f,
                    "a server was out of reach for longer than --max-outage {limit}"
                )
            }
            Reason::NotWatching { error } => {
                write!(f, "the watch ended while it was still trying: {error}")
            }
            Reason::CannotPoll { server, error } => write!(f, "cannot poll the {server}: {error}"),

            Reason::CannotCompare { error } => write!(f, "cannot compare the tables: {error}"),
            Reason::Unfinished { work, cause } => match cause {
                Unfinished::NoProgressFor(time) => {
                    write!(f, "did not finish {work}: no progress for {time}")
                }
                Unfinished::SignalledAgo(time) => {
                    write!(f, "did not finish {work} within {time} of the signal")
                }
                Unfinished::Error(error) => write!(f, "did not finish {work}: {error}"),
            },
            Reason::CleanupFailed { error, left } => write!(f, "cleanup failed: {error}\n{left}"),
            Reason::Panicked => f.write_str(
                "walsoak hit a bug of its own; please report it, with the panic message above",
            ),
            Reason::NoRateHolds => f.write_str("no rate that was tried holds the limit"),
            Reason::SearchInterrupted => f.write_str("the search was interrupted"),
            Reason::Search(problem) => problem.fmt(f),
            Reason::StepCouldNotRun { error } => f.write_str(error),
        }
    }
}
