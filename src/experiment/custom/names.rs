//! A custom experiment makes these beside the user's objects.

/// This slot holds the backlog, and is only ever copied.
pub const BACKLOG_SLOT: &str = "walsoak_backlog";
/// The last commit of a backlog puts a row into this table.
pub const END_TABLE: &str = "public.walsoak_end";
