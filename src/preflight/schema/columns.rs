//! Whether the subscriber's columns and constraints take the rows that are sent.

use super::findings::{Findings, Rule};
use super::pair::TablePair;
use super::type_fit::{Fit, has_same_binary_form, text_fit};
use crate::server::catalog::{Column, Index, Relation};

const MISSING: Rule = Rule::failure(
    "missing columns",
    "The copy and the apply stop at a column that the subscriber lacks: add it there",
);
const GENERATED: Rule = Rule::failure(
    "generated on the subscriber",
    "The copy and the apply cannot write to a generated column: leave it out of the publication, \
     or make it an ordinary column on the subscriber",
);
const NARROWER: Rule = Rule::failure(
    "narrower types",
    "The first value that the subscriber's type refuses will stop the copy or the apply: give it \
     the publisher's type",
);
const LACKS_LABELS: Rule = Rule::failure(
    "missing enum labels",
    "The first row with such a label will stop the copy or the apply: add it on the subscriber \
     with ALTER TYPE … ADD VALUE",
);
const NOT_BINARY: Rule = Rule::failure(
    "binary types",
    "The subscription has binary = true, with which one type cannot read another's values: make \
     the types equal, or turn that off",
);
const DOUBTFUL: Rule = Rule::warning(
    "different types",
    "The subscriber's type may round, change or refuse some values: make sure that yours fit, or \
     give it the publisher's type",
);
const EXTRA_NOT_NULL: Rule = Rule::failure(
    "extra NOT NULL columns",
    "The publisher sends no value for them, so the first row will stop the copy or the apply: on \
     the subscriber, give each a default or allow NULL",
);
const NOT_GENERATED: Rule = Rule::warning(
    "generated columns",
    "Their values are not replicated, and the subscriber does not compute them: make them \
     generated columns there too",
);
const OWN_CONSTRAINTS: Rule = Rule::warning(
    "subscriber's constraints",
    "The publisher does not enforce them, and a row that breaks one will stop the copy or the \
     apply: add them on the publisher, or drop them on the subscriber until the cutover",
);

pub fn check(pair: &TablePair, findings: &mut Findings) {
    // The copy of PostgreSQL 14 knows nothing of column lists.
    let copies_every_column = pair.subscriber.major < 15 && pair.is_yet_to_be_copied();
    for column in &pair.source.columns {
        let twin = pair.target.column(&column.name);
        if pair.sent.sends(&column.name) || (copies_every_column && !column.is_generated) {
            sent_column(pair, column, twin, findings);
        } else if column.is_generated && twin.is_some_and(|twin| !twin.is_generated) {
            findings.add(NOT_GENERATED, full_name(pair.source, column));
        }
    }
    if pair.gets_new_rows() {
        for column in &pair.target.columns {
            let is_filled =
                pair.sent.sends(&column.name) || column.has_default || column.data_type.has_default;
            if column.not_null && !is_filled {
                let sql = alter(pair.target, column, "DROP NOT NULL");
                findings.add_with_sql(EXTRA_NOT_NULL, full_name(pair.target, column), sql);
            }
        }
    }
    own_constraints(pair, findings);
}

fn sent_column(pair: &TablePair, column: &Column, twin: Option<&Column>, findings: &mut Findings) {
    let table = pair.target;
    let sent = &column.data_type;
    let Some(twin) = twin else {
        let sql = format!(
            "ALTER TABLE {} ADD {} {}",
            table.quoted, column.quoted, sent.sql
        );
        return findings.add_with_sql(MISSING, full_name(table, column), sql);
    };
    if twin.is_generated {
        let sql = alter(table, twin, "DROP EXPRESSION");
        return findings.add_with_sql(GENERATED, full_name(table, twin), sql);
    }
    if twin.not_null && !column.not_null {
        let subject = format!("{} (NOT NULL)", full_name(table, twin));
        findings.add(OWN_CONSTRAINTS, subject);
    }

    let own = &twin.data_type;
    let subject = || {
        let name = full_name(table, twin);
        if sent.sql == own.sql {
            return format!("{name} ({} is defined differently)", own.sql);
        }
        format!("{name} ({} to {})", sent.sql, own.sql)
    };
    if let Some(subscription) = &pair.subscriber.subscription
        && subscription.binary
        && !has_same_binary_form(sent, own)
    {
        let name = &subscription.quoted_name;
        let sql = format!("ALTER SUBSCRIPTION {name} SET (binary = false)");
        findings.add_with_sql(NOT_BINARY, subject(), sql);
    }
    match text_fit(sent, own) {
        Fit::Fits => {}
        Fit::Doubtful => findings.add(DOUBTFUL, subject()),
        Fit::Narrower if sent.sql == own.sql => findings.add(NARROWER, subject()),
        Fit::Narrower => {
            let change = format!("TYPE {0} USING {1}::text::{0}", sent.sql, twin.quoted);
            findings.add_with_sql(NARROWER, subject(), alter(table, twin, &change));
        }
        Fit::LacksLabels(labels) => {
            let subject = format!("{} ({} lacks {labels})", full_name(table, twin), own.sql);
            findings.add(LACKS_LABELS, subject);
        }
    }
}

/// An expression cannot be read without a lock, so what has one is compared by its name.
fn own_constraints(pair: &TablePair, findings: &mut Findings) {
    let (source, target) = (pair.source, pair.target);
    for name in &target.checks {
        if !source.checks.contains(name) {
            findings.add(OWN_CONSTRAINTS, format!("{} (CHECK {name})", target.quoted));
        }
    }
    for index in &target.indexes {
        let mut columns = index.columns.iter().flatten();
        // A column that is not sent keeps rows apart by its default or by NULL, unless it is constant.
        let is_constant = |name: &str| {
            target
                .columns
                .iter()
                .any(|column| column.name == name && column.has_constant_default)
        };
        let can_collide = columns.all(|name| pair.sent.sends(name) || is_constant(name));
        if (index.is_unique || index.is_exclusion)
            && can_collide
            && !source.indexes.iter().any(|other| implies(other, index))
        {
            let kind = if index.is_unique { "UNIQUE" } else { "EXCLUDE" };
            let subject = format!("{} ({kind} {})", target.quoted, index.name);
            findings.add(OWN_CONSTRAINTS, subject);
        }
    }
}

/// Whether rows that satisfy the publisher's index also satisfy the subscriber's.
fn implies(source: &Index, target: &Index) -> bool {
    if source.is_exclusion || source.is_partial || source.columns.contains(&None) {
        return source.name == target.name && (source.is_unique || source.is_exclusion);
    }
    let mut columns = source.columns.iter();
    source.is_unique && columns.all(|column| target.columns.contains(column))
}

pub fn full_name(table: &Relation, column: &Column) -> String {
    format!("{}.{}", table.quoted, column.quoted)
}

fn alter(table: &Relation, column: &Column, change: &str) -> String {
    format!(
        "ALTER TABLE {} ALTER {} {change}",
        table.quoted, column.quoted
    )
}
