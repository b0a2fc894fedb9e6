//! Room that queues on any shard draw from: a connection's output, or a channel's prefetch.
//!
//! Queues that found none wait in line. Only the first is woken, and it passes the turn on, so a
//! queue on the consumer's own core cannot starve one on another.

use std::collections::{BTreeSet, VecDeque};
use std::sync::atomic::{AtomicI64, Ordering};

use parking_lot::Mutex;

use crate::QueueId;

#[derive(Debug)]
pub(crate) struct Gate {
    room: AtomicI64,
    line: Mutex<Line>,
}

#[derive(Debug, Default)]
struct Line {
    order: VecDeque<QueueId>,
    members: BTreeSet<QueueId>,
}

impl Gate {
    pub fn new(room: i64) -> Self {
        Self { room: room.into(), line: Mutex::default() }
    }

    pub fn room(&self) -> i64 {
        self.room.load(Ordering::SeqCst)
    }

    /// Whether there is any room. If not, `queue` is put in line.
    pub fn is_open_to(&self, queue: QueueId) -> bool {
        if self.room() > 0 {
            return true;
        }
        let mut line = self.line.lock();
        // Room that is returned after this check finds the queue in line.
        let open = self.room() > 0;
        if !open && line.members.insert(queue) {
            line.order.push_back(queue);
        }
        open
    }

    /// Takes up to `wanted`. If it gets none, `queue` is put in line.
    pub fn take(&self, wanted: u64, queue: QueueId) -> u64 {
        while self.is_open_to(queue) {
            let remainder = |room: i64| (room > 0).then(|| room - room.min(wanted as i64));
            if let Ok(room) = self.room.fetch_update(Ordering::SeqCst, Ordering::SeqCst, remainder)
            {
                return wanted.min(room as u64);
            }
        }
        0
    }

    /// Takes room whether or not there is that much.
    pub fn charge(&self, amount: i64) {
        self.room.fetch_sub(amount, Ordering::SeqCst);
    }

    /// Adds room, and returns the queue to wake if that opened the gate.
    #[must_use]
    pub fn release(&self, amount: i64) -> Option<QueueId> {
        let before = self.room.fetch_add(amount, Ordering::SeqCst);
        if before <= 0 { self.next_in_line() } else { None }
    }

    /// The queue to wake, if there is room left for it.
    #[must_use]
    pub fn next_in_line(&self) -> Option<QueueId> {
        let mut line = self.line.lock();
        let next = line.order.pop_front_if(|_| self.room() > 0)?;
        line.members.remove(&next);
        Some(next)
    }
}
