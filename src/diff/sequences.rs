//! Finds the sequences that trail on the subscriber. Replication never advances one.

use std::collections::{HashMap, HashSet};

use postgres_protocol::escape::escape_literal;

use super::side::Both;
use crate::Error;
use crate::model::names::some_of;
use crate::model::{ServerRole, TrailingSequence};
use crate::server::Server;
use crate::server::catalog::{Relation, Relations, ask_each};

/// This lists each sequence with its increment, once for each table that owns it or has it in a
/// default.
const USERS: &str = "
    SELECT seqrelid, seqincrement, users.oid FROM pg_sequence LEFT JOIN (
        SELECT objid, refobjid FROM pg_depend WHERE deptype IN ('a', 'i')
            AND classid = 'pg_class'::regclass AND refclassid = 'pg_class'::regclass
        UNION SELECT refobjid, adrelid FROM pg_depend JOIN pg_attrdef d ON d.oid = objid
            WHERE classid = 'pg_attrdef'::regclass AND refclassid = 'pg_class'::regclass
        ) users (sequence, oid) ON sequence = seqrelid";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct SequenceState {
    last_value: i64,
    is_called: bool,
}

impl SequenceState {
    fn parse(text: &str) -> Option<SequenceState> {
        let (last_value, is_called) = text.split_once(' ')?;
        Some(SequenceState {
            last_value: last_value.parse().ok()?,
            is_called: is_called == "true",
        })
    }

    /// Whether this would give out a value that `other` has given out or passed.
    fn trails(self, other: SequenceState, increment: i64) -> bool {
        let next = |state: SequenceState| {
            i128::from(state.last_value) + i128::from(increment) * i128::from(state.is_called)
        };
        (next(other) - next(self)).signum() == increment.signum().into()
    }
}

#[derive(Default)]
pub struct Sequences {
    pub trailing: Vec<TrailingSequence>,
    pub warnings: Vec<String>,
}

/// Looks at the sequences of the publisher's `tables`, and with `and_unused` at those of no table.
pub async fn compare(
    servers: Both<&Server>,
    relations: Both<&Relations>,
    tables: &HashSet<u32>,
    and_unused: bool,
) -> Result<Sequences, Error> {
    let increments = increments(servers.publisher, tables, and_unused).await?;
    let mut pairs = Vec::new();
    let mut absent = Vec::new();
    for sequence in relations.publisher.all() {
        let Some(increment) = increments.get(&sequence.oid) else {
            continue;
        };
        match relations.subscriber.namesake(sequence) {
            Some(target) => pairs.push((target, *increment)),
            None => absent.push(&sequence.quoted),
        }
    }
    let queries: Vec<String> = pairs.iter().map(|(it, _)| state_sql(it)).collect();
    let (published, applied) = tokio::try_join!(
        ask_each(servers.publisher, &queries),
        ask_each(servers.subscriber, &queries)
    )?;

    let mut found = Sequences::default();
    let mut unreadable: Both<Vec<&str>> = Both::default();
    for (((sequence, increment), published), applied) in pairs.iter().zip(published).zip(applied) {
        let name = &sequence.quoted;
        let Some(published) = published.as_deref().and_then(SequenceState::parse) else {
            unreadable.publisher.push(name);
            continue;
        };
        let Some(applied) = applied.as_deref().and_then(SequenceState::parse) else {
            unreadable.subscriber.push(name);
            continue;
        };
        if applied.trails(published, *increment) {
            found.trailing.push(trailing(name, published, applied));
        }
    }
    for side in [ServerRole::Publisher, ServerRole::Subscriber] {
        if !unreadable[side].is_empty() {
            found.warnings.push(format!(
                "these sequences could not be read on the {side}, which takes SELECT on them: {}",
                some_of(&unreadable[side])
            ));
        }
    }
    if !absent.is_empty() {
        let names = some_of(absent);
        let warning = format!("the subscriber lacks these sequences: {names}");
        found.warnings.push(warning);
    }
    Ok(found)
}

async fn increments(
    publisher: &Server,
    tables: &HashSet<u32>,
    and_unused: bool,
) -> Result<HashMap<u32, i64>, Error> {
    let mut connection = publisher.connect(&[]).await?;
    let mut increments = HashMap::new();
    for row in connection.query(USERS).await? {
        let is_wanted = match row.optional(2)? {
            Some(table) => tables.contains(&table),
            None => and_unused,
        };
        if is_wanted {
            increments.insert(row.get(0)?, row.get(1)?);
        }
    }
    connection.close();
    Ok(increments)
}

fn state_sql(sequence: &Relation) -> String {
    let name = &sequence.quoted;
    format!("SELECT last_value || ' ' || is_called FROM {name}")
}

fn trailing(name: &str, published: SequenceState, applied: SequenceState) -> TrailingSequence {
    let literal = escape_literal(name);
    let not_called = if published.is_called { "" } else { ", false" };
    TrailingSequence {
        name: name.into(),
        publisher: published.last_value.to_string(),
        subscriber: applied.last_value.to_string(),
        setval: format!(
            "SELECT setval({literal}, {}{not_called});",
            published.last_value
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sequence_trails_if_its_next_value_comes_before_the_publishers() {
        for (own, other, increment, trails) in [
            ("1 false", "1 false", 1, false),
            ("1 false", "1 true", 1, true),
            ("5 true", "6 false", 1, false),
            ("9 true", "5 true", 1, false),
            ("-1 true", "-5 true", -1, true),
            ("-9 true", "-5 true", -1, false),
            ("1 true", "9223372036854775807 true", 10, true),
        ] {
            let state = |text| SequenceState::parse(text).unwrap();
            let found = state(own).trails(state(other), increment);
            assert_eq!(found, trails, "{own} and {other}");
        }
    }
}
