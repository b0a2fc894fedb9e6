//! The operator's command line: a client of the management API.

mod data_dir;
pub mod plugins;
pub mod socket;

pub use data_dir::DataDir;
