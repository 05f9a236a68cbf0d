//! Finds out, before any row is read, which tables a request is about and how to compare them.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};

use super::choice::choose;
use super::comparer::TableTask;
use super::hashing::HashSettings;
use super::omissions::not_replicated;
use super::pairing::Pairing;
use super::position::{Follower, Position};
use super::side::{Both, SIDES};
use super::sizes::read_sizes;
use super::{DiffRequest, Replica, sequences};
use crate::Error;
use crate::model::DiffReport;
use crate::preflight::{self, CheckStatus};
use crate::server::catalog::{CopyState, Published, Relations, Selection, SyncState, sync_states};
use crate::server::{Server, SubscriptionRow};

pub struct Survey {
    pub tasks: Vec<TableTask>,
    pub position: Position,
    /// This is the subscription's OID.
    pub subscription: Option<u32>,
    /// This has all but the tables.
    pub report: DiffReport,
    /// These are the OIDs of the subscriber's tables, in the order of `tasks`.
    targets: Vec<Option<u32>>,
    states: HashMap<u32, SyncState>,
}

impl Survey {
    pub async fn take(servers: Both<&Server>, request: &DiffRequest) -> Result<Survey> {
        let (publisher, subscriber) = (servers.publisher, servers.subscriber);
        ensure!(
            !publisher.is_same_cluster(subscriber)
                || publisher.facts.database != subscriber.facts.database,
            "the publisher and --subscriber are the same database: name the other one"
        );
        let mut report = DiffReport::default();
        let (publications, position, subscription) = match &request.replica {
            Replica::OfPublications(names) => (names.clone(), Position::Assumed, None),
            Replica::Subscription(name) => {
                let row = preflight::look_up_subscription(subscriber, name).await?;
                let position = position(servers, &row, request, &mut report.warnings).await?;
                (row.publications, position, Some(row.oid))
            }
        };
        for name in &publications {
            let check = preflight::publication(&publisher.facts, name);
            ensure!(check.status != CheckStatus::Failure, check.text);
        }

        let selection = Selection::Publications(publications);
        let (published, received) = tokio::try_join!(
            Published::read(publisher, &selection, &publisher.facts.quoted_role),
            Relations::read_as(subscriber, &subscriber.facts.quoted_role)
        )?;
        let chosen = choose(&published, &request.tables)?;
        ensure!(
            !chosen.is_empty(),
            "no table is published, so there is nothing to compare"
        );
        let mut survey = Survey {
            tasks: Vec::new(),
            position,
            subscription,
            report,
            targets: Vec::new(),
            states: sync_states(subscriber, subscription).await?,
        };
        survey
            .add_tasks(servers, &published, &received, &chosen)
            .await?;

        let has_table_flag = !request.tables.is_empty();
        survey.report.not_replicated = not_replicated(&published, &chosen, has_table_flag);
        let relations = Both {
            publisher: &published.relations,
            subscriber: &received,
        };
        let tables = with_relatives(&published.relations, &chosen);
        let sequences = sequences::compare(servers, relations, &tables, !has_table_flag).await;
        let sequences = sequences.context("cannot compare the sequences")?;
        survey.report.sequences = sequences.trailing;
        survey.report.warnings.extend(sequences.warnings);
        Ok(survey)
    }

    async fn add_tasks(
        &mut self,
        servers: Both<&Server>,
        published: &Published,
        received: &Relations,
        chosen: &HashSet<u32>,
    ) -> Result<()> {
        let hash_settings = HashSettings::find(servers).await?;
        for (table, source) in published.tables() {
            if !chosen.contains(&table.oid) {
                continue;
            }
            let pairing = Pairing {
                published: table,
                source,
                target: received.namesake(source).filter(|it| it.is_table()),
            };
            for side in SIDES {
                pairing.check_rights(side, &servers[side].facts.quoted_role)?;
            }
            let target = pairing.target.map(|target| target.oid);
            let copy_state = match target.and_then(|oid| self.states.get(&oid)) {
                Some(SyncState::Synchronized) => Some(CopyState::Copied),
                Some(_) => Some(CopyState::Waiting),
                None => self.subscription.and(Some(CopyState::Unsubscribed)),
            };
            self.tasks.push(pairing.task(copy_state, &hash_settings)?);
            self.targets.push(target);
        }
        Ok(read_sizes(servers.publisher, &mut self.tasks).await?)
    }
}

/// Withdraws the differences of each table whose copy has begun or ended since the survey.
pub async fn withdraw_where_copied(survey: &Survey, subscriber: &Server) -> Result<(), Error> {
    let states = sync_states(subscriber, survey.subscription).await?;
    for (task, target) in survey.tasks.iter().zip(&survey.targets) {
        if target.is_some_and(|oid| states.get(&oid) != survey.states.get(&oid)) {
            let reason = "the subscription took it up or dropped it meanwhile: compare it again";
            task.result.borrow_mut().withdraw(reason);
        }
    }
    Ok(())
}

async fn position(
    servers: Both<&Server>,
    subscription: &SubscriptionRow,
    request: &DiffRequest,
    warnings: &mut Vec<String>,
) -> Result<Position> {
    ensure!(
        !servers.subscriber.facts.report.standby,
        "--subscriber is a standby, on which no subscription runs: connect to its primary, or \
         stop the writes and use --publication"
    );
    let slot = subscription.slot.as_ref();
    let slot_row = slot.and_then(|slot| servers.publisher.facts.slot(slot));
    if slot.is_none() || slot_row.is_some_and(|row| row.invalidated) {
        let reason = format!(
            "subscription {} has no slot that it could read, so its position is unknown: stop the \
             writes, and use --publication",
            subscription.name
        );
        warnings.push(reason.clone());
        return Ok(Position::Unknown(reason));
    }
    let check = preflight::its_publisher(subscription, servers.subscriber, servers.publisher).await;
    match check.status {
        CheckStatus::Failure if servers.publisher.facts.report.standby => bail!(
            "the publisher is a standby that subscription {} does not read from: connect to the \
             server that it does",
            subscription.name
        ),
        CheckStatus::Failure => bail!(check.text),
        CheckStatus::Warning => warnings.push(check.text),
        CheckStatus::Ok => {}
    }
    let follower = Follower::new(subscription.clone(), request.max_wait);
    Ok(Position::Followed(Box::new(follower)))
}

/// Returns `tables` with the partitioned tables above them, which own their sequences.
fn with_relatives(relations: &Relations, tables: &HashSet<u32>) -> HashSet<u32> {
    let mut all = HashSet::new();
    for table in tables.iter().filter_map(|oid| relations.get(*oid)) {
        all.extend(relations.lineage(table).iter().map(|it| it.oid));
    }
    all
}
