//! A run's threads. Each has a runtime of its own, and a panic in one ends the run in good order.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::oneshot;

use super::control::RunControl;
use super::journal::Journal;
use crate::model::Reason;

const CHECK_INTERVAL: Duration = Duration::from_millis(5);

/// Lets a new thread say whether it has got ready.
pub struct Ready(oneshot::Sender<Result<()>>);

impl Ready {
    /// Reports how getting ready went, and returns what it gave if it went well.
    pub fn report<T>(self, result: Result<T, impl Into<anyhow::Error>>) -> Option<T> {
        // Nobody listens any more if the run was interrupted meanwhile.
        match result {
            Ok(value) => {
                let _ = self.0.send(Ok(()));
                Some(value)
            }
            Err(error) => {
                let _ = self.0.send(Err(error.into()));
                None
            }
        }
    }
}

/// A group of threads, such as the writers of one load.
pub struct Threads {
    journal: Journal,
    control: RunControl,
    handles: Vec<JoinHandle<()>>,
}

impl Threads {
    pub fn new(journal: &Journal, control: &RunControl) -> Threads {
        Threads {
            journal: journal.clone(),
            control: control.clone(),
            handles: Vec::new(),
        }
    }

    /// Starts a thread that does `work`, and waits until that reports that it is ready.
    pub async fn launch(
        &mut self,
        name: &str,
        work: impl AsyncFnOnce(Ready) + Send + 'static,
    ) -> Result<()> {
        const REMEDY: &str = "cannot start a thread: raise ulimit -n and -u";
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .context(REMEDY)?;
        let (ready, is_ready) = oneshot::channel();
        let journal = self.journal.clone();
        let control = self.control.clone();
        let body = move || {
            if catch_unwind(AssertUnwindSafe(|| runtime.block_on(work(Ready(ready))))).is_err() {
                journal.problem(Reason::Panicked);
                control.abort_run();
            }
            // A name lookup or a write to a full pipe must not keep the thread.
            runtime.shutdown_background();
        };
        let handle = thread::Builder::new().name(name.into()).spawn(body);
        self.handles.push(handle.context(REMEDY)?);
        is_ready.await.context(Reason::Panicked)?
    }

    pub fn have_ended(&self) -> bool {
        self.handles.iter().all(JoinHandle::is_finished)
    }
}

/// Waits for something that another thread brings about.
pub async fn wait_until(mut condition: impl FnMut() -> bool) {
    while !condition() {
        tokio::time::sleep(CHECK_INTERVAL).await;
    }
}
