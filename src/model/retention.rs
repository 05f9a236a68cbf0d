//! A slot that keeps too much WAL: by which measure, and why.

use std::fmt;

use super::slot::{SlotRow, WalReserve};
use super::units::Size;
use crate::Lsn;

#[derive(Debug, Clone, PartialEq)]
pub struct Retention {
    pub slot: String,
    pub is_ours: bool,
    pub excess: Excess,
    pub cause: RetentionCause,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Excess {
    /// The slot has gained too much since the start, through our load or our reader.
    Growth { growth: Size, limit: Size },
    /// Any more load could make the server invalidate the slot.
    LowReserve(WalReserve),
    /// The slot is over a limit that the user gave, though walsoak adds nothing to it.
    Total { limit: Size },
}

#[derive(Debug, Clone, PartialEq)]
pub enum RetentionCause {
    /// The consumer keeps up, and yet `restart_lsn` stays back.
    OpenTransaction(String),
    /// The same, but no open transaction was found that explains it.
    RestartTrails,
    AbsentStandby(String),
    NotConnected,
    TooSlow,
}

impl RetentionCause {
    /// Returns what the slot's row shows. `absent_standbys` are those of `synchronized_standby_slots`.
    pub fn of(slot: &SlotRow, flush: Lsn, absent_standbys: Option<&str>) -> RetentionCause {
        let retained = slot.retained_bytes(flush).unwrap_or(0);
        if let Some(confirmed) = slot.confirmed_flush_lsn
            && flush.bytes_since(confirmed) < retained / 2
        {
            return RetentionCause::RestartTrails;
        }
        match absent_standbys {
            Some(names) if slot.failover => RetentionCause::AbsentStandby(names.into()),
            _ if slot.active => RetentionCause::TooSlow,
            _ => RetentionCause::NotConnected,
        }
    }
}

impl fmt::Display for RetentionCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OpenTransaction(holder) => write!(
                f,
                "its consumer is not the cause: the server keeps that WAL for {holder}, until \
                 that transaction ends"
            ),
            Self::RestartTrails => f.write_str(
                "its consumer has confirmed most of that WAL, but the server releases it only in \
                 steps, about 15 s apart and after the transactions in it have ended",
            ),
            Self::AbsentStandby(names) => write!(
                f,
                "its walsender waits for the absent standby of slot {names}, which \
                 synchronized_standby_slots names"
            ),
            Self::NotConnected => f.write_str(
                "its consumer is not connected, and that WAL stays until it catches up or the \
                 slot is dropped",
            ),
            Self::TooSlow => f.write_str(
                "its consumer is connected but has not confirmed that WAL, which stays until it \
                 does",
            ),
        }
    }
}

impl fmt::Display for Retention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slot = &self.slot;
        match self.excess {
            Excess::Growth { growth, limit } => write!(
                f,
                "slot {slot} retained {growth} more WAL than at the start, past \
                 --max-retained-wal {limit}: "
            )?,
            Excess::LowReserve(reserve) => write!(f, "slot {slot} {reserve}: ")?,
            Excess::Total { limit } => write!(
                f,
                "slot {slot} retained more WAL than --max-retained-wal {limit}: "
            )?,
        }
        if !self.is_ours {
            return self.cause.fmt(f);
        }
        f.write_str("it is walsoak's, and is being dropped")?;
        if let RetentionCause::OpenTransaction(holder) = &self.cause {
            write!(f, ". The server kept that WAL for {holder}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_consumer_is_blamed_only_for_what_it_has_not_confirmed() {
        let mut slot = SlotRow {
            active: true,
            restart_lsn: Some(Lsn(0)),
            confirmed_flush_lsn: Some(Lsn(990)),
            ..SlotRow::default()
        };
        let cause = |slot: &SlotRow| RetentionCause::of(slot, Lsn(1000), Some("sb"));
        assert_eq!(cause(&slot), RetentionCause::RestartTrails);
        slot.confirmed_flush_lsn = Some(Lsn(10));
        assert_eq!(cause(&slot), RetentionCause::TooSlow);
        slot.active = false;
        assert_eq!(cause(&slot), RetentionCause::NotConnected);
        slot.failover = true;
        assert_eq!(cause(&slot), RetentionCause::AbsentStandby("sb".into()));
    }
}
