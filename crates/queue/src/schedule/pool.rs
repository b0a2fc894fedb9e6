//! Copies of messages in memory, in order of deadline.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use leveret_message::{Message, Messages};

/// The memory that a timer takes beyond its copy.
const OVERHEAD: u64 = 56;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Timer {
    pub due: u64,
    /// The number that the message came with, which keeps equal deadlines in order.
    pub origin: u64,
    /// Its number now.
    pub seq: u64,
    /// A run of one.
    pub copy: Box<[u8]>,
}

impl Timer {
    pub fn message(&self) -> Message<'_> {
        Messages::new(&self.copy).next().unwrap_or_default()
    }

    fn weight(&self) -> u64 {
        self.copy.len() as u64 + OVERHEAD
    }
}

#[derive(Debug, Default)]
pub(super) struct Pool {
    timers: BinaryHeap<Reverse<Timer>>,
    bytes: u64,
}

impl Pool {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn bytes_due_after(&self, time: u64) -> u64 {
        self.timers.iter().filter(|timer| timer.0.due > time).map(|timer| timer.0.weight()).sum()
    }

    pub fn next_due(&self) -> Option<u64> {
        self.timers.peek().map(|timer| timer.0.due)
    }

    pub fn push(&mut self, timer: Timer) {
        self.bytes += timer.weight();
        self.timers.push(Reverse(timer));
    }

    pub fn pop(&mut self) -> Option<Timer> {
        let Reverse(timer) = self.timers.pop()?;
        self.bytes -= timer.weight();
        if self.timers.is_empty() {
            self.timers.shrink_to(0);
        }
        Some(timer)
    }

    pub fn into_sorted(self) -> Vec<Timer> {
        let mut timers = Vec::from_iter(self.timers.into_iter().map(|timer| timer.0));
        timers.sort_unstable_by_key(|timer| (timer.due, timer.origin));
        timers
    }
}
