//! A disk in memory that does the worst that a real one may.
//!
//! At a power cut each unsynced sector, file length and directory change survives or not, on its
//! own. A failed sync forgets which sectors were unsynced, so they stay readable and are never
//! stored. A write that meets a full disk stops part of the way.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::{Disk, DiskFile};
use crate::block_buffer::BLOCK;

const SECTOR: usize = 512;

/// What happens at one step. Every call that changes or syncs something is a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// This and every later call fails, until [`SimulatedDisk::restart`].
    Halt,
    /// This step or the next that syncs fails to.
    FailSync,
    /// This step or the next that is not a sync fails.
    FailWrite,
    /// Something else takes all the free space.
    Fill,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub steps: u64,
    pub syncs: u64,
    pub bytes_written: u64,
}

#[derive(Clone, Default)]
struct Inode {
    cached: Vec<u8>,
    stored: Vec<u8>,
    unsynced: BTreeSet<usize>,
    unreadable: Option<usize>,
}

#[derive(Clone, Default)]
struct State {
    inodes: Vec<Inode>,
    names: BTreeMap<String, usize>,
    stored_names: BTreeMap<String, usize>,
    /// Each change since the last sync: an inode, the name it lost and the name it got.
    renames: Vec<(usize, Option<String>, Option<String>)>,
    capacity: Option<u64>,
    planned: Option<(u64, Fault)>,
    halted: bool,
    ignores_syncs: bool,
    counts: Counts,
}

/// Clones are the same disk.
#[derive(Clone, Default)]
pub struct SimulatedDisk(Arc<Mutex<State>>);

impl SimulatedDisk {
    /// Another disk in the same state.
    pub fn fork(&self) -> Self {
        Self(Arc::new(Mutex::new(self.0.lock().clone())))
    }

    pub fn counts(&self) -> Counts {
        self.0.lock().counts
    }

    /// The fault strikes after `steps` more steps have succeeded.
    pub fn plan(&self, steps: u64, fault: Fault) {
        let mut state = self.0.lock();
        state.planned = Some((state.counts.steps + steps, fault));
    }

    pub fn is_halted(&self) -> bool {
        self.0.lock().halted
    }

    pub fn used(&self) -> u64 {
        self.0.lock().used()
    }

    pub fn set_capacity(&self, capacity: Option<u64>) {
        self.0.lock().capacity = capacity;
    }

    /// Makes syncing a log file do nothing, to show that a test would notice.
    pub fn ignore_log_syncs(&self) {
        self.0.lock().ignores_syncs = true;
    }

    /// Changes a file behind the broker's back.
    pub fn tamper(&self, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let state = &mut *self.0.lock();
        let inode = &mut state.inodes[state.names[name]];
        change(&mut inode.cached);
        inode.stored.clone_from(&inode.cached);
        inode.unsynced.clear();
    }

    /// Makes every read that covers `offset` fail, until something is written to the file.
    pub fn break_sector(&self, name: &str, offset: usize) {
        let state = &mut *self.0.lock();
        state.inodes[state.names[name]].unreadable = Some(offset);
    }

    pub fn contents(&self) -> BTreeMap<String, Vec<u8>> {
        let state = self.0.lock();
        state
            .names
            .iter()
            .map(|(name, &inode)| (name.clone(), state.inodes[inode].cached.clone()))
            .collect()
    }

    /// A new process begins, and what the old one wrote is still in the cache.
    pub fn restart(&self) {
        let mut state = self.0.lock();
        (state.halted, state.planned) = (false, None);
    }

    pub fn cut_power(&self, rng: &mut fastrand::Rng) {
        self.restart();
        let state = &mut *self.0.lock();
        let chance = [0.0, 0.5, 0.5, 0.9, 1.0][rng.usize(..5)];
        let mut survives = || rng.f64() < chance;
        for (inode, from, to) in std::mem::take(&mut state.renames) {
            if survives() && from.is_none_or(|from| state.stored_names.remove(&from).is_some()) {
                state.stored_names.extend(to.map(|to| (to, inode)));
            }
        }
        state.names.clone_from(&state.stored_names);
        for inode in &mut state.inodes {
            let len = if inode.cached.len() != inode.stored.len() && survives() {
                inode.cached.len()
            } else {
                inode.stored.len()
            };
            inode.unsynced.retain(|_| survives());
            inode.store(len);
            inode.cached.clone_from(&inode.stored);
        }
    }

    fn alive(&self) -> io::Result<MutexGuard<'_, State>> {
        Some(self.0.lock()).filter(|state| !state.halted).ok_or_else(|| io::Error::other("halted"))
    }

    /// Also returns whether this step is to fail.
    fn step(&self, syncs: bool) -> io::Result<(MutexGuard<'_, State>, io::Result<()>)> {
        let mut state = self.alive()?;
        let now = state.counts.steps;
        let passes = if syncs { Fault::FailWrite } else { Fault::FailSync };
        let fault = state
            .planned
            .take_if(|(step, fault)| *step <= now && *fault != passes)
            .map(|(_, fault)| fault);
        state.counts.steps += 1;
        state.counts.syncs += u64::from(syncs);
        state.halted = fault == Some(Fault::Halt);
        match fault {
            Some(Fault::Halt) => return Err(io::Error::other("halted")),
            Some(Fault::Fill) => state.capacity = Some(state.used()),
            Some(Fault::FailSync | Fault::FailWrite) => {
                return Ok((state, Err(io::Error::other("I/O error"))));
            }
            None => {}
        }
        Ok((state, Ok(())))
    }

    fn change(&self) -> io::Result<MutexGuard<'_, State>> {
        self.step(false).and_then(|(state, outcome)| outcome.map(|()| state))
    }

    fn relink(&self, from: &str, to: Option<&str>) -> io::Result<()> {
        let mut state = self.change()?;
        let inode = state.names.remove(from).ok_or(io::ErrorKind::NotFound)?;
        state.names.extend(to.map(|to| (to.into(), inode)));
        state.renames.push((inode, Some(from.into()), to.map(Into::into)));
        Ok(())
    }
}

impl State {
    fn used(&self) -> u64 {
        self.names.values().map(|&inode| self.inodes[inode].cached.len() as u64).sum()
    }

    fn free(&self) -> u64 {
        self.capacity.map_or(1 << 40, |capacity| capacity.saturating_sub(self.used()))
    }

    /// Grows the file towards `len`.
    fn grow(&mut self, inode: usize, len: usize) -> io::Result<()> {
        let (free, cached) = (self.free() as usize, &mut self.inodes[inode].cached);
        let reached = len.min(cached.len() + free - free % BLOCK);
        cached.extend_from_slice(&vec![0; reached.saturating_sub(cached.len())]);
        if reached < len { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }
}

impl Inode {
    fn store(&mut self, len: usize) {
        self.stored.truncate(len);
        self.stored.extend_from_slice(&vec![0; len - self.stored.len()]);
        let end = len.min(self.cached.len());
        for start in std::mem::take(&mut self.unsynced).into_iter().filter(|&start| start < end) {
            let sector = start..end.min(start + SECTOR);
            self.stored[sector.clone()].copy_from_slice(&self.cached[sector]);
        }
    }
}

impl Disk for SimulatedDisk {
    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        let inode = *self.alive()?.names.get(name).ok_or(io::ErrorKind::NotFound)?;
        Ok(Box::new(SimulatedFile { disk: self.clone(), inode }))
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        if !self.alive()?.names.contains_key(name) {
            let mut state = self.change()?;
            let inode = state.inodes.len();
            state.inodes.push(Inode::default());
            state.names.insert(name.into(), inode);
            state.renames.push((inode, None, Some(name.into())));
        }
        self.open(name)
    }

    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let state = self.alive()?;
        Ok(state
            .names
            .iter()
            .map(|(name, &inode)| (name.clone(), state.inodes[inode].cached.len() as u64))
            .collect())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.relink(from, Some(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.relink(name, None)
    }

    fn sync_directory(&self) -> io::Result<()> {
        let (mut state, outcome) = self.step(true)?;
        outcome?;
        state.stored_names = state.names.clone();
        state.renames.clear();
        Ok(())
    }

    fn free_space(&self) -> io::Result<u64> {
        Ok(self.alive()?.free())
    }
}

struct SimulatedFile {
    disk: SimulatedDisk,
    inode: usize,
}

fn assert_aligned(bytes: &[u8], offset: u64) {
    let parts = [bytes.as_ptr().addr(), bytes.len(), offset as usize];
    assert!(
        bytes.is_empty() || parts.iter().all(|part| part % BLOCK == 0),
        "direct I/O would refuse {parts:?}"
    );
}

impl DiskFile for SimulatedFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.alive()?.inodes[self.inode].cached.len() as u64)
    }

    fn read_at(&mut self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        assert_aligned(buffer, offset);
        let state = self.disk.alive()?;
        let covered = offset as usize..offset as usize + buffer.len();
        if state.inodes[self.inode].unreadable.is_some_and(|broken| covered.contains(&broken)) {
            return Err(io::Error::other("I/O error"));
        }
        io::Read::read(
            &mut state.inodes[self.inode].cached.get(offset as usize..).unwrap_or_default(),
            buffer,
        )
    }

    fn write_at(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        assert_aligned(bytes, offset);
        let (mut state, offset) = (self.disk.change()?, offset as usize);
        let grown = state.grow(self.inode, offset + bytes.len());
        state.counts.bytes_written += bytes.len() as u64;
        let inode = &mut state.inodes[self.inode];
        let written =
            io::Write::write(&mut inode.cached.get_mut(offset..).unwrap_or_default(), bytes)?;
        inode.unreadable = None;
        inode.unsynced.extend((offset..offset + written).step_by(SECTOR));
        grown
    }

    fn allocate(&mut self, len: u64) -> io::Result<()> {
        self.disk.change()?.grow(self.inode, len as usize)
    }

    fn truncate(&mut self, len: u64) -> io::Result<()> {
        self.disk.change()?.inodes[self.inode].cached.truncate(len as usize);
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        let (mut state, outcome) = self.disk.step(true)?;
        let is_log = |(name, &inode): (&String, _)| inode == self.inode && name.ends_with(".log");
        let ignored = state.ignores_syncs && state.names.iter().any(is_log);
        let inode = &mut state.inodes[self.inode];
        if outcome.is_err() || ignored {
            inode.unsynced.clear();
        }
        if outcome.is_ok() {
            inode.store(inode.cached.len());
        }
        outcome
    }
}
