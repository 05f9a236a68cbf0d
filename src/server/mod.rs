//! A publisher or a subscriber: our sessions on it, what it is like, and what we make and remove.

mod activity;
mod alterations;
mod backoff;
pub mod catalog;
pub mod database;
mod exclusive;
mod facts;
mod find_objects;

mod handle;
mod link;
pub mod lock_demand;
mod object;
mod objects;
mod other_hosts;
mod poll;
mod publishers;
pub mod rehearsal_subscription;
mod route;
mod run_lock;
mod run_objects;
mod schema;
mod slot_readers;
mod standby_names;
mod start_command;
mod strays;
mod subscriber;
pub mod subscription;
mod subscription_row;
mod subscription_status;
mod sync_slots;
mod their_publication;
mod timeline;
mod xid;

pub use activity::{
    HOLDS_WAL_AFTER, PROCESS_DESCRIPTION, oldest_open_transaction, reads_publications,
};
pub use backoff::Backoff;
pub use exclusive::{is_lock_refusal, lock_tables_sql, only};
pub use facts::{Facts, Topic};
pub use handle::{Endpoint, Server};
pub use link::Link;
pub use objects::{Inventory, Object, ObjectList};
pub use other_hosts::OtherHost;
pub use poll::{PositionPoll, SlotPoller, poll_position, poll_slots, within_answer_limit};
pub use publishers::foreign_publishers;
pub use route::failed_over;
pub use run_lock::{LivingRun, take_over_writer};
pub use run_objects::RunObjects;
pub use schema::{create_publication, end_of_writes, flush_sql};
pub use slot_readers::{Reading, SlotReader, slot_readers};
pub use standby_names::is_synchronous_standby;
pub use strays::Strays;
pub use subscriber::Subscriber;
pub use subscription_row::{SubscriptionRow, all_subscriptions};
pub use subscription_status::{
    ApplyWorker, SyncWorker, WorkerActivity, poll_errors, poll_workers, prepare_worker_poll,
};
pub use their_publication::{TheirPublication, withdraw_tables};
pub use timeline::{read_history, switch_point};
pub use xid::next_xid;
