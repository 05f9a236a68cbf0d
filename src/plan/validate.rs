//! What is wrong with a plan whatever the server is like.

use std::ops::Range;

use super::{Fault, FaultKind, PipelineInput, Plan};
use crate::model::units::Span;

/// The values that PostgreSQL accepts for `logical_decoding_work_mem`, in bytes.
const DECODING_WORK_MEM: Range<u64> = 64 << 10..1 << 41;

/// With more, a key would be too large for a consumer that reads numbers as JavaScript does.
pub const MAX_WRITERS_WITH_PIPELINE: usize = 9000;

impl Plan {
    /// Refuses a plan that cannot work. `is_local` says whether the server is our own.
    pub fn validate(&self, is_local: bool) -> Result<(), String> {
        for load in &self.loads {
            if let Err(error) = load.validate() {
                return Err(format!("load {}: {error}", load.name));
            }
        }
        self.validate_times()?;
        self.validate_subscription()?;
        self.validate_pipeline()?;
        self.validate_their_publication(is_local)?;
        self.validate_limits()?;
        if !is_local && self.needs_standby() {
            return Err(
                "walsoak promotes only a standby of its own: use --local. On a cluster of yours, \
                take another workload, and add --failover-slot --at TIME 'YOUR SWITCHOVER COMMAND'"
                    .into(),
            );
        }
        if !is_local && self.faults.iter().any(Fault::stops_server) {
            return Err(
                "walsoak restarts or crashes only its own server: use --local, or take \
                        those faults out"
                    .into(),
            );
        }
        if let Some(size) = self.stream.decoding_work_mem
            && !DECODING_WORK_MEM.contains(&size.0)
        {
            return Err("--decoding-work-mem must be at least 64kB, and below 2TB".into());
        }
        Ok(())
    }

    fn validate_times(&self) -> Result<(), &'static str> {
        if self.ends_by(Span::default()) {
            return Err("--duration must be above 0");
        }
        if self.ends_by(self.warmup) {
            return Err(
                "the warm-up lasts as long as the run: shorten --warmup, or lengthen --duration",
            );
        }
        if self.limits.slot_timeout().0.is_zero() {
            return Err("--slot-timeout must be above 0");
        }
        Ok(())
    }

    fn validate_subscription(&self) -> Result<(), &'static str> {
        if self.existing_subscription().is_none() {
            return Ok(());
        }
        if self.has_workload() {
            return Err(
                "your subscription would receive none of walsoak's own workload: follow it with \
                 `walsoak watch`, and put load on its tables with `-- COMMAND`",
            );
        }
        if self.limits.judge_slot.is_some() {
            return Err("one consumer is judged: give --subscription or --judge-slot, not both");
        }
        if !self.has_reader() && self.limits.max_p99_lag.is_some() {
            return Err(
                "with --no-slot walsoak sees no commits, and so has no lag for --max-p99-lag: use \
                 --max-behind, or leave --no-slot out",
            );
        }
        if !self.has_reader() && self.stop.transactions.is_some() {
            return Err(
                "with --no-slot there is no stream for --transactions to count: use --duration",
            );
        }
        Ok(())
    }

    fn validate_pipeline(&self) -> Result<(), &'static str> {
        let restarts = self
            .faults
            .iter()
            .any(|fault| fault.kind == FaultKind::ConsumerRestart);
        let has_command = self
            .pipeline
            .as_ref()
            .is_some_and(|pipeline| pipeline.input != PipelineInput::Stdin);
        if restarts && !has_command {
            return Err(
                "the fault consumer-restart needs a command to restart: add --consumer 'COMMAND'",
            );
        }
        let Some(pipeline) = &self.pipeline else {
            return Ok(());
        };
        if !self.has_workload() {
            return Err(
                "--consumer verifies walsoak's own rows, and a load command writes none: leave \
                 one of them out",
            );
        }
        if pipeline.timeout.0.is_zero() {
            return Err("--consumer-timeout must be above 0");
        }
        if self
            .loads
            .iter()
            .any(|load| load.transaction.publication_race)
        {
            return Err("publication_race is a test of walsoak's own reader: leave --consumer out");
        }
        if self.writers() > MAX_WRITERS_WITH_PIPELINE {
            return Err(
                "with --consumer a run has at most 9,000 writers, so that every key stays \
                 below 2^53",
            );
        }
        Ok(())
    }

    fn validate_their_publication(&self, is_local: bool) -> Result<(), &'static str> {
        if self.add_to_publication.is_none() {
            return Ok(());
        }
        if is_local {
            return Err(
                "a --local server has no publication for --add-to-publication: connect to the \
                 server that has it",
            );
        }
        if !self.has_workload() {
            return Err(
                "--add-to-publication adds walsoak's own tables, and a load command has none: \
                 leave one of them out",
            );
        }
        let mut loads = self.loads.iter();
        if loads.any(|load| load.transaction.publication_race) {
            return Err(
                "publication_race alters only walsoak's own publication: leave \
                 --add-to-publication out",
            );
        }
        Ok(())
    }

    fn validate_limits(&self) -> Result<(), &'static str> {
        let limits = &self.limits;
        let acts =
            self.writes_load() || self.rehearsal.is_some() || !self.timed_commands.is_empty();
        if limits.never_gives_up() && acts {
            return Err(
                "--max-outage off is for watch and tail alone: a load, a rehearsal or the command of \
                 --at must not run again unattended, days after an outage began. Give a duration",
            );
        }
        // Beside a pipeline, the flag only says which slot is the pipeline's.
        let has_limit = limits.limits_lag() || limits.max_retained_wal.is_some();
        if limits.judge_slot.is_some() && !has_limit && self.pipeline.is_none() {
            return Err(
                "--judge-slot needs a limit to judge it by: add --max-behind, --max-p99-lag or \
                 --max-retained-wal",
            );
        }
        if self.has_reader() {
            return Ok(());
        }
        if limits.max_p99_lag.is_some() {
            return Err(
                "--max-p99-lag needs a stream to measure: use run, or watch with --publication",
            );
        }
        if limits.max_behind.is_some() && limits.judge_slot.is_none() && self.subscriber.is_none() {
            return Err(
                "there is no reader here to hold to --max-behind: name a consumer with \
                        --judge-slot",
            );
        }
        if !self.has_workload() && self.stop.transactions.is_some() {
            return Err("--transactions needs a stream to count: add --publication");
        }
        Ok(())
    }

    /// Returns a warning for each load and fault that would begin only after the end.
    pub fn never_reached(&self) -> Vec<String> {
        match self.stop.duration {
            Some(end) => self.not_reached_by(end),
            None => Vec::new(),
        }
    }

    /// Returns a warning for each load and fault that has not begun by `end`.
    pub fn not_reached_by(&self, end: Span) -> Vec<String> {
        let mut warnings = Vec::new();
        for load in &self.loads {
            if end <= load.start {
                warnings.push(format!(
                    "the run ends before load {} begins, at {}",
                    load.name, load.start
                ));
            }
        }
        for fault in &self.faults {
            if end <= fault.at {
                warnings.push(format!(
                    "the run ends before the {} begins, at {}",
                    fault.kind, fault.at
                ));
            }
        }
        for command in &self.timed_commands {
            if end <= command.at {
                warnings.push(format!("the run ends before {command:?} is run"));
            }
        }
        warnings
    }

    fn ends_by(&self, time: Span) -> bool {
        self.stop.duration.is_some_and(|duration| duration <= time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::{Limits, Scenario, TimedCommand};

    #[test]
    fn off_is_read_and_stored_and_refused_only_with_a_load() {
        let scenario = "[limits]\nmax_outage = 'off'\n[[load]]\nname = 'l'\nrate = 1";
        let with_workload = Scenario::parse(scenario).unwrap().into_plan();
        let limits: Limits = with_workload.limits.clone();
        assert_eq!(serde_json::to_value(&limits).unwrap()["max_outage"], "off");
        let mut watch = Plan {
            limits,
            ..Plan::default()
        };
        assert_eq!(watch.validate(false), Ok(()));
        let mut with_command = watch.clone();
        with_command.timed_commands.push(TimedCommand {
            at: Default::default(),
            line: "true".into(),
        });
        watch.load_command.push("pgbench".into());
        for plan in [with_workload, with_command, watch] {
            assert!(
                plan.validate(false)
                    .unwrap_err()
                    .contains("--max-outage off")
            );
        }
    }
}
