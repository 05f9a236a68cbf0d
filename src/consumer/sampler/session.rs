//! The sampler's session on one server, which it opens again whenever that is lost.

use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use crate::Error;
use crate::actor::Journal;
use crate::connect::{Connection, Row};
use crate::measure::sampling::Wait;
use crate::model::ServerRole;
use crate::server::{Server, within_answer_limit};

const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// An error that will not pass by itself is not to fill the server's log.
const RETRY_INTERVAL_AFTER_REFUSAL: Duration = Duration::from_secs(60);
/// A plan that is made once is most of what keeps sampling cheap.
const SETTINGS: [(&str, &str); 1] = [("plan_cache_mode", "force_generic_plan")];

/// The queries of one side, with what they remember for as long as their connection lasts.
pub trait Poll: Default {
    /// Returns the PREPARE statements for a server of this major version.
    fn statements(major: u32) -> String;
}

pub struct Session<P> {
    role: ServerRole,
    journal: Journal,
    open: Option<(P, Connection)>,
    retry_at: Instant,
    /// This is cancelled once the open connection is known to lead to a former primary.
    failed_over: CancellationToken,
}

impl<P: Poll> Session<P> {
    pub fn new(role: ServerRole, journal: &Journal) -> Self {
        Session {
            role,
            journal: journal.clone(),
            open: None,
            retry_at: Instant::now(),
            failed_over: CancellationToken::new(),
        }
    }

    /// Returns what `ask` finds, unless the server cannot be asked now.
    pub async fn poll<T>(
        &mut self,
        server: &Server,
        ask: impl AsyncFnOnce(&mut P, &mut Connection) -> Result<T, Error>,
    ) -> Option<T> {
        if Instant::now() < self.retry_at {
            return None;
        }
        if self.failed_over.is_cancelled() {
            self.close();
        }
        let attempt = async {
            let (poll, connection) = match &mut self.open {
                Some(open) => open,
                None => {
                    let mut connection = server.connect(&SETTINGS).await?;
                    self.failed_over = server.when_left(server.timeline());
                    connection
                        .query(&P::statements(connection.major_version()))
                        .await?;
                    self.open.insert((P::default(), connection))
                }
            };
            ask(poll, connection).await
        };
        let error = match within_answer_limit(attempt).await {
            Ok(found) => return Some(found),
            Err(error) => error,
        };
        tracing::debug!(%error, "sampling failed");
        self.close();
        self.retry_at = Instant::now() + RETRY_INTERVAL;
        if !error.is_transient() {
            self.retry_at = Instant::now() + RETRY_INTERVAL_AFTER_REFUSAL;
            let role = self.role;
            self.journal.warn(format!(
                "cannot sample the processes on the {role}, so lag may go unexplained: {error}"
            ));
        }
        None
    }

    pub fn close(&mut self) {
        if let Some((_, connection)) = self.open.take() {
            connection.close();
        }
    }
}

/// Reads a row that begins with whether a process can be seen, and its wait event's type and name.
pub fn read_wait(row: &Row) -> Result<Wait, Error> {
    if !row.is(0)? {
        return Ok(Wait::Hidden);
    }
    let class: Option<String> = row.optional(1)?;
    let name: Option<String> = row.optional(2)?;
    Ok(Wait::of(class.as_deref().zip(name.as_deref())))
}
