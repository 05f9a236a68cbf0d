//! The harness runs every case on every build in rounds, so that a machine that drifts affects all
//! alike. The first round only warms up, and a profiler gets a round of its own.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use tokio_util::sync::CancellationToken;

use super::definition::{Case, Experiment, Scale};
use super::request::{Build, ExperimentRequest};
use super::results::{ExperimentConfig, ExperimentResults, SkippedCase};
use super::selection::select_cases;
use super::stopping::StoppedBy;
use super::summary::{TrialRecord, summarize};
use super::throwaway_server::{COMMON_SETTINGS, ServerTemplate};
use super::time_left::TimeLeftEstimator;
use super::wrong_rows::WrongRows;
use crate::model::Verdict;
use crate::model::units::figure;

/// No experiment works with the user's values of these.
const FIXED_SETTINGS: [&str; 2] = ["wal_level", "port"];

/// The next round is expected to take up to this many times as long as the last.
const ROUND_ALLOWANCE: f64 = 1.5;

pub trait ExperimentObserver {
    fn before_repetition(&mut self, next: &NextRepetition);
    fn after_round(&mut self, results: &ExperimentResults);
}

#[derive(Clone, Copy, PartialEq)]
pub enum Round {
    WarmUp,
    Profile,
    /// These are numbered from 1.
    Counted(usize),
}

pub struct NextRepetition<'a> {
    pub round: Round,
    pub case: &'a str,
    pub build: &'a str,
    /// This is the longest that the whole experiment is expected to go on.
    pub time_left: Option<Duration>,
}

pub async fn run<E: Experiment>(
    request: &ExperimentRequest,
    cancel: &CancellationToken,
    observer: &mut impl ExperimentObserver,
) -> Result<ExperimentResults> {
    let scale = requested_scale::<E>(request)?;
    let cases = select_cases(
        E::cases(request, scale),
        &request.case_patterns,
        request.full_size,
    )?;
    let config = ExperimentConfig {
        method: E::describe(&cases),
        share_of_published_size: scale.share_of_published,
        repetitions: 0,
        precision: Some(request.stopping_rule.precision()),
        settings: all_settings::<E>(request)?,
    };
    let mut harness = Harness::<E>::new(request, &cases, config);
    let ending = harness.run_rounds(cancel, observer).await;
    Ok(harness.conclude(ending))
}

fn all_settings<E: Experiment>(request: &ExperimentRequest) -> Result<BTreeMap<String, String>> {
    let mut varied = Vec::new();
    if let Some(custom) = &request.custom {
        varied.extend(custom.variations.iter().map(|choices| choices[0].name()));
    }
    let given = request.settings.iter().map(|(name, _)| name.as_str());
    for name in given.chain(varied.iter().copied()) {
        ensure!(
            !FIXED_SETTINGS.contains(&name) && !E::FIXED_SETTINGS.contains(&name),
            "{} depends on its own value of {name}: leave that out",
            request.name
        );
    }
    let mut settings = BTreeMap::new();
    for (name, value) in [COMMON_SETTINGS, E::SETTINGS].concat() {
        settings.insert(name.to_owned(), value.to_owned());
    }
    settings.extend(request.settings.iter().cloned());
    settings.retain(|name, _| !varied.contains(&name.as_str()));
    Ok(settings)
}

fn requested_scale<E: Experiment>(request: &ExperimentRequest) -> Result<Scale> {
    let base_share = if request.full_size {
        1.0
    } else {
        E::DEFAULT_SHARE
    };
    let share_of_published = base_share * request.size_factor;
    ensure!(
        share_of_published <= E::LARGEST_SHARE,
        "that size is past the limit: give a --scale of at most {}",
        figure(E::LARGEST_SHARE / base_share)
    );
    Ok(Scale { share_of_published })
}

/// A trial is a case on a build that can run it.
struct Trial<'a, P> {
    parameters: &'a P,
    build_index: usize,
    record: TrialRecord<'a>,
}

/// The rounds can end in these ways without an error.
enum RoundsEnding {
    Completed(StoppedBy),
    AllSkipped,
    Interrupted,
}

struct Harness<'a, E: Experiment> {
    request: &'a ExperimentRequest,
    trials: Vec<Trial<'a, E::Parameters>>,
    results: ExperimentResults,
    started: Instant,
    estimator: TimeLeftEstimator,
}

impl<'a, E: Experiment> Harness<'a, E> {
    fn new(
        request: &'a ExperimentRequest,
        cases: &'a [Case<E::Parameters>],
        config: ExperimentConfig,
    ) -> Self {
        let mut results = ExperimentResults::new(request, config);
        let mut trials = Vec::new();
        for case in cases {
            for (build_index, build) in request.builds.iter().enumerate() {
                if let Some(reason) = E::skip_reason(&case.parameters, &build.installation) {
                    results.skipped.push(SkippedCase {
                        name: case.name.clone(),
                        build: build.label.clone(),
                        reason,
                    });
                    continue;
                }
                trials.push(Trial {
                    parameters: &case.parameters,
                    build_index,
                    record: TrialRecord {
                        case: &case.name,
                        baseline_case: &case.baseline,
                        build: &build.label,
                        repetitions: Vec::new(),
                    },
                });
            }
        }
        let uncounted_rounds = 1 + usize::from(request.profiler.is_some());
        let rounds = uncounted_rounds + request.stopping_rule.certain_rounds();
        Harness {
            request,
            estimator: TimeLeftEstimator::new(trials.len(), rounds),
            trials,
            results,
            started: Instant::now(),
        }
    }

    async fn run_rounds(
        &mut self,
        cancel: &CancellationToken,
        observer: &mut impl ExperimentObserver,
    ) -> Result<RoundsEnding> {
        if self.trials.is_empty() {
            return Ok(RoundsEnding::AllSkipped);
        }
        let request = self.request;
        let starts = request
            .builds
            .iter()
            .map(|build| start_servers::<E>(request, build));
        let mut servers_by_build = try_join_all(starts).await?;
        let mut round = Round::WarmUp;
        loop {
            let round_started = Instant::now();
            let running = self.run_round(round, &mut servers_by_build, observer);
            let Some(result) = cancel.run_until_cancelled(running).await else {
                return Ok(RoundsEnding::Interrupted);
            };
            result?;
            if let Round::Counted(number) = round {
                self.results.config.repetitions = number;
            }
            self.update_results();
            observer.after_round(&self.results);
            round = match round {
                Round::WarmUp if request.profiler.is_some() => Round::Profile,
                Round::WarmUp | Round::Profile => Round::Counted(1),
                Round::Counted(number) => {
                    let next_ends =
                        self.started.elapsed() + round_started.elapsed().mul_f64(ROUND_ALLOWANCE);
                    let widest = self.results.widest_interval();
                    if let Some(cause) = request.stopping_rule.decide(number, widest, next_ends) {
                        return Ok(RoundsEnding::Completed(cause));
                    }
                    Round::Counted(number + 1)
                }
            };
        }
    }

    async fn run_round(
        &mut self,
        round: Round,
        servers_by_build: &mut [E],
        observer: &mut impl ExperimentObserver,
    ) -> Result<()> {
        let mut order: Vec<usize> = (0..self.trials.len()).collect();
        // No case and no build must always have the same predecessor.
        if matches!(round, Round::Counted(number) if number % 2 == 1) {
            order.reverse();
        }
        for trial_index in order {
            let time_left = self.time_left();
            let trial = &mut self.trials[trial_index];
            let TrialRecord { case, build, .. } = trial.record;
            observer.before_repetition(&NextRepetition {
                round,
                case,
                build,
                time_left,
            });
            let mut profiler = None;
            if let (Round::Profile, Some(wanted)) = (round, &self.request.profiler) {
                profiler = Some(wanted.for_trial(case, build));
            }

            let started = Instant::now();
            let servers = &mut servers_by_build[trial.build_index];
            let measured = servers.measure(trial.parameters, profiler.as_ref()).await;
            let repetition = measured.with_context(|| format!("{case} on {build}"))?;
            if let Round::Counted(_) = round {
                trial.record.repetitions.push(repetition);
            }
            self.estimator.record(trial_index, started.elapsed());
        }
        Ok(())
    }

    fn time_left(&self) -> Option<Duration> {
        let for_certain_rounds = self.estimator.time_left()?;
        match self.request.stopping_rule.time_limit() {
            Some(limit) => {
                Some(for_certain_rounds.max(limit.saturating_sub(self.started.elapsed())))
            }
            None => Some(for_certain_rounds),
        }
    }

    fn update_results(&mut self) {
        let records: Vec<&TrialRecord> = self.trials.iter().map(|trial| &trial.record).collect();
        let precision = self.request.stopping_rule.precision();
        (self.results.cases, self.results.contrasts) =
            summarize(&records, &E::contrasts(), precision);
        self.results.elapsed_seconds = self.started.elapsed().as_secs_f64();
    }

    fn conclude(mut self, ending: Result<RoundsEnding>) -> ExperimentResults {
        self.update_results();
        let mut results = self.results;
        debug_assert_eq!(results.verdict, Verdict::Inconclusive);
        match ending {
            Ok(RoundsEnding::Completed(cause)) => {
                results.stopped_by = Some(cause);
                results.complete = true;
                results.verdict = Verdict::Pass;
            }
            Ok(RoundsEnding::AllSkipped) => results.reasons.push("every case was skipped".into()),
            Ok(RoundsEnding::Interrupted) => {
                let reason = "interrupted before the last repetition";
                results.reasons.push(reason.into());
            }
            Err(error) => {
                results.reasons.push(format!("{error:#}"));
                if error.is::<WrongRows>() {
                    results.verdict = Verdict::Fail;
                } else {
                    results.ended_by_error = true;
                }
            }
        }
        results
    }
}

async fn start_servers<E: Experiment>(request: &ExperimentRequest, build: &Build) -> Result<E> {
    let template = ServerTemplate {
        installation: build.installation.clone(),
        user_settings: request.settings.clone(),
    };
    E::start(template)
        .await
        .with_context(|| format!("cannot set up {}", build.label))
}
