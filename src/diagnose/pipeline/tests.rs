//! Each test gives a pipeline a finding or a delay, and varies what our reader saw.

use super::whose_lag;
use crate::diagnose::tests::{Measurements, causes, only_diagnosis, samples};
use crate::diagnose::{Cause, Evidence, ReaderCoverage, Subject};
use crate::model::FindingKind::{Corrupt, Missing};
use crate::model::{
    Behind, ConsumerId, EventKind, FaultReport, FindingCounts, Latency, PipelineReport, Point,
};

/// Returns a run of 30 s, in which the pipeline has each delay in the point of its second.
fn run_with_delays(delays: &[(usize, f64)]) -> Measurements {
    let mut run = Measurements::healthy();
    run.timeline.clear();
    for second in 0..30 {
        run.timeline.push(Point {
            at_seconds: f64::from(second),
            seconds: 1.0,
            max_behind_seconds: Some(0.01),
            max_subject_lag_seconds: Some(0.02),
            ..Point::default()
        });
    }
    for &(second, delay) in delays {
        run.timeline[second].max_subject_lag_seconds = Some(delay);
    }
    run
}

fn with_pipeline<'a>(run: &'a Measurements, lag: &'a Latency) -> Evidence<'a> {
    let mut evidence = run.evidence();
    evidence.subjects.push(Subject {
        lag: Some(lag),
        ..Subject::new(ConsumerId::pipeline())
    });
    evidence
}

fn add_fault(run: &mut Measurements, kind: EventKind, at: f64, catch_up_seconds: Option<f64>) {
    let event = run.add_event(kind, at);
    event.fault = Some(FaultReport {
        seconds: 1.0,
        catch_up_seconds,
        ..FaultReport::default()
    });
    if kind == EventKind::ConsumerRestart {
        event.consumer = Some("pipeline".into());
    }
}

#[test]
fn findings_are_the_pipelines_only_if_our_reader_saw_everything_and_lacks_them() {
    use Cause::{PipelineFindings, PublisherFindings, UnattributedFindings};
    use ReaderCoverage::{HasGap, Unfinished, Whole};
    let run = run_with_delays(&[]);
    let lag = samples(1000, 0.02);
    let found = FindingCounts::from([(Missing, 3), (Corrupt, 0)]);
    for (at_reader, coverage, expected) in [
        ((Missing, 0), Whole, &[PipelineFindings][..]),
        ((Corrupt, 3), Whole, &[PipelineFindings]),
        ((Missing, 0), HasGap, &[UnattributedFindings]),
        ((Missing, 0), Unfinished, &[UnattributedFindings]),
        ((Missing, 3), Whole, &[PublisherFindings]),
        ((Missing, 9), HasGap, &[PublisherFindings]),
        ((Missing, 1), Whole, &[PublisherFindings, PipelineFindings]),
    ] {
        let at_reader = FindingCounts::from([at_reader]);
        let mut evidence = with_pipeline(&run, &lag);
        assert_eq!(causes(&evidence), []);
        evidence.subjects[0].findings = Some(&found);
        evidence.findings = Some(&at_reader);
        evidence.coverage = coverage;
        assert_eq!(causes(&evidence), expected, "{at_reader:?}, {coverage:?}");
    }
}

#[test]
fn a_steady_lag_is_always_divided_and_is_diagnosed_only_above_a_limit() {
    let run = run_with_delays(&[]);
    let lag = samples(1000, 0.202);
    let mut evidence = with_pipeline(&run, &lag);
    assert_eq!(
        whose_lag(&evidence, &evidence.subjects[0]).unwrap(),
        "it adds 200 ms at p50 and 200 ms at p99 to PostgreSQL's 2 ms and 2 ms, which walsoak's reader \
         had too"
    );
    assert_eq!(causes(&evidence), []);
    evidence.max_p99_lag_seconds = Some(0.1);
    let found = only_diagnosis(&evidence, Cause::PipelineLag);
    assert!(found.evidence.ends_with("the pipeline adds 200 ms."));

    let quick = samples(1000, 0.001);
    evidence.subjects[0].lag = Some(&quick);
    evidence.max_p99_lag_seconds = Some(0.0005);
    let line = whose_lag(&evidence, &evidence.subjects[0]).unwrap();
    assert!(line.starts_with("it adds 0 s at p50 and 0 s at p99 to PostgreSQL's 1 ms"));
    assert_eq!(causes(&evidence), [Cause::PublisherLag]);
}

#[test]
fn a_spike_is_postgresqls_if_our_reader_had_it_too_and_was_not_held_back() {
    let lag = samples(1000, 5.0);
    let mut run = run_with_delays(&[(20, 5.0)]);
    run.timeline[14].max_behind_seconds = Some(4.0);
    let found = only_diagnosis(&with_pipeline(&run, &lag), Cause::PipelineLag);
    assert_eq!(found.during, Some(15.0..21.0));

    run.timeline[19].max_behind_seconds = Some(4.0);
    assert_eq!(causes(&with_pipeline(&run, &lag)), [Cause::PublisherLag]);

    add_fault(&mut run, EventKind::Stall, 15.0, None);
    let evidence = with_pipeline(&run, &lag);
    assert_eq!(causes(&evidence), []);
    let line = whose_lag(&evidence, &evidence.subjects[0]).unwrap();
    assert!(line.starts_with("it adds at least"), "{line}");
}

#[test]
fn the_wait_for_a_lost_row_is_not_called_slowness() {
    let mut run = run_with_delays(&[]);
    run.timeline[20].max_subject_behind_seconds = Some(10.0);
    let lag = samples(1000, 0.02);
    for (missing, overtaken_transactions, expected) in [
        (0, 0, &[Cause::PipelineLag][..]),
        (1, 0, &[Cause::PipelineFindings]),
        (0, 1, &[]),
    ] {
        let findings = FindingCounts::from([(Missing, missing)]);
        let report = PipelineReport {
            overtaken_transactions,
            ..PipelineReport::default()
        };
        let mut evidence = with_pipeline(&run, &lag);
        let pipeline = &mut evidence.subjects[0];
        pipeline.findings = Some(&findings);
        pipeline.pipeline = Some(&report);
        pipeline.peak_behind = Some(Behind {
            seconds: 10.0,
            ..Behind::default()
        });
        assert_eq!(causes(&evidence), expected);
    }
}

#[test]
fn an_injected_outage_of_the_publisher_is_not_the_pipelines() {
    let lag = samples(1000, 5.0);
    for (at, expected) in [(15.5, Cause::StreamDown), (5.0, Cause::PipelineLag)] {
        let mut run = run_with_delays(&[(20, 5.0)]);
        add_fault(&mut run, EventKind::Crash, at, Some(0.1));
        assert_eq!(causes(&with_pipeline(&run, &lag)), [expected]);
    }
}

#[test]
fn a_restart_explains_the_lag_until_the_pipeline_has_caught_up_and_no_other() {
    use Cause::{ConsumerRestart, PipelineLag};
    let lag = samples(1000, 5.0);
    for (delays, catch_up, expected) in [
        (&[(14, 5.0)][..], Some(3.5), &[ConsumerRestart][..]),
        (
            &[(14, 5.0), (25, 2.0)],
            Some(3.5),
            &[ConsumerRestart, PipelineLag],
        ),
        (&[(14, 5.0), (25, 2.0)], None, &[ConsumerRestart]),
        (&[(8, 5.0)], Some(3.5), &[PipelineLag]),
    ] {
        let mut run = run_with_delays(delays);
        add_fault(&mut run, EventKind::ConsumerRestart, 10.0, catch_up);
        let mut evidence = with_pipeline(&run, &lag);
        assert_eq!(causes(&evidence), expected, "{delays:?}");
        evidence.max_p99_lag_seconds = Some(0.5);
        assert_eq!(causes(&evidence), expected, "{delays:?} with a limit");
    }
}
