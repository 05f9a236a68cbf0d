//! Works out from the two catalogs how a published table is to be compared.

use anyhow::{Result, bail};
use postgres_protocol::escape::escape_identifier;

use super::column::ComparedColumn;
use super::comparer::TableTask;
use super::hashing::HashSettings;
use super::table::{Source, TablePair};
use crate::model::names::some_of;
use crate::model::{DifferenceKind, ServerRole};
use crate::server::catalog::{CopyState, Identity, Index, PublishedTable, Relation, RelationKind};

/// One published table, as the catalogs describe it.
pub struct Pairing<'c> {
    pub published: &'c PublishedTable,
    pub source: &'c Relation,
    /// This is absent if the subscriber has no table of that name.
    pub target: Option<&'c Relation>,
}

impl Pairing<'_> {
    /// Fails unless `role` can read every row of the table on that side.
    pub fn check_rights(&self, side: ServerRole, role: &str) -> Result<()> {
        let relation = match (side, self.target) {
            (ServerRole::Publisher, _) => self.source,
            (ServerRole::Subscriber, Some(target)) => target,
            (ServerRole::Subscriber, None) => return Ok(()),
        };
        let (name, rights) = (&relation.quoted, &relation.role_rights);
        if rights.is_under_row_security {
            bail!(
                "row-level security may hide rows of {name} from role {role} on the {side}: use a \
                 role that it does not apply to, or run ALTER ROLE {role} BYPASSRLS"
            );
        }
        // A grant on single columns does not cover `xmin`.
        if !rights.may_read_whole_table() {
            bail!(
                "role {role} may not read {name} on the {side}: grant it USAGE on the schema and \
                 SELECT on the table, or run GRANT pg_read_all_data TO {role}"
            );
        }
        Ok(())
    }

    /// `copy_state` is that of the subscriber's table, where a subscription is to bring it.
    pub fn task(
        &self,
        copy_state: Option<CopyState>,
        hash_settings: &HashSettings,
    ) -> Result<TableTask> {
        let mut table = TablePair {
            name: self.source.quoted.clone(),
            hash_settings: hash_settings.clone(),
            ..TablePair::default()
        };
        table.sources.publisher = Source {
            row_filter: self.row_filter()?,
            ..source(self.source)
        };
        let Some(target) = self.target else {
            let note = "the subscriber has no such table";
            return Ok(uncompared(table, DifferenceKind::Missing, note));
        };
        if copy_state == Some(CopyState::Waiting) {
            let note = "its initial copy is not finished";
            return Ok(uncompared(table, DifferenceKind::Undecided, note));
        }

        table.sources.subscriber = source(target);
        let notes = self.notes(target, copy_state);
        let mut names = Vec::new();
        for column in &self.source.columns {
            if self.published.sends(&column.name) {
                let received = target.column(&column.name);
                let compared = ComparedColumn::new(column, received, hash_settings);
                table.columns.push(compared);
                names.push(column.name.as_str());
            }
        }
        let key = self.key(target);
        for column in &key {
            table
                .key
                .extend(names.iter().position(|name| name == column));
        }
        table.is_indexed = key.first().is_some_and(|first| {
            let mut indexes = target.indexes.iter();
            indexes.any(|index| begins_with(index, first))
        });

        Ok(TableTask::new(table, notes))
    }

    fn row_filter(&self) -> Result<Option<String>> {
        let mut filters = Vec::new();
        for filter in &self.published.row_filters {
            let Some(sql) = &filter.sql else {
                bail!(
                    "cannot read the row filter of {}, which is locked: try again",
                    self.source.quoted
                );
            };
            filters.push(format!("({sql})"));
        }
        Ok((!filters.is_empty()).then(|| filters.join(" OR ")))
    }

    /// Returns columns that are unique on the publisher and that both servers have, if any are.
    /// The replica identity comes first, since the subscriber has an index for that.
    fn key(&self, target: &Relation) -> Vec<&str> {
        let mut keys = Vec::new();
        if let Identity::Key(key) = self.source.identity() {
            keys.push(key);
        }
        let mut indexes: Vec<&Index> = self.source.indexes.iter().collect();
        indexes.sort_by_key(|index| (!index.is_primary, &index.name));
        for index in indexes {
            if index.is_unique && !index.is_partial {
                let columns = index.columns.iter().map(Option::as_deref);
                keys.extend(columns.collect::<Option<Vec<&str>>>());
            }
        }
        let is_usable = |name: &&str| {
            self.published.sends(name)
                && self.source.column(name).is_some_and(|it| it.not_null)
                && target.column(name).is_some()
        };
        keys.retain(|key| key.iter().all(is_usable));
        keys.into_iter().next().unwrap_or_default()
    }

    /// Returns what is bound to make rows differ, now or later.
    fn notes(&self, target: &Relation, copy_state: Option<CopyState>) -> Vec<String> {
        let mut notes = Vec::new();
        if copy_state == Some(CopyState::Unsubscribed) {
            notes.push(
                "the subscription skips it: run ALTER SUBSCRIPTION … REFRESH PUBLICATION".into(),
            );
        }
        let sent = self.published.columns.iter();
        let absent: Vec<&String> = sent.filter(|name| target.column(name).is_none()).collect();
        if !absent.is_empty() {
            notes.push(format!(
                "the subscriber lacks these columns: {}",
                some_of(absent)
            ));
        }
        let unpublished = self.published.operations.left_out();
        if !unpublished.is_empty() {
            notes.push(format!(
                "it is published without {}",
                unpublished.join(", ")
            ));
        }
        notes
    }
}

fn source(relation: &Relation) -> Source {
    let schema = escape_identifier(&relation.schema);
    let name = escape_identifier(&relation.name);
    Source {
        name: format!("{schema}.{name}"),
        is_partitioned: relation.kind == RelationKind::PartitionedTable,
        row_filter: None,
    }
}

fn uncompared(table: TablePair, kind: DifferenceKind, note: &str) -> TableTask {
    TableTask {
        all_rows_are: Some(kind),
        ..TableTask::new(table, vec![note.into()])
    }
}

fn begins_with(index: &Index, column: &str) -> bool {
    let first = index.columns.first().and_then(Option::as_deref);
    index.method == "btree" && !index.is_partial && first == Some(column)
}
