//! Finds where one timeline branched off another.

use crate::connect::Connection;
use crate::{Error, Lsn};

/// Returns the history file of `timeline`. It takes a replication connection.
pub async fn read_history(connection: &mut Connection, timeline: u32) -> Result<String, Error> {
    let command = format!("TIMELINE_HISTORY {timeline}");
    connection.query_one(&command).await?.get(1)
}

/// Returns where `timeline` ends in a history file. Each line of that has an ancestor, the LSN at
/// which it was left, and a reason (`readTimeLineHistory` in timeline.c).
pub fn switch_point(history: &str, timeline: u32) -> Option<Lsn> {
    for line in history.lines() {
        let mut fields = line.split_whitespace();
        if fields.next() == Some(&timeline.to_string()) {
            return fields.next()?.parse().ok();
        }
    }
    None
}
