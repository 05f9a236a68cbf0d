//! Lists of what runs have on a server: what a look at its catalogs finds, and what one run knows
//! that it has made. `object.rs` removes an object, and `find_objects.rs` has the queries.

use std::sync::Arc;

use parking_lot::Mutex;

use super::find_objects::find_objects;
pub use super::object::Object;
use super::run_lock::{LivingRun, end_other_sessions, living_runs};
use crate::Error;
use crate::connect::{Connection, Settings};
use crate::model::RunId;

/// What runs have in one database.
#[derive(Default)]
pub struct Inventory {
    /// Ended runs left these, and `clean` removes them.
    pub leftovers: Vec<Object>,
    /// Ended runs left these too, but somebody has changed them since.
    pub changed: Vec<Object>,
    /// These runs have something there, and still have a session.
    pub living: Vec<LivingRun>,
}

impl Inventory {
    pub async fn take(admin: &mut Connection) -> Result<Inventory, Error> {
        // The objects are listed first, since a run takes its lock before it makes anything.
        let found = find_objects(admin).await?;
        let mut inventory = Inventory {
            living: living_runs(admin).await?,
            ..Inventory::default()
        };
        inventory
            .living
            .retain(|run| found.iter().any(|(id, _)| *id == run.id));
        for (id, object) in found {
            if inventory.living.iter().any(|run| run.id == id) {
                continue;
            }
            if object.is_changed() {
                inventory.changed.push(object);
            } else {
                inventory.leftovers.push(object);
            }
        }
        Ok(inventory)
    }
}

/// Finds what runs that have ended left in this database, and `clean` would remove.
pub async fn leftovers(admin: &mut Connection) -> Result<Vec<Object>, Error> {
    Ok(Inventory::take(admin).await?.leftovers)
}

/// What would stay on one server if this process ended now. An object enters before it is made.
#[derive(Clone, Default)]
pub struct ObjectList(Arc<Mutex<Vec<Object>>>);

impl ObjectList {
    pub fn add(&self, object: Object) {
        self.0.lock().push(object);
    }

    pub fn to_vec(&self) -> Vec<Object> {
        self.0.lock().clone()
    }

    /// Ends the run's other sessions, so that none can still make anything, and removes what the
    /// run has on the server. One object that will not go does not keep the others.
    pub(super) async fn remove_all(
        &self,
        admin: &mut Connection,
        settings: &Settings,
        run: RunId,
        keep_tables: bool,
    ) -> Result<(), Error> {
        end_other_sessions(admin, run).await?;
        let mut ours = Vec::new();
        for (id, object) in find_objects(admin).await? {
            if id == run {
                ours.push(object);
            }
        }
        self.0.lock().clone_from(&ours);
        let mut result = Ok(());
        for object in &ours {
            if keep_tables && !matches!(object, Object::Slot(_) | Object::Prepared(_)) {
                continue;
            }
            match object.remove(admin, settings).await {
                Ok(()) => self.0.lock().retain(|left| left != object),
                Err(error) => result = Err(error),
            }
        }
        result
    }
}
