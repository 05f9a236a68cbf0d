//! Finds the slots and publications that have appeared during a run, and are no run's. A pipeline's
//! command may have made them, but so may anybody, so walsoak only names them.

use std::sync::{Arc, OnceLock};

use super::handle::Server;
use crate::Error;
use crate::model::RunId;

/// A temporary slot goes with its session, and one of another database cannot be the pipeline's.
const LASTING_SLOTS: &str = "
    SELECT slot_name FROM pg_replication_slots
    WHERE NOT temporary AND database = current_database() ORDER BY 1";
const PUBLICATIONS: &str = "SELECT pubname, quote_ident(pubname) FROM pg_publication ORDER BY 1";

/// All the runs of a command share this, so the last step of a search names what the first left.
#[derive(Clone, Default)]
pub struct Strays(Arc<OnceLock<NamesAtStart>>);

impl Strays {
    /// Returns a warning for each, with the SQL that removes it.
    pub async fn describe(&self, server: &Server) -> Result<Vec<String>, Error> {
        let at_start = self.0.get_or_init(|| NamesAtStart::of(server));
        let mut admin = server.admin().await?;
        let mut warnings = Vec::new();
        for name in admin.query_column::<String>(LASTING_SLOTS).await? {
            warnings.extend(at_start.warn_of_slot(&name));
        }
        for row in admin.query(PUBLICATIONS).await? {
            let (name, quoted_name): (String, String) = (row.get(0)?, row.get(1)?);
            warnings.extend(at_start.warn_of_publication(&name, &quoted_name));
        }
        admin.close();
        Ok(warnings)
    }
}

struct NamesAtStart {
    slots: Vec<String>,
    publications: Vec<String>,
}

impl NamesAtStart {
    fn of(server: &Server) -> NamesAtStart {
        let slots = server.facts.slots.iter();
        let publications = server.facts.publications.iter();
        NamesAtStart {
            slots: slots.map(|slot| slot.name.clone()).collect(),
            publications: publications.map(|found| found.name.clone()).collect(),
        }
    }

    /// A slot's name needs no quoting.
    fn warn_of_slot(&self, name: &str) -> Option<String> {
        if !is_stray(name, &self.slots) {
            return None;
        }
        Some(format!(
            "slot {name} is new since the run began, and is left behind, where it retains WAL. If \
             the pipeline made it and nothing needs it, remove it with: \
             SELECT pg_drop_replication_slot('{name}')"
        ))
    }

    fn warn_of_publication(&self, name: &str, quoted_name: &str) -> Option<String> {
        if !is_stray(name, &self.publications) {
            return None;
        }
        Some(format!(
            "publication {quoted_name} is new since the run began, and is left behind. If the \
             pipeline made it and nothing needs it, remove it with: DROP PUBLICATION {quoted_name}"
        ))
    }
}

fn is_stray(name: &str, at_start: &[String]) -> bool {
    RunId::owning(name).is_none() && !at_start.iter().any(|known| known == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_new_and_belongs_to_no_run_is_named() {
        let at_start = NamesAtStart {
            slots: vec!["old".into()],
            publications: vec!["Feed".into()],
        };
        assert_eq!(at_start.warn_of_slot("old"), None);
        assert_eq!(at_start.warn_of_slot(&RunId(7).pipeline_slot()), None);
        assert_eq!(at_start.warn_of_publication("Feed", "\"Feed\""), None);
        let slot = at_start.warn_of_slot(&format!("{}_mine", RunId(7)));
        assert!(slot.unwrap().ends_with("_mine')"));
        let publication = at_start.warn_of_publication("Old", "\"Old\"");
        assert!(publication.unwrap().ends_with("DROP PUBLICATION \"Old\""));
    }
}
