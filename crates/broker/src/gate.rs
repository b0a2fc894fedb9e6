//! Room that queues on any shard draw from: a connection's output, or a channel's prefetch.
//!
//! Queues that found none wait in line. Only the first is woken, and the room is kept for it until
//! it passes the turn on, so a queue on the consumer's own core cannot starve one on another.

use std::collections::{BTreeSet, VecDeque};
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::QueueId;

#[derive(Debug)]
pub(crate) struct Gate {
    room: AtomicI64,
    /// The id of the queue whose turn it is, or zero. It changes under the lock of `line`.
    turn: AtomicU64,
    line: Mutex<Line>,
}

#[derive(Debug, Default)]
struct Line {
    order: VecDeque<QueueId>,
    members: BTreeSet<QueueId>,
}

impl Gate {
    pub fn new(room: i64) -> Self {
        Self { room: room.into(), turn: 0.into(), line: Mutex::default() }
    }

    pub fn room(&self) -> i64 {
        self.room.load(Ordering::SeqCst)
    }

    fn admits(&self, queue: QueueId) -> bool {
        self.room() > 0 && [0, queue.0].contains(&self.turn.load(Ordering::SeqCst))
    }

    /// Whether `queue` may have any room. If not, it is put in line.
    pub fn is_open_to(&self, queue: QueueId) -> bool {
        if self.admits(queue) {
            return true;
        }
        let mut line = self.line.lock();
        // Room that is returned after this check finds the queue in line.
        let open = self.admits(queue);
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
        if before > 0 {
            return None;
        }
        let mut line = self.line.lock();
        // A queue that has the turn will find the new room when it passes it on.
        if self.turn.load(Ordering::SeqCst) == 0 { self.advance(&mut line) } else { None }
    }

    /// Ends a woken queue's turn, and returns the next to wake if there is room left for it.
    #[must_use]
    pub fn pass_turn(&self) -> Option<QueueId> {
        self.advance(&mut self.line.lock())
    }

    fn advance(&self, line: &mut Line) -> Option<QueueId> {
        let next = line
            .order
            .pop_front_if(|_| self.room() > 0)
            .inspect(|next| _ = line.members.remove(next));
        self.turn.store(next.map_or(0, |next| next.0), Ordering::SeqCst);
        next
    }
}
