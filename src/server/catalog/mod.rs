//! The user's tables as plain values: [`Published`] for a publisher, and [`Receiving`] for a
//! subscriber.
//!
//! The queries read catalogs that every role may read. They call no function that opens a table,
//! such as `pg_get_publication_tables` or `pg_get_constraintdef`, since that would wait for a lock.
//! What cannot be known without opening one goes through `probe`.

mod bound;
mod data_type;
mod probe;
mod publication;
mod published;
mod query;
mod receiving;
mod relation;
mod relations;

pub use bound::{Bound, BoundValue};
pub use data_type::{DataType, TypeKind};
pub use probe::ask_each;
pub use publication::PublishedTable;
pub use published::{Published, Selection};
pub use receiving::{Contents, CopyState, Receiving, SyncState, sync_states};
pub use relation::{Column, Identity, Index, Relation, RelationKind, Rights};
pub use relations::Relations;
