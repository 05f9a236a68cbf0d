//! Whether the logical slots would survive a [failover]. Only `check` asks this.
//!
//! [failover]: https://www.postgresql.org/docs/current/logical-replication-failover.html

mod copies;
mod node;
mod primary;
#[cfg(test)]
mod samples;
mod standby;
mod survival;

use super::check::{Check, CheckStatus};
use super::could_not_check;
use super::other_slots::ABSENT_STANDBY;
use crate::Error;
use crate::server::{Endpoint, ObjectList, Server, SubscriptionRow};
use node::{Node, Subscription};

const FAILOVER: &str = "failover";
const STANDBY_SLOTS: &str = "synchronized_standby_slots";
/// PostgreSQL synchronizes slots from this version on.
const FIRST_VERSION: u32 = 17;

/// The servers to look at.
pub struct Failover<'s> {
    pub publisher: &'s Server,
    /// With a subscriber and its subscription, only that subscription's slot is judged.
    pub subscription: Option<(&'s Server, &'s SubscriptionRow)>,
    pub standbys: &'s [Endpoint],
}

impl Failover<'_> {
    /// Adds what it finds to `checks`. Unless a standby was named, none of that is a failure.
    pub async fn add_to(&self, checks: &mut Vec<Check>) {
        let mut found = match self.read_and_judge().await {
            Ok(found) => found,
            Err(error) => vec![Check::failure(FAILOVER, could_not_check(&error))],
        };
        for check in &mut found {
            if check.name == STANDBY_SLOTS {
                // This says all that a run's warning does.
                checks.retain(|earlier| earlier.name != ABSENT_STANDBY);
            }
            if self.standbys.is_empty() && check.status == CheckStatus::Failure {
                check.status = CheckStatus::Warning;
            }
        }
        checks.extend(found);
    }

    async fn read_and_judge(&self) -> Result<Vec<Check>, Error> {
        let mut subscription = None;
        if let Some((subscriber, row)) = self.subscription {
            subscription = Some(Subscription::read(subscriber, row).await?);
        }
        let primary = Node::read(self.publisher).await?;
        let mut standbys = Vec::new();
        for endpoint in self.standbys {
            standbys.push(match self.read_standby(endpoint).await {
                Ok(standby) => Ok(standby),
                Err(error) => Err(format!("{} {}", endpoint.settings, could_not_check(&error))),
            });
        }
        Ok(survival::checks(&primary, subscription.as_ref(), &standbys))
    }

    async fn read_standby(&self, endpoint: &Endpoint) -> Result<Node, Error> {
        let server = Server::survey(endpoint, self.publisher.run_id, ObjectList::default()).await?;
        Node::read(&server).await
    }
}
