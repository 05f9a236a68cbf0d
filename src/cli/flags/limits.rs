//! The flags that end a run and that judge it.

use clap::Args;

use crate::Lsn;
use crate::model::units::{Size, Span};
use crate::plan::{Limits, OutageLimit, Stop, Transactions};

#[derive(Args)]
#[command(next_help_heading = "When to stop (otherwise at Ctrl-C or SIGTERM)")]
pub struct StopFlags {
    /// Stop after this long, such as 30s or 10m
    #[arg(long, value_name = "DURATION")]
    duration: Option<Span>,
    /// Stop after this many transactions of the first load
    #[arg(long, value_name = "N")]
    transactions: Option<Transactions>,
    /// Stop at this position in the WAL
    #[arg(long, value_name = "LSN")]
    until_lsn: Option<Lsn>,
}

impl StopFlags {
    /// Any one of these flags replaces all that the scenario says about the end.
    pub fn apply(&self, stop: &mut Stop) {
        let given = Stop {
            duration: self.duration,
            transactions: self.transactions,
            until_lsn: self.until_lsn,
            after_faults: false,
        };
        if !given.is_open_ended() {
            *stop = given;
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Limits")]
pub struct LimitFlags {
    /// Fail if the 99th percentile of the lag after the warm-up is above this, for any one load
    #[arg(long, value_name = "DURATION")]
    max_p99_lag: Option<Span>,
    /// Fail if a consumer is ever further behind than this after the warm-up
    #[arg(long, value_name = "DURATION")]
    max_behind: Option<Span>,
    /// Hold this slot of yours to the limits. Allow for the time between its confirmations: 10s for
    /// an idle subscription, and 60s for Debezium
    #[arg(long, value_name = "NAME")]
    pub judge_slot: Option<String>,
    /// Stop the load and fail once any slot retains this much more WAL than at the start [default: 4GB]
    #[arg(long, value_name = "SIZE")]
    max_retained_wal: Option<Size>,
    /// Give up on a publisher that has been out of reach for this long [default: 5m]
    #[arg(long, value_name = "DURATION")]
    max_outage: Option<OutageLimit>,
    /// Give up on making the slot, which waits for open transactions, after this long [default:
    /// 60s]
    #[arg(long, value_name = "DURATION")]
    slot_timeout: Option<Span>,
}

impl LimitFlags {
    pub fn apply(&self, limits: &mut Limits) {
        limits.max_p99_lag = self.max_p99_lag.or(limits.max_p99_lag);
        limits.max_behind = self.max_behind.or(limits.max_behind);
        limits.judge_slot = self.judge_slot.clone().or(limits.judge_slot.take());
        limits.max_retained_wal = self.max_retained_wal.or(limits.max_retained_wal);
        limits.max_outage = self.max_outage.or(limits.max_outage);
        limits.slot_timeout = self.slot_timeout.or(limits.slot_timeout);
    }
}
