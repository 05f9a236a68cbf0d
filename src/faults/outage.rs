//! Stops a throwaway server and brings it back, or promotes its standby.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::actor::Journal;
use crate::cluster::{Cluster, Pair};
use crate::model::units::Span;
use crate::plan::{Fault, FaultKind};

const STANDBY_POLL_INTERVAL: Duration = Duration::from_millis(100);
const QUIET_WAIT: Duration = Duration::from_secs(5);
/// A slot whose consumer is stalled for longer than this keeps a failover from being safe.
const STANDBY_LIMIT: Span = Span::from_secs(600);

#[derive(Clone)]
pub enum Servers {
    One(Arc<Cluster>),
    Pair(Arc<Pair>),
}

pub struct Outage {
    pub fault: Fault,
    pub journal: Journal,
    /// When this is cancelled, a server that is down comes back at once, and none goes down.
    pub healing: CancellationToken,
    /// This gets the time of the fault's event, once the server is stopped.
    pub began: Arc<OnceLock<Instant>>,
}

impl Outage {
    pub async fn inflict(&self, servers: Servers) -> Result<()> {
        let server = match servers {
            Servers::Pair(pair) if self.fault.promotes_standby() => {
                return self.change_places(&pair).await;
            }
            Servers::Pair(pair) => pair.primary().clone(),
            Servers::One(server) => server,
        };
        self.take_down(server.clone()).await?;
        spawn_blocking(move || server.resume()).await?
    }

    async fn take_down(&self, server: Arc<Cluster>) -> Result<()> {
        let fault = self.fault;
        self.began
            .get_or_init(|| self.journal.event(fault.event_kind(), fault.to_string()));
        spawn_blocking(move || match fault.kind {
            FaultKind::Crash | FaultKind::Failover => server.crash(),
            _ => server.stop(),
        })
        .await??;
        self.wait(fault.length).await;
        Ok(())
    }

    async fn change_places(&self, pair: &Arc<Pair>) -> Result<()> {
        self.wait_for_standby(pair).await?;
        if self.fault.standby_behind.is_some() {
            on_thread(pair, Pair::disconnect_standby).await?;
            self.wait(self.fault.standby_behind).await;
            // A clean shutdown sends all WAL, but only to a standby that is connected.
            if self.fault.kind == FaultKind::Switchover || self.healing.is_cancelled() {
                on_thread(pair, Pair::reconnect_standby).await?;
                self.wait_for_standby(pair).await?;
            }
        }
        if self.healing.is_cancelled() {
            self.journal.warn(format!(
                "the load ended while a {} waited for the standby, so it was left out",
                self.fault.kind
            ));
            return Ok(());
        }
        self.take_down(pair.primary().clone()).await?;
        on_thread(pair, Pair::promote).await?;
        on_thread(pair, Pair::rebuild_standby).await
    }

    /// Waits until the standby can take over with every failover slot.
    async fn wait_for_standby(&self, pair: &Arc<Pair>) -> Result<()> {
        let began = Instant::now();
        let mut has_spoken = false;
        while !self.healing.is_cancelled()
            && let Some(lack) = on_thread(pair, Pair::what_standby_lacks).await?
        {
            if !has_spoken && began.elapsed() > QUIET_WAIT {
                has_spoken = true;
                self.journal.info(format!(
                    "the {} waits, because the standby {lack}",
                    self.fault.kind
                ));
            }
            if began.elapsed() > STANDBY_LIMIT.0 {
                bail!("after {STANDBY_LIMIT} the standby still {lack}");
            }
            sleep(STANDBY_POLL_INTERVAL).await;
        }
        Ok(())
    }

    async fn wait(&self, length: Option<Span>) {
        self.healing
            .run_until_cancelled(sleep(length.unwrap_or_default().0))
            .await;
    }
}

async fn on_thread<T: Send + 'static>(pair: &Arc<Pair>, step: fn(&Pair) -> Result<T>) -> Result<T> {
    let pair = pair.clone();
    spawn_blocking(move || step(&pair)).await?
}
