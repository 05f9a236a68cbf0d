//! Gets a rehearsal as far as a disabled subscription in a database with the publisher's schema.
//! Nothing is made on the publisher meanwhile.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result, bail};

use super::programs::Programs;
use super::relay::Relay;
use crate::model::names::{first_of, some_of};
use crate::model::{Note, RehearsalProblem, RehearsalReport, RehearsalSlot};
use crate::plan::{Plan, RehearsalPlan, SlotPlan, Source};
use crate::preflight::{self, Check, CheckStatus, Inspection, Migration};
use crate::server::catalog::{Published, Selection};
use crate::server::database::{Locale, create_database};
use crate::server::{
    Endpoint, Object, ObjectList, Server, Subscriber, SubscriptionRow, poll_slots,
    rehearsal_subscription,
};

/// A warning quotes this many errors of a schema that was loaded in spite of them.
const QUOTED_ERRORS: usize = 5;

/// What getting ready has shown, unless it could not be done at all.
pub enum Readiness {
    Ready(Box<Inspection>),
    NotReady(Vec<RehearsalProblem>),
}

pub struct Preparation<'a> {
    pub plan: &'a Plan,
    pub rehearsal: &'a RehearsalPlan,
    pub publisher: &'a Arc<Server>,
    /// This is the subscriber in the database that the user named, which is left as it is.
    pub host: &'a Subscriber,
    pub relay: &'a Relay<'a>,
    pub report: RehearsalReport,
    pub warnings: Vec<String>,
}

impl Preparation<'_> {
    pub async fn run(&mut self) -> Result<Readiness> {
        let checks = preflight::rehearsal::checks(self.publisher, self.host, self.plan).await;
        let refusals = self.record_checks(checks);
        if !refusals.is_empty() {
            let texts: Vec<String> = refusals.into_iter().map(|check| check.text).collect();
            bail!(texts.join("\n"));
        }
        let given = self.rehearsal.pg_dump.as_deref();
        let programs = Programs::find(given, self.publisher.facts.major, &self.host.server).await?;
        self.say_what_a_kill_leaves();

        self.info(format!(
            "reading the schema with pg_dump {}",
            programs.major
        ));
        let left_out = self.unreadable_tables().await?;
        let schema = programs.dump(self.publisher, &left_out).await?;
        let database = self
            .make_database()
            .await
            .context("cannot make the rehearsal's database")?;
        self.info(format!(
            "loading the schema into database {}",
            database.run_id
        ));
        let mut problems = Vec::from_iter(self.load_schema(&programs, &schema, &database).await?);
        if problems.is_empty() {
            problems = self.check_tables(&database).await;
        }
        if !problems.is_empty() {
            return Ok(Readiness::NotReady(problems));
        }
        let inspection = self.subscribe(database).await?;
        self.report.ready = Some(true);
        Ok(Readiness::Ready(Box::new(inspection)))
    }

    /// Passes the warnings on, and returns the failures.
    fn record_checks(&mut self, mut checks: Vec<Check>) -> Vec<Check> {
        for check in &checks {
            match check.status {
                CheckStatus::Ok => {}
                CheckStatus::Warning => self.warn(check.name, &check.text),
                CheckStatus::Failure => self.fail(check.name),
            }
        }
        checks.retain(|check| check.status == CheckStatus::Failure);
        checks
    }

    fn info(&self, text: String) {
        self.relay.say(Note::Info(text));
    }

    fn warn(&mut self, name: &str, text: &str) {
        let text = format!("{name}: {text}");
        self.report.warnings.push(name.into());
        self.warnings.push(text.clone());
        self.relay.say(Note::Warning(text));
    }

    fn fail(&mut self, name: &str) {
        self.report.ready = Some(false);
        self.report.failures.push(name.into());
    }

    fn say_what_a_kill_leaves(&self) {
        let id = self.publisher.run_id;
        let slots = format!(
            "if walsoak is killed, slot {}_… and the pg_…_sync_… slots of an unfinished copy stay \
             on the publisher and keep retaining WAL",
            id.subscription_slot()
        );
        self.info(if self.host.server.cluster.is_some() {
            format!("{slots}. `walsoak clean PUBLISHER` removes them")
        } else {
            format!(
                "{slots}, and database {id} stays on the subscriber with its subscription running. \
                 `walsoak clean PUBLISHER --subscriber CONNINFO` removes them"
            )
        });
        if !self.plan.load_command.is_empty() {
            self.info("if walsoak is killed, the command goes on too".into());
        }
    }

    fn publications(&self) -> &[String] {
        match &self.plan.source {
            Source::Publications(names) => names,
            Source::Nothing | Source::OwnPublication => &[],
        }
    }

    fn selection(&self) -> Selection {
        Selection::Publications(self.publications().to_vec())
    }

    /// pg_dump locks every table, which takes SELECT. This returns a pattern for each table that it
    /// cannot lock and the subscription does not need.
    async fn unreadable_tables(&mut self) -> Result<Vec<String>> {
        let role = &self.publisher.facts.quoted_role;
        let published = Published::read(self.publisher, &self.selection(), role).await;
        let published = published.context("cannot list the published tables")?;
        let relations = &published.relations;
        let mut needed = HashSet::new();
        for (_, table) in published.tables() {
            for leaf in relations.leaves(table) {
                needed.extend(relations.lineage(leaf).iter().map(|member| member.oid));
            }
        }
        if needed.is_empty() {
            bail!(
                "publication {} has no table: is this the right database?",
                some_of(self.publications())
            );
        }

        let mut names = Vec::new();
        let mut patterns = Vec::new();
        for table in relations.all() {
            let is_readable = table.role_rights.may_read_whole_table();
            if table.is_table() && !is_readable && !needed.contains(&table.oid) {
                names.push(&table.quoted);
                patterns.push(format!(
                    "{}.{}",
                    literal_pattern(&table.schema),
                    literal_pattern(&table.name)
                ));
            }
        }
        if !names.is_empty() {
            let text = format!(
                "{}. They are not published and role {role} may not read them, so the rehearsal's \
                 schema lacks them. If a foreign key or a view needs one, grant SELECT on it",
                some_of(names)
            );
            self.warn("unreadable tables", &text);
        }
        Ok(patterns)
    }

    async fn make_database(&mut self) -> Result<Server> {
        let host = &self.host.server;
        let id = host.run_id;
        let mut on_publisher = self.publisher.admin().await?;
        let locale = Locale::read(&mut on_publisher).await?;
        on_publisher.close();

        host.objects.add(Object::Database(id));
        let mut admin = host.admin().await?;
        if let Some(refusal) = create_database(&mut admin, id, &locale).await? {
            let text = format!(
                "the subscriber refuses the publisher's encoding or locale, so the rehearsal uses the \
                 subscriber's own: {refusal}"
            );
            self.warn("locale", &text);
        }
        admin.close();
        let endpoint = Endpoint {
            settings: host.settings.with_database(&id.to_string()),
            cluster: host.cluster.clone(),
            pair: None,
        };
        Ok(Server::find(&endpoint, id, ObjectList::default()).await?)
    }

    async fn load_schema(
        &mut self,
        programs: &Programs,
        schema: &[u8],
        database: &Server,
    ) -> Result<Option<RehearsalProblem>> {
        let mut loaded = programs
            .load(schema, database, !self.rehearsal.allow_schema_errors)
            .await?;
        if loaded.has_stopped {
            self.fail("schema");
            let error = loaded.complaints.pop().unwrap_or_default();
            return Ok(Some(RehearsalProblem::SchemaNotLoaded { error }));
        }
        if !loaded.complaints.is_empty() {
            self.warn("schema", &first_of(loaded.complaints, QUOTED_ERRORS));
        }
        Ok(None)
    }

    async fn check_tables(&mut self, database: &Server) -> Vec<RehearsalProblem> {
        let migration = Migration {
            publisher: self.publisher,
            selection: self.selection(),
            subscriber: Some(database),
            subscription: None,
        };
        let checks = migration.check_tables().await;
        let mut problems = Vec::new();
        for Check { name, text, .. } in self.record_checks(checks) {
            problems.push(RehearsalProblem::CheckFailed { name, text });
        }
        problems
    }

    /// The subscription is made before its slot, whose name holds its OID.
    async fn subscribe(&mut self, database: Server) -> Result<Inspection> {
        let id = database.run_id;
        let mut subscriber = Subscriber::new(database, self.publisher, self.plan);
        let mut admin = subscriber.server.admin().await?;
        let created =
            rehearsal_subscription::create(&mut admin, id, &subscriber.link, self.publications());
        if let Err(error) = created.await {
            bail!(
                "cannot subscribe: {error}\nIf the subscriber cannot reach the publisher as walsoak does, pass --publisher-address"
            );
        }
        let triggers = rehearsal_subscription::firing_triggers(&mut admin).await?;
        if !triggers.is_empty() && !self.rehearsal.allow_triggers {
            self.fail("triggers");
            bail!(
                "the rehearsal would fire trigger {}, enabled ALWAYS or for a REPLICA. A trigger can \
                 act beyond its database: if these are safe to fire a second time, pass --allow-triggers",
                some_of(triggers)
            );
        }

        let row = SubscriptionRow::by_name(&mut admin, &id.to_string()).await?;
        let mut row = row.context("the rehearsal's subscription was dropped")?;
        let slot = RehearsalSlot {
            run: id,
            subscription_oid: row.oid,
            system_id: self
                .host
                .server
                .system_id()
                .context("the subscriber has no system identifier")?,
        };
        self.refuse_namesakes(slot).await?;
        rehearsal_subscription::set_slot(&mut admin, slot).await?;
        admin.close();
        row.slot = Some(slot.to_string());
        subscriber.existing = Some(row);

        let mut plan = self.plan.clone();
        // Our reader reads a copy of the slot, as it does for any subscription that it follows.
        plan.slot = SlotPlan::Copy(slot.to_string());
        plan.subscriber.get_or_insert_default().subscription = Some(id.to_string());
        Ok(Inspection {
            plan,
            publisher: self.publisher.clone(),
            subscriber: Some(Arc::new(subscriber)),
            checks: Vec::new(),
        })
    }

    /// A clone of the subscriber can have given a subscription the same OID. Ours would then replace
    /// that one's slots, and so would our cleanup.
    async fn refuse_namesakes(&self, slot: RehearsalSlot) -> Result<()> {
        let mut admin = self.publisher.admin().await?;
        let slots = poll_slots(&mut admin).await?;
        admin.close();
        if let Some(theirs) = slots.iter().find(|other| slot.has_sync_slot(&other.name)) {
            bail!(
                "slot {} is another subscription's, and has a name that the rehearsal's could use. \
                 Run again, which gives it another OID",
                theirs.name
            );
        }
        Ok(())
    }
}

/// Within double quotes, no character of a pattern for pg_dump is special.
fn literal_pattern(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
