//! A server on which walsoak makes a subscription of its own, or follows the user's.

use std::sync::Arc;

use postgres_protocol::escape::escape_literal;

use super::handle::Server;
use super::link::Link;
use super::objects::Object;
use super::schema::create_schema;
use super::subscription::NewSubscription;
use super::subscription_row::SubscriptionRow;
use crate::Error;
use crate::connect::Connection;
use crate::plan::Plan;
use crate::replication::{StreamOptions, Streaming};
use crate::workload::{LoadTable, Workload};

/// CREATE SUBSCRIPTION holds the publisher's password. Only a superuser may change these.
const LOG_NO_STATEMENT: &str = "SET log_min_error_statement = panic; SET log_statement = none; \
                                SET log_min_duration_statement = -1";

pub struct Subscriber {
    pub server: Server,
    pub link: Link,
    /// The user's subscription as it was before the run, if the run follows one.
    pub existing: Option<SubscriptionRow>,
}

impl Subscriber {
    pub fn new(server: Server, publisher: &Server, plan: &Plan) -> Subscriber {
        let link = Link::new(
            &publisher.settings,
            publisher.facts.major,
            server.facts.major,
            plan,
        );
        Subscriber {
            server,
            link,
            existing: None,
        }
    }

    /// Asks the server whether the role may subscribe, in a transaction that is rolled back. The
    /// statement connects nowhere and holds no real password, since a refusal gets it logged.
    pub async fn try_subscribing(&self) -> Result<(), Error> {
        let id = self.server.run_id;
        let sql = format!(
            "BEGIN; CREATE SUBSCRIPTION {id} CONNECTION 'password=none' PUBLICATION {id} \
             WITH (connect = false, slot_name = NONE); ROLLBACK"
        );
        let mut admin = self.server.admin().await?;
        let result = admin.query(&sql).await;
        admin.close();
        result?;
        Ok(())
    }

    /// Returns what the subscription asks of the publisher. Ours takes the readers' options, less
    /// what this subscriber does not have.
    pub fn options(&self, readers: &StreamOptions) -> StreamOptions {
        let facts = &self.server.facts;
        let mut options = readers.clone();
        if let Some(existing) = &self.existing {
            options.streaming = existing.streaming;
            options.two_phase = existing.two_phase;
            return options;
        }
        if options.streaming == Streaming::Parallel && facts.major < 16 {
            options.streaming = Streaming::On;
        }
        if facts.major < 15 || facts.number("max_prepared_transactions") == 0 {
            options.two_phase = false;
        }
        options
    }

    /// Makes the tables, and a subscription on a slot that is already there. If the subscription
    /// made the slot, one in the publisher's own cluster would [wait for itself].
    ///
    /// [wait for itself]: https://www.postgresql.org/docs/current/sql-createsubscription.html#SQL-CREATESUBSCRIPTION-NOTES
    pub async fn subscribe(
        &self,
        admin: &mut Connection,
        workloads: &[Arc<Workload>],
        options: &StreamOptions,
        has_failover_slot: bool,
    ) -> Result<(), Error> {
        let mut tables = Vec::new();
        for workload in workloads {
            for table in workload
                .tables()
                .filter(|table| *table != LoadTable::Unpublished)
            {
                tables.push(workload.create_table_sql(table));
            }
        }
        create_schema(&self.server, admin, &tables).await?;

        let id = self.server.run_id;
        let mut with = format!(
            "create_slot = false, copy_data = false, streaming = {}, binary = {}",
            options.streaming, options.binary
        );
        if options.two_phase {
            with += ", two_phase = true";
        }
        // An older subscriber lacks the option, and reads a failover slot just the same.
        if has_failover_slot && self.server.facts.major >= 17 {
            with += ", failover = true";
        }
        let subscription = NewSubscription {
            name: &id.to_string(),
            conninfo: &self.link.conninfo(),
            publications: &[&id.to_string()],
            slot: &id.subscription_slot(),
            options: &with,
        };
        if self.server.facts.is_superuser {
            admin.query(LOG_NO_STATEMENT).await?;
        }
        self.server.objects.add(Object::Subscription(id));
        let create = subscription.create_sql();
        let mark = escape_literal(&id.mark());
        admin
            .query(&format!("{create}; COMMENT ON SUBSCRIPTION {id} IS {mark}"))
            .await?;
        Ok(())
    }

    /// Returns the last error in its log, if that is ours to read.
    pub fn last_error(&self) -> String {
        let logged = self
            .server
            .cluster
            .as_ref()
            .and_then(|cluster| cluster.last_error());
        logged.unwrap_or_else(|| "see the subscriber's log".into())
    }
}
