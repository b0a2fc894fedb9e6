//! All that storage knows of files: one flat directory, read and written in whole blocks.

mod directory;
#[cfg(any(test, feature = "simulation"))]
mod simulated;
mod sync_times;

use std::io;

pub use directory::Directory;
#[cfg(any(test, feature = "simulation"))]
pub use simulated::{Counts, Fault, SimulatedDisk};
pub use sync_times::SyncTimes;

pub trait Disk: Send + Sync {
    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    /// Opens the file, making it empty first only if it does not exist.
    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    /// Each file's name and length.
    fn list(&self) -> io::Result<Vec<(String, u64)>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Makes creations, renames and removals durable.
    fn sync_directory(&self) -> io::Result<()>;
    fn free_space(&self) -> io::Result<u64>;
}

/// Offsets, lengths and buffer addresses are multiples of 4,096.
pub trait DiskFile: Send {
    fn size(&self) -> io::Result<u64>;
    /// Fills `buffer` unless the file ends first, and returns how much was read.
    fn read_at(&mut self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
    fn write_at(&mut self, bytes: &[u8], offset: u64) -> io::Result<()>;
    /// Grows the file to at least `len`, with disk space set aside for all of it.
    fn allocate(&mut self, len: u64) -> io::Result<()>;
    fn truncate(&mut self, len: u64) -> io::Result<()>;
    fn sync(&mut self) -> io::Result<()>;
}
