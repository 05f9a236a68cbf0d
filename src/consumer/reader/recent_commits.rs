//! Remembers where the latest commits ended, in order to count those that a failover undoes.

use std::collections::VecDeque;

use crate::Lsn;
use crate::model::units::counted;
use crate::model::{Finding, FindingKind};

const MAX_COMMITS: usize = 1 << 16;

#[derive(Default)]
pub struct RecentCommits(VecDeque<Lsn>);

impl RecentCommits {
    #[inline]
    pub fn push(&mut self, end_lsn: Lsn) {
        if self.0.len() == MAX_COMMITS {
            self.0.pop_front();
        }
        self.0.push_back(end_lsn);
    }

    /// Forgets the commits beyond `fork`, and reports them as phantoms.
    pub fn cut_back_to(&mut self, fork: Lsn) -> Option<Finding> {
        let kept = self.0.partition_point(|&end_lsn| end_lsn <= fork);
        let undone = self.0.len() - kept;
        self.0.truncate(kept);
        if undone == 0 {
            return None;
        }
        let at_least = if undone == MAX_COMMITS {
            "at least "
        } else {
            ""
        };
        Some(Finding {
            kind: FindingKind::Phantom,
            load: None,
            transactions: undone as u64,
            text: format!(
                "a failover undid {at_least}{} that had arrived from beyond {fork}. With the standby's \
                 slot in synchronized_standby_slots, nothing is sent before the standby has it",
                counted(undone as u64, "transaction")
            ),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_commit_beyond_the_fork_counts_once_and_more_than_it_remembers_is_a_lower_bound() {
        let mut commits = RecentCommits::default();
        for end in 1..=100_000 {
            commits.push(Lsn(end));
        }
        assert!(
            commits
                .cut_back_to(Lsn(10))
                .unwrap()
                .text
                .starts_with("a failover undid at least 65,536 ")
        );
        for end in 11..=20 {
            commits.push(Lsn(end));
        }
        assert_eq!(commits.cut_back_to(Lsn(17)).unwrap().transactions, 3);
        assert_eq!(commits.cut_back_to(Lsn(17)), None);
    }
}
