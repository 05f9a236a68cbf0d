//! Finds out what has become of a slot, and of the WAL that was read from it. After a failover the
//! same address leads to another server, where the same LSN can stand for other commits.

use crate::model::{ConsumerProblem, SlotRow};
use crate::replication::Client;
use crate::server::{poll_slots, read_history, switch_point};
use crate::{Error, Lsn};

/// The server that a replication connection has reached.
#[derive(Debug, Clone, Copy, Default)]
pub struct Upstream {
    system_id: u64,
    timeline: u32,
    is_standby: bool,
    flush: Lsn,
}

impl Upstream {
    pub async fn identify(client: &mut Client) -> Result<Upstream, Error> {
        let identity = client.identify_system().await?;
        Ok(Upstream {
            system_id: identity.system_id,
            timeline: identity.timeline,
            is_standby: client.connection().is_on_standby(),
            flush: identity.flush_lsn,
        })
    }

    /// Returns its timeline if it is a primary.
    pub fn primary_timeline(&self) -> Option<u32> {
        if self.is_standby {
            return None;
        }
        Some(self.timeline)
    }
}

/// Says why a server cannot go on from the position that has been read.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Divergence {
    #[error(
        "the server is now a different cluster: its system identifier was {earlier} and is {present}"
    )]
    OtherCluster { earlier: u64, present: u64 },
    #[error(
        "the server has failed over to timeline {timeline}, which branched off at {switch}. What \
         had been read from there to {position} is not on it, and other commits have those LSNs"
    )]
    Forked {
        timeline: u32,
        switch: Lsn,
        position: Lsn,
    },
    #[error(
        "the server is now on timeline {present}, which does not descend from timeline {earlier} \
         that was being read"
    )]
    OtherBranch { earlier: u32, present: u32 },
    #[error(
        "the server's WAL ends at {end}, before {position} which it had already sent: it was \
         restored or has failed over"
    )]
    Rewound { end: Lsn, position: Lsn },
    /// This one can pass. A standby that has restarted replays its way back to where it was.
    #[error("the standby's WAL ends at {end}, before {position} which had already been read")]
    StandbyTrails { end: Lsn, position: Lsn },
}

/// What a new connection finds, beside the server that an earlier one had reached.
#[derive(Debug, Default)]
pub struct Whereabouts {
    pub present: Upstream,
    earlier: Upstream,
    /// The history file of the present timeline. It is read only if that is a later one.
    history: String,
    name: String,
    slot: Option<SlotRow>,
}

impl Whereabouts {
    /// Asks on the connection that is to stream, since another could reach another server.
    pub async fn find(client: &mut Client, earlier: Upstream, name: &str) -> Result<Self, Error> {
        let present = Upstream::identify(client).await?;
        let connection = client.connection();
        let mut history = String::new();
        if present.system_id == earlier.system_id && present.timeline > earlier.timeline {
            history = read_history(connection, present.timeline).await?;
        }
        // The stream keeps the role's own path, by which values such as `regclass` are written.
        connection.query("SET search_path = pg_catalog").await?;
        let slots = poll_slots(connection).await?;
        connection.query("RESET search_path").await?;
        Ok(Whereabouts {
            present,
            earlier,
            history,
            name: name.to_owned(),
            slot: slots.into_iter().find(|slot| slot.name == name),
        })
    }

    /// Returns where the present server branched off the primary that was being read, if it has.
    pub fn fork(&self) -> Option<Lsn> {
        switch_point(&self.history, self.earlier.primary_timeline()?)
    }

    pub fn has_slot(&self) -> bool {
        self.slot.is_some()
    }

    /// Whether the slot is missing because this is not the server that had it.
    pub fn is_left_behind(&self) -> bool {
        let is_another_server = self.present.timeline != self.earlier.timeline
            || (self.present.is_standby && !self.earlier.is_standby);
        self.slot.is_none() && is_another_server && self.present.system_id == self.earlier.system_id
    }

    /// Returns what keeps the slot from giving all that follows `position`, if anything does.
    pub fn slot_problem(&self, position: Lsn, is_ours: bool) -> Option<ConsumerProblem> {
        let slot = self.name.clone();
        if self.present.system_id != self.earlier.system_id {
            return None;
        }
        if self.is_left_behind() {
            return Some(ConsumerProblem::SlotLeftBehind { slot, is_ours });
        }
        let Some(row) = &self.slot else {
            return Some(ConsumerProblem::SlotDropped { slot });
        };
        if row.invalidated || row.invalidation_reason.is_some() {
            let reason = row.invalidation_reason.clone();
            return Some(ConsumerProblem::SlotInvalidated { slot, reason });
        }
        // The server would start from there without a word (`CreateDecodingContext` in logical.c).
        let confirmed = self.confirmed();
        if confirmed > position {
            return Some(ConsumerProblem::SlotMovedOn {
                slot,
                position,
                confirmed,
            });
        }
        None
    }

    /// Checks that the server has the very WAL that was read up to `position`.
    pub fn check_wal(&self, position: Lsn) -> Result<(), Divergence> {
        let (earlier, present) = (self.earlier, self.present);
        if present.system_id != earlier.system_id {
            return Err(Divergence::OtherCluster {
                earlier: earlier.system_id,
                present: present.system_id,
            });
        }
        let end = present.flush;
        if present.is_standby && end < position && present.timeline <= earlier.timeline {
            return Err(Divergence::StandbyTrails { end, position });
        }
        if present.timeline != earlier.timeline {
            self.check_timeline(position)?;
        }
        if end < position {
            return Err(Divergence::Rewound { end, position });
        }
        Ok(())
    }

    fn check_timeline(&self, position: Lsn) -> Result<(), Divergence> {
        let Some(switch) = switch_point(&self.history, self.earlier.timeline) else {
            return Err(Divergence::OtherBranch {
                earlier: self.earlier.timeline,
                present: self.present.timeline,
            });
        };
        // A stream from a standby follows it to a new timeline. The slot then shows that, because
        // it can pass the switch point only by being read on this side of it.
        let has_followed = self.earlier.is_standby && self.confirmed() > switch;
        if position > switch && !has_followed {
            return Err(Divergence::Forked {
                timeline: self.present.timeline,
                switch,
                position,
            });
        }
        Ok(())
    }

    fn confirmed(&self) -> Lsn {
        match &self.slot {
            Some(slot) => slot.confirmed_flush_lsn.unwrap_or_default(),
            None => Lsn::ZERO,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HISTORY: &str = "# a comment\n1\t0/100\tno recovery target specified\n\n2\t0/500\tat x\n";

    /// The slot has confirmed 0/80, and the WAL ends at 0/900.
    fn found(earlier_timeline: u32, timeline: u32) -> Whereabouts {
        let on = |timeline| Upstream {
            timeline,
            flush: Lsn(0x900),
            ..Upstream::default()
        };
        Whereabouts {
            present: on(timeline),
            earlier: on(earlier_timeline),
            history: HISTORY.into(),
            name: "s".into(),
            slot: Some(SlotRow {
                confirmed_flush_lsn: Some(Lsn(0x80)),
                ..SlotRow::default()
            }),
        }
    }

    #[test]
    fn a_new_timeline_will_do_only_if_it_has_all_that_was_read() {
        assert_eq!(found(1, 4).check_wal(Lsn(0x100)), Ok(()));
        assert_eq!(found(2, 4).check_wal(Lsn(0x500)), Ok(()));
        let forked = Divergence::Forked {
            timeline: 4,
            switch: Lsn(0x100),
            position: Lsn(0x108),
        };
        assert_eq!(found(1, 4).check_wal(Lsn(0x108)), Err(forked));
        for (earlier, present) in [(3, 4), (4, 1)] {
            let result = found(earlier, present).check_wal(Lsn(0x90));
            assert_eq!(result, Err(Divergence::OtherBranch { earlier, present }));
        }
    }

    #[test]
    fn a_stream_that_followed_its_standby_to_a_new_timeline_goes_on() {
        let mut promoted = found(1, 4);
        promoted.earlier.is_standby = true;
        assert!(promoted.check_wal(Lsn(0x300)).is_err());
        promoted.slot.as_mut().unwrap().confirmed_flush_lsn = Some(Lsn(0x200));
        assert_eq!(promoted.check_wal(Lsn(0x300)), Ok(()));
    }

    #[test]
    fn a_shorter_wal_can_pass_only_on_a_standby_and_another_cluster_never() {
        let (end, position) = (Lsn(0x900), Lsn(0xA00));
        let mut server = found(1, 1);
        let rewound = Divergence::Rewound { end, position };
        assert_eq!(server.check_wal(position), Err(rewound));
        server.present.is_standby = true;
        let trails = Divergence::StandbyTrails { end, position };
        assert_eq!(server.check_wal(position), Err(trails));
        server.present.system_id = 7;
        let other = Divergence::OtherCluster {
            earlier: 0,
            present: 7,
        };
        assert_eq!(server.check_wal(Lsn(0x90)), Err(other));
    }

    #[test]
    fn a_missing_slot_was_dropped_only_if_the_server_is_the_same() {
        let problem = |mut server: Whereabouts| {
            server.slot = None;
            server.slot_problem(Lsn(0x90), true).unwrap().to_string()
        };
        assert!(problem(found(1, 1)).contains("was dropped"));
        assert!(problem(found(1, 4)).contains("left on the former server"));
        let mut standby = found(1, 1);
        standby.present.is_standby = true;
        assert!(problem(standby).contains("left on the former server"));
    }

    #[test]
    fn a_slot_may_trail_what_was_read_but_not_lead_it() {
        assert_eq!(found(1, 1).slot_problem(Lsn(0x80), true), None);
        assert!(matches!(
            found(1, 1).slot_problem(Lsn(0x78), true),
            Some(ConsumerProblem::SlotMovedOn { .. })
        ));
    }
}
