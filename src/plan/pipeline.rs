//! The user's change data capture pipeline, as a part of the plan.

use crate::model::units::Span;
use crate::model::{Guarantee, PipelineFormat};

#[derive(Debug, Clone)]
pub struct PipelinePlan {
    pub input: PipelineInput,
    pub format: PipelineFormat,
    pub delivery: Guarantee,
    /// How long the pipeline may take to bring a probe row, or stay silent after the load.
    pub timeout: Span,
}

/// Where the pipeline's events come from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PipelineInput {
    /// A line for `sh -c`, with its placeholders. It may hold a password, so it is never shown.
    Command(String),
    Stdin,
}

impl PipelinePlan {
    pub const SLOT_PLACEHOLDER: &str = "{slot}";

    /// Whether its command is to make the slot that [`RunId::pipeline_slot`] names.
    ///
    /// [`RunId::pipeline_slot`]: crate::model::RunId::pipeline_slot
    pub fn makes_slot(&self) -> bool {
        match &self.input {
            PipelineInput::Command(command) => command.contains(Self::SLOT_PLACEHOLDER),
            PipelineInput::Stdin => false,
        }
    }
}
