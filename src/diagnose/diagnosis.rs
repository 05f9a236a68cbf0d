//! A diagnosis names a cause, with the evidence for it and a remedy.

use std::ops::Range;

use strum::Display;

use crate::model::ConsumerId;

/// A cause displays as the title of its diagnosis.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Display)]
pub enum Cause {
    #[strum(to_string = "walsoak was short of CPU")]
    ReaderStarved,
    #[strum(to_string = "the stream was down")]
    StreamDown,
    #[strum(to_string = "the reader")]
    ReaderHeldBack,
    #[strum(to_string = "the reader")]
    ReaderBusy,
    #[strum(to_string = "a large transaction")]
    LargeTransaction,
    #[strum(to_string = "the server")]
    Server,
    #[strum(to_string = "the network")]
    Network,
    #[strum(to_string = "synchronous_commit is off")]
    AsynchronousCommit,
    #[strum(to_string = "too few samples")]
    FewSamples,
    #[strum(to_string = "a standby")]
    StandbyWait,
    #[strum(to_string = "its feedback interval")]
    FeedbackInterval,
    #[strum(to_string = "no consumer is connected")]
    Disconnected,
    #[strum(to_string = "the apply worker failed")]
    ApplyError,
    #[strum(to_string = "the consumer's side")]
    Consumer,
    #[strum(to_string = "a lock")]
    Lock,
    #[strum(to_string = "a table without a usable index")]
    NoIndex,
    #[strum(to_string = "a slow trigger")]
    Trigger,
    #[strum(to_string = "a conflict")]
    Conflict,
    #[strum(to_string = "the initial copy")]
    InitialCopy,
    #[strum(to_string = "the subscription is disabled")]
    Disabled,
    #[strum(to_string = "the subscriber's storage")]
    SubscriberIo,
    #[strum(to_string = "the apply worker is busy")]
    ApplyCpu,
    #[strum(to_string = "spilling to disk")]
    Spill,
    #[strum(to_string = "WAL that is not published")]
    UnpublishedWal,
    #[strum(to_string = "the walsender is busy")]
    WalsenderCpu,
    #[strum(to_string = "an open transaction")]
    OpenTransaction,
    #[strum(to_string = "an earlier backlog")]
    EarlierBacklog,
    #[strum(to_string = "the subscriber did not answer")]
    SubscriberDown,
    #[strum(to_string = "findings on the pipeline's side")]
    PipelineFindings,
    #[strum(to_string = "findings on PostgreSQL's side")]
    PublisherFindings,
    #[strum(to_string = "findings of unknown origin")]
    UnattributedFindings,
    #[strum(to_string = "the pipeline was slow")]
    PipelineLag,
    #[strum(to_string = "PostgreSQL was slow")]
    PublisherLag,
    #[strum(to_string = "an injected restart")]
    ConsumerRestart,
}

impl Cause {
    /// Returns the word for this cause in the run file. Programs rely on it, so it never changes.
    pub fn keyword(self) -> &'static str {
        match self {
            Cause::ReaderStarved => "reader_starved",
            Cause::StreamDown => "stream_down",
            Cause::ReaderHeldBack => "injected_fault",
            Cause::ReaderBusy => "reader_busy",
            Cause::LargeTransaction => "large_transaction",
            Cause::Server => "publisher",
            Cause::Network => "network",
            Cause::AsynchronousCommit => "asynchronous_commit",
            Cause::FewSamples => "few_samples",
            Cause::StandbyWait => "standby_wait",
            Cause::FeedbackInterval => "feedback_interval",
            Cause::Disconnected => "disconnected",
            Cause::ApplyError => "apply_error",
            Cause::Consumer => "consumer",
            Cause::Lock => "lock",
            Cause::NoIndex => "no_index",
            Cause::Trigger => "trigger",
            Cause::Conflict => "conflict",
            Cause::InitialCopy => "initial_copy",
            Cause::Disabled => "disabled",
            Cause::SubscriberIo => "subscriber_io",
            Cause::ApplyCpu => "apply_cpu",
            Cause::Spill => "spill",
            Cause::UnpublishedWal => "unpublished_wal",
            Cause::WalsenderCpu => "walsender_cpu",
            Cause::OpenTransaction => "open_transaction",
            Cause::EarlierBacklog => "earlier_backlog",
            Cause::SubscriberDown => "subscriber_down",
            Cause::PipelineFindings => "pipeline_findings",
            Cause::PublisherFindings => "publisher_findings",
            Cause::UnattributedFindings => "unattributed_findings",
            Cause::PipelineLag => "pipeline_lag",
            Cause::PublisherLag => "publisher_lag",
            Cause::ConsumerRestart => "consumer_restart",
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Diagnosis {
    pub cause: Cause,
    /// The consumer whose figures it explains.
    pub consumer: ConsumerId,
    /// The seconds of the run that the evidence is from, unless it is from the whole run.
    pub during: Option<Range<f64>>,
    pub evidence: String,
    pub remedy: String,
}
