//! Reads the user's schemas, and has them compared.

use postgres_protocol::escape::escape_literal;

use super::check::Check;
use super::schema::{Circumstances, compare};
use super::{could_not_check, publisher};
use crate::Error;
use crate::server::catalog::{Published, Receiving, Selection};
use crate::server::{Server, SubscriptionRow, Topic};

/// The user's tables, and where they are to go.
pub struct Migration<'s> {
    pub publisher: &'s Server,
    pub selection: Selection,
    pub subscriber: Option<&'s Server>,
    /// Without this, the subscription is yet to be made, by the roles that we are logged in as.
    pub subscription: Option<&'s SubscriptionRow>,
}

impl Migration<'_> {
    /// Returns what is found in the tables, worst first. It is empty if a publication does not
    /// exist or our role is unknown, which the checks of the servers report.
    pub async fn check_tables(&self) -> Vec<Check> {
        let facts = &self.publisher.facts;
        let mut names = self.selection.names().iter();
        if !facts.knows(&[Topic::Role]) || names.any(|name| facts.publication(name).is_none()) {
            return Vec::new();
        }
        match self.read_and_compare().await {
            Ok(checks) => checks,
            Err(error) if self.is_only_watched() => {
                vec![Check::warning("tables", could_not_check(&error))]
            }
            Err(error) => vec![Check::failure("tables", could_not_check(&error))],
        }
    }

    /// Checks that each of the publications exists.
    pub fn check_publications(&self) -> Vec<Check> {
        let facts = &self.publisher.facts;
        if !facts.knows(&[Topic::Publications]) {
            return Vec::new();
        }
        let names = self.selection.names().iter();
        names
            .map(|name| publisher::publication(facts, name))
            .collect()
    }

    /// Whether nothing suggests a subscription: `watch` reads a publication without any SELECT.
    fn is_only_watched(&self) -> bool {
        self.subscriber.is_none() && self.selection != Selection::AllTables
    }

    async fn read_and_compare(&self) -> Result<Vec<Check>, Error> {
        let walsender_role = self.walsender_role().await?;
        let may_subscribe = self.subscriber.is_some_and(|it| it.facts.may_subscribe);
        let circumstances = Circumstances {
            is_published: self.selection != Selection::AllTables,
            knows_reader: match self.subscription {
                Some(_) => walsender_role.is_some(),
                None => !self.is_only_watched(),
            },
            knows_owner: self.subscription.is_some() || may_subscribe,
        };
        let reader = walsender_role.unwrap_or_else(|| self.publisher.facts.quoted_role.clone());
        let published = Published::read(self.publisher, &self.selection, &reader).await?;
        let mut receiving = None;
        if let Some(subscriber) = self.subscriber {
            receiving = Some(Receiving::read(subscriber, self.subscription, &published).await?);
        }
        Ok(compare(&published, receiving.as_ref(), circumstances))
    }

    /// Returns the role that the subscription is logged in as, if it is connected. Only a
    /// superuser could read that in its connection string.
    async fn walsender_role(&self) -> Result<Option<String>, Error> {
        let Some(slot) = self.subscription.and_then(|it| it.slot.as_ref()) else {
            return Ok(None);
        };
        let sql = format!(
            "SELECT usesysid::regrole FROM pg_replication_slots \
             JOIN pg_stat_activity ON pid = active_pid WHERE slot_name::text = {}",
            escape_literal(slot)
        );
        let mut connection = self.publisher.connect(&[]).await?;
        let role = connection.query_column(&sql).await?.pop();
        connection.close();
        Ok(role)
    }
}
