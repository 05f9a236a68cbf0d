//! Looks at the hosts that are not the run's primary, and removes what a run has there.
//!
//! A failover slot stays on a primary that is demoted. Once that rejoins as a standby, the slot has
//! the name of one that it is to synchronize, and that error stops the synchronization of every
//! slot there (`synchronize_one_slot` in slotsync.c).

use std::time::{Duration, Instant};

use futures::future::join_all;
use tokio::time::timeout;

use super::handle::Server;
use super::objects::{Inventory, Object, ObjectList};
use super::poll::poll_timeline;
use super::run_lock::{LivingRun, living_runs};
use crate::Error;
use crate::connect::{Connection, Settings};
use crate::model::RunId;

/// A host that is gone must not hold up the others for long.
const CONNECT_LIMIT: Duration = Duration::from_secs(3);

/// An address that leads to the present primary seldom leads back, and each try is a login there.
const MOVED_ADDRESS_INTERVAL: Duration = Duration::from_secs(300);

/// On a standby, a copy that was synchronized cannot be dropped. It goes when its original has.
const SLOTS: &str = "
    SELECT slot_name, pg_is_in_recovery() AND (to_jsonb(slot) ->> 'synced')::boolean
    FROM pg_replication_slots slot
    WHERE slot_name LIKE 'walsoak%' AND database = current_database() ORDER BY 1";

/// A session on another server of the publisher's cluster than the one that our sessions go to.
pub struct OtherHost {
    settings: Settings,
    admin: Connection,
}

/// The slots that runs have on one host.
#[derive(Default)]
pub struct HostSlots {
    pub droppable: Vec<String>,
    pub synchronized: Vec<String>,
}

impl OtherHost {
    /// Returns `None` if `host` leads to the present primary.
    pub async fn reach(publisher: &Server, host: &Settings) -> Result<Option<OtherHost>, Error> {
        let mut other = OtherHost::connect(publisher, host).await?;
        if !other.admin.is_on_standby() {
            let timeline = poll_timeline(&mut other.admin).await?;
            if timeline.is_none() || timeline >= publisher.timeline() {
                other.close();
                return Ok(None);
            }
        }
        Ok(Some(other))
    }

    /// Returns `None` if `host` has the address that our sessions go to, whatever the roles are.
    pub async fn unless_present(
        publisher: &Server,
        host: &Settings,
    ) -> Result<Option<OtherHost>, Error> {
        let other = OtherHost::connect(publisher, host).await?;
        if host.pinned_to(&other.admin).first_host() == publisher.present_host() {
            other.close();
            return Ok(None);
        }
        Ok(Some(other))
    }

    async fn connect(publisher: &Server, host: &Settings) -> Result<OtherHost, Error> {
        let connected = timeout(CONNECT_LIMIT, publisher.admin_on(host)).await;
        Ok(OtherHost {
            settings: host.clone(),
            admin: connected.map_err(std::io::Error::from)??,
        })
    }

    /// Lists the slots of the runs that `is_wanted` picks.
    pub async fn slots(&mut self, is_wanted: impl Fn(RunId) -> bool) -> Result<HostSlots, Error> {
        let mut slots = HostSlots::default();
        for row in self.admin.query(SLOTS).await? {
            let name: String = row.get(0)?;
            if !RunId::owning(&name).is_some_and(&is_wanted) {
                continue;
            }
            if row.is(1)? {
                slots.synchronized.push(name);
            } else {
                slots.droppable.push(name);
            }
        }
        Ok(slots)
    }

    pub async fn remove(&mut self, object: &Object) -> Result<(), Error> {
        object.remove(&mut self.admin, &self.settings).await
    }

    /// Removes the run's tables from a former primary that was never demoted. A standby loses them
    /// along with its primary.
    pub async fn remove_tables(&mut self, run: RunId) -> Result<(), Error> {
        if self.admin.is_on_standby() {
            return Ok(());
        }
        let keep_tables = false;
        ObjectList::default()
            .remove_all(&mut self.admin, &self.settings, run, keep_tables)
            .await
    }

    /// Lists what ended runs have left there. `living` are the runs that are alive elsewhere, whose
    /// tables may be this host's too.
    pub async fn leftovers(&mut self, living: &[LivingRun]) -> Result<Vec<Object>, Error> {
        if !self.admin.is_on_standby() && living.is_empty() {
            return Ok(Inventory::take(&mut self.admin).await?.leftovers);
        }
        let here = living_runs(&mut self.admin).await?;
        let has_ended = |run: RunId| here.iter().chain(living).all(|alive| alive.id != run);
        let slots = self.slots(has_ended).await?.droppable;
        Ok(slots.into_iter().map(Object::Slot).collect())
    }

    pub fn close(self) {
        self.admin.close();
    }
}

impl Server {
    /// Asks the other hosts whether one has been promoted, and if so has every session go there. While
    /// the former primary still answers, no session would find that out by itself.
    pub async fn look_for_later_primary(&self) {
        let hosts = self.route.lock().settings.each_host();
        join_all(hosts[1..].iter().map(|host| self.look_at(host))).await;
    }

    async fn look_at(&self, host: &Settings) {
        if let Ok(Err(error)) = timeout(CONNECT_LIMIT, self.follow_if_promoted(host)).await {
            tracing::debug!(host = host.first_host(), %error, "cannot look at a host");
        }
    }

    async fn follow_if_promoted(&self, host: &Settings) -> Result<(), Error> {
        let mut admin = self.admin_on(host).await?;
        if let Some(timeline) = self.timeline_of(&mut admin).await? {
            let mut route = self.route.lock();
            if route.timeline.is_some_and(|known| timeline > known) {
                let reached = route.settings.pinned_to(&admin);
                route.arrive(reached, timeline, Instant::now())?;
            }
        }
        admin.close();
        Ok(())
    }

    /// Drops the run's slots on each former primary that can be reached, and describes each drop.
    pub async fn drop_slots_on_former_primaries(&self) -> Vec<String> {
        let mut dropped = Vec::new();
        let former_primaries = self.route.lock().former.clone();
        for former in former_primaries {
            if !former.may_have_slots || former.retry_at > Some(Instant::now()) {
                continue;
            }
            let name = former.host.first_host();
            match self.drop_slots_on(&former.host, &mut dropped).await {
                Ok(is_cleaned) => {
                    for known in &mut self.route.lock().former {
                        if known.host.first_host() == name {
                            known.may_have_slots = !is_cleaned;
                            known.retry_at = Some(Instant::now() + MOVED_ADDRESS_INTERVAL);
                        }
                    }
                }
                Err(error) => tracing::debug!(host = name, %error, "cannot clean a former primary"),
            }
        }
        dropped
    }

    /// Returns false if the host's address now leads to the present primary.
    async fn drop_slots_on(
        &self,
        host: &Settings,
        dropped: &mut Vec<String>,
    ) -> Result<bool, Error> {
        let Some(mut other) = OtherHost::reach(self, host).await? else {
            return Ok(false);
        };
        for slot in other.slots(|run| run == self.run_id).await?.droppable {
            other.remove(&Object::Slot(slot.clone())).await?;
            dropped.push(format!(
                "dropped slot {slot} on the former primary {}",
                host.first_host()
            ));
        }
        other.close();
        Ok(true)
    }

    pub fn has_failed_over(&self) -> bool {
        !self.route.lock().former.is_empty()
    }

    /// Names the former primaries on which the run's slots could not be dropped.
    pub fn uncleaned_former_primaries(&self) -> Vec<String> {
        let route = self.route.lock();
        let uncleaned = route.former.iter().filter(|former| former.may_have_slots);
        uncleaned.map(|former| former.host.first_host()).collect()
    }

    /// Returns the hosts that the settings name, and the former primaries.
    pub fn all_hosts(&self) -> Vec<Settings> {
        let route = self.route.lock();
        let mut hosts = route.settings.each_host();
        for former in &route.former {
            if hosts
                .iter()
                .all(|host| host.first_host() != former.host.first_host())
            {
                hosts.push(former.host.clone());
            }
        }
        hosts
    }
}
