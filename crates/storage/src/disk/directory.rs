//! The operating system's files. What is particular to a system stays here.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use super::{Disk, DiskFile, SyncTimes};
use crate::block_buffer::BLOCK;

/// A data directory, locked against other processes for as long as this lives.
#[derive(Debug)]
pub struct Directory {
    path: PathBuf,
    /// Kept open so that syncing needs no new descriptor; it also carries the lock.
    handle: File,
    pub sync_times: Arc<SyncTimes>,
}

struct TimedFile(File, Arc<SyncTimes>);

impl Directory {
    /// Creates the directory if it is missing, readable by its owner alone.
    pub fn lock(path: &Path) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let missing = path.ancestors().take_while(|ancestor| !ancestor.exists()).count();
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
        for parent in path.ancestors().skip(1).take(missing) {
            File::open(parent)?.sync_all()?;
        }
        let handle = File::open(&path)?;
        match handle.try_lock() {
            Ok(()) => Ok(Self { path, handle, sync_times: Arc::default() }),
            Err(TryLockError::WouldBlock) => Err(io::Error::new(
                io::ErrorKind::ResourceBusy,
                "it is locked: another Leveret process is using it",
            )),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn open_file(&self, name: &str, create: bool) -> io::Result<Box<dyn DiskFile>> {
        let path = self.path.join(name);
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(create).mode(0o600);
        // Bypassing the page cache saves a copy of every message, and the memory for it.
        #[cfg(target_os = "linux")]
        match options.clone().custom_flags(libc::O_DIRECT).open(&path) {
            Err(unsupported) if unsupported.kind() == io::ErrorKind::InvalidInput => {}
            opened => return Ok(Box::new(TimedFile(opened?, self.sync_times.clone()))),
        }
        Ok(Box::new(TimedFile(options.open(&path)?, self.sync_times.clone())))
    }
}

impl Disk for Directory {
    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        self.open_file(name, false)
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        self.open_file(name, true)
    }

    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            match (entry.file_name().into_string(), entry.metadata()) {
                (Ok(name), Ok(metadata)) => files.push((name, metadata.len())),
                // The log writer may rename a spare file at any moment.
                (_, Err(error)) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        Ok(files)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync_directory(&self) -> io::Result<()> {
        self.handle.sync_all()
    }

    fn free_space(&self) -> io::Result<u64> {
        fs4::available_space(&self.path)
    }
}

impl DiskFile for TimedFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    fn read_at(&mut self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let mut filled = 0;
        // Only the end of the file cuts a block short.
        while filled < buffer.len() && filled % BLOCK == 0 {
            match self.0.read_at(&mut buffer[filled..], offset + filled as u64) {
                Ok(0) => break,
                Ok(read) => filled += read,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(filled)
    }

    fn write_at(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.0.write_all_at(bytes, offset)
    }

    fn allocate(&mut self, len: u64) -> io::Result<()> {
        if self.size()? >= len {
            return Ok(());
        }
        match fs4::FileExt::allocate(&self.0, len) {
            Err(error) if error.kind() != io::ErrorKind::Unsupported => Err(error),
            _ => self.0.set_len(len),
        }
    }

    fn truncate(&mut self, len: u64) -> io::Result<()> {
        self.0.set_len(len)
    }

    fn sync(&mut self) -> io::Result<()> {
        let start = Instant::now();
        self.0.sync_data().inspect(|()| self.1.record(start.elapsed()))
    }
}
