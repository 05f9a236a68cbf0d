//! The groups of flags that several commands share. A flag overrides the scenario file.

mod limits;
mod output;
mod pipeline;
mod server;
mod stream;
mod workload;

pub use limits::{LimitFlags, StopFlags};
pub use output::{MetricsAddress, OutputFlags};
pub use pipeline::PipelineFlags;
pub use server::{
    CONNINFO_HELP, ServerFlags, ServerSetting, SubscriberFlags, existing_server, parse_setting,
    room_for_writers,
};
pub use stream::{ReaderFlags, StreamFlags};
pub use workload::{WorkloadFlags, find_scenario};
