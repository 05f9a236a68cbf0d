//! The first writer of a load to reach a new primary looks at the tables for all of them, before
//! anybody writes there. Each of the others takes its part when it next connects.

use tokio::sync::Mutex;

use super::statement::{gid, newest_stamps_sql};
use crate::Error;
use crate::connect::Connection;
use crate::workload::{Stamp, Survivors, Workload, find_survivors};

pub struct Survey(Mutex<SurveyState>);

struct SurveyState {
    /// This is the newest on which a writer has had a session.
    timeline: Option<u32>,
    /// A writer that has yet to take its part keeps it, since it has written nothing since.
    untaken: Vec<Option<Survivors>>,
}

impl Survey {
    pub fn new(writers: usize) -> Survey {
        Survey(Mutex::new(SurveyState {
            timeline: None,
            untaken: vec![None; writers],
        }))
    }

    /// Looks at the tables if `connection` is the first on its `timeline`.
    pub async fn make_if_first(
        &self,
        connection: &mut Connection,
        timeline: Option<u32>,
        workload: &Workload,
    ) -> Result<(), Error> {
        let mut state = self.0.lock().await;
        if state.timeline.is_some() && timeline > state.timeline {
            roll_back_prepared(connection, workload).await?;
            let texts: Vec<String> = connection
                .query_column(&newest_stamps_sql(workload, "[0-9]+"))
                .await?;
            let stamps: Vec<Stamp> = texts
                .iter()
                .filter_map(|text| Stamp::parse(text.as_bytes()))
                .collect();
            for (untaken, found) in state
                .untaken
                .iter_mut()
                .zip(find_survivors(workload, &stamps))
            {
                untaken.get_or_insert(found);
            }
        }
        state.timeline = state.timeline.max(timeline);
        Ok(())
    }

    pub async fn take(&self, writer: usize) -> Option<Survivors> {
        self.0.lock().await.untaken[writer].take()
    }
}

/// A transaction whose COMMIT PREPARED was lost still holds its locks, and its writer may be idle.
async fn roll_back_prepared(connection: &mut Connection, workload: &Workload) -> Result<(), Error> {
    let sql = format!(
        "SELECT gid FROM pg_prepared_xacts WHERE gid ~ '^{}$'",
        gid(workload, "[0-9]+")
    );
    for gid in connection.query_column::<String>(&sql).await? {
        connection
            .query(&format!("ROLLBACK PREPARED '{gid}'"))
            .await?;
    }
    Ok(())
}
