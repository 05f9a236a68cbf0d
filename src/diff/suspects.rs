//! Decides which of the rows that looked different really are.
//!
//! Rows are read in rounds: first on the subscriber, and then on the publisher. Between two rounds
//! the subscriber passes the position that the publisher had at the end of the first. So if the
//! publisher shows the same version of a row in both, the subscriber must have had it in the
//! second. An absent row has no version, and may have come and gone in between. So an extra row
//! must also have the same version on the subscriber in both rounds.

use std::collections::HashMap;

use xxhash_rust::xxh3::xxh3_64;

use super::side::Both;
use crate::model::{DifferenceKind, ServerRole};

/// What one server has under one `id`. A table without a key can have many rows there.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct RowSums {
    rows: u64,
    hashes: u64,
    /// This sums a hash of each `xmin`. A transaction commits once, so a row that has the same
    /// `xmin` at two times has not changed between them.
    versions: u64,
}

impl RowSums {
    fn has_values_of(self, other: RowSums) -> bool {
        (self.rows, self.hashes) == (other.rows, other.hashes)
    }
}

#[derive(Debug, Default)]
struct Suspect {
    key: Option<Box<str>>,
    /// This is what the round before the present one showed.
    before: Both<RowSums>,
    now: Both<RowSums>,
}

/// A row, or some duplicates, with the result for it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Difference {
    pub kind: DifferenceKind,
    pub rows: u64,
    pub id: i64,
    pub key: Option<Box<str>>,
}

enum Outcome {
    Equal,
    Differs(DifferenceKind, u64),
    Open,
}

impl Suspect {
    fn outcome(&self, is_proof: bool) -> Outcome {
        let (published, applied) = (self.now.publisher, self.now.subscriber);
        if applied.has_values_of(published) {
            return Outcome::Equal;
        }
        if !is_proof {
            return Outcome::Open;
        }
        // A subscriber that is behind shows what the publisher had a round ago.
        if applied.has_values_of(self.before.publisher) {
            return Outcome::Equal;
        }
        if published != self.before.publisher {
            return Outcome::Open;
        }
        if applied.rows < published.rows {
            return Outcome::Differs(DifferenceKind::Missing, published.rows - applied.rows);
        }
        if applied.rows == published.rows {
            return Outcome::Differs(DifferenceKind::Changed, published.rows);
        }
        if applied != self.before.subscriber {
            return Outcome::Open;
        }
        Outcome::Differs(DifferenceKind::Extra, applied.rows - published.rows)
    }

    fn difference(&mut self, id: i64, kind: DifferenceKind, rows: u64) -> Difference {
        Difference {
            kind,
            rows,
            id,
            key: self.key.take(),
        }
    }
}

/// One row as a server has sent it.
pub struct RowVersion {
    pub id: i64,
    pub hash: i64,
    pub xmin: u32,
    pub key: Option<String>,
}

pub struct Suspects {
    by_id: HashMap<i64, Suspect>,
    /// The first round admits this many, and later ones admit none.
    room: usize,
    /// These rows were not admitted in the first round.
    turned_away: u64,
}

impl Suspects {
    pub fn with_room_for(room: usize) -> Suspects {
        Suspects {
            by_id: HashMap::new(),
            room,
            turned_away: 0,
        }
    }

    pub fn count(&self) -> usize {
        self.by_id.len()
    }

    pub fn admits_rows(&self) -> bool {
        self.room > 0
    }

    pub fn turned_away(&self) -> u64 {
        self.turned_away
    }

    /// Returns each `id` with its key, where that is known.
    pub fn rows(&self) -> impl Iterator<Item = (i64, Option<&str>)> {
        let each = self.by_id.iter();
        each.map(|(id, suspect)| (*id, suspect.key.as_deref()))
    }

    /// Forgets what the present round has shown so far.
    pub fn begin_round(&mut self) {
        self.turned_away = 0;
        for suspect in self.by_id.values_mut() {
            suspect.now = Both::default();
        }
    }

    pub fn see(&mut self, side: ServerRole, row: RowVersion) {
        if self.by_id.len() < self.room {
            self.by_id.entry(row.id).or_insert_with(|| Suspect {
                key: row.key.map(String::into_boxed_str),
                ..Suspect::default()
            });
        }
        let Some(suspect) = self.by_id.get_mut(&row.id) else {
            self.turned_away += 1;
            return;
        };
        let sums = &mut suspect.now[side];
        sums.rows += 1;
        sums.hashes = sums.hashes.wrapping_add(row.hash as u64);
        let version = xxh3_64(&row.xmin.to_le_bytes());
        sums.versions = sums.versions.wrapping_add(version);
    }

    /// Lets go of the rows that are settled, and returns those of them that differ. `is_proof`
    /// says that the subscriber had passed the last round's position before this round began, and
    /// showed nothing that the publisher then did not.
    pub fn end_round(&mut self, is_proof: bool) -> Vec<Difference> {
        let mut differences = Vec::new();
        self.by_id
            .retain(|id, suspect| match suspect.outcome(is_proof) {
                Outcome::Equal => false,
                Outcome::Differs(kind, rows) => {
                    differences.push(suspect.difference(*id, kind, rows));
                    false
                }
                Outcome::Open => {
                    suspect.before = suspect.now;
                    true
                }
            });
        self.by_id.shrink_to_fit();
        self.room = 0;
        differences
    }

    /// Returns all that are left as undecided.
    pub fn give_up(self) -> Vec<Difference> {
        let mut undecided = Vec::new();
        for (id, mut suspect) in self.by_id {
            let (published, applied) = (suspect.before.publisher, suspect.before.subscriber);
            let rows = published.rows.abs_diff(applied.rows).max(1);
            undecided.push(suspect.difference(id, DifferenceKind::Undecided, rows));
        }
        undecided
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::DifferenceKind::{Changed, Extra, Missing, Undecided};
    use super::*;

    /// These are the hashes and the `xmin`s of the rows under one `id`.
    type Rows<'r> = &'r [(i64, u32)];

    /// Each round has the subscriber's rows, and then the publisher's.
    fn judge(rounds: &[(Rows, Rows)]) -> Option<(DifferenceKind, u64)> {
        let mut suspects = Suspects::with_room_for(1);
        let mut found = Vec::new();
        for (number, (applied, published)) in rounds.iter().enumerate() {
            suspects.begin_round();
            for (side, rows) in [
                (ServerRole::Subscriber, applied),
                (ServerRole::Publisher, published),
            ] {
                for (hash, xmin) in *rows {
                    suspects.see(side, row(1, *hash, *xmin));
                }
            }
            found.extend(suspects.end_round(number > 0));
        }
        found.extend(suspects.give_up());
        assert!(found.len() <= 1);
        found.pop().map(|found| (found.kind, found.rows))
    }

    fn row(id: i64, hash: i64, xmin: u32) -> RowVersion {
        RowVersion {
            id,
            hash,
            xmin,
            key: None,
        }
    }

    #[test]
    fn a_difference_counts_once_it_has_outlasted_a_wait() {
        let (one, other, three): (Rows, Rows, Rows) = (&[(5, 1)], &[(6, 1)], &[(5, 1); 3]);
        assert_eq!(judge(&[(&[], one)]), Some((Undecided, 1)));
        assert_eq!(judge(&[(&[][..], one); 2]), Some((Missing, 1)));
        assert_eq!(judge(&[(one, &[][..]); 2]), Some((Extra, 1)));
        assert_eq!(judge(&[(other, one); 2]), Some((Changed, 1)));
        assert_eq!(judge(&[(one, three); 2]), Some((Missing, 2)));
        assert_eq!(judge(&[(three, one); 2]), Some((Extra, 2)));
    }

    #[test]
    fn a_subscriber_that_shows_either_of_the_publishers_values_is_equal() {
        let first: (Rows, Rows) = (&[(4, 1)], &[(5, 1)]);
        assert_eq!(judge(&[first, (&[(5, 2)], &[(7, 3)])]), None);
        assert_eq!(judge(&[first, (&[(7, 2)], &[(7, 3)])]), None);
    }

    #[test]
    fn a_value_that_has_come_back_and_a_row_that_came_and_went_prove_nothing() {
        let flipped = judge(&[(&[(4, 1)], &[(5, 1)]), (&[(4, 3)], &[(5, 3)])]);
        assert_eq!(flipped, Some((Undecided, 1)));
        let queued = judge(&[(&[(4, 1)], &[]), (&[(4, 2)], &[])]);
        assert_eq!(queued, Some((Undecided, 1)));
    }

    #[test]
    fn no_more_rows_are_admitted_than_there_is_room_for() {
        let mut suspects = Suspects::with_room_for(2);
        for id in [1, 2, 3, 1, 4] {
            suspects.see(ServerRole::Publisher, row(id, 0, 0));
        }
        assert_eq!((suspects.count(), suspects.turned_away()), (2, 2));
    }

    /// The subscriber goes through the same states as the publisher, but later.
    #[test]
    fn a_faithful_subscriber_never_differs_however_it_lags() {
        let mut undecided = 0;
        for seed in 0..5000 {
            let mut random = StdRng::seed_from_u64(seed);
            let mut history: Vec<Vec<(i64, u32)>> = Vec::new();
            for xmin in 0..30 {
                let rows = vec![(random.random_range(0..2), xmin); random.random_range(0..3)];
                match history.last() {
                    Some(last) if random.random_bool(0.5) => history.push(last.clone()),
                    _ => history.push(rows),
                }
            }
            let mut rounds: Vec<(Rows, Rows)> = Vec::new();
            let mut published = 0;
            for _ in 0..3 {
                let applied = published + random.random_range(0..5);
                published = applied + random.random_range(0..5);
                rounds.push((&history[applied], &history[published]));
            }
            if let Some((kind, _)) = judge(&rounds) {
                assert_eq!(kind, Undecided, "seed {seed}: {rounds:?}");
                undecided += 1;
            }
        }
        assert!(undecided > 0);
    }
}
