//! `walsoak clean`.

use anyhow::{Context, Result};
use clap::Args;

use super::flags::{CONNINFO_HELP, existing_server};
use super::terminal::{print, say};
use crate::connect::Settings;
use crate::model::{RunId, Verdict};
use crate::render::table::printable;
use crate::server::{Inventory, LivingRun, Object, ObjectList, OtherHost, Server};

#[derive(Args)]
pub struct CleanArgs {
    #[arg(help = CONNINFO_HELP)]
    conninfo: Option<String>,
    /// Only list what would be removed
    #[arg(long)]
    dry_run: bool,
    /// Clean this subscriber too, and first, so that it lets go of its slot
    #[arg(long, value_name = "CONNINFO")]
    subscriber: Option<String>,
}

pub async fn run(args: &CleanArgs) -> Result<Verdict> {
    let mut on_subscriber = Ok(Verdict::Pass);
    if let Some(subscriber) = &args.subscriber {
        print("on the subscriber:\n").await?;
        // The slots retain WAL all the more while the subscriber is down.
        on_subscriber = clean_server(subscriber, args.dry_run).await;
        print("on the publisher:\n").await?;
    }
    let publisher = args.conninfo.as_deref().unwrap_or_default();
    let on_publisher = clean_server(publisher, args.dry_run).await;
    let on_subscriber = on_subscriber.context("the subscriber was not cleaned");
    Ok(on_publisher?.max(on_subscriber?))
}

async fn clean_server(conninfo: &str, is_dry_run: bool) -> Result<Verdict> {
    let endpoint = existing_server(conninfo)?;
    let server = Server::find(&endpoint, RunId::random(), ObjectList::default()).await?;

    let mut admin = server.admin().await?;
    let Inventory {
        leftovers,
        changed,
        living,
    } = Inventory::take(&mut admin).await?;

    let mut verdict = Verdict::Pass;
    for object in &leftovers {
        if is_dry_run {
            print(&format!("would remove {object}\n")).await?;
        } else if let Err(error) = object.remove(&mut admin, &server.settings).await {
            say(&format!("error: cannot remove {object}: {error}"));
            verdict = Verdict::Fail;
        } else {
            print(&format!("removed {object}\n")).await?;
        }
    }
    admin.close();
    let mut has_found_any = !leftovers.is_empty() || !changed.is_empty() || !living.is_empty();
    let mut nothing = "nothing to remove\n";
    let hosts = endpoint.settings.each_host();
    if hosts.len() > 1 {
        for host in &hosts {
            let name = printable(&host.first_host());
            match leftovers_on(&server, host, &living).await {
                Ok(None) => {}
                Ok(Some((other, objects))) => {
                    has_found_any |= !objects.is_empty();
                    verdict = verdict.max(remove_from(other, &objects, &name, is_dry_run).await?);
                }
                Err(error) => {
                    nothing = "nothing to remove on the hosts that answered\n";
                    say(&format!("warning: host {name} was not cleaned: {error}"));
                }
            }
        }
    }
    if !has_found_any {
        print(nothing).await?;
    }
    for object in &changed {
        let line = format!("left alone: {object}. {}", Object::CHANGED_ADVICE);
        print(&(printable(&line) + "\n")).await?;
    }
    for run in &living {
        print(&describe_living(run)).await?;
    }
    Ok(verdict)
}

/// Finds what ended runs have left on another host than the one that was cleaned first.
async fn leftovers_on(
    server: &Server,
    host: &Settings,
    living: &[LivingRun],
) -> Result<Option<(OtherHost, Vec<Object>)>> {
    let Some(mut other) = OtherHost::unless_present(server, host).await? else {
        return Ok(None);
    };
    let objects = other.leftovers(living).await?;
    Ok(Some((other, objects)))
}

async fn remove_from(
    mut host: OtherHost,
    objects: &[Object],
    name: &str,
    is_dry_run: bool,
) -> Result<Verdict> {
    let mut verdict = Verdict::Pass;
    for object in objects {
        if is_dry_run {
            print(&format!("would remove {object} on {name}\n")).await?;
        } else if let Err(error) = host.remove(object).await {
            say(&format!("error: cannot remove {object} on {name}: {error}"));
            verdict = Verdict::Fail;
        } else {
            print(&format!("removed {object} on {name}\n")).await?;
        }
    }
    host.close();
    Ok(verdict)
}

fn describe_living(run: &LivingRun) -> String {
    let pids: Vec<String> = run.pids.iter().map(u32::to_string).collect();
    format!(
        "left alone: run {} looks alive. If its walsoak is frozen or lost, end its sessions and \
         clean again: SELECT pg_terminate_backend(pid) FROM unnest(ARRAY[{}]) AS pid\n",
        run.id,
        pids.join(", ")
    )
}
