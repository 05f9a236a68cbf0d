//! `walsoak diff`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{ArgGroup, Args};

use super::files::RunFiles;
use super::flags::{CONNINFO_HELP, OutputFlags, existing_server};
use super::signals::{Interrupt, OUTPUT_GRACE};
use super::terminal::{self, say};
use crate::Timestamp;
use crate::diff::{self, Both, DiffRequest, Replica};
use crate::model::units::{Count, Span};
use crate::model::{DiffProgress, RunId, Verdict};
use crate::render::progress_lines::{LINE_SECONDS, diff_line};
use crate::render::summary;
use crate::runfile::RunFile;
use crate::server::{ObjectList, Server};

/// A comparison that is over sooner shows no progress.
const FIRST_LINE_SECONDS: f64 = 1.0;

/// Compare a subscriber's rows with the publisher's, while writes go on
#[derive(Args)]
#[command(group = ArgGroup::new("replica").required(true).args(["subscription", "publications"]))]
#[command(after_help = "\
Examples:
  walsoak diff dbname=shop --subscriber 'host=new dbname=shop' --subscription upgrade
  walsoak diff dbname=shop --subscriber 'host=new dbname=shop' --publication everything --table orders

Exit status: 0 equal, 1 rows differ, 2 could not run, 3 rows are undecided.")]
pub struct DiffArgs {
    #[arg(help = CONNINFO_HELP)]
    conninfo: Option<String>,
    /// The server that should have the same rows
    #[arg(long, value_name = "CONNINFO")]
    subscriber: String,
    /// Compare the tables of this subscription, and wait for it where it is behind
    #[arg(long, value_name = "NAME")]
    subscription: Option<String>,
    /// Compare this publication's tables, once writes have stopped; can be repeated
    #[arg(long = "publication", value_name = "NAME")]
    publications: Vec<String>,
    /// Compare only this table, or its partitions; can be repeated
    #[arg(long = "table", value_name = "[SCHEMA.]NAME")]
    tables: Vec<String>,
    /// Use this many sessions on each server [default: 3]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    jobs: Option<Count<1, 64>>,
    /// Leave rows undecided once the subscription has got nowhere for this long [default: 30s]
    #[arg(long, value_name = "DURATION", conflicts_with = "publications")]
    max_wait: Option<Span>,
    /// Show the values of the rows that differ, and not only their keys
    #[arg(long, help_heading = "Output")]
    show_values: bool,
    /// Write the run file here
    #[arg(long, value_name = "FILE.json", help_heading = "Output")]
    report: Option<PathBuf>,
    /// Write a page here
    #[arg(long, value_name = "FILE.html", help_heading = "Output")]
    html: Option<PathBuf>,
}

impl DiffArgs {
    fn request(&self) -> DiffRequest {
        let mut request = DiffRequest::new(match &self.subscription {
            Some(name) => Replica::Subscription(name.clone()),
            None => Replica::OfPublications(self.publications.clone()),
        });
        request.tables.clone_from(&self.tables);
        request.shows_values = self.show_values;
        if let Some(jobs) = self.jobs {
            request.jobs = jobs.0 as usize;
        }
        if let Some(wait) = self.max_wait {
            request.max_wait = wait.0;
        }
        request
    }
}

pub async fn run(args: &DiffArgs, interrupt: &Interrupt) -> Result<Verdict> {
    let files = RunFiles::claim(&OutputFlags {
        metrics_addr: None,
        report: args.report.clone(),
        html: args.html.clone(),
    })?;
    let started_at = Timestamp::now();
    let id = RunId::random();
    let publisher = find(args.conninfo.as_deref().unwrap_or_default(), id).await?;
    let subscriber = find(&args.subscriber, id).await.context("--subscriber")?;
    interrupt.listen()?;

    let request = args.request();
    let mut line_due = FIRST_LINE_SECONDS;
    let mut show = |progress: DiffProgress| {
        if progress.seconds >= line_due {
            line_due = progress.seconds + LINE_SECONDS;
            say(&diff_line(&progress));
        }
    };
    let cancel = &interrupt.state.cancel;
    let report = diff::run(&publisher, &subscriber, &request, cancel, &mut show).await?;
    let servers = Both {
        publisher: &publisher,
        subscriber: &subscriber,
    };
    let file = RunFile::of_diff(report, &request, servers, started_at);

    let saved = files.save(&file);
    let summary = summary::render(&file);
    if let Some(printed) = interrupt
        .with_grace(OUTPUT_GRACE, terminal::print(&summary))
        .await
    {
        printed?;
    }
    saved?;
    Ok(file.verdict)
}

async fn find(conninfo: &str, id: RunId) -> Result<Server> {
    let endpoint = existing_server(conninfo)?;
    Ok(Server::find(&endpoint, id, ObjectList::default()).await?)
}
