//! Puts the evidence against a suspect into words, with the remedy.

use postgres_protocol::escape::escape_identifier;

use super::cause::{errors_behind, looked_up_rows, seconds_per_row, stopping_conflicts};
use super::suspect::Suspect;
use crate::diagnose::diagnosis::{Cause, Diagnosis};
use crate::diagnose::evidence::Subject;
use crate::model::names::{first_of, some_of};
use crate::model::units::{Size, counted, grouped, seconds};
use crate::model::{Activity, Episode, EpisodeTransaction, HeldWal};

/// A sentence names this many tables, sessions or wait events.
const NAMED: usize = 3;

/// A suspect, with all that may be said about it.
struct Case<'a> {
    suspect: &'a Suspect<'a>,
    episode: &'a Episode,
    subject: &'a Subject<'a>,
    /// This is how long its samples last, as in `14 s`.
    time: String,
}

pub fn describe(suspect: &Suspect<'_>, episode: &Episode, subject: &Subject<'_>) -> Diagnosis {
    let case = Case {
        suspect,
        episode,
        subject,
        time: seconds(suspect.seconds()),
    };
    let (mut evidence, remedy) = match suspect.cause {
        Cause::Lock => case.lock(),
        Cause::NoIndex => case.no_index(),
        Cause::Trigger => case.trigger(),
        Cause::Conflict | Cause::ApplyError => case.errors(),
        Cause::Disabled => case.disabled(),
        Cause::Disconnected => case.disconnected(),
        Cause::InitialCopy => case.initial_copy(),
        Cause::SubscriberIo => case.subscriber_io(),
        Cause::ApplyCpu => case.apply_cpu(),
        Cause::LargeTransaction => case.large_transaction(),
        Cause::Spill | Cause::UnpublishedWal | Cause::WalsenderCpu => case.decoding(),
        Cause::StandbyWait => case.standby_wait(),
        Cause::OpenTransaction => case.open_transaction(),
        Cause::Network => case.network(),
        Cause::Server => case.outage("publisher"),
        Cause::SubscriberDown => case.outage("subscriber"),
        Cause::EarlierBacklog => case.earlier_backlog(),
        _ => case.unexplained(),
    };
    if episode.peak_lag_seconds >= suspect.delay_seconds() / 2.0 {
        evidence += &format!(
            " In this episode the lag reached {}.",
            seconds(episode.peak_lag_seconds)
        );
    }
    Diagnosis {
        cause: suspect.cause,
        consumer: subject.id.clone(),
        during: Some(suspect.during()),
        evidence,
        remedy,
    }
}

pub fn describe_held_wal(held: &HeldWal, subject: &Subject<'_>) -> Diagnosis {
    Diagnosis {
        cause: Cause::OpenTransaction,
        consumer: subject.id.clone(),
        during: Some(held.from_seconds..held.to_seconds),
        evidence: format!(
            "The slot kept {} of WAL that was already confirmed, for {}. After a reconnect, its \
             walsender must read all of that again before it sends anything.",
            Size(held.bytes),
            held.holder
        ),
        remedy: END_THE_TRANSACTION.into(),
    }
}

pub const STANDBY_REMEDY: &str = "Bring the standby back, or take its slot out of \
                               synchronized_standby_slots on the publisher. Without it, this \
                               consumer may not survive a failover.";
const END_THE_TRANSACTION: &str = "End that transaction on the publisher. \
                               idle_in_transaction_session_timeout ends those that were \
                               forgotten.";

fn describe_transaction(transaction: &EpisodeTransaction) -> String {
    format!(
        "transaction {} (commit LSN {}; {} of {})",
        transaction.xid,
        transaction.lsn,
        counted(transaction.rows, "row"),
        some_of(&transaction.tables)
    )
}

/// Returns `prefix` and the first few of `names`, or nothing if there are none.
fn naming(prefix: &str, names: &[&str]) -> String {
    if names.is_empty() {
        return String::new();
    }
    format!("{prefix}{}", first_of(names, NAMED))
}

/// Each method returns the evidence and the remedy.
impl Case<'_> {
    fn tables(&self, prefix: &str) -> String {
        naming(prefix, &self.suspect.all(|spell| &spell.table))
    }

    fn details(&self, prefix: &str) -> String {
        naming(prefix, &self.suspect.all(|spell| &spell.detail))
    }

    /// Returns the subscription's name as SQL.
    fn subscription(&self) -> String {
        match self.subject.subscription {
            Some(subscription) => escape_identifier(&subscription.name),
            None => "NAME".into(),
        }
    }

    fn lock(&self) -> (String, String) {
        let evidence = format!(
            "For {} the apply worker waited for a lock{}{}.",
            self.time,
            self.tables(" on "),
            self.details(", held by ")
        );
        let remedy = "End that transaction on the subscriber, or keep it short. Everything \
                      behind the waiting change waits too.";
        (evidence, remedy.into())
    }

    fn no_index(&self) -> (String, String) {
        let table = self.tables("");
        let spell = self.suspect.spells[0];
        let changes = self
            .episode
            .changes
            .get(&table)
            .copied()
            .unwrap_or_default();
        let remedy = String::from(
            "Give it a primary key on both servers, and make that its replica identity. From \
             PostgreSQL 16 on, a selective btree index on the subscriber alone will do.",
        );
        let what = match (
            looked_up_rows(spell, self.episode),
            changes.updates,
            changes.deletes,
        ) {
            (None, ..) => {
                let evidence = format!(
                    "For {} the apply worker was at {table}, which has no usable index. The changes were \
 not seen, but each update or delete of it scans the table.",
                    self.time
                );
                return (evidence, remedy);
            }
            (Some(rows), _, 0) => counted(rows, "update"),
            (Some(rows), 0, _) => counted(rows, "delete"),
            (Some(rows), ..) => format!("{} updates and deletes", grouped(rows)),
        };
        let evidence = format!(
            "{what} of {table} each scanned the table{}: it has no usable index. That took the \
             apply worker {}.",
            self.details(" or its partition "),
            self.time
        );

        (evidence, remedy)
    }

    fn trigger(&self) -> (String, String) {
        let mut evidence = format!(
            "For {} the apply worker was where a trigger fires for replicated rows: {}",
            self.time,
            self.suspect.spells[0].detail.as_deref().unwrap_or_default()
        );
        if let Some(each) = seconds_per_row(self.suspect.spells[0], self.episode) {
            evidence += &format!(". A row took {} on average", seconds(each));
        }
        let remedy = "Make the trigger faster. If replicated rows do not need it, ALTER TABLE … \
                      ENABLE TRIGGER in place of ALWAYS or REPLICA keeps it from firing for \
                      them.";
        (evidence + ".", remedy.into())
    }

    fn errors(&self) -> (String, String) {
        let time = &self.time;
        let mut evidence = format!("For {time} nothing was applied: ");
        match errors_behind(self.episode, self.subject) {
            Some(errors) if self.suspect.cause == Cause::Conflict => {
                let kinds = some_of(stopping_conflicts(errors).map(|(kind, _)| kind));
                evidence += &format!(
                    "the apply worker failed on a row whose key the subscriber already has \
                     ({kinds}; {}).",
                    counted(errors.apply, "error")
                );
            }
            Some(errors) => {
                evidence += &format!(
                    "the apply worker failed ({}).",
                    counted(errors.apply, "error")
                )
            }
            None => {
                evidence += &format!(
                    "the apply worker stopped, and was started {}. PostgreSQL 14 does not count its \
                 errors.",
                    counted(self.episode.worker_starts, "time")
                )
            }
        }
        if self.episode.has(Activity::Disabled) {
            evidence += " The subscription is disabled.";
        }
        let mut remedy = if self.suspect.cause == Cause::Conflict {
            String::from("The subscriber's log names the row. Delete or change it there.")
        } else {
            String::from(
                "The subscriber's log gives the error, which may be a duplicate key. \
                          walsoak check --subscriber finds where the schemas differ.",
            )
        };
        if let Some(stuck) = &self.episode.stuck {
            evidence += &format!(
                " The first that it is not known to have applied is {}.",
                describe_transaction(stuck)
            );
            // PostgreSQL 14, which counts no errors, cannot skip either.
            if self.episode.errors.is_some() {
                remedy += &format!(
                    " To lose that whole transaction instead, check its LSN in the log and run \
                     ALTER SUBSCRIPTION {} SKIP (lsn = '{}').",
                    self.subscription(),
                    stuck.lsn
                );
            }
        }
        (evidence, remedy)
    }

    fn disabled(&self) -> (String, String) {
        let evidence = format!(
            "For {} the subscription was disabled, while its slot retained WAL.",
            self.time
        );
        (
            evidence,
            format!(
                "On the subscriber, run ALTER SUBSCRIPTION {} ENABLE.",
                self.subscription()
            ),
        )
    }

    fn disconnected(&self) -> (String, String) {
        let time = &self.time;
        if self.suspect.activity() == Activity::Disconnected {
            let remedy = "Start its consumer. If that runs, its log says why it was not connected.";
            return (
                format!("For {time} no consumer was connected to the slot."),
                remedy.into(),
            );
        }
        let evidence = format!(
            "For {time} the subscription was enabled, and had no apply worker that got \
             anywhere. No apply error was counted."
        );
        let remedy = "The subscriber's log says why. Its worker may be unable to connect to the \
                      publisher, or max_logical_replication_workers or max_worker_processes may \
                      be used up.";
        (evidence, remedy.into())
    }

    fn initial_copy(&self) -> (String, String) {
        let mut evidence = format!(
            "For {} the initial copy was not done{}. A table's changes are visible only after \
             its copy.",
            self.time,
            self.tables(", with ")
        );
        let mut remedy = "Wait for it. With several large tables, a higher \
                          max_sync_workers_per_subscription copies more at once.";
        let errors = self.episode.errors.as_ref().map_or(0, |errors| errors.sync);
        if errors > 0 {
            evidence += &format!(" The copy failed {}.", counted(errors, "time"));
        }
        let copy = self
            .subject
            .subscription
            .and_then(|subscription| subscription.copy.as_ref());
        if errors > 0 || copy.is_some_and(|copy| copy.failing) {
            remedy = "The subscriber's log gives the error. walsoak check --subscriber finds \
                      where the schemas differ, and tables that already have rows.";
        }
        (evidence, remedy.into())
    }

    fn subscriber_io(&self) -> (String, String) {
        let mut place = self.details("in ") + &self.tables(", at ");
        if self.suspect.activity() == Activity::Commit {
            place = "to commit".into();
        }
        let evidence = format!("For {} the apply worker waited {place}.", self.time);
        let event = self.details("").to_ascii_lowercase();
        let remedy = if event.starts_with("io:datafile") {
            "The subscriber's storage is slow for these tables and their indexes: give it more \
             memory or faster storage, or drop indexes that it does not need."
                .into()
        } else {
            format!(
                "If each commit waits for the subscriber's WAL or standby, ALTER SUBSCRIPTION \
                 {} SET (synchronous_commit = off) spares it that. Otherwise it needs faster \
                 storage.",
                self.subscription()
            )
        };
        (evidence, remedy)
    }

    fn apply_cpu(&self) -> (String, String) {
        let mut evidence = format!(
            "For {} the apply worker was at work{}, and did not keep up.",
            self.time,
            self.tables(", mostly on ")
        );
        let spell = self.suspect.spells[0];
        if let (Some(table), Some(each)) = (&spell.table, seconds_per_row(spell, self.episode)) {
            evidence += &format!(" A row of {table} took {} on average.", seconds(each));
        }
        let remedy = "One process applies all of a subscription. Drop indexes and constraints \
                      that the subscriber does not need, or divide the tables among several \
                      subscriptions.";
        (evidence, remedy.into())
    }

    fn large_transaction(&self) -> (String, String) {
        let episode = self.episode;
        let mut evidence = format!(
            "It took {} to send and apply {} in large transactions",
            self.time,
            Size(episode.large_bytes)
        );
        if let Some(largest) = &episode.largest {
            evidence += &format!(", the largest being {}", describe_transaction(largest));
        }
        evidence += ". Later commits waited behind.";
        if episode.spill_bytes > 0 {
            evidence += &format!(" The walsender spilled {}.", Size(episode.spill_bytes));
        }
        let remedy = "Split it into smaller transactions. With streaming, one above \
                      logical_decoding_work_mem is sent while it runs, and from PostgreSQL 16 \
                      on streaming = parallel applies it meanwhile too.";
        (evidence, remedy.into())
    }

    fn decoding(&self) -> (String, String) {
        let episode = self.episode;
        let mut evidence = format!(
            "For {} the walsender was decoding while its consumer waited. It got through {} of \
             WAL",
            self.time,
            Size(episode.wal_bytes)
        );
        if let Some(published) = episode.published_bytes {
            evidence += &format!(", which made {} of published changes", Size(published));
        }
        if episode.spill_bytes > 0 {
            evidence += &format!(", and spilled {} to disk", Size(episode.spill_bytes));
        }
        evidence += ".";
        if let Some(largest) = &episode.largest {
            evidence += &format!(" The largest was {}.", describe_transaction(largest));
        }
        let remedy = match self.suspect.cause {
            Cause::UnpublishedWal => {
                "A walsender reads all the WAL of its cluster. Spread that \
                               other work over time, use unlogged tables for it, or move it to \
                               another cluster."
            }
            Cause::Spill => {
                "Raise logical_decoding_work_mem on the publisher, let the consumer \
                             stream transactions in progress, or make them smaller."
            }
            _ => {
                "One process decodes all of a slot. Look on the publisher for a busy CPU, \
                  costly row filters, and DDL in published transactions."
            }
        };
        (evidence, remedy.into())
    }

    fn standby_wait(&self) -> (String, String) {
        let standbys: Vec<&str> = self.subject.waited_for_standby.into_iter().collect();
        let evidence = format!(
            "For {} its walsender waited for a standby that synchronized_standby_slots names{}. \
             The publisher sends it nothing meanwhile, which is not the consumer's fault.",
            self.time,
            naming(": ", &standbys)
        );
        (evidence, STANDBY_REMEDY.into())
    }

    fn open_transaction(&self) -> (String, String) {
        let (time, holders) = (&self.time, self.details(""));
        let evidence = match (self.suspect.activity(), self.suspect.table()) {
            (Activity::Reread, _) => format!(
                "For {time} the walsender read WAL again that was already confirmed, back to \
                 the start of {holders}."
            ),
            (_, Some(table)) => format!(
                "For {time} the initial copy of {table} could not begin, because its slot \
                 waited for the transaction of {holders} on the publisher."
            ),
            (_, None) => format!(
                "For {time} the walsender waited for the transaction of {holders} on the \
                 publisher."
            ),
        };
        (evidence, END_THE_TRANSACTION.into())
    }

    fn network(&self) -> (String, String) {
        let evidence = format!(
            "For {} the apply worker was waiting for data, while its walsender had sent all \
             that it could.",
            self.time
        );
        let remedy = "Look at the network and any proxy between the two servers. A subscriber \
                      that gives the apply worker no CPU looks the same.";
        (evidence, remedy.into())
    }

    fn outage(&self, server: &str) -> (String, String) {
        let evidence = format!(
            "For {} the {server} did not answer, or replication had yet to begin again.",
            self.time
        );
        (
            evidence,
            format!("The run's warnings and the {server}'s log say what happened."),
        )
    }

    fn earlier_backlog(&self) -> (String, String) {
        let evidence = format!(
            "It was already behind when sampling could first see it, and spent {} catching up.",
            self.time
        );
        let remedy = "The cause was over by then. The logs of both servers may show it, and a \
                      longer watch will name it if it comes again.";
        (evidence, remedy.into())
    }

    fn unexplained(&self) -> (String, String) {
        let time = &self.time;
        if self.suspect.activity() == Activity::NotReading {
            let evidence = format!(
                "For {time} its walsender had more to send than the consumer took: the \
                 publisher keeps up."
            );
            let remedy = "The cause lies in the consumer or its connection. Look at its log and \
                          load.";
            return (evidence, remedy.into());
        }
        let evidence =
            format!("For {time} it was waiting for no lock. The role may not see more than that.");
        (
            evidence,
            "Grant pg_monitor to walsoak's role on both servers.".into(),
        )
    }
}
