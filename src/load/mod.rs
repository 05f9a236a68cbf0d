//! What puts load on the publisher: walsoak's own writers, or the user's command.

mod command;
mod command_output;
mod encoder;
mod generator;
mod pacer;
mod pool;
mod session;
mod statement;
mod survey;
mod timeouts;
mod timer;
mod waits;
mod write_error;
mod writer;

pub use command::{CommandGroup, LoadCommand};
pub use command_output::CommandOutput;
pub use generator::Generator;
