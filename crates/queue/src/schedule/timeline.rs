//! Stretches of messages with deadlines, and when each must be read.

use std::collections::BTreeMap;
use std::ops::Range;

use leveret_storage::{Lanes, lane_of};
use serde::{Deserialize, Serialize};

use crate::first_live;

/// The time that is allowed for reading a stretch.
pub(super) const LEAD: u64 = 100;
/// The most messages without a deadline that a stretch takes in to reach the next with one.
const MAX_GAP: u64 = 1024;

/// Consecutive messages, and the bounds of their deadlines.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Stretch {
    pub(super) seqs: Range<u64>,
    pub(super) earliest: u64,
    pub(super) latest: u64,
}

impl Stretch {
    /// One whose deadlines are not known.
    pub fn unread(seqs: Range<u64>) -> Self {
        Self { seqs, earliest: 0, latest: 0 }
    }

    pub(super) fn width(&self) -> u64 {
        self.latest - self.earliest
    }

    /// The wider stretches are, the more of them overlap and must be sorted before the first
    /// deadline. But most messages are consumed long before theirs, so half the time passes first.
    fn read_at(&self, now: u64) -> u64 {
        self.earliest - (self.width() + LEAD).min(self.earliest.saturating_sub(now) / 2)
    }

    /// Takes in `next` if it follows closely.
    pub(super) fn absorb(&mut self, next: &Self) -> bool {
        let follows = next.seqs.start.checked_sub(self.seqs.end).is_some_and(|gap| gap <= MAX_GAP);
        if follows {
            self.seqs.end = next.seqs.end;
            self.earliest = self.earliest.min(next.earliest);
            self.latest = self.latest.max(next.latest);
        }
        follows
    }
}

/// A time, and a number that tells stretches apart.
type Place = (u64, u64);

#[derive(Debug, Default)]
pub(crate) struct Timeline {
    /// By when to read them.
    closed: BTreeMap<Place, Stretch>,
    /// Those whose time has come, by first deadline.
    opening: BTreeMap<Place, Stretch>,
    /// For each lane, the stretch that may still grow, and its bytes.
    growing: BTreeMap<u16, (Place, u64)>,
    added: u64,
    /// The number of stretches at which to look for empty ones.
    sweep_at: usize,
}

impl Timeline {
    pub fn is_empty(&self) -> bool {
        self.closed.is_empty() && self.opening.is_empty()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Stretch> {
        self.closed.values().chain(self.opening.values())
    }

    pub fn restore(&mut self, stretch: Stretch, now: u64) {
        self.add(stretch.read_at(now), stretch);
    }

    fn add(&mut self, read_at: u64, stretch: Stretch) -> Place {
        self.added += 1;
        self.closed.insert((read_at, self.added), stretch);
        (read_at, self.added)
    }

    /// Adds new messages to their lane's last stretch, if that stays within `limit` bytes.
    pub(super) fn extend(&mut self, new: Stretch, bytes: u64, limit: u64, now: u64) {
        let lane = lane_of(new.seqs.start);
        let last = self.growing.get(&lane).filter(|(_, so_far)| so_far + bytes <= limit);
        let grown = last.and_then(|&(place, so_far)| {
            self.closed.get_mut(&place)?.absorb(&new).then_some(())?;
            let stretch = self.closed.remove(&place)?;
            Some((place.0.min(stretch.read_at(now)), stretch, so_far + bytes))
        });
        let (read_at, stretch, bytes) = grown.unwrap_or_else(|| (new.read_at(now), new, bytes));
        let place = self.add(read_at, stretch);
        self.growing.insert(lane, (place, bytes));
    }

    /// Forgets stretches that have been consumed, at a constant cost for each.
    pub(super) fn sweep(&mut self, lanes: &Lanes) {
        if self.closed.len() > self.sweep_at {
            self.closed.retain(|_, stretch| first_live(lanes, stretch.seqs.clone()).is_some());
            self.sweep_at = self.closed.len() * 2 + 16;
        }
    }

    /// Starts on the stretches whose time has come, and returns when the next one's will.
    pub(super) fn advance(&mut self, now: u64) -> Option<u64> {
        while let Some(next) = self.closed.first_entry() {
            let (read_at, number) = *next.key();
            if read_at > now {
                return Some(read_at);
            }
            self.opening.insert((next.get().earliest, number), next.remove());
        }
        None
    }

    /// The stretch to read now.
    pub(super) fn most_urgent(&self) -> Option<&Stretch> {
        self.opening.values().next()
    }

    /// Says that it has been read up to `seq`.
    pub(super) fn read_to(&mut self, seq: u64) {
        if let Some(mut first) = self.opening.first_entry() {
            first.get_mut().seqs.start = seq;
            if first.get().seqs.is_empty() {
                first.remove();
            }
        }
    }
}
