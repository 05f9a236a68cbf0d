//! How long does the user's own workload take to decode, and to apply?
//!
//! The workload is written once, as a backlog. Each repetition reads a copy of its slot.

mod apply;
mod backlog;
mod decoding;
mod names;
mod scenario;
mod sql_files;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use anyhow::Result;

use super::definition::{Case, Experiment, Quantity, Repetition, SPILLED, Scale, TIME, WAL};
use super::profiler::Profiler;
use super::request::{Choice, CustomRequest, CustomWorkload, ExperimentRequest};
use super::throwaway_server::{ServerTemplate, Setting};
use crate::cluster::Installation;
use crate::plan::{StreamPlan, StreamingMode};
use backlog::Backlog;

const APPLY_TIME: Quantity = Quantity::seconds("apply time");
/// Without `--vary` there is one case, which has this name.
const ONLY_CASE: &str = "backlog";
const SHORT_SECONDS: f64 = 0.1;

#[derive(Clone)]
pub struct CustomParameters {
    request: Arc<CustomRequest>,
    scale: Scale,
    settings: Vec<Setting>,
    stream: StreamPlan,
}

impl CustomParameters {
    fn with(&self, choice: &Choice) -> CustomParameters {
        let mut parameters = self.clone();
        match choice {
            Choice::Setting(setting) => parameters.settings.push(setting.clone()),
            Choice::Streaming(mode) => parameters.stream.streaming = Some(*mode),
            Choice::Binary(is_on) => parameters.stream.binary = *is_on,
        }
        parameters
    }
}

/// Returns the best mode that every build has, so that none is compared under another.
fn best_streaming(request: &ExperimentRequest, stream: &StreamPlan) -> StreamingMode {
    for mode in [StreamingMode::Parallel, StreamingMode::On] {
        let wanted = StreamPlan {
            streaming: Some(mode),
            ..stream.clone()
        };
        let mut majors = request
            .builds
            .iter()
            .map(|build| build.installation.version.0);
        if majors.all(|major| wanted.options(major, Vec::new(), false).is_ok()) {
            return mode;
        }
    }
    StreamingMode::Off
}

pub struct Custom {
    template: ServerTemplate,
    /// A setting can change what is written, so each choice of settings has a backlog of its own.
    backlogs: HashMap<Vec<Setting>, Backlog>,
}

impl Experiment for Custom {
    type Parameters = CustomParameters;
    const DEFAULT_SHARE: f64 = 1.0;
    const LARGEST_SHARE: f64 = 1000.0;
    const SETTINGS: &[(&str, &str)] = &[];
    const FIXED_SETTINGS: &[&str] = &["synchronous_standby_names"];

    fn describe(cases: &[Case<CustomParameters>]) -> String {
        let CustomParameters { request, scale, .. } = &cases[0].parameters;
        let mut text = match &request.workload {
            CustomWorkload::Scenario { name, plan } => {
                format!(
                    "The workload {name} writes a backlog of {}.",
                    scenario::describe(plan, *scale)
                )
            }
            CustomWorkload::Sql { sql, .. } => format!("{} writes a backlog.", sql.display()),
        };
        text += " That happens once, so every run has the same WAL. The time is that of decoding it through a \
                 walsender, on a server that has just started.";
        let streaming = cases[0].parameters.stream.streaming;
        if let Some(mode) = streaming
            && cases
                .iter()
                .all(|case| case.parameters.stream.streaming == streaming)
        {
            text += &format!(" Streaming is {mode}.");
        }
        if request.has_subscriber {
            text += " Then a subscriber applies it.";
        }
        text
    }

    fn cases(request: &ExperimentRequest, scale: Scale) -> Vec<Case<CustomParameters>> {
        let Some(custom) = &request.custom else {
            return Vec::new();
        };
        let mut plain = CustomParameters {
            request: custom.clone(),
            scale,
            settings: Vec::new(),
            stream: StreamPlan::default(),
        };
        if let CustomWorkload::Scenario { plan, .. } = &custom.workload {
            plain.stream = plan.stream.clone();
        }
        if plain.stream.streaming.is_none() {
            plain.stream.streaming = Some(best_streaming(request, &plain.stream));
        }
        let mut combinations = vec![(Vec::new(), plain)];
        for choices in &custom.variations {
            let mut longer = Vec::new();
            for (labels, parameters) in &combinations {
                for choice in choices {
                    longer.push((
                        [labels.clone(), vec![choice.label()]].concat(),
                        parameters.with(choice),
                    ));
                }
            }
            combinations = longer;
        }

        let name_of = |labels: &[String]| {
            if labels.is_empty() {
                ONLY_CASE.to_owned()
            } else {
                labels.join(",")
            }
        };
        let baseline = name_of(&combinations[0].0);
        let mut cases = Vec::new();
        for (labels, parameters) in combinations {
            cases.push(Case {
                name: name_of(&labels),
                baseline: baseline.clone(),
                is_default: true,
                parameters,
            });
        }
        cases
    }

    fn skip_reason(parameters: &CustomParameters, installation: &Installation) -> Option<String> {
        let is_sql = matches!(parameters.request.workload, CustomWorkload::Sql { .. });
        if is_sql && !installation.program("psql").is_file() {
            return Some("its bin directory has no psql".into());
        }
        let (major, _minor) = installation.version;
        let refusal = parameters.stream.options(major, Vec::new(), false).err()?;
        Some(refusal.to_string())
    }

    async fn start(template: ServerTemplate) -> Result<Self> {
        Ok(Custom {
            template,
            backlogs: HashMap::new(),
        })
    }

    async fn measure(
        &mut self,
        parameters: &CustomParameters,
        profiler: Option<&Profiler>,
    ) -> Result<Repetition> {
        let backlog = match self.backlogs.entry(parameters.settings.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let mut template = self.template.clone();
                template
                    .user_settings
                    .extend_from_slice(&parameters.settings);
                entry
                    .insert(Backlog::write(&template, &parameters.request, parameters.scale).await?)
            }
        };
        backlog.start_servers().await?;
        let (major, _minor) = self.template.installation.version;
        let options =
            parameters
                .stream
                .options(major, backlog.publications.clone(), backlog.prepares)?;

        let decoded = decoding::time_decoding(backlog, &options, profiler).await?;
        backlog.check_rows(decoded.timed.result)?;
        let mut samples = vec![(TIME, decoded.timed.seconds)];
        samples.extend(decoded.timed.process_samples());
        samples.push((WAL, backlog.wal_bytes as f64));
        samples.push((SPILLED, decoded.spilled_bytes as f64));
        if let Some(subscriber) = &mut backlog.subscriber {
            let applied = subscriber
                .time_applying(&mut backlog.publisher, &options, profiler)
                .await?;
            samples.push((APPLY_TIME, applied.seconds));
            samples.extend(applied.process_samples());
        }
        backlog.stop_servers()?;
        let mut note = None;
        if decoded.timed.result == 0 {
            note = Some("no row was committed to a published table");
        } else if decoded.timed.seconds < SHORT_SECONDS {
            note = Some(
                "decoding took under 0.1 s, of which starting is a good part, so write a larger backlog",
            );
        }
        Ok(Repetition {
            samples,
            arrived_rows: decoded.timed.result,
            note,
        })
    }
}
