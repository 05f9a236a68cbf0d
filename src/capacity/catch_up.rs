//! Decides whether the user's consumer is ready for a step. Each run is read to its end, but what
//! the application wrote meanwhile is a new backlog.

use crate::measure::ConsumerStatus;

/// A consumer has caught up when it is behind by no more than this share of the limit.
const CAUGHT_UP: f64 = 0.25;

#[derive(Debug, PartialEq)]
pub enum Readiness {
    Ready,
    Wait,
    StaysBehind,
}

#[derive(Default)]
pub struct CatchUp {
    /// Bytes show progress even in a backlog that is too old for its age to be known.
    previous_bytes: Option<u64>,
}

impl CatchUp {
    /// Takes the consumer's status at the end of a run.
    pub fn assess(&mut self, status: &ConsumerStatus, limit_seconds: f64) -> Readiness {
        let mut behind_seconds = f64::INFINITY;
        if let Some(behind) = status.behind
            && !behind.at_least
        {
            behind_seconds = behind.seconds - status.feedback_allowance_seconds();
        }
        let bytes = status.behind.map_or(u64::MAX, |behind| behind.bytes);
        let previous = self.previous_bytes.replace(bytes);
        let is_gaining = previous.is_none_or(|previous| bytes < previous);
        if behind_seconds <= CAUGHT_UP * limit_seconds {
            Readiness::Ready
        } else if is_gaining {
            Readiness::Wait
        } else if behind_seconds <= limit_seconds {
            // It comes no closer than this even without load.
            Readiness::Ready
        } else {
            Readiness::StaysBehind
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Readiness::*;
    use super::*;
    use crate::model::Behind;

    fn assess(readings: &[f64]) -> Vec<Readiness> {
        let mut catch_up = CatchUp::default();
        let mut answers = Vec::new();
        for &seconds in readings {
            let behind = Behind {
                seconds,
                bytes: (seconds * 1000.0) as u64,
                ..Behind::default()
            };
            let status = ConsumerStatus {
                behind: Some(behind),
                ..ConsumerStatus::default()
            };
            answers.push(catch_up.assess(&status, 1.0));
        }
        answers
    }

    #[test]
    fn it_waits_for_as_long_as_the_backlog_shrinks() {
        assert_eq!(assess(&[0.1]), [Ready]);
        assert_eq!(assess(&[8.0, 2.0, 0.5, 0.1]), [Wait, Wait, Wait, Ready]);
        assert_eq!(assess(&[0.6, 0.6]), [Wait, Ready]);
        assert_eq!(assess(&[3.0, 4.0]), [Wait, StaysBehind]);
    }
}
