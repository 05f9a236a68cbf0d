//! Puts what the monitor has seen of each failover together with what the writers have lost to it.
//! Either may be the first to report.

use super::events::EventLog;
use crate::model::{FailoverReport, FailoverTotals, Loss};

/// An idle writer reports its loss late, but not after this many more failovers.
const MAX_RECENT: usize = 1000;

#[derive(Default)]
pub struct Failovers {
    /// The oldest comes first.
    recent: Vec<FailoverReport>,
    /// The monitor has yet to see the failover that caused these.
    early_losses: Vec<Loss>,
    pub totals: Option<FailoverTotals>,
}

impl Failovers {
    /// Call this before the failover's event is pushed.
    pub fn add_failover(&mut self, report: &FailoverReport) {
        let totals = self.totals.get_or_insert_default();
        totals.count += 1;
        totals.longest_gap_seconds = totals.longest_gap_seconds.max(report.gap_seconds);
        if report.lost_commits.is_some() {
            totals.lost_commits.get_or_insert(0);
            totals.lost_synchronous_commits.get_or_insert(0);
        }
        if self.recent.len() == MAX_RECENT {
            self.recent.remove(0);
        }
        self.recent.push(report.clone());
    }

    /// Adds each loss to the totals, and to the event of the failover that ended its timeline.
    pub fn add_losses(&mut self, losses: impl IntoIterator<Item = Loss>, log: &mut EventLog) {
        for loss in std::mem::take(&mut self.early_losses)
            .into_iter()
            .chain(losses)
        {
            let cause = self
                .recent
                .iter_mut()
                .find(|report| report.timeline > loss.timeline);
            let (Some(cause), Some(totals)) = (cause, &mut self.totals) else {
                self.early_losses.push(loss);
                continue;
            };
            *cause.lost_commits.get_or_insert(0) += loss.commits;
            *totals.lost_commits.get_or_insert(0) += loss.commits;
            if loss.asked_for_standby && cause.had_synchronous_standby {
                *totals.lost_synchronous_commits.get_or_insert(0) += loss.commits;
            }
            for event in &mut log.kept {
                if let Some(report) = &mut event.failover
                    && report.timeline == cause.timeline
                {
                    report.lost_commits = cause.lost_commits;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Event, EventKind};

    #[test]
    fn a_loss_finds_its_failover_early_or_late_and_is_synchronous_only_if_both_sides_were() {
        let (mut failovers, mut log) = (Failovers::default(), EventLog::default());
        let loss = |timeline, commits, asked_for_standby| Loss {
            timeline,
            commits,
            asked_for_standby,
        };
        failovers.add_losses([loss(1, 1, true)], &mut log);
        for (timeline, had_synchronous_standby) in [(2, false), (4, true)] {
            let report = FailoverReport {
                timeline,
                fork_lsn: None,
                gap_seconds: 6.0 / f64::from(timeline),
                lost_commits: Some(0),
                had_synchronous_standby,
            };
            failovers.add_failover(&report);
            log.push(Event {
                at_seconds: 0.0,
                kind: EventKind::Failover,
                text: String::new(),
                consumer: None,
                fault: None,
                failover: Some(report),
            });
        }
        failovers.add_losses(
            [loss(1, 10, true), loss(2, 100, true), loss(3, 1000, false)],
            &mut log,
        );
        let lost = log
            .kept
            .iter()
            .map(|event| event.failover.as_ref().unwrap().lost_commits.unwrap());
        assert_eq!(Vec::from_iter(lost), [11, 1100]);
        let expected = FailoverTotals {
            count: 2,
            longest_gap_seconds: 3.0,
            lost_commits: Some(1111),
            lost_synchronous_commits: Some(100),
        };
        assert_eq!(failovers.totals, Some(expected));
    }
}
