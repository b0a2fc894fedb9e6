//! The operator's command line: a client of the management API, and pipes over AMQP.
//!
//! Each command is a row in a table under `commands`. `tool` parses the command line and prints
//! the answer, and a `call` holds the arguments and reaches the node.

mod api;
mod call;
mod columns;
mod command;
mod commands;
mod data_dir;
mod failure;
mod output;
pub mod pipe;
pub mod plugins;
pub mod socket;
mod tool;
mod transport;

pub use data_dir::DataDir;
pub use output::printable;
pub use tool::{TOOLS, Tool};

fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}
