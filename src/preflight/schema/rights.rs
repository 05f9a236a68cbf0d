//! Whether the roles of a subscription may [read and write] its tables.
//!
//! [read and write]: https://www.postgresql.org/docs/current/logical-replication-security.html

use super::findings::{Findings, Rule};
use super::pair::TablePair;
use crate::server::catalog::{Published, PublishedTable, Relation, Rights};

const MAY_NOT_READ: Rule = Rule::failure(
    "SELECT on the publisher",
    "The initial copy will stop at a table that its role cannot read: grant that on the publisher",
);
const MIGHT_NOT_READ: Rule = Rule::warning(
    "SELECT on the publisher",
    "If a subscription logs in as this role, its initial copy will stop: grant that on the \
     publisher",
);
const HIDES_ROWS: Rule = Rule::warning(
    "row security on the publisher",
    "The initial copy will silently leave out the rows that the policies hide from its role: let \
     it see them all",
);
const MAY_NOT_WRITE: Rule = Rule::failure(
    "rights on the subscriber",
    "The copy or the apply will stop for lack of these: grant them on the subscriber",
);
const NEEDS_RUN_AS_OWNER: Rule = Rule::warning(
    "rights on the subscriber",
    "A subscription acts as each table's owner, and this role cannot: make it WITH (run_as_owner = \
     true), or let the role own the tables",
);
const ROW_SECURITY: Rule = Rule::failure(
    "row security on the subscriber",
    "The copy and the apply refuse a table whose policies hold for their role, whatever those \
     allow: exempt the role",
);

/// `is_certain` says whether the copy is known to log in as the role whose rights were read.
pub fn check_reading(
    publisher: &Published,
    sent: &PublishedTable,
    source: &Relation,
    is_certain: bool,
    findings: &mut Findings,
) {
    let rule = if is_certain {
        MAY_NOT_READ
    } else {
        MIGHT_NOT_READ
    };
    let (role, table) = (&publisher.role, &source.quoted);
    if !source.role_rights.may_use_schema {
        lacks_usage(rule, source, role, findings);
    }
    let mut needed = sent.columns.iter().collect::<Vec<_>>();
    needed.extend(sent.row_filters.iter().flat_map(|filter| &filter.columns));
    let mut columns = source.columns.iter();
    if columns.any(|column| !column.role_may_select && needed.contains(&&column.name)) {
        findings.add_with_sql(rule, table, format!("GRANT SELECT ON {table} TO {role}"));
    }
    if source.role_rights.is_under_row_security {
        findings.add_with_sql(HIDES_ROWS, table, format!("ALTER ROLE {role} BYPASSRLS"));
    }
}

/// `knows_owner` says whether the subscription is owned by the role whose rights were read.
pub fn check_writing(pair: &TablePair, knows_owner: bool, findings: &mut Findings) {
    let (subscriber, target) = (pair.subscriber, pair.target);
    let role = &subscriber.role;
    // PostgreSQL 14 checks nothing, since only a superuser may own a subscription there.
    if subscriber.major < 15 {
        return;
    }
    if knows_owner && !target.role_rights.may_use_schema {
        lacks_usage(MAY_NOT_WRITE, target, role, findings);
    }
    let acts_as_table_owner = match &subscriber.subscription {
        Some(subscription) => !subscription.run_as_owner,
        None => subscriber.major >= 16,
    };
    if !acts_as_table_owner {
        if knows_owner {
            check_role(pair, role, &target.role_rights, findings);
        }
        return;
    }
    if target.role_may_become_owner || !knows_owner {
        return check_role(pair, &target.quoted_owner, &target.owner_rights, findings);
    }
    let has_another_way = subscriber.subscription.is_none()
        && lacking(pair, &target.role_rights).is_empty()
        && !target.role_rights.is_under_row_security;
    if has_another_way {
        return findings.add(NEEDS_RUN_AS_OWNER, &target.quoted);
    }
    let (table, owner) = (&target.quoted, &target.quoted_owner);
    let subject = format!("{table} ({role} cannot SET ROLE to its owner {owner})");
    let sql = format!("ALTER TABLE {table} OWNER TO {role}");
    findings.add_with_sql(MAY_NOT_WRITE, subject, sql);
}

fn check_role(pair: &TablePair, role: &str, rights: &Rights, findings: &mut Findings) {
    let table = &pair.target.quoted;
    let lacking = lacking(pair, rights).join(", ");
    if !lacking.is_empty() {
        let sql = format!("GRANT {lacking} ON {table} TO {role}");
        findings.add_with_sql(MAY_NOT_WRITE, format!("{table} ({lacking})"), sql);
    }
    if rights.is_under_row_security {
        findings.add_with_sql(ROW_SECURITY, table, format!("ALTER ROLE {role} BYPASSRLS"));
    }
}

/// Returns the privileges that the published operations need, and `rights` lacks.
fn lacking<'r>(pair: &TablePair, rights: &'r Rights) -> Vec<&'r str> {
    let operations = pair.sent.operations;
    let mut lacking: Vec<&str> = rights.lacks.iter().map(String::as_str).collect();
    lacking.retain(|privilege| match *privilege {
        "SELECT" => operations.need_identity(),
        "INSERT" => pair.gets_new_rows(),
        "UPDATE" => operations.update,
        "DELETE" => operations.delete,
        _ => operations.truncate,
    });
    lacking
}

fn lacks_usage(rule: Rule, table: &Relation, role: &str, findings: &mut Findings) {
    let subject = format!("{} (USAGE on its schema)", table.quoted);
    let sql = format!("GRANT USAGE ON SCHEMA {} TO {role}", table.quoted_schema);
    findings.add_with_sql(rule, subject, sql);
}
