//! A program is exactly what a case does. walsoak runs it, and a script spells it out.

use std::fmt;

use super::case::{Consumers, Side, Table};

#[derive(Debug, Clone, PartialEq)]
pub struct Program {
    pub publisher_setup: Vec<String>,
    /// This is empty without a subscription.
    pub subscriber_setup: Vec<String>,
    pub consumers: Consumers,
    /// After the last, every transaction has ended and the consumers have read everything.
    pub actions: Vec<Action>,
    pub checks: Vec<TableCheck>,
    /// This is about how many changes the actions make, TOAST chunks included.
    pub changes: u32,
}

/// While the consumers are connected, they catch up after each action.
#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    /// The session with this index runs one statement.
    Sql(usize, String),
    Connect,
    Confirm,
    Disconnect,
    Restart(Side),
    Crash(Side),
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Action::Sql(session, sql) => write!(f, "Session {}: {sql}", session + 1),
            Action::Connect => f.write_str("The consumer connects, and follows each step."),
            Action::Confirm => f.write_str("The consumer confirms what it has read."),
            Action::Disconnect => f.write_str("The consumer disconnects."),
            Action::Restart(side) => write!(f, "The {side} is restarted."),
            Action::Crash(side) => write!(f, "The {side} is stopped at once, and started."),
        }
    }
}

/// What a consumer must have of one table in the end.
#[derive(Debug, Clone, PartialEq)]
pub struct TableCheck {
    pub table: Table,
    /// Rows with a smaller id, whatever its sign, come from transactions that began before the
    /// table's place in the publication last changed. They are not compared.
    pub first_id: u32,
    pub publisher_query: String,
    pub subscriber_query: String,
}
