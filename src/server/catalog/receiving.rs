//! Reads what a subscriber has to receive the published tables with.

use std::collections::HashMap;

use super::probe::ask_each;
use super::published::Published;

use super::relation::{Relation, RelationKind};
use super::relations::Relations;
use crate::Error;
use crate::server::handle::Server;
use crate::server::subscription_row::SubscriptionRow;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CopyState {
    /// The subscription does not have the table, or is itself yet to be made.
    Unsubscribed,
    Waiting,
    Copied,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Contents {
    Rows,
    /// The table has pages, which our role may not read, or it is locked.
    Unknown,
}

#[derive(Debug, Default)]
pub struct Receiving {
    pub major: u32,
    /// The role whose rights the relations have, quoted where SQL needs it. It is the owner of the
    /// subscription if there is one, and otherwise our own.
    pub role: String,
    pub subscription: Option<SubscriptionRow>,
    pub relations: Relations,
    /// The tables and partitions that are yet to be copied into, and are not known to be empty.
    pub contents: HashMap<u32, Contents>,
    /// These are of the subscription's tables.
    states: HashMap<u32, SyncState>,
}

impl Receiving {
    pub async fn read(
        subscriber: &Server,
        subscription: Option<&SubscriptionRow>,
        published: &Published,
    ) -> Result<Receiving, Error> {
        let role = match subscription {
            Some(subscription) => subscription.quoted_owner.clone(),
            None => subscriber.facts.quoted_role.clone(),
        };
        let relations = Relations::read_as(subscriber, &role).await?;
        let mut receiving = Receiving {
            major: subscriber.facts.major,
            role,
            subscription: subscription.cloned(),
            relations,
            ..Receiving::default()
        };
        receiving.read_states(subscriber).await?;
        receiving.contents = contents(subscriber, &receiving.yet_to_be_filled(published)).await?;
        // Rows that we have just seen may be those of a copy that ended meanwhile.
        receiving.read_states(subscriber).await?;
        Ok(receiving)
    }

    pub fn copy_state(&self, table: &Relation) -> CopyState {
        match self.states.get(&table.oid) {
            None => CopyState::Unsubscribed,
            Some(SyncState::Copying) => CopyState::Waiting,
            Some(_) => CopyState::Copied,
        }
    }

    async fn read_states(&mut self, subscriber: &Server) -> Result<(), Error> {
        if let Some(subscription) = &self.subscription {
            self.states = sync_states(subscriber, Some(subscription.oid)).await?;
        }
        Ok(())
    }

    fn yet_to_be_filled(&self, published: &Published) -> Vec<&Relation> {
        let mut leaves = Vec::new();
        for (_, source) in published.tables() {
            if let Some(target) = self.relations.namesake(source)
                && self.copy_state(target) != CopyState::Copied
            {
                leaves.extend(self.relations.leaves(target));
            }
        }
        leaves.retain(|leaf| leaf.kind == RelationKind::Table);
        leaves
    }
}

/// How far the first synchronization of a table has got.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SyncState {
    /// Its copy has not committed.
    Copying,
    /// It has the copied rows, and the apply worker still skips its changes.
    CatchingUp,
    Synchronized,
}

/// Returns the state of each table of a subscription or, without one, of any in the database.
pub async fn sync_states(
    subscriber: &Server,
    subscription: Option<u32>,
) -> Result<HashMap<u32, SyncState>, Error> {
    let condition = subscription.map_or("true".into(), |oid| format!("srsubid = {oid}"));
    let sql = format!("SELECT srrelid, srsubstate FROM pg_subscription_rel WHERE {condition}");
    let mut connection = subscriber.connect(&[]).await?;
    let mut states = HashMap::new();
    for row in connection.query(&sql).await? {
        let state = match row.get(1)? {
            'i' | 'd' => SyncState::Copying,
            'f' => SyncState::CatchingUp,
            _ => SyncState::Synchronized,
        };
        let least = states.entry(row.get(0)?).or_insert(state);
        *least = state.min(*least);
    }
    connection.close();
    Ok(states)
}

/// A table without pages is empty, and it takes no privilege to see that.
async fn contents(server: &Server, tables: &[&Relation]) -> Result<HashMap<u32, Contents>, Error> {
    let mut queries = Vec::new();
    for table in tables {
        queries.push(format!("SELECT pg_relation_size({}::oid)", table.oid));
    }
    let sizes = ask_each(server, &queries).await?;

    let mut with_pages = Vec::new();
    let mut queries = Vec::new();
    for (table, size) in tables.iter().zip(sizes) {
        if size.as_deref() != Some("0") {
            with_pages.push(table.oid);
            queries.push(format!("SELECT EXISTS (SELECT FROM ONLY {})", table.quoted));
        }
    }
    let answers = ask_each(server, &queries).await?;

    let mut contents = HashMap::new();
    for (oid, has_rows) in with_pages.into_iter().zip(answers) {
        match has_rows.as_deref() {
            Some("f") => None,
            Some(_) => contents.insert(oid, Contents::Rows),
            None => contents.insert(oid, Contents::Unknown),
        };
    }
    Ok(contents)
}
