//! Each experiment describes itself to the harness in these terms.

use anyhow::Result;

use super::profiler::Profiler;
use super::request::ExperimentRequest;
use super::throwaway_server::ServerTemplate;
use crate::cluster::Installation;

/// A value of this trait holds one build's servers, ready for the cases of an experiment.
pub trait Experiment: Sized {
    /// The parameters set one case apart from the others.
    type Parameters;
    /// The default size is this share of the published one.
    const DEFAULT_SHARE: f64;
    /// It may be this many times as large as the published one.
    const LARGEST_SHARE: f64 = 10.0;
    /// These server settings come on top of those that all experiments have.
    const SETTINGS: &[(&str, &str)];
    /// Its method depends on these settings, so the user cannot change them.
    const FIXED_SETTINGS: &[&str];

    /// Says in words what one repetition of `cases` does. There is at least one.
    fn describe(cases: &[Case<Self::Parameters>]) -> String;

    fn cases(request: &ExperimentRequest, scale: Scale) -> Vec<Case<Self::Parameters>>;

    /// These are reported as far as their cases have run.
    fn contrasts() -> Vec<Contrast> {
        Vec::new()
    }

    /// Says why a build cannot run a case, if it cannot.
    fn skip_reason(_: &Self::Parameters, _: &Installation) -> Option<String> {
        None
    }

    async fn start(template: ServerTemplate) -> Result<Self>;

    /// Runs a case once, and checks what arrived. It leaves nothing that would affect another case.
    async fn measure(
        &mut self,
        parameters: &Self::Parameters,
        profiler: Option<&Profiler>,
    ) -> Result<Repetition>;
}

pub struct Case<P> {
    pub name: String,
    /// This names the case to compare with. A case that is a baseline names itself.
    pub baseline: String,
    /// Whether it runs without `--full` and `--case`.
    pub is_default: bool,
    pub parameters: P,
}

/// A contrast answers a question that no case and its baseline do. In each round it divides the
/// product of the cases `above` by that of the cases `below`.
pub struct Contrast {
    pub name: String,
    pub quantity: Quantity,
    pub above: Vec<String>,
    pub below: Vec<String>,
}

impl Contrast {
    pub fn between(case: &str, other: &str, quantity: Quantity) -> Contrast {
        Contrast {
            name: format!("{case} against {other}"),
            quantity,
            above: vec![case.into()],
            below: vec![other.into()],
        }
    }
}

/// A scale says how large an experiment is, next to the published one. For `custom`, the size
/// that the user wrote stands for that.
#[derive(Clone, Copy)]
pub struct Scale {
    pub share_of_published: f64,
}

impl Scale {
    /// Scales a number from the published experiment. The result is at least 1.
    pub fn apply(self, published: u64) -> u64 {
        let scaled = (published as f64 * self.share_of_published).round() as u64;
        scaled.max(1)
    }
}

/// A quantity is something that a repetition measures. The experiment file calls it a `measure`.
#[derive(Clone, Copy, PartialEq)]
pub struct Quantity {
    pub name: &'static str,
    pub unit: &'static str,
}

pub const SECONDS_UNIT: &str = "s";
pub const BYTES_UNIT: &str = "B";
pub const PER_SECOND_UNIT: &str = "tps";

impl Quantity {
    pub const fn seconds(name: &'static str) -> Quantity {
        Quantity {
            name,
            unit: SECONDS_UNIT,
        }
    }

    pub const fn bytes(name: &'static str) -> Quantity {
        Quantity {
            name,
            unit: BYTES_UNIT,
        }
    }
}

pub const TIME: Quantity = Quantity::seconds("time");
pub const WAL: Quantity = Quantity::bytes("WAL");
pub const SPILLED: Quantity = Quantity::bytes("spilled");

pub type Samples = Vec<(Quantity, f64)>;

pub struct Repetition {
    /// Every repetition of a case has the same quantities.
    pub samples: Samples,
    pub arrived_rows: u64,
    /// The note says what a reader of these samples should know.
    pub note: Option<&'static str>,
}
