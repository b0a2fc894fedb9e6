//! The argument by which a node and its tools find each other.

use std::path::PathBuf;

use anyhow::{Context, Result};

#[derive(Clone, clap::Args)]
#[command(about = None, long_about = None)]
pub struct DataDir {
    /// Where messages and definitions are kept [default: leveret, in the user's data directory]
    #[arg(long, value_name = "DIR", env = "LEVERET_DATA_DIR", global = true)]
    data_dir: Option<PathBuf>,
}

impl DataDir {
    /// The absolute path, which need not exist yet.
    pub fn path(&self) -> Result<PathBuf> {
        let default = || dirs::data_local_dir().map(|directory| directory.join("leveret"));
        let path = self.data_dir.clone().or_else(default);
        Ok(std::path::absolute(path.context("there is no home directory: give --data-dir")?)?)
    }
}
