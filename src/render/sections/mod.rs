//! The tables and sentences about a run that the summary, the page and the live view share.

mod capacity;
mod changes;
mod consumers;
mod diff;
mod events;
mod latency;
mod overview;
mod pipeline;
mod rehearsal;
mod retention;
mod sentences;
mod subject;
mod subscription;
mod waits;

pub use super::cells::or_dash;
pub use capacity::{capacity_answer, capacity_steps, steps_by_rate};
pub use changes::{tables, transactions};
pub use consumers::{consumers, slots};
pub use diff::{diff_counts, diff_findings, diff_remarks, trailing_sequences};
pub use events::{event_name, events, failovers, faults, restarts, server_changes};
pub use latency::{loads, stages, subscriber_first};
pub use overview::overview;
pub use pipeline::{irregularities, passed_over, slowest_recovery};
pub use rehearsal::{answers, copied_tables};
pub use retention::{holders, retaining_slots, retention};
pub use sentences::{heading, not_checked, reason_lines, remarks};
pub use subject::subject_table;
pub use subscription::{growth_text, running_copy, subscribed_tables, tables_ready, troubles};
pub use waits::{Breakdown, TimePart, breakdowns, largest_waits};
