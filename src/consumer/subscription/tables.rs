//! The tables that the publisher publishes, beside those that the subscription has.
//!
//! A subscription matches tables by name, and so does this. A name is `schema.table`, unquoted.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::{SubscribedTable, SubscriptionReport, TableState, Work};

const MAX_REPORTED_TABLES: usize = 1000;

/// This is the publisher's estimate.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct TableSize {
    pub rows: f64,
    pub bytes: f64,
}

pub type PublishedTables = BTreeMap<String, TableSize>;

/// A row of `pg_subscription_rel`.
#[derive(Debug, Clone, Copy)]
pub struct SubscriptionRel {
    pub oid: u32,
    pub state: TableState,
    /// A table that was added with `copy_data = false` is ready without a copy.
    pub is_copied: bool,
}

#[derive(Default)]
pub struct Tables {
    /// This is `None` for our own subscription, which has all that is published from its start.
    pub published: Option<Arc<PublishedTables>>,
    pub subscribed: BTreeMap<String, SubscriptionRel>,
    are_all_ready: bool,
}

impl Tables {
    pub fn new(
        published: Option<Arc<PublishedTables>>,
        subscribed: BTreeMap<String, SubscriptionRel>,
    ) -> Tables {
        let mut tables = Tables {
            published,
            subscribed,
            are_all_ready: false,
        };
        let are_all_ready = tables.states().all(|(_, state)| state == TableState::Ready);
        tables.are_all_ready = are_all_ready;
        tables
    }

    /// Leaves out a table that is ready but no longer published.
    pub fn states(&self) -> impl Iterator<Item = (&str, TableState)> {
        let published = self.published.as_deref();
        let absent = published
            .into_iter()
            .flat_map(BTreeMap::keys)
            .filter(|name| self.is_absent(name))
            .map(|name| (name.as_str(), TableState::Absent));
        let subscribed = self.subscribed.iter().filter(move |(name, rel)| {
            rel.state != TableState::Ready || published.is_none_or(|all| all.contains_key(*name))
        });
        absent.chain(subscribed.map(|(name, rel)| (name.as_str(), rel.state)))
    }

    /// Returns the tables whose copy is not done.
    pub fn being_copied(&self) -> impl Iterator<Item = (&String, &SubscriptionRel)> {
        let all = self.subscribed.iter();
        all.filter(|(_, rel)| rel.state != TableState::Ready)
    }

    pub fn size(&self, name: &str) -> TableSize {
        let size = self.published.as_ref().and_then(|all| all.get(name));
        size.copied().unwrap_or_default()
    }

    pub fn is_absent(&self, name: &str) -> bool {
        !self.subscribed.contains_key(name)
    }

    pub fn was_copied(&self, name: &str) -> bool {
        self.is_ready(name) && self.subscribed[name].is_copied
    }

    fn is_ready(&self, name: &str) -> bool {
        let rel = self.subscribed.get(name);
        rel.is_some_and(|rel| rel.state == TableState::Ready)
    }

    /// Whether the apply worker applies all of `work`.
    pub fn are_ready_for(&self, work: &Work) -> bool {
        if self.published.is_none() {
            return true;
        }
        if work.has_more_tables && !self.are_all_ready {
            return false;
        }
        work.tables.iter().all(|(name, _)| self.is_ready(name))
    }

    pub fn describe(&self, report: &mut SubscriptionReport) {
        let mut states: Vec<(&str, TableState)> = self.states().collect();
        states.sort_by_key(|(_, state)| *state);
        report.table_counts.clear();
        report.tables.clear();
        for (name, state) in states {
            *report.table_counts.entry(state).or_default() += 1;
            if report.tables.len() < MAX_REPORTED_TABLES {
                let name = name.to_owned();
                report.tables.push(SubscribedTable { name, state });
            }
        }
    }
}

#[cfg(test)]
impl Tables {
    /// Each table is published with 1,000 rows in a megabyte. Its OID is its place in the list.
    pub fn for_test(states: &[(&str, TableState)], is_copied: bool) -> Tables {
        let mut published = PublishedTables::new();
        let mut subscribed = BTreeMap::new();
        for (oid, &(name, state)) in (0..).zip(states) {
            published.insert(
                name.into(),
                TableSize {
                    rows: 1e3,
                    bytes: 1e6,
                },
            );
            if state != TableState::Absent {
                subscribed.insert(
                    name.into(),
                    SubscriptionRel {
                        oid,
                        state,
                        is_copied,
                    },
                );
            }
        }
        Tables::new(Some(Arc::new(published)), subscribed)
    }
}

#[cfg(test)]
mod tests {
    use super::TableState::{Absent, Ready};
    use super::*;

    #[test]
    fn a_commit_with_unnamed_tables_needs_every_table() {
        let work = Work {
            has_more_tables: true,
            ..Work::default()
        };
        assert!(Tables::for_test(&[("a", Ready)], true).are_ready_for(&work));
        assert!(!Tables::for_test(&[("a", Ready), ("b", Absent)], true).are_ready_for(&work));
    }
}
