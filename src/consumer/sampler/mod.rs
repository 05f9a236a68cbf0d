//! Samples what the processes that serve a subject are doing.

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

use super::backlog::SharedBacklog;
use crate::actor::{ActorContext, Threads};
use crate::measure::PositionId;
use crate::model::{SubscriptionReport, WaitReport};
use crate::plan::Plan;
use crate::server::Subscriber;

/// Says where the processes of one consumer are found.
pub struct SamplingTarget {
    pub slot: String,
    pub backlog: SharedBacklog,
    pub subscription: Option<SubscriptionTarget>,
}

pub struct SubscriptionTarget {
    pub subscriber: Arc<Subscriber>,
    /// This is the position up to which it has applied.
    pub position_id: PositionId,
    /// The subscription's own thread keeps this current.
    pub report: Arc<Mutex<SubscriptionReport>>,
}

pub struct Sampler {
    threads: Threads,
}

impl Sampler {
    pub fn new(_plan: &Plan, context: &ActorContext) -> Sampler {
        Sampler {
            threads: Threads::new(&context.journal, &context.control),
        }
    }

    pub async fn start(&mut self, _target: SamplingTarget) -> Result<()> {
        Ok(())
    }

    pub fn report(&self) -> Option<WaitReport> {
        None
    }

    pub fn threads_have_ended(&self) -> bool {
        self.threads.have_ended()
    }
}
