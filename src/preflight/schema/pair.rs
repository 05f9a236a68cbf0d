//! A published table, and the table that receives it.

use crate::server::catalog::{
    CopyState, Published, PublishedTable, Receiving, Relation, RelationKind,
};

pub struct TablePair<'s> {
    pub publisher: &'s Published,
    pub subscriber: &'s Receiving,
    pub sent: &'s PublishedTable,
    pub source: &'s Relation,
    pub target: &'s Relation,
}

impl<'s> TablePair<'s> {
    pub fn is_yet_to_be_copied(&self) -> bool {
        self.subscriber.copy_state(self.target) != CopyState::Copied
    }

    pub fn gets_new_rows(&self) -> bool {
        self.sent.operations.insert || self.is_yet_to_be_copied()
    }

    /// Returns the subscriber's tables that the rows end up in.
    pub fn target_leaves(&self) -> Vec<&'s Relation> {
        let mut leaves = self.subscriber.relations.leaves(self.target);
        leaves.retain(|leaf| leaf.kind == RelationKind::Table);
        leaves
    }
}
