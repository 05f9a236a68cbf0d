//! These tests render the episodes of a long run.

use std::ops::Range;

use super::diagnoses::{WorstDiagnoses, title};
use super::html::run_page;
use super::subject_tests::timeline;
use super::subscription_tests::followed_run;
use super::summary;
use super::tests::assert_has_row;
use crate::diagnose::{Cause, Diagnosis};
use crate::model::{Activity, ConsumerId, Episode, Spell};

fn diagnosis(cause: Cause, during: Option<Range<f64>>) -> Diagnosis {
    Diagnosis {
        cause,
        consumer: ConsumerId::subscription(),
        during,
        evidence: String::new(),
        remedy: String::new(),
    }
}

#[test]
fn an_episode_has_its_time_of_day_and_its_date_if_the_run_spans_days() {
    let episode = diagnosis(Cause::Network, Some(3671.0..3685.0));
    let mut run = followed_run();
    run.elapsed_seconds = 7200.0;
    for (started_at, expected) in [
        ("2026-03-01T13:00:00Z", "at 14:01:11 UTC"),
        ("2026-03-01T23:00:00Z", "at 2026-03-02 00:01:11 UTC"),
        ("2026-03-01T22:30:00Z", "at 2026-03-01 23:31:11 UTC"),
        ("9999-12-30T21:30:00Z", "61.2 min into the run"),
        ("infinity", "61.2 min into the run"),
    ] {
        run.started_at = started_at.into();
        let expected = format!("the network [network], {expected} for 14 s");
        assert_eq!(title(&run, &episode), expected);
    }
}

#[test]
fn the_longest_episodes_are_listed_and_no_cause_is_crowded_out() {
    let mut all = vec![diagnosis(Cause::ApplyError, Some(0.0..1.0))];
    for length in [2.0, 9.0, 3.0, 8.0, 7.0, 6.0] {
        all.push(diagnosis(Cause::Network, Some(0.0..length)));
    }
    all.push(diagnosis(Cause::FewSamples, None));
    let worst = WorstDiagnoses::of(all);
    let mut lengths = Vec::new();
    for diagnosis in &worst.listed {
        lengths.push(diagnosis.during.as_ref().map_or(0.0, |during| during.end));
    }
    assert_eq!(lengths, [1.0, 9.0, 8.0, 7.0, 6.0, 0.0]);
    assert!(worst.remainder().unwrap().contains("have 2 more episodes"));
    assert_eq!(WorstDiagnoses::of(worst.listed).remainder(), None);
}

#[test]
fn the_summary_has_the_worst_episodes_and_the_page_shades_them_all() {
    let mut run = followed_run();
    run.elapsed_seconds = 600.0;
    run.timeline = timeline();
    let waits = run.consumers[1].waits.as_mut().unwrap();
    waits.episodes_left_out = 3;
    for minute in 1..=7 {
        let from_seconds = 60.0 * f64::from(minute);
        let seconds = 10.0 + f64::from(minute);
        let spell = Spell {
            activity: Activity::LockWait,
            table: Some("public.<orders>".into()),
            detail: Some("pid 7".into()),
            from_seconds,
            to_seconds: from_seconds + seconds,
            seconds,
            gained_seconds: seconds,
        };
        waits.episodes.push(Episode {
            from_seconds,
            to_seconds: spell.to_seconds,
            peak_lag_seconds: seconds,
            spells: vec![spell],
            ..Episode::default()
        });
    }
    let least = "a lock [lock], at 13:01:00 UTC for 11 s";
    let worst = "a lock [lock], at 13:07:00 UTC for 17 s";

    let text = summary::render(&run);
    assert_eq!(text.matches("[lock]").count(), 5, "{text}");
    assert!(text.contains(worst) && !text.contains(least), "{text}");
    assert!(text.contains("have 2 more episodes of lag."));
    assert_has_row(&text, "episodes|10 of lag; the run keeps the worst 7");

    let page = run_page(&run);
    assert_eq!(page.matches("<rect class=\"episode\"").count(), 7);
    assert!(page.contains(&format!("{least}</h2>")) && !page.contains("<orders>"));
}
