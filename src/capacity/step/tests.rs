use super::*;
use crate::measure::{Rates, Trend};
use crate::model::{Behind, ConsumerId, FeedbackReport};

const STEP: &str = "duration = '30s'\n[[load]]\nname = 'a'\nrate = 100\n\
                    [limits]\nmax_p99_lag = '1s'\nmax_behind = '1s'";
const CORES: f64 = 2.0;

/// A step of 30 s in which every consumer kept up with ease.
struct Step {
    run: Snapshot,
}

impl Step {
    fn new(others: &[ConsumerId]) -> Step {
        let consumers = [&[ConsumerId::reader(0)], others].concat();
        let mut run = Snapshot::for_test(STEP, &consumers);
        run.elapsed_seconds = 30.0;
        for index in 0..consumers.len() {
            run.consumers[index].status.peak_behind = Some(Behind::default());
            for stage in [
                Stage::Lag,
                Stage::Publisher,
                Stage::Transit,
                Stage::Subscriber,
            ] {
                run.add_sample(index, 0, stage, 5);
            }
        }
        let mut step = Step { run };
        for index in 0..consumers.len() {
            step.set_behind(index, |_| 0.0);
        }
        step
    }

    fn set_behind(&mut self, consumer: usize, behind_at: impl Fn(f64) -> f64) {
        self.run.consumers[consumer].trend = Trend::for_test(30, behind_at, 1.0);
    }

    fn saturate_reader(&mut self) {
        self.run.consumers[0].trend = Trend::for_test(30, |_| 0.0, 0.0);
    }

    #[track_caller]
    fn assert_gives_out(&self, bottleneck: Bottleneck, why: &str) {
        let step = self.judge();
        assert_eq!(
            (step.gave_out, step.why.as_deref()),
            (Some(bottleneck), Some(why))
        );
    }

    fn judge(&self) -> CapacityStep {
        judge(&self.run, &self.run.plan().limits, 100.0, CORES)
    }
}

#[test]
fn a_spike_is_no_growth_but_a_slow_climb_is() {
    let mut step = Step::new(&[]);
    step.set_behind(0, |at| if at == 25.0 { 0.9 } else { 0.0 });
    assert_eq!(step.judge().gave_out, None);
    step.set_behind(0, |at| at * 0.03);
    step.assert_gives_out(Bottleneck::Walsender, "the backlog grows");
}

#[test]
fn a_late_reader_blames_the_longer_stage_unless_it_never_waited() {
    let mut step = Step::new(&[]);
    step.run.add_sample(0, 0, Stage::Lag, 2000);
    step.run.add_sample(0, 0, Stage::Transit, 2000);
    step.assert_gives_out(Bottleneck::Network, "p99 lag is above 1 s");
    step.saturate_reader();
    step.assert_gives_out(Bottleneck::Walsoak, "p99 lag is above 1 s");
}

#[test]
fn every_reader_must_hold() {
    let mut step = Step::new(&[ConsumerId::reader(1)]);
    step.run.add_sample(1, 0, Stage::Lag, 2000);
    step.assert_gives_out(Bottleneck::Walsender, "p99 lag at reader-2 is above 1 s");
    assert_eq!(step.judge().p99_lag_seconds, Some(2.0));
}

#[test]
fn a_subscriber_sets_the_answer_and_is_blamed_unless_an_idle_reader_is_late_too() {
    let mut step = Step::new(&[ConsumerId::subscription()]);
    step.set_behind(0, |at| at);
    assert_eq!(step.judge().gave_out, None);
    step.set_behind(1, |at| at);
    step.assert_gives_out(Bottleneck::Walsender, "the backlog grows");
    step.set_behind(0, |_| 0.0);
    step.assert_gives_out(Bottleneck::Subscriber, "the backlog grows");
}

#[test]
fn a_pipeline_holds_by_its_own_lag_and_backlog() {
    let mut step = Step::new(&[ConsumerId::pipeline()]);
    assert_eq!(step.judge().gave_out, None);
    step.run.add_sample(1, 0, Stage::Lag, 2000);
    step.assert_gives_out(Bottleneck::Pipeline, "p99 lag in the pipeline is above 1 s");
    assert_eq!(step.judge().p99_pipeline_seconds, Some(2.0));
    assert_eq!(step.judge().p99_lag_seconds, Some(0.005));
    step.set_behind(1, |at| at);
    step.assert_gives_out(Bottleneck::Pipeline, "the backlog grows");
    step.set_behind(0, |at| at);
    step.assert_gives_out(Bottleneck::Walsender, "the backlog grows");
}

#[test]
fn a_pipelines_batches_are_no_growth_and_a_late_start_is_no_evidence() {
    let mut step = Step::new(&[ConsumerId::pipeline()]);
    // Two loops that poll beat against each other, which moves the troughs.
    step.set_behind(1, |at| at % 2.0 + if at > 15.0 { 1.0 } else { 0.0 });
    assert_eq!(step.judge().gave_out, None);
    step.run.consumers[1].trend = Trend::for_test(3, |_| 0.5, 1.0);
    assert!(
        step.judge()
            .why
            .unwrap()
            .ends_with("give a longer --duration")
    );
}

#[test]
fn a_slots_growth_is_judged_beyond_the_sawtooth_of_its_feedback() {
    let mut step = Step::new(&[ConsumerId::slot("theirs")]);
    step.set_behind(1, |at| if at == 0.0 { 0.0 } else { 0.6 + at % 1.0 });
    step.assert_gives_out(Bottleneck::Slot, "the backlog grows");
    step.run.consumers[1].status.feedback = Some(FeedbackReport {
        confirmations: 30,
        interval_seconds: Some(1.0),
    });
    assert_eq!(step.judge().gave_out, None);
    step.set_behind(1, |at| at * 0.1 + at % 1.0);
    step.assert_gives_out(Bottleneck::Slot, "the backlog grows");
}

#[test]
fn a_lower_bound_on_a_slots_peak_cannot_hold() {
    let mut step = Step::new(&[ConsumerId::slot("theirs")]);
    assert_eq!(step.judge().gave_out, None);
    step.run.consumers[1].status.peak_behind = Some(Behind {
        at_least: true,
        ..Behind::default()
    });
    step.assert_gives_out(Bottleneck::Slot, "there is no peak behind");
}

#[test]
fn a_missed_rate_is_the_writers_unless_walsoak_used_the_machine_up() {
    let mut step = Step::new(&[]);
    step.run.loads[0].rates = Rates {
        target: Some(100.0),
        offered: Some(100.0),
        achieved: Some(97.0),
    };
    step.assert_gives_out(Bottleneck::Writers, "load a reached 97 a second");
    step.run.process.get_or_insert_default().cpu_seconds = 55.0;
    step.assert_gives_out(Bottleneck::Walsoak, "load a reached 97 a second");
    // What earlier steps used is not this one's.
    step.run
        .process
        .get_or_insert_default()
        .cpu_seconds_at_start = 50.0;
    step.assert_gives_out(Bottleneck::Writers, "load a reached 97 a second");
}

#[test]
fn a_step_that_was_hardly_seen_does_not_hold() {
    let mut step = Step::new(&[]);
    step.run.consumers[0].trend = Trend::default();
    step.assert_gives_out(Bottleneck::Walsoak, "walsoak could not follow the backlog");
}
