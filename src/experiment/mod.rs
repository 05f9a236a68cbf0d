//! An experiment is a repeatable A/B benchmark on throwaway servers.
//!
//! Each experiment says only what its cases are and how one is measured. One harness runs them all.
//!
//! - A *build* is an installation of PostgreSQL.
//! - A *case* is one choice of an experiment's parameters.
//! - A *trial* is one case on one build.
//! - A *repetition* runs a trial once, and gives one sample of each *quantity*.
//! - A *round* has one repetition of every trial.

mod across_files;
mod capture_overhead;
mod change;
mod custom;
mod ddl_invalidation;
mod definition;
mod fingerprint;
mod hardware;
mod harness;
mod numbered_tables;
mod parallel_apply;
mod profiler;
mod provenance;
mod request;
mod results;
mod row_filter;
mod selection;
mod server_pair;
mod statistics;
mod stopping;
mod summary;
mod throwaway_server;
mod time_left;
mod timed_part;
mod wrong_rows;

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use capture_overhead::CaptureOverhead;
use custom::Custom;
use ddl_invalidation::DdlInvalidation;
use parallel_apply::ParallelApply;
use row_filter::RowFilter;

pub use across_files::compare_files;
pub use change::{Change, Outcome};
pub use definition::{BYTES_UNIT, SECONDS_UNIT};
pub use hardware::Hardware;
pub use harness::{ExperimentObserver, NextRepetition, Round};
pub use profiler::Profiler;
pub use request::{
    Build, Choice, CustomRequest, CustomWorkload, ExperimentName, ExperimentRequest,
};
pub use results::{
    BaselineComparison, BuildReport, CaseResult, EXPERIMENT_FORMAT, ExperimentResults,
};
pub use statistics::CONFIDENCE;
pub use stopping::{StoppedBy, StoppingRule};

/// Runs an experiment. An error means that it was refused, before any server started.
pub async fn run(
    request: &ExperimentRequest,
    cancel: &CancellationToken,
    observer: &mut impl ExperimentObserver,
) -> Result<ExperimentResults> {
    match request.name {
        ExperimentName::RowFilter => harness::run::<RowFilter>(request, cancel, observer).await,
        ExperimentName::ParallelApply => {
            harness::run::<ParallelApply>(request, cancel, observer).await
        }
        ExperimentName::DdlInvalidation => {
            harness::run::<DdlInvalidation>(request, cancel, observer).await
        }
        ExperimentName::CaptureOverhead => {
            harness::run::<CaptureOverhead>(request, cancel, observer).await
        }
        ExperimentName::Custom => harness::run::<Custom>(request, cancel, observer).await,
    }
}
