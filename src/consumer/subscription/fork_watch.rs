//! Says whether a subscription had got beyond the point at which a new primary branched off.

use crate::Lsn;
use crate::measure::Fork;
use crate::model::FailoverProblem;

#[derive(Default)]
pub struct ForkWatch {
    last_fork: Option<Fork>,
    /// This is the end of the last commit that our reader has seen and the subscription has applied.
    pub last_commit: Lsn,
}

impl ForkWatch {
    /// Whether there has been a failover, after which the subscription may be ahead of the primary.
    pub fn has_seen_fork(&self) -> bool {
        self.last_fork.is_some()
    }

    /// Takes the run's latest fork, and returns it if it is new.
    pub fn notice(&mut self, latest: Option<Fork>) -> Option<Fork> {
        if std::mem::replace(&mut self.last_fork, latest) == latest {
            return None;
        }
        latest
    }

    /// `applied` is the subscription's position, which a keepalive moves too.
    pub fn judge(&mut self, name: &str, fork: Fork, applied: Lsn) -> Option<FailoverProblem> {
        let last_commit = self.last_commit;
        self.last_commit = last_commit.min(fork.lsn);
        let subscription = name.to_owned();
        if last_commit > fork.lsn {
            return Some(FailoverProblem::AppliedLostCommit {
                subscription,
                applied: last_commit,
                fork: fork.lsn,
            });
        }
        if applied > fork.lsn || !fork.is_exact {
            return Some(FailoverProblem::MayHaveAppliedLostCommit { subscription });
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Verdict::{Fail, Inconclusive};

    #[test]
    fn a_commit_beyond_the_fork_fails_and_a_mere_position_or_an_unknown_fork_is_a_doubt() {
        for (last_commit, applied, is_exact, expected) in [
            (100, 100, true, None),
            (101, 101, true, Some(Fail)),
            (101, 101, false, Some(Fail)),
            (90, 101, true, Some(Inconclusive)),
            (90, 90, false, Some(Inconclusive)),
        ] {
            let fork = Fork {
                timeline: 2,
                lsn: Lsn(100),
                is_exact,
            };
            let mut watch = ForkWatch {
                last_commit: Lsn(last_commit),
                ..ForkWatch::default()
            };
            assert_eq!(
                [watch.notice(Some(fork)), watch.notice(Some(fork))],
                [Some(fork), None]
            );
            let problem = watch.judge("s", fork, Lsn(applied));
            assert_eq!(problem.map(|problem| problem.verdict()), expected);
        }
    }
}
