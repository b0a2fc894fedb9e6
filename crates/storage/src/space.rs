//! Disk space: the alarm, and the reserve that lets consumers drain a full disk.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::Sizes;
use crate::block_buffer::BLOCK;
use crate::disk::Disk;

const RESERVE_FILE: &str = "reserve";

/// How much of the reserve a writer may use.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Claim {
    /// The log and checkpoints, without which no space is ever freed.
    All,
    Half,
}

pub struct Space {
    disk: Arc<dyn Disk>,
    free_limit: AtomicU64,
    full_reserve: u64,
    reserve: Mutex<u64>,
    low: AtomicBool,
    free: AtomicU64,
}

impl Space {
    pub(crate) fn new(disk: Arc<dyn Disk>, sizes: Sizes, free_limit: u64) -> Self {
        let reserve = disk.open(RESERVE_FILE).and_then(|file| file.size()).unwrap_or(0);
        Self {
            disk,
            free_limit: free_limit.into(),
            full_reserve: sizes.log_file * 4,
            reserve: Mutex::new(reserve),
            low: false.into(),
            free: 0.into(),
        }
    }

    /// At the last measurement.
    pub fn free(&self) -> u64 {
        self.free.load(Ordering::Relaxed)
    }

    pub fn free_limit(&self) -> u64 {
        self.free_limit.load(Ordering::Relaxed)
    }

    pub fn set_free_limit(&self, bytes: u64) {
        self.free_limit.store(bytes, Ordering::Relaxed);
        self.refresh();
    }

    /// Whether publishers must wait: free space is under the limit, or the reserve is in use.
    pub fn is_low(&self) -> bool {
        self.low.load(Ordering::Relaxed)
    }

    /// Whether `bytes` more could be logged, going by the last measurement, and leave the reserve
    /// enough for draining. What is logged cannot be taken back, and all that follows waits for it.
    pub fn has_room_for(&self, bytes: usize) -> bool {
        bytes as u64 <= self.free.load(Ordering::Relaxed) + self.full_reserve / 4
    }

    /// Whether messages may move between queues. That takes room before it frees any, so it must
    /// leave most of the reserve to consumers.
    pub fn allows_moves(&self) -> bool {
        let is_ample = |reserve: &u64| *reserve >= self.full_reserve / 4 * 3;
        !self.is_low() || self.reserve.try_lock().as_deref().is_some_and(is_ample)
    }

    /// Measures the disk, and restores the reserve if there is room for it.
    pub fn refresh(&self) {
        let mut reserve = self.reserve.lock();
        let Ok(mut free) = self.disk.free_space() else { return };
        let missing = self.full_reserve.saturating_sub(*reserve);
        if missing > 0 && missing <= free {
            let restored = self
                .disk
                .create(RESERVE_FILE)
                .and_then(|mut file| file.allocate(self.full_reserve));
            if restored.is_ok() {
                *reserve = self.full_reserve;
                free -= missing;
            }
        }
        self.free.store(free, Ordering::Relaxed);
        self.low.store(*reserve < self.full_reserve || free < self.free_limit(), Ordering::Relaxed);
    }

    /// Runs `write` again, each time with a little more of the reserve, while the disk is full.
    pub(crate) fn with_room<T>(
        &self,
        claim: Claim,
        mut write: impl FnMut() -> io::Result<T>,
    ) -> io::Result<T> {
        // Held from the first failure on, or a refresh could take back what was just released.
        let mut reserve = None;
        loop {
            let error = match write() {
                Err(error) if is_disk_full(&error) => error,
                result => return result,
            };
            let reserve = reserve.get_or_insert_with(|| self.reserve.lock());
            self.low.store(true, Ordering::Relaxed);
            let floor = match claim {
                Claim::All => 0,
                Claim::Half => self.full_reserve / 2,
            };
            if **reserve <= floor {
                return Err(error);
            }
            let step = (self.full_reserve / 32).next_multiple_of(BLOCK as u64);
            let smaller = reserve.saturating_sub(step).max(floor);
            self.disk.open(RESERVE_FILE)?.truncate(smaller)?;
            **reserve = smaller;
        }
    }
}

fn is_disk_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}
