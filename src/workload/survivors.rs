//! Works out from a new primary's tables how far each writer's commits have survived a failover.
//!
//! A standby has a prefix of the WAL, so a writer's commits survive up to some point. Its newest
//! stamp marks that point, unless the tables were emptied later. Then all that it committed before
//! that has survived too.

use super::Workload;
use super::ledger::Boundary;
use super::stamp::Stamp;

const EVERYTHING: Boundary = Boundary {
    sequence: u64::MAX,
    nth: u64::MAX,
};

/// What the new primary has of one writer's commits.
#[derive(Debug, Clone, Copy, Default)]
pub struct Survivors {
    pub newest: Option<Stamp>,
    /// Every commit before this has survived.
    pub end: Boundary,
    /// Whether no later one has. Otherwise some may have, without leaving a stamp.
    pub is_exact: bool,
}

/// Takes each writer's newest stamp, from before anybody has written to the new primary.
pub fn find_survivors(workload: &Workload, stamps: &[Stamp]) -> Vec<Survivors> {
    let mut all = vec![Survivors::default(); workload.ledger.writers()];
    let mut times_emptied = 0;
    for &stamp in stamps {
        let Some(survivors) = all.get_mut(stamp.writer) else {
            continue;
        };
        let mut script = workload.script(stamp);
        let after = script.finish().stamp_after(stamp);
        survivors.newest = Some(stamp);
        survivors.end = Boundary {
            sequence: after.sequence,
            nth: after.nth,
        };
        let generations = &workload.ledger.of_writer(stamp.writer).generations;
        let mut generations = generations.iter();
        if let Some(generation) = generations.rfind(|known| known.start.sequence <= stamp.sequence)
        {
            times_emptied =
                times_emptied.max(generation.times_emptied + u64::from(script.truncates));
        }
    }

    let mut is_exact = workload.always_leaves_witness || !workload.shape.changes_rows();
    for (writer, survivors) in all.iter_mut().enumerate() {
        let generations = &workload.ledger.of_writer(writer).generations;
        if generations[0].times_emptied > times_emptied {
            // The standby was further behind than the writer remembers.
            is_exact = false;
            continue;
        }
        let since_emptied = generations
            .iter()
            .find(|known| known.times_emptied >= times_emptied);
        survivors.end = survivors
            .end
            .max(since_emptied.map_or(EVERYTHING, |known| known.start));
    }
    for survivors in &mut all {
        survivors.is_exact = is_exact;
    }
    all
}
