//! Takes from a run file the typed values that diagnosis and rendering work with.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::format::{DiagnosisSection, RunFile, SessionSection};
use crate::Timestamp;
use crate::diagnose::{CommitMode, Evidence, LoadEvidence, ReaderCoverage, Subject, diagnose};
use crate::model::{ConsumerId, ConsumerKind, FindingKind, Stage};

/// The few keys of `config` that walsoak reads back.
///
/// Another release may have written the file, so a key that is missing or has another type counts
/// as not given, and the other keys are still read.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ConfigView {
    #[serde(deserialize_with = "lenient")]
    pub workload: Option<String>,
    #[serde(deserialize_with = "lenient")]
    pub seed: Option<u64>,
    #[serde(deserialize_with = "lenient")]
    pub limits: LimitsView,
    #[serde(rename = "warmup", deserialize_with = "lenient")]
    warmup_seconds: f64,
    #[serde(deserialize_with = "lenient")]
    loads: Vec<LoadView>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct LimitsView {
    #[serde(rename = "max_p99_lag", deserialize_with = "lenient")]
    pub max_p99_lag_seconds: Option<f64>,
    #[serde(rename = "max_behind", deserialize_with = "lenient")]
    pub max_behind_seconds: Option<f64>,
    #[serde(deserialize_with = "lenient")]
    judge_slot: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct LoadView {
    #[serde(deserialize_with = "lenient")]
    name: String,
    #[serde(deserialize_with = "lenient")]
    transaction: TransactionView,
}

#[derive(Debug, Default, Deserialize)]
struct TransactionView {
    synchronous_commit: Option<String>,
}

/// Reads a `T`, or gives its default in place of a value that is not one.
fn lenient<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: DeserializeOwned + Default,
{
    let value = Value::deserialize(deserializer)?;
    Ok(T::deserialize(value).unwrap_or_default())
}

impl ConfigView {
    pub fn of(run: &RunFile) -> ConfigView {
        ConfigView::deserialize(&run.config).unwrap_or_default()
    }

    fn synchronous_commit(&self, load_name: &str) -> Option<CommitMode> {
        let load = self.loads.iter().find(|load| load.name == load_name)?;
        let level = load.transaction.synchronous_commit.as_ref()?;
        Some(commit_mode(level))
    }
}

fn commit_mode(level: &str) -> CommitMode {
    if level == "off" {
        CommitMode::Asynchronous
    } else {
        CommitMode::Synchronous
    }
}

/// Returns what the diagnoses of `run` are drawn from.
pub fn evidence(run: &RunFile) -> Evidence<'_> {
    let config = ConfigView::of(run);
    let mut loads = Vec::new();
    for load in &run.loads {
        loads.push(LoadEvidence {
            name: &load.name,
            latencies: &load.results.seconds,
            synchronous_commit: config.synchronous_commit(&load.name),
        });
    }
    let spill_bytes = match &run.reader {
        Some(slot) => slot.decoding.spill_bytes,
        None => 0,
    };
    let synchronous_commit = match run.server.settings.get("synchronous_commit") {
        Some(level) => commit_mode(level),
        None => CommitMode::Synchronous,
    };
    let wal_writer_delay = match run.server.settings.get("wal_writer_delay") {
        Some(delay) => delay.parse().ok(),
        None => None,
    };
    Evidence {
        subjects: subjects(run),
        latencies: &run.total.seconds,
        loads,
        transactions: run.transactions.as_ref(),
        findings: run.total.verify.as_ref(),
        coverage: reader_coverage(run),
        timeline: &run.timeline,
        events: &run.events,
        waited_share: waited_share(run),
        spill_bytes,
        clock_uncertainty_seconds: run.clock.map(|clock| clock.uncertainty_seconds),
        warmup_seconds: config.warmup_seconds,
        max_p99_lag_seconds: config.limits.max_p99_lag_seconds,
        max_behind_seconds: config.limits.max_behind_seconds,
        is_streaming_off: session(run).is_some_and(|session| session.streaming == "off"),
        prints_messages: run.command == "tail",
        synchronous_commit,
        wal_writer_delay,
    }
}

/// The reader has finished if it has received, or found missing, as many as were published.
fn reader_coverage(run: &RunFile) -> ReaderCoverage {
    if session(run).is_some_and(|session| session.counts.gaps > 0) {
        return ReaderCoverage::HasGap;
    }
    let total = &run.total;
    let (Some(load), Some(stream), Some(findings)) = (&total.load, &total.stream, &total.verify)
    else {
        return ReaderCoverage::Unfinished;
    };
    let count = |kind| findings.get(&kind).copied().unwrap_or(0);
    let accounted_for = stream
        .committed
        .saturating_add(count(FindingKind::Missing))
        .saturating_sub(count(FindingKind::Duplicate))
        .saturating_sub(count(FindingKind::Phantom));
    if run.complete && accounted_for >= load.published {
        ReaderCoverage::Whole
    } else {
        ReaderCoverage::Unfinished
    }
}

/// Returns the consumers that the user named. A pipeline or a judged slot goes before a
/// subscription.
pub fn subjects(run: &RunFile) -> Vec<Subject<'_>> {
    if run.consumers.is_empty() {
        return subjects_of_first_release(run);
    }
    let mut subjects = Vec::new();
    for consumer in run.consumers.iter().rev() {
        if !consumer.subject {
            continue;
        }
        let is_subscription = consumer.kind == ConsumerKind::Subscription;
        let subscriber = run.subscriber.as_ref().filter(|_| is_subscription);
        subjects.push(Subject {
            id: ConsumerId {
                kind: consumer.kind,
                name: consumer.name.clone(),
            },
            lag: consumer.lag.as_ref().filter(|lag| lag.count() > 0),
            behind: consumer.behind,
            peak_behind: consumer.peak_behind,
            slot: consumer.slot.as_ref(),
            feedback: consumer.feedback,
            waited_for_standby: consumer.waited_for_standby.as_deref(),
            apply_errors: subscriber.and_then(|subscriber| subscriber.apply_errors),
            subscription: subscriber.and_then(|subscriber| subscriber.subscription.as_ref()),
            waits: consumer.waits.as_ref(),
            pipeline: consumer.pipeline.as_ref(),
            findings: consumer.verify.as_ref(),
        });
    }
    subjects
}

/// The first release lists no consumers, but has some of their figures in other sections.
fn subjects_of_first_release(run: &RunFile) -> Vec<Subject<'_>> {
    let mut subjects = Vec::new();
    if let Some(name) = ConfigView::of(run).limits.judge_slot {
        let slot = run.slots.iter().find(|slot| slot.name == name);
        subjects.push(Subject {
            behind: slot.and_then(|slot| slot.behind),
            peak_behind: slot.and_then(|slot| slot.peak_behind),
            slot,
            ..Subject::new(ConsumerId::slot(&name))
        });
    }
    if let Some(subscriber) = &run.subscriber {
        subjects.push(Subject {
            lag: run.total.seconds.get(&Stage::Subscriber),
            behind: subscriber.behind,
            peak_behind: subscriber.peak_behind,
            apply_errors: subscriber.apply_errors,
            ..Subject::new(ConsumerId::subscription())
        });
    }
    subjects
}

/// Returns the diagnoses of `run` as the run file stores them.
pub fn diagnosis_sections(run: &RunFile, started_at: Timestamp) -> Vec<DiagnosisSection> {
    let mut sections = Vec::new();
    for diagnosis in diagnose(&evidence(run)) {
        let from_seconds = diagnosis.during.as_ref().map(|during| during.start);
        let began_at = from_seconds.map(|seconds| Timestamp(started_at.0 + (seconds * 1e6) as i64));
        sections.push(DiagnosisSection {
            cause: diagnosis.cause.keyword().into(),
            consumer: diagnosis.consumer.name,
            from_seconds,
            began_at: began_at.map(|time| time.to_string()),
            to_seconds: diagnosis.during.as_ref().map(|during| during.end),
            evidence: diagnosis.evidence,
            remedy: diagnosis.remedy,
        });
    }
    sections
}

/// Returns how the first reader's stream was read, if the run has a reader.
pub fn session(run: &RunFile) -> Option<&SessionSection> {
    run.total.stream.as_ref()?.session.as_ref()
}

/// Returns the part of the run in which the first reader had nothing to read, from 0 to 1.
pub fn waited_share(run: &RunFile) -> Option<f64> {
    if run.elapsed_seconds <= 0.0 {
        return None;
    }
    let waited_seconds = session(run)?.counts.waited_seconds;
    Some((waited_seconds / run.elapsed_seconds).min(1.0))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::units::Span;
    use crate::runfile::format::{LoadSection, Results};

    #[test]
    fn a_key_of_another_type_does_not_hide_the_other_keys() {
        let mut run = RunFile {
            config: json!({
                "workload": "mixed",
                "seed": "seven",
                "warmup": { "for": 5 },
                "limits": { "max_p99_lag": 2, "of_a_later_release": true },
            }),
            ..RunFile::default()
        };
        let config = ConfigView::of(&run);
        assert_eq!(config.workload.as_deref(), Some("mixed"));
        assert_eq!(config.seed, None);
        assert_eq!(config.warmup_seconds, 0.0);
        assert_eq!(config.limits.max_p99_lag_seconds, Some(2.0));

        run.config = json!("not an object");
        assert_eq!(ConfigView::of(&run).workload, None);
    }

    #[test]
    fn the_evidence_has_the_settings_of_the_run_and_of_each_load() {
        let mut run = RunFile {
            command: "tail".into(),
            config: json!({
                "warmup": 2.5,
                "loads": [
                    { "name": "local", "transaction": { "synchronous_commit": "local" } },
                    { "name": "off", "transaction": { "synchronous_commit": "off" } },
                    { "name": "unset", "transaction": { "synchronous_commit": null } },
                ],
            }),
            ..RunFile::default()
        };
        for name in ["off", "local", "unset"] {
            run.loads.push(LoadSection {
                name: name.into(),
                results: Results::default(),
            });
        }
        for (name, value) in [("synchronous_commit", "off"), ("wal_writer_delay", "2s")] {
            run.server.settings.insert(name.into(), value.into());
        }

        let evidence = evidence(&run);
        assert_eq!(evidence.warmup_seconds, 2.5);
        assert!(evidence.prints_messages);
        assert_eq!(evidence.wal_writer_delay, Some(Span::from_secs(2)));
        assert_eq!(evidence.synchronous_commit, CommitMode::Asynchronous);
        let mode_of_load = |index: usize| evidence.loads[index].synchronous_commit;
        assert_eq!(mode_of_load(0), Some(CommitMode::Asynchronous));
        assert_eq!(mode_of_load(1), Some(CommitMode::Synchronous));
        assert_eq!(mode_of_load(2), None);
    }
}
