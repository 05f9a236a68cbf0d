//! Gets a reader a slot and a stream from it, at the start and after each lost connection.

use super::error::ReadError;
use crate::actor::ActorContext;
use crate::consumer::slot_maker::SlotMaker;
use crate::consumer::whereabouts::{Divergence, Upstream, Whereabouts};
use crate::model::ConsumerProblem;
use crate::plan::{Plan, SlotPlan};
use crate::replication::{Client, EventStream, SlotOptions, StreamOptions};
use crate::{Lsn, sqlstate};

pub struct ReaderSlot {
    pub name: String,
    pub kind: SlotPlan,
    /// Whether it is a copy of the slot of the user's subscription.
    pub copies_subscription: bool,
    pub is_failover_slot: bool,
    pub maker: SlotMaker,
    context: ActorContext,
    options: StreamOptions,
    reader_index: usize,
    /// A lost temporary slot can linger, so each new one has a name of its own.
    attempts: u64,
    /// The server that the last stream came from.
    pub upstream: Upstream,
}

impl ReaderSlot {
    pub fn new(
        plan: &Plan,
        context: &ActorContext,
        reader_index: usize,
        options: StreamOptions,
    ) -> Self {
        let name = match &plan.slot {
            SlotPlan::Consume(name) => name.clone(),
            _ => context.publisher.run_id.reader_slot(reader_index, 1),
        };
        ReaderSlot {
            name,
            kind: plan.slot.clone(),
            copies_subscription: plan.existing_subscription().is_some()
                && matches!(plan.slot, SlotPlan::Copy(_)),
            is_failover_slot: plan.failover_slot,
            maker: SlotMaker::new(plan, context),
            context: context.clone(),
            options,
            reader_index,
            attempts: 1,
            upstream: Upstream::default(),
        }
    }

    /// Returns the first stream, and where it starts.
    pub async fn open(&mut self) -> Result<(EventStream, Lsn), ReadError> {
        let mut client = self.maker.connect().await?;
        self.upstream = Upstream::identify(&mut client).await?;
        let start = match &self.kind {
            SlotPlan::Temporary | SlotPlan::Durable => {
                let options = SlotOptions {
                    durable: self.kind == SlotPlan::Durable,
                    failover: self.is_failover_slot,
                    two_phase: self.options.two_phase,
                };
                self.maker.create(&mut client, &self.name, options).await?
            }
            SlotPlan::Copy(source) => client.copy_slot(source, &self.name).await?,
            SlotPlan::Consume(name) => {
                self.context.journal.warn(format!(
                    "consuming slot {name}: no other consumer will see the changes printed here"
                ));
                let slot = self.context.publisher.facts.slot(name);
                slot.and_then(|slot| slot.confirmed_flush_lsn)
                    .unwrap_or_default()
            }
        };
        Ok((self.start(client, start).await?, start))
    }

    /// Connects again, and finds out what has become of the slot and of the WAL.
    pub async fn look_again(&self) -> Result<(Client, Whereabouts), ReadError> {
        let mut client = self.maker.connect().await?;
        let found = Whereabouts::find(&mut client, self.upstream, &self.name).await?;
        Ok((client, found))
    }

    /// Goes on from `from` in a slot that outlived its connection. We have read up to `position`.
    pub async fn resume(
        &mut self,
        client: Client,
        found: Whereabouts,
        from: Lsn,
        position: Lsn,
    ) -> Result<EventStream, ReadError> {
        let continuity = found.check_wal(position);
        if let Some(problem) = found.slot_problem(position, self.is_ours()) {
            if let Err(divergence) = continuity {
                self.context.journal.warn(divergence.to_string());
            }
            return Err(ReadError::Explained(problem));
        }
        continuity?;
        match self.start(client, from).await {
            Ok(stream) => {
                self.upstream = found.present;
                Ok(stream)
            }
            // A standby gives this until it is promoted. If the slot was lost just now, the next
            // attempt finds that in the catalog.
            Err(ReadError::Server(error))
                if matches!(
                    error.sqlstate(),
                    Some(sqlstate::OBJECT_NOT_IN_PREREQUISITE_STATE | sqlstate::UNDEFINED_OBJECT)
                ) =>
            {
                Err(ReadError::SlotNotReady(error))
            }
            Err(error) => Err(error),
        }
    }

    /// Makes a new temporary slot in place of the one that went with its connection. We have read
    /// up to `position`. A subscription's slot is copied again, and goes on at `from` if it can.
    pub async fn replace(
        &mut self,
        mut client: Client,
        found: Whereabouts,
        from: Lsn,
        position: Lsn,
    ) -> Result<(EventStream, Lsn), ReadError> {
        match found.check_wal(position) {
            Ok(()) => {}
            Err(error @ (Divergence::OtherCluster { .. } | Divergence::StandbyTrails { .. })) => {
                return Err(error.into());
            }
            // The new slot leaves a gap anyway, and asks for no LSN of the old timeline. A stream
            // from a standby may have followed it, which only the lost slot could have shown.
            Err(_) if self.context.publisher.facts.report.standby => {}
            Err(divergence) => self.context.journal.warn(divergence.to_string()),
        }
        self.attempts += 1;
        self.name = self
            .context
            .publisher
            .run_id
            .reader_slot(self.reader_index, self.attempts);
        let options = SlotOptions {
            durable: false,
            failover: false,
            two_phase: self.options.two_phase,
        };
        let start = match &self.kind {
            SlotPlan::Copy(source) if self.copies_subscription => {
                client.copy_slot(source, &self.name).await?.max(from)
            }
            _ => self.maker.create(&mut client, &self.name, options).await?,
        };
        let stream = self.start(client, start).await?;
        self.upstream = found.present;
        Ok((stream, start))
    }

    /// Says why a slot that went with its connection leaves a gap, and what avoids that.
    pub fn gap_advice(&self) -> String {
        match &self.kind {
            SlotPlan::Copy(source) if self.copies_subscription => format!(
                "the copy of slot {source} went with its connection, and what the subscription \
                 applied meanwhile has no lag sample"
            ),
            SlotPlan::Copy(source) => format!(
                "the copy of slot {source} went with its connection, and reading goes on from the \
                 present, which leaves a gap. Run again to read what {source} still holds"
            ),
            _ => "the temporary slot went with its connection, which leaves a gap; --durable-slot \
                  avoids gaps, and --failover-slot also those of a failover"
                .into(),
        }
    }

    /// Asks the catalog whether a slot that should have outlived its connection is still whole.
    pub async fn find_problem(&self, position: Lsn) -> Option<ConsumerProblem> {
        if !self.kind.survives_a_disconnect() {
            return None;
        }
        let found = self.maker.look_for(&self.name, self.upstream).await?;
        found.slot_problem(position, self.is_ours())
    }

    pub async fn warn_if_left_behind(&self) {
        if self.kind == SlotPlan::Durable {
            self.maker
                .warn_if_left_behind(&self.name, self.upstream)
                .await;
        }
    }

    fn is_ours(&self) -> bool {
        !matches!(self.kind, SlotPlan::Consume(_))
    }

    async fn start(&self, client: Client, from: Lsn) -> Result<EventStream, ReadError> {
        let stream = client.start(&self.name, from, &self.options).await?;
        tracing::info!(slot = self.name, %from, "streaming");
        Ok(stream)
    }
}
