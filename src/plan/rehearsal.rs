//! What only a rehearsal has in its plan.

use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;

use crate::model::units::Span;

const USUAL_PAUSE: Span = Span::from_secs(30);
/// A command that ends by itself may not last long, so the pause comes early.
const LONGEST_LEAD: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Default, Serialize)]
pub struct RehearsalPlan {
    /// With 0, the subscription is not paused and headroom is not checked.
    pub pause: Span,
    pub allow_triggers: bool,
    pub allow_schema_errors: bool,
    #[serde(skip)]
    pub pg_dump: Option<PathBuf>,
}

impl RehearsalPlan {
    /// Returns the pause for a load of `duration`, which must leave time before and after it.
    pub fn pause_within(given: Option<Span>, duration: Option<Span>) -> Result<Span, String> {
        match (given, duration) {
            (Some(pause), Some(duration)) if pause >= duration && !pause.0.is_zero() => {
                Err(format!(
                    "a --pause of {pause} leaves no time to drain within --duration {duration}: \
                 shorten the one, or lengthen the other"
                ))
            }
            (Some(pause), _) => Ok(pause),
            (None, Some(duration)) => Ok(USUAL_PAUSE.min(Span(duration.0 / 3))),
            (None, None) => Ok(USUAL_PAUSE),
        }
    }

    /// Returns for how long the load runs before the pause.
    pub fn lead(&self, duration: Option<Span>) -> Duration {
        let lead = LONGEST_LEAD.min(self.pause.0);
        match duration {
            Some(duration) => lead.min(duration.0.saturating_sub(self.pause.0) / 3),
            None => lead,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_and_its_lead_leave_time_to_drain() {
        let seconds = |seconds| Some(Span::from_secs(seconds));
        for (given, duration, pause, lead) in [
            (None, None, 30, 10),
            (None, seconds(600), 30, 10),
            (None, seconds(9), 3, 2),
            (seconds(2), None, 2, 2),
            (seconds(57), seconds(60), 57, 1),
        ] {
            let plan = RehearsalPlan {
                pause: RehearsalPlan::pause_within(given, duration).unwrap(),
                ..RehearsalPlan::default()
            };
            assert_eq!(
                (plan.pause.0.as_secs(), plan.lead(duration).as_secs()),
                (pause, lead)
            );
        }
        assert!(RehearsalPlan::pause_within(seconds(60), seconds(60)).is_err());
    }
}
