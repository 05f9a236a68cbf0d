//! Runs programs in lock-step: no action begins until the consumers have dealt with the one before.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::time::{sleep, timeout};
use tracing::debug;

use super::case::{Consumers, MAX_SESSIONS, Side};
use super::failure::{Failure, Oracle, Stop};
use super::follower::Follower;
use super::judge::{Coverage, Passed};
use super::program::{Action, Program};
use super::readers::Readers;
use super::servers::HuntServer;
use super::subscription::Subscription;
use crate::cluster::{Cluster, Installation};
use crate::connect::Connection;

/// No step writes much more than ten megabytes. script/harness.sh waits as long.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(15);
const CASE_TIMEOUT: Duration = Duration::from_secs(120);
/// A connection ends a moment before the postmaster logs why.
const CRASH_LOG_DELAY: Duration = Duration::from_millis(300);
/// After this many cases a server is replaced, which bounds its catalogs, WAL and log.
const CASES_PER_SERVER: u32 = 300;

pub struct Runner {
    installation: Installation,
    publisher: Option<HuntServer>,
    subscriber: Option<HuntServer>,
}

impl Runner {
    pub fn new(installation: Installation) -> Runner {
        Runner {
            installation,
            publisher: None,
            subscriber: None,
        }
    }

    /// The outer error is that of a server which does not start.
    pub async fn run(
        &mut self,
        program: &Program,
        coverage: &mut Coverage,
    ) -> Result<Result<Passed, Stop>> {
        let mut publisher = self.take_server(Side::Publisher).await?;
        let mut subscriber = None;
        if let Consumers::Subscription(_) = program.consumers {
            subscriber = Some(self.take_server(Side::Subscriber).await?);
        }

        let version = self.installation.version;
        let running = set_up_and_run(
            program,
            &mut publisher,
            subscriber.as_mut(),
            version,
            coverage,
        );
        let mut outcome = match timeout(CASE_TIMEOUT, running).await {
            Ok(outcome) => outcome,
            Err(_) => Err(anyhow!("it took more than two minutes").into()),
        };
        if let Err(Stop::Abandoned(_)) = outcome {
            sleep(CRASH_LOG_DELAY).await;
        }
        let servers = [Some(&publisher), subscriber.as_ref()];
        if let Some(crash) = servers.into_iter().flatten().find_map(HuntServer::crash) {
            outcome = Err(crash.into());
        }

        if servers
            .into_iter()
            .flatten()
            .any(HuntServer::has_run_out_of_resources)
        {
            outcome = Err(anyhow!("a server ran out of memory or of disk space").into());
        }

        // A case that ended early has left its slots, and the servers go with all else that it left.
        let has_no_slots = "SELECT count(*) = 0 FROM pg_replication_slots";
        let may_answer = match &outcome {
            Ok(_) => true,
            Err(Stop::Failed(failure)) => !matches!(failure.oracle, Oracle::Crash | Oracle::Stall),
            Err(Stop::Abandoned(_)) => false,
        };
        if may_answer && publisher.is_true(has_no_slots).await.unwrap_or(false) {
            self.publisher = Some(publisher);
            self.subscriber = subscriber.or(self.subscriber.take());
        }
        Ok(outcome)
    }

    async fn take_server(&mut self, side: Side) -> Result<HuntServer> {
        let kept = match side {
            Side::Publisher => self.publisher.take(),
            Side::Subscriber => self.subscriber.take(),
        };
        match kept {
            Some(server) if server.cases_begun < CASES_PER_SERVER => Ok(server),
            _ => HuntServer::start(&self.installation, side).await,
        }
    }
}

async fn set_up_and_run(
    program: &Program,
    publisher: &mut HuntServer,
    subscriber: Option<&mut HuntServer>,
    version: (u32, u32),
    coverage: &mut Coverage,
) -> Result<Passed, Stop> {
    publisher.begin_case(&program.publisher_setup).await?;
    match &program.consumers {
        Consumers::Readers(modes) => {
            let readers = Readers::create(publisher, modes, version).await?;
            run_actions(program, publisher, readers, coverage).await
        }
        Consumers::Subscription(mode) => {
            let subscriber = subscriber.expect("a subscription has a subscriber");
            subscriber.begin_case(&program.subscriber_setup).await?;
            let subscription = Subscription::create(publisher, subscriber, *mode).await?;
            run_actions(program, publisher, subscription, coverage).await
        }
    }
}

async fn run_actions(
    program: &Program,
    publisher: &mut HuntServer,
    mut follower: impl Follower,
    coverage: &mut Coverage,
) -> Result<Passed, Stop> {
    let mut sessions: [Option<Connection>; MAX_SESSIONS] = Default::default();
    let mut is_connected = false;
    for action in &program.actions {
        debug!("{action}");
        match action {
            Action::Sql(index, sql) => {
                let session = match &mut sessions[*index] {
                    Some(session) => session,
                    unopened => unopened.insert(publisher.connect().await?),
                };
                session.query(sql).await.with_context(|| sql.clone())?;
            }
            Action::Connect => {
                follower.connect(publisher).await?;
                is_connected = true;
            }
            Action::Confirm => follower.confirm().await?,
            Action::Disconnect => {
                follower.disconnect(publisher).await?;
                is_connected = false;
            }
            Action::Restart(side) | Action::Crash(side) => {
                let is_crash = matches!(action, Action::Crash(_));
                let stop = if is_crash {
                    Cluster::crash
                } else {
                    Cluster::stop
                };
                if *side == Side::Publisher {
                    publisher.restart(stop).await?;
                    sessions = Default::default();
                } else if let Some(subscriber) = follower.subscriber() {
                    subscriber.restart(stop).await?;
                }
            }
        }
        // What a crash takes of the WAL must not depend on the WAL writer's clock either.
        let end = publisher.flush_wal().await?;
        if is_connected {
            let Ok(caught_up) = timeout(CATCH_UP_TIMEOUT, follower.catch_up(publisher, end)).await
            else {
                let detail = format!("the consumer does not catch up after: {action}");
                return Err(Failure::new(Oracle::Stall, detail).into());
            };
            caught_up?;
        }
    }
    follower.disconnect(publisher).await?;
    follower.finish(publisher, program, coverage).await
}
