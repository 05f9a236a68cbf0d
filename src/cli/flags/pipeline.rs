//! The flags that name a change data capture pipeline, and say how to judge it.

use std::io::{IsTerminal, stdin};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};

use crate::model::units::Span;
use crate::model::{Guarantee, PipelineFormat};
use crate::plan::{PipelineInput, PipelinePlan, Plan};

const USUAL_TIMEOUT: Span = Span::from_secs(60);

#[derive(Clone, Copy, ValueEnum)]
enum FormatFlag {
    /// With or without schemas, or flattened
    Debezium,
    /// Format 1 or 2
    Wal2json,
}

#[derive(Clone, Copy, ValueEnum)]
enum DeliveryFlag {
    /// Repeats are counted
    AtLeastOnce,
    /// A repeat fails the run
    ExactlyOnce,
}

#[derive(Args)]
#[command(next_help_heading = "A CDC pipeline")]
pub struct PipelineFlags {
    /// Time and verify the JSON Lines that this shell command prints, or with - standard input. In
    /// it, {publication}, {schema} and {slot} become the run's names
    #[arg(long, value_name = "COMMAND|-")]
    consumer: Option<String>,
    /// The format of the consumer's events [default: debezium]
    #[arg(long, value_name = "FORMAT", ignore_case = true, requires = "consumer")]
    consumer_format: Option<FormatFlag>,
    /// What the consumer promises [default: at-least-once]
    #[arg(
        long,
        value_name = "GUARANTEE",
        ignore_case = true,
        requires = "consumer"
    )]
    delivery: Option<DeliveryFlag>,
    /// Give up on a consumer that takes this long to bring the probe row, or is silent for this
    /// long after the load [default: 60s]
    #[arg(long, value_name = "DURATION", requires = "consumer")]
    consumer_timeout: Option<Span>,
    /// Put walsoak's tables into this publication of yours for the run, for a connector that
    /// already reads it. Name that connector's slot with --judge-slot
    #[arg(long, value_name = "NAME")]
    add_to_publication: Option<String>,
}

impl PipelineFlags {
    pub fn apply(&self, plan: &mut Plan) -> Result<()> {
        self.apply_for_check(plan)?;
        let input = plan.pipeline.as_ref().map(|pipeline| &pipeline.input);
        ensure!(
            input != Some(&PipelineInput::Stdin) || !stdin().is_terminal(),
            "--consumer - reads standard input, which is a terminal: pipe the pipeline's events \
             into walsoak"
        );
        Ok(())
    }

    /// `check` reads no events, so its standard input may be anything.
    pub fn apply_for_check(&self, plan: &mut Plan) -> Result<()> {
        plan.pipeline = self.pipeline()?;
        plan.add_to_publication.clone_from(&self.add_to_publication);
        Ok(())
    }

    fn pipeline(&self) -> Result<Option<PipelinePlan>> {
        let Some(command) = &self.consumer else {
            return Ok(None);
        };
        let input = match command.trim() {
            "-" => PipelineInput::Stdin,
            command => PipelineInput::Command(command.into()),
        };
        ensure!(
            !command.trim().is_empty(),
            "--consumer is empty: give a command that prints the pipeline's events, or - to read \
             them from standard input"
        );
        Ok(Some(PipelinePlan {
            input,
            format: match self.consumer_format {
                None | Some(FormatFlag::Debezium) => PipelineFormat::Debezium,
                Some(FormatFlag::Wal2json) => PipelineFormat::Wal2json,
            },
            delivery: match self.delivery {
                None | Some(DeliveryFlag::AtLeastOnce) => Guarantee::AtLeastOnce,
                Some(DeliveryFlag::ExactlyOnce) => Guarantee::ExactlyOnce,
            },
            timeout: self.consumer_timeout.unwrap_or(USUAL_TIMEOUT),
        }))
    }
}
