//! The run file's `config`: a [`Plan`] under the keys that the format has for it.

use serde_json::{Value, json};

use crate::plan::{PipelineInput, Plan, SlotPlan, Source};

/// The commands of the user's load and pipeline stay out, since they may hold a password.
pub fn config_of(plan: &Plan) -> Value {
    let source = match &plan.source {
        Source::Nothing => json!("nothing"),
        Source::OwnPublication => json!("own_publication"),
        Source::Publications(names) => json!({ "publications": names }),
    };
    let slot = match &plan.slot {
        SlotPlan::Temporary => json!("temporary"),
        SlotPlan::Durable => json!("durable"),
        SlotPlan::Copy(name) => json!({ "copy": name }),
        SlotPlan::Consume(name) => json!({ "consume": name }),
    };
    let mut config = json!({
        "seed": plan.seed,
        "loads": plan.loads,
        "source": source,
        "slot": slot,
        "stream": plan.stream,
        "keep_objects": plan.keep_objects,
        "duration": plan.stop.duration,
        "transactions": plan.stop.transactions,
        "until_lsn": plan.stop.until_lsn.map(|lsn| lsn.to_string()),
        "after_faults": plan.stop.after_faults,
        "warmup": plan.warmup,
        "limits": plan.limits,
        "faults": plan.faults,
    });
    if let Some(workload) = &plan.workload {
        config["workload"] = json!(workload);
    }
    if let Some(name) = &plan.add_to_publication {
        config["add_to_publication"] = json!(name);
    }
    if plan.failover_slot {
        config["failover_slot"] = json!(true);
    }
    if !plan.timed_commands.is_empty() {
        let times: Vec<_> = plan
            .timed_commands
            .iter()
            .map(|command| command.at)
            .collect();
        config["commands_at"] = json!(times);
    }
    if let Some(rehearsal) = &plan.rehearsal {
        config["rehearsal"] = json!(rehearsal);
    }
    if let Some(pipeline) = &plan.pipeline {
        let input = match pipeline.input {
            PipelineInput::Command(_) => "command",
            PipelineInput::Stdin => "stdin",
        };
        config["pipeline"] = json!({
            "input": input,
            "format": pipeline.format,
            "delivery": pipeline.delivery,
            "timeout": pipeline.timeout,
        });
    }
    if let Some(subscriber) = &plan.subscriber {
        let address = subscriber.publisher_address.as_ref();
        let address = address.map(|address| json!({ "host": address.host, "port": address.port }));
        config["subscriber"] = json!({ "publisher_address": address });
        if let Some(name) = &subscriber.subscription {
            config["subscriber"]["subscription"] = json!(name);
        }
    }
    config
}
