//! walsoak and a script must agree on a case, whether it fails or passes. `make test` installs the servers.

use tokio_util::sync::CancellationToken;

use super::*;
use crate::cluster::Installation;
use crate::hunt::case::Published;
use crate::hunt::failure::{Failure, Oracle, Stop};
use crate::hunt::generate::generate;
use crate::hunt::judge::Coverage;
use crate::hunt::known::KnownBug;
use crate::hunt::planner::plan;
use crate::hunt::recognise::recognise;
use crate::hunt::runner::Runner;
use crate::hunt::script::{self, ScriptResult};
use Control::*;

fn installation(is_wanted: impl Fn((u32, u32)) -> bool) -> Installation {
    let all = Installation::all().into_iter().flatten();
    let found = all
        .filter(|found| is_wanted(found.version))
        .max_by_key(|found| found.version);
    found.expect("a version of PostgreSQL is missing: run `make test-tools`")
}

async fn run_script(case: &Case, installation: &Installation, oracle: Oracle) -> ScriptResult {
    let script = script::write("A test", &plan(case).1, oracle);
    script::run(&script, installation, &CancellationToken::new())
        .await
        .unwrap()
}

async fn assert_subscriber_shows(
    steps: &[Step],
    installation: Installation,
    oracle: Oracle,
    bug: KnownBug,
) {
    let case = case(Consumers::Subscription(STREAMING), steps);
    let mut runner = Runner::new(installation.clone());
    let outcome = runner
        .run(&plan(&case).1, &mut Coverage::default())
        .await
        .unwrap();
    let Err(Stop::Failed(failure)) = outcome else {
        panic!("{outcome:?}");
    };
    assert_eq!(failure.oracle, oracle, "{failure:?}");
    assert_eq!(recognise(&case, &failure, installation.version), Some(bug));
    let result = run_script(&case, &installation, oracle).await;
    assert_eq!(result.status, Some(1), "{}", result.output);
}

#[tokio::test]
async fn a_subscriber_that_crashes_is_noticed() {
    let steps = [
        control(Begin),
        control(Savepoint),
        insert(1000, 0),
        control(Rollback),
    ];
    let newest = installation(|(major, _)| major == 18);
    assert_subscriber_shows(&steps, newest, Oracle::Crash, KnownBug::StrayAbort).await;
}

#[tokio::test]
async fn a_subscriber_with_wrong_rows_is_noticed() {
    let unpublish = write(1, Write::Publish(Published::Nothing));
    let steps = [
        control(Begin),
        insert(1, 0),
        unpublish,
        control(Commit),
        insert(1, 0),
    ];
    let unfixed = installation(|version| version == (17, 4));
    assert_subscriber_shows(
        &steps,
        unfixed,
        Oracle::SubscriberRows,
        KnownBug::PublicationRace,
    )
    .await;
}

#[tokio::test]
async fn a_script_looks_past_a_known_bug_in_the_stream_to_the_rows() {
    let installation = installation(|(major, _)| major == 18);
    let mode = Mode {
        two_phase: true,
        ..STREAMING
    };
    let unpublish = write(0, Write::Publish(Published::Nothing));
    for (step, status) in [(Step::Checkpoint, 0), (unpublish, 1)] {
        let prepare = [
            Step::Connect,
            control(Begin),
            insert(1, 0),
            control(Prepare),
        ];
        let stream_again = [step, Step::Confirm, Step::Disconnect, insert(1, 100_000)];
        let case = case(
            Consumers::Readers(vec![mode]),
            &[prepare, stream_again].concat(),
        );
        let result = run_script(&case, &installation, Oracle::StreamRows).await;
        assert_eq!(result.status, Some(status), "{}", result.output);
        assert_eq!(result.output.contains("should not be there"), status == 1);
        let failure = Failure::new(Oracle::StreamRows, "");
        let known = recognise(&case, &failure, installation.version);
        assert_eq!(known == Some(KnownBug::StalePublication), status == 1);
    }
}

/// `WALSOAK_HUNT_SCRIPTS` asks for more cases.
#[tokio::test]
async fn a_script_agrees_with_walsoak_on_random_cases() {
    let count = std::env::var("WALSOAK_HUNT_SCRIPTS").map_or(3, |count| count.parse().unwrap());
    let installation = installation(|(major, _)| major == 18);
    let mut runner = Runner::new(installation.clone());

    for number in 1..=count {
        let mut case = generate(1, number, 18);
        if case.has_subscriber()
            && !runner
                .run(
                    &plan(&case.with_reader_for_subscription()).1,
                    &mut Coverage::default(),
                )
                .await
                .unwrap()
                .unwrap()
                .sightings
                .is_empty()
        {
            case = case.with_reader_for_subscription();
        }
        let outcome = runner
            .run(&plan(&case).1, &mut Coverage::default())
            .await
            .unwrap();
        let shows_bug = !outcome.unwrap().sightings.is_empty();
        if shows_bug {
            let result = run_script(&case, &installation, Oracle::StreamRows).await;
            assert_eq!(result.status, Some(0), "case {number}: {}", result.output);
        }
        let result = run_script(&case, &installation, Oracle::Protocol).await;
        assert_eq!(
            result.status,
            Some(shows_bug.into()),
            "case {number}: {}",
            result.output
        );
    }
}
