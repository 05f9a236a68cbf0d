//! Decides which failures are worth shrinking and reporting, given those that came before.

use std::collections::BTreeSet;

use super::case::Case;
use super::failure::Failure;
use super::known::KnownBug;

pub struct Repeats {
    ignores_known: bool,
    earlier: Vec<Earlier>,
}

struct Earlier {
    failure: Failure,
    /// These are the features of the shrunk case, or `None` if shrinking did not finish.
    features: Option<BTreeSet<&'static str>>,
    known: Option<KnownBug>,
    is_confirmed: bool,
}

impl Repeats {
    pub fn new(ignores_known: bool) -> Repeats {
        Repeats {
            ignores_known,
            earlier: Vec::new(),
        }
    }

    /// `shrunk` is the case, if it is minimal.
    pub fn remember(
        &mut self,
        failure: &Failure,
        shrunk: Option<&Case>,
        known: Option<KnownBug>,
        is_confirmed: bool,
    ) {
        self.earlier.push(Earlier {
            failure: failure.clone(),
            features: shrunk.map(Case::features),
            known,
            is_confirmed,
        });
    }

    /// A bug that is still unconfirmed is not settled, since another case may confirm it.
    pub fn is_settled(&self, bug: KnownBug) -> bool {
        self.ignores_known
            || self
                .earlier
                .iter()
                .any(|earlier| earlier.known == Some(bug) && earlier.is_confirmed)
    }

    /// Says whether a case that is not shrunk has all that a confirmed bug needs, and fails like it.
    pub fn explains(&self, case: &Case, failure: &Failure) -> bool {
        if let Some(bug) = failure.bug {
            return self.is_settled(bug);
        }
        let features = case.features();
        for earlier in &self.earlier {
            if let Some(needed) = &earlier.features
                && earlier.is_confirmed
                && earlier.failure.is_like(failure)
                && needed.is_subset(&features)
            {
                return true;
            }
        }
        false
    }

    /// Says whether an unconfirmed finding would only say again what another one says.
    pub fn has_like(&self, failure: &Failure, known: Option<KnownBug>) -> bool {
        self.earlier.iter().any(|earlier| match known {
            Some(_) => earlier.known == known,
            None => !earlier.is_confirmed && earlier.failure.is_like(failure),
        })
    }
}
