//! How the stream is asked for and read.

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use crate::Error;
use crate::model::keyword::serde_as_keyword;
use crate::model::units::{Count, Size};
use crate::replication::{StreamOptions, Streaming};

pub type Readers = Count<1, 64>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum ReadMode {
    /// The reader is eager while it is caught up, and pauses briefly while it is behind. It then also
    /// limits the TCP window of a distant server.
    Auto,
    /// The reader wakes for every message, as an ordinary consumer does.
    Eager,
}
serde_as_keyword!(ReadMode);

/// This mirrors [`Streaming`], which is public and so must not implement serde's traits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum StreamingMode {
    Off,
    On,
    Parallel,
}
serde_as_keyword!(StreamingMode);

/// A field is `None` unless the user gave it. The fields are the keys of a scenario's `[stream]`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StreamPlan {
    pub proto: Option<Count<1, 4>>,
    pub streaming: Option<StreamingMode>,
    pub two_phase: bool,
    pub binary: bool,
    pub decoding_work_mem: Option<Size>,
    pub read: Option<ReadMode>,
    pub readers: Option<Readers>,
    /// It makes the publisher's commits wait, so only a flag can ask for it, and no file.
    #[serde(skip_deserializing)]
    pub synchronous: bool,
}

impl StreamPlan {
    /// Returns what to ask of a server of version `major`, with every default filled in.
    /// `prepares` says whether the workload prepares transactions.
    pub fn options(
        &self,
        major: u32,
        publications: Vec<String>,
        prepares: bool,
    ) -> Result<StreamOptions, Error> {
        let mut options = StreamOptions::new(publications);
        options.proto = self.proto.map(|proto| proto.0 as u8);
        options.streaming = match self.streaming {
            None | Some(StreamingMode::Off) => Streaming::Off,
            Some(StreamingMode::On) => Streaming::On,
            Some(StreamingMode::Parallel) => Streaming::Parallel,
        };
        options.two_phase = self.two_phase;
        options.binary = self.binary;

        // What was asked for must be there. The defaults take whatever the protocol then offers.
        let proto = options.proto_for(major)?;
        options.proto = Some(proto);
        if prepares && proto >= 3 {
            options.two_phase = true;
        }
        if self.streaming.is_none() {
            options.streaming = match proto {
                1 => Streaming::Off,
                2 | 3 => Streaming::On,
                _ => Streaming::Parallel,
            };
        }
        Ok(options)
    }
}
